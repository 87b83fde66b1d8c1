/* Conditional nodes. */
#include "tests/unit/softgpu/support.h"

TestSuite(conditions, .timeout = 120);

/* Counts `*word` down, and steers the handle by what it held. */
static const char TEXT[] =
    PREAMBLE ".extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);\n"
             ".entry steer(.param .u64 word, .param .u64 handle) { .reg .u64 p, h; .reg .u32 n;\n"
             "ld.param.u64 p, [word]; ld.param.u64 h, [handle]; atom.global.dec.u32 n, [p], 99;\n"
             "{ .param .b64 a; .param .b32 b; st.param.b64 [a], h; st.param.b32 [b], n;\n"
             "call cudaGraphSetConditional, (a, b); } }";

static uint32_t *words; /* the digits that bodies append, and the count */

static CUgraphNode add_kernel(CUgraph graph, CUfunction kernel, uint32_t *word, uint64_t value)
{
    CUgraphNode node;
    OK(cuGraphAddKernelNode(&node, graph, NULL, 0,
                            &(CUDA_KERNEL_NODE_PARAMS){kernel, 1, 1, 1, 1, 1, 1,
                                                       .kernelParams = (void *[]){&word, &value}}));
    return node;
}

/* Body n appends n + 1. A loop steers itself and starts as true; the others are steered first. */
static CUgraphExec build(CUgraphConditionalNodeType type, unsigned size)
{
    CUmodule module;
    CUfunction steer;
    CUgraph graph = new_graph(), clone;
    CUgraphNode node, first = NULL;
    CUgraphExec exec;
    CUgraphNodeParams params = {.type = CU_GRAPH_NODE_TYPE_CONDITIONAL,
                                .conditional = {.type = type, .size = size}};
    words = pinned(8);
    capture_log();
    OK(cuModuleLoadData(&module, TEXT));
    OK(cuModuleGetFunction(&steer, module, "steer"));
    OK(cuCtxGetCurrent(&params.conditional.ctx));
    OK(cuGraphConditionalHandleCreate(&params.conditional.handle, graph, params.conditional.ctx, 1,
                                      CU_GRAPH_COND_ASSIGN_DEFAULT));
    INVALID(cuGraphInstantiate(&exec, graph, 0));
    if (type != CU_GRAPH_COND_TYPE_WHILE)
        first = add_kernel(graph, steer, &words[1], params.conditional.handle);
    OK(cuGraphAddNode(&node, graph, &first, NULL, first != NULL, &params));
    const CUgraph *bodies = params.conditional.phGraph_out;
    for (unsigned i = 0; i < size; i++)
        add_kernel(bodies[i], driver_kernel("append"), words, i + 1);
    if (!first)
        add_kernel(bodies[0], steer, &words[1], params.conditional.handle);
    GIVES(
        cuGraphAddHostNode(&node, bodies[0], NULL, 0, &(CUDA_HOST_NODE_PARAMS){append_nine, words}),
        CUDA_ERROR_NOT_SUPPORTED);
    GIVES(cuGraphClone(&clone, graph), CUDA_ERROR_NOT_SUPPORTED);
    exec = instantiate(graph);
    OK(cuGraphDestroy(graph));
    return exec;
}

static void expect_digits(CUgraphExec exec, uint32_t count, int launches, uint32_t digits)
{
    words[1] = count;
    while (launches--)
        OK(cuGraphLaunch(exec, NULL));
    OK(cuGraphExecDestroy(exec));
    OK(cuStreamSynchronize(NULL));
    cr_expect_eq(words[0], digits, "the bodies wrote %u", words[0]);
}

TEST_EVERY_MODE(conditions, a_kernel_picks_the_body)
{
    expect_digits(build(CU_GRAPH_COND_TYPE_IF, 1), 2, 3, 11);
    expect_digits(build(CU_GRAPH_COND_TYPE_IF, 2), 2, 3, 112);
    expect_digits(build(CU_GRAPH_COND_TYPE_SWITCH, 3), 3, 4, 321);
}

TEST_EVERY_MODE(conditions, a_loop_starts_from_its_default_at_each_launch)
{
    CUgraphExec exec = build(CU_GRAPH_COND_TYPE_WHILE, 1);
    words[1] = 3;
    run_graph(exec);
    expect_digits(exec, 1, 1, 111111);
}
