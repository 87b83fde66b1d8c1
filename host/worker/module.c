/* Loading modules and libraries, from images that the lane has staged. */
#include <stdlib.h>

#include "codec/image.h"
#include "codec/jit.h"
#include "proto/worker_bodies.h"

enum {
    LOG_BYTES_MAX = 1 << 20
};

/* The driver's form of a list of options. */
struct jit_options {
    unsigned count;
    CUjit_option *keys;
    void **values;
    char *info_log, *error_log;
};

CUresult vgpu_serve_vgpuStageImage(struct vgpu_job *job, size_t offset, size_t size,
                                   unsigned int unlinked)
{
    struct vgpu_image *image = &job->lane->image;
    if (offset == 0) {
        free(image->bytes);
        *image = (struct vgpu_image){.size = size, .unlinked = unlinked};
        if (size <= VGPU_IMAGE_MAX)
            image->bytes = calloc(size + 1, 1);
    }
    /* The load that follows says why there is no image, so nothing here fails by itself. */
    if (!image->bytes || offset != vgpu_image_padded(image->filled) || offset > image->size ||
        job->frame->bulk_size > image->size - offset)
        return CUDA_SUCCESS;
    vgpu_job_read_bulk(job, image->bytes + offset);
    image->filled = offset + job->frame->bulk_size;
    return CUDA_SUCCESS;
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

/* Gives every mention of a log the same buffer, and the same size, which is the buffer's. */
static char *make_log(struct vgpu_job *job, struct jit_options *options, CUjit_option buffer_key,
                      CUjit_option size_key)
{
    size_t size = 0;
    for (unsigned i = 0; i < options->count; i++) {
        if (options->keys[i] == size_key)
            size = VGPU_MIN((unsigned)(uintptr_t)options->values[i], LOG_BYTES_MAX);
    }
    char *log = vgpu_coder_alloc(&job->coder, size + 1, 1);
    for (unsigned i = 0; i < options->count; i++) {
        if (options->keys[i] == size_key)
            options->values[i] = (void *)size;
        else if (options->keys[i] == buffer_key && options->values[i])
            options->values[i] = log;
    }
    return log;
}

static CUresult unpack_options(struct vgpu_job *job, const vgpuJitOption *wire, unsigned count,
                               struct jit_options *options)
{
    if (count > VGPU_JIT_OPTION_MAX || (count && !wire))
        return CUDA_ERROR_INVALID_VALUE;
    options->count = count;
    options->keys = vgpu_coder_alloc(&job->coder, count, sizeof *options->keys);
    options->values = vgpu_coder_alloc(&job->coder, count, sizeof *options->values);
    if (!options->keys || !options->values)
        return job->coder.error;
    for (unsigned i = 0; i < count; i++) {
        if (vgpu_jit_form(wire[i].option) == VGPU_JIT_UNSERVED)
            return CUDA_ERROR_NOT_SUPPORTED;
        options->keys[i] = wire[i].option;
        options->values[i] = (void *)(uintptr_t)wire[i].value;
    }
    options->info_log =
        make_log(job, options, CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES);
    options->error_log =
        make_log(job, options, CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
    return job->coder.error;
}

/* Loads whichever of `module` and `library` is not null. */
static CUresult load(struct vgpu_job *job, CUmodule *module, CUlibrary *library, unsigned count,
                     vgpuJitOption *wire, const char **info_log, const char **error_log)
{
    struct vgpu_image image = job->lane->image;
    job->lane->image = (struct vgpu_image){0};
    struct jit_options jit = {0};
    const void *code;
    CUresult result = check_image(job, &image, &code);
    if (result == CUDA_SUCCESS)
        result = unpack_options(job, wire, count, &jit);
    if (result == CUDA_SUCCESS) {
        CUjit_option *keys = count ? jit.keys : NULL;
        void **values = count ? jit.values : NULL;
        /* Without CU_LIBRARY_BINARY_IS_PRESERVED, the driver keeps its own copy of the image. */
        result = VGPU_AWAY(
            job, library ? vgpu_driver.cuLibraryLoadData(library, code, keys, values, count, NULL,
                                                         NULL, 0)
                         : vgpu_driver.cuModuleLoadDataEx(module, code, count, keys, values));
        for (unsigned i = 0; i < count; i++) {
            if (vgpu_jit_form(wire[i].option) == VGPU_JIT_NUMBER)
                wire[i].value = (uintptr_t)jit.values[i];
        }
    }
    if (info_log)
        *info_log = jit.info_log;
    if (error_log)
        *error_log = jit.error_log;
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
