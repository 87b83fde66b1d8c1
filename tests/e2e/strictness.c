/* vgpu above a driver that is stricter than the software device is by default. With TEST_STRICT,
 * all the other suites run above such a one too. */
#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(strictness);

#define STRICT "VGPU_SOFT_STRICT=all"
#define ONE_QUEUE "CUDA_DEVICE_MAX_CONNECTIONS=1"
#define EIGHT_QUEUES "CUDA_DEVICE_MAX_CONNECTIONS=8"
#define INSTANCE "MIG-76677001"

static void check(const char *const *words, const char *const *device, const char *const *flags)
{
    assert_passes(process_start(
        words, join_words(WORDS(text("LD_LIBRARY_PATH=%s", built("lib/vgpu/soft"))), device)));
    struct host *host = host_start(device);
    if (flags)
        host_set(host, TENANT, flags);
    for (const char *const *transport = tested_transports(); *transport; transport++) {
        const char *const *variables =
            join_words(WORDS(text("VGPU_TRANSPORT=%s", *transport)), device);
        cr_assert_str_empty(assert_passes(client_start(host, words, variables))->err);
    }
    host_stop(host);
}

Test(strictness, nothing_deadlocks_with_one_queue)
{
    check(WORDS(cuda_program("blocking")), WORDS(STRICT, ONE_QUEUE), NULL);
}

Test(strictness, nothing_deadlocks_with_eight_queues)
{
    check(WORDS(cuda_program("blocking")), WORDS(STRICT, EIGHT_QUEUES), NULL);
}

Test(strictness, nothing_deadlocks_while_launches_are_timed)
{
    check(WORDS(cuda_program("blocking")), WORDS(STRICT, EIGHT_QUEUES), WORDS("--cap", "99"));
}

Test(strictness, the_worker_loads_nothing_behind_a_kernel_that_polls)
{
    check(WORDS(cuda_program("polling"), "the_first_managed_memory_is_made_while_a_kernel_polls"),
          WORDS(STRICT, EIGHT_QUEUES), NULL);
}

Test(strictness, memory_is_right_wherever_it_lies)
{
    check(WORDS(cuda_program("addresses")), WORDS(STRICT), NULL);
}

Test(strictness, reservations_pass_the_windows_edge)
{
    if (IS_SANITIZED)
        SKIP("a sanitizer leaves no room for terabytes of addresses");
    check(WORDS(cuda_program("addresses"), "terabytes_can_be_reserved"), WORDS("VGPU_SOFT_STRICT"),
          NULL);
}

Test(strictness, a_client_keeps_the_backlog_within_its_bound)
{
    if (IS_SANITIZED)
        SKIP("under a sanitizer the callback would end before the backlog could fill");
    struct host *host = host_create("host");
    host_serve(host, WORDS("--image-cache-size", "0"), WORDS(STRICT));
    assert_passes(
        client_start(host, WORDS(cuda_program("blocking"), "a_huge_image_waits_its_turn"), NULL));
    host_stop(host);
}

Test(strictness, pinned_memory_is_freed_when_there_is_no_more)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--check-driver", "no"),
               WORDS("VGPU_SOFT_FAIL=cuMemHostAlloc:1:CUDA_ERROR_OUT_OF_MEMORY"));
    assert_passes(client_start(
        host, WORDS(cuda_program("blocking"), "loads_and_frees_wait_out_a_callback"), NULL));
    host_stop(host);
}

Test(strictness, a_mig_instance_is_found_by_its_own_prefix)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_STRICT=mig", "VGPU_SOFT_DEVICES=2"));
    for (const char *const *name = WORDS("1", INSTANCE, "GPU-76677001"); *name; name++) {
        const char *tenant = host_add_tenant(host, text("t%s", *name), WORDS("--devices", *name));
        assert_serves(host, WORDS(tenant, "CUDA_VISIBLE_DEVICES=" INSTANCE));
        ASSERT_CONTAINS(assert_succeeds(client_run(host, WORDS(built("bin/vgpu"), "smi", "--json"),
                                                   WORDS(tenant)))
                            ->out,
                        INSTANCE);
    }
    host_stop(host);
}

static struct process *probe(const char *failures)
{
    return run(WORDS(built("bin/vgpu-host"), "probe", "--driver", "soft"),
               WORDS("VGPU_SOFT_STRICT", text("VGPU_SOFT_FAIL=%s", failures)));
}

static const char *twice(const char *function, int call, const char *error)
{
    return text("%s:%d:%s,%s:%d:%s", function, call, error, function, call + 1, error);
}

Test(strictness, the_probe_names_what_stops_a_host)
{
    if (!IS_SANITIZED)
        cr_assert_eq(count_occurrences(assert_succeeds(probe(""))->out, " ok\n"), 11);
    assert_succeeds(probe("cuLaunchKernel:1:CUDA_ERROR_UNKNOWN"));
    static const char *const VITAL[][2] = {{"cuStreamWriteValue32", "\"context\""},
                                           {"cuModuleLoadData", "\"JIT and a kernel\""},
                                           {"cuLaunchHostFunc", "\"callback\""}};
    for (size_t i = 0; i < VGPU_COUNT(VITAL); i++) {
        struct process *failed = probe(twice(VITAL[i][0], 1, "CUDA_ERROR_UNKNOWN"));
        assert_fails_with(failed, WORDS(VITAL[i][0], VITAL[i][1], "--check-driver no"));
        ASSERT_CONTAINS(failed->out, "FAILED");
    }
    ASSERT_CONTAINS(assert_succeeds(probe(twice("cuMemAlloc", 1, "CUDA_ERROR_OUT_OF_MEMORY")))->err,
                    "too busy");
    ASSERT_CONTAINS(assert_succeeds(probe(twice("cuLaunchKernel", 10, "CUDA_ERROR_UNKNOWN")))->err,
                    "\"device printf\"");
    if (IS_SANITIZED) /* which has the low addresses */
        return;
    ASSERT_CONTAINS(assert_succeeds(run(WORDS(built("bin/vgpu-host"), "probe", "--driver", "soft"),
                                        WORDS("VGPU_SOFT_STRICT=addresses")))
                        ->err,
                    "\"address window\"");
}

Test(strictness, a_host_serves_without_what_the_driver_cannot_do)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--driver", built("tests/e2e/libpicky_driver.so"), "--sandbox", "no"),
               NULL);
    ASSERT_CONTAINS(host_log(host), "pinned memory is copied over shm");
    ASSERT_CONTAINS(host_log(host), "managed memory is off");
    const char *const *shm = WORDS("VGPU_TRANSPORT=shm");
    assert_passes(client_start(host, WORDS(cuda_program("callbacks")), shm));
    assert_passes(client_start(host, WORDS(cuda_program("hidden_pointers")), shm));
    ASSERT_CONTAINS(
        client_run(host, WORDS(cuda_program("addresses"), "small_managed_allocations_keep_apart"),
                   shm)
            ->out,
        text("returned %d", 801));
    host_stop(host);
}

/* Pools lie at low addresses, which AddressSanitizer has taken. */
static void check_under_tool(const char *const *words)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_STRICT"));
    for (const char *const *transport = tested_transports(); *transport; transport++)
        cr_assert_str_empty(assert_passes(client_start(host, words,
                                                       WORDS(text("VGPU_TRANSPORT=%s", *transport),
                                                             "VGPU_TIMEOUT=60")))
                                ->err);
    host_stop(host);
}

Test(strictness, a_client_with_addresssanitizer_uses_a_host_without)
{
    if (IS_SANITIZED)
        SKIP("this build's host has a sanitizer too");
    check_under_tool(WORDS(cuda_program("sanitized_addresses")));
}

Test(strictness, a_client_runs_under_valgrind)
{
    if (IS_SANITIZED || !exists("/usr/bin/valgrind"))
        SKIP("it needs valgrind, and a build with no sanitizer");
    check_under_tool(WORDS(
        "/usr/bin/valgrind", "--quiet", "--error-exitcode=1", cuda_program("addresses"),
        "everything_can_be_freed_with_no_current_context", "small_managed_allocations_keep_apart"));
}
