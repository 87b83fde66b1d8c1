#include "host/worker/api/image.h"

#include <stdlib.h>

#include "codec/base/log.h"
#include "codec/base/rlimit.h"
#include "codec/cuda/image.h"
#include "host/common/file_cache.h"
#include "host/worker/quota/footprint.h"
#include "proto/worker_bodies.h"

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

CUresult vgpu_serve_vgpuStageKeep(struct vgpu_job *job)
{
    job->lane->image.is_to_be_cached = true;
    return CUDA_SUCCESS;
}

static CUresult list_cached(const struct vgpu_session *session, uint64_t *prefixes, size_t *count)
{
    *count = vgpu_file_cache_list(session->image_folder, prefixes, VGPU_DIGEST_LIST_MAX);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuImageList(struct vgpu_job *job, const uint64_t **prefixes, size_t *count)
{
    if (!prefixes || !count)
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t *found = vgpu_coder_alloc(&job->coder, VGPU_DIGEST_LIST_MAX, sizeof *found);
    *prefixes = found;
    return found ? VGPU_AWAY(job, list_cached(job->session, found, count))
                 : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult read_cached(const struct vgpu_session *session, struct vgpu_image *image)
{
    image->bytes = vgpu_file_cache_read(session->image_folder, image->digest.bytes, image->size);
    return image->bytes ? CUDA_SUCCESS : CUDA_ERROR_FILE_NOT_FOUND;
}

static CUresult write_cached(const struct vgpu_session *session, const struct vgpu_image *image)
{
    struct vgpu_file_cache cache = {session->image_folder, &session->image_cache_size};
    int cause = vgpu_file_cache_write(cache, image->bytes, image->size);
    if (cause)
        vgpu_log(vgpu_errno_is_limit(cause) ? VGPU_LOG_WARN : VGPU_LOG_INFO,
                 "cannot cache an image: %s", vgpu_cause_of(cause, NULL).text);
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

CUresult vgpu_image_load(struct vgpu_job *job, vgpu_image_loader *load, void *handle,
                         struct vgpu_jit_call options)
{
    struct vgpu_image image = job->lane->image;
    job->lane->image = (struct vgpu_image){0};
    struct vgpu_jit jit = {0};
    const void *code;
    CUresult result =
        image.is_cached ? VGPU_AWAY(job, read_cached(job->session, &image)) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        result = check_image(job, &image, &code);
    if (result == CUDA_SUCCESS)
        result = vgpu_jit_unpack(&job->coder, options.wire, options.count, &jit);
    if (result == CUDA_SUCCESS) {
        result = load(job, handle, code, &jit, measure(job, &image));
        vgpu_jit_report(&jit, options.wire, options.info_log, options.error_log);
    }
    if (result == CUDA_SUCCESS && image.is_to_be_cached && image.size >= VGPU_CACHE_ENTRY_MIN)
        result = VGPU_AWAY(job, write_cached(job->session, &image));
    free(image.bytes);
    return result;
}
