#include "host/worker/quota/quota.h"

#include <stdio.h>
#include <unistd.h>

#include "codec/base/ram.h"
#include "codec/base/text.h"
#include "host/worker/api/pool.h"
#include "host/worker/core/context.h"
#include "host/worker/quota/graph_memory.h"
#include "host/worker/quota/meter.h"
#include "host/worker/quota/overhead.h"
#include "host/worker/quota/pending_free.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

uint64_t vgpu_quota_limit(const struct vgpu_session *session, CUdevice device)
{
    unsigned resource = vgpu_ledger_resource(session, device);
    return resource < VGPU_RESOURCES ? session->tenancy.account->limits[resource] : VGPU_UNLIMITED;
}

static uint64_t held_of(const struct vgpu_session *session, CUdevice device)
{
    unsigned resource = vgpu_ledger_resource(session, device);
    return resource < VGPU_RESOURCES ? vgpu_account_held(session->tenancy.account, resource) : 0;
}

bool vgpu_quota_is_exceeded(const struct vgpu_session *session, CUdevice device)
{
    uint64_t limit = vgpu_quota_limit(session, device);
    return limit != VGPU_UNLIMITED && held_of(session, device) > limit;
}

bool vgpu_quota_is_set(const struct vgpu_session *session)
{
    for (CUdevice device = 0; (size_t)device < session->tenancy.device_count; device++) {
        if (vgpu_quota_limit(session, device) != VGPU_UNLIMITED)
            return true;
    }
    return false;
}

void vgpu_quota_settle(struct vgpu_job *job)
{
    vgpu_pending_frees_settle(job);
    vgpu_pools_settle(job->session);
    vgpu_graph_memory_settle(job->session);
    if (vgpu_quota_is_set(job->session))
        vgpu_overhead_measure(job, job->stream_context);
}

static CUresult send_refusal(struct vgpu_job *job, char *text)
{
    job->session->tenancy.account->refusals++;
    Vgpu__Cuda__VgpuRefusalRequest notification = VGPU__CUDA__VGPU_REFUSAL_REQUEST__INIT;
    notification.text = text;
    vgpu_job_leave(job);
    vgpu_job_send(job, VGPU__CUDA__METHOD__METHOD_vgpuRefusal, &notification.base, NULL, 0);
    vgpu_job_return(job);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static void await_leavers(struct vgpu_job *job)
{
    vgpu_job_leave(job);
    vgpu_account_await_leavers(job->session->tenancy.account);
    vgpu_job_return(job);
}

CUresult vgpu_quota_expect_ram(struct vgpu_job *job, uint64_t bytes)
{
    const struct vgpu_tenancy *tenancy = &job->session->tenancy;
    uint64_t most, now;
    for (unsigned tries = 0;; tries++) {
        most = tenancy->account->ram_limit;
        now = vgpu_account_ram(tenancy->account, tenancy->seat, vgpu_ram_held_by(getpid()));
        if (vgpu_bytes_sum(now, bytes) <= most)
            return CUDA_SUCCESS;
        if (tries)
            break;
        await_leavers(job);
    }
    char held[VGPU_SIZE_TEXT_BYTES], limit[VGPU_SIZE_TEXT_BYTES], text[384];
    vgpu_text_size(now, held);
    vgpu_text_size(most, limit);
    snprintf(text, sizeof text,
             "%s: it would pass the %s of the host's RAM that this tenant can have, of which its "
             "sessions hold %s; free some, or ask the host's operator about `vgpu-host tenant set "
             "--host-memory`",
             job->coder.name, limit, held);
    return send_refusal(job, text);
}

CUresult vgpu_quota_refuse(struct vgpu_job *job, CUdevice device, uint64_t bytes)
{
    char asked[VGPU_SIZE_TEXT_BYTES], held[VGPU_SIZE_TEXT_BYTES], limit[VGPU_SIZE_TEXT_BYTES];
    char place[32] = "of pinned memory", text[384];
    vgpu_text_size(bytes, asked);
    vgpu_text_size(held_of(job->session, device), held);
    vgpu_text_size(vgpu_quota_limit(job->session, device), limit);
    if (device != VGPU_ON_HOST)
        snprintf(place, sizeof place, "on device %d", device);
    snprintf(text, sizeof text,
             "%s: %s would pass this tenant's quota of %s %s, of which its sessions hold %s; free "
             "some, or ask the host's operator for `vgpu-host tenant set --%smemory`",
             job->coder.name, asked, limit, place, held, device == VGPU_ON_HOST ? "pinned-" : "");
    return send_refusal(job, text);
}

uint64_t vgpu_quota_read_meter(struct vgpu_job *job)
{
    vgpu_job_leave(job);
    uint64_t excess = vgpu_meter_update(job->session);
    vgpu_job_return(job);
    return excess;
}

/* The quicker remedies come first. */
enum remedy {
    TRIM,
    AWAIT_LEAVERS,
    AWAIT_FREES,
    GIVE_UP,
};

CUresult vgpu_quota_make_room(struct vgpu_job *job, CUdevice device, uint64_t bytes,
                              unsigned *tries)
{
    enum remedy remedy = bytes > vgpu_quota_limit(job->session, device) ? GIVE_UP : (*tries)++;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    if (remedy == AWAIT_LEAVERS) {
        await_leavers(job);
    } else if (device != VGPU_ON_HOST) {
        if (remedy == AWAIT_FREES)
            vgpu_pending_frees_await(job);
        vgpu_pools_trim(job->session, device);
        vgpu_graph_memory_trim(job, device);
        vgpu_quota_settle(job);
        vgpu_quota_read_meter(job);
    }
    vgpu_context_restore(job);
    return remedy == GIVE_UP ? vgpu_quota_refuse(job, device, bytes) : CUDA_SUCCESS;
}

CUresult vgpu_serve_cuDeviceTotalMem(struct vgpu_job *job, size_t *bytes, CUdevice dev)
{
    VGPU_CUDA_TRY(vgpu_driver.cuDeviceTotalMem(bytes, dev));
    uint64_t limit = vgpu_quota_limit(job->session, dev);
    if (bytes && *bytes > limit)
        *bytes = limit;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuMemGetInfo(struct vgpu_job *job, size_t *free, size_t *total)
{
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuMemGetInfo(free, total)));
    CUdevice device;
    VGPU_CUDA_TRY(vgpu_context_device(job, job->context, &device));
    vgpu_quota_settle(job);
    uint64_t limit = vgpu_quota_limit(job->session, device), held = held_of(job->session, device);
    if (total)
        *total = VGPU_MIN(*total, limit);
    if (free && limit != VGPU_UNLIMITED)
        *free = VGPU_MIN(*free, limit - VGPU_MIN(held, limit));
    return CUDA_SUCCESS;
}
