/* Puts a session together. It creates each subsystem's state, and fills in the hooks
 * (core/hooks.h) that tell the subsystems when a context, handle or allocation goes. */
#ifndef VGPU_WORKER_SUBSYSTEMS_H
#define VGPU_WORKER_SUBSYSTEMS_H

#include "host/worker/core/session.h"
#include "host/worker/process/address_space.h"

struct vgpu_session_settings {
    unsigned host_index;
    struct vgpu_tenancy tenancy;
    int cache_folder; /* the tenant's, or -1 */
    uint64_t image_cache_size;
    struct vgpu_address_space address_space;
};

/* Takes over the transport. The settings must last as long as the process. So does the session,
 * and after a failure the process must end. */
VGPU_MUST_CHECK vgpu_status vgpu_session_create(struct vgpu_transport *transport,
                                                const struct vgpu_session_settings *settings,
                                                struct vgpu_session **out);

#endif
