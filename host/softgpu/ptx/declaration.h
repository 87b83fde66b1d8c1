/* The syntax that variables, registers and parameters share. */
#ifndef VGPU_SOFTGPU_PTX_DECLARATION_H
#define VGPU_SOFTGPU_PTX_DECLARATION_H

#include "host/softgpu/ptx/code.h"
#include "host/softgpu/ptx/lexer.h"

enum {
    PTX_MAX_DIMENSIONS = 8,
    PTX_MAX_REGISTERS = 1 << 18,
};

#define PTX_MAX_VARIABLE_BYTES (UINT64_C(1) << 36)

/* What a variable is, if it names texels. */
enum ptx_reference {
    PTX_DATA,
    PTX_TEXREF,
    PTX_SURFREF,
};

struct ptx_declaration {
    enum ptx_space space;
    enum ptx_type type;
    uint32_t align, vector;
    bool managed;
    enum ptx_reference reference;

    struct ptx_text name;
    uint32_t range;
    uint32_t dimensions;                      /* a vector counts as the last */
    uint64_t extents[PTX_MAX_DIMENSIONS + 1]; /* the first is 0 after `[]` */
    uint64_t size;
};

/* PTX_UNTYPED and PTX_GENERIC if the word is no type or no space. */
enum ptx_type ptx_type_named(struct ptx_text word);
enum ptx_space ptx_space_named(struct ptx_text word);

/* Reads `.space .align N .type`, which one or more declarators then follow. */
void ptx_parse_specifiers(struct ptx_lexer *lexer, struct ptx_declaration *declaration);

/* Reads `name`, `name<N>` or `name[N]...`. */
void ptx_parse_declarator(struct ptx_lexer *lexer, struct ptx_declaration *declaration);

#endif
