/* What vgpu adds to CUDA's rules: which calls wait, and where their errors go. */
#include <stdio.h>

#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(remoting);

static const char *const TRANSPORTS[] = {"VGPU_TRANSPORT=shm", "VGPU_TRANSPORT=tls"};

static struct process *run_case(const struct host *host, const char *name,
                                const char *const *variables)
{
    return assert_passes(client_start(host, WORDS(cuda_program("remoting"), name), variables));
}

static json_t *stats_of(const struct host *host, const char *name, const char *transport)
{
    const char *path = scratch("stats.json");
    run_case(host, name, WORDS(transport, text("VGPU_STATS=%s", path)));
    return parse_json(read_text(path));
}

static long long count_of(const json_t *stats, const char *function, const char *what)
{
    return json_number(json_object_get(json_object_get(stats, "functions"), function), what);
}

Test(remoting, ten_thousand_launches_and_a_synchronize_take_one_round_trip)
{
    struct host *host = host_start(NULL);
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++) {
        json_t *stats = stats_of(host, "many_launches", TRANSPORTS[t]);
        cr_assert_eq(count_of(stats, "cuLaunchKernel", "calls"), 10000);
        cr_assert_eq(count_of(stats, "cuLaunchKernel", "round_trips"), 0);
        cr_assert_eq(count_of(stats, "cuStreamSynchronize", "round_trips"), 1);
        cr_assert_gt(count_of(stats, "cuLaunchKernel", "bytes_sent"), 10000 * 24);
        json_t *without = stats_of(host, "no_launches", TRANSPORTS[t]);
        cr_assert_eq(json_number(stats, "round_trips"), json_number(without, "round_trips") + 1);
    }
    host_stop(host);
}

static long system_calls(const struct host *host, const char *name)
{
    const char *path = scratch("strace.txt");
    assert_passes(client_start(
        host,
        WORDS("strace", "-f", "-c", "-U", "calls", "-o", path, cuda_program("remoting"), name),
        WORDS("VGPU_TRANSPORT=shm")));
    const char *report = read_text(path), *line = strstr(report, " total");
    cr_assert(line, "strace wrote:\n%s", report);
    while (line[-1] != '\n')
        line--;
    return strtol(line, NULL, 10);
}

Test(remoting, a_launch_over_shm_makes_no_system_call)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("the sanitizers make system calls of their own, and do not run under strace");
#endif
    struct host *host = host_start(NULL);
    long with = system_calls(host, "many_launches"), without = system_calls(host, "no_launches");
    /* A side that has run dry sleeps, and waking it does take a call. */
    cr_assert_lt(with - without, 500, "10,000 launches made %ld system calls", with - without);
    host_stop(host);
}

Test(remoting, small_calls_are_posted_cached_or_local)
{
    struct host *host = host_start(NULL);
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++) {
        json_t *stats = stats_of(host, "many_small_calls", TRANSPORTS[t]);
        const char *const *free_of_waits =
            WORDS("cuStreamCreate", "cuEventCreate", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync",
                  "cuMemsetD32Async", "cuEventRecord", "cuStreamWaitEvent", "cuEventDestroy",
                  "cuStreamDestroy", "cuDevicePrimaryCtxGetState", "cuDeviceGetAttribute",
                  "cuPointerGetAttribute");
        for (; *free_of_waits; free_of_waits++) {
            cr_assert_eq(count_of(stats, *free_of_waits, "calls"), 100);
            cr_assert_eq(count_of(stats, *free_of_waits, "round_trips"), 0, "%s", *free_of_waits);
        }
        cr_assert_eq(count_of(stats, "cuModuleGetFunction", "round_trips"), 1);
        cr_assert_eq(count_of(stats, "cuFuncGetAttribute", "round_trips"), 0);
    }
    host_stop(host);
}

Test(remoting, with_sync_nothing_is_posted_or_cached)
{
    struct host *host = host_start(NULL);
    json_t *stats = stats_of(host, "many_small_calls", "VGPU_SYNC=1");
    cr_assert_eq(count_of(stats, "cuEventRecord", "round_trips"), 100);
    cr_assert_eq(count_of(stats, "cuFuncGetAttribute", "round_trips"), 100);
    host_stop(host);
}

Test(remoting, a_trace_gives_each_calls_class_and_result)
{
    struct host *host = host_start(NULL);
    const char *log = run_case(host, "many_small_calls", WORDS("VGPU_LOG=trace"))->err;
    cr_assert_eq(count_occurrences(log, "cuEventRecord posted CUDA_SUCCESS "), 100);
    cr_assert_eq(count_occurrences(log, "cuDeviceGetAttribute local CUDA_SUCCESS "), 100);
    cr_assert_eq(count_occurrences(log, "cuCtxGetApiVersion waited CUDA_SUCCESS "), 1);
    cr_assert_eq(count_occurrences(log, "cuCtxGetApiVersion cached CUDA_SUCCESS "), 99);
    host_stop(host);
}

Test(remoting, the_error_of_a_posted_call_is_never_lost)
{
    struct host *host =
        host_start(WORDS("VGPU_SOFT_FAIL=cuLaunchKernel:2:CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"));
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++) {
        const char *const *name =
            WORDS("an_error_waits_for_a_synchronize", "an_error_waits_for_a_query",
                  "an_error_waits_for_a_download", "an_error_reaches_its_own_thread_too",
                  "an_error_outlives_its_thread", "an_error_stays_with_its_context");
        for (; *name; name++) {
            const char *log = run_case(host, *name, WORDS(TRANSPORTS[t]))->err;
            ASSERT_CONTAINS(log, "an earlier cuLaunchKernel");
            ASSERT_CONTAINS(log, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES");
        }
        run_case(host, "an_error_goes_with_its_context", WORDS(TRANSPORTS[t]));
        run_case(host, "an_error_comes_at_once", WORDS(TRANSPORTS[t], "VGPU_SYNC=1"));
    }
    host_stop(host);
}

Test(remoting, the_session_survives_what_the_program_gets_wrong)
{
    struct host *host = host_start(NULL);
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++) {
        run_case(host, "the_workers_own_memory", WORDS(TRANSPORTS[t]));
        run_case(host, "a_forked_child", WORDS(TRANSPORTS[t]));
        assert_succeeds(client_start(host, WORDS(cuda_program("remoting"), "with_no_output"),
                                     WORDS(TRANSPORTS[t])));
        const char *log = run_case(host, "an_unserved_call", WORDS(TRANSPORTS[t]))->err;
        cr_assert_eq(count_occurrences(log, "cuGraphicsUnregisterResource is not served"), 1);
    }
    host_stop(host);
}

Test(remoting, launches_can_be_made_to_block)
{
    struct host *host = host_start(NULL);
    run_case(host, "a_blocking_launch_returns_its_kernels_fault", WORDS("CUDA_LAUNCH_BLOCKING=1"));
    host_stop(host);
}

Test(remoting, exit_stops_other_threads_and_lets_destructors_work)
{
    struct host *host = host_start(NULL);
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++) {
        assert_passes(client_start(host, WORDS(cuda_program("exiting")), WORDS(TRANSPORTS[t])));
        assert_passes(
            client_start(host, WORDS(cuda_program("exiting_runtime")), WORDS(TRANSPORTS[t])));
        host_await_idle(host);
    }
    host_stop(host);
}

Test(remoting, a_program_gets_the_signatures_of_its_own_toolkit)
{
    struct host *host = host_start(NULL);
    run_case(host, "each_toolkits_signatures", NULL);
    host_stop(host);
}

Test(remoting, device_addresses_are_kept_from_the_program)
{
    struct host *host = host_start(NULL);
    run_case(host, "device_addresses_are_not_the_programs", NULL);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    /* With 16 GiB of address space no whole window fits, and each range is reserved as it comes. */
    assert_passes(
        client_start(host,
                     WORDS("prlimit", "--as=17179869184", cuda_program("remoting"),
                           "device_addresses_are_not_the_programs",
                           "device_addresses_are_far_from_the_programs", "many_small_calls"),
                     NULL));
#endif
    host_stop(host);
}

static const char *devices_with(const struct host *host, const char *setting)
{
    const char *variable =
        setting ? text("CUDA_VISIBLE_DEVICES=%s", setting) : "CUDA_VISIBLE_DEVICES";
    return assert_succeeds(
               client_start(host, WORDS(cuda_program("remoting"), "list_devices"), WORDS(variable)))
        ->out;
}

Test(remoting, visible_devices_follow_the_drivers_rules)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_DEVICES=3"));
    char id[3][41];
    cr_assert_eq(sscanf(devices_with(host, NULL), "0 %40s %40s %40s", id[0], id[1], id[2]), 3);
    const char *const rows[][2] = {
        {"2,0", text("0 %s %s", id[2], id[0])},
        {" 1, 2", text("0 %s %s", id[1], id[2])},
        {"1,3,0", text("0 %s", id[1])},
        {"0,2,-1,1", text("0 %s %s", id[0], id[2])},
        {"1,,0", text("0 %s", id[1])},
        {text("%s,%s", id[2], id[1]), text("0 %s %s", id[2], id[1])},
        {text("%s,GPU-zz,%s", id[1], id[0]), text("0 %s", id[1])},
        {"", "100"},
        {"-1", "100"},
        {"none", "100"},
        {"GPU-", "100"},
        {"0,1,0", "101"},
    };
    for (size_t i = 0; i < VGPU_COUNT(rows); i++) {
        const char *found = devices_with(host, rows[i][0]);
        cr_assert_str_eq(found, rows[i][1], "\"%s\" gave %s", rows[i][0], found);
    }
    host_stop(host);
}

Test(remoting, a_function_that_the_hosts_driver_lacks_fails_alone)
{
    struct host *host = host_create("host");
    host_serve(host,
               WORDS("--driver", built("tests/e2e/libold_driver.so"), "--check-driver", "no",
                     "--sandbox-read", built("lib/vgpu/soft"), "--worker-user", "root"),
               NULL);
    struct process *client = client_run(host, WORDS(cuda_program("remoting"), "no_launches"), NULL);
    ASSERT_CONTAINS(client->out, "cuDevicePrimaryCtxRetain(&gpu.context, gpu.device) returned 801");
    ASSERT_CONTAINS(client->err,
                    "cuDevicePrimaryCtxRetain: the host or its driver does not support");
    ASSERT_CONTAINS(host_log(host), "the driver has no cuDevicePrimaryCtxRetain");
    host_stop(host);
}
