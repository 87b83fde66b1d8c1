/* The entry points for single copies, each of which is a 3D copy in the end. */
#include <string.h>

#include "host/softgpu/driver/copy.h"

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy =
        soft_linear_copy(CU_MEMORYTYPE_UNIFIED, dst, CU_MEMORYTYPE_UNIFIED, src, ByteCount);
    return soft_copy(&copy, NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy =
        soft_linear_copy(CU_MEMORYTYPE_UNIFIED, dst, CU_MEMORYTYPE_UNIFIED, src, ByteCount);
    return soft_copy(&copy, hStream, SOFT_ASYNCHRONOUS);
}

CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy = soft_linear_copy(CU_MEMORYTYPE_DEVICE, dstDevice, CU_MEMORYTYPE_HOST,
                                          (uintptr_t)srcHost, ByteCount);
    return soft_copy(&copy, NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy = soft_linear_copy(CU_MEMORYTYPE_DEVICE, dstDevice, CU_MEMORYTYPE_HOST,
                                          (uintptr_t)srcHost, ByteCount);
    return soft_copy(&copy, hStream, SOFT_ASYNCHRONOUS);
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy = soft_linear_copy(CU_MEMORYTYPE_HOST, (uintptr_t)dstHost,
                                          CU_MEMORYTYPE_DEVICE, srcDevice, ByteCount);
    return soft_copy(&copy, NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy = soft_linear_copy(CU_MEMORYTYPE_HOST, (uintptr_t)dstHost,
                                          CU_MEMORYTYPE_DEVICE, srcDevice, ByteCount);
    return soft_copy(&copy, hStream, SOFT_ASYNCHRONOUS);
}

CUresult cuMemcpyDtoD(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy = soft_linear_copy(CU_MEMORYTYPE_DEVICE, dstDevice, CU_MEMORYTYPE_DEVICE,
                                          srcDevice, ByteCount);
    return soft_copy(&copy, NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy = soft_linear_copy(CU_MEMORYTYPE_DEVICE, dstDevice, CU_MEMORYTYPE_DEVICE,
                                          srcDevice, ByteCount);
    return soft_copy(&copy, hStream, SOFT_ASYNCHRONOUS);
}

CUresult cuMemcpyHtoA(CUarray dstArray, size_t dstOffset, const void *srcHost, size_t ByteCount)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy =
        soft_linear_copy(CU_MEMORYTYPE_ARRAY, 0, CU_MEMORYTYPE_HOST, (uintptr_t)srcHost, ByteCount);
    copy.dstArray = dstArray;
    copy.dstXInBytes = dstOffset;
    return soft_copy(&copy, NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemcpyHtoAAsync(CUarray dstArray, size_t dstOffset, const void *srcHost,
                           size_t ByteCount, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy =
        soft_linear_copy(CU_MEMORYTYPE_ARRAY, 0, CU_MEMORYTYPE_HOST, (uintptr_t)srcHost, ByteCount);
    copy.dstArray = dstArray;
    copy.dstXInBytes = dstOffset;
    return soft_copy(&copy, hStream, SOFT_ASYNCHRONOUS);
}

CUresult cuMemcpyAtoH(void *dstHost, CUarray srcArray, size_t srcOffset, size_t ByteCount)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy =
        soft_linear_copy(CU_MEMORYTYPE_HOST, (uintptr_t)dstHost, CU_MEMORYTYPE_ARRAY, 0, ByteCount);
    copy.srcArray = srcArray;
    copy.srcXInBytes = srcOffset;
    return soft_copy(&copy, NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemcpyAtoHAsync(void *dstHost, CUarray srcArray, size_t srcOffset, size_t ByteCount,
                           CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy =
        soft_linear_copy(CU_MEMORYTYPE_HOST, (uintptr_t)dstHost, CU_MEMORYTYPE_ARRAY, 0, ByteCount);
    copy.srcArray = srcArray;
    copy.srcXInBytes = srcOffset;
    return soft_copy(&copy, hStream, SOFT_ASYNCHRONOUS);
}

CUresult cuMemcpyDtoA(CUarray dstArray, size_t dstOffset, CUdeviceptr srcDevice, size_t ByteCount)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy =
        soft_linear_copy(CU_MEMORYTYPE_ARRAY, 0, CU_MEMORYTYPE_DEVICE, srcDevice, ByteCount);
    copy.dstArray = dstArray;
    copy.dstXInBytes = dstOffset;
    return soft_copy(&copy, NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemcpyAtoD(CUdeviceptr dstDevice, CUarray srcArray, size_t srcOffset, size_t ByteCount)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy =
        soft_linear_copy(CU_MEMORYTYPE_DEVICE, dstDevice, CU_MEMORYTYPE_ARRAY, 0, ByteCount);
    copy.srcArray = srcArray;
    copy.srcXInBytes = srcOffset;
    return soft_copy(&copy, NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemcpyAtoA(CUarray dstArray, size_t dstOffset, CUarray srcArray, size_t srcOffset,
                      size_t ByteCount)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy =
        soft_linear_copy(CU_MEMORYTYPE_ARRAY, 0, CU_MEMORYTYPE_ARRAY, 0, ByteCount);
    copy.dstArray = dstArray;
    copy.dstXInBytes = dstOffset;
    copy.srcArray = srcArray;
    copy.srcXInBytes = srcOffset;
    return soft_copy(&copy, NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemcpyPeer(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice,
                      CUcontext srcContext, size_t ByteCount)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy = soft_linear_copy(CU_MEMORYTYPE_DEVICE, dstDevice, CU_MEMORYTYPE_DEVICE,
                                          srcDevice, ByteCount);
    return soft_copy_peer(&copy, dstContext, srcContext, NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice,
                           CUcontext srcContext, size_t ByteCount, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    CUDA_MEMCPY3D copy = soft_linear_copy(CU_MEMORYTYPE_DEVICE, dstDevice, CU_MEMORYTYPE_DEVICE,
                                          srcDevice, ByteCount);
    return soft_copy_peer(&copy, dstContext, srcContext, hStream, SOFT_ASYNCHRONOUS);
}

static CUresult copy_2d(const CUDA_MEMCPY2D *given, CUstream stream, enum soft_timing timing)
{
    SOFT_REQUIRE(given);
    CUDA_MEMCPY3D copy = {.srcXInBytes = given->srcXInBytes,
                          .srcY = given->srcY,
                          .srcMemoryType = given->srcMemoryType,
                          .srcHost = given->srcHost,
                          .srcDevice = given->srcDevice,
                          .srcArray = given->srcArray,
                          .srcPitch = given->srcPitch,
                          .dstXInBytes = given->dstXInBytes,
                          .dstY = given->dstY,
                          .dstMemoryType = given->dstMemoryType,
                          .dstHost = given->dstHost,
                          .dstDevice = given->dstDevice,
                          .dstArray = given->dstArray,
                          .dstPitch = given->dstPitch,
                          .WidthInBytes = given->WidthInBytes,
                          .Height = given->Height,
                          .Depth = 1};
    return soft_copy(&copy, stream, timing);
}

CUresult cuMemcpy2D(const CUDA_MEMCPY2D *pCopy)
{
    SOFT_ENTER_CONTEXT(context);
    return copy_2d(pCopy, NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D *pCopy)
{
    SOFT_ENTER_CONTEXT(context);
    return copy_2d(pCopy, NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *pCopy, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return copy_2d(pCopy, hStream, SOFT_ASYNCHRONOUS);
}

CUresult cuMemcpy3D(const CUDA_MEMCPY3D *pCopy)
{
    SOFT_ENTER_CONTEXT(context);
    return soft_copy(pCopy, NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *pCopy, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return soft_copy(pCopy, hStream, SOFT_ASYNCHRONOUS);
}

/* The two structs differ only in that the contexts stand where the reserved fields do. */
static CUresult copy_3d_peer(const CUDA_MEMCPY3D_PEER *given, CUstream stream,
                             enum soft_timing timing)
{
    CUDA_MEMCPY3D copy;
    _Static_assert(sizeof copy == sizeof *given, "the same layout");
    SOFT_REQUIRE(given);
    memcpy(&copy, given, sizeof copy);
    copy.reserved0 = copy.reserved1 = NULL;
    return soft_copy_peer(&copy, given->dstContext, given->srcContext, stream, timing);
}

CUresult cuMemcpy3DPeer(const CUDA_MEMCPY3D_PEER *pCopy)
{
    SOFT_ENTER_CONTEXT(context);
    return copy_3d_peer(pCopy, NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER *pCopy, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return copy_3d_peer(pCopy, hStream, SOFT_ASYNCHRONOUS);
}
