/* Host memory gives the same results where seccomp refuses userfaultfd, as Kubernetes' default
 * profile does. */
#include <errno.h>

#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(no_userfaultfd);

static void check(const char *program)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_DEVICES=2"));
    const char *const *words = WORDS(built("tests/e2e/refuse_call"), "userfaultfd",
                                     text("%d", EPERM), cuda_program(program));
    const struct process *client =
        assert_passes(client_start(host, words, WORDS("VGPU_TRANSPORT=tls", "VGPU_LOG=info")));
    ASSERT_CONTAINS(client->err, "userfaultfd can't track writes here");
    host_stop(host);
}

Test(no_userfaultfd, host_flags)
{
    check("host_flags");
}

Test(no_userfaultfd, hidden_pointers)
{
    check("hidden_pointers");
}

Test(no_userfaultfd, host_lifetimes)
{
    check("host_lifetimes");
}

Test(no_userfaultfd, twins)
{
    check("twins");
}

/* There a program with one thread still has its pages shared, and one with more does not. */
Test(no_userfaultfd, registered_memory_over_shm)
{
    struct host *host = host_start(NULL);
    const char *const *refusing =
        WORDS(built("tests/e2e/refuse_call"), "userfaultfd", text("%d", EPERM));
    const char *const *shm = WORDS("VGPU_TRANSPORT=shm");
    assert_passes(client_start(host, join_words(refusing, WORDS(cuda_program("registered"))), shm));
    if (!IS_SANITIZED) /* which may have a thread of its own */
        assert_passes(
            client_start(host,
                         join_words(refusing, WORDS(cuda_program("host_flags"),
                                                    "registered_data_comes_before_a_pinned_flag")),
                         shm));
    host_stop(host);
}
