/* The driver's own log of errors. */
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

enum {
    LINE_BYTES_MAX = 4096
};

/* The driver's callback has one argument, which the id needs; and a process has one session. */
static _Atomic(struct vgpu_channel *) the_channel;

/* This runs inside the call that failed, so the line reaches the client before that call's reply.
 */
static void pass_on(void *id, CUlogLevel level, char *text, size_t size)
{
    Vgpu__Cuda__VgpuLogRequest notice = VGPU__CUDA__VGPU_LOG_REQUEST__INIT;
    notice.logger = (uintptr_t)id;
    notice.level = (int32_t)level;
    notice.size = VGPU_MIN(size, LINE_BYTES_MAX);
    notice.text = (ProtobufCBinaryData){notice.size, (uint8_t *)text};
    uint8_t bytes[LINE_BYTES_MAX + 64];
    struct vgpu_outgoing frame = {.method = VGPU__CUDA__METHOD__METHOD_vgpuLog,
                                  .message = bytes,
                                  .message_size = protobuf_c_message_pack(&notice.base, bytes),
                                  .urgency = VGPU_SEND_NOW};
    vgpu_status status = vgpu_channel_send(the_channel, &frame);
    if (status != VGPU_OK)
        vgpu_session_end(status);
}

CUresult vgpu_serve_cuLogsRegisterCallback(struct vgpu_job *job, CUlogsCallbackHandle *callback_out)
{
    the_channel = &job->session->channel;
    return VGPU_AWAY(job, vgpu_driver.cuLogsRegisterCallback(
                              pass_on, (void *)(uintptr_t)job->new_id, callback_out));
}

CUresult vgpu_serve_cuLogsDumpToMemory(struct vgpu_job *job, CUlogIterator *iterator, size_t *size,
                                       unsigned int flags, const char **text)
{
    if (!size || !text || *size > VGPU_LOG_BYTES_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    char *buffer = vgpu_coder_alloc(&job->coder, *size + 1, 1);
    *text = buffer;
    return buffer ? VGPU_AWAY(job, vgpu_driver.cuLogsDumpToMemory(iterator, buffer, size, flags))
                  : job->coder.error;
}
