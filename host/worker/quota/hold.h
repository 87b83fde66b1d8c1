/* A hold is an address range that keeps a charge alive without being an allocation: a mapping of
 * physical memory, or another process's memory that this one has opened. All of this needs
 * the session's lock. */
#ifndef VGPU_WORKER_QUOTA_HOLD_H
#define VGPU_WORKER_QUOTA_HOLD_H

#include "host/worker/quota/ledger.h"

/* `context` is zero for a mapping. Memory that a context opens twice must be closed twice. */
void vgpu_hold_add(struct vgpu_session *session, struct vgpu_window span, uint64_t context,
                   struct vgpu_charge *charge);

/* Null if there is none. */
struct vgpu_charge *vgpu_hold_find(struct vgpu_session *session, CUdeviceptr address);

/* After the driver has unmapped or closed those that start in `span`. `serial` is the ledger's
 * `hold_serial` from before that call, since another thread may have reused the addresses. */
void vgpu_holds_end(struct vgpu_session *session, struct vgpu_window span, uint64_t serial);

void vgpu_holds_forget_context(struct vgpu_session *session, uint64_t context);

#endif
