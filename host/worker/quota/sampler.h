/* Measures the device time of launches that are not timed (time_slice.h), for the record of usage.
 *
 * An event behind each would slow it. So a launch only notes its stream, and a poller asks those
 * streams every 1 to 5 ms whether they are busy. Copies and waits in such a stream count too.
 *
 * It asks during the program's calls as well, and without the session's lock, since a query may
 * wait for a lock in the driver. A query would spoil a capture, and must not meet a stream or
 * context that is going, so the calls that could cause that keep it out. All of this needs the
 * session's lock. */
#ifndef VGPU_WORKER_QUOTA_SAMPLER_H
#define VGPU_WORKER_QUOTA_SAMPLER_H

#include "host/worker/core/completion.h"

enum {
    VGPU_SAMPLED_MAX = 256
};

struct vgpu_sampled_stream {
    uint64_t context; /* zero for no stream */
    CUstream real;
    struct vgpu_marker *end; /* stands for `real` once that is destroyed */
};

/* All zero is one at rest. */
struct vgpu_sampler {
    struct vgpu_sampled_stream latest;
    struct vgpu_sampled_stream earlier[VGPU_SAMPLED_MAX];
    size_t earlier_count;
    uint64_t asked_in;           /* the home of the context that the driver is being asked about */
    uint64_t launches, was_busy; /* at the last sample; the latter has a bit for each device */
    uint64_t launched_on;        /* likewise, of streams that left `latest` since that sample */
    uint64_t samples;
    int64_t sampled_at, active_at;
    int64_t tried_at; /* when the sample that is due was first tried, or zero */
    unsigned holds, waiters;
    _Atomic uint32_t bell; /* rings for waiters, after each query and sample */
    bool is_running, met_free;
    struct vgpu_poll_client client;
};

void vgpu_sampler_follow(struct vgpu_job *job, uint64_t context, CUstream real);

/* After a launch that is not timed. */
static inline void vgpu_sampler_note(struct vgpu_job *job, uint64_t context, CUstream real)
{
    const struct vgpu_sampler *sampler = job->session->sampler;
    if (sampler && (sampler->latest.real != real || sampler->latest.context != context))
        vgpu_sampler_follow(job, context, real);
}

/* After a launch that is timed. The sampler gives up its stream, so as not to count that work
 * again. True if the device may still have sampled work, which the timer must then count. */
bool vgpu_sampler_note_timed(struct vgpu_job *job, uint64_t context, CUstream real);

/* Around a call after which a stream of the context may be capturing. `hold` may release the lock,
 * and unless it `keeps_queue`, the queue. `release` returns `result`. */
void vgpu_sampler_hold(struct vgpu_job *job, uint64_t context, bool keeps_queue);
CUresult vgpu_sampler_release(struct vgpu_session *session, CUresult result);

/* Before a stream is destroyed, so that the work that it still has counts. May release the lock,
 * and changes the bound context. The stream must be doomed or gone before the lock is next
 * released. */
void vgpu_sampler_outlive_stream(struct vgpu_job *job, uint64_t context, CUstream real);

/* Before a context is destroyed. May release the lock, which must then be held until it is doomed.
 */
void vgpu_sampler_drain_context(struct vgpu_job *job, uint64_t context);
void vgpu_sampler_forget_context(struct vgpu_session *session, uint64_t context);

static inline bool vgpu_sampler_is_in_driver(const struct vgpu_session *session)
{
    return session->sampler && session->sampler->asked_in;
}

/* Sampling stops while the driver is locked, so this comes after that. */
void vgpu_sampler_go_on(struct vgpu_session *session);

#endif
