/* One host and many clients: each session's fate is its own, and leaves nothing behind. */
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "codec/base/socket.h"
#include "proto/cuda.pb-c.h"
#include "tests/e2e/harness/channel.h"
#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(sessions);

static const char *const TRANSPORTS[] = {"VGPU_TRANSPORT=shm", "VGPU_TRANSPORT=tls"};

Test(sessions, fifty_one_after_another)
{
    struct host *host = host_start(NULL);
    size_t descriptors = host_descriptors(host);
    for (int i = 0; i < 50; i++)
        assert_passes(
            client_start(host, WORDS(cuda_program("vector_add_static")), WORDS(TRANSPORTS[i % 2])));
    assert_nothing_left(host, descriptors);
    cr_assert_eq(json_number(host_ask(host, "status"), "sessions_started"), 50);
    host_stop(host);
}

Test(sessions, sixteen_at_once)
{
    struct host *host = host_start(NULL);
    size_t descriptors = host_descriptors(host);
    struct process *clients[16];
    for (size_t i = 0; i < VGPU_COUNT(clients); i++)
        clients[i] = client_start(host, WORDS(cuda_program("scenario"), "hold"),
                                  WORDS(TRANSPORTS[i % 2], "VGPU_TIMEOUT=100"));
    for (size_t i = 0; i < VGPU_COUNT(clients); i++)
        process_await_output(clients[i], "ready");
    cr_assert_eq(json_number(host_ask(host, "status"), "sessions"), 16);
    for (size_t i = 0; i < VGPU_COUNT(clients); i++)
        vgpu_close(&clients[i]->input);
    for (size_t i = 0; i < VGPU_COUNT(clients); i++)
        assert_passes(clients[i]);
    assert_nothing_left(host, descriptors);
    host_stop(host);
}

static void check_killed_during(const char *scenario)
{
    struct host *host = host_start(NULL);
    size_t descriptors = host_descriptors(host);
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++) {
        struct process *bystander = client_ready(host, "hold", WORDS(TRANSPORTS[t]));
        struct process *victim = client_ready(host, scenario, WORDS(TRANSPORTS[t]));
        pid_t worker = host_worker_of(host, victim);
        kill(victim->pid, SIGKILL);
        assert_status(victim, -SIGKILL);
        ASSERT_EVENTUALLY(!is_running(worker));
        assert_passes(bystander);
    }
    assert_nothing_left(host, descriptors);
    host_stop(host);
}

Test(sessions, a_client_killed_in_a_synchronize_harms_nobody)
{
    check_killed_during("wait");
}

Test(sessions, a_client_killed_in_a_copy_harms_nobody)
{
    check_killed_during("copy");
}

Test(sessions, a_kernel_that_writes_out_of_bounds_harms_nobody)
{
    struct host *host = host_start(NULL);
    size_t descriptors = host_descriptors(host);
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++) {
        struct process *bystander = client_ready(host, "hold", WORDS(TRANSPORTS[t]));
        assert_passes(
            client_start(host, WORDS(cuda_program("scenario"), "overrun"), WORDS(TRANSPORTS[t])));
        assert_passes(bystander);
        assert_serves(host, WORDS(TRANSPORTS[t]));
    }
    assert_nothing_left(host, descriptors);
    host_stop(host);
}

Test(sessions, a_dead_worker_fails_only_its_client)
{
    struct host *host = host_start(NULL);
    size_t descriptors = host_descriptors(host);
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++) {
        struct process *bystander = client_ready(host, "hold", WORDS(TRANSPORTS[t]));
        struct process *victim = client_ready(host, "wait", WORDS(TRANSPORTS[t]));
        kill(host_worker_of(host, victim), SIGKILL);
        ASSERT_CONTAINS(assert_status(victim, EXIT_FAILURE)->out, "cuCtxSynchronize() returned");
        assert_passes(bystander);
    }
    assert_nothing_left(host, descriptors);
    cr_assert_eq(count_occurrences(host_log(host), "died of signal 9"), 2);
    host_stop_after_deaths(host, 2);
}

Test(sessions, a_worker_that_lingers_is_killed)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--stop-timeout", "1"), NULL);
    struct process *client = client_ready(host, "hold", NULL);
    pid_t worker = host_worker_of(host, client);
    kill(worker, SIGSTOP);
    kill(client->pid, SIGKILL);
    host_await_idle(host);
    cr_assert_not(is_running(worker));
    ASSERT_CONTAINS(host_log(host), text("killing worker %d", worker));
    host_stop_after_deaths(host, 1);
}

Test(sessions, a_worker_inherits_no_listener_and_no_other_session)
{
    struct host *host = host_start(NULL);
    struct process *first = client_ready(host, "hold", NULL);
    size_t alone = count_descriptors(host_worker_of(host, first));
    struct process *second = client_ready(host, "hold", NULL);
    pid_t worker = host_worker_of(host, second);
    cr_assert_eq(count_descriptors(worker), alone);
    const char *listing = run(WORDS("ls", "-l", text("/proc/%d/fd", worker)), NULL)->out;
    cr_assert_eq(count_occurrences(listing, "socket:"), 2, "not link and channel:\n%s", listing);
    assert_passes(first);
    assert_passes(second);
    host_stop(host);
}

Test(sessions, stopping_the_host_ends_its_workers_and_fails_their_clients)
{
    struct host *host = host_start(NULL);
    struct process *clients[2];
    pid_t workers[2];
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++) {
        clients[t] = client_ready(host, "wait", WORDS(TRANSPORTS[t]));
        workers[t] = host_worker_of(host, clients[t]);
    }
    host_stop(host);
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++) {
        cr_assert_not(is_running(workers[t]));
        assert_status(clients[t], EXIT_FAILURE);
    }
}

Test(sessions, a_killed_daemon_leaves_no_worker_and_starts_again)
{
    struct host *host = host_start(NULL);
    struct process *client = client_ready(host, "wait", NULL);
    pid_t worker = host_worker_of(host, client);
    kill(host->daemon->pid, SIGKILL);
    ASSERT_EVENTUALLY(!is_running(worker));
    assert_status(host->daemon, -SIGKILL);
    assert_status(client, EXIT_FAILURE);

    cr_assert(exists(host->socket));
    assert_fails_with(host_command(host, WORDS("status")), WORDS("no host is serving"));
    host_serve(host, NULL, NULL);
    assert_serves(host, WORDS("VGPU_TRANSPORT=shm"));
    host_stop(host);
}

static void set_loopback(short flags)
{
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    cr_assert(ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = flags}) == 0);
    vgpu_close(&fd);
}

static struct host *start_impatient_in_own_network(void)
{
    if (unshare(CLONE_NEWNET) != 0)
        SKIP("this user may not make a network namespace");
    set_loopback(IFF_UP);
    struct host *host = host_create("host");
    host_set(host, TENANT, WORDS("--grace", "1s"));
    host_serve(host, WORDS("--peer-timeout", "2"), NULL);
    cr_assert_eq(unlink(host->socket), 0);
    return host;
}

Test(sessions, a_client_that_the_network_loses_is_reaped)
{
    struct host *host = start_impatient_in_own_network();
    struct process *client = client_ready(host, "hold", WORDS("VGPU_TRANSPORT=tls"));
    kill(client->pid, SIGSTOP); /* or it would give up by itself */
    set_loopback(0);
    host_await_idle(host);
    cr_assert(is_running(client->pid));
    host_stop(host);
}

/* A reply that is not acknowledged keeps Linux from sending keepalives. */
Test(sessions, one_that_is_lost_before_its_first_heartbeat_is_reaped_too)
{
    struct host *host = start_impatient_in_own_network();
    struct vgpu_channel *channel = channel_start(host, VGPU__TRANSPORT__TRANSPORT_TLS);
    channel_enter_context(channel, 0);
    pid_t worker = (pid_t)json_number(json_array_get(host_ask(host, "sessions"), 0), "worker_pid");
    kill(worker, SIGSTOP);
    ASSERT_EVENTUALLY(strstr(read_text(text("/proc/%d/status", worker)), "(stopped)"));
    Vgpu__Cuda__CuMemAllocRequest allocate = VGPU__CUDA__CU_MEM_ALLOC_REQUEST__INIT;
    allocate.bytesize = 1;
    struct vgpu_outgoing call = channel_call(VGPU__CUDA__METHOD__METHOD_cuMemAlloc, &allocate.base);
    call.flags = VGPU_FRAME_WAITED;
    cr_assert_eq(vgpu_channel_send(channel, &call), VGPU_OK);
    set_loopback(0);
    kill(worker, SIGCONT);
    host_await_idle(host);
    host_stop(host);
}

static pid_t preforked_pid(const struct host *host)
{
    return (pid_t)json_integer_value(json_object_get(host_ask(host, "status"), "spare_worker_pid"));
}

Test(sessions, the_next_one_gets_the_preforked_worker_unless_that_has_died)
{
    struct host *host = host_start(NULL);
    /* A sanitizer's client offers other addresses, which the host learns from the first. */
    for (int i = 0; i < 2; i++)
        assert_serves(host, NULL);
    pid_t preforked = preforked_pid(host);
    cr_assert_gt(preforked, 0);
    struct process *client = client_ready(host, "hold", NULL);
    cr_assert_eq(host_worker_of(host, client), preforked);
    ASSERT_EVENTUALLY((preforked = preforked_pid(host)) > 0);
    kill(preforked, SIGKILL);
    ASSERT_EVENTUALLY(preforked_pid(host) == 0);
    assert_serves(host, NULL);
    assert_passes(client);
    preforked = preforked_pid(host);
    host_stop(host);
    cr_assert(preforked > 0 && !is_running(preforked));
}
