#include "host/daemon/tenant/prefork.h"

#include <signal.h>

#include "codec/base/socket.h"
#include "host/common/worker_ipc.h"
#include "host/daemon/tenant/spawn_arguments.h"

enum {
    PREFORK_MAX = 4
};

void vgpu_prefork_init(struct vgpu_prefork *prefork)
{
    *prefork = (struct vgpu_prefork){.ipc = -1, .window_count = VGPU_WINDOW_AREA_COUNT};
    for (size_t i = 0; i < VGPU_WINDOW_AREA_COUNT; i++)
        prefork->windows[i] = vgpu_window_areas[i].first;
}

static void make_room(struct vgpu_tenants *tenants)
{
    size_t count = 0;
    struct vgpu_tenant *tenant, *oldest = NULL;
    TAILQ_FOREACH (tenant, &tenants->list, place) {
        if (tenant->prefork.ipc < 0)
            continue;
        count++;
        if (!oldest || tenant->prefork.started < oldest->prefork.started)
            oldest = tenant;
    }
    if (oldest && count >= PREFORK_MAX)
        vgpu_prefork_dismiss(&oldest->prefork);
}

void vgpu_prefork_replenish(struct vgpu_tenant *tenant)
{
    struct vgpu_machine *machine = tenant->all->machine;
    struct vgpu_prefork *prefork = &tenant->prefork;
    struct vgpu_tenant_spawn spawn;
    if (prefork->pid || !machine->config->spare_worker || !vgpu_tenant_is_enabled(tenant) ||
        !tenant->device_count || vgpu_tenant_spawn_init(&spawn, tenant, NULL) != VGPU_OK)
        return;
    make_room(tenant->all);
    Vgpu__Window windows[VGPU_WINDOW_OFFER_MAX], *each[VGPU_WINDOW_OFFER_MAX];
    for (size_t i = 0; i < prefork->window_count; i++) {
        each[i] = &windows[i];
        windows[i] = (Vgpu__Window)VGPU__WINDOW__INIT;
        windows[i].start = prefork->windows[i].base;
        windows[i].size = prefork->windows[i].size;
    }
    spawn.arguments.method = VGPU__CONTROL_METHOD__CONTROL_WORKER_PREPARE;
    spawn.arguments.start.n_windows = prefork->window_count;
    spawn.arguments.start.windows = each;
    spawn.arguments.start.host_index = prefork->host_index;
    prefork->started = vgpu_now();
    if (vgpu_worker_spawn(&machine->recipe, &spawn.arguments, &prefork->pid, &prefork->ipc, NULL))
        prefork->pid = 0;
    vgpu_tenant_spawn_fini(&spawn);
}

/* Whether the client's windows are the same as the last. The next preforked worker gets them. */
static bool learn(struct vgpu_prefork *prefork, const Vgpu__WorkerStart *start)
{
    bool is_same =
        prefork->window_count == start->n_windows && prefork->host_index == start->host_index;
    prefork->host_index = start->host_index;
    prefork->window_count = start->n_windows;
    for (size_t i = 0; i < start->n_windows; i++) {
        struct vgpu_window window = {start->windows[i]->start, start->windows[i]->size};
        is_same &=
            window.base == prefork->windows[i].base && window.size == prefork->windows[i].size;
        prefork->windows[i] = window;
    }
    return is_same;
}

bool vgpu_prefork_take(struct vgpu_prefork *prefork, const Vgpu__WorkerStart *start, pid_t *pid,
                       int *ipc)
{
    if (!learn(prefork, start) || prefork->ipc < 0 ||
        vgpu_worker_ipc_send(prefork->ipc, VGPU__CONTROL_METHOD__CONTROL_WORKER_START, &start->base,
                             -1, 0) != VGPU_OK) {
        vgpu_prefork_dismiss(prefork);
        return false;
    }
    *pid = prefork->pid;
    *ipc = prefork->ipc;
    prefork->pid = 0;
    prefork->ipc = -1;
    return true;
}

void vgpu_prefork_dismiss(struct vgpu_prefork *prefork)
{
    if (prefork->pid)
        kill(prefork->pid, SIGKILL);
    vgpu_close(&prefork->ipc);
}

void vgpu_preforks_start(struct vgpu_tenants *tenants)
{
    size_t count = 0;
    struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &tenants->list, place)
        count++;
    TAILQ_FOREACH (tenant, &tenants->list, place) {
        if (count <= PREFORK_MAX)
            vgpu_prefork_replenish(tenant);
    }
}

void vgpu_preforks_dismiss(struct vgpu_tenants *tenants)
{
    struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &tenants->list, place)
        vgpu_prefork_dismiss(&tenant->prefork);
}

void vgpu_preforks_reaped(struct vgpu_tenants *tenants, pid_t pid)
{
    struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &tenants->list, place) {
        if (pid == tenant->prefork.pid) {
            tenant->prefork.pid = 0;
            vgpu_close(&tenant->prefork.ipc);
        }
    }
}

pid_t vgpu_preforks_newest(const struct vgpu_tenants *tenants)
{
    const struct vgpu_tenant *tenant, *newest = NULL;
    TAILQ_FOREACH (tenant, &tenants->list, place) {
        if (tenant->prefork.pid && (!newest || tenant->prefork.started > newest->prefork.started))
            newest = tenant;
    }
    return newest ? newest->prefork.pid : 0;
}
