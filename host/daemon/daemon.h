/* `vgpu-host serve`. One libevent thread owns its state; another only writes the usage file. It
 * waits for no connection and no worker,
 * never loads the GPU driver, and carries none of a session's data.
 *
 * Each folder may call only those above it in this list, and reaches later ones through callbacks:
 *
 *   config/    the host's folder: its settings, its certificates and the tenants' files
 *   tenant/    tenants, their accounts and time slices, and the starting of workers
 *   room/      who may have how much of a device's memory, and who is parked for it
 *   usage/     the file of what sessions have used
 *   session/   sessions, each of which owns a worker process, and what they export
 *   net/       listening sockets, connections, admission, and hand-off to workers
 *   admin/     the operator's commands and the metrics
 *
 * daemon.c connects them, and handles signals and the timer. upgrade.h replaces the program. */
#ifndef VGPU_DAEMON_DAEMON_H
#define VGPU_DAEMON_DAEMON_H

#include "host/daemon/config/config.h"

/* Serves until SIGTERM or SIGINT. Once clients can connect it prints a line that says so; or,
 * unless `ready_fd` is -1, writes its address there and closes that. During a hand-over
 * (handover.h) it does neither, and a failure must be followed by vgpu_handover_fail. */
VGPU_MUST_CHECK vgpu_status vgpu_daemon_serve(const struct vgpu_host_config *config, int ready_fd,
                                              struct vgpu_error *error);

#endif
