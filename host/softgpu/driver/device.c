#include "host/softgpu/driver/device.h"

#include <stdio.h>
#include <stdlib.h>

#include "host/softgpu/driver/array.h"
#include "host/softgpu/driver/call.h"
#include "host/softgpu/driver/settings.h"
#include "host/softgpu/engine/engine.h"

#define HAS(name, value) [CU_DEVICE_ATTRIBUTE_##name] = (value)

/* What neither this nor the model gives is 0: absent. */
static const int ATTRIBUTES[CU_DEVICE_ATTRIBUTE_MAX] = {
    HAS(MAX_THREADS_PER_BLOCK, SOFT_THREADS_PER_BLOCK),
    HAS(MAX_BLOCK_DIM_X, SOFT_THREADS_PER_BLOCK),
    HAS(MAX_BLOCK_DIM_Y, SOFT_THREADS_PER_BLOCK),
    HAS(MAX_BLOCK_DIM_Z, SOFT_BLOCK_Z_MAX),
    HAS(MAX_GRID_DIM_X, SOFT_GRID_X_MAX),
    HAS(MAX_GRID_DIM_Y, SOFT_GRID_YZ_MAX),
    HAS(MAX_GRID_DIM_Z, SOFT_GRID_YZ_MAX),
    HAS(MAX_SHARED_MEMORY_PER_BLOCK, SOFT_SHARED_DEFAULT),
    HAS(TOTAL_CONSTANT_MEMORY, 64 * 1024),
    HAS(WARP_SIZE, PTX_WARP_SIZE),
    HAS(MAX_PITCH, SOFT_PITCH_MAX),
    HAS(MAX_REGISTERS_PER_BLOCK, 64 * 1024),
    HAS(MAX_REGISTERS_PER_MULTIPROCESSOR, 64 * 1024),
    HAS(TEXTURE_ALIGNMENT, SOFT_PITCH_ALIGN),
    HAS(TEXTURE_PITCH_ALIGNMENT, SOFT_LINEAR_PITCH_ALIGN),
    HAS(MAXIMUM_TEXTURE1D_WIDTH, SOFT_ARRAY_1D_MAX),
    HAS(MAXIMUM_TEXTURE2D_WIDTH, SOFT_ARRAY_1D_MAX),
    HAS(MAXIMUM_TEXTURE2D_HEIGHT, SOFT_ARRAY_2D_MAX),
    HAS(MAXIMUM_TEXTURE3D_WIDTH, SOFT_ARRAY_3D_MAX),
    HAS(MAXIMUM_TEXTURE3D_HEIGHT, SOFT_ARRAY_3D_MAX),
    HAS(MAXIMUM_TEXTURE3D_DEPTH, SOFT_ARRAY_3D_MAX),
    HAS(MAXIMUM_TEXTURE1D_LAYERED_WIDTH, SOFT_LAYER_SIDE_MAX),
    HAS(MAXIMUM_TEXTURE2D_LAYERED_WIDTH, SOFT_LAYER_SIDE_MAX),
    HAS(MAXIMUM_TEXTURE2D_LAYERED_HEIGHT, SOFT_LAYER_SIDE_MAX),
    HAS(MAXIMUM_TEXTURE1D_LAYERED_LAYERS, SOFT_LAYERS_MAX),
    HAS(MAXIMUM_TEXTURE2D_LAYERED_LAYERS, SOFT_LAYERS_MAX),
    HAS(MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH, SOFT_MIPMAP_SIDE_MAX),
    HAS(MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH, SOFT_MIPMAP_SIDE_MAX),
    HAS(MAXIMUM_TEXTURE2D_MIPMAPPED_HEIGHT, SOFT_MIPMAP_SIDE_MAX),
    HAS(MAXIMUM_TEXTURECUBEMAP_WIDTH, SOFT_LAYER_SIDE_MAX),
    HAS(MAXIMUM_TEXTURECUBEMAP_LAYERED_WIDTH, SOFT_LAYER_SIDE_MAX),
    HAS(MAXIMUM_TEXTURECUBEMAP_LAYERED_LAYERS, SOFT_CUBE_LAYERS_MAX),
    HAS(MAXIMUM_SURFACECUBEMAP_WIDTH, SOFT_LAYER_SIDE_MAX),
    HAS(MAXIMUM_SURFACECUBEMAP_LAYERED_WIDTH, SOFT_LAYER_SIDE_MAX),
    HAS(MAXIMUM_SURFACECUBEMAP_LAYERED_LAYERS, SOFT_CUBE_LAYERS_MAX),
    HAS(MAXIMUM_SURFACE1D_WIDTH, SOFT_ARRAY_1D_MAX),
    HAS(MAXIMUM_SURFACE2D_WIDTH, SOFT_ARRAY_1D_MAX),
    HAS(MAXIMUM_SURFACE2D_HEIGHT, SOFT_ARRAY_2D_MAX),
    HAS(MAXIMUM_SURFACE3D_WIDTH, SOFT_ARRAY_3D_MAX),
    HAS(MAXIMUM_SURFACE3D_HEIGHT, SOFT_ARRAY_3D_MAX),
    HAS(MAXIMUM_SURFACE3D_DEPTH, SOFT_ARRAY_3D_MAX),
    HAS(MAXIMUM_SURFACE1D_LAYERED_WIDTH, SOFT_LAYER_SIDE_MAX),
    HAS(MAXIMUM_SURFACE2D_LAYERED_WIDTH, SOFT_LAYER_SIDE_MAX),
    HAS(MAXIMUM_SURFACE2D_LAYERED_HEIGHT, SOFT_LAYER_SIDE_MAX),
    HAS(MAXIMUM_SURFACE1D_LAYERED_LAYERS, SOFT_LAYERS_MAX),
    HAS(MAXIMUM_SURFACE2D_LAYERED_LAYERS, SOFT_LAYERS_MAX),
    HAS(MAXIMUM_TEXTURE1D_LINEAR_WIDTH, SOFT_LINEAR_WIDTH_MAX),
    HAS(MAXIMUM_TEXTURE2D_LINEAR_WIDTH, SOFT_ARRAY_1D_MAX),
    HAS(MAXIMUM_TEXTURE2D_LINEAR_HEIGHT, SOFT_ARRAY_2D_MAX),
    HAS(MAXIMUM_TEXTURE2D_LINEAR_PITCH, SOFT_LINEAR_PITCH_MAX),
    HAS(SURFACE_ALIGNMENT, SOFT_PITCH_ALIGN),
    HAS(GPU_OVERLAP, 1),
    HAS(CONCURRENT_KERNELS, 1),
    HAS(STREAM_PRIORITIES_SUPPORTED, 1),
    HAS(COMPUTE_PREEMPTION_SUPPORTED, 1),
    HAS(GLOBAL_L1_CACHE_SUPPORTED, 1),
    HAS(LOCAL_L1_CACHE_SUPPORTED, 1),
    HAS(COOPERATIVE_LAUNCH, 1),
    HAS(UNIFIED_ADDRESSING, 1),
    HAS(CAN_MAP_HOST_MEMORY, 1),
    HAS(HOST_REGISTER_SUPPORTED, 1),
    HAS(READ_ONLY_HOST_REGISTER_SUPPORTED, 1),
    HAS(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1),
    HAS(MANAGED_MEMORY, 1),
    HAS(CONCURRENT_MANAGED_ACCESS, 1),
    HAS(CAN_USE_64_BIT_STREAM_MEM_OPS, 1),
    HAS(CAN_USE_STREAM_WAIT_VALUE_NOR, 1),
    HAS(MEMORY_POOLS_SUPPORTED, 1),
    HAS(MEMPOOL_SUPPORTED_HANDLE_TYPES, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
    HAS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1),
    HAS(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1),
    HAS(DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED, 1),
    HAS(IPC_EVENT_SUPPORTED, 1),
    HAS(NUMA_ID, -1),
    HAS(HOST_NUMA_ID, -1),
    HAS(HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1),
};

CUresult soft_check_device(CUdevice device)
{
    return device >= 0 && device < soft_settings.devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

static int attribute_of(CUdevice device, CUdevice_attribute attribute)
{
    const struct soft_model *model = &soft_settings.model;
    const unsigned varying[CU_DEVICE_ATTRIBUTE_MAX] = {
        HAS(COMPUTE_CAPABILITY_MAJOR, model->arch / 10),
        HAS(COMPUTE_CAPABILITY_MINOR, model->arch % 10),
        HAS(MULTIPROCESSOR_COUNT, model->multiprocessors),
        HAS(LOCALITY_DOMAIN_COUNT, 1),
        HAS(LOCALITY_DOMAIN_MULTIPROCESSOR_COUNT, model->multiprocessors),
        HAS(TENSOR_MAP_LARGE_TENSOR_MIN_SIZE, INT32_MAX),
        HAS(MAX_THREADS_PER_MULTIPROCESSOR, model->threads),
        HAS(MAX_BLOCKS_PER_MULTIPROCESSOR, model->blocks),
        HAS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, model->shared_bytes),
        HAS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, soft_block_shared_max(model)),
        HAS(RESERVED_SHARED_MEMORY_PER_BLOCK, model->reserved_shared),
        HAS(CLOCK_RATE, model->clock_mhz * 1000),
        HAS(MEMORY_CLOCK_RATE, model->memory_clock_mhz * 1000),
        HAS(GLOBAL_MEMORY_BUS_WIDTH, model->bus_bits),
        HAS(L2_CACHE_SIZE, model->l2_bytes),
        HAS(MAX_PERSISTING_L2_CACHE_SIZE, model->persisting_l2_bytes),
        HAS(MAX_ACCESS_POLICY_WINDOW_SIZE, model->policy_window_bytes),
        HAS(ASYNC_ENGINE_COUNT, model->copy_engines),
        HAS(SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO, model->fp64_ratio),
        HAS(ECC_ENABLED, model->setting != NULL),
        HAS(CLUSTER_LAUNCH, soft_has_clusters(model)),
        HAS(TENSOR_MAP_ACCESS_SUPPORTED, soft_has_clusters(model)),
        HAS(MEM_SYNC_DOMAIN_COUNT, soft_sync_domains(model)),
        HAS(GPU_PCI_DEVICE_ID, soft_pci_id(model)),
        HAS(PCI_BUS_ID, (unsigned)soft_pci_bus(soft_settings.numbers[device])),
        HAS(MULTI_GPU_BOARD_GROUP_ID, (unsigned)device),
    };
    return ATTRIBUTES[attribute] ? ATTRIBUTES[attribute] : (int)varying[attribute];
}

CUresult cuDeviceGetCount(int *count)
{
    SOFT_ENTER();
    SOFT_REQUIRE(count);
    *count = soft_settings.devices;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    SOFT_ENTER();
    SOFT_REQUIRE(device);
    SOFT_TRY(soft_check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    SOFT_ENTER();
    SOFT_REQUIRE(name && len > 0);
    SOFT_TRY(soft_check_device(dev));
    snprintf(name, (size_t)len, "%s%s", soft_settings.model.name,
             soft_is_strict(SOFT_MIG) ? " MIG 7g" : "");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev)
{
    SOFT_ENTER();
    SOFT_REQUIRE(uuid);
    SOFT_TRY(soft_check_device(dev));
    *uuid = soft_uuid(soft_settings.numbers[dev]);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev)
{
    SOFT_ENTER();
    SOFT_REQUIRE(bytes);
    SOFT_TRY(soft_check_device(dev));
    *bytes = soft_settings.model.memory_bytes;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    SOFT_ENTER();
    SOFT_REQUIRE(pi);
    SOFT_TRY(soft_check_device(dev));
    SOFT_REQUIRE(attrib > 0 && attrib < CU_DEVICE_ATTRIBUTE_MAX);
    *pi = attribute_of(dev, attrib);
    return CUDA_SUCCESS;
}

CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice dev)
{
    SOFT_ENTER();
    SOFT_REQUIRE(major && minor);
    SOFT_TRY(soft_check_device(dev));
    *major = attribute_of(dev, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    *minor = attribute_of(dev, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetProperties(CUdevprop *prop, CUdevice dev)
{
    SOFT_ENTER();
    SOFT_REQUIRE(prop);
    SOFT_TRY(soft_check_device(dev));
    *prop = (CUdevprop){
        .maxThreadsPerBlock = SOFT_THREADS_PER_BLOCK,
        .maxThreadsDim = {SOFT_THREADS_PER_BLOCK, SOFT_THREADS_PER_BLOCK, SOFT_BLOCK_Z_MAX},
        .maxGridSize = {SOFT_GRID_X_MAX, SOFT_GRID_YZ_MAX, SOFT_GRID_YZ_MAX},
        .sharedMemPerBlock = SOFT_SHARED_DEFAULT,
        .totalConstantMemory = ATTRIBUTES[CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY],
        .SIMDWidth = PTX_WARP_SIZE,
        .memPitch = SOFT_PITCH_MAX,
        .regsPerBlock = ATTRIBUTES[CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK],
        .clockRate = attribute_of(dev, CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
        .textureAlign = SOFT_PITCH_ALIGN,
    };
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    SOFT_ENTER();
    SOFT_REQUIRE(pciBusId && len > 0);
    SOFT_TRY(soft_check_device(dev));
    snprintf(pciBusId, (size_t)len, "0000:%02X:00.0", soft_pci_bus(soft_settings.numbers[dev]));
    return CUDA_SUCCESS;
}

/* Takes domain:bus:device.function, bus:device.function or domain:bus:device. */
CUresult cuDeviceGetByPCIBusId(CUdevice *dev, const char *pciBusId)
{
    SOFT_ENTER();
    SOFT_REQUIRE(dev && pciBusId);
    unsigned long fields[3] = {0}, function = 0;
    int count = 0;
    char *rest;
    for (const char *text = pciBusId;; text = rest + 1) {
        fields[count++] = strtoul(text, &rest, 16);
        SOFT_REQUIRE(rest != text);
        if (*rest != ':' || count == 3)
            break;
    }
    SOFT_REQUIRE(count == 3 || (count == 2 && *rest == '.'));
    if (*rest == '.')
        function = strtoul(rest + 1, &rest, 16);
    SOFT_REQUIRE(*rest == '\0');
    bool rest_is_zero = !function && !fields[count - 1] && (count == 2 || !fields[0]);
    for (CUdevice device = 0; rest_is_zero && device < soft_settings.devices; device++) {
        if (fields[count - 2] == (unsigned long)soft_pci_bus(soft_settings.numbers[device])) {
            *dev = device;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetExecAffinitySupport(int *pi, CUexecAffinityType type, CUdevice dev)
{
    SOFT_ENTER();
    SOFT_REQUIRE(pi && type < CU_EXEC_AFFINITY_TYPE_MAX);
    SOFT_TRY(soft_check_device(dev));
    *pi = 0;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *canAccessPeer, CUdevice dev, CUdevice peerDev)
{
    SOFT_ENTER();
    SOFT_REQUIRE(canAccessPeer);
    SOFT_TRY(soft_check_device(dev));
    SOFT_TRY(soft_check_device(peerDev));
    *canAccessPeer = dev != peerDev && soft_settings.model.has_p2p;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attrib, CUdevice srcDevice,
                                 CUdevice dstDevice)
{
    SOFT_ENTER();
    SOFT_REQUIRE(value);
    SOFT_TRY(soft_check_device(srcDevice));
    SOFT_TRY(soft_check_device(dstDevice));
    if (srcDevice == dstDevice)
        return CUDA_ERROR_INVALID_DEVICE;
    SOFT_REQUIRE(attrib >= CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK &&
                 attrib <= CU_DEVICE_P2P_ATTRIBUTE_ONLY_PARTIAL_NATIVE_ATOMIC_SUPPORTED);
    *value =
        soft_settings.model.has_p2p && (attrib == CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED ||
                                        attrib == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED);
    return CUDA_SUCCESS;
}

/* `served` is what the link does natively, for every operation but the floats' least and greatest.
 */
static CUresult list_atomics(unsigned *capabilities, const CUatomicOperation *operations,
                             unsigned count, unsigned served)
{
    SOFT_REQUIRE(capabilities && operations && count);
    for (unsigned i = 0; i < count; i++) {
        SOFT_REQUIRE(operations[i] < CU_ATOMIC_OPERATION_MAX);
        capabilities[i] = operations[i] <= CU_ATOMIC_OPERATION_FLOAT_ADD ? served : 0;
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetHostAtomicCapabilities(unsigned int *capabilities,
                                           const CUatomicOperation *operations, unsigned int count,
                                           CUdevice dev)
{
    SOFT_ENTER();
    SOFT_TRY(soft_check_device(dev));
    return list_atomics(capabilities, operations, count, 0);
}

CUresult cuDeviceGetP2PAtomicCapabilities(unsigned int *capabilities,
                                          const CUatomicOperation *operations, unsigned int count,
                                          CUdevice srcDevice, CUdevice dstDevice)
{
    SOFT_ENTER();
    SOFT_TRY(soft_check_device(srcDevice));
    SOFT_TRY(soft_check_device(dstDevice));
    if (srcDevice == dstDevice)
        return CUDA_ERROR_INVALID_DEVICE;
    return list_atomics(capabilities, operations, count,
                        CU_ATOMIC_CAPABILITY_SIGNED | CU_ATOMIC_CAPABILITY_UNSIGNED |
                            CU_ATOMIC_CAPABILITY_SCALAR_32 | CU_ATOMIC_CAPABILITY_SCALAR_64);
}
