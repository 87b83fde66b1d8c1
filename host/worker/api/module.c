/* Loading modules and libraries, from images that the lane has staged. */
#include <stdlib.h>

#include "codec/cuda/image.h"
#include "host/worker/api/jit.h"
#include "host/worker/core/context.h"
#include "host/worker/core/handles.h"
#include "host/worker/core/image_cache.h"
#include "host/worker/quota/footprint.h"
#include "host/worker/quota/overhead.h"
#include "host/worker/quota/quota.h"
#include "proto/worker_bodies.h"

/* More than any device has, and little enough that all of a session's have a sum. */
#define LIBRARY_BYTES_MAX (UINT64_C(1) << 42)

CUresult vgpu_serve_vgpuStageImage(struct vgpu_job *job, size_t offset, size_t size,
                                   unsigned int unlinked)
{
    struct vgpu_image *image = &job->lane->image;
    if (offset == 0) {
        free(image->bytes);
        *image = (struct vgpu_image){.size = size, .unlinked = unlinked};
        if (size > VGPU_IMAGE_MAX || unlinked > VGPU_UNLINKED_MAX)
            return CUDA_ERROR_INVALID_IMAGE;
        image->bytes = calloc(size + 1, 1);
    }
    /* The load that follows says why there is no image, so nothing else fails here. */
    if (!image->bytes || offset != vgpu_image_padded(image->filled) || offset > image->size ||
        job->frame->bulk_size > image->size - offset)
        return CUDA_SUCCESS;
    vgpu_job_read_bulk(job, image->bytes + offset);
    image->filled = offset + job->frame->bulk_size;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuStageCached(struct vgpu_job *job, const vgpuDigest *digest, size_t size,
                                    unsigned int unlinked)
{
    if (!digest || size > VGPU_IMAGE_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    free(job->lane->image.bytes);
    job->lane->image = (struct vgpu_image){
        .size = size, .filled = size, .unlinked = unlinked, .is_cached = true, .digest = *digest};
    return CUDA_SUCCESS;
}

static CUresult read_cached(const struct vgpu_session *session, struct vgpu_image *image)
{
    image->bytes = vgpu_image_cache_read(session->images, &image->digest, image->size);
    return image->bytes ? CUDA_SUCCESS : CUDA_ERROR_FILE_NOT_FOUND;
}

/* Finds what to give the driver: the bytes, or a wrapper that points at their parts. */
static CUresult check_image(struct vgpu_job *job, const struct vgpu_image *image, const void **code)
{
    if (!image->bytes)
        return image->size ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
    if (image->filled != image->size || image->unlinked > VGPU_UNLINKED_MAX)
        return CUDA_ERROR_INVALID_IMAGE;
    const void **parts = vgpu_coder_alloc(&job->coder, image->unlinked + 2, sizeof *parts);
    struct vgpu_image_wrapper *wrapper = vgpu_coder_alloc(&job->coder, 1, sizeof *wrapper);
    if (!parts || !wrapper)
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0, at = 0, size; i <= image->unlinked; i++, at += vgpu_image_padded(size)) {
        if (at >= image->size ||
            vgpu_image_size(image->bytes + at, image->size + 1 - at, &size) != VGPU_OK)
            return CUDA_ERROR_INVALID_IMAGE;
        parts[i] = image->bytes + at;
    }
    *wrapper = vgpu_image_wrap(parts[0], parts + 1);
    *code = image->unlinked ? (const void *)wrapper : image->bytes;
    return CUDA_SUCCESS;
}

/* An image that passed check_image. The parts that follow its first are that one's sources. */
static uint64_t measure(struct vgpu_job *job, const struct vgpu_image *image)
{
    vgpu_job_leave(job);
    size_t size = image->size;
    if (image->unlinked && vgpu_image_size(image->bytes, image->size + 1, &size) != VGPU_OK)
        size = 0;
    uint64_t bytes = vgpu_footprint(image->bytes, size);
    vgpu_job_return(job);
    return bytes;
}

static CUresult load_module(struct vgpu_job *job, CUmodule *module, const void *code,
                            const struct vgpu_jit *jit, uint64_t bytes)
{
    CUdevice device;
    struct vgpu_charge *charge;
    if (!module)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(vgpu_context_device(job, job->context, &device));
    VGPU_CUDA_TRY(vgpu_charge_open(job, device, bytes, &charge));
    CUresult result = VGPU_AWAY(
        job, vgpu_driver.cuModuleLoadDataEx(module, code, jit->count, jit->keys, jit->values));
    /* The estimate may have missed some of its variables. */
    uint64_t excess = result ? 0 : vgpu_quota_read_meter(job);
    if (excess) {
        VGPU_AWAY(job, vgpu_driver.cuModuleUnload(*module));
        vgpu_quota_read_meter(job);
        result = vgpu_quota_refuse(job, device, vgpu_bytes_sum(bytes, excess));
    }
    return vgpu_handle_charge(job, result, VGPU_MODULE, *module, charge);
}

static CUresult load_library(struct vgpu_job *job, CUlibrary *library, const void *code,
                             const struct vgpu_jit *jit, uint64_t bytes)
{
    bytes = VGPU_MIN(bytes, LIBRARY_BYTES_MAX);
    VGPU_CUDA_TRY(vgpu_overhead_add_library(job, bytes));
    /* Without CU_LIBRARY_BINARY_IS_PRESERVED, the driver keeps its own copy of the image. */
    CUresult result =
        VGPU_AWAY(job, vgpu_driver.cuLibraryLoadData(library, code, jit->keys, jit->values,
                                                     jit->count, NULL, NULL, 0));
    if (result == CUDA_SUCCESS)
        result = vgpu_job_bind(job, *library);
    if (result == CUDA_SUCCESS)
        vgpu_handle_find(job, job->new_id)->library_bytes = bytes;
    else
        vgpu_overhead_remove_library(job->session, bytes);
    return result;
}

CUresult vgpu_serve_cuLibraryUnload(struct vgpu_job *job, CUlibrary library)
{
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuLibraryUnload(library)));
    const struct vgpu_handle *handle = vgpu_handle_find_as(job, VGPU_LIBRARY, job->parent);
    if (handle)
        vgpu_overhead_remove_library(job->session, handle->library_bytes);
    return CUDA_SUCCESS;
}

/* Loads whichever of `module` and `library` is not null. */
static CUresult load(struct vgpu_job *job, CUmodule *module, CUlibrary *library, unsigned count,
                     vgpuJitOption *wire, const char **info_log, const char **error_log)
{
    struct vgpu_image image = job->lane->image;
    job->lane->image = (struct vgpu_image){0};
    struct vgpu_jit jit = {0};
    const void *code;
    bool is_wanted = job->lane->missed_cache && !image.is_cached;
    CUresult result =
        image.is_cached ? VGPU_AWAY(job, read_cached(job->session, &image)) : CUDA_SUCCESS;
    job->lane->missed_cache = result != CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        result = check_image(job, &image, &code);
    if (result == CUDA_SUCCESS)
        result = vgpu_jit_unpack(&job->coder, wire, count, &jit);
    if (result == CUDA_SUCCESS) {
        uint64_t bytes = measure(job, &image);
        result = library ? load_library(job, library, code, &jit, bytes)
                         : load_module(job, module, code, &jit, bytes);
        vgpu_jit_report(&jit, wire, info_log, error_log);
    }
    if (result == CUDA_SUCCESS && is_wanted) {
        vgpu_job_leave(job);
        vgpu_image_cache_write(job->session->images, image.bytes, image.size);
        vgpu_job_return(job);
    }
    if (result != CUDA_SUCCESS && module)
        *module = NULL;
    free(image.bytes);
    return result;
}

CUresult vgpu_serve_cuModuleLoadDataEx(struct vgpu_job *job, CUmodule *module,
                                       unsigned int numOptions, vgpuJitOption *jit,
                                       const char **infoLog, const char **errorLog)
{
    return load(job, module, NULL, numOptions, jit, infoLog, errorLog);
}

CUresult vgpu_serve_cuLibraryLoadData(struct vgpu_job *job, CUlibrary *library,
                                      unsigned int numJitOptions, vgpuJitOption *jit,
                                      const char **infoLog, const char **errorLog)
{
    return load(job, NULL, library, numJitOptions, jit, infoLog, errorLog);
}

CUresult vgpu_serve_vgpuNameKernel(struct vgpu_job *job, CUkernel *kernel, CUlibrary library,
                                   const char *name)
{
    return VGPU_AWAY(job, vgpu_driver.cuLibraryGetKernel(kernel, library, name));
}

static CUresult list_kernels(struct vgpu_coder *coder, CUlibrary library, const char **names,
                             size_t *size)
{
    unsigned count;
    VGPU_CUDA_TRY(vgpu_driver.cuLibraryGetKernelCount(&count, library));
    CUkernel *kernels = vgpu_coder_alloc(coder, count, sizeof *kernels);
    const char **each = vgpu_coder_alloc(coder, count, sizeof *each);
    if (!kernels || !each)
        return coder->error;
    if (count)
        VGPU_CUDA_TRY(vgpu_driver.cuLibraryEnumerateKernels(kernels, count, library));
    for (unsigned i = 0; i < count; i++) {
        VGPU_CUDA_TRY(vgpu_driver.cuKernelGetName(&each[i], kernels[i]));
        *size += strlen(each[i]) + 1;
    }
    char *next = vgpu_coder_alloc(coder, *size, 1);
    *names = next;
    for (unsigned i = 0; next && i < count; i++)
        next = stpcpy(next, each[i]) + 1;
    return coder->error;
}

CUresult vgpu_serve_vgpuListKernels(struct vgpu_job *job, CUlibrary library, const char **names,
                                    size_t *size)
{
    if (!names || !size)
        return CUDA_ERROR_INVALID_VALUE;
    return VGPU_AWAY(job, list_kernels(&job->coder, library, names, size));
}
