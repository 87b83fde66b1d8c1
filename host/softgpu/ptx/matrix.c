/* Instructions for tensor cores, whose shape and types decide how many registers each list has. */
#include "host/softgpu/ptx/decoder.h"

enum {
    WMMA_HALF_REGISTERS = 8, /* whatever the shape, so some of them repeat others */
    FRAGMENT_REGISTERS_MAX = 8,
};

/* The form has allowed only shapes that exist. */
static struct ptx_matrices shape_of(const struct ptx_spelling *spelling)
{
    uint16_t sides[3] = {0};
    for (size_t i = 0; i < spelling->modifier_count && !sides[0]; i++) {
        struct ptx_text word = spelling->modifiers[i];
        for (size_t at = 1, side = 0; word.start[0] == 'm' && at < word.size; at++) {
            if (word.start[at] == 'n' || word.start[at] == 'k')
                side++;
            else if (word.start[at] <= '9')
                sides[side] = (uint16_t)(10 * sides[side] + word.start[at] - '0');
        }
    }
    return (struct ptx_matrices){.m = sides[0], .n = sides[1], .k = sides[2]};
}

static void parse_list(struct ptx_decoder *decoder, struct ptx_insn *insn, unsigned count,
                       enum ptx_type type, bool output)
{
    if (insn->outputs || insn->inputs)
        ptx_expect(decoder->lexer, ',');
    bool braced = ptx_accept(decoder->lexer, '{');
    for (unsigned i = 0; i < count; i++) {
        if (i)
            ptx_expect(decoder->lexer, ',');
        if (output)
            ptx_add_output(decoder, insn, ptx_type_bits(type));
        else
            ptx_add_input(decoder, insn, type);
    }
    if (braced)
        ptx_expect(decoder->lexer, '}');
}

static void parse_address(struct ptx_decoder *decoder, struct ptx_insn *insn)
{
    if (insn->outputs)
        ptx_expect(decoder->lexer, ',');
    ptx_add_operand(decoder, insn, ptx_parse_address(decoder, insn));
}

static struct ptx_fragment parse_fragment(struct ptx_decoder *decoder,
                                          const struct ptx_spelling *spelling,
                                          struct ptx_insn *insn, struct ptx_fragment fragment,
                                          bool output)
{
    struct ptx_matrices shape = shape_of(spelling);
    unsigned rows = ptx_rows(&shape, fragment.role), columns = ptx_columns(&shape, fragment.role);
    enum ptx_type holder = fragment.type == PTX_F64 ? PTX_F64 : PTX_B32;
    unsigned bits = ptx_type_bits(fragment.type), room = ptx_type_bits(holder);
    unsigned count = rows * columns * bits / room / PTX_WARP_SIZE;
    /* Four lanes share a row of A or a column of B, and each fills whole registers. */
    bool fills = fragment.role == PTX_C ? bits >= 16 : shape.k * bits % (4 * room) == 0;
    if (!fills || !count || count > FRAGMENT_REGISTERS_MAX || rows * columns > PTX_MAX_MATRIX)
        ptx_refuse(decoder->lexer, spelling);
    if (ptx_text_is(spelling->opcode, "wmma") && fragment.type == PTX_F16 && fragment.role != PTX_C)
        count = WMMA_HALF_REGISTERS;
    parse_list(decoder, insn, count, holder, output);
    fragment.registers = (uint8_t)count;
    return fragment;
}

static void parse_product(struct ptx_decoder *decoder, const struct ptx_spelling *spelling,
                          struct ptx_insn *insn, struct ptx_matrices *matrices)
{
    static const uint8_t ROLES[] = {PTX_C, PTX_A, PTX_B, PTX_C};
    const enum ptx_type *written = spelling->types;
    /* Where A and B are halves, `wmma` names only the other two. */
    const enum ptx_type implied[] = {written[0], PTX_F16, PTX_F16, written[1]};
    const enum ptx_type *types = spelling->type_count == 2 ? implied : written;
    for (size_t i = 0; i < VGPU_COUNT(ROLES); i++) {
        if (types[i] == PTX_UNTYPED || types[i] == PTX_PRED ||
            ptx_is_float(types[i]) != ptx_is_float(types[0]))
            ptx_refuse(decoder->lexer, spelling);
        struct ptx_fragment fragment = {.role = ROLES[i], .type = (uint8_t)types[i]};
        matrices->fragments[i] = parse_fragment(decoder, spelling, insn, fragment, i == 0);
    }
    insn->mode = ptx_is_spelled_with(spelling, "xor") ? PTX_M_XOR : PTX_PLAIN;
}

/* The inputs are the address, a store's fragment, and the stride. */
static void parse_transfer(struct ptx_decoder *decoder, const struct ptx_spelling *spelling,
                           struct ptx_insn *insn, struct ptx_matrices *matrices)
{
    struct ptx_fragment fragment = {.role = ptx_is_spelled_with(spelling, "a")   ? PTX_A
                                            : ptx_is_spelled_with(spelling, "b") ? PTX_B
                                                                                 : PTX_C,
                                    .type = insn->type};
    bool loads = insn->op == PTX_WMMA_LOAD, by_column = ptx_is_spelled_with(spelling, "col");
    if (!loads)
        parse_address(decoder, insn);
    matrices->fragments[0] = parse_fragment(decoder, spelling, insn, fragment, loads);
    if (loads)
        parse_address(decoder, insn);
    insn->flags |= by_column ? PTX_TRANSPOSE : 0;
    struct ptx_operand stride = {.kind = PTX_IMMEDIATE,
                                 .value = by_column ? ptx_rows(matrices, fragment.role)
                                                    : ptx_columns(matrices, fragment.role)};
    if (ptx_accept(decoder->lexer, ','))
        stride = ptx_parse_input(decoder, PTX_U32);
    ptx_add_operand(decoder, insn, stride);
}

void ptx_parse_matrix(struct ptx_decoder *decoder, const struct ptx_spelling *spelling,
                      struct ptx_insn *insn)
{
    struct ptx_code *code = decoder->code;
    if (insn->op >= PTX_WMMA_LOAD) {
        struct ptx_matrices matrices = shape_of(spelling);
        (insn->op == PTX_MMA ? parse_product : parse_transfer)(decoder, spelling, insn, &matrices);
        insn->matrices = code->matrices_count;
        PTX_APPEND(decoder->lexer, code->matrices, code->matrices_count, matrices);
    } else {
        if (insn->op != PTX_STMATRIX)
            parse_list(decoder, insn, insn->vector, PTX_B32, true);
        if (insn->op != PTX_MOVMATRIX)
            parse_address(decoder, insn);
        if (insn->op != PTX_LDMATRIX)
            parse_list(decoder, insn, insn->vector, PTX_B32, false);
    }
    ptx_add_operand(decoder, insn,
                    (struct ptx_operand){.kind = PTX_IMMEDIATE, .value = UINT32_MAX});
}
