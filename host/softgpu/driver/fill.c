/* Sets of 8, 16 and 32 bits, in one and two dimensions. */
#include <string.h>

#include "host/softgpu/driver/copy.h"
#include "host/softgpu/driver/pages.h"
#include "host/softgpu/graph/capture.h"

struct fill {
    struct soft_end to;
    uint32_t value, element;
    size_t width, height; /* in bytes and rows */
};

static void run_fill(const void *data, const void *bytes, struct soft_runner *runner)
{
    (void)bytes, (void)runner;
    const struct fill *fill = data;
    const struct soft_region *region = fill->to.region;
    if (!fill->value && fill->height == 1 &&
        (region->kind == SOFT_ALLOCATED || region->kind == SOFT_MAPPED ||
         (region->kind == SOFT_POOLED && !region->is_imported))) {
        soft_pages_clear(fill->to.address, fill->width,
                         region->exported || region->kind == SOFT_MAPPED);
        return;
    }
    soft_residency_enter(region->residency);
    soft_ignore_races(region, true);
    for (size_t y = 0; y < fill->height; y++) {
        void *row = soft_pointer(fill->to.address + y * fill->to.pitch);
        if (fill->element == 1)
            memset(row, (int)fill->value, fill->width);
        else if (fill->element == 2)
            for (size_t x = 0; x < fill->width / 2; x++)
                ((uint16_t *)row)[x] = (uint16_t)fill->value;
        else
            for (size_t x = 0; x < fill->width / 4; x++)
                ((uint32_t *)row)[x] = fill->value;
    }
    soft_ignore_races(region, false);
    soft_residency_leave(region->residency, true);
}

static void finish_fill(const void *data)
{
    soft_region_drop(((const struct fill *)data)->to.region);
}

/* On success the fill holds its region. */
static CUresult prepare(const CUDA_MEMSET_NODE_PARAMS_v2 *given, struct fill *fill)
{
    uint32_t element = given->elementSize;
    *fill = (struct fill){
        {.address = given->dst, .pitch = given->pitch}, given->value, element, 0, given->height};
    size_t extent;
    SOFT_REQUIRE(given->width && given->height && (element == 1 || element == 2 || element == 4));
    SOFT_REQUIRE(!__builtin_mul_overflow(given->width, element, &fill->width) &&
                 !__builtin_mul_overflow(given->pitch, fill->height - 1, &extent) &&
                 !__builtin_add_overflow(extent, fill->width, &extent));
    SOFT_REQUIRE(given->dst % element == 0);
    SOFT_REQUIRE(fill->height == 1 || (given->pitch >= fill->width && given->pitch % element == 0));
    if (soft_end_resolve(&fill->to, CU_MEMORYTYPE_DEVICE, extent, true))
        return CUDA_SUCCESS;
    finish_fill(fill);
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult soft_fill_check(const CUDA_MEMSET_NODE_PARAMS_v2 *fill, struct soft_residence *residence)
{
    struct fill prepared;
    SOFT_TRY(prepare(fill, &prepared));
    *residence = soft_end_residence(&prepared.to);
    finish_fill(&prepared);
    return CUDA_SUCCESS;
}

CUresult soft_fill_submit(struct soft_stream *stream, const CUDA_MEMSET_NODE_PARAMS_v2 *fill,
                          enum soft_timing timing)
{
    struct fill prepared;
    SOFT_TRY(prepare(fill, &prepared));
    bool blocks = timing == SOFT_SYNCHRONOUS && soft_end_is_synchronous(&prepared.to, stream);
    struct soft_work work = {.run = run_fill,
                             .finish = finish_fill,
                             .data = &prepared,
                             .data_size = sizeof prepared,
                             .manner = blocks ? SOFT_BLOCKING : SOFT_QUEUED};
    return soft_submit(stream, &work, NULL);
}

static CUresult add_fill(CUDA_MEMSET_NODE_PARAMS_v2 fill, CUstream handle, enum soft_timing timing)
{
    struct soft_stream *stream;
    SOFT_TRY(soft_stream_find(handle, &stream));
    if (fill.width == 0 || fill.height == 0)
        return CUDA_SUCCESS;
    fill.ctx = stream->context->owner.handle;
    if (stream->capture)
        return soft_capture_add(
            stream, &(CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_MEMSET, .memset = fill}, NULL);
    return soft_fill_submit(stream, &fill, timing);
}

static CUDA_MEMSET_NODE_PARAMS_v2 rows(uint64_t to, size_t pitch, uint32_t value, uint32_t element,
                                       size_t width, size_t height)
{
    return (CUDA_MEMSET_NODE_PARAMS_v2){to, pitch, value, element, width, height, NULL};
}

CUresult cuMemsetD8(CUdeviceptr dstDevice, unsigned char uc, size_t N)
{
    SOFT_ENTER_CONTEXT(context);
    return add_fill(rows(dstDevice, 0, uc, sizeof uc, N, 1), NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return add_fill(rows(dstDevice, 0, uc, sizeof uc, N, 1), hStream, SOFT_ASYNCHRONOUS);
}

CUresult cuMemsetD16(CUdeviceptr dstDevice, unsigned short us, size_t N)
{
    SOFT_ENTER_CONTEXT(context);
    return add_fill(rows(dstDevice, 0, us, sizeof us, N, 1), NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemsetD16Async(CUdeviceptr dstDevice, unsigned short us, size_t N, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return add_fill(rows(dstDevice, 0, us, sizeof us, N, 1), hStream, SOFT_ASYNCHRONOUS);
}

CUresult cuMemsetD32(CUdeviceptr dstDevice, unsigned int ui, size_t N)
{
    SOFT_ENTER_CONTEXT(context);
    return add_fill(rows(dstDevice, 0, ui, sizeof ui, N, 1), NULL, SOFT_SYNCHRONOUS);
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned int ui, size_t N, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return add_fill(rows(dstDevice, 0, ui, sizeof ui, N, 1), hStream, SOFT_ASYNCHRONOUS);
}

CUresult cuMemsetD2D8(CUdeviceptr dstDevice, size_t dstPitch, unsigned char uc, size_t Width,
                      size_t Height)
{
    SOFT_ENTER_CONTEXT(context);
    return add_fill(rows(dstDevice, dstPitch, uc, sizeof uc, Width, Height), NULL,
                    SOFT_SYNCHRONOUS);
}

CUresult cuMemsetD2D8Async(CUdeviceptr dstDevice, size_t dstPitch, unsigned char uc, size_t Width,
                           size_t Height, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return add_fill(rows(dstDevice, dstPitch, uc, sizeof uc, Width, Height), hStream,
                    SOFT_ASYNCHRONOUS);
}

CUresult cuMemsetD2D16(CUdeviceptr dstDevice, size_t dstPitch, unsigned short us, size_t Width,
                       size_t Height)
{
    SOFT_ENTER_CONTEXT(context);
    return add_fill(rows(dstDevice, dstPitch, us, sizeof us, Width, Height), NULL,
                    SOFT_SYNCHRONOUS);
}

CUresult cuMemsetD2D16Async(CUdeviceptr dstDevice, size_t dstPitch, unsigned short us, size_t Width,
                            size_t Height, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return add_fill(rows(dstDevice, dstPitch, us, sizeof us, Width, Height), hStream,
                    SOFT_ASYNCHRONOUS);
}

CUresult cuMemsetD2D32(CUdeviceptr dstDevice, size_t dstPitch, unsigned int ui, size_t Width,
                       size_t Height)
{
    SOFT_ENTER_CONTEXT(context);
    return add_fill(rows(dstDevice, dstPitch, ui, sizeof ui, Width, Height), NULL,
                    SOFT_SYNCHRONOUS);
}

CUresult cuMemsetD2D32Async(CUdeviceptr dstDevice, size_t dstPitch, unsigned int ui, size_t Width,
                            size_t Height, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return add_fill(rows(dstDevice, dstPitch, ui, sizeof ui, Width, Height), hStream,
                    SOFT_ASYNCHRONOUS);
}
