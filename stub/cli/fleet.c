#include "stub/cli/fleet.h"

#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/log.h"
#include "codec/base/text.h"
#include "codec/wire/objects.h"
#include "stub/cli/json.h"
#include "stub/client/context.h"
#include "stub/client/dial.h"
#include "stub/placement/hosts.h"
#include "stub/placement/pool.h"
#include "stub/placement/queries.h"
#include "stub/placement/shared_choice.h"

enum {
    WARNING_MAX = 8 /* hosts that are named as left out */
};

static json_t *clean(const char *text)
{
    char out[2 * sizeof(struct vgpu_error)];
    vgpu_text_clean(out, sizeof out, text);
    return json_string(out);
}

static json_t *amount(uint64_t number)
{
    return json_integer((json_int_t)VGPU_MIN(number, INT64_MAX));
}

static json_t *describe_failure(const struct vgpu_settings *settings, const char *name,
                                const char *address, const char *state, struct vgpu_error error)
{
    pool_reword(settings, &error);
    return json_pack("{sososssos[]}", "host", clean(name), "address", clean(address), "state",
                     state, "error", clean(error.text), "devices");
}

static json_t *describe(const struct vgpu_settings *settings, const struct answer *answer)
{
    const Vgpu__Capacity *capacity = answer->capacity;
    const struct host *host = answer->host;
    if (!capacity)
        return describe_failure(settings, host->name, host->address,
                                answer->status == VGPU_DENIED ? "refused" : "down", *answer->error);
    json_t *devices = json_array();
    for (size_t i = 0; i < capacity->n_devices; i++) {
        const Vgpu__DeviceCapacity *device = capacity->devices[i];
        json_array_append_new(devices,
                              json_pack("{sososososo}", "uuid", clean(device->uuid), "name",
                                        clean(device->name), "memory_bytes", amount(device->memory),
                                        "memory_free_bytes", amount(device->free_memory),
                                        "sessions", amount(device->sessions)));
    }
    const char *state = capacity->draining ? "draining" : capacity->full ? "full" : "ready";
    return json_pack("{sososssnso}", "host", clean(host->name), "address", clean(host->address),
                     "state", state, "error", "devices", devices);
}

/* In the list's order. */
static vgpu_status ask_all(struct queries *queries, const struct hosts *hosts, json_t *rows)
{
    for (size_t asked = 0; asked < hosts->count || queries->count;) {
        for (; asked < hosts->count && queries->count < QUERY_MAX; asked++) {
            json_array_append_new(rows, json_null());
            VGPU_TRY(queries_add(queries, &hosts->each[asked], NULL));
        }
        struct answer answer;
        VGPU_TRY(queries_take(queries, VGPU_NEVER, &answer));
        json_array_set_new(rows, (size_t)(answer.host - hosts->each),
                           describe(queries->settings, &answer));
    }
    return VGPU_OK;
}

static void add_names_without_addresses(const struct vgpu_settings *settings,
                                        const struct hosts *hosts, json_t *rows)
{
    char name[PATH_MAX];
    for (const char *list = settings->host; vgpu_settings_take_host(&list, name);) {
        size_t i = 0;
        while (i < hosts->count && strcmp(hosts->each[i].name, name) != 0)
            i++;
        if (i < hosts->count)
            continue;
        struct vgpu_error error;
        bool is_local = strcmp(name, VGPU_LOCAL_WORD) == 0;
        if (vgpu_dialer_init(&(struct vgpu_dialer){0}, name, &error) == VGPU_OK)
            vgpu_explain(&error, "found no address for %.256s; check VGPU_HOST", name);
        json_array_append_new(
            rows, describe_failure(settings, name, "", is_local ? "local" : "down", error));
    }
}

vgpu_status fleet_query(const struct vgpu_settings *settings, json_t **rows,
                        struct vgpu_error *error)
{
    if (!vgpu_settings_take_host(&(const char *){settings->host}, (char[PATH_MAX]){0}))
        return vgpu_fail(error, VGPU_INVALID,
                         "no host is set; set VGPU_POOL or VGPU_HOST, or use `vgpu login`");
    struct queries queries = {.settings = settings, .deadline = VGPU_NEVER};
    VGPU_TRY(vgpu_client_context(settings, true, &queries.context, error));
    struct hosts hosts;
    hosts_init(&hosts, settings->host, vgpu_now() + settings->timeout * VGPU_SECOND);
    *rows = json_array();
    vgpu_status status = ask_all(&queries, &hosts, *rows);
    queries_drop(&queries);
    add_names_without_addresses(settings, &hosts, *rows);
    hosts_fini(&hosts);
    SSL_CTX_free(queries.context);
    if (status != VGPU_OK) {
        json_decref(*rows);
        vgpu_explain(error, "out of memory");
    }
    return status;
}

static bool serves_nvml(const json_t *row)
{
    return json_array_size(json_object_get(row, "devices"));
}

static void warn_of_those_left_out(const json_t *rows)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (!serves_nvml(row) && ++count <= WARNING_MAX)
            vgpu_log(VGPU_LOG_WARN, "leaving out %s (%s)",
                     text_of(row, *text_of(row, "address") ? "address" : "host"),
                     text_of(row, "state"));
    }
    if (count > WARNING_MAX)
        vgpu_log(VGPU_LOG_WARN, "leaving out %zu more, which `vgpu hosts` lists",
                 count - WARNING_MAX);
}

/* The process asks its pool once, and keeps the rows. */
static vgpu_status survey(const struct vgpu_settings *pool, const json_t **out,
                          struct vgpu_error *error)
{
    static json_t *kept;
    if (!kept) {
        json_t *rows;
        VGPU_TRY(fleet_query(pool, &rows, error));
        warn_of_those_left_out(rows);
        kept = rows;
    }
    *out = kept;
    return VGPU_OK;
}

static const json_t *first_uuid(const json_t *row)
{
    return json_object_get(json_array_get(json_object_get(row, "devices"), 0), "uuid");
}

/* As a host with an IPv4 and an IPv6 address does. */
static bool repeats_a_host(const json_t *rows, size_t index)
{
    const json_t *row = json_array_get(rows, index);
    for (size_t i = 0; i < index; i++) {
        const json_t *earlier = json_array_get(rows, i);
        if (json_equal(first_uuid(earlier), first_uuid(row)) &&
            strcmp(text_of(earlier, "host"), text_of(row, "host")) == 0)
            return true;
    }
    return false;
}

static vgpu_status visit_pool(const struct vgpu_settings *pool, fleet_visit_fn *visit,
                              void *argument, struct vgpu_error *error)
{
    const json_t *rows;
    VGPU_TRY(survey(pool, &rows, error));
    struct vgpu_settings one = *pool;
    one.is_pool = false;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        snprintf(one.host, sizeof one.host, "%s", text_of(row, "host"));
        if (serves_nvml(row) && !repeats_a_host(rows, i) &&
            !visit(&one, text_of(row, "address"), argument))
            break;
    }
    return VGPU_OK;
}

vgpu_status fleet_visit(fleet_visit_fn *visit, void *argument, struct vgpu_error *error)
{
    struct vgpu_settings all, one;
    unsigned count;
    VGPU_TRY(vgpu_settings_load(&all, error));
    if (all.is_pool)
        return visit_pool(&all, visit, argument, error);
    VGPU_TRY(vgpu_settings_count_hosts(&all, &count, error));
    for (unsigned i = 0; i < count; i++) {
        vgpu_settings_for_host(&all, i, &one);
        if (!visit(&one, one.host, argument))
            break;
    }
    return VGPU_OK;
}

/* False if VGPU_HOST can't name them all, as when one name stands for several. */
static bool list_hosts(const json_t *rows, char list[PATH_MAX])
{
    json_t *names = json_object();
    size_t devices = 0;
    bool can = true;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (!serves_nvml(row) || repeats_a_host(rows, i))
            continue;
        can &= !json_object_get(names, text_of(row, "host"));
        json_object_set_new(names, text_of(row, "host"), json_true());
        vgpu_text_list(list, PATH_MAX, text_of(row, "host"));
        devices += json_array_size(json_object_get(row, "devices"));
    }
    can &= json_object_size(names) <= VGPU_HOST_MAX && devices <= VGPU_HOST_DEVICE_MAX;
    json_decref(names);
    return can;
}

void fleet_show_whole_pool(void)
{
    static struct vgpu_settings settings;
    const json_t *rows;
    if (vgpu_settings_load(&settings, NULL) != VGPU_OK || !settings.is_pool ||
        vgpu_requirements_are_given(&settings.requirements) || shared_choice_exists(&settings) ||
        survey(&settings, &rows, &(struct vgpu_error){0}) != VGPU_OK)
        return;
    char list[PATH_MAX] = "";
    if (!list_hosts(rows, list)) {
        vgpu_log(VGPU_LOG_WARN, "this shows one device of the pool; `vgpu hosts` lists them all");
    } else if (*list) {
        setenv("VGPU_HOST", list, 1);
        unsetenv("VGPU_POOL");
    }
}
