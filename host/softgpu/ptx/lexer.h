/* The one bounded cursor through which all PTX text is read. The first failure sticks: it is kept
 * with its line, and every later token is the end, so each loop of a parser stops by itself. */
#ifndef VGPU_SOFTGPU_PTX_LEXER_H
#define VGPU_SOFTGPU_PTX_LEXER_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "codec/base/status.h"

/* A piece of the text, which outlives it. */
struct ptx_text {
    const char *start;
    size_t size;
};

/* For "%.*s". Long names are cut, so that the rest of a message survives. */
#define PTX_SHOW(text) (int)((text).size < 200 ? (text).size : 200), (text).start

enum ptx_token_kind {
    PTX_END,
    PTX_NAME,
    PTX_DOTTED, /* a directive or modifier, without its dot */
    PTX_INTEGER,
    PTX_SINGLE, /* `value` holds a float's bits */
    PTX_DOUBLE, /* `value` holds a double's bits */
    PTX_STRING,
    PTX_MARK, /* `value` is the character */
};

struct ptx_token {
    enum ptx_token_kind kind;
    struct ptx_text text;
    uint64_t value;
    uint32_t line;
};

struct ptx_lexer {
    const char *next, *end;
    uint32_t line;
    struct ptx_token token; /* the one not yet taken */
    CUresult result;
    struct vgpu_error *error;
};

void ptx_lexer_init(struct ptx_lexer *lexer, struct ptx_text text, uint32_t line,
                    struct vgpu_error *error);

VGPU_PRINTF(4, 5)
void ptx_fail_at(struct ptx_lexer *lexer, CUresult result, uint32_t line, const char *format, ...);

/* The text is wrong, or unknown to this parser. */
#define ptx_invalid(lexer, ...)                                                                    \
    ptx_fail_at((lexer), CUDA_ERROR_INVALID_PTX, (lexer)->token.line, __VA_ARGS__)

/* The text is right, and asks for something that the software device lacks. */
#define ptx_unsupported(lexer, ...)                                                                \
    ptx_fail_at((lexer), CUDA_ERROR_NOT_SUPPORTED, (lexer)->token.line, __VA_ARGS__)

void ptx_unexpected(struct ptx_lexer *lexer, const char *wanted);
void ptx_out_of_memory(struct ptx_lexer *lexer);

struct ptx_token ptx_take(struct ptx_lexer *lexer);
bool ptx_at(const struct ptx_lexer *lexer, char mark);
bool ptx_accept(struct ptx_lexer *lexer, char mark);
bool ptx_accept_dotted(struct ptx_lexer *lexer, const char *word);
void ptx_expect(struct ptx_lexer *lexer, char mark);
struct ptx_text ptx_expect_name(struct ptx_lexer *lexer);
uint32_t ptx_expect_count(struct ptx_lexer *lexer, const char *what, uint32_t most);

/* Skips the rest of the line on which `line` says a directive began. */
void ptx_skip_line(struct ptx_lexer *lexer, uint32_t line);
void ptx_skip_statement(struct ptx_lexer *lexer);

/* Takes `{ ... }` whole, and returns it with its braces. */
struct ptx_text ptx_take_block(struct ptx_lexer *lexer);

bool ptx_text_is(struct ptx_text text, const char *word);

/* True if `text` is one of the space-separated `words`. */
bool ptx_text_among(struct ptx_text text, const char *words);

/* Returns `array` with room for one more than `count` elements, or null, having failed the lexer
 * and left `array` as it was. Capacity is implied: the next power of two. */
void *ptx_grow(struct ptx_lexer *lexer, void *array, uint32_t count, size_t size);

#define PTX_APPEND(lexer, array, count, ...)                                                       \
    do {                                                                                           \
        void *grown_ = ptx_grow((lexer), (array), (count), sizeof *(array));                       \
        if (grown_) {                                                                              \
            (array) = grown_;                                                                      \
            (array)[(count)] = __VA_ARGS__;                                                        \
            (count) += 1;                                                                          \
        }                                                                                          \
    } while (0)

#endif
