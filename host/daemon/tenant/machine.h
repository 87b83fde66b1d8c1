/* What the daemon knows of the machine that it runs on. Every subsystem borrows it, and only
 * daemon.c changes it. */
#ifndef VGPU_DAEMON_TENANT_MACHINE_H
#define VGPU_DAEMON_TENANT_MACHINE_H

#include <event2/event.h>

#include "host/daemon/tenant/worker_process.h"

struct vgpu_machine {
    const struct vgpu_host_config *config;
    struct event_base *events;
    struct vgpu_worker_recipe recipe;
    Vgpu__WorkerReady *driver; /* what the probe found */
    uint64_t ram_size;         /* measured again each second, since a cgroup's limit can change */
};

/* In bytes; zero unless the host parks. */
static inline uint64_t vgpu_machine_swap(const struct vgpu_machine *machine)
{
    return machine->driver->parks ? vgpu_amount_of(machine->config->swap, machine->ram_size) : 0;
}

#endif
