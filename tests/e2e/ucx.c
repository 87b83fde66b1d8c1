/* The ucx transport. With TEST_UCX, other suites run all of their programs over it too. */
#include <signal.h>
#include <unistd.h>

#include "tests/e2e/harness/host.h"
#include "tests/e2e/harness/network.h"
#include "tests/e2e/harness/pair.h"

SANDBOXED_SUITE(ucx);

#define OVER_UCX "VGPU_TRANSPORT=ucx"

static struct host *start_on(const char *back_end)
{
    use_ucx(back_end);
    return host_start(NULL);
}

#define ON_BOTH_BACK_ENDS(name)                                                                    \
    Test(ucx, name##_sysv)                                                                         \
    {                                                                                              \
        name(start_on("sysv"));                                                                    \
    }                                                                                              \
    Test(ucx, name##_tcp)                                                                          \
    {                                                                                              \
        name(start_on("tcp"));                                                                     \
    }

static void assert_quiet(const struct host *host, const char *const *words)
{
    const char *stats = scratch("stats.json");
    struct process *client =
        assert_passes(client_start(host, words, WORDS(OVER_UCX, text("VGPU_STATS=%s", stats))));
    cr_assert_str_empty(client->err, "%s logged:\n%s", client->name, client->err);
    cr_assert_str_eq(json_text(parse_json(read_text(stats)), "transport"), "ucx");
}

static void programs_give_right_answers(struct host *host)
{
    assert_quiet(host, WORDS(cuda_program("vector_add_static")));
    assert_quiet(host, WORDS(cuda_program("threads_driver")));
    assert_quiet(host, WORDS(cuda_program("callbacks")));
    assert_quiet(host, WORDS(cuda_program("lifetime"), "a_child_exits", "a_destructor_calls"));
    cr_assert_null(strstr(host_log(host), "UCX"), "the host logged:\n%s", host_log(host));
    host_stop(host);
}
ON_BOTH_BACK_ENDS(programs_give_right_answers)

Test(ucx, one_program_uses_two_hosts)
{
    const char *asked_for = getenv("TEST_UCX");
    use_ucx(asked_for ? asked_for : "tcp");
    struct host_pair pair = host_pair_start(NULL, NULL);
    const char *const *variables = WORDS(pair.variable, OVER_UCX);
    assert_passes(client_start(pair.first, WORDS(cuda_program("halos")), variables));
    if (asked_for)
        assert_passes(client_start(pair.first, WORDS(cuda_program("two_devices")), variables));
    host_pair_stop(pair);
}

static void a_killed_peer_is_an_error(struct host *host)
{
    size_t descriptors = host_descriptors(host);
    for (const char *const *scenario = WORDS("wait", "copy"); *scenario; scenario++) {
        struct process *client = client_ready(host, *scenario, WORDS(OVER_UCX));
        pid_t worker = host_worker_of(host, client);
        kill(client->pid, SIGKILL);
        ASSERT_EVENTUALLY(!is_running(worker));

        client = client_ready(host, *scenario, WORDS(OVER_UCX));
        kill(host_worker_of(host, client), SIGKILL);
        ASSERT_CONTAINS(assert_status(client, EXIT_FAILURE)->out, "returned 46");
    }
    assert_nothing_left(host, descriptors);
    host_stop_after_deaths(host, 2);
}
ON_BOTH_BACK_ENDS(a_killed_peer_is_an_error)

static bool are_cables_up(const char *const *there)
{
    const char *links =
        assert_succeeds(run(join_words(there, WORDS("ip", "link", "show", "type", "veth")), NULL))
            ->out;
    return count_occurrences(links, " state UP") == count_occurrences(links, " state ");
}

/* Its clients go in the namespace that `there` leads to, where the device is "far". */
static struct host *start_across_a_cable(const char *const **there, const char *device)
{
    use_ucx("tcp");
    if (!network_leave())
        SKIP("this user may not make a network namespace");
    *there = network_add("near", "10.0.0");
    network_add("aside", "10.0.1");
    ASSERT_EVENTUALLY(are_cables_up(NULL) && are_cables_up(*there)); /* or UCX passes them over */
    /* UCX looks for devices in /sys, which shows the namespace of whoever mounted it. */
    const char *const *remount =
        WORDS("unshare", "--mount", "sh", "-c", "mount -t sysfs none /sys && exec \"$@\"", "sh");
    *there = join_words(*there, remount);
    struct host *host = host_create("host");
    host->wrapper = join_words(NULL, remount);
    assert_succeeds(host_command(host, WORDS("init", "--renew", "--name", "10.0.0.1")));
    host_serve(host, WORDS("--listen", "10.0.0.1:7447", "--peer-timeout", "1"), WORDS(device));
    cr_assert_eq(unlink(host->socket), 0);
    return host;
}

Test(ucx, a_silent_network_is_an_error_on_both_sides)
{
    const char *const *there;
    struct host *host = start_across_a_cable(&there, "UCX_NET_DEVICES=near");
    struct process *client =
        client_start(host, join_words(there, WORDS(cuda_program("scenario"), "copy")),
                     WORDS(OVER_UCX, "UCX_NET_DEVICES=far"));
    process_await_output(client, "ready");
    network_configure(NULL, WORDS("link", "set", "near", "down"));
    ASSERT_CONTAINS(assert_status(client, EXIT_FAILURE)->out, "returned 46");
    host_await_idle(host);
    host_stop(host);
}

Test(ucx, a_port_that_never_answers_is_given_up_in_time)
{
    const char *const *there;
    struct host *host = start_across_a_cable(&there, "UCX_NET_DEVICES=aside");
    network_configure(there,
                      WORDS("neighbour", "add", "10.0.0.9", "lladdr", "2:0:0:0:0:9", "dev", "far"));
    network_configure(there, WORDS("route", "add", "10.0.1.1", "via", "10.0.0.9"));
    assert_fails_with(client_start(host, join_words(there, WORDS(cuda_program("scenario"), "init")),
                                   WORDS(OVER_UCX, "UCX_NET_DEVICES=far", "VGPU_TIMEOUT=3")),
                      WORDS("UCX did not connect"));
    host_await_idle(host);
    host_stop(host);
}

/* UCX can take seconds to start on an adapter. */
Test(ucx, a_slow_start_has_all_of_handshake_timeout)
{
    if (IS_SANITIZED)
        SKIP("a sanitizer can't run under strace");
    use_ucx("tcp");
    struct host *host = host_create("host");
    host_serve(host, WORDS("--handshake-timeout", "30"), NULL);
    const char *const *slowly = WORDS("strace", "-o", scratch("calls"), "-e", "trace=epoll_create",
                                      "-e", "inject=epoll_create:delay_enter=5200ms:when=1");
    assert_passes(client_start(host, join_words(slowly, WORDS(cuda_program("vector_add_driver"))),
                               WORDS(OVER_UCX, "VGPU_TIMEOUT=30")));
    ASSERT_CONTAINS(read_text(scratch("calls")), "DELAYED");
    host_stop(host);
}

static const char *guest_says(const struct host *host, const char *const *variables)
{
    return assert_succeeds(client_start(host, WORDS(cuda_program("guest")), variables))->out;
}

Test(ucx, the_stub_is_still_a_guest)
{
    struct host *host = start_on("tcp");
    ASSERT_CONTAINS(guest_says(host, WORDS(OVER_UCX)),
                    "signals kept, code kept, environment kept, UCX loaded");
    ASSERT_CONTAINS(guest_says(host, NULL), "UCX absent");
    /* The user's own settings win, and show that the program can tell. */
    if (!IS_SANITIZED)
        ASSERT_CONTAINS(guest_says(host, WORDS(OVER_UCX, "UCX_DEBUG_SIGNO=1", "UCX_MEM_EVENTS=y")),
                        "signals changed, code changed");
    host_stop(host);
}

Test(ucx, it_takes_both_the_operator_and_the_user_to_choose_it)
{
    struct host *host = start_on("tcp");
    const char *other = host_add_tenant(host, "other", NULL);
    assert_refused(host, WORDS(other, OVER_UCX), WORDS("may not use the transport ucx"));
    host_set(host, "other", WORDS("--transports", "ucx"));
    assert_refused(host, WORDS(other), WORDS("not encrypted", OVER_UCX));
    const json_t *allowed = json_object_get(host_tenant(host, "other"), "transports");
    cr_assert(json_array_size(allowed) == 1 &&
              strcmp(json_string_value(json_array_get(allowed, 0)), "ucx") == 0);
    host_await_idle(host);
    struct process *client = client_ready(host, "hold", WORDS(other, OVER_UCX));
    cr_assert_str_eq(json_text(json_array_get(host_ask(host, "sessions"), 0), "transport"), "ucx");
    assert_passes(client);
    ASSERT_CONTAINS(
        assert_succeeds(client_start(host, WORDS(built("bin/vgpu"), "info"), WORDS(OVER_UCX)))->out,
        "Transport         ucx\n");
    host_stop(host);
}

Test(ucx, a_failure_to_open_is_one_line_with_its_cause)
{
    use_ucx("tcp");
    struct host *host = host_create("host");
    host_serve(host, NULL, WORDS("UCX_TLS=pigeon"));
    assert_refused(host, WORDS(OVER_UCX), WORDS("on the host, UCX did not start", "pigeon"));
    assert_refused(host, WORDS(OVER_UCX, "UCX_TLS=owl"), WORDS("owl", "UCX_NET_DEVICES"));
    assert_succeeds(run(WORDS("cp", built("lib/vgpu/libcuda.so.1"), scratch("home")), NULL));
    assert_refused(host, WORDS(OVER_UCX, text("LD_LIBRARY_PATH=%s", scratch("home"))),
                   WORDS("there is no libvgpu-ucx.so", "install vgpu-ucx"));
    host_await_idle(host);
    host_stop(host);
}

Test(ucx, sides_with_no_back_end_in_common_are_told_so)
{
    struct host *host = start_on("sysv");
    assert_refused(host, WORDS(OVER_UCX, "UCX_TLS=tcp"), WORDS("UCX did not connect", "UCX_TLS"));
    host_await_idle(host);
    host_stop(host);
}

/* A worker of root's is another user, and so could not open the program's shared memory. */
Test(ucx, left_to_itself_it_finds_a_back_end_that_works)
{
    use_ucx("tcp");
    unsetenv("UCX_TLS");
    struct host *host = host_start(NULL);
    assert_quiet(host, WORDS(cuda_program("vector_add_driver")));
    host_stop(host);
    host_serve(host, WORDS("--worker-user", "root"), NULL);
    assert_quiet(host, WORDS(cuda_program("vector_add_driver")));
    host_stop(host);
}
