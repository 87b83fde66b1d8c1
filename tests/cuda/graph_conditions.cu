/* Conditional nodes run the bodies that their kernels choose, anew at every launch. */
#ifdef __CUDACC__
#include "tests/cuda/support/add.cu"

extern "C" __global__ void choose(cudaGraphConditionalHandle handle, const unsigned *choice)
{
    cudaGraphSetConditional(handle, *choice);
}

extern "C" __global__ void count_down(cudaGraphConditionalHandle handle, unsigned *left)
{
    cudaGraphSetConditional(handle, --*left);
}
#else
#include "tests/cuda/support/graphs.h"

struct condition {
    CUgraphNode node;
    CUgraph *bodies;
};

static CUgraphConditionalHandle new_handle(CUgraph graph, unsigned initial, unsigned flags)
{
    CUgraphConditionalHandle handle;
    CHECK(cuGraphConditionalHandleCreate(&handle, graph, gpu.context, initial, flags));
    return handle;
}

static CUgraphNode add_steering_node(CUgraph graph, CUgraphNode after, const char *kernel,
                                     CUgraphConditionalHandle handle, unsigned *word)
{
    CUgraphNode node;
    void *arguments[] = {&handle, &word};
    CUDA_KERNEL_NODE_PARAMS params = adding(arguments);
    params.func = kernel_named(kernel);
    CHECK(cuGraphAddKernelNode(&node, graph, after ? &after : NULL, after != NULL, &params));
    return node;
}

static CUgraphNodeParams conditional(CUgraphConditionalHandle handle,
                                     CUgraphConditionalNodeType type, unsigned size)
{
    return (CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_CONDITIONAL,
                               .conditional = {handle, type, size, NULL, gpu.context}};
}

static struct condition add_condition(CUgraph graph, CUgraphNode after, CUgraphNodeParams params)
{
    CUgraphNode node;
    CUgraphNodeType type;
    CHECK(cuGraphAddNode(&node, graph, after ? &after : NULL, NULL, after != NULL, &params));
    CHECK(cuGraphNodeGetType(node, &type));
    SAME(type, CU_GRAPH_NODE_TYPE_CONDITIONAL);
    return (struct condition){node, params.conditional.phGraph_out};
}

/* Body i adds i + 1. `expected` has the sum for each choice from 0 to 4. */
static void check_choices(CUgraphConditionalNodeType type, unsigned size, const char *expected)
{
    unsigned *choice = gpu_allocate_pinned(sizeof *choice), *sum = gpu_allocate_pinned(sizeof *sum);
    CUgraph graph = new_graph();
    CUgraphConditionalHandle handle = new_handle(graph, 0, 0);
    CUgraphNode chooser = add_steering_node(graph, NULL, "choose", handle, choice);
    struct condition made = add_condition(graph, chooser, conditional(handle, type, size));
    for (unsigned i = 0; i < size; i++)
        add_adding_node(made.bodies[i], NULL, sum, i + 1);
    add_adding_node(graph, made.node, sum, '0');
    CUgraphExec executable = instantiate(graph);
    CHECK(cuGraphDestroy(graph));
    for (*choice = 0; expected[*choice]; ++*choice) {
        *sum = 0;
        run(executable, NULL);
        SAME(*sum, expected[*choice]);
    }
    CHECK(cuGraphExecDestroy(executable));
}

static void if_runs_its_body_or_nothing(void)
{
    check_choices(CU_GRAPH_COND_TYPE_IF, 1, "01111");
}

static void if_runs_one_of_two_bodies(void)
{
    check_choices(CU_GRAPH_COND_TYPE_IF, 2, "21111");
}

static void switch_runs_the_chosen_body_or_nothing(void)
{
    check_choices(CU_GRAPH_COND_TYPE_SWITCH, 3, "12300");
}

static void while_starts_from_its_default_at_every_launch(void)
{
    unsigned *left = zeroed_words(1), *sum = zeroed_words(1);
    unsigned *result = gpu_allocate_pinned(sizeof *result);
    CUgraph graph = new_graph();
    CUgraphConditionalHandle handle = new_handle(graph, 1, CU_GRAPH_COND_ASSIGN_DEFAULT);
    CUgraph body =
        add_condition(graph, NULL, conditional(handle, CU_GRAPH_COND_TYPE_WHILE, 1)).bodies[0];
    CUgraphNode step = add_adding_node(body, NULL, sum, 10), copy;
    CUDA_MEMCPY3D download = copying(result, sum, sizeof *sum);
    CHECK(cuGraphAddMemcpyNode(&copy, body, &step, 1, &download, gpu.context));
    add_steering_node(body, copy, "count_down", handle, left);
    CUgraphExec executable = instantiate(graph);
    for (unsigned turns = 1, total = 0; turns <= 4; turns++) {
        CHECK(cuMemsetD32((CUdeviceptr)left, turns, 1));
        run(executable, NULL);
        total += 10 * turns;
        SAME(*result, total);
    }
    CHECK(cuGraphExecDestroy(executable));
    CHECK(cuGraphDestroy(graph));
}

static void conditions_nest_and_keep_their_lists_of_bodies(void)
{
    unsigned *left = gpu_allocate_pinned(sizeof *left), *sum = zeroed_words(1);
    CUgraph graph = new_graph();
    CUgraphConditionalHandle again = new_handle(graph, 1, CU_GRAPH_COND_ASSIGN_DEFAULT);
    CUgraphConditionalHandle which = new_handle(graph, 0, 0);
    struct condition loop =
        add_condition(graph, NULL, conditional(again, CU_GRAPH_COND_TYPE_WHILE, 1));
    CUgraphNode chooser = add_steering_node(loop.bodies[0], NULL, "choose", which, left);
    struct condition branch =
        add_condition(loop.bodies[0], chooser, conditional(which, CU_GRAPH_COND_TYPE_SWITCH, 4));
    for (unsigned i = 0, amount = 1; i < 4; i++, amount *= 10)
        add_adding_node(branch.bodies[i], NULL, sum, amount);
    add_steering_node(loop.bodies[0], branch.node, "count_down", again, left);
    size_t count;
    CHECK(cuGraphGetNodes(loop.bodies[0], NULL, &count));
    SAME(count, 3);
    *left = 5;
    run(instantiate(graph), NULL);
    SAME(word_at(sum), 1110);
    SAME(*left, 0);
}

static void a_condition_and_its_body_are_captured(void)
{
    unsigned *left = zeroed_words(1), *sum = gpu_allocate_pinned(sizeof *sum);
    CUstream inner = new_stream(CU_STREAM_NON_BLOCKING), stream = capturing_stream();
    CUstreamCaptureStatus status;
    CUgraph graph;
    const CUgraphNode *last;
    size_t count;
    CHECK(cuMemsetD32Async((CUdeviceptr)left, 3, 1, stream));
    CHECK(cuStreamGetCaptureInfo(stream, &status, NULL, &graph, &last, NULL, &count));
    CUgraphConditionalHandle handle = new_handle(graph, 1, CU_GRAPH_COND_ASSIGN_DEFAULT);
    struct condition loop =
        add_condition(graph, *last, conditional(handle, CU_GRAPH_COND_TYPE_WHILE, 1));
    CHECK(cuStreamUpdateCaptureDependencies(stream, &loop.node, NULL, 1,
                                            CU_STREAM_SET_CAPTURE_DEPENDENCIES));
    CHECK(cuLaunchHostFunc(stream, times_ten, sum));
    CHECK(cuStreamBeginCaptureToGraph(inner, loop.bodies[0], NULL, NULL, 0,
                                      CU_STREAM_CAPTURE_MODE_RELAXED));
    launch_add(sum, 2, inner);
    LAUNCH(count_down, one_thread(inner), handle, left);
    SAME(end_capture(inner), loop.bodies[0]);
    CUgraphExec executable = finish_capture(stream);
    *sum = 1;
    run(executable, stream);
    SAME(*sum, 70);
    run(executable, stream);
    SAME(*sum, 760);
}

static void wrong_conditions_are_refused(void)
{
    CUgraph graph = new_graph();
    CUgraphNode node;
    CUgraphConditionalHandle handle = new_handle(graph, 0, 0);
    CUgraphNodeParams wrong[] = {conditional(handle, CU_GRAPH_COND_TYPE_IF, 0),
                                 conditional(handle, CU_GRAPH_COND_TYPE_IF, 3),
                                 conditional(handle, CU_GRAPH_COND_TYPE_WHILE, 2),
                                 conditional(handle, CU_GRAPH_COND_TYPE_SWITCH, 0)};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        FAILS(cuGraphAddNode(&node, graph, NULL, NULL, 0, &wrong[i]), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuGraphConditionalHandleCreate(&(CUgraphConditionalHandle){0}, graph, gpu.context, 0, 2),
          CUDA_ERROR_INVALID_VALUE);
    add_condition(graph, NULL, conditional(handle, CU_GRAPH_COND_TYPE_IF, 1));
    EXPECT(cuGraphClone(&(CUgraph){0}, graph) != CUDA_SUCCESS, "it was cloned");
    CHECK(cuGraphDestroy(graph));
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(if_runs_its_body_or_nothing),
        CASE(if_runs_one_of_two_bodies),
        CASE(switch_runs_the_chosen_body_or_nothing),
        CASE(while_starts_from_its_default_at_every_launch),
        CASE(conditions_nest_and_keep_their_lists_of_bodies),
        CASE(a_condition_and_its_body_are_captured),
        CASE(wrong_conditions_are_refused),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
