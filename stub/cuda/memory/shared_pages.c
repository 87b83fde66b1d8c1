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
};

struct shared_span {
    LIST_ENTRY(shared_span) link;
    struct vgpu_window span;
    void *copy; /* during a fork */
};

LIST_HEAD(shared_spans, shared_span);

static struct {
    pthread_mutex_t lock; /* held through a move or a fork */
    struct stat file;     /* there is one host */
    bool watches_forks;
    struct shared_spans all, copies;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int file_of(const struct vgpu_host *host)
{
    return host->session.channel.transport->shared_memory;
}

static void *start_of(struct vgpu_window span)
{
    return (void *)(uintptr_t)span.base;
}

/* The program may have unmapped the rest, and used its addresses again. */
static bool find_shared(struct vgpu_window *rest, struct vgpu_mapping *part)
{
    while (vgpu_mapping_find(*rest, part)) {
        *rest = vgpu_mapping_rest(*rest, part);
        if (part->is_shared && part->inode == shared.file.st_ino &&
            part->device == shared.file.st_dev && part->offset == part->span.base)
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

/* Gives a descriptor that can make writes to the span wait, or -1 if none is needed. Closing it lets
 * them go on. */
static bool open_guard(const struct vgpu_host *host, struct vgpu_window span, int *guard)
{
    struct uffdio_register range = {{span.base, span.size}, UFFDIO_REGISTER_MODE_WP, 0};
    *guard = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
    if (*guard < 0)
        return has_one_thread(host);
    if (ioctl(*guard, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) == 0 &&
        ioctl(*guard, UFFDIO_REGISTER, &range) == 0)
        return true;
    vgpu_close(guard);
    return false;
}

/* Only a page that is present can be protected. */
static bool move_step(struct vgpu_window step, int guard, int file)
{
    struct uffdio_writeprotect protect = {{step.base, step.size}, UFFDIO_WRITEPROTECT_MODE_WP};
    void *pages = mmap(NULL, step.size, READ_WRITE,
                       MAP_POPULATE | (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED), file,
                       file < 0 ? 0 : (off_t)step.base);
    if (pages == MAP_FAILED)
        return false;
    bool is_moved = madvise(start_of(step), step.size, MADV_POPULATE_WRITE) == 0 &&
                    (guard < 0 || ioctl(guard, UFFDIO_WRITEPROTECT, &protect) == 0);
    if (is_moved) {
        vgpu_diff_copy(pages, start_of(step), step.size);
        is_moved = mremap(pages, step.size, step.size, MREMAP_MAYMOVE | MREMAP_FIXED,
                          start_of(step)) != MAP_FAILED;
    }
    if (!is_moved)
        munmap(pages, step.size);
    if (guard >= 0)
        ioctl(guard, UFFDIO_WAKE, &protect.range);
    return is_moved;
}

static void clear(const struct vgpu_host *host, struct vgpu_window span)
{
    fallocate(file_of(host), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)span.base,
              (off_t)span.size);
}

/* Into the shared memory, or else out of it. A signal handler's write would wait for ever. */
static bool move(const struct vgpu_host *host, struct vgpu_window span, bool shares)
{
    int guard;
    if (!open_guard(host, span, &guard))
        return false;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool is_moved = true;
    for (uint64_t done = 0; done < span.size && is_moved; done += STEP_BYTES) {
        struct vgpu_window step = {span.base + done, VGPU_MIN(span.size - done, STEP_BYTES)};
        is_moved = move_step(step, guard, shares ? file_of(host) : -1);
        if (is_moved && !shares)
            clear(host, step);
    }
    vgpu_close(&guard);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return is_moved;
}

static void copy_before_fork(void)
{
    pthread_mutex_lock(&shared.lock);
    const struct shared_span *each;
    LIST_FOREACH (each, &shared.all, link) {
        struct vgpu_mapping part;
        for (struct vgpu_window rest = each->span; find_shared(&rest, &part);) {
            struct shared_span *made = malloc(sizeof *made);
            if (!made)
                continue;
            made->span = part.span;
            made->copy = mmap(NULL, part.span.size, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (made->copy != MAP_FAILED &&
                madvise(start_of(part.span), part.span.size, MADV_POPULATE_READ) == 0)
                vgpu_diff_copy(made->copy, start_of(part.span), part.span.size);
            LIST_INSERT_HEAD(&shared.copies, made, link);
        }
    }
}

/* A child that can't have a copy must at least not write to its parent's memory. */
static void end_fork(bool is_child)
{
    for (struct shared_span *each; (each = LIST_FIRST(&shared.copies)); free(each)) {
        size_t size = each->span.size;
        LIST_REMOVE(each, link);
        if (!is_child && each->copy != MAP_FAILED)
            munmap(each->copy, size);
        if (is_child && (each->copy == MAP_FAILED ||
                         mremap(each->copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED,
                                start_of(each->span)) == MAP_FAILED))
            mprotect(start_of(each->span), size, PROT_NONE);
    }
    pthread_mutex_unlock(&shared.lock);
}

static void end_fork_in_parent(void)
{
    end_fork(false);
}

static void end_fork_in_child(void)
{
    end_fork(true);
}

bool vgpu_pages_can_share(const struct vgpu_host *host, struct vgpu_window span)
{
    int guard = -1;
    bool can = file_of(host) >= 0 && !vgpu_has_several_hosts() &&
               (span.base | span.size) % (uint64_t)sysconf(_SC_PAGESIZE) == 0 &&
               !vgpu_is_under_valgrind() && vgpu_mapping_is_private(span) &&
               !vgpu_ram_is_pinned() && open_guard(host, span, &guard);
    vgpu_close(&guard);
    return can;
}

bool vgpu_pages_share(const struct vgpu_host *host, struct vgpu_window span)
{
    struct shared_span *made = malloc(sizeof *made);
    pthread_mutex_lock(&shared.lock);
    if (!shared.watches_forks && fstat(file_of(host), &shared.file) == 0)
        shared.watches_forks =
            pthread_atfork(copy_before_fork, end_fork_in_parent, end_fork_in_child) == 0;
    if (made) {
        made->span = span;
        LIST_INSERT_HEAD(&shared.all, made, link);
    }
    bool is_shared = made && shared.watches_forks && move(host, span, true);
    pthread_mutex_unlock(&shared.lock);
    return is_shared;
}

static struct shared_span *find_listed(struct vgpu_window span)
{
    struct shared_span *each = LIST_FIRST(&shared.all);
    while (each && (each->span.base != span.base || each->span.size != span.size))
        each = LIST_NEXT(each, link);
    return each;
}

/* This needs no guard, since Linux copies each page as it is first written. But the mapping is then
 * a file's, so a page that the program discards and touches again takes RAM twice. */
static bool copy_on_write(const struct vgpu_host *host, const struct vgpu_mapping *part)
{
    void *pages = start_of(part->span);
    return mmap(pages, part->span.size, READ_WRITE, MAP_PRIVATE | MAP_FIXED, file_of(host),
                (off_t)part->span.base) != MAP_FAILED &&
           madvise(pages, part->span.size, MADV_POPULATE_WRITE) == 0;
}

static bool move_back(const struct vgpu_host *host, struct vgpu_window span)
{
    struct vgpu_mapping part;
    for (struct vgpu_window rest = span; find_shared(&rest, &part);) {
        if (part.is_writable)
            move(host, part.span, false);
    }
    for (struct vgpu_window rest = span; find_shared(&rest, &part);) {
        if (!part.is_writable || !copy_on_write(host, &part))
            return false;
    }
    return true;
}

/* Pages that a device may have pinned since stay shared, and listed. They are locked, so that an
 * allocator's MADV_DONTNEED fails, where it would otherwise not give the zeros that it promises. */
void vgpu_pages_unshare(const struct vgpu_host *host, struct vgpu_window span)
{
    pthread_mutex_lock(&shared.lock);
    bool is_private = !vgpu_ram_is_pinned() && move_back(host, span);
    struct vgpu_mapping part;
    for (struct vgpu_window rest = span; !is_private && find_shared(&rest, &part);)
        mlock2(start_of(part.span), part.span.size, MLOCK_ONFAULT);
    struct shared_span *listed = is_private ? find_listed(span) : NULL;
    if (listed)
        LIST_REMOVE(listed, link);
    if (is_private)
        clear(host, span);
    pthread_mutex_unlock(&shared.lock);
    free(listed);
}
