#include "host/softgpu/ptx/constant.h"

#include <string.h>

enum {
    NESTING_MAX = 64
};

static struct ptx_token parse_expression(struct ptx_lexer *lexer, int least, unsigned depth);

static struct ptx_token apply_unary(struct ptx_lexer *lexer, uint64_t mark, struct ptx_token term)
{
    if (mark == '+')
        return term;
    if (term.kind == PTX_INTEGER)
        term.value = mark == '-' ? -term.value : mark == '~' ? ~term.value : !term.value;
    else if (mark == '-')
        term.value ^= UINT64_C(1) << (term.kind == PTX_SINGLE ? 31 : 63);
    else
        ptx_invalid(lexer, "'%c' needs an integer", (int)mark);
    return term;
}

static struct ptx_token parse_term(struct ptx_lexer *lexer, unsigned depth)
{
    if (depth > NESTING_MAX)
        ptx_invalid(lexer, "an expression nests more than %d deep", NESTING_MAX);
    if (ptx_accept(lexer, '(')) {
        struct ptx_token inner = parse_expression(lexer, 1, depth + 1);
        ptx_expect(lexer, ')');
        return inner;
    }
    enum ptx_token_kind kind = lexer->token.kind;
    if (kind == PTX_MARK && strchr("+-~!", (int)lexer->token.value)) {
        uint64_t mark = ptx_take(lexer).value;
        return apply_unary(lexer, mark, parse_term(lexer, depth + 1));
    }
    if (kind == PTX_NAME && ptx_text_is(lexer->token.text, "WARP_SZ")) {
        ptx_take(lexer);
        return (struct ptx_token){.kind = PTX_INTEGER, .value = PTX_WARP_SIZE};
    }
    if (kind != PTX_INTEGER && kind != PTX_SINGLE && kind != PTX_DOUBLE)
        ptx_unexpected(lexer, "a number");
    return ptx_take(lexer);
}

/* 0 if the next token is no binary operator. */
static int precedence(const struct ptx_lexer *lexer)
{
    static const char *const LEVELS[] = {"|", "^", "&", "<>", "+-", "*/"};
    for (size_t i = 0; lexer->token.kind == PTX_MARK && i < VGPU_COUNT(LEVELS); i++)
        if (strchr(LEVELS[i], (int)lexer->token.value))
            return (int)i + 1;
    return 0;
}

static uint64_t apply_binary(struct ptx_lexer *lexer, char mark, uint64_t a, uint64_t b)
{
    switch (mark) {
    case '|':
        return a | b;
    case '^':
        return a ^ b;
    case '&':
        return a & b;
    case '<':
        return a << (b & 63);
    case '>':
        return (uint64_t)((int64_t)a >> (b & 63));
    case '+':
        return a + b;
    case '-':
        return a - b;
    case '*':
        return a * b;
    default:
        if (b != 0)
            return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
        ptx_invalid(lexer, "a constant is divided by zero");
        return 0;
    }
}

static struct ptx_token parse_expression(struct ptx_lexer *lexer, int least, unsigned depth)
{
    struct ptx_token left = parse_term(lexer, depth);
    for (int level; (level = precedence(lexer)) >= least;) {
        char mark = (char)ptx_take(lexer).value;
        if (mark == '<' || mark == '>')
            ptx_expect(lexer, mark);
        struct ptx_token right = parse_expression(lexer, level + 1, depth + 1);
        if (left.kind != PTX_INTEGER || right.kind != PTX_INTEGER)
            ptx_unsupported(lexer, "arithmetic on floating-point constants is not supported");
        left.value = apply_binary(lexer, mark, left.value, right.value);
    }
    return left;
}

uint64_t ptx_parse_constant(struct ptx_lexer *lexer, enum ptx_type type)
{
    struct ptx_token constant = parse_expression(lexer, 1, 0);
    union {
        uint64_t bits;
        double value;
    } wide = {constant.value};
    union {
        uint32_t bits;
        float value;
    } narrow = {(uint32_t)constant.value};

    if (constant.kind == PTX_INTEGER) {
        if (ptx_is_float(type))
            ptx_invalid(lexer, "an integer stands where a floating-point constant belongs");
        return type == PTX_PRED ? constant.value != 0 : constant.value;
    }
    if (constant.kind == PTX_DOUBLE && ptx_type_bits(type) == 32) {
        narrow.value = (float)wide.value;
        return narrow.bits;
    }
    if (constant.kind == PTX_SINGLE && type == PTX_F64)
        wide.value = narrow.value;
    else if (ptx_type_bits(type) < 32)
        ptx_invalid(lexer, "a floating-point constant needs a type of 32 or 64 bits");
    return wide.bits;
}

uint64_t ptx_parse_offset(struct ptx_lexer *lexer)
{
    return ptx_at(lexer, '+') || ptx_at(lexer, '-') ? ptx_parse_constant(lexer, PTX_S64) : 0;
}
