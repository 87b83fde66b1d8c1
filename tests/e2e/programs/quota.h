/* For programs that run under a quota of QUOTA bytes, which tests/e2e/quotas.c sets. */
#ifndef VGPU_TESTS_E2E_QUOTA_H
#define VGPU_TESTS_E2E_QUOTA_H

#include "tests/cuda/support/arrays.h"
#include "tests/cuda/support/graphs.h"

#define MIB ((size_t)1 << 20)
#define QUOTA (64 * MIB)
#define PINNED_QUOTA (4 * MIB)
#define AS_DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
#define REFUSED(call) FAILS(call, CUDA_ERROR_OUT_OF_MEMORY)

static inline size_t room(void)
{
    size_t left, total;
    CHECK(cuMemGetInfo(&left, &total));
    return left;
}

/* The rest goes to the heap, which costs the test nothing, since no kernel uses it. */
static inline void leave_room_for(size_t bytes)
{
    size_t heap;
    CHECK(cuCtxGetLimit(&heap, CU_LIMIT_MALLOC_HEAP_SIZE));
    CHECK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, heap + room() - bytes));
    SAME(room(), bytes);
}

static inline CUmemAllocationProp on_device(CUdevice device)
{
    return (CUmemAllocationProp){CU_MEM_ALLOCATION_TYPE_PINNED, AS_DESCRIPTOR,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
}

static inline CUmemGenericAllocationHandle new_physical(size_t size, CUdevice device)
{
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp prop = on_device(device);
    CHECK(cuMemCreate(&handle, size, &prop, 0));
    return handle;
}

static inline CUdeviceptr map_whole(CUmemGenericAllocationHandle handle, size_t size)
{
    CUdeviceptr address;
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, gpu.device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK(cuMemAddressReserve(&address, size, 0, 0, 0));
    CHECK(cuMemMap(address, size, 0, handle, 0));
    CHECK(cuMemSetAccess(address, size, &access, 1));
    return address;
}

static inline CUmemoryPool new_pool(CUdevice device, CUmemAllocationHandleType shared_as)
{
    CUmemoryPool pool;
    CUmemPoolProps props = {CU_MEM_ALLOCATION_TYPE_PINNED, shared_as,
                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
    CHECK(cuMemPoolCreate(&pool, &props));
    return pool;
}

/* Says `line`, and waits for the test to answer. */
static inline void pause_at(const char *line)
{
    puts(line);
    EXPECT(getchar() == '\n', "the test has gone");
}

#endif
