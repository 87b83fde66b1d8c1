/* Sends a call's messages, each through a generated caller: vgpu_post_X does not wait, vgpu_wait_X
 * takes a round trip, and vgpu_cached_X takes one unless the answer is known.
 *
 * The rule for posting is: when in doubt, wait. Whatever the stub can see might fail is sent as a
 * waited call instead, so that the driver's own verdict comes back at once. */
#ifndef VGPU_STUB_CORE_MESSAGE_H
#define VGPU_STUB_CORE_MESSAGE_H

#include "stub/cuda/core/call.h"

/* Waits until no earlier call holds the host's queue. */
CUresult vgpu_message_barrier(struct vgpu_call *call);

/* Whether the stream's whole context is idle, so that work given to it now would begin at once, and
 * no other process could tell. */
bool vgpu_stream_is_idle(struct vgpu_call *call, CUstream stream);

/* The same, except that other streams may have work that is sure to end by itself. */
bool vgpu_stream_cannot_block(struct vgpu_call *call, CUstream stream);

/* A free or an unload may wait for the device, and prints what kernels wrote. This says whether the
 * host is known to have no kernel, callback or open wait, and the thread's context no such output.
 */
bool vgpu_release_may_be_posted(struct vgpu_call *call);

/* The rest is for the generated callers. A reply lasts as long as the call, and is null if none
 * came. */
static inline struct vgpu_coder *vgpu_message_begin(struct vgpu_call *call, enum vgpu_effect effect,
                                                    struct vgpu_send send)
{
    call->message = (struct vgpu_message){.send = send, .effect = effect};
    call->coder.error = CUDA_SUCCESS;
    return &call->coder;
}

CUresult vgpu_message_post(struct vgpu_call *call, uint16_t method,
                           const ProtobufCMessage *request);
CUresult vgpu_message_overtake(struct vgpu_call *call, uint16_t method,
                               const ProtobufCMessage *request);
CUresult vgpu_message_wait(struct vgpu_call *call, uint16_t method, const ProtobufCMessage *request,
                           const ProtobufCMessageDescriptor *type, const ProtobufCMessage **reply);
CUresult vgpu_message_cached(struct vgpu_call *call, uint16_t method,
                             const ProtobufCMessage *request,
                             const ProtobufCMessageDescriptor *type,
                             const ProtobufCMessage **reply);

#endif
