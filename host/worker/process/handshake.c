#include "host/worker/process/handshake.h"

#include <openssl/ssl.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "codec/transport/transport.h"

#define HANDSHAKE_TIME (5 * VGPU_SECOND)

void vgpu_caller_dismiss(struct vgpu_caller *caller)
{
    if (caller->tls)
        vgpu_close(&caller->fd);
    SSL_free(caller->tls);
    *caller = (struct vgpu_caller){0};
}

vgpu_status vgpu_handshakes_begin(struct vgpu_handshakes *handshakes,
                                  const struct vgpu_session_key *key,
                                  struct vgpu_worker_ipc_message *message)
{
    const Vgpu__WorkerChannel *request = (const Vgpu__WorkerChannel *)message->body;
    if (!vgpu_transport_find(request->transport))
        return VGPU_PROTOCOL;
    struct vgpu_caller *place = handshakes->callers;
    for (size_t i = 1; i < VGPU_HANDSHAKE_MAX; i++) {
        if (handshakes->callers[i].deadline < place->deadline)
            place = &handshakes->callers[i];
    }
    vgpu_caller_dismiss(place);
    /* With no room for the descriptor or the handshake, the client sees a hang-up. */
    SSL *tls = message->fd < 0 ? NULL : vgpu_session_key_begin(VGPU_TLS_SERVER, key, message->fd);
    if (!tls)
        return VGPU_OK;
    *place = (struct vgpu_caller){.tls = tls,
                                  .fd = message->fd,
                                  .deadline = vgpu_now() + HANDSHAKE_TIME,
                                  .transport = request->transport,
                                  .purpose = request->purpose};
    message->fd = -1;
    return VGPU_OK;
}

int64_t vgpu_handshakes_poll(const struct vgpu_handshakes *handshakes,
                             struct pollfd fds[VGPU_HANDSHAKE_MAX])
{
    int64_t deadline = VGPU_NEVER;
    for (size_t i = 0; i < VGPU_HANDSHAKE_MAX; i++) {
        const struct vgpu_caller *caller = &handshakes->callers[i];
        fds[i] = (struct pollfd){caller->tls ? caller->fd : -1, POLLIN, 0};
        if (caller->tls && caller->deadline < deadline)
            deadline = caller->deadline;
    }
    return deadline;
}

static vgpu_status hear(struct vgpu_caller *caller)
{
    if (!caller->is_proven)
        VGPU_TRY(vgpu_session_key_continue(caller->tls, 0));
    caller->is_proven = true;
    if (caller->purpose == VGPU__PURPOSE__PURPOSE_CHANNEL ||
        caller->purpose == VGPU__PURPOSE__PURPOSE_HOST_LINK)
        return VGPU_OK;
    return vgpu_tls_receive(caller->tls, &caller->beat, sizeof caller->beat, &caller->beat_size, 0);
}

bool vgpu_handshakes_step(struct vgpu_handshakes *handshakes, size_t place, bool has_input,
                          struct vgpu_caller *out)
{
    struct vgpu_caller *caller = &handshakes->callers[place];
    if (!caller->tls)
        return false;
    vgpu_status status = has_input ? hear(caller) : VGPU_TIMEOUT;
    if (status == VGPU_OK) {
        *out = *caller;
        *caller = (struct vgpu_caller){0};
    } else if (status != VGPU_TIMEOUT || vgpu_now() >= caller->deadline) {
        bool is_first = caller->purpose == VGPU__PURPOSE__PURPOSE_CHANNEL;
        vgpu_log(is_first ? VGPU_LOG_WARN : VGPU_LOG_INFO, "a channel was not admitted: %s",
                 vgpu_status_text(status));
        vgpu_caller_dismiss(caller);
    }
    return status == VGPU_OK;
}
