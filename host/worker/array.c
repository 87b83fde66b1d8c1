/* Arrays, which are charged to the ledger until their handle goes. */
#include "codec/array.h"

#include "host/worker/handles.h"
#include "proto/worker_bodies.h"

static size_t halve(size_t extent)
{
    return extent > 1 ? extent / 2 : extent;
}

static uint64_t bytes_in(CUDA_ARRAY3D_DESCRIPTOR shape, unsigned levels)
{
    /* These get their memory from cuMemCreate, which is charged already. */
    if (shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0;
    size_t element = vgpu_array_element_bytes(&shape);
    uint64_t elements = 0;
    bool has_layers = shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    for (unsigned level = 0; level == 0 || level < VGPU_MIN(levels, 32); level++) {
        elements += shape.Width * (shape.Height + !shape.Height) * (shape.Depth + !shape.Depth);
        shape.Width = halve(shape.Width);
        shape.Height = halve(shape.Height);
        shape.Depth = has_layers ? shape.Depth : halve(shape.Depth);
    }
    /* Block and video formats take no more than this. */
    return elements * (element ? element : (size_t)2 * shape.NumChannels);
}

static CUresult charge(struct vgpu_job *job, enum vgpu_kind kind, const void *real, uint64_t bytes)
{
    struct vgpu_handle *handle = vgpu_handle_find(job, vgpu_pack_handle(&job->coder, kind, real));
    if (!handle)
        return CUDA_ERROR_OUT_OF_MEMORY;
    handle->charge = bytes;
    vgpu_ledger_charge(&job->session->ledger, VGPU_DEVICE_MEMORY, bytes);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuArrayCreate(struct vgpu_job *job, CUarray *pHandle,
                                  const CUDA_ARRAY_DESCRIPTOR *pAllocateArray)
{
    const CUDA_ARRAY_DESCRIPTOR *flat = pAllocateArray;
    if (!pHandle || !flat)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuArrayCreate(pHandle, flat)));
    CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width,  flat->Height,      0,
                                     flat->Format, flat->NumChannels, 0};
    return charge(job, VGPU_ARRAY, *pHandle, bytes_in(shape, 1));
}

CUresult vgpu_serve_cuArray3DCreate(struct vgpu_job *job, CUarray *pHandle,
                                    const CUDA_ARRAY3D_DESCRIPTOR *pAllocateArray)
{
    if (!pHandle || !pAllocateArray)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuArray3DCreate(pHandle, pAllocateArray)));
    return charge(job, VGPU_ARRAY, *pHandle, bytes_in(*pAllocateArray, 1));
}

CUresult vgpu_serve_cuMipmappedArrayCreate(struct vgpu_job *job, CUmipmappedArray *pHandle,
                                           const CUDA_ARRAY3D_DESCRIPTOR *pMipmappedArrayDesc,
                                           unsigned int numMipmapLevels)
{
    const CUDA_ARRAY3D_DESCRIPTOR *shape = pMipmappedArrayDesc;
    if (!pHandle || !shape)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, vgpu_driver.cuMipmappedArrayCreate(pHandle, shape, numMipmapLevels)));
    return charge(job, VGPU_MIPMAP, *pHandle, bytes_in(*shape, numMipmapLevels));
}
