#include "host/cli/tenant_file.h"

#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>

#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "host/cli/ask.h"
#include "host/daemon/config/device_check.h"
#include "host/daemon/config/folder.h"
#include "host/daemon/config/revocations.h"

static const char HEADING[] = "# Declares the tenant that this file is named for. `man "
                              "vgpu-host.conf` lists the settings.\n[tenant]\n";

static vgpu_status check_limits(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    struct vgpu_tenant_config validated;
    vgpu_tenant_config_init(&validated);
    struct vgpu_setting_loader loader = {.table = vgpu_tenant_settings, .target = &validated};
    VGPU_TRY(vgpu_arguments_load(arguments, &loader, error));
    return arguments_check_unit(arguments, "idle-timeout", error);
}

static void append_line(void *file, const char *key, const char *value)
{
    tenant_file_append(file, key, value);
}

/* The new file may be copied to hosts that have no record. */
static vgpu_status restore_revocations(struct tenant_file *file, struct vgpu_error *error)
{
    struct vgpu_tenant_config old;
    vgpu_status status = tenant_file_parse(file, &old, error);
    vgpu_revoked_list(&old.revoked, append_line, file);
    vgpu_tenant_config_fini(&old);
    return status;
}

static void note_other_case(void *argument, const char *name)
{
    struct tenant_file *file = argument;
    if (strcasecmp(name, file->name) == 0 && strcmp(name, file->name) != 0)
        snprintf(file->other_case, sizeof file->other_case, "%s", name);
}

static vgpu_status open_file(struct tenant_file *file, const struct vgpu_arguments *arguments,
                             struct vgpu_error *error)
{
    VGPU_TRY(check_limits(arguments, error));
    struct vgpu_host_config config;
    VGPU_TRY(vgpu_host_config_load(&config, vgpu_arguments_get(arguments, "dir"), error));
    memcpy(file->folder, config.folder, sizeof file->folder);
    VGPU_TRY(vgpu_tenant_config_path(file->path, file->folder, file->name, error));
    char tenants[PATH_MAX];
    vgpu_path_parent(tenants, file->path);
    VGPU_TRY(vgpu_folder_make(tenants, 0755, error));
    file->lock = open(tenants, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    flock(file->lock, LOCK_EX); /* some file systems have no such locks */
    VGPU_TRY(vgpu_config_editor_init(&file->editor, file->path, HEADING, error));
    if (file->editor.exists)
        return VGPU_OK;
    VGPU_TRY(vgpu_tenant_configs_list(file->folder, note_other_case, file, error));
    return restore_revocations(file, error);
}

vgpu_status tenant_file_change(const struct vgpu_arguments *arguments, tenant_change *change,
                               struct vgpu_error *error)
{
    struct tenant_file file = {.name = arguments->operands[0], .lock = -1};
    vgpu_status status = open_file(&file, arguments, error);
    if (status == VGPU_OK)
        status = change(&file, arguments, error);
    vgpu_close(&file.lock);
    vgpu_config_editor_fini(&file.editor);
    return status;
}

vgpu_status tenant_file_need(const struct tenant_file *file, struct vgpu_error *error)
{
    if (file->editor.exists)
        return VGPU_OK;
    if (*file->other_case)
        return vgpu_fail(
            error, VGPU_NOT_FOUND,
            "there is no tenant %s, but there is %s; case matters, so use that spelling",
            file->name, file->other_case);
    return vgpu_fail(error, VGPU_NOT_FOUND,
                     "there is no tenant %s; `vgpu-host tenant list` shows them", file->name);
}

void tenant_file_append(struct tenant_file *file, const char *key, const char *value)
{
    vgpu_config_editor_append(&file->editor, vgpu_setting_find(vgpu_tenant_settings, key), value);
}

void tenant_file_set(struct tenant_file *file, const char *key, const char *value)
{
    vgpu_config_editor_set(&file->editor, vgpu_setting_find(vgpu_tenant_settings, key), value);
}

size_t tenant_file_set_limits(struct tenant_file *file, const struct vgpu_arguments *arguments)
{
    size_t count = 0;
    VGPU_SETTINGS_FOREACH (setting, vgpu_tenant_settings) {
        const char *value = setting->flag ? vgpu_arguments_get(arguments, setting->flag) : NULL;
        if (value)
            vgpu_config_editor_set(&file->editor, setting, value);
        count += value != NULL;
    }
    file->may_reserve = count;
    return count;
}

vgpu_status tenant_file_parse(const struct tenant_file *file, struct vgpu_tenant_config *settings,
                              struct vgpu_error *error)
{
    vgpu_tenant_config_init(settings);
    if (!file->editor.text)
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    VGPU_TRY(vgpu_tenant_config_parse(settings, file->path, file->editor.text, error));
    return vgpu_revocations_recall(settings, file->folder, file->name, error);
}

struct host_devices {
    Vgpu__HostDevice devices[VGPU_HOST_DEVICE_MAX], *each[VGPU_HOST_DEVICE_MAX];
    Vgpu__WorkerReady driver; /* it points into the status */
};

static void read_devices(struct host_devices *host, const json_t *status)
{
    const json_t *details = json_object_get(status, "device_details");
    host->driver = (Vgpu__WorkerReady){.devices = host->each};
    for (size_t i = 0; i < json_array_size(details) && i < VGPU_HOST_DEVICE_MAX; i++) {
        const json_t *device = json_array_get(details, i);
        host->devices[i] =
            (Vgpu__HostDevice){.uuid = (char *)text_of(device, "uuid"),
                               .memory = (uint64_t)number_of(device, "memory_bytes")};
        host->each[host->driver.n_devices++] = &host->devices[i];
    }
}

static bool reserves(const struct vgpu_tenant_config *settings)
{
    for (size_t i = 0; i < VGPU_HOST_DEVICE_MAX; i++) {
        if (vgpu_amount_of(settings->reservation.each[i], 0) != VGPU_UNLIMITED)
            return true;
    }
    return false;
}

/* A file that the running host would refuse could, at its next start, take another's reservation.
 */
static vgpu_status check_reserved(const struct tenant_file *file,
                                  struct vgpu_tenant_config *settings, struct vgpu_error *error)
{
    json_t *status = NULL, *answer = NULL;
    if (!settings->is_enabled || !reserves(settings) ||
        ask_host(file->folder, "status", &status, NULL) != VGPU_OK)
        return VGPU_OK;
    struct host_devices host;
    uint8_t given[VGPU_HOST_DEVICE_MAX];
    read_devices(&host, status);
    vgpu_devices_apply_sizes(settings, &host.driver);
    size_t count = vgpu_devices_resolve(settings, &host.driver, given);
    json_t *sizes = json_array();
    for (size_t i = 0; i < host.driver.n_devices; i++) {
        uint64_t size = memchr(given, (int)i, count) ? settings->reserved[i] : 0;
        json_array_append_new(sizes, json_integer((json_int_t)VGPU_MIN(size, INT64_MAX)));
    }
    json_decref(status);
    VGPU_TRY(ask_host_for(
        file->folder,
        json_pack("{ssssso}", "command", "reserve", "tenant", file->name, "reserved", sizes),
        &answer, error));
    bool is_refused = json_is_object(answer);
    if (is_refused)
        vgpu_explain(error, "%s", text_of(answer, "refusal"));
    json_decref(answer);
    return is_refused ? VGPU_DENIED : VGPU_OK;
}

vgpu_status tenant_file_save(const struct tenant_file *file, struct vgpu_error *error)
{
    struct vgpu_tenant_config settings;
    vgpu_status status = tenant_file_parse(file, &settings, error);
    if (status == VGPU_OK && file->may_reserve)
        status = check_reserved(file, &settings, error);
    if (status == VGPU_OK)
        status = vgpu_config_editor_save(&file->editor, 0644, error);
    if (status == VGPU_OK)
        vgpu_revocations_record(&settings, file->folder, file->name);
    vgpu_tenant_config_fini(&settings);
    return status;
}

/* Past the last one, even within the same second or after the clock was set back. */
vgpu_status tenant_file_revoke_all(struct tenant_file *file, struct vgpu_error *error)
{
    struct vgpu_tenant_config old;
    vgpu_status status = tenant_file_parse(file, &old, error);
    time_t now = time(NULL), least = old.revoked.through + old.is_enabled;
    vgpu_tenant_config_fini(&old);
    VGPU_TRY(status);
    char date[VGPU_DATE_BYTES];
    vgpu_revoked_format_time(VGPU_MAX(now, least), date);
    tenant_file_set(file, "enabled", "no");
    tenant_file_set(file, "revoked_through", date);
    return tenant_file_save(file, error);
}

vgpu_status tenant_user_check(const char *user, struct vgpu_error *error)
{
    char clean[VGPU_SUBJECT_BYTES];
    vgpu_text_clean(clean, sizeof clean, user);
    if (*user && *user != ' ' && user[strlen(user) - 1] != ' ' && strcmp(clean, user) == 0)
        return VGPU_OK;
    return vgpu_fail(error, VGPU_INVALID,
                     "--user cannot be \"%.100s\"; use up to 64 bytes of UTF-8, with no control "
                     "character, and no space at either end",
                     user);
}

static void compare_devices(const struct tenant_file *file, const json_t *status)
{
    struct host_devices host;
    read_devices(&host, status);
    struct vgpu_tenant_config settings;
    if (tenant_file_parse(file, &settings, NULL) == VGPU_OK) {
        vgpu_devices_apply_sizes(&settings, &host.driver);
        vgpu_devices_check(file->name, &settings, &host.driver, number_of(status, "swap_bytes"));
    }
    vgpu_tenant_config_fini(&settings);
}

void tenant_file_check_devices(const struct tenant_file *file,
                               const struct vgpu_arguments *arguments)
{
    if (!vgpu_arguments_get(arguments, "devices") && !vgpu_arguments_get(arguments, "memory") &&
        !vgpu_arguments_get(arguments, "reserved"))
        return;
    json_t *status = NULL;
    struct vgpu_error cause;
    if (ask_host(file->folder, "status", &status, &cause) == VGPU_OK)
        compare_devices(file, status);
    else
        puts("No host answered, so this was not compared with its devices. A host logs any\n"
             "mismatch when it reads the file; `vgpu-host probe` lists the devices and sizes.");
    json_decref(status);
}

/* Why the host could not take up that tenant's file; null if it could. */
static const char *fault_of(const json_t *tenants, const char *name)
{
    for (size_t i = 0; i < json_array_size(tenants); i++) {
        const json_t *tenant = json_array_get(tenants, i);
        if (strcmp(text_of(tenant, "name"), name) == 0)
            return json_string_value(json_object_get(tenant, "error"));
    }
    return "it finds no such file";
}

vgpu_status tenant_file_announce(const struct tenant_file *file, struct vgpu_error *error)
{
    json_t *tenants = NULL;
    struct vgpu_error cause;
    vgpu_status status = ask_host(file->folder, "tenants", &tenants, &cause);
    const char *fault = status == VGPU_OK ? fault_of(tenants, file->name) : NULL;
    if (fault)
        vgpu_explain(error, "the file is written, but the running host has not taken it up: %s",
                     fault);
    else if (status == VGPU_OK)
        puts("The running host has taken this up.");
    else if (status != VGPU_NOT_FOUND)
        vgpu_log(VGPU_LOG_WARN,
                 "the file is written, and a running host reads it within a second, "
                 "but none confirmed that: %s",
                 cause.text);
    json_decref(tenants);
    return fault ? VGPU_SYSTEM : VGPU_OK;
}
