/* The JIT's linker. Its inputs arrive as module images do. */
#ifndef VGPU_WORKER_API_LINKER_H
#define VGPU_WORKER_API_LINKER_H

#include "host/worker/core/handles.h"

/* Frees what the worker keeps for one. Accepts null. */
void vgpu_linker_destroy(struct vgpu_linker *linker);

#endif
