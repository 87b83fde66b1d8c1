#include "stub/cuda/memory/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

#include "codec/base/socket.h"
#include "codec/cuda/diff.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int maps = -1;

/* Addresses, permissions, offset, device, inode and name. */
static struct vgpu_mapping parse(char *rest)
{
    struct vgpu_mapping mapping = {.span.base = strtoull(rest, &rest, 16)};
    mapping.span.size = strtoull(rest + 1, &rest, 16) - mapping.span.base;
    mapping.is_writable = strncmp(rest, " rw-", 4) == 0;
    mapping.is_shared = rest[4] == 's';
    mapping.offset = strtoull(rest + 5, &rest, 16);
    unsigned major = (unsigned)strtoul(rest, &rest, 16);
    mapping.device = makedev(major, (unsigned)strtoul(rest + 1, &rest, 16));
    mapping.inode = strtoull(rest, &rest, 10);
    mapping.is_stack = strstr(rest, " [stack]") != NULL;
    return mapping;
}

static bool append(struct vgpu_mappings *mappings, struct vgpu_mapping mapping)
{
    if (!(mappings->count & (mappings->count + 1))) {
        struct vgpu_mapping *larger =
            reallocarray(mappings->at, 2 * mappings->count + 1, sizeof *larger);
        if (!larger)
            return false;
        mappings->at = larger;
    }
    mappings->at[mappings->count++] = mapping;
    return true;
}

/* Not a stream of the descriptor's own: a forked child's exit would move its offset. */
static ssize_t read_on(void *offset, char *bytes, size_t size)
{
    ssize_t count = pread(maps, bytes, size, *(off_t *)offset);
    *(off_t *)offset += count > 0 ? count : 0;
    return count;
}

bool vgpu_mappings_read(uint64_t end, struct vgpu_mappings *mappings)
{
    *mappings = (struct vgpu_mappings){0};
    pthread_mutex_lock(&lock);
    if (maps < 0)
        maps = vgpu_fd_raise(open("/proc/self/maps", O_RDONLY | O_CLOEXEC));
    off_t offset = 0;
    FILE *text = fopencookie(&offset, "r", (cookie_io_functions_t){.read = read_on});
    char *line = NULL;
    bool is_whole = false;
    for (size_t capacity = 0; text && !is_whole;) {
        if (getline(&line, &capacity, text) < 0) {
            is_whole = feof(text) && !ferror(text);
            break;
        }
        struct vgpu_mapping mapping = parse(line);
        is_whole = mapping.span.base >= end;
        if (!is_whole && !append(mappings, mapping))
            break;
    }
    free(line);
    if (text)
        fclose(text);
    pthread_mutex_unlock(&lock);
    return is_whole;
}

size_t vgpu_mapping_copy(unsigned char *to, const unsigned char *from, size_t size)
{
    size_t done = 0;
    while (done < size) {
        struct iovec here = {to + done, size - done}, there = {(void *)(from + done), size - done};
        ssize_t count = process_vm_readv(getpid(), &here, 1, &there, 1, 0);
        if (count < 0 && errno == EFAULT)
            return done;
        if (count <= 0)
            break;
        done += (size_t)count;
    }
    vgpu_diff_copy(to + done, from + done, size - done);
    return size;
}

bool vgpu_mapping_is_private(struct vgpu_window span)
{
    struct vgpu_mappings mappings;
    uint64_t next = span.base, end = span.base + span.size;
    bool is_known = vgpu_mappings_read(end, &mappings);
    for (size_t i = 0; is_known && i < mappings.count; i++) {
        const struct vgpu_mapping *each = &mappings.at[i];
        if (vgpu_window_holds(each->span, next, 1) && each->is_writable && !each->is_shared &&
            !each->is_stack && !each->inode)
            next = each->span.base + each->span.size;
    }
    free(mappings.at);
    return next >= end;
}
