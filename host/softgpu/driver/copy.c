#include "host/softgpu/driver/copy.h"

#include <string.h>

#include "host/softgpu/driver/array.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/output.h"
#include "host/softgpu/driver/pages.h"
#include "host/softgpu/driver/virtual.h"
#include "host/softgpu/graph/capture.h"

enum {
    STAGED_MAX = 64 * 1024 /* a larger upload from pageable memory waits for its stream */
};

/* One end, as the program gives it. */
struct operand {
    CUmemorytype type;
    const void *host;
    CUdeviceptr device;
    CUarray array;
    size_t x, y, z, pitch, height;
};

struct copy {
    struct soft_end to, from;
    size_t width, height, depth;
    size_t from_extent;
};

bool soft_end_resolve(struct soft_end *end, CUmemorytype type, size_t extent, bool written)
{
    const struct soft_region *region = end->region = soft_region_find(end->address);
    if (!region)
        return end->address && !soft_is_reserved(end->address) && end->address + extent >= extent &&
               (type == CU_MEMORYTYPE_HOST ||
                (type == CU_MEMORYTYPE_UNIFIED && soft_pages_exist(end->address, extent)));
    if (type == CU_MEMORYTYPE_HOST && soft_end_is_device(end) && region->kind != SOFT_MANAGED)
        return false;
    return (type == CU_MEMORYTYPE_ARRAY) == (region->kind == SOFT_TEXELS) &&
           soft_region_allows(region, end->address, extent, written);
}

struct soft_residence soft_end_residence(const struct soft_end *end)
{
    const struct soft_region *region = end->region;
    if (!region)
        return (struct soft_residence){0};
    CUmemorytype type = soft_is_host(region)          ? CU_MEMORYTYPE_HOST
                        : region->kind == SOFT_TEXELS ? CU_MEMORYTYPE_ARRAY
                                                      : CU_MEMORYTYPE_DEVICE;
    return (struct soft_residence){region->owner.id, region->owner.device, type};
}

bool soft_end_is_synchronous(const struct soft_end *end, const struct soft_stream *stream)
{
    return !soft_end_is_device(end) || end->region->kind == SOFT_MANAGED ||
           end->region->sync_memops || stream->context->flags & CU_CTX_SYNC_MEMOPS;
}

static bool fits(size_t start, size_t count, size_t room)
{
    return start <= room && count <= room - start;
}

/* False if the sum overflows. */
static bool offset_of(const struct soft_end *end, size_t x, size_t y, size_t z, size_t *offset)
{
    return !__builtin_mul_overflow(y, end->pitch, &y) &&
           !__builtin_mul_overflow(z, end->slice, &z) && !__builtin_add_overflow(x, y, offset) &&
           !__builtin_add_overflow(*offset, z, offset);
}

static CUresult place_in_array(const struct operand *operand, const struct copy *copy,
                               struct soft_end *end)
{
    struct soft_array *array;
    SOFT_TRY(soft_array_find(operand->array, &array));
    *end = (struct soft_end){array->base, array->pitch, array->pitch * array->rows, NULL};
    SOFT_REQUIRE(operand->x % array->element == 0 && copy->width % array->element == 0);
    SOFT_REQUIRE(fits(operand->x, copy->width, array->pitch) &&
                 fits(operand->y, copy->height, array->rows) &&
                 fits(operand->z, copy->depth, array->slices));
    return CUDA_SUCCESS;
}

/* A pitch matters only with several rows, and a height only with several slices. */
static CUresult place_in_memory(const struct operand *operand, const struct copy *copy,
                                struct soft_end *end)
{
    SOFT_REQUIRE(operand->type >= CU_MEMORYTYPE_HOST && operand->type <= CU_MEMORYTYPE_UNIFIED);
    end->address = operand->type == CU_MEMORYTYPE_HOST ? (uintptr_t)operand->host : operand->device;
    end->pitch = operand->pitch;
    SOFT_REQUIRE(!__builtin_mul_overflow(operand->pitch, operand->height, &end->slice));
    if (copy->height > 1 || copy->depth > 1)
        SOFT_REQUIRE(operand->pitch <= SOFT_PITCH_MAX &&
                     fits(operand->x, copy->width, operand->pitch));
    SOFT_REQUIRE(copy->depth == 1 || fits(operand->y, copy->height, operand->height));
    return CUDA_SUCCESS;
}

static CUresult place(const struct operand *operand, struct copy *copy, struct soft_end *end)
{
    SOFT_TRY((operand->type == CU_MEMORYTYPE_ARRAY ? place_in_array : place_in_memory)(operand,
                                                                                       copy, end));
    size_t start, extent;
    SOFT_REQUIRE(end->address && offset_of(end, operand->x, operand->y, operand->z, &start) &&
                 offset_of(end, copy->width, copy->height - 1, copy->depth - 1, &extent) &&
                 !__builtin_add_overflow(end->address, start, &end->address));
    SOFT_REQUIRE(soft_end_resolve(end, operand->type, extent, end == &copy->to));
    if (end == &copy->from)
        copy->from_extent = extent;
    return CUDA_SUCCESS;
}

static void run_copy(const void *data, const void *staged, struct soft_runner *runner)
{
    (void)runner;
    const struct copy *copy = data;
    uint8_t *to = soft_pointer(copy->to.address);
    const uint8_t *from = staged ? staged : soft_pointer(copy->from.address);
    struct soft_residency *written = copy->to.region ? copy->to.region->residency : NULL,
                          *read = copy->from.region ? copy->from.region->residency : NULL;
    soft_residency_enter(written);
    soft_residency_enter(read);
    soft_ignore_races(copy->to.region, true);
    soft_ignore_races(copy->from.region, true);
    for (size_t z = 0; z < copy->depth; z++)
        for (size_t y = 0; y < copy->height; y++)
            memmove(to + z * copy->to.slice + y * copy->to.pitch,
                    from + z * copy->from.slice + y * copy->from.pitch, copy->width);
    soft_ignore_races(copy->from.region, false);
    soft_ignore_races(copy->to.region, false);
    soft_residency_leave(read, false);
    soft_residency_leave(written, false);
}

static void finish_copy(const void *data)
{
    const struct copy *copy = data;
    soft_region_drop(copy->to.region);
    soft_region_drop(copy->from.region);
}

static bool is_empty(const CUDA_MEMCPY3D *copy)
{
    return !copy->WidthInBytes || !copy->Height || !copy->Depth;
}

/* On success the copy holds its regions. */
static CUresult prepare(const CUDA_MEMCPY3D *given, struct copy *copy)
{
    struct operand to = {given->dstMemoryType, given->dstHost,     given->dstDevice,
                         given->dstArray,      given->dstXInBytes, given->dstY,
                         given->dstZ,          given->dstPitch,    given->dstHeight};
    struct operand from = {given->srcMemoryType, given->srcHost,     given->srcDevice,
                           given->srcArray,      given->srcXInBytes, given->srcY,
                           given->srcZ,          given->srcPitch,    given->srcHeight};
    *copy =
        (struct copy){.width = given->WidthInBytes, .height = given->Height, .depth = given->Depth};
    SOFT_REQUIRE(!is_empty(given) && !given->srcLOD && !given->dstLOD && !given->reserved0 &&
                 !given->reserved1);
    CUresult result = place(&to, copy, &copy->to);
    if (result == CUDA_SUCCESS)
        result = place(&from, copy, &copy->from);
    if (result != CUDA_SUCCESS)
        finish_copy(copy);
    return result;
}

CUresult soft_copy_check(const CUDA_MEMCPY3D *copy, struct soft_residence residences[2])
{
    struct copy prepared;
    SOFT_TRY(prepare(copy, &prepared));
    residences[0] = soft_end_residence(&prepared.to);
    residences[1] = soft_end_residence(&prepared.from);
    finish_copy(&prepared);
    return CUDA_SUCCESS;
}

static bool blocks(const struct copy *copy, const struct soft_stream *stream,
                   enum soft_timing timing)
{
    if (timing == SOFT_SYNCHRONOUS)
        return soft_end_is_synchronous(&copy->to, stream) ||
               soft_end_is_synchronous(&copy->from, stream);
    bool within_host = !soft_end_is_device(&copy->to) && !soft_end_is_device(&copy->from);
    return timing == SOFT_ASYNCHRONOUS && (within_host || !copy->to.region ||
                                           (!copy->from.region && copy->from_extent > STAGED_MAX));
}

CUresult soft_copy_submit(struct soft_stream *stream, const CUDA_MEMCPY3D *copy,
                          enum soft_timing timing)
{
    struct copy prepared;
    SOFT_TRY(prepare(copy, &prepared));
    struct soft_work work = {
        .run = run_copy, .finish = finish_copy, .data = &prepared, .data_size = sizeof prepared};
    if (blocks(&prepared, stream, timing)) {
        work.manner = SOFT_BLOCKING;
        soft_output_flush_on_leave();
    } else if (!prepared.from.region && timing != SOFT_REPLAYED) {
        work.bytes = soft_pointer(prepared.from.address);
        work.byte_count = prepared.from_extent;
    }
    return soft_submit(stream, &work, NULL);
}

CUresult soft_copy(const CUDA_MEMCPY3D *copy, CUstream stream, enum soft_timing timing)
{
    struct soft_stream *found;
    SOFT_TRY(soft_stream_find(stream, &found));
    SOFT_REQUIRE(copy);
    if (is_empty(copy))
        return CUDA_SUCCESS;
    if (found->capture)
        return soft_capture_add(
            found,
            &(CUgraphNodeParams){
                .type = CU_GRAPH_NODE_TYPE_MEMCPY,
                .memcpy = {.copyCtx = found->context->owner.handle, .copyParams = *copy}},
            NULL);
    return soft_copy_submit(found, copy, timing);
}

static CUresult synchronize_legacy(CUcontext handle)
{
    struct soft_context *context;
    SOFT_TRY(soft_context_find(handle, &context));
    return soft_stream_synchronize(context->legacy);
}

CUresult soft_copy_peer(const CUDA_MEMCPY3D *copy, CUcontext to, CUcontext from, CUstream stream,
                        enum soft_timing timing)
{
    struct soft_context *peer;
    if (!to || !from)
        return CUDA_ERROR_INVALID_CONTEXT;
    SOFT_TRY(soft_context_find(to, &peer));
    SOFT_TRY(soft_context_find(from, &peer));
    if (timing != SOFT_SYNCHRONOUS)
        return soft_copy(copy, stream, timing);
    SOFT_TRY(synchronize_legacy(to));
    SOFT_TRY(synchronize_legacy(from));
    SOFT_TRY(soft_copy(copy, stream, timing));
    return synchronize_legacy(NULL);
}

CUDA_MEMCPY3D soft_linear_copy(CUmemorytype to_type, uint64_t to, CUmemorytype from_type,
                               uint64_t from, size_t size)
{
    bool to_host = to_type == CU_MEMORYTYPE_HOST, from_host = from_type == CU_MEMORYTYPE_HOST;
    return (CUDA_MEMCPY3D){.dstMemoryType = to_type,
                           .dstHost = soft_pointer(to_host ? to : 0),
                           .dstDevice = to_host ? 0 : to,
                           .srcMemoryType = from_type,
                           .srcHost = soft_pointer(from_host ? from : 0),
                           .srcDevice = from_host ? 0 : from,
                           .WidthInBytes = size,
                           .Height = 1,
                           .Depth = 1};
}
