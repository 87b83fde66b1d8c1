/* Turns timed events into readings of the worker's clock, and keeps such events for reuse.
 *
 * The driver gives only the time between two events of a context. But no event comes before the
 * call that records it, and one in an idle stream comes just after. So each event is placed by its
 * distance from an earlier one, and if that is before its call, the clock is moved forward.
 * Distances count as one part in 10,000 shorter, so that any drift is in the direction that this
 * corrects. All of this needs the session's lock and the relaxed capture mode. */
#ifndef VGPU_WORKER_API_DEVICE_CLOCK_H
#define VGPU_WORKER_API_DEVICE_CLOCK_H

#include "host/worker/core/job.h"

enum {
    VGPU_UNUSED_TIMED_EVENTS_MAX = 2048
};

/* A context's. */
struct vgpu_device_clock {
    LIST_ENTRY(vgpu_device_clock) link;
    uint64_t context;
    uint64_t serial; /* a primary context keeps its id when it is reset */
    CUevent reference, sample;
    int64_t reference_time, sample_recorded;
    unsigned sample_count;
    size_t unused_count;
    CUevent unused[VGPU_UNUSED_TIMED_EVENTS_MAX];
};

/* Starts as zeros. */
struct vgpu_device_clocks {
    LIST_HEAD(, vgpu_device_clock) all;
    uint64_t last_serial;
};

/* `open` makes one if need be. `forget` is for after the driver has destroyed the context. */
struct vgpu_device_clock *vgpu_device_clock_find(struct vgpu_device_clocks *clocks,
                                                 uint64_t context);
struct vgpu_device_clock *vgpu_device_clock_open(struct vgpu_device_clocks *clocks,
                                                 uint64_t context);
void vgpu_device_clock_forget(struct vgpu_device_clocks *clocks, uint64_t context);

/* `take_event` needs the context bound, and may give null, which `give_back` accepts. */
CUevent vgpu_device_clock_take_event(struct vgpu_device_clock *clock);
void vgpu_device_clock_give_back(struct vgpu_device_clock *clock, CUevent event);

/* Destroys the events that it has, which a green context would leave behind. */
void vgpu_device_clock_trim(struct vgpu_job *job, struct vgpu_device_clock *clock);

/* For two complete events. `began` comes as the time of the call that recorded `start`. The clock
 * may keep that event, and put another or null in its place. False if the driver fails. */
bool vgpu_device_clock_read(struct vgpu_device_clock *clock, CUevent *start, CUevent end,
                            int64_t *began, int64_t *duration);

/* Records an event in one of the worker's own streams, and takes in the last such. That keeps the
 * clocks right while the program's streams are never idle. */
void vgpu_device_clocks_sample(struct vgpu_job *job, struct vgpu_device_clocks *clocks);

#endif
