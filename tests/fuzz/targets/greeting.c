/* What a new connection first sends to the daemon, in pieces: a channel's greeting, or the
 * start of TLS. A connection may reach a worker only if it named that worker's session, and none
 * may be left. */
#include <sys/socket.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "host/common/worker_ipc.h"
#include "host/daemon/net/connection.h"
#include "tests/fuzz/fuzz.h"

enum {
    SESSIONS = 2,
    STEPS_MAX = 64, /* that the daemon may take over one piece */
};

static struct vgpu_host_config config;
static struct vgpu_machine machine = {.config = &config};
static struct vgpu_trust trust;
static struct vgpu_tenants tenants = {.machine = &machine};
static struct vgpu_sessions all;
static struct vgpu_client_connections connections;
static struct vgpu_tenant tenant = {.all = &tenants, .machine = &machine};
static struct vgpu_host_session *sessions;
static int workers[SESSIONS];

int LLVMFuzzerInitialize(int *count, char ***words)
{
    (void)count, (void)words;
    HOLDS(vgpu_host_config_init(&config, NULL) == VGPU_OK);
    HOLDS(vgpu_trust_init(&trust, VGPU_SOURCE_DIR "/tests/compat/folder-1/host", false, NULL) == 0);
    static Vgpu__WorkerReady driver = VGPU__WORKER_READY__INIT;
    machine.driver = &driver;
    machine.events = event_base_new();
    sessions = calloc(SESSIONS, sizeof *sessions);
    vgpu_sessions_init(&all, &tenants, vgpu_recorder_create(&config), &vgpu_client_connection_ops,
                       0);
    vgpu_client_connections_init(&connections, &all, &trust, 4, 4);
    vgpu_tenant_config_init(&tenant.settings);
    for (int i = 0; i < SESSIONS; i++) {
        int ends[2];
        HOLDS(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
        workers[i] = ends[1];
        sessions[i] =
            (struct vgpu_host_session){.all = &all,
                                       .machine = &machine,
                                       .tenant = &tenant,
                                       .state = i ? VGPU_SESSION_ACTIVE : VGPU_SESSION_ATTACHING,
                                       .version = 1,
                                       .ipc = ends[0]};
        memset(sessions[i].id, 'A' + i, sizeof sessions[i].id);
        memset(sessions[i].liveness_socket_secret, 'a' + i, sizeof sessions[i].id);
        TAILQ_INSERT_TAIL(&all.list, &sessions[i], place);
    }
    return 0;
}

static bool names(struct input sent, const uint8_t *id)
{
    return sent.size >= VGPU_GREETING_BYTES && memcmp(sent.bytes, "VGPUCHAN\1\0\0\0", 12) == 0 &&
           memcmp(sent.bytes + 16, id, VGPU_SESSION_ID_BYTES) == 0;
}

static void check_session(int index, struct input sent, bool is_local)
{
    struct vgpu_host_session *session = &sessions[index];
    struct vgpu_worker_ipc_message message;
    if (vgpu_worker_ipc_receive(workers[index], 0, &message) == VGPU_OK) {
        const Vgpu__WorkerChannel *channel = (const Vgpu__WorkerChannel *)message.body;
        HOLDS(names(sent, session->id) && message.fd >= 0);
        HOLDS(channel->transport == VGPU__TRANSPORT__TRANSPORT_TLS ||
              (channel->transport == VGPU__TRANSPORT__TRANSPORT_SHM && is_local));
        HOLDS(channel->purpose != VGPU__PURPOSE__PURPOSE_CHANNEL ||
              session->state == VGPU_SESSION_ATTACHING);
        vgpu_worker_ipc_message_fini(&message);
    }
    if (session->liveness_socket) {
        HOLDS(names(sent, session->liveness_socket_secret) && is_local);
        vgpu_client_connection_destroy(session->liveness_socket);
    }
    session->liveness_socket = NULL;
    session->channels_passed = 0;
}

static bool has_unread(int fd)
{
    return recv(fd, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct input input = {bytes, size};
    bool is_local = input_number(&input, 1) % 2;
    size_t piece_size = 1 + input_number(&input, 1);
    struct input sent = input;
    int ends[2];
    HOLDS(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    struct sockaddr_storage address = {.ss_family = is_local ? AF_UNIX : AF_INET};
    vgpu_client_connection_accept(&connections, ends[0], (struct sockaddr *)&address,
                                  sizeof address);

    /* What follows a liveness socket's greeting would end its session, which has no worker here. */
    for (uint8_t piece[256]; input.size && connections.pending_count;) {
        send(ends[1], piece, input_take(&input, piece, piece_size), MSG_NOSIGNAL);
        for (int steps = 0; connections.pending_count && has_unread(ends[0]); steps++)
            HOLDS(steps < STEPS_MAX && event_base_loop(machine.events, EVLOOP_ONCE) == 0);
    }
    for (int i = 0; i < SESSIONS; i++)
        check_session(i, sent, is_local);
    vgpu_client_connections_expire(&connections, VGPU_NEVER);
    HOLDS(!connections.pending_count && send(ends[1], "", 1, MSG_NOSIGNAL) < 0);
    close(ends[1]);
    return 0;
}
