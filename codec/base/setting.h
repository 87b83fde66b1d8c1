/* Tables of settings. One row describes a host's setting, a tenant's, a client's or a command's
 * flag, and drives its parsing from files, flags and the environment, its help and its manual
 * entry. Any thread may call these. */
#ifndef VGPU_BASE_SETTING_H
#define VGPU_BASE_SETTING_H

#include <stdbool.h>

#include "codec/base/file.h"

struct vgpu_setting_type {
    /* `base` is the folder that relative paths start at, or null to leave them as they are. */
    bool (*parse)(void *field, const char *value, const char *base);
    const char *remedy; /* for a value that it refuses */
};

/* A row has the members that apply to it, and a row of zeros ends a table. */
struct vgpu_setting {
    const char *key;      /* in a file */
    const char *flag;     /* on a command line, without its dashes */
    const char *argument; /* the value's name in the help; null for a flag that takes none */
    const char *fallback; /* the default; a row without one is in no list of keys */
    const char *help;
    const char *variable;                 /* in the environment; a file may use it as the key */
    const struct vgpu_setting_type *type; /* null for a flag that its command reads itself */
    size_t offset;                        /* of the field that `type` parses into */
    bool is_required;                     /* as a flag */
    bool may_be_empty;                    /* as a flag, which then counts as not given */
};

#define VGPU_SETTINGS_FOREACH(setting, table)                                                      \
    for (const struct vgpu_setting *(setting) = (table); (setting)->key || (setting)->flag;        \
         (setting)++)

/* `key` is as a vgpu_config_entry has it. `find` gives null if no row has it. */
bool vgpu_setting_has_key(const struct vgpu_setting *setting, const char *key);
const struct vgpu_setting *vgpu_setting_find(const struct vgpu_setting *table, const char *key);

/* The parsers that several tables use: a bool, an unsigned, a uint64_t and a vgpu_amount. The last
 * has no field, and sets this process's log level. */
bool vgpu_setting_parse_switch(void *field, const char *value, const char *base);
bool vgpu_setting_parse_seconds(void *field, const char *value, const char *base);
bool vgpu_setting_parse_bytes(void *field, const char *value, const char *base);
bool vgpu_setting_parse_amount(void *field, const char *value, const char *base);
extern const struct vgpu_setting_type vgpu_setting_log_level;

/* Fills `target`, the struct that the table's offsets are in. Later sources override earlier. */
struct vgpu_setting_loader {
    const struct vgpu_setting *table;
    void *target;
    const char *base; /* as a type's `parse` takes it */
    /* If not null, it is told of each value that is taken. */
    void (*on_set)(void *argument, const struct vgpu_setting *setting, const char *value);
    void *argument;
};

/* `name` is what the user called the setting, for the message. */
VGPU_MUST_CHECK vgpu_status vgpu_setting_load(const struct vgpu_setting_loader *loader,
                                              const struct vgpu_setting *setting, const char *name,
                                              const char *value, struct vgpu_error *error);

VGPU_MUST_CHECK vgpu_status vgpu_setting_load_defaults(const struct vgpu_setting_loader *loader,
                                                       struct vgpu_error *error);

/* From an INI file whose heading is [`section`], or from its text. A missing file is
 * VGPU_NOT_FOUND. */
VGPU_MUST_CHECK vgpu_status vgpu_setting_load_file(const struct vgpu_setting_loader *loader,
                                                   const char *path, const char *section,
                                                   struct vgpu_error *error);
VGPU_MUST_CHECK vgpu_status vgpu_setting_load_text(const struct vgpu_setting_loader *loader,
                                                   const char *path, const char *text,
                                                   const char *section, struct vgpu_error *error);

VGPU_MUST_CHECK vgpu_status vgpu_setting_load_environment(const struct vgpu_setting_loader *loader,
                                                          struct vgpu_error *error);

/* Null if it is unset or empty, or if the program runs with more privilege than its user. */
const char *vgpu_environment_get(const char *variable);

#endif
