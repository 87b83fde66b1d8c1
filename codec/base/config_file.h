/* Reads INI files as people and their editors save them: with any line ending, a byte-order mark,
 * comments, indentation, quoted values and keys in any case. Any thread may call it. Programs that
 * do must link inih. */
#ifndef VGPU_BASE_CONFIG_FILE_H
#define VGPU_BASE_CONFIG_FILE_H

#include "codec/base/file.h"

/* `key` is in lower case, with `_` for `-` and space. Both strings last until the handler returns.
 * Its explanation names the value and the remedy; the reader adds the file and the line. */
typedef vgpu_status vgpu_config_handler(void *user, const char *key, const char *value,
                                        struct vgpu_error *error);

/* Calls `handler` for each setting, in order, until one fails. Settings stand under [`section`] or
 * under no heading. A missing file is VGPU_NOT_FOUND. */
VGPU_MUST_CHECK vgpu_status vgpu_config_file_read(const char *path, const char *section,
                                                  vgpu_config_handler *handler, void *user,
                                                  struct vgpu_error *error);

/* The same for a file's text. `path` is only for messages. */
VGPU_MUST_CHECK vgpu_status vgpu_config_text_read(const char *path, const char *text,
                                                  const char *section, vgpu_config_handler *handler,
                                                  void *user, struct vgpu_error *error);

enum {
    VGPU_CONFIG_KEY_BYTES = 64
};

/* The key that a handler gets for a name as it was typed. */
void vgpu_config_key(char out[VGPU_CONFIG_KEY_BYTES], const char *word);

/* Reads a file that must be text. */
VGPU_MUST_CHECK vgpu_status vgpu_config_file_load(const char *path, struct vgpu_file *file,
                                                  struct vgpu_error *error);

#endif
