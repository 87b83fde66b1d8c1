/* cuGraphAddNode has its own versions of some parameter structs. They travel as the plain ones do,
 * on both sides, so each side writes its hooks once. */
#include "proto/cuda_coders.h"

_Static_assert(sizeof(CUDA_KERNEL_NODE_PARAMS_v3) == sizeof(CUDA_KERNEL_NODE_PARAMS), "the same");
_Static_assert(offsetof(CUDA_MEMSET_NODE_PARAMS_v2, ctx) == sizeof(CUDA_MEMSET_NODE_PARAMS),
               "a prefix");

void vgpu_outbound_CudaKernelNodeParamsV3(struct vgpu_coder *coder,
                                          const CUDA_KERNEL_NODE_PARAMS_v3 *value,
                                          vgpuKernelNode *sent)
{
    CUDA_KERNEL_NODE_PARAMS plain;
    vgpu_outbound_CudaKernelNodeParams(coder, memcpy(&plain, value, sizeof plain), sent);
}

void vgpu_inbound_CudaKernelNodeParamsV3(struct vgpu_coder *coder, const vgpuKernelNode *sent,
                                         CUDA_KERNEL_NODE_PARAMS_v3 *value)
{
    CUDA_KERNEL_NODE_PARAMS plain = {0};
    vgpu_inbound_CudaKernelNodeParams(coder, sent, &plain);
    memcpy(value, &plain, sizeof plain);
}

void vgpu_outbound_CudaHostNodeParamsV2(struct vgpu_coder *coder,
                                        const CUDA_HOST_NODE_PARAMS_v2 *value, vgpuHostNode *sent)
{
    vgpu_outbound_CudaHostNodeParams(coder, &(CUDA_HOST_NODE_PARAMS){value->fn, value->userData},
                                     sent);
    sent->syncMode = value->syncMode;
    sent->context = value->ctx;
}

void vgpu_inbound_CudaHostNodeParamsV2(struct vgpu_coder *coder, const vgpuHostNode *sent,
                                       CUDA_HOST_NODE_PARAMS_v2 *value)
{
    CUDA_HOST_NODE_PARAMS plain = {0};
    vgpu_inbound_CudaHostNodeParams(coder, sent, &plain);
    *value = (CUDA_HOST_NODE_PARAMS_v2){plain.fn, plain.userData, sent->syncMode, {sent->context}};
}

typedef void set_hook(struct vgpu_coder *, const CUDA_MEMSET_NODE_PARAMS *,
                      CUDA_MEMSET_NODE_PARAMS *);

static void convert_set(struct vgpu_coder *coder, set_hook *hook,
                        const CUDA_MEMSET_NODE_PARAMS_v2 *from, CUDA_MEMSET_NODE_PARAMS_v2 *to)
{
    CUDA_MEMSET_NODE_PARAMS before, after = {0};
    hook(coder, memcpy(&before, from, sizeof before), &after);
    memcpy(to, &after, sizeof after);
    to->ctx = from->ctx;
}

void vgpu_outbound_CudaMemsetNodeParamsV2(struct vgpu_coder *coder,
                                          const CUDA_MEMSET_NODE_PARAMS_v2 *value,
                                          CUDA_MEMSET_NODE_PARAMS_v2 *sent)
{
    convert_set(coder, vgpu_outbound_CudaMemsetNodeParams, value, sent);
}

void vgpu_inbound_CudaMemsetNodeParamsV2(struct vgpu_coder *coder,
                                         const CUDA_MEMSET_NODE_PARAMS_v2 *sent,
                                         CUDA_MEMSET_NODE_PARAMS_v2 *value)
{
    convert_set(coder, vgpu_inbound_CudaMemsetNodeParams, sent, value);
}
