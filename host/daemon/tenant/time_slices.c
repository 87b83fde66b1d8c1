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
    *slices = (struct vgpu_time_slices){.gangs.device_count = machine->driver->n_devices};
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
    vgpu_gangs_join(&slices->gangs, &tenant->gang);
}

void vgpu_time_slices_leave(struct vgpu_time_slices *slices, struct vgpu_tenant *tenant)
{
    vgpu_gangs_leave(&slices->gangs, &tenant->gang);
    for (size_t i = 0; i < slices->gangs.device_count; i++)
        tenant->account->gates[i] = VGPU_GATE_CLOSED;
}

static void observe(struct vgpu_tenant *tenant, size_t device_count)
{
    for (size_t device = 0; device < device_count; device++) {
        struct vgpu_claim *claim = &tenant->gang.claims[device];
        claim->weight = tenant->settings.weight;
        claim->cap = tenant->settings.cap;
        claim->demand = 0;
        for (uint32_t i = 0; i < tenant->seat_count; i++) {
            if (tenant->seat_is_taken[i])
                claim->demand |= tenant->account->seats[i].demand[device];
        }
        claim->busy_nanoseconds = tenant->account->busy_nanoseconds[device];
    }
}

static bool starts_from_rest(const struct vgpu_tenant *tenant, size_t device)
{
    return vgpu_gang_gate(&tenant->gang, device) == VGPU_GATE_OPEN &&
           tenant->account->gates[device] != VGPU_GATE_OPEN &&
           !(tenant->gang.claims[device].demand & VGPU_DEMAND_BUSY);
}

/* Partner: host/worker/quota/time_slice.c, which stores its demand and then loads the gate. */
static void publish(const struct vgpu_tenant *tenant, size_t device_count)
{
    for (size_t device = 0; device < device_count; device++)
        tenant->account->rests += starts_from_rest(tenant, device);
    for (size_t device = 0; device < device_count; device++) {
        enum vgpu_gate gate = vgpu_gang_gate(&tenant->gang, device);
        if (tenant->account->gates[device] == gate)
            continue;
        tenant->account->gates[device] = (uint8_t)gate;
        for (uint32_t i = 0; i < tenant->seat_count; i++) {
            struct vgpu_seat *seat = &tenant->account->seats[i];
            if (tenant->seat_is_taken[i] && seat->demand[device] & VGPU_DEMAND_WANTS)
                vgpu_bell_ring(&seat->bell);
        }
    }
}

void vgpu_time_slices_step(struct vgpu_time_slices *slices)
{
    static const struct timeval TICK = {.tv_usec = VGPU_SCHEDULE_TICK / VGPU_MICROSECOND};
    struct vgpu_gangs *gangs = &slices->gangs;
    enum vgpu_schedule_need need;
    do {
        struct vgpu_gang *gang;
        LIST_FOREACH (gang, &gangs->all, place)
            observe(VGPU_OWNER(gang, struct vgpu_tenant, gang), gangs->device_count);
        need = vgpu_gangs_step(gangs, vgpu_now());
        LIST_FOREACH (gang, &gangs->all, place)
            publish(VGPU_OWNER(gang, struct vgpu_tenant, gang), gangs->device_count);
    } while (need == VGPU_STEP_AT_ONCE);
    if (need == VGPU_STEP_EACH_TICK && slices->timer)
        evtimer_add(slices->timer, &TICK);
}
