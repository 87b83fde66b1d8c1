#include "host/daemon/tenant/time_slices.h"

#include "host/daemon/tenant/tenant.h"

static void on_timer(evutil_socket_t fd, short what, void *slices)
{
    (void)fd, (void)what;
    vgpu_time_slices_step(slices);
}

vgpu_status vgpu_time_slices_init(struct vgpu_time_slices *slices,
                                  const struct vgpu_machine *machine)
{
    *slices = (struct vgpu_time_slices){.device_count = machine->driver->n_devices};
    slices->timer = evtimer_new(machine->events, on_timer, slices);
    return slices->timer ? VGPU_OK : VGPU_NO_MEMORY;
}

void vgpu_time_slices_fini(struct vgpu_time_slices *slices)
{
    if (slices->timer)
        event_free(slices->timer);
    slices->timer = NULL;
}

void vgpu_time_slices_join(struct vgpu_time_slices *slices, struct vgpu_tenant *tenant)
{
    for (size_t i = 0; i < slices->device_count; i++)
        vgpu_schedule_join(&slices->schedules[i], &tenant->claims[i]);
}

void vgpu_time_slices_leave(struct vgpu_time_slices *slices, struct vgpu_tenant *tenant)
{
    for (size_t i = 0; i < slices->device_count; i++) {
        vgpu_schedule_leave(&slices->schedules[i], &tenant->claims[i]);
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
    for (uint32_t i = 0; i < tenant->seat_count; i++) {
        if (tenant->seat_is_taken[i])
            claim->demand |= tenant->account->seats[i].demand[device];
    }
    claim->busy_nanoseconds = tenant->account->busy_nanoseconds[device];
}

/* Partner: host/worker/quota/time_slice.c, which stores its demand and then loads the gate. */
static void publish(struct vgpu_claim *claim, size_t device)
{
    const struct vgpu_tenant *tenant = owner_of(claim, device);
    if (tenant->account->gates[device] == claim->gate)
        return;
    tenant->account->gates[device] = (uint8_t)claim->gate;
    for (uint32_t i = 0; i < tenant->seat_count; i++) {
        struct vgpu_seat *seat = &tenant->account->seats[i];
        if (tenant->seat_is_taken[i] && seat->demand[device] & VGPU_DEMAND_WANTS)
            vgpu_seat_ring(seat);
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

void vgpu_time_slices_step(struct vgpu_time_slices *slices)
{
    static const struct timeval TICK = {.tv_usec = VGPU_SCHEDULE_TICK / VGPU_MICROSECOND};
    bool ticks = false;
    for (size_t i = 0; i < slices->device_count; i++)
        ticks |= step(&slices->schedules[i], i) == VGPU_STEP_EACH_TICK;
    if (ticks && slices->timer)
        evtimer_add(slices->timer, &TICK);
}
