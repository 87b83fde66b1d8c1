#include "codec/base/config_file.h"

#include <ini.h>
#include <pthread.h>
#include <string.h>

#include "codec/base/file.h"

enum {
    LINE_BYTES = PATH_MAX + 128,
    WORD_BYTES = VGPU_CONFIG_KEY_BYTES
};

struct reader {
    const char *next; /* the text that inih has not had yet */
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
    reader->next += size;
    reader->next += reader->next[0] == '\r';
    reader->next += reader->next[0] == '\n';
    return line;
}

/* Not tolower(), which follows the locale of whatever program holds the stub. */
void vgpu_config_key(char out[WORD_BYTES], const char *word)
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
    vgpu_config_key(heading, section);
    vgpu_config_key(key, name);
    unquote(plain, value);
    if (heading[0] && strcmp(heading, reader->section) != 0)
        reader->status =
            vgpu_fail(&reader->error, VGPU_INVALID, "\"%s\" stands under [%s]; put it under [%s]",
                      name, section, reader->section);
    else
        reader->status = reader->handler(reader->user, key, plain, &reader->error);
    return 1;
}

static vgpu_status parse(const char *path, struct reader *reader, struct vgpu_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, configure_inih);
    int bad_line = ini_parse_stream(next_line, reader, take_setting, reader);
    if (bad_line)
        return vgpu_fail(error, VGPU_INVALID,
                         "%s:%d: this line is not a setting; write \"name = value\", or start a "
                         "comment with #",
                         path, bad_line);
    if (reader->status != VGPU_OK)
        return vgpu_fail(error, VGPU_INVALID, "%s:%d: %s", path, reader->line, reader->error.text);
    return VGPU_OK;
}

vgpu_status vgpu_config_text_read(const char *path, const char *text, const char *section,
                                  vgpu_config_handler *handler, void *user,
                                  struct vgpu_error *error)
{
    struct reader reader = {.next = text, .section = section, .handler = handler, .user = user};
    return parse(path, &reader, error);
}

vgpu_status vgpu_config_file_load(const char *path, struct vgpu_file *file,
                                  struct vgpu_error *error)
{
    VGPU_TRY(vgpu_file_read(path, file, error));
    if (!memchr(file->bytes, '\0', file->size))
        return VGPU_OK;
    vgpu_file_fini(file);
    return vgpu_fail(error, VGPU_INVALID, "%s is UTF-16 or not text at all; save it as UTF-8",
                     path);
}

vgpu_status vgpu_config_file_read(const char *path, const char *section,
                                  vgpu_config_handler *handler, void *user,
                                  struct vgpu_error *error)
{
    struct vgpu_file file;
    VGPU_TRY(vgpu_config_file_load(path, &file, error));
    vgpu_status status = vgpu_config_text_read(path, file.bytes, section, handler, user, error);
    vgpu_file_fini(&file);
    return status;
}
