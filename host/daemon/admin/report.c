#include "host/daemon/admin/report.h"

#include <unistd.h>

#include "codec/base/ram.h"
#include "codec/base/text.h"
#include "codec/transport/names.h"
#include "host/daemon/session/parking.h"
#include "host/daemon/tenant/cache_folder.h"

json_t *vgpu_report_text(const char *text)
{
    char clean[PATH_MAX];
    vgpu_text_clean(clean, sizeof clean, text);
    return json_string(clean);
}

static json_int_t seconds_since(int64_t start)
{
    return (vgpu_now() - start) / VGPU_SECOND;
}

/* JSON's integers are signed, and a worker may have written anything. */
static json_t *amount(uint64_t value)
{
    return json_integer(value < INT64_MAX ? (json_int_t)value : INT64_MAX);
}

static json_t *limit(uint64_t value)
{
    return value == VGPU_UNLIMITED ? json_null() : amount(value);
}

static json_t *unless_zero(json_int_t value)
{
    return value ? json_integer(value) : json_null();
}

static json_t *seconds_unless_zero(int64_t nanoseconds)
{
    return nanoseconds ? json_real((double)nanoseconds / VGPU_SECOND) : json_null();
}

static json_t *unless_empty(const char *text)
{
    return *text ? vgpu_report_text(text) : json_null();
}

static json_t *report_device(const struct vgpu_subsystems *host,
                             const struct vgpu_parking_census *census, unsigned number)
{
    const Vgpu__HostDevice *device = host->machine->driver->devices[number];
    uint64_t held = 0, parked = 0, reserved = 0;
    const struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &host->tenants->list, place) {
        held += vgpu_tenant_held(tenant, number);
        parked += tenant->account ? vgpu_account_parked(tenant->account, number) : 0;
        reserved += vgpu_tenant_reserved(tenant, number);
    }
    return json_pack(
        "{si so so so so so so si}", "device", number, "name", vgpu_report_text(device->name),
        "uuid", vgpu_report_text(device->uuid), "memory_bytes", amount(device->memory),
        "used_bytes", amount(held - VGPU_MIN(held, parked)), "parked_bytes", amount(parked),
        "reserved_bytes", amount(reserved), "waiting", (int)census->waiting_for[number]);
}

json_t *vgpu_report_status(const struct vgpu_subsystems *host)
{
    json_t *devices = json_array(), *details = json_array(), *warnings = json_array();
    struct vgpu_parking_census census = vgpu_parking_census(host->sessions, NULL);
    for (unsigned i = 0; i < host->machine->driver->n_devices; i++) {
        json_array_append_new(devices, vgpu_report_text(host->machine->driver->devices[i]->name));
        json_array_append_new(details, report_device(host, &census, i));
    }
    for (size_t i = 0; i < host->machine->driver->n_warnings; i++)
        json_array_append_new(warnings, vgpu_report_text(host->machine->driver->warnings[i]));
    struct vgpu_recorder_state recorder = vgpu_recorder_state(host->sessions->recorder);
    if (*recorder.fault.text)
        json_array_append_new(warnings, vgpu_report_text(recorder.fault.text));
    json_t *status = json_object();
    json_object_set_new(status, "serving", json_true());
    json_object_set_new(status, "draining", json_boolean(host->sessions->is_draining));
    const struct vgpu_drain *drain = &host->sessions->drain;
    json_object_set_new(status, "drain_message", unless_empty(drain->message));
    json_object_set_new(status, "drain_deadline", unless_zero(drain->deadline));
    json_object_set_new(status, "drain_lasts", json_boolean(drain->lasts));
    json_object_set_new(status, "release", json_string(VGPU_VERSION));
    json_object_set_new(status, "upgrades", amount(host->upgrades->successes));
    json_object_set_new(status, "upgrade_attempts", amount(host->upgrades->attempts));
    json_object_set_new(status, "upgrade_error", unless_empty(host->upgrades->error.text));
    json_object_set_new(status, "pid", json_integer(getpid()));
    json_object_set_new(status, "uptime_seconds", json_integer(seconds_since(host->started)));
    json_object_set_new(status, "listen", json_string(host->address));
    json_object_set_new(status, "socket", vgpu_report_text(host->machine->config->socket));
    json_object_set_new(status, "metrics", unless_empty(host->metrics_address));
    json_object_set_new(status, "driver", vgpu_report_text(host->machine->config->driver));
    json_object_set_new(status, "driver_version",
                        json_integer(host->machine->driver->driver_version));
    json_object_set_new(status, "devices", devices);
    json_object_set_new(status, "device_details", details);
    json_object_set_new(status, "sandbox", json_boolean(host->machine->config->sandbox));
    json_object_set_new(status, "warnings", warnings);
    json_object_set_new(status, "monitors", json_integer(host->sessions->monitor_count));
    json_object_set_new(status, "sessions", json_integer(host->sessions->session_count));
    json_object_set_new(status, "waiting",
                        json_integer(host->connections->queue.count + census.waiting));
    json_object_set_new(status, "parked", json_integer(census.parked));
    json_object_set_new(status, "parked_bytes", amount(census.parked_bytes));
    json_object_set_new(status, "swap_bytes", amount(vgpu_machine_swap(host->machine)));
    json_object_set_new(status, "max_sessions", json_integer(host->machine->config->max_sessions));
    json_object_set_new(status, "sessions_started",
                        json_integer((json_int_t)host->sessions->sessions_started));
    json_object_set_new(status, "workers", json_integer(host->sessions->worker_count));
    json_object_set_new(status, "spare_worker_pid",
                        unless_zero(vgpu_preforks_newest(host->tenants)));
    json_object_set_new(status, "handshakes", json_integer(host->connections->pending_count));
    return status;
}

static void add_usage(json_t *row, const struct vgpu_host_session *session)
{
    const struct vgpu_seat *seat = session->seat;
    uint64_t memory = 0;
    json_t *devices = json_array();
    for (size_t i = 0; seat && i < session->machine->driver->n_devices; i++) {
        uint64_t held = seat->held[i];
        memory += held;
        if (held)
            json_array_append_new(
                devices, json_pack("{siso}", "device", (int)i, "used_bytes", amount(held)));
    }
    json_object_set_new(row, "memory_bytes", amount(memory));
    json_object_set_new(row, "devices", devices);
    json_object_set_new(row, "pinned_bytes", amount(seat ? seat->held[VGPU_HOST_MEMORY] : 0));
    json_object_set_new(row, "host_memory_bytes", amount(session->ram));
    json_object_set_new(row, "device_seconds", json_real(session->usage.device_seconds));
    json_object_set_new(row, "calls", amount(seat ? seat->calls_begun : 0));
    json_object_set_new(row, "launches", amount(seat ? seat->launches : 0));
    json_object_set_new(row, "idle_seconds",
                        seat ? json_integer(seconds_since(session->active_at)) : json_null());
}

static void add_parking(json_t *row, const struct vgpu_host_session *session)
{
    const struct vgpu_occupant *occupant = &session->occupant;
    const char *obstacle = vgpu_parking_obstacle(session);
    bool is_out = occupant->phase >= VGPU_PHASE_PARKED;
    json_object_set_new(row, "parked_bytes",
                        amount(is_out ? vgpu_occupant_size(occupant, VGPU_HOST_DEVICE_MAX) : 0));
    json_object_set_new(row, "parks", amount(occupant->parks));
    json_object_set_new(
        row, "parking",
        json_boolean(occupant->phase == VGPU_PHASE_PARKING && !occupant->is_ending));
    json_object_set_new(row, "not_parked_because", obstacle ? json_string(obstacle) : json_null());
    json_object_set_new(row, "park_seconds", seconds_unless_zero(occupant->park_time));
    json_object_set_new(row, "wake_seconds", seconds_unless_zero(occupant->wake_time));
}

static void add_client(json_t *row, const struct vgpu_client *client)
{
    json_object_set_new(row, "client", json_string(client->address));
    json_object_set_new(row, "client_pid", json_integer(client->pid));
    json_object_set_new(row, "program", json_string(client->program));
    json_object_set_new(row, "pod", unless_empty(client->pod));
    json_object_set_new(row, "namespace", unless_empty(client->pod_namespace));
}

/* It has the keys of a session, for scripts that read them all. */
static json_t *report_waiter(const struct vgpu_waiter *waiter)
{
    char serial[VGPU_SERIAL_BYTES];
    vgpu_certificate_serial(vgpu_client_connection_certificate(waiter->connection), serial);
    json_t *row = json_pack("{sn ss ss ss ss sn sI sn si si}", "id", "tenant", waiter->tenant,
                            "kind", "cuda", "serial", serial, "state", "waiting", "transport",
                            "age_seconds", seconds_since(waiter->since), "worker_pid", "resumes", 0,
                            "place", (int)waiter->number);
    char user[VGPU_SUBJECT_BYTES];
    vgpu_certificate_user(vgpu_client_connection_certificate(waiter->connection), user);
    json_object_set_new(row, "user", unless_empty(user));
    add_client(row, &waiter->client);
    add_usage(row, &(struct vgpu_host_session){0});
    add_parking(row, &(struct vgpu_host_session){0});
    return row;
}

static json_t *report_session(const struct vgpu_host_session *session)
{
    enum vgpu_room_state room = vgpu_occupant_state(&session->occupant);
    const char *transport = vgpu_session_transport(session);
    json_t *row = json_object();
    json_object_set_new(row, "id", json_integer((json_int_t)session->number));
    json_object_set_new(row, "tenant", json_string(session->tenant->name));
    json_object_set_new(row, "kind", json_string(session->is_monitor ? "nvml" : "cuda"));
    json_object_set_new(row, "user", unless_empty(session->user));
    json_object_set_new(row, "serial", json_string(session->serial));
    json_object_set_new(row, "state", json_string(vgpu_session_state_name(session)));
    json_object_set_new(row, "place",
                        room == VGPU_ROOM_WAITING ? json_integer(session->occupant.request.place)
                                                  : json_null());
    json_object_set_new(row, "transport", transport ? json_string(transport) : json_null());
    json_object_set_new(row, "age_seconds", json_integer(seconds_since(session->started)));
    json_object_set_new(row, "worker_pid", json_integer(session->worker));
    add_client(row, &session->client);
    json_object_set_new(row, "resumes", amount(session->resume_count));
    add_usage(row, session);
    add_parking(row, session);
    return row;
}

json_t *vgpu_report_sessions(const struct vgpu_subsystems *host)
{
    json_t *rows = json_array();
    const struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &host->sessions->list, place)
        json_array_append_new(rows, report_session(session));
    const struct vgpu_waiter *waiter;
    TAILQ_FOREACH (waiter, &host->connections->queue.waiters, place)
        json_array_append_new(rows, report_waiter(waiter));
    return rows;
}

/* One of the two is null, or both. */
static void add_amount(json_t *row, const char *bytes_key, const char *percent_key,
                       struct vgpu_amount value)
{
    json_object_set_new(row, bytes_key, value.percent ? json_null() : limit(value.bytes));
    json_object_set_new(row, percent_key, unless_zero(value.percent));
}

static void add_amounts(json_t *row, const char *name, const struct vgpu_device_amounts *amounts)
{
    static const char *const ENDINGS[] = {"bytes", "percent", "bytes_by_device",
                                          "percent_by_device"};
    char keys[VGPU_COUNT(ENDINGS)][64];
    for (size_t i = 0; i < VGPU_COUNT(ENDINGS); i++)
        snprintf(keys[i], sizeof keys[i], "%s_%s", name, ENDINGS[i]);
    add_amount(row, keys[0], keys[1], amounts->common);
    json_t *bytes = json_object(), *percents = json_object();
    for (size_t i = 0; i < VGPU_HOST_DEVICE_MAX; i++) {
        struct vgpu_amount own = amounts->each[i];
        char number[24];
        snprintf(number, sizeof number, "%zu", i);
        if (vgpu_device_is_apart(amounts, i))
            json_object_set_new(own.percent ? percents : bytes, number,
                                own.percent ? json_integer(own.percent) : limit(own.bytes));
    }
    json_object_set_new(row, keys[2], bytes);
    json_object_set_new(row, keys[3], percents);
}

static void add_lists(json_t *row, const struct vgpu_tenant_config *settings)
{
    json_t *transports = json_array(), *serials = json_array(), *users = json_array();
    json_t *devices = settings->device_count ? json_array() : json_null();
    for (size_t i = 0; i < settings->device_count; i++)
        json_array_append_new(devices, json_string(settings->devices[i]));
    for (uint32_t i = 1; i <= VGPU_TRANSPORT_LAST; i++) {
        if (settings->transports >> i & 1)
            json_array_append_new(transports, json_string(vgpu_transport_name(i)));
    }
    for (size_t i = 0; i < settings->revoked.serial_count; i++)
        json_array_append_new(serials, json_string(settings->revoked.serials[i]));
    for (size_t i = 0; i < settings->revoked.user_count; i++)
        json_array_append_new(users, vgpu_report_text(settings->revoked.users[i].name));
    json_object_set_new(row, "allowed_devices", devices);
    json_object_set_new(row, "transports", transports);
    json_object_set_new(row, "revoked_serials", serials);
    json_object_set_new(row, "revoked_users", users);
}

json_t *vgpu_report_tenant_config(const char *name, const struct vgpu_tenant_config *settings,
                                  const char *fault)
{
    json_t *row = json_pack("{ssso}", "name", name, "error", unless_empty(fault));
    if (!settings)
        return row;
    char revoked[VGPU_DATE_BYTES];
    vgpu_revoked_format_time(settings->revoked.through, revoked);
    json_object_set_new(row, "enabled", json_boolean(settings->is_enabled));
    add_amounts(row, "memory_limit", &settings->memory);
    add_amounts(row, "reserved", &settings->reservation);
    json_object_set_new(row, "pinned_limit_bytes", limit(settings->limits[VGPU_HOST_MEMORY]));
    json_object_set_new(row, "host_memory_limit_bytes",
                        limit(vgpu_amount_of(settings->host_memory, vgpu_ram_size())));
    add_amount(row, "parked_limit_bytes", "parked_limit_percent", settings->parked_memory);
    json_object_set_new(row, "upload_cache_limit_bytes", amount(settings->upload_cache));
    json_object_set_new(row, "session_limit", unless_zero(settings->sessions));
    json_object_set_new(row, "weight", json_integer(settings->weight));
    json_object_set_new(row, "cap_percent", unless_zero(settings->cap % 100));
    json_object_set_new(row, "cap_overrun_seconds", unless_zero(settings->cap_overrun));
    json_object_set_new(row, "idle_timeout_seconds", unless_zero(settings->idle_timeout));
    json_object_set_new(row, "grace_seconds", unless_zero(settings->grace));
    json_object_set_new(row, "revoked_through", unless_empty(revoked));
    add_lists(row, settings);
    return row;
}

static json_t *report_claim(const struct vgpu_tenant *tenant, unsigned device)
{
    const struct vgpu_claim *claim = &tenant->gang.claims[device];
    return json_pack(
        "{sisosososfsb}", "device", device, "used_bytes", amount(vgpu_tenant_held(tenant, device)),
        "reserved_bytes", amount(vgpu_tenant_reserved(tenant, device)), "limit_bytes",
        limit(tenant->settings.limits[device]), "device_seconds",
        vgpu_tenant_device_seconds(tenant, device), "timed", claim->gate != VGPU_GATE_FREE);
}

json_t *vgpu_report_tenants(const struct vgpu_subsystems *host)
{
    json_t *rows = json_array();
    const struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &host->tenants->list, place) {
        json_t *row = vgpu_report_tenant_config(
            tenant->name, tenant->has_settings ? &tenant->settings : NULL, tenant->fault.text);
        json_t *devices = json_array();
        for (unsigned i = 0; i < host->machine->driver->n_devices; i++) {
            if (vgpu_tenant_concerns(tenant, i))
                json_array_append_new(devices, report_claim(tenant, i));
        }
        json_object_set_new(row, "declared", json_boolean(tenant->has_file));
        json_object_set_new(row, "sessions", json_integer(tenant->session_count));
        json_object_set_new(row, "pinned_bytes",
                            amount(vgpu_tenant_held(tenant, VGPU_HOST_MEMORY)));
        json_object_set_new(row, "host_memory_bytes", amount(tenant->ram));
        json_object_set_new(row, "parked_bytes",
                            amount(vgpu_parking_census(host->sessions, tenant).parked_bytes));
        json_object_set_new(row, "upload_cache_bytes", amount(vgpu_cache_folder_uploads(tenant)));
        json_object_set_new(row, "devices", devices);
        json_array_append_new(rows, row);
    }
    return rows;
}
