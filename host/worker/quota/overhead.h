/* What a context is charged: its threads' stacks, its heap, its buffer for printing, an allowance
 * for the driver's own use, and the session's libraries. It is an estimate, since a shared device's
 * free memory changes with other tenants' work. All of this needs the session's lock. */
#ifndef VGPU_WORKER_QUOTA_OVERHEAD_H
#define VGPU_WORKER_QUOTA_OVERHEAD_H

#include "host/worker/core/job.h"
#include "host/worker/quota/ledger.h"

/* A context's record. `destroy` refunds its charge, and accepts null. */
struct vgpu_overhead *vgpu_overhead_create(void);
void vgpu_overhead_destroy(struct vgpu_session *session, struct vgpu_overhead *overhead);

/* Before a context is made. May release the lock. */
CUresult vgpu_overhead_open(struct vgpu_job *job, CUdevice device, bool is_green,
                            struct vgpu_charge **out);

/* Takes over the charge, which may be null, for the context with this id if it lacks one. */
void vgpu_overhead_attach(struct vgpu_job *job, uint64_t id, struct vgpu_charge *charge);

/* Before a launch in that context, for which the driver may grow every thread's stack. May release
 * the lock. */
CUresult vgpu_overhead_expect_stack(struct vgpu_job *job, uint64_t id, size_t bytes);

/* Reads the context's limits, which a graph's launch can raise too. What the quota has no room for
 * is left to the meter. */
void vgpu_overhead_measure(struct vgpu_job *job, uint64_t id);

/* Every context is charged for each library. `add` may release the lock. */
CUresult vgpu_overhead_add_library(struct vgpu_job *job, uint64_t bytes);
void vgpu_overhead_remove_library(struct vgpu_session *session, uint64_t bytes);

#endif
