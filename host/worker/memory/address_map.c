#include "host/worker/memory/address_map.h"

#include <stdlib.h>

#include "host/worker/api/ipc.h"
#include "host/worker/api/pool.h"
#include "host/worker/core/context.h"
#include "host/worker/core/host_pages.h"
#include "host/worker/memory/pinned.h"
#include "host/worker/memory/zero.h"
#include "host/worker/multihost/transfer_slot.h"
#include "host/worker/quota/quota.h"
#include "proto/worker_bodies.h"

static struct vgpu_allocation *find(struct vgpu_session *session, CUdeviceptr address)
{
    return vgpu_ranges_find(&session->memory, (struct vgpu_window){address, 1});
}

/* The driver knows these as it knows the program's own allocations. */
static bool is_staging(const struct vgpu_session *session, CUdeviceptr base)
{
    const struct vgpu_context *context;
    LIST_FOREACH (context, &session->contexts, link) {
        if (base && base == (uintptr_t)context->pages)
            return true;
    }
    return vgpu_transfer_slots_own(session, base);
}

bool vgpu_owns(struct vgpu_job *job, CUdeviceptr address, size_t size)
{
    if (!size)
        return true;
    const struct vgpu_allocation *allocation = find(job->session, address);
    CUdeviceptr base = allocation ? allocation->range.span.base : 0;
    size_t length = allocation ? allocation->range.span.size : 0;
    CUresult result = CUDA_SUCCESS;
    if (!allocation)
        result = vgpu_driver.cuMemGetAddressRange(&base, &length, address);
    if (result == CUDA_ERROR_NOT_FOUND || (!allocation && is_staging(job->session, base)) ||
        (!result && !vgpu_window_holds((struct vgpu_window){base, length}, address, size)))
        result = CUDA_ERROR_INVALID_VALUE;
    vgpu_coder_fail(&job->coder, result);
    return result == CUDA_SUCCESS;
}

bool vgpu_owns_rows(struct vgpu_job *job, CUdeviceptr address, size_t pitch, size_t element_size,
                    size_t width, size_t height)
{
    uint64_t row, extent = 0;
    bool fits = !__builtin_mul_overflow(width, element_size, &row) &&
                vgpu_rows_extent(pitch, row, height, &extent);
    return vgpu_coder_expect(&job->coder, fits) && vgpu_owns(job, address, extent);
}

bool vgpu_owns_each(struct vgpu_job *job, const CUdeviceptr *addresses, const size_t *sizes,
                    size_t count)
{
    for (size_t i = 0; addresses && sizes && i < count; i++) {
        if (!vgpu_owns(job, addresses[i], sizes[i]))
            return false;
    }
    return true;
}

CUdeviceptr vgpu_memory_start(struct vgpu_session *session, CUdeviceptr address)
{
    const struct vgpu_allocation *allocation = find(session, address);
    return allocation ? allocation->range.span.base : address;
}

struct vgpu_allocation *vgpu_memory_find_twin(struct vgpu_session *session, CUdeviceptr address,
                                              size_t size)
{
    struct vgpu_allocation *allocation = find(session, address);
    bool holds = allocation &&
                 (allocation->kind == VGPU_PINNED || allocation->kind == VGPU_MANAGED) &&
                 vgpu_window_holds(allocation->range.span, address, size);
    return holds ? allocation : NULL;
}

struct vgpu_charge *vgpu_memory_charge(struct vgpu_session *session, CUdeviceptr address)
{
    const struct vgpu_allocation *allocation = find(session, address);
    return !allocation ? NULL : allocation->pool ? allocation->pool->charge : allocation->charge;
}

static void release(struct vgpu_session *session, const struct vgpu_allocation *gone)
{
    if (gone->pool)
        vgpu_pool_give_back(session, gone->pool, gone->range.span.size);
    vgpu_charge_drop(session, gone->charge);
    free(gone->shadow);
}

struct vgpu_allocation vgpu_memory_take_out(struct vgpu_session *session,
                                            struct vgpu_allocation *allocation)
{
    pthread_mutex_lock(&session->twin_lock);
    struct vgpu_allocation going = *allocation;
    vgpu_ranges_remove(&session->memory, &allocation->range);
    if (going.shadow) {
        LIST_REMOVE(allocation, tracked);
        session->tracked_removals++;
    }
    pthread_mutex_unlock(&session->twin_lock);
    vgpu_ipc_exports_forget(session, going.range.span.base);
    free(allocation);
    return going;
}

void vgpu_memory_untrack(struct vgpu_session *session, struct vgpu_allocation *allocation)
{
    struct vgpu_allocation gone = vgpu_memory_take_out(session, allocation);
    release(session, &gone);
}

CUresult vgpu_memory_track(struct vgpu_session *session, struct vgpu_allocation made)
{
    /* What the driver gives out again it has freed, though the freeing thread is not back yet. */
    struct vgpu_allocation *allocation;
    while ((allocation = vgpu_ranges_find(&session->memory, made.range.span)))
        vgpu_memory_untrack(session, allocation);
    allocation = malloc(sizeof *allocation);
    if (!allocation)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *allocation = made;
    pthread_mutex_lock(&session->twin_lock);
    bool is_listed = vgpu_ranges_insert(&session->memory, &allocation->range) == VGPU_OK;
    if (is_listed && made.shadow) {
        allocation->place_in_line = ++session->tracked_serial;
        LIST_INSERT_HEAD(&session->tracked, allocation, tracked);
    }
    pthread_mutex_unlock(&session->twin_lock);
    if (!is_listed)
        free(allocation);
    return is_listed ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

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
    /* Managed memory is always zeroed, so that the client's copy need not be sent. */
    vgpu_job_leave(job);
    memset((void *)(uintptr_t)span.base, 0, span.size);
    vgpu_job_return(job);
    return CUDA_SUCCESS;
}

static CUresult free_in_driver(CUdeviceptr address, const struct vgpu_allocation *allocation)
{
    VGPU_CUDA_TRY(vgpu_driver.cuMemFree(address - allocation->skew));
    if (allocation->passed_over)
        vgpu_driver.cuMemFree(allocation->passed_over);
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
    made->passed_over = first; /* to free it now would wait for the device */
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

/* The driver wants the start and the length of the whole of its own allocation. */
CUresult vgpu_serve_cuStreamAttachMemAsync(struct vgpu_job *job, CUstream hStream, CUdeviceptr dptr,
                                           size_t length, unsigned int flags)
{
    const struct vgpu_allocation *whole = find(job->session, dptr);
    if (whole && whole->kind == VGPU_MANAGED && whole->range.span.base == dptr &&
        (!length || length == whole->range.span.size)) {
        dptr -= whole->skew;
        length = 0;
    }
    return VGPU_AWAY(job, vgpu_driver.cuStreamAttachMemAsync(hStream, dptr, length, flags));
}

CUresult vgpu_memory_track_of_graph(struct vgpu_job *job, CUdeviceptr address, size_t size)
{
    struct vgpu_allocation made = {.range.span = {address, size}};
    return size ? vgpu_memory_track(job->session, made) : CUDA_SUCCESS;
}

CUresult vgpu_memory_track_variable(struct vgpu_job *job, CUdeviceptr address, size_t size)
{
    unsigned is_managed = false;
    /* Not vgpu_owns, which needs a context: the runtime asks for these before it has one. */
    struct vgpu_window whole = {0};
    CUpointer_attribute keys[] = {CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                  CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                  CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {&is_managed, &whole.base, &whole.size};
    VGPU_CUDA_TRY(vgpu_driver.cuPointerGetAttributes(VGPU_COUNT(keys), keys, values, address));
    struct vgpu_allocation made = {
        .range.span = {address, size}, .kind = VGPU_MANAGED, .context = vgpu_job_home(job)};
    if (!is_managed || vgpu_ranges_find(&job->session->memory, made.range.span) ||
        !vgpu_window_holds(whole, address, size))
        return CUDA_ERROR_INVALID_VALUE;
    return vgpu_memory_track(job->session, made);
}

struct vgpu_allocation vgpu_memory_begin_free(struct vgpu_session *session, CUdeviceptr address)
{
    struct vgpu_allocation *allocation = find(session, address), going = {0};
    if (allocation && allocation->range.span.base == address && allocation->kind != VGPU_PINNED)
        going = vgpu_memory_take_out(session, allocation);
    return going;
}

CUresult vgpu_memory_end_free(struct vgpu_session *session, const struct vgpu_allocation *going,
                              CUresult result)
{
    if (result == CUDA_SUCCESS || !going->range.span.size ||
        vgpu_memory_track(session, *going) != CUDA_SUCCESS)
        release(session, going);
    return result;
}

CUresult vgpu_serve_cuMemFree(struct vgpu_job *job, CUdeviceptr dptr)
{
    struct vgpu_allocation going = vgpu_memory_begin_free(job->session, dptr);
    return vgpu_memory_end_free(job->session, &going, VGPU_AWAY(job, free_in_driver(dptr, &going)));
}

void vgpu_memory_set_dying(struct vgpu_session *session, uint64_t context, bool is_dying)
{
    struct vgpu_range *range;
    pthread_mutex_lock(&session->twin_lock);
    LIST_FOREACH (range, &session->memory.all, link) {
        struct vgpu_allocation *allocation = (struct vgpu_allocation *)range;
        if (context && allocation->context == context)
            allocation->is_dying = is_dying;
    }
    pthread_mutex_unlock(&session->twin_lock);
}

void vgpu_memory_forget_context(struct vgpu_session *session, uint64_t context)
{
    for (struct vgpu_range *range = LIST_FIRST(&session->memory.all), *next; range; range = next) {
        struct vgpu_allocation *allocation = (struct vgpu_allocation *)range;
        next = LIST_NEXT(range, link);
        if (allocation->context != context)
            continue;
        struct vgpu_allocation gone = vgpu_memory_take_out(session, allocation);
        if (gone.kind == VGPU_PINNED)
            vgpu_pinned_unmap(session, gone.range.span);
        release(session, &gone);
    }
}
