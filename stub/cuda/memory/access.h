/* The virtual memory that each device may read and write. The driver knows more of it than the
 * stub, so a range that is missing here only means that it must be asked. Any thread may call
 * these. */
#ifndef VGPU_STUB_MEMORY_ACCESS_H
#define VGPU_STUB_MEMORY_ACCESS_H

#include "codec/base/window.h"
#include "stub/cuda/core/call.h"

/* After the driver has granted it. */
void vgpu_access_grant(CUdevice device, struct vgpu_window span);

/* From every device, for a call that may take it away. */
void vgpu_access_revoke(struct vgpu_window span);

/* Whether the device of the calling thread's context has it for all of the span. */
bool vgpu_access_covers(struct vgpu_window span);

#endif
