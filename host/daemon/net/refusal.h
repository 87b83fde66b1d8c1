/* Logs and counts the clients that are refused a session. */
#ifndef VGPU_DAEMON_NET_REFUSAL_H
#define VGPU_DAEMON_NET_REFUSAL_H

#include "auth/certificate.h"
#include "proto/control.pb-c.h"

/* A Refusal's reason, or a failed handshake. */
enum vgpu_refusal_kind {
    VGPU_REFUSAL_TLS = VGPU__REFUSAL__REASON__DRAINING + 1,
    VGPU_REFUSAL_KINDS
};

struct vgpu_refusals {
    uint64_t counts[VGPU_REFUSAL_KINDS];
};

/* As the log and the metrics call them. */
extern const char *const vgpu_refusal_names[VGPU_REFUSAL_KINDS];

/* `certificate` is null unless the client has proved one. */
void vgpu_refusal_record(struct vgpu_refusals *refusals, const char *client,
                         const X509 *certificate, enum vgpu_refusal_kind kind, const char *message);

#endif
