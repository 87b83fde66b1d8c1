/* The log's lines about who was let in, kept out or put out. Each has an `event` field. */
#ifndef VGPU_DAEMON_SESSION_AUDIT_H
#define VGPU_DAEMON_SESSION_AUDIT_H

#include "codec/base/log.h"
#include "host/daemon/session/session.h"

void vgpu_audit_session(enum vgpu_log_level level, const char *event,
                        const struct vgpu_host_session *session, const char *message);
void vgpu_audit_tenant(enum vgpu_log_level level, const char *event,
                       const struct vgpu_tenant *tenant, const char *message);

/* Also counts it. `certificate` is null unless the client has proved one. */
void vgpu_audit_refusal(struct vgpu_daemon *daemon, const char *client, const X509 *certificate,
                        enum vgpu_refusal_kind kind, const char *message);

extern const char *const vgpu_refusal_names[VGPU_REFUSAL_KINDS];

#endif
