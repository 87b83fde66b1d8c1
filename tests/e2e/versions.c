/* A program sees the lowest of vgpu's CUDA version and its hosts'. */
#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(versions);

static void assert_steps(const struct host *host, const char *const *variables,
                         const char *const *steps, const char *expected)
{
    const char *const *words = join_words(WORDS(cuda_program("versions")), steps);
    cr_assert_str_eq(assert_succeeds(client_start(host, words, variables))->out, expected);
}

Test(versions, it_is_the_hosts_before_and_after_init_and_in_nvml)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_VERSION=13.2"));
    for (const char *const *name = tested_transports(); *name; name++) {
        const char *const *variables = WORDS(text("VGPU_TRANSPORT=%s", *name));
        assert_steps(host, variables, WORDS("version", "init", "version", "nvml"),
                     "13020 0 13020 13020 ");
        assert_steps(host, variables, WORDS("init", "version", "13020", "13030"), "0 13020 0 1 ");
    }
    assert_steps(host, NULL, WORDS("13030", "13020"), "1 0 ");
    host_stop(host);
}

Test(versions, asking_opens_no_session_and_lets_a_child_start_cuda)
{
    struct host *host = host_start(NULL);
    assert_steps(host, NULL, WORDS("version", "nvml"), "13050 13050 ");
    cr_assert(!strstr(host_log(host), "versions"), "%s", host_log(host));
    assert_steps(host, NULL, WORDS("version", "fork", "init", "version"), "13050 0 0 13050 ");
    ASSERT_CONTAINS(host_log(host), "versions");
    host_stop(host);
}

Test(versions, a_driver_of_cuda_12_is_hidden_only_from_what_looks_up_cuda_13)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_VERSION=12.8"));
    assert_steps(host, NULL, WORDS("12080", "version", "init", "nvml"), "0 12080 0 12080 ");
    assert_steps(host, NULL, WORDS("13000", "version", "13010"), "0 13000 1 ");
    host_stop(host);
}

Test(versions, with_no_host_a_runtime_gets_as_far_as_init)
{
    struct host *host = host_start(NULL);
    host_stop(host);
    assert_steps(host, NULL, WORDS("version", "nvml", "init"), "13000 13000 100 ");
}
