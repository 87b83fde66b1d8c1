/* Parses INI text as people and their editors save it: with any line ending, comments, indentation,
 * quoted values and keys in any case. Any thread may call it. Programs that do must link inih. */
#ifndef VGPU_BASE_CONFIG_FILE_H
#define VGPU_BASE_CONFIG_FILE_H

#include "codec/base/file.h"

/* One setting in a file. Its strings last until the handler returns. */
struct vgpu_config_entry {
    const char *key;   /* in lower case, with `_` for `-` and space */
    const char *value; /* without quotes */
    size_t start, end; /* where it stands in the text, without indentation or comment */
};

/* An explanation names the value and the remedy. The parser adds the file and the line. */
typedef vgpu_status vgpu_config_handler(void *user, const struct vgpu_config_entry *entry,
                                        struct vgpu_error *error);

/* Calls `handler` for each setting, in order, until one fails. Settings must stand under
 * [`section`] or under no heading; a null `section` allows any. `path` is only for messages. */
VGPU_MUST_CHECK vgpu_status vgpu_config_parse(const char *path, const char *text,
                                              const char *section, vgpu_config_handler *handler,
                                              void *user, struct vgpu_error *error);

#endif
