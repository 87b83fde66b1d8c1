#include "stub/cuda/memory/dirty_pages.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/ram.h"
#include "codec/base/socket.h"
#include "codec/base/valgrind.h"

/* The kernel's interface, which older headers lack. */
struct scan {
    uint64_t size, flags, start, end, walk_end, runs, run_capacity, max_pages;
    uint64_t inverted, all_of, any_of, reported;
};
struct run {
    uint64_t start, end, categories;
};
#define SCAN_PAGEMAP _IOWR('f', 16, struct scan)
enum {
    USER_MODE_ONLY = 1 << 0,
    PROTECTS_UNPOPULATED = 1 << 13,
    PROTECTS_ASYNCHRONOUSLY = 1 << 15,
    PROTECT_AGAIN = 1 << 0,
    FAIL_IF_UNWATCHED = 1 << 1,
    IS_WRITTEN = 1 << 1,
};

enum {
    CHUNK_BYTES = 64 << 10,
    RUN_MAX = 64,
};

#define STAYS_DIRTY VGPU_SECOND

struct vgpu_page_watch {
    struct vgpu_window span;
    size_t first, end;    /* no chunk outside these is dirty */
    int64_t oldest;       /* no dirty chunk was last written before this */
    int64_t cool_before;  /* as `refresh` decided */
    int64_t written_at[]; /* for each chunk; zero if it is clean */
};

static void probe(struct vgpu_dirty_pages *pages)
{
    struct uffdio_api api = {.api = UFFD_API,
                             .features = PROTECTS_UNPOPULATED | PROTECTS_ASYNCHRONOUSLY};
    pages->was_probed = true;
    pages->faults = vgpu_fd_raise((int)syscall(SYS_userfaultfd, O_CLOEXEC | USER_MODE_ONLY));
    pages->pagemap = vgpu_fd_raise(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
    if (pages->pagemap >= 0 && ioctl(pages->faults, UFFDIO_API, &api) == 0)
        return;
    vgpu_log(VGPU_LOG_INFO, "userfaultfd can't track writes here, so launches compare all the "
                            "host memory that kernels use");
    vgpu_close(&pages->faults);
    vgpu_close(&pages->pagemap);
}

static uint64_t page_end(uint64_t address)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    return (address + page - 1) / page * page;
}

static size_t chunks_in(uint64_t size)
{
    return (size + CHUNK_BYTES - 1) / CHUNK_BYTES;
}

/* valgrind knows no userfaultfd, and would ask the program's user to report that. */
struct vgpu_page_watch *vgpu_dirty_pages_watch(struct vgpu_dirty_pages *pages,
                                               struct vgpu_window span)
{
    if (span.size <= CHUNK_BYTES || page_end(span.base) != span.base || vgpu_is_under_valgrind())
        return NULL;
    if (!pages->was_probed)
        probe(pages);
    struct uffdio_register range = {.range = {span.base, page_end(span.size)},
                                    .mode = UFFDIO_REGISTER_MODE_WP};
    if (pages->faults < 0 || ioctl(pages->faults, UFFDIO_REGISTER, &range) != 0)
        return NULL;
    struct vgpu_page_watch *watch =
        calloc(1, sizeof *watch + chunks_in(span.size) * sizeof *watch->written_at);
    if (watch)
        *watch = (struct vgpu_page_watch){.span = span, .first = SIZE_MAX, .oldest = VGPU_NEVER};
    return watch;
}

void vgpu_dirty_pages_unwatch(const struct vgpu_dirty_pages *pages, struct vgpu_page_watch *watch)
{
    if (watch)
        ioctl(pages->faults, UFFDIO_UNREGISTER,
              &(struct uffdio_range){watch->span.base, page_end(watch->span.size)});
    free(watch);
}

struct vgpu_window vgpu_dirty_pages_span(const struct vgpu_page_watch *watch)
{
    return watch->span;
}

static void mark(struct vgpu_page_watch *watch, uint64_t start, uint64_t end, int64_t now)
{
    size_t first = (start - watch->span.base) / CHUNK_BYTES,
           last = chunks_in(end - watch->span.base);
    for (size_t chunk = first; chunk < last; chunk++)
        watch->written_at[chunk] = now;
    watch->first = VGPU_MIN(watch->first, first);
    watch->end = last > watch->end ? last : watch->end;
    watch->oldest = VGPU_MIN(watch->oldest, now);
}

/* Whatever the kernel will not say counts as written. */
void vgpu_dirty_pages_refresh(struct vgpu_dirty_pages *pages, struct vgpu_page_watch *watch)
{
    int64_t now = vgpu_now();
    struct run found[RUN_MAX];
    struct scan scan = {.size = sizeof scan,
                        .flags = PROTECT_AGAIN | FAIL_IF_UNWATCHED,
                        .start = watch->span.base,
                        .end = page_end(watch->span.base + watch->span.size),
                        .runs = (uintptr_t)found,
                        .run_capacity = RUN_MAX,
                        .all_of = IS_WRITTEN,
                        .reported = IS_WRITTEN};
    for (; scan.start < scan.end; scan.start = scan.walk_end) {
        int count = ioctl(pages->pagemap, SCAN_PAGEMAP, &scan);
        if (count < 0 || scan.walk_end <= scan.start) {
            mark(watch, scan.start, scan.end, now);
            break;
        }
        for (int i = 0; i < count; i++)
            mark(watch, found[i].start, found[i].end, now);
    }
    /* Reading the pins takes longer than all the rest, so it is done four times a second at most.
     */
    watch->cool_before = 0;
    if (watch->oldest > now - STAYS_DIRTY - STAYS_DIRTY / 4)
        return;
    if (vgpu_ram_is_pinned())
        watch->oldest = now - STAYS_DIRTY;
    else
        watch->cool_before = now - STAYS_DIRTY;
}

bool vgpu_dirty_pages_next(const struct vgpu_page_watch *watch, size_t *start, size_t *end)
{
    size_t first = chunks_in(*start) > watch->first ? chunks_in(*start) : watch->first;
    while (first < watch->end && !watch->written_at[first])
        first++;
    if (first >= watch->end)
        return false;
    size_t last = first;
    while (last < watch->end && watch->written_at[last])
        last++;
    *start = first * CHUNK_BYTES;
    *end = VGPU_MIN(last * CHUNK_BYTES, watch->span.size);
    return true;
}

void vgpu_dirty_pages_cool(struct vgpu_page_watch *watch)
{
    if (!watch->cool_before)
        return;
    size_t first = watch->first, end = watch->end;
    watch->first = SIZE_MAX;
    watch->end = 0;
    watch->oldest = VGPU_NEVER;
    for (size_t chunk = first; chunk < end; chunk++) {
        int64_t written = watch->written_at[chunk];
        uint64_t start = watch->span.base + chunk * CHUNK_BYTES;
        if (written >= watch->cool_before)
            mark(watch, start, start + 1, written);
        else
            watch->written_at[chunk] = 0;
    }
}
