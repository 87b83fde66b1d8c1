#include "host/worker/memory/zero.h"

#include <sys/mman.h>

#include "codec/base/clock.h"
#include "codec/cuda/array.h"
#include "host/worker/core/context.h"

#define PATIENCE (100 * VGPU_MILLISECOND)

struct target {
    CUdevice device;
    struct vgpu_window span;
    CUarray array;
};

typedef CUresult clearing(const struct target *target, CUstream stream);

static CUresult clear_range(const struct target *target, CUstream stream)
{
    VGPU_CUDA_TRY(vgpu_driver.cuMemsetD8Async(target->span.base, 0, target->span.size, stream));
    return vgpu_driver.cuStreamSynchronize(stream);
}

/* No call sets an array, so it gets a copy of pages that were never written, which cost nothing. */
static CUresult clear_array(const struct target *target, CUstream stream)
{
    CUDA_ARRAY3D_DESCRIPTOR shape;
    VGPU_CUDA_TRY(vgpu_driver.cuArray3DGetDescriptor(&shape, target->array));
    CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                          .dstMemoryType = CU_MEMORYTYPE_ARRAY,
                          .dstArray = target->array,
                          .WidthInBytes = shape.Width * vgpu_array_element_bytes(&shape),
                          .Height = shape.Height + !shape.Height,
                          .Depth = shape.Depth + !shape.Depth};
    copy.srcPitch = copy.WidthInBytes;
    copy.srcHeight = copy.Height;
    size_t size = copy.WidthInBytes * copy.Height * copy.Depth;
    if (!size)
        return CUDA_SUCCESS;
    void *zeros = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (zeros == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    copy.srcHost = zeros;
    CUresult result = vgpu_driver.cuMemcpy3DAsync(&copy, stream);
    if (result == CUDA_SUCCESS)
        result = vgpu_driver.cuStreamSynchronize(stream);
    munmap(zeros, size);
    return result;
}

/* Physical memory and pools need no context, so the session may have none on the device. */
static CUresult in_new_context(clearing *clear, const struct target *target)
{
    CUcontext context;
    VGPU_CUDA_TRY(vgpu_driver.cuCtxCreate(&context, NULL, 0, target->device));
    CUresult result = clear(target, NULL);
    CUresult destroyed = vgpu_driver.cuCtxDestroy(context);
    /* The thread must get its own context back. */
    if (destroyed != CUDA_SUCCESS)
        vgpu_driver.cuCtxPopCurrent(&context);
    return result ? result : destroyed;
}

static bool can_clear(struct vgpu_job *job, uint64_t id, CUdevice device)
{
    struct vgpu_context *context;
    return vgpu_context_enter(job, id, &context) == CUDA_SUCCESS && context->device == device &&
           context->own_streams.all[0];
}

/* One on the device, the job's own if that will do. Zero if there is none. */
static uint64_t find_context(struct vgpu_job *job, CUdevice device)
{
    if (can_clear(job, job->context, device))
        return job->context;
    const struct vgpu_context *context;
    LIST_FOREACH (context, &job->session->contexts.active, link) {
        if (can_clear(job, context->id, device))
            return context->id;
    }
    return 0;
}

static CUresult run(struct vgpu_job *job, clearing *clear, struct target target)
{
    if (!job->session->tenancy.zero_memory)
        return CUDA_SUCCESS;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    uint64_t context = find_context(job, target.device);
    CUstream stream = NULL;
    CUresult result = context ? vgpu_own_stream_find(job, context, &stream) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        result = VGPU_AWAY(job, context ? clear(&target, stream) : in_new_context(clear, &target));
    vgpu_context_restore(job);
    return result;
}

/* The CPU does it if every queue is blocked, since the program may be about to release them. */
static CUresult clear_managed(struct vgpu_own_streams *streams, struct vgpu_window span)
{
    CUresult state = streams->all[0] ? vgpu_own_streams_choose(streams, vgpu_now() + PATIENCE)
                                     : CUDA_ERROR_NOT_READY;
    if (state == CUDA_SUCCESS)
        return clear_range(&(struct target){.span = span}, streams->all[streams->latest]);
    if (state != CUDA_ERROR_NOT_READY)
        return state;
    memset((void *)(uintptr_t)span.base, 0, span.size);
    return CUDA_SUCCESS;
}

CUresult vgpu_zero_managed(struct vgpu_job *job, CUdevice device, struct vgpu_window span)
{
    const struct vgpu_context *context = vgpu_context_find(job, find_context(job, device));
    struct vgpu_own_streams streams = context ? context->own_streams : (struct vgpu_own_streams){0};
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    CUresult result = VGPU_AWAY(job, clear_managed(&streams, span));
    vgpu_context_restore(job);
    return result;
}

CUresult vgpu_zero_range(struct vgpu_job *job, CUdevice device, struct vgpu_window span)
{
    return run(job, clear_range, (struct target){device, span, NULL});
}

CUresult vgpu_zero_array(struct vgpu_job *job, CUdevice device, CUarray array)
{
    return run(job, clear_array, (struct target){.device = device, .array = array});
}

CUresult vgpu_zero_pooled(struct vgpu_job *job, CUmemoryPool pool, CUdevice device,
                          struct vgpu_window span, CUstream stream)
{
    if (!job->session->tenancy.zero_memory)
        return CUDA_SUCCESS;
    CUmemLocation user = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemAccess_flags access = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    VGPU_CUDA_TRY(vgpu_context_device(job, job->stream_context, &user.id));
    if (user.id != device)
        VGPU_CUDA_TRY(vgpu_driver.cuMemPoolGetAccess(&access, pool, &user));
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    vgpu_context_bind(job, job->stream_context);
    if (access == CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        return VGPU_AWAY(job, vgpu_driver.cuMemsetD8Async(span.base, 0, span.size, stream));
    /* The stream's own device may not write there. */
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuStreamSynchronize(stream)));
    return vgpu_zero_range(job, device, span);
}
