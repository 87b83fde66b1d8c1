#include "host/daemon/net/capacity.h"

#include <string.h>

#include "host/daemon/session/parking.h"

static uint64_t left_of(uint64_t whole, uint64_t used)
{
    return used < whole ? whole - used : 0;
}

static uint64_t free_for(struct vgpu_sessions *sessions, struct vgpu_tenant *tenant,
                         unsigned device)
{
    uint64_t unused = vgpu_parking_available(sessions, tenant, device);
    uint64_t allowed = left_of(tenant->settings.limits[device], vgpu_tenant_held(tenant, device));
    return allowed < unused ? allowed : unused;
}

/* One that asked for the device counts before it allocates, or pods that start together would all
 * find the same device idle. */
static uint32_t count_sessions(const struct vgpu_sessions *sessions, unsigned device)
{
    uint32_t count = 0;
    const struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &sessions->list, place) {
        count += session->seat && session->state < VGPU_SESSION_ENDING &&
                 (session->seat->held[device] ||
                  memchr(session->asked_for.each, (int)device, session->asked_for.count));
    }
    return count;
}

unsigned vgpu_capacity_count_held(const struct vgpu_tenants *tenants)
{
    unsigned count = 0;
    int64_t now = vgpu_now();
    const struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &tenants->list, place)
        count += vgpu_holds_count_places(&tenant->holds, now);
    return count;
}

void vgpu_capacity_send(struct vgpu_sessions *sessions, struct vgpu_tenant *tenant,
                        struct vgpu_client_connection *connection, bool is_full,
                        const Vgpu__HoldRequest *hold)
{
    Vgpu__DeviceCapacity devices[VGPU_HOST_DEVICE_MAX], *each[VGPU_HOST_DEVICE_MAX];
    vgpu_parking_step(sessions);
    int64_t now = vgpu_now();
    uint32_t holds[VGPU_HOST_DEVICE_MAX] = {0};
    const struct vgpu_tenant *holder;
    TAILQ_FOREACH (holder, &sessions->tenants->list, place)
        vgpu_holds_add_load(&holder->holds, now, holds);
    for (size_t i = 0; i < tenant->device_count; i++) {
        unsigned number = tenant->devices[i];
        const Vgpu__HostDevice *device = tenant->machine->driver->devices[number];
        uint64_t limit = tenant->settings.limits[number];
        each[i] = &devices[i];
        vgpu__device_capacity__init(each[i]);
        each[i]->uuid = device->uuid;
        each[i]->name = device->name;
        each[i]->memory = limit < device->memory ? limit : device->memory;
        each[i]->free_memory = free_for(sessions, tenant, number);
        each[i]->ordinal = number;
        each[i]->place = device->place;
        each[i]->sessions = count_sessions(sessions, number) + holds[number];
    }
    Vgpu__Capacity capacity = VGPU__CAPACITY__INIT;
    capacity.devices = each;
    capacity.n_devices = tenant->device_count;
    capacity.draining = sessions->is_draining;
    struct vgpu_error drain = vgpu_drain_describe(&sessions->drain);
    capacity.drain = capacity.draining ? drain.text : "";
    capacity.full = is_full;
    capacity.driver_version = tenant->machine->driver->driver_version;
    capacity.processor = tenant->machine->driver->processor;
    capacity.held = hold ? vgpu_hold_pick(hold, &capacity) : 0;
    if (capacity.held)
        vgpu_holds_add(&tenant->holds, hold, capacity.held, tenant->machine->config->max_sessions,
                       now);
    vgpu_client_connection_close_with(connection, VGPU__CONTROL_METHOD__CONTROL_CAPACITY,
                                      &capacity.base);
}

static int find_device(const struct vgpu_tenant *tenant, const char *uuid)
{
    for (size_t i = 0; i < tenant->device_count; i++) {
        if (strcmp(tenant->machine->driver->devices[tenant->devices[i]]->uuid, uuid) == 0)
            return tenant->devices[i];
    }
    return -1;
}

vgpu_status vgpu_capacity_find_devices(const struct vgpu_tenant *tenant, const Vgpu__Hello *hello,
                                       struct vgpu_device_list *list, struct vgpu_error *error)
{
    list->count = 0;
    for (size_t i = 0; i < hello->n_devices; i++) {
        int device = find_device(tenant, hello->devices[i]);
        if (device < 0)
            return vgpu_fail(error, VGPU_DENIED,
                             "the tenant %s has no device %.40s on this host; ask for another",
                             tenant->name, hello->devices[i]);
        if (!memchr(list->each, device, list->count))
            list->each[list->count++] = (uint8_t)device;
    }
    return VGPU_OK;
}
