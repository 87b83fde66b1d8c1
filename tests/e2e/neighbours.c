/* With default settings, no tenant gets past its limits, reads another's data, or stops another. */
#include <unistd.h>

#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(neighbours);

static const char *const *leaky(const char *const *flags)
{
    return join_words(WORDS("--driver", built("tests/e2e/libleaky_driver.so")), flags);
}

static void assert_does_not_start(const struct host *host, const char *way, const char *remedy)
{
    struct process *daemon = run(join_words(WORDS(built("bin/vgpu-host"), "serve", "--dir",
                                                  host->folder, "--listen", "127.0.0.1:0"),
                                            leaky(NULL)),
                                 WORDS(way));
    ASSERT_CONTAINS(assert_status(daemon, 1)->err, remedy);
    ASSERT_CONTAINS(daemon->err, "trust_tenants = yes");
}

Test(neighbours, workers_turn_hmm_off)
{
    struct host *host = host_create("host");
    host_add_tenant(host, "other", NULL);
    host_serve(host, leaky(NULL), WORDS("LEAKY=hmm"));
    ASSERT_CONTAINS(host_log(host), "hmm: off");
    cr_assert_null(strstr(host_log(host), "hmm: on"));
    assert_serves(host, NULL);
    host_stop(host);
}

Test(neighbours, pageable_access_allows_only_one_tenant_with_no_limits)
{
    struct host *host = host_create("host");
    host_serve(host, leaky(WORDS("--check-driver", "no")), WORDS("LEAKY=ats"));
    assert_serves(host, NULL);
    host_set(host, TENANT, WORDS("--memory", "1GiB"));
    assert_refused(host, NULL, WORDS("uvm_disable_hmm=1"));
    host_stop(host);
    assert_does_not_start(host, "LEAKY=ats", "uvm_disable_hmm=1");
    host_set(host, TENANT, WORDS("--memory", "none"));
    host_add_tenant(host, "other", NULL);
    assert_does_not_start(host, "LEAKY=ats", "uvm_disable_hmm=1");
    host_serve(host, leaky(WORDS("--trust-tenants", "yes")), WORDS("LEAKY=ats"));
    assert_serves(host, NULL);
    host_stop(host);
}

Test(neighbours, a_driver_that_does_not_clear_memory_allows_only_one_tenant)
{
    struct host *host = host_create("host");
    host_serve(host, leaky(NULL), WORDS("LEAKY=stale"));
    ASSERT_CONTAINS(host_log(host), "new memory held old data");
    assert_serves(host, NULL);
    assert_refused(host, WORDS(host_add_tenant(host, "other", NULL)), WORDS("clear freed memory"));
    host_stop(host);
    assert_does_not_start(host, "LEAKY=stale", "clear freed memory");
}

static void assert_shm_is_per_tenant(const char *const *wrapper)
{
    struct host *host = host_create("host");
    const char *other = host_add_tenant(host, "other", NULL);
    const char *file = text("/dev/shm/vgpu-test-%d", getpid());
    host->wrapper = wrapper;
    host_serve(host, leaky(WORDS("--spare-worker", "no")),
               WORDS("LEAKY=shm", text("LEAKY_FILE=%s", file)));
    unlink(file);
    if (strstr(host_log(host), "workers cannot mount")) {
        host_stop(host);
        SKIP("this machine allows no mount namespace");
    }
    size_t before = strlen(host_log(host));
    struct process *first = client_ready(host, "hold", NULL);
    assert_serves(host, WORDS(other));
    cr_assert_eq(count_occurrences(host_log(host) + before, "shm: empty"), 2);
    assert_serves(host, NULL);
    cr_assert_eq(count_occurrences(host_log(host) + before, "shm: found"), 1);
    cr_assert_not(exists(file));
    const char *mounts = read_text(text("/proc/%d/mountinfo", host_worker_of(host, first)));
    const char *folder = text("/dev/shm%.19s", strstr(mounts, "/vgpu-tenant."));
    cr_assert(exists(folder));
    assert_passes(first);
    host_stop(host);
    cr_assert_not(exists(folder));
}

Test(neighbours, each_tenant_has_its_own_dev_shm)
{
    assert_shm_is_per_tenant(NULL);
}

Test(neighbours, so_it_has_with_only_the_capabilities_of_the_service)
{
    if (geteuid() != 0)
        SKIP("it needs root");
    assert_shm_is_per_tenant(WORDS("/usr/bin/setpriv", "--bounding-set",
                                   "-all,+chown,+dac_override,+kill,+setgid,+setuid"));
}

static struct process *hoard(const struct host *host, const char *name)
{
    return assert_passes(client_start(host, WORDS(cuda_program("hoarding"), name), NULL));
}

Test(neighbours, calls_past_a_tenants_ram_are_refused)
{
    if (IS_SANITIZED)
        SKIP("a sanitizer's own memory would count");
    struct host *host = host_create("host");
    cr_assert_gt(json_number(host_tenant(host, TENANT), "host_memory_limit_bytes"), 0);
    host_set(host, TENANT, WORDS("--host-memory", "200MiB"));
    host_serve(host, NULL, NULL);
    ASSERT_CONTAINS(hoard(host, "executable_graphs")->err, "200 MiB of the host's RAM");
    ASSERT_CONTAINS(hoard(host, "pinned_memory")->err, "--host-memory");
    ASSERT_CONTAINS(hoard(host, "managed_memory")->err, "--host-memory");
    host_stop(host);
}

Test(neighbours, the_session_that_takes_too_much_ram_is_the_one_that_ends)
{
    if (IS_SANITIZED)
        SKIP("a sanitizer's own memory would count");
    struct host *host = host_create("host");
    const char *other = host_add_tenant(host, "other", NULL);
    host_set(host, TENANT, WORDS("--host-memory", "200MiB"));
    host_serve(host, WORDS("--worker-memory", "400MiB"), NULL);
    struct process *own = client_ready(host, "hold", NULL);
    struct process *neighbour = client_ready(host, "hold", WORDS(other));
    ASSERT_CONTAINS(hoard(host, "cloned_graphs")->err, "host_memory of 200 MiB");
    host_set(host, TENANT, WORDS("--host-memory", "none"));
    ASSERT_CONTAINS(hoard(host, "cloned_graphs")->err, "worker_memory of 400 MiB");
    assert_passes(own);
    assert_passes(neighbour);
    host_stop(host);
}

static long oom_adjustment(pid_t pid)
{
    return strtol(read_text(text("/proc/%d/oom_score_adj", pid)), NULL, 10);
}

Test(neighbours, linux_would_kill_a_worker_before_the_daemon)
{
    if (oom_adjustment(getpid()) == 1000)
        SKIP("this process has the highest score already");
    struct host *host = host_start(NULL);
    struct process *client = client_ready(host, "hold", NULL);
    cr_assert_gt(oom_adjustment(host_worker_of(host, client)), oom_adjustment(host->daemon->pid));
    assert_passes(client);
    host_stop(host);
}

Test(neighbours, what_the_driver_takes_by_itself_is_held_to_the_quota)
{
    struct host *host = host_create("host");
    host_set(host, TENANT, WORDS("--memory", "64MiB"));
    host_serve(host, NULL, NULL);
    ASSERT_CONTAINS(hoard(host, "deep_stacks")->err, "quota of 64 MiB");
    ASSERT_CONTAINS(hoard(host, "a_modules_hidden_variables")->err, "quota of 64 MiB");
    ASSERT_CONTAINS(hoard(host, "a_librarys_hidden_variables")->err, "more device memory");
    host_stop(host);
}

static struct process *start_hoarding(const struct host *host, const char *name,
                                      const char *const *variables)
{
    struct process *client = client_start(host, WORDS(cuda_program("hoarding"), name), variables);
    process_await_output(client, "ready");
    return client;
}

Test(neighbours, a_new_quota_ends_no_session)
{
    struct host *host = host_start(NULL);
    struct process *client = start_hoarding(host, "a_quota_that_comes_later", NULL);
    host_set(host, TENANT, WORDS("--memory", "64MiB"));
    cr_assert_eq(write(client->input, "\n", 1), 1);
    assert_passes(client);
    host_stop(host);
}

Test(neighbours, ram_that_was_granted_is_not_given_to_another)
{
    if (IS_SANITIZED)
        SKIP("a sanitizer's own memory would count");
    struct host *host = host_create("host");
    const char *other = host_add_tenant(host, "other", NULL);
    host_serve(host, WORDS("--worker-memory", "400MiB"), NULL);
    struct process *second = client_ready(host, "hold", NULL);
    struct process *first = start_hoarding(host, "pinning_and_holding", WORDS(other));
    ASSERT_EVENTUALLY(json_number(host_tenant(host, "other"), "host_memory_bytes") >= 300 << 20);
    hoard(host, "pinning_more");
    assert_passes(first);
    assert_passes(second);
    host_stop(host);
}

Test(neighbours, one_tenant_cannot_take_every_session)
{
    struct host *host = host_create("host");
    const char *other = host_add_tenant(host, "other", NULL);
    host_serve(host, WORDS("--max-sessions", "8"), NULL);
    struct process *clients[7];
    for (size_t i = 0; i < VGPU_COUNT(clients); i++)
        clients[i] = client_ready(host, "hold", NULL);
    assert_refused(host, NULL, WORDS("the host is full"));
    assert_serves(host, WORDS(other));
    for (size_t i = 0; i < VGPU_COUNT(clients); i++)
        assert_passes(clients[i]);
    host_stop(host);
}

Test(neighbours, a_busy_device_leaves_the_checks_to_another)
{
    struct host *host = host_create("host");
    host_add_tenant(host, "other", NULL);
    host_serve(host, NULL,
               WORDS("VGPU_SOFT_DEVICES=2", "VGPU_SOFT_FAIL=cuMemAlloc:1:2,cuMemAlloc:2:2"));
    cr_assert_null(strstr(host_log(host), "too busy"));
    host_stop(host);
}

Test(neighbours, a_kernel_that_never_ends_does_not_outrun_a_cap)
{
    struct host *host = host_create("host");
    cr_assert_eq(json_number(host_tenant(host, TENANT), "cap_overrun_seconds"), 300);
    host_set(host, TENANT, WORDS("--cap", "10%", "--cap-overrun", "1s"));
    host_serve(host, NULL, NULL);
    hoard(host, "a_kernel_behind_a_callback");
    ASSERT_CONTAINS(process_wait(client_ready(host, "wait", NULL))->err, "cap_overrun of 1 s");
    host_await_idle(host);
    host_stop(host);
}
