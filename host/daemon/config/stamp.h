/* Tells whether a file has changed. The daemon polls, because inotify misses a swapped symbolic
 * link above the file and sees nothing on a network file system. */
#ifndef VGPU_DAEMON_CONFIG_STAMP_H
#define VGPU_DAEMON_CONFIG_STAMP_H

#include <stdbool.h>
#include <sys/stat.h>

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

#endif
