/* Sessions that outlive their connections, and how each side tells that the other is gone. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "codec/wire/greeting.h"
#include "tests/e2e/harness/network.h"
#include "tests/e2e/harness/relay.h"
#include "tests/e2e/harness/wire.h"

SANDBOXED_SUITE(resume);

#define OVER_TLS "VGPU_TRANSPORT=tls"

/* With its socket out of reach, as it is from another machine. */
static struct host *remote_host(const char *const *flags, const char *grace)
{
    struct host *host = host_create("host");
    if (grace)
        host_set(host, TENANT, WORDS("--grace", grace));
    host_serve(host, flags, NULL);
    cr_assert_eq(unlink(host->socket), 0);
    return host;
}

static const json_t *only_session(const struct host *host)
{
    const json_t *sessions = host_ask(host, "sessions");
    cr_assert_eq(json_array_size(sessions), 1, "%s", host_log(host));
    return json_array_get(sessions, 0);
}

static void await_state(const struct host *host, const char *state)
{
    ASSERT_EVENTUALLY(strcmp(json_text(only_session(host), "state"), state) == 0);
}

static void assert_last_session(const struct host *host, const char *why)
{
    const char *info =
        assert_succeeds(client_run(host, WORDS(built("bin/vgpu"), "info"), NULL))->out;
    const char *row = strstr(info, "Last session      scenario (process ");
    cr_assert(row, "%s", info);
    ASSERT_CONTAINS(text("%.*s", (int)strcspn(row, "\n"), row), why);
}

static struct process *mixture_start(const struct host *host, const char *const *before,
                                     const char *const *variables)
{
    struct process *client = client_start(host, join_words(before, WORDS(cuda_program("mixture"))),
                                          join_words(WORDS(OVER_TLS), variables));
    process_await_output(client, "ready");
    return client;
}

static size_t log_count(const struct process *client, const char *words)
{
    return count_occurrences(read_text(client->err_path), words);
}

static size_t cut_count(struct relay relay)
{
    return relay_count(relay, "cut") + relay_count(relay, "reset");
}

Test(resume, a_program_gives_the_same_bytes_through_cuts_stalls_and_splits)
{
    struct host *host = remote_host(NULL, NULL);
    struct relay relay = relay_start(host, (unsigned)test_amount("TEST_SEED", 1));
    struct process *client =
        mixture_start(host, NULL, WORDS(relay.variable, "VGPU_STRIPES=3", "VGPU_LOG=info"));
    ASSERT_EVENTUALLY(log_count(client, "opened stripe") == 3);
    relay_order(relay, 'f');
    unsigned long wanted = test_amount("TEST_CUTS", 60);
    for (unsigned long cuts = 1; cuts <= wanted && is_running(client->pid); cuts += 20)
        ASSERT_EVENTUALLY(cut_count(relay) >= cuts + 19 || !is_running(client->pid));
    ASSERT_EVENTUALLY(log_count(client, "resumed stripe") >= wanted / 20 ||
                      !is_running(client->pid));
    cr_assert_gt(json_number(only_session(host), "resumes"), 0);
    assert_passes(client);
    cr_assert_eq(log_count(client, ": info: "), log_count(client, "\n"), "%s", client->err);
    cr_log_info("%zu cuts, %zu resets, %zu stalls, %zu splits, %zu resumed stripes; %s",
                relay_count(relay, "cut"), relay_count(relay, "reset"), relay_count(relay, "stall"),
                relay_count(relay, "split"), log_count(client, "resumed stripe"), client->out);
    cr_assert_eq(json_number(host_ask(host, "status"), "sessions_started"), 1);
    host_stop(host);
}

Test(resume, on_a_slow_link_large_copies_open_stripes_and_a_small_program_none)
{
    struct host *host = remote_host(NULL, NULL);
    struct relay relay = relay_start(host, 0);
    relay_order(relay, 'l');
    struct process *client = client_ready(host, "hold", WORDS(relay.variable));
    ASSERT_EVENTUALLY(relay_count(relay, "accepted") >= 3);
    assert_passes(client);
    cr_assert_eq(relay_count(relay, "accepted"), 3);
    client = mixture_start(host, NULL, WORDS(relay.variable, "VGPU_LOG=info"));
    ASSERT_EVENTUALLY(log_count(client, "opened stripe") >= 4);
    assert_passes(client);
    host_stop(host);
}

Test(resume, a_session_goes_on_without_stripes_that_cannot_be_opened)
{
    struct host *host = remote_host(NULL, "none");
    struct relay relay = relay_start(host, 0);
    relay_order(relay, 'm');
    struct process *client = mixture_start(host, NULL, WORDS(relay.variable, "VGPU_STRIPES=2"));
    ASSERT_EVENTUALLY(relay_count(relay, "refused") >= 8);
    cr_assert_str_empty(assert_passes(client)->err);
    host_stop(host);
}

Test(resume, a_stripe_that_cannot_be_replaced_ends_the_session_only_if_it_had_bytes)
{
    struct host *host = remote_host(WORDS("--peer-timeout", "1"), "1s");
    struct relay relay = relay_start(host, 0);
    struct process *client =
        client_ready(host, "hold", WORDS(relay.variable, "VGPU_STRIPES=1", "VGPU_LOG=info"));
    ASSERT_EVENTUALLY(log_count(client, "opened stripe"));
    relay_order(relay, 'm');
    relay_order(relay, 'x');
    ASSERT_EVENTUALLY(relay_count(relay, "refused") >= 11); /* whose pauses outlast the grace */
    assert_passes(client);

    relay = relay_start(host, 0);
    client = mixture_start(host, NULL, WORDS(relay.variable, "VGPU_STRIPES=1", "VGPU_LOG=info"));
    ASSERT_EVENTUALLY(log_count(client, "opened stripe"));
    relay_order(relay, 'm');
    relay_order(relay, '4');
    ASSERT_EVENTUALLY(log_count(client, "a further connection broke in a copy"));
    host_await_idle(host);
    host_stop(host);
}

Test(resume, a_program_gives_the_same_bytes_through_a_partition)
{
    if (!network_leave())
        SKIP("this user may not make a network namespace");
    const char *const *there = network_add("near", "10.0.0");
    unsigned long seconds = test_amount("TEST_PARTITION", 2);
    struct host *host = host_create("host");
    assert_succeeds(host_command(host, WORDS("init", "--renew", "--name", "10.0.0.1")));
    host_serve(host,
               WORDS("--listen", "10.0.0.1:7447", "--peer-timeout", text("%lu", (seconds + 1) / 2)),
               NULL);
    cr_assert_eq(unlink(host->socket), 0);
    struct process *client = mixture_start(host, there, NULL);
    network_configure(NULL, WORDS("link", "set", "near", "down"));
    sleep((unsigned)seconds);
    await_state(host, "suspended");
    network_configure(NULL, WORDS("link", "set", "near", "up"));
    cr_assert_str_empty(assert_passes(client)->err);
    host_await_idle(host);
    host_stop(host);
}

Test(resume, an_idle_program_comes_back_by_itself_even_to_a_draining_host)
{
    struct host *host = remote_host(NULL, NULL);
    struct relay relay = relay_start(host, 0);
    struct process *client = client_ready(host, "hold", WORDS(relay.variable));
    assert_succeeds(host_command(host, WORDS("drain")));
    relay_order(relay, 'd');
    await_state(host, "suspended");
    relay_order(relay, 'u');
    await_state(host, "active");
    cr_assert_eq(json_number(only_session(host), "resumes"), 1);
    assert_passes(client);
    host_stop(host);
}

Test(resume, one_connection_that_falls_silent_is_replaced)
{
    for (int connection = '2'; connection <= '4'; connection++) {
        struct host *host = host_create(text("host%c", connection));
        host_serve(host, WORDS("--peer-timeout", "1"), NULL);
        struct relay relay = relay_start(host, 0);
        struct process *client =
            mixture_start(host, NULL, WORDS(relay.variable, "VGPU_STRIPES=1", "VGPU_LOG=info"));
        ASSERT_EVENTUALLY(log_count(client, "opened stripe"));
        relay_order(relay, (char)connection);
        ASSERT_EVENTUALLY(
            log_count(client, connection == '4' ? "resumed stripe" : "resumed the session"));
        assert_passes(client);
        host_stop(host);
    }
}

Test(resume, after_the_grace_period_both_sides_give_up_and_say_why)
{
    struct host *host = remote_host(NULL, "1s");
    struct relay relay = relay_start(host, 0);
    struct process *client = client_ready(host, "wait", WORDS(relay.variable));
    relay_order(relay, 'd');
    assert_fails_with(client, WORDS("is lost", "out of reach for the grace period of 1 s"));
    host_await_idle(host);
    assert_last_session(host, "the grace period of 1 s passed");
    host_stop(host);
}

Test(resume, a_silent_host_is_given_up)
{
    struct host *host = host_create("host");
    host_set(host, TENANT, WORDS("--grace", "1s"));
    host_serve(host, WORDS("--peer-timeout", "1"), NULL);
    struct relay relay = relay_start(host, 0);
    struct process *client = client_ready(host, "wait", WORDS(relay.variable, OVER_TLS));
    relay_order(relay, 's');
    assert_fails_with(client, WORDS("out of reach for the grace period of 1 s"));
    ASSERT_EVENTUALLY(json_number(host_ask(host, "status"), "workers") == 0);
    host_stop(host);
}

Test(resume, with_no_grace_a_cut_ends_the_session)
{
    struct host *host = remote_host(NULL, "none");
    struct relay relay = relay_start(host, 0);
    struct process *client = client_ready(host, "wait", WORDS(relay.variable));
    relay_order(relay, 'd');
    assert_fails_with(client, WORDS("calls fail from now on"));
    host_await_idle(host);
    host_stop(host);
}

/* Where an end is not passed on, the grace period of a day makes these tests hang. */

Test(resume, a_client_that_was_away_learns_why_its_session_ended)
{
    struct host *host = remote_host(NULL, "24h");
    struct relay relay = relay_start(host, 0);
    struct process *client = client_ready(host, "wait", WORDS(relay.variable));
    relay_order(relay, 'd');
    assert_succeeds(host_command(host, WORDS("kill", "1")));
    relay_order(relay, 'u');
    assert_fails_with(client, WORDS("ended the session", "the operator"));
    host_stop(host);
}

Test(resume, a_workers_death_fails_calls_and_stream_callbacks_at_once)
{
    struct host *host = host_create("host");
    host_set(host, TENANT, WORDS("--grace", "24h"));
    host_serve(host, NULL, NULL);
    for (int remote = 0; remote < 2; remote++) {
        cr_assert(!remote || unlink(host->socket) == 0);
        struct process *client = client_ready(host, "bereaved", NULL);
        kill((pid_t)json_number(only_session(host), "worker_pid"), SIGKILL);
        cr_assert_eq(count_occurrences(assert_passes(client)->err, "\n"), 1);
        ASSERT_CONTAINS(client->err, "ended the session, since its worker ");
        host_await_idle(host);
        assert_last_session(host, "its worker died of signal 9");
        host_await_idle(host);
    }
    host_stop_after_deaths(host, 2);
}

Test(resume, a_local_client_and_host_notice_each_others_death)
{
    struct host *host = host_create("host");
    host_set(host, TENANT, WORDS("--grace", "24h"));
    host_serve(host, NULL, NULL);
    struct relay relay = relay_start(host, 0);
    struct process *client = client_ready(host, "copy", WORDS(relay.variable, OVER_TLS));
    relay_order(relay, 's'); /* so data is left unacknowledged, and no hang-up gets through */
    kill(client->pid, SIGKILL);
    host_await_idle(host);
    assert_last_session(host, "the client left");

    client = client_ready(host, "wait", WORDS(OVER_TLS));
    kill(host->daemon->pid, SIGKILL);
    assert_fails_with(client, WORDS("is lost"));
}

Test(resume, a_remote_program_that_exits_is_not_waited_for)
{
    struct host *host = remote_host(NULL, "24h");
    struct relay relay = relay_start(host, 0);
    struct process *client = client_ready(host, "hold", WORDS(relay.variable));
    relay_order(relay, 'c');
    assert_passes(client);
    assert_passes(client_start(host, WORDS(cuda_program("scenario"), "init"), NULL));
    host_await_idle(host);
    host_stop(host);
}

Test(resume, a_dead_remote_clients_memory_is_freed_with_data_unacknowledged)
{
    struct host *host = remote_host(NULL, "1s");
    struct process *client = client_ready(host, "copy", NULL);
    kill(client->pid, SIGKILL);
    host_await_idle(host);
    const json_t *device =
        json_array_get(json_object_get(host_ask(host, "status"), "device_details"), 0);
    cr_assert_eq(json_number(device, "used_bytes"), 0);
    host_stop(host);
}

Test(resume, the_next_program_takes_the_place_of_a_killed_one_and_of_no_other)
{
    struct host *host = remote_host(NULL, "24h");
    host_set(host, TENANT, WORDS("--sessions", "1"));
    struct relay relay = relay_start(host, 0);
    struct process *client = client_ready(host, "hold", WORDS(relay.variable));
    relay_order(relay, 'd');
    await_state(host, "suspended");
    assert_refused(host, NULL, WORDS("limit of 1 session"));
    kill(client->pid, SIGKILL);
    ASSERT_EVENTUALLY(!is_running(client->pid));
    assert_serves(host, NULL);
    host_stop(host);
}

Test(resume, a_process_id_from_another_namespace_proves_nothing)
{
    const char *const *apart = WORDS("unshare", "--pid", "--fork", "--mount-proc", "--kill-child");
    if (run(join_words(apart, WORDS("true")), NULL)->status != 0)
        SKIP("this user may not make a PID namespace");
    struct host *host = remote_host(NULL, "24h");
    struct relay relay = relay_start(host, 0);
    const char *const *words = join_words(apart, WORDS(cuda_program("scenario"), "hold"));
    struct process *client = client_start(host, words, WORDS(relay.variable));
    process_await_output(client, "ready");
    relay_order(relay, 'd');
    await_state(host, "suspended");
    /* This one is process 1 as well, and started later. */
    assert_passes(client_start(host, words, NULL));
    relay_order(relay, 'u');
    assert_passes(client);
    host_stop(host);
}

Test(resume, a_long_kernel_an_idle_program_and_a_stopped_one_are_not_dead)
{
    struct host *host = remote_host(WORDS("--peer-timeout", "1"), "1s");
    struct process *waiting = client_ready(host, "wait", NULL),
                   *idle = client_ready(host, "hold", NULL);
    struct process *stopped = mixture_start(host, NULL, NULL);
    kill(stopped->pid, SIGSTOP);
    sleep(4); /* twice the time after which a dead one is gone */
    kill(stopped->pid, SIGCONT);
    assert_passes(stopped);
    assert_passes(idle);
    cr_assert(is_running(waiting->pid), "%s", read_text(waiting->err_path));
    host_stop(host);
}

static size_t count_sockets_without_limit(int process)
{
    size_t count = 0;
    for (int number = 0; number < 256; number++) {
        int fd = pidfd_getfd(process, number, 0), limit = -1;
        if (fd < 0)
            continue;
        getsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &limit, &(socklen_t){sizeof limit});
        count += limit == 0;
        close(fd);
    }
    return count;
}

/* With a limit, Linux would cut a program that is stopped in a download. */
Test(resume, every_stream_may_stay_unread_whenever_its_socket_came)
{
    struct host *host = remote_host(NULL, NULL);
    struct relay relay = relay_start(host, 0);
    struct process *client =
        client_ready(host, "hold", WORDS(relay.variable, "VGPU_STRIPES=2", "VGPU_LOG=info"));
    int worker = pidfd_open(host_worker_of(host, client), 0);
    if (pidfd_getfd(worker, STDIN_FILENO, 0) < 0)
        SKIP("this user may not look at a worker's descriptors");
    ASSERT_EVENTUALLY(count_sockets_without_limit(worker) == 3);
    relay_order(relay, 'c');
    ASSERT_EVENTUALLY(log_count(client, "resumed the session"));
    ASSERT_EVENTUALLY(count_sockets_without_limit(worker) == 3);
    assert_passes(client);
    host_stop(host);
}
