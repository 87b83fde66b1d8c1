#include "host/worker/api/ipc.h"

#include <search.h>
#include <stdlib.h>

#include "codec/base/socket.h"
#include "host/worker/api/virtual.h"
#include "host/worker/core/handles.h"
#include "host/worker/core/ipc_client.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/quota/hold.h"
#include "host/worker/quota/pool_charge.h"
#include "proto/worker_bodies.h"

_Static_assert(sizeof(CUipcMemHandle) == VGPU_IPC_EXPORT_CONTENT_BYTES &&
                   sizeof(CUipcEventHandle) == VGPU_IPC_EXPORT_CONTENT_BYTES &&
                   sizeof(CUmemPoolPtrExportData) == VGPU_IPC_EXPORT_CONTENT_BYTES,
               "the daemon keeps each whole");

/* Programs compare handles, so what the driver exports twice gets the same token twice. */
struct owned_export {
    uint64_t owner;
    struct vgpu_ipc_export exported;
};

static int by_owner(const void *left, const void *right)
{
    const struct owned_export *a = left, *b = right;
    return (a->owner > b->owner) - (a->owner < b->owner);
}

static int by_content(const void *left, const void *right)
{
    const struct owned_export *a = left, *b = right;
    int comparison = by_owner(a, b);
    return comparison
               ? comparison
               : memcmp(a->exported.content, b->exported.content, sizeof a->exported.content);
}

void vgpu_ipc_exports_forget(struct vgpu_session *session, uint64_t owner)
{
    struct owned_export **node;
    while (session->exports->handles && (node = tfind(&(struct owned_export){.owner = owner},
                                                      &session->exports->handles, by_owner))) {
        struct owned_export *going = *node;
        tdelete(going, &session->exports->handles, by_content);
        vgpu_ipc_client_withdraw(&going->exported);
        free(going);
    }
}

static CUresult register_export(struct vgpu_job *job, struct vgpu_ipc_export *exported)
{
    job->session->tenancy.seat->room.shares_memory = true;
    vgpu_job_leave(job);
    bool is_done = vgpu_ipc_client_export(job->session->ipc_client, exported);
    vgpu_job_return(job);
    return is_done ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult export_bytes(struct vgpu_job *job, enum vgpu_ipc_export_kind kind, uint64_t owner,
                             const void *content, vgpuToken *token)
{
    struct owned_export key = {owner, {.kind = kind, .fd = -1}};
    memcpy(key.exported.content, content, sizeof key.exported.content);
    if (!token)
        return CUDA_ERROR_INVALID_VALUE;
    struct owned_export **node = tfind(&key, &job->session->exports->handles, by_content);
    if (!node) {
        if (kind == VGPU_EXPORTED_MEMORY)
            VGPU_CUDA_TRY(vgpu_charge_lend(job->session, vgpu_memory_charge(job->session, owner),
                                           &key.exported.loan));
        VGPU_CUDA_TRY(register_export(job, &key.exported));
        struct owned_export *made = malloc(sizeof *made);
        if (made) {
            *made = key;
            node = tsearch(made, &job->session->exports->handles, by_content);
        }
        /* Another thread may have been first. */
        if (!node || *node != made) {
            vgpu_ipc_client_withdraw(&key.exported);
            free(made);
        }
    }
    if (node)
        *token = (*node)->exported.token;
    return node ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* The daemon's copy of a descriptor keeps the object alive until vgpuWithdraw. */
struct descriptor {
    vgpuToken token;
    struct vgpu_charge *charge;
};

static int by_token(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(vgpuToken));
}

/* After the driver's call, whose result this is. Takes over the descriptor and the charge. */
static CUresult export_descriptor(struct vgpu_job *job, CUresult result,
                                  struct vgpu_ipc_export exported, struct vgpu_charge *charge,
                                  vgpuToken *token)
{
    struct descriptor *made = malloc(sizeof *made);
    if (result != CUDA_SUCCESS)
        exported.fd = -1;
    else if (!token || !made)
        result = token ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
    else
        result = vgpu_charge_lend(job->session, charge, &exported.loan);
    if (result == CUDA_SUCCESS)
        result = register_export(job, &exported);
    vgpu_close(&exported.fd);
    if (result == CUDA_SUCCESS && made && token) {
        *token = exported.token;
        *made = (struct descriptor){exported.token, charge};
        if (tsearch(made, &job->session->exports->descriptors, by_token))
            return CUDA_SUCCESS;
        vgpu_ipc_client_withdraw(&exported);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    vgpu_charge_drop(job->session, charge);
    free(made);
    return result;
}

CUresult vgpu_serve_vgpuWithdraw(struct vgpu_job *job, const vgpuToken *token)
{
    if (!token)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_ipc_client_withdraw(
        &(struct vgpu_ipc_export){.kind = VGPU_EXPORTED_POOL, .token = *token});
    vgpu_ipc_client_withdraw(
        &(struct vgpu_ipc_export){.kind = VGPU_EXPORTED_PHYSICAL, .token = *token});
    struct descriptor **node = tfind(token, &job->session->exports->descriptors, by_token);
    struct descriptor *going = node ? *node : NULL;
    if (going) {
        tdelete(going, &job->session->exports->descriptors, by_token);
        vgpu_charge_drop(job->session, going->charge);
        free(going);
    }
    return CUDA_SUCCESS;
}

static CUresult find(struct vgpu_job *job, enum vgpu_ipc_export_kind kind, const vgpuToken *token,
                     struct vgpu_ipc_export *exported)
{
    if (!token)
        return CUDA_ERROR_INVALID_VALUE;
    *exported = (struct vgpu_ipc_export){.kind = kind, .token = *token, .fd = -1};
    vgpu_job_leave(job);
    bool found = vgpu_ipc_client_find(job->session->ipc_client, exported);
    vgpu_job_return(job);
    if (found)
        job->session->tenancy.seat->room.shares_memory = true;
    return found ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* The same for memory, with a reference to its charge. */
static CUresult borrow(struct vgpu_job *job, enum vgpu_ipc_export_kind kind, const vgpuToken *token,
                       struct vgpu_ipc_export *exported, struct vgpu_charge **charge)
{
    VGPU_CUDA_TRY(find(job, kind, token, exported));
    CUresult result = vgpu_charge_borrow(job->session, exported->loan, charge);
    if (result != CUDA_SUCCESS)
        vgpu_close(&exported->fd);
    return result;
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
    return export_bytes(job, VGPU_EXPORTED_MEMORY, vgpu_memory_start(job->session, dptr), &handle,
                        token);
}

CUresult vgpu_serve_cuIpcOpenMemHandle(struct vgpu_job *job, CUdeviceptr *pdptr, unsigned int Flags,
                                       const vgpuToken *token, size_t *size)
{
    struct vgpu_ipc_export exported;
    CUipcMemHandle handle;
    if (!pdptr || !size)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_charge *charge;
    VGPU_CUDA_TRY(borrow(job, VGPU_EXPORTED_MEMORY, token, &exported, &charge));
    memcpy(&handle, exported.content, sizeof handle);
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuIpcOpenMemHandle(pdptr, handle, Flags));
    if (result == CUDA_SUCCESS) {
        *size = size_from(*pdptr);
        vgpu_hold_add(job->session, (struct vgpu_window){*pdptr, 1}, vgpu_job_home(job), charge);
    }
    vgpu_charge_drop(job->session, charge);
    return result;
}

CUresult vgpu_serve_cuIpcCloseMemHandle(struct vgpu_job *job, CUdeviceptr dptr)
{
    uint64_t serial = job->session->ledger->hold_serial;
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuIpcCloseMemHandle(dptr)));
    vgpu_holds_end(job->session, (struct vgpu_window){dptr, 1}, serial);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuIpcGetEventHandle(struct vgpu_job *job, CUevent event, vgpuToken *token)
{
    CUipcEventHandle handle = {{0}};
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuIpcGetEventHandle(&handle, event)));
    return export_bytes(job, VGPU_EXPORTED_EVENT, job->event, &handle, token);
}

CUresult vgpu_serve_cuIpcOpenEventHandle(struct vgpu_job *job, CUevent *phEvent,
                                         const vgpuToken *token)
{
    struct vgpu_ipc_export exported;
    CUipcEventHandle handle;
    VGPU_CUDA_TRY(find(job, VGPU_EXPORTED_EVENT, token, &exported));
    memcpy(&handle, exported.content, sizeof handle);
    return VGPU_AWAY(job, vgpu_driver.cuIpcOpenEventHandle(phEvent, handle));
}

CUresult vgpu_serve_cuMemPoolExportPointer(struct vgpu_job *job, CUdeviceptr ptr, vgpuToken *token)
{
    CUmemPoolPtrExportData data = {{0}};
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuMemPoolExportPointer(&data, ptr)));
    return export_bytes(job, VGPU_EXPORTED_POINTER, vgpu_memory_start(job->session, ptr), &data,
                        token);
}

static struct vgpu_charge *share_pool_charge(struct vgpu_job *job, CUmemoryPool real)
{
    const struct vgpu_pool *pool = vgpu_pool_find(job->session, real);
    return pool ? vgpu_charge_share(pool->charge) : NULL;
}

CUresult vgpu_serve_cuMemPoolImportPointer(struct vgpu_job *job, CUdeviceptr *ptr_out,
                                           CUmemoryPool pool, const vgpuToken *token, size_t *size)
{
    struct vgpu_ipc_export exported;
    CUmemPoolPtrExportData data;
    if (!ptr_out || !size)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(find(job, VGPU_EXPORTED_POINTER, token, &exported));
    memcpy(&data, exported.content, sizeof data);
    struct vgpu_allocation made = {.charge = share_pool_charge(job, pool)};
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuMemPoolImportPointer(ptr_out, pool, &data));
    *size = result == CUDA_SUCCESS ? size_from(*ptr_out) : 0;
    made.range.span = (struct vgpu_window){*ptr_out, *size};
    if (!*size || (result = vgpu_memory_track(job->session, made)) != CUDA_SUCCESS)
        vgpu_charge_drop(job->session, made.charge);
    return result;
}

#define DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

CUresult vgpu_serve_cuMemPoolExportToShareableHandle(struct vgpu_job *job, CUmemoryPool pool,
                                                     unsigned long long flags, vgpuToken *token)
{
    struct vgpu_ipc_export exported = {.kind = VGPU_EXPORTED_POOL, .fd = -1};
    struct vgpu_charge *charge = share_pool_charge(job, pool);
    CUresult result = VGPU_AWAY(
        job, vgpu_driver.cuMemPoolExportToShareableHandle(&exported.fd, pool, DESCRIPTOR, flags));
    return export_descriptor(job, result, exported, charge, token);
}

CUresult vgpu_serve_cuMemPoolImportFromShareableHandle(struct vgpu_job *job, CUmemoryPool *pool_out,
                                                       unsigned long long flags,
                                                       const vgpuToken *token)
{
    struct vgpu_ipc_export exported;
    struct vgpu_charge *charge;
    VGPU_CUDA_TRY(borrow(job, VGPU_EXPORTED_POOL, token, &exported, &charge));
    CUresult result =
        VGPU_AWAY(job, vgpu_driver.cuMemPoolImportFromShareableHandle(
                           pool_out, (void *)(intptr_t)exported.fd, DESCRIPTOR, flags));
    vgpu_close(&exported.fd);
    if (result == CUDA_SUCCESS && pool_out)
        return vgpu_pool_add(job->session, *pool_out, charge, true);
    vgpu_charge_drop(job->session, charge);
    return result;
}

CUresult vgpu_serve_cuMemExportToShareableHandle(struct vgpu_job *job,
                                                 CUmemGenericAllocationHandle handle,
                                                 unsigned long long flags, vgpuToken *token)
{
    struct vgpu_ipc_export exported = {.kind = VGPU_EXPORTED_PHYSICAL, .fd = -1};
    struct vgpu_charge *charge = vgpu_charge_share(vgpu_physical_charge(job, handle));
    CUresult result = VGPU_AWAY(
        job, vgpu_driver.cuMemExportToShareableHandle(&exported.fd, handle, DESCRIPTOR, flags));
    return export_descriptor(job, result, exported, charge, token);
}

CUresult vgpu_serve_cuMemImportFromShareableHandle(struct vgpu_job *job,
                                                   CUmemGenericAllocationHandle *handle,
                                                   const vgpuToken *token)
{
    struct vgpu_ipc_export exported;
    if (!handle)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_charge *charge;
    VGPU_CUDA_TRY(borrow(job, VGPU_EXPORTED_PHYSICAL, token, &exported, &charge));
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuMemImportFromShareableHandle(
                                         handle, (void *)(intptr_t)exported.fd, DESCRIPTOR));
    vgpu_close(&exported.fd);
    return vgpu_physical_refer_to(job, result, *handle, charge);
}
