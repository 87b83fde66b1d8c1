#include "host/softgpu/ptx/lexer.h"

#include <errno.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    NUMBER_MAX = 80,
    ELEMENTS_MAX = 1 << 24
};

void ptx_fail_at(struct ptx_lexer *lexer, CUresult result, uint32_t line, const char *format, ...)
{
    if (lexer->result == CUDA_SUCCESS) {
        char text[sizeof lexer->error->text];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(text, sizeof text, format, arguments);
        va_end(arguments);
        vgpu_explain(lexer->error, "PTX line %u: %s", line, text);
        lexer->result = result;
    }
    lexer->next = lexer->end;
    lexer->token = (struct ptx_token){PTX_END, {lexer->end, 0}, 0, line};
}

void ptx_unexpected(struct ptx_lexer *lexer, const char *wanted)
{
    if (lexer->token.kind == PTX_END)
        ptx_invalid(lexer, "expected %s, but the text ends", wanted);
    else
        ptx_invalid(lexer, "expected %s, but found '%s%.*s'", wanted,
                    lexer->token.kind == PTX_DOTTED ? "." : "", PTX_SHOW(lexer->token.text));
}

void ptx_out_of_memory(struct ptx_lexer *lexer)
{
    ptx_fail_at(lexer, CUDA_ERROR_OUT_OF_MEMORY, lexer->token.line, "out of host memory");
}

static char peek(const struct ptx_lexer *lexer, size_t ahead)
{
    if ((size_t)(lexer->end - lexer->next) <= ahead)
        return '\0';
    return lexer->next[ahead];
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_word(char c)
{
    return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || c == '$';
}

static void skip_block_comment(struct ptx_lexer *lexer)
{
    const char *close = memmem(lexer->next + 2, (size_t)(lexer->end - lexer->next - 2), "*/", 2);
    if (!close) {
        ptx_fail_at(lexer, CUDA_ERROR_INVALID_PTX, lexer->line, "a comment is never closed");
        return;
    }
    for (; lexer->next < close + 2; lexer->next++)
        lexer->line += *lexer->next == '\n';
}

static void skip_blanks(struct ptx_lexer *lexer)
{
    for (;;) {
        char c = peek(lexer, 0);
        if (c == ' ' || (c >= '\t' && c <= '\r')) {
            lexer->line += c == '\n';
            lexer->next++;
        } else if (c == '/' && peek(lexer, 1) == '/') {
            const char *end = memchr(lexer->next, '\n', (size_t)(lexer->end - lexer->next));
            lexer->next = end ? end : lexer->end;
        } else if (c == '/' && peek(lexer, 1) == '*') {
            skip_block_comment(lexer);
        } else {
            return;
        }
    }
}

static bool read_decimal_float(const char *digits, struct ptx_token *token)
{
    /* The program's locale may use a decimal comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return false;
    char *rest;
    double value = strtod_l(digits, &rest, plain);
    freelocale(plain);
    memcpy(&token->value, &value, sizeof value);
    token->kind = PTX_DOUBLE;
    return *rest == '\0';
}

static bool read_number(const char *digits, struct ptx_token *token)
{
    int prefix = digits[0] == '0' ? digits[1] | 0x20 : 0;
    char *rest;
    errno = 0;
    if (prefix == 'f' || prefix == 'd') {
        token->kind = prefix == 'f' ? PTX_SINGLE : PTX_DOUBLE;
        token->value = strtoull(digits + 2, &rest, 16);
        return *rest == '\0' && rest - digits == (prefix == 'f' ? 10 : 18);
    }
    if (prefix != 'x' && strpbrk(digits, ".eE"))
        return read_decimal_float(digits, token);
    token->kind = PTX_INTEGER;
    token->value = prefix == 'b' ? strtoull(digits + 2, &rest, 2) : strtoull(digits, &rest, 0);
    return errno == 0 && (*rest == '\0' || strcmp(rest, "U") == 0);
}

static void scan_number(struct ptx_lexer *lexer, struct ptx_token *token)
{
    char digits[NUMBER_MAX + 1] = {0};
    size_t size = 0;
    bool decimal = peek(lexer, 0) != '0' || !is_word(peek(lexer, 1));
    for (; size < NUMBER_MAX; size++) {
        char c = peek(lexer, size);
        bool exponent_sign =
            decimal && size > 0 && (c == '+' || c == '-') && (digits[size - 1] | 0x20) == 'e';
        if (!is_word(c) && !(decimal && c == '.') && !exponent_sign)
            break;
        digits[size] = c;
    }
    lexer->next += size;
    if (size == NUMBER_MAX || !read_number(digits, token))
        ptx_invalid(lexer, "'%s' is not a number that PTX allows", digits);
}

static void scan_word(struct ptx_lexer *lexer, bool dotted)
{
    lexer->next++;
    for (;;) {
        if (is_word(peek(lexer, 0)))
            lexer->next++;
        else if (dotted && peek(lexer, 0) == ':' && peek(lexer, 1) == ':')
            lexer->next += 2;
        else
            return;
    }
}

static void scan_string(struct ptx_lexer *lexer)
{
    size_t size = 1;
    while (peek(lexer, size) != '"') {
        if (peek(lexer, size) == '\0' || peek(lexer, size) == '\n') {
            ptx_invalid(lexer, "a string is never closed");
            return;
        }
        size += peek(lexer, size) == '\\' ? 2 : 1;
    }
    lexer->next += size + 1;
}

static void scan(struct ptx_lexer *lexer)
{
    skip_blanks(lexer);
    struct ptx_token *token = &lexer->token;
    *token = (struct ptx_token){PTX_END, {lexer->next, 0}, 0, lexer->line};
    if (lexer->next == lexer->end)
        return;
    char c = *lexer->next;
    if (is_digit(c)) {
        scan_number(lexer, token);
    } else if (is_word(c) || (c == '%' && is_word(peek(lexer, 1)))) {
        token->kind = PTX_NAME;
        scan_word(lexer, false);
    } else if (c == '.' && is_word(peek(lexer, 1))) {
        token->kind = PTX_DOTTED;
        token->text.start++;
        scan_word(lexer, true);
    } else if (c == '"') {
        token->kind = PTX_STRING;
        scan_string(lexer);
    } else if (c > ' ' && c < 0x7f) {
        token->kind = PTX_MARK;
        token->value = (unsigned char)*lexer->next++;
    } else {
        ptx_invalid(lexer, "byte 0x%02x is not PTX text", (unsigned char)c);
    }
    token->text.size = (size_t)(lexer->next - token->text.start);
}

void ptx_lexer_init(struct ptx_lexer *lexer, struct ptx_text text, uint32_t line,
                    struct vgpu_error *error)
{
    *lexer = (struct ptx_lexer){
        .next = text.start, .end = text.start + text.size, .line = line, .error = error};
    scan(lexer);
}

struct ptx_token ptx_take(struct ptx_lexer *lexer)
{
    struct ptx_token token = lexer->token;
    scan(lexer);
    return token;
}

bool ptx_at(const struct ptx_lexer *lexer, char mark)
{
    return lexer->token.kind == PTX_MARK && lexer->token.value == (unsigned char)mark;
}

bool ptx_accept(struct ptx_lexer *lexer, char mark)
{
    if (!ptx_at(lexer, mark))
        return false;
    scan(lexer);
    return true;
}

bool ptx_accept_dotted(struct ptx_lexer *lexer, const char *word)
{
    if (lexer->token.kind != PTX_DOTTED || !ptx_text_is(lexer->token.text, word))
        return false;
    scan(lexer);
    return true;
}

void ptx_expect(struct ptx_lexer *lexer, char mark)
{
    if (!ptx_accept(lexer, mark))
        ptx_unexpected(lexer, (char[]){'\'', mark, '\'', '\0'});
}

struct ptx_text ptx_expect_name(struct ptx_lexer *lexer)
{
    if (lexer->token.kind != PTX_NAME)
        ptx_unexpected(lexer, "a name");
    return ptx_take(lexer).text;
}

uint32_t ptx_expect_count(struct ptx_lexer *lexer, const char *what, uint32_t most)
{
    if (lexer->token.kind != PTX_INTEGER)
        ptx_unexpected(lexer, what);
    else if (lexer->token.value > most)
        ptx_invalid(lexer, "%s may be at most %u", what, most);
    return (uint32_t)ptx_take(lexer).value;
}

void ptx_skip_line(struct ptx_lexer *lexer, uint32_t line)
{
    while (lexer->token.kind != PTX_END && lexer->token.line == line)
        scan(lexer);
}

void ptx_skip_statement(struct ptx_lexer *lexer)
{
    while (lexer->token.kind != PTX_END && !ptx_at(lexer, ';'))
        scan(lexer);
    ptx_expect(lexer, ';');
}

struct ptx_text ptx_take_block(struct ptx_lexer *lexer)
{
    struct ptx_text block = {lexer->token.text.start, 0};
    ptx_expect(lexer, '{');
    for (size_t depth = 1; lexer->token.kind != PTX_END; scan(lexer)) {
        depth += ptx_at(lexer, '{');
        depth -= ptx_at(lexer, '}');
        if (depth == 0)
            break;
    }
    block.size = (size_t)(lexer->next - block.start);
    ptx_expect(lexer, '}');
    return block;
}

bool ptx_text_is(struct ptx_text text, const char *word)
{
    return strncmp(word, text.start, text.size) == 0 && word[text.size] == '\0';
}

bool ptx_text_among(struct ptx_text text, const char *words)
{
    while (*words) {
        size_t size = strcspn(words, " ");
        if (size == text.size && memcmp(words, text.start, size) == 0)
            return true;
        words += size + (words[size] == ' ');
    }
    return false;
}

void *ptx_grow(struct ptx_lexer *lexer, void *array, uint32_t count, size_t size)
{
    if (count & (count - 1))
        return array;
    if (count >= ELEMENTS_MAX) {
        ptx_invalid(lexer, "more than %d items of one kind; split the module", ELEMENTS_MAX);
        return NULL;
    }
    void *grown = realloc(array, (count ? 2 * (size_t)count : 1) * size);
    if (!grown)
        ptx_out_of_memory(lexer);
    return grown;
}
