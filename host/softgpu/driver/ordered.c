/* Stream-ordered allocation. Memory is mapped by the call that allocates it, and unmapped when its
 * stream reaches the free. */
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/ipc.h"
#include "host/softgpu/driver/list.h"
#include "host/softgpu/driver/pool.h"
#include "host/softgpu/driver/settings.h"
#include "host/softgpu/graph/capture.h"

/* Frees that their streams have not reached. The same stream may take such a block again. */
static struct {
    struct pending {
        uint64_t ticket, stream_id, base, size, region_id;
        CUmemoryPool pool;
    } * items;
    size_t count;
} frees;

static void run_free(const void *data, const void *bytes, struct soft_runner *runner)
{
    (void)bytes, (void)runner;
    soft_lock();
    for (size_t i = 0; i < frees.count; i++) {
        if (frees.items[i].ticket == *(const uint64_t *)data) {
            soft_region_remove(frees.items[i].base, frees.items[i].region_id);
            frees.items[i] = frees.items[--frees.count];
            break;
        }
    }
    soft_unlock();
}

CUresult soft_free_in_order(struct soft_stream *stream, uint64_t address)
{
    SOFT_WITH_REGION(region, address);
    SOFT_REQUIRE(region && region->base == address && !region->freed);
    if (region->kind == SOFT_OF_GRAPH)
        return soft_graph_memory_free(region, stream);
    SOFT_REQUIRE(region->kind == SOFT_POOLED || region->kind == SOFT_ALLOCATED);
    struct pending pending = {
        soft_new_id(), stream ? stream->id : 0, address, region->size, region->id, region->pool};
    SOFT_NEED_MEMORY(!stream || SOFT_APPEND(frees.items, frees.count, pending));
    region->freed = true;
    soft_pool_give_back(region->pool, region->size);
    if (!stream)
        return soft_region_remove(address, region->id) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    struct soft_work work = {
        .run = run_free, .data = &pending.ticket, .data_size = sizeof pending.ticket};
    return soft_submit(stream, &work, NULL);
}

/* 0 if the stream has freed no block of that size. */
static uint64_t reuse(const struct soft_stream *stream, const struct soft_pool *pool, size_t size)
{
    for (size_t i = frees.count; i--;) {
        struct pending pending = frees.items[i];
        if (pending.stream_id != stream->id || pending.pool != pool->handle || pending.size != size)
            continue;
        SOFT_WITH_REGION(region, pending.base);
        frees.items[i] = frees.items[--frees.count];
        region->freed = false;
        return pending.base;
    }
    return 0;
}

static CUresult allocate_in_graph(struct soft_stream *stream, const struct soft_pool *pool,
                                  size_t size, CUdeviceptr *pointer)
{
    CUmemAccessDesc access[SOFT_DEVICES_MAX];
    CUgraphNodeParams params = {
        .type = CU_GRAPH_NODE_TYPE_MEM_ALLOC,
        .alloc = {.poolProps = pool->properties, .accessDescs = access, .bytesize = size}};
    for (CUdevice device = 0; device < soft_settings.devices; device++)
        if (device != pool->properties.location.id && soft_access_of(pool->access, device))
            access[params.alloc.accessDescCount++] = (CUmemAccessDesc){
                {CU_MEM_LOCATION_TYPE_DEVICE, device}, soft_access_of(pool->access, device)};
    SOFT_TRY(soft_capture_add(stream, &params, NULL));
    *pointer = params.alloc.dptr;
    return CUDA_SUCCESS;
}

static CUresult allocate(struct soft_stream *stream, struct soft_pool *pool, size_t size,
                         CUdeviceptr *pointer)
{
    SOFT_REQUIRE(pointer && !pool->imported);
    if (size == 0) {
        *pointer = 0;
        return CUDA_SUCCESS;
    }
    if (stream->capture)
        return allocate_in_graph(stream, pool, size, pointer);
    SOFT_TRY(soft_capture_check_stream(stream));
    CUdevice device = pool->properties.location.id;
    uint64_t limit = pool->properties.maxSize ? pool->properties.maxSize : UINT64_MAX;
    SOFT_TRY(soft_usage_take(&pool->usage, device, size, limit));
    struct soft_region region = {.base = reuse(stream, pool, size),
                                 .size = size,
                                 .kind = SOFT_POOLED,
                                 .owner.device = device,
                                 .access = pool->access,
                                 .pool = pool->handle,
                                 .handle_types = pool->properties.handleTypes};
    CUresult result = region.base ? CUDA_SUCCESS : soft_region_add(&region, false);
    if (result == CUDA_SUCCESS && region.handle_types)
        result = soft_make_shareable(region.base);
    if (result == CUDA_SUCCESS) {
        *pointer = region.base;
        return CUDA_SUCCESS;
    }
    soft_region_remove(region.base, region.id);
    soft_pool_give_back(pool->handle, size);
    return result;
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    SOFT_ENTER_STREAM(stream, hStream);
    struct soft_pool *pool;
    SOFT_TRY(soft_pool_current(stream->context->owner.device, &pool));
    return allocate(stream, pool, bytesize, dptr);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool,
                                 CUstream hStream)
{
    SOFT_ENTER_STREAM(stream, hStream);
    struct soft_pool *found;
    SOFT_TRY(soft_pool_find(pool, &found));
    return allocate(stream, found, bytesize, dptr);
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream)
{
    SOFT_ENTER_STREAM(stream, hStream);
    if (!dptr)
        return CUDA_SUCCESS;
    if (stream->capture)
        return soft_capture_add(
            stream, &(CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_MEM_FREE, .free = {dptr}},
            NULL);
    SOFT_TRY(soft_capture_check_stream(stream));
    return soft_free_in_order(stream, dptr);
}
