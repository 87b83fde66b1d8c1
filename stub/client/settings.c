#include "stub/client/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "codec/base/config_file.h"
#include "codec/base/file.h"
#include "codec/base/log.h"
#include "codec/base/text.h"
#include "codec/transport/names.h"
#include "codec/wire/objects.h"

struct loader {
    struct vgpu_settings *settings;
    struct vgpu_setting_origin *origins; /* or null */
    const char *source;
    const char *file; /* being read, or null */
};

/* Null if it is unset or empty, or if the program runs with more privilege than its caller. */
static const char *variable(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

static bool set_text(char out[PATH_MAX], const char *value)
{
    return snprintf(out, PATH_MAX, "%s", value) < PATH_MAX;
}

/* No shell has seen a path in a file, and the program that reads it may run anywhere. */
static bool set_path(const struct loader *loader, char out[PATH_MAX], const char *value)
{
    const char *home = variable("HOME");
    if (home && strncmp(value, "~/", 2) == 0)
        return vgpu_path_join(out, home, value + 2, NULL) == VGPU_OK;
    if (!loader->file || !*value)
        return set_text(out, value);
    vgpu_path_parent(out, loader->file);
    return vgpu_path_join(out, out, value, NULL) == VGPU_OK;
}

static bool set_host(const struct loader *loader, const char *value)
{
    return set_text(loader->settings->host, value);
}

static bool set_credentials(const struct loader *loader, const char *value)
{
    bool is_pem = !loader->file && vgpu_text_holds_key(value) && access(value, F_OK) != 0;
    loader->settings->pem = is_pem ? value : NULL;
    return set_path(loader, loader->settings->credentials, is_pem ? "VGPU_CREDENTIALS" : value);
}

static bool set_stats(const struct loader *loader, const char *value)
{
    return set_path(loader, loader->settings->stats, value);
}

static bool set_transport(const struct loader *loader, const char *value)
{
    for (uint32_t i = 0; i <= VGPU_TRANSPORT_LAST; i++) {
        if (strcasecmp(value, i ? vgpu_transport_name(i) : "auto") == 0) {
            loader->settings->transport = i;
            return true;
        }
    }
    return false;
}

static bool set_sync(const struct loader *loader, const char *value)
{
    return vgpu_text_switch(value, &loader->settings->sync);
}

static bool set_summary(const struct loader *loader, const char *value)
{
    return vgpu_text_switch(value, &loader->settings->summary);
}

static bool set_timeout(const struct loader *loader, const char *value)
{
    return vgpu_text_seconds(value, &loader->settings->timeout);
}

static bool set_log(const struct loader *loader, const char *value)
{
    (void)loader;
    return vgpu_log_set_level(value);
}

static const struct setting {
    const char *variable, *key, *fallback;
    bool (*set)(const struct loader *loader, const char *value);
    const char *remedy;
} SETTINGS[] = {
    {"VGPU_HOST", "host", "", set_host, "use name:port or unix:PATH"},
    {"VGPU_CREDENTIALS", "credentials", "", set_credentials, "use a shorter path"},
    {"VGPU_TRANSPORT", "transport", "auto", set_transport, "use auto, shm, tls or ucx"},
    {"VGPU_TIMEOUT", "timeout", "8", set_timeout, "use a whole number of seconds, such as 30"},
    {"VGPU_LOG", "log", "warn", set_log, "use error, warn, info or trace"},
    {"VGPU_SYNC", "sync", "0", set_sync, "use 0 or 1"},
    {"VGPU_STATS", "stats", "", set_stats, "use a shorter path"},
    {"VGPU_SUMMARY", "summary", "0", set_summary, "use 0 or 1"},
};

_Static_assert(VGPU_COUNT(SETTINGS) == VGPU_SETTING_COUNT, "one origin for each setting");

static vgpu_status apply(const struct loader *loader, size_t index, const char *value,
                         struct vgpu_error *error)
{
    const struct setting *setting = &SETTINGS[index];
    if (!setting->set(loader, value))
        return vgpu_fail(error, VGPU_INVALID, "%s cannot be \"%.200s\"; %s",
                         loader->file ? setting->key : setting->variable, value, setting->remedy);
    if (loader->origins) {
        loader->origins[index].variable = setting->variable;
        set_text(loader->origins[index].value, value);
        vgpu_text_hide_keys(loader->origins[index].value);
        set_text(loader->origins[index].source, loader->source);
    }
    return VGPU_OK;
}

static vgpu_status apply_line(void *loader, const char *key, const char *value,
                              struct vgpu_error *error)
{
    char known[128] = "";
    for (size_t i = 0; i < VGPU_SETTING_COUNT; i++) {
        if (strcmp(key, SETTINGS[i].key) == 0 || strcasecmp(key, SETTINGS[i].variable) == 0)
            return apply(loader, i, value, error);
        vgpu_text_list(known, sizeof known, SETTINGS[i].key);
    }
    return vgpu_fail(error, VGPU_INVALID, "there is no setting \"%s\"; use one of %s", key, known);
}

static vgpu_status apply_file(struct loader loader, const char *path, struct vgpu_error *error)
{
    /* Also skips a home folder that belongs to someone else, as after `su`. */
    if (access(path, F_OK) != 0)
        return VGPU_OK;
    loader.source = loader.file = path;
    return vgpu_config_file_read(path, "client", apply_line, &loader, error);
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
    for (const char *list = settings->host; vgpu_settings_take_host(&list, name); ++*count) {
        if (*count == VGPU_HOST_MAX)
            return vgpu_fail(error, VGPU_INVALID,
                             "a program may use at most %d hosts; shorten VGPU_HOST",
                             VGPU_HOST_MAX);
    }
    *count += !*count;
    return VGPU_OK;
}

void vgpu_settings_for_host(const struct vgpu_settings *settings, unsigned index,
                            struct vgpu_settings *out)
{
    const char *list = settings->host;
    *out = *settings;
    for (unsigned i = 0; i <= index; i++)
        vgpu_settings_take_host(&list, out->host);
}

bool vgpu_settings_user_file(char path[PATH_MAX])
{
    const char *base = variable("XDG_CONFIG_HOME"), *home = variable("HOME");
    if (base && base[0] == '/')
        return vgpu_path_join(path, base, "vgpu/client.conf", NULL) == VGPU_OK;
    return home && vgpu_path_join(path, home, ".config/vgpu/client.conf", NULL) == VGPU_OK;
}

vgpu_status vgpu_settings_trace(struct vgpu_settings *settings,
                                struct vgpu_setting_origin origins[VGPU_SETTING_COUNT],
                                struct vgpu_error *error)
{
    struct loader loader = {.settings = settings, .origins = origins, .source = "default"};
    for (size_t i = 0; i < VGPU_SETTING_COUNT; i++)
        VGPU_TRY(apply(&loader, i, SETTINGS[i].fallback, error));

    char path[PATH_MAX];
    VGPU_TRY(apply_file(loader, VGPU_MACHINE_SETTINGS, error));
    if (vgpu_settings_user_file(path))
        VGPU_TRY(apply_file(loader, path, error));

    loader.source = "environment";
    for (size_t i = 0; i < VGPU_SETTING_COUNT; i++) {
        const char *value = variable(SETTINGS[i].variable);
        if (value)
            VGPU_TRY(apply(&loader, i, value, error));
    }
    return VGPU_OK;
}

vgpu_status vgpu_settings_load(struct vgpu_settings *settings, struct vgpu_error *error)
{
    return vgpu_settings_trace(settings, NULL, error);
}
