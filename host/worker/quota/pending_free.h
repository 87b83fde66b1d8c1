/* Stream-ordered frees that their streams may not have reached, so that the driver still has the
 * memory. They are tracked only under a quota. All of this needs the session's lock. */
#ifndef VGPU_WORKER_QUOTA_PENDING_FREE_H
#define VGPU_WORKER_QUOTA_PENDING_FREE_H

#include "host/worker/core/job.h"
#include "host/worker/quota/ledger.h"

/* After a free in the stream that the job names. Keeps the charge alive until that is reached. */
void vgpu_pending_frees_add(struct vgpu_job *job, CUstream stream, struct vgpu_charge *charge);

/* Both refund the frees that have been reached. `await` first waits for all, and
 * releases the lock. */
void vgpu_pending_frees_refresh(struct vgpu_job *job);
void vgpu_pending_frees_await(struct vgpu_job *job);

/* After the driver has destroyed the context. */
void vgpu_pending_frees_forget_context(struct vgpu_session *session, uint64_t context);

#endif
