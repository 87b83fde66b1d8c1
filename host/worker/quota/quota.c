#include "host/worker/quota/quota.h"

#include <stdio.h>
#include <unistd.h>

#include "codec/base/ram.h"
#include "codec/base/text.h"
#include "host/worker/core/context.h"
#include "host/worker/quota/grant.h"
#include "host/worker/quota/graph_memory.h"
#include "host/worker/quota/meter.h"
#include "host/worker/quota/overhead.h"
#include "host/worker/quota/pending_free.h"
#include "host/worker/quota/pool_charge.h"

void vgpu_quota_refresh(struct vgpu_job *job)
{
    vgpu_pending_frees_refresh(job);
    vgpu_pools_refresh(job->session);
    vgpu_graph_memory_refresh(job->session);
    if (vgpu_ledger_has_limit(job->session))
        vgpu_overhead_measure(job, job->stream_context);
}

static CUresult send_refusal(struct vgpu_job *job, char *text)
{
    job->session->tenancy.account->refusals++;
    job->was_refused = true;
    vgpu_job_explain(job, text);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static void await_exiting_workers(struct vgpu_job *job)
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
        await_exiting_workers(job);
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
    vgpu_text_size(vgpu_ledger_held(job->session, device), held);
    vgpu_text_size(vgpu_ledger_limit(job->session, device), limit);
    if (device != VGPU_ON_HOST)
        snprintf(place, sizeof place, "on device %d", device);
    snprintf(text, sizeof text,
             "%s: %s would pass this tenant's quota of %s %s, of which its sessions hold %s; free "
             "some, or ask the host's operator for `vgpu-host tenant set --%smemory`",
             job->coder.name, asked, limit, place, held, device == VGPU_ON_HOST ? "pinned-" : "");
    return send_refusal(job, text);
}

static CUresult refuse_room(struct vgpu_job *job, CUdevice device, uint64_t bytes,
                            enum vgpu_verdict verdict)
{
    char asked[VGPU_SIZE_TEXT_BYTES], text[384];
    vgpu_text_size(bytes, asked);
    snprintf(text, sizeof text, "%s: there is no room for %s on device %d, since %s; %s",
             job->coder.name, asked, device, vgpu_verdict_text(verdict),
             verdict == VGPU_VERDICT_NO_SWAP
                 ? "free some, or ask the host's operator about `swap`"
                 : "free some, or try again when other programs are idle");
    job->was_refused = true;
    vgpu_job_explain(job, text);
    return CUDA_ERROR_OUT_OF_MEMORY;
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
    AWAIT_EXITING_WORKERS,
    AWAIT_FREES,
    GIVE_UP,
};

CUresult vgpu_quota_make_room(struct vgpu_job *job, CUdevice device, uint64_t bytes,
                              unsigned *tries)
{
    uint64_t wanted = vgpu_ledger_take_wanted(job->session, device);
    struct vgpu_answer answer =
        wanted ? vgpu_grant_ask(job, device, wanted) : (struct vgpu_answer){0};
    if (wanted && (answer.place || !answer.verdict)) {
        vgpu_context_restore(job);
        job->was_refused = answer.place;
        return answer.place ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
    }
    enum remedy remedy = bytes > vgpu_ledger_limit(job->session, device) ? GIVE_UP : (*tries)++;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    if (remedy == AWAIT_EXITING_WORKERS) {
        await_exiting_workers(job);
    } else if (device != VGPU_ON_HOST) {
        if (remedy == AWAIT_FREES)
            vgpu_pending_frees_await(job);
        vgpu_pools_trim(job->session, device);
        vgpu_graph_memory_trim(job, device);
        vgpu_quota_refresh(job);
        vgpu_quota_read_meter(job);
    }
    vgpu_context_restore(job);
    if (remedy != GIVE_UP)
        return CUDA_SUCCESS;
    return wanted ? refuse_room(job, device, bytes, answer.verdict)
                  : vgpu_quota_refuse(job, device, bytes);
}

static CUresult raise_to(struct vgpu_job *job, struct vgpu_charge *charge, uint64_t bytes)
{
    for (unsigned tries = 0; !vgpu_charge_try(job->session, charge, bytes);)
        VGPU_CUDA_TRY(vgpu_quota_make_room(job, charge->device, bytes, &tries));
    return CUDA_SUCCESS;
}

CUresult vgpu_charge_open(struct vgpu_job *job, CUdevice device, uint64_t bytes,
                          struct vgpu_charge **out)
{
    if (device == VGPU_ON_HOST)
        VGPU_CUDA_TRY(vgpu_quota_expect_ram(job, bytes));
    struct vgpu_charge *charge = vgpu_charge_create(device);
    CUresult result = charge ? raise_to(job, charge, bytes) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS)
        free(charge);
    *out = result == CUDA_SUCCESS ? charge : NULL;
    return result;
}

static struct vgpu_window mapping_around(struct vgpu_window span)
{
    struct vgpu_window whole = {0};
    CUpointer_attribute keys[] = {CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
                                  CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
    void *values[] = {&whole.base, &whole.size};
    vgpu_driver.cuPointerGetAttributes(VGPU_COUNT(keys), keys, values, span.base);
    return vgpu_window_holds(whole, span.base, span.size) ? whole : span;
}

CUresult vgpu_charge_place(struct vgpu_job *job, struct vgpu_window span,
                           struct vgpu_charge **charge)
{
    struct vgpu_window block = mapping_around(span);
    *charge = vgpu_charge_merge(job->session, *charge, block);
    uint64_t bytes = vgpu_bytes_rounded(block.size, VGPU_CHARGE_UNIT);
    vgpu_charge_set(job->session, *charge, VGPU_MIN(bytes, (*charge)->bytes));
    return raise_to(job, *charge, bytes);
}

CUresult vgpu_handle_charge(struct vgpu_job *job, CUresult result, enum vgpu_kind kind,
                            const void *real, struct vgpu_charge *charge)
{
    struct vgpu_handle *handle =
        result ? NULL : vgpu_handle_find(job, vgpu_pack_handle(&job->coder, kind, real));
    if (handle && !handle->charge)
        handle->charge = vgpu_charge_share(charge);
    vgpu_charge_drop(job->session, charge);
    return result || handle ? result : CUDA_ERROR_OUT_OF_MEMORY;
}

void vgpu_handle_refund(struct vgpu_session *session, const struct vgpu_handle *handle)
{
    /* A client that reuses its context's id loses the handle, and the driver keeps the memory. */
    if (handle->base.context && !vgpu_objects_find(&session->objects, handle->base.context))
        vgpu_kept_add(&session->ledger->for_good, handle->charge);
    vgpu_charge_drop(session, handle->charge);
}
