/* Compute limits, from a launch to the tenant's account. tests/unit/daemon has the policy, and the
 * benchmark the shares that come of it. */
#include <unistd.h>

#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(time_slices);

#define LINGER_SECONDS 0.05

static const json_t *claim_of(const struct host *host, const char *tenant)
{
    return json_array_get(json_object_get(host_tenant(host, tenant), "devices"), 0);
}

static double charged(const struct host *host, const char *tenant)
{
    return json_real_value(json_object_get(claim_of(host, tenant), "device_seconds"));
}

static struct process *launch(const struct host *host, const char *way,
                              const char *const *variables)
{
    struct process *client = client_start(host, WORDS(cuda_program("time_slices"), way), variables);
    process_await_output(client, "ready");
    return client;
}

/* The kernel has one thread, and runs until the clock has moved, so it can't be charged less. */
Test(time_slices, a_cap_covers_every_way_to_launch)
{
    struct host *host = host_start(NULL);
    host_set(host, TENANT, WORDS("--cap", "90"));
    for (const char *const *way = WORDS("plain", "extended", "cooperative", "legacy", "graph");
         *way; way++) {
        double before = charged(host, TENANT);
        struct process *client = launch(host, *way, NULL);
        ASSERT_EVENTUALLY(charged(host, TENANT) >= before + 0.9 * LINGER_SECONDS);
        assert_passes(client);
        host_await_idle(host);
    }
    host_stop(host);
}

/* At 1% the first debt takes seconds to pay, so the charge comes to rest with work still to run. */
Test(time_slices, callbacks_let_no_work_past_a_cap)
{
    struct host *host = host_start(NULL);
    host_set(host, TENANT, WORDS("--cap", "1"));
    struct process *client =
        client_start(host, WORDS(cuda_program("time_slices"), "pipeline"), NULL);
    ASSERT_EVENTUALLY(charged(host, TENANT) > 0);
    double before, now = charged(host, TENANT);
    do {
        before = now;
        now = charged(host, TENANT);
    } while (now > before);
    host_set(host, TENANT, WORDS("--cap", "99"));
    process_await_output(client, "ready");
    ASSERT_EVENTUALLY(charged(host, TENANT) >= now + 0.9 * LINGER_SECONDS);
    assert_passes(client);
    host_stop(host);
}

static double charged_on_second(const struct host *host)
{
    const json_t *devices = json_object_get(host_tenant(host, TENANT), "devices");
    return json_real_value(json_object_get(json_array_get(devices, 1), "device_seconds"));
}

/* As above, the charge comes to rest after one kernel of the four. */
Test(time_slices, a_member_whose_work_has_not_started_lets_no_other_past_a_cap)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_DEVICES=2"));
    host_set(host, TENANT, WORDS("--cap", "1"));
    struct process *client = client_start(host, WORDS(cuda_program("time_slices"), "gang"), NULL);
    ASSERT_EVENTUALLY(charged_on_second(host) >= 0.9 * LINGER_SECONDS);
    double before, now = charged_on_second(host);
    do {
        before = now;
        usleep((useconds_t)(8e6 * LINGER_SECONDS));
        now = charged_on_second(host);
    } while (now > before);
    cr_assert_leq(json_number(json_array_get(host_ask(host, "sessions"), 0), "launches"), 3);
    host_set(host, TENANT, WORDS("--cap", "99"));
    assert_passes(client);
    host_stop(host);
}

Test(time_slices, a_lone_tenant_is_not_timed_until_a_rival_comes)
{
    struct host *host = host_start(NULL);
    const char *rival = host_add_tenant(host, "rival", NULL);
    struct process *first = launch(host, "plain", NULL);
    cr_assert(json_is_false(json_object_get(claim_of(host, TENANT), "timed")));
    struct process *second = launch(host, "plain", WORDS(rival));
    ASSERT_EVENTUALLY(charged(host, "rival") >= 0.9 * LINGER_SECONDS);
    cr_assert(json_is_true(json_object_get(claim_of(host, TENANT), "timed")));
    assert_passes(first);
    assert_passes(second);
    host_stop(host);
}

Test(time_slices, a_kernel_that_never_ends_holds_up_nobody)
{
    struct host *host = host_start(NULL);
    host_set(host, TENANT, WORDS("--cap", "90"));
    client_ready(host, "wait", NULL);
    assert_passes(launch(host, "plain", WORDS(host_add_tenant(host, "rival", NULL))));
    host_stop(host);
}

static void check_in_turns(const char *mode)
{
    struct host *host = host_start(WORDS(text("VGPU_SOFT_MODE=%s", mode), "VGPU_SOFT_DEVICES=2"));
    host_set(host, TENANT, WORDS("--cap", "99"));
    for (const char *const *way = WORDS("callbacks", "reset"); *way; way++)
        assert_passes(launch(host, *way, NULL));
    if (test_amount("TEST_STRICT", 8) >= 8) /* its streams may not share a queue */
        assert_passes(launch(host, "backwards", NULL));
    for (const char *const *name = WORDS("graph_capture", "threads_driver"); *name; name++)
        assert_passes(client_start(host, WORDS(cuda_program(*name)), NULL));
    host_stop(host);
}

Test(time_slices, change_no_result_async)
{
    check_in_turns("async");
}

Test(time_slices, change_no_result_lazy)
{
    check_in_turns("lazy");
}
