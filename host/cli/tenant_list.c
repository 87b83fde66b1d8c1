#include <string.h>

#include "codec/base/log.h"
#include "host/cli/ask.h"
#include "host/cli/table.h"
#include "host/cli/tenant_file.h"
#include "host/daemon/admin/report.h"
#include "host/daemon/config/revocations.h"

struct listing {
    const char *folder;
    json_t *rows;
};

static void read_one(void *argument, const char *name)
{
    const struct listing *listing = argument;
    char path[PATH_MAX];
    struct vgpu_error error = {""};
    if (vgpu_tenant_config_path(path, listing->folder, name, &error) != VGPU_OK)
        return;
    struct vgpu_tenant_config settings;
    bool is_good = vgpu_tenant_config_read(&settings, path, &error) == VGPU_OK &&
                   vgpu_revocations_recall(&settings, listing->folder, name, &error) == VGPU_OK;
    json_array_append_new(listing->rows,
                          vgpu_report_tenant_config(name, is_good ? &settings : NULL, error.text));
    vgpu_tenant_config_fini(&settings);
}

static const char *state_of(const json_t *tenant)
{
    if (json_is_string(json_object_get(tenant, "error")))
        return "bad file";
    if (json_is_false(json_object_get(tenant, "declared")))
        return "removed";
    if (json_is_true(json_object_get(tenant, "enabled")))
        return "enabled";
    return json_is_string(json_object_get(tenant, "revoked_through")) ? "revoked" : "disabled";
}

static void add_list(struct table *table, const json_t *items, const char *otherwise)
{
    char list[256] = "";
    for (size_t i = 0, size = 0; i < json_array_size(items); i++, size = strlen(list))
        snprintf(list + size, sizeof list - size, "%s%s", i ? "," : "",
                 json_string_value(json_array_get(items, i)));
    table_add(table, "%s", *list ? list : otherwise);
}

static struct words amount_text(const json_t *amount, bool is_percent)
{
    struct words words = size_text(amount);
    if (is_percent)
        snprintf(words.text, sizeof words.text, "%lld%%", json_integer_value(amount));
    return words;
}

/* Such as `50%, 1: 4 GiB`, or `-`. */
struct amounts_text {
    char text[256];
};

static struct amounts_text amounts_text(const json_t *tenant, const char *name)
{
    struct amounts_text out;
    char key[64];
    snprintf(key, sizeof key, "%s_percent", name);
    bool is_percent = number_of(tenant, key);
    if (!is_percent)
        snprintf(key, sizeof key, "%s_bytes", name);
    snprintf(out.text, sizeof out.text, "%s",
             amount_text(json_object_get(tenant, key), is_percent).text);
    for (int i = 0; i < 2; i++) {
        const char *device;
        json_t *amount;
        snprintf(key, sizeof key, "%s_%s_by_device", name, i ? "percent" : "bytes");
        json_object_foreach (json_object_get(tenant, key), device, amount)
            snprintf(out.text + strlen(out.text), sizeof out.text - strlen(out.text), ", %s: %s",
                     device, amount_text(amount, i).text);
    }
    return out;
}

/* Only a running host says how much is used. */
static void add_cache(struct table *table, const json_t *tenant)
{
    const json_t *used = json_object_get(tenant, "upload_cache_bytes"),
                 *limit = json_object_get(tenant, "upload_cache_limit_bytes");
    if (!json_integer_value(limit))
        table_add(table, "-");
    else
        table_add(table, "%s", used ? usage_text(used, limit).text : size_text(limit).text);
}

static void add_number(struct table *table, long long number, const char *unit)
{
    if (number)
        table_add(table, "%lld%s", number, unit);
    else
        table_add(table, "-");
}

#define LATER_COLUMNS " >PINNED >RAM >CACHE >SESSIONS >WEIGHT >CAP >IDLE >GRACE TRANSPORTS DEVICES"

static void print_table(const json_t *tenants)
{
    size_t i;
    const json_t *tenant;
    bool has_reserved = false;
    json_array_foreach (tenants, i, tenant)
        has_reserved |= strcmp(amounts_text(tenant, "reserved").text, "-") != 0;
    struct table table = table_create(has_reserved ? "TENANT STATE >MEMORY >RESERVED" LATER_COLUMNS
                                                   : "TENANT STATE >MEMORY" LATER_COLUMNS);
    json_array_foreach (tenants, i, tenant) {
        table_add(&table, "%s", text_of(tenant, "name"));
        table_add(&table, "%s", state_of(tenant));
        table_add(&table, "%s", amounts_text(tenant, "memory_limit").text);
        if (has_reserved)
            table_add(&table, "%s", amounts_text(tenant, "reserved").text);
        table_add(&table, "%s", size_text(json_object_get(tenant, "pinned_limit_bytes")).text);
        table_add(&table, "%s", size_text(json_object_get(tenant, "host_memory_limit_bytes")).text);
        add_cache(&table, tenant);
        add_number(&table, number_of(tenant, "session_limit"), "");
        add_number(&table, number_of(tenant, "weight"), "");
        add_number(&table, number_of(tenant, "cap_percent"), "%");
        table_add(&table, "%s",
                  duration_text(json_object_get(tenant, "idle_timeout_seconds")).text);
        table_add(&table, "%s", duration_text(json_object_get(tenant, "grace_seconds")).text);
        add_list(&table, json_object_get(tenant, "transports"), "-");
        add_list(&table, json_object_get(tenant, "allowed_devices"),
                 json_object_get(tenant, "enabled") ? "all" : "-");
    }
    table_print(&table, 0, 0);
}

static vgpu_status gather(struct listing *listing, const char *name, struct vgpu_error *error)
{
    if (!name && ask_host(listing->folder, "tenants", &listing->rows, NULL) == VGPU_OK)
        return VGPU_OK;
    listing->rows = json_array();
    if (!name)
        return vgpu_tenant_configs_list(listing->folder, read_one, listing, error);
    read_one(listing, name);
    return VGPU_OK;
}

vgpu_status tenants_print(const char *folder, const char *name, bool is_json,
                          struct vgpu_error *error)
{
    struct listing listing = {folder, NULL};
    vgpu_status status = gather(&listing, name, error);
    if (status == VGPU_OK && is_json)
        print_json(listing.rows);
    else if (status == VGPU_OK && json_array_size(listing.rows))
        print_table(listing.rows);
    else if (status == VGPU_OK)
        puts("No tenants. Declare one with `vgpu-host tenant add`.");
    fflush(stdout);
    size_t i;
    const json_t *tenant;
    json_array_foreach (listing.rows, i, tenant) {
        if (!json_is_string(json_object_get(tenant, "error")))
            continue;
        if (status != VGPU_OK)
            vgpu_log(VGPU_LOG_ERROR, "%s", error->text);
        status = vgpu_fail(error, VGPU_INVALID, "%s", text_of(tenant, "error"));
    }
    json_decref(listing.rows);
    return status;
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    struct vgpu_host_config config;
    VGPU_TRY(vgpu_host_config_load(&config, vgpu_arguments_get(arguments, "dir"), error));
    return tenants_print(config.folder, NULL, vgpu_arguments_get(arguments, "json"), error);
}

static const struct vgpu_setting FLAGS[] = {
    FOLDER_FLAG,
    {.flag = "json", .help = "Print a JSON array, with usage if a host is running"},
    {0},
};

const struct command command_tenant_list = {
    .name = "tenant list",
    .summary = "List the tenants and their limits; exits 1 if a file has a bad line",
    .example = "vgpu-host tenant list --dir /var/lib/vgpu",
    .syntax.flags = FLAGS,
    .run = run,
};
