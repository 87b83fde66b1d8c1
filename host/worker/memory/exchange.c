/* Sends downloads and diffs unasked, while the client has the exchange on. */
#include "host/worker/memory/address_map.h"
#include "host/worker/memory/write_back.h"
#include "host/worker/memory/write_back_state.h"
#include "proto/worker_bodies.h"

static enum vgpu_poll_result exchange(struct vgpu_job *job)
{
    struct vgpu_write_backs *write_backs = job->session->write_backs;
    if (!write_backs->is_exchanging)
        return VGPU_POLL_IDLE;
    int64_t now = vgpu_now();
    /* Most work ends soon, and then a reply searches the large twins anyway. */
    struct vgpu_walk walk = {.is_unasked = true,
                             .round.skips_large = now < write_backs->pace.large_due ||
                                                  now < write_backs->large_from};
    if (!vgpu_write_back_begin(job->session, &walk))
        return VGPU_POLL_WAITING;
    bool with_diff = now >= write_backs->pace.small_due;
    vgpu_write_back_send(job, &walk, with_diff);
    now = vgpu_now();
    if (walk.round.has_found)
        write_backs->last_news = now;
    if (with_diff)
        vgpu_exchange_pace(&write_backs->pace, &walk.round, now, write_backs->last_news);
    return walk.round.has_found ? VGPU_POLL_PROGRESS : VGPU_POLL_WAITING;
}

static const struct vgpu_poll_policy EXCHANGE_POLICY = {
    .name = "an exchange of host memory",
    .thread = VGPU_POLL_WRITE_BACKS,
    .poll = exchange,
    .shortest = VGPU_EXCHANGE_SHORTEST,
    .longest = VGPU_EXCHANGE_LONGEST,
    .divisor = VGPU_EXCHANGE_DIVISOR,
};

void vgpu_write_backs_expect_answer(struct vgpu_session *session)
{
    if (!session->write_backs->is_exchanging)
        return;
    session->write_backs->last_news = vgpu_now();
    vgpu_poll_schedule(&session->write_backs->exchange);
}

CUresult vgpu_serve_vgpuTwinExchange(struct vgpu_job *job, int isOn)
{
    struct vgpu_write_backs *write_backs = job->session->write_backs;
    if (isOn && vgpu_poll_add(job->session->completion, &write_backs->exchange, &EXCHANGE_POLICY) !=
                    VGPU_OK)
        return CUDA_ERROR_OUT_OF_MEMORY;
    write_backs->last_news = vgpu_now();
    int64_t cost =
        (int64_t)(job->session->memory->tracked_bytes / VGPU_SEARCH_BYTES_PER_NANOSECOND);
    if (isOn && !write_backs->is_exchanging)
        write_backs->large_from =
            vgpu_now() + vgpu_exchange_pause(cost, 0) - VGPU_EXCHANGE_SHORTEST;
    write_backs->is_exchanging = isOn;
    if (isOn)
        vgpu_poll_wake(&write_backs->exchange);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuTwinFetch(struct vgpu_job *job)
{
    (void)job;
    return CUDA_SUCCESS;
}
