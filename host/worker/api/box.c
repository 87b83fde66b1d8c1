#include "host/worker/api/box.h"

#include "host/worker/memory/memory.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

bool vgpu_owns_side(struct vgpu_job *job, const vgpuBox *box, const vgpuBoxSide *side)
{
    struct vgpu_window span = {0};
    return !vgpu_box_is_linear(side) ||
           (vgpu_coder_expect(&job->coder, vgpu_box_span(box, side, &span)) &&
            vgpu_owns(job, span.base, span.size));
}

static CUresult start(const vgpuBox *box, CUstream stream)
{
    if (box->source.context && box->target.context) {
        CUDA_MEMCPY3D_PEER copy = vgpu_box_to_peer(box);
        return vgpu_driver.cuMemcpy3DPeerAsync(&copy, stream);
    }
    CUDA_MEMCPY3D copy = vgpu_box_to_3d(box);
    return vgpu_driver.cuMemcpy3DAsync(&copy, stream);
}

CUresult vgpu_serve_vgpuBoxCopy(struct vgpu_job *job, const vgpuBox *box, CUstream stream)
{
    if (!vgpu_coder_expect(&job->coder, box) || !vgpu_owns_side(job, box, &box->source) ||
        !vgpu_owns_side(job, box, &box->target))
        return job->coder.error;
    return VGPU_AWAY(job, start(box, stream));
}

/* Makes one side the runner's chunk, tightly packed, and gives its size. */
static CUresult use_chunk(struct vgpu_job *job, const vgpuBox *box, vgpuBoxSide *side,
                          const vgpuBoxSide *other, size_t *size)
{
    *side = (vgpuBoxSide){.type = CU_MEMORYTYPE_HOST,
                          .address = (uintptr_t)job->runner->chunk,
                          .context = side->context,
                          .pitch = box->width,
                          .height = box->height};
    struct vgpu_window span;
    if (!vgpu_box_span(box, side, &span) || span.size > VGPU_CHUNK_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    *size = span.size;
    return vgpu_owns_side(job, box, other) ? CUDA_SUCCESS : job->coder.error;
}

static CUresult finish(const vgpuBox *box, CUstream stream)
{
    VGPU_CUDA_TRY(start(box, stream));
    return vgpu_driver.cuStreamSynchronize(stream);
}

CUresult vgpu_serve_vgpuBoxUpload(struct vgpu_job *job, const vgpuBox *box, CUstream stream)
{
    if (!box)
        return CUDA_ERROR_INVALID_VALUE;
    vgpuBox here = *box;
    size_t size;
    VGPU_CUDA_TRY(use_chunk(job, &here, &here.source, &here.target, &size));
    if (size != job->frame->bulk_size)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_job_read_bulk(job, job->runner->chunk);
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    return VGPU_AWAY(job, finish(&here, stream));
}

static CUresult download(struct vgpu_job *job, const vgpuBox *box, CUstream stream, size_t size)
{
    Vgpu__Cuda__VgpuDataRequest data = VGPU__CUDA__VGPU_DATA_REQUEST__INIT;
    VGPU_CUDA_TRY(finish(box, stream));
    vgpu_job_send(job, VGPU__CUDA__METHOD__METHOD_vgpuData, &data.base, job->runner->chunk, size);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuBoxDownload(struct vgpu_job *job, const vgpuBox *box, CUstream stream)
{
    if (!box)
        return CUDA_ERROR_INVALID_VALUE;
    vgpuBox here = *box;
    size_t size;
    VGPU_CUDA_TRY(use_chunk(job, &here, &here.target, &here.source, &size));
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    return VGPU_AWAY(job, download(job, &here, stream, size));
}
