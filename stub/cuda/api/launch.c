/* Launches, in all their forms. */
#include "proto/stub_bodies.h"
#include "stub/cuda/api/arguments.h"
#include "stub/cuda/core/route.h"
#include "stub/cuda/core/stream_state.h"
#include "stub/cuda/memory/twin.h"

struct launch {
    struct vgpu_shape shape;
    struct vgpu_kernel_info *info;
    CUstream stream;
    uint32_t version;
    bool is_validating;
    vgpuArguments arguments;
    int packed;
    struct vgpu_send send;
};

/* A function's own cluster size counts as the launch's, where that has none. */
static CUresult add_required_cluster(struct vgpu_call *call, CUfunction function,
                                     struct launch *launch)
{
    unsigned *cluster = launch->shape.cluster;
    CUdevice device = (CUdevice)(launch->info->device - vgpu_process.devices);
    launch->shape.needs_validation |= launch->info->needs_cluster;
    if (cluster[0] || cluster[1] || cluster[2])
        return CUDA_SUCCESS;
    /* What was set on a kernel's function overrides the kernel's own. */
    if (vgpu_sets_clusters && call->thread->current &&
        vgpu_id_is(vgpu_id_of(function), VGPU_KERNEL))
        VGPU_CUDA_TRY(vgpu_cuKernelGetFunction(call, &function, (CUkernel)function));
    for (unsigned axis = 0; axis < 3; axis++) {
        CUfunction_attribute which = CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + axis;
        int blocks = 0;
        VGPU_CUDA_TRY(
            vgpu_id_is(vgpu_id_of(function), VGPU_KERNEL)
                ? vgpu_cuKernelGetAttribute(call, &blocks, which, (CUkernel)function, device)
                : vgpu_cuFuncGetAttribute(call, &blocks, which, function));
        cluster[axis] = (unsigned)blocks;
        launch->shape.needs_validation |= blocks != 0;
    }
    return CUDA_SUCCESS;
}

/* Sends all that must come before the launch's own message. */
static CUresult prepare(struct vgpu_call *call, struct launch *launch, CUfunction function,
                        CUstream stream, void **each, void **extra)
{
    if (vgpu_has_several_hosts())
        vgpu_route_by_stream(call, stream);
    VGPU_CUDA_TRY(vgpu_kernel_info_find(call, function, stream, &launch->info));
    call->host = launch->info->device->host;
    if (launch->info->needs_cluster || vgpu_sets_clusters)
        VGPU_CUDA_TRY(add_required_cluster(call, function, launch));
    VGPU_CUDA_TRY(
        vgpu_arguments_pack(call, launch->info, each, extra, &launch->arguments, &launch->packed));
    VGPU_CUDA_TRY(vgpu_twin_before_kernel(call));

    launch->stream = stream;
    launch->version = vgpu_kernel_info_version(launch->info);
    bool odd_size = launch->arguments.size != launch->info->argument_bytes;
    launch->shape.odd_size = odd_size ? (unsigned)launch->arguments.size + 1 : 0;
    launch->shape.needs_validation |= odd_size;
    launch->is_validating =
        !vgpu_kernel_info_accepts(launch->info, &launch->shape, launch->version);
    launch->send.must_wait = launch->is_validating;
    return CUDA_SUCCESS;
}

static CUresult conclude(struct vgpu_call *call, const struct launch *launch, CUresult result)
{
    if (launch->is_validating && result == CUDA_SUCCESS)
        vgpu_kernel_info_learn(launch->info, &launch->shape, launch->version);
    if (result == CUDA_SUCCESS && vgpu_process.launches_block &&
        !vgpu_stream_is_capturing(call, launch->stream))
        return vgpu_stream_synchronize(call, launch->stream);
    return result;
}

CUresult vgpu_cuLaunchKernel(struct vgpu_call *call, CUfunction f, unsigned int gridDimX,
                             unsigned int gridDimY, unsigned int gridDimZ, unsigned int blockDimX,
                             unsigned int blockDimY, unsigned int blockDimZ,
                             unsigned int sharedMemBytes, CUstream hStream, void **kernelParams,
                             void **extra)
{
    struct launch launch = {.shape = {.grid = {gridDimX, gridDimY, gridDimZ},
                                      .block = {blockDimX, blockDimY, blockDimZ},
                                      .shared = sharedMemBytes}};
    VGPU_CUDA_TRY(prepare(call, &launch, f, hStream, kernelParams, extra));
    return conclude(call, &launch,
                    vgpu_post_cuLaunchKernel(call, f, gridDimX, gridDimY, gridDimZ, blockDimX,
                                             blockDimY, blockDimZ, sharedMemBytes, hStream,
                                             launch.arguments.bytes, launch.arguments.size,
                                             launch.packed, launch.send));
}

CUresult vgpu_cuLaunchCooperativeKernel(struct vgpu_call *call, CUfunction f, unsigned int gridDimX,
                                        unsigned int gridDimY, unsigned int gridDimZ,
                                        unsigned int blockDimX, unsigned int blockDimY,
                                        unsigned int blockDimZ, unsigned int sharedMemBytes,
                                        CUstream hStream, void **kernelParams)
{
    struct launch launch = {.shape = {.grid = {gridDimX, gridDimY, gridDimZ},
                                      .block = {blockDimX, blockDimY, blockDimZ},
                                      .shared = sharedMemBytes,
                                      .cooperative = true,
                                      .needs_validation = true}};
    VGPU_CUDA_TRY(prepare(call, &launch, f, hStream, kernelParams, NULL));
    return conclude(call, &launch,
                    vgpu_post_cuLaunchCooperativeKernel(
                        call, f, gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ,
                        sharedMemBytes, hStream, launch.arguments.bytes, launch.arguments.size,
                        launch.send));
}

static void note_attribute(struct vgpu_shape *shape, const CUlaunchAttribute *attribute)
{
    const CUlaunchAttributeValue *value = &attribute->value;
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && value->cooperative)
        shape->cooperative = true;
    else if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        memcpy(shape->cluster, &value->clusterDim, sizeof shape->cluster);
    else if (attribute->id == CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION)
        memcpy(shape->preferred_cluster, &value->preferredClusterDim,
               sizeof shape->preferred_cluster);
    else if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE)
        shape->cluster_policy = value->clusterSchedulingPolicyPreference;
    else if (attribute->id == CU_LAUNCH_ATTRIBUTE_PORTABLE_CLUSTER_SIZE_MODE)
        shape->cluster_mode = value->portableClusterSizeMode;
    else if (attribute->id == CU_LAUNCH_ATTRIBUTE_SHARED_MEMORY_MODE)
        shape->shared_mode = value->sharedMemoryMode;
    else
        return;
    shape->attributes |= 1U << attribute->id;
    shape->needs_validation = true;
}

CUresult vgpu_cuLaunchKernelEx(struct vgpu_call *call, const CUlaunchConfig *config, CUfunction f,
                               void **kernelParams, void **extra)
{
    if (!config || (config->numAttrs && !config->attrs))
        return CUDA_ERROR_INVALID_VALUE;
    struct launch launch = {
        .shape = {.grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                  .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
                  .shared = config->sharedMemBytes}};
    CUgraphDeviceNode *device_node = NULL;
    for (unsigned i = 0; i < config->numAttrs; i++) {
        note_attribute(&launch.shape, &config->attrs[i]);
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE)
            device_node = &config->attrs[i].value.deviceUpdatableKernelNode.devNode;
    }
    VGPU_CUDA_TRY(prepare(call, &launch, f, config->hStream, kernelParams, extra));
    launch.send.must_wait |= device_node != NULL;
    CUresult result = vgpu_post_cuLaunchKernelEx(call, config, f, launch.arguments.bytes,
                                                 launch.arguments.size, launch.packed, launch.send);
    if (result == CUDA_SUCCESS && device_node) {
        uint64_t made = 0;
        result = vgpu_wait_vgpuLastDeviceNode(call, &made);
        *device_node = vgpu_handle_for(made);
    }
    return conclude(call, &launch, result);
}

CUresult vgpu_cuLaunchCooperativeKernelMultiDevice(struct vgpu_call *call,
                                                   CUDA_LAUNCH_PARAMS *launchParamsList,
                                                   unsigned int numDevices, unsigned int flags)
{
    if (!launchParamsList || numDevices > VGPU_DEVICE_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    vgpuArguments arguments[VGPU_DEVICE_MAX];
    for (unsigned i = 0; i < numDevices; i++) {
        const CUDA_LAUNCH_PARAMS *one = &launchParamsList[i];
        struct launch launch = {0};
        VGPU_CUDA_TRY(prepare(call, &launch, one->function, one->hStream, one->kernelParams, NULL));
        arguments[i] = launch.arguments;
    }
    return vgpu_wait_cuLaunchCooperativeKernelMultiDevice(call, launchParamsList, numDevices, flags,
                                                          arguments);
}

/* The forms from before CUDA 4.0, whose shape and arguments the driver keeps in the function. */

CUresult vgpu_cuParamSetv(struct vgpu_call *call, CUfunction hfunc, int offset, void *ptr,
                          unsigned int numbytes)
{
    VGPU_CUDA_TRY(vgpu_wait_cuParamSetv(call, hfunc, offset, ptr, numbytes));
    return vgpu_twin_map_through(call, ptr, ptr ? numbytes : 0);
}

CUresult vgpu_cuLaunch(struct vgpu_call *call, CUfunction f)
{
    VGPU_CUDA_TRY(vgpu_twin_before_kernel(call));
    return vgpu_wait_cuLaunch(call, f);
}

CUresult vgpu_cuLaunchGrid(struct vgpu_call *call, CUfunction f, int grid_width, int grid_height)
{
    VGPU_CUDA_TRY(vgpu_twin_before_kernel(call));
    return vgpu_wait_cuLaunchGrid(call, f, grid_width, grid_height);
}

CUresult vgpu_cuLaunchGridAsync(struct vgpu_call *call, CUfunction f, int grid_width,
                                int grid_height, CUstream hStream)
{
    VGPU_CUDA_TRY(vgpu_twin_before_kernel(call));
    return vgpu_wait_cuLaunchGridAsync(call, f, grid_width, grid_height, hStream);
}
