/* `vgpu sidecar`. It holds a tenant's credentials, so that the programs beside it need none. For
 * each of them it runs the control connection, and passes on the host's Welcome and address. The
 * program then opens its channel to the worker itself, so it outlives the sidecar.
 *
 *   service      one libevent thread: accepts connections, answers HTTP, and starts the other
 * threads connection   a thread for each connection to the socket placement    keeps the pod's
 * choice of host and devices, and says whether it is ready poll_hosts   asks the hosts, and takes
 * the best match (in stub/placement/) identity     follows the credentials */
#ifndef VGPU_SIDECAR_SERVICE_H
#define VGPU_SIDECAR_SERVICE_H

#include "stub/cli/sidecar/options.h"

/* Serves until SIGTERM or SIGINT, and then ends the process. It returns only if it can't start. */
VGPU_MUST_CHECK vgpu_status sidecar_serve(const struct sidecar_options *options,
                                          struct vgpu_error *error);

#endif
