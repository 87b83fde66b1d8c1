#include "host/worker/process/heartbeat.h"

#include <openssl/ssl.h>
#include <stdio.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "codec/wire/frame.h"

/* The delay sizes windows, which are bounded anyway. */
#define LONGEST_DELAY (10 * VGPU_SECOND)

vgpu_status vgpu_heartbeats_follow(struct vgpu_heartbeats *heartbeats,
                                   struct vgpu_transport *transport)
{
    heartbeats->liveness_socket = transport->liveness_socket;
    heartbeats->transport = transport->stream ? transport : NULL;
    return transport->stream ? vgpu_resumable_enable(transport->stream) : VGPU_OK;
}

void vgpu_heartbeats_poll(const struct vgpu_heartbeats *heartbeats,
                          struct pollfd fds[VGPU_HEARTBEATS_POLL_COUNT])
{
    for (size_t i = 0; i < VGPU_HEARTBEATS_POLL_COUNT; i++)
        fds[i] = (struct pollfd){.fd = -1};
    fds[0] = heartbeats->connection.tls
                 ? (struct pollfd){heartbeats->connection.fd, POLLIN, 0}
                 : (struct pollfd){heartbeats->liveness_socket, POLLRDHUP, 0};
    if (heartbeats->transport)
        vgpu_streams_poll(heartbeats->transport, fds + 1);
}

static void lose_connection(struct vgpu_heartbeats *heartbeats)
{
    vgpu_incoming_close(&heartbeats->connection);
    heartbeats->has_lost_connection = true;
}

static struct vgpu_heartbeat make_heartbeat(const struct vgpu_heartbeats *heartbeats,
                                            uint32_t flags)
{
    struct vgpu_heartbeat heartbeat =
        vgpu_streams_heartbeat(heartbeats->transport, heartbeats->delay);
    heartbeat.flags |= flags | (heartbeats->is_leaving ? VGPU_HEARTBEAT_LEAVING : 0);
    return heartbeat;
}

/* `question` is null if there was none. Only a client that asks and never reads can fill the
 * socket. */
static bool send_heartbeat(const struct vgpu_heartbeats *heartbeats,
                           const struct vgpu_incoming *connection,
                           const struct vgpu_heartbeat *question)
{
    struct vgpu_heartbeat heartbeat = make_heartbeat(heartbeats, 0);
    if (question) {
        heartbeat.flags |= VGPU_HEARTBEAT_ANSWERS;
        heartbeat.stamp = question->stamp;
    }
    return vgpu_tls_send(connection->tls, &heartbeat, sizeof heartbeat, 0) == VGPU_OK;
}

static void answer(struct vgpu_heartbeats *heartbeats, const struct vgpu_heartbeat *question)
{
    if (heartbeats->connection.tls &&
        !send_heartbeat(heartbeats, &heartbeats->connection, question))
        lose_connection(heartbeats);
}

static void send_notice(struct vgpu_heartbeats *heartbeats)
{
    SSL *tls = heartbeats->connection.tls;
    if (!tls || !*heartbeats->notice.text)
        return;
    struct vgpu_heartbeat heartbeat = make_heartbeat(heartbeats, VGPU_HEARTBEAT_NOTICE);
    if (vgpu_tls_send(tls, &heartbeat, sizeof heartbeat, 0) != VGPU_OK ||
        vgpu_tls_send(tls, &heartbeats->notice, sizeof heartbeats->notice, 0) != VGPU_OK)
        lose_connection(heartbeats);
}

static vgpu_status take_heartbeat(struct vgpu_heartbeats *heartbeats)
{
    struct vgpu_heartbeat heartbeat = heartbeats->connection.heartbeat;
    heartbeats->connection.heartbeat_size = 0;
    heartbeats->is_leaving |= (heartbeat.flags & VGPU_HEARTBEAT_LEAVING) != 0;
    heartbeats->delay = VGPU_MIN(heartbeat.delay * VGPU_MICROSECOND, LONGEST_DELAY);
    if (heartbeat.flags & VGPU_HEARTBEAT_ASKS)
        answer(heartbeats, &heartbeat);
    return vgpu_streams_take_heartbeat(heartbeats->transport, &heartbeat, heartbeats->delay);
}

/* One record at a time, so that a flood can't keep the main thread from its IPC socket. */
static vgpu_status receive(struct vgpu_heartbeats *heartbeats)
{
    struct vgpu_incoming *connection = &heartbeats->connection;
    do {
        vgpu_status status =
            vgpu_tls_receive(connection->tls, &connection->heartbeat, sizeof connection->heartbeat,
                             &connection->heartbeat_size, 0);
        if (status == VGPU_OK)
            VGPU_TRY(take_heartbeat(heartbeats));
        else if (status != VGPU_TIMEOUT)
            lose_connection(heartbeats);
    } while (connection->tls && SSL_pending(connection->tls));
    return VGPU_OK;
}

static vgpu_status report(struct vgpu_heartbeats *heartbeats)
{
    bool is_suspended =
        heartbeats->has_lost_connection || !vgpu_resumable_is_up(heartbeats->transport->stream);
    if (is_suspended && heartbeats->is_leaving)
        return VGPU_CLOSED;
    if (is_suspended == heartbeats->is_suspended)
        return VGPU_OK;
    heartbeats->is_suspended = is_suspended;
    Vgpu__WorkerConnected news = VGPU__WORKER_CONNECTED__INIT;
    news.is_up = !is_suspended;
    return vgpu_worker_ipc_send(VGPU_WORKER_IPC_FD, VGPU__CONTROL_METHOD__CONTROL_WORKER_CONNECTED,
                                &news.base, -1, VGPU_NEVER);
}

vgpu_status vgpu_heartbeats_serve(struct vgpu_heartbeats *heartbeats,
                                  const struct pollfd fds[VGPU_HEARTBEATS_POLL_COUNT])
{
    if (!heartbeats->transport)
        return fds[0].revents ? VGPU_CLOSED : VGPU_OK;
    if (fds[0].revents)
        VGPU_TRY(receive(heartbeats));
    if (vgpu_streams_handle(heartbeats->transport, fds + 1))
        answer(heartbeats, NULL);
    return report(heartbeats);
}

vgpu_status vgpu_heartbeats_tell(struct vgpu_heartbeats *heartbeats,
                                 const Vgpu__WorkerNotice *notice)
{
    struct vgpu_notice *own = &heartbeats->notice;
    *own = (struct vgpu_notice){.id = notice->id};
    snprintf(own->text, sizeof own->text, "%s", notice->text);
    if (heartbeats->transport) {
        send_notice(heartbeats);
        return report(heartbeats);
    }
    if (vgpu_socket_send(heartbeats->liveness_socket, own, sizeof *own, 0) != VGPU_OK)
        vgpu_log(VGPU_LOG_INFO, "its client did not take the operator's notice");
    return VGPU_OK;
}

/* The answer says where the client must go on, so nothing more may be received once it is made. */
static vgpu_status resume(struct vgpu_heartbeats *heartbeats, struct vgpu_incoming *connection)
{
    uint32_t number = connection->heartbeat.stream;
    struct vgpu_resumable *stream = vgpu_streams_find(heartbeats->transport, number);
    vgpu_status status = VGPU_OK;
    if (stream)
        vgpu_resumable_suspend(stream);
    if (stream && send_heartbeat(heartbeats, connection, &connection->heartbeat)) {
        status = vgpu_resumable_resume(stream, connection->fd,
                                       connection->heartbeat.streams[number].received);
        connection->fd = -1;
    }
    vgpu_incoming_close(connection);
    return status == VGPU_PROTOCOL ? status : VGPU_OK;
}

/* The client uses a stripe as soon as it is answered, so the answer waits until nothing can fail.
 * By then its TLS session is the stream's, so the answer is in the clear. */
static void open_stripe(struct vgpu_heartbeats *heartbeats, struct vgpu_incoming *connection)
{
    uint8_t proceed[VGPU_FRAME_HEADER_BYTES];
    vgpu_frame_encode(&(struct vgpu_frame){.method = VGPU__CONTROL_METHOD__CONTROL_PROCEED},
                      proceed);
    uint32_t number = connection->heartbeat.stream;
    if (vgpu_stripes_open(heartbeats->transport->stripes, number, VGPU_SIDE_WORKER, connection->fd,
                          connection->tls) == VGPU_OK &&
        vgpu_socket_send(connection->fd, proceed, sizeof proceed, 0) != VGPU_OK)
        vgpu_resumable_suspend(vgpu_streams_find(heartbeats->transport, number));
}

/* A client may be slow to read, as in a debugger. But until the heartbeat connection is there, only
 * the streams' limits can show that the client is lost. */
static void lift_limits(const struct vgpu_heartbeats *heartbeats)
{
    for (unsigned number = 0; heartbeats->connection.tls && number < VGPU_STREAM_MAX; number++) {
        const struct vgpu_resumable *stream = vgpu_streams_find(heartbeats->transport, number);
        if (stream)
            vgpu_resumable_lift_limit(stream);
    }
}

vgpu_status vgpu_heartbeats_take(struct vgpu_heartbeats *heartbeats,
                                 struct vgpu_incoming *connection)
{
    uint32_t number = connection->heartbeat.stream;
    if (!heartbeats->transport || number >= VGPU_STREAM_MAX ||
        connection->heartbeat.attempt <= heartbeats->attempts[number]) {
        vgpu_incoming_close(connection);
        return VGPU_OK;
    }
    heartbeats->attempts[number] = connection->heartbeat.attempt;
    if (connection->purpose == VGPU__PURPOSE__PURPOSE_RESUME) {
        VGPU_TRY(resume(heartbeats, connection));
    } else if (connection->purpose == VGPU__PURPOSE__PURPOSE_STRIPE) {
        open_stripe(heartbeats, connection);
    } else {
        vgpu_incoming_close(&heartbeats->connection);
        heartbeats->connection = *connection;
        heartbeats->has_lost_connection = false;
        VGPU_TRY(take_heartbeat(heartbeats));
        send_notice(heartbeats);
    }
    lift_limits(heartbeats);
    return report(heartbeats);
}
