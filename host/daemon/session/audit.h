/* The log's lines about a session's life. Each has an `event` field. */
#ifndef VGPU_DAEMON_SESSION_AUDIT_H
#define VGPU_DAEMON_SESSION_AUDIT_H

#include "codec/base/log.h"
#include "host/daemon/session/session.h"

void vgpu_audit_session(enum vgpu_log_level level, const char *event,
                        const struct vgpu_host_session *session, const char *message);

/* The same, with its totals. */
void vgpu_audit_end(enum vgpu_log_level level, const char *event,
                    const struct vgpu_host_session *session, const char *message);

#endif
