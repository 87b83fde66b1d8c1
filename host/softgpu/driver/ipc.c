#include "host/softgpu/driver/ipc.h"

#include <string.h>
#include <unistd.h>

#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/list.h"
#include "host/softgpu/driver/pool.h"
#include "host/softgpu/driver/shared.h"

/* The start of an exported pool pointer. */
struct pool_ticket {
    struct soft_ticket allocation;
    uint64_t pool_token;
};

/* A context has each allocation open at one address, however often it asks. */
static struct {
    struct import {
        uint64_t token, context_id, base, region_id, count;
    } * items;
    size_t count;
} imports;

static bool write_whole(int fd, const uint8_t *bytes, uint64_t size)
{
    for (uint64_t done = 0; done < size;) {
        ssize_t written = pwrite(fd, bytes + done, size - done, (off_t)done);
        if (written <= 0)
            return false;
        done += (uint64_t)written;
    }
    return true;
}

CUresult soft_make_shareable(uint64_t base)
{
    SOFT_WITH_REGION(region, base);
    SOFT_REQUIRE(region);
    if (region->exported)
        return CUDA_SUCCESS;
    int fd = soft_shared_create(&(struct soft_label){
        .size = region->size, .kind = SOFT_SHARES_ALLOCATION, .device = region->owner.device});
    SOFT_NEED_MEMORY(fd >= 0);
    region->fd = fd;
    region->exported = write_whole(fd, soft_pointer(region->base), region->size) &&
                       soft_shared_map(fd, region->base, region->size);
    if (!region->exported)
        close(fd);
    return region->exported ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* Adds `region` to the map with the size, device and bytes of the ticket's allocation. */
static CUresult import(struct soft_ticket ticket, struct soft_region *region)
{
    struct soft_label label;
    int fd = soft_shared_open(ticket, SOFT_SHARES_ALLOCATION, &label);
    if (fd < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    region->size = label.size;
    region->is_imported = true;
    region->owner.device = label.device;
    CUresult result = label.size ? soft_region_add(region, true) : CUDA_ERROR_INVALID_HANDLE;
    if (result == CUDA_SUCCESS && !soft_shared_map(fd, region->base, region->size)) {
        soft_region_remove(region->base, region->id);
        result = CUDA_ERROR_MAP_FAILED;
    }
    close(fd);
    return result;
}

static bool is_busy(const struct soft_context *context)
{
    uint32_t cursor = 0;
    for (const struct soft_context *kin; (kin = soft_context_next_of_kin(context, &cursor));)
        for (const struct soft_stream *stream = kin->streams; stream; stream = stream->next)
            if (!soft_queue_is_idle(stream->queue))
                return true;
    return false;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_WITH_REGION(region, dptr);
    SOFT_REQUIRE(pHandle && region && region->kind == SOFT_ALLOCATED && !region->freed);
    /* What work wrote while the bytes were moving would be lost. */
    while (!region->exported && (context = soft_handle_find(SOFT_CONTEXT, region->owner.handle)) &&
           is_busy(context))
        SOFT_TRY(soft_synchronize_implicitly(context));
    SOFT_TRY(soft_make_shareable(region->base));
    struct soft_ticket ticket = soft_shared_ticket(region->fd, SOFT_SHARES_ALLOCATION);
    *pHandle = (CUipcMemHandle){0};
    memcpy(pHandle, &ticket, sizeof ticket);
    return CUDA_SUCCESS;
}

void soft_imports_forget(uint64_t context_id)
{
    for (size_t i = imports.count; i--;)
        if (imports.items[i].context_id == context_id)
            imports.items[i] = imports.items[--imports.count];
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned int Flags)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(pdptr && Flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    struct soft_ticket ticket;
    memcpy(&ticket, &handle, sizeof ticket);
    if (ticket.pid == getpid())
        return soft_refuse(
            CUDA_ERROR_INVALID_CONTEXT,
            "cuIpcOpenMemHandle: this process made the handle; use the pointer itself");
    for (size_t i = 0; i < imports.count; i++) {
        struct import *known = &imports.items[i];
        if (known->token == ticket.token && known->context_id == context->owner.id) {
            known->count++;
            *pdptr = known->base;
            return CUDA_SUCCESS;
        }
    }
    struct soft_region region = {.kind = SOFT_IMPORTED, .owner = context->owner};
    SOFT_NEED_MEMORY(soft_make_room(&imports.items, imports.count, sizeof *imports.items));
    SOFT_TRY(import(ticket, &region));
    imports.items[imports.count++] =
        (struct import){ticket.token, context->owner.id, region.base, region.id, 1};
    *pdptr = region.base;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    SOFT_ENTER_CONTEXT(context);
    for (size_t i = 0; i < imports.count; i++) {
        struct import known = imports.items[i];
        if (known.base != dptr)
            continue;
        if (--imports.items[i].count)
            return CUDA_SUCCESS;
        imports.items[i] = imports.items[--imports.count];
        CUresult result =
            soft_synchronize_implicitly(known.context_id == context->owner.id ? context : NULL);
        soft_region_remove(known.base, known.region_id);
        return result;
    }
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *shareData_out, CUdeviceptr ptr)
{
    SOFT_ENTER();
    SOFT_WITH_REGION(region, ptr);
    SOFT_REQUIRE(shareData_out && region && region->base == ptr && region->exported &&
                 !region->freed);
    struct soft_pool *pool;
    SOFT_TRY(soft_pool_find(region->pool, &pool));
    SOFT_TRY(soft_pool_share(pool));
    struct pool_ticket ticket = {soft_shared_ticket(region->fd, SOFT_SHARES_ALLOCATION),
                                 pool->token};
    *shareData_out = (CUmemPoolPtrExportData){0};
    memcpy(shareData_out, &ticket, sizeof ticket);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolImportPointer(CUdeviceptr *ptr_out, CUmemoryPool pool,
                                CUmemPoolPtrExportData *shareData)
{
    SOFT_ENTER();
    struct soft_pool *found;
    struct pool_ticket ticket;
    SOFT_TRY(soft_pool_find(pool, &found));
    SOFT_REQUIRE(ptr_out && shareData && found->imported);
    memcpy(&ticket, shareData, sizeof ticket);
    SOFT_REQUIRE(ticket.pool_token == found->token);
    struct soft_region region = {.kind = SOFT_POOLED, .access = found->access, .pool = pool};
    SOFT_TRY(import(ticket.allocation, &region));
    CUresult result =
        soft_usage_take(&found->usage, found->properties.location.id, region.size, UINT64_MAX);
    if (result == CUDA_SUCCESS)
        *ptr_out = region.base;
    else
        soft_region_remove(region.base, region.id);
    return result;
}
