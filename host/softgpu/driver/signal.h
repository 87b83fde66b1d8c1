/* The part of an interprocess event that all its processes see: how many records were made, and
 * how many have happened. Only submitting needs the driver's lock, and may let it go. */
#ifndef VGPU_SOFTGPU_DRIVER_SIGNAL_H
#define VGPU_SOFTGPU_DRIVER_SIGNAL_H

#include "host/softgpu/driver/shared.h"
#include "host/softgpu/driver/stream.h"

struct soft_signal;

/* A new one, or with a ticket another process's. */
CUresult soft_signal_create(const struct soft_ticket *ticket, struct soft_signal **signal);
struct soft_signal *soft_signal_hold(struct soft_signal *signal);
void soft_signal_drop(struct soft_signal *signal);
struct soft_ticket soft_signal_ticket(const struct soft_signal *signal);

CUresult soft_signal_submit_record(struct soft_signal *signal, struct soft_stream *stream,
                                   bool after_all, struct soft_point *done);
CUresult soft_signal_submit_wait(struct soft_signal *signal, struct soft_stream *stream);

bool soft_signal_has_happened(const struct soft_signal *signal);

/* Without the lock. Ends early if this process has a fault. */
void soft_signal_wait(const struct soft_signal *signal);

#endif
