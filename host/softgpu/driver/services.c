#include "host/softgpu/driver/services.h"

#include "host/softgpu/driver/context.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/output.h"
#include "host/softgpu/driver/reference.h"
#include "host/softgpu/driver/slice.h"
#include "host/softgpu/driver/texture.h"
#include "host/softgpu/graph/graph.h"

enum {
    HEAP_GRANULE = 16
};

/* Null if it has been destroyed or reset. */
static struct soft_context *context_of(const struct soft_owner *owner)
{
    struct soft_context *context = soft_handle_find(SOFT_CONTEXT, owner->handle);
    return context && context->owner.id == owner->id ? context : NULL;
}

static void print(void *owner, bool is_error, const char *text, size_t size)
{
    soft_lock();
    const struct soft_context *context = context_of(owner);
    size_t limit = context && !is_error ? context->limits[CU_LIMIT_PRINTF_FIFO_SIZE] : SIZE_MAX;
    soft_unlock();
    soft_output_add(is_error, text, size, limit);
}

static uint64_t allocate(void *owner, uint64_t size)
{
    struct soft_region region = {
        .size = size ? size : 1, .kind = SOFT_HEAP, .owner = *(struct soft_owner *)owner};
    uint64_t charge = ptx_align(region.size, HEAP_GRANULE);
    soft_lock();
    struct soft_context *context = context_of(owner);
    bool added = context && charge >= size &&
                 charge <= context->limits[CU_LIMIT_MALLOC_HEAP_SIZE] - context->heap_bytes &&
                 soft_region_add(&region, false) == CUDA_SUCCESS;
    if (added) {
        context->heap_bytes += charge;
        context->has_heap = true;
    }
    soft_unlock();
    return added ? region.base : 0;
}

static bool release(void *owner, uint64_t address)
{
    struct soft_region *region = soft_region_find(address);
    soft_lock();
    struct soft_context *context = context_of(owner);
    bool removed = context && region && region->kind == SOFT_HEAP && region->base == address &&
                   region->owner.id == context->owner.id && soft_region_remove(address, region->id);
    if (removed)
        context->heap_bytes -= ptx_align(region->size, HEAP_GRANULE);
    soft_unlock();
    soft_region_drop(region);
    return removed;
}

static bool view(void *owner, uint64_t object, struct soft_texels *texels)
{
    soft_lock();
    bool found = soft_texture_view(((const struct soft_owner *)owner)->id, object, texels) ||
                 soft_reference_view(((const struct soft_owner *)owner)->id, object, texels);
    soft_unlock();
    return found;
}

static bool set_condition(void *owner, uint64_t handle, unsigned value)
{
    soft_lock();
    bool found = soft_condition_set(((const struct soft_owner *)owner)->handle, handle, value);
    soft_unlock();
    return found;
}

static void preempt(void *owner)
{
    soft_slice_offer(((const struct soft_owner *)owner)->device);
}

const struct soft_services SOFT_SERVICES = {
    .pin = soft_region_pin,
    .unpin = soft_region_unpin,
    .print = print,
    .allocate = allocate,
    .release = release,
    .view = view,
    .set_condition = set_condition,
    .preempt = preempt,
};
