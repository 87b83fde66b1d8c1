/* What kernels print. It is held until the host waits for the device, and then goes through stdio.
 * It has its own lock. */
#ifndef VGPU_SOFTGPU_DRIVER_OUTPUT_H
#define VGPU_SOFTGPU_DRIVER_OUTPUT_H

#include <stdbool.h>
#include <stddef.h>

/* Without the driver's lock. The oldest text goes if more than `limit` bytes would be held. */
void soft_output_add(bool is_error, const char *text, size_t size, size_t limit);
void soft_output_flush(void);

/* Writing can block, so a call only notes that it should, and writes once it has left the lock. */
void soft_output_flush_on_leave(void);
void soft_output_leave(void);

#endif
