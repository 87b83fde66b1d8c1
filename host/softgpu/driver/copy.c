/* Linear copies and sets. When each returns follows "API synchronization behavior" in the driver's
 * manual. */
#include <string.h>

#include "host/softgpu/driver/pages.h"
#include "host/softgpu/driver/stream.h"

enum {
    STAGED_MAX = 64 * 1024 /* a larger upload from pageable memory waits for its stream */
};

/* What the function's name says about one end of a copy. */
enum side {
    HOST,
    DEVICE,
    EITHER,
};

struct end {
    uint64_t address;
    enum side side;
    struct soft_region *region; /* null for pageable memory */
};

struct copy {
    struct end to, from;
    size_t size;
};

struct fill {
    struct end to;
    uint32_t value, element;
    size_t width, height, pitch; /* in bytes, rows and bytes */
};

static bool is_device(const struct end *end)
{
    return end->region && !soft_is_host(end->region);
}

/* Sets the end's region, which the caller drops in any case. */
static bool resolve(struct end *end, size_t size, bool written)
{
    const struct soft_region *region = end->region = soft_region_find(end->address);
    if (!region)
        return end->address &&
               (end->side == HOST || (end->side == EITHER && soft_pages_exist(end->address, size)));
    if (written && region->read_only && soft_is_host(region))
        return false;
    return size <= region->size - (end->address - region->base) &&
           !(end->side == HOST && is_device(end));
}

static bool must_be_synchronous(const struct soft_stream *stream, const struct end *end)
{
    return stream->context->flags & CU_CTX_SYNC_MEMOPS || (end->region && end->region->sync_memops);
}

static void run_copy(const void *data, const void *staged, struct soft_runner *runner)
{
    (void)runner;
    const struct copy *copy = data;
    memmove(soft_pointer(copy->to.address), staged ? staged : soft_pointer(copy->from.address),
            copy->size);
}

static void finish_copy(const void *data)
{
    const struct copy *copy = data;
    soft_region_drop(copy->to.region);
    soft_region_drop(copy->from.region);
}

static CUresult submit_copy(struct copy copy, CUstream handle, bool async)
{
    struct soft_stream *stream;
    SOFT_TRY(soft_stream_find(handle, &stream));
    if (copy.size == 0)
        return CUDA_SUCCESS;
    if (!resolve(&copy.to, copy.size, true) || !resolve(&copy.from, copy.size, false)) {
        finish_copy(&copy);
        return CUDA_ERROR_INVALID_VALUE;
    }
    struct soft_work work = {
        .run = run_copy, .finish = finish_copy, .data = &copy, .data_size = sizeof copy};
    bool within_device = is_device(&copy.to) && is_device(&copy.from);
    bool within_host = !is_device(&copy.to) && !is_device(&copy.from);
    bool blocks =
        async ? within_host || !copy.to.region || (!copy.from.region && copy.size > STAGED_MAX)
              : !within_device || must_be_synchronous(stream, &copy.to) ||
                    must_be_synchronous(stream, &copy.from);
    if (blocks) {
        work.manner = SOFT_BLOCKING;
    } else if (!copy.from.region) {
        work.bytes = soft_pointer(copy.from.address);
        work.byte_count = copy.size;
    }
    return soft_submit(stream, &work, NULL);
}

static struct copy between(enum side to_side, uint64_t to, enum side from_side, uint64_t from,
                           size_t size)
{
    return (struct copy){{to, to_side, NULL}, {from, from_side, NULL}, size};
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_copy(between(EITHER, dst, EITHER, src, ByteCount), NULL, false);
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_copy(between(EITHER, dst, EITHER, src, ByteCount), hStream, true);
}

CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_copy(between(DEVICE, dstDevice, HOST, (uintptr_t)srcHost, ByteCount), NULL,
                       false);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_copy(between(DEVICE, dstDevice, HOST, (uintptr_t)srcHost, ByteCount), hStream,
                       true);
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_copy(between(HOST, (uintptr_t)dstHost, DEVICE, srcDevice, ByteCount), NULL,
                       false);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_copy(between(HOST, (uintptr_t)dstHost, DEVICE, srcDevice, ByteCount), hStream,
                       true);
}

CUresult cuMemcpyDtoD(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_copy(between(DEVICE, dstDevice, DEVICE, srcDevice, ByteCount), NULL, false);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_copy(between(DEVICE, dstDevice, DEVICE, srcDevice, ByteCount), hStream, true);
}

static CUresult find_peers(const CUcontext handles[2], struct soft_context *peers[2])
{
    for (int i = 0; i < 2; i++)
        SOFT_TRY(handles[i] ? soft_context_find(handles[i], &peers[i])
                            : CUDA_ERROR_INVALID_CONTEXT);
    return CUDA_SUCCESS;
}

/* It is ordered with the work of both contexts, which waiting for all of it ensures. */
CUresult cuMemcpyPeer(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice,
                      CUcontext srcContext, size_t ByteCount)
{
    SOFT_ENTER_CONTEXT(context);
    const CUcontext handles[] = {dstContext, srcContext};
    for (int i = 0; i < 2; i++) {
        struct soft_context *peers[2];
        SOFT_TRY(find_peers(handles, peers));
        SOFT_TRY(soft_stream_synchronize(peers[i]->legacy));
    }
    SOFT_TRY(submit_copy(between(DEVICE, dstDevice, DEVICE, srcDevice, ByteCount), NULL, false));
    SOFT_TRY(soft_context_find(NULL, &context));
    return soft_stream_synchronize(context->legacy);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice,
                           CUcontext srcContext, size_t ByteCount, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    struct soft_context *peers[2];
    SOFT_TRY(find_peers((CUcontext[]){dstContext, srcContext}, peers));
    return submit_copy(between(DEVICE, dstDevice, DEVICE, srcDevice, ByteCount), hStream, true);
}

static void run_fill(const void *data, const void *bytes, struct soft_runner *runner)
{
    (void)bytes, (void)runner;
    const struct fill *fill = data;
    for (size_t y = 0; y < fill->height; y++) {
        void *row = soft_pointer(fill->to.address + y * fill->pitch);
        if (fill->element == 1)
            memset(row, (int)fill->value, fill->width);
        else if (fill->element == 2)
            for (size_t x = 0; x < fill->width / 2; x++)
                ((uint16_t *)row)[x] = (uint16_t)fill->value;
        else
            for (size_t x = 0; x < fill->width / 4; x++)
                ((uint32_t *)row)[x] = fill->value;
    }
}

static void finish_fill(const void *data)
{
    soft_region_drop(((const struct fill *)data)->to.region);
}

/* `fill.width` comes in elements. */
static CUresult submit_fill(struct fill fill, CUstream handle, bool async)
{
    struct soft_stream *stream;
    SOFT_TRY(soft_stream_find(handle, &stream));
    if (fill.width == 0 || fill.height == 0)
        return CUDA_SUCCESS;
    size_t extent;
    SOFT_REQUIRE(!__builtin_mul_overflow(fill.width, fill.element, &fill.width) &&
                 !__builtin_mul_overflow(fill.pitch, fill.height - 1, &extent) &&
                 !__builtin_add_overflow(extent, fill.width, &extent));
    SOFT_REQUIRE(fill.to.address % fill.element == 0);
    SOFT_REQUIRE(fill.height == 1 || (fill.pitch >= fill.width && fill.pitch % fill.element == 0));
    if (!resolve(&fill.to, extent, true)) {
        finish_fill(&fill);
        return CUDA_ERROR_INVALID_VALUE;
    }
    bool blocks = !async && (!is_device(&fill.to) || must_be_synchronous(stream, &fill.to));
    struct soft_work work = {.run = run_fill,
                             .finish = finish_fill,
                             .data = &fill,
                             .data_size = sizeof fill,
                             .manner = blocks ? SOFT_BLOCKING : SOFT_QUEUED};
    return soft_submit(stream, &work, NULL);
}

static struct fill rows(uint64_t to, size_t pitch, uint32_t value, uint32_t element, size_t width,
                        size_t height)
{
    return (struct fill){{to, DEVICE, NULL}, value, element, width, height, pitch};
}

CUresult cuMemsetD8(CUdeviceptr dstDevice, unsigned char uc, size_t N)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_fill(rows(dstDevice, 0, uc, sizeof uc, N, 1), NULL, false);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_fill(rows(dstDevice, 0, uc, sizeof uc, N, 1), hStream, true);
}

CUresult cuMemsetD16(CUdeviceptr dstDevice, unsigned short us, size_t N)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_fill(rows(dstDevice, 0, us, sizeof us, N, 1), NULL, false);
}

CUresult cuMemsetD16Async(CUdeviceptr dstDevice, unsigned short us, size_t N, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_fill(rows(dstDevice, 0, us, sizeof us, N, 1), hStream, true);
}

CUresult cuMemsetD32(CUdeviceptr dstDevice, unsigned int ui, size_t N)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_fill(rows(dstDevice, 0, ui, sizeof ui, N, 1), NULL, false);
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned int ui, size_t N, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_fill(rows(dstDevice, 0, ui, sizeof ui, N, 1), hStream, true);
}

CUresult cuMemsetD2D8(CUdeviceptr dstDevice, size_t dstPitch, unsigned char uc, size_t Width,
                      size_t Height)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_fill(rows(dstDevice, dstPitch, uc, sizeof uc, Width, Height), NULL, false);
}

CUresult cuMemsetD2D8Async(CUdeviceptr dstDevice, size_t dstPitch, unsigned char uc, size_t Width,
                           size_t Height, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_fill(rows(dstDevice, dstPitch, uc, sizeof uc, Width, Height), hStream, true);
}

CUresult cuMemsetD2D16(CUdeviceptr dstDevice, size_t dstPitch, unsigned short us, size_t Width,
                       size_t Height)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_fill(rows(dstDevice, dstPitch, us, sizeof us, Width, Height), NULL, false);
}

CUresult cuMemsetD2D16Async(CUdeviceptr dstDevice, size_t dstPitch, unsigned short us, size_t Width,
                            size_t Height, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_fill(rows(dstDevice, dstPitch, us, sizeof us, Width, Height), hStream, true);
}

CUresult cuMemsetD2D32(CUdeviceptr dstDevice, size_t dstPitch, unsigned int ui, size_t Width,
                       size_t Height)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_fill(rows(dstDevice, dstPitch, ui, sizeof ui, Width, Height), NULL, false);
}

CUresult cuMemsetD2D32Async(CUdeviceptr dstDevice, size_t dstPitch, unsigned int ui, size_t Width,
                            size_t Height, CUstream hStream)
{
    SOFT_ENTER_CONTEXT(context);
    return submit_fill(rows(dstDevice, dstPitch, ui, sizeof ui, Width, Height), hStream, true);
}
