/* Measures the device time of launches that are not timed (time_slice.h), for the record of usage.
 *
 * An event behind each would slow it. So a launch only notes its stream, and the poller asks those
 * streams every 1 to 5 ms whether they are busy. Copies and waits in such a stream count too. All
 * of this needs the session's lock. */
#ifndef VGPU_WORKER_QUOTA_SAMPLER_H
#define VGPU_WORKER_QUOTA_SAMPLER_H

#include "host/worker/core/completion.h"

enum {
    VGPU_SAMPLED_MAX = 64
};

struct vgpu_sampled_stream {
    uint64_t context;
    CUstream real;
};

/* All zero is one at rest. */
struct vgpu_sampler {
    struct vgpu_sampled_stream latest;
    struct vgpu_sampled_stream earlier[VGPU_SAMPLED_MAX];
    size_t earlier_count;
    uint64_t launches, was_busy; /* at the last sample; the latter has a bit for each device */
    int64_t sampled_at, active_at;
    struct vgpu_poll_client client;
};

void vgpu_sampler_follow(struct vgpu_session *session, struct vgpu_sampled_stream stream);

/* Before a launch. */
static inline void vgpu_sampler_note(struct vgpu_session *session, uint64_t context, CUstream real)
{
    const struct vgpu_sampler *sampler = session->sampler;
    if (sampler && (sampler->latest.real != real || sampler->latest.context != context))
        vgpu_sampler_follow(session, (struct vgpu_sampled_stream){context, real});
}

/* The poller drops it while the driver is locked, so this comes after that. */
void vgpu_sampler_go_on(struct vgpu_session *session);

#endif
