/* The JIT linker. */
#include <string.h>

#include "tests/unit/softgpu/support.h"

TestSuite(linking, .timeout = 120);

/* Both have a private `own` and a weak `either`, of which the first counts. */
#define PART(own, either)                                                                          \
    PREAMBLE ".global .u32 own = " #own ";\n.weak .global .u32 either = " #either ";\n"

static const char CALLER[] =
    PART(1, 20) ".extern .func (.reg .u32 r) get();\n.visible .global .u32 common = 300;\n"
                ".visible .entry sum(.param .u64 word) { .reg .u64 p; .reg .u32 a, b;\n"
                "ld.param.u64 p, [word]; call (a), get; ld.global.u32 b, [own];\n"
                "add.u32 a, a, b; st.global.u32 [p], a; }";
static const char CALLEE[] =
    PART(4000, 90) ".extern .global .u32 common;\n"
                   ".visible .func (.reg .u32 r) get() { .reg .u32 a;\n"
                   "ld.global.u32 r, [own]; ld.global.u32 a, [either]; add.u32 r, r, a;\n"
                   "ld.global.u32 a, [common]; add.u32 r, r, a; ret; }";

static CUresult add_text(CUlinkState state, const char *text)
{
    return cuLinkAddData(state, CU_JIT_INPUT_PTX, (void *)text, strlen(text), "", 0, NULL, NULL);
}

/* As `nvcc -rdc=true` leaves it: linked machine code, and the PTX in parts. */
Test(linking, a_wrapper_with_only_machine_code_has_its_parts_linked)
{
    start("async");
    void *machine_code = read_file(SOFT_IMAGES "machine.fatbin", &(size_t){0});
    const struct {
        uint32_t magic, version;
        const void *fatbin;
        const void *const *parts;
    } wrapper = {0x466243b1, 2, machine_code, (const void *const[]){CALLER, CALLEE, NULL}};
    CUmodule module;
    CUfunction function;
    uint32_t *word = pinned(4);
    OK(cuModuleLoadData(&module, &wrapper));
    OK(cuModuleGetFunction(&function, module, "sum"));
    OK(launch_one(function, NULL, word, 0));
    OK(cuCtxSynchronize());
    cr_assert_eq(*word, 4321);
    free(machine_code);
}

Test(linking, modules_share_only_their_visible_names)
{
    CUlinkState state;
    CUmodule module;
    CUfunction function;
    void *image;
    size_t size;
    start("async");
    uint32_t *word = pinned(4);
    OK(cuLinkCreate(0, NULL, NULL, &state));
    OK(add_text(state, CALLER));
    OK(add_text(state, CALLEE));
    OK(cuLinkAddFile(state, CU_JIT_INPUT_FATBINARY, SOFT_IMAGES "zstd.fatbin", 0, NULL, NULL));
    OK(cuLinkAddFile(state, CU_JIT_INPUT_PTX, SOFT_IMAGES "debug.ptx", 0, NULL, NULL));
    OK(cuLinkComplete(state, &image, &size));
    cr_expect_eq(size, strlen(image) + 1);
    OK(cuModuleLoadData(&module, image));
    OK(cuLinkDestroy(state));
    OK(cuModuleGetFunction(&function, module, "multiply"));
    OK(cuModuleGetFunction(&function, module, "sum"));
    OK(launch_one(function, NULL, word, 0));
    OK(cuModuleGetFunction(&function, module, "append"));
    OK(launch_one(function, NULL, word, 5));
    OK(cuCtxSynchronize());
    cr_expect_eq(*word, 43215);
}

Test(linking, the_log_names_what_is_missing_or_doubled)
{
    char log[256] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)sizeof log}, *image;
    CUlinkState state;
    start("async");
    capture_log();
    OK(cuLinkCreate(2, options, values, &state));
    GIVES(cuLinkAddFile(state, CU_JIT_INPUT_CUBIN, SOFT_IMAGES "machine.cubin", 0, NULL, NULL),
          CUDA_ERROR_NO_BINARY_FOR_GPU);
    OK(add_text(state, CALLER));
    GIVES(cuLinkComplete(state, &image, NULL), CUDA_ERROR_INVALID_PTX);
    cr_expect_not_null(strstr(log, "'get' is declared but not defined"), "%s", log);
    cr_expect_eq((size_t)values[1], strlen(log));
    OK(add_text(state, CALLEE));
    OK(add_text(state, CALLEE));
    GIVES(cuLinkComplete(state, &image, NULL), CUDA_ERROR_INVALID_PTX);
    cr_expect_not_null(strstr(log, "'get'"), "%s", log);
    OK(cuLinkDestroy(state));
    GIVES(cuLinkDestroy(state), CUDA_ERROR_INVALID_HANDLE);
}
