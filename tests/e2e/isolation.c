/* What a worker can reach, as a driver inside it finds. */
#include <errno.h>
#include <linux/landlock.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(isolation);

static bool has_landlock(void)
{
    return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) > 0;
}

/* In a worker of one tenant, while another tenant has a session. */
static void assert_finds_with(const char *const *flags, const char *const *variables,
                              const char *const *findings)
{
    struct host *host = host_create("host");
    const char *other = host_add_tenant(host, "other", NULL);
    host_serve(
        host,
        join_words(WORDS("--driver", built("tests/e2e/libnosy_driver.so"), "--spare-worker", "no"),
                   flags),
        WORDS(text("NOSY_FOLDER=%s", host->folder)));
    struct process *neighbour = client_ready(host, "hold", WORDS(other));
    size_t before = strlen(host_log(host));
    assert_serves(host, variables);
    const char *line = strstr(host_log(host) + before, "nosy:");
    cr_assert(line);
    for (const char *const *finding =
             join_words(findings, WORDS("+sibling", "+own_cache", "+proc", "+sys", "-admin"));
         *finding; finding++)
        ASSERT_CONTAINS(line, text(" %s ", *finding));
    cr_assert(exists(text("%s/cache/" TENANT "/jit/code", host->folder)));
    assert_passes(neighbour);
    host_stop(host);
}

static void assert_finds(const char *const *flags, const char *const *findings)
{
    assert_finds_with(flags, NULL, findings);
}

#define CONFINED_BUT_FOR_TCP                                                                       \
    "-key", "-chmod", "-declare", "-other_cache", "-memory", "-descriptors", "-peek", "-signal",   \
        "-exec", "-datagrams", "-privileges"
#define CONFINED CONFINED_BUT_FOR_TCP, "-network"

Test(isolation, a_worker_reaches_only_what_a_driver_needs)
{
    if (!has_landlock())
        SKIP("this kernel has no Landlock");
    assert_finds(NULL, WORDS(CONFINED, "-root"));
}

Test(isolation, that_holds_for_a_worker_of_the_hosts_own_user)
{
    if (!has_landlock())
        SKIP("this kernel has no Landlock");
    assert_finds(WORDS("--worker-user", "root"), WORDS(CONFINED));
}

Test(isolation, a_worker_for_ucx_gets_tcp_and_no_more)
{
    if (!has_landlock())
        SKIP("this kernel has no Landlock");
    use_ucx("tcp");
    assert_finds_with(NULL, WORDS("VGPU_TRANSPORT=ucx"),
                      WORDS(CONFINED_BUT_FOR_TCP, "+network", "-root"));
}

Test(isolation, tcp_takes_both_a_tenant_that_may_use_ucx_and_a_session_that_asks)
{
    use_ucx("tcp");
    struct host *host = host_create("host");
    const char *other = host_add_tenant(host, "other", NULL);
    host_serve(host,
               WORDS("--driver", built("tests/e2e/libnosy_driver.so"), "--spare-worker", "no"),
               WORDS(text("NOSY_FOLDER=%s", host->folder)));
    size_t before = strlen(host_log(host));
    assert_serves(host, NULL);
    assert_refused(host, WORDS(other, "VGPU_TRANSPORT=ucx"), WORDS("may not use"));
    cr_assert_eq(count_occurrences(host_log(host) + before, " -network "), 2);
    host_stop(host);
}

Test(isolation, it_can_be_switched_off)
{
    assert_finds(WORDS("--worker-user", "root", "--sandbox", "no"),
                 WORDS("+key", "+chmod", "+declare", "+other_cache", "+descriptors", "+signal",
                       "+exec", "+network"));
}

Test(isolation, a_kernel_without_landlock_gets_a_warning)
{
    struct process *probe =
        run(WORDS(built("tests/e2e/refuse_call"), "landlock_create_ruleset", text("%d", ENOSYS),
                  built("bin/vgpu-host"), "probe", "--driver", "soft"),
            NULL);
    ASSERT_CONTAINS(assert_succeeds(probe)->err, "this kernel has no Landlock");
}

Test(isolation, a_key_within_reach_gets_a_warning)
{
    if (!has_landlock())
        SKIP("this kernel has no Landlock");
    struct host *host = host_create("host");
    host_serve(host, WORDS("--worker-user", "root", "--sandbox-read", host->folder), NULL);
    ASSERT_CONTAINS(host_command(host, WORDS("status"))->out, "workers can read the host's key");
    host_stop(host);
}
