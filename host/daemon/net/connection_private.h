/* What connection.c shares with connection_snapshot.c. */
#ifndef VGPU_DAEMON_NET_CONNECTION_PRIVATE_H
#define VGPU_DAEMON_NET_CONNECTION_PRIVATE_H

#include <event2/event.h>
#include <openssl/x509.h>
#include <sys/queue.h>

#include "codec/base/address.h"
#include "codec/wire/frame.h"

enum phase {
    PHASE_NEW,
    PHASE_GREETING,
    PHASE_HANDSHAKE,
    PHASE_HELLO,
    PHASE_QUEUED,
    PHASE_ADMITTED,
    PHASE_LIVENESS_SOCKET,
    PHASE_CLOSING,
};

struct vgpu_client_connection {
    TAILQ_ENTRY(vgpu_client_connection) place; /* while it is pending */
    struct vgpu_client_connections *all;
    struct vgpu_host_session *session;
    struct vgpu_waiter *waiter;
    enum phase phase;
    int64_t deadline;
    int fd;
    bool local;
    struct event *readable, *writable;
    /* A control connection has the first; or once `fd` leads to a relay (tls_relay.h), the second,
     * which is what its client sent, with the client's own first. */
    SSL *tls;
    STACK_OF(X509) * certificates;
    char address[VGPU_ADDRESS_TEXT_BYTES];
    struct vgpu_control_frame input;
};

/* Starts to read it. False for want of memory. */
bool vgpu_client_connection_watch(struct vgpu_client_connection *connection);

#endif
