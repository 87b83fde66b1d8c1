/* Stream-ordered allocation, in streams and in graphs. */
#include <stdlib.h>

#include "tests/unit/softgpu/support.h"

TestSuite(pools, .timeout = 120);

#define MIB (UINT64_C(1) << 20)

static const CUmemPoolProps ON_DEVICE = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                         .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};

static uint64_t amount(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    uint64_t value;
    OK(cuMemPoolGetAttribute(pool, attribute, &value));
    return value;
}

static uint64_t used_bytes(void)
{
    size_t available, total;
    OK(cuMemGetInfo(&available, &total));
    return total - available;
}

static void expect_fault(CUdeviceptr address)
{
    capture_log();
    OK(launch_one(driver_kernel("append"), NULL, (void *)address, 1));
    GIVES(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_EVERY_MODE(pools, memory_lasts_until_its_stream_frees_it)
{
    uint32_t *seen = pinned(4);
    CUfunction append = driver_kernel("append");
    CUdeviceptr memory;
    OK(cuMemAllocAsync(&memory, 4, NULL));
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* they hold that range */
    cr_expect_eq(memory, 0x200000000);
#endif
    OK(cuMemsetD32Async(memory, 4, 1, NULL));
    OK(launch_one(append, NULL, (void *)memory, 2));
    OK(cuMemcpyDtoHAsync(seen, memory, 4, NULL));
    OK(cuMemFreeAsync(memory, NULL));
    INVALID(cuMemFreeAsync(memory, NULL));
    OK(cuStreamSynchronize(NULL));
    cr_expect_eq(*seen, 42);
    cr_expect_eq(used_bytes(), 512); /* only the module's variable */
    OK(launch_one(append, NULL, (void *)memory, 2));
    GIVES(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

Test(pools, a_stream_reuses_what_it_has_freed)
{
    CUmemPoolProps properties = ON_DEVICE;
    CUmemoryPool pool;
    CUdeviceptr first, again;
    start("lazy");
    properties.maxSize = 4 * MIB;
    OK(cuMemPoolCreate(&pool, &properties));
    OK(cuDeviceSetMemPool(0, pool));
    OK(cuMemAllocAsync(&first, 3 * MIB, NULL));
    GIVES(cuMemAllocAsync(&again, MIB + 1, NULL), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemFreeAsync(first, NULL));
    OK(cuMemAllocFromPoolAsync(&again, 3 * MIB, pool, NULL));
    OK(cuMemsetD32(again, 5, 1));
    cr_expect(again == first && word_at(again) == 5);
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(uint64_t){2 * MIB}));
    OK(cuMemFree(again));
    OK(cuCtxSynchronize());
    cr_expect_eq(amount(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 0);
    cr_expect_eq(amount(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 3 * MIB);
    cr_expect_eq(amount(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 2 * MIB);
    OK(cuMemAllocAsync(&first, 4, NULL));
    OK(cuMemPoolDestroy(pool));
    INVALID(cuMemPoolTrimTo(pool, 0));
    cr_expect_eq(used_bytes(), 2 * MIB);
    OK(cuMemFree(first));
    cr_expect_eq(used_bytes(), 0);
}

Test(pools, another_device_needs_access)
{
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 1}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemoryPool pool;
    CUcontext other;
    CUdeviceptr memory;
    setenv("VGPU_SOFT_DEVICES", "2", 1);
    start("async");
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    OK(cuMemAllocAsync(&memory, 4, NULL));
    OK(cuCtxCreate(&other, NULL, 0, 1));
    OK(cuMemPoolSetAccess(pool, &access, 1));
    OK(cuMemsetD32(memory, 1, 1));
    OK(launch_one(driver_kernel("append"), NULL, (void *)memory, 2));
    cr_expect_eq(word_at(memory), 12);
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    OK(cuMemPoolSetAccess(pool, &access, 1));
    expect_fault(memory);
}

TEST_EVERY_MODE(pools, a_graph_allocates_at_each_launch)
{
    uint32_t *seen = pinned(4);
    CUfunction append = driver_kernel("append");
    CUstream stream = new_stream(0);
    CUdeviceptr memory;
    CUgraph graph, clone;
    CUgraphExec second;
    capture_log();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&memory, 4, stream));
    OK(cuMemcpyHtoDAsync(memory, seen, 4, stream));
    OK(launch_one(append, stream, (void *)memory, 3));
    OK(cuMemcpyDtoHAsync(seen, memory, 4, stream));
    OK(cuMemFreeAsync(memory, stream));
    OK(cuStreamEndCapture(stream, &graph));
    CUgraphExec exec = instantiate(graph);
    GIVES(cuGraphInstantiate(&second, graph, 0), CUDA_ERROR_NOT_SUPPORTED);
    GIVES(cuGraphClone(&clone, graph), CUDA_ERROR_NOT_SUPPORTED);
    OK(cuGraphLaunch(exec, stream));
    OK(cuGraphLaunch(exec, stream));
    OK(cuGraphExecDestroy(exec));
    OK(cuStreamSynchronize(stream));
    cr_expect_eq(*seen, 33);
    INVALID(cuMemFree(memory));
    expect_fault(memory);
}

TEST_QUEUED(pools, graph_memory_can_outlive_its_graph)
{
    CUDA_MEM_ALLOC_NODE_PARAMS wanted = {.poolProps = ON_DEVICE, .bytesize = 4};
    CUgraph graph = new_graph(), freeing = new_graph();
    CUgraphNode node;
    uint64_t used;
    OK(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &wanted));
    OK(cuGraphAddMemFreeNode(&node, freeing, NULL, 0, wanted.dptr));
    INVALID(cuGraphAddMemFreeNode(&node, freeing, NULL, 0, wanted.dptr));
    INVALID(cuGraphAddMemFreeNode(&node, graph, NULL, 0, wanted.dptr));
    CUgraphExec exec = instantiate(graph);
    run_graph(exec);
    INVALID(cuGraphLaunch(exec, NULL));
    run_graph(instantiate(freeing));
    OK(cuGraphExecDestroy(exec));
    OK(cuGraphInstantiate(&exec, graph, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH));
    run_graph(exec);
    run_graph(exec);
    OK(cuGraphExecDestroy(exec));
    OK(cuGraphDestroy(graph));
    OK(cuMemsetD32(wanted.dptr, 6, 1));
    OK(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, &used));
    cr_expect(word_at(wanted.dptr) == 6 && used == 2 * MIB);
    OK(cuMemFree(wanted.dptr));
    cr_expect_eq(used_bytes(), 2 * MIB);
    OK(cuDeviceGraphMemTrim(0));
    cr_expect_eq(used_bytes(), 0);
}

Test(pools, a_device_falls_back_to_its_default_pool)
{
    CUmemLocation device = ON_DEVICE.location;
    CUmemoryPool own, pool, current;
    CUmemAccess_flags access;
    start("async");
    OK(cuMemGetDefaultMemPool(&own, &device, ON_DEVICE.allocType));
    INVALID(cuMemPoolDestroy(own));
    OK(cuMemPoolCreate(&pool, &ON_DEVICE));
    OK(cuMemPoolGetAccess(&access, pool, &device));
    OK(cuMemSetMemPool(&device, ON_DEVICE.allocType, pool));
    OK(cuDeviceGetMemPool(&current, 0));
    cr_expect(current == pool && access == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    OK(cuMemPoolDestroy(pool));
    OK(cuMemGetMemPool(&current, &device, ON_DEVICE.allocType));
    cr_expect_eq(current, own);
}
