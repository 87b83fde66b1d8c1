/* Libraries that are sent to the host only when they are first used. */
#ifndef VGPU_STUB_API_LIBRARY_H
#define VGPU_STUB_API_LIBRARY_H

#include "stub/cuda/core/object.h"

/* As a message names the library. A failure is the call's, and the next use tries again. */
void vgpu_library_load_delayed(struct vgpu_call *call, struct vgpu_item *library);

void vgpu_library_fini(struct vgpu_item *library);

#endif
