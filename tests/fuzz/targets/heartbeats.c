/* A worker's resumable stream, whose client sends any heartbeats and resumes from anywhere. The
 * input is a list of steps. A socket that the worker takes must carry the stream from just where
 * its client said. */
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "codec/base/socket.h"
#include "codec/transport/replay.h"
#include "host/worker/process/heartbeat.h"
#include "tests/fuzz/fuzz.h"

enum step {
    SEND,
    BEAT,
    NEW_HEARTBEATS,
    RESUME,
    BREAK,
    NEW_STRIPE,
    STEP_COUNT
};

enum {
    PIECE_MAX = 1 << 16,
    /* Short of what is kept for replay, so that the sender never waits. */
    STREAM_MAX = 8 * VGPU_REPLAY_BLOCK_BYTES,
};

struct trial {
    struct vgpu_transport transport;
    struct vgpu_heartbeats heartbeats;
    int client;
    uint64_t written, read;
};

static struct input input;
static SSL_CTX *context;
static uint8_t stream[STREAM_MAX + PIECE_MAX];

/* The linker puts these in slot of TLS and of the daemon. */

vgpu_status __wrap_vgpu_tls_receive(SSL *tls, char *bytes, size_t size, size_t *filled,
                                    int64_t end);
vgpu_status __wrap_vgpu_tls_receive(SSL *tls, char *bytes, size_t size, size_t *filled, int64_t end)
{
    (void)tls, (void)end;
    *filled += input_take(&input, bytes + *filled, size - *filled);
    return *filled == size ? VGPU_OK : VGPU_CLOSED;
}

vgpu_status __wrap_vgpu_tls_send(SSL *tls, const void *bytes, size_t size, int64_t end);
vgpu_status __wrap_vgpu_tls_send(SSL *tls, const void *bytes, size_t size, int64_t end)
{
    (void)bytes, (void)end;
    HOLDS(tls && size == sizeof(struct vgpu_heartbeat));
    return input.size % 16 == 15 ? VGPU_TIMEOUT : VGPU_OK;
}

vgpu_status __wrap_vgpu_worker_ipc_send(int socket, uint16_t method, const void *body, int fd,
                                        int64_t end);
vgpu_status __wrap_vgpu_worker_ipc_send(int socket, uint16_t method, const void *body, int fd,
                                        int64_t end)
{
    (void)socket, (void)method, (void)body, (void)fd, (void)end;
    return VGPU_OK;
}

int LLVMFuzzerInitialize(int *count, char ***words)
{
    (void)count, (void)words;
    context = vgpu_tls_context_create(VGPU_TLS_SERVER);
    for (size_t i = 0; i < sizeof stream; i++)
        stream[i] = (uint8_t)(i ^ i >> 8 ^ i >> 16);
    return 0;
}

static vgpu_status serve(struct trial *trial, bool has_heartbeat)
{
    struct pollfd fds[VGPU_HEARTBEATS_POLL_COUNT];
    vgpu_heartbeats_poll(&trial->heartbeats, fds);
    poll(fds + 1, VGPU_STREAMS_POLL_COUNT, 0);
    fds[0].revents = has_heartbeat && trial->heartbeats.connection.tls ? POLLIN : 0;
    return vgpu_heartbeats_serve(&trial->heartbeats, fds);
}

static vgpu_status catch_up(struct trial *trial)
{
    static uint8_t bytes[PIECE_MAX];
    for (ssize_t got = 1; got > 0;) {
        VGPU_TRY(serve(trial, false));
        got = recv(trial->client, bytes, sizeof bytes, MSG_DONTWAIT);
        HOLDS(got <= 0 || memcmp(bytes, stream + trial->read, (size_t)got) == 0);
        trial->read += got > 0 ? (size_t)got : 0;
    }
    HOLDS(!vgpu_resumable_is_up(trial->transport.stream) || trial->read == trial->written);
    return VGPU_OK;
}

static vgpu_status send_some(struct trial *trial, size_t size)
{
    VGPU_TRY(vgpu_resumable_reserve(trial->transport.stream, size));
    HOLDS(vgpu_resumable_append(trial->transport.stream, stream + trial->written, size));
    trial->written += size;
    return vgpu_resumable_flush(trial->transport.stream);
}

static vgpu_status call(struct trial *trial, Vgpu__Purpose purpose)
{
    int ends[2];
    HOLDS(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    struct vgpu_incoming connection = {.tls = SSL_new(context), .fd = ends[0], .purpose = purpose};
    input_take(&input, &connection.heartbeat, sizeof connection.heartbeat);
    uint64_t received = connection.heartbeat.streams[0].received;
    bool is_for_channel = !connection.heartbeat.stream;
    vgpu_status status = vgpu_heartbeats_take(&trial->heartbeats, &connection);
    if (purpose == VGPU__PURPOSE__PURPOSE_RESUME && is_for_channel &&
        vgpu_socket_wait(ends[1], POLLRDHUP, 0) == VGPU_TIMEOUT) {
        HOLDS(received <= trial->written);
        vgpu_close(&trial->client);
        trial->client = ends[1];
        trial->read = received;
    } else {
        close(ends[1]);
    }
    return status;
}

static vgpu_status take_step(struct trial *trial)
{
    switch (input_number(&input, 1) % STEP_COUNT) {
    case SEND:
        return send_some(trial, 1 + input_number(&input, 2));
    case BEAT:
        return serve(trial, true);
    case NEW_HEARTBEATS:
        return call(trial, VGPU__PURPOSE__PURPOSE_HEARTBEAT);
    case RESUME:
        return call(trial, VGPU__PURPOSE__PURPOSE_RESUME);
    case NEW_STRIPE:
        return call(trial, VGPU__PURPOSE__PURPOSE_STRIPE);
    default:
        vgpu_close(&trial->client);
        return VGPU_OK;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    input = (struct input){bytes, size};
    int ends[2];
    HOLDS(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    struct vgpu_stripes stripes;
    vgpu_stripes_init(&stripes);
    struct trial trial = {.transport = {.liveness_socket = -1, .stripes = &stripes},
                          .heartbeats = VGPU_HEARTBEATS_INIT,
                          .client = ends[1]};
    HOLDS(vgpu_resumable_create(ends[0], &trial.transport.stream) == VGPU_OK);
    vgpu_status status = vgpu_heartbeats_follow(&trial.heartbeats, &trial.transport);
    while (status == VGPU_OK && input.size && trial.written < STREAM_MAX) {
        status = take_step(&trial);
        if (status == VGPU_OK)
            status = catch_up(&trial);
    }
    HOLDS(status == VGPU_OK || status == VGPU_PROTOCOL || status == VGPU_CLOSED);
    vgpu_incoming_close(&trial.heartbeats.connection);
    vgpu_stripes_fini(&stripes);
    vgpu_resumable_destroy(trial.transport.stream);
    vgpu_close(&trial.client);
    return 0;
}
