/* A GPU runs one process's kernels at a time, and slices its time between those that have any. The
 * software devices of processes that share a board (VGPU_SOFT_BOARD) do the same. A thread calls
 * these without the driver's lock: `enter` before a kernel, `offer` often, and `leave` after. */
#ifndef VGPU_SOFTGPU_DRIVER_SLICE_H
#define VGPU_SOFTGPU_DRIVER_SLICE_H

#include <cuda.h>

void soft_slice_enter(CUdevice device);
void soft_slice_offer(CUdevice device);
void soft_slice_leave(CUdevice device);

#endif
