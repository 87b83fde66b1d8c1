/* Allocating and freeing pinned memory, which also backs the client's registered memory. */
#include "host/worker/memory/pinned.h"
#include "host/worker/core/context.h"
#include "host/worker/core/host_pages.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/memory/write_back.h"
#include "host/worker/quota/quota.h"
#include "proto/worker_bodies.h"

typedef CUresult create_fn(struct vgpu_session *session, struct vgpu_allocation *made);

static CUresult record(struct vgpu_job *job, const struct vgpu_allocation *made)
{
    CUresult result = vgpu_memory_track(job->session, *made);
    if (result != CUDA_SUCCESS) {
        VGPU_AWAY(job, vgpu_pinned_unregister(made));
        vgpu_pinned_unmap(job->session, made);
    }
    return result;
}

static CUresult allocate(struct vgpu_job *job, create_fn *create, struct vgpu_allocation *made)
{
    made->kind = VGPU_PINNED;
    VGPU_CUDA_TRY(vgpu_charge_open(job, VGPU_ON_HOST, vgpu_whole_pages(made->range.span.size),
                                   &made->charge));
    CUresult result = VGPU_AWAY(job, create(job->session, made));
    made->context = vgpu_job_home(job);
    if (result == CUDA_SUCCESS)
        result = record(job, made);
    if (result != CUDA_SUCCESS)
        vgpu_charge_drop(job->session, made->charge);
    return result;
}

CUresult vgpu_serve_cuMemHostAlloc(struct vgpu_job *job, void **pp, size_t bytesize,
                                   unsigned int Flags)
{
    const unsigned known =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    if (!pp || (Flags & ~known))
        return CUDA_ERROR_INVALID_VALUE;
    if (!bytesize)
        return VGPU_AWAY(job, vgpu_driver.cuMemHostAlloc(pp, 0, Flags));
    struct vgpu_allocation made = {.range.span.size = bytesize};
    VGPU_CUDA_TRY(allocate(job, vgpu_pinned_create_shared, &made));
    *pp = (void *)(uintptr_t)made.range.span.base;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuTwinAllocate(struct vgpu_job *job, CUdeviceptr *address, size_t size,
                                     int isMapped)
{
    if (!address || !size)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_allocation made = {.range.span.size = size, .is_copy_only = !isMapped};
    VGPU_CUDA_TRY(allocate(job, vgpu_pinned_create_twin, &made));
    *address = made.range.span.base;
    return CUDA_SUCCESS;
}

/* `original` is the client's registered memory, if it is for that. Until `made` is tracked, nothing
 * would keep a second call from mapping over it, so only one at a time names its address. */
static CUresult pin(struct vgpu_job *job, struct vgpu_allocation *made, struct vgpu_window original)
{
    struct vgpu_session *session = job->session;
    bool is_named = made->range.span.base && !session->memory->is_pinning &&
                    vgpu_pinned_reserve(session, made) == CUDA_SUCCESS;
    if (!is_named)
        VGPU_CUDA_TRY(original.size ? vgpu_pinned_reserve_anywhere(made)
                                    : CUDA_ERROR_INVALID_VALUE);
    made->is_in_place &= is_named;
    CUresult result =
        made->is_copy_only ? vgpu_pinned_map_alias(made) : vgpu_pinned_map_shared(session, made);
    if (result == CUDA_SUCCESS && original.size)
        result = vgpu_pinned_join_neighbours(session, made, original);
    session->memory->is_pinning |= is_named;
    if (result == CUDA_SUCCESS)
        result = VGPU_AWAY(job, vgpu_pinned_register(made));
    if (result == CUDA_SUCCESS)
        result = record(job, made);
    else
        vgpu_pinned_unmap(session, made);
    session->memory->is_pinning &= !is_named;
    return result;
}

static CUresult charge_and_pin(struct vgpu_job *job, struct vgpu_allocation *made,
                               struct vgpu_window original)
{
    struct vgpu_window span = made->range.span;
    if (!span.size || span.size > INT64_MAX || span.base > INT64_MAX ||
        span.base != vgpu_whole_pages(span.base))
        return CUDA_ERROR_INVALID_VALUE;
    made->kind = VGPU_PINNED;
    VGPU_CUDA_TRY(vgpu_charge_open(job, VGPU_ON_HOST, vgpu_whole_pages(span.size), &made->charge));
    CUresult result = pin(job, made, original);
    if (result != CUDA_SUCCESS)
        vgpu_charge_drop(job->session, made->charge);
    return result;
}

CUresult vgpu_serve_vgpuPinAt(struct vgpu_job *job, uint64_t context, CUdeviceptr address,
                              size_t size)
{
    struct vgpu_context *entered;
    VGPU_CUDA_TRY(vgpu_context_enter(job, context, &entered));
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    struct vgpu_allocation made = {
        .range.span = {address, size}, .context = context, .is_copy_only = true};
    return charge_and_pin(job, &made, (struct vgpu_window){0});
}

/* Offsets that could be addresses are for pinned memory, which must start out as zeros. */
CUresult vgpu_serve_vgpuShareAt(struct vgpu_job *job, CUdeviceptr address, size_t size,
                                uint64_t offset)
{
    struct vgpu_allocation made = {.range.span = {address, size},
                                   .context = vgpu_job_home(job),
                                   .is_in_place = true,
                                   .offset = offset};
    bool is_allowed = job->session->channel.transport->shared_memory >= 0 &&
                      vgpu_window_holds(VGPU_SHARED_OFFSETS, offset, size) &&
                      vgpu_pinned_were_cleared(job->session);
    return is_allowed ? charge_and_pin(job, &made, (struct vgpu_window){0})
                      : CUDA_ERROR_INVALID_VALUE;
}

CUresult vgpu_serve_vgpuTwinRegister(struct vgpu_job *job, CUdeviceptr *address,
                                     CUdeviceptr original, size_t size, int inPlace)
{
    if (!address || !size || size > INT64_MAX || original > INT64_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    size_t skew = original % vgpu_whole_pages(1);
    struct vgpu_allocation made = {.range.span = {inPlace ? original - skew : 0, skew + size},
                                   .context = vgpu_job_home(job),
                                   .is_in_place = inPlace,
                                   .is_copy_only = true};
    VGPU_CUDA_TRY(charge_and_pin(job, &made, (struct vgpu_window){original, size}));
    *address = made.range.span.base + skew;
    return CUDA_SUCCESS;
}

static struct vgpu_allocation *find_start(struct vgpu_session *session, const void *pages)
{
    struct vgpu_allocation *found = vgpu_memory_find_twin(session, (uintptr_t)pages, 1);
    return found && found->kind == VGPU_PINNED && found->range.span.base == (uintptr_t)pages ? found
                                                                                             : NULL;
}

/* The queue is kept, and a free that began earlier is refused, so that the address can't come to be
 * something else's while the driver registers it. */
CUresult vgpu_serve_vgpuTwinMap(struct vgpu_job *job, CUdeviceptr address)
{
    struct vgpu_session *session = job->session;
    struct vgpu_allocation *twin = vgpu_memory_find_twin(session, address, 1);
    struct vgpu_context *context;
    if (!twin || !twin->is_copy_only || twin->is_dying)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_window span = twin->range.span;
    VGPU_CUDA_TRY(vgpu_context_enter(job, twin->context, &context));
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    if (!vgpu_pinned_expose(twin))
        return CUDA_ERROR_OUT_OF_MEMORY;
    twin->is_being_mapped = true;
    CUresult result =
        VGPU_UNLOCKED(job, vgpu_host_pages_register((void *)(uintptr_t)span.base, span.size));
    twin = vgpu_memory_find_twin(session, address, 1);
    if (!twin || !twin->is_being_mapped)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    twin->is_being_mapped = false;
    pthread_mutex_lock(&session->memory->twin_lock);
    twin->is_copy_only = result != CUDA_SUCCESS;
    pthread_mutex_unlock(&session->memory->twin_lock);
    return result;
}

/* The driver's own free waits for work that may use the pages, and unregistering need not. So this
 * frees something of the driver's. To synchronize the context would ruin any capture in it, but a
 * program that has run out of pinned memory must be able to free some. */
static CUresult wait_as_a_free_does(void)
{
    void *page;
    CUresult result = vgpu_driver.cuMemHostAlloc(&page, 1, CU_MEMHOSTALLOC_PORTABLE);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return vgpu_driver.cuCtxSynchronize();
    return result ? result : vgpu_driver.cuMemFreeHost(page);
}

CUresult vgpu_serve_cuMemFreeHost(struct vgpu_job *job, void *p)
{
    struct vgpu_session *session = job->session;
    struct vgpu_allocation *allocation = find_start(session, p), going = {0};
    if (!allocation)
        return p ? CUDA_ERROR_INVALID_VALUE : VGPU_AWAY(job, vgpu_driver.cuMemFreeHost(NULL));
    vgpu_context_bind(job, allocation->context);
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    VGPU_CUDA_TRY(VGPU_AWAY(job, wait_as_a_free_does()));
    vgpu_job_set_capture_mode(job, job->lane->capture_mode);
    vgpu_write_back_all(job);
    allocation = find_start(session, p);
    if (allocation && !allocation->is_being_mapped)
        going = vgpu_memory_take_out(session, allocation);
    if (!going.range.span.size)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_context_bind(job, going.context);
    CUresult result = VGPU_AWAY(job, vgpu_pinned_unregister(&going));
    if (result == CUDA_SUCCESS)
        vgpu_pinned_unmap(session, &going);
    return vgpu_memory_end_free(session, &going, result);
}
