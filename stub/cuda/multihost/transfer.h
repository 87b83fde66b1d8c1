/* Work that spans two hosts: copies, waits, and the redirects that are made of those. None waits
 * for a device, and none can be captured. Only for a program with several hosts. Any thread may
 * call these. */
#ifndef VGPU_STUB_MULTIHOST_TRANSFER_H
#define VGPU_STUB_MULTIHOST_TRANSFER_H

#include "stub/cuda/memory/operand.h"

/* A call's stream, while the call does its work in one on another host. All zero is none. */
struct vgpu_redirect {
    uint64_t context; /* that the call was under */
    CUstream stream, own;
};

/* Before a copy or a set; `source` is null for the latter. It takes
 * the call to the host that has the device memory, changing `*stream`, and gives host memory a twin
 * there. `end` must follow, also after a failure, and returns `result`. */
CUresult vgpu_redirect_begin(struct vgpu_call *call, struct vgpu_redirect *redirect,
                             struct vgpu_operand *target, struct vgpu_operand *source,
                             CUstream *stream);
CUresult vgpu_redirect_end(struct vgpu_call *call, const struct vgpu_redirect *redirect,
                           CUresult result);

/* After `begin`: whether one of them is still on another host, and the copy for that case. */
bool vgpu_operands_are_apart(const struct vgpu_call *call, const struct vgpu_operand *target,
                             const struct vgpu_operand *source);
CUresult vgpu_transfer_copy(struct vgpu_call *call, const struct vgpu_operand *target,
                            const struct vgpu_operand *source, CUstream stream);

/* The event is another host's. */
CUresult vgpu_transfer_event(struct vgpu_call *call, CUstream stream,
                             const struct vgpu_item *event);

#endif
