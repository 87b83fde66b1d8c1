#include "auth/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>

#include "auth/openssl.h"
#include "codec/base/socket.h"

/* Both hash with SHA-256, as a session's key requires. The first is the faster with AES-NI. */
static const char CIPHERS[] = "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256";

/* OpenSSL's own socket BIO calls write(), which raises SIGPIPE. */
static BIO_METHOD *quiet_socket;

static int socket_of(BIO *bio)
{
    return (int)(intptr_t)BIO_get_data(bio);
}

static int socket_write(BIO *bio, const char *bytes, int size)
{
    BIO_clear_retry_flags(bio);
    ssize_t sent = send(socket_of(bio), bytes, (size_t)size, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && (errno == EAGAIN || errno == EINTR))
        BIO_set_retry_write(bio);
    return (int)sent;
}

static int socket_read(BIO *bio, char *bytes, int size)
{
    BIO_clear_retry_flags(bio);
    ssize_t got = recv(socket_of(bio), bytes, (size_t)size, MSG_DONTWAIT);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        BIO_set_retry_read(bio);
    return (int)got;
}

static long socket_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static void make_quiet_socket(void)
{
    quiet_socket = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "quiet socket");
    if (!quiet_socket)
        return;
    BIO_meth_set_write(quiet_socket, socket_write);
    BIO_meth_set_read(quiet_socket, socket_read);
    BIO_meth_set_ctrl(quiet_socket, socket_control);
}

SSL_CTX *vgpu_tls_context_create(enum vgpu_tls_role role)
{
    vgpu_openssl_init();
    SSL_CTX *context =
        SSL_CTX_new(role == VGPU_TLS_CLIENT ? TLS_client_method() : TLS_server_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, CIPHERS) || !SSL_CTX_set_num_tickets(context, 0)) {
        SSL_CTX_free(context);
        return NULL;
    }
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    /* The peer has the authority's certificate already, and parsing it again costs time. */
    SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    return context;
}

SSL *vgpu_tls_create(SSL_CTX *context, int fd)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_quiet_socket);
    SSL *tls = SSL_new(context);
    BIO *bio = tls && quiet_socket ? BIO_new(quiet_socket) : NULL;
    if (!bio) {
        SSL_free(tls);
        return NULL;
    }
    BIO_set_data(bio, (void *)(intptr_t)fd);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls, bio, bio);
    if (SSL_is_server(tls))
        SSL_set_accept_state(tls);
    else
        SSL_set_connect_state(tls);
    return tls;
}

/* After a call that returned `result`: OK once it is worth trying again. */
static vgpu_status await_retry(SSL *tls, int result, int64_t deadline)
{
    switch (SSL_get_error(tls, result)) {
    case SSL_ERROR_WANT_READ:
        return vgpu_socket_wait(socket_of(SSL_get_rbio(tls)), POLLIN, deadline);
    case SSL_ERROR_WANT_WRITE:
        return vgpu_socket_wait(socket_of(SSL_get_rbio(tls)), POLLOUT, deadline);
    case SSL_ERROR_SSL:
        return VGPU_DENIED;
    default:
        return VGPU_CLOSED;
    }
}

vgpu_status vgpu_tls_handshake(SSL *tls, int64_t deadline)
{
    ERR_clear_error();
    int result;
    while ((result = SSL_do_handshake(tls)) != 1)
        VGPU_TRY(await_retry(tls, result, deadline));
    return VGPU_OK;
}

vgpu_status vgpu_tls_send(SSL *tls, const void *bytes, size_t size, int64_t deadline)
{
    ERR_clear_error();
    size_t sent;
    while (!SSL_write_ex(tls, bytes, size, &sent))
        VGPU_TRY(await_retry(tls, 0, deadline));
    return VGPU_OK;
}

vgpu_status vgpu_tls_receive(SSL *tls, void *bytes, size_t size, size_t *filled, int64_t deadline)
{
    ERR_clear_error();
    while (*filled < size) {
        size_t got;
        if (SSL_read_ex(tls, (char *)bytes + *filled, size - *filled, &got))
            *filled += got;
        else
            VGPU_TRY(await_retry(tls, 0, deadline));
    }
    return VGPU_OK;
}
