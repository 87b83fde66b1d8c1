/* A program learns why the device refused its kernel, though the host's log is out of its sight. */
#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(refusals);

static void assert_told(const char *name, unsigned reasons, const char *part)
{
    struct host *host = host_create(name);
    host_serve(host, NULL, NULL);
    for (const char *const *transport = tested_transports(); *transport; transport++) {
        const char *log = assert_passes(client_start(host, WORDS(cuda_program("refusals"), name),
                                                     WORDS(text("VGPU_TRANSPORT=%s", *transport))))
                              ->err;
        cr_assert_eq(count_occurrences(log, "driver says"), reasons, "it logged:\n%s", log);
        ASSERT_CONTAINS(log, part);
        cr_assert_null(strpbrk(log, "\033\377"));
    }
    host_stop(host);
}

Test(refusals, the_program_is_told_why)
{
    assert_told("an_unsupported_instruction", 1,
                "cuModuleGetFunction gave CUDA_ERROR_NOT_SUPPORTED, and the host's driver says: "
                "PTX line 4: the software device does not run 'pmevent'");
    assert_told("machine_code", 1, "build with -gencode");
    assert_told("a_fault_in_a_kernel_with_a_long_name", 1, "address 0x10 is out of bounds\n");
}

Test(refusals, the_reason_stays_text)
{
    assert_told("text_that_could_drive_a_terminal", 1, "[2J%n");
}

Test(refusals, probing_is_silent_and_repeats_are_bounded)
{
    assert_told("probing", 0, "");
    assert_told("one_reason_many_times", 1, "'nonesuch'");
    assert_told("many_reasons", 17, "'nonesuchP' (in k) (from now on only faults are explained)\n");
}
