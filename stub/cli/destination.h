/* Turns the flags of `vgpu run` that say where a command runs into its variables. For
 * single-threaded use. */
#ifndef VGPU_CLI_DESTINATION_H
#define VGPU_CLI_DESTINATION_H

#include "codec/base/arguments.h"
#include "stub/cli/local_host.h"

/* Checks the flags and sets their variables. `wants_local` says whether the hosts include this
 * machine's own GPUs, for which the caller starts a host. */
VGPU_MUST_CHECK vgpu_status destination_take_flags(const struct vgpu_arguments *arguments,
                                                   bool *wants_local, struct vgpu_error *error);

/* Whether other hosts are listed beside that. */
bool destination_has_others(void);

/* Puts that host in the variables. False if only the others are to be used: it is null, or it is in
 * a pool and does not meet the requirements. */
bool destination_use_local(const struct local_host *host);

/* Just before the exec: makes the command's processes share one choice from a pool. */
void destination_begin_command(void);

#endif
