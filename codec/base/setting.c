#include "codec/base/setting.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "codec/base/config_file.h"
#include "codec/base/log.h"
#include "codec/base/text.h"

bool vgpu_setting_has_key(const struct vgpu_setting *setting, const char *key)
{
    return (setting->key && strcmp(key, setting->key) == 0) ||
           (setting->variable && strcasecmp(key, setting->variable) == 0);
}

const struct vgpu_setting *vgpu_setting_find(const struct vgpu_setting *table, const char *key)
{
    VGPU_SETTINGS_FOREACH (setting, table) {
        if (vgpu_setting_has_key(setting, key))
            return setting;
    }
    return NULL;
}

bool vgpu_setting_parse_switch(void *field, const char *value, const char *base)
{
    (void)base;
    return vgpu_text_switch(value, field);
}

bool vgpu_setting_parse_seconds(void *field, const char *value, const char *base)
{
    (void)base;
    return vgpu_text_seconds(value, field);
}

bool vgpu_setting_parse_bytes(void *field, const char *value, const char *base)
{
    (void)base;
    return vgpu_text_bytes(value, field);
}

bool vgpu_setting_parse_amount(void *field, const char *value, const char *base)
{
    (void)base;
    return vgpu_text_amount(value, field);
}

static bool parse_log_level(void *field, const char *value, const char *base)
{
    (void)field, (void)base;
    return vgpu_log_set_level(value);
}

const struct vgpu_setting_type vgpu_setting_log_level = {parse_log_level,
                                                         "use error, warn, info or trace"};

vgpu_status vgpu_setting_load(const struct vgpu_setting_loader *loader,
                              const struct vgpu_setting *setting, const char *name,
                              const char *value, struct vgpu_error *error)
{
    if (!setting->type->parse((char *)loader->target + setting->offset, value, loader->base))
        return vgpu_fail(error, VGPU_INVALID, "%s cannot be \"%.200s\"; %s", name, value,
                         setting->type->remedy);
    if (loader->on_set)
        loader->on_set(loader->argument, setting, value);
    return VGPU_OK;
}

vgpu_status vgpu_setting_load_defaults(const struct vgpu_setting_loader *loader,
                                       struct vgpu_error *error)
{
    VGPU_SETTINGS_FOREACH (setting, loader->table) {
        if (setting->fallback)
            VGPU_TRY(vgpu_setting_load(loader, setting, setting->key, setting->fallback, error));
    }
    return VGPU_OK;
}

static vgpu_status load_entry(void *argument, const struct vgpu_config_entry *entry,
                              struct vgpu_error *error)
{
    const struct vgpu_setting_loader *loader = argument;
    const struct vgpu_setting *found = vgpu_setting_find(loader->table, entry->key);
    if (found)
        return vgpu_setting_load(loader, found, found->key, entry->value, error);
    char known[640] = "";
    VGPU_SETTINGS_FOREACH (setting, loader->table) {
        if (setting->fallback)
            vgpu_text_list(known, sizeof known, setting->key);
    }
    return vgpu_fail(error, VGPU_INVALID,
                     "there is no setting \"%s\" (set to \"%.100s\"); use one of %s", entry->key,
                     entry->value, known);
}

vgpu_status vgpu_setting_load_text(const struct vgpu_setting_loader *loader, const char *path,
                                   const char *text, const char *section, struct vgpu_error *error)
{
    return vgpu_config_parse(path, text, section, load_entry, (void *)loader, error);
}

vgpu_status vgpu_setting_load_file(const struct vgpu_setting_loader *loader, const char *path,
                                   const char *section, struct vgpu_error *error)
{
    struct vgpu_file file;
    VGPU_TRY(vgpu_file_read_text(path, &file, error));
    vgpu_status status = vgpu_setting_load_text(loader, path, file.bytes, section, error);
    vgpu_file_fini(&file);
    return status;
}

const char *vgpu_environment_get(const char *variable)
{
    const char *value = secure_getenv(variable);
    return value && *value ? value : NULL;
}

vgpu_status vgpu_setting_load_environment(const struct vgpu_setting_loader *loader,
                                          struct vgpu_error *error)
{
    VGPU_SETTINGS_FOREACH (setting, loader->table) {
        const char *value = setting->variable ? vgpu_environment_get(setting->variable) : NULL;
        if (value)
            VGPU_TRY(vgpu_setting_load(loader, setting, setting->variable, value, error));
    }
    return VGPU_OK;
}
