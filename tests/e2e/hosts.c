/* One program on the devices of two hosts. */
#include <signal.h>

#include "tests/e2e/harness/network.h"
#include "tests/e2e/harness/pair.h"

SANDBOXED_SUITE(hosts);

static struct process *start(struct host_pair pair, const char *const *words,
                             const char *const *variables)
{
    return client_start(pair.first, words, join_words(WORDS(pair.variable), variables));
}

static const char *const *on_two_soft_devices(void)
{
    return join_words(
        NULL, WORDS(text("LD_LIBRARY_PATH=%s", built("lib/vgpu/soft")), "VGPU_SOFT_DEVICES=2"));
}

/* Once the last program's memory is back. Returns what this one logged. */
static const char *run_apart(struct host_pair pair, const char *name, const char *const *variables)
{
    host_await_idle(pair.first);
    host_await_idle(pair.second);
    return assert_passes(start(pair, WORDS(cuda_program("two_devices"), "apart", name), variables))
        ->err;
}

Test(hosts, two_devices_behave_as_on_one_machine)
{
    const char *const *words = WORDS(cuda_program("two_devices"));
    if (!IS_SANITIZED)
        assert_passes(process_start(words, on_two_soft_devices()));
    struct host_pair pair = host_pair_start(NULL, NULL);
    const char *log = assert_passes(start(pair, words, NULL))->err;
    cr_assert(count_occurrences(log, "\n") == 1 &&
                  strstr(log, "cuEventRecord: it names things of both"),
              "%s", log);
    host_set(pair.first, TENANT, WORDS("--pinned-memory", "16MiB"));
    host_set(pair.second, TENANT, WORDS("--pinned-memory", "16MiB"));
    log = run_apart(pair, "pinned_quotas_refuse_cleanly_and_come_back", NULL);
    cr_assert(count_occurrences(log, "\n") == 1 && strstr(log, "12 MiB would pass"), "%s", log);
    run_apart(pair, "a_launch_that_a_quota_refused_works_later", WORDS("VGPU_TRANSPORT=tls"));
    run_apart(pair, "peers_are_out_of_reach", NULL);
    run_apart(pair, "the_legacy_stream_follows_both_devices", NULL);
    run_apart(pair, "a_fault_ends_the_other_hosts_wait", NULL);
    host_pair_stop(pair);
}

Test(hosts, copies_pass_through_the_client_where_links_are_off)
{
    struct host_pair pair =
        host_pair_start(WORDS("--host-links", "no"), WORDS("VGPU_SOFT_MODE=lazy"));
    for (const char *const *name =
             WORDS("copies_pass_a_pending_callback", "copies_cross_in_opposite_directions");
         *name; name++)
        assert_passes(
            start(pair, WORDS(cuda_program("two_devices"), *name), WORDS("VGPU_TRANSPORT=tls")));
    cr_assert_null(strstr(host_log(pair.first), "linking to"));
    host_pair_stop(pair);
}

static void check_random_programs(const char *mode, const char *first, const char *transport)
{
    const char *const *words =
        WORDS(cuda_program("random_programs"), first,
              text("%lu", test_amount("TEST_PROGRAMS", IS_SANITIZED ? 6 : 20)), "2");
    const char *direct = assert_passes(process_start(words, on_two_soft_devices()))->out;
    struct host_pair pair = host_pair_start(NULL, WORDS(text("VGPU_SOFT_MODE=%s", mode)));
    cr_assert_str_eq(assert_passes(start(pair, words, WORDS(transport)))->out, direct);
    host_pair_stop(pair);
}

Test(hosts, random_programs_async)
{
    check_random_programs("async", "0", "VGPU_TRANSPORT=shm");
}

Test(hosts, random_programs_lazy)
{
    check_random_programs("lazy", "100000", "VGPU_TRANSPORT=tls");
}

Test(hosts, devices_are_listed_in_order_and_can_be_hidden)
{
    struct host *first = host_create("first"), *second = host_copy(first, "second");
    host_serve(first, NULL, WORDS("VGPU_SOFT_ARCH=8.0"));
    host_serve(second, NULL, WORDS("VGPU_SOFT_ARCH=9.0", "VGPU_SOFT_DEVICES=2"));
    struct host_pair pair = {first, second,
                             text("VGPU_HOST=%s,unix:%s,", first->address, second->socket)};
    const char *const *info = WORDS(built("bin/vgpu"), "info");
    const char *all = assert_succeeds(start(pair, info, NULL))->out;
    cr_assert(count_occurrences(all, "\nHost ") == 2 && count_occurrences(all, "\nDevice ") == 3,
              "%s", all);
    cr_assert_lt(strstr(all, "capability 8.0"), strstr(all, "Device 1"));
    const char *some = assert_succeeds(start(pair, info, WORDS("CUDA_VISIBLE_DEVICES=2,0")))->out;
    cr_assert(count_occurrences(some, "\nDevice ") == 2 &&
                  strstr(some, "capability 8.0") > strstr(some, "Device 1"),
              "%s", some);

    struct process *holder =
        client_ready(first, "hold", WORDS(pair.variable, "CUDA_VISIBLE_DEVICES=2"));
    const json_t *devices = json_object_get(
        parse_json(assert_succeeds(start(pair, WORDS(info[0], "smi", "--json"), NULL))->out),
        "devices");
    cr_assert_eq(json_array_size(devices), 3);
    for (size_t i = 0; i < 3; i++)
        cr_assert_eq(json_number(json_array_get(devices, i), "memory_used_bytes") > 0, i == 2);
    assert_passes(holder);
    host_pair_stop(pair);
}

Test(hosts, losing_one_fails_only_its_own_devices)
{
    struct host_pair pair = host_pair_start(NULL, NULL);
    for (const char *const *name =
             WORDS("the_second_outlives_the_first", "a_copy_that_a_loss_spoils_is_reported");
         *name; name++) {
        struct process *client =
            start(pair, WORDS(cuda_program("two_devices"), "apart", *name), NULL);
        process_await_output(client, "ready");
        kill(host_worker_of(pair.first, client), SIGKILL);
        cr_assert_eq(count_occurrences(assert_passes(client)->err, "calls fail from now on"), 1);
    }
    host_stop_after_deaths(pair.first, 2);
    host_stop(pair.second);
}

/* The client's namespace routes between the hosts', which it need not. */
static struct host_pair start_apart(void)
{
    struct host *first = host_create("first");
    assert_succeeds(
        host_command(first, WORDS("init", "--renew", "--name", "10.0.1.2", "--name", "10.0.2.2")));
    struct host *second = host_copy(first, "second");
    first->wrapper = network_add("first", "10.0.1");
    second->wrapper = network_add("second", "10.0.2");
    host_serve(first, WORDS("--listen", "10.0.1.2:7447", "--peer-timeout", "2"), NULL);
    host_serve(second, WORDS("--listen", "10.0.2.2:7447", "--peer-timeout", "2"), NULL);
    write_text("/proc/sys/net/ipv4/ip_forward", "1");
    return (struct host_pair){first, second, "VGPU_HOST=10.0.1.2,10.0.2.2"};
}

/* The bytes that the client moved, for each that the devices traded. */
static double trade_halos(struct host_pair pair)
{
    const char *file = scratch("stats.json");
    struct process *client = start(pair, WORDS(cuda_program("halos")),
                                   WORDS("VGPU_TRANSPORT=tls", text("VGPU_STATS=%s", file)));
    double traded = strtod(assert_passes(client)->out, NULL);
    return (double)json_number(parse_json(read_text(file)), "bytes_received") / traded;
}

Test(hosts, halos_go_from_worker_to_worker_where_they_can)
{
    if (!network_leave())
        SKIP("this user may not make a network namespace");
    struct host_pair pair = start_apart();
    /* The final download is an eighth of what was traded. */
    cr_assert_lt(trade_halos(pair), 0.25);
    network_configure(pair.first->wrapper, WORDS("route", "add", "unreachable", "10.0.2.0/24"));
    network_configure(pair.second->wrapper, WORDS("route", "add", "unreachable", "10.0.1.0/24"));
    cr_assert_gt(trade_halos(pair), 1);
    host_pair_stop(pair);
}

Test(hosts, a_copy_whose_link_breaks_goes_on_through_the_client)
{
    if (!network_leave())
        SKIP("this user may not make a network namespace");
    struct host_pair pair = start_apart();
    struct process *client =
        start(pair, WORDS(cuda_program("two_devices"), "apart", "a_copy_waits_for_input"), NULL);
    process_await_output(client, "ready");
    ASSERT_CONTAINS(host_log(pair.second), "linking to the host at 10.0.1.2:7447");
    write_text("/proc/sys/net/ipv4/ip_forward", "0");
    assert_passes(client);
    host_pair_stop(pair);
}
