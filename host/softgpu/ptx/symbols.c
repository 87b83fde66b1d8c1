#include "host/softgpu/ptx/symbols.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare(const void *left, const void *right)
{
    const struct ptx_symbol *a = left, *b = right;
    if (a->scope != b->scope)
        return a->scope < b->scope ? -1 : 1;
    if (!a->range != !b->range)
        return a->range ? 1 : -1;
    if (a->name.size != b->name.size)
        return a->name.size < b->name.size ? -1 : 1;
    return memcmp(a->name.start, b->name.start, a->name.size);
}

void ptx_symbols_add(struct ptx_symbols *symbols, struct ptx_lexer *lexer,
                     const struct ptx_symbol *symbol)
{
    struct ptx_symbol *copy = malloc(sizeof *copy);
    struct ptx_symbol **entry = NULL;
    if (copy) {
        *copy = *symbol;
        entry = tsearch(copy, &symbols->tree, compare);
    }
    if (entry && *entry == copy)
        return;
    if (entry)
        ptx_invalid(lexer, "'%.*s' is declared twice", PTX_SHOW(symbol->name));
    else
        ptx_out_of_memory(lexer);
    free(copy);
}

const struct ptx_symbol *ptx_symbols_find(const struct ptx_symbols *symbols, uint32_t scope,
                                          struct ptx_text name, bool ranged)
{
    struct ptx_symbol key = {.name = name, .scope = scope, .range = ranged};
    struct ptx_symbol **entry = tfind(&key, &symbols->tree, compare);
    return entry ? *entry : NULL;
}

void ptx_symbols_fini(struct ptx_symbols *symbols)
{
    tdestroy(symbols->tree, free);
    symbols->tree = NULL;
}
