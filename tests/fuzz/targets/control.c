/* What a control connection carries once its handshake is over, read by both sides: the
 * daemon's admission, which here can start no worker, and the client's taking of the answers. */
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "host/daemon/net/connection.h"
#include "stub/client/hello.h"
#include "stub/client/rejoin.h"
#include "tests/fuzz/fuzz.h"

#define FIXTURE VGPU_SOURCE_DIR "/tests/compat/folder-1"

static struct input input;
static struct vgpu_host_config config;
static struct vgpu_machine machine = {.config = &config};
static struct vgpu_trust trust;
static struct vgpu_tenants tenants;
static struct vgpu_sessions sessions;
static struct vgpu_client_connections connections;
static struct vgpu_credentials credentials;
static struct vgpu_host_session suspended = {.all = &sessions,
                                             .machine = &machine,
                                             .state = VGPU_SESSION_SUSPENDED,
                                             .client = {.machine = "m", .pid = 7}};

/* The linker puts these in place of TLS, of the one session's end, and of a look at a process. */

vgpu_status __wrap_vgpu_tls_handshake(SSL *tls, int64_t end);
vgpu_status __wrap_vgpu_tls_handshake(SSL *tls, int64_t end)
{
    (void)tls, (void)end;
    return VGPU_OK;
}

X509 *__wrap_SSL_get0_peer_certificate(const SSL *tls);
X509 *__wrap_SSL_get0_peer_certificate(const SSL *tls)
{
    (void)tls;
    return credentials.identity.certificate;
}

vgpu_status __wrap_vgpu_tls_send(SSL *tls, const void *bytes, size_t size, int64_t end);
vgpu_status __wrap_vgpu_tls_send(SSL *tls, const void *bytes, size_t size, int64_t end)
{
    (void)tls, (void)end;
    struct vgpu_frame frame;
    HOLDS(vgpu_control_decode(bytes, &frame) == VGPU_OK);
    HOLDS(size == VGPU_FRAME_HEADER_BYTES + frame.message_size);
    return VGPU_OK;
}

vgpu_status __wrap_vgpu_tls_receive(SSL *tls, char *bytes, size_t size, size_t *filled,
                                    int64_t end);
vgpu_status __wrap_vgpu_tls_receive(SSL *tls, char *bytes, size_t size, size_t *filled, int64_t end)
{
    (void)tls, (void)end;
    *filled += input_take(&input, bytes + *filled, size - *filled);
    return *filled == size ? VGPU_OK : VGPU_CLOSED;
}

void __wrap_vgpu_session_end(struct vgpu_host_session *session, const char *why);
void __wrap_vgpu_session_end(struct vgpu_host_session *session, const char *why)
{
    HOLDS(session == &suspended && *why);
}

bool __wrap_vgpu_process_has_ended(uint32_t pid, uint64_t started);
bool __wrap_vgpu_process_has_ended(uint32_t pid, uint64_t started)
{
    return (pid ^ started) % 2;
}

int LLVMFuzzerInitialize(int *count, char ***words)
{
    (void)count, (void)words;
    static Vgpu__HostDevice device = VGPU__HOST_DEVICE__INIT, *devices = &device;
    static Vgpu__WorkerReady driver = VGPU__WORKER_READY__INIT;
    device.uuid = "GPU-1";
    driver.devices = &devices;
    driver.n_devices = 1;
    HOLDS(vgpu_host_config_load(&config, FIXTURE "/host", NULL) == VGPU_OK);
    *config.usage_file = '\0';
    config.image_cache_size = 0; /* or it would write into the fixture */
    HOLDS(vgpu_trust_init(&trust, config.folder, false, NULL) == VGPU_OK);
    HOLDS(vgpu_credentials_load(&credentials, FIXTURE "/credentials/research.pem", NULL) == 0);
    machine.recipe =
        (struct vgpu_worker_recipe){.config = &config, .sandbox = VGPU__SANDBOX__INIT, .board = -1};
    machine.driver = &driver;
    machine.events = event_base_new();
    HOLDS(vgpu_tenants_init(&tenants, &machine) == VGPU_OK);
    vgpu_sessions_init(&sessions, &tenants, vgpu_recorder_create(&config),
                       &vgpu_client_connection_ops, 0);
    vgpu_client_connections_init(&connections, &sessions, &trust, 1, 1);
    suspended.tenant = vgpu_tenant_find(&tenants, "research");
    TAILQ_INSERT_TAIL(&sessions.list, &suspended, place);
    return 0;
}

/* One byte that stays unread starts TLS, and keeps the daemon stepping. */
static void read_as_daemon(void)
{
    int ends[2];
    HOLDS(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    HOLDS(write(ends[1], &(char){SSL3_RT_HANDSHAKE}, 1) == 1 && close(ends[1]) == 0);
    struct sockaddr_storage address = {.ss_family = AF_UNIX};
    vgpu_client_connection_accept(&connections, ends[0], (struct sockaddr *)&address,
                                  sizeof address);
    while (connections.pending_count)
        HOLDS(event_base_loop(machine.events, EVLOOP_ONCE) == 0);
    HOLDS(!sessions.worker_count && !suspended.tenant->seat_count);
}

static void read_as_client(void)
{
    static const struct vgpu_settings SETTINGS = {.host = "host"};
    static const struct vgpu_window WINDOW = {UINT64_C(1) << 45, UINT64_C(1) << 42};
    struct vgpu_connect_request request = {
        .settings = &SETTINGS, .windows = &WINDOW, .window_count = 1};
    struct vgpu_control control = {.connection.tls = SSL_new(trust.tls)};
    struct vgpu_error error = {0};
    bool was_refused;
    if (vgpu_say_hello(&control, &request, VGPU_NEVER, &was_refused, &error) == VGPU_OK) {
        HOLDS(!control.window.size || memcmp(&control.window, &WINDOW, sizeof WINDOW) == 0);
        vgpu_control_receive_reason(&control, &error);
    }
    HOLDS(!was_refused || *error.text);
    SSL_free(control.connection.tls);
}

/* The answer to a greeting comes in the clear, from anybody. */
static void read_as_rejoining_client(void)
{
    int ends[2];
    HOLDS(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    HOLDS(write(ends[1], input.bytes, input.size) >= 0 && close(ends[1]) == 0);
    HOLDS(vgpu_rejoin_read_answer(ends[0], VGPU_NEVER, &(struct vgpu_error){0}) != VGPU_TIMEOUT);
    close(ends[0]);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static void (*const READERS[])(void) = {read_as_daemon, read_as_client,
                                            read_as_rejoining_client};
    for (size_t i = 0; i < VGPU_COUNT(READERS); i++) {
        input = (struct input){bytes, size};
        READERS[i]();
    }
    return 0;
}
