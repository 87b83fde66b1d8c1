/* Host memory, and the calls on memory that become several of the driver's. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/marshalling/client/scenario.h"

static size_t whole_pages(size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (size + page - 1) / page * page;
}

/* The worker maps pinned memory itself, and has the driver register it. */
static void expect_pinned(void *bytes, size_t size, unsigned flags)
{
    CUdeviceptr address = 0;
    unsigned found = 0;
    SAME(arrived(0, "p"), bytes);
    SAME(arrived(0, "bytesize"), whole_pages(size));
    SUCCEEDS(cuMemHostGetDevicePointer(&address, (char *)bytes + 5, 0));
    SAME(address, (char *)bytes + 5);
    SUCCEEDS(cuMemHostGetFlags(&found, bytes));
    SAME(found, flags | CU_MEMHOSTALLOC_DEVICEMAP);
    record_next("cuMemHostUnregister", 1, ERROR);
    RETURNS(cuMemFreeHost(bytes), ERROR);
    record_next("cuMemHostUnregister", 1, CUDA_SUCCESS);
    SUCCEEDS(cuMemFreeHost(bytes));
    SAME(arrived(0, "p"), bytes);
}

void check_pinned_memory(void)
{
    void *bytes = NULL;
    record_next("cuMemHostRegister", 1, CUDA_SUCCESS);
    SUCCEEDS(cuMemHostAlloc(&bytes, 50001, CU_MEMHOSTALLOC_PORTABLE));
    expect_pinned(bytes, 50001, CU_MEMHOSTALLOC_PORTABLE);
    record_next("cuMemHostRegister", 1, CUDA_SUCCESS);
    SUCCEEDS(cuMemAllocHost(&bytes, 300));
    expect_pinned(bytes, 300, 0);
    record_next("cuMemHostRegister", 2, ERROR);
    RETURNS(cuMemHostAlloc(&bytes, 1, 0), ERROR);
    RETURNS(cuMemAllocHost(&bytes, 1), ERROR);
}

/* The driver registers a twin, at the same place in a page: first at an alias, and then where
 * kernels reach it. */
void check_registered_memory(void)
{
    const size_t skew = 123, size = 9000;
    char *pages = aligned_alloc(whole_pages(1), whole_pages(skew + size));
    CUdeviceptr address = 0;
    memset(pages, 0, skew + size);
    record_next("cuMemHostRegister", 1, ERROR);
    RETURNS(cuMemHostRegister(pages + skew, size, 0), ERROR);
    record_next("cuMemHostRegister", 2, CUDA_SUCCESS);
    SUCCEEDS(cuMemHostRegister(pages + skew, size, 0));
    SUCCEEDS(cuMemHostGetDevicePointer(&address, pages + skew, 0));
    SUCCEEDS(record_finish());
    uint64_t twin = arrived(1, "p");
    SAME(arrived(0, "bytesize"), whole_pages(skew + size));
    SAME(arrived(1, "bytesize"), whole_pages(skew + size));
    SAME(address, twin + skew);
    record_next("cuMemHostUnregister", 1, ERROR);
    RETURNS(cuMemHostUnregister(pages + skew), ERROR);
    record_next("cuMemHostUnregister", 1, CUDA_SUCCESS);
    SUCCEEDS(cuMemHostUnregister(pages + skew));
    SAME(arrived(0, "p"), twin);
    free(pages);
}

/* The first two are the driver's to answer, and the rest the stub's. */
void check_pointers(void)
{
    CUpointer_attribute keys[] = {
        CU_POINTER_ATTRIBUTE_BUFFER_ID,      CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID,
        CU_POINTER_ATTRIBUTE_CONTEXT,        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_RANGE_START_ADDR};
    for (int is_pinned = 0; is_pinned < 2; is_pinned++) {
        CUdeviceptr base = is_pinned ? tape->pinned_memory : tape->device_memory, at = base + 77;
        uint64_t found[COUNT_OF(keys)] = {0};
        uint64_t expected[] = {at + keys[0],
                               at + keys[1],
                               fixture("CUcontext", 0)->client,
                               is_pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
                               at,
                               is_pinned ? at : 0,
                               is_pinned ? PINNED_BYTES : DEVICE_MEMORY_BYTES,
                               base};
        void *values[COUNT_OF(keys)];
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            values[i] = &found[i];
        SUCCEEDS(cuPointerGetAttributes(COUNT_OF(keys), keys, values, at));
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            SAME(found[i], expected[i]);
        record_next("cuPointerGetAttributes", 1, ERROR);
        RETURNS(cuPointerGetAttributes(1, keys, values, at), ERROR);
    }
}

void check_ranges(void)
{
    int first[4] = {0}, second = -1;
    void *data[] = {first, &second};
    size_t sizes[] = {sizeof first, sizeof second};
    CUmem_range_attribute plain[] = {CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY,
                                     CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE};
    record_next("cuMemRangeGetAttribute", 2, CUDA_SUCCESS);
    SUCCEEDS(cuMemRangeGetAttributes(data, sizes, plain, 2, tape->device_memory + 16, 4096));
    for (unsigned i = 0; i < 2; i++) {
        SAME(arrived(i, "attribute"), plain[i]);
        SAME(arrived(i, "devPtr"), tape->device_memory + 16);
        SAME(arrived(i, "count"), 4096);
        SAME(given(i, "data"), hash_of(data[i], sizes[i]));
    }
    record_next("cuMemRangeGetAttribute", 1, ERROR);
    RETURNS(cuMemRangeGetAttributes(data, sizes, plain, 2, tape->device_memory, 1), ERROR);

    /* The driver's devices come back as the program's. */
    CUmem_range_attribute devices[] = {CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY,
                                       CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID};
    SUCCEEDS(cuMemRangeGetAttributes(data, sizes, devices, 2, tape->device_memory, 1));
    SAME(memcmp(first, (int[]){0, 1, 2, CU_DEVICE_INVALID}, sizeof first), 0);
    SAME(second, 0);
}

void check_batched_copies(void)
{
    CUdeviceptr base = tape->device_memory;
    CUdeviceptr targets[] = {base + 1000, base + 2000, base + (UINT64_C(9) << 32)};
    CUdeviceptr sources[] = {base + 4000, base + 5000, base + 6000};
    size_t sizes[] = {10, 200, UINT64_C(5) << 30}, first = 0;
    CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    CUstream stream = FIXTURE(CUstream, 1);
    record_next("cuMemcpyAsync", 3, CUDA_SUCCESS);
    SUCCEEDS(cuMemcpyBatchAsync(targets, sources, sizes, 3, &attributes, &first, 1, stream));
    for (unsigned i = 0; i < 3; i++) {
        SAME(arrived(i, "dst"), targets[i]);
        SAME(arrived(i, "src"), sources[i]);
        SAME(arrived(i, "ByteCount"), sizes[i]);
        SAME(arrived(i, "hStream"), DRIVERS(CUstream, 1));
    }
    size_t failed = 0;
    record_next("cuMemcpyAsync", 2, CUDA_SUCCESS);
    SUCCEEDS(FORM("cuMemcpyBatchAsync_ptsz", void *, void *, void *, size_t, void *, void *, size_t,
                  size_t *,
                  CUstream)(targets, sources, sizes, 2, &attributes, &first, 1, &failed, NULL));
    SAME(arrived(1, "dst"), targets[1]);
    SAME(arrived(1, "src"), sources[1]);
    SAME(arrived(1, "hStream"), thread_stream_in(DRIVERS(CUcontext, 0)));
    SAME(failed, SIZE_MAX);
    record_next("cuMemcpyAsync", 1, CUDA_SUCCESS);
    SUCCEEDS(cuMemcpyWithAttributesAsync(targets[1], sources[1], sizes[1], &attributes, stream));
    SAME(arrived(0, "dst"), targets[1]);
    SAME(arrived(0, "src"), sources[1]);
    SAME(arrived(0, "ByteCount"), sizes[1]);
    SAME(arrived(0, "hStream"), DRIVERS(CUstream, 1));
    record_next("cuMemcpyAsync", 1, ERROR);
    SUCCEEDS(cuMemcpyBatchAsync(targets, sources, sizes, 1, &attributes, &first, 1, stream));
    SAME(record_finish(), ERROR);
}

/* Pageable memory goes a slice at a time, tightly packed. Its bytes are tests/cuda's to check. */
void check_pageable_boxes(void)
{
    static char bytes[4][10][50];
    CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                          .srcHost = bytes,
                          .srcPitch = 50,
                          .srcHeight = 10,
                          .dstMemoryType = CU_MEMORYTYPE_ARRAY,
                          .dstArray = FIXTURE(CUarray, 2),
                          .dstXInBytes = 4,
                          .dstY = 5,
                          .dstZ = 6,
                          .WidthInBytes = 40,
                          .Height = 7,
                          .Depth = 3};
    record_next("cuMemcpy3DAsync", 3, CUDA_SUCCESS);
    SUCCEEDS(cuMemcpy3DAsync(&copy, FIXTURE(CUstream, 2)));
    for (unsigned z = 0; z < 3; z++) {
        SAME(arrived(z, "pCopy.dstArray"), DRIVERS(CUarray, 2));
        SAME(arrived(z, "pCopy.dstXInBytes"), 4);
        SAME(arrived(z, "pCopy.dstY"), 5);
        SAME(arrived(z, "pCopy.dstZ"), 6 + z);
        SAME(arrived(z, "pCopy.srcPitch"), 40);
        SAME(arrived(z, "pCopy.WidthInBytes"), 40);
        SAME(arrived(z, "pCopy.Height"), 7);
        SAME(arrived(z, "pCopy.Depth"), 1);
        SAME(arrived(z, "hStream"), DRIVERS(CUstream, 2));
    }
}

/* A batch counts in elements, of which the driver's arrays have 8 bytes each. */
void check_batched_boxes(void)
{
    CUdeviceptr base = tape->device_memory;
    CUmemcpy3DOperand array = {CU_MEMCPY_OPERAND_TYPE_ARRAY,
                               .op.array = {FIXTURE(CUarray, 1), {2, 3, 4}}};
    CUmemcpy3DOperand padded = {CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr = {base + 64, 20, 30}};
    CUmemcpy3DOperand tight = {CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr = {base + 65536}};
    CUDA_MEMCPY3D_BATCH_OP copies[] = {
        {array, padded, {5, 6, 7}, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM},
        {padded, tight, {9, 10, 11}, CU_MEMCPY_SRC_ACCESS_ORDER_ANY}};
    const struct {
        const char *path;
        uint64_t values[2];
    } EXPECTED[] = {
        {"pCopy.srcXInBytes", {16, 0}},  {"pCopy.srcY", {3, 0}},
        {"pCopy.srcZ", {4, 0}},          {"pCopy.srcPitch", {0, 20}},
        {"pCopy.srcHeight", {0, 30}},    {"pCopy.dstDevice", {base + 64, base + 65536}},
        {"pCopy.dstPitch", {160, 9}},    {"pCopy.dstHeight", {30, 10}},
        {"pCopy.WidthInBytes", {40, 9}}, {"pCopy.Height", {6, 10}},
        {"pCopy.Depth", {7, 11}},        {"hStream", {DRIVERS(CUstream, 1), DRIVERS(CUstream, 1)}},
    };
    /* This empties the cache, which may hold a random shape for the array. */
    SUCCEEDS(cuCtxSetCacheConfig(CU_FUNC_CACHE_PREFER_NONE));
    record_next("cuMemcpy3DAsync", 2, CUDA_SUCCESS);
    SUCCEEDS(cuMemcpy3DBatchAsync(2, copies, 0, FIXTURE(CUstream, 1)));
    SAME(arrived(0, "pCopy.srcArray"), DRIVERS(CUarray, 1));
    SAME(arrived(1, "pCopy.srcDevice"), base + 64);
    for (size_t i = 0; i < COUNT_OF(EXPECTED); i++) {
        for (unsigned copy = 0; copy < 2; copy++)
            expect_same(__func__, __LINE__, EXPECTED[i].path, arrived(copy, EXPECTED[i].path),
                        EXPECTED[i].values[copy]);
    }
    size_t failed = 0;
    record_next("cuMemcpy3DAsync", 2, CUDA_SUCCESS);
    SUCCEEDS(FORM("cuMemcpy3DBatchAsync_ptsz", size_t, void *, size_t *, unsigned long long,
                  CUstream)(2, copies, &failed, 0, NULL));
    SAME(arrived(1, "pCopy.Depth"), 11);
    SAME(arrived(1, "hStream"), thread_stream_in(DRIVERS(CUcontext, 0)));
    SAME(failed, SIZE_MAX);
    record_next("cuMemcpy3DAsync", 1, CUDA_SUCCESS);
    SUCCEEDS(cuMemcpy3DWithAttributesAsync(copies + 1, 0, FIXTURE(CUstream, 1)));
    for (size_t i = 0; i < COUNT_OF(EXPECTED); i++)
        expect_same(__func__, __LINE__, EXPECTED[i].path, arrived(0, EXPECTED[i].path),
                    EXPECTED[i].values[1]);
    record_next("cuMemcpy3DAsync", 1, ERROR);
    SUCCEEDS(cuMemcpy3DBatchAsync(1, copies + 1, 0, FIXTURE(CUstream, 1)));
    SAME(record_finish(), ERROR);
}

/* The worker follows a discard with a prefetch to the host. */
void check_discards(void)
{
    CUdeviceptr address = tape->device_memory + 4096;
    size_t size = 8192;
    record_next("cuMemPrefetchBatchAsync", 1, CUDA_SUCCESS);
    SUCCEEDS(cuMemDiscardBatchAsync(&address, &size, 1, 0, FIXTURE(CUstream, 2)));
    SAME(arrived(0, "dptrs.0"), address);
    SAME(arrived(0, "sizes.0"), size);
    SAME(arrived(0, "prefetchLocs.0.type"), CU_MEM_LOCATION_TYPE_HOST);
    SAME(arrived(0, "hStream"), DRIVERS(CUstream, 2));
}

static bool is_open(int file)
{
    return fcntl(file, F_GETFD) >= 0;
}

static void refuse_external(const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *memory)
{
    CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC semaphore = {CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD,
                                                     .handle.fd = memory->handle.fd};
    CUexternalMemory none = NULL;
    puts("SKIPPED over tls: calls on external memory and semaphores, which only shm can import");
    RETURNS(cuImportExternalMemory(&none, memory), CUDA_ERROR_NOT_SUPPORTED);
    RETURNS(cuImportExternalSemaphore(&(CUexternalSemaphore){0}, &semaphore),
            CUDA_ERROR_NOT_SUPPORTED);
    SAME(is_open(memory->handle.fd), true);
    RETURNS(cuExternalMemoryGetMappedBuffer(&(CUdeviceptr){0}, none,
                                            &(CUDA_EXTERNAL_MEMORY_BUFFER_DESC){0}),
            CUDA_ERROR_INVALID_HANDLE);
    RETURNS(cuExternalMemoryGetMappedMipmappedArray(&(CUmipmappedArray){0}, none, NULL),
            CUDA_ERROR_INVALID_HANDLE);
    RETURNS(cuDestroyExternalMemory(none), CUDA_ERROR_INVALID_HANDLE);
    RETURNS(cuDestroyExternalSemaphore(NULL), CUDA_ERROR_INVALID_HANDLE);
}

/* The program gives its descriptor away, if the import succeeds. */
void check_external(void)
{
    CUDA_EXTERNAL_MEMORY_HANDLE_DESC memory = {CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD,
                                               .handle.fd = open_new_file()};
    CUexternalMemory imported;
    if (tape->is_over_tls) {
        refuse_external(&memory);
        return;
    }
    record_next("cuImportExternalMemory", 1, ERROR);
    RETURNS(cuImportExternalMemory(&imported, &memory), ERROR);
    SAME(is_open(memory.handle.fd), true);
    SUCCEEDS(cuImportExternalMemory(&imported, &memory));
    SAME(is_open(memory.handle.fd), false);
    drive("cuImportExternalMemory");
    drive("cuImportExternalSemaphore");
    drive("cuExternalMemoryGetMappedBuffer");
    drive("cuExternalMemoryGetMappedMipmappedArray");
    drive("cuDestroyExternalMemory");
    drive("cuDestroyExternalSemaphore");
}

/* This driver would accept any address. */
void check_decompression(void)
{
    CUdeviceptr memory;
    SUCCEEDS(cuMemAlloc(&memory, 64));
    char *own = (char *)memory, *beyond = own + 64;
    const CUmemDecompressParams good = {32, 28, (cuuint32_t *)(own + 60), .src = own,
                                        .dst = own + 32};
    CUmemDecompressParams batches[][2] = {{good, good}, {good, good}, {good, good}};
    SUCCEEDS(cuMemBatchDecompressAsync(batches[0], 2, 0, NULL, NULL));
    batches[0][1].src = beyond - 31;
    batches[1][1].dst = beyond - 27;
    batches[2][1].dstActBytes = (cuuint32_t *)(beyond - 2);
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        size_t culprit = 9;
        RETURNS(cuMemBatchDecompressAsync(batches[i], 2, 0, &culprit, NULL),
                CUDA_ERROR_INVALID_VALUE);
        SAME(culprit, 1);
    }
    SUCCEEDS(cuMemFree(memory));
}
