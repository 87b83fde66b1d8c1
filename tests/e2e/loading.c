/* Every way of loading the stub reaches the same code, and loading alone does nothing. */
#include "tests/e2e/harness/wire.h"

SANDBOXED_SUITE(loading);

static const char *preload(void)
{
    return text("LD_PRELOAD=%s", built("lib/vgpu/libcuda.so.1"));
}

static void assert_quiet_under_preload(const char *const *command)
{
    const char *trace = scratch("trace");
    const char *const *strace = WORDS("strace", "-f", "-qq", "-o", trace, "-E", preload(), "-e",
                                      "trace=openat,socket,socketpair,connect,clone,clone3");
    struct process *process = assert_succeeds(process_start(join_words(strace, command), NULL));
    cr_assert(!*process->out && !*process->err, "it printed:\n%s%s", process->out, process->err);
    const char *calls = read_text(trace);
    ASSERT_CONTAINS(calls, "libcuda.so.1");
    cr_assert(count_occurrences(calls, "openat(") == count_occurrences(calls, "\n") &&
                  !strstr(calls, "client.conf"),
              "%s did more than open its own files:\n%s", command[0], calls);
}

Test(loading, preloading_with_no_host_does_nothing)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("a sanitized stub can't be preloaded into the system's programs");
#endif
    assert_quiet_under_preload(WORDS("true"));
    assert_quiet_under_preload(WORDS("sh", "-c", ":"));
    assert_quiet_under_preload(WORDS("/usr/bin/python3", "-S", "-c", "pass"));
}

Test(loading, dlopen_takes_either_name)
{
    struct host *host = host_start(NULL);
    const char *loader = built("tests/e2e/loader");
    assert_passes(client_start(host, WORDS(loader, "libcuda.so"), NULL));
    assert_passes(client_start(host, WORDS(loader, "libcuda.so.1"), NULL));
    assert_passes(client_start(host, WORDS(loader, "libcuda.so.1", "libcuda.so"), NULL));
    cr_assert_eq(json_number(host_ask(host, "status"), "sessions_started"), 3);
    host_stop(host);
}

Test(loading, preloading_alone_serves_every_kind_of_program)
{
    struct host *host = host_start(NULL);
    const char *const *variables =
        WORDS("LD_LIBRARY_PATH", preload(),
              text("ASAN_OPTIONS=%s:verify_asan_link_order=0", getenv("ASAN_OPTIONS")));
    assert_passes(client_start(host, WORDS(built("tests/e2e/loader"), "libcuda.so.1"), variables));
    assert_passes(client_start(host, WORDS(cuda_program("vector_add_static")), variables));
    assert_passes(client_start(host, WORDS(cuda_program("vector_add_shared")), variables));
    assert_passes(client_start(host, WORDS(cuda_program("vector_add_driver")), variables));
    cr_assert_eq(json_number(host_ask(host, "status"), "sessions_started"), 4);
    host_stop(host);
}

Test(loading, a_runtime_program_with_no_host_gets_an_error_and_one_line)
{
    struct host *host = host_create("host");
    wire_listen(-1, &host->address);
    const char *const *programs = WORDS("vector_add_static", "vector_add_shared");
    for (; *programs; programs++) {
        struct process *client = client_start(host, WORDS(cuda_program(*programs)), NULL);
        ASSERT_CONTAINS(assert_fails_with(client, WORDS("no host is listening"))->out, "FAILED");
    }
}

Test(loading, the_tree_can_be_moved)
{
    const char *tree = scratch("moved tree");
    assert_succeeds(run(WORDS("mkdir", tree), NULL));
    assert_succeeds(run(WORDS("cp", "-a", built("bin"), built("lib"), tree), NULL));
    struct process *client = process_start(WORDS(text("%s/bin/vgpu", tree), "run", "--local", "--",
                                                 "sh", "-c", "\"$0\" && echo \"$LD_LIBRARY_PATH\"",
                                                 cuda_program("vector_add_static")),
                                           NULL);
    ASSERT_CONTAINS(assert_passes(client)->out, "/moved tree/lib/vgpu");
}
