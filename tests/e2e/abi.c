/* The stub looks like NVIDIA's library from outside. The files in data/ record what NVIDIA's driver
 * 595.45 answers to cuGetProcAddress, and the symbols of CUDA 13.0's link stub. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

#include "tests/e2e/harness/process.h"

SANDBOXED_SUITE(abi);

#define DATA VGPU_SOURCE_DIR "/tests/e2e/data/"
#define STUB built("lib/vgpu/libcuda.so.1")

static void *symbol(const char *name)
{
    void *stub = dlopen(STUB, RTLD_NOW);
    cr_assert(stub, "%s", dlerror());
    return dlsym(stub, name);
}

static CUresult ask(const char *name, int version, cuuint64_t flags, void **entry,
                    CUdriverProcAddressQueryResult *status)
{
    __typeof__(cuGetProcAddress) *get = symbol("cuGetProcAddress_v2");
    return get(name, entry, version, flags, status);
}

static void assert_answer(const char *name, int version, cuuint64_t flags, const char *expected)
{
    void *entry = &entry;
    CUdriverProcAddressQueryResult status;
    bool exists = strcmp(expected, "-") != 0;
    cr_assert_eq(ask(name, version, flags, &entry, &status), CUDA_SUCCESS);
    cr_assert(entry == (exists ? symbol(expected) : NULL) && !entry == !exists,
              "%s for %d with flags %d is not %s", name, version, (int)flags, expected);
    cr_assert_eq(status,
                 exists ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
}

struct step {
    char name[96], version[16], plain[96], per_thread[96];
};

static void assert_step(const struct step *step, int version)
{
    assert_answer(step->name, version, CU_GET_PROC_ADDRESS_DEFAULT, step->plain);
    assert_answer(step->name, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, step->plain);
    assert_answer(step->name, version, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
                  step->per_thread);
}

Test(abi, every_function_is_found_as_in_nvidias_driver)
{
    FILE *table = fopen(DATA "proc-address.tsv", "r");
    cr_assert(table && fscanf(table, "%*[^\n]") == 0);
    struct step step, before = {0};
    int steps = 0;
    while (fscanf(table, "%95s %15s %95s %95s", step.name, step.version, step.plain,
                  step.per_thread) == 4) {
        int version = (int)strtol(step.version, NULL, 10);
        assert_step(&step, version);
        if (strcmp(before.name, step.name) == 0) {
            assert_step(&before, version - 1);
        } else {
            assert_answer(step.name, version - 1, 0, "-");
            if (steps)
                assert_step(&before, CUDA_VERSION);
        }
        before = step;
        steps++;
    }
    fclose(table);
    cr_assert_eq(steps, 587);
}

Test(abi, a_function_that_is_not_there_is_refused_as_in_nvidias_driver)
{
    void *entry = &entry;
    CUdriverProcAddressQueryResult status;
    const char *const *names = WORDS("cuNonesuch", "cuMemAlloc_v2", "cuMemcpy_ptds", "", "zzz");
    for (; *names; names++) {
        cr_assert_eq(ask(*names, CUDA_VERSION, 0, &entry, &status), CUDA_SUCCESS);
        cr_assert(!entry && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND, "%s", *names);
    }
    cr_assert_eq(ask("cuInit", CUDA_VERSION + 10, 0, &entry, NULL), CUDA_ERROR_INVALID_VALUE);
    cr_assert_eq(ask("cuInit", CUDA_VERSION, 4, &entry, NULL), CUDA_ERROR_INVALID_VALUE);

    CUresult (*older)(const char *, void **, int, cuuint64_t) = symbol("cuGetProcAddress");
    entry = &status;
    cr_assert_eq(older("cuNonesuch", &entry, 11030, 0), CUDA_ERROR_NOT_FOUND);
    cr_assert_eq(entry, &status);
    cr_assert_eq(older("cuMemAlloc", &entry, 11030, 0), CUDA_SUCCESS);
    cr_assert_eq(entry, symbol("cuMemAlloc_v2"));
}

Test(abi, it_exports_the_link_stubs_symbols_and_no_others)
{
    struct process *nm = run(WORDS("nm", "-D", "--defined-only", "-j", STUB), WORDS("LC_ALL=C"));
    cr_assert(strcmp(assert_succeeds(nm)->out, read_text(DATA "link-stub-symbols.txt")) == 0,
              "it exports:\n%s", nm->out);
}

Test(abi, it_needs_only_glibc)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("a sanitized stub needs its sanitizer too");
#endif
    const char *facts = assert_succeeds(run(WORDS("readelf", "-d", STUB), WORDS("LC_ALL=C")))->out;
    ASSERT_CONTAINS(facts, "soname: [libcuda.so.1]");
    size_t glibc = count_occurrences(facts, "[libc.so.6]") + count_occurrences(facts, "[ld-linux");
    cr_assert(glibc && count_occurrences(facts, "(NEEDED)") == glibc, "it needs:\n%s", facts);
}
