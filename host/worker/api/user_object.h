/* User objects. No call destroys one, so its id goes when the program lets go of one that no graph
 * has held, and otherwise when its destructor runs. Needs the session's lock. */
#ifndef VGPU_WORKER_API_USER_OBJECT_H
#define VGPU_WORKER_API_USER_OBJECT_H

#include "host/worker/core/job.h"

void vgpu_user_object_destroyed(struct vgpu_job *job, uint64_t callback);

#endif
