#include "host/softgpu/ptx/initializer.h"

#include <stdlib.h>
#include <string.h>

#include "host/softgpu/ptx/constant.h"

enum {
    INITIAL_MAX = 1 << 30
};

struct initializer {
    struct ptx_lexer *lexer;
    const struct ptx_program *program;
    const struct ptx_declaration *declaration;
    struct ptx_variable *variable;
    uint64_t capacity;
    unsigned element; /* in bytes */
};

static void store(struct initializer *in, uint64_t offset, uint64_t value)
{
    struct ptx_variable *variable = in->variable;
    uint64_t end = offset + in->element;
    if (end > INITIAL_MAX) {
        ptx_invalid(in->lexer, "an initializer reaches past 1 GiB");
        return;
    }
    if (end > in->capacity) {
        uint8_t *grown = realloc(variable->initial, 2 * end);
        if (!grown) {
            ptx_out_of_memory(in->lexer);
            return;
        }
        variable->initial = grown;
        in->capacity = 2 * end;
    }
    memset(variable->initial + variable->initial_size, 0, offset - variable->initial_size);
    memcpy(variable->initial + offset, &value, in->element);
    variable->initial_size = end;
}

/* `name`, `generic(name)`, either with an offset. */
static void parse_address(struct initializer *in, uint64_t offset, unsigned shift)
{
    struct ptx_lexer *lexer = in->lexer;
    struct ptx_text name = ptx_expect_name(lexer);
    if (ptx_text_is(name, "generic") && ptx_accept(lexer, '(')) {
        name = ptx_expect_name(lexer);
        ptx_expect(lexer, ')');
    }
    uint64_t addend = ptx_parse_offset(lexer);
    const struct ptx_symbol *symbol = ptx_symbols_find(&in->program->symbols, 0, name, false);
    if (symbol && symbol->kind == PTX_IS_FUNCTION)
        store(in, offset, symbol->operand.value >> shift);
    else if (symbol && symbol->operand.kind == PTX_VARIABLE)
        PTX_APPEND(lexer, in->variable->relocations, in->variable->relocation_count,
                   (struct ptx_relocation){offset, addend, symbol->operand.index, (uint8_t)shift,
                                           (uint8_t)in->element});
    else
        ptx_invalid(lexer, "'%.*s' is no function, global or constant", PTX_SHOW(name));
}

static bool at_address(const struct ptx_lexer *lexer)
{
    return lexer->token.kind == PTX_NAME && !ptx_text_is(lexer->token.text, "WARP_SZ");
}

static void parse_element(struct initializer *in, uint64_t offset)
{
    struct ptx_lexer *lexer = in->lexer;
    if (at_address(lexer)) {
        parse_address(in, offset, 0);
        return;
    }
    uint64_t value = ptx_parse_constant(lexer, in->declaration->type);
    if (!ptx_accept(lexer, '(')) {
        store(in, offset, value);
        return;
    }
    /* `0xFF00(x)` is one byte of x: how packed structs hold pointers. */
    unsigned shift = value ? (unsigned)__builtin_ctzll(value) : 0;
    if (value >> shift != 0xff || in->element != 1)
        ptx_invalid(lexer, "a mask must pick one byte");
    if (at_address(lexer))
        parse_address(in, offset, shift);
    else
        store(in, offset, ptx_parse_constant(lexer, PTX_U64) >> shift);
    ptx_expect(lexer, ')');
}

/* Returns the bytes that the items of this level cover. */
static uint64_t parse_level(struct initializer *in, uint32_t level, uint64_t offset)
{
    const struct ptx_declaration *declaration = in->declaration;
    if (level == declaration->dimensions) {
        parse_element(in, offset);
        return in->element;
    }
    uint64_t stride = in->element, count = 0, extent = declaration->extents[level];
    for (uint32_t inner = level + 1; inner < declaration->dimensions; inner++)
        stride *= declaration->extents[inner];
    ptx_expect(in->lexer, '{');
    while (in->lexer->token.kind != PTX_END && !ptx_at(in->lexer, '}')) {
        if (stride == 0 || (count == extent && (extent || level)) ||
            (count + 1) * stride > PTX_MAX_VARIABLE_BYTES) {
            ptx_invalid(in->lexer, "'%.*s' has too many values", PTX_SHOW(declaration->name));
            break;
        }
        parse_level(in, level + 1, offset + count++ * stride);
        if (!ptx_accept(in->lexer, ','))
            break;
    }
    ptx_expect(in->lexer, '}');
    return count * stride;
}

void ptx_parse_initializer(struct ptx_lexer *lexer, const struct ptx_program *program,
                           const struct ptx_declaration *declaration, struct ptx_variable *variable)
{
    struct initializer in = {.lexer = lexer,
                             .program = program,
                             .declaration = declaration,
                             .variable = variable,
                             .element = (ptx_type_bits(declaration->type) + 7) / 8};
    uint64_t covered = parse_level(&in, 0, 0);
    if (variable->size == 0)
        variable->size = covered;
}
