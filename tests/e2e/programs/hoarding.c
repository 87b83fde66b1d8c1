/* Takes what no allocation asks for: the host's RAM, and memory that the driver takes by itself. */
#include <unistd.h>

#include "tests/e2e/programs/quota.h"

#define PTX_START ".version 7.0\n.target sm_60\n.address_size 64\n"

static void await_end(void)
{
    CUdeviceptr memory;
    CUresult result;
    while ((result = cuMemAlloc(&memory, (size_t)1 << 50)) == CUDA_ERROR_OUT_OF_MEMORY)
        usleep(50000);
    SAME(result, CUDA_ERROR_DEVICE_UNAVAILABLE);
    exit(puts("PASSED") < 0);
}

static CUgraph long_graph(unsigned *word)
{
    CUstream stream = capturing_stream();
    for (int i = 0; i < 500; i++)
        CHECK(cuMemsetD32Async((CUdeviceptr)word, 1, 1, stream));
    return end_capture(stream);
}

static void executable_graphs(void)
{
    unsigned *word = gpu_allocate(sizeof *word);
    CUgraph graph = long_graph(word);
    CUgraphExec first = instantiate(graph), more;
    CUresult result = CUDA_SUCCESS;
    for (int i = 0; i < 4000 && result == CUDA_SUCCESS; i++)
        result = cuGraphInstantiateWithFlags(&more, graph, 0);
    SAME(result, CUDA_ERROR_OUT_OF_MEMORY);
    run(first, NULL);
    SAME(word_at(word), 1);
}

static void pinned_memory(void)
{
    void *pages;
    REFUSED(cuMemAllocHost(&pages, 2048 * MIB));
    CHECK(cuMemAllocHost(&pages, MIB));
}

/* No call says how much of it will come to the host. */
static void managed_memory(void)
{
    CUdeviceptr memory;
    if (cuMemAllocManaged(&memory, 600 * MIB, CU_MEM_ATTACH_GLOBAL) == CUDA_SUCCESS &&
        cuMemsetD8(memory, 1, 600 * MIB) == CUDA_SUCCESS)
        cuCtxSynchronize();
    await_end();
}

/* The comment hides its size from the estimate. */
static void load_variable(unsigned mebibytes)
{
    char ptx[256];
    CUmodule module;
    CUdeviceptr address;
    snprintf(ptx, sizeof ptx, PTX_START ".global /* hidden */ .b8 large[%zu];\n", mebibytes * MIB);
    CHECK(cuModuleLoadData(&module, ptx));
    CHECK(cuModuleGetGlobal(&address, NULL, module, "large"));
}

static void hidden_variables(void)
{
    CUdeviceptr memory;
    load_variable(100);
    while (room())
        usleep(50000);
    REFUSED(cuMemAlloc(&memory, 1));
}

static void far_more_hidden_variables(void)
{
    load_variable(400);
    await_end();
}

static CUresult launch_with_stack(unsigned bytes)
{
    char ptx[512];
    CUmodule module;
    CUfunction function;
    snprintf(ptx, sizeof ptx,
             PTX_START ".visible .entry deep() { .local .b8 stack[%u]; .reg .b16 x;\n"
                       "mov.b16 x, 1; st.local.b8 [stack], x; ret; }\n",
             bytes);
    CHECK(cuModuleLoadData(&module, ptx));
    CHECK(cuModuleGetFunction(&function, module, "deep"));
    CUresult result = cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    return result ? result : cuCtxSynchronize();
}

static void deep_stacks(void)
{
    size_t before = room();
    REFUSED(launch_with_stack(256 << 10));
    CHECK(launch_with_stack(4 << 10));
    EXPECT(before - room() >= 12 * MIB, "only %zu bytes were charged", before - room());
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {CASE(executable_graphs),
                                             CASE(pinned_memory),
                                             CASE(managed_memory),
                                             CASE(hidden_variables),
                                             CASE(far_more_hidden_variables),
                                             CASE(deep_stacks)};
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
