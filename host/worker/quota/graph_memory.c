#include "host/worker/quota/graph_memory.h"

#include "host/worker/quota/grant.h"
#include "host/worker/quota/quota.h"

CUresult vgpu_graph_memory_expect(struct vgpu_job *job, CUdevice device, uint64_t bytes)
{
    struct vgpu_ledger *ledger = job->session->ledger;
    if (bytes > vgpu_ledger_limit(job->session, device))
        return vgpu_quota_refuse(job, device, bytes);
    if (device < 0 || (size_t)device >= job->session->tenancy.device_count ||
        ledger->graphs[device])
        return CUDA_SUCCESS;
    ledger->has_graph_memory = true;
    return vgpu_charge_open(job, device, 0, &ledger->graphs[device]);
}

static CUresult ask_reserved(const struct vgpu_charge *charge, uint64_t *bytes)
{
    return vgpu_driver.cuDeviceGetGraphMemAttribute(charge->device,
                                                    CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, bytes);
}

/* What it was, if the driver does not say. */
static uint64_t reserved_for(const struct vgpu_charge *charge)
{
    uint64_t bytes;
    return ask_reserved(charge, &bytes) == CUDA_SUCCESS ? bytes : charge->bytes;
}

/* From `*index` on, which it moves past what it finds. */
static struct vgpu_charge *next_charge(struct vgpu_session *session, size_t *index)
{
    struct vgpu_charge *charge = NULL;
    while (!charge && session->ledger->has_graph_memory && *index < session->tenancy.device_count)
        charge = session->ledger->graphs[(*index)++];
    return charge;
}

/* No call says how much a graph needs, but an upload takes that without running anything. */
CUresult vgpu_graph_memory_admit(struct vgpu_job *job, CUgraphExec executable, CUstream stream)
{
    struct vgpu_session *session = job->session;
    CUstreamCaptureStatus capture;
    if (!session->ledger->has_graph_memory || !vgpu_ledger_has_limit(session))
        return CUDA_SUCCESS;
    CUresult asked = vgpu_driver.cuStreamIsCapturing(stream, &capture);
    if (asked != CUDA_SUCCESS || capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return asked == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ? CUDA_SUCCESS : asked;
    for (unsigned tries = 0;;) {
        vgpu_grant_begin_taking(job);
        CUresult uploaded = VGPU_AWAY(job, vgpu_driver.cuGraphUpload(executable, stream));
        vgpu_grant_end_taking(job);
        VGPU_CUDA_TRY(uploaded);
        struct vgpu_charge *charge;
        uint64_t bytes = 0;
        for (size_t i = 0; (charge = next_charge(session, &i));) {
            VGPU_CUDA_TRY(ask_reserved(charge, &bytes));
            if (!vgpu_charge_try(session, charge, bytes))
                break;
        }
        if (!charge)
            return CUDA_SUCCESS;
        VGPU_CUDA_TRY(vgpu_quota_make_room(job, charge->device, bytes - charge->bytes, &tries));
    }
}

CUresult vgpu_graph_memory_note(struct vgpu_job *job, CUresult result)
{
    struct vgpu_charge *charge;
    for (size_t i = 0; (charge = next_charge(job->session, &i));)
        vgpu_charge_set(job->session, charge, reserved_for(charge));
    return result;
}

void vgpu_graph_memory_trim(struct vgpu_job *job, CUdevice device)
{
    if (device >= 0 && device < VGPU_HOST_DEVICE_MAX && job->session->ledger->graphs[device])
        VGPU_AWAY(job, vgpu_driver.cuDeviceGraphMemTrim(device));
}

/* It never raises a charge, which would let in the graph that has just been refused. */
void vgpu_graph_memory_refresh(struct vgpu_session *session)
{
    struct vgpu_charge *charge;
    for (size_t i = 0; (charge = next_charge(session, &i));) {
        uint64_t bytes = charge->bytes ? reserved_for(charge) : 0;
        vgpu_charge_set(session, charge, VGPU_MIN(bytes, charge->bytes));
    }
}
