/* Calls that a remote driver would like to answer without asking, at the moments when an answer
 * changes or the call is refused. */
#ifdef __CUDACC__
#define STORE(number)                                                                              \
    extern "C" __global__ void store_##number(unsigned *word)                                      \
    {                                                                                              \
        *word = number;                                                                            \
    }
STORE(1)
STORE(2)
STORE(3)
STORE(4)
#else
#include "tests/cuda/support/cases.h"

#define SHARED_LIMIT CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES

enum {
    MORE_SHARED = 60 << 10
};

/* As the runtime gives it to the driver. */
struct wrapper {
    unsigned magic, version;
    const void *fatbin, *unused;
};

static CUresult load_preserved(CUlibrary *library, const struct wrapper *wrapper)
{
    return cuLibraryLoadData(library, wrapper, NULL, NULL, 0,
                             &(CUlibraryOption){CU_LIBRARY_BINARY_IS_PRESERVED},
                             (void *[]){(void *)1}, 1);
}

static CUlibrary new_library(void)
{
    static const struct wrapper WRAPPER = {0x466243b1, 1, kernel_image, NULL};
    CUlibrary library;
    CHECK(load_preserved(&library, &WRAPPER));
    return library;
}

static CUresult launch(void *code, unsigned threads, unsigned shared, CUstream stream,
                       unsigned *word)
{
    return cuLaunchKernel(code, 1, 1, 1, threads, 1, 1, shared, stream, (void *[]){&word}, NULL);
}

static void every_way_to_a_kernel_gives_the_same_one(void)
{
    CUlibrary library = new_library();
    unsigned *word = zeroed_words(1);
    CUkernel kernel;
    CUmodule module;
    FAILS(cuLibraryGetKernel(&kernel, library, "store_5"), CUDA_ERROR_NOT_FOUND);
    CHECK(cuLibraryGetModule(&module, library));
    for (unsigned number = 1; number <= 4; number++) {
        char name[16];
        snprintf(name, sizeof name, "store_%u", number);
        CUfunction of_kernel, of_module;
        CHECK(cuLibraryGetKernel(&kernel, library, name));
        CHECK(cuKernelGetFunction(&of_kernel, kernel));
        CHECK(cuModuleGetFunction(&of_module, module, name));
        EXPECT(of_kernel == of_module, "%s has two functions", name);
        void *const forms[] = {kernel, of_kernel, kernel_named(name)};
        for (size_t i = 0; i < COUNT_OF(forms); i++) {
            gpu_fill(word, 0, sizeof *word);
            CHECK(launch(forms[i], 1, 0, NULL, word));
            SAME(word_at(word), number);
        }
    }
    FAILS(cuLibraryGetKernel(&kernel, library, "store_5"), CUDA_ERROR_NOT_FOUND);
    CHECK(cuLibraryUnload(library));
    CHECK(cuLibraryUnload(new_library()));
}

static void a_fatbin_with_no_code_is_refused_by_its_first_use(void)
{
    static const uint64_t EMPTY[] = {0x00100001ba55ed50, 0};
    static const struct wrapper WRAPPER = {0x466243b1, 1, EMPTY, NULL};
    CUlibrary library;
    CUkernel kernel;
    CUresult result = load_preserved(&library, &WRAPPER);
    if (result == CUDA_SUCCESS) {
        result = cuLibraryGetKernel(&kernel, library, "store_1");
        SAME(cuLibraryGetKernel(&kernel, library, "store_1"), result);
        CHECK(cuLibraryUnload(library));
    }
    FAILS(result, CUDA_ERROR_NO_BINARY_FOR_GPU);
}

static int blocks_with_more_shared(CUfunction function)
{
    int blocks = -1;
    CHECK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, 32, MORE_SHARED));
    return blocks;
}

static void a_function_inherits_a_setting_until_it_has_its_own(void)
{
    CUlibrary library = new_library();
    unsigned *word = zeroed_words(1);
    CUkernel kernel;
    CUfunction function;
    int value;
    CHECK(cuLibraryGetKernel(&kernel, library, "store_1"));
    CHECK(cuKernelGetFunction(&function, kernel));
    SAME(blocks_with_more_shared(function), 0);
    FAILS(cuKernelSetAttribute(SHARED_LIMIT, 1 << 20, kernel, gpu.device),
          CUDA_ERROR_INVALID_VALUE);
    CHECK(cuKernelSetAttribute(SHARED_LIMIT, MORE_SHARED, kernel, gpu.device));
    CHECK(cuFuncGetAttribute(&value, SHARED_LIMIT, function));
    SAME(value, MORE_SHARED);
    EXPECT(blocks_with_more_shared(function), "no block fits");
    CHECK(launch(function, 1, MORE_SHARED, NULL, word));
    CHECK(cuKernelSetAttribute(SHARED_LIMIT, 64, kernel, gpu.device));
    FAILS(launch(function, 1, MORE_SHARED, NULL, word), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuFuncSetAttribute(function, SHARED_LIMIT, 64));
    CHECK(cuKernelSetAttribute(SHARED_LIMIT, MORE_SHARED, kernel, gpu.device));
    CHECK(cuKernelGetAttribute(&value, SHARED_LIMIT, kernel, gpu.device));
    SAME(value, MORE_SHARED);
    FAILS(launch(kernel, 1, MORE_SHARED, NULL, word), CUDA_ERROR_INVALID_VALUE);
    gpu_synchronize();
    CHECK(cuLibraryUnload(library));
}

static void expect_status(CUstream stream, CUstreamCaptureStatus expected)
{
    CUstreamCaptureStatus status;
    CHECK(cuStreamIsCapturing(stream, &status));
    SAME(status, expected);
}

static void streams_join_and_leave_a_capture(void)
{
    CUstream origin = new_stream(CU_STREAM_NON_BLOCKING), blocking = new_stream(CU_STREAM_DEFAULT);
    CUevent event = new_event();
    CUstreamCaptureStatus status;
    CUgraph during, after;
    CHECK(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
    gpu_event_record(event, origin);
    expect_status(NULL, CU_STREAM_CAPTURE_STATUS_NONE);
    expect_status(blocking, CU_STREAM_CAPTURE_STATUS_NONE);
    gpu_stream_wait(blocking, event);
    gpu_stream_wait(CU_STREAM_PER_THREAD, event);
    expect_status(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    CHECK(cuStreamGetCaptureInfo(blocking, &status, NULL, &during, NULL, NULL, NULL));
    SAME(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    FAILS(cuStreamIsCapturing(NULL, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    CHECK(cuStreamEndCapture(origin, &after));
    EXPECT(during == after, "the graph changed");
    CHECK(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
    expect_status(blocking, CU_STREAM_CAPTURE_STATUS_NONE);
    expect_status(NULL, CU_STREAM_CAPTURE_STATUS_NONE);
    CHECK(cuStreamEndCapture(origin, &after));
}

static void a_refused_call_invalidates_a_capture(void)
{
    CUstream stream = new_stream(CU_STREAM_DEFAULT);
    CUevent outside = new_event();
    CUfunction store = kernel_named("store_1");
    unsigned *word = zeroed_words(1);
    gpu_event_record(outside, stream);
    for (int refusal = 0; refusal < 3; refusal++) {
        CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        CHECK(launch(store, 1, 0, stream, word));
        if (refusal == 0)
            FAILS(cuStreamWaitEvent(stream, outside, 0), CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
        else if (refusal == 1)
            FAILS(launch(store, 1, 0, NULL, word), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        else
            FAILS(cuStreamQuery(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        expect_status(stream, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
        FAILS(launch(store, 1, 0, stream, word), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        CUgraph graph;
        FAILS(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        expect_status(stream, CU_STREAM_CAPTURE_STATUS_NONE);
    }
    SAME(word_at(word), 0);
}

static void a_bad_launch_is_reported_by_the_captures_end(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUfunction store = kernel_named("store_1");
    unsigned *word = zeroed_words(1);
    CUlaunchAttribute domain = {.id = CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
                                .value.memSyncDomain = 9};
    for (unsigned attributes = 0; attributes < 2; attributes++) {
        CUlaunchConfig config = {1,      1,       1,         attributes ? 1 : 4096, 1, 1, 0,
                                 stream, &domain, attributes};
        CUgraph graph;
        CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        CUresult launched = cuLaunchKernelEx(&config, store, (void *[]){&word}, NULL);
        CUresult ended = cuStreamEndCapture(stream, &graph);
        FAILS(launched ? launched : ended, CUDA_ERROR_INVALID_VALUE);
        expect_status(stream, CU_STREAM_CAPTURE_STATUS_NONE);
    }
}

static void a_bad_launch_spoils_only_its_own_capture(void)
{
    CUstream streams[] = {new_stream(CU_STREAM_NON_BLOCKING), new_stream(CU_STREAM_NON_BLOCKING),
                          new_stream(CU_STREAM_NON_BLOCKING)};
    CUfunction store = kernel_named("store_1");
    unsigned *word = zeroed_words(1);
    CUlaunchAttribute domain = {.id = CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
                                .value.memSyncDomain = 9};
    CUresult launched[COUNT_OF(streams)];
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, streams[i], &domain, i > 0};
        CHECK(cuStreamBeginCapture(streams[i], CU_STREAM_CAPTURE_MODE_RELAXED));
        launched[i] = cuLaunchKernelEx(&config, store, (void *[]){&word}, NULL);
    }
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        CUgraph graph;
        CUresult ended = cuStreamEndCapture(streams[i], &graph);
        SAME(launched[i] ? launched[i] : ended, i ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS);
    }
}

static void a_bad_node_is_refused_at_once(void)
{
    unsigned *word = zeroed_words(1);
    CUDA_KERNEL_NODE_PARAMS good = {kernel_named("store_1"), 1,    1,    1,   1, 1, 1, 0,
                                    (void *[]){&word},       NULL, NULL, NULL},
                            bad = good;
    bad.blockDimX = 4096;
    CUgraph graph, other;
    CUgraphNode first, later, empty, listed[2];
    CUgraphExec executable;
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(cuGraphCreate(&other, 0));
    FAILS(cuGraphAddKernelNode(&first, graph, NULL, 0, &bad), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuGraphAddKernelNode(&first, graph, NULL, 0, &good));
    FAILS(cuGraphAddEmptyNode(&empty, other, &first, 1), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuGraphAddEmptyNode(&empty, graph, (CUgraphNode[]){first, first}, 2),
          CUDA_ERROR_INVALID_VALUE);
    CHECK(cuGraphAddEmptyNode(&empty, graph, &first, 1));
    CHECK(cuGraphGetNodes(graph, listed, &(size_t){2}));
    EXPECT(listed[0] == first ? listed[1] == empty : listed[0] == empty && listed[1] == first,
           "the nodes changed");
    CHECK(cuGraphInstantiate(&executable, graph, 0));
    CHECK(cuGraphAddKernelNode(&later, graph, NULL, 0, &good));
    FAILS(cuGraphExecKernelNodeSetParams(executable, later, &good), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuGraphExecKernelNodeSetParams(executable, empty, &good), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuGraphExecKernelNodeSetParams(executable, first, &bad), CUDA_ERROR_INVALID_VALUE);
    good.func = kernel_named("store_2");
    CHECK(cuGraphExecKernelNodeSetParams(executable, first, &good));
    CHECK(cuGraphLaunch(executable, NULL));
    SAME(word_at(word), 2);
}

static void a_time_follows_the_latest_records(void)
{
    CUevent events[] = {new_event(), new_event(), new_event()};
    float before, after;
    for (size_t i = 0; i < COUNT_OF(events); i++)
        gpu_event_record(events[i], NULL);
    gpu_synchronize();
    gpu_event_elapsed(&before, events[0], events[1]);
    gpu_event_elapsed(&before, events[1], events[2]);
    for (size_t later = 2; later; later--) {
        gpu_event_record(events[later], NULL);
        gpu_synchronize();
        gpu_event_elapsed(&after, events[1], events[2]);
        EXPECT(later == 2 ? after > before : after < 0, "%g ms came after %g", after, before);
    }
}

static void a_pointer_goes_with_its_mapping(void)
{
    const size_t size = 2 << 20;
    CUmemAllocationProp place = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device}};
    CUmemAccessDesc access = {place.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr base, found;
    CHECK(cuMemAddressReserve(&base, 3 * size, 0, 0, 0));
    for (size_t i = 0; i < 3; i++) {
        CUmemGenericAllocationHandle physical;
        CHECK(cuMemCreate(&physical, size, &place, 0));
        CHECK(cuMemMap(base + i * size, size, 0, physical, 0));
        CHECK(cuMemRelease(physical));
    }
    CHECK(cuMemSetAccess(base, 3 * size, &access, 1));
    CHECK(cuMemUnmap(base + size, size));
    for (size_t i = 0; i < 3; i++) {
        CUresult expected = i == 1 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
        SAME(cuPointerGetAttribute(&found, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, base + i * size),
             expected);
        SAME(cuMemsetD8Async(base + i * size, 1, size, NULL), expected);
    }
    FAILS(cuMemsetD8Async(base, 1, size + 1, NULL), CUDA_ERROR_INVALID_VALUE);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(every_way_to_a_kernel_gives_the_same_one),
        CASE(a_fatbin_with_no_code_is_refused_by_its_first_use),
        CASE(a_function_inherits_a_setting_until_it_has_its_own),
        CASE(streams_join_and_leave_a_capture),
        CASE(a_refused_call_invalidates_a_capture),
        CASE(a_bad_launch_is_reported_by_the_captures_end),
        CASE(a_bad_launch_spoils_only_its_own_capture),
        CASE(a_bad_node_is_refused_at_once),
        CASE(a_time_follows_the_latest_records),
        CASE(a_pointer_goes_with_its_mapping),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
