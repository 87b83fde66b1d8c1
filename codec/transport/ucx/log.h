/* UCX's log, which would otherwise go to the program's standard output. */
#ifndef VGPU_TRANSPORT_UCX_LOG_H
#define VGPU_TRANSPORT_UCX_LOG_H

#include <stdbool.h>

#include "codec/base/status.h"

/* For one thread at a time. Only the first call counts. */
void ucx_log_route(void (*log)(const char *text));

/* Until `release`, this thread's messages are collected in `kept`, as far as they fit, so that a
 * failure makes one log line. `release` logs them if `logs` is set. */
void ucx_log_hold(struct vgpu_error *kept);
void ucx_log_release(bool logs);

#endif
