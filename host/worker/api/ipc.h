/* Sharing with the tenant's other sessions. Needs the session's lock. */
#ifndef VGPU_WORKER_API_IPC_H
#define VGPU_WORKER_API_IPC_H

#include "host/worker/core/job.h"

/* What the session has exported, as tsearch trees. It starts as zeros. */
struct vgpu_ipc_exports {
    void *handles, *descriptors;
};

/* The allocation that starts at this address, or the event with this id, has gone. */
void vgpu_ipc_exports_forget(struct vgpu_session *session, uint64_t owner);

#endif
