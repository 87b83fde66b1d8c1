#include "stub/cuda/memory/staging.h"

#include "proto/stub_callers.h"
#include "stub/cuda/core/stream_state.h"

static uint64_t capacity_of(const struct vgpu_staging *staging)
{
    return VGPU_MAX(staging->granted, VGPU_STAGING_CAPACITY);
}

/* Asking for room empties the link, so a network needs several round trips' worth. Zero unless it
 * is far more than was last asked for. */
static uint64_t capacity_to_ask_for(const struct vgpu_host *host,
                                    const struct vgpu_staging *staging)
{
    uint64_t window = 2 * vgpu_session_send_window(&host->session);
    uint64_t wanted = VGPU_MIN(window, VGPU_STAGING_CAPACITY_MAX);
    return host->session.channel.transport->stream && wanted >= 2 * staging->asked ? wanted : 0;
}

static uint64_t chunks_in(uint64_t size)
{
    return (size + VGPU_CHUNK_BYTES - 1) / VGPU_CHUNK_BYTES;
}

static bool take_from(struct vgpu_staging_totals *totals, uint64_t amount, uint64_t most)
{
    uint64_t before = totals->taken;
    while (before + amount <= totals->released + most) {
        if (atomic_compare_exchange_weak(&totals->taken, &before, before + amount))
            return true;
    }
    return false;
}

static bool take(struct vgpu_staging *staging, uint64_t cost)
{
    if (!take_from(&staging->cost, cost, capacity_of(staging)))
        return false;
    if (take_from(&staging->chunks, chunks_in(cost), VGPU_STAGED_CHUNKS_MAX))
        return true;
    staging->cost.taken -= cost;
    return false;
}

static void ask_for_room(struct vgpu_call *call, CUstream stream, struct vgpu_staging *staging,
                         uint64_t cost)
{
    uint64_t wanted = capacity_to_ask_for(call->host, staging), released = 0, chunks = 0,
             capacity = 0;
    if (cost > VGPU_MAX(wanted, capacity_of(staging)) ||
        vgpu_wait_vgpuStagingRoom(call, stream, wanted, &released, &chunks, &capacity) !=
            CUDA_SUCCESS)
        return;
    vgpu_advance(&staging->asked, wanted);
    vgpu_advance(&staging->granted, capacity);
    vgpu_advance(&staging->cost.released, released);
    vgpu_advance(&staging->chunks.released, chunks);
}

struct vgpu_staging *vgpu_staging_take(struct vgpu_call *call, CUstream stream, size_t size)
{
    /* Where each chunk would wait, it is better to wait once. */
    bool chunks_wait = vgpu_call_host(call)->open_captures || vgpu_process.settings.sync;
    struct vgpu_item *item;
    if ((chunks_wait && size > VGPU_CHUNK_BYTES) ||
        vgpu_stream_context(call, stream, &item) != CUDA_SUCCESS)
        return NULL;
    struct vgpu_staging *staging = &item->context.staging;
    uint64_t cost = VGPU_STAGING_COST(size), sent = staging->cost.sent,
             sent_chunks = staging->chunks.sent;
    if (staging->last_work <= item->context.completion.all.proven) {
        vgpu_advance(&staging->cost.released, sent);
        vgpu_advance(&staging->chunks.released, sent_chunks);
    }
    if (take(staging, cost))
        return staging;
    ask_for_room(call, stream, staging, cost);
    return take(staging, cost) ? staging : NULL;
}

/* Partner: vgpu_staging_take, which reads the two in the other order. */
void vgpu_staging_note_sent(struct vgpu_staging *staging, size_t size)
{
    const struct vgpu_context *context = VGPU_OWNER(staging, struct vgpu_context, staging);
    vgpu_advance(&staging->last_work, context->completion.all.work);
    staging->cost.sent += VGPU_STAGING_COST(size);
    staging->chunks.sent++;
}

void vgpu_staging_give_back(struct vgpu_staging *staging, size_t size)
{
    staging->cost.taken -= VGPU_STAGING_COST(size);
    staging->chunks.taken -= chunks_in(size);
}
