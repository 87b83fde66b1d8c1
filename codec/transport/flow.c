#include "codec/transport/flow.h"

#include "codec/base/clock.h"
#include "codec/base/status.h"

/* Acknowledgements come in bursts, so a sample lasts a round trip, and at least this. */
#define SHORTEST_SAMPLE (20 * VGPU_MILLISECOND)

enum {
    /* Less than this says that the sender was idle, and nothing of the link. */
    SMALLEST_SAMPLE_BYTES = 512 << 10
};

void vgpu_flow_measure(struct vgpu_flow *flow, uint64_t delivered, int64_t delay, int64_t now)
{
    int64_t time = now - flow->since;
    if (time < VGPU_MAX(delay, SHORTEST_SAMPLE))
        return;
    uint64_t bytes = delivered - flow->delivered;
    if (bytes >= SMALLEST_SAMPLE_BYTES) {
        uint64_t rate = (uint64_t)((double)bytes * VGPU_SECOND / (double)time);
        flow->rate = VGPU_MAX(rate, flow->rate - flow->rate / 8);
    }
    flow->since = now;
    flow->delivered = delivered;
}

size_t vgpu_flow_need(const struct vgpu_flow *flow, int64_t delay)
{
    double need = 2 * (double)flow->rate * (double)delay / VGPU_SECOND;
    return need < VGPU_FLOW_WINDOW_MAX ? (size_t)need : VGPU_FLOW_WINDOW_MAX;
}
