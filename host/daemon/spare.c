#include "host/daemon/spare.h"

#include <signal.h>

#include "codec/base/socket.h"
#include "codec/link.h"
#include "host/daemon/daemon.h"

void vgpu_spare_init(struct vgpu_spare *spare)
{
    *spare = (struct vgpu_spare){.link = -1, .window_count = VGPU_WINDOW_AREA_COUNT};
    for (size_t i = 0; i < VGPU_WINDOW_AREA_COUNT; i++)
        spare->windows[i] = vgpu_window_areas[i].first;
}

void vgpu_spare_replenish(struct vgpu_daemon *daemon)
{
    struct vgpu_spare *spare = &daemon->spare;
    if (spare->pid || !daemon->config->spare_worker || daemon->stop_deadline)
        return;
    Vgpu__Window windows[VGPU_WINDOW_OFFER_MAX], *each[VGPU_WINDOW_OFFER_MAX];
    for (size_t i = 0; i < spare->window_count; i++) {
        each[i] = &windows[i];
        windows[i] = (Vgpu__Window)VGPU__WINDOW__INIT;
        windows[i].start = spare->windows[i].base;
        windows[i].size = spare->windows[i].size;
    }
    Vgpu__WorkerStart start = VGPU__WORKER_START__INIT;
    start.n_windows = spare->window_count;
    start.windows = each;
    struct vgpu_worker_order order = {VGPU__CONTROL_METHOD__CONTROL_WORKER_PREPARE, &start, -1};
    struct vgpu_error error;
    if (vgpu_worker_spawn(&daemon->recipe, order, &spare->pid, &spare->link, &error) != VGPU_OK)
        spare->pid = 0;
}

/* Whether the offer is the same as the last. Either way, it is what the next spare is made for. */
static bool learn(struct vgpu_spare *spare, const Vgpu__WorkerStart *start)
{
    bool is_same = spare->window_count == start->n_windows;
    spare->window_count = start->n_windows;
    for (size_t i = 0; i < start->n_windows; i++) {
        struct vgpu_window window = {start->windows[i]->start, start->windows[i]->size};
        is_same &= window.base == spare->windows[i].base && window.size == spare->windows[i].size;
        spare->windows[i] = window;
    }
    return is_same;
}

bool vgpu_spare_take(struct vgpu_spare *spare, struct vgpu_worker_order order, pid_t *pid,
                     int *link)
{
    if (!learn(spare, order.start) || spare->link < 0 ||
        vgpu_link_send(spare->link, order.method, &order.start->base, order.fd, 0) != VGPU_OK) {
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

void vgpu_spare_reaped(struct vgpu_spare *spare, pid_t pid)
{
    if (pid == spare->pid) {
        spare->pid = 0;
        vgpu_close(&spare->link);
    }
}
