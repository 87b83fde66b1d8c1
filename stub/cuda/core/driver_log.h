/* The log of the host's driver. The driver runs a program's logger inside the call that failed.
 * Here its lines arrive before that call's reply, and are run as the call ends. Any thread may call
 * these. */
#ifndef VGPU_STUB_CORE_DRIVER_LOG_H
#define VGPU_STUB_CORE_DRIVER_LOG_H

#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

struct vgpu_logger {
    CUlogsCallback function;
    void *data;
};

/* One host's. */
struct vgpu_driver_log {
    atomic_uint count;       /* of lines that wait or are being run */
    pthread_mutex_t running; /* recursive, since a logger may call CUDA */
    pthread_mutex_t lock;
    STAILQ_HEAD(, vgpu_log_line) lines;
};

void vgpu_driver_log_init(struct vgpu_driver_log *log);

/* For the channel's reader. As in the driver's own log, what does not fit is lost. */
void vgpu_driver_log_receive(struct vgpu_driver_log *log, uint64_t logger, CUlogLevel level,
                             const void *text, size_t size);

void vgpu_driver_log_run(struct vgpu_driver_log *log);

#endif
