#include "host/worker/core/image_cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/rlimit.h"

enum {
    NAME_BYTES = 2 * sizeof(vgpuDigest) + 1
};

/* Only the holder of the folder's lock writes it, so what a crash leaves is overwritten. */
static const char UNFINISHED[] = "unfinished";

/* At least the bytes of all images, so that most writes need no look at them. */
static const char TOTAL[] = ".total";

struct entry {
    char name[NAME_BYTES];
    int64_t used;
    uint64_t size;
};

static void name_of(const vgpuDigest *digest, char name[NAME_BYTES])
{
    for (size_t i = 0; i < sizeof digest->bytes; i++)
        snprintf(name + 2 * i, 3, "%02x", digest->bytes[i]);
}

static FILE *open_in(int folder, const char *name, int flags, const char *mode)
{
    int fd = openat(folder, name, flags | O_CLOEXEC | O_NOFOLLOW, 0600);
    FILE *file = fd >= 0 ? fdopen(fd, mode) : NULL;
    if (!file && fd >= 0)
        close(fd);
    return file;
}

char *vgpu_image_cache_read(const struct vgpu_image_cache *cache, const vgpuDigest *digest,
                            size_t size)
{
    char name[NAME_BYTES];
    name_of(digest, name);
    FILE *file = open_in(cache->folder, name, O_RDONLY, "r");
    if (!file)
        return NULL;
    vgpuDigest found;
    char *bytes = calloc(size + 1, 1);
    if (bytes && fread(bytes, 1, size, file) == size &&
        SHA256((const void *)bytes, size, found.bytes) &&
        memcmp(&found, digest, sizeof found) == 0) {
        futimens(fileno(file), NULL);
    } else {
        free(bytes);
        bytes = NULL;
    }
    fclose(file);
    return bytes;
}

static int by_last_use(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return (a->used > b->used) - (a->used < b->used);
}

/* All but the one that is about to be replaced. The caller frees them. */
static struct entry *list(DIR *folder, const char *replaced, size_t *count)
{
    struct entry *entries = NULL;
    size_t size;
    FILE *growing = open_memstream((char **)&entries, &size);
    struct stat facts;
    for (const struct dirent *found; growing && (found = readdir(folder));) {
        if (strlen(found->d_name) != NAME_BYTES - 1 || strcmp(found->d_name, replaced) == 0 ||
            fstatat(dirfd(folder), found->d_name, &facts, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        struct entry entry = {.used = facts.st_mtim.tv_sec * VGPU_SECOND + facts.st_mtim.tv_nsec,
                              .size = (uint64_t)facts.st_size};
        memcpy(entry.name, found->d_name, NAME_BYTES);
        fwrite(&entry, sizeof entry, 1, growing);
    }
    *count = growing && fclose(growing) == 0 ? size / sizeof *entries : 0;
    return entries;
}

/* Returns the bytes that are left, or UINT64_MAX if it can't tell. */
static uint64_t shrink_to(DIR *folder, uint64_t limit, const char *replaced)
{
    size_t count;
    struct entry *entries = list(folder, replaced, &count);
    if (!entries)
        return UINT64_MAX;
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += entries[i].size;
    qsort(entries, count, sizeof *entries, by_last_use);
    for (size_t i = 0; i < count && total > limit; i++) {
        if (unlinkat(dirfd(folder), entries[i].name, 0) == 0)
            total -= entries[i].size;
    }
    free(entries);
    return total;
}

/* A full cache sheds a sixteenth more, so that the next writes find room. */
static bool take_room(DIR *folder, uint64_t limit, uint64_t size, const char *name)
{
    int record = openat(dirfd(folder), TOTAL, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (record < 0)
        return false;
    uint64_t total, room = limit - size;
    if (pread(record, &total, sizeof total, 0) != sizeof total || total > room)
        total = shrink_to(folder, room - room / 16, name);
    bool is_taken =
        total <= room && pwrite(record, &(uint64_t){total + size}, sizeof total, 0) == sizeof total;
    close(record);
    if (!is_taken)
        unlinkat(dirfd(folder), TOTAL, 0);
    return is_taken;
}

static void store(int folder, const char *name, const void *bytes, size_t size)
{
    FILE *file = open_in(folder, UNFINISHED, O_WRONLY | O_CREAT | O_TRUNC, "w");
    bool is_written = file && fwrite(bytes, 1, size, file) == size;
    if (!file || fclose(file) != 0 || !is_written ||
        renameat(folder, UNFINISHED, folder, name) != 0)
        unlinkat(folder, UNFINISHED, 0);
}

void vgpu_image_cache_write(const struct vgpu_image_cache *cache, const void *bytes, size_t size)
{
    vgpuDigest digest;
    char name[NAME_BYTES];
    if (size > cache->limit || !SHA256(bytes, size, digest.bytes))
        return;
    if (size > vgpu_file_size_limit()) {
        vgpu_log(VGPU_LOG_WARN, "cannot cache an image: %s", vgpu_cause_of(EFBIG, NULL).text);
        return;
    }
    name_of(&digest, name);
    /* A descriptor of its own, so that the lock holds against this worker's other threads too. */
    int fd = openat(cache->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd >= 0 ? fdopendir(fd) : NULL;
    if (folder && flock(fd, LOCK_EX) == 0 && take_room(folder, cache->limit, size, name))
        store(fd, name, bytes, size);
    if (folder)
        closedir(folder);
    else if (fd >= 0)
        close(fd);
}
