#include "host/daemon/net/peer.h"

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
#include "host/daemon/net/greeter.h"
#include "host/daemon/session/audit.h"
#include "host/daemon/session/dialler.h"

enum phase {
    PHASE_NEW,
    PHASE_GREETING,
    PHASE_HANDSHAKE,
    PHASE_HELLO,
    PHASE_ADMITTED,
    PHASE_LIFELINE,
    PHASE_PARTING,
};

struct vgpu_peer {
    TAILQ_ENTRY(vgpu_peer) place; /* among the strangers, unless it has a session */
    struct vgpu_daemon *daemon;
    struct vgpu_host_session *session;
    enum phase phase;
    int64_t deadline;
    int fd;
    bool local;
    struct event *readable, *writable;
    SSL *tls;
    char address[VGPU_ADDRESS_TEXT_BYTES];
    struct vgpu_control_frame input;
};

static void join_strangers(struct vgpu_peer *peer)
{
    struct vgpu_daemon *daemon = peer->daemon;
    peer->session = NULL;
    peer->deadline = vgpu_now() + daemon->config->handshake_timeout * VGPU_SECOND;
    TAILQ_INSERT_TAIL(&daemon->strangers, peer, place);
    daemon->stranger_count++;
}

static void leave_strangers(struct vgpu_peer *peer)
{
    TAILQ_REMOVE(&peer->daemon->strangers, peer, place);
    peer->daemon->stranger_count--;
}

void vgpu_peer_destroy(struct vgpu_peer *peer)
{
    if (!peer->session)
        leave_strangers(peer);
    /* Before the close: epoll would go on watching a socket that a worker also holds. */
    if (peer->readable)
        event_free(peer->readable);
    if (peer->writable)
        event_free(peer->writable);
    SSL_free(peer->tls);
    vgpu_close(&peer->fd);
    free(peer);
}

static void drop(struct vgpu_peer *peer, enum vgpu_log_level level, const char *why)
{
    vgpu_log(level, "dropped a connection from %s: %s", peer->address, why);
    vgpu_peer_destroy(peer);
}

/* Closing with input unread would reset the connection, which can cost the peer our last words. */
static void part(struct vgpu_peer *peer)
{
    if (peer->session)
        join_strangers(peer);
    peer->phase = PHASE_PARTING;
    shutdown(peer->fd, SHUT_WR);
}

/* Reads on into the peer's input, up to `size` in all. */
static vgpu_status read_plain(struct vgpu_peer *peer, size_t size, int flags)
{
    ssize_t got = recv(peer->fd, peer->input.bytes + peer->input.size, size - peer->input.size,
                       MSG_DONTWAIT | flags);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return VGPU_TIMEOUT;
    if (got <= 0)
        return VGPU_CLOSED;
    if (!(flags & MSG_PEEK))
        peer->input.size += (size_t)got;
    return VGPU_OK;
}

/* Each step below handles one readiness of the socket, and may destroy the peer. Input that it
 * leaves in the socket brings the next step. */

static void step_new(struct vgpu_peer *peer)
{
    vgpu_status status = read_plain(peer, 1, MSG_PEEK);
    if (status == VGPU_TIMEOUT)
        return;
    if (status != VGPU_OK) {
        drop(peer, VGPU_LOG_TRACE, "it closed without a word");
    } else if (peer->input.bytes[0] == VGPU_GREETING_FIRST_BYTE) {
        peer->phase = PHASE_GREETING;
    } else if (peer->input.bytes[0] == SSL3_RT_HANDSHAKE) {
        peer->phase = PHASE_HANDSHAKE;
        vgpu_tcp_limit(peer->fd, peer->daemon->config->peer_timeout);
        peer->tls = vgpu_tls_create(peer->daemon->trust.tls, peer->fd);
        if (!peer->tls)
            drop(peer, VGPU_LOG_ERROR, "out of memory");
    } else {
        drop(peer, VGPU_LOG_INFO, "it is not a vgpu client");
    }
}

static void follow_greeting(struct vgpu_peer *peer, const struct vgpu_greeting *greeting)
{
    struct vgpu_error error;
    /* Not a channel's own connection, whose client may be slow to read, as in a debugger. */
    if (greeting->purpose == VGPU__PURPOSE__PURPOSE_PULSE)
        vgpu_tcp_limit(peer->fd, peer->daemon->config->peer_timeout);
    if (greeting->purpose == VGPU__PURPOSE__PURPOSE_PEER)
        vgpu_dialler_tune(peer->daemon, peer->fd);
    if (vgpu_greeter_pass(peer->daemon, greeting, peer->fd, peer->local, &error) != VGPU_OK)
        drop(peer, VGPU_LOG_INFO, error.text);
    else
        vgpu_peer_destroy(peer);
}

static void tie_lifeline(struct vgpu_peer *peer, const struct vgpu_greeting *greeting)
{
    struct vgpu_host_session *session =
        peer->local ? vgpu_greeter_tie(peer->daemon, greeting, peer->fd) : NULL;
    if (!session) {
        drop(peer, VGPU_LOG_TRACE, "it is the lifeline of no session here");
        return;
    }
    vgpu_peer_adopt(peer, session);
    peer->phase = PHASE_LIFELINE;
    session->lifeline = peer;
}

static void step_greeting(struct vgpu_peer *peer)
{
    vgpu_status status = read_plain(peer, VGPU_GREETING_BYTES, 0);
    if (status == VGPU_TIMEOUT || (status == VGPU_OK && peer->input.size < VGPU_GREETING_BYTES))
        return;
    struct vgpu_greeting greeting;
    if (status != VGPU_OK || vgpu_greeting_decode(peer->input.bytes, &greeting) != VGPU_OK)
        drop(peer, VGPU_LOG_INFO, "it is not a vgpu client");
    else if (greeting.purpose == VGPU__PURPOSE__PURPOSE_LIFELINE)
        tie_lifeline(peer, &greeting);
    else if (greeting.purpose == VGPU__PURPOSE__PURPOSE_PROBE &&
             vgpu_greeter_proceed(peer->fd) == VGPU_OK)
        peer->input.size = 0;
    else
        follow_greeting(peer, &greeting);
}

static vgpu_status receive_hello(struct vgpu_peer *peer, Vgpu__Hello **hello)
{
    struct vgpu_control_frame *input = &peer->input;
    struct vgpu_frame frame;
    VGPU_TRY(vgpu_tls_receive(peer->tls, input->bytes, VGPU_FRAME_HEADER_BYTES, &input->size, 0));
    VGPU_TRY(vgpu_control_decode(input->bytes, &frame));
    if (frame.method != VGPU__CONTROL_METHOD__CONTROL_HELLO)
        return VGPU_PROTOCOL;
    VGPU_TRY(vgpu_tls_receive(peer->tls, input->bytes, VGPU_FRAME_HEADER_BYTES + frame.message_size,
                              &input->size, 0));
    *hello = vgpu__hello__unpack(NULL, frame.message_size, input->bytes + VGPU_FRAME_HEADER_BYTES);
    input->size = 0;
    return *hello ? VGPU_OK : VGPU_PROTOCOL;
}

static void step_hello(struct vgpu_peer *peer)
{
    Vgpu__Hello *hello = NULL;
    vgpu_status status = receive_hello(peer, &hello);
    if (status == VGPU_OK)
        vgpu_admit(peer->daemon, peer, SSL_get0_peer_certificate(peer->tls), hello);
    else if (status == VGPU_PROTOCOL)
        drop(peer, VGPU_LOG_WARN, "its first frame is malformed or too large");
    else if (status != VGPU_TIMEOUT)
        drop(peer, VGPU_LOG_INFO, "it broke off before asking for a session");
    vgpu__hello__free_unpacked(hello, NULL);
}

static void step_handshake(struct vgpu_peer *peer)
{
    vgpu_status status = vgpu_tls_handshake(peer->tls, 0);
    if (status == VGPU_OK) {
        peer->phase = PHASE_HELLO;
    } else if (status == VGPU_TIMEOUT) {
        if (SSL_want_write(peer->tls))
            event_add(peer->writable, NULL);
    } else if (status == VGPU_DENIED) {
        long verdict = SSL_get_verify_result(peer->tls);
        bool is_unlisted = verdict == X509_V_ERR_CERT_CHAIN_TOO_LONG ||
                           verdict == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY;
        struct vgpu_error error;
        vgpu_explain(
            &error, "TLS with %s failed: %s%s", peer->address,
            verdict == X509_V_OK ? vgpu_openssl_reason() : X509_verify_cert_error_string(verdict),
            is_unlisted ? "; if it is a tenant's, add the CA that signed it to ca.crt" : "");
        vgpu_audit_refusal(peer->daemon, peer->address, NULL, VGPU_REFUSAL_TLS, error.text);
        part(peer);
    } else {
        drop(peer, VGPU_LOG_INFO, "it broke off the TLS handshake");
    }
}

/* Any byte that a farewell could not start with is out of turn. */
static void step_admitted(struct vgpu_peer *peer)
{
    struct vgpu_control_frame *input = &peer->input;
    vgpu_status status =
        vgpu_tls_receive(peer->tls, input->bytes, VGPU_FRAME_HEADER_BYTES, &input->size, 0);
    if (!vgpu_control_is_bare(input->bytes, input->size, VGPU__CONTROL_METHOD__CONTROL_FAREWELL))
        vgpu_session_end(peer->session, "the client broke the protocol");
    else if (status == VGPU_OK)
        vgpu_session_end(peer->session, VGPU_CLIENT_LEFT);
    else if (status != VGPU_TIMEOUT)
        vgpu_session_lose_control(peer->session);
}

static void step_lifeline(struct vgpu_peer *peer)
{
    peer->input.size = 0;
    if (read_plain(peer, 1, 0) != VGPU_TIMEOUT)
        vgpu_session_end(peer->session, VGPU_CLIENT_LEFT);
}

static void step_parting(struct vgpu_peer *peer)
{
    peer->input.size = 0;
    if (read_plain(peer, sizeof peer->input.bytes, 0) == VGPU_CLOSED)
        vgpu_peer_destroy(peer);
}

static void on_ready(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    static void (*const STEPS[])(struct vgpu_peer *) = {
        [PHASE_NEW] = step_new,
        [PHASE_GREETING] = step_greeting,
        [PHASE_HANDSHAKE] = step_handshake,
        [PHASE_HELLO] = step_hello,
        [PHASE_ADMITTED] = step_admitted,
        [PHASE_LIFELINE] = step_lifeline,
        [PHASE_PARTING] = step_parting,
    };
    struct vgpu_peer *peer = argument;
    STEPS[peer->phase](peer);
}

void vgpu_peer_accept(struct vgpu_daemon *daemon, int fd, const struct sockaddr *address,
                      socklen_t size)
{
    /* Refusing the newest instead would let silent connections shut real clients out. */
    if (daemon->stranger_count >= daemon->stranger_limit)
        drop(TAILQ_FIRST(&daemon->strangers), VGPU_LOG_INFO, "max_handshakes was reached");
    struct vgpu_peer *peer = calloc(1, sizeof *peer);
    if (!peer) {
        close(fd);
        return;
    }
    peer->daemon = daemon;
    peer->fd = fd;
    peer->local = address->sa_family == AF_UNIX;
    vgpu_address_format(address, size, peer->address);
    vgpu_tcp_tune(fd, daemon->config->peer_timeout);
    join_strangers(peer);
    peer->readable = event_new(daemon->events, fd, EV_READ | EV_PERSIST, on_ready, peer);
    peer->writable = event_new(daemon->events, fd, EV_WRITE, on_ready, peer);
    if (!peer->readable || !peer->writable || event_add(peer->readable, NULL) != 0)
        drop(peer, VGPU_LOG_ERROR, "out of memory");
}

void vgpu_peers_expire(struct vgpu_daemon *daemon, int64_t now)
{
    struct vgpu_peer *peer = TAILQ_FIRST(&daemon->strangers);
    for (struct vgpu_peer *next; peer && peer->deadline <= now; peer = next) {
        next = TAILQ_NEXT(peer, place);
        if (peer->phase == PHASE_PARTING || now == VGPU_NEVER)
            vgpu_peer_destroy(peer);
        else
            drop(peer, VGPU_LOG_INFO, "handshake_timeout passed");
    }
}

const char *vgpu_peer_address(const struct vgpu_peer *peer)
{
    return peer->address;
}

void vgpu_peer_adopt(struct vgpu_peer *peer, struct vgpu_host_session *session)
{
    leave_strangers(peer);
    peer->session = session;
    peer->phase = PHASE_ADMITTED;
}

vgpu_status vgpu_peer_send(struct vgpu_peer *peer, uint16_t method, const ProtobufCMessage *message)
{
    struct vgpu_control_frame frame;
    VGPU_TRY(vgpu_control_encode(method, message, &frame));
    vgpu_status status = vgpu_tls_send(peer->tls, frame.bytes, frame.size, 0);
    explicit_bzero(frame.bytes, frame.size); /* it may hold a session's key */
    return status;
}

void vgpu_peer_part_with(struct vgpu_peer *peer, uint16_t method, const ProtobufCMessage *message)
{
    if (vgpu_peer_send(peer, method, message) == VGPU_OK)
        part(peer);
    else
        vgpu_peer_destroy(peer);
}

void vgpu_peer_dismiss(struct vgpu_peer *peer, Vgpu__Refusal__Reason reason, const char *text)
{
    Vgpu__Refusal refusal = VGPU__REFUSAL__INIT;
    refusal.reason = reason;
    refusal.text = (char *)text;
    vgpu_peer_part_with(peer, VGPU__CONTROL_METHOD__CONTROL_REFUSAL, &refusal.base);
}

void vgpu_peer_refuse(struct vgpu_peer *peer, Vgpu__Refusal__Reason reason, const char *text)
{
    vgpu_audit_refusal(peer->daemon, peer->address, SSL_get0_peer_certificate(peer->tls),
                       (enum vgpu_refusal_kind)reason, text);
    vgpu_peer_dismiss(peer, reason, text);
}
