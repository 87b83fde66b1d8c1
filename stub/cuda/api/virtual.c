/* Virtual memory. The stub keeps the addresses from the program, and follows which of them a device
 * may use (memory/access.h). Copies that name any others wait. */
#include <inttypes.h>

#include "codec/base/log.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/core/object.h"
#include "stub/cuda/memory/access.h"
#include "stub/cuda/memory/address_map.h"

CUresult vgpu_cuMemAddressReserve(struct vgpu_call *call, CUdeviceptr *ptr, size_t size,
                                  size_t alignment, CUdeviceptr addr, unsigned long long flags)
{
    VGPU_CUDA_TRY(vgpu_wait_cuMemAddressReserve(call, ptr, size, alignment, addr, flags));
    struct vgpu_place place = {.kind = VGPU_POOLED, .span = {*ptr, size}};
    CUresult result = vgpu_memory_add(call, &place);
    if (result == CUDA_SUCCESS)
        vgpu_memory_forget(&place);
    else
        vgpu_wait_cuMemAddressFree(call, *ptr, size);
    return result;
}

/* It must succeed, since libraries ask for it as a matter of course. */
static void explain_cpu_access(struct vgpu_window span)
{
    static atomic_flag has_said = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&has_said))
        vgpu_log(VGPU_LOG_WARN,
                 "cuMemSetAccess: host memory from cuMemCreate, as at %#" PRIx64
                 ", is on the GPU's "
                 "machine; kernels and copies can use it, but this program's CPU faults there",
                 span.base);
}

CUresult vgpu_cuMemSetAccess(struct vgpu_call *call, CUdeviceptr ptr, size_t size,
                             const CUmemAccessDesc *desc, size_t count)
{
    struct vgpu_window span = {ptr, size};
    CUresult result = vgpu_wait_cuMemSetAccess(call, ptr, size, desc, count);
    for (size_t i = 0; desc && i < count; i++) {
        if (desc[i].location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
            if (result == CUDA_SUCCESS && desc[i].flags)
                explain_cpu_access(span);
        } else if (desc[i].flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
            vgpu_access_revoke(span);
        } else if (result == CUDA_SUCCESS) {
            vgpu_access_grant(desc[i].location.id, span);
        }
    }
    return result;
}

CUresult vgpu_cuMemUnmap(struct vgpu_call *call, CUdeviceptr ptr, size_t size)
{
    vgpu_access_revoke((struct vgpu_window){ptr, size});
    return vgpu_wait_cuMemUnmap(call, ptr, size);
}

CUresult vgpu_cuMemRelease(struct vgpu_call *call, CUmemGenericAllocationHandle handle)
{
    int gone = false;
    VGPU_CUDA_TRY(vgpu_wait_cuMemRelease(call, handle, &gone));
    if (gone)
        vgpu_item_destroy(handle);
    return CUDA_SUCCESS;
}
