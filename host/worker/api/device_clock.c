#include "host/worker/api/device_clock.h"

#include <stdlib.h>

#include "codec/base/clock.h"
#include "host/worker/core/context.h"

#define RATE 0.9999
/* A distance is a float, so a longer one would be coarse. */
#define REFERENCE_AGE_MAX (100 * VGPU_MILLISECOND)

struct vgpu_device_clock *vgpu_device_clock_find(struct vgpu_device_clocks *clocks,
                                                 uint64_t context)
{
    struct vgpu_device_clock *clock = LIST_FIRST(&clocks->all);
    while (clock && clock->context != context)
        clock = LIST_NEXT(clock, link);
    return clock;
}

struct vgpu_device_clock *vgpu_device_clock_open(struct vgpu_device_clocks *clocks,
                                                 uint64_t context)
{
    struct vgpu_device_clock *clock = vgpu_device_clock_find(clocks, context);
    if (clock || !(clock = calloc(1, sizeof *clock)))
        return clock;
    clock->context = context;
    clock->serial = ++clocks->last_serial;
    LIST_INSERT_HEAD(&clocks->all, clock, link);
    return clock;
}

void vgpu_device_clock_forget(struct vgpu_device_clocks *clocks, uint64_t context)
{
    struct vgpu_device_clock *clock = vgpu_device_clock_find(clocks, context);
    if (clock)
        LIST_REMOVE(clock, link);
    free(clock);
}

CUevent vgpu_device_clock_take_event(struct vgpu_device_clock *clock)
{
    CUevent event;
    if (clock->unused_count)
        return clock->unused[--clock->unused_count];
    return vgpu_driver.cuEventCreate(&event, CU_EVENT_DEFAULT) == CUDA_SUCCESS ? event : NULL;
}

void vgpu_device_clock_give_back(struct vgpu_device_clock *clock, CUevent event)
{
    if (event && clock->unused_count < VGPU_COUNT(clock->unused))
        clock->unused[clock->unused_count++] = event;
    else if (event)
        vgpu_driver.cuEventDestroy(event);
}

void vgpu_device_clock_trim(struct vgpu_job *job, struct vgpu_device_clock *clock)
{
    struct vgpu_context *context;
    if (vgpu_context_enter(job, clock->context, &context) != CUDA_SUCCESS || context->is_primary)
        return;
    vgpu_device_clock_give_back(clock, clock->reference);
    vgpu_device_clock_give_back(clock, clock->sample);
    clock->reference = clock->sample = NULL;
    while (clock->unused_count)
        vgpu_driver.cuEventDestroy(clock->unused[--clock->unused_count]);
}

static bool measure(CUevent from, CUevent to, int64_t *distance)
{
    float milliseconds;
    if (vgpu_driver.cuEventElapsedTime(&milliseconds, from, to) != CUDA_SUCCESS)
        return false;
    *distance = (int64_t)((double)milliseconds * RATE * (double)VGPU_MILLISECOND);
    return true;
}

/* `time` comes as that of the call that recorded it. */
static bool place(struct vgpu_device_clock *clock, CUevent *event, int64_t *time)
{
    int64_t distance = 0;
    if (clock->reference && !measure(clock->reference, *event, &distance))
        return false;
    bool is_too_early = !clock->reference || clock->reference_time + distance < *time;
    if (!is_too_early)
        *time = clock->reference_time + distance;
    if (is_too_early || distance > REFERENCE_AGE_MAX) {
        CUevent old = clock->reference;
        clock->reference = *event;
        clock->reference_time = *time;
        *event = old;
    }
    return true;
}

bool vgpu_device_clock_read(struct vgpu_device_clock *clock, CUevent *start, CUevent end,
                            int64_t *began, int64_t *duration)
{
    return measure(*start, end, duration) && place(clock, start, began);
}

static void sample(struct vgpu_device_clock *clock, const struct vgpu_own_streams *streams)
{
    CUresult state = clock->sample ? vgpu_driver.cuEventQuery(clock->sample) : CUDA_ERROR_NOT_FOUND;
    /* Its stream shares a hardware queue with a kernel. More might fill that, and then block. */
    if (state == CUDA_ERROR_NOT_READY)
        return;
    if (state == CUDA_SUCCESS)
        place(clock, &clock->sample, &clock->sample_recorded);
    if (!clock->sample)
        clock->sample = vgpu_device_clock_take_event(clock);
    clock->sample_recorded = vgpu_now();
    CUstream stream = streams->all[clock->sample_count++ % VGPU_OWN_STREAM_COUNT];
    if (clock->sample && vgpu_driver.cuEventRecord(clock->sample, stream) != CUDA_SUCCESS) {
        vgpu_device_clock_give_back(clock, clock->sample);
        clock->sample = NULL;
    }
}

void vgpu_device_clocks_sample(struct vgpu_job *job, struct vgpu_device_clocks *clocks)
{
    struct vgpu_device_clock *clock;
    LIST_FOREACH (clock, &clocks->all, link) {
        struct vgpu_context *context;
        if (vgpu_context_enter(job, clock->context, &context) == CUDA_SUCCESS)
            sample(clock, &context->own_streams);
    }
}
