#include "host/worker/quota/ptx_variables.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "host/worker/core/bytes.h"

enum {
    WORD_BYTES = 32
};

/* What is left to read. */
struct text {
    const char *at, *end;
};

static bool is_in_word(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '$' || c == '%';
}

/* Skips an opening mark of `opener` bytes, and all up to and including the closing one. */
static void skip_enclosed(struct text *text, size_t opener, const char *closer)
{
    text->at += opener;
    const char *found = memmem(text->at, (size_t)(text->end - text->at), closer, strlen(closer));
    text->at = found ? found + strlen(closer) : text->end;
}

/* Skips spaces and comments. False at the end of the text. */
static bool skip_blanks(struct text *text)
{
    while (text->at < text->end) {
        bool has_slash = *text->at == '/' && text->end - text->at > 1;
        if (has_slash && (text->at[1] == '/' || text->at[1] == '*'))
            skip_enclosed(text, 2, text->at[1] == '/' ? "\n" : "*/");
        else if (isspace((unsigned char)*text->at))
            text->at++;
        else
            return true;
    }
    return false;
}

static bool take(struct text *text, char mark)
{
    bool is_found = skip_blanks(text) && *text->at == mark;
    text->at += is_found;
    return is_found;
}

/* A name or a number, cut short if it does not fit. */
static const char *take_word(struct text *text, char word[WORD_BYTES])
{
    size_t length = 0;
    for (skip_blanks(text); text->at < text->end && is_in_word(*text->at); text->at++) {
        if (length < WORD_BYTES - 1)
            word[length++] = *text->at;
    }
    word[length] = '\0';
    return word;
}

static uint64_t take_number(struct text *text)
{
    char word[WORD_BYTES];
    bool is_binary = strncasecmp(take_word(text, word), "0b", 2) == 0;
    return is_binary ? strtoull(word + 2, NULL, 2) : strtoull(word, NULL, 0);
}

/* After an opening bracket of any kind: skips past its partner, and counts the items between. */
static uint64_t skip_list(struct text *text)
{
    uint64_t items = 1;
    for (size_t depth = 1; depth && skip_blanks(text) && *text->at != ';';) {
        char c = *text->at++;
        depth += c == '(' || c == '[' || c == '{';
        depth -= c == ')' || c == ']' || c == '}';
        items += c == ',' && depth == 1;
    }
    return items;
}

struct element {
    uint64_t bytes, alignment;
};

/* Reads such as `.attribute(.managed) .align 8 .v2 .f32`. */
static struct element take_element(struct text *text)
{
    char word[WORD_BYTES];
    uint64_t lanes = 1, bits = 0, alignment = 0;
    while (take(text, '.')) {
        take_word(text, word);
        if (strcmp(word, "align") == 0)
            alignment = take_number(text);
        else if (word[0] == 'v')
            lanes = strtoull(word + 1, NULL, 10);
        else if (word[0] && strchr("bsuf", word[0]))
            bits = strtoull(word + strcspn(word, "123456789"), NULL, 10) << !!strchr(word, 'x');
        if (take(text, '('))
            skip_list(text);
    }
    return (struct element){vgpu_bytes_product(lanes, bits / 8), alignment ? alignment : 1};
}

/* After `=`. Returns the items of its outermost list. */
static uint64_t skip_initializer(struct text *text)
{
    if (take(text, '{'))
        return skip_list(text);
    while (skip_blanks(text) && *text->at != ',' && *text->at != ';')
        text->at++;
    return 1;
}

/* Reads such as `table[][256] = {{1}, {2}}` or `word<4>`, and counts its elements. */
static uint64_t take_variable(struct text *text)
{
    char name[WORD_BYTES];
    uint64_t count = 1;
    bool is_unsized = false;
    take_word(text, name);
    if (take(text, '<')) {
        count = take_number(text);
        take(text, '>');
    }
    while (take(text, '[')) {
        if (take(text, ']')) {
            is_unsized = true;
        } else {
            count = vgpu_bytes_product(count, take_number(text));
            skip_list(text);
        }
    }
    uint64_t items = take(text, '=') ? skip_initializer(text) : 0;
    return is_unsized ? vgpu_bytes_product(count, items) : count;
}

/* After its state space. */
static uint64_t take_declaration(struct text *text)
{
    struct element element = take_element(text);
    uint64_t total = 0;
    if (!element.bytes) /* such as a parameter that points to global memory */
        return 0;
    do {
        uint64_t bytes = vgpu_bytes_product(element.bytes, take_variable(text));
        total = vgpu_bytes_sum(total, vgpu_bytes_rounded(bytes, element.alignment));
    } while (take(text, ','));
    return total;
}

uint64_t vgpu_ptx_variable_bytes(const char *ptx, size_t size)
{
    char word[WORD_BYTES];
    uint64_t bytes = 0;
    for (struct text text = {ptx, ptx + size}; skip_blanks(&text);) {
        if (*text.at == '"') {
            skip_enclosed(&text, 1, "\"");
        } else if (is_in_word(*text.at)) {
            /* With its suffixes, so that `ld.global` declares nothing. */
            while (text.at < text.end && (is_in_word(*text.at) || *text.at == '.'))
                text.at++;
        } else if (*text.at++ == '.') {
            take_word(&text, word);
            if (strcmp(word, "global") == 0 || strcmp(word, "const") == 0)
                bytes = vgpu_bytes_sum(bytes, take_declaration(&text));
        }
    }
    return bytes;
}
