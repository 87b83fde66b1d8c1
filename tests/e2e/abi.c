/* The stub looks like NVIDIA's library from outside. The files in data/ record what NVIDIA's driver
 * 595.45 answers to cuGetProcAddress, up to CUDA 13.2, and the symbols of CUDA 13.0's link stub. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(abi);

#define DATA VGPU_SOURCE_DIR "/tests/e2e/data/"
#define STUB built("lib/vgpu/libcuda.so.1")

enum {
    RECORDED_VERSION = 13020
};

/* Only a host can tell that the driver is newer than CUDA 13.0. */
static struct host *use_host(void)
{
    struct host *host = host_start(NULL);
    setenv("VGPU_HOST", host->address, 1);
    setenv("VGPU_CREDENTIALS", host->credentials, 1);
    return host;
}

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
    struct host *host = use_host();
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
                assert_step(&before, RECORDED_VERSION);
        }
        before = step;
        steps++;
    }
    fclose(table);
    cr_assert_eq(steps, 608);
    host_stop(host);
}

/* A served function gets as far as asking for cuInit. Any other refuses at once. */
Test(abi, every_typedef_is_answered_and_is_served_or_has_a_reason)
{
    struct host *host = use_host();
    const char *page = read_text(VGPU_SOURCE_DIR "/docs/coverage.md");
    const char *served = strstr(page, "## Served"), *unwritten = strstr(page, "not been written");
    cr_assert(served && !unwritten, "a function has no reason for not being served");
    const char *typedefs = read_text(CUDA_HEADERS "/cudaTypedefs.h");
    int newest = 0;
    for (const char *at = typedefs; (at = strstr(at, "*PFN_")); at++) {
        char name[96], *rest;
        cr_assert_eq(sscanf(at, "*PFN_%95[A-Za-z0-9]_v", name), 1);
        int version = (int)strtol(at + strlen("*PFN__v") + strlen(name), &rest, 10);
        cuuint64_t flags = *rest == '_' ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
        void *entry = NULL, *before = NULL;
        cr_assert(ask(name, version, flags, &entry, NULL) == CUDA_SUCCESS && entry, "%s", name);
        cr_assert_eq(ask(name, version - 1, flags, &before, NULL), CUDA_SUCCESS);
        cr_assert_neq(entry, before, "%s has no form of its own for %d", name, version);
        /* The page lists what cuda.h declares, where one name is only a macro for another. */
        bool is_macro = strcmp(name, "cuGraphInstantiate") == 0;
        const char *row = strstr(page, text("`%s%s`", name, is_macro ? "WithFlags" : ""));
        cr_assert(row, "the page of coverage lacks %s", name);
        newest = version > newest ? version : newest;
        if (version <= 13000)
            continue;
        CUresult (*call)(long, long, long, long, long, long, long) = entry;
        cr_assert_eq(call(0, 0, 0, 0, 0, 0, 0),
                     row < served ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_NOT_INITIALIZED, "%s",
                     name);
    }
    cr_assert_eq(newest, CUDA_VERSION);
    host_stop(host);
}

Test(abi, a_function_that_is_not_there_is_refused_as_in_nvidias_driver)
{
    void *entry = &entry;
    CUdriverProcAddressQueryResult status;
    const char *const *names = WORDS("cuNonesuch", "cuMemAlloc_v2", "cuMemcpy_ptds", "", "zzz");
    for (; *names; names++) {
        cr_assert_eq(ask(*names, 13000, 0, &entry, &status), CUDA_SUCCESS);
        cr_assert(!entry && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND, "%s", *names);
    }
    cr_assert_eq(ask("cuInit", CUDA_VERSION + 10, 0, &entry, NULL), CUDA_ERROR_INVALID_VALUE);
    cr_assert_eq(ask("cuInit", 13000, 4, &entry, NULL), CUDA_ERROR_INVALID_VALUE);

    CUresult (*older)(const char *, void **, int, cuuint64_t) = symbol("cuGetProcAddress");
    entry = &status;
    cr_assert_eq(older("cuNonesuch", &entry, 11030, 0), CUDA_ERROR_NOT_FOUND);
    cr_assert_eq(entry, &status);
    cr_assert_eq(older("cuMemAlloc", &entry, 11030, 0), CUDA_SUCCESS);
    cr_assert_eq(entry, symbol("cuMemAlloc_v2"));
}

Test(abi, it_exports_the_link_stubs_symbols_and_no_others_but_newer_ones)
{
    struct process *nm = run(WORDS("nm", "-D", "--defined-only", "-j", STUB), WORDS("LC_ALL=C"));
    const char *recorded = read_text(DATA "link-stub-symbols.txt");
    const char *header = read_text(CUDA_HEADERS "/cuda.h");
    for (const char *at = assert_succeeds(nm)->out; *at; at = strchr(at, '\n') + 1) {
        int size = (int)strcspn(at, "\n");
        if (strncmp(at, recorded, (size_t)size + 1) == 0) {
            recorded += size + 1;
            continue;
        }
        size -= size > 5 && strncmp(at + size - 5, "_ptsz", 5) == 0 ? 5 : 0;
        ASSERT_CONTAINS(header, text("%.*s(", size, at));
    }
    cr_assert(!*recorded, "it lacks %.60s", recorded);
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
