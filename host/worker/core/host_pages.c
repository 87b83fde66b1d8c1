#include "host/worker/core/host_pages.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "codec/base/ranges.h"
#include "codec/wire/coder.h"
#include "host/worker/core/bytes.h"
#include "host/worker/process/driver.h"

/* What vgpu_host_pages_create has mapped in this process. No other lock is taken under this one. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct vgpu_ranges mappings;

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

static bool list_mapping(void *pages, size_t size)
{
    struct vgpu_range *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return false;
    mapping->span = (struct vgpu_window){(uintptr_t)pages, size};
    pthread_mutex_lock(&lock);
    bool is_listed = vgpu_ranges_insert(&mappings, mapping) == VGPU_OK;
    pthread_mutex_unlock(&lock);
    if (!is_listed)
        free(mapping);
    return is_listed;
}

CUresult vgpu_host_pages_create(size_t size, void **pages)
{
    void *made = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result =
        list_mapping(made, size) ? vgpu_host_pages_register(made, size) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS)
        *pages = made;
    else
        vgpu_host_pages_destroy(made, size);
    return result;
}

void vgpu_host_pages_destroy(void *pages, size_t size)
{
    if (!pages)
        return;
    pthread_mutex_lock(&lock);
    struct vgpu_range *mapping =
        vgpu_ranges_find(&mappings, (struct vgpu_window){(uintptr_t)pages, 1});
    if (mapping)
        vgpu_ranges_remove(&mappings, mapping);
    pthread_mutex_unlock(&lock);
    free(mapping);
    munmap(pages, size);
}

bool vgpu_host_pages_contain(CUdeviceptr address)
{
    pthread_mutex_lock(&lock);
    bool is_found = vgpu_ranges_find(&mappings, (struct vgpu_window){address, 1});
    pthread_mutex_unlock(&lock);
    return is_found;
}
