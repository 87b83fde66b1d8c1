/* How programs find the driver's functions, by name. */
#include "codec/base/log.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/api/proc_table.h"
#include "stub/cuda/core/version.h"

static const struct vgpu_proc *first_not_before(const char *name)
{
    size_t low = 0, high = vgpu_proc_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strcmp(vgpu_procs[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return &vgpu_procs[low];
}

/* The newest form that is not above the version. A function that has per-thread forms gives only
 * those to a caller that asks for them. */
static CUdriverProcAddressQueryResult look_up(const char *name, unsigned version, bool per_thread,
                                              void **entry)
{
    const struct vgpu_proc *first = first_not_before(name), *end = first;
    while (end < vgpu_procs + vgpu_proc_count && strcmp(end->name, name) == 0)
        end++;
    *entry = NULL;
    if (first == end)
        return CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    per_thread = per_thread && end[-1].per_thread;
    for (const struct vgpu_proc *proc = first; proc < end; proc++) {
        if (proc->per_thread == per_thread && proc->version <= version)
            *entry = (void *)proc->entry;
    }
    return *entry ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
}

CUresult vgpu_cuGetProcAddress(struct vgpu_call *call, const char *symbol, void **pfn,
                               int cudaVersion, cuuint64_t flags,
                               CUdriverProcAddressQueryResult *symbolStatus)
{
    (void)call;
    const cuuint64_t known =
        CU_GET_PROC_ADDRESS_LEGACY_STREAM | CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    if (!symbol || !pfn || (flags & ~known) || !vgpu_version_admits(cudaVersion))
        return CUDA_ERROR_INVALID_VALUE;
    CUdriverProcAddressQueryResult status = look_up(
        symbol, (unsigned)cudaVersion, flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, pfn);
    if (symbolStatus)
        *symbolStatus = status;
    return CUDA_SUCCESS;
}

CUresult vgpu_cuGetProcAddress_old(struct vgpu_call *call, const char *symbol, void **pfn,
                                   int cudaVersion, cuuint64_t flags)
{
    void *entry = NULL;
    VGPU_CUDA_TRY(vgpu_cuGetProcAddress(call, symbol, &entry, cudaVersion, flags, NULL));
    return entry ? VGPU_ANSWER(pfn, entry) : CUDA_ERROR_NOT_FOUND;
}

#ifndef VGPU_PRIVATE_TABLES /* see private/tables.c */
CUresult vgpu_cuGetExportTable(struct vgpu_call *call, const void **ppExportTable,
                               const CUuuid *pExportTableId)
{
    (void)call;
    if (!ppExportTable || !pExportTableId)
        return CUDA_ERROR_INVALID_VALUE;
    static atomic_flag said = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&said))
        vgpu_log(VGPU_LOG_ERROR, "cuGetExportTable: NVIDIA's runtime can't start on this build; "
                                 "build vgpu with VGPU_PRIVATE_TABLES=ON");
    *ppExportTable = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}
#endif
