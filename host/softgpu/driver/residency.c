#include "host/softgpu/driver/residency.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "host/softgpu/driver/pages.h"
#include "host/softgpu/engine/engine.h"

enum {
    BATCH = 512
};

struct soft_residency {
    pthread_mutex_t lock;
    uint64_t base, page_count;
    unsigned users;
    bool has_had_kernel; /* since it last had no user */
    bool is_on_device[];
};

/* Shared pages keep their bytes when they leave the page table. */
struct soft_residency *soft_residency_create(uint64_t base, uint64_t size)
{
    uint64_t count = size / soft_page_size();
    struct soft_residency *made = calloc(1, sizeof *made + count);
    if (!made ||
        mmap(soft_pointer(base), size, PROT_READ | PROT_WRITE,
             MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED) {
        free(made);
        return NULL;
    }
    pthread_mutex_init(&made->lock, NULL);
    made->base = base;
    made->page_count = count;
    return made;
}

static void forget_touches(const struct soft_residency *residency)
{
    madvise(soft_pointer(residency->base), residency->page_count * soft_page_size(), MADV_DONTNEED);
}

/* Moves the pages that have been touched, and returns how many of them were on the other side. With
 * no nodes to move to, move_pages only says which are in the page table. */
static uint64_t move_touched(struct soft_residency *residency, bool to_device)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    uint64_t moved = 0;
    for (uint64_t first = 0; first < residency->page_count; first += BATCH) {
        void *pages[BATCH];
        int nodes[BATCH];
        size_t count =
            residency->page_count - first < BATCH ? residency->page_count - first : BATCH;
        for (size_t i = 0; i < count; i++)
            pages[i] = soft_pointer(residency->base + (first + i) * soft_page_size());
        if (syscall(SYS_move_pages, 0, count, pages, NULL, nodes, 0) != 0) {
            if (!atomic_flag_test_and_set(&has_warned))
                vgpu_log(VGPU_LOG_WARN,
                         "managed pages are not counted: move_pages is refused here");
            break;
        }
        for (size_t i = 0; i < count; i++) {
            bool moves = nodes[i] >= 0 && residency->is_on_device[first + i] != to_device;
            residency->is_on_device[first + i] ^= moves;
            moved += moves;
        }
    }
    forget_touches(residency);
    return moved;
}

static void count_pulled(struct soft_residency *residency)
{
    static atomic_uint_least64_t total;
    uint64_t pulled = move_touched(residency, false);
    if (pulled)
        vgpu_log(VGPU_LOG_INFO,
                 "the CPU pulled %" PRIu64 " managed pages off the device, %" PRIu64 " in all",
                 pulled, atomic_fetch_add(&total, pulled) + pulled);
}

void soft_residency_destroy(struct soft_residency *residency)
{
    if (!residency)
        return;
    count_pulled(residency);
    pthread_mutex_destroy(&residency->lock);
    free(residency);
}

void soft_residency_enter(struct soft_residency *residency)
{
    if (!residency)
        return;
    pthread_mutex_lock(&residency->lock);
    if (!residency->users++)
        count_pulled(residency);
    pthread_mutex_unlock(&residency->lock);
}

void soft_residency_leave(struct soft_residency *residency, bool is_kernel)
{
    if (!residency)
        return;
    pthread_mutex_lock(&residency->lock);
    residency->has_had_kernel |= is_kernel;
    if (!--residency->users) {
        if (residency->has_had_kernel)
            move_touched(residency, true);
        else
            forget_touches(residency);
        residency->has_had_kernel = false;
    }
    pthread_mutex_unlock(&residency->lock);
}

void soft_residency_prefetch(struct soft_residency *residency, uint64_t address, uint64_t size,
                             bool to_device)
{
    if (!residency)
        return;
    uint64_t offset = address - residency->base, page = soft_page_size();
    soft_residency_enter(residency);
    pthread_mutex_lock(&residency->lock);
    for (uint64_t i = offset / page; i <= (offset + size - 1) / page; i++)
        residency->is_on_device[i] = to_device;
    pthread_mutex_unlock(&residency->lock);
    soft_residency_leave(residency, false);
}
