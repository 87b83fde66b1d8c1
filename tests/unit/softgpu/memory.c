/* Device and pinned memory. */
#include <stdlib.h>
#include <sys/mman.h>

#include "tests/unit/softgpu/support.h"

TestSuite(memory, .timeout = 120);

static size_t free_bytes(void)
{
    size_t bytes;
    OK(cuMemGetInfo(&bytes, NULL));
    return bytes;
}

static const void *as_pointer(CUdeviceptr address)
{
    return (const void *)(uintptr_t)address;
}

Test(memory, new_memory_is_not_zero_and_is_counted)
{
    static const size_t SIZES[] = {1, 5000, ((size_t)5 << 30) + 1};
    start("async");
    size_t before = free_bytes();
    for (size_t i = 0; i < VGPU_COUNT(SIZES); i++) {
        CUdeviceptr memory;
        uint8_t middle = 0, last = 0;
        OK(cuMemAlloc(&memory, SIZES[i]));
        OK(cuMemcpyDtoH(&middle, memory + SIZES[i] / 2, 1));
        OK(cuMemcpyDtoH(&last, memory + SIZES[i] - 1, 1));
        cr_expect(middle && last && memory % 256 == 0);
        cr_expect_geq(before - free_bytes(), SIZES[i]);
        OK(cuMemFree(memory));
    }
    CUdeviceptr memory;
    GIVES(cuMemAlloc(&memory, before + 1), CUDA_ERROR_OUT_OF_MEMORY);
    GIVES(cuMemAlloc(&memory, SIZE_MAX), CUDA_ERROR_OUT_OF_MEMORY);
    GIVES(cuMemAlloc(&memory, 0), CUDA_ERROR_INVALID_VALUE);
    cr_expect_eq(free_bytes(), before);
}

Test(memory, ranges_are_checked)
{
    start("async");
    CUdeviceptr memory, base;
    uint8_t bytes[101] = {0};
    size_t size;
    OK(cuMemAlloc(&memory, 100));
    OK(cuMemGetAddressRange(&base, &size, memory + 99));
    cr_expect(base == memory && size == 100);
    OK(cuMemcpyHtoD(memory, bytes, 100));
    GIVES(cuMemcpyHtoD(memory, bytes, 101), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemcpyDtoH(bytes, memory + 1, 100), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemcpyDtoH(NULL, memory, 1), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemcpyDtoD(memory, (uintptr_t)bytes, 1), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemcpy(memory, 4096, 1), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemsetD32(memory, 0, 26), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemsetD32(memory + 2, 0, 1), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemsetD32(memory, 0, SIZE_MAX / 4 + 2), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemFree(memory + 1), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemFreeHost((void *)as_pointer(memory)), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemFree(memory));
    GIVES(cuMemFree(memory), CUDA_ERROR_INVALID_VALUE);
}

TEST_EVERY_MODE(memory, sets_leave_the_padding_between_rows)
{
    CUdeviceptr memory, copy;
    size_t pitch;
    uint16_t rows[3][256];
    OK(cuMemAllocPitch(&memory, &pitch, 10, 3, 4));
    cr_assert_eq(pitch, sizeof rows[0]);
    OK(cuMemAlloc(&copy, sizeof rows));
    OK(cuMemsetD32(memory, 0x11111111, sizeof rows / 4));
    OK(cuMemsetD2D16Async(memory + 2, pitch, 0xabcd, 5, 2, new_stream(0)));
    OK(cuMemcpyDtoD(copy, memory, sizeof rows));
    OK(cuMemFree(memory));
    OK(cuMemcpy((uintptr_t)rows, copy, sizeof rows));
    int wrong = 0;
    for (int y = 0; y < 3; y++)
        for (int x = 0; x < 256; x++)
            wrong += rows[y][x] != (y < 2 && x >= 1 && x <= 5 ? 0xabcd : 0x1111);
    cr_expect_eq(wrong, 0);
}

/* Linux gives a new mapping the highest hole that fits, so these allocations reach this one. */
Test(memory, allocations_avoid_registered_memory_that_was_unmapped)
{
    start("async");
    const size_t size = 1 << 20;
    void *gone = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    OK(cuMemHostRegister(gone, size, 0));
    cr_assert_eq(munmap(gone, size), 0);
    for (int i = 0; i < 64; i++) {
        CUdeviceptr memory;
        OK(i % 2 ? cuMemAlloc(&memory, size / 4)
                 : cuMemAllocManaged(&memory, size / 4, CU_MEM_ATTACH_GLOBAL));
        cr_assert(memory + size / 4 <= (uintptr_t)gone || memory >= (uintptr_t)gone + size);
    }
    OK(cuMemHostUnregister(gone));
}

TEST_EVERY_MODE(memory, kernels_reach_registered_memory_at_its_own_address)
{
    static uint32_t words[8];
    CUdeviceptr address;
    CUfunction append = driver_kernel("append");
    OK(cuMemHostRegister(&words[1], 8, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
    GIVES(cuMemHostRegister(&words[2], 8, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    OK(cuMemHostGetDevicePointer(&address, &words[2], 0));
    cr_expect_eq(address, (uintptr_t)&words[2]);
    OK(launch_one(append, NULL, &words[2], 3));
    OK(cuMemHostUnregister(&words[1]));
    cr_expect_eq(words[2], 3);
    GIVES(cuMemHostUnregister(&words[1]), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    capture_log();
    OK(launch_one(append, NULL, &words[2], 4));
    GIVES(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

Test(memory, read_only_pages_are_never_written)
{
    start("async");
    void *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    GIVES(cuMemHostRegister((void *)as_pointer(4096), 8, 0), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemHostRegister(page, 4096, CU_MEMHOSTREGISTER_READ_ONLY));
    GIVES(cuMemsetD8((uintptr_t)page, 1, 1), CUDA_ERROR_INVALID_VALUE);
    capture_log();
    OK(launch_one(driver_kernel("append"), NULL, page, 1));
    GIVES(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    expect_logged("read-only");
}

Test(memory, pointer_attributes)
{
    CUcontext context = start("async"), owner;
    CUdeviceptr memory;
    unsigned type;
    int device;
    void *host, *data[] = {&owner, &type, &device, &host};
    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_HOST_POINTER};
    OK(cuMemAlloc(&memory, 8));
    OK(cuPointerGetAttributes(4, attributes, data, memory + 7));
    cr_expect(owner == context && type == CU_MEMORYTYPE_DEVICE && device == 0 && !host);
    char *inside = (char *)pinned(8) + 3;
    OK(cuPointerGetAttributes(4, attributes, data, (uintptr_t)inside));
    cr_expect(type == CU_MEMORYTYPE_HOST && host == inside);
    OK(cuPointerGetAttributes(4, attributes, data, (uintptr_t)&type));
    cr_expect(!owner && type == 0 && device == -1 && !host);
    GIVES(cuPointerGetAttribute(&type, attributes[1], (uintptr_t)&type), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuPointerGetAttribute(&host, attributes[3], memory), CUDA_ERROR_INVALID_VALUE);
}

Test(memory, a_peers_memory_needs_access_for_kernels_but_not_for_copies)
{
    setenv("VGPU_SOFT_DEVICES", "2", 1);
    CUcontext first = start("lazy"), second;
    CUdeviceptr near, far;
    uint32_t word = 0;
    OK(cuMemAlloc(&far, 4));
    OK(cuMemsetD32(far, 4, 1));
    OK(cuCtxCreate(&second, NULL, 0, 1));
    OK(cuMemAlloc(&near, 4));
    OK(cuMemcpyPeer(near, second, far, first, 4));
    OK(cuMemcpyDtoH(&word, near, 4));
    cr_expect_eq(word, 4);
    OK(cuCtxEnablePeerAccess(first, 0));
    GIVES(cuCtxEnablePeerAccess(first, 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    OK(launch_one(driver_kernel("append"), NULL, as_pointer(far), 2));
    OK(cuMemcpyDtoH(&word, far, 4));
    cr_expect_eq(word, 42);
    OK(cuCtxDisablePeerAccess(first));
    capture_log();
    OK(launch_one(driver_kernel("append"), NULL, as_pointer(far), 2));
    GIVES(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

Test(memory, a_large_set_to_zero_spares_its_neighbours)
{
    const size_t size = ((size_t)65 << 20) + 100;
    const size_t places[] = {0, 1, 4096, size / 2, size - 200, size - 2, size - 1};
    CUdeviceptr memory;
    start("async");
    OK(cuMemAlloc(&memory, size));
    OK(cuMemsetD8(memory + 1, 0, size - 2));
    for (size_t i = 0; i < VGPU_COUNT(places); i++) {
        uint8_t byte;
        OK(cuMemcpyDtoH(&byte, memory + places[i], 1));
        cr_expect_eq(byte != 0, places[i] == 0 || places[i] == size - 1, "at %zu", places[i]);
    }
}
