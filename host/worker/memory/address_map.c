#include "host/worker/memory/address_map.h"

#include <stdlib.h>

#include "host/worker/core/handles.h"
#include "host/worker/core/host_pages.h"
#include "host/worker/memory/pinned.h"
#include "host/worker/quota/pool_charge.h"

static struct vgpu_allocation *find(struct vgpu_session *session, CUdeviceptr address)
{
    return vgpu_ranges_find(&session->memory->ranges, (struct vgpu_window){address, 1});
}

static bool owns(struct vgpu_job *job, const struct vgpu_allocation *allocation,
                 CUdeviceptr address, size_t size)
{
    if (!size)
        return true;
    CUdeviceptr base = allocation ? allocation->range.span.base : 0;
    size_t length = allocation ? allocation->range.span.size : 0;
    CUresult result = CUDA_SUCCESS;
    if (!allocation)
        result = vgpu_driver.cuMemGetAddressRange(&base, &length, address);
    if (result == CUDA_ERROR_NOT_FOUND || (!allocation && vgpu_host_pages_contain(base)) ||
        (!result && !vgpu_window_holds((struct vgpu_window){base, length}, address, size)))
        result = CUDA_ERROR_INVALID_VALUE;
    vgpu_coder_fail(&job->coder, result);
    return result == CUDA_SUCCESS;
}

bool vgpu_owns(struct vgpu_job *job, CUdeviceptr address, size_t size)
{
    return owns(job, find(job->session, address), address, size);
}

bool vgpu_owns_allocation(struct vgpu_job *job, CUdeviceptr address)
{
    return vgpu_coder_expect(&job->coder, find(job->session, address));
}

bool vgpu_copies(struct vgpu_job *job, CUdeviceptr *address, size_t size)
{
    const struct vgpu_allocation *allocation = find(job->session, *address);
    bool is_owned = owns(job, allocation, *address, size);
    *address = vgpu_copy_address(allocation, *address);
    job->is_download |= !job->has_target && allocation && allocation->is_copy_only;
    job->has_target = true;
    return is_owned;
}

static bool find_extent(struct vgpu_job *job, size_t pitch, size_t element_size, size_t width,
                        size_t height, uint64_t *extent)
{
    uint64_t row;
    return vgpu_coder_expect(&job->coder, !__builtin_mul_overflow(width, element_size, &row) &&
                                              vgpu_rows_extent(pitch, row, height, extent));
}

bool vgpu_copies_rows(struct vgpu_job *job, CUdeviceptr *address, size_t pitch, size_t element_size,
                      size_t width, size_t height)
{
    uint64_t extent = 0;
    return find_extent(job, pitch, element_size, width, height, &extent) &&
           vgpu_copies(job, address, extent);
}

bool vgpu_owns_rows(struct vgpu_job *job, CUdeviceptr address, size_t pitch, size_t element_size,
                    size_t width, size_t height)
{
    uint64_t extent = 0;
    return find_extent(job, pitch, element_size, width, height, &extent) &&
           vgpu_owns(job, address, extent);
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
    free(gone->blocks);
}

struct vgpu_allocation vgpu_memory_take_out(struct vgpu_session *session,
                                            struct vgpu_allocation *allocation)
{
    pthread_mutex_lock(&session->memory->twin_lock);
    struct vgpu_allocation going = *allocation;
    vgpu_ranges_remove(&session->memory->ranges, &allocation->range);
    if (going.shadow) {
        LIST_REMOVE(allocation, tracked);
        session->memory->tracked_removals++;
        session->memory->tracked_bytes -= going.shadowed.size;
    }
    pthread_mutex_unlock(&session->memory->twin_lock);
    session->hooks->allocation_removed(session, going.range.span.base);
    free(allocation);
    return going;
}

void vgpu_memory_untrack(struct vgpu_session *session, struct vgpu_allocation *allocation)
{
    struct vgpu_allocation gone = vgpu_memory_take_out(session, allocation);
    release(session, &gone);
}

void vgpu_memory_list_tracked(struct vgpu_session *session, struct vgpu_allocation *twin)
{
    twin->serial = ++session->memory->tracked_serial;
    session->memory->tracked_bytes += twin->shadowed.size;
    LIST_INSERT_HEAD(&session->memory->tracked, twin, tracked);
}

CUresult vgpu_memory_track(struct vgpu_session *session, struct vgpu_allocation made)
{
    /* What the driver gives out again it has freed, though the freeing thread is not back yet. */
    struct vgpu_allocation *allocation;
    while ((allocation = vgpu_ranges_find(&session->memory->ranges, made.range.span)))
        vgpu_memory_untrack(session, allocation);
    allocation = malloc(sizeof *allocation);
    if (!allocation)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *allocation = made;
    pthread_mutex_lock(&session->memory->twin_lock);
    bool is_listed = vgpu_ranges_insert(&session->memory->ranges, &allocation->range) == VGPU_OK;
    if (is_listed && made.shadow)
        vgpu_memory_list_tracked(session, allocation);
    pthread_mutex_unlock(&session->memory->twin_lock);
    if (!is_listed)
        free(allocation);
    return is_listed ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult vgpu_memory_track_of_graph(struct vgpu_job *job, CUdeviceptr address, size_t size)
{
    struct vgpu_allocation made = {.range.span = {address, size}};
    return size ? vgpu_memory_track(job->session, made) : CUDA_SUCCESS;
}

/* The driver must agree on the owner, or the record could outlive the memory. */
static bool is_variable_of(const struct vgpu_handle *owner, const char *name,
                           struct vgpu_window span)
{
    CUdeviceptr address = 0;
    size_t size = 0;
    if (vgpu_id_is(owner->base.id, VGPU_MODULE))
        vgpu_driver.cuModuleGetGlobal(&address, &size, owner->real, name);
    else if (vgpu_id_is(owner->base.id, VGPU_LIBRARY) &&
             vgpu_driver.cuLibraryGetManaged(&address, &size, owner->real, name) != CUDA_SUCCESS)
        return false;
    return size && address == span.base && size == span.size;
}

CUresult vgpu_memory_track_variable(struct vgpu_job *job, struct vgpu_window span, uint64_t owner,
                                    const char *name)
{
    const struct vgpu_handle *handle = vgpu_handle_find(job, owner);
    if (!handle || handle->doomed || !name || !is_variable_of(handle, name, span))
        return CUDA_ERROR_INVALID_VALUE;
    unsigned is_managed = false;
    CUpointer_attribute key = CU_POINTER_ATTRIBUTE_IS_MANAGED;
    VGPU_CUDA_TRY(vgpu_driver.cuPointerGetAttributes(1, &key, (void *[]){&is_managed}, span.base));
    if (!is_managed || vgpu_ranges_find(&job->session->memory->ranges, span))
        return CUDA_ERROR_INVALID_VALUE;
    return vgpu_memory_track(job->session, (struct vgpu_allocation){.range.span = span,
                                                                    .kind = VGPU_MANAGED,
                                                                    .context = handle->base.context,
                                                                    .owner = owner});
}

void vgpu_memory_forget_variables(struct vgpu_session *session, uint64_t owner)
{
    pthread_mutex_lock(&session->memory->twin_lock);
    for (struct vgpu_allocation *twin = LIST_FIRST(&session->memory->tracked); twin;) {
        if (!owner || twin->owner != owner) {
            twin = LIST_NEXT(twin, tracked);
            continue;
        }
        pthread_mutex_unlock(&session->memory->twin_lock);
        vgpu_memory_untrack(session, twin);
        pthread_mutex_lock(&session->memory->twin_lock);
        twin = LIST_FIRST(&session->memory->tracked);
    }
    pthread_mutex_unlock(&session->memory->twin_lock);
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

void vgpu_memory_set_dying(struct vgpu_session *session, uint64_t context, bool is_dying)
{
    struct vgpu_range *range;
    pthread_mutex_lock(&session->memory->twin_lock);
    LIST_FOREACH (range, &session->memory->ranges.all, link) {
        struct vgpu_allocation *allocation = (struct vgpu_allocation *)range;
        if (context && allocation->context == context)
            allocation->is_dying = is_dying;
    }
    pthread_mutex_unlock(&session->memory->twin_lock);
}

void vgpu_memory_forget_context(struct vgpu_session *session, uint64_t context)
{
    for (struct vgpu_range *range = LIST_FIRST(&session->memory->ranges.all), *next; range;
         range = next) {
        struct vgpu_allocation *allocation = (struct vgpu_allocation *)range;
        next = LIST_NEXT(range, link);
        if (allocation->context != context)
            continue;
        struct vgpu_allocation gone = vgpu_memory_take_out(session, allocation);
        if (gone.kind == VGPU_PINNED)
            vgpu_pinned_unmap(session, &gone);
        release(session, &gone);
    }
}
