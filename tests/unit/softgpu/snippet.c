#include "tests/unit/softgpu/snippet.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    BLOCK = 256
};

static const char BEFORE[] =
    "(.param .u64 samples) {\n"
    ".reg .b16 a16, b16, c16, d16, t16; .reg .b32 a32, b32, c32, d32, t32, lane, thread;\n"
    ".reg .b64 a64, b64, c64, d64, t64, self; .reg .pred p, q; .shared .align 16 .b8 tile[256];\n"
    "mov.u32 thread, %tid.x; mov.u32 t32, %ctaid.x; mad.lo.u32 thread, t32, 256, thread;\n"
    "mov.u32 lane, %laneid; ld.param.u64 self, [samples]; mad.wide.u32 self, thread, 32, self;\n"
    "ld.v2.b64 {a64, b64}, [self]; ld.b64 c64, [self+16];\n"
    "ld.b32 a32, [self]; ld.b32 b32, [self+8]; ld.b32 c32, [self+16];\n"
    "ld.b16 a16, [self]; ld.b16 b16, [self+8]; ld.b16 c16, [self+16];\n"
    "mov.b16 d16, 0; mov.b32 d32, 0; mov.b64 d64, 0; mov.pred p, 0;\n";

static const char AFTER[] = ";\ncvt.u64.u16 t64, d16; or.b64 d64, d64, t64;\n"
                            "cvt.u64.u32 t64, d32; or.b64 d64, d64, t64;\n"
                            "@p or.b64 d64, d64, 1; st.b64 [self+24], d64;\n}\n";

void start_for_snippets(void)
{
    start("inline");
}

static char *module_text(const char *const *first, size_t stride, size_t count)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    fputs(SNIPPET_PREAMBLE, out);
    for (size_t i = 0; i < count; i++)
        fprintf(out, ".entry snippet%zu%s%s%s", i, BEFORE, first[i * stride / sizeof *first],
                AFTER);
    fclose(out);
    return text;
}

CUresult run_snippet(const char *code, struct sample *samples, unsigned count)
{
    char *text = module_text(&code, 0, 1);
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr memory;
    check_result(cuModuleLoadData(&module, text), CUDA_SUCCESS, code, __LINE__);
    free(text);
    OK(cuModuleGetFunction(&kernel, module, "snippet0"));
    OK(cuMemAlloc(&memory, count * sizeof *samples));
    OK(cuMemcpyHtoD(memory, samples, count * sizeof *samples));
    OK(cuLaunchKernel(kernel, (count + BLOCK - 1) / BLOCK, 1, 1, count < BLOCK ? count : BLOCK, 1,
                      1, 0, NULL, (void *[]){&memory}, NULL));
    CUresult result = cuMemcpyDtoH(samples, memory, count * sizeof *samples);
    if (result == CUDA_SUCCESS) {
        OK(cuMemFree(memory));
        OK(cuModuleUnload(module));
    }
    return result;
}

void expect_valid_snippets(const char *const *first, size_t stride, size_t count)
{
    char *text = module_text(first, stride, count);
    expect_valid_ptx(text, SNIPPET_ARCH);
    free(text);
}
