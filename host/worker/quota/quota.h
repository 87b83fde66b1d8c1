/* Charging for an allocation, and what happens when it does not fit: the worker tries to make room,
 * and then refuses. All of this needs the session's lock. */
#ifndef VGPU_WORKER_QUOTA_QUOTA_H
#define VGPU_WORKER_QUOTA_QUOTA_H

#include "host/worker/core/handles.h"
#include "host/worker/quota/ledger.h"

/* A new charge, before the driver is asked for the memory. May release the lock. */
CUresult vgpu_charge_open(struct vgpu_job *job, CUdevice device, uint64_t bytes,
                          struct vgpu_charge **out);

/* After the driver has allocated `span`. Replaces `*charge` with the charge for the whole block
 * that holds it. May release the lock. */
CUresult vgpu_charge_place(struct vgpu_job *job, struct vgpu_window span,
                           struct vgpu_charge **charge);

/* Gives a handle that the driver has just created an id, and takes over the charge for it. If
 * `result` is an error there is no such handle, and the charge is refunded. */
CUresult vgpu_handle_charge(struct vgpu_job *job, CUresult result, enum vgpu_kind kind,
                            const void *real, struct vgpu_charge *charge);

/* As the handle is removed. */
void vgpu_handle_refund(struct vgpu_session *session, const struct vgpu_handle *handle);

/* After a charge did not fit. It asks the daemon, if only a grant was lacking. Otherwise each call
 * tries the next way to make room, as a driver does before it gives up, and refuses when none is
 * left. `*tries` starts at zero. Releases the lock. */
CUresult vgpu_quota_make_room(struct vgpu_job *job, CUdevice device, uint64_t bytes,
                              unsigned *tries);

/* Tells the client why, and returns CUDA_ERROR_OUT_OF_MEMORY. Releases the lock. */
CUresult vgpu_quota_refuse(struct vgpu_job *job, CUdevice device, uint64_t bytes);

/* Before a call that takes the host's RAM. Refuses if the tenant has none left, or less than
 * `bytes`. May release the lock. */
CUresult vgpu_quota_expect_ram(struct vgpu_job *job, uint64_t bytes);

/* Returns by how much the driver's own allocations exceed the quota. Releases the lock. */
uint64_t vgpu_quota_read_meter(struct vgpu_job *job);

/* Updates the charges for memory that the driver takes and frees by itself. Keeps the lock. */
void vgpu_quota_refresh(struct vgpu_job *job);

#endif
