/* A graph moves its host memory, and makes its allocations, anew at every launch. */
#include <stdatomic.h>
#include <unistd.h>

#include "tests/cuda/support/buffers.h"
#include "tests/cuda/support/graphs.h"

static void check_host_operands(unsigned *input, unsigned *output)
{
    unsigned *device = zeroed_words(1);
    CUstream stream = capturing_stream();
    gpu_upload_async(device, input, sizeof *input, stream);
    launch_add(device, 1, stream);
    gpu_download_async(output, device, sizeof *output, stream);
    CUgraphExec executable = finish_capture(stream);
    SAME(word_at(device), 0);
    static const unsigned INPUTS[] = {5, 5, 0, 9, 5};
    for (size_t i = 0; i < COUNT_OF(INPUTS); i++) {
        *input = INPUTS[i];
        if (output != input)
            *output = 77;
        run(executable, stream);
        SAME(*output, INPUTS[i] + 1);
        *output = 88;
        gpu_synchronize();
        SAME(*output, 88);
    }
    CHECK(cuGraphExecDestroy(executable));
}

static void pinned_memory_moves_at_every_launch(void)
{
    unsigned *words = gpu_allocate_pinned(2 * sizeof *words);
    check_host_operands(&words[0], &words[1]);
    check_host_operands(&words[0], &words[0]);
    gpu_free_pinned(words);
}

static void pageable_memory_moves_at_every_launch(void)
{
    unsigned *words = calloc(2, sizeof *words), on_stack[2] = {0};
    check_host_operands(&words[0], &words[1]);
    check_host_operands(&words[0], &words[0]);
    check_host_operands(&on_stack[1], &on_stack[0]);
    free(words);
}

static void registered_memory_moves_at_every_launch(void)
{
    unsigned *words = calloc(3, sizeof *words);
    CHECK(cuMemHostRegister(words + 1, 2 * sizeof *words, 0));
    check_host_operands(&words[1], &words[2]);
    CHECK(cuMemHostUnregister(words + 1));
    free(words);
}

static void a_captured_2d_copy_spares_the_padding(void)
{
    enum {
        PITCH = 11,
        WIDTH = 4,
        HEIGHT = 6
    };
    static unsigned char pageable[PITCH * HEIGHT];
    unsigned char *kinds[] = {gpu_allocate_pinned(sizeof pageable), pageable};
    unsigned char *device = gpu_allocate(sizeof pageable);
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        CUstream stream = capturing_stream();
        CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                              .srcDevice = (CUdeviceptr)device,
                              .srcPitch = WIDTH,
                              .dstMemoryType = CU_MEMORYTYPE_HOST,
                              .dstHost = kinds[kind],
                              .dstXInBytes = 2,
                              .dstY = 1,
                              .dstPitch = PITCH,
                              .WidthInBytes = WIDTH,
                              .Height = HEIGHT - 1};
        CHECK(cuMemcpy2DAsync(&copy, stream));
        CUgraphExec executable = finish_capture(stream);
        for (unsigned char round = 0; round < 3; round++) {
            gpu_fill(device, round, sizeof pageable);
            memset(kinds[kind], 100 + round, sizeof pageable);
            run(executable, NULL);
            for (size_t i = 0; i < sizeof pageable; i++) {
                bool is_copied = i >= PITCH && i % PITCH >= 2 && i % PITCH < 2 + WIDTH;
                SAME(kinds[kind][i], is_copied ? round : 100 + round);
            }
        }
        CHECK(cuGraphExecDestroy(executable));
    }
}

static void captured_3d_copies_spare_the_padding(void)
{
    for (enum kind kind = PAGEABLE; kind < DEVICE; kind++) {
        struct buffer from = buffer_create(kind, 200, 1), to = buffer_create(kind, 200, 2);
        struct buffer device = buffer_create(DEVICE, 200, 3);
        CUDA_MEMCPY3D up = {SIDE(src, &from),  SIDE(dst, &device), .srcPitch = 9,
                            .srcHeight = 4,    .dstPitch = 8,      .dstHeight = 5,
                            .WidthInBytes = 5, .Height = 3,        .Depth = 4};
        CUDA_MEMCPY3D down = {SIDE(src, &device), SIDE(dst, &to), .srcPitch = 8,  .srcHeight = 5,
                              .dstXInBytes = 1,   .dstPitch = 7,  .dstHeight = 6, .WidthInBytes = 5,
                              .Height = 3,        .Depth = 4};
        CUstream stream = capturing_stream();
        CHECK(cuMemcpy3DAsync(&up, stream));
        CHECK(cuMemcpy3DAsync(&down, stream));
        CUgraphExec executable = finish_capture(stream);
        for (size_t round = 0; round < 2; round++) {
            for (size_t i = 0; i < from.size; i++) {
                from.bytes[i] = from.model[i] = (unsigned char)(i + round);
                to.bytes[i] = to.model[i] = (unsigned char)~round;
            }
            run(executable, stream);
            model_copy(&up, &device, &from);
            model_copy(&down, &to, &device);
            SAME(memcmp(to.bytes, to.model, to.size), 0);
        }
        CHECK(cuGraphExecDestroy(executable));
        buffer_check_and_destroy(&from);
        buffer_check_and_destroy(&to);
        buffer_check_and_destroy(&device);
    }
}

static void a_host_node_runs_between_its_neighbours(void)
{
    static unsigned pageable;
    unsigned *kinds[] = {gpu_allocate_pinned(sizeof pageable), &pageable};
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        unsigned *device = zeroed_words(1), *host = kinds[kind];
        CUstream stream = capturing_stream();
        launch_add(device, 1, stream);
        gpu_download_async(host, device, sizeof *host, stream);
        CHECK(cuLaunchHostFunc(stream, times_ten, host));
        gpu_upload_async(device, host, sizeof *host, stream);
        CUgraphExec executable = finish_capture(stream);
        for (int i = 0; i < 4; i++)
            CHECK(cuGraphLaunch(executable, stream));
        gpu_stream_synchronize(stream);
        SAME(word_at(device), 11110);
        SAME(*host, 11110);
    }
}

static void a_graph_reads_what_a_download_before_it_brought(void)
{
    static unsigned pageable;
    unsigned *kinds[] = {gpu_allocate_pinned(sizeof pageable), &pageable};
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        unsigned *from = zeroed_words(1), *to = zeroed_words(1), *host = kinds[kind];
        CUstream stream = capturing_stream();
        gpu_upload_async(to, host, sizeof *host, stream);
        CUgraphExec executable = finish_capture(stream);
        for (unsigned round = 1; round < 4; round++) {
            launch_add(from, 1, stream);
            gpu_download_async(host, from, sizeof *host, stream);
            run(executable, stream);
            SAME(word_at(to), round);
        }
    }
}

static void a_graph_allocates_and_frees(void)
{
    unsigned *result = gpu_allocate_pinned(sizeof *result);
    CUstream stream = capturing_stream();
    CUdeviceptr scratch;
    CHECK(cuMemAllocAsync(&scratch, sizeof *result, stream));
    CHECK(cuMemsetD32Async(scratch, 40, 1, stream));
    launch_add((unsigned *)scratch, 2, stream);
    gpu_download_async(result, scratch, sizeof *result, stream);
    CHECK(cuMemFreeAsync(scratch, stream));
    CUgraphExec executable = finish_capture(stream);
    for (int round = 0; round < 3; round++) {
        *result = 0;
        run(executable, stream);
        SAME(*result, 42);
    }
    CHECK(cuGraphExecDestroy(executable));
}

static void a_graphs_allocation_outlives_each_launch(void)
{
    CUgraph graph = new_graph();
    CUgraphNode allocation, set_node;
    CUDA_MEM_ALLOC_NODE_PARAMS params = {.poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE}},
                                         .bytesize = 1 << 20},
                               found;
    CHECK(cuGraphAddMemAllocNode(&allocation, graph, NULL, 0, &params));
    CHECK(cuGraphMemAllocNodeGetParams(allocation, &found));
    SAME(found.dptr, params.dptr);
    CUDA_MEMSET_NODE_PARAMS set = {params.dptr, 0, 9, 4, 1, 1};
    CHECK(cuGraphAddMemsetNode(&set_node, graph, &allocation, 1, &set, gpu.context));
    CUgraphExec executable = instantiate(graph);
    for (int round = 0; round < 4; round++) {
        unsigned word = 0;
        cuuint64_t used = 0;
        run(executable, NULL);
        CHECK(cuDeviceGetGraphMemAttribute(gpu.device, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, &used));
        EXPECT(used >= params.bytesize, "graphs use %llu bytes", (unsigned long long)used);
        CHECK(cuMemcpy((CUdeviceptr)&word, params.dptr, sizeof word));
        SAME(word, 9);
        CHECK(round % 2 ? cuMemFree(params.dptr) : cuMemFreeAsync(params.dptr, NULL));
    }
    CUgraph freeing = new_graph();
    CUgraphNode free_node;
    CUdeviceptr freed = 0;
    CHECK(cuGraphAddMemFreeNode(&free_node, freeing, NULL, 0, params.dptr));
    CHECK(cuGraphMemFreeNodeGetParams(free_node, &freed));
    SAME(freed, params.dptr);
    CUgraphExec frees = instantiate(freeing);
    for (int round = 0; round < 2; round++) {
        run(executable, NULL);
        run(frees, NULL);
    }
    CHECK(cuGraphExecDestroy(frees));
    CHECK(cuGraphDestroy(freeing));
    CHECK(cuGraphExecDestroy(executable));
    CHECK(cuGraphDestroy(graph));
    CHECK(cuDeviceGraphMemTrim(gpu.device));
    cuuint64_t peak = 0;
    CHECK(cuDeviceSetGraphMemAttribute(gpu.device, CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, &peak));
    peak = 1;
    CHECK(cuDeviceGetGraphMemAttribute(gpu.device, CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, &peak));
    SAME(peak, 0);
}

static void a_launch_can_free_what_the_last_one_left(void)
{
    CUstream stream = capturing_stream();
    CUdeviceptr word;
    CUgraphExec executable;
    cuuint64_t flags;
    CHECK(cuMemAllocAsync(&word, sizeof(unsigned), stream));
    CHECK(cuMemsetD32Async(word, 4, 1, stream));
    CHECK(cuGraphInstantiateWithFlags(&executable, end_capture(stream),
                                      CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH));
    CHECK(cuGraphExecGetFlags(executable, &flags));
    SAME(flags, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    for (int round = 0; round < 3; round++) {
        run(executable, stream);
        launch_add((unsigned *)word, 1, NULL);
        SAME(word_at((unsigned *)word), 5);
    }
    gpu_free(word);
    CHECK(cuGraphExecDestroy(executable));
}

static void copy_word(bool as_box, unsigned *to, const unsigned *from)
{
    CUDA_MEMCPY3D box = copying(to, from, sizeof *to);
    CHECK(as_box ? cuMemcpy3D(&box) : cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, sizeof *to));
}

static void slowly_store_five(void *word)
{
    usleep(1000);
    *(unsigned *)word = 5;
}

static void blocking_copies_of_pageable_memory_follow_queued_work(void)
{
    static unsigned pageable;
    unsigned *counter = zeroed_words(1), *zero = zeroed_words(1), *seen = zeroed_words(1);
    CUstream stream = capturing_stream();
    launch_add(counter, 1, stream);
    gpu_download_async(&pageable, counter, sizeof pageable, stream);
    CUgraphExec executable = finish_capture(stream);
    for (unsigned as_box = 0; as_box < 2; as_box++) {
        CHECK(cuGraphLaunch(executable, NULL));
        copy_word(as_box, seen, &pageable);
        SAME(word_at(seen), 2 * as_box + 1);

        CHECK(cuGraphLaunch(executable, NULL));
        copy_word(as_box, &pageable, zero);
        SAME(pageable, 0);

        unsigned word = 0;
        CHECK(cuLaunchHostFunc(NULL, slowly_store_five, &word));
        copy_word(as_box, seen, &word);
        SAME(word_at(seen), 5);
    }
    CHECK(cuGraphExecDestroy(executable));
}

static atomic_bool has_begun;

static void begin_to_store_five(void *word)
{
    has_begun = true;
    slowly_store_five(word);
}

/* The range is long, so that whatever the launch does with it outlasts the callback's sleep. */
static void a_graph_reads_what_a_callback_wrote_during_its_launch(void)
{
    size_t size = 16 << 20;
    unsigned *pageable = calloc(1, size), *device = gpu_allocate(size);
    CUstream stream = capturing_stream();
    gpu_upload_async(device, pageable, size, stream);
    CUgraphExec executable = finish_capture(stream);
    CHECK(cuLaunchHostFunc(stream, begin_to_store_five, pageable));
    while (!has_begun)
        cuStreamQuery(stream);
    run(executable, stream);
    SAME(word_at(device), 5);
    CHECK(cuGraphExecDestroy(executable));
    gpu_free(device);
    free(pageable);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(pinned_memory_moves_at_every_launch),
        CASE(pageable_memory_moves_at_every_launch),
        CASE(registered_memory_moves_at_every_launch),
        CASE(a_captured_2d_copy_spares_the_padding),
        CASE(captured_3d_copies_spare_the_padding),
        CASE(a_host_node_runs_between_its_neighbours),
        CASE(a_graph_reads_what_a_download_before_it_brought),
        CASE(a_graph_allocates_and_frees),
        CASE(a_graphs_allocation_outlives_each_launch),
        CASE(a_launch_can_free_what_the_last_one_left),
        CASE(blocking_copies_of_pageable_memory_follow_queued_work),
        CASE(a_graph_reads_what_a_callback_wrote_during_its_launch),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
