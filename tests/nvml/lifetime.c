/* The library is a guest, and its session lasts from the first nvmlInit to the last nvmlShutdown.
 */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/e2e/harness/wire.h"
#include "tests/nvml/rig.h"

SANDBOXED_SUITE(lifetime);

static nvmlReturn_t query(void)
{
    unsigned count = 0;
    VGPU_NVML_TRY(nvmlDeviceGetCount_v2(&count));
    return count == 2 ? NVML_SUCCESS : NVML_ERROR_UNKNOWN;
}

static long long sessions_started(const struct host *host)
{
    return json_number(host_ask(host, "status"), "sessions_started");
}

Test(lifetime, inits_are_counted_and_the_last_shutdown_closes_the_session)
{
    struct host *host = rig_start();
    size_t descriptors = count_descriptors(getpid());
    RETURNS(NVML_ERROR_UNINITIALIZED, query());
    RETURNS(NVML_ERROR_UNINITIALIZED, nvmlShutdown());
    OK(nvmlInit());
    OK(nvmlInitWithFlags(0));
    nvmlDevice_t device = device_at(1);
    OK(nvmlShutdown());
    OK(query());
    OK(nvmlShutdown());
    RETURNS(NVML_ERROR_UNINITIALIZED, query());
    cr_assert_eq(count_descriptors(getpid()), descriptors);
    host_await_idle(host);
    cr_assert_eq(sessions_started(host), 1);

    OK(nvmlInit_v2());
    cr_assert_eq(device_at(1), device);
    host_stop(host);
}

Test(lifetime, a_tenant_at_its_limit_of_sessions_can_still_look)
{
    struct host *host = rig_start();
    assert_succeeds(host_command(host, WORDS("tenant", "set", TENANT, "--sessions", "1")));
    OK(cuInit(0));
    OK(nvmlInit_v2());
    OK(query());
    host_stop(host);
}

static void *query_often(void *failures)
{
    for (int i = 0; i < 200; i++)
        *(_Atomic int *)failures += nvmlInit_v2() || query() || nvmlShutdown();
    return NULL;
}

Test(lifetime, threads_and_forked_children_all_get_answers)
{
    struct host *host = rig_start();
    OK(nvmlInit_v2());
    _Atomic int failures = 0;
    pthread_t threads[3];
    for (size_t i = 0; i < VGPU_COUNT(threads); i++)
        OK(pthread_create(&threads[i], NULL, query_often, &failures));
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    /* gcc 12's sanitizers don't keep their allocators whole when a thread forks beside others. */
    for (size_t i = 0; i < VGPU_COUNT(threads); i++)
        OK(pthread_join(threads[i], NULL));
#endif
    pid_t child = fork();
    if (child == 0)
        _exit(query() || nvmlShutdown());
    int status;
    cr_assert(waitpid(child, &status, 0) == child && status == 0);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    for (size_t i = 0; i < VGPU_COUNT(threads); i++)
        OK(pthread_join(threads[i], NULL));
#endif
    cr_assert_eq(failures, 0);
    OK(query());
    cr_assert_eq(sessions_started(host), 2, "the parent lost its session, or lent it");
    host_stop(host);
}

Test(lifetime, queries_fail_while_the_host_is_down_and_work_once_it_is_back)
{
    struct host *host = rig_start();
    setenv("VGPU_HOST", text("unix:%s", host->socket), 1);
    OK(nvmlInit_v2());
    host_stop(host);
    RETURNS(NVML_ERROR_GPU_IS_LOST, query());
    RETURNS(NVML_ERROR_DRIVER_NOT_LOADED, nvmlInit_v2());
    host_serve(host, NULL, WORDS("VGPU_SOFT_DEVICES=3"));
    OK(nvmlInit_v2());
    OK(query());

    /* A restart between two queries goes unnoticed. */
    host_stop(host);
    host_serve(host, NULL, WORDS("VGPU_SOFT_DEVICES=3"));
    OK(query());
    host_stop(host);
}

static void assert_has_every_symbol(const char *path)
{
    static const char *const SYMBOLS[] = {
#define VGPU_NVML_SYMBOL(name) #name,
#include "proto/nvml_symbols.inc"
    };
    const char *list =
        assert_succeeds(run(WORDS("nm", "-D", "--defined-only", "-j", path), NULL))->out;
    list = text("\n%s", list);
    cr_assert_eq(VGPU_COUNT(SYMBOLS), 437);
    for (size_t i = 0; i < VGPU_COUNT(SYMBOLS); i++)
        cr_assert(strstr(list, text("\n%s\n", SYMBOLS[i])), "%s lacks %s", path, SYMBOLS[i]);
    cr_assert_eq(count_occurrences(list, "\nnvml") + 1, count_occurrences(list, "\n"), "%s", list);
}

Test(lifetime, both_libraries_export_all_of_nvml_and_nothing_else)
{
    assert_has_every_symbol(STUB);
    assert_has_every_symbol(built("lib/vgpu/soft/libnvidia-ml.so.1"));
}

Test(lifetime, it_needs_only_glibc_stays_loaded_and_does_nothing_until_it_is_called)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("a sanitized stub needs its sanitizer too");
#endif
    const char *facts = assert_succeeds(run(WORDS("readelf", "-d", STUB), WORDS("LC_ALL=C")))->out;
    ASSERT_CONTAINS(facts, "soname: [libnvidia-ml.so.1]");
    ASSERT_CONTAINS(facts, "NODELETE");
    size_t glibc = count_occurrences(facts, "[libc.so.6]") + count_occurrences(facts, "[ld-linux");
    cr_assert(glibc && count_occurrences(facts, "(NEEDED)") == glibc, "it needs:\n%s", facts);

    struct process *strace =
        run(WORDS("strace", "-f", "-qq", "-E", text("LD_PRELOAD=%s", STUB), "-e",
                  "trace=socket,socketpair,connect,clone,clone3,rt_sigaction,write", "true"),
            NULL);
    cr_assert_str_empty(assert_succeeds(strace)->err);
}
