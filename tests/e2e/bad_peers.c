/* Connections that send nonsense, or nothing: each loses only itself. */
#include <openssl/ssl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "auth/session_key.h"
#include "auth/tls.h"
#include "codec/wire/greeting.h"
#include "tests/e2e/harness/wire.h"

SANDBOXED_SUITE(bad_peers);

static void fill_with_noise(uint8_t *bytes, size_t size, uint32_t seed)
{
    for (size_t i = 0; i < size; i++) {
        seed = seed * 1664525U + 1013904223U;
        bytes[i] = (uint8_t)(seed >> 24);
    }
}

/* So long that a connection which closes was closed for what it sent. */
static struct host *start_patient_host(void)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--handshake-timeout", "1h"), NULL);
    return host;
}

static void assert_unharmed(struct host *host, struct process *bystander)
{
    assert_passes(bystander);
    assert_serves(host, NULL);
    host_stop(host);
}

static void send_header(SSL *tls, struct vgpu_frame frame)
{
    uint8_t header[VGPU_FRAME_HEADER_BYTES];
    vgpu_frame_encode(&frame, header);
    cr_assert_eq(vgpu_tls_send(tls, header, sizeof header, vgpu_now() + PATIENCE), VGPU_OK);
}

static vgpu_status prove(int fd, const Vgpu__Welcome *welcome, SSL **tls)
{
    struct vgpu_session_key key;
    memcpy(key.bytes, welcome->session_key.data, sizeof key.bytes);
    wire_greet(fd, welcome, VGPU__TRANSPORT__TRANSPORT_TLS);
    return vgpu_session_key_connect(&key, fd, vgpu_now() + PATIENCE, tls);
}

Test(bad_peers, garbage_before_the_handshake)
{
    struct host *host = start_patient_host();
    struct process *bystander = client_ready(host, "hold", NULL);
    static const uint8_t FIRST_BYTES[] = {SSL3_RT_HANDSHAKE, VGPU_GREETING_FIRST_BYTE, 'G', 0};
    static uint8_t bytes[70000];
    for (uint32_t seed = 0; seed < 40; seed++) {
        fill_with_noise(bytes, sizeof bytes, seed);
        bytes[0] = FIRST_BYTES[seed % VGPU_COUNT(FIRST_BYTES)];
        int fd = wire_connect(host->address);
        wire_send(fd, bytes, sizeof bytes);
        wire_await_close(fd);
    }
    assert_unharmed(host, bystander);
}

Test(bad_peers, a_bad_frame_in_place_of_a_hello)
{
    static const struct vgpu_frame FRAMES[] = {
        {.method = VGPU__CONTROL_METHOD__CONTROL_HELLO,
         .message_size = VGPU_CONTROL_MESSAGE_MAX + 1},
        {.method = VGPU__CONTROL_METHOD__CONTROL_HELLO, .message_size = UINT32_MAX},
        {.method = VGPU__CONTROL_METHOD__CONTROL_HELLO, .bulk_size = 1},
        {.method = VGPU__CONTROL_METHOD__CONTROL_WORKER_START},
        {.method = VGPU__CONTROL_METHOD__CONTROL_HELLO, .message_size = 4},
    };
    struct host *host = start_patient_host();
    struct process *bystander = client_ready(host, "hold", NULL);
    for (size_t i = 0; i < VGPU_COUNT(FRAMES); i++) {
        int fd = wire_connect(host->address);
        SSL *tls = wire_log_in(host, fd);
        send_header(tls, FRAMES[i]);
        if (FRAMES[i].message_size == 4)
            cr_assert_eq(vgpu_tls_send(tls, "\xff\xff\xff\xff", 4, VGPU_NEVER), VGPU_OK);
        wire_await_close(fd);
    }
    cr_assert_eq(json_number(host_ask(host, "status"), "sessions_started"), 1);
    assert_unharmed(host, bystander);
}

Test(bad_peers, a_bad_frame_on_the_channel_ends_that_session)
{
    static const struct vgpu_frame FRAMES[] = {
        {.number = 1, .message_size = VGPU_MESSAGE_MAX + 1},
        {.number = 1, .bulk_size = VGPU_BULK_MAX + 1},
        {.number = 1, .lane = VGPU_LANE_MAX},
    };
    struct host *host = start_patient_host();
    struct process *bystander = client_ready(host, "hold", NULL);
    for (size_t i = 0; i < VGPU_COUNT(FRAMES); i++) {
        int control = wire_connect(host->address), channel = wire_connect(host->address);
        SSL *tls;
        cr_assert_eq(prove(channel, wire_open_session(wire_log_in(host, control), "test"), &tls),
                     VGPU_OK);
        send_header(tls, FRAMES[i]);
        SSL_free(tls);
        wire_await_close(channel);
        wire_await_close(control);
        shutdown(control, SHUT_RDWR);
    }
    assert_passes(bystander);
    assert_serves(host, NULL);
    host_await_idle(host);
    cr_assert_eq(count_occurrences(host_log(host), "exited with status 1\n"), VGPU_COUNT(FRAMES));
    host_stop_after_deaths(host, VGPU_COUNT(FRAMES));
}

Test(bad_peers, a_channel_needs_the_sessions_id_and_key)
{
    struct host *host = start_patient_host();
    Vgpu__Welcome *welcome = wire_open_session(wire_log_in(host, wire_connect(host->address)), "");
    SSL *tls;
    welcome->session_id.data[0] ^= 1;
    cr_assert_eq(prove(wire_connect(host->address), welcome, &tls), VGPU_CLOSED);
    welcome->session_id.data[0] ^= 1;
    welcome->session_key.data[0] ^= 1;
    cr_assert_eq(prove(wire_connect(host->address), welcome, &tls), VGPU_DENIED);
    welcome->session_key.data[0] ^= 1;

    int shm_over_tcp = wire_connect(host->address);
    wire_greet(shm_over_tcp, welcome, VGPU__TRANSPORT__TRANSPORT_SHM);
    wire_await_close(shm_over_tcp);
    ASSERT_CONTAINS(host_log(host), "cannot take it as a channel");

    cr_assert_eq(prove(wire_connect(host->address), welcome, &tls), VGPU_OK);
    SSL_free(tls);
    host_stop(host);
}

Test(bad_peers, whatever_stops_half_way_is_reaped)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--handshake-timeout", "3"), NULL);
    struct process *bystander = client_ready(host, "hold", NULL);
    int fds[5];
    for (size_t i = 0; i < VGPU_COUNT(fds); i++)
        fds[i] = wire_connect(host->address);
    wire_send(fds[1], "VGPU", 4);
    wire_send(fds[2], "\x16\x03", 2);
    wire_log_in(host, fds[3]);
    wire_open_session(wire_log_in(host, fds[4]), "test");
    for (size_t i = 0; i < VGPU_COUNT(fds); i++)
        wire_await_close(fds[i]);
    ASSERT_CONTAINS(host_log(host), "its channel did not open");
    assert_passes(bystander);
    host_await_idle(host);
    host_stop(host);
}

Test(bad_peers, silent_connections_cannot_shut_clients_out)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--max-handshakes", "8", "--handshake-timeout", "1h"), NULL);
    int fds[40];
    for (size_t i = 0; i < VGPU_COUNT(fds); i++)
        fds[i] = wire_connect(host->address);
    for (size_t i = 0; i < VGPU_COUNT(fds) - 8; i++)
        wire_await_close(fds[i]);
    cr_assert_eq(json_number(host_ask(host, "status"), "handshakes"), 8);
    assert_serves(host, NULL);
    cr_assert(wire_is_open(fds[VGPU_COUNT(fds) - 1]));
    host_stop(host);
}

Test(bad_peers, a_host_without_descriptors_sleeps_and_recovers)
{
    struct host *host = start_patient_host();
    pid_t daemon = host->daemon->pid;
    struct rlimit plenty;
    cr_assert(prlimit(daemon, RLIMIT_NOFILE, NULL, &plenty) == 0);
    struct rlimit scarce = {count_descriptors(daemon) + 2, plenty.rlim_max};
    cr_assert(prlimit(daemon, RLIMIT_NOFILE, &scarce, NULL) == 0);
    for (int i = 0; i < 8; i++)
        wire_connect(host->address);
    ASSERT_EVENTUALLY(strstr(host_log(host), "Too many open files"));
    long sleeps = process_figure(daemon, "voluntary_ctxt_switches");
    ASSERT_EVENTUALLY(process_figure(daemon, "voluntary_ctxt_switches") >= sleeps + 3);

    cr_assert(prlimit(daemon, RLIMIT_NOFILE, &plenty, NULL) == 0);
    assert_serves(host, NULL);
    host_stop(host);
}

Test(bad_peers, a_programs_name_stays_text)
{
    struct host *host = start_patient_host();
    const char *shown = "a\\x0avgpu-host: \\x1b[2J\"\\xff\xc3\xa9%s";
    const Vgpu__Welcome *welcome = wire_open_session(wire_log_in(host, wire_connect(host->address)),
                                                     "a\nvgpu-host: \x1b[2J\"\xff\xc3\xa9%s");
    SSL *tls;
    cr_assert_eq(prove(wire_connect(host->address), welcome, &tls), VGPU_OK);
    SSL_free(tls);
    cr_assert_str_eq(json_text(json_array_get(host_ask(host, "sessions"), 0), "program"), shown);
    ASSERT_CONTAINS(assert_succeeds(host_command(host, WORDS("sessions")))->out, shown);
    ASSERT_EVENTUALLY(
        strstr(host_log(host), "program=\"a\\\\x0avgpu-host: \\\\x1b[2J\\\"\\\\xff\xc3\xa9%s\" "));
    host_stop(host);
}
