#include "stub/client/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "codec/base/file.h"
#include "codec/base/text.h"
#include "codec/transport/names.h"
#include "codec/transport/stripes.h"
#include "codec/wire/objects.h"

static bool parse_text(void *field, const char *value, const char *base)
{
    (void)base;
    return snprintf(field, PATH_MAX, "%s", value) < PATH_MAX;
}

/* The two share a field, so the later source wins. An empty value clears only its own. */
static bool parse_list(struct vgpu_settings *settings, const char *value, bool is_pool)
{
    if (!*value && settings->is_pool != is_pool)
        return true;
    settings->is_pool = is_pool && *value;
    return parse_text(settings->host, value, NULL);
}

static bool parse_hosts(void *field, const char *value, const char *base)
{
    (void)base;
    return parse_list(field, value, false);
}

static bool parse_pool(void *field, const char *value, const char *base)
{
    (void)base;
    return parse_list(field, value, true);
}

/* No shell expands a path in a file, and the program that reads it may run in any folder. */
static bool parse_path(void *field, const char *value, const char *base)
{
    const char *home = vgpu_environment_get("HOME");
    if (home && strncmp(value, "~/", 2) == 0)
        return vgpu_path_join(field, home, value + 2, NULL) == VGPU_OK;
    if (!base || !*value)
        return parse_text(field, value, base);
    return vgpu_path_join(field, base, value, NULL) == VGPU_OK;
}

/* Only the environment, which has no `base`, may hold the PEM text itself. */
static bool parse_credentials(void *field, const char *value, const char *base)
{
    struct vgpu_settings *settings = field;
    bool is_pem = !base && vgpu_text_holds_key(value) && access(value, F_OK) != 0;
    settings->pem = is_pem ? value : NULL;
    return parse_path(settings->credentials, is_pem ? "VGPU_CREDENTIALS" : value, base);
}

static bool parse_transport(void *field, const char *value, const char *base)
{
    (void)base;
    for (uint32_t i = 0; i <= VGPU_TRANSPORT_LAST; i++) {
        if (strcasecmp(value, i ? vgpu_transport_name(i) : "auto") == 0) {
            *(uint32_t *)field = i;
            return true;
        }
    }
    return false;
}

static bool parse_stripes(void *field, const char *value, const char *base)
{
    (void)base;
    *(unsigned *)field = VGPU_STRIPES_AUTO;
    return strcasecmp(value, "auto") == 0 || vgpu_text_number(value, 0, VGPU_STRIPE_MAX, field);
}

static bool parse_wait(void *field, const char *value, const char *base)
{
    (void)base;
    *(unsigned *)field = 0;
    return strcmp(value, "0") == 0 || vgpu_text_duration(value, 30 * 24 * 3600, field);
}

static const struct vgpu_setting_type
    HOSTS = {parse_hosts, "use name:port or unix:PATH"},
    POOL = {parse_pool, "use a shorter list, or one name that has all the hosts' addresses"},
    GPUS = {vgpu_requirements_parse_gpus, "use all, or a number from 1 to 64"},
    MEMORY = {vgpu_requirements_parse_memory, "use a size such as 8GiB"},
    MODEL = {vgpu_requirements_parse_model, "use a name such as A100"},
    CREDENTIALS = {parse_credentials, "use a shorter path"},
    PATH = {parse_path, "use a shorter path"},
    TRANSPORT = {parse_transport, "use auto, shm, tls or ucx"},
    STRIPES = {parse_stripes, "use auto, or a number from 0 to 8"},
    SECONDS = {vgpu_setting_parse_seconds, "use a whole number of seconds, such as 30"},
    WAIT = {parse_wait, "use 0, or a time of up to 30 days such as 90s or 2h"},
    SWITCH = {vgpu_setting_parse_switch, "use 0 or 1"};

#define FIELD(kind, name) .type = &(kind), .offset = offsetof(struct vgpu_settings, name)

enum {
    ROW_HOST,
    ROW_POOL
};

const struct vgpu_setting vgpu_client_settings[] = {
    [ROW_HOST] = {"host", .variable = "VGPU_HOST", .fallback = "", .type = &HOSTS},
    [ROW_POOL] = {"pool", .variable = "VGPU_POOL", .fallback = "", .type = &POOL},
    {"gpus", .variable = "VGPU_GPUS", .fallback = "", FIELD(GPUS, requirements)},
    {"memory", .variable = "VGPU_MEMORY", .fallback = "", FIELD(MEMORY, requirements)},
    {"model", .variable = "VGPU_MODEL", .fallback = "", FIELD(MODEL, requirements)},
    {"credentials", .variable = "VGPU_CREDENTIALS", .fallback = "", .type = &CREDENTIALS},
    {"transport", .variable = "VGPU_TRANSPORT", .fallback = "auto", FIELD(TRANSPORT, transport)},
    {"stripes", .variable = "VGPU_STRIPES", .fallback = "auto", FIELD(STRIPES, stripes)},
    {"timeout", .variable = "VGPU_TIMEOUT", .fallback = "8", FIELD(SECONDS, timeout)},
    {"wait", .variable = "VGPU_WAIT", .fallback = "0", FIELD(WAIT, wait)},
    {"log", .variable = "VGPU_LOG", .fallback = "warn", .type = &vgpu_setting_log_level},
    {"sync", .variable = "VGPU_SYNC", .fallback = "0", FIELD(SWITCH, sync)},
    {"stats", .variable = "VGPU_STATS", .fallback = "", FIELD(PATH, stats)},
    {"summary", .variable = "VGPU_SUMMARY", .fallback = "0", FIELD(SWITCH, summary)},
    {"trace", .variable = "VGPU_TRACE", .fallback = "", FIELD(PATH, trace)},
    {0},
};

_Static_assert(VGPU_COUNT(vgpu_client_settings) == VGPU_SETTING_COUNT + 1, "one origin for each");

struct tracer {
    struct vgpu_setting_origin *origins; /* or null */
    const char *source;
    bool has_list[2]; /* this source, by row */
};

static void note_origin(void *argument, const struct vgpu_setting *setting, const char *value)
{
    struct tracer *tracer = argument;
    ptrdiff_t row = setting - vgpu_client_settings;
    if (row <= ROW_POOL)
        tracer->has_list[row] = *value != '\0';
    if (!tracer->origins)
        return;
    if (row <= ROW_POOL && *value)
        *tracer->origins[row == ROW_HOST ? ROW_POOL : ROW_HOST].value = '\0';
    struct vgpu_setting_origin *origin = &tracer->origins[row];
    origin->variable = setting->variable;
    snprintf(origin->value, sizeof origin->value, "%s", value);
    vgpu_text_hide_keys(origin->value);
    snprintf(origin->source, sizeof origin->source, "%s", tracer->source);
}

static vgpu_status end_source(struct tracer *tracer, const char *host, const char *pool,
                              struct vgpu_error *error)
{
    if (tracer->has_list[ROW_HOST] && tracer->has_list[ROW_POOL])
        return vgpu_fail(error, VGPU_INVALID,
                         "%s: both %s and %s are set; keep %s for the devices of all its hosts, or "
                         "%s to pick one host",
                         tracer->source, host, pool, host, pool);
    tracer->has_list[ROW_HOST] = tracer->has_list[ROW_POOL] = false;
    return VGPU_OK;
}

static vgpu_status load_file(struct vgpu_setting_loader loader, const char *path,
                             struct vgpu_error *error)
{
    /* Also skips a home folder that belongs to someone else, as after `su`. */
    if (access(path, F_OK) != 0)
        return VGPU_OK;
    char folder[PATH_MAX];
    vgpu_path_parent(folder, path);
    loader.base = folder;
    VGPU_TRY(vgpu_setting_load_file(&loader, path, "client", error));
    return end_source(loader.argument, "host", "pool", error);
}

bool vgpu_settings_take_host(const char **list, char name[PATH_MAX])
{
    const char *start = *list + strspn(*list, ", \t");
    size_t size = strcspn(start, ",");
    *list = start + size;
    while (size && strchr(" \t", start[size - 1]))
        size--;
    snprintf(name, PATH_MAX, "%.*s", (int)size, start);
    return size > 0;
}

vgpu_status vgpu_settings_count_hosts(const struct vgpu_settings *settings, unsigned *count,
                                      struct vgpu_error *error)
{
    char name[PATH_MAX];
    *count = 0;
    for (const char *list = settings->is_pool ? "" : settings->host;
         vgpu_settings_take_host(&list, name); ++*count) {
        if (*count == VGPU_HOST_MAX)
            return vgpu_fail(error, VGPU_INVALID,
                             "a program may use at most %d hosts; shorten VGPU_HOST",
                             VGPU_HOST_MAX);
    }
    if (*count > 1 && vgpu_settings_pick(settings))
        return vgpu_fail(error, VGPU_INVALID,
                         "VGPU_GPUS, VGPU_MEMORY and VGPU_MODEL pick devices of one host, and "
                         "VGPU_HOST lists several; list them in VGPU_POOL instead, or unset those");
    *count += !*count;
    return VGPU_OK;
}

void vgpu_settings_for_host(const struct vgpu_settings *settings, unsigned index,
                            struct vgpu_settings *out)
{
    const char *list = settings->host;
    *out = *settings;
    for (unsigned i = 0; i <= index && !settings->is_pool; i++)
        vgpu_settings_take_host(&list, out->host);
    const char *local = vgpu_environment_get(VGPU_LOCAL_VARIABLE);
    size_t size = strlen(out->host);
    if (local && strncmp(local, out->host, size) == 0 && local[size] == ',') {
        snprintf(out->credentials, sizeof out->credentials, "%s", local + size + 1);
        out->pem = NULL;
    }
}

bool vgpu_settings_user_file(char path[PATH_MAX])
{
    const char *base = vgpu_environment_get("XDG_CONFIG_HOME"),
               *home = vgpu_environment_get("HOME");
    if (base && base[0] == '/')
        return vgpu_path_join(path, base, "vgpu/client.conf", NULL) == VGPU_OK;
    return home && vgpu_path_join(path, home, ".config/vgpu/client.conf", NULL) == VGPU_OK;
}

vgpu_status vgpu_settings_trace(struct vgpu_settings *settings,
                                struct vgpu_setting_origin origins[VGPU_SETTING_COUNT],
                                struct vgpu_error *error)
{
    struct tracer tracer = {.origins = origins, .source = "default"};
    settings->is_pool = false;
    settings->target = NULL;
    struct vgpu_setting_loader loader = {.table = vgpu_client_settings,
                                         .target = settings,
                                         .on_set = note_origin,
                                         .argument = &tracer};
    VGPU_TRY(vgpu_setting_load_defaults(&loader, error));
    tracer.source = VGPU_MACHINE_SETTINGS;
    VGPU_TRY(load_file(loader, VGPU_MACHINE_SETTINGS, error));
    char path[PATH_MAX];
    if (vgpu_settings_user_file(path)) {
        tracer.source = path;
        VGPU_TRY(load_file(loader, path, error));
    }
    tracer.source = "environment";
    VGPU_TRY(vgpu_setting_load_environment(&loader, error));
    return end_source(&tracer, "VGPU_HOST", "VGPU_POOL", error);
}

vgpu_status vgpu_settings_load(struct vgpu_settings *settings, struct vgpu_error *error)
{
    return vgpu_settings_trace(settings, NULL, error);
}
