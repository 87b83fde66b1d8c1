/* Memory pools, and stream-ordered allocation from them. */
#include "host/worker/api/virtual.h"
#include "host/worker/core/context.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/memory/zero.h"
#include "host/worker/quota/graph_memory.h"
#include "host/worker/quota/pending_free.h"
#include "host/worker/quota/pool_charge.h"
#include "host/worker/quota/quota.h"
#include "proto/worker_bodies.h"

static CUresult add_own(struct vgpu_job *job, CUmemoryPool real, CUdevice device)
{
    struct vgpu_charge *charge;
    VGPU_CUDA_TRY(vgpu_charge_open(job, device, 0, &charge));
    return vgpu_pool_add(job->session, real, charge, false);
}

CUresult vgpu_serve_cuMemPoolCreate(struct vgpu_job *job, CUmemoryPool *pool,
                                    const CUmemPoolProps *poolProps)
{
    if (poolProps)
        VGPU_CUDA_TRY(vgpu_check_on_device(&poolProps->location, poolProps->allocType));
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuMemPoolCreate(pool, poolProps)));
    return pool && poolProps ? add_own(job, *pool, poolProps->location.id) : CUDA_SUCCESS;
}

CUresult vgpu_serve_cuMemPoolDestroy(struct vgpu_job *job, CUmemoryPool pool)
{
    struct vgpu_pool *known = vgpu_pool_find(job->session, pool);
    if (known)
        known->real = NULL;
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuMemPoolDestroy(pool));
    if (known && result == CUDA_SUCCESS)
        vgpu_pool_give_back(job->session, known, 0);
    else if (known)
        known->real = pool;
    vgpu_pending_frees_refresh(job);
    return result;
}

struct request {
    struct vgpu_pool *pool;
    CUmemoryPool real;
    bool names_pool;
    size_t size;
    CUstream stream;
};

static CUresult ask_driver(struct vgpu_job *job, const struct request *request, CUdeviceptr *out)
{
    return VGPU_AWAY(job, request->names_pool
                              ? vgpu_driver.cuMemAllocFromPoolAsync(out, request->size,
                                                                    request->real, request->stream)
                              : vgpu_driver.cuMemAllocAsync(out, request->size, request->stream));
}

static void undo(struct vgpu_job *job, const struct request *request, CUdeviceptr address)
{
    vgpu_context_restore(job);
    VGPU_AWAY(job, vgpu_driver.cuMemFreeAsync(address, request->stream));
    vgpu_pending_frees_add(job, request->stream, request->pool->charge);
    vgpu_charge_set(job->session, request->pool->charge, vgpu_pool_bytes(request->pool));
}

/* Whether the driver will reuse memory or reserve more is known only afterwards. Unless this sets
 * `*fits`, the quota stood in the way. If all goes well, the pool's `live` has the new bytes. */
static CUresult try_allocate(struct vgpu_job *job, const struct request *request, CUdeviceptr *out,
                             bool *fits)
{
    struct vgpu_session *session = job->session;
    struct vgpu_pool *pool = request->pool;
    *fits = !vgpu_ledger_is_over_limit(session, pool->charge->device) &&
            vgpu_charge_try(session, pool->charge, vgpu_bytes_sum(pool->live, request->size));
    if (!*fits)
        return CUDA_ERROR_OUT_OF_MEMORY;
    pool->live += request->size;
    CUresult result = ask_driver(job, request, out);
    if (result == CUDA_SUCCESS) {
        struct vgpu_allocation made = {.range.span = {*out, request->size}, .pool = pool};
        uint64_t bytes;
        result = vgpu_pool_measure(pool, &bytes);
        if (result == CUDA_SUCCESS && !(*fits = vgpu_charge_try(session, pool->charge, bytes)))
            result = CUDA_ERROR_OUT_OF_MEMORY;
        if (result == CUDA_SUCCESS)
            result = vgpu_zero_pooled(job, request->real, pool->charge->device, made.range.span,
                                      request->stream);
        if (result == CUDA_SUCCESS)
            result = vgpu_memory_track(session, made);
        if (result == CUDA_SUCCESS)
            return CUDA_SUCCESS;
        undo(job, request, *out);
    }
    pool->live -= request->size;
    vgpu_pool_refresh(session, pool);
    return result;
}

/* The legacy stream during another's capture is left for the program's own call to meet, since that
 * ends the capture too. */
static CUresult ask_if_captured(CUstream stream, bool *is_captured)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = vgpu_driver.cuStreamIsCapturing(stream, &capture);
    *is_captured = result == CUDA_SUCCESS && capture != CU_STREAM_CAPTURE_STATUS_NONE;
    return result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ? CUDA_SUCCESS : result;
}

static CUresult allocate(struct vgpu_job *job, struct request request, CUdeviceptr *out)
{
    struct vgpu_pool *pool = request.pool = vgpu_pool_find(job->session, request.real);
    if (!pool || pool->is_imported)
        return CUDA_ERROR_INVALID_VALUE;
    if (!request.size)
        return ask_driver(job, &request, out);
    CUdevice device = pool->charge->device;
    bool is_captured;
    VGPU_CUDA_TRY(ask_if_captured(request.stream, &is_captured));
    if (is_captured) {
        VGPU_CUDA_TRY(vgpu_graph_memory_expect(job, device, request.size));
        VGPU_CUDA_TRY(ask_driver(job, &request, out));
        return vgpu_memory_track_of_graph(job, *out, request.size);
    }
    pool->users++;
    CUresult result = CUDA_SUCCESS;
    bool fits = false;
    for (unsigned tries = 0; !fits && result == CUDA_SUCCESS;) {
        result = try_allocate(job, &request, out, &fits);
        if (!fits)
            result = vgpu_quota_make_room(job, device, request.size, &tries);
    }
    if (result != CUDA_SUCCESS)
        vgpu_pool_give_back(job->session, pool, 0);
    return result;
}

CUresult vgpu_serve_cuMemAllocAsync(struct vgpu_job *job, CUdeviceptr *dptr, size_t bytesize,
                                    CUstream hStream)
{
    if (!dptr)
        return CUDA_ERROR_INVALID_VALUE;
    CUdevice device;
    CUmemoryPool real;
    VGPU_CUDA_TRY(vgpu_context_device(job, job->stream_context, &device));
    VGPU_CUDA_TRY(vgpu_driver.cuDeviceGetMemPool(&real, device));
    if (!vgpu_pool_find(job->session, real))
        VGPU_CUDA_TRY(add_own(job, real, device));
    return allocate(job, (struct request){NULL, real, false, bytesize, hStream}, dptr);
}

CUresult vgpu_serve_cuMemAllocFromPoolAsync(struct vgpu_job *job, CUdeviceptr *dptr,
                                            size_t bytesize, CUmemoryPool pool, CUstream hStream)
{
    if (!dptr)
        return CUDA_ERROR_INVALID_VALUE;
    /* A device's own pool gets its record when it is first used. */
    for (CUdevice device = 0;
         !vgpu_pool_find(job->session, pool) && (size_t)device < job->session->tenancy.device_count;
         device++) {
        CUmemoryPool own;
        CUresult found = vgpu_driver.cuDeviceGetDefaultMemPool(&own, device);
        if (found == CUDA_ERROR_NOT_SUPPORTED)
            continue;
        VGPU_CUDA_TRY(found);
        if (own == pool)
            VGPU_CUDA_TRY(add_own(job, pool, device));
    }
    return allocate(job, (struct request){NULL, pool, true, bytesize, hStream}, dptr);
}

CUresult vgpu_serve_cuMemFreeAsync(struct vgpu_job *job, CUdeviceptr dptr, CUstream hStream)
{
    if (vgpu_memory_find_twin(job->session, dptr, 1))
        return CUDA_ERROR_INVALID_VALUE;
    /* A captured free only adds a node, and other nodes may still name the memory. */
    bool is_captured;
    VGPU_CUDA_TRY(ask_if_captured(hStream, &is_captured));
    struct vgpu_allocation going = {0};
    if (!is_captured)
        going = vgpu_memory_begin_free(job->session, dptr);
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuMemFreeAsync(dptr, hStream));
    if (result == CUDA_SUCCESS)
        vgpu_pending_frees_add(job, hStream, going.pool ? going.pool->charge : going.charge);
    return vgpu_memory_end_free(job->session, &going, result);
}

/* Every attribute's value fits in a word, and one that is shorter is its low half. */

CUresult vgpu_serve_cuMemPoolGetAttribute(struct vgpu_job *job, CUmemoryPool pool,
                                          CUmemPool_attribute attr, uint64_t *setting)
{
    return VGPU_AWAY(job, vgpu_driver.cuMemPoolGetAttribute(pool, attr, setting));
}

CUresult vgpu_serve_cuMemPoolSetAttribute(struct vgpu_job *job, CUmemoryPool pool,
                                          CUmemPool_attribute attr, uint64_t setting)
{
    return VGPU_AWAY(job, vgpu_driver.cuMemPoolSetAttribute(pool, attr, &setting));
}
