/* The round trips of uploads, frees and host functions, which are posted where they can be. */
#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(uploads);

static long long round_trips(const struct host *host, const char *name, const char *transport,
                             int rounds)
{
    const char *path = scratch("stats.json");
    assert_passes(
        client_start(host, WORDS(cuda_program("uploads"), name),
                     WORDS(text("VGPU_TRANSPORT=%s", transport), "VGPU_SYNC=0",
                           text("VGPU_STATS=%s", path), text("UPLOAD_ROUNDS=%d", rounds))));
    return json_number(parse_json(read_text(path)), "round_trips");
}

Test(uploads, a_process_that_loads_500_tensors_takes_at_most_560)
{
    struct host *host = host_start(NULL);
    cr_assert_leq(round_trips(host, "allocate_fill_and_free_500_tensors", "tls", 1), 560);
    host_stop(host);
}

Test(uploads, six_more_rounds_cost_this)
{
    static const struct {
        const char *loop;
        int each;
    } BUDGETS[] = {
        {"tensors_into_an_idle_context", 0},
        {"tensors_behind_work", 1},
        {"blocking_uploads_behind_work", 1},
        {"long_tensors_behind_work", 1},
        {"host_functions", 0},
        {"large_frees", 3},
    };
    struct host *host = host_start(NULL);
    host_set(host, TENANT, WORDS("--memory", "256MiB"));
    for (size_t b = 0; b < VGPU_COUNT(BUDGETS); b++) {
        long long more = round_trips(host, BUDGETS[b].loop, "shm", 7) -
                         round_trips(host, BUDGETS[b].loop, "shm", 1);
        cr_assert_eq(more, 6LL * BUDGETS[b].each, "%s took %lld", BUDGETS[b].loop, more);
    }
    host_stop(host);
}

static long long waits_in_14_uploads(const struct host *host)
{
    round_trips(host, "a_stream_of_uploads_behind_work", "tls", 14);
    const json_t *functions =
        json_object_get(parse_json(read_text(scratch("stats.json"))), "functions");
    return json_number(json_object_get(functions, "cuMemcpyHtoDAsync"), "round_trips");
}

Test(uploads, the_staging_grows_for_a_network_unless_the_tenant_has_little_ram)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_MODE=lazy"));
    cr_assert_eq(waits_in_14_uploads(host), 1);
    host_set(host, TENANT, WORDS("--pinned-memory", "16MiB"));
    cr_assert_gt(waits_in_14_uploads(host), 1);
    host_stop(host);
}

Test(uploads, a_grown_staging_does_not_overfill_a_stream)
{
    struct host *host = host_start(NULL);
    round_trips(host, "a_flood_of_uploads_holds_up_only_its_thread", "tls", 1);
    host_stop(host);
}

Test(uploads, no_saving_changes_a_result)
{
    const char *const *words =
        WORDS(cuda_program("uploads"), "tensors_into_an_idle_context", "tensors_behind_work",
              "host_functions", "another_threads_work_breaks_into_uploads",
              "a_bad_free_fails_at_once", "a_free_waits_for_work");
    struct host *host = host_start(WORDS("VGPU_SOFT_MODE=lazy"));
    for (const char *const *transport = tested_transports(); *transport; transport++)
        assert_passes(client_start(host, words, WORDS(text("VGPU_TRANSPORT=%s", *transport))));
    assert_passes(client_start(host, words, WORDS("VGPU_SYNC=1")));
    host_stop(host);
}

Test(uploads, a_callback_that_the_driver_refuses_late_still_runs)
{
    struct host *host = host_start(NULL);
    round_trips(host, "a_callback_behind_a_fault_gets_the_error", "tls", 1);
    host_stop(host);
}
