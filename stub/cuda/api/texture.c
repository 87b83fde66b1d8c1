/* Textures, tensor maps and sparse arrays. Kernels reach linear memory through the first two
 * without being given its address, so a twin there becomes tracked. */
#include "proto/stub_bodies.h"
#include "stub/cuda/core/object.h"
#include "stub/cuda/memory/twin.h"

enum {
    TENSOR_RANK_MAX = 5
};

CUresult vgpu_cuTexObjectCreate(struct vgpu_call *call, CUtexObject *pTexObject,
                                const CUDA_RESOURCE_DESC *pResDesc,
                                const CUDA_TEXTURE_DESC *pTexDesc,
                                const CUDA_RESOURCE_VIEW_DESC *pResViewDesc)
{
    if (pResDesc && pResDesc->resType == CU_RESOURCE_TYPE_LINEAR)
        VGPU_CUDA_TRY(vgpu_twin_map(call, pResDesc->res.linear.devPtr));
    if (pResDesc && pResDesc->resType == CU_RESOURCE_TYPE_PITCH2D)
        VGPU_CUDA_TRY(vgpu_twin_map(call, pResDesc->res.pitch2D.devPtr));
    return vgpu_wait_cuTexObjectCreate(call, pTexObject, pResDesc, pTexDesc, pResViewDesc);
}

CUresult vgpu_cuTexRefSetAddress(struct vgpu_call *call, size_t *ByteOffset, CUtexref hTexRef,
                                 CUdeviceptr dptr, size_t bytes)
{
    VGPU_CUDA_TRY(vgpu_twin_map(call, dptr));
    return vgpu_wait_cuTexRefSetAddress(call, ByteOffset, hTexRef, dptr, bytes);
}

CUresult vgpu_cuTexRefSetAddress2D(struct vgpu_call *call, CUtexref hTexRef,
                                   const CUDA_ARRAY_DESCRIPTOR *desc, CUdeviceptr dptr,
                                   size_t Pitch)
{
    VGPU_CUDA_TRY(vgpu_twin_map(call, dptr));
    return vgpu_wait_cuTexRefSetAddress2D(call, hTexRef, desc, dptr, Pitch);
}

/* The rank says how much of the program's arrays is read. The host aligns a map of its own. */
static CUresult prepare_map(struct vgpu_call *call, const CUtensorMap *map, cuuint32_t rank,
                            const void *address)
{
    if (rank > TENSOR_RANK_MAX || (uintptr_t)map % 64)
        return CUDA_ERROR_INVALID_VALUE;
    return vgpu_twin_map(call, (uintptr_t)address);
}

CUresult vgpu_cuTensorMapEncodeIm2col(
    struct vgpu_call *call, CUtensorMap *tensorMap, CUtensorMapDataType tensorDataType,
    cuuint32_t tensorRank, void *globalAddress, const cuuint64_t *globalDim,
    const cuuint64_t *globalStrides, const int *pixelBoxLowerCorner, const int *pixelBoxUpperCorner,
    cuuint32_t channelsPerPixel, cuuint32_t pixelsPerColumn, const cuuint32_t *elementStrides,
    CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
    CUtensorMapL2promotion l2Promotion, CUtensorMapFloatOOBfill oobFill)
{
    VGPU_CUDA_TRY(prepare_map(call, tensorMap, tensorRank, globalAddress));
    return vgpu_cached_cuTensorMapEncodeIm2col(
        call, tensorMap, tensorDataType, tensorRank, globalAddress, globalDim, globalStrides,
        pixelBoxLowerCorner, pixelBoxUpperCorner, channelsPerPixel, pixelsPerColumn, elementStrides,
        interleave, swizzle, l2Promotion, oobFill);
}

CUresult vgpu_cuTensorMapEncodeIm2colWide(
    struct vgpu_call *call, CUtensorMap *tensorMap, CUtensorMapDataType tensorDataType,
    cuuint32_t tensorRank, void *globalAddress, const cuuint64_t *globalDim,
    const cuuint64_t *globalStrides, int pixelBoxLowerCornerWidth, int pixelBoxUpperCornerWidth,
    cuuint32_t channelsPerPixel, cuuint32_t pixelsPerColumn, const cuuint32_t *elementStrides,
    CUtensorMapInterleave interleave, CUtensorMapIm2ColWideMode mode, CUtensorMapSwizzle swizzle,
    CUtensorMapL2promotion l2Promotion, CUtensorMapFloatOOBfill oobFill)
{
    VGPU_CUDA_TRY(prepare_map(call, tensorMap, tensorRank, globalAddress));
    return vgpu_cached_cuTensorMapEncodeIm2colWide(
        call, tensorMap, tensorDataType, tensorRank, globalAddress, globalDim, globalStrides,
        pixelBoxLowerCornerWidth, pixelBoxUpperCornerWidth, channelsPerPixel, pixelsPerColumn,
        elementStrides, interleave, mode, swizzle, l2Promotion, oobFill);
}

CUresult vgpu_cuTensorMapEncodeTiled(struct vgpu_call *call, CUtensorMap *tensorMap,
                                     CUtensorMapDataType tensorDataType, cuuint32_t tensorRank,
                                     void *globalAddress, const cuuint64_t *globalDim,
                                     const cuuint64_t *globalStrides, const cuuint32_t *boxDim,
                                     const cuuint32_t *elementStrides,
                                     CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                     CUtensorMapL2promotion l2Promotion,
                                     CUtensorMapFloatOOBfill oobFill)
{
    VGPU_CUDA_TRY(prepare_map(call, tensorMap, tensorRank, globalAddress));
    return vgpu_cached_cuTensorMapEncodeTiled(
        call, tensorMap, tensorDataType, tensorRank, globalAddress, globalDim, globalStrides,
        boxDim, elementStrides, interleave, swizzle, l2Promotion, oobFill);
}

CUresult vgpu_cuTensorMapReplaceAddress(struct vgpu_call *call, CUtensorMap *tensorMap,
                                        void *globalAddress)
{
    VGPU_CUDA_TRY(prepare_map(call, tensorMap, 1, globalAddress));
    return vgpu_cached_cuTensorMapReplaceAddress(call, tensorMap, globalAddress);
}

CUresult vgpu_cuTensorMapSetAllocationClass(struct vgpu_call *call, CUtensorMap *tensorMap,
                                            CUtensorMapAllocClass allocClass,
                                            CUtensorMapAllocClass *outAllocClass)
{
    if (outAllocClass)
        *outAllocClass = CU_TENSOR_MAP_ALLOC_CLASS_SMALL; /* which it stays after a failure */
    return vgpu_cached_cuTensorMapSetAllocationClass(call, tensorMap, allocClass, outAllocClass);
}

static unsigned mask_on_host(struct vgpu_coder *coder, unsigned devices)
{
    unsigned mask = 0;
    for (CUdevice device = 0; devices; device++, devices >>= 1) {
        int32_t ordinal = devices & 1 ? vgpu_pack_device(coder, device) : -1;
        if (ordinal >= 0 && vgpu_coder_expect(coder, ordinal < 32))
            mask |= 1U << ordinal;
    }
    return mask;
}

CUresult vgpu_cuMemMapArrayAsync(struct vgpu_call *call, CUarrayMapInfo *mapInfoList,
                                 unsigned int count, CUstream hStream)
{
    struct vgpu_coder *coder = &call->coder;
    CUarrayMapInfo *list = mapInfoList ? vgpu_coder_alloc(coder, count, sizeof *list) : NULL;
    for (unsigned i = 0; list && i < count; i++) {
        list[i] = mapInfoList[i];
        list[i].deviceBitMask = mask_on_host(coder, list[i].deviceBitMask);
    }
    VGPU_CUDA_TRY(coder->error);
    return vgpu_wait_cuMemMapArrayAsync(call, list, count, hStream);
}
