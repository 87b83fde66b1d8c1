/* Takes what no allocation asks for: the host's RAM, and memory that the driver takes by itself. */
#include <unistd.h>

#include "tests/cuda/support/add.h"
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

/* Its shadow counts too. */
static void managed_memory(void)
{
    CUdeviceptr memory;
    REFUSED(cuMemAllocManaged(&memory, 120 * MIB, CU_MEM_ATTACH_GLOBAL));
    CHECK(cuMemAllocManaged(&memory, MIB, CU_MEM_ATTACH_GLOBAL));
}

static void pinning_and_holding(void)
{
    void *pages;
    CHECK(cuMemAllocHost(&pages, 300 * MIB));
    puts("ready");
    while (getchar() != EOF)
        continue;
}

static void holding_much(void)
{
    CUdeviceptr memory = (CUdeviceptr)gpu_allocate(400 * MIB);
    CHECK(cuMemsetD8(memory, 1, 400 * MIB));
    CHECK(cuCtxSynchronize());
    puts("ready");
    while (getchar() != EOF)
        continue;
    SAME(word_at((unsigned *)memory), 0x01010101);
}

static void pinning_more(void)
{
    void *pages;
    REFUSED(cuMemAllocHost(&pages, 160 * MIB));
    CHECK(cuMemAllocHost(&pages, 10 * MIB));
}

/* No call says what a clone takes. */
static void cloned_graphs(void)
{
    CUgraph graph = long_graph(gpu_allocate(sizeof(unsigned))), clone;
    for (int i = 0; i < 4000 && cuGraphClone(&clone, graph) == CUDA_SUCCESS;)
        i++;
    await_end();
}

/* The estimate does not evaluate expressions, so only the meter sees its size. */
static const char *declaring(unsigned mebibytes)
{
    static char ptx[256];
    snprintf(ptx, sizeof ptx, PTX_START ".global .b8 large[1 + %zu - 1];\n", mebibytes * MIB);
    return ptx;
}

static void a_modules_hidden_variables(void)
{
    CUmodule module;
    REFUSED(cuModuleLoadData(&module, declaring(100)));
    CHECK(cuModuleLoadData(&module, declaring(60)));
    EXPECT(room() <= 4 * MIB, "%zu bytes are left", room());
    CHECK(cuModuleUnload(module));
    gpu_allocate(40 * MIB);
}

/* A library takes its memory at any later call. */
static void load_library(unsigned mebibytes)
{
    CUlibrary library;
    CUdeviceptr address;
    CHECK(cuLibraryLoadData(&library, declaring(mebibytes), NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryGetGlobal(&address, NULL, library, "large"));
}

static void a_librarys_hidden_variables(void)
{
    load_library(400);
    await_end();
}

static void a_quota_that_comes_later(void)
{
    load_library(400);
    pause_at("ready");
    while (room())
        usleep(50000);
    for (int i = 0; i < 40; i++, usleep(50000))
        SAME(room(), 0);
}

static void dawdle(void *unused)
{
    (void)unused;
    usleep(2500000);
}

static void a_kernel_behind_a_callback(void)
{
    unsigned *word = zeroed_words(1);
    CHECK(cuLaunchHostFunc(NULL, dawdle, NULL));
    launch_add(word, 1, NULL);
    SAME(word_at(word), 1);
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
    static const struct test_case CASES[] = {
        CASE(executable_graphs),
        CASE(pinned_memory),
        CASE(managed_memory),
        CASE(pinning_and_holding),
        CASE(holding_much),
        CASE(pinning_more),
        CASE(cloned_graphs),
        CASE(a_modules_hidden_variables),
        CASE(a_librarys_hidden_variables),
        CASE(a_quota_that_comes_later),
        CASE(a_kernel_behind_a_callback),
        CASE(deep_stacks),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
