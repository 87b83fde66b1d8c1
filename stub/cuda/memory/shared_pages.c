#include "stub/cuda/memory/shared_pages.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/userfaultfd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "codec/base/ram.h"
#include "codec/base/socket.h"
#include "codec/base/valgrind.h"
#include "codec/cuda/diff.h"
#include "stub/cuda/memory/mapping.h"

enum {
    STEP_BYTES = 2 << 20, /* another thread's write waits for one step at most */
    READ_WRITE = PROT_READ | PROT_WRITE,
    POPULATE_WRITE = 23, /* for madvise; older headers lack it */
};

/* Each has this much of the shared memory, used only once, so that mremap can grow it into no
 * other. */
#define SLOT_BYTES (UINT64_C(1) << 40)

struct shared_span {
    LIST_ENTRY(shared_span) link;
    struct vgpu_window span, offsets; /* as it was registered, and its slot */
    enum {
        REGISTERED,
        GIVEN_UP,
        LEFT, /* the program may still map it */
    } state;
};

struct fork_copy {
    struct vgpu_window span;
    void *pages;
};

static struct {
    pthread_mutex_t lock; /* held through a move or a fork */
    const struct vgpu_host *host;
    struct stat file;
    LIST_HEAD(, shared_span) all;
    uint64_t slot_bytes_used;
    size_t unregistered_count;
    struct fork_copy *copies;
    size_t copy_count;
    bool has_lost_copies;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int file_of(const struct vgpu_host *host)
{
    return host->session.channel.transport->shared_memory;
}

static void *start_of(struct vgpu_window span)
{
    return (void *)(uintptr_t)span.base;
}

static struct vgpu_window overlap(struct vgpu_window a, struct vgpu_window b)
{
    uint64_t start = a.base > b.base ? a.base : b.base,
             end = VGPU_MIN(a.base + a.size, b.base + b.size);
    return (struct vgpu_window){start, end > start ? end - start : 0};
}

/* Steps to the next mapping of those offsets, cut down to them. The program may have unmapped or
 * moved any of its pages. */
static bool next_part(const struct vgpu_mappings *mappings, struct vgpu_window offsets,
                      size_t *index, struct vgpu_mapping *part)
{
    while (*index < mappings->count) {
        const struct vgpu_mapping *each = &mappings->at[(*index)++];
        if (each->inode != shared.file.st_ino || each->device != shared.file.st_dev)
            continue;
        struct vgpu_window common =
            overlap(offsets, (struct vgpu_window){each->offset, each->span.size});
        *part = *each;
        part->span =
            (struct vgpu_window){each->span.base + (common.base - each->offset), common.size};
        part->offset = common.base;
        if (common.size)
            return true;
    }
    return false;
}

static bool is_programs_thread(int tasks, const char *number)
{
    char path[NAME_MAX + sizeof "/comm"], name[sizeof "vgpu-"] = "";
    snprintf(path, sizeof path, "%s/comm", number);
    int file = openat(tasks, path, O_RDONLY | O_CLOEXEC);
    bool is_stubs = read(file, name, sizeof name - 1) > 0 && strcmp(name, "vgpu-") == 0;
    vgpu_close(&file);
    return !is_stubs;
}

static bool has_one_thread(const struct vgpu_host *host)
{
    DIR *tasks = opendir("/proc/self/task");
    if (!tasks)
        return false;
    unsigned count = host->pending_callbacks;
    for (const struct dirent *entry; count < 2 && (entry = readdir(tasks));) {
        if (entry->d_name[0] != '.')
            count += strtol(entry->d_name, NULL, 10) == syscall(SYS_gettid) ||
                     is_programs_thread(dirfd(tasks), entry->d_name);
    }
    closedir(tasks);
    return count == 1;
}

/* Gives a descriptor that can make writes to the span wait, or -1 if none is needed. Closing it
 * lets them go on. */
static bool open_guard(const struct vgpu_host *host, struct vgpu_window span, int *guard)
{
    struct uffdio_register range = {{span.base, span.size}, UFFDIO_REGISTER_MODE_WP, 0};
    *guard = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
    if (*guard < 0)
        return has_one_thread(host);
    if (ioctl(*guard, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) == 0 &&
        ioctl(*guard, UFFDIO_REGISTER, &range) == 0)
        return true;
    vgpu_close(guard);
    return false;
}

/* Only a page that is present can be protected. */
static bool move_step(struct vgpu_window step, unsigned char *pages, int guard)
{
    struct uffdio_writeprotect protect = {{step.base, step.size}, UFFDIO_WRITEPROTECT_MODE_WP};
    if (madvise(pages, step.size, POPULATE_WRITE) != 0 ||
        madvise(start_of(step), step.size, POPULATE_WRITE) != 0 ||
        (guard >= 0 && ioctl(guard, UFFDIO_WRITEPROTECT, &protect) != 0))
        return false;
    vgpu_diff_copy(pages, start_of(step), step.size);
    bool is_moved = mremap(pages, step.size, step.size, MREMAP_MAYMOVE | MREMAP_FIXED,
                           start_of(step)) != MAP_FAILED;
    if (guard >= 0)
        ioctl(guard, UFFDIO_WAKE, &protect.range);
    return is_moved;
}

static void clear(struct vgpu_window offsets)
{
    fallocate(file_of(shared.host), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offsets.base,
              (off_t)offsets.size);
}

/* Into the shared memory at that offset, or else out of it. Returns how many bytes have moved. The
 * steps come from one mapping, so that they become one again. A signal handler's write would wait
 * for ever. */
static uint64_t move(struct vgpu_window span, uint64_t offset, bool shares)
{
    int guard;
    if (!open_guard(shared.host, span, &guard))
        return 0;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    unsigned char *pages =
        shares ? mmap(NULL, span.size, READ_WRITE, MAP_SHARED, file_of(shared.host), (off_t)offset)
               : mmap(NULL, span.size, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint64_t done = 0;
    for (uint64_t size; pages != MAP_FAILED && done < span.size; done += size) {
        size = VGPU_MIN(span.size - done, STEP_BYTES);
        if (!move_step((struct vgpu_window){span.base + done, size}, pages + done, guard)) {
            munmap(pages + done, span.size - done);
            break;
        }
        if (!shares)
            clear((struct vgpu_window){offset + done, size});
    }
    vgpu_close(&guard);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return done;
}

static bool add_copy(const struct vgpu_mapping *part)
{
    struct fork_copy *larger = reallocarray(shared.copies, shared.copy_count + 1, sizeof *larger);
    if (!larger)
        return false;
    void *pages = mmap(NULL, part->span.size, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages != MAP_FAILED)
        vgpu_mapping_copy(pages, start_of(part->span), part->span.size);
    shared.copies = larger;
    shared.copies[shared.copy_count++] = (struct fork_copy){part->span, pages};
    return true;
}

static void copy_before_fork(void)
{
    pthread_mutex_lock(&shared.lock);
    struct vgpu_mappings mappings = {0};
    shared.has_lost_copies = !LIST_EMPTY(&shared.all) && !vgpu_mappings_read(UINT64_MAX, &mappings);
    const struct shared_span *each;
    LIST_FOREACH (each, &shared.all, link) {
        struct vgpu_mapping part;
        for (size_t i = 0; next_part(&mappings, each->offsets, &i, &part);)
            shared.has_lost_copies |= part.is_shared && !add_copy(&part);
    }
    free(mappings.at);
}

static void end_fork_in_parent(void)
{
    for (; shared.copy_count; shared.copy_count--) {
        const struct fork_copy *copy = &shared.copies[shared.copy_count - 1];
        if (copy->pages != MAP_FAILED)
            munmap(copy->pages, copy->span.size);
    }
    pthread_mutex_unlock(&shared.lock);
}

/* A child that can't have a copy must at least not write to its parent's memory. */
static void end_fork_in_child(void)
{
    for (struct shared_span *each; (each = LIST_FIRST(&shared.all)); free(each)) {
        LIST_REMOVE(each, link);
        if (shared.has_lost_copies && each->state != LEFT)
            mprotect(start_of(each->span), each->span.size, PROT_NONE);
    }
    for (; shared.copy_count; shared.copy_count--) {
        const struct fork_copy *copy = &shared.copies[shared.copy_count - 1];
        if (copy->pages == MAP_FAILED ||
            mremap(copy->pages, copy->span.size, copy->span.size, MREMAP_MAYMOVE | MREMAP_FIXED,
                   start_of(copy->span)) == MAP_FAILED)
            mprotect(start_of(copy->span), copy->span.size, PROT_NONE);
    }
    pthread_mutex_unlock(&shared.lock);
}

uint64_t vgpu_pages_find_offset(const struct vgpu_host *host, struct vgpu_window span)
{
    if (file_of(host) < 0 || vgpu_has_several_hosts() || vgpu_is_under_valgrind() ||
        (span.base | span.size) % (uint64_t)sysconf(_SC_PAGESIZE) != 0 ||
        span.size > SLOT_BYTES / 2)
        return 0;
    vgpu_pages_unshare();
    int guard = -1;
    pthread_mutex_lock(&shared.lock);
    uint64_t offset = VGPU_SHARED_OFFSETS.base + shared.slot_bytes_used;
    bool can = vgpu_window_holds(VGPU_SHARED_OFFSETS, offset, SLOT_BYTES) &&
               open_guard(host, span, &guard) && vgpu_mapping_is_private(span) &&
               !vgpu_ram_is_pinned();
    shared.slot_bytes_used += can ? SLOT_BYTES : 0;
    vgpu_close(&guard);
    pthread_mutex_unlock(&shared.lock);
    return can ? offset : 0;
}

bool vgpu_pages_share(const struct vgpu_host *host, struct vgpu_window span, uint64_t offset)
{
    pthread_mutex_lock(&shared.lock);
    if (!shared.host && fstat(file_of(host), &shared.file) == 0 &&
        pthread_atfork(copy_before_fork, end_fork_in_parent, end_fork_in_child) == 0)
        shared.host = host;
    struct shared_span *made = shared.host ? malloc(sizeof *made) : NULL;
    if (made) {
        *made = (struct shared_span){
            .span = span, .offsets = {offset, SLOT_BYTES}, .state = REGISTERED};
        LIST_INSERT_HEAD(&shared.all, made, link);
    }
    bool is_shared = made && move(span, offset, true) == span.size;
    pthread_mutex_unlock(&shared.lock);
    return is_shared;
}

void vgpu_pages_give_up(struct vgpu_window span)
{
    pthread_mutex_lock(&shared.lock);
    struct shared_span *listed = LIST_FIRST(&shared.all);
    while (listed && (listed->state != REGISTERED || listed->span.base != span.base))
        listed = LIST_NEXT(listed, link);
    if (listed) {
        listed->state = GIVEN_UP;
        shared.unregistered_count++;
    }
    pthread_mutex_unlock(&shared.lock);
}

/* This needs no guard, since Linux copies each page as it is first written. But the mapping is
 * still the file's. */
static bool copy_on_write(struct vgpu_window span, uint64_t offset)
{
    return mmap(start_of(span), span.size, READ_WRITE, MAP_PRIVATE | MAP_FIXED,
                file_of(shared.host), (off_t)offset) != MAP_FAILED &&
           madvise(start_of(span), span.size, POPULATE_WRITE) == 0;
}

/* Returns whether nothing maps it any more. Pages that have to stay shared are locked, so that an
 * allocator's MADV_DONTNEED fails, where it would otherwise not give the zeros that it promises. */
static bool move_back(const struct shared_span *listed, const struct vgpu_mappings *mappings,
                      bool may_move)
{
    bool is_shared = false, is_mapped = false;
    struct vgpu_mapping part;
    for (size_t i = 0; next_part(mappings, listed->offsets, &i, &part);) {
        bool moves = may_move && part.is_shared && part.is_writable;
        uint64_t done = moves ? move(part.span, part.offset, false) : 0;
        struct vgpu_window rest = {part.span.base + done, part.span.size - done};
        is_mapped |= rest.size != 0;
        if (!rest.size || !part.is_shared || (moves && copy_on_write(rest, part.offset + done)))
            continue;
        is_shared = true;
        if (listed->state == GIVEN_UP)
            mlock2(start_of(rest), rest.size, MLOCK_ONFAULT);
    }
    if (!is_shared)
        clear(listed->offsets);
    return !is_mapped;
}

/* Pages can't move if a device may have pinned them since. Nor can those that were left before,
 * which the program may be unmapping at this moment. */
void vgpu_pages_unshare(void)
{
    struct vgpu_mappings mappings = {0};
    pthread_mutex_lock(&shared.lock);
    bool is_known = shared.unregistered_count && vgpu_mappings_read(UINT64_MAX, &mappings);
    bool is_pinned = is_known && vgpu_ram_is_pinned();
    for (struct shared_span *each = shared.unregistered_count ? LIST_FIRST(&shared.all) : NULL,
                            *next;
         each; each = next) {
        next = LIST_NEXT(each, link);
        if (each->state == REGISTERED)
            continue;
        bool is_gone =
            is_known && move_back(each, &mappings, each->state == GIVEN_UP && !is_pinned);
        each->state = LEFT;
        if (is_gone) {
            LIST_REMOVE(each, link);
            shared.unregistered_count--;
            free(each);
        }
    }
    pthread_mutex_unlock(&shared.lock);
    free(mappings.at);
}
