#include "stub/cuda/memory/upload.h"

#include "proto/stub_callers.h"
#include "stub/cuda/core/context_state.h"
#include "stub/cuda/memory/staging.h"
#include "stub/cuda/memory/upload_cache.h"

struct upload {
    struct vgpu_call *call;
    const struct vgpu_operand *target;
    CUstream stream;
    const char *bytes;
    size_t size, sent;
    size_t offered; /* the end of the latest piece that was offered to the upload cache */
    bool has_piece; /* the host holds that one */
};

static struct upload describe(struct vgpu_call *call, const struct vgpu_operand *target,
                              const struct vgpu_operand *source, CUstream stream)
{
    return (struct upload){.call = call,
                           .target = target,
                           .stream = stream,
                           .bytes = source->bytes,
                           .size = source->rows.width};
}

static CUdeviceptr next_address(const struct upload *upload)
{
    return upload->target->rows.address + upload->sent;
}

static size_t left(const struct upload *upload)
{
    return upload->size - upload->sent;
}

static size_t next_size(const struct upload *upload)
{
    return VGPU_MIN(left(upload), VGPU_CHUNK_BYTES);
}

static CUresult next_chunk(struct upload *upload, struct vgpu_send *send)
{
    if (upload->sent == upload->offered) {
        size_t size = VGPU_MIN(left(upload), VGPU_PIECE_BYTES);
        upload->offered += size;
        VGPU_CUDA_TRY(vgpu_upload_cache_offer(upload->call, next_address(upload),
                                              upload->bytes + upload->sent, size,
                                              &upload->has_piece));
    }
    send->bulk = upload->has_piece ? NULL : upload->bytes + upload->sent;
    send->bulk_size = upload->has_piece ? 0 : next_size(upload);
    send->lends_bulk &= !upload->has_piece;
    return CUDA_SUCCESS;
}

/* If another stream had a kernel or a wait, that could hold the upload's hardware queue, and so the
 * session's. */
bool vgpu_upload_can_go_early(struct vgpu_call *call, const struct vgpu_operand *target,
                              CUstream stream)
{
    enum vgpu_memory_kind kind = target->place.kind;
    bool prints =
        call->flags & VGPU_CALL_BLOCKING && vgpu_context_may_owe_output(call->thread->current);
    return !call->thread->in_callback && !prints &&
           (kind == VGPU_ALLOCATED || kind == VGPU_POOLED || kind == VGPU_VARIABLE) &&
           vgpu_stream_cannot_block(call, stream);
}

/* Stops with CUDA_ERROR_NOT_READY if another thread gives the context work. */
static CUresult send_early(struct upload *upload)
{
    bool lends = left(upload) > VGPU_CHUNK_BYTES;
    CUresult result = CUDA_SUCCESS;
    while (left(upload) && result == CUDA_SUCCESS) {
        struct vgpu_send send = {.lends_bulk = lends};
        result = next_chunk(upload, &send);
        if (result == CUDA_SUCCESS)
            result = vgpu_post_vgpuUploadEarly(upload->call, next_address(upload), upload->stream,
                                               left(upload) > VGPU_CHUNK_BYTES, send);
        upload->sent += result == CUDA_SUCCESS ? next_size(upload) : 0;
    }
    upload->call->thread->early_stream = vgpu_stream_id(upload->call, upload->stream);
    if (lends)
        vgpu_channel_reclaim(&upload->call->host->session.channel, 0);
    return result;
}

static CUresult try_early(struct upload *upload)
{
    return vgpu_upload_can_go_early(upload->call, upload->target, upload->stream)
               ? send_early(upload)
               : CUDA_ERROR_NOT_READY;
}

static CUresult send_staged(struct upload *upload, struct vgpu_staging *staging)
{
    CUresult result = CUDA_SUCCESS;
    for (; left(upload) && result == CUDA_SUCCESS; upload->sent += next_size(upload)) {
        struct vgpu_send send = {0};
        result = next_chunk(upload, &send);
        if (result != CUDA_SUCCESS)
            break;
        result = vgpu_post_vgpuUpload(upload->call, next_address(upload), left(upload),
                                      upload->stream, false, true, send);
        vgpu_staging_note_sent(staging, next_size(upload));
    }
    vgpu_staging_give_back(staging, left(upload));
    return result;
}

static CUresult send_first(struct upload *upload, bool synchronizes)
{
    struct vgpu_send send = {.must_wait = true, .drains = synchronizes};
    VGPU_CUDA_TRY(next_chunk(upload, &send));
    VGPU_CUDA_TRY(vgpu_post_vgpuUpload(upload->call, next_address(upload), left(upload),
                                       upload->stream, synchronizes, false, send));
    upload->sent += next_size(upload);
    return CUDA_SUCCESS;
}

/* Its stream has drained, but others may be busy. The host may drop the end of what this sends. */
static CUresult send_beside_work(struct upload *upload)
{
    struct vgpu_call *call = upload->call;
    CUdeviceptr first = next_address(upload), resume = 0;
    CUresult result = CUDA_SUCCESS;
    for (; left(upload) && result == CUDA_SUCCESS; upload->sent += next_size(upload)) {
        struct vgpu_send send = {.lends_bulk = true};
        result = next_chunk(upload, &send);
        if (result == CUDA_SUCCESS)
            result = vgpu_post_vgpuUploadMore(call, next_address(upload), upload->stream, send);
    }
    if (result == CUDA_SUCCESS)
        result = vgpu_wait_vgpuUploadEnd(call, upload->stream, &resume);
    vgpu_channel_reclaim(&call->host->session.channel, 0);
    if (result != CUDA_SUCCESS || !resume)
        return result;
    if (resume < first || resume >= next_address(upload)) {
        vgpu_session_fail(&call->host->session, VGPU_PROTOCOL);
        return VGPU_SESSION_LOST;
    }
    upload->sent = resume - upload->target->rows.address;
    upload->has_piece = false; /* and since all has been offered, the rest goes as it is */
    return CUDA_SUCCESS;
}

static CUresult wait_and_flow(struct upload *upload)
{
    bool synchronizes =
        upload->size > VGPU_CHUNK_BYTES || (upload->call->flags & VGPU_CALL_BLOCKING);
    while (left(upload)) {
        VGPU_CUDA_TRY(send_first(upload, synchronizes));
        CUresult result = left(upload) ? try_early(upload) : CUDA_SUCCESS;
        VGPU_CUDA_TRY(result == CUDA_ERROR_NOT_READY ? send_beside_work(upload) : result);
    }
    return CUDA_SUCCESS;
}

CUresult vgpu_upload_early(struct vgpu_call *call, const struct vgpu_operand *target,
                           const struct vgpu_operand *source, CUstream stream)
{
    struct upload upload = describe(call, target, source, stream);
    VGPU_CUDA_TRY(vgpu_twin_map_through(call, upload.bytes, upload.size));
    return send_early(&upload);
}

CUresult vgpu_upload(struct vgpu_call *call, const struct vgpu_operand *target,
                     const struct vgpu_operand *source, CUstream stream)
{
    struct upload upload = describe(call, target, source, stream);
    VGPU_CUDA_TRY(vgpu_twin_map_through(call, upload.bytes, upload.size));
    CUresult result = try_early(&upload);
    if (result != CUDA_ERROR_NOT_READY)
        return result;
    bool may_stage = !(call->flags & VGPU_CALL_BLOCKING) && target->place.kind != VGPU_UNSEEN;
    struct vgpu_staging *staging =
        may_stage ? vgpu_staging_take(call, stream, left(&upload)) : NULL;
    result = vgpu_operands_before(call, target, NULL, stream);
    if (result != CUDA_SUCCESS) {
        if (staging)
            vgpu_staging_give_back(staging, left(&upload));
        return result;
    }
    result = staging ? send_staged(&upload, staging) : wait_and_flow(&upload);
    return vgpu_operands_after(call, target, NULL, stream, result);
}
