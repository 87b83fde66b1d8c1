#include "host/daemon/net/connection.h"

#include <errno.h>
#include <openssl/ssl.h>
#include <string.h>
#include <unistd.h>

#include "auth/openssl.h"
#include "auth/tls.h"
#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "codec/wire/frame.h"
#include "host/daemon/net/admission.h"
#include "host/daemon/net/connection_private.h"
#include "host/daemon/net/hand_off.h"
#include "host/daemon/session/dialer.h"

static void join_pending(struct vgpu_client_connection *connection)
{
    struct vgpu_client_connections *connections = connection->all;
    connection->session = NULL;
    connection->deadline =
        vgpu_now() + connections->machine->config->handshake_timeout * VGPU_SECOND;
    TAILQ_INSERT_TAIL(&connections->pending, connection, place);
    connections->pending_count++;
}

static void leave_pending(struct vgpu_client_connection *connection)
{
    TAILQ_REMOVE(&connection->all->pending, connection, place);
    connection->all->pending_count--;
}

static void adopt(struct vgpu_client_connection *connection, struct vgpu_host_session *session)
{
    leave_pending(connection);
    connection->session = session;
    connection->phase = PHASE_ADMITTED;
}

void vgpu_client_connection_enqueue(struct vgpu_client_connection *connection,
                                    struct vgpu_waiter *waiter)
{
    leave_pending(connection);
    connection->waiter = waiter;
    connection->phase = PHASE_QUEUED;
    waiter->connection = connection;
}

void vgpu_client_connection_dequeue(struct vgpu_client_connection *connection, bool was_served)
{
    vgpu__hello__free_unpacked(connection->waiter->hello, NULL);
    vgpu_queue_remove(&connection->all->queue, connection->waiter, was_served);
    connection->waiter = NULL;
    join_pending(connection);
}

void vgpu_client_connection_destroy(struct vgpu_client_connection *connection)
{
    if (connection->waiter)
        vgpu_client_connection_dequeue(connection, false);
    if (!connection->session)
        leave_pending(connection);
    /* Before the close: epoll would go on watching a socket that a worker also holds. */
    if (connection->readable)
        event_free(connection->readable);
    if (connection->writable)
        event_free(connection->writable);
    SSL_free(connection->tls);
    sk_X509_pop_free(connection->certificates, X509_free);
    vgpu_close(&connection->fd);
    free(connection);
}

static void drop(struct vgpu_client_connection *connection, enum vgpu_log_level level,
                 const char *why)
{
    vgpu_log(level, "dropped a connection from %s: %s", connection->address, why);
    vgpu_client_connection_destroy(connection);
}

/* Closing with input unread would reset the connection, and the client could lose our last message.
 */
static void begin_closing(struct vgpu_client_connection *connection)
{
    if (connection->session)
        join_pending(connection);
    connection->phase = PHASE_CLOSING;
    shutdown(connection->fd, SHUT_WR);
}

/* Reads on into the connection's input, up to `size` in all. */
static vgpu_status read_plain(struct vgpu_client_connection *connection, size_t size, int flags)
{
    ssize_t got = recv(connection->fd, connection->input.bytes + connection->input.size,
                       size - connection->input.size, MSG_DONTWAIT | flags);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return VGPU_TIMEOUT;
    if (got <= 0)
        return VGPU_CLOSED;
    if (!(flags & MSG_PEEK))
        connection->input.size += (size_t)got;
    return VGPU_OK;
}

/* The same for a control connection, but it is VGPU_TIMEOUT until it has them all. */
static vgpu_status read_control(struct vgpu_client_connection *connection, size_t size)
{
    struct vgpu_control_frame *input = &connection->input;
    if (connection->tls)
        return vgpu_tls_receive(connection->tls, input->bytes, size, &input->size, 0);
    while (input->size < size)
        VGPU_TRY(read_plain(connection, size, 0));
    return VGPU_OK;
}

/* Each step below handles one readiness of the socket, and may destroy the connection. Input that
 * it leaves in the socket brings the next step. */

static void step_new(struct vgpu_client_connection *connection)
{
    vgpu_status status = read_plain(connection, 1, MSG_PEEK);
    if (status == VGPU_TIMEOUT)
        return;
    if (status != VGPU_OK) {
        drop(connection, VGPU_LOG_TRACE, "it closed without sending anything");
    } else if (connection->input.bytes[0] == VGPU_GREETING_FIRST_BYTE) {
        connection->phase = PHASE_GREETING;
    } else if (connection->input.bytes[0] == SSL3_RT_HANDSHAKE) {
        connection->phase = PHASE_HANDSHAKE;
        connection->tls = vgpu_tls_create(connection->all->trust->tls, connection->fd);
        if (!connection->tls)
            drop(connection, VGPU_LOG_ERROR, "out of memory");
    } else {
        drop(connection, VGPU_LOG_INFO, "it is not a vgpu client");
    }
}

static void follow_greeting(struct vgpu_client_connection *connection,
                            const struct vgpu_greeting *greeting)
{
    struct vgpu_error error;
    if (greeting->purpose == VGPU__PURPOSE__PURPOSE_HOST_LINK)
        vgpu_link_dialer_tune(connection->all->machine->config, connection->fd);
    if (vgpu_hand_off_pass(connection->all->sessions, greeting, connection->fd, connection->local,
                           &error) != VGPU_OK)
        drop(connection, VGPU_LOG_INFO, error.text);
    else
        vgpu_client_connection_destroy(connection);
}

static void take_liveness_socket(struct vgpu_client_connection *connection,
                                 const struct vgpu_greeting *greeting)
{
    struct vgpu_host_session *session =
        connection->local
            ? vgpu_hand_off_liveness_socket(connection->all->sessions, greeting, connection->fd)
            : NULL;
    if (!session) {
        drop(connection, VGPU_LOG_TRACE, "it is the liveness socket of no session here");
        return;
    }
    adopt(connection, session);
    connection->phase = PHASE_LIVENESS_SOCKET;
    session->liveness_socket = connection;
}

static void step_greeting(struct vgpu_client_connection *connection)
{
    vgpu_status status = read_plain(connection, VGPU_GREETING_BYTES, 0);
    if (status == VGPU_TIMEOUT ||
        (status == VGPU_OK && connection->input.size < VGPU_GREETING_BYTES))
        return;
    struct vgpu_greeting greeting;
    if (status != VGPU_OK || vgpu_greeting_decode(connection->input.bytes, &greeting) != VGPU_OK)
        drop(connection, VGPU_LOG_INFO, "it is not a vgpu client");
    else if (greeting.purpose == VGPU__PURPOSE__PURPOSE_LIVENESS_SOCKET)
        take_liveness_socket(connection, &greeting);
    else if (greeting.purpose == VGPU__PURPOSE__PURPOSE_PROBE &&
             vgpu_hand_off_proceed(connection->fd) == VGPU_OK)
        connection->input.size = 0;
    else
        follow_greeting(connection, &greeting);
}

static vgpu_status receive_hello(struct vgpu_client_connection *connection, Vgpu__Hello **hello)
{
    struct vgpu_control_frame *input = &connection->input;
    struct vgpu_frame frame;
    VGPU_TRY(read_control(connection, VGPU_FRAME_HEADER_BYTES));
    VGPU_TRY(vgpu_control_decode(input->bytes, &frame));
    if (frame.method != VGPU__CONTROL_METHOD__CONTROL_HELLO)
        return VGPU_PROTOCOL;
    VGPU_TRY(read_control(connection, VGPU_FRAME_HEADER_BYTES + frame.message_size));
    *hello = vgpu__hello__unpack(NULL, frame.message_size, input->bytes + VGPU_FRAME_HEADER_BYTES);
    input->size = 0;
    return *hello ? VGPU_OK : VGPU_PROTOCOL;
}

static void step_hello(struct vgpu_client_connection *connection)
{
    Vgpu__Hello *hello = NULL;
    vgpu_status status = receive_hello(connection, &hello);
    if (status == VGPU_OK)
        vgpu_admit(connection->all, connection, hello);
    else if (status == VGPU_PROTOCOL)
        drop(connection, VGPU_LOG_WARN, "its first frame is malformed or too large");
    else if (status != VGPU_TIMEOUT)
        drop(connection, VGPU_LOG_INFO, "it broke off before asking for a session");
}

static void step_queued(struct vgpu_client_connection *connection)
{
    drop(connection, VGPU_LOG_INFO, "it left the queue");
}

static void step_handshake(struct vgpu_client_connection *connection)
{
    vgpu_status status = vgpu_tls_handshake(connection->tls, 0);
    if (status == VGPU_OK) {
        connection->phase = PHASE_HELLO;
    } else if (status == VGPU_TIMEOUT) {
        if (SSL_want_write(connection->tls))
            event_add(connection->writable, NULL);
    } else if (status == VGPU_DENIED) {
        long verdict = SSL_get_verify_result(connection->tls);
        bool is_unlisted = verdict == X509_V_ERR_CERT_CHAIN_TOO_LONG ||
                           verdict == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY;
        struct vgpu_error error;
        vgpu_explain(
            &error, "TLS with %s failed: %s%s", connection->address,
            verdict == X509_V_OK ? vgpu_openssl_reason() : X509_verify_cert_error_string(verdict),
            is_unlisted ? "; if it is a tenant's, add the CA that signed it to ca.crt" : "");
        vgpu_refusal_record(&connection->all->refusals, connection->address, NULL, VGPU_REFUSAL_TLS,
                            error.text);
        begin_closing(connection);
    } else {
        drop(connection, VGPU_LOG_INFO, "it broke off the TLS handshake");
    }
}

/* Any byte that a farewell could not start with breaks the protocol. */
static void step_admitted(struct vgpu_client_connection *connection)
{
    struct vgpu_control_frame *input = &connection->input;
    vgpu_status status = read_control(connection, VGPU_FRAME_HEADER_BYTES);
    if (!vgpu_control_is_bare(input->bytes, input->size, VGPU__CONTROL_METHOD__CONTROL_FAREWELL))
        vgpu_session_end(connection->session, "the client broke the protocol");
    else if (status == VGPU_OK)
        vgpu_session_end(connection->session, VGPU_CLIENT_LEFT);
    else if (status != VGPU_TIMEOUT)
        vgpu_session_lose_control(connection->session);
}

static void step_liveness_socket(struct vgpu_client_connection *connection)
{
    connection->input.size = 0;
    if (read_plain(connection, 1, 0) != VGPU_TIMEOUT)
        vgpu_session_end(connection->session, VGPU_CLIENT_LEFT);
}

static void step_closing(struct vgpu_client_connection *connection)
{
    connection->input.size = 0;
    if (read_plain(connection, sizeof connection->input.bytes, 0) == VGPU_CLOSED)
        vgpu_client_connection_destroy(connection);
}

static void on_ready(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    static void (*const STEPS[])(struct vgpu_client_connection *) = {
        [PHASE_NEW] = step_new,
        [PHASE_GREETING] = step_greeting,
        [PHASE_HANDSHAKE] = step_handshake,
        [PHASE_HELLO] = step_hello,
        [PHASE_QUEUED] = step_queued,
        [PHASE_ADMITTED] = step_admitted,
        [PHASE_LIVENESS_SOCKET] = step_liveness_socket,
        [PHASE_CLOSING] = step_closing,
    };
    struct vgpu_client_connection *connection = argument;
    STEPS[connection->phase](connection);
}

bool vgpu_client_connection_watch(struct vgpu_client_connection *connection)
{
    struct event_base *events = connection->all->machine->events;
    connection->readable =
        event_new(events, connection->fd, EV_READ | EV_PERSIST, on_ready, connection);
    connection->writable = event_new(events, connection->fd, EV_WRITE, on_ready, connection);
    return connection->readable && connection->writable &&
           event_add(connection->readable, NULL) == 0;
}

void vgpu_client_connection_accept(struct vgpu_client_connections *connections, int fd,
                                   const struct sockaddr *address, socklen_t size)
{
    /* Refusing the newest instead would let silent connections shut real clients out. */
    if (connections->pending_count >= connections->pending_limit)
        drop(TAILQ_FIRST(&connections->pending), VGPU_LOG_INFO, "max_handshakes was reached");
    struct vgpu_client_connection *connection = calloc(1, sizeof *connection);
    if (!connection) {
        close(fd);
        return;
    }
    connection->all = connections;
    connection->fd = fd;
    connection->local = address->sa_family == AF_UNIX;
    vgpu_address_format(address, size, connection->address);
    vgpu_tcp_tune(fd, connections->machine->config->peer_timeout);
    vgpu_tcp_limit(fd, connections->machine->config->peer_timeout); /* a worker may lift it */
    join_pending(connection);
    if (!vgpu_client_connection_watch(connection))
        drop(connection, VGPU_LOG_ERROR, "out of memory");
}

void vgpu_client_connections_expire(struct vgpu_client_connections *connections, int64_t now)
{
    for (struct vgpu_waiter *waiter = TAILQ_FIRST(&connections->queue.waiters), *next;
         now == VGPU_NEVER && waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, place);
        vgpu_client_connection_dequeue(waiter->connection, false);
    }
    struct vgpu_client_connection *connection = TAILQ_FIRST(&connections->pending);
    for (struct vgpu_client_connection *next; connection && connection->deadline <= now;
         connection = next) {
        next = TAILQ_NEXT(connection, place);
        if (connection->phase == PHASE_CLOSING || now == VGPU_NEVER)
            vgpu_client_connection_destroy(connection);
        else
            drop(connection, VGPU_LOG_INFO, "handshake_timeout passed");
    }
}

const char *vgpu_client_connection_address(const struct vgpu_client_connection *connection)
{
    return connection->address;
}

static X509 *certificate_of(const struct vgpu_client_connection *connection)
{
    return connection->tls ? SSL_get0_peer_certificate(connection->tls)
                           : sk_X509_value(connection->certificates, 0);
}

const X509 *vgpu_client_connection_certificate(const struct vgpu_client_connection *connection)
{
    return certificate_of(connection);
}

vgpu_status vgpu_client_connection_check_trust(const struct vgpu_client_connection *connection,
                                               struct vgpu_error *error)
{
    return vgpu_credentials_check_client(connection->all->trust->tls, certificate_of(connection),
                                         connection->tls ? SSL_get_peer_cert_chain(connection->tls)
                                                         : connection->certificates,
                                         error);
}

vgpu_status vgpu_client_connection_send(struct vgpu_client_connection *connection, uint16_t method,
                                        const ProtobufCMessage *message)
{
    struct vgpu_control_frame frame;
    VGPU_TRY(vgpu_control_encode(method, message, &frame));
    vgpu_status status = connection->tls
                             ? vgpu_tls_send(connection->tls, frame.bytes, frame.size, 0)
                             : vgpu_socket_send(connection->fd, frame.bytes, frame.size, 0);
    explicit_bzero(frame.bytes, frame.size); /* it may hold a session's key */
    return status;
}

void vgpu_client_connection_close_with(struct vgpu_client_connection *connection, uint16_t method,
                                       const ProtobufCMessage *message)
{
    if (vgpu_client_connection_send(connection, method, message) == VGPU_OK)
        begin_closing(connection);
    else
        vgpu_client_connection_destroy(connection);
}

void vgpu_client_connection_dismiss(struct vgpu_client_connection *connection,
                                    Vgpu__Refusal__Reason reason, const char *text)
{
    Vgpu__Refusal refusal = VGPU__REFUSAL__INIT;
    refusal.reason = reason;
    refusal.text = (char *)text;
    vgpu_client_connection_close_with(connection, VGPU__CONTROL_METHOD__CONTROL_REFUSAL,
                                      &refusal.base);
}

void vgpu_client_connection_refuse(struct vgpu_client_connection *connection,
                                   Vgpu__Refusal__Reason reason, const char *text)
{
    vgpu_refusal_record(&connection->all->refusals, connection->address, certificate_of(connection),
                        (enum vgpu_refusal_kind)reason, text);
    vgpu_client_connection_dismiss(connection, reason, text);
}

const struct vgpu_client_connection_ops vgpu_client_connection_ops = {
    .adopt = adopt,
    .send = vgpu_client_connection_send,
    .dismiss = vgpu_client_connection_dismiss,
    .refuse = vgpu_client_connection_refuse,
    .destroy = vgpu_client_connection_destroy,
};

void vgpu_client_connections_init(struct vgpu_client_connections *connections,
                                  struct vgpu_sessions *sessions, const struct vgpu_trust *trust,
                                  unsigned pending_limit, unsigned queue_limit)
{
    *connections = (struct vgpu_client_connections){.machine = sessions->tenants->machine,
                                                    .trust = trust,
                                                    .sessions = sessions,
                                                    .pending_limit = pending_limit};
    TAILQ_INIT(&connections->pending);
    vgpu_queue_init(&connections->queue, queue_limit);
}
