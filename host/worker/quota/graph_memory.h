/* The memory of graphs' allocation nodes. The driver takes it when a graph is uploaded or launched,
 * shares it among graphs, and keeps it until it is trimmed, so each device has one charge for what
 * the driver says it has reserved. All of this needs the session's lock. */
#ifndef VGPU_WORKER_QUOTA_GRAPH_MEMORY_H
#define VGPU_WORKER_QUOTA_GRAPH_MEMORY_H

#include "host/worker/core/job.h"

/* Before a node is made. Refuses one that could never fit. May release the lock. */
CUresult vgpu_graph_memory_expect(struct vgpu_job *job, CUdevice device, uint64_t bytes);

/* Before and after a launch or an upload. `admit` may release the lock, and `note` returns
 * `result`. */
CUresult vgpu_graph_memory_admit(struct vgpu_job *job, CUgraphExec executable, CUstream stream);
CUresult vgpu_graph_memory_note(struct vgpu_job *job, CUresult result);

/* `trim` has the driver free unused memory, and releases the lock. `refresh` refunds what was
 * freed. */
void vgpu_graph_memory_trim(struct vgpu_job *job, CUdevice device);
void vgpu_graph_memory_refresh(struct vgpu_session *session);

#endif
