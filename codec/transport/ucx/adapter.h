/* What an RDMA adapter asks of a process, and UCX's other back ends don't. Any thread may call
 * these. */
#ifndef VGPU_TRANSPORT_UCX_ADAPTER_H
#define VGPU_TRANSPORT_UCX_ADAPTER_H

#include <stdbool.h>
#include <ucp/api/ucp.h>

#include "codec/base/status.h"

bool ucx_adapter_is_used(ucp_context_h context);

/* Before a worker is created. With too low a limit, UCX tries for ever to lock its buffers. */
VGPU_MUST_CHECK vgpu_status ucx_adapter_check_limit(struct vgpu_error *error);

/* UCX registers memory as writable, even to send from it. */
bool ucx_adapter_can_register(const void *bytes, size_t size);

#endif
