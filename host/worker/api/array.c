/* Arrays, which are charged to the ledger until their handle goes. */
#include "codec/cuda/array.h"
#include "host/worker/core/context.h"
#include "host/worker/memory/zero.h"
#include "host/worker/quota/quota.h"
#include "proto/worker_bodies.h"

enum {
    /* No call says what an array takes. NVIDIA's devices keep one in tiles of at least this. */
    TILE_WIDTH_BYTES = 64,
    TILE_ROWS = 8,
    LEVEL_MAX = 32,
};

static size_t halve(size_t extent)
{
    return extent > 1 ? extent / 2 : extent;
}

/* The others get theirs from cuMemCreate, which is charged already. */
static bool has_memory(const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    return !(shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING));
}

static uint64_t bytes_in(CUDA_ARRAY3D_DESCRIPTOR shape, unsigned levels)
{
    uint64_t element = vgpu_array_element_bytes(&shape), bytes = 0;
    /* Block and video formats take no more than this. */
    element = element ? element : (uint64_t)2 * shape.NumChannels;
    bool has_layers = shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    for (unsigned level = 1;; level++) {
        uint64_t row =
            vgpu_bytes_rounded(vgpu_bytes_product(shape.Width, element), TILE_WIDTH_BYTES);
        uint64_t rows = shape.Height ? vgpu_bytes_rounded(shape.Height, TILE_ROWS) : 1;
        bytes = vgpu_bytes_sum(
            bytes, vgpu_bytes_product(vgpu_bytes_product(row, rows), shape.Depth + !shape.Depth));
        bool is_last = shape.Width <= 1 && shape.Height <= 1 && (has_layers || shape.Depth <= 1);
        if (level >= levels || is_last)
            return vgpu_bytes_rounded(bytes, VGPU_CHARGE_UNIT);
        shape.Width = halve(shape.Width);
        shape.Height = halve(shape.Height);
        shape.Depth = has_layers ? shape.Depth : halve(shape.Depth);
    }
}

static CUresult open_charge(struct vgpu_job *job, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                            unsigned levels, struct vgpu_charge **out)
{
    CUdevice device;
    VGPU_CUDA_TRY(vgpu_context_device(job, job->context, &device));
    return vgpu_charge_open(job, device, has_memory(shape) ? bytes_in(*shape, levels) : 0, out);
}

/* After the driver's call, whose result this is. Takes over the charge. */
static CUresult finish(struct vgpu_job *job, CUresult result, CUarray array,
                       struct vgpu_charge *charge)
{
    if (result == CUDA_SUCCESS && charge->bytes) {
        result = vgpu_zero_array(job, charge->device, array);
        if (result != CUDA_SUCCESS)
            VGPU_AWAY(job, vgpu_driver.cuArrayDestroy(array));
    }
    return vgpu_handle_charge(job, result, VGPU_ARRAY, array, charge);
}

CUresult vgpu_serve_cuArrayCreate(struct vgpu_job *job, CUarray *pHandle,
                                  const CUDA_ARRAY_DESCRIPTOR *pAllocateArray)
{
    const CUDA_ARRAY_DESCRIPTOR *flat = pAllocateArray;
    if (!pHandle || !flat)
        return CUDA_ERROR_INVALID_VALUE;
    CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width,  flat->Height,      0,
                                     flat->Format, flat->NumChannels, 0};
    struct vgpu_charge *charge;
    VGPU_CUDA_TRY(open_charge(job, &shape, 1, &charge));
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuArrayCreate(pHandle, flat));
    return finish(job, result, *pHandle, charge);
}

CUresult vgpu_serve_cuArray3DCreate(struct vgpu_job *job, CUarray *pHandle,
                                    const CUDA_ARRAY3D_DESCRIPTOR *pAllocateArray)
{
    if (!pHandle || !pAllocateArray)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_charge *charge;
    VGPU_CUDA_TRY(open_charge(job, pAllocateArray, 1, &charge));
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuArray3DCreate(pHandle, pAllocateArray));
    return finish(job, result, *pHandle, charge);
}

/* The driver may have made fewer levels than were asked for. */
static CUresult zero_levels(struct vgpu_job *job, CUdevice device, CUmipmappedArray mipmap,
                            unsigned levels)
{
    for (unsigned level = 0;
         job->session->tenancy.zero_memory && level < LEVEL_MAX && (!level || level < levels);
         level++) {
        CUarray array;
        CUresult found = vgpu_driver.cuMipmappedArrayGetLevel(&array, mipmap, level);
        if (found == CUDA_ERROR_INVALID_VALUE && level)
            break;
        VGPU_CUDA_TRY(found);
        VGPU_CUDA_TRY(vgpu_zero_array(job, device, array));
    }
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuMipmappedArrayCreate(struct vgpu_job *job, CUmipmappedArray *pHandle,
                                           const CUDA_ARRAY3D_DESCRIPTOR *pMipmappedArrayDesc,
                                           unsigned int numMipmapLevels)
{
    const CUDA_ARRAY3D_DESCRIPTOR *shape = pMipmappedArrayDesc;
    if (!pHandle || !shape)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_charge *charge;
    VGPU_CUDA_TRY(open_charge(job, shape, numMipmapLevels, &charge));
    CUresult result =
        VGPU_AWAY(job, vgpu_driver.cuMipmappedArrayCreate(pHandle, shape, numMipmapLevels));
    if (result == CUDA_SUCCESS && charge->bytes) {
        result = zero_levels(job, charge->device, *pHandle, numMipmapLevels);
        if (result != CUDA_SUCCESS)
            VGPU_AWAY(job, vgpu_driver.cuMipmappedArrayDestroy(*pHandle));
    }
    return vgpu_handle_charge(job, result, VGPU_MIPMAP, *pHandle, charge);
}
