/* A preforked worker has started the driver ahead of a tenant's next session. Its sandbox and its
 * devices are already fixed, so only that tenant can use it. So is its address window, so the
 * client must propose the same windows, as nearly all do. Only the most recently served tenants
 * have one. */
#ifndef VGPU_DAEMON_TENANT_PREFORK_H
#define VGPU_DAEMON_TENANT_PREFORK_H

#include "codec/base/window.h"
#include "host/daemon/tenant/worker_process.h"

struct vgpu_tenant;
struct vgpu_tenants;

struct vgpu_prefork {
    pid_t pid;                                         /* zero if there is none */
    int ipc;                                           /* -1 once it has been told to exit */
    struct vgpu_window windows[VGPU_WINDOW_OFFER_MAX]; /* its own, or the next one's */
    size_t window_count;
    uint32_t host_index; /* which also decides its addresses */
    int64_t started;
};

void vgpu_prefork_init(struct vgpu_prefork *prefork);

/* Starts one if there is none. If that fails, the next session finds out why. */
void vgpu_prefork_replenish(struct vgpu_tenant *tenant);

/* Sends it `start`, and gives it up to the caller. False if there is none that suits. */
bool vgpu_prefork_take(struct vgpu_prefork *prefork, const Vgpu__WorkerStart *start, pid_t *pid,
                       int *ipc);

/* Kills it, since it holds nothing. */
void vgpu_prefork_dismiss(struct vgpu_prefork *prefork);

/* These are for all tenants. `start` does nothing if there are too many to have one each. Call
 * `reaped` with every child that has exited. `newest` is zero if there is none. */
void vgpu_preforks_start(struct vgpu_tenants *tenants);
void vgpu_preforks_dismiss(struct vgpu_tenants *tenants);
void vgpu_preforks_reaped(struct vgpu_tenants *tenants, pid_t pid);
pid_t vgpu_preforks_newest(const struct vgpu_tenants *tenants);

#endif
