/* Answers that no header gives, and that public test suites expect of NVIDIA's driver. */
#include "tests/cuda/support/cases.h"

static void errors_have_the_drivers_wording(void)
{
    const char *text;
    CHECK(cuGetErrorString(CUDA_ERROR_INVALID_DEVICE, &text));
    SAME(strcmp(text, "invalid device ordinal"), 0);
    CHECK(cuGetErrorString(CUDA_ERROR_INVALID_VALUE, &text));
    SAME(strcmp(text, "invalid argument"), 0);
}

static void a_null_argument_is_an_invalid_value(void)
{
    const char *name;
    FAILS(cuKernelGetName(&name, NULL), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuFuncGetName(&name, NULL), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuDeviceGetP2PAttribute(NULL, CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, 0, 0),
          CUDA_ERROR_INVALID_VALUE);
}

static void a_list_needs_some_room(void)
{
    CUgraph graph;
    CUgraphNode node, found;
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(cuGraphAddEmptyNode(&node, graph, NULL, 0));
    FAILS(cuGraphGetNodes(graph, &found, &(size_t){0}), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuGraphGetRootNodes(graph, &found, &(size_t){0}), CUDA_ERROR_INVALID_VALUE);
}

static void devices_come_before_the_cpu_among_those_that_access(void)
{
    NEEDS(MANAGED_MEMORY, 1);
    CUdeviceptr managed;
    CUdevice found[3];
    CHECK(cuMemAllocManaged(&managed, 4096, CU_MEM_ATTACH_GLOBAL));
    CHECK(cuMemAdvise(managed, 4096, CU_MEM_ADVISE_SET_ACCESSED_BY,
                      (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_HOST}));
    CHECK(cuMemAdvise(managed, 4096, CU_MEM_ADVISE_SET_ACCESSED_BY,
                      (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, gpu.device}));
    CHECK(cuMemRangeGetAttribute(found, sizeof found, CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, managed,
                                 4096));
    SAME(found[0], gpu.device);
    SAME(found[1], CU_DEVICE_CPU);
    SAME(found[2], CU_DEVICE_INVALID);
}

static void a_kernels_parameters_need_a_context(void)
{
    CUlibrary library;
    CUkernel kernel;
    size_t offset, size;
    CHECK(cuLibraryLoadData(&library, kernel_image, NULL, NULL, 0,
                            &(CUlibraryOption){CU_LIBRARY_BINARY_IS_PRESERVED}, NULL, 1));
    CHECK(cuLibraryGetKernel(&kernel, library, "add"));
    CHECK(cuKernelGetParamInfo(kernel, 0, &offset, &size));
    CHECK(cuCtxPopCurrent(&(CUcontext){0}));
    EXPECT(cuKernelGetParamInfo(kernel, 0, &offset, &size), "it was answered with no context");
    gpu_enter_thread();
}

static void graphs_use_all_that_is_reserved_for_them(void)
{
    CUgraph graph;
    CUgraphNode allocation;
    CUgraphExec executable;
    CUDA_MEM_ALLOC_NODE_PARAMS params = {
        .poolProps = {CU_MEM_ALLOCATION_TYPE_PINNED,
                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device}},
        .bytesize = 16};
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(cuGraphAddMemAllocNode(&allocation, graph, NULL, 0, &params));
    CHECK(cuGraphAddMemFreeNode(&(CUgraphNode){0}, graph, &allocation, 1, params.dptr));
    CHECK(cuGraphInstantiate(&executable, graph, 0));
    CHECK(cuGraphLaunch(executable, NULL));
    uint64_t amounts[CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH + 1];
    for (CUgraphMem_attribute i = 0; i < COUNT_OF(amounts); i++) {
        CHECK(cuDeviceGetGraphMemAttribute(gpu.device, i, &amounts[i]));
        EXPECT(amounts[i] >= params.bytesize && amounts[i] == amounts[0], "figure %d differs", i);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(errors_have_the_drivers_wording),
        CASE(a_null_argument_is_an_invalid_value),
        CASE(a_list_needs_some_room),
        CASE(devices_come_before_the_cpu_among_those_that_access),
        CASE(a_kernels_parameters_need_a_context),
        CASE(graphs_use_all_that_is_reserved_for_them),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
