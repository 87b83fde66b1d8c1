/* Images, modules and libraries, and PTX that is wrong. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/unit/softgpu/support.h"

#define KERNEL(body) PREAMBLE ".entry k()\n{\n.reg .b32 r<2>;\n" body "\n}\n"

TestSuite(modules, .timeout = 120);

static void expect_working(CUmodule module)
{
    CUfunction append;
    uint32_t *word = pinned(4);
    OK(cuModuleGetFunction(&append, module, "append"));
    OK(launch_one(append, NULL, word, 8));
    OK(cuModuleUnload(module));
    GIVES(launch_one(append, NULL, word, 9), CUDA_ERROR_INVALID_HANDLE);
    OK(cuCtxSynchronize());
    cr_expect_eq(*word, 8);
}

Test(modules, every_kind_of_fatbin_loads)
{
    static const char *const PATHS[] = {SOFT_IMAGES "zstd.fatbin", SOFT_IMAGES "lz4.fatbin",
                                        SOFT_IMAGES "plain.fatbin"};
    start("lazy");
    for (size_t i = 0; i < VGPU_COUNT(PATHS); i++) {
        size_t size;
        char *image = read_file(PATHS[i], &size);
        struct {
            uint32_t magic, version;
            const void *image, *unused;
        } wrapper = {0x466243b1, 1, image, NULL};
        CUmodule modules[3];
        OK(cuModuleLoad(&modules[0], PATHS[i]));
        OK(cuModuleLoadFatBinary(&modules[1], image));
        OK(cuModuleLoadData(&modules[2], &wrapper));
        free(image);
        for (size_t n = 0; n < VGPU_COUNT(modules); n++)
            expect_working(modules[n]);
    }
}

Test(modules, other_images_are_refused)
{
    CUmodule module;
    start("async");
    capture_log();
    GIVES(cuModuleLoad(&module, SOFT_IMAGES "machine.fatbin"), CUDA_ERROR_NO_BINARY_FOR_GPU);
    GIVES(cuModuleLoad(&module, SOFT_IMAGES "machine.cubin"), CUDA_ERROR_NO_BINARY_FOR_GPU);
    expect_logged("code=compute_75");
    GIVES(cuModuleLoad(&module, SOFT_IMAGES "absent"), CUDA_ERROR_FILE_NOT_FOUND);
    GIVES(cuModuleLoadData(&module, ""), CUDA_ERROR_INVALID_IMAGE);
    GIVES(cuModuleLoadData(&module, "hello"), CUDA_ERROR_INVALID_IMAGE);
}

Test(modules, ptx_from_the_newest_toolkit_and_for_the_newest_gpu_loads_by_default)
{
    CUmodule module;
    CUfunction function;
    start("async");
    capture_log();
    OK(cuModuleLoadData(&module, ".version 9.5\n.target sm_121\n.address_size 64\n.entry k() {}"));
    OK(cuModuleGetFunction(&function, module, "k"));
    GIVES(cuModuleLoadData(&module, ".version 9.6\n"), CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    expect_logged("version 9.6 is newer than 9.5");
}

static const char *const INVALID[][2] = {
    {KERNEL("frobnicate.b32 r0;"), "line 7: unknown instruction 'frobnicate.b32'"},
    {KERNEL("\nadd.odd.s32 r0, r0, r1;"), "line 8: unknown instruction 'add.odd.s32'"},
    {KERNEL("mul.s32 r0, r0, r1;"), "unknown instruction"},
    {KERNEL("add.s32 r0, r1;"), "expected ','"},
    {KERNEL("mov.b32 r2, 0;"), "'r2' is not declared"},
    {KERNEL("mov.b64 r0, 0;"), "does not suit"},
    {KERNEL("mov.b32 r0, 99999999999999999999;"), "not a number"},
    {KERNEL("bra nowhere;"), "no label 'nowhere'"},
    {KERNEL("x: x: ret;"), "declared twice"},
    {KERNEL(".reg .b32 many<262144>;"), "more than 262144 registers"},
    {KERNEL(".local .b8 big[524289];"), "more than 524288 bytes"},
    {KERNEL(".shared .b8 big[49153]; mov.b32 r0, big;"), "static shared memory"},
    {KERNEL("cp.async.cg.shared.global [r0], [r1], 8;"), "copies 16 bytes"},
    {KERNEL("cp.async.global.shared::cta.bulk_group [r0], [r1], 0;"), "unknown instruction"},
    {KERNEL("ldmatrix.sync.aligned.m8n8.x2.b16 {r0}, [r1];"), "expected ','"},
    {KERNEL("/* "), "never closed"},
    {PREAMBLE ".extern .func f();\n.entry k() { call f; }", "'f' is declared but not defined"},
    {PREAMBLE ".func f() {}\n.entry k() { call f+1; }", "expected ';'"},
    {PREAMBLE ".const .b8 big[65537];", "more than 65536 bytes"},
    {PREAMBLE ".global .b8 two[2] = {1, 2, 3};", "too many values"},
    {PREAMBLE ".entry k(.param .b8 big[32765]) {}", "more than 32764 bytes"},
    {".version 8.1\n.target sm_90a\n.address_size 64\n", "VGPU_SOFT_ARCH=9.0"},
};

Test(modules, invalid_ptx_is_explained_in_the_error_log)
{
    start("async");
    capture_log();
    for (size_t i = 0; i < VGPU_COUNT(INVALID); i++) {
        char log[256] = "";
        CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
        void *values[] = {log, (void *)sizeof log};
        CUmodule module;
        check_result(cuModuleLoadDataEx(&module, INVALID[i][0], 2, options, values),
                     CUDA_ERROR_INVALID_PTX, INVALID[i][1], __LINE__);
        cr_expect_not_null(strstr(log, INVALID[i][1]), "'%s' lacks '%s'", log, INVALID[i][1]);
        cr_expect_eq((uintptr_t)values[1], strlen(log));
    }
}

Test(modules, an_unsupported_instruction_fails_only_its_own_kernel)
{
    static const char TEXT[] = KERNEL("vmad.u32.u32.u32 r0, r0, r1, r1;") ".entry other() {}";
    CUmodule module;
    CUfunction function;
    start("async");
    expect_valid_ptx(TEXT, "sm_75");
    capture_log();
    OK(cuModuleLoadData(&module, TEXT));
    OK(cuModuleGetFunction(&function, module, "other"));
    GIVES(cuModuleGetFunction(&function, module, "k"), CUDA_ERROR_NOT_SUPPORTED);
    expect_logged("line 7: the software device does not run 'vmad.u32.u32.u32'");
    GIVES(cuModuleGetFunction(&function, module, "absent"), CUDA_ERROR_NOT_FOUND);
}

Test(modules, endless_recursion_is_a_fault)
{
    CUmodule module;
    CUfunction function;
    start("async");
    capture_log();
    OK(cuModuleLoadData(&module, PREAMBLE ".func (.reg .b32 r) f(.reg .b32 n) { call (r), f, (n); }"
                                          ".entry k() { .reg .b32 r; call (r), f, (1); }"));
    OK(cuModuleGetFunction(&function, module, "k"));
    OK(launch_one(function, NULL, NULL, 0));
    GIVES(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    expect_logged("stack overflows");
}

static void mutate(char *bytes, size_t size, uint64_t *seed)
{
    for (uint64_t edits = 1 + next_random(seed) % 3; edits; edits--) {
        size_t to = next_random(seed) % size, from = next_random(seed) % size;
        size_t room = size - (to > from ? to : from), count = 1 + next_random(seed) % 12;
        memmove(bytes + to, bytes + from, count < room ? count : room);
    }
}

/* Passes if nothing crashes, and if the damage was neither always nor never noticed. */
static void load_damaged(const char *path, int rounds)
{
    size_t size;
    char *original = read_file(path, &size), *damaged = malloc(size), name[64];
    int fd = memfd_create("image", 0), loaded = 0;
    snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
    uint64_t seed = 0xbad;
    for (int round = 0; round < rounds; round++) {
        mutate(memcpy(damaged, original, size), size, &seed);
        size_t kept = round % 8 ? size : next_random(&seed) % size;
        if (pwrite(fd, damaged, size, 0) < 0 || ftruncate(fd, (off_t)kept) != 0)
            break;
        CUmodule module;
        if (cuModuleLoad(&module, name) == CUDA_SUCCESS && ++loaded)
            OK(cuModuleUnload(module));
    }
    cr_expect(loaded > 0 && loaded < rounds, "%s: %d of %d loaded", path, loaded, rounds);
    free(original);
    free(damaged);
    close(fd);
}

Test(modules, damaged_images_never_crash_the_loader)
{
    start("async");
    capture_log();
    load_damaged(DRIVER_PTX, 2000);
    load_damaged(SOFT_IMAGES "zstd.fatbin", 500);
    load_damaged(SOFT_IMAGES "lz4.fatbin", 500);
}

static uint32_t counter_of(CUlibrary library)
{
    CUdeviceptr address;
    size_t size;
    uint32_t value;
    OK(cuLibraryGetGlobal(&address, &size, library, "counter"));
    cr_assert_eq(size, sizeof value);
    OK(cuMemcpyDtoH(&value, address, size));
    return value;
}

Test(modules, a_library_has_its_own_variables_in_each_context)
{
    CUlibrary library;
    CUkernel tally;
    CUcontext second;
    OK(cuInit(0));
    OK(cuLibraryLoadFromFile(&library, SOFT_IMAGES "zstd.fatbin", NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel(&tally, library, "tally"));
    start("async");
    uint32_t *word = pinned(4);
    OK(launch_one((CUfunction)tally, NULL, word, 10));
    cr_expect_eq(counter_of(library), 17);
    OK(cuCtxCreate(&second, NULL, 0, 0));
    OK(launch_one((CUfunction)tally, NULL, word, 20));
    cr_expect_eq(counter_of(library), 27);
    OK(cuCtxDestroy(second));
    cr_expect_eq(counter_of(library), 17);
    OK(cuLibraryUnload(library));
    GIVES(launch_one((CUfunction)tally, NULL, word, 1), CUDA_ERROR_INVALID_HANDLE);
}

Test(modules, kernels_are_listed_and_their_functions_inherit_attributes)
{
    const CUfunction_attribute dynamic = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    CUlibrary library;
    CUkernel kernels[5];
    CUfunction function;
    CUmodule module;
    const char *name;
    unsigned count;
    int value;
    start("async");
    OK(cuLibraryLoadFromFile(&library, DRIVER_PTX, NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernelCount(&count, library));
    cr_assert_eq(count, VGPU_COUNT(kernels));
    OK(cuLibraryEnumerateKernels(kernels, count, library));
    OK(cuKernelGetFunction(&function, kernels[4]));
    OK(cuFuncGetName(&name, function));
    cr_expect_str_eq(name, "largest");
    OK(cuFuncGetAttribute(&value, dynamic, function));
    cr_expect_eq(value, 47 * 1024);
    OK(cuKernelSetAttribute(dynamic, 100, kernels[4], 0));
    OK(cuFuncGetAttribute(&value, dynamic, function));
    cr_expect_eq(value, 100);
    OK(cuFuncSetAttribute(function, dynamic, 200));
    OK(cuKernelSetAttribute(dynamic, 300, kernels[4], 0));
    OK(cuFuncGetAttribute(&value, dynamic, function));
    cr_expect_eq(value, 200);
    OK(cuFuncGetModule(&module, function));
    GIVES(cuModuleUnload(module), CUDA_ERROR_NOT_PERMITTED);
}
