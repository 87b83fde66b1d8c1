#include "host/cli/tenant_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/base/config_file.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "host/cli/ask.h"
#include "host/daemon/config/device_check.h"
#include "host/daemon/config/folder.h"
#include "host/daemon/config/revocations.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static const char HEADING[] = "# Declares the tenant that this file is named for. `man "
                              "vgpu-host.conf` lists the settings.\n[tenant]\n";

static vgpu_status check_limits(const struct arguments *arguments, struct vgpu_error *error)
{
    struct vgpu_tenant_config trial;
    vgpu_tenant_config_init(&trial);
    for (size_t i = 0; i < VGPU_TENANT_SETTING_COUNT; i++) {
        const struct vgpu_tenant_setting *setting = &vgpu_tenant_settings[i];
        const char *value = setting->flag ? arguments_get(arguments, setting->flag) : NULL;
        if (value && !setting->parse(&trial, value))
            return vgpu_fail(error, VGPU_INVALID, "--%s cannot be \"%.200s\"; %s", setting->flag,
                             value, setting->remedy);
    }
    return arguments_check_unit(arguments, "idle-timeout", error);
}

static vgpu_status load(struct tenant_file *file, struct vgpu_error *error)
{
    struct vgpu_file found = {0};
    vgpu_status status = vgpu_config_file_load(file->path, &found, error);
    file->exists = status != VGPU_NOT_FOUND;
    if (status != VGPU_OK && status != VGPU_NOT_FOUND)
        return status;
    const char *text = status == VGPU_OK ? found.bytes : HEADING;
    if (asprintf(&file->text, "%s", text) < 0)
        file->text = NULL;
    if (status == VGPU_OK)
        vgpu_file_fini(&found);
    return VGPU_OK;
}

/* The new file may be copied to hosts that have no record. */
static vgpu_status restore_revocations(struct tenant_file *file, struct vgpu_error *error)
{
    struct vgpu_tenant_config old;
    vgpu_status status = tenant_file_parse(file, &old, error);
    char date[VGPU_DATE_BYTES];
    if (vgpu_tenant_config_format_time(old.revoked_through, date))
        tenant_file_append(file, "revoked_through", date);
    for (size_t i = 0; i < old.revoked_serial_count; i++)
        tenant_file_append(file, "revoked_serial", old.revoked_serials[i]);
    vgpu_tenant_config_fini(&old);
    return status;
}

static void note_other_case(void *argument, const char *name)
{
    struct tenant_file *file = argument;
    if (strcasecmp(name, file->name) == 0 && strcmp(name, file->name) != 0)
        snprintf(file->other_case, sizeof file->other_case, "%s", name);
}

static vgpu_status open_file(struct tenant_file *file, const struct arguments *arguments,
                             struct vgpu_error *error)
{
    VGPU_TRY(check_limits(arguments, error));
    struct vgpu_host_config config;
    VGPU_TRY(vgpu_host_config_load(&config, arguments_get(arguments, "dir"), error));
    memcpy(file->folder, config.folder, sizeof file->folder);
    VGPU_TRY(vgpu_tenant_config_path(file->path, file->folder, file->name, error));
    char tenants[PATH_MAX];
    vgpu_path_parent(tenants, file->path);
    VGPU_TRY(vgpu_folder_make(tenants, 0755, error));
    file->lock = open(tenants, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    flock(file->lock, LOCK_EX); /* some file systems have no such locks */
    VGPU_TRY(load(file, error));
    if (file->exists)
        return VGPU_OK;
    VGPU_TRY(vgpu_tenant_configs_list(file->folder, note_other_case, file, error));
    return restore_revocations(file, error);
}

vgpu_status tenant_file_change(const struct arguments *arguments, tenant_change *change,
                               struct vgpu_error *error)
{
    struct tenant_file file = {.name = arguments->operand, .lock = -1};
    vgpu_status status = open_file(&file, arguments, error);
    if (status == VGPU_OK)
        status = change(&file, arguments, error);
    vgpu_close(&file.lock);
    free(file.text);
    return status;
}

vgpu_status tenant_file_need(const struct tenant_file *file, struct vgpu_error *error)
{
    if (file->exists)
        return VGPU_OK;
    if (*file->other_case)
        return vgpu_fail(
            error, VGPU_NOT_FOUND,
            "there is no tenant %s, but there is %s; case matters, so use that spelling",
            file->name, file->other_case);
    return vgpu_fail(error, VGPU_NOT_FOUND,
                     "there is no tenant %s; `vgpu-host tenant list` shows them", file->name);
}

/* Puts a setting in place of `size` bytes at `at`. For want of memory the text becomes null. */
static size_t splice_in(struct tenant_file *file, size_t at, size_t size, const char *before,
                        const char *key, const char *value, const char *after)
{
    char *old = file->text;
    int total = asprintf(&file->text, "%.*s%s%s = %s%s%s", (int)at, old, before, key, value, after,
                         old + at + size);
    size_t end = (size_t)total - strlen(old + at + size);
    if (total < 0)
        file->text = NULL;
    free(old);
    return end;
}

void tenant_file_append(struct tenant_file *file, const char *key, const char *value)
{
    if (!file->text)
        return;
    size_t size = strlen(file->text);
    const char *ending = strstr(file->text, "\r\n") ? "\r\n" : "\n";
    bool is_open = size && !strchr("\r\n", file->text[size - 1]);
    splice_in(file, size, 0, is_open ? ending : "", key, value, ending);
}

/* How much of the line is a setting with that key, short of any comment; zero if it is not. */
static size_t measure_setting(const char *line, const char *key)
{
    size_t name_size = strcspn(line, "=:\r\n");
    char name[VGPU_CONFIG_KEY_BYTES], found[VGPU_CONFIG_KEY_BYTES];
    snprintf(name, sizeof name, "%.*s", (int)name_size, line);
    vgpu_config_key(found, name);
    if (strcmp(found, key) != 0)
        return 0;
    size_t size = strcspn(line, "#;\r\n");
    while (strchr(" \t", line[size - 1]))
        size--;
    return size;
}

void tenant_file_set(struct tenant_file *file, const char *key, const char *value)
{
    bool was_there = false;
    size_t at = file->text && strncmp(file->text, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    while (file->text && file->text[at += strspn(file->text + at, " \t\r\n")]) {
        size_t size = measure_setting(file->text + at, key);
        was_there |= size > 0;
        if (size)
            at = splice_in(file, at, size, "", key, value,
                           strspn(file->text + at + size, "#;") ? " " : "");
        if (file->text)
            at += strcspn(file->text + at, "\r\n");
    }
    if (!was_there)
        tenant_file_append(file, key, value);
}

size_t tenant_file_set_limits(struct tenant_file *file, const struct arguments *arguments)
{
    size_t count = 0;
    for (size_t i = 0; i < VGPU_TENANT_SETTING_COUNT; i++) {
        const struct vgpu_tenant_setting *setting = &vgpu_tenant_settings[i];
        const char *value = setting->flag ? arguments_get(arguments, setting->flag) : NULL;
        if (value)
            tenant_file_set(file, setting->key, value);
        count += value != NULL;
    }
    return count;
}

vgpu_status tenant_file_parse(const struct tenant_file *file, struct vgpu_tenant_config *settings,
                              struct vgpu_error *error)
{
    vgpu_tenant_config_init(settings);
    if (!file->text)
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    VGPU_TRY(vgpu_tenant_config_parse(settings, file->path, file->text, error));
    return vgpu_revocations_recall(settings, file->folder, file->name, error);
}

/* Through a symbolic link, and with the permissions that it had. */
static vgpu_status write_file(const struct tenant_file *file, struct vgpu_error *error)
{
    char target[PATH_MAX];
    struct stat old;
    bool is_there = realpath(file->path, target) && stat(target, &old) == 0;
    VGPU_TRY(vgpu_file_write(is_there ? target : file->path, file->text, strlen(file->text),
                             is_there ? old.st_mode & 0777 : 0644, VGPU_WRITE_REPLACE, error));
    if (is_there && geteuid() == 0 && chown(target, old.st_uid, old.st_gid) != 0)
        vgpu_log(VGPU_LOG_WARN, "%s is now root's: %s", target, strerror(errno));
    return VGPU_OK;
}

vgpu_status tenant_file_save(const struct tenant_file *file, struct vgpu_error *error)
{
    struct vgpu_tenant_config settings;
    vgpu_status status = tenant_file_parse(file, &settings, error);
    if (status == VGPU_OK)
        status = write_file(file, error);
    if (status == VGPU_OK)
        vgpu_revocations_record(&settings, file->folder, file->name);
    vgpu_tenant_config_fini(&settings);
    return status;
}

static void compare_devices(const struct tenant_file *file, const json_t *details)
{
    Vgpu__HostDevice devices[VGPU_HOST_DEVICE_MAX], *each[VGPU_HOST_DEVICE_MAX];
    Vgpu__WorkerReady driver = {.devices = each};
    for (size_t i = 0; i < json_array_size(details) && i < VGPU_HOST_DEVICE_MAX; i++) {
        const json_t *device = json_array_get(details, i);
        devices[i] = (Vgpu__HostDevice){.uuid = (char *)text_of(device, "uuid"),
                                        .memory = (uint64_t)number_of(device, "memory_bytes")};
        each[driver.n_devices++] = &devices[i];
    }
    struct vgpu_tenant_config settings;
    uint8_t given[VGPU_HOST_DEVICE_MAX];
    if (tenant_file_parse(file, &settings, NULL) == VGPU_OK)
        vgpu_devices_resolve(file->name, &settings, &driver, given);
    vgpu_tenant_config_fini(&settings);
}

void tenant_file_check_devices(const struct tenant_file *file, const struct arguments *arguments)
{
    if (!arguments_get(arguments, "devices") && !arguments_get(arguments, "memory"))
        return;
    json_t *status = NULL;
    struct vgpu_error cause;
    if (ask_host(file->folder, "status", &status, &cause) == VGPU_OK)
        compare_devices(file, json_object_get(status, "device_details"));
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
