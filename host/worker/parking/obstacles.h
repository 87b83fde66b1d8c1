/* What keeps a session from being parked. */
#ifndef VGPU_WORKER_PARKING_OBSTACLES_H
#define VGPU_WORKER_PARKING_OBSTACLES_H

#include "host/worker/core/job.h"

/* With the session's lock, while no call is under way. It calls the driver. */
enum vgpu_obstacle vgpu_obstacle_find(struct vgpu_job *job);

#endif
