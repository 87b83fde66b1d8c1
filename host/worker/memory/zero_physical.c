#include "host/worker/memory/zero_physical.h"

#include <stdlib.h>

#include "codec/base/log.h"
#include "host/worker/core/context.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/memory/zero.h"

struct vgpu_zeroed_mapping {
    LIST_ENTRY(vgpu_zeroed_mapping) link;
    CUmemGenericAllocationHandle handle; /* zero once the program has a mapping of it too */
    CUdeviceptr address;
    size_t size;
};

static CUresult map(struct vgpu_zeroed_mapping *mapping, CUdevice device)
{
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    VGPU_CUDA_TRY(vgpu_driver.cuMemAddressReserve(&mapping->address, mapping->size, 0, 0, 0));
    VGPU_CUDA_TRY(vgpu_driver.cuMemMap(mapping->address, mapping->size, 0, mapping->handle, 0));
    return vgpu_driver.cuMemSetAccess(mapping->address, mapping->size, &access, 1);
}

/* Undoes as much as `map` did. */
static void destroy(struct vgpu_job *job, struct vgpu_zeroed_mapping *mapping)
{
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    vgpu_job_leave(job);
    if (mapping->address) {
        vgpu_driver.cuMemUnmap(mapping->address, mapping->size);
        if (vgpu_driver.cuMemAddressFree(mapping->address, mapping->size) != CUDA_SUCCESS)
            vgpu_log(VGPU_LOG_WARN, "the driver keeps %zu bytes that were mapped to clear them",
                     mapping->size);
    }
    vgpu_job_return(job);
    vgpu_context_restore(job);
    free(mapping);
}

/* Any device can clear the host's memory. One that has a context needs no new one. */
static CUdevice device_for(struct vgpu_job *job, const CUmemLocation *location)
{
    if (location->type == CU_MEM_LOCATION_TYPE_DEVICE)
        return location->id;
    const struct vgpu_context *context = LIST_FIRST(&job->session->contexts.active);
    return context ? context->device : 0;
}

CUresult vgpu_zero_physical(struct vgpu_job *job, const CUmemLocation *location,
                            CUmemGenericAllocationHandle handle, size_t size)
{
    if (!job->session->tenancy.zero_memory)
        return CUDA_SUCCESS;
    struct vgpu_zeroed_mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *mapping = (struct vgpu_zeroed_mapping){.handle = handle, .size = size};
    CUdevice device = device_for(job, location);
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    CUresult result = VGPU_AWAY(job, map(mapping, device));
    if (result == CUDA_SUCCESS)
        result = vgpu_zero_range(job, device, (struct vgpu_window){mapping->address, size});
    if (result == CUDA_SUCCESS)
        LIST_INSERT_HEAD(&job->session->memory->zeroed, mapping, link);
    else
        destroy(job, mapping);
    return result;
}

/* The newest come first, and are the ones that programs name. */
static struct vgpu_zeroed_mapping *find(struct vgpu_session *session,
                                        CUmemGenericAllocationHandle handle)
{
    struct vgpu_zeroed_mapping *mapping = LIST_FIRST(&session->memory->zeroed);
    while (mapping && mapping->handle != handle)
        mapping = LIST_NEXT(mapping, link);
    return mapping;
}

void vgpu_zero_note_map(struct vgpu_session *session, CUmemGenericAllocationHandle handle)
{
    struct vgpu_zeroed_mapping *mapping = find(session, handle);
    if (mapping)
        mapping->handle = 0;
}

void vgpu_zero_note_unmap(struct vgpu_job *job)
{
    for (struct vgpu_zeroed_mapping *mapping;
         (mapping = LIST_FIRST(&job->session->memory->zeroed));) {
        LIST_REMOVE(mapping, link); /* NOLINT(clang-analyzer-unix.Malloc): it has left the list */
        destroy(job, mapping);
    }
}

void vgpu_zero_note_release(struct vgpu_job *job, CUmemGenericAllocationHandle handle)
{
    struct vgpu_zeroed_mapping *mapping = find(job->session, handle);
    if (!mapping)
        return;
    LIST_REMOVE(mapping, link);
    destroy(job, mapping);
}
