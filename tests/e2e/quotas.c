/* Memory quotas, and the zeroing of device memory. The sizes are those of programs/quota.h. */
#include <signal.h>
#include <unistd.h>

#include "tests/e2e/harness/host.h"
#include "tests/e2e/harness/wire.h"

SANDBOXED_SUITE(quotas);

enum {
    QUOTA = 64 << 20
};

static struct host *start_limited(const char *const *flags, const char *const *variables)
{
    struct host *host = host_create("host");
    host_set(host, TENANT, WORDS("--memory", "64MiB", "--pinned-memory", "4MiB"));
    host_serve(host, flags, variables);
    return host;
}

static struct process *start_case(const struct host *host, const char *name,
                                  const char *const *variables)
{
    return client_start(host, WORDS(cuda_program("quota_limits"), name), variables);
}

static void let_go_on(const struct process *client)
{
    cr_assert_eq(write(client->input, "\n", 1), 1);
}

static json_t *first_device(const json_t *row)
{
    return json_array_get(json_object_get(row, "devices"), 0);
}

static void assert_holds_nothing(const struct host *host)
{
    json_t *tenant = host_tenant(host, TENANT), *devices = json_object_get(tenant, "devices");
    cr_assert_gt(json_array_size(devices), 0);
    for (size_t i = 0; i < json_array_size(devices); i++)
        cr_assert_eq(json_number(json_array_get(devices, i), "used_bytes"), 0);
    cr_assert_eq(json_number(tenant, "pinned_bytes"), 0);
}

static void finish(struct host *host)
{
    host_await_idle(host);
    assert_holds_nothing(host);
    host_stop(host);
}

Test(quotas, usage_follows_a_model_and_returns_to_zero)
{
    struct host *host = start_limited(NULL, WORDS("VGPU_SOFT_MODE=inline"));
    struct process *client =
        client_start(host, WORDS(cuda_program("quota_model")), WORDS("VGPU_LOG=error"));
    for (int i = 0; i < 10; i++) /* on a busy machine, the whole outlasts the patience */
        process_await_output(client, text("%d tenths", i));
    process_await_output(client, "all is freed");
    assert_holds_nothing(host);
    assert_passes(client);
    host_stop(host);
}

Test(quotas, every_route_is_charged)
{
    struct host *host = start_limited(NULL, WORDS("VGPU_SOFT_DEVICES=2"));
    const struct process *client =
        assert_passes(client_start(host, WORDS(cuda_program("quota_routes")), NULL));
    cr_assert_eq(count_occurrences(client->err, ": 100 MiB would pass"), 3, "%s", client->err);
    ASSERT_CONTAINS(client->err, "quota of 4 MiB of pinned memory");
    finish(host);
}

Test(quotas, what_the_driver_fails_to_give_is_refunded)
{
    /* The first pages that are registered are the context's own. */
    const char *failures = "VGPU_SOFT_FAIL=cuMemsetD8Async:1:CUDA_ERROR_UNKNOWN,cuMemHostRegister:"
                           "2:CUDA_ERROR_UNKNOWN";
    for (const char *const *name = WORDS("cuMemAlloc", "cuMemAllocAsync", "cuMemCreate",
                                         "cuArray3DCreate", "cuCtxCreate");
         *name; name++)
        failures = text("%s,%s:1:CUDA_ERROR_UNKNOWN", failures, *name);
    struct host *host = start_limited(NULL, WORDS(failures));
    assert_passes(start_case(host, "the_driver_fails", NULL));
    finish(host);
}

Test(quotas, a_block_that_small_allocations_share_is_charged_whole)
{
    struct host *host = start_limited(
        WORDS("--driver", built("tests/e2e/libpacking_driver.so"), "--sandbox", "no"), NULL);
    assert_passes(start_case(host, "small_allocations_share_blocks", NULL));
    finish(host);
}

Test(quotas, most_of_the_quota_comes_and_goes_asynchronously)
{
    /* In this mode a stream reaches a free only if something waits for it. */
    struct host *host = start_limited(NULL, WORDS("VGPU_SOFT_MODE=lazy"));
    assert_passes(start_case(host, "most_of_it_for_ever", NULL));
    finish(host);
}

Test(quotas, past_the_limit_the_context_still_works)
{
    struct host *host = start_limited(NULL, NULL);
    const struct process *client = assert_passes(start_case(host, "one_byte_too_many", NULL));
    cr_assert_eq(count_occurrences(client->err, "\n"), 1, "it said:\n%s", client->err);
    ASSERT_CONTAINS(client->err, "cuMemAlloc: 512 B would pass this tenant's quota of 64 MiB");
    ASSERT_CONTAINS(client->err, "tenant set --memory");
    assert_passes(start_case(host, "a_refusal_spares_a_capture", NULL));
    finish(host);
}

Test(quotas, of_two_sessions_racing_for_the_last_block_one_wins)
{
    struct host *host = start_limited(NULL, NULL);
    assert_passes(start_case(host, "two_sessions_race", NULL));
    finish(host);
}

Test(quotas, shared_memory_is_charged_once_and_outlasts_its_exporter)
{
    struct host *host = start_limited(NULL, NULL);
    assert_passes(start_case(host, "a_descriptor_keeps_its_memory_charged", NULL));
    host_await_idle(host);
    assert_passes(start_case(host, "borrowed_memory_is_charged_once", NULL));
    finish(host);
}

Test(quotas, no_client_setting_lifts_a_limit)
{
    struct host *host = start_limited(NULL, WORDS("VGPU_SOFT_DEVICES=2"));
    for (const char *const *setting = WORDS("VGPU_SYNC=1", "VGPU_TRANSPORT=tls",
                                            "CUDA_VISIBLE_DEVICES=1", "VGPU_SOFT_DEVICES=4");
         *setting; setting++) {
        assert_passes(start_case(host, "one_byte_too_many", WORDS(*setting)));
        host_await_idle(host);
    }
    finish(host);
}

Test(quotas, a_running_program_follows_its_quota)
{
    struct host *host = start_limited(NULL, NULL);
    struct process *client = start_case(host, "the_quota_changes", NULL);
    static const char *const STEPS[][2] = {
        {"raise it", "128MiB"}, {"lower it", "32MiB"}, {"pass the device's size", "1TiB"}};
    for (size_t i = 0; i < VGPU_COUNT(STEPS); i++) {
        process_await_output(client, STEPS[i][0]);
        host_set(host, TENANT, WORDS("--memory", STEPS[i][1]));
        let_go_on(client);
    }
    assert_passes(client);
    finish(host);
}

/* Gives what its cuMemGetInfo says is in use. */
static long long start_holding(const struct host *host, struct process **client)
{
    *client = start_case(host, "hold_some", NULL);
    process_await_output(*client, "ready");
    return strtoll(strstr(read_text((*client)->out_path), "holding ") + 8, NULL, 10);
}

Test(quotas, without_one_sessions_still_share_the_device)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_MEMORY=64MiB"));
    struct process *first, *second;
    long long each = start_holding(host, &first), used = start_holding(host, &second);
    cr_assert(each >= 6 << 20 && used == 2 * each, "they saw %lld and %lld", each, used);
    let_go_on(first);
    let_go_on(second);
    assert_passes(first);
    assert_passes(second);
    finish(host);
}

Test(quotas, every_view_agrees)
{
    struct host *host = start_limited(WORDS("--metrics", "127.0.0.1:0"), NULL);
    struct process *first, *second;
    long long each = start_holding(host, &first), used = start_holding(host, &second);
    cr_assert(each > 7 << 20 && used == 2 * each, "they saw %lld and %lld", each, used);

    json_t *nvml = first_device(parse_json(
        assert_succeeds(client_run(host, WORDS(built("bin/vgpu"), "smi", "--json"), NULL))->out));
    cr_assert_eq(json_number(nvml, "memory_total_bytes"), QUOTA);
    cr_assert_eq(json_number(nvml, "memory_used_bytes"), used);
    cr_assert_eq(json_number(nvml, "memory_free_bytes"), QUOTA - used);

    json_t *tenant = host_tenant(host, TENANT);
    cr_assert_eq(json_number(first_device(tenant), "used_bytes"), used);
    cr_assert_eq(json_number(first_device(tenant), "limit_bytes"), QUOTA);
    cr_assert_eq(json_number(tenant, "pinned_bytes"), 2 << 20);
    json_t *sessions = host_ask(host, "sessions");
    for (size_t i = 0; i < 2; i++)
        cr_assert_eq(json_number(json_array_get(sessions, i), "memory_bytes"), each);

    const char *metrics = wire_get(host, "/metrics");
    ASSERT_CONTAINS(
        metrics,
        text("\nvgpu_tenant_memory_bytes{tenant=\"" TENANT "\",device=\"0\"} %lld\n", used));
    ASSERT_CONTAINS(metrics, "\nvgpu_tenant_pinned_bytes{tenant=\"" TENANT "\"} 2097152\n");
    let_go_on(first);
    let_go_on(second);
    assert_passes(first);
    assert_passes(second);
    finish(host);
}

Test(quotas, a_killed_worker_holds_nothing)
{
    struct host *host = start_limited(NULL, NULL);
    struct process *client;
    cr_assert_gt(start_holding(host, &client), 0);
    pid_t worker = (pid_t)json_number(json_array_get(host_ask(host, "sessions"), 0), "worker_pid");
    cr_assert(worker > 1 && kill(worker, SIGKILL) == 0);
    ASSERT_EVENTUALLY(json_array_size(host_ask(host, "sessions")) == 0);
    assert_holds_nothing(host);
    assert_passes(start_case(host, "one_byte_too_many", NULL));
    host_stop_after_deaths(host, 1);
}

/* The second run shows that the first could have failed. */
Test(quotas, new_memory_is_zeroed_unless_that_is_turned_off)
{
    static const char *const RUNS[][2] = {{"yes", "NEW_BYTE=0"}, {"no", "NEW_BYTE=0xa5"}};
    struct host *host = host_create("host");
    for (size_t i = 0; i < VGPU_COUNT(RUNS); i++) {
        host_serve(host, WORDS("--zero-memory", RUNS[i][0]),
                   WORDS("VGPU_SOFT_DEVICES=2", "VGPU_SOFT_MODE=lazy"));
        assert_passes(client_start(host, WORDS(cuda_program("zeroing")), WORDS(RUNS[i][1])));
        finish(host);
    }
}
