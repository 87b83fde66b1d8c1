/* Which host a call goes to, in a program that has several. Each entry point names what it was
 * given, and the first of those that has a host decides. If that is an object of another host's
 * context, the call runs as if that context were current. */
#ifndef VGPU_STUB_CORE_ROUTE_H
#define VGPU_STUB_CORE_ROUTE_H

#include "stub/cuda/core/call.h"

/* A default stream is the current context's. */
void vgpu_route_by_stream(struct vgpu_call *call, CUstream stream);
void vgpu_route_by_handle(struct vgpu_call *call, uint64_t id);
void vgpu_route_by_device(struct vgpu_call *call, CUdevice device);

/* Unless the call has a host already. `context` is zero to leave the thread's as it is. */
void vgpu_route_to(struct vgpu_call *call, struct vgpu_host *host, uint64_t context);

/* An active primary context of the host, or else any other; zero if it has none. */
uint64_t vgpu_host_any_context(const struct vgpu_host *host);

#endif
