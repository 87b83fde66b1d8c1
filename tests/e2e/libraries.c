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

#define PRODUCTS_AS(model)                                                                         \
    Test(libraries, products_are_served_as_##model)                                                \
    {                                                                                              \
        check("products", "--dry", WORDS("VGPU_SOFT_MODEL=" #model, "VGPU_SOFT_DRY_RUN=1"),        \
              "DRY RUN");                                                                          \
    }
PRODUCTS_AS(t4)
PRODUCTS_AS(a100)
PRODUCTS_AS(l4)
PRODUCTS_AS(h100)
PRODUCTS_AS(b200)

Test(libraries, what_is_unknown_of_the_private_tables_is_named_once)
{
    struct host *host = host_start(NULL);
    const char *log =
        assert_passes(client_run(host, WORDS(cuda_program("private_tables")), NULL))->err;
    ASSERT_CONTAINS(log, "private table 000102030405060708090a0b0c0d0e0f, which is not served");
    ASSERT_CONTAINS(log, "slot 57 of the driver's private table 21318c60971432488ca641ff7324c8f2");
    cr_assert_eq(count_occurrences(log, "\n"), 2, "it logged:\n%s", log);
    host_stop(host);
}
