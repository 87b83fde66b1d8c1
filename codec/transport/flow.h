/* One direction of a connection: its measured rate, and from that the window, which is how many
 * bytes may be in flight. Its owner provides the locking. */
#ifndef VGPU_TRANSPORT_FLOW_H
#define VGPU_TRANSPORT_FLOW_H

#include <stddef.h>
#include <stdint.h>

enum {
    VGPU_FLOW_WINDOW_MIN = 8 << 20,
    VGPU_FLOW_WINDOW_MAX = 32 << 20,
};

/* All zero is a fresh one. */
struct vgpu_flow {
    int64_t since;      /* when the present sample began */
    uint64_t delivered; /* by then */
    uint64_t rate;      /* bytes a second: the recent peak */
};

/* `delivered` counts from the stream's start. `delay` is the round trip's, or zero if unknown. */
void vgpu_flow_measure(struct vgpu_flow *flow, uint64_t delivered, int64_t delay, int64_t now);

/* Twice what one round trip holds at that rate, up to VGPU_FLOW_WINDOW_MAX. So a flow that only
 * its buffers hold back doubles them with each sample. */
size_t vgpu_flow_need(const struct vgpu_flow *flow, int64_t delay);

#endif
