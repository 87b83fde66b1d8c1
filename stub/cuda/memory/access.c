#include "stub/cuda/memory/access.h"

#include <stdlib.h>

#include "codec/base/ranges.h"
#include "stub/cuda/core/object.h"

/* Ranges that touch are joined, since a tensor may span several mappings. */
static struct {
    pthread_mutex_t lock;
    struct vgpu_ranges granted[VGPU_DEVICE_MAX];
} known = {.lock = PTHREAD_MUTEX_INITIALIZER};

static uint64_t end_of(struct vgpu_window span)
{
    return span.base + span.size;
}

static void insert(struct vgpu_ranges *ranges, uint64_t base, uint64_t end)
{
    struct vgpu_range *range = base < end ? malloc(sizeof *range) : NULL;
    if (!range)
        return;
    range->span = (struct vgpu_window){base, end - base};
    if (vgpu_ranges_insert(ranges, range) != VGPU_OK)
        free(range);
}

/* Removes all that overlap the span, and returns the least range that held them. */
static struct vgpu_window take(struct vgpu_ranges *ranges, struct vgpu_window span)
{
    uint64_t base = UINT64_MAX, end = 0;
    for (struct vgpu_range *range; (range = vgpu_ranges_find(ranges, span)); free(range)) {
        base = VGPU_MIN(base, range->span.base);
        end = VGPU_MAX(end, end_of(range->span));
        vgpu_ranges_remove(ranges, range);
    }
    return end ? (struct vgpu_window){base, end - base} : span;
}

void vgpu_access_grant(CUdevice device, struct vgpu_window span)
{
    pthread_mutex_lock(&known.lock);
    struct vgpu_ranges *ranges = &known.granted[device];
    struct vgpu_window wider = {span.base - 1, span.size + 2};
    struct vgpu_window joined = vgpu_ranges_find(ranges, wider) ? take(ranges, wider) : span;
    insert(ranges, VGPU_MIN(joined.base, span.base), VGPU_MAX(end_of(joined), end_of(span)));
    pthread_mutex_unlock(&known.lock);
}

void vgpu_access_revoke(struct vgpu_window span)
{
    if (!span.size || end_of(span) < span.base)
        return;
    pthread_mutex_lock(&known.lock);
    for (int device = 0; device < vgpu_process.device_count; device++) {
        struct vgpu_window taken = take(&known.granted[device], span);
        insert(&known.granted[device], taken.base, span.base);
        insert(&known.granted[device], end_of(span), end_of(taken));
    }
    pthread_mutex_unlock(&known.lock);
}

bool vgpu_access_covers(struct vgpu_window span)
{
    const struct vgpu_thread *thread = vgpu_thread_self();
    const struct vgpu_item *context = thread ? vgpu_item_find(VGPU_CONTEXT, thread->current) : NULL;
    if (!context || !span.size)
        return false;
    pthread_mutex_lock(&known.lock);
    const struct vgpu_range *range = vgpu_ranges_find(&known.granted[context->context.device],
                                                      (struct vgpu_window){span.base, 1});
    bool covers = range && vgpu_window_holds(range->span, span.base, span.size);
    pthread_mutex_unlock(&known.lock);
    return covers;
}
