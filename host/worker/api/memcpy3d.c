#include "host/worker/api/memcpy3d.h"

#include "host/worker/memory/address_map.h"
#include "host/worker/memory/download.h"
#include "proto/worker_bodies.h"

bool vgpu_owns_side(struct vgpu_job *job, const vgpuMemcpy3d *copy3d, const vgpuMemcpy3dSide *side)
{
    struct vgpu_window span = {0};
    return !vgpu_memcpy3d_is_linear(side) ||
           (vgpu_coder_expect(&job->coder, vgpu_memcpy3d_span(copy3d, side, &span)) &&
            vgpu_owns(job, span.base, span.size));
}

static CUresult start(const vgpuMemcpy3d *copy3d, CUstream stream)
{
    if (copy3d->source.context && copy3d->target.context) {
        CUDA_MEMCPY3D_PEER copy = vgpu_memcpy3d_to_peer(copy3d);
        return vgpu_driver.cuMemcpy3DPeerAsync(&copy, stream);
    }
    CUDA_MEMCPY3D copy = vgpu_memcpy3d_to_3d(copy3d);
    return vgpu_driver.cuMemcpy3DAsync(&copy, stream);
}

static bool copies_side(struct vgpu_job *job, const vgpuMemcpy3d *copy3d, vgpuMemcpy3dSide *side)
{
    struct vgpu_window span;
    if (!vgpu_memcpy3d_is_linear(side))
        return true;
    if (!vgpu_coder_expect(&job->coder, vgpu_memcpy3d_span(copy3d, side, &span)))
        return false;
    CUdeviceptr start = span.base;
    bool is_owned = vgpu_copies(job, &start, span.size);
    side->address += start - span.base;
    return is_owned;
}

CUresult vgpu_serve_vgpuMemcpy3dCopy(struct vgpu_job *job, const vgpuMemcpy3d *copy3d,
                                     CUstream stream)
{
    if (!copy3d)
        return CUDA_ERROR_INVALID_VALUE;
    vgpuMemcpy3d here = *copy3d;
    job->has_target = !vgpu_memcpy3d_is_linear(&here.target);
    if (!copies_side(job, &here, &here.target) || !copies_side(job, &here, &here.source))
        return job->coder.error;
    return VGPU_AWAY(job, start(&here, stream));
}

/* Makes one side the runner's chunk, tightly packed, and gives its size. */
static CUresult use_chunk(struct vgpu_job *job, const vgpuMemcpy3d *copy3d, vgpuMemcpy3dSide *side,
                          const vgpuMemcpy3dSide *other, size_t *size)
{
    *side = (vgpuMemcpy3dSide){.type = CU_MEMORYTYPE_HOST,
                               .address = (uintptr_t)job->runner->chunk,
                               .context = side->context,
                               .pitch = copy3d->width,
                               .height = copy3d->height};
    struct vgpu_window span;
    if (!vgpu_memcpy3d_span(copy3d, side, &span) || span.size > VGPU_CHUNK_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    *size = span.size;
    return vgpu_owns_side(job, copy3d, other) ? CUDA_SUCCESS : job->coder.error;
}

static CUresult finish(const vgpuMemcpy3d *copy3d, CUstream stream)
{
    VGPU_CUDA_TRY(start(copy3d, stream));
    return vgpu_driver.cuStreamSynchronize(stream);
}

CUresult vgpu_serve_vgpuMemcpy3dUpload(struct vgpu_job *job, const vgpuMemcpy3d *copy3d,
                                       CUstream stream)
{
    if (!copy3d)
        return CUDA_ERROR_INVALID_VALUE;
    vgpuMemcpy3d here = *copy3d;
    size_t size;
    VGPU_CUDA_TRY(use_chunk(job, &here, &here.source, &here.target, &size));
    if (size != job->frame->bulk_size)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_job_read_bulk(job, job->runner->chunk);
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    return VGPU_AWAY(job, finish(&here, stream));
}

static CUresult download(struct vgpu_job *job, const vgpuMemcpy3d *copy3d, CUstream stream,
                         size_t size)
{
    VGPU_CUDA_TRY(finish(copy3d, stream));
    vgpu_download_send(job, job->runner->chunk, size);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuMemcpy3dDownload(struct vgpu_job *job, const vgpuMemcpy3d *copy3d,
                                         CUstream stream)
{
    if (!copy3d)
        return CUDA_ERROR_INVALID_VALUE;
    vgpuMemcpy3d here = *copy3d;
    size_t size;
    VGPU_CUDA_TRY(use_chunk(job, &here, &here.target, &here.source, &size));
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    return VGPU_AWAY(job, download(job, &here, stream, size));
}
