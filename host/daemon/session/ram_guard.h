/* Keeps a host that has a cgroup limit from reaching it, since under a kubelet Linux would then
 * kill every process of the container. It goes by what the cgroup is charged, and so counts workers
 * that are ending, preforked workers, unmapped shared memory and the kernel's. docs/quotas.md has
 * the rules. In a cgroup that it shares with whatever started it, it does nothing. */
#ifndef VGPU_DAEMON_SESSION_RAM_GUARD_H
#define VGPU_DAEMON_SESSION_RAM_GUARD_H

#include "codec/base/cgroup.h"
#include "host/daemon/session/session.h"

struct vgpu_ram_guard {
    struct vgpu_sessions *sessions;
    struct event *timer;
    const pid_t *expendable; /* unless that is zero, a child to kill before any worker */
    uint64_t limit;          /* zero if there is none, and then it does nothing */
    uint64_t charged;
    uint64_t charged_at_kill;         /* zero once the charge has fallen again */
    uint64_t overhead, last_overhead; /* what is charged and is no session's */
    struct vgpu_cgroup group;
    bool owns_group; /* as at the start, since the parent may exit */
};

/* False for want of memory. `fini` may be given zeros. */
bool vgpu_ram_guard_init(struct vgpu_ram_guard *guard, struct vgpu_sessions *sessions,
                         const pid_t *expendable);
void vgpu_ram_guard_fini(struct vgpu_ram_guard *guard);

/* Call it at each tick. It looks again by itself if the RAM could fill before the next. */
void vgpu_ram_guard_check(struct vgpu_ram_guard *guard);

/* Call it after that, once the sessions have been measured to hold `held` bytes in all. Returns how
 * much they may be granted in all, or UINT64_MAX. */
uint64_t vgpu_ram_guard_allowance(struct vgpu_ram_guard *guard, uint64_t held);

#endif
