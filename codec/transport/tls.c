/* The transport for anywhere: the TLS connection in which the session's key was proved.
 *
 * An SSL object serves one thread at a time, but a sender and a receiver must be able to wait on
 * the socket together. So OpenSSL never touches the socket: under a lock it works between memory
 * buffers, and each direction's thread moves its own over the stream with the lock released. */
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/transport/replay.h"
#include "codec/transport/resumable.h"
#include "codec/transport/stripes.h"
#include "codec/transport/transport.h"
#include "proto/control.pb-c.h"

enum {
    RECORD_BYTES = SSL3_RT_MAX_PLAIN_LENGTH,
    /* A record's header and tag, and a key update that may come before it. */
    RECORD_OVERHEAD = 256,
    /* RFC 8446, 5.5, allows AES-GCM 2^24.5 records under one key, and OpenSSL does not count. */
    RECORDS_PER_KEY = 1 << 16,
};

struct tls {
    struct vgpu_transport base;
    struct vgpu_stripes stripes;
    BIO_METHOD *method;

    pthread_mutex_t lock;
    SSL *ssl;
    bool sealing; /* the sender is inside OpenSSL */

    /* The sender's. */
    size_t plain_size;
    unsigned records; /* under its present key */
    unsigned char plain[RECORD_BYTES];

    /* The receiver's. */
    size_t arrived_start, arrived_end;
    bool has_plain; /* OpenSSL holds the rest of a record */
    unsigned char arrived[VGPU_REPLAY_BLOCK_BYTES];
};

static struct tls *tls_of(struct vgpu_transport *transport)
{
    return (struct tls *)transport;
}

static int buffer_write(BIO *bio, const char *bytes, size_t size, size_t *written)
{
    struct tls *tls = BIO_get_data(bio);
    /* All that a read ever writes is a fatal alert. The hang-up that follows says as much. */
    if (!tls->sealing || !vgpu_resumable_append(tls->base.stream, bytes, size))
        return 0;
    *written = size;
    return 1;
}

static int buffer_read(BIO *bio, char *bytes, size_t capacity, size_t *size)
{
    struct tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    size_t held = tls->sealing ? 0 : tls->arrived_end - tls->arrived_start;
    if (!held) {
        BIO_set_retry_read(bio);
        return 0;
    }
    *size = held < capacity ? held : capacity;
    memcpy(bytes, tls->arrived + tls->arrived_start, *size);
    tls->arrived_start += *size;
    return 1;
}

static long buffer_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static vgpu_status attach_buffers(struct tls *tls)
{
    tls->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "vgpu channel");
    if (!tls->method || !BIO_meth_set_write_ex(tls->method, buffer_write) ||
        !BIO_meth_set_read_ex(tls->method, buffer_read) ||
        !BIO_meth_set_ctrl(tls->method, buffer_control))
        return VGPU_NO_MEMORY;
    BIO *bio = BIO_new(tls->method);
    if (!bio)
        return VGPU_NO_MEMORY;
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls->ssl, bio, bio);
    return VGPU_OK;
}

static void tls_abandon(struct vgpu_transport *transport)
{
    vgpu_resumable_abandon(transport->stream);
    vgpu_stripes_abandon(transport->stripes);
}

static void tls_destroy(struct vgpu_transport *transport)
{
    struct tls *tls = tls_of(transport);
    vgpu_stripes_fini(&tls->stripes);
    if (transport->stream)
        vgpu_resumable_destroy(transport->stream);
    SSL_free(tls->ssl);
    BIO_meth_free(tls->method);
    pthread_mutex_destroy(&tls->lock);
    free(tls);
}

static vgpu_status tls_create(enum vgpu_side side, int fd, SSL *proof, int64_t deadline,
                              struct vgpu_transport **out)
{
    (void)side, (void)deadline;
    struct tls *tls = calloc(1, sizeof *tls);
    if (!tls) {
        SSL_free(proof);
        close(fd);
        return VGPU_NO_MEMORY;
    }
    tls->base = (struct vgpu_transport){&vgpu_transport_tls, -1, -1, -1, NULL, &tls->stripes};
    vgpu_stripes_init(&tls->stripes);
    tls->ssl = proof;
    pthread_mutex_init(&tls->lock, NULL);
    vgpu_status status = vgpu_resumable_create(fd, &tls->base.stream);
    if (status == VGPU_OK)
        status = attach_buffers(tls);
    if (status == VGPU_OK)
        *out = &tls->base;
    else
        tls_destroy(&tls->base);
    return status;
}

static vgpu_status seal(struct tls *tls, const void *bytes, size_t size)
{
    VGPU_TRY(vgpu_resumable_reserve(tls->base.stream, size + RECORD_OVERHEAD));
    size_t written;
    pthread_mutex_lock(&tls->lock);
    tls->sealing = true;
    /* It is refused while the receiver is half-way through the peer's, and then tried again. */
    if (++tls->records > RECORDS_PER_KEY && SSL_is_init_finished(tls->ssl) &&
        SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED))
        tls->records = 1;
    int done = SSL_write_ex(tls->ssl, bytes, size, &written);
    tls->sealing = false;
    pthread_mutex_unlock(&tls->lock);
    if (done)
        return VGPU_OK;
    ERR_clear_error();
    return VGPU_CLOSED;
}

static vgpu_status seal_plain(struct tls *tls)
{
    size_t size = tls->plain_size;
    tls->plain_size = 0;
    return size ? seal(tls, tls->plain, size) : VGPU_OK;
}

static vgpu_status tls_send(struct vgpu_transport *transport, const void *bytes, size_t size)
{
    struct tls *tls = tls_of(transport);
    for (const unsigned char *next = bytes; size;) {
        size_t step = RECORD_BYTES - tls->plain_size;
        step = step < size ? step : size;
        if (step == RECORD_BYTES) {
            VGPU_TRY(seal(tls, next, step));
        } else {
            memcpy(tls->plain + tls->plain_size, next, step);
            tls->plain_size += step;
        }
        if (tls->plain_size == RECORD_BYTES)
            VGPU_TRY(seal_plain(tls));
        next += step;
        size -= step;
    }
    return VGPU_OK;
}

static vgpu_status tls_flush(struct vgpu_transport *transport, bool urgent)
{
    (void)urgent;
    VGPU_TRY(seal_plain(tls_of(transport)));
    return vgpu_resumable_flush(transport->stream);
}

static vgpu_status fill(struct tls *tls)
{
    tls->arrived_start = tls->arrived_end = 0;
    return vgpu_resumable_receive(tls->base.stream, tls->arrived, sizeof tls->arrived,
                                  &tls->arrived_end);
}

/* Only bulk bytes are asked for in more than a record at a time. Their sender has them ready, so a
 * wait for them is the link's doing. */
static vgpu_status fill_for(struct tls *tls, size_t capacity)
{
    if (capacity <= RECORD_BYTES)
        return fill(tls);
    int64_t began = vgpu_now();
    VGPU_TRY(fill(tls));
    vgpu_stripes_observe(&tls->stripes, tls->arrived_end, vgpu_now() - began);
    return VGPU_OK;
}

static bool holds_input(const struct tls *tls)
{
    return tls->has_plain || tls->arrived_start < tls->arrived_end;
}

static vgpu_status tls_receive(struct vgpu_transport *transport, void *bytes, size_t capacity,
                               size_t *size)
{
    struct tls *tls = tls_of(transport);
    for (;;) {
        if (!holds_input(tls))
            VGPU_TRY(fill_for(tls, capacity));
        pthread_mutex_lock(&tls->lock);
        bool done = SSL_read_ex(tls->ssl, bytes, capacity, size);
        /* Not SSL_get_error, which would be misled by what the thread's error queue holds. */
        bool starved = !done && SSL_want_read(tls->ssl);
        tls->has_plain = done && SSL_pending(tls->ssl) > 0;
        pthread_mutex_unlock(&tls->lock);
        if (done)
            return VGPU_OK;
        if (!starved || holds_input(tls)) {
            ERR_clear_error();
            return VGPU_PROTOCOL;
        }
    }
}

static void tls_nudge(struct vgpu_transport *transport)
{
    vgpu_resumable_nudge(transport->stream);
}

static void tls_watch(struct vgpu_transport *transport)
{
    if (holds_input(tls_of(transport)))
        vgpu_resumable_nudge(transport->stream);
    else
        vgpu_resumable_watch(transport->stream, true);
}

static void tls_unwatch(struct vgpu_transport *transport)
{
    vgpu_resumable_watch(transport->stream, false);
}

static void tls_await_watch(struct vgpu_transport *transport)
{
    vgpu_resumable_await_watch(transport->stream);
}

static void tls_shutdown(struct vgpu_transport *transport)
{
    vgpu_resumable_shutdown(transport->stream);
    vgpu_stripes_shutdown(transport->stripes);
}

const struct vgpu_transport_ops vgpu_transport_tls = {
    .name = "tls",
    .number = VGPU__TRANSPORT__TRANSPORT_TLS,
    .batches = true,
    .create = tls_create,
    .destroy = tls_destroy,
    .send = tls_send,
    .flush = tls_flush,
    .receive = tls_receive,
    .watch = tls_watch,
    .unwatch = tls_unwatch,
    .await_watch = tls_await_watch,
    .nudge = tls_nudge,
    .shutdown = tls_shutdown,
    .abandon = tls_abandon,
};
