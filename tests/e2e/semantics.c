/* The programs that check CUDA's own rules hold through vgpu, however it is run. They also hold on
 * the software device alone, so a failure here is the stub's or the worker's. */
#include <sys/resource.h>
#include <unistd.h>

#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(semantics);

/* `may_warn` is for a program that provokes what vgpu explains in its log. */
struct program {
    const char *name;
    const char *const *lazy_cases; /* null for all */
    bool may_warn, only_through_vgpu;
    bool uses_twins;  /* it also runs where its small buffers can't start out mapped */
    unsigned reasons; /* the lines that tell it why a kernel failed */
};

static void check_one(const struct host *host, const struct program *program,
                      const char *const *words, const char *transport, const char *setting)
{
    const char *const *variables = WORDS(text("VGPU_TRANSPORT=%s", transport), setting);
    struct process *client = client_start(host, words, variables);
    client->name = text("%s with %s %s", words[0], variables[0], variables[1]);
    assert_passes(client);
    cr_assert(program->may_warn ||
                  (count_occurrences(client->err, "\n") == program->reasons &&
                   count_occurrences(client->err, "driver says") == program->reasons),
              "%s logged:\n%s", client->name, client->err);
    cr_assert_eq(count_occurrences(client->out, "SKIPPED"),
                 count_occurrences(client->out, "SKIPPED: streams share") +
                     count_occurrences(client->out, "SKIPPED: io_uring"),
                 "%s said:\n%s", client->name, client->out);
}

/* A sanitizer makes each run slow, so there each transport, mode and setting is used, but not in
 * every combination. */
static void check_through_vgpu(const struct program *program, const char *const *words,
                               const char *mode)
{
    struct host *host = host_start(WORDS(text("VGPU_SOFT_MODE=%s", mode), "VGPU_SOFT_DEVICES=2"));
    bool is_lazy = strcmp(mode, "lazy") == 0;
    const char *variation = !is_lazy              ? "VGPU_SYNC=1"
                            : program->uses_twins ? "CASES_CROWDED=1"
                                                  : NULL;
    for (const char *const *transport = tested_transports(); *transport; transport++) {
        bool is_last = !transport[1];
        if (!IS_SANITIZED || !is_lazy || (is_last && !variation))
            check_one(host, program, words, *transport, "VGPU_SYNC=0");
        if (variation && (!IS_SANITIZED || is_last == is_lazy))
            check_one(host, program, words, *transport, variation);
    }
    host_stop(host);
}

static void check(struct program program, const char *mode)
{
    const char *const *words = join_words(WORDS(cuda_program(program.name)),
                                          strcmp(mode, "lazy") == 0 ? program.lazy_cases : NULL);
    if (!program.only_through_vgpu && (!IS_SANITIZED || strcmp(mode, "async") == 0))
        assert_passes(
            process_start(words, WORDS(text("LD_LIBRARY_PATH=%s", built("lib/vgpu/soft")),
                                       text("VGPU_SOFT_MODE=%s", mode), "VGPU_SOFT_DEVICES=2")));
    check_through_vgpu(&program, words, mode);
}

#define SEMANTICS_WITH(which, ...)                                                                 \
    Test(semantics, which##_async)                                                                 \
    {                                                                                              \
        check((struct program){.name = #which, __VA_ARGS__}, "async");                             \
    }                                                                                              \
    Test(semantics, which##_lazy)                                                                  \
    {                                                                                              \
        check((struct program){.name = #which, __VA_ARGS__}, "lazy");                              \
    }
#define SEMANTICS(which) SEMANTICS_WITH(which, .may_warn = false)

SEMANTICS_WITH(addresses, .uses_twins = true)
SEMANTICS(answers)
SEMANTICS(launches)
SEMANTICS_WITH(objects, .reasons = 3)
SEMANTICS(settings)
SEMANTICS_WITH(shortcuts, .may_warn = true)
SEMANTICS_WITH(host_memory, .uses_twins = true)
SEMANTICS(hidden_pointers)
SEMANTICS(host_flags)
SEMANTICS(host_lifetimes)
SEMANTICS(polling)
SEMANTICS(registered)
SEMANTICS_WITH(callbacks, .uses_twins = true)
SEMANTICS_WITH(faults, .reasons = 1)
SEMANTICS_WITH(graph_capture, .uses_twins = true)
SEMANTICS_WITH(graph_memory, .uses_twins = true)
SEMANTICS(graph_nodes)
SEMANTICS_WITH(shared_memory_kinds, .uses_twins = true)
SEMANTICS_WITH(shapes, .uses_twins = true)
SEMANTICS_WITH(batches, .uses_twins = true)
SEMANTICS_WITH(newest_calls, .uses_twins = true)
SEMANTICS(textures)
SEMANTICS(texture_references)
SEMANTICS(green_contexts)
SEMANTICS_WITH(logs, .reasons = 1)
SEMANTICS_WITH(graph_conditions, .may_warn = true)
SEMANTICS_WITH(sharing, .may_warn = true)
SEMANTICS_WITH(bad_addresses, .may_warn = true)
SEMANTICS_WITH(bad_handles, .may_warn = true)
/* The software device has only each function's newest form. */
SEMANTICS_WITH(older_forms, .only_through_vgpu = true)
/* The case that is left out needs streams that run at the same time. */
SEMANTICS_WITH(ordering, .lazy_cases = WORDS("calls_keep_their_order_across_threads",
                                             "threads_create_and_destroy_at_once"))

Test(semantics, kernels_print_and_assert_in_the_client)
{
    for (const char *const *mode = WORDS("async", "lazy"); *mode; mode++) {
        struct host *host = host_create(*mode);
        host_serve(host, NULL, WORDS(text("VGPU_SOFT_MODE=%s", *mode)));
        for (const char *const *transport = tested_transports(); *transport; transport++) {
            const struct process *client =
                assert_passes(client_start(host, WORDS(cuda_program("device_output")),
                                           WORDS(text("VGPU_TRANSPORT=%s", *transport))));
            cr_assert_str_eq(client->out, "before 1\nkernel 1 says 100%s \xc3\xa9\n"
                                          "before 2\nkernel 2 says 100%s \xc3\xa9\n"
                                          "before the assertion\nPASSED\n");
            const char *assertion = strstr(client->err, "Assertion `number == 42` failed.\n");
            cr_assert(assertion && strstr(assertion, "after the assertion"), "it logged:\n%s",
                      client->err);
        }
        cr_assert_null(strstr(host_log(host), "number == 42"), "the host logged a tenant's text");
        host_stop(host);
    }
}

static void check_large(const char *name, const char *mode, void (*check_output)(const char *))
{
    struct host *host = host_create(mode);
    host_serve(host, NULL, WORDS(text("VGPU_SOFT_MODE=%s", mode)));
    for (const char *const *transport = tested_transports(); *transport; transport++) {
        struct process *client = client_start(host, WORDS(cuda_program("large_memory"), name),
                                              WORDS(text("VGPU_TRANSPORT=%s", *transport)));
        client->extra_patience = 3 * PATIENCE; /* a virtual machine is slow to give new pages */
        assert_passes(client);
        if (check_output)
            check_output(client->out);
        host_await_idle(host);
    }
    host_stop(host);
}

Test(semantics, thousands_of_buffers)
{
    check_large("thousands_of_buffers_and_downloads", "async", NULL);
    check_large("thousands_of_buffers_and_downloads", "lazy", NULL);
}

enum {
    SPARE_MIB = 512 /* far more than any staging, and far less than a copy */
};

/* The first upload's source is nearly all untouched pages, so only staging would count. */
static void check_first_upload(const char *output)
{
    const char *figure = strchr(output, ':');
    cr_assert(figure && strtol(figure + 1, NULL, 10) < SPARE_MIB, "it said:\n%s", output);
}

Test(semantics, very_large_copies)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("a sanitizer's shadow of these copies would not fit in memory");
#endif
    if (sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < 12L << 30)
        SKIP("it needs 12 GiB of memory");
    /* It takes a minute, mostly in page faults, and strictness does not depend on a copy's size. */
    if (getenv("TEST_STRICT"))
        SKIP("it runs without TEST_STRICT");
    check_large("copies_past_2_and_4_gib", "lazy", check_first_upload);
    /* This is the largest of the clients and the workers, each of which holds the bytes once. */
    struct rusage usage;
    cr_assert_eq(getrusage(RUSAGE_CHILDREN, &usage), 0);
    cr_assert_lt(usage.ru_maxrss >> 10, 4096 + SPARE_MIB);
}
