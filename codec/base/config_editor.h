/* Changes settings in an INI file. Comments, line endings and all other lines stay as the user
 * wrote them. The caller keeps other writers away. */
#ifndef VGPU_BASE_CONFIG_EDITOR_H
#define VGPU_BASE_CONFIG_EDITOR_H

#include <stdbool.h>

#include "codec/base/setting.h"

/* Zeros may be given to `fini`. */
struct vgpu_config_editor {
    const char *path; /* borrowed */
    bool exists;
    char *text; /* null once memory has run out, which `save` reports */
};

/* A file that is missing starts as `initial`. */
VGPU_MUST_CHECK vgpu_status vgpu_config_editor_init(struct vgpu_config_editor *editor,
                                                    const char *path, const char *initial,
                                                    struct vgpu_error *error);
void vgpu_config_editor_fini(struct vgpu_config_editor *editor);

/* `set` rewrites each line that has the setting, or appends one if none has. */
void vgpu_config_editor_set(struct vgpu_config_editor *editor, const struct vgpu_setting *setting,
                            const char *value);
void vgpu_config_editor_append(struct vgpu_config_editor *editor,
                               const struct vgpu_setting *setting, const char *value);

/* Replaces the file atomically, through any symbolic link. It keeps its mode and owner, and a new
 * one gets `permissions`. */
VGPU_MUST_CHECK vgpu_status vgpu_config_editor_save(const struct vgpu_config_editor *editor,
                                                    mode_t permissions, struct vgpu_error *error);

#endif
