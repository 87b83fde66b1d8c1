/* Images, kernels, clusters and tensor maps. */
#include <sys/mman.h>

#include "tests/gpu_check/driver_questions/question.h"

QUESTION(images, bad, "What do odd images give?")
{
    char text[512];
    CUmodule module;
    TELL("unknown bytes", cuModuleLoadData(&module, "\x01\x02\x03\x04\x05\x06\x07\x08 and more"));
    snprintf(text, sizeof text, "/proc/self/fd/%d", memfd_create("empty", 0));
    TELL("empty file", cuModuleLoad(&module, text));
    TELL("missing file", cuModuleLoad(&module, "/dev/null/module"));
    snprintf(text, sizeof text, "// a comment\n%s", PUT);
    TELL("PTX after a comment", cuModuleLoadData(&module, text));
}

static CUresult link_texts(const char *first, const char *second, void **image)
{
    CUlinkState state;
    NEED(cuLinkCreate(0, NULL, NULL, &state));
    CUresult result = CUDA_SUCCESS;
    for (const char *const *text = (const char *[]){first, second, NULL}; *text && !result; text++)
        result = cuLinkAddData(state, CU_JIT_INPUT_PTX, (void *)*text, strlen(*text) + 1, "part", 0,
                               NULL, NULL);
    return result ? result : cuLinkComplete(state, image, &(size_t){0});
}

QUESTION(images, linker, "What does the linker make, and what do bad names give?")
{
    void *image = "none";
    NEED(link_texts(PUT, NULL, &image));
    say("%s", memcmp(image, "\177ELF", 4) == 0 ? "ELF" : "not ELF");
    TELL("doubled", link_texts(PUT, PUT, &image));
    TELL("undefined", link_texts(PREAMBLE ".extern .func absent();\n"
                                          ".visible .entry k() { call absent, (); ret; }\n",
                                 NULL, &image));
}

QUESTION(images, library_calls, "What do a library's calls give for odd arguments?")
{
    CUlibrary library;
    CUkernel kernel;
    size_t offset, size;
    CUlibraryOption option = CU_LIBRARY_BINARY_IS_PRESERVED;
    TELL("name of a null kernel", cuKernelGetName(&(const char *){0}, NULL));
    NEED(cuLibraryLoadData(&library, PUT, NULL, NULL, 0, NULL, NULL, 0));
    NEED(cuLibraryGetKernel(&kernel, library, "k"));
    TELL("parameter past the last", cuKernelGetParamInfo(kernel, 2, &offset, &size));
    TELL("option with no values",
         cuLibraryLoadData(&library, PUT, NULL, NULL, 0, &option, NULL, 1));
    NEED(cuCtxPopCurrent(&(CUcontext){0}));
    TELL("parameter with no context", cuKernelGetParamInfo(kernel, 0, &offset, &size));
}

QUESTION(kernels, aligned_parameter, "Where does a first parameter lie that is aligned to 64?")
{
    size_t offset, size;
    CUfunction kernel = compile(PREAMBLE ".visible .entry k(.param .align 64 .b8 p[128]) { ret; }");
    NEED(cuFuncGetParamInfo(kernel, 0, &offset, &size));
    say("at %zu", offset);
}

QUESTION(kernels, settings, "What are a small kernel's registers, and what do settings change?")
{
    int registers, before, after;
    size_t stack;
    NEED(cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, put));
    say("%d registers", registers);
    NEED(cuOccupancyMaxActiveBlocksPerMultiprocessor(&before, put, 32, 16384));
    NEED(cuFuncSetCacheConfig(put, CU_FUNC_CACHE_PREFER_L1));
    NEED(cuOccupancyMaxActiveBlocksPerMultiprocessor(&after, put, 32, 16384));
    say("preferring L1 takes %d blocks to %d", before, after);
    NEED(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 1001));
    NEED(cuCtxGetLimit(&stack, CU_LIMIT_STACK_SIZE));
    say("a stack of 1001 becomes %zu", stack);
}

static CUlaunchAttribute cluster;

static CUlaunchConfig clustered(unsigned grid, unsigned x, unsigned rest)
{
    cluster = (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                  .value.clusterDim = {x, rest, rest}};
    return (CUlaunchConfig){grid, 1, 1, 1, 1, 1, 0, NULL, &cluster, 1};
}

static CUresult launch_cluster(unsigned grid, unsigned x, unsigned rest)
{
    CUlaunchConfig config = clustered(grid, x, rest);
    return cuLaunchKernelEx(&config, put, (void *[]){&(void *){pinned(4)}, &grid}, NULL);
}

QUESTION(clusters, sizes, "What do these launches give?")
{
    TELL("0x0x0", launch_cluster(1, 0, 0));
    TELL("0x1x1", launch_cluster(1, 0, 1));
    TELL("2 in a grid of 3", launch_cluster(3, 2, 1));
    TELL("8", launch_cluster(8, 8, 1));
    TELL("9", launch_cluster(9, 9, 1));
    NEED(cuFuncSetAttribute(put, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
    TELL("16 if allowed", launch_cluster(16, 16, 1));
    TELL("17", launch_cluster(17, 17, 1));
}

static void say_clusters(unsigned blocks, int shared)
{
    int count = 0;
    CUlaunchConfig config = clustered(blocks, blocks, 1);
    config.sharedMemBytes = (unsigned)shared;
    CUresult result = cuOccupancyMaxActiveClusters(&count, put, &config);
    if (result == CUDA_SUCCESS)
        say("%u: %d", blocks, count);
    else
        say("%u: %s", blocks, name_of(result));
}

QUESTION(clusters, occupancy, "How many clusters of each size fit, at one block a multiprocessor?")
{
    static const unsigned SIZES[] = {2, 4, 6, 8, 10, 16, 17, 32};
    int shared = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    NEED(cuFuncSetAttribute(put, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared));
    NEED(cuFuncSetAttribute(put, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
    for (size_t i = 0; i < COUNT_OF(SIZES); i++)
        say_clusters(SIZES[i], shared);
}

QUESTION(clusters, small_blocks, "And of tiny blocks, where large clusters are not allowed?")
{
    say_clusters(2, 0);
    say_clusters(9, 0);
}

QUESTION(clusters, in_a_graph, "When is a node's cluster held against its grid?")
{
    CUgraph graph;
    CUgraphNode node;
    CUDA_KERNEL_NODE_PARAMS kernel = {
        put, 4, 1, 1, 1, 1, 1, .kernelParams = (void *[]){&(void *){0}, &(int){0}}};
    NEED(cuGraphCreate(&graph, 0));
    NEED(cuGraphAddKernelNode(&node, graph, NULL, 0, &kernel));
    clustered(4, 3, 1);
    TELL("a bad cluster", cuGraphKernelNodeSetAttribute(node, cluster.id, &cluster.value));
    clustered(4, 2, 1);
    NEED(cuGraphKernelNodeSetAttribute(node, cluster.id, &cluster.value));
    kernel.gridDimX = 3;
    TELL("a bad grid", cuGraphKernelNodeSetParams(node, &kernel));
    TELL("instantiating", cuGraphInstantiate(&(CUgraphExec){0}, graph, 0));
}

static CUresult encode(CUtensorMapDataType type, cuuint64_t stride, CUtensorMapSwizzle swizzle)
{
    static CUtensorMap map;
    return cuTensorMapEncodeTiled(&map, type, 2, (void *)device_memory(4096),
                                  (cuuint64_t[]){128, 4}, &stride, (cuuint32_t[]){32, 2},
                                  (cuuint32_t[]){1, 1}, 0, swizzle, 0, 0);
}

QUESTION(clusters, tensor_maps, "What do these tensor maps give?")
{
    TELL("plain", encode(CU_TENSOR_MAP_DATA_TYPE_UINT8, 128, 0));
    TELL("overlapping rows", encode(CU_TENSOR_MAP_DATA_TYPE_UINT8, 16, 0));
    TELL("a stride of 0", encode(CU_TENSOR_MAP_DATA_TYPE_UINT8, 0, 0));
    TELL("packed", encode(CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B, 128, 0));
    TELL("atoms", encode(CU_TENSOR_MAP_DATA_TYPE_UINT8, 128, CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B));
}
