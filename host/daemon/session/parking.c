#include "host/daemon/session/parking.h"

#include <string.h>

#include "codec/base/clock.h"
#include "codec/base/text.h"
#include "host/daemon/session/audit.h"

const double vgpu_wake_bucket_seconds[VGPU_WAKE_BUCKETS] = {0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000};

static uint64_t less(uint64_t bytes, uint64_t others)
{
    return bytes - VGPU_MIN(bytes, others);
}

static void count_wake(struct vgpu_parking_totals *totals, double seconds)
{
    totals->wakes++;
    totals->wake_seconds += seconds;
    for (size_t i = 0; i < VGPU_WAKE_BUCKETS; i++)
        totals->wakes_within[i] += seconds <= vgpu_wake_bucket_seconds[i];
}

/* A busy session under pressure is tried again and again, so that is not logged. */
static void on_event(struct vgpu_occupant *occupant, enum vgpu_room_event event)
{
    struct vgpu_host_session *session = VGPU_OWNER(occupant, struct vgpu_host_session, occupant);
    char size[VGPU_SIZE_TEXT_BYTES], text[160];
    vgpu_text_size(vgpu_occupant_size(occupant, session->machine->driver->n_devices), size);
    if (event == VGPU_EVENT_PARKED) {
        session->all->parking.parks++;
        snprintf(text, sizeof text, "%s was parked in %.3f s", size,
                 (double)occupant->park_time / VGPU_SECOND);
        vgpu_audit_session(VGPU_LOG_INFO, "park", session, text);
    } else if (event == VGPU_EVENT_WOKE) {
        double seconds = (double)occupant->wake_time / VGPU_SECOND;
        count_wake(&session->all->parking, seconds);
        snprintf(text, sizeof text, "%s came back after %.3f s", size, seconds);
        vgpu_audit_session(VGPU_LOG_INFO, "wake", session, text);
    } else if (occupant->obstacle != VGPU_OBSTACLE_BUSY) {
        vgpu_audit_session(VGPU_LOG_INFO, "stay", session, vgpu_obstacle_text(occupant->obstacle));
    }
}

/* A parked session's memory is its worker's RAM, so it counts against the limits on that too. */
static uint64_t update_share(struct vgpu_arbiter *arbiter, struct vgpu_tenant *tenant)
{
    struct vgpu_share *share = &tenant->share;
    for (size_t i = 0; i < arbiter->ledger.sizes.count; i++) {
        share->reserved[i] = vgpu_tenant_reserved(tenant, i);
        arbiter->is_enforced |= share->reserved[i] != 0;
    }
    const struct vgpu_account *account = tenant->account;
    uint64_t ram = 0;
    for (uint32_t i = 0; i < tenant->seat_count; i++)
        ram += vgpu_seat_ram(&account->seats[i], account->seats[i].ram);
    share->weight = tenant->settings.weight;
    share->swap.limit = vgpu_amount_of(tenant->settings.parked_memory, arbiter->ledger.swap.limit);
    share->swap.ram_left = less(account ? account->ram_limit : vgpu_tenant_ram_limit(tenant), ram);
    LIST_INSERT_HEAD(&arbiter->ledger.shares, share, link);
    return ram;
}

/* Tenants come and go between steps, so their list is made anew. */
static void update_settings(struct vgpu_sessions *sessions)
{
    const struct vgpu_machine *machine = sessions->tenants->machine;
    struct vgpu_arbiter *arbiter = &sessions->arbiter;
    struct vgpu_device_ledger *ledger = &arbiter->ledger;
    ledger->swap.limit = vgpu_machine_swap(machine);
    arbiter->is_enforced = ledger->swap.limit != 0;
    LIST_INIT(&ledger->shares);
    uint64_t ram = 0;
    struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &sessions->tenants->list, place)
        ram += update_share(arbiter, tenant);
    ledger->swap.ram_left =
        less(vgpu_amount_of(machine->config->worker_memory, machine->ram_size), ram);
}

void vgpu_parking_init(struct vgpu_sessions *sessions)
{
    const struct vgpu_machine *machine = sessions->tenants->machine;
    struct vgpu_device_ledger *ledger = &sessions->arbiter.ledger;
    vgpu_arbiter_init(&sessions->arbiter);
    sessions->arbiter.on_event = on_event;
    ledger->park_after = machine->config->park_after * VGPU_SECOND;
    ledger->patience = machine->config->start_timeout * VGPU_SECOND;
    ledger->sizes.count = machine->driver->n_devices;
    for (size_t i = 0; i < ledger->sizes.count; i++)
        ledger->sizes.each[i] = machine->driver->devices[i]->memory;
}

void vgpu_parking_add(struct vgpu_host_session *session, bool may_queue)
{
    update_settings(session->all);
    session->occupant.share = &session->tenant->share;
    session->occupant.seat = session->seat;
    session->seat->room.may_queue = may_queue;
    vgpu_arbiter_add(&session->all->arbiter, &session->occupant, vgpu_now());
}

void vgpu_parking_step(struct vgpu_sessions *sessions)
{
    update_settings(sessions);
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &sessions->list, place)
        session->occupant.is_away = session->state == VGPU_SESSION_SUSPENDED;
    vgpu_arbiter_step(&sessions->arbiter, vgpu_now());
}

uint64_t vgpu_parking_available(struct vgpu_sessions *sessions, struct vgpu_tenant *tenant,
                                size_t device)
{
    return vgpu_arbiter_available(&sessions->arbiter, &tenant->share, device);
}

const char *vgpu_parking_obstacle(const struct vgpu_host_session *session)
{
    if (!session->seat || session->occupant.phase != VGPU_PHASE_RUNNING)
        return NULL;
    if (vgpu_machine_swap(session->machine))
        return vgpu_obstacle_text(vgpu_occupant_obstacle(&session->occupant));
    return vgpu_host_config_has_swap(session->machine->config)
               ? "the host's driver failed the check of parking; see `vgpu-host probe`"
               : NULL;
}

struct vgpu_parking_census vgpu_parking_census(const struct vgpu_sessions *sessions,
                                               const struct vgpu_tenant *tenant)
{
    struct vgpu_parking_census census = {0};
    size_t device_count = sessions->arbiter.ledger.sizes.count;
    const struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &sessions->list, place) {
        const struct vgpu_occupant *occupant = &session->occupant;
        if (!session->seat || occupant->is_ending || (tenant && session->tenant != tenant))
            continue;
        enum vgpu_room_state state = vgpu_occupant_state(occupant);
        if (occupant->phase == VGPU_PHASE_PARKED && state != VGPU_ROOM_WAKING) {
            census.parked++;
            census.parked_bytes += vgpu_occupant_size(occupant, device_count);
        }
        census.waiting += state == VGPU_ROOM_WAITING;
        for (size_t i = 0; state == VGPU_ROOM_WAITING && i < device_count; i++)
            census.waiting_for[i] += occupant->request.need[i] != 0;
    }
    return census;
}
