/* 2D, 3D and batched copies, and arrays. */
#include <string.h>

#include "tests/unit/softgpu/support.h"

TestSuite(shapes, .timeout = 120);

enum {
    SIDE = 8,
    BYTES = SIDE * SIDE * SIDE
};

static void scribble(uint8_t *bytes, uint64_t *seed)
{
    for (int i = 0; i < BYTES; i++)
        bytes[i] = (uint8_t)next_random(seed);
}

static CUDA_MEMCPY3D random_box(uint64_t *seed)
{
    size_t size[3], to[3], from[3];
    for (int axis = 0; axis < 3; axis++) {
        size[axis] = 1 + next_random(seed) % SIDE;
        to[axis] = next_random(seed) % (SIDE + 1 - size[axis]);
        from[axis] = next_random(seed) % (SIDE + 1 - size[axis]);
    }
    return (CUDA_MEMCPY3D){.srcXInBytes = from[0],
                           .srcY = from[1],
                           .srcZ = from[2],
                           .srcPitch = SIDE,
                           .srcHeight = SIDE,
                           .dstXInBytes = to[0],
                           .dstY = to[1],
                           .dstZ = to[2],
                           .dstPitch = SIDE,
                           .dstHeight = SIDE,
                           .WidthInBytes = size[0],
                           .Height = size[1],
                           .Depth = size[2]};
}

static void copy_box(const CUDA_MEMCPY3D *box, uint8_t *to, const uint8_t *from)
{
    for (size_t z = 0; z < box->Depth; z++)
        for (size_t y = 0; y < box->Height; y++)
            memcpy(to + ((box->dstZ + z) * SIDE + box->dstY + y) * SIDE + box->dstXInBytes,
                   from + ((box->srcZ + z) * SIDE + box->srcY + y) * SIDE + box->srcXInBytes,
                   box->WidthInBytes);
}

TEST_EVERY_MODE(shapes, random_boxes_change_only_their_own_bytes)
{
    uint64_t seed = 7;
    uint8_t source[BYTES], expected[2][BYTES], seen[BYTES];
    CUdeviceptr memory = device_memory(BYTES);
    CUarray array;
    OK(cuArray3DCreate(
        &array, &(CUDA_ARRAY3D_DESCRIPTOR){SIDE, SIDE, SIDE, CU_AD_FORMAT_UNSIGNED_INT8, 1, 0}));
    memset(expected, 0xa5, sizeof expected);
    for (int round = 0; round < 200; round++) {
        CUDA_MEMCPY3D up = random_box(&seed), across = random_box(&seed);
        scribble(source, &seed);
        up.srcMemoryType = CU_MEMORYTYPE_HOST;
        up.srcHost = source;
        up.dstMemoryType = across.srcMemoryType = CU_MEMORYTYPE_ARRAY;
        up.dstArray = across.srcArray = array;
        across.dstMemoryType = CU_MEMORYTYPE_DEVICE;
        across.dstDevice = memory;
        OK(cuMemcpy3DAsync(&up, NULL));
        OK(cuMemcpy3D(&across));
        copy_box(&up, expected[0], source);
        copy_box(&across, expected[1], expected[0]);
    }
    OK(cuMemcpyDtoH(seen, memory, BYTES));
    cr_expect_arr_eq(seen, expected[1], BYTES);
    OK(cuArrayDestroy(array));
    GIVES(cuArrayDestroy(array), CUDA_ERROR_INVALID_HANDLE);
}

Test(shapes, a_copy_one_past_an_edge_is_refused)
{
    char text[] = "abcdefghijkl", seen[9] = "";
    CUarray array;
    start("async");
    CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                          .srcHost = text,
                          .srcPitch = 4,
                          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                          .dstDevice = device_memory(8),
                          .dstPitch = 3,
                          .WidthInBytes = 2,
                          .Height = 3};
    OK(cuMemsetD8(copy.dstDevice, '.', 8));
    OK(cuMemcpy2D(&copy));
    OK(cuMemcpyDtoH(seen, copy.dstDevice, 8));
    cr_expect_str_eq(seen, "ab.ef.ij");
    copy.dstXInBytes = 1;
    INVALID(cuMemcpy2D(&copy));
    copy.dstXInBytes = 0;
    copy.srcXInBytes = 3;
    INVALID(cuMemcpy2DUnaligned(&copy));
    OK(cuArrayCreate(&array, &(CUDA_ARRAY_DESCRIPTOR){4, 0, CU_AD_FORMAT_HALF, 1}));
    OK(cuMemcpyDtoA(array, 0, copy.dstDevice, 8));
    OK(cuMemcpyHtoA(array, 6, "XY", 2));
    OK(cuMemcpyAtoH(seen, array, 0, 8));
    cr_expect_str_eq(seen, "ab.ef.XY");
    INVALID(cuMemcpyHtoA(array, 6, text, 4));
    INVALID(cuMemcpyHtoA(array, 1, text, 2));
    INVALID(cuArrayCreate(&array, &(CUDA_ARRAY_DESCRIPTOR){131073, 0, CU_AD_FORMAT_HALF, 1}));
}

TEST_EVERY_MODE(shapes, a_batch_is_done_whole_or_not_at_all)
{
    CUstream stream = new_stream(0);
    CUdeviceptr memory = device_memory(8);
    char *seen = pinned(9), *ephemeral = memcpy(pinned(4), "wxyz", 4);
    CUdeviceptr to[] = {memory, memory + 4}, from[] = {(uintptr_t) "abcd", (uintptr_t)ephemeral};
    size_t sizes[] = {4, 4}, starts[] = {0, 1};
    CUmemcpyAttributes attributes[] = {
        {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_ANY},
        {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL}};
    INVALID(cuMemcpyBatchAsync(to, from, sizes, 2, attributes, starts, 2, NULL));
    OK(cuMemcpyBatchAsync(to, from, sizes, 2, attributes, starts, 2, stream));
    memset(ephemeral, 0, 4);
    from[0] = (uintptr_t) "????";
    sizes[1] = 5;
    INVALID(cuMemcpyBatchAsync(to, from, sizes, 2, attributes, starts, 2, stream));
    CUDA_MEMCPY3D_BATCH_OP operation = {
        .src = {CU_MEMCPY_OPERAND_TYPE_POINTER, {.ptr = {.ptr = memory, .rowLength = 4}}},
        .dst = {CU_MEMCPY_OPERAND_TYPE_POINTER, {.ptr = {.ptr = (uintptr_t)seen}}},
        .extent = {3, 2, 1},
        .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    OK(cuMemcpy3DBatchAsync(1, &operation, 0, stream));
    OK(cuStreamSynchronize(stream));
    cr_expect_str_eq(seen, "abcwxy");
}

Test(shapes, a_peer_copy_needs_both_contexts)
{
    CUcontext first = start("lazy"), second;
    CUdeviceptr from = device_memory(4);
    OK(cuMemsetD32(from, 77, 1));
    OK(cuCtxCreate(&second, NULL, 0, 0));
    CUDA_MEMCPY3D_PEER copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                               .srcDevice = from,
                               .srcContext = first,
                               .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                               .dstDevice = device_memory(4),
                               .WidthInBytes = 4,
                               .Height = 1,
                               .Depth = 1};
    GIVES(cuMemcpy3DPeer(&copy), CUDA_ERROR_INVALID_CONTEXT);
    copy.dstContext = second;
    OK(cuMemcpy3DPeer(&copy));
    cr_expect_eq(word_at(copy.dstDevice), 77);
    OK(cuMemsetD32(from, 78, 1));
    OK(cuMemcpy3DPeerAsync(&copy, NULL));
    cr_expect_eq(word_at(copy.dstDevice), 78);
}

TEST_EVERY_MODE(shapes, bytes_pass_through_every_kind_of_array_copy)
{
    CUDA_ARRAY_DESCRIPTOR flat;
    CUDA_ARRAY3D_DESCRIPTOR shape;
    CUarray arrays[2];
    CUdeviceptr memory = device_memory(4);
    char *seen = pinned(5);
    for (int i = 0; i < 2; i++)
        OK(cuArrayCreate(&arrays[i], &(CUDA_ARRAY_DESCRIPTOR){6, 0, CU_AD_FORMAT_SIGNED_INT8, 1}));
    OK(cuArrayGetDescriptor(&flat, arrays[0]));
    OK(cuArray3DGetDescriptor(&shape, arrays[1]));
    cr_expect(flat.Width == 6 && !flat.Height && shape.Format == flat.Format && !shape.Depth);
    OK(cuMemcpyHtoAAsync(arrays[0], 1, "abcd", 4, NULL));
    OK(cuMemcpyAtoA(arrays[1], 2, arrays[0], 1, 4));
    OK(cuMemcpyAtoD(memory, arrays[1], 2, 4));
    OK(cuMemcpy2DAsync(&(CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                                        .srcDevice = memory,
                                        .dstMemoryType = CU_MEMORYTYPE_ARRAY,
                                        .dstArray = arrays[0],
                                        .WidthInBytes = 4,
                                        .Height = 1},
                       NULL));
    OK(cuMemcpyAtoHAsync(seen, arrays[0], 1, 4, NULL));
    OK(cuStreamSynchronize(NULL));
    cr_expect_str_eq(seen, "bcdd");
}
