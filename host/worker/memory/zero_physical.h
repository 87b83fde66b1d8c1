/* Clears physical memory through a mapping of the worker's own, since the program's first may be in
 * another process. Unmapping may wait for the device, where a collective could be waiting for the
 * very thread that allocates. So that mapping stays until the program unmaps some memory itself, or
 * releases this memory without having mapped it. These need the session's lock. */
#ifndef VGPU_WORKER_MEMORY_ZERO_PHYSICAL_H
#define VGPU_WORKER_MEMORY_ZERO_PHYSICAL_H

#include "host/worker/core/job.h"

/* Releases the lock. */
CUresult vgpu_zero_physical(struct vgpu_job *job, const CUmemLocation *location,
                            CUmemGenericAllocationHandle handle, size_t size);

/* Each follows the program's successful call. The second releases the lock. */
void vgpu_zero_note_map(struct vgpu_session *session, CUmemGenericAllocationHandle handle);
void vgpu_zero_note_unmap(struct vgpu_job *job);

/* Before the release of the program's last reference, while no other memory has that handle.
 * Releases the lock. */
void vgpu_zero_note_release(struct vgpu_job *job, CUmemGenericAllocationHandle handle);

#endif
