/* Managed, registered and pooled memory, stream memory operations, and memory of peers. */
#ifdef __CUDACC__
__managed__ unsigned counter = 40;
__managed__ unsigned neighbour = 7;

extern "C" __global__ void add(unsigned *word, unsigned amount)
{
    *word += amount;
}

extern "C" __global__ void add_through(unsigned **word, unsigned amount)
{
    **word += amount;
}

extern "C" __global__ void count(unsigned amount)
{
    counter += amount + neighbour;
}
#else
#include "tests/cuda/support/cases.h"

static void launch_add(unsigned *word, unsigned amount, CUstream stream)
{
    LAUNCH(add, one_thread(stream), word, amount);
}

static void *managed(size_t size)
{
    CUdeviceptr memory;
    CHECK(cuMemAllocManaged(&memory, size, CU_MEM_ATTACH_GLOBAL));
    return (void *)memory;
}

static unsigned word_attribute(CUpointer_attribute attribute, const void *address)
{
    unsigned value = 0;
    CHECK(cuPointerGetAttribute(&value, attribute, (CUdeviceptr)address));
    return value;
}

static void the_program_and_kernels_take_turns_at_managed_memory(void)
{
    enum {
        WORDS = 200000
    };
    unsigned *words = managed(WORDS * sizeof *words), **slot = managed(sizeof *slot), amount = 5;
    for (unsigned i = 0; i < WORDS; i++)
        words[i] = i;
    for (unsigned round = 1; round <= 3; round++) {
        *slot = &words[WORDS - round];
        launch_add(words, 1, NULL);
        LAUNCH(add_through, one_thread(NULL), slot, amount);
        gpu_synchronize();
        SAME(words[0], 1);
        words[0] = 0;
    }
    for (unsigned i = 0; i < WORDS; i++)
        SAME(words[i], i + (i >= WORDS - 3 ? amount : 0));
    SAME(word_attribute(CU_POINTER_ATTRIBUTE_IS_MANAGED, words + 1), 1);
    gpu_free(slot);
    gpu_free(words);
}

static void copies_and_sets_reach_managed_memory(void)
{
    unsigned *words = managed(5 * sizeof *words), *device = zeroed_words(1), plain = 3;
    unsigned *pinned = gpu_allocate_pinned(sizeof *pinned), found[5];
    memset(words, 0xff, sizeof found);
    *pinned = 4;
    CHECK(cuMemcpy((CUdeviceptr)&words[0], (CUdeviceptr)device, sizeof plain));
    CHECK(cuMemsetD32((CUdeviceptr)&words[1], 1, 1));
    gpu_synchronize();
    words[2] = 2;
    gpu_upload(&words[3], &plain, sizeof plain);
    gpu_upload(&words[4], pinned, sizeof plain);
    gpu_download(found, words, sizeof found);
    for (unsigned i = 0; i < 5; i++) {
        SAME(found[i], i);
        SAME(words[i], i);
    }
    gpu_free(words);
}

static void managed_variables_start_with_their_values(void)
{
    unsigned *counter = gpu_variable("counter", sizeof *counter), one = 1;
    SAME(*counter, 40);
    LAUNCH(count, one_thread(NULL), one);
    gpu_synchronize();
    SAME(*counter, 48);
    unsigned *neighbour = gpu_variable("neighbour", sizeof *neighbour);
    SAME(*neighbour, 7);
    *neighbour = 100;
    *counter = 0;
    LAUNCH(count, one_thread(NULL), one);
    gpu_synchronize();
    SAME(*counter, 101);
}

static void each_library_has_its_own_managed_variables(void)
{
    for (int round = 0; round < 3; round++) {
        CUlibrary library;
        CUkernel kernel;
        CUdeviceptr counter;
        unsigned one = 1;
        /* The runtime does this much before it has a context. */
        CHECK(cuCtxSetCurrent(round ? gpu.context : NULL));
        CHECK(cuLibraryLoadData(&library, kernel_image, NULL, NULL, 0, NULL, NULL, 0));
        CHECK(cuLibraryGetManaged(&counter, NULL, library, "counter"));
        CHECK(cuLibraryGetKernel(&kernel, library, "count"));
        *(unsigned *)counter += 100;
        gpu_enter_thread();
        CHECK(
            cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&one}, NULL));
        gpu_synchronize();
        SAME(*(unsigned *)counter, 148);
        CHECK(cuLibraryUnload(library));
    }
}

static void hints_leave_managed_memory_as_it_is(void)
{
    const size_t size = 1 << 16;
    unsigned *words = managed(size);
    CUdeviceptr range = (CUdeviceptr)words;
    CUmemLocation device = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device};
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    *words = 1;
    CHECK(cuMemAdvise(range, size, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, device));
    CHECK(cuMemAdvise(range, size, CU_MEM_ADVISE_SET_ACCESSED_BY, device));
    CHECK(cuStreamAttachMemAsync(stream, range, 0, CU_MEM_ATTACH_SINGLE));
    CHECK(cuMemPrefetchAsync(range, size, device, 0, stream));
    launch_add(words, 2, stream);
    CHECK(cuMemPrefetchAsync(range, size, (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_HOST}, 0,
                             stream));
    gpu_stream_synchronize(stream);
    SAME(*words, 3);

    int preferred = 9, last = 9, users[2] = {9, 9};
    CUmem_range_attribute keys[] = {CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION,
                                    CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION,
                                    CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY};
    CHECK(cuMemRangeGetAttributes((void *[]){&preferred, &last, users},
                                  (size_t[]){sizeof preferred, sizeof last, sizeof users}, keys, 3,
                                  range, size));
    SAME(preferred, gpu.device);
    SAME(last, CU_DEVICE_CPU);
    SAME(users[0], gpu.device);
    SAME(users[1], CU_DEVICE_INVALID);
    gpu_free(words);
}

static void memory_still_works_after_a_free_that_was_refused(void)
{
    unsigned *kinds[] = {gpu_allocate_pinned(sizeof(unsigned)), managed(sizeof(unsigned))};
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        unsigned *word = kinds[kind];
        CUgraph graph;
        launch_add(word, 1, stream);
        gpu_stream_synchronize(stream);
        CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        FAILS(kind ? cuMemFree((CUdeviceptr)word) : cuMemFreeHost(word),
              CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        FAILS(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        *word = 100;
        launch_add(word, 1, stream);
        gpu_stream_synchronize(stream);
        SAME(*word, 101);
        CHECK(kind ? cuMemFree((CUdeviceptr)word) : cuMemFreeHost(word));
    }
}

static void an_unaligned_range_can_be_registered(void)
{
    enum {
        PAGE = 4096,
        START = PAGE - 5,
        SIZE = PAGE + 14
    };
    unsigned char *pages = aligned_alloc(PAGE, 3 * PAGE), *range = pages + START;
    unsigned char *device = gpu_allocate(SIZE);
    memset(pages, 1, 3 * PAGE);
    CHECK(cuMemHostRegister(range, SIZE, CU_MEMHOSTREGISTER_DEVICEMAP));
    FAILS(cuMemHostRegister(range + 1, 1, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    SAME(word_attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, range + 1), CU_MEMORYTYPE_HOST);
    gpu_fill(device, 2, SIZE);
    gpu_download_async(range, device, SIZE, NULL);

    CUdeviceptr mapped;
    CHECK(cuMemHostGetDevicePointer(&mapped, pages + PAGE, 0));
    launch_add((unsigned *)mapped, 0x01010101, NULL);
    range[-1] = range[SIZE] = 9;
    gpu_upload_async(device, pages + PAGE, sizeof(unsigned), NULL);
    SAME(word_at((unsigned *)device), 0x03030303);
    CHECK(cuMemHostUnregister(range));
    FAILS(cuMemHostUnregister(range), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    for (int i = 0; i < 3 * PAGE; i++) {
        int outside = i == START - 1 || i == START + SIZE ? 9 : 1;
        int inside = i >= PAGE && i < PAGE + 4 ? 3 : 2;
        SAME(pages[i], i >= START && i < START + SIZE ? inside : outside);
    }
    free(pages);
}

static void a_range_can_be_registered_again(void)
{
    static unsigned words[4];
    for (unsigned round = 1; round <= 4; round++) {
        CUdeviceptr mapped;
        void *back = NULL;
        CHECK(cuMemHostRegister(words, round * sizeof *words, CU_MEMHOSTREGISTER_DEVICEMAP));
        CHECK(cuMemHostGetDevicePointer(&mapped, words, 0));
        CHECK(cuPointerGetAttribute(&back, CU_POINTER_ATTRIBUTE_HOST_POINTER, mapped + 1));
        SAME(back, (char *)words + 1);
        launch_add((unsigned *)mapped, round, NULL);
        gpu_synchronize();
        CHECK(cuMemHostUnregister(words));
        words[0] *= 10;
    }
    SAME(words[0], 12340);
}

static cuuint64_t pool_figure(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    cuuint64_t value = 1;
    CHECK(cuMemPoolGetAttribute(pool, attribute, &value));
    return value;
}

static void allocations_follow_their_stream(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    unsigned *found = gpu_allocate_pinned(40 * sizeof *found);
    for (unsigned i = 0; i < 40; i++) {
        CUdeviceptr memory;
        CHECK(cuMemAllocAsync(&memory, (i % 5 + 1) << 12, stream));
        gpu_upload_async(memory, &i, sizeof i, stream);
        launch_add((unsigned *)memory, 1, stream);
        gpu_download_async(found + i, memory, sizeof *found, stream);
        CHECK(cuMemFreeAsync(memory, stream));
    }
    gpu_stream_synchronize(stream);
    for (unsigned i = 0; i < 40; i++)
        SAME(found[i], i + 1);
    CUmemoryPool standard, current;
    CHECK(cuDeviceGetDefaultMemPool(&standard, gpu.device));
    CHECK(cuDeviceGetMemPool(&current, gpu.device));
    SAME(current, standard);
    SAME(pool_figure(standard, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 0);
}

static void a_pool_keeps_its_settings_and_its_accounts(void)
{
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device}};
    CUmemoryPool pool, owner = NULL;
    CHECK(cuMemPoolCreate(&pool, &properties));
    cuuint64_t threshold = 5ULL << 32;
    int flags[2] = {0, 77};
    CHECK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
    CHECK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, flags));
    flags[0] = 5;
    CHECK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, flags));
    SAME(flags[0] * 100 + flags[1], 77);
    SAME(pool_figure(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), threshold);
    CUmemAccess_flags access;
    CHECK(cuMemPoolGetAccess(&access, pool, &properties.location));
    SAME(access, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);

    CUdeviceptr memory;
    CHECK(cuMemAllocFromPoolAsync(&memory, 1 << 20, pool, NULL));
    CHECK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, memory));
    SAME(owner, pool);
    SAME(pool_figure(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 1 << 20);
    CHECK(cuMemFreeAsync(memory, NULL));
    gpu_synchronize();
    CHECK(cuMemPoolTrimTo(pool, 0));
    SAME(pool_figure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);

    /* An allocation outlives its pool's handle. */
    CHECK(cuMemAllocFromPoolAsync(&memory, sizeof(unsigned), pool, NULL));
    CHECK(cuMemPoolDestroy(pool));
    CHECK(cuMemsetD32(memory, 6, 1));
    SAME(word_at((unsigned *)memory), 6);
    gpu_free(memory);
}

static void a_device_allocates_from_the_pool_that_it_is_given(void)
{
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device}};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemoryPool pool, standard, found;
    CUdeviceptr memory;
    CHECK(cuMemPoolCreate(&pool, &properties));
    CHECK(cuMemPoolSetAccess(pool, &access, 1));
    CHECK(cuDeviceSetMemPool(gpu.device, pool));
    CHECK(cuMemGetMemPool(&found, &properties.location, properties.allocType));
    SAME(found, pool);
    CHECK(cuMemAllocAsync(&memory, 1 << 20, NULL));
    SAME(pool_figure(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 1 << 20);
    CHECK(cuMemFreeAsync(memory, NULL));
    CHECK(cuMemGetDefaultMemPool(&standard, &properties.location, properties.allocType));
    CHECK(cuMemSetMemPool(&properties.location, properties.allocType, standard));
    CHECK(cuDeviceGetMemPool(&found, gpu.device));
    SAME(found, standard);
    CHECK(cuMemPoolDestroy(pool));
}

static CUstreamBatchMemOpParams operation(CUstreamBatchMemOpType type, void *address,
                                          cuuint64_t value)
{
    CUstreamBatchMemOpParams made = {.pad = {0}};
    made.writeValue.operation = type;
    made.writeValue.address = (CUdeviceptr)address;
    made.writeValue.value64 = value;
    return made;
}

static void streams_write_and_await_values(void)
{
    cuuint64_t *kinds[] = {gpu_allocate(32), gpu_allocate_pinned(32)}, found[4];
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        cuuint64_t *words = kinds[kind], start[4] = {~0ULL, 0, 0, 8};
        CHECK(cuMemcpy((CUdeviceptr)words, (CUdeviceptr)start, sizeof start));
        gpu_synchronize();
        CUstreamBatchMemOpParams batch[] = {
            operation(CU_STREAM_MEM_OP_WAIT_VALUE_32, &words[3], 8),
            operation(CU_STREAM_MEM_OP_WRITE_VALUE_64, &words[2], 3ULL << 40)};
        CHECK(cuStreamBatchMemOp(stream, COUNT_OF(batch), batch, 0));
        CHECK(cuStreamWriteValue32(stream, (CUdeviceptr)&words[0], 1, 0));
        CHECK(cuStreamWaitValue32(stream, (CUdeviceptr)&words[0], 1, CU_STREAM_WAIT_VALUE_EQ));
        CHECK(cuStreamWriteValue64(stream, (CUdeviceptr)&words[1], 2ULL << 40, 0));
        CHECK(cuStreamWaitValue64(stream, (CUdeviceptr)&words[1], 1ULL << 40,
                                  CU_STREAM_WAIT_VALUE_GEQ));
        gpu_stream_synchronize(stream);
        CHECK(cuMemcpy((CUdeviceptr)found, (CUdeviceptr)words, sizeof found));
        SAME(found[0], 0xffffffff00000001);
        SAME(found[1], 2ULL << 40);
        SAME(found[2], 3ULL << 40);
    }
}

static void a_graph_writes_values(void)
{
    unsigned *word = gpu_allocate_pinned(sizeof *word);
    CUstreamBatchMemOpParams write = operation(CU_STREAM_MEM_OP_WRITE_VALUE_32, word, 6);
    CUDA_BATCH_MEM_OP_NODE_PARAMS params = {gpu.context, 1, &write, 0}, found;
    CUgraph graph;
    CUgraphNode node;
    CUgraphExec executable;
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(cuGraphAddBatchMemOpNode(&node, graph, NULL, 0, &params));
    CHECK(cuGraphBatchMemOpNodeGetParams(node, &found));
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    for (int round = 0; round < 2; round++) {
        *word = 0;
        CHECK(cuGraphLaunch(executable, NULL));
        gpu_synchronize();
        SAME(*word, 6);
    }
    SAME(found.count, 1);
    SAME(found.paramArray[0].writeValue.address, word);
    SAME(found.paramArray[0].writeValue.value, 6);

    write.writeValue.value = 7;
    CHECK(cuGraphExecBatchMemOpNodeSetParams(executable, node, &params));
    write.writeValue.value = 8;
    CHECK(cuGraphBatchMemOpNodeSetParams(node, &params));
    CHECK(cuGraphBatchMemOpNodeGetParams(node, &found));
    CHECK(cuGraphLaunch(executable, NULL));
    gpu_synchronize();
    SAME(*word * 10 + found.paramArray[0].writeValue.value, 78);
}

/* Leaves the first context current. */
static unsigned *word_on(CUdevice device, unsigned value, CUcontext *context)
{
    CHECK(cuCtxCreate(context, NULL, 0, device));
    unsigned *word = gpu_copy_of(&value, sizeof value);
    gpu_synchronize();
    CHECK(cuCtxPopCurrent(NULL));
    return word;
}

static void copies_cross_contexts(void)
{
    int count;
    CHECK(cuDeviceGetCount(&count));
    CUcontext other;
    unsigned *theirs = word_on(count - 1, 5, &other), *ours = zeroed_words(2);
    CHECK(cuMemcpyPeer((CUdeviceptr)ours, gpu.context, (CUdeviceptr)theirs, other, sizeof *ours));
    CUDA_MEMCPY3D_PEER copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                               .srcDevice = (CUdeviceptr)theirs,
                               .srcContext = other,
                               .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                               .dstDevice = (CUdeviceptr)ours,
                               .dstXInBytes = sizeof *ours,
                               .dstPitch = 2 * sizeof *ours,
                               .dstContext = gpu.context,
                               .WidthInBytes = sizeof *ours,
                               .Height = 1,
                               .Depth = 1};
    CHECK(cuMemcpy3DPeer(&copy));
    SAME(word_at(ours) * 10 + word_at(ours + 1), 55);
    CHECK(cuCtxDestroy(other));
}

static void a_kernel_uses_a_peers_memory(void)
{
    int count, can_access = 0;
    CHECK(cuDeviceGetCount(&count));
    if (count > 1)
        CHECK(cuDeviceCanAccessPeer(&can_access, gpu.device, 1));
    if (!can_access) {
        puts("SKIPPED: it needs two devices that are peers");
        return;
    }
    CUcontext other;
    unsigned *theirs = word_on(1, 5, &other);
    FAILS(cuCtxDisablePeerAccess(other), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
    CHECK(cuCtxEnablePeerAccess(other, 0));
    FAILS(cuCtxEnablePeerAccess(other, 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    launch_add(theirs, 2, NULL);
    SAME(word_at(theirs), 7);
    SAME(word_attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, theirs), 1);
    CHECK(cuCtxDisablePeerAccess(other));
    CHECK(cuCtxDestroy(other));
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(the_program_and_kernels_take_turns_at_managed_memory),
        CASE(copies_and_sets_reach_managed_memory),
        CASE(managed_variables_start_with_their_values),
        CASE(each_library_has_its_own_managed_variables),
        CASE(hints_leave_managed_memory_as_it_is),
        CASE(memory_still_works_after_a_free_that_was_refused),
        CASE(an_unaligned_range_can_be_registered),
        CASE(a_range_can_be_registered_again),
        CASE(allocations_follow_their_stream),
        CASE(a_pool_keeps_its_settings_and_its_accounts),
        CASE(a_device_allocates_from_the_pool_that_it_is_given),
        CASE(streams_write_and_await_values),
        CASE(a_graph_writes_values),
        CASE(copies_cross_contexts),
        CASE(a_kernel_uses_a_peers_memory),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
