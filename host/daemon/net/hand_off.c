#include "host/daemon/net/hand_off.h"

#include <inttypes.h>
#include <openssl/crypto.h>

#include "codec/base/socket.h"
#include "host/common/worker_ipc.h"
#include "host/daemon/session/history.h"

enum {
    CHANNEL_TRIES = 4 /* a client needs two at most: shm, then tls */
};

static struct vgpu_host_session *find(struct vgpu_sessions *sessions,
                                      const struct vgpu_greeting *greeting)
{
    bool is_liveness_socket = greeting->purpose == VGPU__PURPOSE__PURPOSE_LIVENESS_SOCKET;
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &sessions->list, place) {
        if (session->state > VGPU_SESSION_STARTING && session->state < VGPU_SESSION_ENDING &&
            CRYPTO_memcmp(is_liveness_socket ? session->liveness_socket_secret : session->id,
                          greeting->session_id, sizeof session->id) == 0)
            return session;
    }
    return NULL;
}

/* The socket is new, so it has room. */
static vgpu_status answer(int fd, uint16_t method, const ProtobufCMessage *message)
{
    struct vgpu_control_frame frame;
    VGPU_TRY(vgpu_control_encode(method, message, &frame));
    return vgpu_socket_send(fd, frame.bytes, frame.size, 0);
}

vgpu_status vgpu_hand_off_proceed(int fd)
{
    return answer(fd, VGPU__CONTROL_METHOD__CONTROL_PROCEED, NULL);
}

static void refuse(const struct vgpu_sessions *sessions, const struct vgpu_greeting *greeting,
                   int fd)
{
    const struct vgpu_history_entry *end =
        vgpu_history_find(&sessions->history, greeting->session_id);
    Vgpu__Refusal refusal = VGPU__REFUSAL__INIT;
    refusal.reason = end ? end->reason : VGPU__REFUSAL__REASON__OTHER;
    refusal.text =
        end ? (char *)end->why : "the host no longer knows it, and may have been restarted";
    answer(fd, VGPU__CONTROL_METHOD__CONTROL_REFUSAL, &refusal.base);
}

static bool can_take(const struct vgpu_host_session *session, const struct vgpu_greeting *greeting,
                     bool local)
{
    bool is_tls = greeting->transport == VGPU__TRANSPORT__TRANSPORT_TLS;
    if (greeting->version != session->version)
        return false;
    if (greeting->purpose == VGPU__PURPOSE__PURPOSE_RESUME ||
        greeting->purpose == VGPU__PURPOSE__PURPOSE_HEARTBEAT ||
        greeting->purpose == VGPU__PURPOSE__PURPOSE_STRIPE)
        return is_tls;
    if (greeting->purpose == VGPU__PURPOSE__PURPOSE_HOST_LINK)
        return vgpu_session_may_link(session) && is_tls;
    return greeting->purpose == VGPU__PURPOSE__PURPOSE_CHANNEL &&
           session->state == VGPU_SESSION_ATTACHING && session->channels_passed < CHANNEL_TRIES &&
           (is_tls || (greeting->transport == VGPU__TRANSPORT__TRANSPORT_SHM && local) ||
            (greeting->transport == VGPU__TRANSPORT__TRANSPORT_UCX && session->has_ucx)) &&
           vgpu_session_may_use(session, greeting->transport);
}

vgpu_status vgpu_hand_off_pass(struct vgpu_sessions *sessions, const struct vgpu_greeting *greeting,
                               int fd, bool local, struct vgpu_error *error)
{
    bool is_first = greeting->purpose == VGPU__PURPOSE__PURPOSE_CHANNEL;
    struct vgpu_host_session *session = find(sessions, greeting);
    if (!session && !is_first)
        refuse(sessions, greeting, fd);
    if (!session)
        return vgpu_fail(error, VGPU_NOT_FOUND, "it names no session that awaits a channel");
    if (!can_take(session, greeting, local))
        return vgpu_fail(error, VGPU_PROTOCOL, "session %" PRIu64 " cannot take it as a channel",
                         session->number);
    session->channels_passed += is_first;
    Vgpu__WorkerChannel message = VGPU__WORKER_CHANNEL__INIT;
    message.transport = (Vgpu__Transport)greeting->transport;
    message.purpose = (Vgpu__Purpose)greeting->purpose;
    vgpu_status status = is_first ? VGPU_OK : vgpu_hand_off_proceed(fd);
    if (status == VGPU_OK)
        status = vgpu_worker_ipc_send(session->ipc, VGPU__CONTROL_METHOD__CONTROL_WORKER_CHANNEL,
                                      &message.base, fd, 0);
    if (status != VGPU_OK)
        vgpu_explain(error, "the worker of session %" PRIu64 " did not take it: %s",
                     session->number, vgpu_status_text(status));
    return status;
}

struct vgpu_host_session *vgpu_hand_off_liveness_socket(struct vgpu_sessions *sessions,
                                                        const struct vgpu_greeting *greeting,
                                                        int fd)
{
    struct vgpu_host_session *session = find(sessions, greeting);
    if (!session || session->liveness_socket || greeting->version != session->version)
        return NULL;
    /* If this fails the client is gone already, which is just what a liveness socket is there to
     * show. */
    vgpu_hand_off_proceed(fd);
    return session;
}
