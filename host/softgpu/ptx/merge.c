#include "host/softgpu/ptx/merge.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Sets of names, as scopes of one table. Each module has a PRIVATE one, from there up. */
enum {
    SEEN,
    SEEN_TWICE,
    STRONG,
    WRITTEN,
    DEFINED,
    PRIVATE
};

/* A variable or function at the top level. */
struct item {
    struct ptx_text text, name;
    bool is_private, is_weak, defines;
};

struct merger {
    struct ptx_lexer lexer;
    struct ptx_symbols sets;
    uint32_t module;
    FILE *out;
};

static const struct ptx_symbol *find(const struct merger *merger, uint32_t set,
                                     struct ptx_text name)
{
    return ptx_symbols_find(&merger->sets, set, name, false);
}

static void note(struct merger *merger, uint32_t set, struct ptx_text name)
{
    if (!find(merger, set, name))
        ptx_symbols_add(
            &merger->sets, &merger->lexer,
            &(struct ptx_symbol){.name = name, .scope = set, .operand.index = merger->module});
}

static bool at_directive(const struct ptx_lexer *lexer, const char *words)
{
    return lexer->token.kind == PTX_DOTTED && ptx_text_among(lexer->token.text, words);
}

/* Passes the preamble and what only a debugger needs. */
static void skip_others(struct ptx_lexer *lexer)
{
    while (at_directive(lexer, "version target address_size file pragma section")) {
        struct ptx_token directive = ptx_take(lexer);
        if (ptx_text_is(directive.text, "file")) {
            ptx_skip_line(lexer, directive.line);
        } else if (ptx_text_is(directive.text, "pragma")) {
            ptx_skip_statement(lexer);
        } else if (ptx_text_is(directive.text, "section")) {
            ptx_take(lexer);
            ptx_take_block(lexer);
        } else {
            do
                ptx_take(lexer);
            while (ptx_accept(lexer, ','));
        }
    }
}

/* The text has been parsed before, so it is well formed. False at its end. */
static bool next_item(struct ptx_lexer *lexer, struct item *item)
{
    skip_others(lexer);
    if (lexer->token.kind == PTX_END)
        return false;
    bool is_function = false, is_extern = at_directive(lexer, "extern");
    *item = (struct item){.text.start = lexer->token.text.start - 1,
                          .is_private = !at_directive(lexer, "extern visible weak common"),
                          .is_weak = at_directive(lexer, "weak common")};
    struct ptx_text last = {0};
    for (int depth = 0; !last.size && lexer->token.kind != PTX_END;) {
        is_function |= at_directive(lexer, "func entry");
        depth += ptx_at(lexer, '(') - ptx_at(lexer, ')');
        if (!item->name.size && !depth && lexer->token.kind == PTX_NAME)
            item->name = lexer->token.text;
        item->defines = is_function ? ptx_at(lexer, '{') : !is_extern;
        if (is_function && item->defines)
            last = ptx_take_block(lexer);
        else if (ptx_accept_dotted(lexer, "pragma"))
            ptx_skip_statement(lexer);
        else if (ptx_at(lexer, ';'))
            last = ptx_take(lexer).text;
        else
            ptx_take(lexer);
    }
    item->text.size = last.size ? (size_t)(last.start + last.size - item->text.start) : 0;
    return last.size != 0;
}

static void survey(struct merger *merger, const struct item *item)
{
    const struct ptx_symbol *seen = find(merger, SEEN, item->name);
    note(merger, seen && seen->operand.index != merger->module ? SEEN_TWICE : SEEN, item->name);
    if (item->is_private)
        note(merger, PRIVATE + merger->module, item->name);
    else if (item->defines && !item->is_weak)
        note(merger, STRONG, item->name);
}

/* A name with a dot straight after it is an opcode. */
static void write_renamed(const struct merger *merger, struct ptx_text text)
{
    struct ptx_lexer lexer;
    const char *written = text.start;
    for (ptx_lexer_init(&lexer, text, 1, NULL); lexer.token.kind != PTX_END;) {
        struct ptx_token token = ptx_take(&lexer);
        const char *end = token.text.start + token.text.size;
        if (token.kind != PTX_NAME || *end == '.' || !find(merger, SEEN_TWICE, token.text) ||
            !find(merger, PRIVATE + merger->module, token.text))
            continue;
        fprintf(merger->out, "%.*s$module%u", (int)(end - written), written, merger->module);
        written = end;
    }
    fprintf(merger->out, "%.*s\n", (int)(text.start + text.size - written), written);
}

static void write_item(struct merger *merger, const struct item *item)
{
    if (!find(merger, PRIVATE + merger->module, item->name)) {
        if (!item->defines && find(merger, WRITTEN, item->name))
            return;
        if (item->defines && item->is_weak &&
            (find(merger, STRONG, item->name) || find(merger, DEFINED, item->name)))
            return;
        note(merger, WRITTEN, item->name);
        if (item->defines)
            note(merger, DEFINED, item->name);
    }
    write_renamed(merger, item->text);
}

static CUresult visit(struct merger *merger, struct ptx_program *const *programs, size_t count,
                      struct vgpu_error *error,
                      void (*action)(struct merger *merger, const struct item *item))
{
    for (merger->module = 0; merger->module < count; merger->module++) {
        const char *text = programs[merger->module]->text;
        ptx_lexer_init(&merger->lexer, (struct ptx_text){text, strlen(text)}, 1, error);
        for (struct item item; next_item(&merger->lexer, &item);)
            action(merger, &item);
        if (merger->lexer.result != CUDA_SUCCESS)
            return merger->lexer.result;
    }
    return CUDA_SUCCESS;
}

CUresult ptx_merge(struct ptx_program *const *programs, size_t count, struct vgpu_error *error,
                   char **text)
{
    size_t size;
    struct merger merger = {.out = open_memstream(text, &size)};
    if (!merger.out)
        return vgpu_fail(error, CUDA_ERROR_OUT_OF_MEMORY, "out of host memory");
    uint32_t target = 0;
    for (size_t i = 0; i < count; i++)
        target = programs[i]->target > target ? programs[i]->target : target;
    fprintf(merger.out, ".version 9.0\n.target sm_%u\n.address_size 64\n", target);
    CUresult result = visit(&merger, programs, count, error, survey);
    if (result == CUDA_SUCCESS)
        result = visit(&merger, programs, count, error, write_item);
    ptx_symbols_fini(&merger.sets);
    if (fclose(merger.out) != 0 && result == CUDA_SUCCESS)
        result = vgpu_fail(error, CUDA_ERROR_OUT_OF_MEMORY, "out of host memory");
    if (result != CUDA_SUCCESS) {
        free(*text);
        *text = NULL;
    }
    return result;
}
