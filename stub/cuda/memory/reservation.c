#include "stub/cuda/memory/reservation.h"

#include <stdlib.h>
#include <unistd.h>

#include "codec/base/ranges.h"
#include "codec/wire/coder.h"

#define ADDRESS_SPACE_BYTES (UINT64_C(1) << 47)

struct reservation {
    struct vgpu_range range;
    struct vgpu_host *host;
};

/* Not by dlsym, whose lock a library's constructor holds while it calls CUDA. */
extern void asan_shadow_mapping(size_t *scale, size_t *offset) __asm__("__asan_get_shadow_mapping")
    __attribute__((weak, visibility("default")));

static struct vgpu_ranges reserved; /* outside the hosts' windows */

/* AddressSanitizer keeps the shadow of its shadow empty for good, and that holds the low addresses
 * which drivers use. They need no reserving, and nothing can be mapped there. */
static bool is_in_shadow_gap(struct vgpu_window span)
{
    if (!asan_shadow_mapping)
        return false;
    size_t scale, offset;
    asan_shadow_mapping(&scale, &offset);
    struct vgpu_window gap = {offset + (offset >> scale), ADDRESS_SPACE_BYTES >> scale >> scale};
    return vgpu_window_holds(gap, span.base, span.size);
}

static bool reserve(struct vgpu_host *host, struct vgpu_window pages)
{
    bool is_empty = is_in_shadow_gap(pages);
    struct reservation *made = malloc(sizeof *made);
    if (made && (is_empty || vgpu_window_reserve(pages))) {
        *made = (struct reservation){.range.span = pages, .host = host};
        if (vgpu_ranges_insert(&reserved, &made->range) == VGPU_OK)
            return true;
        if (!is_empty)
            vgpu_window_release(pages);
    }
    free(made);
    return false;
}

/* The lowest reservation that overlaps the pages from `start` to `end`, or null. */
static const struct reservation *lowest(uint64_t start, uint64_t end)
{
    const struct reservation *best = NULL, *found;
    while (start < end &&
           (found = vgpu_ranges_find(&reserved, (struct vgpu_window){start, end - start}))) {
        best = found;
        end = found->range.span.base;
    }
    return best;
}

static bool cover(struct vgpu_host *host, uint64_t start, uint64_t end)
{
    while (start < end) {
        const struct reservation *next = lowest(start, end);
        uint64_t gap_end = next ? next->range.span.base : end;
        if ((next && next->host != host) ||
            (start < gap_end && !reserve(host, (struct vgpu_window){start, gap_end - start})))
            return false;
        start = next ? next->range.span.base + next->range.span.size : end;
    }
    return true;
}

bool vgpu_reservation_cover(struct vgpu_host *host, struct vgpu_window span, bool is_mapped)
{
    struct vgpu_window window = host->session.connection.window;
    if (vgpu_window_holds(window, span.base, span.size))
        return true;
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), start = span.base / page * page, end;
    if (__builtin_add_overflow(span.base, span.size, &end) || end > UINT64_MAX - page ||
        (is_mapped && is_in_shadow_gap(span)))
        return false;
    end = (end + page - 1) / page * page;
    uint64_t window_end = window.base + window.size;
    return cover(host, start, VGPU_MIN(end, window.base)) &&
           cover(host, start > window_end ? start : window_end, end);
}

struct vgpu_host *vgpu_reservation_holder(uint64_t address)
{
    for (unsigned i = 0; i < vgpu_process.host_count; i++) {
        if (vgpu_window_holds(vgpu_process.hosts[i]->session.connection.window, address, 1))
            return vgpu_process.hosts[i];
    }
    const struct reservation *found = vgpu_ranges_find(&reserved, (struct vgpu_window){address, 1});
    return found ? found->host : NULL;
}
