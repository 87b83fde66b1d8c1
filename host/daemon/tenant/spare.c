#include "host/daemon/tenant/spare.h"

#include <signal.h>

#include "codec/base/socket.h"
#include "host/common/link.h"
#include "host/daemon/tenant/order.h"

enum {
    SPARE_MAX = 4
};

void vgpu_spare_init(struct vgpu_spare *spare)
{
    *spare = (struct vgpu_spare){.link = -1, .window_count = VGPU_WINDOW_AREA_COUNT};
    for (size_t i = 0; i < VGPU_WINDOW_AREA_COUNT; i++)
        spare->windows[i] = vgpu_window_areas[i].first;
}

static void make_room(struct vgpu_daemon *daemon)
{
    size_t count = 0;
    struct vgpu_tenant *tenant, *oldest = NULL;
    TAILQ_FOREACH (tenant, &daemon->tenants, place) {
        if (tenant->spare.link < 0)
            continue;
        count++;
        if (!oldest || tenant->spare.started < oldest->spare.started)
            oldest = tenant;
    }
    if (oldest && count >= SPARE_MAX)
        vgpu_spare_dismiss(&oldest->spare);
}

void vgpu_spare_replenish(struct vgpu_tenant *tenant)
{
    struct vgpu_daemon *daemon = tenant->daemon;
    struct vgpu_spare *spare = &tenant->spare;
    struct vgpu_tenant_order order;
    if (spare->pid || !daemon->config->spare_worker || daemon->stop_deadline ||
        daemon->is_draining || !tenant->is_declared || !tenant->declaration.is_enabled ||
        !tenant->device_count || vgpu_tenant_order_init(&order, tenant, NULL) != VGPU_OK)
        return;
    make_room(daemon);
    Vgpu__Window windows[VGPU_WINDOW_OFFER_MAX], *each[VGPU_WINDOW_OFFER_MAX];
    for (size_t i = 0; i < spare->window_count; i++) {
        each[i] = &windows[i];
        windows[i] = (Vgpu__Window)VGPU__WINDOW__INIT;
        windows[i].start = spare->windows[i].base;
        windows[i].size = spare->windows[i].size;
    }
    order.order.method = VGPU__CONTROL_METHOD__CONTROL_WORKER_PREPARE;
    order.order.start.n_windows = spare->window_count;
    order.order.start.windows = each;
    order.order.start.host_index = spare->host_index;
    spare->started = vgpu_now();
    if (vgpu_worker_spawn(&daemon->recipe, &order.order, &spare->pid, &spare->link, NULL))
        spare->pid = 0;
    vgpu_tenant_order_fini(&order);
}

/* Whether the offer is the same as the last. Either way, it is what the next spare is made for. */
static bool learn(struct vgpu_spare *spare, const Vgpu__WorkerStart *start)
{
    bool is_same =
        spare->window_count == start->n_windows && spare->host_index == start->host_index;
    spare->host_index = start->host_index;
    spare->window_count = start->n_windows;
    for (size_t i = 0; i < start->n_windows; i++) {
        struct vgpu_window window = {start->windows[i]->start, start->windows[i]->size};
        is_same &= window.base == spare->windows[i].base && window.size == spare->windows[i].size;
        spare->windows[i] = window;
    }
    return is_same;
}

bool vgpu_spare_take(struct vgpu_spare *spare, const Vgpu__WorkerStart *start, pid_t *pid,
                     int *link)
{
    if (!learn(spare, start) || spare->link < 0 ||
        vgpu_link_send(spare->link, VGPU__CONTROL_METHOD__CONTROL_WORKER_START, &start->base, -1,
                       0) != VGPU_OK) {
        vgpu_spare_dismiss(spare);
        return false;
    }
    *pid = spare->pid;
    *link = spare->link;
    spare->pid = 0;
    spare->link = -1;
    return true;
}

void vgpu_spare_dismiss(struct vgpu_spare *spare)
{
    if (spare->pid)
        kill(spare->pid, SIGKILL);
    vgpu_close(&spare->link);
}

void vgpu_spares_start(struct vgpu_daemon *daemon)
{
    size_t count = 0;
    struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &daemon->tenants, place)
        count++;
    TAILQ_FOREACH (tenant, &daemon->tenants, place) {
        if (count <= SPARE_MAX)
            vgpu_spare_replenish(tenant);
    }
}

void vgpu_spares_dismiss(struct vgpu_daemon *daemon)
{
    struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &daemon->tenants, place)
        vgpu_spare_dismiss(&tenant->spare);
}

void vgpu_spares_reaped(struct vgpu_daemon *daemon, pid_t pid)
{
    struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &daemon->tenants, place) {
        if (pid == tenant->spare.pid) {
            tenant->spare.pid = 0;
            vgpu_close(&tenant->spare.link);
        }
    }
}

pid_t vgpu_spares_newest(const struct vgpu_daemon *daemon)
{
    const struct vgpu_tenant *tenant, *newest = NULL;
    TAILQ_FOREACH (tenant, &daemon->tenants, place) {
        if (tenant->spare.pid && (!newest || tenant->spare.started > newest->spare.started))
            newest = tenant;
    }
    return newest ? newest->spare.pid : 0;
}
