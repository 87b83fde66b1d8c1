/* One connection to the sidecar's socket: a probe, or a program that wants a session. */
#ifndef VGPU_SIDECAR_CONNECTION_H
#define VGPU_SIDECAR_CONNECTION_H

#include "stub/cli/sidecar/placement.h"

/* Takes over `fd`, and returns when the other end or its session has gone. */
void connection_serve(struct placement *placement, int fd);

#endif
