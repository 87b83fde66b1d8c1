/* How many round trips common loops take. Over a real network, that is what they cost. */
#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(budgets);

static const char *const TRANSPORTS[] = {"VGPU_TRANSPORT=shm", "VGPU_TRANSPORT=tls"};

static long long round_trips(const struct host *host, const char *const *words,
                             const char *transport, int rounds)
{
    const char *path = scratch("stats.json");
    assert_passes(client_start(
        host, words,
        WORDS(transport, text("VGPU_STATS=%s", path), text("BUDGET_ROUNDS=%d", rounds))));
    return json_number(parse_json(read_text(path)), "round_trips");
}

Test(budgets, ten_more_rounds_cost_no_more_than_this)
{
    static const struct {
        const char *loop;
        int each;
    } BUDGETS[] = {
        {"training_step", 1},
        {"token_on_one_stream", 1},
        {"token_on_two_streams", 1},
        {"state_queries", 0},
        {"allocations_in_order", 0},
        {"attributes_around_launches", 0},
        {"limits_and_clusters", 0},
        {"pointers_into_pools_and_mappings", 0},
        {"token_after_other_streams", 1},
        {"weights_through_pinned_memory", 0},
    };
    struct host *host = host_start(WORDS("VGPU_SOFT_MODEL=h100"));
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++) {
        for (size_t b = 0; b < VGPU_COUNT(BUDGETS); b++) {
            const char *const *words = WORDS(cuda_program("budgets"), BUDGETS[b].loop);
            long long more = round_trips(host, words, TRANSPORTS[t], 11) -
                             round_trips(host, words, TRANSPORTS[t], 1);
            cr_assert_eq(more, 10LL * BUDGETS[b].each, "%s with %s took %lld", BUDGETS[b].loop,
                         TRANSPORTS[t], more);
        }
    }
    host_stop(host);
}

Test(budgets, host_functions_that_only_events_join_share_one_round_trip)
{
    struct host *host = host_start(NULL);
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++) {
        struct process *client =
            client_start(host, WORDS(cuda_program("callback_chain")), WORDS(TRANSPORTS[t]));
        process_await_output(client, "ready");
        dprintf(client->input, "%d\n", host_worker_of(host, client));
        assert_passes(client);
    }
    host_stop(host);
}

Test(budgets, a_whole_program_on_the_static_runtime_takes_at_most_25)
{
    struct host *host = host_start(NULL);
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++)
        cr_assert_leq(round_trips(host, WORDS(cuda_program("vector_add_static")), TRANSPORTS[t], 1),
                      25);
    host_stop(host);
}

Test(budgets, a_whole_program_that_does_hundreds_of_new_things_waits_for_few)
{
    static const struct {
        const char *work;
        int most;
    } BUDGETS[] = {
        {"capture", 25}, {"nodes", 30}, {"kernels", 20}, {"settings", 20}, {"times", 20}};
    struct host *host = host_start(NULL);
    for (size_t b = 0; b < VGPU_COUNT(BUDGETS); b++) {
        const char *const *words = WORDS(cuda_program("first_uses"), BUDGETS[b].work);
        for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++) {
            long long count = round_trips(host, words, TRANSPORTS[t], 1);
            cr_assert_leq(count, BUDGETS[b].most, "%s with %s took %lld", BUDGETS[b].work,
                          TRANSPORTS[t], count);
        }
        cr_assert_gt(round_trips(host, words, "VGPU_SYNC=1", 1), 200);
    }
    host_stop(host);
}

/* The stub can't foresee these, so each is posted. The program expects to hear of it in time. */
Test(budgets, a_graph_that_lacks_a_posted_call_never_runs)
{
    static const char *const FAILURES[][2] = {{"cuLaunchKernel", "capture"},
                                              {"cuStreamWaitEvent", "capture"},
                                              {"cuGraphAddKernelNode", "nodes"},
                                              {"cuGraphExecKernelNodeSetParams", "nodes"}};
    for (size_t f = 0; f < VGPU_COUNT(FAILURES); f++) {
        struct host *host = host_create(FAILURES[f][0]);
        host_serve(host, NULL,
                   WORDS(text("VGPU_SOFT_FAIL=%s:2:CUDA_ERROR_OUT_OF_MEMORY", FAILURES[f][0])));
        const struct process *client = assert_passes(
            client_start(host, WORDS(cuda_program("first_uses"), FAILURES[f][1], "fails"), NULL));
        ASSERT_CONTAINS(client->err, text("an earlier %s", FAILURES[f][0]));
        host_stop(host);
    }
}

Test(budgets, no_saving_changes_a_result)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_MODE=lazy"));
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++)
        round_trips(host, WORDS(cuda_program("budgets")), TRANSPORTS[t], 2);
    host_stop(host);
}

Test(budgets, the_summary_shows_what_waited)
{
    struct host *host = host_start(NULL);
    const char *path = scratch("stats.json");
    const struct process *client = assert_passes(client_start(
        host,
        WORDS(built("bin/vgpu"), "run", "--stats", "--", cuda_program("budgets"), "training_step"),
        WORDS("BUDGET_ROUNDS=7", text("VGPU_STATS=%s", path))));
    const char *row = strstr(client->err, "cuStreamSynchronize ");
    cr_assert(row, "it said:\n%s", client->err);
    char *rest;
    cr_assert_eq(strtol(strchr(row, ' '), &rest, 10), 7);
    cr_assert_eq(strtol(rest, NULL, 10), 7);
    cr_assert_null(strstr(client->err, "cuLaunchKernel"));
    const json_t *functions = json_object_get(parse_json(read_text(path)), "functions");
    cr_assert_gt(json_number(json_object_get(functions, "cuStreamSynchronize"), "waited_us"), 0);
    cr_assert_eq(json_number(json_object_get(functions, "cuLaunchKernel"), "waited_us"), 0);
    host_stop(host);
}
