/* The programs that check CUDA's own rules hold through vgpu, however it is run. They also hold on
 * the software device alone, so a failure here is the stub's or the worker's. */
#include <unistd.h>

#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(semantics);

static void check_through_vgpu(const char *const *words, const char *mode)
{
    struct host *host = host_start(WORDS(text("VGPU_SOFT_MODE=%s", mode), "VGPU_SOFT_DEVICES=2"));
    for (const char *const *transport = WORDS("shm", "tls"); *transport; transport++) {
        for (int sync = 0; sync <= (strcmp(mode, "async") == 0); sync++) {
            const char *const *variables =
                WORDS(text("VGPU_TRANSPORT=%s", *transport), text("VGPU_SYNC=%d", sync));
            struct process *client = client_start(host, words, variables);
            client->name = text("%s with %s %s", words[0], variables[0], variables[1]);
            cr_assert_str_empty(assert_passes(client)->err, "%s logged:\n%s", client->name,
                                client->err);
            cr_assert_null(strstr(client->out, "SKIPPED"), "%s said:\n%s", client->name,
                           client->out);
        }
    }
    host_stop(host);
}

static void check(const char *program, const char *mode, const char *const *cases)
{
    const char *const *words = join_words(WORDS(cuda_program(program)), cases);
    assert_passes(
        process_start(words, WORDS(text("LD_LIBRARY_PATH=%s", built("lib/vgpu/soft")),
                                   text("VGPU_SOFT_MODE=%s", mode), "VGPU_SOFT_DEVICES=2")));
    check_through_vgpu(words, mode);
}

#define SEMANTICS(program, lazy_cases)                                                             \
    Test(semantics, program##_async)                                                               \
    {                                                                                              \
        check(#program, "async", NULL);                                                            \
    }                                                                                              \
    Test(semantics, program##_lazy)                                                                \
    {                                                                                              \
        check(#program, "lazy", lazy_cases);                                                       \
    }

SEMANTICS(launches, NULL)
SEMANTICS(objects, NULL)
SEMANTICS(host_memory, NULL)
SEMANTICS(callbacks, NULL)
SEMANTICS(graph_capture, NULL)
SEMANTICS(graph_memory, NULL)
SEMANTICS(graph_nodes, NULL)
SEMANTICS(shared_memory_kinds, NULL)
SEMANTICS(shapes, NULL)
/* The case that is left out needs streams that run at the same time. */
SEMANTICS(ordering,
          WORDS("calls_keep_their_order_across_threads", "threads_create_and_destroy_at_once"))

Test(semantics, kernels_print_and_assert_in_the_client)
{
    for (const char *const *mode = WORDS("async", "lazy"); *mode; mode++) {
        struct host *host = host_create(*mode);
        host_serve(host, NULL, WORDS(text("VGPU_SOFT_MODE=%s", *mode)));
        for (const char *const *transport = WORDS("shm", "tls"); *transport; transport++) {
            const struct process *client =
                assert_passes(client_start(host, WORDS(cuda_program("device_output")),
                                           WORDS(text("VGPU_TRANSPORT=%s", *transport))));
            cr_assert_str_eq(client->out, "before 1\nkernel 1 says 100%s \xc3\xa9\n"
                                          "before 2\nkernel 2 says 100%s \xc3\xa9\nPASSED\n");
            const char *assertion = strstr(client->err, "Assertion `number == 42` failed.\n");
            cr_assert(assertion && strstr(assertion, "after the assertion"), "it logged:\n%s",
                      client->err);
        }
        cr_assert_null(strstr(host_log(host), "number == 42"), "the host logged a tenant's text");
        host_stop(host);
    }
}

static void check_large(const char *name, const char *mode)
{
    struct host *host = host_create(mode);
    host_serve(host, NULL, WORDS(text("VGPU_SOFT_MODE=%s", mode)));
    const char *const *words = WORDS(cuda_program("large_memory"), name);
    assert_passes(client_start(host, words, WORDS("VGPU_TRANSPORT=shm")));
    assert_passes(client_start(host, words, WORDS("VGPU_TRANSPORT=tls")));
    host_stop(host);
}

Test(semantics, thousands_of_buffers)
{
    check_large("thousands_of_buffers_and_downloads", "async");
    check_large("thousands_of_buffers_and_downloads", "lazy");
}

Test(semantics, very_large_copies)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("a sanitizer's shadow of these copies would not fit in memory");
#endif
    if (sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < 12L << 30)
        SKIP("it needs 12 GiB of memory");
    check_large("copies_past_2_and_4_gib", "async");
}
