#include "host/softgpu/ptx/constant.h"
#include "host/softgpu/ptx/decoder.h"

enum {
    INDEX_DIGITS_MAX = 6,
    ENVREG_COUNT = 32,
};

static const struct special {
    const char *name;
    enum ptx_special special;
    uint8_t part;
    bool has_axes;
} SPECIALS[] = {
    {"%tid", PTX_TID, 0, true},
    {"%ntid", PTX_NTID, 0, true},
    {"%ctaid", PTX_CTAID, 0, true},
    {"%nctaid", PTX_NCTAID, 0, true},
    {"%laneid", PTX_LANEID, 0, false},
    {"%warpid", PTX_WARPID, 0, false},
    {"%nwarpid", PTX_NWARPID, 0, false},
    {"%smid", PTX_SMID, 0, false},
    {"%nsmid", PTX_NSMID, 0, false},
    {"%gridid", PTX_GRIDID, 0, false},
    {"%lanemask_eq", PTX_LANEMASK, PTX_EQUAL, false},
    {"%lanemask_le", PTX_LANEMASK, PTX_LESS | PTX_EQUAL, false},
    {"%lanemask_lt", PTX_LANEMASK, PTX_LESS, false},
    {"%lanemask_ge", PTX_LANEMASK, PTX_GREATER | PTX_EQUAL, false},
    {"%lanemask_gt", PTX_LANEMASK, PTX_GREATER, false},
    {"%clock", PTX_CLOCK, 0, false},
    {"%clock64", PTX_CLOCK, 0, false},
    {"%clock_hi", PTX_CLOCK, 32, false},
    {"%globaltimer", PTX_CLOCK, 0, false},
    {"%globaltimer_lo", PTX_CLOCK, 0, false},
    {"%globaltimer_hi", PTX_CLOCK, 32, false},
    {"%total_smem_size", PTX_TOTAL_SMEM, 0, false},
    {"%dynamic_smem_size", PTX_DYNAMIC_SMEM, 0, false},
};

static const char MISSING_SPECIALS[] =
    "%clusterid %nclusterid %cluster_ctaid %cluster_nctaid %cluster_ctarank %cluster_nctarank "
    "%is_explicit_cluster %aggr_smem_size %current_graph_exec %pm0 %pm1 %pm2 %pm3 %pm4 %pm5 %pm6 "
    "%pm7";

/* Takes the last `digits` characters off `name`, as a number; false if they are none. */
static bool split_index(struct ptx_text *name, size_t digits, uint32_t *index)
{
    if (digits >= name->size)
        return false;
    name->size -= digits;
    *index = 0;
    for (const char *c = name->start + name->size; digits; digits--, c++) {
        if (*c < '0' || *c > '9')
            return false;
        *index = 10 * *index + (uint32_t)(*c - '0');
    }
    return true;
}

static const struct ptx_symbol *find_in_scope(const struct ptx_decoder *decoder, uint32_t scope,
                                              struct ptx_text name, uint32_t *index)
{
    for (size_t digits = 1; digits <= INDEX_DIGITS_MAX; digits++) {
        struct ptx_text stem = name;
        if (!split_index(&stem, digits, index))
            break;
        const struct ptx_symbol *range = ptx_symbols_find(&decoder->symbols, scope, stem, true);
        if (range && *index < range->range)
            return range;
    }
    *index = 0;
    return ptx_symbols_find(&decoder->symbols, scope, name, false);
}

static const struct ptx_symbol *find(const struct ptx_decoder *decoder, uint32_t scope,
                                     struct ptx_text name, uint32_t *index)
{
    for (;; scope = decoder->parents[scope]) {
        const struct ptx_symbol *symbol = find_in_scope(decoder, scope, name, index);
        if (symbol)
            return symbol;
        if (scope == 0)
            return ptx_symbols_find(&decoder->program->symbols, 0, name, false);
    }
}

const struct ptx_symbol *ptx_lookup(const struct ptx_decoder *decoder, uint32_t scope,
                                    struct ptx_text name)
{
    uint32_t index;
    return find(decoder, scope, name, &index);
}

void ptx_emit(struct ptx_decoder *decoder, struct ptx_operand operand)
{
    PTX_APPEND(decoder->lexer, decoder->code->operands, decoder->code->operand_count, operand);
}

void ptx_emit_label(struct ptx_decoder *decoder)
{
    struct ptx_jump jump = {.scope = decoder->scope,
                            .operand = decoder->code->operand_count,
                            .line = decoder->lexer->token.line};
    jump.name = ptx_expect_name(decoder->lexer);
    PTX_APPEND(decoder->lexer, decoder->jumps, decoder->jump_count, jump);
    ptx_emit(decoder, (struct ptx_operand){.kind = PTX_LABEL});
}

static uint64_t parse_axis(struct ptx_lexer *lexer)
{
    static const char *const AXES[] = {"x", "y", "z"};
    for (size_t axis = 0; axis < VGPU_COUNT(AXES); axis++)
        if (ptx_accept_dotted(lexer, AXES[axis]))
            return axis;
    ptx_unexpected(lexer, "'.x', '.y' or '.z'");
    return 0;
}

static struct ptx_operand parse_special(struct ptx_lexer *lexer, struct ptx_text name)
{
    struct ptx_operand operand = {.kind = PTX_SPECIAL};
    for (const struct special *row = SPECIALS; row < SPECIALS + VGPU_COUNT(SPECIALS); row++) {
        if (ptx_text_is(name, row->name)) {
            operand.index = row->special;
            operand.value = row->has_axes ? parse_axis(lexer) : row->part;
            return operand;
        }
    }
    if (ptx_text_among(
            name, "%reserved_smem_offset_begin %reserved_smem_offset_0 %reserved_smem_offset_1"))
        return (struct ptx_operand){.kind = PTX_IMMEDIATE, .value = PTX_RESERVED_SHARED};
    if (ptx_text_among(name, "%reserved_smem_offset_end %reserved_smem_offset_cap"))
        return (struct ptx_operand){.kind = PTX_IMMEDIATE,
                                    .value = PTX_RESERVED_SHARED + PTX_RESERVED_SHARED_BYTES};
    for (size_t digits = 1; digits <= 2; digits++) {
        struct ptx_text stem = name;
        uint32_t index;
        if (split_index(&stem, digits, &index) && ptx_text_is(stem, "%envreg") &&
            index < ENVREG_COUNT)
            return (struct ptx_operand){.kind = PTX_SPECIAL, .index = PTX_ENVREG, .value = index};
    }
    if (ptx_text_among(name, MISSING_SPECIALS))
        ptx_unsupported(lexer, "the software device has no register '%.*s'", PTX_SHOW(name));
    ptx_invalid(lexer, "'%.*s' is not declared", PTX_SHOW(name));
    return operand;
}

static struct ptx_operand parse_name(struct ptx_decoder *decoder, enum ptx_space *space)
{
    struct ptx_lexer *lexer = decoder->lexer;
    struct ptx_text name = ptx_expect_name(lexer);
    uint32_t index;
    const struct ptx_symbol *symbol =
        lexer->result ? NULL : find(decoder, decoder->scope, name, &index);
    *space = symbol ? symbol->space : PTX_REG;
    if (!symbol)
        return parse_special(lexer, name);
    struct ptx_operand operand = symbol->operand;
    operand.index += index * ptx_register_parts(operand);
    if (operand.kind == PTX_LABEL)
        ptx_invalid(lexer, "'%.*s' is a label, not a value", PTX_SHOW(name));
    if (operand.kind == PTX_VARIABLE && !decoder->program->variables[operand.index].defined)
        ptx_invalid(lexer, "'%.*s' is declared but not defined; link the module", PTX_SHOW(name));
    if (operand.kind == PTX_IN_SHARED)
        PTX_APPEND(lexer, decoder->code->shared, decoder->code->shared_count, symbol->shared);
    return operand;
}

/* Data may sit in a wider register than its type, never in a narrower one. */
static void check_width(struct ptx_lexer *lexer, struct ptx_text name, unsigned has, unsigned needs)
{
    if (has < needs || (has == 1) != (needs == 1))
        ptx_invalid(lexer, "register '%.*s' does not suit the instruction's type", PTX_SHOW(name));
}

struct ptx_operand ptx_parse_output(struct ptx_decoder *decoder, unsigned bits)
{
    struct ptx_lexer *lexer = decoder->lexer;
    struct ptx_text name = lexer->token.text;
    if (lexer->token.kind == PTX_NAME && ptx_text_is(name, "_")) {
        ptx_take(lexer);
        return (struct ptx_operand){.kind = PTX_ABSENT};
    }
    enum ptx_space space;
    struct ptx_operand operand = parse_name(decoder, &space);
    if (operand.kind == PTX_REGISTER && bits)
        check_width(lexer, name, operand.bits, bits);
    else if (operand.kind != PTX_REGISTER && (bits || operand.kind != PTX_IN_FRAME))
        ptx_invalid(lexer, "'%.*s' is not a register that can be written", PTX_SHOW(name));
    return operand;
}

struct ptx_operand ptx_parse_input(struct ptx_decoder *decoder, enum ptx_type type)
{
    struct ptx_lexer *lexer = decoder->lexer;
    bool negated = type == PTX_PRED && ptx_accept(lexer, '!');
    struct ptx_text name = lexer->token.text;
    if (lexer->token.kind != PTX_NAME || ptx_text_is(name, "WARP_SZ"))
        return (struct ptx_operand){.kind = PTX_IMMEDIATE,
                                    .value = ptx_parse_constant(lexer, type) ^ negated};
    enum ptx_space space;
    struct ptx_operand operand = parse_name(decoder, &space);
    operand.negated = negated;
    if (operand.kind == PTX_REGISTER && type != PTX_UNTYPED)
        check_width(lexer, name, operand.bits, ptx_type_bits(type));
    else if (operand.kind == PTX_VARIABLE && ptx_type_bits(type) < 64)
        ptx_unsupported(lexer, "the address of '%.*s' needs 64 bits here", PTX_SHOW(name));
    bool names_data = space != PTX_REG && space != PTX_GENERIC;
    if (names_data)
        operand.value += ptx_parse_offset(lexer);
    return operand;
}

struct ptx_operand ptx_parse_address(struct ptx_decoder *decoder, struct ptx_insn *insn)
{
    struct ptx_lexer *lexer = decoder->lexer;
    struct ptx_operand operand = {.kind = PTX_IMMEDIATE};
    ptx_expect(lexer, '[');
    if (lexer->token.kind == PTX_NAME) {
        struct ptx_text name = lexer->token.text;
        enum ptx_space space;
        operand = parse_name(decoder, &space);
        operand.value += ptx_parse_offset(lexer);
        if (operand.kind == PTX_SPECIAL)
            ptx_invalid(lexer, "'%.*s' is not an address", PTX_SHOW(name));
        if (space != PTX_REG && insn->space == PTX_GENERIC)
            insn->space = (uint8_t)space;
        if (space != PTX_REG && insn->space != space && operand.kind != PTX_IN_FRAME)
            ptx_invalid(lexer, "'%.*s' is in another state space", PTX_SHOW(name));
    } else {
        operand.value = ptx_parse_constant(lexer, PTX_U64);
    }
    ptx_expect(lexer, ']');
    return operand;
}
