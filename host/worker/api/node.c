/* Graph nodes' parameters, which hold pointers that mean nothing to the other side. */
#include "host/worker/api/arguments.h"
#include "host/worker/api/callback.h"
#include "host/worker/api/memcpy3d.h"
#include "host/worker/memory/address_map.h"
#include "proto/cuda_coders.h"

static struct vgpu_job *job_of(struct vgpu_coder *coder)
{
    return VGPU_OWNER(coder, struct vgpu_job, coder);
}

void vgpu_inbound_CudaKernelNodeParams(struct vgpu_coder *coder, const vgpuKernelNode *sent,
                                       CUDA_KERNEL_NODE_PARAMS *value)
{
    struct vgpu_driver_arguments given = {0};
    CUfunction code = sent->function ? sent->function : (CUfunction)sent->kernel;
    vgpu_coder_fail(
        coder, vgpu_arguments_unpack(job_of(coder), code, sent->arguments, sent->packed, &given));
    *value = (CUDA_KERNEL_NODE_PARAMS){
        sent->function, sent->grid[0], sent->grid[1], sent->grid[2], sent->block[0], sent->block[1],
        sent->block[2], sent->shared,  given.each,    given.extra,   sent->kernel,   sent->context};
}

void vgpu_outbound_CudaKernelNodeParams(struct vgpu_coder *coder,
                                        const CUDA_KERNEL_NODE_PARAMS *value, vgpuKernelNode *sent)
{
    *sent = (vgpuKernelNode){.function = value->func,
                             .kernel = value->kern,
                             .context = value->ctx,
                             .grid = {value->gridDimX, value->gridDimY, value->gridDimZ},
                             .block = {value->blockDimX, value->blockDimY, value->blockDimZ},
                             .shared = value->sharedMemBytes};
    CUfunction code = value->func ? value->func : (CUfunction)value->kern;
    struct vgpu_driver_arguments given = {value->kernelParams, value->extra};
    vgpu_coder_fail(
        coder, vgpu_arguments_pack(job_of(coder), code, !value->func, given, &sent->arguments));
}

void vgpu_inbound_CudaHostNodeParams(struct vgpu_coder *coder, const vgpuHostNode *sent,
                                     CUDA_HOST_NODE_PARAMS *value)
{
    vgpu_coder_fail(coder, vgpu_callbacks_prepare(job_of(coder)->session));
    *value = (CUDA_HOST_NODE_PARAMS){vgpu_callback_run, (void *)(uintptr_t)sent->callback};
}

void vgpu_outbound_CudaHostNodeParams(struct vgpu_coder *coder, const CUDA_HOST_NODE_PARAMS *value,
                                      vgpuHostNode *sent)
{
    if (vgpu_coder_expect(coder, value->fn == vgpu_callback_run))
        sent->callback = (uintptr_t)value->userData;
}

void vgpu_inbound_CudaMemcpy3d(struct vgpu_coder *coder, const vgpuMemcpy3d *sent,
                               CUDA_MEMCPY3D *value)
{
    if (vgpu_owns_side(job_of(coder), sent, &sent->source) &&
        vgpu_owns_side(job_of(coder), sent, &sent->target))
        *value = vgpu_memcpy3d_to_3d(sent);
}

void vgpu_outbound_CudaMemcpy3d(struct vgpu_coder *coder, const CUDA_MEMCPY3D *value,
                                vgpuMemcpy3d *sent)
{
    (void)coder;
    *sent = vgpu_memcpy3d_from_3d(value);
}

void vgpu_inbound_CudaMemsetNodeParams(struct vgpu_coder *coder,
                                       const CUDA_MEMSET_NODE_PARAMS *sent,
                                       CUDA_MEMSET_NODE_PARAMS *value)
{
    if (vgpu_owns_rows(job_of(coder), sent->dst, sent->pitch, sent->elementSize, sent->width,
                       sent->height))
        *value = *sent;
}

void vgpu_outbound_CudaMemsetNodeParams(struct vgpu_coder *coder,
                                        const CUDA_MEMSET_NODE_PARAMS *value,
                                        CUDA_MEMSET_NODE_PARAMS *sent)
{
    (void)coder;
    *sent = *value;
}

/* The wire has the host's own ordinals. */
void vgpu_inbound_CUmemLocation(struct vgpu_coder *coder, const CUmemLocation *sent,
                                CUmemLocation *value)
{
    /* The stub sends none, and its id is no ordinal that a quota could be charged to. */
    if (sent->type == CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN)
        vgpu_coder_fail(coder, CUDA_ERROR_INVALID_VALUE);
    *value = *sent;
}

void vgpu_outbound_CUmemLocation(struct vgpu_coder *coder, const CUmemLocation *value,
                                 CUmemLocation *sent)
{
    (void)coder;
    *sent = *value;
}
