/* A worker that has started the driver ahead of the next session. It had to choose its window of
 * addresses first, so it suits only a client that offers the same ones, as nearly all do. */
#ifndef VGPU_DAEMON_SPARE_H
#define VGPU_DAEMON_SPARE_H

#include "codec/window.h"
#include "host/daemon/worker_process.h"

struct vgpu_daemon;

struct vgpu_spare {
    pid_t pid;                                         /* zero if there is none */
    int link;                                          /* -1 once it has been told to exit */
    struct vgpu_window windows[VGPU_WINDOW_OFFER_MAX]; /* its own, or the next one's */
    size_t window_count;
};

void vgpu_spare_init(struct vgpu_spare *spare);

/* Starts one if there is none. If that fails, the next session finds out why. */
void vgpu_spare_replenish(struct vgpu_daemon *daemon);

/* Sends it the order, and gives it up to the caller. False if there is none that suits. */
bool vgpu_spare_take(struct vgpu_spare *spare, struct vgpu_worker_order order, pid_t *pid,
                     int *link);

/* It holds nothing, so it is simply killed. Call `reaped` with every child that has exited. */
void vgpu_spare_dismiss(struct vgpu_spare *spare);
void vgpu_spare_reaped(struct vgpu_spare *spare, pid_t pid);

#endif
