/* Copies of up to three dimensions. Needs the session's lock. */
#ifndef VGPU_WORKER_API_MEMCPY3D_H
#define VGPU_WORKER_API_MEMCPY3D_H

#include "codec/cuda/memcpy3d.h"
#include "host/worker/core/job.h"

/* As vgpu_owns, for one side. An array is the session's if its handle was found. */
bool vgpu_owns_side(struct vgpu_job *job, const vgpuMemcpy3d *copy3d, const vgpuMemcpy3dSide *side);

#endif
