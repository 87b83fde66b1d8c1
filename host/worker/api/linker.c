#include "host/worker/api/linker.h"

#include <stdlib.h>

#include "host/worker/api/jit.h"
#include "host/worker/core/handles.h"
#include "host/worker/memory/download.h"
#include "proto/worker_bodies.h"

/* The driver uses a linker's options until the linker is destroyed. */
struct vgpu_linker {
    struct vgpu_arena arena;
    struct vgpu_jit jit;
    const char *image; /* the driver's, once linking is complete */
    size_t image_size;
};

void vgpu_linker_destroy(struct vgpu_linker *linker)
{
    if (linker)
        vgpu_arena_fini(&linker->arena);
    free(linker);
}

/* The one that the call's first handle names. */
static struct vgpu_linker *linker_of(struct vgpu_job *job)
{
    struct vgpu_handle *handle = vgpu_handle_find_as(job, VGPU_LINK, job->parent);
    return handle ? handle->linker : NULL;
}

CUresult vgpu_serve_cuLinkCreate(struct vgpu_job *job, unsigned int numOptions,
                                 CUlinkState *stateOut, const vgpuJitOption *jit)
{
    struct vgpu_linker *linker = stateOut ? calloc(1, sizeof *linker) : NULL;
    if (!linker)
        return stateOut ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
    struct vgpu_coder lasting = {.arena = &linker->arena, .name = job->coder.name};
    CUresult result = vgpu_jit_unpack(&lasting, jit, numOptions, &linker->jit);
    if (result == CUDA_SUCCESS)
        result = VGPU_AWAY(job, vgpu_driver.cuLinkCreate(numOptions, linker->jit.keys,
                                                         linker->jit.values, stateOut));
    struct vgpu_handle *handle =
        result ? NULL : vgpu_handle_find(job, vgpu_pack_handle(&job->coder, VGPU_LINK, *stateOut));
    if (handle) {
        handle->linker = linker;
        return CUDA_SUCCESS;
    }
    vgpu_linker_destroy(linker);
    return result ? result : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult vgpu_serve_cuLinkAddData(struct vgpu_job *job, CUlinkState state, CUjitInputType type,
                                  const char *name, unsigned int numOptions,
                                  const vgpuJitOption *jit)
{
    struct vgpu_image image = job->lane->image;
    job->lane->image = (struct vgpu_image){0};
    struct vgpu_jit options = {0};
    CUresult result =
        image.bytes && image.filled == image.size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    if (result == CUDA_SUCCESS)
        result = vgpu_jit_unpack(&job->coder, jit, numOptions, &options);
    /* PTX must be terminated, which a file's is not. The staged bytes always are. */
    size_t size = image.size + (result == CUDA_SUCCESS && type == CU_JIT_INPUT_PTX && image.size &&
                                image.bytes[image.size - 1]);
    if (result == CUDA_SUCCESS)
        result =
            VGPU_AWAY(job, vgpu_driver.cuLinkAddData(state, type, image.bytes, size, name,
                                                     numOptions, options.keys, options.values));
    free(image.bytes);
    return result;
}

CUresult vgpu_serve_cuLinkComplete(struct vgpu_job *job, CUlinkState state, size_t *sizeOut)
{
    void *image;
    size_t size;
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuLinkComplete(state, &image, &size)));
    struct vgpu_linker *linker = linker_of(job);
    if (!linker || !sizeOut)
        return CUDA_ERROR_INVALID_VALUE;
    linker->image = image;
    *sizeOut = linker->image_size = size;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuLinkReport(struct vgpu_job *job, CUlinkState state, vgpuJitOption *options,
                                   unsigned int count, const char **infoLog, const char **errorLog)
{
    const struct vgpu_linker *linker = state ? linker_of(job) : NULL;
    if (!linker || !options || count != linker->jit.count)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_jit_report(&linker->jit, options, infoLog, errorLog);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuLinkRead(struct vgpu_job *job, CUlinkState state)
{
    const struct vgpu_linker *linker = state ? linker_of(job) : NULL;
    if (!linker)
        return CUDA_ERROR_INVALID_VALUE;
    const char *image = linker->image;
    size_t size = linker->image_size;
    vgpu_job_leave(job);
    vgpu_download_send(job, image, size);
    vgpu_job_return(job);
    return CUDA_SUCCESS;
}
