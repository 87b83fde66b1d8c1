#include "host/daemon/session/session_snapshot.h"

#include <stdlib.h>
#include <string.h>

#define FIELD(kind, member) VGPU_FIELD(kind, struct vgpu_client, member)
const struct vgpu_field vgpu_client_fields[] = {
    FIELD(TEXT, address),       FIELD(TEXT, program), FIELD(TEXT, machine),  FIELD(TEXT, pod),
    FIELD(TEXT, pod_namespace), FIELD(BYTES, pid),    FIELD(BYTES, started), {0},
};
#undef FIELD

#define FIELD(kind, member) VGPU_FIELD(kind, struct vgpu_sessions, member)
static const struct vgpu_field SESSIONS[] = {
    FIELD(BYTES, sessions_started),
    FIELD(BYTES, worker_failures),
    FIELD(BYTES, resumes),
    FIELD(BYTES, is_draining),
    FIELD(BYTES, drain.id),
    FIELD(BYTES, drain.deadline),
    FIELD(TEXT, drain.message),
    FIELD(BYTES, drain.lasts),
    FIELD(BYTES, arbiter.turn),
    FIELD(BYTES, arbiter.epoch),
    FIELD(BYTES, arbiter.ledger.unaccounted),
    FIELD(BYTES, parking.parks),
    FIELD(BYTES, parking.wakes),
    FIELD(BYTES, parking.wakes_within),
    FIELD(BYTES, parking.wake_seconds),
    FIELD(BYTES, usage.collected_at),
    FIELD(BYTES, usage.unused_nanoseconds),
    FIELD(BYTES, usage.idle_nanoseconds),
    {0},
};
#undef FIELD

#define FIELD(kind, member) VGPU_FIELD(kind, struct vgpu_host_session, member)
static const struct vgpu_field SESSION[] = {
    FIELD(BYTES, state),
    FIELD(BYTES, started),
    FIELD(BYTES, deadline),
    FIELD(BYTES, number),
    FIELD(BYTES, version),
    FIELD(BYTES, id),
    FIELD(BYTES, key.bytes),
    FIELD(BYTES, liveness_socket_secret),
    FIELD(BYTES, asks_last_end),
    FIELD(BYTES, awaits_verdict),
    FIELD(BYTES, grace),
    FIELD(BYTES, resume_count),
    FIELD(BYTES, worker),
    FIELD(DESCRIPTOR, ipc),
    FIELD(BYTES, channels_passed),
    FIELD(BYTES, has_ucx),
    FIELD(BYTES, transport),
    FIELD(BYTES, dials_paid_by),
    FIELD(BYTES, is_monitor),
    FIELD(BYTES, asked_for.each),
    FIELD(BYTES, asked_for.count),
    FIELD(BYTES, ram),
    FIELD(BYTES, granted_ram),
    FIELD(BYTES, usage.timed_seen),
    FIELD(BYTES, usage.sampled_seen),
    FIELD(BYTES, usage.held_bytes),
    FIELD(BYTES, usage.peak_bytes),
    FIELD(BYTES, usage.device_seconds),
    FIELD(BYTES, calls_seen),
    FIELD(BYTES, active_at),
    FIELD(TEXT, serial),
    FIELD(TEXT, user),
    FIELD(BYTES, certificate_start),
    {0},
};
#undef FIELD

#define FIELD(kind, member) VGPU_FIELD(kind, struct vgpu_occupant, member)
static const struct vgpu_field OCCUPANT[] = {
    FIELD(BYTES, is_ending),
    FIELD(BYTES, is_away),
    FIELD(BYTES, phase),
    FIELD(BYTES, request.kind),
    FIELD(BYTES, request.serial),
    FIELD(BYTES, request.need),
    FIELD(BYTES, request.devices),
    FIELD(BYTES, request.since),
    FIELD(BYTES, request.committed_at),
    FIELD(BYTES, request.turn),
    FIELD(BYTES, request.place),
    FIELD(BYTES, request.cause),
    FIELD(BYTES, request.is_granted),
    FIELD(BYTES, request.is_queued),
    FIELD(BYTES, request.is_committed),
    FIELD(BYTES, held),
    FIELD(BYTES, held_before),
    FIELD(BYTES, granted),
    FIELD(BYTES, footprint),
    FIELD(BYTES, calls),
    FIELD(BYTES, orders),
    FIELD(BYTES, readings),
    FIELD(BYTES, queries),
    FIELD(BYTES, obstacle),
    FIELD(BYTES, is_in_call),
    FIELD(BYTES, is_barred),
    FIELD(BYTES, was_barred),
    FIELD(BYTES, looked_at),
    FIELD(BYTES, idle_since),
    FIELD(BYTES, phase_since),
    FIELD(BYTES, arrived_at),
    FIELD(BYTES, stays_until),
    FIELD(BYTES, park_time),
    FIELD(BYTES, wake_time),
    FIELD(BYTES, parks),
    {0},
};
#undef FIELD

#define FIELD(kind, member) VGPU_FIELD(kind, struct vgpu_history_entry, member)
static const struct vgpu_field ENDED[] = {
    FIELD(BYTES, id),
    FIELD(BYTES, when),
    FIELD(BYTES, reason),
    FIELD(TEXT, why),
    FIELD(TEXT, tenant),
    FIELD(TEXT, serial),
    {0},
};
#undef FIELD

/* What stands for a session's pointers. */
struct place {
    char tenant[VGPU_SUBJECT_BYTES];
    uint32_t seat;
};

static const struct vgpu_field PLACE[] = {
    VGPU_FIELD(TEXT, struct place, tenant),
    VGPU_FIELD(BYTES, struct place, seat),
    {0},
};

static json_t *add_client(json_t *saved, const struct vgpu_client *client)
{
    return vgpu_snapshot_set(saved, "client", vgpu_fields_save(client, vgpu_client_fields));
}

static bool load_client(struct vgpu_client *client, const json_t *saved)
{
    return vgpu_fields_load(client, vgpu_client_fields, json_object_get(saved, "client"));
}

static json_t *save_session(const struct vgpu_host_session *session)
{
    struct place place = {0};
    memcpy(place.tenant, session->tenant->name, sizeof place.tenant);
    json_t *saved = add_client(vgpu_fields_save(session, SESSION), &session->client);
    if (session->seat) {
        place.seat = (uint32_t)(session->seat - session->tenant->account->seats);
        saved =
            vgpu_snapshot_set(saved, "occupant", vgpu_fields_save(&session->occupant, OCCUPANT));
    }
    saved = vgpu_snapshot_set(saved, "place", vgpu_fields_save(&place, PLACE));
    return vgpu_snapshot_set(saved, "exports", vgpu_ipc_exporter_save(&session->exporter));
}

static json_t *save_history(const struct vgpu_history *history)
{
    json_t *saved = json_array();
    for (uint64_t i = history->count - VGPU_MIN(history->count, VGPU_HISTORY_MAX);
         i < history->count; i++) {
        const struct vgpu_history_entry *entry = &history->entries[i % VGPU_HISTORY_MAX];
        saved =
            vgpu_snapshot_append(saved, add_client(vgpu_fields_save(entry, ENDED), &entry->client));
    }
    return saved;
}

json_t *vgpu_sessions_save(const struct vgpu_sessions *sessions)
{
    json_t *list = json_array();
    const struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &sessions->list, place)
        list = vgpu_snapshot_append(list, save_session(session));
    return vgpu_snapshot_set(vgpu_snapshot_set(vgpu_fields_save(sessions, SESSIONS), "list", list),
                             "history", save_history(&sessions->history));
}

static bool load_seat(struct vgpu_host_session *session, uint32_t seat, const json_t *saved)
{
    struct vgpu_tenant *tenant = session->tenant;
    if (!tenant->account || seat >= tenant->seat_count ||
        !vgpu_fields_load(&session->occupant, OCCUPANT, saved))
        return false;
    session->occupant.seat = session->seat = &tenant->account->seats[seat];
    session->occupant.share = &tenant->share;
    vgpu_arbiter_readmit(&session->all->arbiter, &session->occupant);
    return true;
}

static struct vgpu_host_session *load_session(struct vgpu_sessions *sessions, const json_t *saved)
{
    struct vgpu_host_session read = {.all = sessions, .machine = sessions->tenants->machine};
    struct place place = {0};
    if (!vgpu_fields_load(&read, SESSION, saved) || !load_client(&read.client, saved) ||
        !vgpu_fields_load(&place, PLACE, json_object_get(saved, "place")) ||
        !(read.tenant = vgpu_tenants_add(sessions->tenants, place.tenant)))
        return NULL;
    read.exporter = (struct vgpu_ipc_exporter){
        .all = &sessions->exports, .tenant = read.tenant->name, .session = read.number};
    struct vgpu_host_session *session = malloc(sizeof *session);
    if (!session)
        return NULL;
    *session = read;
    bool is_whole = vgpu_sessions_insert(sessions, session) &&
                    (session->is_monitor ||
                     load_seat(session, place.seat, json_object_get(saved, "occupant"))) &&
                    vgpu_ipc_exporter_load(&session->exporter, json_object_get(saved, "exports"));
    return is_whole ? session : NULL;
}

static bool load_history(struct vgpu_history *history, const json_t *saved)
{
    for (size_t i = 0; i < json_array_size(saved); i++) {
        struct vgpu_history_entry entry = {0};
        if (!vgpu_fields_load(&entry, ENDED, json_array_get(saved, i)) ||
            !load_client(&entry.client, json_array_get(saved, i)))
            return false;
        vgpu_history_record(history, &entry);
    }
    return true;
}

vgpu_status vgpu_sessions_load(struct vgpu_sessions *sessions, const json_t *saved,
                               struct vgpu_error *error)
{
    const json_t *list = json_object_get(saved, "list");
    vgpu_explain(error, "it cannot read the running host's sessions");
    if (!vgpu_fields_load(sessions, SESSIONS, saved) ||
        !load_history(&sessions->history, json_object_get(saved, "history")))
        return VGPU_INVALID;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const struct vgpu_host_session *session = load_session(sessions, json_array_get(list, i));
        if (!session)
            return VGPU_INVALID;
        if (session->version < VGPU_PROTOCOL_OLDEST || session->version > VGPU_PROTOCOL_NEWEST)
            return vgpu_fail(error, VGPU_DENIED,
                             "it does not speak version %u of the protocol, which sessions use; "
                             "drain the host first",
                             session->version);
    }
    return VGPU_OK;
}
