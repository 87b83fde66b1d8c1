/* Loops whose round trips a test counts, and cases where saving one would give a wrong result.
 * BUDGET_ROUNDS says how often each loop runs. */
#ifdef __CUDACC__
extern "C" __global__ void add(unsigned *total, const unsigned *word)
{
    *total += *word;
}
#else
#include "tests/cuda/support/cases.h"

static unsigned rounds(void)
{
    const char *text = getenv("BUDGET_ROUNDS");
    return text ? (unsigned)strtoul(text, NULL, 10) : 3;
}

static void add_in(CUstream stream, unsigned *total, const unsigned *word)
{
    LAUNCH(add, one_thread(stream), total, word);
}

static void ask_about_state(CUstream stream, const unsigned *device)
{
    CUcontext context;
    CUdevice ordinal;
    CUstreamCaptureStatus capture;
    unsigned flags;
    int value;
    CHECK(cuCtxGetCurrent(&context));
    CHECK(cuCtxGetDevice(&ordinal));
    CHECK(cuStreamIsCapturing(stream, &capture));
    CHECK(cuDevicePrimaryCtxGetState(ordinal, &flags, &value));
    CHECK(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_WARP_SIZE, ordinal));
    CHECK(cuPointerGetAttribute(&flags, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)device));
}

/* An eager framework's: launches among queries, events and sets, an upload, and one result. */
static void training_step(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    unsigned *device = zeroed_words(2048), *pinned = gpu_allocate_pinned(16384);
    for (unsigned round = 0; round < rounds(); round++) {
        memset(pinned, 0, 4096);
        pinned[1] = round;
        gpu_upload_async(device, pinned, 4096, stream);
        for (unsigned i = 0; i < 200; i++) {
            ask_about_state(stream, device);
            if (i % 20 == 0) {
                CUevent event = new_event();
                gpu_event_record(event, stream);
                gpu_stream_wait(stream, event);
                gpu_event_destroy(event);
                CHECK(cuMemsetD8Async((CUdeviceptr)(device + 1024), 0, 256, stream));
            }
            add_in(stream, device, device + 1);
        }
        gpu_download_async(pinned + 2048, device, sizeof *device, stream);
        gpu_stream_synchronize(stream);
        SAME(pinned[2048], 200 * round);
    }
}

static void generate_tokens(CUstream inputs, CUstream work, CUstream stray, unsigned *words)
{
    unsigned *device = zeroed_words(21), total;
    if (stray)
        CHECK(cuMemsetD8Async((CUdeviceptr)(device + 20), 0, 1, stray));
    for (unsigned round = 0; round < rounds(); round++) {
        for (unsigned i = 0; i < 20; i++) {
            *words = i ? round + i : 0;
            gpu_upload_async(device + i, words, sizeof *words, inputs);
            gpu_stream_synchronize(inputs);
        }
        for (unsigned i = 0; i < 450; i++)
            add_in(work, device, device + 1 + i % 15);
        gpu_download_async(&total, device, sizeof total, work);
        gpu_stream_synchronize(work);
        SAME(total, 450 * round + 30 * 120);
    }
}

static void token_on_one_stream(void)
{
    unsigned word;
    generate_tokens(NULL, NULL, NULL, &word);
}

static void token_on_two_streams(void)
{
    generate_tokens(CU_STREAM_PER_THREAD, new_stream(CU_STREAM_NON_BLOCKING), NULL,
                    gpu_allocate_pinned(sizeof(unsigned)));
}

/* One stream has come and gone, as in llama.cpp, and nothing waits for another's set, as in cuDNN.
 */
static void token_after_other_streams(void)
{
    CUstream gone = new_stream(CU_STREAM_NON_BLOCKING);
    unsigned *word = zeroed_words(1);
    CHECK(cuMemsetD8Async((CUdeviceptr)word, 0, 1, gone));
    gpu_stream_synchronize(gone);
    gpu_stream_destroy(gone);
    CUstream inputs = new_stream(CU_STREAM_NON_BLOCKING), work = new_stream(CU_STREAM_NON_BLOCKING);
    generate_tokens(inputs, work, new_stream(CU_STREAM_NON_BLOCKING),
                    gpu_allocate_pinned(sizeof(unsigned)));
}

/* A loader fills a buffer again as soon as an event says that it has been read. */
static void weights_through_pinned_memory(void)
{
    const size_t count = 16 << 10;
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    unsigned *pinned = gpu_allocate_pinned(64 * count), *device = zeroed_words(rounds() * count);
    CUevent event;
    CHECK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    for (unsigned round = 0; round < rounds(); round++) {
        pinned[count - 1] = round + 1;
        gpu_upload_async(device + round * count, pinned, count * sizeof *pinned, stream);
        gpu_event_record(event, stream);
        gpu_event_synchronize(event);
    }
    SAME(word_at(device + count - 1), 1);
    SAME(word_at(device + rounds() * count - 1), rounds());
}

static void state_queries(void)
{
    CUstream stream = new_stream(CU_STREAM_DEFAULT);
    CUevent event = new_event();
    gpu_event_record(event, stream);
    unsigned *device = zeroed_words(1);
    for (unsigned i = 0; i < rounds() * 1000; i++) {
        ask_about_state(stream, device);
        CHECK(cuStreamQuery(stream));
        CHECK(cuStreamQuery(NULL));
        CHECK(cuEventQuery(event));
        CHECK(cuCtxSynchronize());
    }
}

static void limits_and_clusters(void)
{
    NEEDS(CLUSTER_LAUNCH, 1);
    for (unsigned width = 1; width <= rounds(); width++) {
        CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                     .value.clusterDim = {width, 1, 1}};
        CUlaunchConfig config = {width, 1, 1, 32, 1, 1, 0, NULL, &cluster, 1};
        int count = -1;
        CUresult result = cuOccupancyMaxActiveClusters(&count, kernel_named("add"), &config);
        EXPECT(result == CUDA_ERROR_INVALID_CLUSTER_SIZE || count >= 0, "%u gave %d", width,
               result);
        size_t limit = 0;
        CHECK(cuCtxGetLimit(&limit, CU_LIMIT_PRINTF_FIFO_SIZE));
        EXPECT(limit, "there is no room to print");
    }
}

/* What Triton asks of each argument, and what PyTorch does to a tensor that spans two segments. */
static void pointers_into_pools_and_mappings(void)
{
    const size_t size = 2 << 20;
    CUmemAllocationProp place = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device}};
    CUmemAccessDesc access = {place.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr pooled, mapped, found;
    CHECK(cuMemAllocAsync(&pooled, size, NULL));
    CHECK(cuMemAddressReserve(&mapped, 2 * size, 0, 0, 0));
    for (size_t offset = 0; offset < 2 * size; offset += size) {
        CUmemGenericAllocationHandle physical;
        CHECK(cuMemCreate(&physical, size, &place, 0));
        CHECK(cuMemMap(mapped + offset, size, 0, physical, 0));
        CHECK(cuMemSetAccess(mapped + offset, size, &access, 1));
    }
    for (size_t i = 0; i < rounds(); i++) {
        CHECK(cuPointerGetAttribute(&found, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, pooled + i));
        SAME(found, pooled + i);
        CHECK(cuPointerGetAttribute(&found, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, mapped + i));
        SAME(found, mapped + i);
        CHECK(cuMemsetD32Async(mapped + size - 8, (unsigned)i + 1, 4, NULL));
        CHECK(cuMemcpyDtoDAsync(pooled, mapped + size, 4, NULL));
    }
    SAME(word_at((unsigned *)pooled), rounds());
}

static void allocations_in_order(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    unsigned *total = zeroed_words(1), count = rounds() * 100;
    for (unsigned i = 0; i < count; i++) {
        CUdeviceptr small, large;
        CHECK(cuMemAllocAsync(&small, 256, stream));
        CHECK(cuMemAllocAsync(&large, 1 << 20, stream));
        CHECK(cuMemsetD32Async(small, 1, 1, stream));
        CHECK(cuMemsetD32Async(large, 2, 1, stream));
        add_in(stream, total, (unsigned *)small);
        add_in(stream, total, (unsigned *)large);
        CHECK(cuMemFreeAsync(small, stream));
        CHECK(cuMemFreeAsync(large, stream));
    }
    gpu_stream_synchronize(stream);
    SAME(word_at(total), 3 * count);
}

static void attributes_around_launches(void)
{
    unsigned *words = zeroed_words(2), *one = words + 1;
    CHECK(cuMemsetD32((CUdeviceptr)one, 1, 1));
    for (unsigned i = 0; i < rounds() * 10; i++) {
        CUfunction kernel = kernel_named("add");
        int value;
        CHECK(cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 50000));
        CHECK(cuFuncGetAttribute(&value, (CUfunction_attribute)(i % 10), kernel));
        CHECK(
            cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 50000, NULL, (void *[]){&words, &one}, NULL));
    }
    SAME(word_at(words), rounds() * 10);
}

/* In lazy mode, work that a synchronize was wrongly spared never runs. */
static unsigned *set_later(CUstream stream, unsigned *pinned, unsigned value)
{
    CHECK(cuMemsetD32Async((CUdeviceptr)pinned, value, 1, stream));
    return pinned;
}

static void a_proof_covers_only_its_own_work(void)
{
    CUstream apart = new_stream(CU_STREAM_NON_BLOCKING), blocking = new_stream(CU_STREAM_DEFAULT);
    CUevent event = new_event();
    unsigned *pinned = gpu_allocate_pinned(8), *device = zeroed_words(1), seven = 7;
    set_later(apart, pinned, 1);
    set_later(blocking, pinned + 1, 1);
    gpu_stream_synchronize(blocking);
    gpu_stream_synchronize(NULL);
    gpu_synchronize();
    SAME(*pinned, 1);

    set_later(NULL, pinned, 2);
    gpu_stream_synchronize(apart);
    gpu_upload_async(device, &seven, sizeof seven, blocking);
    gpu_stream_synchronize(blocking);
    SAME(*pinned, 2);

    gpu_event_record(event, apart);
    gpu_event_synchronize(event);
    set_later(apart, pinned, 3);
    gpu_event_record(event, apart);
    gpu_stream_synchronize(blocking);
    gpu_event_synchronize(event);
    SAME(*pinned, 3);

    set_later(apart, pinned, 4);
    gpu_stream_destroy(apart);
    apart = new_stream(CU_STREAM_NON_BLOCKING);
    set_later(apart, pinned + 1, 4);
    gpu_stream_synchronize(apart);
    gpu_synchronize();
    SAME(*pinned, 4);
}

static void an_upload_waits_for_the_legacy_stream(void)
{
    CUstream blocking = new_stream(CU_STREAM_DEFAULT);
    unsigned *device = zeroed_words(1), seven = 7;
    set_later(NULL, device, 1);
    gpu_upload_async(device, &seven, sizeof seven, blocking);
    SAME(word_at(device), 7);
    set_later(blocking, device, 2);
    gpu_upload_async(device, &seven, sizeof seven, NULL);
    SAME(word_at(device), 7);
}

static cuuint64_t bytes_in_use(void)
{
    CUmemoryPool pool;
    cuuint64_t used;
    CHECK(cuDeviceGetDefaultMemPool(&pool, gpu.device));
    CHECK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used));
    return used;
}

static void *allocate_and_free(void *stream)
{
    CUdeviceptr memory;
    gpu_enter_thread();
    CHECK(cuMemAllocAsync(&memory, 1 << 20, stream));
    CHECK(cuMemFreeAsync(memory, stream));
    return NULL;
}

static void a_free_that_was_held_back_arrives(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING),
             other = new_stream(CU_STREAM_NON_BLOCKING);
    cuuint64_t before = bytes_in_use();
    on_another_thread(allocate_and_free, CU_STREAM_PER_THREAD);
    on_another_thread(allocate_and_free, NULL);
    allocate_and_free(stream);
    gpu_stream_destroy(stream);
    CUdeviceptr memory;
    CHECK(cuMemAllocAsync(&memory, 256, other));
    CHECK(cuMemFreeAsync(memory, other));
    FAILS(cuMemFreeAsync(memory, other), CUDA_ERROR_INVALID_VALUE);
    gpu_synchronize();
    SAME(bytes_in_use(), before);
}

static void *measure(void *used)
{
    gpu_enter_thread();
    gpu_synchronize();
    *(cuuint64_t *)used = bytes_in_use();
    return NULL;
}

static void a_living_threads_free_arrives(void)
{
    cuuint64_t before = bytes_in_use(), used;
    CUcontext other;
    CHECK(cuCtxCreate(&other, NULL, 0, gpu.device));
    CHECK(cuCtxPopCurrent(NULL));
    for (int switches = 0; switches < 2; switches++) {
        allocate_and_free(CU_STREAM_PER_THREAD);
        if (switches) {
            CHECK(cuCtxSetCurrent(other));
            new_event();
        }
        on_another_thread(measure, &used);
        SAME(used, before);
    }
    gpu_enter_thread();
    CHECK(cuCtxDestroy(other));
}

static void a_refused_record_leaves_the_event_as_it_was(void)
{
    CUstream busy = new_stream(CU_STREAM_NON_BLOCKING), idle = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent event = new_event();
    unsigned *pinned = gpu_allocate_pinned(sizeof *pinned);
    set_later(busy, pinned, 5);
    gpu_event_record(event, busy);
    FAILS(cuEventRecordWithFlags(event, idle, 1U << 20), CUDA_ERROR_INVALID_VALUE);
    gpu_stream_synchronize(idle);
    gpu_event_synchronize(event);
    SAME(*pinned, 5);
}

static void copy_plainly(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                         CUcontext from_context)
{
    (void)to_context;
    (void)from_context;
    CHECK(cuMemcpy(to, from, sizeof(unsigned)));
}

static void copy_to_peer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                         CUcontext from_context)
{
    CHECK(cuMemcpyPeer(to, to_context, from, from_context, sizeof(unsigned)));
}

static void copy_box_to_peer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                             CUcontext from_context)
{
    CUDA_MEMCPY3D_PEER copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                               .srcDevice = from,
                               .srcContext = from_context,
                               .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                               .dstDevice = to,
                               .dstContext = to_context,
                               .WidthInBytes = sizeof(unsigned),
                               .Height = 1,
                               .Depth = 1};
    CHECK(cuMemcpy3DPeer(&copy));
}

static void a_blocking_copy_between_contexts_waits_for_both(void)
{
    void (*const copies[])(CUdeviceptr, CUcontext, CUdeviceptr,
                           CUcontext) = {copy_plainly, copy_to_peer, copy_box_to_peer};
    unsigned *ours = zeroed_words(1);
    CUcontext other;
    CHECK(cuCtxCreate(&other, NULL, 0, gpu.device));
    unsigned *theirs = zeroed_words(1);
    for (unsigned i = 0; i < 2 * COUNT_OF(copies); i++) {
        CHECK(cuCtxSetCurrent(other));
        set_later(NULL, theirs, 10 + i);
        CHECK(cuCtxSetCurrent(i % 2 ? other : gpu.context));
        copies[i / 2]((CUdeviceptr)ours, gpu.context, (CUdeviceptr)theirs, other);
        CHECK(cuCtxSetCurrent(gpu.context));
        SAME(word_at(ours), 10 + i);
    }
    CHECK(cuCtxPopCurrent(NULL));
    CHECK(cuCtxDestroy(other));
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(training_step),
        CASE(token_on_one_stream),
        CASE(token_on_two_streams),
        CASE(token_after_other_streams),
        CASE(weights_through_pinned_memory),
        CASE(state_queries),
        CASE(allocations_in_order),
        CASE(attributes_around_launches),
        CASE(limits_and_clusters),
        CASE(pointers_into_pools_and_mappings),
        CASE(a_proof_covers_only_its_own_work),
        CASE(an_upload_waits_for_the_legacy_stream),
        CASE(a_free_that_was_held_back_arrives),
        CASE(a_living_threads_free_arrives),
        CASE(a_refused_record_leaves_the_event_as_it_was),
        CASE(a_blocking_copy_between_contexts_waits_for_both),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
