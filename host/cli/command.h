/* The verbs of vgpu-host. Each is a table of its options, which drives parsing, help,
 * the manual and completion. */
#ifndef VGPU_HOST_CLI_COMMAND_H
#define VGPU_HOST_CLI_COMMAND_H

#include "host/daemon/config/config.h"

enum {
    EXIT_USAGE = 2,
    GIVEN_MAX = 256,
    OPTIONS_MAX = 32,
};

struct option_row {
    const char *flag;
    const char *argument; /* its name in the help; null if it takes none */
    const char *help;
    bool required;
};

/* A command line that fits its command. */
struct arguments {
    const char *operand;
    struct {
        const char *flag, *value;
    } given[GIVEN_MAX];
    size_t count;
};

struct command {
    const char *name;    /* one or two words */
    const char *operand; /* its name in the help; null if it takes none */
    bool operand_is_optional;
    const char *summary;
    const char *example;
    const struct option_row *options; /* ends with a null flag */
    const char *one_of[2];            /* flags, of which just one must be given; or null */
    bool takes_settings;              /* each host setting is a flag as well */
    bool takes_limits;                /* and each tenant setting */
    vgpu_status (*run)(const struct arguments *arguments, struct vgpu_error *error);
};

extern const struct command command_init, command_tenant_add, command_tenant_list,
    command_tenant_set, command_tenant_revoke, command_serve, command_probe, command_status,
    command_sessions, command_top, command_kill, command_drain, command_undrain, command_manual,
    command_completion;

/* All of them, and then null. */
extern const struct command *const commands[];

/* Its own options, then the settings that it takes. */
size_t command_list_options(const struct command *command, struct option_row rows[OPTIONS_MAX]);

/* `words` start after the command's name. */
VGPU_MUST_CHECK vgpu_status arguments_parse(struct arguments *arguments,
                                            const struct command *command, int count, char **words,
                                            struct vgpu_error *error);

/* The flag's last value, "" if it takes none, or null if it was not given. */
const char *arguments_get(const struct arguments *arguments, const char *flag);

/* Applies the flags that are host settings. */
VGPU_MUST_CHECK vgpu_status arguments_override(const struct arguments *arguments,
                                               struct vgpu_host_config *config,
                                               struct vgpu_error *error);

void command_print_help(const struct command *command);

/* For a time that may well be hours: refuses a small number that has no unit. */
VGPU_MUST_CHECK vgpu_status arguments_check_unit(const struct arguments *arguments,
                                                 const char *flag, struct vgpu_error *error);

#endif
