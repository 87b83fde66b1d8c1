/* The driver's own log of errors. */
#include "host/worker/core/driver_log.h"

#include <stdio.h>

#include "codec/base/text.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

enum {
    LINE_BYTES_MAX = 4096,
    FIRST_WITH_LOG = 12090,
};

/* The driver's callback has one argument, which the id needs; and a process has one session. */
static _Atomic(struct vgpu_channel *) the_channel;

static _Thread_local bool is_muted;

void vgpu_driver_log_mute(void)
{
    is_muted = true;
}

void vgpu_driver_log_unmute_keeping_place(void)
{
    is_muted = false;
}

void vgpu_driver_log_unmute(struct vgpu_job *job)
{
    is_muted = false;
    vgpu_driver.cuLogsCurrent(&job->session->driver_log->next, 0);
}

/* This runs inside the call that failed, so the line reaches the client before
 * that call's reply. */
static void pass_on(void *id, CUlogLevel level, char *text, size_t size)
{
    if (is_muted)
        return;
    Vgpu__Cuda__VgpuLogRequest notification = VGPU__CUDA__VGPU_LOG_REQUEST__INIT;
    notification.logger = (uintptr_t)id;
    notification.level = (int32_t)level;
    notification.size = VGPU_MIN(size, LINE_BYTES_MAX);
    notification.text = (ProtobufCBinaryData){notification.size, (uint8_t *)text};
    uint8_t bytes[LINE_BYTES_MAX + 64];
    struct vgpu_outgoing frame = {.method = VGPU__CUDA__METHOD__METHOD_vgpuLog,
                                  .message = bytes,
                                  .message_size =
                                      protobuf_c_message_pack(&notification.base, bytes),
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

static bool is_fault(CUresult result)
{
    return result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_LAUNCH_TIMEOUT ||
           (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED);
}

static bool has_room(const struct vgpu_driver_log *log, CUresult result)
{
    return log->shown_count < VGPU_REASON_MAX + (is_fault(result) ? VGPU_FAULT_REASON_MAX : 0U);
}

/* Other failures stay silent, since libraries try names, attributes and sizes as a matter of
 * course. */
static bool concerns_a_kernel(const struct vgpu_job *job, CUresult result)
{
    switch (result) {
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    case CUDA_ERROR_JIT_COMPILATION_DISABLED:
    case CUDA_ERROR_INVALID_SOURCE:
    case CUDA_ERROR_NOT_SUPPORTED: /* the stub reports each of these anyway */
        return true;
    default:
        return is_fault(result) || strstr(job->coder.name, "Launch") ||
               strstr(job->coder.name, "Instantiate");
    }
}

/* Cuts the last line off `text`, and gives what follows its time, thread, source and severity. */
static const char *take_last_line(char *text, size_t *size)
{
    while (*size && text[*size - 1] == '\n')
        --*size;
    text[*size] = '\0';
    while (*size && text[*size - 1] != '\n')
        --*size;
    const char *line = text + *size;
    for (const char *close; *line == '[' && (close = strchr(line, ']'));)
        line = close + 1;
    return line + strspn(line, " ");
}

static void show(struct vgpu_job *job, CUresult result, const char *line)
{
    struct vgpu_driver_log *log = job->session->driver_log;
    if (!*line || !has_room(log, result))
        return;
    char *reason = log->shown[log->shown_count], text[VGPU_REASON_BYTES + 200];
    vgpu_text_clean(reason, VGPU_REASON_BYTES, line);
    for (size_t i = 0; i < log->shown_count; i++)
        if (strcmp(log->shown[i], reason) == 0)
            return;
    const char *name = NULL;
    vgpu_driver.cuGetErrorName(result, &name);
    snprintf(text, sizeof text, "%s gave %s, and the host's driver says: %s%s", job->coder.name,
             name ? name : "an error", reason,
             ++log->shown_count == VGPU_REASON_MAX ? " (from now on only faults are explained)"
                                                   : "");
    vgpu_job_explain(job, text);
}

void vgpu_driver_log_explain(struct vgpu_job *job, CUresult result)
{
    struct vgpu_driver_log *log = job->session->driver_log;
    int version = 0;
    if (result == CUDA_ERROR_NOT_READY || !has_room(log, CUDA_ERROR_LAUNCH_FAILED) ||
        vgpu_driver.cuDriverGetVersion(&version) != CUDA_SUCCESS || version < FIRST_WITH_LOG)
        return;
    char text[LINE_BYTES_MAX];
    size_t size = sizeof text - 1;
    if (!concerns_a_kernel(job, result) || !has_room(log, result) ||
        vgpu_driver.cuLogsDumpToMemory(&log->next, text, &size, 0) != CUDA_SUCCESS) {
        vgpu_driver.cuLogsCurrent(&log->next, 0); /* so that it explains no later failure */
        return;
    }
    /* Earlier lines are of calls that the worker made on its own account. NVIDIA's driver may end
     * with a line that only names the error. */
    size = strnlen(text, VGPU_MIN(size, sizeof text - 1));
    const char *last = take_last_line(text, &size);
    show(job, result, size ? take_last_line(text, &size) : "");
    show(job, result, last);
}
