#include "stub/cuda/memory/dirty_pages.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "codec/base/log.h"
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
    USER_MODE_ONLY = 1,
    PROTECTS_UNPOPULATED = 1 << 13,
    PROTECTS_ASYNCHRONOUSLY = 1 << 15,
    PROTECT_AGAIN = 1 << 0,
    FAIL_IF_UNWATCHED = 1 << 1,
    IS_WRITTEN = 1 << 1,
};

enum {
    WORTH_WATCHING = 64 << 10
};

static void probe(struct vgpu_dirty_pages *written)
{
    struct uffdio_api api = {.api = UFFD_API,
                             .features = PROTECTS_UNPOPULATED | PROTECTS_ASYNCHRONOUSLY};
    written->was_probed = true;
    written->faults = vgpu_fd_raise((int)syscall(SYS_userfaultfd, O_CLOEXEC | USER_MODE_ONLY));
    written->pagemap = vgpu_fd_raise(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
    if (written->pagemap >= 0 && ioctl(written->faults, UFFDIO_API, &api) == 0)
        return;
    vgpu_log(VGPU_LOG_INFO, "userfaultfd can't track writes here, so every launch compares all the "
                            "host memory that kernels use");
    vgpu_close(&written->faults);
    vgpu_close(&written->pagemap);
}

static uint64_t page_end(uint64_t address)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    return (address + page - 1) / page * page;
}

/* valgrind knows no userfaultfd, and would ask the program's user to report that. */
bool vgpu_dirty_pages_watch(struct vgpu_dirty_pages *written, struct vgpu_window span)
{
    if (span.size < WORTH_WATCHING || page_end(span.base) != span.base || vgpu_is_under_valgrind())
        return false;
    if (!written->was_probed)
        probe(written);
    struct uffdio_register range = {.range = {span.base, page_end(span.size)},
                                    .mode = UFFDIO_REGISTER_MODE_WP};
    return written->faults >= 0 && ioctl(written->faults, UFFDIO_REGISTER, &range) == 0;
}

bool vgpu_dirty_pages_take(struct vgpu_dirty_pages *written, uint64_t *next, uint64_t end,
                           struct vgpu_window runs[VGPU_DIRTY_PAGES_RUN_MAX], size_t *count)
{
    struct run found[VGPU_DIRTY_PAGES_RUN_MAX];
    struct scan scan = {.size = sizeof scan,
                        .flags = PROTECT_AGAIN | FAIL_IF_UNWATCHED,
                        .start = *next,
                        .end = page_end(end),
                        .runs = (uintptr_t)found,
                        .run_capacity = VGPU_DIRTY_PAGES_RUN_MAX,
                        .all_of = IS_WRITTEN,
                        .reported = IS_WRITTEN};
    int filled = ioctl(written->pagemap, SCAN_PAGEMAP, &scan);
    if (filled < 0 || scan.walk_end <= *next)
        return false;
    *count = (size_t)filled;
    for (size_t i = 0; i < *count; i++)
        runs[i] = (struct vgpu_window){found[i].start, found[i].end - found[i].start};
    *next = scan.walk_end;
    return true;
}
