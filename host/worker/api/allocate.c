/* Allocating and freeing device and managed memory. pool.c has the stream-ordered calls. */
#include "host/worker/core/context.h"
#include "host/worker/core/host_pages.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/memory/zero.h"
#include "host/worker/quota/grant.h"
#include "host/worker/quota/quota.h"
#include "proto/worker_bodies.h"

static CUresult open_charge(struct vgpu_job *job, uint64_t bytes, struct vgpu_charge **out)
{
    CUdevice device;
    VGPU_CUDA_TRY(vgpu_context_device(job, job->context, &device));
    return vgpu_charge_open(job, device, vgpu_bytes_rounded(bytes, VGPU_CHARGE_UNIT), out);
}

static CUresult prepare(struct vgpu_job *job, struct vgpu_allocation *made)
{
    struct vgpu_window span = made->range.span;
    if (made->kind == VGPU_ON_DEVICE) {
        VGPU_CUDA_TRY(vgpu_charge_place(job, span, &made->charge));
        return vgpu_zero_range(job, made->charge->device, span);
    }
    span.size = vgpu_whole_pages(span.size);
    return vgpu_zero_managed(job, made->charge->device, span);
}

static CUresult free_in_driver(CUdeviceptr address, const struct vgpu_allocation *allocation)
{
    VGPU_CUDA_TRY(vgpu_driver.cuMemFree(address - allocation->skew));
    if (allocation->unaligned)
        vgpu_driver.cuMemFree(allocation->unaligned);
    return CUDA_SUCCESS;
}

/* After the driver's call, whose result this is. Takes over the charge. */
static CUresult finish(struct vgpu_job *job, CUresult result, struct vgpu_allocation made)
{
    struct vgpu_window span = made.range.span;
    made.context = vgpu_job_home(job);
    if (result == CUDA_SUCCESS && span.size) {
        result = prepare(job, &made);
        if (result == CUDA_SUCCESS)
            result = vgpu_memory_track(job->session, made);
        if (result == CUDA_SUCCESS)
            return CUDA_SUCCESS;
        VGPU_AWAY(job, free_in_driver(span.base, &made));
    }
    vgpu_charge_drop(job->session, made.charge);
    return result;
}

CUresult vgpu_serve_cuMemAlloc(struct vgpu_job *job, CUdeviceptr *dptr, size_t bytesize)
{
    if (!dptr)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_charge *charge;
    VGPU_CUDA_TRY(open_charge(job, bytesize, &charge));
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuMemAlloc(dptr, bytesize));
    return finish(job, result,
                  (struct vgpu_allocation){.range.span = {*dptr, bytesize}, .charge = charge});
}

CUresult vgpu_serve_cuMemAllocPitch(struct vgpu_job *job, CUdeviceptr *dptr, size_t *pPitch,
                                    size_t WidthInBytes, size_t Height,
                                    unsigned int ElementSizeBytes)
{
    if (!dptr || !pPitch)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_charge *charge;
    uint64_t likely_pitch = vgpu_bytes_rounded(WidthInBytes, VGPU_CHARGE_UNIT);
    VGPU_CUDA_TRY(open_charge(job, vgpu_bytes_product(likely_pitch, Height), &charge));
    CUresult result = VGPU_AWAY(
        job, vgpu_driver.cuMemAllocPitch(dptr, pPitch, WidthInBytes, Height, ElementSizeBytes));
    return finish(
        job, result,
        (struct vgpu_allocation){.range.span = {*dptr, *pPitch * Height}, .charge = charge});
}

/* A driver may pack small allocations into one page, but the client maps, watches and shares with
 * other hosts whole pages. So each gets pages of its own. */
static CUresult allocate_managed(CUdeviceptr *address, struct vgpu_allocation *made, size_t size,
                                 unsigned flags)
{
    CUdeviceptr first;
    VGPU_CUDA_TRY(vgpu_driver.cuMemAllocManaged(&first, vgpu_whole_pages(size), flags));
    *address = first;
    if (first == vgpu_whole_pages(first))
        return CUDA_SUCCESS;
    CUresult result =
        vgpu_driver.cuMemAllocManaged(address, vgpu_whole_pages(size) + vgpu_whole_pages(1), flags);
    if (result != CUDA_SUCCESS) {
        vgpu_driver.cuMemFree(first);
        return result;
    }
    made->unaligned = first; /* to free it now would wait for the device */
    made->skew = vgpu_whole_pages(*address) - *address;
    *address += made->skew;
    return CUDA_SUCCESS;
}

/* All of it counts against the device, since all of it may move there. */
CUresult vgpu_serve_cuMemAllocManaged(struct vgpu_job *job, CUdeviceptr *dptr, size_t bytesize,
                                      unsigned int flags)
{
    if (!dptr)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_allocation made = {.kind = VGPU_MANAGED};
    VGPU_CUDA_TRY(open_charge(job, vgpu_whole_pages(bytesize), &made.charge));
    CUresult room = vgpu_quota_expect_ram(job, vgpu_managed_ram(made.charge->bytes));
    if (room != CUDA_SUCCESS)
        return finish(job, room, made);
    vgpu_charge_mark_managed(job->session, made.charge);
    CUresult result = VGPU_AWAY(job, allocate_managed(dptr, &made, bytesize, flags));
    made.range.span = (struct vgpu_window){*dptr, bytesize};
    return finish(job, result, made);
}

CUresult vgpu_serve_cuMemFree(struct vgpu_job *job, CUdeviceptr dptr)
{
    struct vgpu_allocation going = vgpu_memory_begin_free(job->session, dptr);
    return vgpu_memory_end_free(job->session, &going, VGPU_AWAY(job, free_in_driver(dptr, &going)));
}

CUresult vgpu_serve_vgpuFreeEarly(struct vgpu_job *job, CUdeviceptr address)
{
    return vgpu_serve_cuMemFree(job, address);
}

static CUresult measure_device(struct vgpu_job *job, CUdevice *device, size_t *free, size_t *total)
{
    if (job->session->is_driver_locked) {
        const struct vgpu_context *context = vgpu_context_find(job, job->context);
        if (!context)
            return CUDA_ERROR_INVALID_CONTEXT;
        *device = context->device;
        if (total)
            *total = job->session->tenancy.devices[*device].size;
        return CUDA_SUCCESS;
    }
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuMemGetInfo(free, total)));
    VGPU_CUDA_TRY(vgpu_context_device(job, job->context, device));
    vgpu_quota_refresh(job);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuMemGetInfo(struct vgpu_job *job, size_t *free, size_t *total)
{
    CUdevice device;
    VGPU_CUDA_TRY(measure_device(job, &device, free, total));
    if (free && job->session->tenancy.seat->room.is_enforced)
        *free = vgpu_grant_available(job, device);
    uint64_t limit = vgpu_ledger_limit(job->session, device),
             held = vgpu_ledger_held(job->session, device);
    if (total)
        *total = VGPU_MIN(*total, limit);
    if (free && limit != VGPU_UNLIMITED)
        *free = VGPU_MIN(*free, limit - VGPU_MIN(held, limit));
    return CUDA_SUCCESS;
}
