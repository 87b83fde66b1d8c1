/* Copies, prefetches and discards in batches. */
#include "tests/cuda/support/add.h"
#include "tests/cuda/support/buffers.h"

static void a_batch_copies_from_every_kind(void)
{
    struct buffer from[KINDS], to = buffer_create(DEVICE, 100 * KINDS, 99);
    CUdeviceptr targets[KINDS], sources[KINDS];
    size_t sizes[KINDS], first = 0;
    for (size_t kind = 0; kind < KINDS; kind++) {
        from[kind] = buffer_create(kind, 100, (uint32_t)kind);
        targets[kind] = (CUdeviceptr)to.bytes + 100 * kind;
        sources[kind] = (CUdeviceptr)from[kind].bytes + 1;
        sizes[kind] = 90 + kind;
        memcpy(to.model + 100 * kind, from[kind].model + 1, sizes[kind]);
    }
    CUmemcpyAttributes how = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(cuMemcpyBatchAsync(targets, sources, sizes, KINDS, &how, &first, 1, stream));
    gpu_stream_synchronize(stream);
    buffer_check_and_destroy(&to);
    for (size_t kind = 0; kind < KINDS; kind++)
        buffer_check_and_destroy(&from[kind]);
}

static void a_batch_can_promise_to_read_during_the_call(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (enum kind kind = PAGEABLE; kind < DEVICE; kind++) {
        struct buffer from = buffer_create(kind, 100, 1), to = buffer_create(DEVICE, 100, 2);
        CUdeviceptr target = (CUdeviceptr)to.bytes, source = (CUdeviceptr)from.bytes;
        CUmemcpyAttributes how = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_INVALID};
        size_t first = 0;
        FAILS(cuMemcpyBatchAsync(&target, &source, &to.size, 1, &how, &first, 1, stream),
              CUDA_ERROR_INVALID_VALUE);
        how.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL;
        CHECK(cuMemcpyBatchAsync(&target, &source, &to.size, 1, &how, &first, 1, stream));
        memcpy(to.model, from.model, to.size);
        memset(from.bytes, 0, from.size);
        memset(from.model, 0, from.size);
        gpu_stream_synchronize(stream);
        buffer_check_and_destroy(&to);
        buffer_check_and_destroy(&from);
    }
}

static CUmemcpy3DOperand rows_at(const struct buffer *buffer, size_t row, size_t height)
{
    return (CUmemcpy3DOperand){CU_MEMCPY_OPERAND_TYPE_POINTER,
                               .op.ptr = {.ptr = (CUdeviceptr)buffer->bytes, row, height}};
}

static CUDA_MEMCPY3D_BATCH_OP box(CUmemcpy3DOperand to, CUmemcpy3DOperand from, CUextent3D extent)
{
    return (CUDA_MEMCPY3D_BATCH_OP){from, to, extent, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, 0};
}

static void a_batch_of_boxes_moves_between_all_kinds(void)
{
    enum {
        PAIRS = KINDS * KINDS
    };
    struct buffer from[PAIRS], to[PAIRS];
    CUDA_MEMCPY3D_BATCH_OP boxes[PAIRS];
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (uint32_t i = 0; i < PAIRS; i++) {
        from[i] = buffer_create(i / KINDS, 30, i);
        to[i] = buffer_create(i % KINDS, 56, PAIRS + i);
        /* A length of 0 means that the rows and layers touch. */
        boxes[i] = box(rows_at(&to[i], 7, 4), rows_at(&from[i], 0, 0), (CUextent3D){5, 3, 2});
        model_copy(&(CUDA_MEMCPY3D){.srcPitch = 5,
                                    .srcHeight = 3,
                                    .dstPitch = 7,
                                    .dstHeight = 4,
                                    .WidthInBytes = 5,
                                    .Height = 3,
                                    .Depth = 2},
                   &to[i], &from[i]);
    }
    FAILS(cuMemcpy3DBatchAsync(PAIRS, boxes, 0, NULL), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuMemcpy3DBatchAsync(PAIRS, boxes, 0, stream));
    gpu_synchronize();
    for (size_t i = 0; i < PAIRS; i++) {
        buffer_check_and_destroy(&from[i]);
        buffer_check_and_destroy(&to[i]);
    }
}

static void a_box_with_an_array_counts_in_elements(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUmemcpy3DOperand texels = {CU_MEMCPY_OPERAND_TYPE_ARRAY, .op.array.offset = {3, 2, 1}};
    CUDA_ARRAY3D_DESCRIPTOR shape = {8, 6, 4, CU_AD_FORMAT_UNSIGNED_INT16, 2, 0};
    CHECK(cuArray3DCreate(&texels.op.array.array, &shape));
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct buffer from = buffer_create(kind, 200, kind), to = buffer_create(kind, 200, 9);
        CUDA_MEMCPY3D_BATCH_OP in = box(texels, rows_at(&from, 6, 4), (CUextent3D){5, 3, 2});
        CUDA_MEMCPY3D_BATCH_OP out = box(rows_at(&to, 7, 0), texels, in.extent);
        CHECK(cuMemcpy3DBatchAsync(1, &in, 0, stream));
        CHECK(cuMemcpy3DBatchAsync(1, &out, 0, stream));
        model_copy(&(CUDA_MEMCPY3D){.srcPitch = 24,
                                    .srcHeight = 4,
                                    .dstPitch = 28,
                                    .dstHeight = 3,
                                    .WidthInBytes = 20,
                                    .Height = 3,
                                    .Depth = 2},
                   &to, &from);
        in.extent.width++;
        FAILS(cuMemcpy3DBatchAsync(1, &in, 0, stream), CUDA_ERROR_INVALID_VALUE);
        gpu_synchronize();
        buffer_check_and_destroy(&from);
        buffer_check_and_destroy(&to);
    }
    CHECK(cuArrayDestroy(texels.op.array.array));
}

static int last_prefetched_to(CUdeviceptr range, size_t size)
{
    int place = 99;
    CHECK(cuMemRangeGetAttribute(&place, sizeof place,
                                 CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, range, size));
    return place;
}

/* False, saying so, if the call says that the device lacks what it needs. */
static bool is_supported(CUresult result)
{
    if (result != CUDA_SUCCESS &&
        !device_attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)) {
        puts("SKIPPED: the device lacks CONCURRENT_MANAGED_ACCESS");
        return false;
    }
    CHECK(result);
    return true;
}

static void managed_ranges_are_prefetched_and_discarded(void)
{
    CUdeviceptr ranges[3];
    size_t sizes[] = {1 << 16, 1 << 17, 1 << 16}, starts[] = {0, 2};
    CUmemLocation places[] = {{CU_MEM_LOCATION_TYPE_DEVICE, gpu.device},
                              {CU_MEM_LOCATION_TYPE_HOST, 0}};
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (unsigned i = 0; i < COUNT_OF(ranges); i++) {
        CHECK(cuMemAllocManaged(&ranges[i], sizes[i], CU_MEM_ATTACH_GLOBAL));
        *(unsigned *)ranges[i] = i;
    }
    if (!is_supported(cuMemPrefetchBatchAsync(ranges, sizes, 3, places, starts, 2, 0, stream)))
        return;
    launch_add((unsigned *)ranges[1], 10, stream);
    gpu_stream_synchronize(stream);
    for (unsigned i = 0; i < COUNT_OF(ranges); i++) {
        SAME(*(unsigned *)ranges[i], i == 1 ? 11 : i);
        SAME(last_prefetched_to(ranges[i], sizes[i]), i < 2 ? gpu.device : CU_DEVICE_CPU);
    }
    FAILS(cuMemPrefetchBatchAsync(ranges, sizes, 2, places, starts, 2, 0, stream),
          CUDA_ERROR_INVALID_VALUE);
    FAILS(cuMemDiscardBatchAsync(ranges, sizes, 1, 1, stream), CUDA_ERROR_INVALID_VALUE);

    CHECK(cuMemDiscardBatchAsync(ranges, sizes, 1, 0, stream));
    CHECK(cuMemPrefetchAsync(ranges[0], sizes[0], places[0], 0, stream));
    CHECK(
        cuMemDiscardAndPrefetchBatchAsync(ranges + 2, sizes + 2, 1, places, starts, 1, 0, stream));
    for (unsigned i = 0; i < COUNT_OF(ranges); i += 2)
        CHECK(cuMemsetD32Async(ranges[i], 20 + i, 1, stream));
    gpu_stream_synchronize(stream);
    SAME(last_prefetched_to(ranges[2], sizes[2]), gpu.device);
    for (unsigned i = 0; i < COUNT_OF(ranges); i++) {
        SAME(*(unsigned *)ranges[i], i == 1 ? 11 : 20 + i);
        gpu_free(ranges[i]);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(a_batch_copies_from_every_kind),
        CASE(a_batch_can_promise_to_read_during_the_call),
        CASE(a_batch_of_boxes_moves_between_all_kinds),
        CASE(a_box_with_an_array_counts_in_elements),
        CASE(managed_ranges_are_prefetched_and_discarded),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
