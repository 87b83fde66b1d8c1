#include "codec/base/config_editor.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/base/config_file.h"
#include "codec/base/log.h"

vgpu_status vgpu_config_editor_init(struct vgpu_config_editor *editor, const char *path,
                                    const char *initial, struct vgpu_error *error)
{
    *editor = (struct vgpu_config_editor){.path = path};
    struct vgpu_file file;
    vgpu_status status = vgpu_file_read_text(path, &file, error);
    if (status != VGPU_OK && status != VGPU_NOT_FOUND)
        return status;
    editor->exists = status == VGPU_OK;
    editor->text = strdup(editor->exists ? file.bytes : initial);
    vgpu_file_fini(&file);
    return editor->text ? VGPU_OK : vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
}

void vgpu_config_editor_fini(struct vgpu_config_editor *editor)
{
    free(editor->text);
    editor->text = NULL;
}

struct span {
    size_t start, end;
};

/* Writes a setting in place of `span`, and returns the offset at which it ends. */
static size_t replace(struct vgpu_config_editor *editor, struct span span, const char *before,
                      const char *key, const char *value, const char *after)
{
    char *old = editor->text;
    int total = asprintf(&editor->text, "%.*s%s%s = %s%s%s", (int)span.start, old, before, key,
                         value, after, old + span.end);
    size_t end = (size_t)total - strlen(old + span.end);
    if (total < 0)
        editor->text = NULL;
    free(old);
    return end;
}

void vgpu_config_editor_append(struct vgpu_config_editor *editor,
                               const struct vgpu_setting *setting, const char *value)
{
    if (!editor->text)
        return;
    size_t size = strlen(editor->text);
    const char *newline = strstr(editor->text, "\r\n") ? "\r\n" : "\n";
    bool lacks_newline = size && !strchr("\r\n", editor->text[size - 1]);
    replace(editor, (struct span){size, size}, lacks_newline ? newline : "", setting->key, value,
            newline);
}

struct search {
    const struct vgpu_setting *setting;
    size_t from;
    struct span found; /* empty until then */
};

static vgpu_status note_match(void *argument, const struct vgpu_config_entry *entry,
                              struct vgpu_error *error)
{
    (void)error;
    struct search *search = argument;
    if (!search->found.end && entry->start >= search->from &&
        vgpu_setting_has_key(search->setting, entry->key))
        search->found = (struct span){entry->start, entry->end};
    return VGPU_OK;
}

/* A line that is no setting is passed over. Whoever reads the file reports it. */
static bool find_next(const struct vgpu_config_editor *editor, struct search *search)
{
    search->found = (struct span){0};
    (void)!vgpu_config_parse(editor->path, editor->text, NULL, note_match, search, NULL);
    return search->found.end;
}

void vgpu_config_editor_set(struct vgpu_config_editor *editor, const struct vgpu_setting *setting,
                            const char *value)
{
    struct search search = {.setting = setting};
    while (editor->text && find_next(editor, &search)) {
        /* After an empty value, a comment may follow with no space before it. */
        bool meets_comment = strspn(editor->text + search.found.end, "#;");
        search.from =
            replace(editor, search.found, "", setting->key, value, meets_comment ? " " : "");
    }
    if (!search.from)
        vgpu_config_editor_append(editor, setting, value);
}

vgpu_status vgpu_config_editor_save(const struct vgpu_config_editor *editor, mode_t permissions,
                                    struct vgpu_error *error)
{
    if (!editor->text)
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    char target[PATH_MAX];
    struct stat old;
    bool is_there = realpath(editor->path, target) && stat(target, &old) == 0;
    VGPU_TRY(vgpu_file_write(is_there ? target : editor->path, editor->text, strlen(editor->text),
                             is_there ? old.st_mode & 0777 : permissions, VGPU_WRITE_REPLACE,
                             error));
    if (is_there && geteuid() == 0 && chown(target, old.st_uid, old.st_gid) != 0)
        vgpu_log(VGPU_LOG_WARN, "%s is now root's: %s", target, strerror(errno));
    return VGPU_OK;
}
