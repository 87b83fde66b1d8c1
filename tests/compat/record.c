/* Runs a CUDA or NVML program through a host on loopback, and writes down its one session. It
 * stands between the two with the host's key and the tenant's, so both must be the caller's own. */
#include <arpa/inet.h>
#include <err.h>
#include <limits.h>
#include <poll.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "auth/credentials.h"
#include "auth/session_key.h"
#include "codec/base/address.h"
#include "codec/base/clock.h"
#include "codec/base/socket.h"
#include "codec/wire/channel.h"
#include "codec/wire/greeting.h"
#include "proto/control.pb-c.h"
#include "tests/compat/conversation.h"

#define DEADLINE (vgpu_now() + 20 * VGPU_SECOND)
#define MUST(step) ((step) == 0 ? (void)0 : errx(EXIT_FAILURE, "this failed: %s", #step))

struct sides {
    int client, host;
};

struct pump {
    enum speaker speaker;
    struct vgpu_channel *from, *to;
    FILE *out;
    uint8_t *message, *bulk;
};

static struct sockaddr_in loopback(unsigned long port)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

/* Points the environment at it. */
static int open_listener(void)
{
    struct sockaddr_in bound = loopback(0);
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    MUST(bind(listener, (struct sockaddr *)&bound, sizeof bound) || listen(listener, 2) ||
         getsockname(listener, (struct sockaddr *)&bound, &(socklen_t){sizeof bound}));
    char address[VGPU_ADDRESS_TEXT_BYTES];
    vgpu_address_format((struct sockaddr *)&bound, sizeof bound, address);
    MUST(setenv("VGPU_HOST", address, 1) || setenv("VGPU_TRANSPORT", "tls", 1));
    return listener;
}

static struct sides join(int listener, struct sockaddr_in host)
{
    MUST(vgpu_socket_wait(listener, POLLIN, DEADLINE));
    struct sides sides = {accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK),
                          vgpu_connect((struct sockaddr *)&host, sizeof host, DEADLINE)};
    MUST(sides.client < 0 || sides.host < 0);
    vgpu_tcp_tune(sides.client, 60);
    vgpu_tcp_tune(sides.host, 60);
    return sides;
}

static SSL *shake_hands(const struct vgpu_credentials *credentials, enum vgpu_tls_role role, int fd)
{
    SSL_CTX *context;
    MUST(vgpu_credentials_context(credentials, role, &context, NULL));
    SSL *tls = vgpu_tls_create(context, fd);
    MUST(vgpu_tls_handshake(tls, DEADLINE));
    return tls;
}

static struct record receive_control(SSL *from, enum speaker speaker,
                                     struct vgpu_control_frame *buffer)
{
    struct record record = {.speaker = speaker, .message = buffer->bytes + VGPU_FRAME_HEADER_BYTES};
    buffer->size = 0;
    MUST(vgpu_tls_receive(from, buffer->bytes, VGPU_FRAME_HEADER_BYTES, &buffer->size, DEADLINE));
    MUST(vgpu_control_decode(buffer->bytes, &record.frame));
    MUST(vgpu_tls_receive(from, buffer->bytes, VGPU_FRAME_HEADER_BYTES + record.frame.message_size,
                          &buffer->size, DEADLINE));
    return record;
}

/* False for a query, which is passed on and not written down. */
static bool admit(struct sides control, const char *folder, FILE *out, struct vgpu_session_key *key)
{
    char key_path[PATH_MAX], certificate[PATH_MAX], authorities[PATH_MAX];
    struct vgpu_credentials host, tenant;
    MUST(vgpu_path_join(key_path, folder, "host.key", NULL) ||
         vgpu_path_join(certificate, folder, "host.crt", NULL) ||
         vgpu_path_join(authorities, folder, "ca.crt", NULL));
    MUST(vgpu_credentials_load_parts(&host, key_path, certificate, authorities, NULL));
    MUST(vgpu_credentials_load(&tenant, getenv("VGPU_CREDENTIALS"), NULL));
    SSL *client = shake_hands(&host, VGPU_TLS_SERVER, control.client);
    SSL *daemon = shake_hands(&tenant, VGPU_TLS_CLIENT, control.host);

    struct vgpu_control_frame buffer;
    struct record record = receive_control(client, CLIENT_TO_DAEMON, &buffer);
    Vgpu__Hello *hello = vgpu__hello__unpack(NULL, record.frame.message_size, record.message);
    MUST(!hello);
    bool is_query = hello->query;
    vgpu__hello__free_unpacked(hello, NULL);
    MUST((!is_query && !record_write(&record, out)) ||
         vgpu_tls_send(daemon, buffer.bytes, buffer.size, DEADLINE));
    record = receive_control(daemon, DAEMON_TO_CLIENT, &buffer);
    MUST((!is_query && !record_write(&record, out)) ||
         vgpu_tls_send(client, buffer.bytes, buffer.size, DEADLINE));
    if (is_query)
        return false;
    Vgpu__Welcome *welcome = vgpu__welcome__unpack(NULL, record.frame.message_size, record.message);
    MUST(!welcome || welcome->session_key.len != sizeof key->bytes);
    memcpy(key->bytes, welcome->session_key.data, sizeof key->bytes);
    return true;
}

static void open_channels(struct sides sides, const struct vgpu_session_key *key,
                          struct vgpu_channel *client, struct vgpu_channel *worker)
{
    uint8_t greeting[VGPU_GREETING_BYTES];
    MUST(vgpu_socket_wait(sides.client, POLLIN, DEADLINE));
    MUST(read(sides.client, greeting, sizeof greeting) != sizeof greeting);
    MUST(vgpu_socket_send(sides.host, greeting, sizeof greeting, DEADLINE));
    SSL *proof;
    struct vgpu_transport *transport;
    MUST(vgpu_session_key_connect(key, sides.host, DEADLINE, &proof));
    MUST(vgpu_transport_tls.create(VGPU_SIDE_CLIENT, sides.host, proof, DEADLINE, &transport));
    MUST(vgpu_channel_init(worker, transport));
    MUST(vgpu_session_key_accept(key, sides.client, DEADLINE, &proof));
    MUST(vgpu_transport_tls.create(VGPU_SIDE_WORKER, sides.client, proof, DEADLINE, &transport));
    MUST(vgpu_channel_init(client, transport));
}

static vgpu_status pass_frame(struct pump *pump)
{
    struct record record = {.speaker = pump->speaker, .message = pump->message, .bulk = pump->bulk};
    const struct vgpu_frame *frame = &record.frame;
    const void *message;
    VGPU_TRY(vgpu_channel_peek(pump->from, &record.frame));
    VGPU_TRY(vgpu_channel_take(pump->from, &message));
    memcpy(pump->message, message, frame->message_size);
    VGPU_TRY(vgpu_channel_read_bulk(pump->from, pump->bulk, frame->bulk_size));
    flockfile(pump->out);
    MUST(!record_write(&record, pump->out));
    funlockfile(pump->out);
    struct vgpu_outgoing copy = {.method = frame->method,
                                 .flags = frame->flags,
                                 .lane = frame->lane,
                                 .message = pump->message,
                                 .message_size = frame->message_size,
                                 .bulk = pump->bulk,
                                 .bulk_size = frame->bulk_size};
    return vgpu_channel_send(pump->to, &copy);
}

static void *run_pump(void *argument)
{
    struct pump *pump = argument;
    while (pass_frame(pump) == VGPU_OK)
        continue;
    vgpu_channel_fail(pump->to, VGPU_CLOSED);
    return NULL;
}

int main(int count, char **words)
{
    if (count < 5 || !getenv("VGPU_CREDENTIALS"))
        errx(2, "usage: VGPU_CREDENTIALS=FILE record HOST_FOLDER HOST_PORT OUT COMMAND...");
    struct sockaddr_in host = loopback(strtoul(words[2], NULL, 10));
    FILE *out = fopen(words[3], "we");
    if (!out)
        err(EXIT_FAILURE, "%s", words[3]);
    int listener = open_listener(), status;
    pid_t program;
    MUST(posix_spawnp(&program, words[4], NULL, NULL, words + 4, environ));

    struct vgpu_session_key key;
    while (!admit(join(listener, host), words[1], out, &key))
        continue;
    static struct vgpu_channel client, worker;
    open_channels(join(listener, host), &key, &client, &worker);
    /* The client gets no heartbeat connection, and goes on without one for its grace period. */
    close(listener);
    static uint8_t messages[2][VGPU_MESSAGE_MAX], bulks[2][VGPU_BULK_MAX];
    struct pump up = {CLIENT_TO_WORKER, &client, &worker, out, messages[0], bulks[0]};
    struct pump down = {WORKER_TO_CLIENT, &worker, &client, out, messages[1], bulks[1]};
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, run_pump, &down));
    run_pump(&up);
    MUST(pthread_join(thread, NULL) || fclose(out) || waitpid(program, &status, 0) != program);
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
