/* Batched copies. All of a batch is checked before any of it is submitted. */
#include <stdlib.h>

#include "host/softgpu/driver/array.h"
#include "host/softgpu/driver/copy.h"

struct item {
    CUDA_MEMCPY3D copy;
    CUmemcpySrcAccessOrder order;
    unsigned flags;
};

bool soft_runs_are_valid(const size_t *starts, size_t run_count, size_t count)
{
    if (!starts || !run_count || run_count > count || starts[0] != 0)
        return false;
    for (size_t i = 1; i < run_count; i++)
        if (starts[i] <= starts[i - 1] || starts[i] >= count)
            return false;
    return true;
}

static CUresult submit(const struct item *items, size_t count, CUstream handle)
{
    struct soft_residence ends[2];
    for (const struct item *item = items; item < items + count; item++) {
        SOFT_REQUIRE(item->order >= CU_MEMCPY_SRC_ACCESS_ORDER_STREAM &&
                     item->order <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY &&
                     item->flags <= CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE);
        SOFT_TRY(soft_copy_check(&item->copy, ends));
    }
    for (const struct item *item = items; item < items + count; item++) {
        struct soft_stream *stream;
        SOFT_TRY(soft_stream_find(handle, &stream));
        SOFT_TRY(soft_copy_check(&item->copy, ends));
        SOFT_TRY(soft_copy_submit(stream, &item->copy, SOFT_ASYNCHRONOUS));
        /* Pageable memory has been read by now in any case. */
        if (item->order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL && ends[1].type) {
            SOFT_TRY(soft_stream_find(handle, &stream));
            SOFT_TRY(soft_stream_synchronize(stream));
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuMemcpyBatchAsync(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
                            CUmemcpyAttributes *attrs, size_t *attrsIdxs, size_t numAttrs,
                            CUstream hStream)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(stream != stream->context->legacy && dsts && srcs && sizes && attrs &&
                 soft_runs_are_valid(attrsIdxs, numAttrs, count));
    struct item *items = calloc(count, sizeof *items);
    if (!items)
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0, run = 0; i < count; i++) {
        run += run + 1 < numAttrs && attrsIdxs[run + 1] == i;
        items[i] = (struct item){soft_linear_copy(CU_MEMORYTYPE_UNIFIED, dsts[i],
                                                  CU_MEMORYTYPE_UNIFIED, srcs[i], sizes[i]),
                                 attrs[run].srcAccessOrder, attrs[run].flags};
    }
    CUresult result = submit(items, count, hStream);
    free(items);
    return result;
}

CUresult cuMemcpyWithAttributesAsync(CUdeviceptr dst, CUdeviceptr src, size_t size,
                                     CUmemcpyAttributes *attr, CUstream hStream)
{
    SOFT_ENTER();
    SOFT_REQUIRE(attr);
    struct item item = {
        soft_linear_copy(CU_MEMORYTYPE_UNIFIED, dst, CU_MEMORYTYPE_UNIFIED, src, size),
        attr->srcAccessOrder, attr->flags};
    return submit(&item, 1, hStream);
}

/* `*element` is 0 until an array has decided it. */
static CUresult find_element(const CUmemcpy3DOperand *operand, size_t *element)
{
    struct soft_array *array;
    if (operand->type == CU_MEMCPY_OPERAND_TYPE_POINTER)
        return CUDA_SUCCESS;
    SOFT_REQUIRE(operand->type == CU_MEMCPY_OPERAND_TYPE_ARRAY);
    SOFT_TRY(soft_array_find(operand->op.array.array, &array));
    SOFT_REQUIRE(!*element || *element == array->element);
    *element = array->element;
    return CUDA_SUCCESS;
}

/* Describes the operand as the copy's source. */
static CUresult describe(const CUmemcpy3DOperand *operand, CUextent3D extent, size_t element,
                         CUDA_MEMCPY3D *copy)
{
    *copy = (CUDA_MEMCPY3D){.Height = extent.height, .Depth = extent.depth};
    SOFT_REQUIRE(!__builtin_mul_overflow(extent.width, element, &copy->WidthInBytes));
    if (operand->type == CU_MEMCPY_OPERAND_TYPE_ARRAY) {
        copy->srcMemoryType = CU_MEMORYTYPE_ARRAY;
        copy->srcArray = operand->op.array.array;
        copy->srcY = operand->op.array.offset.y;
        copy->srcZ = operand->op.array.offset.z;
        SOFT_REQUIRE(
            !__builtin_mul_overflow(operand->op.array.offset.x, element, &copy->srcXInBytes));
        return CUDA_SUCCESS;
    }
    size_t row = operand->op.ptr.rowLength ? operand->op.ptr.rowLength : extent.width;
    copy->srcMemoryType = CU_MEMORYTYPE_UNIFIED;
    copy->srcDevice = operand->op.ptr.ptr;
    copy->srcHeight = operand->op.ptr.layerHeight ? operand->op.ptr.layerHeight : extent.height;
    SOFT_REQUIRE(row >= extent.width && copy->srcHeight >= extent.height &&
                 !__builtin_mul_overflow(row, element, &copy->srcPitch));
    return CUDA_SUCCESS;
}

static CUresult translate(const CUDA_MEMCPY3D_BATCH_OP *operation, struct item *item)
{
    size_t element = 0;
    CUDA_MEMCPY3D to, *copy = &item->copy;
    SOFT_TRY(find_element(&operation->src, &element));
    SOFT_TRY(find_element(&operation->dst, &element));
    SOFT_TRY(describe(&operation->src, operation->extent, element ? element : 1, copy));
    SOFT_TRY(describe(&operation->dst, operation->extent, element ? element : 1, &to));
    copy->dstMemoryType = to.srcMemoryType;
    copy->dstDevice = to.srcDevice;
    copy->dstArray = to.srcArray;
    copy->dstXInBytes = to.srcXInBytes;
    copy->dstY = to.srcY;
    copy->dstZ = to.srcZ;
    copy->dstPitch = to.srcPitch;
    copy->dstHeight = to.srcHeight;
    item->order = operation->srcAccessOrder;
    item->flags = operation->flags;
    return CUDA_SUCCESS;
}

CUresult cuMemcpy3DBatchAsync(size_t numOps, CUDA_MEMCPY3D_BATCH_OP *opList,
                              unsigned long long flags, CUstream hStream)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(stream != stream->context->legacy && numOps && opList && flags == 0);
    struct item *items = calloc(numOps, sizeof *items);
    CUresult result = items ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < numOps && result == CUDA_SUCCESS; i++)
        result = translate(&opList[i], &items[i]);
    if (result == CUDA_SUCCESS)
        result = submit(items, numOps, hStream);
    free(items);
    return result;
}

CUresult cuMemcpy3DWithAttributesAsync(CUDA_MEMCPY3D_BATCH_OP *op, unsigned long long flags,
                                       CUstream hStream)
{
    SOFT_ENTER();
    SOFT_REQUIRE(op && flags == 0);
    struct item item;
    SOFT_TRY(translate(op, &item));
    return submit(&item, 1, hStream);
}
