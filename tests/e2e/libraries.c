/* NVIDIA's libraries, which are clients that nobody here wrote. */
#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(libraries);

/* `notice` is all that the program may log. */
static void check(const char *program, const char *name, const char *const *device,
                  const char *notice)
{
    if (!exists(cuda_program(program)))
        SKIP("this build has a sanitizer, or the toolkit lacks the library");
    struct host *host = host_start(device);
    for (const char *const *transport = tested_transports(); *transport; transport++) {
        const struct process *client =
            assert_passes(client_start(host, WORDS(cuda_program(program), name),
                                       WORDS(text("VGPU_TRANSPORT=%s", *transport))));
        cr_assert_eq(count_occurrences(client->err, "\n"), *notice != '\0', "it logged:\n%s",
                     client->err);
        ASSERT_CONTAINS(client->err, notice);
    }
    host_stop(host);
}

#define RESULTS_ARE_RIGHT(program, name)                                                           \
    Test(libraries, name##_gives_right_results)                                                    \
    {                                                                                              \
        check(#program, #name, NULL, "");                                                          \
    }
RESULTS_ARE_RIGHT(libraries, cublas)
RESULTS_ARE_RIGHT(libraries, curand)
RESULTS_ARE_RIGHT(libraries, cusparse)
RESULTS_ARE_RIGHT(libraries, nvrtc)
RESULTS_ARE_RIGHT(templates, thrust_and_cub)

#define CALLS_ARE_SERVED(name, notice)                                                             \
    Test(libraries, name##_has_its_calls_served)                                                   \
    {                                                                                              \
        check("machine_code", #name, WORDS("VGPU_SOFT_ARCH=8.0", "VGPU_SOFT_DRY_RUN=1"), notice);  \
    }
CALLS_ARE_SERVED(cudnn, "DRY RUN")
CALLS_ARE_SERVED(cufft, "") /* for these sizes it writes PTX */
CALLS_ARE_SERVED(cusolver, "DRY RUN")

Test(libraries, a_dry_run_knows_what_machine_code_takes)
{
    struct host *dry = host_start(WORDS("VGPU_SOFT_ARCH=9.0", "VGPU_SOFT_DRY_RUN=1"));
    const char *const *words = WORDS(cuda_program("outlines"), built("tests/e2e/outlines.cubin"));
    ASSERT_CONTAINS(assert_passes(client_start(dry, words, NULL))->err, "DRY RUN");
    host_stop(dry);
    host_serve(dry, NULL, WORDS("VGPU_SOFT_ARCH=9.0"));
    ASSERT_CONTAINS(client_run(dry, words, NULL)->out, "returned 209");
    host_stop(dry);
}
