/* Addresses at which the session has memory that it did not allocate there: mappings of physical
 * memory, and what it has opened of another process's. Each keeps a charge alive. All of this needs
 * the session's lock. */
#ifndef VGPU_WORKER_QUOTA_HOLD_H
#define VGPU_WORKER_QUOTA_HOLD_H

#include "host/worker/quota/ledger.h"

/* `context` is zero for a mapping. What a context opens again, it must close again. */
void vgpu_hold_add(struct vgpu_session *session, struct vgpu_window span, uint64_t context,
                   struct vgpu_charge *charge);

/* Null if there is none. */
struct vgpu_charge *vgpu_hold_find(struct vgpu_session *session, CUdeviceptr address);

/* After the driver has unmapped or closed those that start in `span`. `serial` is the ledger's from
 * before that call, since another thread may have had the addresses since. */
void vgpu_holds_end(struct vgpu_session *session, struct vgpu_window span, uint64_t serial);

void vgpu_holds_forget_context(struct vgpu_session *session, uint64_t context);

#endif
