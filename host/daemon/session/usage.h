/* Reads from the seats what each session has used, for its totals and for the recorder. */
#ifndef VGPU_DAEMON_SESSION_USAGE_H
#define VGPU_DAEMON_SESSION_USAGE_H

#include "host/daemon/session/session.h"

/* Call it a few times a second, and before a session's totals are used or its seat is cleared. */
void vgpu_usage_collect(struct vgpu_sessions *sessions);

#endif
