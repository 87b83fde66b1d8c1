#include "host/common/file_cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/rlimit.h"
#include "codec/base/status.h"

/* A session must not hang on one that was stopped while it held the lock. */
#define LOCK_PATIENCE VGPU_SECOND

/* A cache leaves a twentieth of its disk free, up to this. */
#define SPARED_BYTES_MAX (UINT64_C(1) << 30)

enum {
    NAME_BYTES = 2 * VGPU_DIGEST_BYTES + 1
};

/* Only the holder of the folder's lock writes it, so what a crash leaves is overwritten. */
static const char UNFINISHED[] = "unfinished";

/* At least the bytes of all entries, so that most writes need no look at them. */
static const char TOTAL[] = ".total";

struct entry {
    char name[NAME_BYTES];
    int64_t used;
    uint64_t size;
};

int vgpu_file_cache_open_uploads(int tenant_folder, bool may_create)
{
    if (may_create && mkdirat(tenant_folder, VGPU_UPLOADS_FOLDER, 0700) != 0 && errno != EEXIST)
        return -1;
    return openat(tenant_folder, VGPU_UPLOADS_FOLDER,
                  O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static void name_of(const unsigned char digest[VGPU_DIGEST_BYTES], char name[NAME_BYTES])
{
    for (size_t i = 0; i < VGPU_DIGEST_BYTES; i++)
        snprintf(name + 2 * i, 3, "%02x", digest[i]);
}

static bool is_entry(const char *name)
{
    return strspn(name, "0123456789abcdef") == NAME_BYTES - 1 && !name[NAME_BYTES - 1];
}

/* With a descriptor of its own, so that its lock holds against this process's other threads too. */
static DIR *open_listing(int folder)
{
    int fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd >= 0 ? fdopendir(fd) : NULL;
    if (!listing && fd >= 0)
        close(fd);
    return listing;
}

/* Closing it unlocks it. */
static bool lock(DIR *folder)
{
    for (int64_t deadline = vgpu_now() + LOCK_PATIENCE; flock(dirfd(folder), LOCK_EX | LOCK_NB);) {
        if (errno != EWOULDBLOCK || vgpu_now() > deadline)
            return false;
        nanosleep(&(struct timespec){.tv_nsec = VGPU_MILLISECOND}, NULL);
    }
    return true;
}

static FILE *open_in(int folder, const char *name, int flags, const char *mode)
{
    int fd = openat(folder, name, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    FILE *file = fd >= 0 ? fdopen(fd, mode) : NULL;
    if (!file && fd >= 0)
        close(fd);
    return file;
}

char *vgpu_file_cache_read(int folder, const unsigned char digest[VGPU_DIGEST_BYTES], size_t size)
{
    char name[NAME_BYTES];
    name_of(digest, name);
    FILE *file = open_in(folder, name, O_RDONLY, "r");
    if (!file)
        return NULL;
    unsigned char found[VGPU_DIGEST_BYTES];
    char *bytes = calloc(size + 1, 1);
    if (bytes && fread(bytes, 1, size, file) == size && SHA256((const void *)bytes, size, found) &&
        memcmp(found, digest, sizeof found) == 0) {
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
        if (!is_entry(found->d_name) || strcmp(found->d_name, replaced) == 0 ||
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

static bool read_total(int folder, uint64_t *total)
{
    FILE *file = open_in(folder, TOTAL, O_RDONLY, "r");
    bool is_read = file && fread(total, sizeof *total, 1, file) == 1;
    if (file)
        fclose(file);
    return is_read;
}

/* In place, so that a reader never finds it empty. With no record, the next write counts again. */
static void write_total(int folder, uint64_t total)
{
    FILE *file = open_in(folder, TOTAL, O_WRONLY | O_CREAT, "w");
    bool is_written = file && fwrite(&total, sizeof total, 1, file) == 1;
    if (!file || fclose(file) != 0 || !is_written)
        unlinkat(folder, TOTAL, 0);
}

/* Returns the bytes of all others. A full cache sheds a sixteenth more, so that the next writes
 * find room. */
static uint64_t make_room(DIR *folder, uint64_t room, const char *name)
{
    struct stat old;
    uint64_t total;
    if (!read_total(dirfd(folder), &total))
        return shrink_to(folder, room, name);
    if (fstatat(dirfd(folder), name, &old, AT_SYMLINK_NOFOLLOW) == 0)
        total -= (uint64_t)old.st_size;
    return total <= room ? total : shrink_to(folder, room - room / 16, name);
}

static bool would_fill_disk(int folder, size_t size)
{
    struct statvfs disk;
    if (fstatvfs(folder, &disk) != 0 || !disk.f_blocks)
        return false;
    uint64_t spared = VGPU_MIN(disk.f_blocks * disk.f_frsize / 20, SPARED_BYTES_MAX);
    return disk.f_bavail * disk.f_frsize < spared + size;
}

static int store(int folder, const char *name, const void *bytes, size_t size)
{
    if (would_fill_disk(folder, size))
        return ENOSPC;
    FILE *file = open_in(folder, UNFINISHED, O_WRONLY | O_CREAT | O_TRUNC, "w");
    bool is_written = file && fwrite(bytes, 1, size, file) == size;
    if (file && fclose(file) == 0 && is_written && renameat(folder, UNFINISHED, folder, name) == 0)
        return 0;
    int cause = errno;
    unlinkat(folder, UNFINISHED, 0);
    return cause;
}

/* The total grows first, so that it is still enough after a crash. */
static int add(DIR *folder, uint64_t limit, const char *name, const void *bytes, size_t size)
{
    if (size > limit)
        return 0;
    uint64_t others = make_room(folder, limit - size, name);
    if (others > limit - size)
        return EDQUOT;
    write_total(dirfd(folder), others + size);
    int cause = store(dirfd(folder), name, bytes, size);
    if (cause && faccessat(dirfd(folder), name, F_OK, 0) != 0)
        write_total(dirfd(folder), others);
    return cause;
}

int vgpu_file_cache_write(struct vgpu_file_cache cache, const void *bytes, size_t size)
{
    unsigned char digest[VGPU_DIGEST_BYTES];
    char name[NAME_BYTES];
    if (size > *cache.limit)
        return 0;
    if (size > vgpu_file_size_limit())
        return EFBIG;
    if (!SHA256(bytes, size, digest))
        return ENOMEM;
    name_of(digest, name);
    DIR *folder = open_listing(cache.folder);
    int cause = folder && lock(folder) ? add(folder, *cache.limit, name, bytes, size) : errno;
    if (folder)
        closedir(folder);
    return cause;
}

size_t vgpu_file_cache_list(int folder, uint64_t *prefixes, size_t most)
{
    size_t count = 0;
    DIR *listing = open_listing(folder);
    for (const struct dirent *found; listing && count < most && (found = readdir(listing));) {
        char digits[2 * sizeof *prefixes + 1] = "";
        if (is_entry(found->d_name))
            prefixes[count++] =
                strtoull(memcpy(digits, found->d_name, sizeof digits - 1), NULL, 16);
    }
    if (listing)
        closedir(listing);
    return count;
}

/* Removing is safe without the lock, so a writer that hangs can't keep the disk. */
void vgpu_file_cache_trim(int folder, uint64_t limit)
{
    DIR *listing = open_listing(folder);
    if (!listing)
        return;
    bool is_locked = lock(listing);
    uint64_t total = shrink_to(listing, limit, "");
    if (is_locked)
        unlinkat(folder, UNFINISHED, 0);
    if (is_locked && total && total != UINT64_MAX)
        write_total(folder, total);
    else
        unlinkat(folder, TOTAL, 0);
    closedir(listing);
}

uint64_t vgpu_file_cache_size(int folder)
{
    uint64_t total;
    return read_total(folder, &total) ? total : 0;
}
