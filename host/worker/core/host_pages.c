#include "host/worker/core/host_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "codec/wire/coder.h"
#include "host/worker/process/driver.h"
#include "host/worker/quota/ledger.h"

size_t vgpu_whole_pages(size_t size)
{
    return vgpu_bytes_rounded(size, (uint64_t)sysconf(_SC_PAGESIZE));
}

CUresult vgpu_host_pages_register(void *pages, size_t size)
{
    CUdeviceptr on_device = 0;
    VGPU_CUDA_TRY(vgpu_driver.cuMemHostRegister(
        pages, vgpu_whole_pages(size), CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
    CUresult result = vgpu_driver.cuMemHostGetDevicePointer(&on_device, pages, 0);
    if (result == CUDA_SUCCESS && on_device != (uintptr_t)pages) {
        vgpu_log(VGPU_LOG_ERROR, "this device can't use host addresses for registered memory, "
                                 "which vgpu needs for pinned memory");
        result = CUDA_ERROR_NOT_SUPPORTED;
    }
    if (result != CUDA_SUCCESS)
        vgpu_driver.cuMemHostUnregister(pages);
    return result;
}

CUresult vgpu_host_pages_create(size_t size, void **pages)
{
    void *made = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = vgpu_host_pages_register(made, size);
    if (result == CUDA_SUCCESS)
        *pages = made;
    else
        munmap(made, size);
    return result;
}

void vgpu_host_pages_destroy(void *pages, size_t size)
{
    if (pages)
        munmap(pages, size);
}
