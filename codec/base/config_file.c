#include "codec/base/config_file.h"

#include <ini.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum {
    LINE_BYTES = PATH_MAX + 128,
    WORD_BYTES = 64
};

struct reader {
    const char *text, *next; /* all of it, and what inih has not had yet */
    const char *buffer;      /* inih's copy of the current line */
    size_t line_start;       /* that line's offset in the text */
    int line;
    const char *section;
    vgpu_config_handler *handler;
    void *user;
    vgpu_status status;
    struct vgpu_error error;
};

static void configure_inih(void)
{
    ini_max_line = LINE_BYTES;
    ini_allow_multiline = false;
    ini_inline_comment_prefixes = ";#";
}

/* Text from a web page has no-break spaces. Those inside a value, as in a path, stay. */
static void plain_spaces(char *line)
{
    static const char NO_BREAK[] = "\xc2\xa0";
    for (char *at = line; (at = strstr(at, NO_BREAK)); at += 2) {
        if (at == line || at[-1] == '=' || at[-1] == ' ' || strchr("= #", at[2]))
            at[0] = at[1] = ' ';
    }
}

/* Feeding inih from here gives each setting its line number, and stops at the first fault. */
static char *next_line(char *line, int capacity, void *stream)
{
    struct reader *reader = stream;
    if (!*reader->next || reader->status != VGPU_OK)
        return NULL;
    reader->line++;
    size_t size = strcspn(reader->next, "\r\n");
    if (size + 2 >= (size_t)capacity) {
        reader->status = vgpu_fail(&reader->error, VGPU_INVALID,
                                   "the line is longer than %d bytes; shorten it", capacity - 3);
        return NULL;
    }
    memcpy(line, reader->next, size);
    line[size] = '\0';
    plain_spaces(line);
    reader->buffer = line;
    reader->line_start = (size_t)(reader->next - reader->text);
    reader->next += size;
    reader->next += reader->next[0] == '\r';
    reader->next += reader->next[0] == '\n';
    return line;
}

/* Not tolower(), which follows the locale of whatever program holds the stub. */
static void normalize_key(char out[WORD_BYTES], const char *word)
{
    word += strspn(word, " \t");
    size_t size = strnlen(word, WORD_BYTES - 1);
    while (size && (word[size - 1] == ' ' || word[size - 1] == '\t'))
        size--;
    for (size_t i = 0; i < size; i++) {
        out[i] = word[i];
        if (word[i] >= 'A' && word[i] <= 'Z')
            out[i] = (char)(word[i] - 'A' + 'a');
        else if (word[i] == '-' || word[i] == ' ')
            out[i] = '_';
    }
    out[size] = '\0';
}

static void unquote(char out[LINE_BYTES], const char *value)
{
    int size = (int)strlen(value);
    int quoted = size >= 2 && (value[0] == '"' || value[0] == '\'') && value[size - 1] == value[0];
    snprintf(out, LINE_BYTES, "%.*s", size - 2 * quoted, value + quoted);
}

static int take_setting(void *user, const char *section, const char *name, const char *value)
{
    struct reader *reader = user;
    char heading[WORD_BYTES], key[WORD_BYTES], plain[LINE_BYTES];
    normalize_key(heading, section);
    normalize_key(key, name);
    unquote(plain, value);
    /* inih splits a line in place, so its pointers give the setting's position. */
    struct vgpu_config_entry entry = {
        key, plain, reader->line_start + (size_t)(name - reader->buffer),
        reader->line_start + (size_t)(value - reader->buffer) + strlen(value)};
    if (reader->section && heading[0] && strcmp(heading, reader->section) != 0)
        reader->status =
            vgpu_fail(&reader->error, VGPU_INVALID, "\"%s\" stands under [%s]; put it under [%s]",
                      name, section, reader->section);
    else
        reader->status = reader->handler(reader->user, &entry, &reader->error);
    return 1;
}

vgpu_status vgpu_config_parse(const char *path, const char *text, const char *section,
                              vgpu_config_handler *handler, void *user, struct vgpu_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, configure_inih);
    struct reader reader = {
        .text = text, .next = text, .section = section, .handler = handler, .user = user};
    int bad_line = ini_parse_stream(next_line, &reader, take_setting, &reader);
    if (bad_line)
        return vgpu_fail(error, VGPU_INVALID,
                         "%s:%d: this line is not a setting; write \"name = value\", or start a "
                         "comment with #",
                         path, bad_line);
    if (reader.status != VGPU_OK)
        return vgpu_fail(error, VGPU_INVALID, "%s:%d: %s", path, reader.line, reader.error.text);
    return VGPU_OK;
}
