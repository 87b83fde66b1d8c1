#include "host/daemon/tenant/time_slices.h"

#include "host/daemon/session/session.h"

static void on_timer(evutil_socket_t fd, short what, void *daemon)
{
    (void)fd, (void)what;
    vgpu_time_slices_step(daemon);
}

vgpu_status vgpu_time_slices_init(struct vgpu_daemon *daemon)
{
    daemon->slice_timer = evtimer_new(daemon->events, on_timer, daemon);
    return daemon->slice_timer ? VGPU_OK : VGPU_NO_MEMORY;
}

void vgpu_time_slices_fini(struct vgpu_daemon *daemon)
{
    if (daemon->slice_timer)
        event_free(daemon->slice_timer);
    daemon->slice_timer = NULL;
}

void vgpu_time_slices_join(struct vgpu_tenant *tenant)
{
    for (size_t i = 0; i < tenant->daemon->driver->n_devices; i++)
        vgpu_schedule_join(&tenant->daemon->schedules[i], &tenant->claims[i]);
}

void vgpu_time_slices_leave(struct vgpu_tenant *tenant)
{
    for (size_t i = 0; i < tenant->daemon->driver->n_devices; i++) {
        vgpu_schedule_leave(&tenant->daemon->schedules[i], &tenant->claims[i]);
        tenant->account->gates[i] = VGPU_GATE_CLOSED;
    }
}

static struct vgpu_tenant *owner_of(struct vgpu_claim *claim, size_t device)
{
    return VGPU_OWNER(claim - device, struct vgpu_tenant, claims);
}

static void observe(struct vgpu_claim *claim, size_t device)
{
    const struct vgpu_tenant *tenant = owner_of(claim, device);
    claim->weight = tenant->settings.weight;
    claim->cap = tenant->settings.cap;
    claim->demand = 0;
    const struct vgpu_host_session *session;
    LIST_FOREACH (session, &tenant->seated, seated)
        claim->demand |= session->seat->demand[device];
    claim->busy_nanoseconds = tenant->account->busy_nanoseconds[device];
}

/* Partner: host/worker/quota/time_slice.c, which stores its demand and then loads the gate. */
static void publish(struct vgpu_claim *claim, size_t device)
{
    const struct vgpu_tenant *tenant = owner_of(claim, device);
    if (tenant->account->gates[device] == claim->gate)
        return;
    tenant->account->gates[device] = (uint8_t)claim->gate;
    const struct vgpu_host_session *session;
    LIST_FOREACH (session, &tenant->seated, seated) {
        if (session->seat->demand[device] & VGPU_DEMAND_WANTS)
            vgpu_seat_ring(session->seat);
    }
}

static enum vgpu_schedule_need step(struct vgpu_schedule *schedule, size_t device)
{
    enum vgpu_schedule_need need;
    do {
        struct vgpu_claim *claim;
        LIST_FOREACH (claim, &schedule->claims, place)
            observe(claim, device);
        need = vgpu_schedule_step(schedule, vgpu_now());
        LIST_FOREACH (claim, &schedule->claims, place)
            publish(claim, device);
    } while (need == VGPU_STEP_AT_ONCE);
    return need;
}

void vgpu_time_slices_step(struct vgpu_daemon *daemon)
{
    static const struct timeval TICK = {.tv_usec = VGPU_SCHEDULE_TICK / VGPU_MICROSECOND};
    bool ticks = false;
    for (size_t i = 0; i < daemon->driver->n_devices; i++)
        ticks |= step(&daemon->schedules[i], i) == VGPU_STEP_EACH_TICK;
    if (ticks && daemon->slice_timer)
        evtimer_add(daemon->slice_timer, &TICK);
}
