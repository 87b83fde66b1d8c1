/* The driver's log: what it says on standard error, it also keeps for cuLogs*. Any thread may call
 * these. */
#ifndef VGPU_SOFTGPU_DRIVER_LOGS_H
#define VGPU_SOFTGPU_DRIVER_LOGS_H

#include <cuda.h>

#include "codec/base/status.h"

VGPU_PRINTF(2, 3) void soft_report(CUlogLevel level, const char *format, ...);

/* Gives new entries to the program's callbacks. The caller does not hold the driver's lock. */
void soft_logs_deliver(void);

#endif
