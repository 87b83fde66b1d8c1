/* What one device can do with another's memory. Between hosts that is nothing, and a hint about it
 * has nothing to steer. */
#include "proto/cuda_enums.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/api/device.h"
#include "stub/cuda/core/context_state.h"
#include "stub/cuda/core/route.h"
#include "stub/cuda/core/stream_state.h"
#include "stub/cuda/memory/address_map.h"

static bool are_apart(CUdevice one, CUdevice other)
{
    const struct vgpu_device *a, *b;
    return vgpu_device_find(one, &a) == CUDA_SUCCESS &&
           vgpu_device_find(other, &b) == CUDA_SUCCESS && a->host != b->host;
}

CUresult vgpu_cuDeviceCanAccessPeer(struct vgpu_call *call, int *canAccessPeer, CUdevice dev,
                                    CUdevice peerDev)
{
    return are_apart(dev, peerDev)
               ? VGPU_ANSWER(canAccessPeer, 0)
               : vgpu_cached_cuDeviceCanAccessPeer(call, canAccessPeer, dev, peerDev);
}

CUresult vgpu_cuDeviceGetP2PAttribute(struct vgpu_call *call, int *value,
                                      CUdevice_P2PAttribute attrib, CUdevice srcDevice,
                                      CUdevice dstDevice)
{
    if (!are_apart(srcDevice, dstDevice))
        return vgpu_cached_cuDeviceGetP2PAttribute(call, value, attrib, srcDevice, dstDevice);
    bool is_known = VGPU_IN_ENUM(CUdevice_P2PAttribute, attrib);
    return is_known ? VGPU_ANSWER(value, 0) : CUDA_ERROR_INVALID_VALUE;
}

CUresult vgpu_cuDeviceGetP2PAtomicCapabilities(struct vgpu_call *call, unsigned int *capabilities,
                                               const CUatomicOperation *operations,
                                               unsigned int count, CUdevice srcDevice,
                                               CUdevice dstDevice)
{
    if (!are_apart(srcDevice, dstDevice))
        return vgpu_cached_cuDeviceGetP2PAtomicCapabilities(call, capabilities, operations, count,
                                                            srcDevice, dstDevice);
    if (!capabilities || !operations || !count)
        return CUDA_ERROR_INVALID_VALUE;
    for (unsigned i = 0; i < count; i++) {
        if ((unsigned)operations[i] >= CU_ATOMIC_OPERATION_MAX)
            return CUDA_ERROR_INVALID_VALUE;
        capabilities[i] = 0;
    }
    return CUDA_SUCCESS;
}

static bool is_foreign(struct vgpu_call *call, CUcontext peer)
{
    struct vgpu_item *own, *other;
    return peer && vgpu_context_find(call, NULL, &own) == CUDA_SUCCESS &&
           vgpu_context_find(call, peer, &other) == CUDA_SUCCESS &&
           are_apart(own->context.device, other->context.device);
}

CUresult vgpu_cuCtxEnablePeerAccess(struct vgpu_call *call, CUcontext peerContext,
                                    unsigned int Flags)
{
    return is_foreign(call, peerContext)
               ? CUDA_ERROR_PEER_ACCESS_UNSUPPORTED
               : vgpu_wait_cuCtxEnablePeerAccess(call, peerContext, Flags);
}

CUresult vgpu_cuCtxDisablePeerAccess(struct vgpu_call *call, CUcontext peerContext)
{
    return is_foreign(call, peerContext) ? CUDA_ERROR_PEER_ACCESS_NOT_ENABLED
                                         : vgpu_wait_cuCtxDisablePeerAccess(call, peerContext);
}

/* On other hosts than its own, managed memory is pinned memory, which never moves. */
static bool is_moot(struct vgpu_call *call, CUdeviceptr address, size_t size,
                    CUmemLocation location)
{
    if (!vgpu_has_several_hosts())
        return false;
    const struct vgpu_device *device = NULL;
    struct vgpu_place place = vgpu_memory_locate(address, true);
    if (location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
        vgpu_device_find(location.id, &device) != CUDA_SUCCESS)
        return false;
    return place.kind == VGPU_MANAGED && vgpu_window_holds(place.span, address, size) &&
           (place.host != vgpu_call_host(call) || (device && device->host != place.host));
}

CUresult vgpu_cuMemAdvise(struct vgpu_call *call, CUdeviceptr devPtr, size_t count,
                          CUmem_advise advice, CUmemLocation location)
{
    bool is_local = advice == CU_MEM_ADVISE_SET_READ_MOSTLY ||
                    advice == CU_MEM_ADVISE_UNSET_READ_MOSTLY ||
                    advice == CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION;
    if (!is_moot(call, devPtr, count, location))
        return vgpu_wait_cuMemAdvise(call, devPtr, count, advice, location);
    /* These ignore the location. */
    return is_local ? vgpu_wait_cuMemAdvise(call, devPtr, count, advice,
                                            (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_HOST})
                    : CUDA_SUCCESS;
}

CUresult vgpu_cuMemPrefetchAsync(struct vgpu_call *call, CUdeviceptr devPtr, size_t count,
                                 CUmemLocation location, unsigned int flags, CUstream hStream)
{
    struct vgpu_item *context;
    return is_moot(call, devPtr, count, location)
               ? vgpu_stream_context(call, hStream, &context)
               : vgpu_wait_cuMemPrefetchAsync(call, devPtr, count, location, flags, hStream);
}

CUresult vgpu_cuStreamAttachMemAsync(struct vgpu_call *call, CUstream hStream, CUdeviceptr dptr,
                                     size_t length, unsigned int flags)
{
    struct vgpu_item *context;
    return is_moot(call, dptr, length, (CUmemLocation){0})
               ? vgpu_stream_context(call, hStream, &context)
               : vgpu_wait_cuStreamAttachMemAsync(call, hStream, dptr, length, flags);
}
