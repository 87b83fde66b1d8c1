#include "tests/e2e/harness/wire.h"

#include <arpa/inet.h>
#include <errno.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <unistd.h>

#include "auth/credentials.h"
#include "codec/base/address.h"
#include "codec/base/socket.h"
#include "codec/wire/greeting.h"

#define DEADLINE (vgpu_now() + PATIENCE)

static void release_fd(void *fd)
{
    vgpu_close(fd);
    free(fd);
}

static int keep_fd(int fd)
{
    cr_assert(fd >= 0, "%s", strerror(errno));
    return *(int *)keep(malloc(sizeof fd), release_fd) = fd;
}

int wire_connect(const char *address)
{
    struct vgpu_endpoint endpoint;
    struct sockaddr_in peer = {.sin_family = AF_INET};
    cr_assert(vgpu_endpoint_parse(address, &endpoint));
    cr_assert(inet_pton(AF_INET, endpoint.name, &peer.sin_addr));
    peer.sin_port = htons((uint16_t)strtoul(endpoint.port, NULL, 10));
    return keep_fd(vgpu_connect((struct sockaddr *)&peer, sizeof peer, DEADLINE));
}

void wire_send(int fd, const void *bytes, size_t size)
{
    cr_assert_neq(vgpu_socket_send(fd, bytes, size, DEADLINE), VGPU_TIMEOUT);
}

bool wire_is_open(int fd)
{
    char bytes[4096];
    ssize_t got;
    while ((got = recv(fd, bytes, sizeof bytes, MSG_DONTWAIT)) > 0)
        continue;
    return got < 0 && errno == EAGAIN;
}

void wire_await_close(int fd)
{
    ASSERT_EVENTUALLY(!wire_is_open(fd));
}

int wire_listen(int backlog, const char **address)
{
    int fd = keep_fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    struct sockaddr_in bound = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    cr_assert(bind(fd, (struct sockaddr *)&bound, sizeof bound) == 0);
    cr_assert(getsockname(fd, (struct sockaddr *)&bound, &(socklen_t){sizeof bound}) == 0);
    cr_assert(backlog < 0 || listen(fd, backlog) == 0);
    *address = text("127.0.0.1:%d", ntohs(bound.sin_port));
    return fd;
}

int wire_accept(int listener)
{
    cr_assert_eq(vgpu_socket_wait(listener, POLLIN, DEADLINE), VGPU_OK);
    return keep_fd(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
}

static void release_tls(void *tls)
{
    SSL_free(tls);
}

/* Takes over `credentials`. */
static SSL *shake_hands(struct vgpu_credentials *credentials, enum vgpu_tls_role role, int fd)
{
    SSL_CTX *context;
    cr_assert_eq(vgpu_credentials_context(credentials, role, &context, NULL), VGPU_OK);
    SSL *tls = keep(vgpu_tls_create(context, fd), release_tls);
    SSL_CTX_free(context);
    vgpu_credentials_fini(credentials);
    cr_assert_eq(vgpu_tls_handshake(tls, DEADLINE), VGPU_OK);
    return tls;
}

SSL *wire_log_in(const struct host *host, int fd)
{
    struct vgpu_credentials credentials;
    cr_assert_eq(vgpu_credentials_load(&credentials, host->credentials, NULL), VGPU_OK);
    return shake_hands(&credentials, VGPU_TLS_CLIENT, fd);
}

SSL *wire_pose_as(const struct host *host, int fd)
{
    struct vgpu_credentials credentials;
    cr_assert_eq(vgpu_credentials_load_parts(&credentials, text("%s/host.key", host->folder),
                                             text("%s/host.crt", host->folder),
                                             text("%s/ca.crt", host->folder), NULL),
                 VGPU_OK);
    return shake_hands(&credentials, VGPU_TLS_SERVER, fd);
}

void wire_send_message(SSL *tls, uint16_t method, const ProtobufCMessage *message)
{
    struct vgpu_control_frame frame;
    cr_assert_eq(vgpu_control_encode(method, message, &frame), VGPU_OK);
    cr_assert_eq(vgpu_tls_send(tls, frame.bytes, frame.size, DEADLINE), VGPU_OK);
}

static void release_message(void *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}

void *wire_receive_message(SSL *tls, uint16_t method, const ProtobufCMessageDescriptor *type)
{
    uint8_t header[VGPU_FRAME_HEADER_BYTES], body[VGPU_CONTROL_MESSAGE_MAX];
    struct vgpu_frame frame;
    cr_assert_eq(vgpu_tls_receive(tls, header, sizeof header, &(size_t){0}, DEADLINE), VGPU_OK);
    cr_assert_eq(vgpu_control_decode(header, &frame), VGPU_OK);
    cr_assert_eq(frame.method, method);
    cr_assert_eq(vgpu_tls_receive(tls, body, frame.message_size, &(size_t){0}, DEADLINE), VGPU_OK);
    return keep(protobuf_c_message_unpack(type, NULL, frame.message_size, body), release_message);
}

void wire_say_hello(SSL *tls, uint32_t oldest, uint32_t newest, const char *program)
{
    Vgpu__Hello hello = VGPU__HELLO__INIT;
    hello.oldest_version = oldest;
    hello.newest_version = newest;
    hello.program = (char *)program;
    wire_send_message(tls, VGPU__CONTROL_METHOD__CONTROL_HELLO, &hello.base);
}

void wire_say_farewell(SSL *tls)
{
    struct vgpu_control_frame frame;
    cr_assert_eq(vgpu_control_encode(VGPU__CONTROL_METHOD__CONTROL_FAREWELL, NULL, &frame),
                 VGPU_OK);
    (void)!vgpu_tls_send(tls, frame.bytes, frame.size, DEADLINE);
}

Vgpu__Welcome *wire_open_session(SSL *tls, const char *program)
{
    wire_say_hello(tls, VGPU_PROTOCOL_OLDEST, VGPU_PROTOCOL_NEWEST, program);
    return wire_receive_message(tls, VGPU__CONTROL_METHOD__CONTROL_WELCOME,
                                &vgpu__welcome__descriptor);
}

void wire_greet(int fd, const Vgpu__Welcome *welcome, Vgpu__Transport transport)
{
    struct vgpu_greeting greeting = {.version = welcome->version, .transport = transport};
    cr_assert_eq(welcome->session_id.len, sizeof greeting.session_id);
    memcpy(greeting.session_id, welcome->session_id.data, sizeof greeting.session_id);
    uint8_t bytes[VGPU_GREETING_BYTES];
    vgpu_greeting_encode(&greeting, bytes);
    wire_send(fd, bytes, sizeof bytes);
}

const char *wire_get(const struct host *host, const char *path)
{
    return wire_get_from(json_text(host_ask(host, "status"), "metrics"), path);
}

const char *wire_get_from(const char *address, const char *path)
{
    enum {
        ANSWER_BYTES = 1 << 20
    };
    int fd = wire_connect(address);
    const char *request = text("GET %s HTTP/1.0\r\n\r\n", path);
    char *answer = keep(calloc(1, ANSWER_BYTES), free);
    int64_t deadline = vgpu_now() + PATIENCE;
    cr_assert_eq(vgpu_socket_send(fd, request, strlen(request), deadline), VGPU_OK);
    for (size_t size = 0, more; (more = ANSWER_BYTES - 1 - size); size += more) {
        if (vgpu_socket_receive_fds(fd, answer + size, &more, NULL, 0, deadline) != VGPU_OK)
            break;
    }
    return answer;
}
