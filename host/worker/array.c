/* Arrays, which are charged to the ledger until their handle goes. */
#include "host/worker/handles.h"
#include "proto/worker_bodies.h"

/* Block and planar formats take no more than this. */
static size_t channel_bytes(CUarray_format format)
{
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    default:
        return 4;
    }
}

static CUresult charge(struct vgpu_job *job, CUarray array, CUDA_ARRAY3D_DESCRIPTOR shape)
{
    struct vgpu_handle *handle =
        vgpu_handle_find(job, vgpu_pack_handle(&job->coder, VGPU_ARRAY, array));
    if (!handle)
        return CUDA_ERROR_OUT_OF_MEMORY;
    handle->charge = shape.Width * (shape.Height + !shape.Height) * (shape.Depth + !shape.Depth) *
                     shape.NumChannels * channel_bytes(shape.Format);
    vgpu_ledger_charge(&job->session->ledger, VGPU_DEVICE_MEMORY, handle->charge);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuArrayCreate(struct vgpu_job *job, CUarray *pHandle,
                                  const CUDA_ARRAY_DESCRIPTOR *pAllocateArray)
{
    const CUDA_ARRAY_DESCRIPTOR *flat = pAllocateArray;
    if (!pHandle || !flat)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuArrayCreate(pHandle, flat)));
    return charge(job, *pHandle,
                  (CUDA_ARRAY3D_DESCRIPTOR){flat->Width, flat->Height, 0, flat->Format,
                                            flat->NumChannels, 0});
}

CUresult vgpu_serve_cuArray3DCreate(struct vgpu_job *job, CUarray *pHandle,
                                    const CUDA_ARRAY3D_DESCRIPTOR *pAllocateArray)
{
    if (!pHandle || !pAllocateArray)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuArray3DCreate(pHandle, pAllocateArray)));
    return charge(job, *pHandle, *pAllocateArray);
}
