/* Tells the stub all about the devices at once, so that it can answer for them itself. */
#include "host/worker/memory/piece.h"
#include "host/worker/quota/ledger.h"
#include "proto/worker_bodies.h"

CUresult vgpu_serve_cuDeviceTotalMem(struct vgpu_job *job, size_t *bytes, CUdevice dev)
{
    const struct vgpu_tenancy *tenancy = &job->session->tenancy;
    if (!job->session->is_driver_locked)
        VGPU_CUDA_TRY(vgpu_driver.cuDeviceTotalMem(bytes, dev));
    else if (!bytes || (size_t)dev >= tenancy->device_count)
        return bytes ? CUDA_ERROR_INVALID_DEVICE : CUDA_ERROR_INVALID_VALUE;
    else
        *bytes = tenancy->devices[dev].size;
    uint64_t limit = vgpu_ledger_limit(job->session, dev);
    if (bytes && *bytes > limit)
        *bytes = limit;
    return CUDA_SUCCESS;
}

static CUresult describe(struct vgpu_job *job, vgpuDevice *description, int ordinal)
{
    CUdevice device;
    VGPU_CUDA_TRY(vgpu_driver.cuDeviceGet(&device, ordinal));
    VGPU_CUDA_TRY(vgpu_driver.cuDeviceGetName(description->name, sizeof description->name, device));
    VGPU_CUDA_TRY(vgpu_driver.cuDeviceGetUuid(&description->uuid, device));
    VGPU_CUDA_TRY(vgpu_serve_cuDeviceTotalMem(job, &description->memory, device));
    for (int i = 1; i < CU_DEVICE_ATTRIBUTE_MAX; i++) {
        CUresult result = vgpu_driver.cuDeviceGetAttribute(&description->attributes[i],
                                                           (CUdevice_attribute)i, device);
        description->answered[i] = result == CUDA_SUCCESS;
    }
    if (job->session->tenancy.no_managed_memory)
        description->attributes[CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS] = false;
    return CUDA_SUCCESS;
}

_Static_assert((int)CU_DEVICE_ATTRIBUTE_MAX <= (int)VGPU_DEVICE_ATTRIBUTE_MAX, "they all fit");

CUresult vgpu_serve_vgpuDescribeDevices(struct vgpu_job *job, const vgpuDevice **devices,
                                        unsigned int *count, int *driverVersion,
                                        uint64_t *imageCacheSize, int *sharesPages,
                                        int *cachesUploads, int *loadingMode)
{
    int found;
    if (!devices || !count)
        return CUDA_ERROR_INVALID_VALUE;
    if (imageCacheSize)
        *imageCacheSize = job->session->image_cache_size;
    if (cachesUploads)
        *cachesUploads = vgpu_upload_cache_limit(job->session) != 0;
    if (sharesPages)
        *sharesPages = !job->session->tenancy.no_shared_pages;
    VGPU_CUDA_TRY(vgpu_driver.cuDriverGetVersion(driverVersion));
    CUmoduleLoadingMode mode = CU_MODULE_EAGER_LOADING;
    vgpu_driver.cuModuleGetLoadingMode(&mode);
    if (loadingMode)
        *loadingMode = (int)mode;
    VGPU_CUDA_TRY(vgpu_driver.cuDeviceGetCount(&found));
    *count = (unsigned)VGPU_MIN(found, VGPU_DEVICE_MAX);
    vgpuDevice *descriptions = vgpu_coder_alloc(&job->coder, *count, sizeof *descriptions);
    if (!descriptions)
        return job->coder.error;
    for (unsigned i = 0; i < *count; i++)
        VGPU_CUDA_TRY(describe(job, &descriptions[i], (int)i));
    *devices = descriptions;
    return CUDA_SUCCESS;
}
