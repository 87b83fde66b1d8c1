/* The JIT's linker. Its inputs are staged as images are. */
#include <stdlib.h>

#include "host/worker/core/handles.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

/* That of the call's first handle. */
static struct vgpu_linking *linking_of(struct vgpu_job *job)
{
    struct vgpu_handle *handle = vgpu_handle_find(job, job->parent);
    return handle ? handle->linking : NULL;
}

CUresult vgpu_serve_cuLinkCreate(struct vgpu_job *job, unsigned int numOptions,
                                 CUlinkState *stateOut, const vgpuJitOption *jit)
{
    struct vgpu_linking *linking = stateOut ? calloc(1, sizeof *linking) : NULL;
    if (!linking)
        return stateOut ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
    struct vgpu_coder lasting = {.arena = &linking->arena, .name = job->coder.name};
    CUresult result = vgpu_jit_unpack(&lasting, jit, numOptions, &linking->jit);
    if (result == CUDA_SUCCESS)
        result = VGPU_AWAY(job, vgpu_driver.cuLinkCreate(numOptions, linking->jit.keys,
                                                         linking->jit.values, stateOut));
    struct vgpu_handle *handle =
        result ? NULL : vgpu_handle_find(job, vgpu_pack_handle(&job->coder, VGPU_LINK, *stateOut));
    if (handle) {
        handle->linking = linking;
        return CUDA_SUCCESS;
    }
    vgpu_arena_fini(&linking->arena);
    free(linking);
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
    struct vgpu_linking *linking = linking_of(job);
    if (!linking || !sizeOut)
        return CUDA_ERROR_INVALID_VALUE;
    linking->image = image;
    *sizeOut = linking->image_size = size;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuLinkReport(struct vgpu_job *job, CUlinkState state, vgpuJitOption *options,
                                   unsigned int count, const char **infoLog, const char **errorLog)
{
    const struct vgpu_linking *linking = state ? linking_of(job) : NULL;
    if (!linking || !options || count != linking->jit.count)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_jit_report(&linking->jit, options, infoLog, errorLog);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuLinkRead(struct vgpu_job *job, CUlinkState state)
{
    const struct vgpu_linking *linking = state ? linking_of(job) : NULL;
    if (!linking)
        return CUDA_ERROR_INVALID_VALUE;
    Vgpu__Cuda__VgpuDataRequest data = VGPU__CUDA__VGPU_DATA_REQUEST__INIT;
    const char *image = linking->image;
    size_t size = linking->image_size;
    vgpu_job_leave(job);
    for (size_t done = 0; done < size; done += VGPU_CHUNK_BYTES)
        vgpu_job_send(job, VGPU__CUDA__METHOD__METHOD_vgpuData, &data.base, image + done,
                      VGPU_MIN(size - done, VGPU_CHUNK_BYTES));
    vgpu_job_return(job);
    return CUDA_SUCCESS;
}
