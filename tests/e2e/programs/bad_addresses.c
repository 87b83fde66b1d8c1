/* Addresses outside the program's device memory, in each kind of call that takes one. */
#include "tests/cuda/support/peer.h"
#include "tests/e2e/programs/refusals.h"

enum {
    BYTES = 1024
};

static char pageable[BYTES] __attribute__((aligned(BYTES)));

static void try_copies(CUdeviceptr bad, CUstream stream)
{
    static char bytes[BYTES];
    CUdeviceptr good = (CUdeviceptr)gpu_allocate(BYTES);
    void *pinned = gpu_allocate_pinned(BYTES);
    CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = bad,
                          .srcPitch = BYTES / 2,
                          .dstMemoryType = CU_MEMORYTYPE_HOST,
                          .dstHost = bytes,
                          .dstPitch = BYTES / 2,
                          .WidthInBytes = BYTES / 2,
                          .Height = 2};
    GIVES(INVALID_VALUE, cuMemcpyHtoD(bad, bytes, BYTES));
    GIVES(INVALID_VALUE, cuMemcpyHtoDAsync(bad, bytes, BYTES, stream));
    GIVES(INVALID_VALUE, cuMemcpyHtoDAsync(bad, pinned, BYTES, stream));
    GIVES(INVALID_VALUE, cuMemcpyDtoH(bytes, bad, BYTES));
    GIVES(INVALID_VALUE, cuMemcpyDtoHAsync(pinned, bad, BYTES, stream));
    GIVES(INVALID_VALUE, cuMemcpyDtoD(good, bad, BYTES));
    GIVES(INVALID_VALUE, cuMemcpyDtoDAsync(bad, good, BYTES, stream));
    GIVES(INVALID_VALUE, cuMemcpyPeerAsync(good, gpu.context, bad, gpu.context, BYTES, stream));
    GIVES(INVALID_VALUE, cuMemcpy2DAsync(&rows, stream));
    GIVES(INVALID_VALUE, cuMemsetD8(bad, 1, BYTES));
    GIVES(INVALID_VALUE, cuMemsetD32Async(bad, 1, BYTES / 4, stream));
    GIVES(INVALID_VALUE, cuMemsetD2D8Async(bad, BYTES / 2, 1, BYTES / 2, 2, stream));
    gpu_free(good);
    gpu_free_pinned(pinned);
}

static void try_ranges(CUdeviceptr bad, CUstream stream)
{
    CUgraph graph = new_graph();
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, gpu.device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUDA_MEMSET_NODE_PARAMS set = {bad, 0, 1, 1, BYTES, 1};
    CUDA_MEMCPY3D copy = copying((void *)bad, zeroed_words(BYTES), BYTES);
    CUDA_RESOURCE_DESC texels = {CU_RESOURCE_TYPE_LINEAR,
                                 .res.linear = {bad, CU_AD_FORMAT_FLOAT, 1, BYTES}};
    copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    GIVES(INVALID_VALUE,
          cuGraphAddMemsetNode(&(CUgraphNode){0}, graph, NULL, 0, &set, gpu.context));
    GIVES(INVALID_VALUE,
          cuGraphAddMemcpyNode(&(CUgraphNode){0}, graph, NULL, 0, &copy, gpu.context));
    GIVES(INVALID_VALUE, cuGraphAddMemFreeNode(&(CUgraphNode){0}, graph, NULL, 0, bad));
    GIVES(INVALID_VALUE,
          cuTexObjectCreate(&(CUtexObject){0}, &texels, &(CUDA_TEXTURE_DESC){0}, NULL));
    GIVES(INVALID_VALUE, cuStreamWriteValue32(stream, bad + BYTES - 4, 1, 0));
    GIVES(INVALID_VALUE, cuStreamWaitValue64(stream, bad + BYTES - 8, 0, CU_STREAM_WAIT_VALUE_GEQ));
    GIVES(INVALID_VALUE, cuMemPrefetchAsync(bad, BYTES, access.location, 0, stream));
    GIVES(INVALID_VALUE, cuMemAdvise(bad, BYTES, CU_MEM_ADVISE_SET_READ_MOSTLY, access.location));
    GIVES(INVALID_VALUE, cuStreamAttachMemAsync(stream, bad, 0, CU_MEM_ATTACH_GLOBAL));
    GIVES(INVALID_VALUE, cuMemSetAccess(bad, 2 << 20, &access, 1));
    GIVES(INVALID_VALUE, cuMemUnmap(bad, 2 << 20));
    GIVES(INVALID_VALUE, cuMemAddressFree(bad, 2 << 20));
    GIVES(INVALID_VALUE, cuMemFreeAsync(bad, stream));
    GIVES(INVALID_VALUE, cuMemFree(bad));
    GIVES(INVALID_VALUE, cuMemFreeHost((void *)bad));
    CHECK(cuGraphDestroy(graph));
}

static void try_queries(CUdeviceptr bad)
{
    GIVES(NOT_FOUND, cuMemGetAddressRange(&(CUdeviceptr){0}, &(size_t){0}, bad));
    GIVES(INVALID_VALUE, cuPointerGetAttribute(&(CUcontext){0}, CU_POINTER_ATTRIBUTE_CONTEXT, bad));
    GIVES(INVALID_VALUE, cuIpcGetMemHandle(&(CUipcMemHandle){0}, bad));
    GIVES(INVALID_VALUE, cuMemHostGetDevicePointer(&(CUdeviceptr){0}, (void *)bad, 0));
    GIVES(INVALID_VALUE,
          cuMemRetainAllocationHandle(&(CUmemGenericAllocationHandle){0}, (void *)bad));
}

static void try_address(const char *what, CUdeviceptr bad, bool starts_outside)
{
    what_is_wrong = what;
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    try_copies(bad, stream);
    try_ranges(bad, stream);
    if (starts_outside)
        try_queries(bad);
    gpu_stream_synchronize(stream);
    check_that_all_is_well();
}

/* It is large, and the address is low in it, so that what is allocated meanwhile lies elsewhere. */
static void freed(void)
{
    CUdeviceptr memory = (CUdeviceptr)gpu_allocate(16 << 20);
    CUdeviceptr far_in = memory + (12 << 20); /* the start may be given out again */
    gpu_fill(far_in, 0, BYTES);
    CHECK(cuPointerGetAttribute(&(CUcontext){0}, CU_POINTER_ATTRIBUTE_CONTEXT, far_in));
    gpu_free(memory);
    try_address("freed", far_in, true);
}

static void over_the_end(void)
{
    unsigned *words = zeroed_words(BYTES);
    try_address("over the end", (CUdeviceptr)(words + BYTES) - BYTES / 2, false);
    SAME(word_at(words + BYTES - 1), 0);
}

static void not_the_devices(void)
{
    try_address("pageable", (CUdeviceptr)pageable, true);
    try_address("unmapped", 0x10000, true);
    try_address("wrapping", (CUdeviceptr)0 - BYTES / 2, true);
    for (size_t i = 0; i < sizeof pageable; i++)
        SAME(pageable[i], 0);
}

/* It is so large that it starts where the other process has nothing. */
static void keep_zeros(void)
{
    /* Another process may well have memory of its own at the start. */
    unsigned *words = (unsigned *)gpu_allocate(1 << 30) + (1 << 27);
    gpu_fill(words, 0, BYTES);
    gpu_synchronize();
    TELL(words);
    await_turn();
    SAME(word_at(words), 0);
}

static void of_another_process(void)
{
    CUdeviceptr theirs;
    START_PEER(keep_zeros);
    HEAR(theirs);
    try_address("another process's", theirs, true);
    give_turn();
    finish_peer();
}

int main(int argc, char **argv)
{
    static const struct test_case PARTS[] = {CASE(keep_zeros)};
    static const struct test_case CASES[] = {
        CASE(freed),
        CASE(over_the_end),
        CASE(not_the_devices),
        CASE(of_another_process),
    };
    play_if_peer(PARTS, COUNT_OF(PARTS), argc, argv);
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
