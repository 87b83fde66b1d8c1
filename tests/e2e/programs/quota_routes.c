/* Each way to get memory is charged what docs/quotas.md says, refused past the quota, and refunded.
 * Every case leaves as much room as it found. */
#include "tests/e2e/programs/quota.h"

static void plain(void)
{
    size_t before = room();
    CUdeviceptr memory;
    CHECK(cuMemAlloc(&memory, MIB + 1));
    SAME(before - room(), MIB + 512);
    FAILS(cuMemFree(memory + 512), CUDA_ERROR_INVALID_VALUE);
    SAME(before - room(), MIB + 512);
    CHECK(cuMemFreeAsync(memory, NULL));
    gpu_synchronize();
    REFUSED(cuMemAlloc(&memory, before + 1));
    REFUSED(cuMemAlloc(&memory, SIZE_MAX));
    SAME(room(), before);
}

static void pitched(void)
{
    size_t before = room(), pitch;
    CUdeviceptr memory;
    CHECK(cuMemAllocPitch(&memory, &pitch, 1000, 300, 4));
    SAME(before - room(), pitch * 300);
    CHECK(cuMemFree(memory));
    REFUSED(cuMemAllocPitch(&memory, &pitch, 4, before / 512 + 1, 4));
    REFUSED(cuMemAllocPitch(&memory, &pitch, (size_t)1 << 40, (size_t)1 << 40, 4));
    SAME(room(), before);
}

static void managed(void)
{
    size_t before = room();
    CUdeviceptr memory;
    CHECK(cuMemAllocManaged(&memory, 3 * MIB, CU_MEM_ATTACH_GLOBAL));
    SAME(before - room(), 3 * MIB);
    CHECK(cuMemFree(memory));
    REFUSED(cuMemAllocManaged(&memory, before + 1, CU_MEM_ATTACH_GLOBAL));
    SAME(room(), before);
}

static void arrays(void)
{
    size_t before = room();
    CUarray flat, tall = new_array(floats(1, 1020, 0, 0));
    SAME(before - room(), 64 * 1024);
    CHECK(cuArrayDestroy(tall));
    CHECK(cuArrayCreate(&flat, &(CUDA_ARRAY_DESCRIPTOR){512, 512, CU_AD_FORMAT_FLOAT, 1}));
    SAME(before - room(), MIB);
    CUmipmappedArray mipmap;
    CUDA_ARRAY3D_DESCRIPTOR cube = floats(64, 64, 64, 0), large = floats(4096, 4096, 0, 0);
    CHECK(cuMipmappedArrayCreate(&mipmap, &cube, 2));
    SAME(before - room(), 2 * MIB + MIB / 8);
    REFUSED(cuArray3DCreate(&tall, &large));
    REFUSED(cuMipmappedArrayCreate(&(CUmipmappedArray){0}, &large, 1));
    CHECK(cuMipmappedArrayDestroy(mipmap));
    CHECK(cuArrayDestroy(flat));
    SAME(room(), before);
}

static void stream_ordered(void)
{
    size_t before = room();
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr memory;
    CHECK(cuMemAllocAsync(&memory, 3 * MIB, stream));
    SAME(before - room(), 4 * MIB);
    CHECK(cuMemFreeAsync(memory, stream));
    gpu_stream_synchronize(stream);
    SAME(room(), before);
    /* The bytes would fit, and the pool's next step does not. */
    REFUSED(cuMemAllocAsync(&memory, before, stream));
    REFUSED(cuMemAllocAsync(&memory, QUOTA + 1, stream));
    SAME(room(), before);
}

static void pools(void)
{
    size_t before = room();
    CUmemoryPool pool = new_pool(gpu.device, CU_MEM_HANDLE_TYPE_NONE);
    CUdeviceptr memory;
    CHECK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(uint64_t){UINT64_MAX}));
    CHECK(cuMemAllocFromPoolAsync(&memory, 30 * MIB, pool, NULL));
    CHECK(cuMemFreeAsync(memory, NULL));
    gpu_synchronize();
    SAME(before - room(), 30 * MIB);
    CHECK(cuMemPoolTrimTo(pool, 20 * MIB));
    SAME(before - room(), 20 * MIB);
    /* What it only keeps makes way. */
    gpu_free(gpu_allocate(before));
    SAME(room(), before);

    CHECK(cuMemAllocFromPoolAsync(&memory, 4 * MIB, pool, NULL));
    CHECK(cuMemPoolDestroy(pool));
    SAME(before - room(), 4 * MIB);
    CHECK(cuMemFreeAsync(memory, NULL));
    gpu_synchronize();
    CHECK(cuDeviceGetDefaultMemPool(&pool, gpu.device));
    REFUSED(cuMemAllocFromPoolAsync(&memory, before + 1, pool, NULL));
    SAME(room(), before);
}

static void virtual_memory(void)
{
    size_t before = room();
    CUmemGenericAllocationHandle handle = new_physical(4 * MIB, gpu.device);
    CUdeviceptr first = map_whole(handle, 4 * MIB), second = map_whole(handle, 4 * MIB);
    CHECK(cuMemRelease(handle));
    CHECK(cuMemUnmap(first, 4 * MIB));
    SAME(before - room(), 4 * MIB);
    CHECK(cuMemRetainAllocationHandle(&handle, (void *)second));
    CHECK(cuMemUnmap(second, 4 * MIB));
    SAME(before - room(), 4 * MIB);
    CHECK(cuMemRelease(handle));
    SAME(room(), before);

    CHECK(cuMemAddressReserve(&first, 8 * MIB, 0, 0, 0));
    for (size_t i = 0; i < 4; i++) {
        handle = new_physical(2 * MIB, gpu.device);
        CHECK(cuMemMap(first + i * 2 * MIB, 2 * MIB, 0, handle, 0));
        CHECK(cuMemRelease(handle));
    }
    CHECK(cuMemUnmap(first, 6 * MIB));
    SAME(before - room(), 2 * MIB);
    CHECK(cuMemUnmap(first + 6 * MIB, 2 * MIB));
    CUmemAllocationProp prop = on_device(gpu.device);
    REFUSED(cuMemCreate(&handle, 48 * MIB, &prop, 0));
    SAME(room(), before);
}

/* The host clears new memory through a mapping of its own, which takes the next free address. A
 * handle from there would have no charge. */
static void no_handle_comes_from_the_hosts_mapping(void)
{
    CUdeviceptr next;
    CHECK(cuMemAddressReserve(&next, 2 * MIB, 0, 0, 0));
    CHECK(cuMemAddressFree(next, 2 * MIB));
    CUmemGenericAllocationHandle handle = new_physical(2 * MIB, gpu.device), again;
    FAILS(cuMemRetainAllocationHandle(&again, (void *)next), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuMemRelease(handle));
}

static void tile_pools(void)
{
    size_t before = room();
    CUarray array = new_array(floats(256, 256, 0, CUDA_ARRAY3D_DEFERRED_MAPPING));
    CUmemAllocationProp prop = on_device(gpu.device);
    CUarrayMapInfo info = {CU_RESOURCE_TYPE_ARRAY, .resource.array = array,
                           .memOperationType = CU_MEM_OPERATION_TYPE_MAP, .deviceBitMask = 1};
    prop.allocFlags.usage = CU_MEM_CREATE_USAGE_TILE_POOL;
    CHECK(cuMemCreate(&info.memHandle.memHandle, 2 * MIB, &prop, 0));
    CHECK(cuMemMapArrayAsync(&info, 1, NULL));
    CHECK(cuMemRelease(info.memHandle.memHandle));
    SAME(before - room(), 2 * MIB);
    CHECK(cuArrayDestroy(array));
    SAME(room(), before);
}

/* It allocates `size`, adds one to `word`, and frees again, `times` over. */
static CUgraph borrowing(size_t size, int times, unsigned *word)
{
    CUstream stream = capturing_stream();
    for (int i = 0; i < times; i++) {
        CUdeviceptr memory;
        CHECK(cuMemAllocAsync(&memory, size, stream));
        launch_add(word, 1, stream);
        CHECK(cuMemFreeAsync(memory, stream));
    }
    return end_capture(stream);
}

static void graphs(void)
{
    unsigned *word = zeroed_words(1);
    size_t before = room();
    CUgraphExec twice = instantiate(borrowing(30 * MIB, 2, word));
    CUgraphExec once = instantiate(borrowing(30 * MIB, 1, word));
    SAME(room(), before);
    run(twice, NULL);
    run(once, NULL);
    SAME(before - room(), 30 * MIB);

    void *rival = gpu_allocate(20 * MIB);
    SAME(before - room(), 20 * MIB);
    REFUSED(cuGraphLaunch(once, NULL));
    REFUSED(cuGraphUpload(once, NULL));
    CUDA_GRAPH_INSTANTIATE_PARAMS upload = {.flags = CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD};
    REFUSED(cuGraphInstantiateWithParams(&twice, borrowing(30 * MIB, 1, word), &upload));
    SAME(before - room(), 20 * MIB);
    SAME(word_at(word), 3);
    gpu_free(rival);
    run(once, NULL);
    CHECK(cuDeviceGraphMemTrim(gpu.device));
    SAME(room(), before);
    gpu_free(word);
}

static void graph_nodes(void)
{
    size_t before = room();
    CUgraph graph = new_graph();
    CUgraphNode node;
    CUDA_MEM_ALLOC_NODE_PARAMS params = {
        {CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device}},
        .bytesize = QUOTA + 1};
    REFUSED(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &params));
    params.bytesize = 6 * MIB;
    CHECK(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &params));
    run(instantiate(graph), NULL);
    CHECK(cuDeviceGraphMemTrim(gpu.device));
    SAME(before - room(), 6 * MIB);
    CHECK(cuMemFree(params.dptr));
    CHECK(cuDeviceGraphMemTrim(gpu.device));
    SAME(room(), before);
}

static void contexts(void)
{
    size_t before = room();
    size_t threads = (size_t)device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
                     (size_t)device_attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    size_t usual = threads * 2048 + 9 * MIB;
    CUcontext context;
    CHECK(cuCtxCreate(&context, NULL, 0, gpu.device));
    SAME(before - room(), usual);
    CHECK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 10 * MIB));
    CHECK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2048));
    REFUSED(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 40 * MIB));
    REFUSED(cuCtxSetLimit(CU_LIMIT_PRINTF_FIFO_SIZE, 40 * MIB));
    REFUSED(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 16384));
    SAME(before - room(), usual + 2 * MIB + threads * 1024);

    /* All of these go with it. */
    CHECK(cuModuleLoadData(&(CUmodule){0}, kernel_image));
    new_array(floats(512, 512, 0, 0));
    gpu_allocate_pinned(PINNED_QUOTA);
    gpu_allocate(10 * MIB);
    REFUSED(cuCtxCreate(&(CUcontext){0}, NULL, 0, gpu.device));
    CHECK(cuCtxDestroy(context));
    gpu_free_pinned(gpu_allocate_pinned(PINNED_QUOTA));
    SAME(room(), before);
}

static void resets(void)
{
    size_t before = room();
    gpu_allocate(MIB);
    CHECK(cuDevicePrimaryCtxReset(gpu.device));
    gpu_start();
    CHECK(cuDevicePrimaryCtxRelease(gpu.device));
    SAME(room(), before);
}

#define PTX(declarations) ".version 8.0\n.target sm_75\n.address_size 64\n" declarations "\n"

static const char FITS[] = PTX(".visible .global .align 8 .v2 .f32 table[1024][512];");
static const char TOO_LARGE[] = PTX(".global .b8 first[30000000], second[30000000];");

static void modules(void)
{
    size_t before = room();
    CUmodule module;
    CHECK(cuModuleLoadData(&module, FITS));
    SAME(before - room(), 4 * MIB + 512);
    CHECK(cuModuleUnload(module));
    REFUSED(cuModuleLoadData(&module, TOO_LARGE));
    REFUSED(cuModuleLoad(&module, LARGE_VARIABLE ".cubin"));
    REFUSED(cuModuleLoad(&module, LARGE_VARIABLE ".ptx.zstd"));
    REFUSED(cuModuleLoad(&module, LARGE_VARIABLE ".elf.lz4"));
    FAILS(cuModuleLoadData(&module, PTX(".global .b8 table[4096]; nonsense")),
          CUDA_ERROR_INVALID_PTX);

    CUlinkState link;
    void *linked;
    CHECK(cuLinkCreate(0, NULL, NULL, &link));
    CHECK(cuLinkAddData(link, CU_JIT_INPUT_PTX, (void *)FITS, sizeof FITS, "fits", 0, NULL, NULL));
    CHECK(cuLinkComplete(link, &linked, &(size_t){0}));
    CHECK(cuModuleLoadData(&module, linked));
    SAME((before - room()) / MIB, 4);
    CHECK(cuModuleUnload(module));
    CHECK(cuLinkDestroy(link));
    SAME(room(), before);
}

static void libraries(void)
{
    CUcontext context;
    size_t before = room();
    CHECK(cuCtxCreate(&context, NULL, 0, gpu.device));
    size_t usual = before - room();
    CHECK(cuCtxDestroy(context));

    CUlibrary library;
    REFUSED(cuLibraryLoadData(&library, TOO_LARGE, NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryLoadData(&library, FITS, NULL, NULL, 0, NULL, NULL, 0));
    SAME(before - room(), 4 * MIB + 512);
    CHECK(cuCtxCreate(&context, NULL, 0, gpu.device));
    SAME(before - room(), usual + 2 * (4 * MIB + 512));
    CHECK(cuLibraryUnload(library));
    SAME(before - room(), usual);
    CHECK(cuCtxDestroy(context));
    SAME(room(), before);
}

static void pinned_and_registered(void)
{
    size_t before = room();
    void *pinned = gpu_allocate_pinned(PINNED_QUOTA - MIB), *own = malloc(2 * MIB);
    REFUSED(cuMemAllocHost(&(void *){0}, MIB + 1));
    REFUSED(cuMemHostRegister(own, 2 * MIB, 0));
    CHECK(cuMemHostRegister(own, MIB / 2, 0));
    REFUSED(cuMemHostAlloc(&(void *){0}, MIB, 0));
    SAME(room(), before);
    CHECK(cuMemHostUnregister(own));
    gpu_free_pinned(pinned);
    gpu_free_pinned(gpu_allocate_pinned(PINNED_QUOTA));
    free(own);
}

/* Memory that is asked for from one device, on another. */
static void other_devices(void)
{
    size_t before = room();
    CUdeviceptr memory;
    CUmemGenericAllocationHandle handle = new_physical(QUOTA - 4 * MIB, 1);
    CUmemoryPool pool = new_pool(1, CU_MEM_HANDLE_TYPE_NONE);
    REFUSED(cuMemAllocFromPoolAsync(&memory, 6 * MIB, pool, NULL));
    CHECK(cuMemAllocFromPoolAsync(&memory, 4 * MIB, pool, NULL));
    REFUSED(cuDevicePrimaryCtxRetain(&(CUcontext){0}, 1));
    SAME(room(), before);
    CHECK(cuMemRelease(handle));
    CHECK(cuMemFreeAsync(memory, NULL));
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(plain),          CASE(pitched),
        CASE(managed),        CASE(arrays),
        CASE(stream_ordered), CASE(pools),
        CASE(virtual_memory), CASE(no_handle_comes_from_the_hosts_mapping),
        CASE(tile_pools),     CASE(graphs),
        CASE(graph_nodes),    CASE(contexts),
        CASE(resets),         CASE(modules),
        CASE(libraries),      CASE(pinned_and_registered),
        CASE(other_devices),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
