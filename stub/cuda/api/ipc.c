/* Sharing with other processes. Each handle that the program sees holds only a token, which the
 * host honours for the same tenant, for as long as the session that exported it lasts. */
#include "codec/base/log.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/api/descriptor.h"
#include "stub/cuda/core/object.h"
#include "stub/cuda/memory/address_map.h"

/* For any of the three kinds of handle, which are all this long. */
static CUresult give(void *handle, const vgpuToken *token, CUresult result)
{
    if (result == CUDA_SUCCESS)
        memcpy(memset(handle, 0, CU_IPC_HANDLE_SIZE), token, sizeof *token);
    return result;
}

static vgpuToken token_in(const void *handle)
{
    vgpuToken token;
    memcpy(&token, handle, sizeof token);
    return token;
}

static CUresult imported(const struct vgpu_call *call, CUresult result)
{
    if (result == CUDA_ERROR_INVALID_VALUE)
        vgpu_log(VGPU_LOG_WARN,
                 "%s: refused; what it opens must still exist, in a running program of the same "
                 "tenant on the same host",
                 call->coder.name);
    return result;
}

CUresult vgpu_cuIpcGetMemHandle(struct vgpu_call *call, CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    vgpuToken token;
    return pHandle ? give(pHandle, &token, vgpu_wait_cuIpcGetMemHandle(call, dptr, &token))
                   : CUDA_ERROR_INVALID_VALUE;
}

CUresult vgpu_cuIpcOpenMemHandle(struct vgpu_call *call, CUdeviceptr *pdptr, CUipcMemHandle handle,
                                 unsigned int Flags)
{
    if (!pdptr)
        return CUDA_ERROR_INVALID_VALUE;
    vgpuToken token = token_in(&handle);
    size_t size = 0;
    VGPU_CUDA_TRY(imported(call, vgpu_wait_cuIpcOpenMemHandle(call, pdptr, Flags, &token, &size)));
    CUresult result =
        vgpu_memory_add(call, &(struct vgpu_place){.kind = VGPU_IMPORTED, .span = {*pdptr, size}});
    if (result != CUDA_SUCCESS)
        vgpu_wait_cuIpcCloseMemHandle(call, *pdptr);
    return result;
}

/* If it was opened twice it is still there, and copies that name it now wait for the driver's word.
 */
CUresult vgpu_cuIpcCloseMemHandle(struct vgpu_call *call, CUdeviceptr dptr)
{
    struct vgpu_place place = vgpu_memory_locate(dptr, true);
    VGPU_CUDA_TRY(vgpu_wait_cuIpcCloseMemHandle(call, dptr));
    if (place.kind == VGPU_IMPORTED)
        vgpu_memory_forget(&place);
    return CUDA_SUCCESS;
}

CUresult vgpu_cuIpcGetEventHandle(struct vgpu_call *call, CUipcEventHandle *pHandle, CUevent event)
{
    vgpuToken token;
    return pHandle ? give(pHandle, &token, vgpu_wait_cuIpcGetEventHandle(call, event, &token))
                   : CUDA_ERROR_INVALID_VALUE;
}

CUresult vgpu_cuIpcOpenEventHandle(struct vgpu_call *call, CUevent *phEvent,
                                   CUipcEventHandle handle)
{
    if (!phEvent)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_item *item = vgpu_item_create(call, VGPU_EVENT, 0);
    if (!item)
        return CUDA_ERROR_OUT_OF_MEMORY;
    item->event.is_interprocess = true;
    item->event.recording.is_hidden = true;
    vgpuToken token = token_in(&handle);
    return vgpu_item_created(
        item, phEvent, imported(call, vgpu_wait_cuIpcOpenEventHandle(call, item->base.id, &token)));
}

CUresult vgpu_cuMemPoolExportPointer(struct vgpu_call *call, CUmemPoolPtrExportData *shareData_out,
                                     CUdeviceptr ptr)
{
    vgpuToken token;
    return shareData_out
               ? give(shareData_out, &token, vgpu_wait_cuMemPoolExportPointer(call, ptr, &token))
               : CUDA_ERROR_INVALID_VALUE;
}

CUresult vgpu_cuMemPoolImportPointer(struct vgpu_call *call, CUdeviceptr *ptr_out,
                                     CUmemoryPool pool, CUmemPoolPtrExportData *shareData)
{
    if (!ptr_out || !shareData)
        return CUDA_ERROR_INVALID_VALUE;
    vgpuToken token = token_in(shareData);
    size_t size = 0;
    VGPU_CUDA_TRY(
        imported(call, vgpu_wait_cuMemPoolImportPointer(call, ptr_out, pool, &token, &size)));
    CUresult result = vgpu_memory_add(
        call, &(struct vgpu_place){.kind = VGPU_IMPORTED, .span = {*ptr_out, size}});
    if (result != CUDA_SUCCESS)
        vgpu_wait_cuMemFree(call, *ptr_out);
    return result;
}

static CUresult check_type(const struct vgpu_call *call, CUmemAllocationHandleType type)
{
    if (type != CU_MEM_HANDLE_TYPE_FABRIC)
        return type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ? CUDA_SUCCESS
                                                                : CUDA_ERROR_INVALID_VALUE;
    vgpu_log(VGPU_LOG_WARN, "%s: fabric handles are not served; share a POSIX file descriptor",
             call->coder.name);
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult vgpu_cuMemExportToShareableHandle(struct vgpu_call *call, void *shareableHandle,
                                           CUmemGenericAllocationHandle handle,
                                           CUmemAllocationHandleType handleType,
                                           unsigned long long flags)
{
    vgpuToken token;
    VGPU_CUDA_TRY(shareableHandle ? check_type(call, handleType) : CUDA_ERROR_INVALID_VALUE);
    VGPU_CUDA_TRY(vgpu_wait_cuMemExportToShareableHandle(call, handle, flags, &token));
    return vgpu_descriptor_create(call, &token, shareableHandle);
}

CUresult vgpu_cuMemImportFromShareableHandle(struct vgpu_call *call,
                                             CUmemGenericAllocationHandle *handle, void *osHandle,
                                             CUmemAllocationHandleType shHandleType)
{
    vgpuToken token;
    VGPU_CUDA_TRY(check_type(call, shHandleType));
    VGPU_CUDA_TRY(vgpu_descriptor_read(call, (int)(intptr_t)osHandle, &token));
    return imported(call, vgpu_wait_cuMemImportFromShareableHandle(call, handle, &token));
}

CUresult vgpu_cuMemPoolExportToShareableHandle(struct vgpu_call *call, void *handle_out,
                                               CUmemoryPool pool,
                                               CUmemAllocationHandleType handleType,
                                               unsigned long long flags)
{
    vgpuToken token;
    VGPU_CUDA_TRY(handle_out ? check_type(call, handleType) : CUDA_ERROR_INVALID_VALUE);
    VGPU_CUDA_TRY(vgpu_wait_cuMemPoolExportToShareableHandle(call, pool, flags, &token));
    return vgpu_descriptor_create(call, &token, handle_out);
}

CUresult vgpu_cuMemPoolImportFromShareableHandle(struct vgpu_call *call, CUmemoryPool *pool_out,
                                                 void *handle, CUmemAllocationHandleType handleType,
                                                 unsigned long long flags)
{
    vgpuToken token;
    VGPU_CUDA_TRY(check_type(call, handleType));
    VGPU_CUDA_TRY(vgpu_descriptor_read(call, (int)(intptr_t)handle, &token));
    return imported(call,
                    vgpu_wait_cuMemPoolImportFromShareableHandle(call, pool_out, flags, &token));
}
