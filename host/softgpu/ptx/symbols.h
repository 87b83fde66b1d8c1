/* Names and what they stand for, by scope. A table belongs to one program or one decoder. */
#ifndef VGPU_SOFTGPU_PTX_SYMBOLS_H
#define VGPU_SOFTGPU_PTX_SYMBOLS_H

#include "host/softgpu/ptx/code.h"
#include "host/softgpu/ptx/lexer.h"

enum ptx_symbol_kind {
    PTX_IS_DATA,
    PTX_IS_FUNCTION,
    PTX_IS_LABEL,
    PTX_IS_TARGETS, /* a `.branchtargets` list */
};

struct ptx_symbol {
    struct ptx_text name;
    uint32_t scope;
    uint32_t range; /* `%r<8>` has 8, and is a different name from a plain `%r` */
    enum ptx_symbol_kind kind;
    enum ptx_space space;
    struct ptx_operand operand; /* what using the name yields */
    struct ptx_shared_use shared;
};

struct ptx_symbols {
    void *tree;
};

/* Copies `symbol` in. Fails the lexer if its scope has that name already. */
void ptx_symbols_add(struct ptx_symbols *symbols, struct ptx_lexer *lexer,
                     const struct ptx_symbol *symbol);

const struct ptx_symbol *ptx_symbols_find(const struct ptx_symbols *symbols, uint32_t scope,
                                          struct ptx_text name, bool ranged);

void ptx_symbols_fini(struct ptx_symbols *symbols);

#endif
