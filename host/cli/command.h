/* The verbs of vgpu-host. Each is a table of its options, which drives parsing and help. */
#ifndef VGPU_HOST_CLI_COMMAND_H
#define VGPU_HOST_CLI_COMMAND_H

#include "host/daemon/config.h"

enum {
    EXIT_USAGE = 2,
    GIVEN_MAX = 256,
};

struct option_row {
    const char *flag;
    const char *argument; /* its name in the help; null if it takes none */
    const char *help;     /* null for a flag that is known only to be refused */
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
    const char *summary;
    const char *example;
    const struct option_row *options; /* ends with a null flag */
    bool takes_settings;              /* each host setting is a flag as well */
    vgpu_status (*run)(const struct arguments *arguments, struct vgpu_error *error);
};

extern const struct command command_init, command_tenant_add, command_serve, command_probe,
    command_status, command_sessions;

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

#endif
