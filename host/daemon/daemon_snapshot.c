#include "host/daemon/daemon_snapshot.h"

#include <string.h>

#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "host/common/worker_ipc.h"
#include "host/daemon/handover.h"
#include "host/daemon/net/connection_snapshot.h"
#include "host/daemon/session/session_snapshot.h"
#include "host/daemon/tenant/tenant_snapshot.h"

/* The sizes catch most changes for which nobody raised the interface's number. */
static const struct versions {
    uint64_t snapshot, worker, account_bytes, seat_bytes;
} VERSIONS = {VGPU_SNAPSHOT_FORMAT, VGPU_WORKER_INTERFACE, sizeof(struct vgpu_account),
              sizeof(struct vgpu_seat)};

#define FIELD(kind, member) VGPU_FIELD(kind, struct versions, member)
static const struct vgpu_field VERSION_FIELDS[] = {
    FIELD(BYTES, snapshot),
    FIELD(BYTES, worker),
    FIELD(BYTES, account_bytes),
    FIELD(BYTES, seat_bytes),
    {0},
};
#undef FIELD

/* The sockets, and all that the probe's findings depend on. Each name starts with its setting's. */
#define FIELD(kind, member) VGPU_FIELD(kind, struct vgpu_host_config, member)
static const struct vgpu_field FIXED_SETTINGS[] = {
    FIELD(TEXT, listen.name),   FIELD(TEXT, listen.port),
    FIELD(TEXT, metrics.name),  FIELD(TEXT, metrics.port),
    FIELD(TEXT, socket),        FIELD(TEXT, driver),
    FIELD(BYTES, sandbox),      FIELD(TEXT, sandbox_read),
    FIELD(TEXT, sandbox_write), FIELD(TEXT, worker_user),
    FIELD(BYTES, check_driver), FIELD(BYTES, swap.bytes),
    FIELD(BYTES, swap.percent), {0},
};
#undef FIELD

#define FIELD(kind, member) VGPU_FIELD(kind, struct vgpu_worker_recipe, member)
static const struct vgpu_field RECIPE[] = {
    FIELD(TEXT, program),
    FIELD(TEXT, driver),
    FIELD(TEXT, nvml),
    FIELD(DESCRIPTOR, program_fd),
    FIELD(DESCRIPTOR, ucx_plugin_fd),
    FIELD(DESCRIPTOR, board),
    {0},
};
#undef FIELD

#define FIELD(kind, member) VGPU_FIELD(kind, struct vgpu_daemon, member)
static const struct vgpu_field DAEMON[] = {
    FIELD(DESCRIPTOR, folder_lock),
    FIELD(BYTES, subsystems.started),
    FIELD(BYTES, ram_guard.charged_at_kill),
    FIELD(BYTES, ram_guard.overhead),
    FIELD(BYTES, ram_guard.owns_group),
    FIELD(BYTES, ram_guard.last_overhead),
    FIELD(TEXT, upgrade.installed),
    FIELD(TEXT, upgrade.path),
    FIELD(BYTES, upgrade.record.attempts),
    FIELD(BYTES, upgrade.record.successes),
    {0},
};
#undef FIELD

/* Only for the program that wrote them. */
static const struct vgpu_field ALL_SETTINGS[] = {VGPU_FIELD(BYTES, struct vgpu_daemon, config),
                                                 {0}};

json_t *vgpu_daemon_save(struct vgpu_daemon *daemon)
{
    json_t *listeners = json_array(), *saved = vgpu_fields_save(daemon, DAEMON);
    for (size_t i = 0; i < VGPU_LISTENER_COUNT; i++)
        listeners = vgpu_snapshot_append(listeners, vgpu_listener_save(&daemon->listeners[i]));
    saved = vgpu_snapshot_set(saved, "listeners", listeners);
    saved = vgpu_snapshot_set(saved, "versions", vgpu_fields_save(&VERSIONS, VERSION_FIELDS));
    saved = vgpu_snapshot_set(saved, "settings", vgpu_fields_save(&daemon->config, FIXED_SETTINGS));
    saved = vgpu_snapshot_set(saved, "all_settings", vgpu_fields_save(daemon, ALL_SETTINGS));
    saved = vgpu_snapshot_set(saved, "log_level", json_string(vgpu_log_level_name()));
    saved = vgpu_snapshot_set(saved, "recipe", vgpu_fields_save(&daemon->machine.recipe, RECIPE));
    saved =
        vgpu_snapshot_set(saved, "findings", vgpu_snapshot_message(&daemon->machine.driver->base));
    saved = vgpu_snapshot_set(saved, "usage", vgpu_recorder_save(daemon->recorder));
    saved = vgpu_snapshot_set(saved, "tenants", vgpu_tenants_save(&daemon->tenants));
    saved = vgpu_snapshot_set(saved, "sessions", vgpu_sessions_save(&daemon->sessions));
    return vgpu_snapshot_set(saved, "connections",
                             vgpu_client_connections_save(&daemon->connections));
}

static vgpu_status unreadable(struct vgpu_error *error)
{
    return vgpu_fail(error, VGPU_INVALID,
                     "vgpu " VGPU_VERSION
                     " cannot adopt the running host's workers; drain the host, "
                     "and restart it");
}

static bool keep_fixed_settings(struct vgpu_host_config *config, const json_t *saved)
{
    json_t *wanted = vgpu_fields_save(config, FIXED_SETTINGS);
    const char *warned = "";
    for (const struct vgpu_field *field = FIXED_SETTINGS; field->name; field++) {
        size_t size = strcspn(field->name, ".");
        if (json_equal(json_object_get(wanted, field->name), json_object_get(saved, field->name)) ||
            strncmp(warned, field->name, size + 1) == 0)
            continue;
        vgpu_log(VGPU_LOG_WARN, "%.*s has changed, which takes effect only at a restart", (int)size,
                 field->name);
        warned = field->name;
    }
    json_decref(wanted);
    return vgpu_fields_load(config, FIXED_SETTINGS, saved);
}

/* Devices keep their board. */
static vgpu_status renew_recipe(struct vgpu_daemon *daemon, const json_t *snapshot,
                                struct vgpu_error *error)
{
    struct vgpu_worker_recipe *recipe = &daemon->machine.recipe, old = {0};
    if (!keep_fixed_settings(&daemon->config, json_object_get(snapshot, "settings")) ||
        !vgpu_fields_load(&old, RECIPE, json_object_get(snapshot, "recipe")))
        return unreadable(error);
    VGPU_TRY(vgpu_worker_recipe_init(recipe, &daemon->config, error));
    vgpu_close(&recipe->board);
    recipe->board = old.board;
    daemon->unused_worker = old.program_fd;
    daemon->unused_ucx_plugin = old.ucx_plugin_fd;
    return VGPU_OK;
}

/* The files may by now be the other release's, which this one would refuse. */
static vgpu_status resume_recipe(struct vgpu_daemon *daemon, const json_t *snapshot,
                                 struct vgpu_error *error)
{
    struct vgpu_worker_recipe *recipe = &daemon->machine.recipe;
    daemon->unused_worker = daemon->unused_ucx_plugin = -1;
    if (!vgpu_fields_load(daemon, ALL_SETTINGS, json_object_get(snapshot, "all_settings")))
        return unreadable(error);
    vgpu_log_set_json(daemon->config.logs_json);
    vgpu_log_set_level(json_string_value(json_object_get(snapshot, "log_level")));
    VGPU_TRY(vgpu_worker_recipe_init_sandbox(recipe, &daemon->config, error));
    return vgpu_fields_load(recipe, RECIPE, json_object_get(snapshot, "recipe"))
               ? VGPU_OK
               : unreadable(error);
}

vgpu_status vgpu_daemon_load_machine(struct vgpu_daemon *daemon, const json_t *snapshot,
                                     struct vgpu_error *error)
{
    struct versions theirs = {0};
    if (!vgpu_fields_load(&theirs, VERSION_FIELDS, json_object_get(snapshot, "versions")) ||
        memcmp(&theirs, &VERSIONS, sizeof theirs) != 0)
        return unreadable(error);
    VGPU_TRY(vgpu_handover_role() == VGPU_HANDOVER_RESUME ? resume_recipe(daemon, snapshot, error)
                                                          : renew_recipe(daemon, snapshot, error));
    daemon->machine.driver = vgpu_snapshot_read_message(json_object_get(snapshot, "findings"),
                                                        &vgpu__worker_ready__descriptor);
    return daemon->machine.driver ? VGPU_OK : unreadable(error);
}

vgpu_status vgpu_daemon_load_subsystems(struct vgpu_daemon *daemon, const json_t *snapshot,
                                        struct vgpu_error *error)
{
    VGPU_TRY(vgpu_tenants_load(&daemon->tenants, json_object_get(snapshot, "tenants"), error));
    VGPU_TRY(vgpu_sessions_load(&daemon->sessions, json_object_get(snapshot, "sessions"), error));
    bool is_whole = vgpu_fields_load(daemon, DAEMON, snapshot) &&
                    vgpu_recorder_load(daemon->recorder, json_object_get(snapshot, "usage")) &&
                    vgpu_client_connections_load(&daemon->connections,
                                                 json_object_get(snapshot, "connections"));
    for (size_t i = 0; is_whole && i < VGPU_LISTENER_COUNT; i++)
        is_whole = vgpu_listener_load(&daemon->listeners[i],
                                      json_array_get(json_object_get(snapshot, "listeners"), i));
    return is_whole ? VGPU_OK : unreadable(error);
}
