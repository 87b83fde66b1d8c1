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
        {"training_step", 1}, {"token_on_one_stream", 1},  {"token_on_two_streams", 1},
        {"state_queries", 0}, {"allocations_in_order", 0}, {"attributes_around_launches", 0},
    };
    struct host *host = host_start(NULL);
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

Test(budgets, a_whole_program_on_the_static_runtime_takes_at_most_25)
{
    struct host *host = host_start(NULL);
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++)
        cr_assert_leq(round_trips(host, WORDS(cuda_program("vector_add_static")), TRANSPORTS[t], 1),
                      25);
    host_stop(host);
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
