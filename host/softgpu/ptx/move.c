/* `mov`, which also joins the parts in braces into one value, or splits one into them. */
#include "host/softgpu/ptx/decoder.h"

enum {
    PARTS_MAX = 4
};

/* What stands on one side of the comma. */
struct side {
    struct ptx_operand parts[PARTS_MAX];
    unsigned count;
};

static struct side parse_side(struct ptx_decoder *decoder, enum ptx_type type, bool output)
{
    struct ptx_lexer *lexer = decoder->lexer;
    struct side side = {0};
    bool braced = ptx_accept(lexer, '{');
    do
        side.parts[side.count++] = output
                                       ? ptx_parse_output(decoder, braced ? 8 : ptx_type_bits(type))
                                       : ptx_parse_input(decoder, braced ? PTX_UNTYPED : type);
    while (braced && side.count < PARTS_MAX && ptx_accept(lexer, ','));
    if (braced)
        ptx_expect(lexer, '}');
    if (side.count == 3 || (side.count > 1 && ptx_type_bits(type) / side.count < 8))
        ptx_invalid(lexer, "'mov' takes two or four parts of at least 8 bits");
    return side;
}

/* The low or the high 64 bits of 128. */
static struct side half_of(struct ptx_lexer *lexer, struct side whole, unsigned high)
{
    struct side half = {.count = (whole.count + 1) / 2};
    for (unsigned i = 0; i < half.count; i++)
        half.parts[i] = whole.parts[whole.count / 2 * high + i];
    if (whole.count == 1 && ptx_register_parts(half.parts[0]) != 2)
        ptx_invalid(lexer, "'mov.b128' needs a register of that type");
    half.parts[0].index += whole.count == 1 && high;
    return half;
}

static void append(struct ptx_decoder *decoder, struct ptx_insn insn, struct side to,
                   struct side from)
{
    insn.op = to.count > 1 ? PTX_UNPACK : from.count > 1 ? PTX_PACK : PTX_MOV;
    insn.first = decoder->code->operand_count;
    insn.outputs = (uint16_t)to.count;
    for (unsigned i = 0; i < to.count; i++)
        ptx_emit(decoder, to.parts[i]);
    for (unsigned i = 0; i < from.count; i++)
        ptx_add_operand(decoder, &insn, from.parts[i]);
    PTX_APPEND(decoder->lexer, decoder->code->insns, decoder->code->insn_count, insn);
}

void ptx_parse_mov(struct ptx_decoder *decoder, struct ptx_insn *insn)
{
    struct ptx_lexer *lexer = decoder->lexer;
    struct side to = parse_side(decoder, insn->type, true);
    ptx_expect(lexer, ',');
    struct side from = parse_side(decoder, insn->type, false);
    if (to.count > 1 && from.count > 1)
        ptx_invalid(lexer, "'mov' takes parts on one side only");
    if (insn->type == PTX_B128) {
        insn->type = PTX_B64;
        for (unsigned high = 0; high < 2; high++)
            append(decoder, *insn, half_of(lexer, to, high), half_of(lexer, from, high));
    } else {
        append(decoder, *insn, to, from);
    }
    ptx_expect(lexer, ';');
}
