#include "host/worker/share.h"

#include <search.h>
#include <stdlib.h>

#include "codec/base/socket.h"
#include "host/worker/handles.h"
#include "host/worker/memory.h"
#include "host/worker/virtual.h"
#include "proto/worker_bodies.h"

_Static_assert(sizeof(CUipcMemHandle) == VGPU_SHARE_CONTENT_BYTES &&
                   sizeof(CUipcEventHandle) == VGPU_SHARE_CONTENT_BYTES &&
                   sizeof(CUmemPoolPtrExportData) == VGPU_SHARE_CONTENT_BYTES,
               "the daemon keeps each whole");

/* Programs compare handles, so what the driver exports twice gets the same token twice. */
struct export
{
    uint64_t owner;
    struct vgpu_share share;
};

static int by_owner(const void *left, const void *right)
{
    const struct export *a = left, *b = right;
    return (a->owner > b->owner) - (a->owner < b->owner);
}

static int by_content(const void *left, const void *right)
{
    const struct export *a = left, *b = right;
    int order = by_owner(a, b);
    return order ? order : memcmp(a->share.content, b->share.content, sizeof a->share.content);
}

void vgpu_shares_forget(struct vgpu_session *session, uint64_t owner)
{
    struct export **node;
    while (session->exports &&
           (node = tfind(&(struct export){.owner = owner}, &session->exports, by_owner))) {
        struct export *going = *node;
        tdelete(going, &session->exports, by_content);
        vgpu_broker_withdraw(&going->share);
        free(going);
    }
}

static CUresult offer(struct vgpu_job *job, struct vgpu_share *share)
{
    return vgpu_broker_offer(&job->session->broker, share) ? CUDA_SUCCESS
                                                           : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult export_bytes(struct vgpu_job *job, enum vgpu_share_kind kind, uint64_t owner,
                             const void *content, vgpuToken *token)
{
    struct export wanted = {owner, {.kind = kind, .fd = -1}};
    memcpy(wanted.share.content, content, sizeof wanted.share.content);
    if (!token)
        return CUDA_ERROR_INVALID_VALUE;
    struct export **node = tfind(&wanted, &job->session->exports, by_content);
    if (!node) {
        VGPU_CUDA_TRY(VGPU_AWAY(job, offer(job, &wanted.share)));
        struct export *made = malloc(sizeof *made);
        if (made) {
            *made = wanted;
            node = tsearch(made, &job->session->exports, by_content);
        }
        /* Another thread may have been first. */
        if (!node || *node != made) {
            vgpu_broker_withdraw(&wanted.share);
            free(made);
        }
    }
    if (node)
        *token = (*node)->share.token;
    return node ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* Takes over the descriptor. The daemon's copy keeps the object alive until vgpuWithdraw. */
static CUresult export_descriptor(struct vgpu_job *job, enum vgpu_share_kind kind, int fd,
                                  vgpuToken *token)
{
    struct vgpu_share share = {.kind = kind, .fd = fd};
    CUresult result = token ? VGPU_AWAY(job, offer(job, &share)) : CUDA_ERROR_INVALID_VALUE;
    vgpu_close(&share.fd);
    if (token)
        *token = share.token;
    return result;
}

CUresult vgpu_serve_vgpuWithdraw(struct vgpu_job *job, const vgpuToken *token)
{
    (void)job;
    if (!token)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_broker_withdraw(&(struct vgpu_share){.kind = VGPU_SHARED_POOL, .token = *token});
    vgpu_broker_withdraw(&(struct vgpu_share){.kind = VGPU_SHARED_PHYSICAL, .token = *token});
    return CUDA_SUCCESS;
}

static CUresult find(struct vgpu_job *job, enum vgpu_share_kind kind, const vgpuToken *token,
                     struct vgpu_share *share)
{
    if (!token)
        return CUDA_ERROR_INVALID_VALUE;
    *share = (struct vgpu_share){.kind = kind, .token = *token, .fd = -1};
    vgpu_job_leave(job);
    bool found = vgpu_broker_find(&job->session->broker, share);
    vgpu_job_return(job);
    return found ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Zero if the driver does not say. */
static size_t size_from(CUdeviceptr address)
{
    struct vgpu_window whole = {0};
    CUpointer_attribute keys[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                  CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {&whole.base, &whole.size};
    vgpu_driver.cuPointerGetAttributes(VGPU_COUNT(keys), keys, values, address);
    return vgpu_window_holds(whole, address, 1) ? whole.base + whole.size - address : 0;
}

CUresult vgpu_serve_cuIpcGetMemHandle(struct vgpu_job *job, CUdeviceptr dptr, vgpuToken *token)
{
    CUipcMemHandle handle = {{0}};
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuIpcGetMemHandle(&handle, dptr)));
    return export_bytes(job, VGPU_SHARED_MEMORY, vgpu_memory_start(job->session, dptr), &handle,
                        token);
}

CUresult vgpu_serve_cuIpcOpenMemHandle(struct vgpu_job *job, CUdeviceptr *pdptr, unsigned int Flags,
                                       const vgpuToken *token, size_t *size)
{
    struct vgpu_share share;
    CUipcMemHandle handle;
    if (!pdptr || !size)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(find(job, VGPU_SHARED_MEMORY, token, &share));
    memcpy(&handle, share.content, sizeof handle);
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuIpcOpenMemHandle(pdptr, handle, Flags)));
    *size = size_from(*pdptr);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuIpcGetEventHandle(struct vgpu_job *job, CUevent event, vgpuToken *token)
{
    CUipcEventHandle handle = {{0}};
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuIpcGetEventHandle(&handle, event)));
    return export_bytes(job, VGPU_SHARED_EVENT, job->event, &handle, token);
}

CUresult vgpu_serve_cuIpcOpenEventHandle(struct vgpu_job *job, CUevent *phEvent,
                                         const vgpuToken *token)
{
    struct vgpu_share share;
    CUipcEventHandle handle;
    VGPU_CUDA_TRY(find(job, VGPU_SHARED_EVENT, token, &share));
    memcpy(&handle, share.content, sizeof handle);
    return VGPU_AWAY(job, vgpu_driver.cuIpcOpenEventHandle(phEvent, handle));
}

CUresult vgpu_serve_cuMemPoolExportPointer(struct vgpu_job *job, CUdeviceptr ptr, vgpuToken *token)
{
    CUmemPoolPtrExportData data = {{0}};
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuMemPoolExportPointer(&data, ptr)));
    return export_bytes(job, VGPU_SHARED_POINTER, vgpu_memory_start(job->session, ptr), &data,
                        token);
}

CUresult vgpu_serve_cuMemPoolImportPointer(struct vgpu_job *job, CUdeviceptr *ptr_out,
                                           CUmemoryPool pool, const vgpuToken *token, size_t *size)
{
    struct vgpu_share share;
    CUmemPoolPtrExportData data;
    if (!ptr_out || !size)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(find(job, VGPU_SHARED_POINTER, token, &share));
    memcpy(&data, share.content, sizeof data);
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuMemPoolImportPointer(ptr_out, pool, &data)));
    *size = size_from(*ptr_out);
    return CUDA_SUCCESS;
}

#define DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

CUresult vgpu_serve_cuMemPoolExportToShareableHandle(struct vgpu_job *job, CUmemoryPool pool,
                                                     unsigned long long flags, vgpuToken *token)
{
    int fd = -1;
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, vgpu_driver.cuMemPoolExportToShareableHandle(&fd, pool, DESCRIPTOR, flags)));
    return export_descriptor(job, VGPU_SHARED_POOL, fd, token);
}

CUresult vgpu_serve_cuMemPoolImportFromShareableHandle(struct vgpu_job *job, CUmemoryPool *pool_out,
                                                       unsigned long long flags,
                                                       const vgpuToken *token)
{
    struct vgpu_share share;
    VGPU_CUDA_TRY(find(job, VGPU_SHARED_POOL, token, &share));
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuMemPoolImportFromShareableHandle(
                                         pool_out, (void *)(intptr_t)share.fd, DESCRIPTOR, flags));
    vgpu_close(&share.fd);
    return result;
}

CUresult vgpu_serve_cuMemExportToShareableHandle(struct vgpu_job *job,
                                                 CUmemGenericAllocationHandle handle,
                                                 unsigned long long flags, vgpuToken *token)
{
    int fd = -1;
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, vgpu_driver.cuMemExportToShareableHandle(&fd, handle, DESCRIPTOR, flags)));
    return export_descriptor(job, VGPU_SHARED_PHYSICAL, fd, token);
}

CUresult vgpu_serve_cuMemImportFromShareableHandle(struct vgpu_job *job,
                                                   CUmemGenericAllocationHandle *handle,
                                                   const vgpuToken *token)
{
    struct vgpu_share share;
    if (!handle)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(find(job, VGPU_SHARED_PHYSICAL, token, &share));
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuMemImportFromShareableHandle(
                                         handle, (void *)(intptr_t)share.fd, DESCRIPTOR));
    vgpu_close(&share.fd);
    return result ? result : vgpu_physical_refer_to(job, *handle, 0);
}
