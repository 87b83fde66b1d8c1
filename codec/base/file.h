/* Paths, and small files that are read and written whole. Any thread may call these. */
#ifndef VGPU_BASE_FILE_H
#define VGPU_BASE_FILE_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "codec/base/status.h"

enum {
    VGPU_FILE_MAX = 1 << 20
};

struct vgpu_file {
    char *bytes; /* followed by a zero byte */
    size_t size;
};

enum vgpu_write_mode {
    VGPU_WRITE_NEW, /* fails if the path exists */
    VGPU_WRITE_REPLACE,
};

/* Refuses a file of more than VGPU_FILE_MAX bytes. A missing one is VGPU_NOT_FOUND. */
VGPU_MUST_CHECK vgpu_status vgpu_file_read(const char *path, struct vgpu_file *file,
                                           struct vgpu_error *error);

/* The same for a file that a user wrote. It must be text, which here means that it has no zero
 * byte. A byte order mark is left for the parser, and both inih and OpenSSL skip one. */
VGPU_MUST_CHECK vgpu_status vgpu_file_read_text(const char *path, struct vgpu_file *file,
                                                struct vgpu_error *error);

/* Wipes the bytes, which may be a key, and frees them. */
void vgpu_file_fini(struct vgpu_file *file);

/* After a crash at any moment, the path has either what it had before or all of `bytes`. */
VGPU_MUST_CHECK vgpu_status vgpu_file_write(const char *path, const void *bytes, size_t size,
                                            mode_t permissions, enum vgpu_write_mode mode,
                                            struct vgpu_error *error);

/* Makes the folder and its missing parents. Folders that exist are left as they are. */
VGPU_MUST_CHECK vgpu_status vgpu_folder_make(const char *path, mode_t permissions,
                                             struct vgpu_error *error);

/* `name` if it is absolute, else `folder`/`name`. `out` may be either argument. */
VGPU_MUST_CHECK vgpu_status vgpu_path_join(char out[PATH_MAX], const char *folder, const char *name,
                                           struct vgpu_error *error);

/* The folder that holds `path`. `out` may be `path`. */
void vgpu_path_parent(char out[PATH_MAX], const char *path);

/* The running program's, even if its file has been replaced since. False sets errno. */
bool vgpu_path_program_folder(char out[PATH_MAX]);

/* Finds `part` (such as "bin/vgpu-host") in the tree whose bin folder holds this program. */
VGPU_MUST_CHECK vgpu_status vgpu_path_installed(char out[PATH_MAX], const char *part,
                                                struct vgpu_error *error);

#endif
