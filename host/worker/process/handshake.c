#include "host/worker/process/handshake.h"

#include <openssl/ssl.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "codec/transport/transport.h"

#define HANDSHAKE_TIME (5 * VGPU_SECOND)

void vgpu_incoming_close(struct vgpu_incoming *connection)
{
    if (connection->tls)
        vgpu_close(&connection->fd);
    SSL_free(connection->tls);
    *connection = (struct vgpu_incoming){0};
}

vgpu_status vgpu_handshakes_begin(struct vgpu_handshakes *handshakes,
                                  const struct vgpu_session_key *key,
                                  struct vgpu_worker_ipc_message *message)
{
    const Vgpu__WorkerChannel *request = (const Vgpu__WorkerChannel *)message->body;
    if (!vgpu_transport_find(request->transport))
        return VGPU_PROTOCOL;
    struct vgpu_incoming *slot = handshakes->pending;
    for (size_t i = 1; i < VGPU_HANDSHAKE_MAX; i++) {
        if (handshakes->pending[i].deadline < slot->deadline)
            slot = &handshakes->pending[i];
    }
    vgpu_incoming_close(slot);
    /* With no room for the descriptor or the handshake, the client sees a hang-up. */
    SSL *tls = message->fd < 0 ? NULL : vgpu_session_key_begin(VGPU_TLS_SERVER, key, message->fd);
    if (!tls)
        return VGPU_OK;
    *slot = (struct vgpu_incoming){.tls = tls,
                                   .fd = message->fd,
                                   .deadline = vgpu_now() + HANDSHAKE_TIME,
                                   .transport = request->transport,
                                   .purpose = request->purpose};
    message->fd = -1;
    return VGPU_OK;
}

/* The daemon ends a session whose channel is not open within handshake_timeout. */
static int64_t deadline_of(const struct vgpu_handshakes *handshakes,
                           const struct vgpu_incoming *connection)
{
    bool is_awaited =
        connection->purpose == VGPU__PURPOSE__PURPOSE_CHANNEL && !handshakes->has_channel;
    return is_awaited ? VGPU_NEVER : connection->deadline;
}

int64_t vgpu_handshakes_poll(const struct vgpu_handshakes *handshakes,
                             struct pollfd fds[VGPU_HANDSHAKE_MAX])
{
    int64_t deadline = VGPU_NEVER;
    for (size_t i = 0; i < VGPU_HANDSHAKE_MAX; i++) {
        const struct vgpu_incoming *connection = &handshakes->pending[i];
        fds[i] = (struct pollfd){connection->tls ? connection->fd : -1, POLLIN, 0};
        if (connection->tls)
            deadline = VGPU_MIN(deadline, deadline_of(handshakes, connection));
    }
    return deadline;
}

static vgpu_status receive(struct vgpu_incoming *connection)
{
    if (!connection->is_proven)
        VGPU_TRY(vgpu_session_key_continue(connection->tls, 0));
    connection->is_proven = true;
    if (connection->purpose == VGPU__PURPOSE__PURPOSE_CHANNEL ||
        connection->purpose == VGPU__PURPOSE__PURPOSE_HOST_LINK)
        return VGPU_OK;
    return vgpu_tls_receive(connection->tls, &connection->heartbeat, sizeof connection->heartbeat,
                            &connection->heartbeat_size, 0);
}

bool vgpu_handshakes_step(struct vgpu_handshakes *handshakes, size_t slot, bool has_input,
                          struct vgpu_incoming *out)
{
    struct vgpu_incoming *connection = &handshakes->pending[slot];
    if (!connection->tls)
        return false;
    vgpu_status status = has_input ? receive(connection) : VGPU_TIMEOUT;
    if (status == VGPU_OK) {
        *out = *connection;
        out->deadline = deadline_of(handshakes, connection);
        *connection = (struct vgpu_incoming){0};
    } else if (status != VGPU_TIMEOUT || vgpu_now() >= deadline_of(handshakes, connection)) {
        bool is_first = connection->purpose == VGPU__PURPOSE__PURPOSE_CHANNEL;
        vgpu_log(is_first ? VGPU_LOG_WARN : VGPU_LOG_INFO, "a channel was not admitted: %s",
                 vgpu_status_text(status));
        vgpu_incoming_close(connection);
    }
    return status == VGPU_OK;
}
