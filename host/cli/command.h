/* The commands of vgpu-host. The syntax of each drives its parsing, its help, the manual and
 * completion. */
#ifndef VGPU_HOST_CLI_COMMAND_H
#define VGPU_HOST_CLI_COMMAND_H

#include "host/daemon/config/config.h"

enum {
    EXIT_USAGE = 2
};

#define DEFAULT_FOLDER "/var/lib/vgpu"
#define FOLDER_FLAG                                                                                \
    {                                                                                              \
        .flag = "dir", .argument = "D", .variable = "VGPU_DIR", .fallback = DEFAULT_FOLDER,        \
        .help = "The host's folder ($VGPU_DIR, or else " DEFAULT_FOLDER ")"                        \
    }

struct command {
    const char *name; /* one or two words */
    const char *summary;
    const char *example;
    struct vgpu_syntax syntax;
    vgpu_status (*run)(const struct vgpu_arguments *arguments, struct vgpu_error *error);
};

extern const struct command command_init, command_tenant_add, command_tenant_list,
    command_tenant_set, command_tenant_revoke, command_tenant_remove, command_serve, command_probe,
    command_status, command_sessions, command_top, command_kill, command_park, command_usage,
    command_drain, command_undrain, command_upgrade, command_manual, command_completion;

/* All of them, and then null. */
extern const struct command *const commands[];

void command_print_help(const struct command *command);

/* Refuses a small number with no unit, for a time that the user may have meant in hours. */
VGPU_MUST_CHECK vgpu_status arguments_check_unit(const struct vgpu_arguments *arguments,
                                                 const char *flag, struct vgpu_error *error);

#endif
