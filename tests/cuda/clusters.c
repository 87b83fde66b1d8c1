/* Thread block clusters: what a launch, a function and a graph's node may ask for. */
#include "tests/cuda/support/cases.h"

#define BAD_SIZE CUDA_ERROR_INVALID_CLUSTER_SIZE

struct dims {
    unsigned x, y, z;
};

static const struct dims NONE = {0, 0, 0};
static unsigned *counter;

/* A new kernel, each of whose threads counts itself. */
static CUfunction counting(const char *directives)
{
    char text[512];
    CUmodule module;
    CUfunction function;
    snprintf(text, sizeof text,
             ".version 7.8\n.target sm_%d\n.address_size 64\n"
             ".visible .entry count(.param .u64 word) %s {\n"
             ".reg .u64 a; ld.param.u64 a, [word]; red.add.u32 [a], 1; ret; }\n",
             *directives ? 90 : 75, directives);
    CHECK(cuModuleLoadData(&module, text));
    CHECK(cuModuleGetFunction(&function, module, "count"));
    counter = zeroed_words(1);
    return function;
}

static CUlaunchAttribute cluster_of(struct dims dims)
{
    return (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                               .value.clusterDim = {dims.x, dims.y, dims.z}};
}

static CUresult launch_with(CUfunction function, struct dims grid, CUstream stream,
                            CUlaunchAttribute *attributes, unsigned count)
{
    CUlaunchConfig config = {grid.x, grid.y, grid.z, 1, 1, 1, 0, stream, attributes, count};
    return cuLaunchKernelEx(&config, function, (void *[]){&counter}, NULL);
}

static CUresult launch(CUfunction function, struct dims grid, struct dims cluster)
{
    return launch_with(function, grid, NULL, (CUlaunchAttribute[]){cluster_of(cluster)}, 1);
}

static struct dims row(unsigned blocks)
{
    return (struct dims){blocks, 1, 1};
}

static void an_empty_cluster_is_refused(void)
{
    CUfunction function = counting("");
    CHECK(launch(function, row(1), row(1)));
    CHECK(launch(function, row(1), NONE));
    FAILS(launch(function, row(1), (struct dims){0, 1, 1}), BAD_SIZE);
    FAILS(launch(function, row(1), (struct dims){1, 0, 1}), BAD_SIZE);
    FAILS(launch(function, row(1), (struct dims){1, 1, 0}), BAD_SIZE);
    SAME(word_at(counter), 2);
}

static void only_some_devices_have_clusters(void)
{
    CUfunction function = counting("");
    bool has = device_attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH);
    CUlaunchConfig config = {2, 1, 1, 1, 1, 1, 0, NULL, (CUlaunchAttribute[]){cluster_of(row(2))},
                             1};
    SAME(launch(function, row(2), row(2)) == CUDA_SUCCESS, has);
    SAME(cuOccupancyMaxActiveClusters(&(int){0}, function, &config) == CUDA_SUCCESS, has);
    SAME(word_at(counter), has ? 2 : 0);
}

static void any_multiple_is_a_grid(void)
{
    NEEDS(CLUSTER_LAUNCH, 1);
    CUfunction function = counting("");
    for (unsigned i = 1; i <= 40; i++) {
        CHECK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
        CHECK(launch(function, (struct dims){2 * i, 2, 1}, (struct dims){2, 2, 1}));
    }
    SAME(word_at(counter), 4 * 40 * 41 / 2);
}

static void other_grids_are_refused(void)
{
    NEEDS(CLUSTER_LAUNCH, 1);
    CUfunction function = counting("");
    CHECK(launch(function, (struct dims){4, 2, 2}, (struct dims){2, 2, 2}));
    FAILS(launch(function, (struct dims){3, 2, 2}, (struct dims){2, 2, 2}), BAD_SIZE);
    FAILS(launch(function, (struct dims){4, 2, 1}, (struct dims){2, 2, 2}), BAD_SIZE);
    FAILS(launch(function, NONE, (struct dims){2, 2, 2}), CUDA_ERROR_INVALID_VALUE);
    SAME(word_at(counter), 16);
}

static void large_clusters_must_be_allowed(void)
{
    NEEDS(CLUSTER_LAUNCH, 1);
    CUfunction function = counting("");
    CUlaunchConfig config = {16, 1, 1, 1, 1, 1, .hStream = NULL};
    int most;
    CHECK(launch(function, row(8), row(8)));
    FAILS(launch(function, row(9), row(9)), BAD_SIZE);
    CHECK(cuOccupancyMaxPotentialClusterSize(&most, function, &config));
    SAME(most, 8);
    CHECK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
    CHECK(cuOccupancyMaxPotentialClusterSize(&most, function, &config));
    SAME(most, 16);
    CHECK(launch(function, row(16), row(16)));
    FAILS(launch(function, row(17), row(17)), BAD_SIZE);
    FAILS(launch(counting(".maxclusterrank 4"), row(5), row(5)), BAD_SIZE);
}

static void a_kernel_can_be_built_for_clusters(void)
{
    NEEDS(CLUSTER_LAUNCH, 1);
    CUfunction unsized = counting(".explicitcluster");
    CUfunction fixed = counting(".explicitcluster .reqnctapercluster 2, 1, 1");
    FAILS(launch(unsized, row(2), NONE), BAD_SIZE);
    CHECK(launch(unsized, row(2), row(2)));
    FAILS(cuFuncSetAttribute(fixed, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, 4),
          CUDA_ERROR_NOT_PERMITTED);
    FAILS(launch(fixed, row(4), row(4)), BAD_SIZE);
    CHECK(launch(fixed, row(4), row(2)));
    CHECK(launch_with(fixed, row(4), NULL, NULL, 0));
    FAILS(launch_with(fixed, row(3), NULL, NULL, 0), BAD_SIZE);
    FAILS(launch(fixed, row(5), NONE), BAD_SIZE);
    FAILS(launch_with(unsized, row(2), NULL, NULL, 0), BAD_SIZE);
    SAME(word_at(counter), 10);
}

static void a_function_can_be_given_a_size(void)
{
    NEEDS(CLUSTER_LAUNCH, 1);
    CUfunction function = counting("");
    CHECK(launch_with(function, row(3), NULL, NULL, 0));
    CHECK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, 2));
    FAILS(launch(function, row(2), NONE), BAD_SIZE);
    CHECK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT, 1));
    CHECK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH, 1));
    CHECK(launch_with(function, row(4), NULL, NULL, 0));
    FAILS(launch_with(function, row(3), NULL, NULL, 0), BAD_SIZE);
    FAILS(launch(function, row(4), row(4)), BAD_SIZE);
    SAME(word_at(counter), 7);
}

static void a_size_set_on_a_function_holds_for_its_kernel(void)
{
    NEEDS(CLUSTER_LAUNCH, 1);
    CUlibrary library;
    CUkernel kernel;
    CUfunction function;
    CHECK(cuLibraryLoadData(&library,
                            ".version 7.8\n.target sm_75\n.address_size 64\n"
                            ".visible .entry idle(.param .u64 word) { ret; }\n",
                            NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryGetKernel(&kernel, library, "idle"));
    CHECK(cuKernelGetFunction(&function, kernel));
    CHECK(launch_with((CUfunction)kernel, row(3), NULL, NULL, 0));
    for (int axis = 0; axis < 3; axis++)
        CHECK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + axis,
                                 axis ? 1 : 2));
    CHECK(launch_with((CUfunction)kernel, row(4), NULL, NULL, 0));
    FAILS(launch_with((CUfunction)kernel, row(3), NULL, NULL, 0), BAD_SIZE);
}

static void a_preferred_cluster_is_a_multiple(void)
{
    NEEDS(CLUSTER_LAUNCH, 1);
    CUfunction function = counting("");
    CUlaunchAttribute both[] = {cluster_of(row(2)), cluster_of(row(4))};
    both[1].id = CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION;
    CHECK(launch_with(function, row(8), NULL, both, 2));
    FAILS(launch_with(function, row(6), NULL, both, 2), BAD_SIZE);
    both[1].value.preferredClusterDim.x = 3;
    FAILS(launch_with(function, row(6), NULL, both, 2), BAD_SIZE);
    SAME(word_at(counter), 8);
}

static int active_clusters(CUfunction function, unsigned blocks, unsigned shared)
{
    int count;
    CUlaunchAttribute cluster = cluster_of(row(blocks));
    CUlaunchConfig config = {blocks, 1, 1, 128, 1, 1, shared, NULL, &cluster, 1};
    CHECK(cuOccupancyMaxActiveClusters(&count, function, &config));
    return count;
}

/* As cuBLAS and cuDNN find out how the multiprocessors are grouped. */
static void occupancy_shows_the_groups(void)
{
    NEEDS(CLUSTER_LAUNCH, 1);
    CUfunction function = counting("");
    int all = device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    int shared = device_attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    CHECK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared));
    CHECK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
    SAME(active_clusters(function, 1, (unsigned)shared), all);
    SAME(active_clusters(function, 2, (unsigned)shared), all / 2);
    int large = active_clusters(function, 10, (unsigned)shared);
    EXPECT(large > 0 && large < all / 10, "%d clusters of 10 fit", large);
    SAME(active_clusters(function, 32, (unsigned)shared), 0);
}

/* As cuBLAS 13.11 asks, of a driver that is new enough. */
static void occupancy_needs_no_function(void)
{
    NEEDS(CLUSTER_LAUNCH, 1);
    NEEDS_DRIVER(13050);
    int alone = active_clusters(NULL, 1, 0), threes = active_clusters(NULL, 3, 0);
    EXPECT(threes > 0 && threes <= alone / 3, "%d clusters of 3 fit, and %d of 1", threes, alone);
}

static void a_graph_keeps_its_clusters(void)
{
    NEEDS(CLUSTER_LAUNCH, 1);
    CUfunction function = counting(".explicitcluster");
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUlaunchAttribute cluster = cluster_of(row(2));
    CUgraph graph;
    CUgraphNode node;
    CUgraphExec exec;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(launch_with(function, row(6), stream, &cluster, 1));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphGetNodes(graph, &node, &(size_t){1}));
    cluster.value.clusterDim.x = 0;
    CHECK(cuGraphKernelNodeGetAttribute(node, cluster.id, &cluster.value));
    SAME(cluster.value.clusterDim.x, 2);
    cluster.value.clusterDim.x = 4;
    FAILS(cuGraphKernelNodeSetAttribute(node, cluster.id, &cluster.value), BAD_SIZE);
    cluster.value.clusterDim.x = 3;
    CHECK(cuGraphKernelNodeSetAttribute(node, cluster.id, &cluster.value));
    CHECK(cuGraphInstantiate(&exec, graph, 0));
    CHECK(cuGraphLaunch(exec, NULL));
    SAME(word_at(counter), 6);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(an_empty_cluster_is_refused),
        CASE(only_some_devices_have_clusters),
        CASE(any_multiple_is_a_grid),
        CASE(other_grids_are_refused),
        CASE(large_clusters_must_be_allowed),
        CASE(a_kernel_can_be_built_for_clusters),
        CASE(a_function_can_be_given_a_size),
        CASE(a_size_set_on_a_function_holds_for_its_kernel),
        CASE(a_preferred_cluster_is_a_multiple),
        CASE(occupancy_shows_the_groups),
        CASE(occupancy_needs_no_function),
        CASE(a_graph_keeps_its_clusters),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
