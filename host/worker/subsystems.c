#include "host/worker/subsystems.h"

#include <stdlib.h>

#include "host/worker/api/callback_wait.h"
#include "host/worker/api/ipc.h"
#include "host/worker/api/kernel_trace.h"
#include "host/worker/api/linker.h"
#include "host/worker/core/completion.h"
#include "host/worker/core/driver_log.h"
#include "host/worker/core/ipc_client.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/memory/download.h"
#include "host/worker/memory/managed.h"
#include "host/worker/memory/piece.h"
#include "host/worker/memory/staging.h"
#include "host/worker/memory/upload.h"
#include "host/worker/memory/write_back.h"
#include "host/worker/multihost/transfer_slot.h"
#include "host/worker/quota/hold.h"
#include "host/worker/quota/overhead.h"
#include "host/worker/quota/pending_free.h"
#include "host/worker/quota/quota.h"
#include "host/worker/quota/sampler.h"

static CUresult context_init(struct vgpu_context *context)
{
    context->events = vgpu_event_pool_create();
    context->overhead = vgpu_overhead_create();
    context->staging = vgpu_staging_create();
    context->upload_buffer = calloc(1, sizeof *context->upload_buffer);
    context->download_buffer = calloc(1, sizeof *context->download_buffer);
    bool has_all = context->events && context->overhead && context->staging &&
                   context->upload_buffer && context->download_buffer;
    return has_all ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static void context_fini(struct vgpu_session *session, struct vgpu_context *context)
{
    free(context->download_buffer);
    free(context->upload_buffer);
    vgpu_staging_destroy(context->staging);
    vgpu_overhead_destroy(session, context->overhead);
    vgpu_event_pool_destroy(context->events);
}

/* Transfers end first, since they hold the streams that write-backs wait for. */
static void context_drain(struct vgpu_job *job, uint64_t id)
{
    vgpu_transfer_slots_end_context(job->session, id);
    vgpu_write_backs_drain_context(job, id);
    vgpu_managed_drain_context(job, id);
    vgpu_kernel_trace_drain_context(job, id);
    vgpu_sampler_drain_context(job, id);
}

static void context_dying(struct vgpu_session *session, uint64_t id, bool is_dying)
{
    vgpu_memory_set_dying(session, id, is_dying);
    vgpu_managed_set_dying(session, id, is_dying);
}

static void context_destroyed(struct vgpu_session *session, uint64_t id)
{
    vgpu_write_backs_forget_context(session, id);
    vgpu_transfer_slots_forget_context(session, id);
    vgpu_failures_close_context(&session->failures, id);
    vgpu_memory_forget_context(session, id);
    vgpu_managed_forget_context(session, id);
    vgpu_holds_forget_context(session, id);
    vgpu_kernel_trace_forget_context(session, id);
    vgpu_pending_frees_forget_context(session, id);
    vgpu_sampler_forget_context(session, id);
}

static void handle_removed(struct vgpu_session *session, struct vgpu_handle *handle)
{
    if (vgpu_id_is(handle->base.id, VGPU_EVENT))
        vgpu_ipc_exports_forget(session, handle->base.id);
    if (vgpu_id_is(handle->base.id, VGPU_LINK))
        vgpu_linker_destroy(handle->linker);
    vgpu_handle_refund(session, handle);
}

static void allocation_removed(struct vgpu_session *session, CUdeviceptr address)
{
    vgpu_ipc_exports_forget(session, address);
}

static const struct vgpu_hooks HOOKS = {
    .context_init = context_init,
    .context_fini = context_fini,
    .context_drain = context_drain,
    .context_dying = context_dying,
    .context_destroyed = context_destroyed,
    .lane_stream_ending = vgpu_sampler_outlive_stream,
    .note_use = vgpu_callback_waits_note_use,
    .handle_removed = handle_removed,
    .allocation_removed = allocation_removed,
};

static vgpu_status create_subsystems(struct vgpu_session *session,
                                     const struct vgpu_session_settings *settings)
{
    session->upload_cache = vgpu_upload_cache_create(settings->cache_folder);
    session->completion = vgpu_completion_create(session);
    session->driver_log = calloc(1, sizeof *session->driver_log);
    session->ipc_client = calloc(1, sizeof *session->ipc_client);
    session->ledger = calloc(1, sizeof *session->ledger);
    session->memory = calloc(1, sizeof *session->memory);
    session->write_backs = vgpu_write_backs_create();
    session->uploads = calloc(1, sizeof *session->uploads);
    session->exports = calloc(1, sizeof *session->exports);
    if (!session->completion || !session->driver_log || !session->ipc_client || !session->ledger ||
        !session->memory || !session->write_backs || !session->uploads || !session->exports ||
        !session->upload_cache)
        return VGPU_NO_MEMORY;
    pthread_mutex_init(&session->ledger->asking, NULL);
    pthread_mutex_init(&session->ledger->querying, NULL);
    if (settings->tenancy.samples_time && !(session->sampler = calloc(1, sizeof *session->sampler)))
        return VGPU_NO_MEMORY;
    vgpu_ipc_client_init(session->ipc_client);
    pthread_mutex_init(&session->memory->twin_lock, NULL);
    session->memory->address_space = &settings->address_space;
    return VGPU_OK;
}

vgpu_status vgpu_session_create(struct vgpu_transport *transport,
                                const struct vgpu_session_settings *settings,
                                struct vgpu_session **out)
{
    struct vgpu_session *session = calloc(1, sizeof *session);
    if (!session || vgpu_channel_init(&session->channel, transport) != VGPU_OK) {
        transport->ops->destroy(transport);
        free(session);
        return VGPU_NO_MEMORY;
    }
    *out = session;
    session->host_index = settings->host_index;
    session->tenancy = settings->tenancy;
    session->image_folder = settings->image_cache_size ? settings->cache_folder : -1;
    session->image_cache_size = settings->image_cache_size;
    session->hooks = &HOOKS;
    pthread_mutex_init(&session->lock, NULL);
    pthread_mutex_init(&session->failures.lock, NULL);
    vgpu_handles_init(session);
    return create_subsystems(session, settings);
}
