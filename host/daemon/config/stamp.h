/* Tells whether a file has changed. The daemon polls, because inotify misses a swapped symbolic
 * link above the file and sees nothing on a network file system. */
#ifndef VGPU_DAEMON_CONFIG_STAMP_H
#define VGPU_DAEMON_CONFIG_STAMP_H

#include <stdbool.h>
#include <sys/stat.h>

#include "codec/base/file.h"

/* All zeros for a file that is missing. */
struct vgpu_stamp {
    dev_t device;
    ino_t inode;
    off_t size;
    struct timespec changed;
};

static inline struct vgpu_stamp vgpu_stamp_of(const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0)
        return (struct vgpu_stamp){0};
    return (struct vgpu_stamp){file.st_dev, file.st_ino, file.st_size, file.st_ctim};
}

static inline bool vgpu_stamps_match(const struct vgpu_stamp *a, const struct vgpu_stamp *b)
{
    return a->device == b->device && a->inode == b->inode && a->size == b->size &&
           a->changed.tv_sec == b->changed.tv_sec && a->changed.tv_nsec == b->changed.tv_nsec;
}

/* Stamps these files of a folder again. True if any has changed. */
static inline bool vgpu_stamps_renew(struct vgpu_stamp *stamps, const char *folder,
                                     const char *const *files, size_t count)
{
    bool has_changed = false;
    for (size_t i = 0; i < count; i++) {
        char path[PATH_MAX];
        if (vgpu_path_join(path, folder, files[i], NULL) != VGPU_OK)
            continue;
        struct vgpu_stamp stamp = vgpu_stamp_of(path);
        has_changed |= !vgpu_stamps_match(&stamp, &stamps[i]);
        stamps[i] = stamp;
    }
    return has_changed;
}

#endif
