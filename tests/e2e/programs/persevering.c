/* Starts over when a call fails. A round in which none does must have the right bytes. The
 * argument names the work that a round does. */
#include "tests/cuda/support/add.h"

#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult result_ = (call);                                                                 \
        if (result_ != CUDA_SUCCESS) {                                                             \
            printf("%s gave %d\n", #call, result_);                                                \
            return false;                                                                          \
        }                                                                                          \
    } while (0)

#define NEED(step) TRY((step) ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN)

enum {
    WORDS = 1 << 18
};

static bool copy_both_ways(size_t count, CUstream stream)
{
    static unsigned sent[WORDS], found[WORDS], serial;
    CUdeviceptr device;
    TRY(cuMemAlloc(&device, sizeof sent));
    TRY(cuMemcpyDtoH(found, device, sizeof *found));
    SAME(found[0], 0);
    for (size_t i = 0; i < count; i++)
        sent[i] = ++serial;
    for (int is_busy = 0; is_busy < 2; is_busy++) {
        sent[0]++;
        if (is_busy)
            TRY(cuMemsetD32Async(device, 1, WORDS, stream));
        TRY(cuMemcpyHtoDAsync(device, sent, count * sizeof *sent, stream));
        TRY(cuStreamSynchronize(stream));
        TRY(cuMemcpyDtoH(found, device, count * sizeof *found));
        EXPECT(memcmp(sent, found, count * sizeof *sent) == 0, "an upload of %zu was lost", count);
    }
    TRY(cuMemFree(device));
    return true;
}

static bool work_in_host_memory(bool is_managed, CUfunction add, CUstream stream)
{
    unsigned *word, two = 2;
    CUdeviceptr device;
    TRY(cuMemAlloc(&device, sizeof *word));
    TRY(is_managed ? cuMemAllocManaged((CUdeviceptr *)&word, sizeof *word, CU_MEM_ATTACH_GLOBAL)
                   : cuMemAllocHost((void **)&word, sizeof *word));
    TRY(cuMemsetD32Async(device, 3, 1, stream));
    TRY(cuMemcpyAsync((CUdeviceptr)word, device, sizeof *word, stream));
    TRY(cuLaunchHostFunc(stream, times_ten, word));
    TRY(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&word, &two}, NULL));
    TRY(cuStreamSynchronize(stream));
    SAME(*word, 32);
    TRY(is_managed ? cuMemFree((CUdeviceptr)word) : cuMemFreeHost(word));
    return true;
}

static bool use_basics(CUfunction add, CUstream stream)
{
    return copy_both_ways(1, stream) && copy_both_ways(WORDS, stream) &&
           work_in_host_memory(false, add, stream) && work_in_host_memory(true, add, stream);
}

/* What could not be made must not stay charged. */
#define TRY_TO_MAKE(call)                                                                          \
    do {                                                                                           \
        size_t before_, after_, total_;                                                            \
        TRY(cuMemGetInfo(&before_, &total_));                                                      \
        CUresult made_ = (call);                                                                   \
        if (made_ != CUDA_SUCCESS) {                                                               \
            CHECK(cuMemGetInfo(&after_, &total_));                                                 \
            SAME(after_, before_);                                                                 \
        }                                                                                          \
        TRY(made_);                                                                                \
    } while (0)

static bool is_new_array(CUarray array)
{
    unsigned word = 1;
    TRY(cuMemcpy2D(&(CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_ARRAY,
                                    .srcArray = array,
                                    .dstMemoryType = CU_MEMORYTYPE_HOST,
                                    .dstHost = &word,
                                    .WidthInBytes = sizeof word,
                                    .Height = 1}));
    SAME(word, 0);
    return true;
}

static bool use_arrays(CUfunction add, CUstream stream)
{
    (void)add, (void)stream;
    CUDA_ARRAY3D_DESCRIPTOR shape = {64, 64, 0, CU_AD_FORMAT_UNSIGNED_INT32, 1, 0};
    CUmipmappedArray mipmap;
    CUarray array;
    TRY_TO_MAKE(cuMipmappedArrayCreate(&mipmap, &shape, 2));
    for (unsigned level = 0; level < 2; level++) {
        TRY(cuMipmappedArrayGetLevel(&array, mipmap, level));
        NEED(is_new_array(array));
    }
    TRY(cuMipmappedArrayDestroy(mipmap));
    TRY_TO_MAKE(cuArray3DCreate(&array, &shape));
    NEED(is_new_array(array));
    TRY(cuArrayDestroy(array));
    return true;
}

static bool is_new_memory(CUdeviceptr memory, CUfunction add, CUstream stream)
{
    unsigned two = 2, found = 0;
    TRY(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&memory, &two}, NULL));
    TRY(cuMemcpyDtoHAsync(&found, memory, sizeof found, stream));
    TRY(cuStreamSynchronize(stream));
    SAME(found, 2);
    return true;
}

static const CUmemAccessDesc ACCESS = {{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                       CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

/* Device 1 has no context, so the worker makes one to clear its memory. */
static bool use_virtual_memory(CUfunction add, CUstream stream)
{
    const size_t size = 2 << 20;
    for (int device = 0; device < 2; device++) {
        CUmemAllocationProp place = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                     .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
        CUmemGenericAllocationHandle physical;
        CUdeviceptr memory;
        TRY_TO_MAKE(cuMemCreate(&physical, size, &place, 0));
        TRY(cuMemAddressReserve(&memory, size, 0, 0, 0));
        TRY(cuMemMap(memory, size, 0, physical, 0));
        TRY(cuMemSetAccess(memory, size, &ACCESS, 1));
        NEED(is_new_memory(memory, add, stream));
        TRY(cuMemUnmap(memory, size));
        TRY(cuMemRelease(physical));
        TRY(cuMemAddressFree(memory, size));
    }
    return true;
}

static bool use_pools(CUfunction add, CUstream stream)
{
    CUmemoryPool own, other;
    CUdeviceptr memory;
    size_t before, after, total;
    uint64_t reserved;
    TRY(cuDeviceGetDefaultMemPool(&own, 0));
    TRY(cuMemPoolGetAttribute(own, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
    TRY(cuMemGetInfo(&before, &total));
    TRY(cuMemAllocFromPoolAsync(&memory, 4, own, stream));
    TRY(cuMemGetInfo(&after, &total));
    EXPECT(reserved || before - after > 4096, "what the pool reserved was not charged");
    NEED(is_new_memory(memory, add, stream));
    TRY(cuMemFreeAsync(memory, stream));
    TRY(cuMemAllocAsync(&memory, 4, stream));
    NEED(is_new_memory(memory, add, stream));
    TRY(cuMemFreeAsync(memory, stream));

    TRY(cuMemAlloc(&memory, 4));
    TRY(cuMemPoolCreate(&other, &(CUmemPoolProps){.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, 1}}));
    TRY(cuMemAllocFromPoolAsync(&memory, 4, other, stream));
    TRY(cuMemPoolSetAccess(other, &ACCESS, 1));
    NEED(is_new_memory(memory, add, stream));
    TRY(cuMemFreeAsync(memory, stream));
    TRY(cuMemPoolDestroy(other));
    /* All of the quota, of which some is taken, so the worker tries all its ways to make room. */
    SAME(cuMemAlloc(&memory, total), CUDA_ERROR_OUT_OF_MEMORY);
    TRY(cuStreamSynchronize(stream));
    return true;
}

static bool capture_work(CUdeviceptr sum, CUfunction add, CUstream stream)
{
    CUdeviceptr memory;
    unsigned two = 2;
    TRY(cuMemAllocAsync(&memory, sizeof two, stream));
    TRY(cuMemsetD32Async(memory, 3, 1, stream));
    TRY(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&memory, &two}, NULL));
    TRY(cuMemcpyDtoDAsync(sum, memory, sizeof two, stream));
    TRY(cuMemFreeAsync(memory, stream));
    return true;
}

static bool use_graphs(CUfunction add, CUstream stream)
{
    CUdeviceptr sum;
    CUgraph graph;
    CUgraphExec executable;
    TRY(cuMemAlloc(&sum, sizeof(unsigned)));
    TRY(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    bool is_captured = capture_work(sum, add, stream);
    TRY(cuStreamEndCapture(stream, &graph));
    NEED(is_captured);
    TRY(cuGraphInstantiateWithParams(
        &executable, graph,
        &(CUDA_GRAPH_INSTANTIATE_PARAMS){.flags = CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD,
                                         .hUploadStream = stream}));
    for (int i = 0; i < 2; i++) {
        unsigned found = 0;
        TRY(cuMemsetD32Async(sum, 0, 1, stream));
        TRY(cuGraphLaunch(executable, stream));
        TRY(cuStreamSynchronize(stream));
        TRY(cuMemcpyDtoH(&found, sum, sizeof found));
        SAME(found, 5);
    }
    TRY(cuGraphExecDestroy(executable));
    TRY(cuGraphDestroy(graph));
    return true;
}

static bool copy_between_hosts(CUdeviceptr to, CUdeviceptr from, size_t rows, CUstream stream)
{
    static unsigned serial;
    unsigned found = 0;
    const size_t width = 1024, pitch = 2 * width;
    TRY(cuMemsetD32Async(from, ++serial, WORDS, stream));
    TRY(cuMemcpy2DAsync(&(CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                                         .srcDevice = from,
                                         .srcPitch = pitch,
                                         .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                         .dstDevice = to,
                                         .dstPitch = pitch,
                                         .WidthInBytes = width,
                                         .Height = rows},
                        stream));
    TRY(cuStreamSynchronize(stream));
    TRY(cuMemcpyDtoH(&found, to + (rows - 1) * pitch, sizeof found));
    SAME(found, serial);
    return true;
}

/* Device 2 is the second host's first. */
static bool use_two_hosts(CUfunction add, CUstream stream)
{
    (void)add;
    CUcontext far;
    CUdeviceptr here, there;
    CUevent done;
    unsigned found = 0;
    TRY(cuMemAlloc(&here, WORDS * sizeof found));
    TRY(cuDevicePrimaryCtxRetain(&far, 2));
    TRY(cuCtxSetCurrent(far));
    TRY(cuMemAlloc(&there, WORDS * sizeof found));
    TRY(cuEventCreate(&done, CU_EVENT_DISABLE_TIMING));
    TRY(cuCtxSetCurrent(gpu.context));
    NEED(copy_between_hosts(there, here, 1, stream));
    NEED(copy_between_hosts(there, here, 8, stream));

    TRY(cuCtxSetCurrent(far));
    TRY(cuMemsetD32Async(there, 77, 1, NULL));
    TRY(cuEventRecord(done, NULL));
    TRY(cuCtxSetCurrent(gpu.context));
    TRY(cuStreamWaitEvent(stream, done, 0));
    TRY(cuMemcpyPeerAsync(here, gpu.context, there, far, sizeof found, stream));
    TRY(cuStreamSynchronize(stream));
    TRY(cuMemcpyDtoH(&found, here, sizeof found));
    SAME(found, 77);
    return true;
}

static const struct work {
    const char *name;
    bool (*run)(CUfunction add, CUstream stream);
    int hosts;
} WORK[] = {
    {"basics", use_basics, 1}, {"arrays", use_arrays, 1}, {"virtual", use_virtual_memory, 1},
    {"pools", use_pools, 1},   {"graphs", use_graphs, 1}, {"hosts", use_two_hosts, 2},
};

static bool go_round(const struct work *work)
{
    CUfunction add;
    CUstream stream;
    TRY(cuDevicePrimaryCtxRetain(&gpu.context, 0));
    TRY(cuCtxSetCurrent(gpu.context));
    TRY(cuModuleLoadData(&gpu.module, kernel_image));
    TRY(cuModuleGetFunction(&add, gpu.module, "add"));
    TRY(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    TRY(cuCtxSynchronize());
    return work->run(add, stream);
}

int main(int count, char **words)
{
    const struct work *work = NULL;
    for (size_t i = 0; count == 2 && i < sizeof WORK / sizeof *WORK; i++)
        work = strcmp(words[1], WORK[i].name) == 0 ? &WORK[i] : work;
    EXPECT(work, "name the work to do");
    CHECK(cuInit(0));
    for (int failures = 0; !go_round(work); failures++)
        EXPECT(failures < 2 * work->hosts, "one failure on a host spoils every round");
    puts("PASSED");
    return EXIT_SUCCESS;
}
