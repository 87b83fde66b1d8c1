/* The device's part of the timeline of VGPU_TRACE. A thread for each host fetches the times of the
 * kernels that have ended, and moves them from the host's clock to this machine's. */
#ifndef VGPU_STUB_API_KERNEL_TRACE_H
#define VGPU_STUB_API_KERNEL_TRACE_H

/* From cuInit, once the devices are known, and before the program can launch anything. */
void vgpu_kernel_trace_start(void);

/* At exit. It fetches the rest, and waits for no kernel. */
void vgpu_kernel_trace_finish(void);

#endif
