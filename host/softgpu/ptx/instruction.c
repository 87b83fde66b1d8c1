#include "host/softgpu/ptx/decoder.h"
#include "host/softgpu/ptx/forms.h"

enum {
    OPERANDS_MAX = 4096,
};

static void parse_spelling(struct ptx_lexer *lexer, struct ptx_spelling *spelling)
{
    while (lexer->token.kind == PTX_DOTTED && spelling->modifier_count < PTX_MODIFIERS_MAX) {
        struct ptx_text word = ptx_take(lexer).text;
        enum ptx_type type = ptx_type_named(word);
        spelling->whole.size = (size_t)(word.start + word.size - spelling->whole.start);
        if (type != PTX_UNTYPED && spelling->type_count < VGPU_COUNT(spelling->types))
            spelling->types[spelling->type_count++] = type;
        else
            spelling->modifiers[spelling->modifier_count++] = word;
    }
}

bool ptx_is_spelled_with(const struct ptx_spelling *spelling, const char *words)
{
    for (size_t i = 0; i < spelling->modifier_count; i++)
        if (ptx_text_among(spelling->modifiers[i], words))
            return true;
    return false;
}

void ptx_refuse(struct ptx_lexer *lexer, const struct ptx_spelling *spelling)
{
    ptx_fail_at(lexer, CUDA_ERROR_NOT_SUPPORTED, spelling->line,
                "the software device does not run '%.*s'; this kernel needs a real GPU",
                PTX_SHOW(spelling->whole));
}

static bool fits(const struct ptx_form *form, const struct ptx_spelling *spelling)
{
    if (!(form->types >> spelling->types[0] & 1) || !(form->source_types >> spelling->types[1] & 1))
        return false;
    bool has_third =
        form->op == PTX_CVT_PACK || (form->op >= PTX_FIRST_VIDEO && form->op < PTX_VSET);
    if (spelling->type_count > (form->op == PTX_MMA ? 4U : 2U + has_third))
        return false;
    size_t keys = 0;
    for (size_t i = 0; i < spelling->modifier_count; i++) {
        if (ptx_text_among(spelling->modifiers[i], form->key))
            keys++;
        else if (!ptx_text_among(spelling->modifiers[i], form->modifiers))
            return false;
    }
    return keys == (form->key[0] != '\0');
}

static const struct ptx_form *find_form(struct ptx_lexer *lexer,
                                        const struct ptx_spelling *spelling)
{
    bool known = false;
    for (const struct ptx_form *form = NULL; (form = ptx_next_form(spelling->opcode, form));) {
        if (fits(form, spelling))
            return form;
        known = true;
    }
    bool missing = ptx_is_missing_opcode(spelling->opcode);
    for (size_t i = 0; known && i < spelling->modifier_count; i++)
        missing |= ptx_is_missing_modifier(spelling->modifiers[i]);
    for (size_t i = 0; known && i < spelling->type_count; i++)
        missing |= spelling->types[i] >= PTX_U16X2 && spelling->types[i] < PTX_F16;
    if (missing)
        ptx_refuse(lexer, spelling);
    else
        ptx_fail_at(lexer, CUDA_ERROR_INVALID_PTX, spelling->line, "unknown instruction '%.*s'",
                    PTX_SHOW(spelling->whole));
    return NULL;
}

void ptx_add_output(struct ptx_decoder *decoder, struct ptx_insn *insn, unsigned bits)
{
    ptx_emit(decoder, ptx_parse_output(decoder, bits));
    if (++insn->outputs > OPERANDS_MAX)
        ptx_invalid(decoder->lexer, "an instruction has more than %d results", OPERANDS_MAX);
}

void ptx_add_operand(struct ptx_decoder *decoder, struct ptx_insn *insn, struct ptx_operand operand)
{
    ptx_emit(decoder, operand);
    if (++insn->inputs > OPERANDS_MAX)
        ptx_invalid(decoder->lexer, "an instruction has more than %d operands", OPERANDS_MAX);
}

void ptx_add_input(struct ptx_decoder *decoder, struct ptx_insn *insn, enum ptx_type type)
{
    ptx_add_operand(decoder, insn, ptx_parse_input(decoder, type));
}

static void parse_vector(struct ptx_decoder *decoder, struct ptx_insn *insn, bool output)
{
    bool braced = ptx_accept(decoder->lexer, '{');
    if (!braced && insn->vector > 1)
        ptx_unexpected(decoder->lexer, "'{'");
    for (unsigned i = 0; i < insn->vector; i++) {
        if (i)
            ptx_expect(decoder->lexer, ',');
        if (output)
            ptx_add_output(decoder, insn, ptx_type_bits(insn->type));
        else
            ptx_add_input(decoder, insn, insn->type);
    }
    if (braced)
        ptx_expect(decoder->lexer, '}');
    if (insn->op == PTX_TEX && ptx_at(decoder->lexer, '|'))
        ptx_unsupported(decoder->lexer, "'tex' of a sparse array needs a real GPU");
}

/* What loads or stores 128 bits becomes a vector of two halves. */
static void parse_wide(struct ptx_decoder *decoder, struct ptx_insn *insn, bool output)
{
    struct ptx_operand half = ptx_parse_output(decoder, 128);
    for (int i = 0; i < 2; i++, half.index++)
        ptx_emit(decoder, half);
    *(output ? &insn->outputs : &insn->inputs) += 2;
    insn->type = PTX_B64;
    insn->vector = 2;
}

static void parse_coordinates(struct ptx_decoder *decoder, struct ptx_insn *insn)
{
    struct ptx_lexer *lexer = decoder->lexer;
    unsigned count = insn->mode == PTX_M_1D                              ? 1
                     : insn->mode == PTX_M_2D || insn->mode == PTX_M_A1D ? 2
                                                                         : PTX_COORDINATES;
    ptx_expect(lexer, '[');
    ptx_add_input(decoder, insn, PTX_U64);
    ptx_expect(lexer, ',');
    bool braced = ptx_accept(lexer, '{');
    for (unsigned i = 0; i < PTX_COORDINATES; i++) {
        bool is_float = insn->source_type == PTX_F32 && (i || insn->mode < PTX_M_A1D);
        if (i && i < count)
            ptx_expect(lexer, ',');
        if (i < count)
            ptx_add_input(decoder, insn, is_float ? PTX_F32 : PTX_S32);
        else
            ptx_add_operand(decoder, insn, (struct ptx_operand){.kind = PTX_IMMEDIATE});
    }
    if (braced)
        ptx_expect(lexer, '}');
    ptx_expect(lexer, ']');
    if (insn->flags & PTX_LEVEL) {
        ptx_expect(lexer, ',');
        ptx_add_input(decoder, insn, insn->source_type);
    }
    if (insn->op == PTX_TEX && ptx_at(lexer, ','))
        ptx_unsupported(lexer, "'tex' with an offset or a depth needs a real GPU");
}

static void parse_lettered(struct ptx_decoder *decoder, struct ptx_insn *insn, char letter)
{
    unsigned bits = ptx_type_bits(insn->type);
    switch (letter) {
    case 'd':
    case 'D':
        ptx_add_output(decoder, insn, letter == 'D' ? 2 * bits : bits);
        break;
    case 'U':
    case 'P':
        ptx_add_output(decoder, insn, letter == 'U' ? 32 : 1);
        break;
    case 'V':
    case 'v':
        (insn->type == PTX_B128 ? parse_wide : parse_vector)(decoder, insn, letter == 'V');
        break;
    case 'a':
    case 's':
        ptx_add_input(decoder, insn, letter == 'a' ? insn->type : insn->source_type);
        break;
    case 'A':
        ptx_add_input(decoder, insn, bits == 16 ? PTX_B32 : PTX_B64);
        break;
    case 'u':
    case 'p':
        ptx_add_input(decoder, insn, letter == 'u' ? PTX_U32 : PTX_PRED);
        break;
    case 'z':
        ptx_add_operand(decoder, insn, (struct ptx_operand){.kind = PTX_IMMEDIATE});
        while (decoder->lexer->token.kind != PTX_END && !ptx_at(decoder->lexer, ';'))
            ptx_take(decoder->lexer);
        break;
    case 't':
        parse_coordinates(decoder, insn);
        break;
    case 'm':
        ptx_add_operand(decoder, insn, ptx_parse_address(decoder, insn));
        break;
    default:
        ptx_emit_label(decoder);
        insn->inputs++;
    }
}

static void parse_operands(struct ptx_decoder *decoder, struct ptx_insn *insn, const char *letters)
{
    struct ptx_lexer *lexer = decoder->lexer;
    for (const char *letter = letters; *letter; letter++) {
        if (*letter == '|') {
            if (ptx_accept(lexer, '|'))
                ptx_add_output(decoder, insn, 1);
        } else if (*letter == 'h') {
            if (ptx_accept(lexer, ','))
                ptx_parse_input(decoder, PTX_B64);
        } else if (*letter == '?') {
            if (!ptx_at(lexer, ','))
                return;
        } else {
            if (letter != letters && *letter != 'z')
                ptx_expect(lexer, ',');
            parse_lettered(decoder, insn, *letter);
        }
    }
}

static void note_callee(struct ptx_decoder *decoder, struct ptx_text name)
{
    struct ptx_code *code = decoder->code;
    const struct ptx_symbol *symbol =
        decoder->lexer->result ? NULL : ptx_lookup(decoder, decoder->scope, name);
    if (!symbol || symbol->kind != PTX_IS_FUNCTION) {
        code->calls_indirectly = true;
        return;
    }
    /* The driver supplies the ones named here. */
    if (decoder->program->functions[symbol->operand.index].body.size)
        PTX_APPEND(decoder->lexer, code->callees, code->callee_count, symbol->operand.index);
    else if (!ptx_text_among(name, "vprintf __assertfail malloc free cudaGraphSetConditional"))
        ptx_invalid(decoder->lexer, "'%.*s' is declared but not defined; link the module",
                    PTX_SHOW(name));
}

/* The first input is the function's address, and the rest are its arguments. */
static void parse_call(struct ptx_decoder *decoder, struct ptx_insn *insn)
{
    struct ptx_lexer *lexer = decoder->lexer;
    if (ptx_accept(lexer, '(')) {
        do
            ptx_add_output(decoder, insn, 0);
        while (ptx_accept(lexer, ','));
        ptx_expect(lexer, ')');
        ptx_expect(lexer, ',');
    }
    note_callee(decoder, lexer->token.text);
    ptx_add_input(decoder, insn, PTX_U64);
    if (!ptx_accept(lexer, ','))
        return;
    if (ptx_accept(lexer, '(')) {
        if (!ptx_at(lexer, ')'))
            do
                ptx_add_input(decoder, insn, PTX_UNTYPED);
            while (ptx_accept(lexer, ','));
        ptx_expect(lexer, ')');
        if (!ptx_accept(lexer, ','))
            return;
    }
    ptx_expect_name(lexer);
}

/* The second input stands for the list: `value` labels, from operand `index` on. */
static void parse_brx(struct ptx_decoder *decoder, struct ptx_insn *insn)
{
    struct ptx_lexer *lexer = decoder->lexer;
    ptx_add_input(decoder, insn, PTX_U32);
    ptx_expect(lexer, ',');
    struct ptx_text name = ptx_expect_name(lexer);
    const struct ptx_symbol *list =
        lexer->result ? NULL : ptx_lookup(decoder, decoder->scope, name);
    if (list && list->kind == PTX_IS_TARGETS)
        ptx_add_operand(decoder, insn, list->operand);
    else
        ptx_invalid(lexer, "'%.*s' is not a list of branch targets", PTX_SHOW(name));
}

/* The count of threads is optional, and comes before the predicate. */
static void parse_bar_red(struct ptx_decoder *decoder, struct ptx_insn *insn)
{
    struct ptx_lexer *lexer = decoder->lexer;
    parse_operands(decoder, insn, "du");
    ptx_expect(lexer, ',');
    struct ptx_lexer ahead = *lexer;
    ptx_take(&ahead);
    if (ptx_at(&ahead, ',')) {
        ptx_add_input(decoder, insn, PTX_U32);
        ptx_expect(lexer, ',');
    }
    ptx_add_input(decoder, insn, PTX_PRED);
}

static void parse_video(struct ptx_decoder *decoder, const struct ptx_spelling *spelling,
                        struct ptx_insn *insn)
{
    struct ptx_lexer *lexer = decoder->lexer;
    char last = spelling->opcode.start[spelling->opcode.size - 1];
    insn->vector = last == '2' ? 2 : last == '4' ? 4 : 1;
    ptx_add_output(decoder, insn, 32);
    while (insn->inputs < 3 && ptx_accept(lexer, ','))
        ptx_add_input(decoder, insn, PTX_U32);
    if (lexer->token.kind == PTX_DOTTED)
        ptx_unsupported(lexer, "a video instruction that selects bytes or halves needs a real GPU");
    else if (insn->inputs < 2)
        ptx_unexpected(lexer, "','");
}

static void parse_own_syntax(struct ptx_decoder *decoder, const struct ptx_spelling *spelling,
                             struct ptx_insn *insn)
{
    if (insn->op == PTX_CALL)
        parse_call(decoder, insn);
    else if (insn->op == PTX_BRX)
        parse_brx(decoder, insn);
    else if (insn->op == PTX_BAR_RED)
        parse_bar_red(decoder, insn);
    else if (insn->op < PTX_FIRST_FLOAT)
        parse_video(decoder, spelling, insn);
    else if (insn->op >= PTX_FIRST_MATRIX)
        ptx_parse_matrix(decoder, spelling, insn);
    else
        ptx_parse_copy(decoder, spelling, insn);
}

static void check_meaning(struct ptx_lexer *lexer, const struct ptx_insn *insn)
{
    bool compares = insn->op == PTX_SET || insn->op == PTX_SETP;
    if (compares && (insn->mode != PTX_PLAIN) != (insn->inputs == 3))
        ptx_invalid(lexer, "'.and', '.or' and '.xor' go with a third operand");
    if (insn->op == PTX_CVT && ptx_is_float(insn->source_type) && !ptx_is_float(insn->type) &&
        !(insn->flags & PTX_INTEGRAL))
        ptx_invalid(lexer, "'cvt' to an integer needs '.rni', '.rzi', '.rmi' or '.rpi'");
    if (insn->op == PTX_CVT_PACK && (ptx_type_bits(insn->type) < 16) != (insn->inputs == 3))
        ptx_invalid(lexer, "'cvt.pack' takes a third operand for types of under 16 bits");
    if (insn->op == PTX_TEX && insn->vector != 4)
        ptx_invalid(lexer, "'tex' needs '.v4'");
    if (insn->op == PTX_ST && insn->space == PTX_CONST)
        ptx_invalid(lexer, "constant memory can't be written");
}

void ptx_parse_instruction(struct ptx_decoder *decoder, struct ptx_token opcode,
                           struct ptx_operand guard)
{
    struct ptx_lexer *lexer = decoder->lexer;
    struct ptx_spelling spelling = {
        .whole = opcode.text, .opcode = opcode.text, .line = opcode.line};
    if (ptx_text_is(opcode.text, "multimem")) {
        /* No address here is a multicast one, so it can only fault, and needs no operands. */
        ptx_skip_statement(lexer);
        PTX_APPEND(lexer, decoder->code->insns, decoder->code->insn_count,
                   (struct ptx_insn){.op = PTX_MULTIMEM,
                                     .vector = 1,
                                     .line = opcode.line,
                                     .first = decoder->code->operand_count,
                                     .guard = guard});
        return;
    }
    parse_spelling(lexer, &spelling);
    const struct ptx_form *form = find_form(lexer, &spelling);
    if (!form)
        return;
    struct ptx_insn insn = {.op = (uint8_t)form->op,
                            .type = (uint8_t)spelling.types[0],
                            .source_type = (uint8_t)spelling.types[1],
                            .third_type = (uint8_t)spelling.types[2],
                            .vector = 1,
                            .flags = form->flags,
                            .line = opcode.line,
                            .first = decoder->code->operand_count,
                            .guard = guard};
    for (size_t i = 0; i < spelling.modifier_count; i++)
        ptx_apply_modifier(spelling.modifiers[i], &insn);

    if (form->operands[0] != '*') {
        parse_operands(decoder, &insn, form->operands);
    } else if (form->op == PTX_MOV) {
        ptx_parse_mov(decoder, &insn);
        return;
    } else {
        parse_own_syntax(decoder, &spelling, &insn);
    }
    decoder->code->waits_for_cluster |= insn.op == PTX_CLUSTER_WAIT;
    check_meaning(lexer, &insn);
    ptx_expect(lexer, ';');
    PTX_APPEND(lexer, decoder->code->insns, decoder->code->insn_count, insn);
}
