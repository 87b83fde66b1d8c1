/* Copies of up to three dimensions. Needs the session's lock. */
#ifndef VGPU_WORKER_API_BOX_H
#define VGPU_WORKER_API_BOX_H

#include "codec/cuda/box.h"
#include "host/worker/core/job.h"

/* As vgpu_owns, for one side. An array is the session's if its handle was found. */
bool vgpu_owns_side(struct vgpu_job *job, const vgpuBox *box, const vgpuBoxSide *side);

#endif
