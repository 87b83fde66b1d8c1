#include "stub/cuda/api/driver_log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "codec/base/log.h"
#include "codec/base/rlimit.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/core/object.h"

enum {
    LINE_MAX_WAITING = 1024
};

struct vgpu_log_line {
    STAILQ_ENTRY(vgpu_log_line) link;
    uint64_t logger;
    CUlogLevel level;
    size_t size;
    char text[];
};

struct vgpu_driver_log {
    pthread_mutex_t running; /* recursive, since a logger may call CUDA */
    pthread_mutex_t lock;
    STAILQ_HEAD(, vgpu_log_line) lines;
};

bool vgpu_driver_log_init(struct vgpu_host *host)
{
    struct vgpu_driver_log *log = host->log = malloc(sizeof *log);
    if (!log)
        return false;
    log->running = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    pthread_mutex_init(&log->lock, NULL);
    STAILQ_INIT(&log->lines);
    return true;
}

void vgpu_driver_log_receive(struct vgpu_host *host, uint64_t logger, CUlogLevel level,
                             const void *text, size_t size)
{
    struct vgpu_driver_log *log = host->log;
    bool fits = host->log_line_count < LINE_MAX_WAITING && size <= VGPU_LOG_BYTES_MAX;
    struct vgpu_log_line *line = fits ? calloc(1, sizeof *line + size + 1) : NULL;
    if (!line)
        return;
    line->logger = logger;
    line->level = level;
    line->size = size;
    if (size)
        memcpy(line->text, text, size);
    pthread_mutex_lock(&log->lock);
    STAILQ_INSERT_TAIL(&log->lines, line, link);
    host->log_line_count++;
    pthread_mutex_unlock(&log->lock);
}

static struct vgpu_log_line *take_line(struct vgpu_driver_log *log)
{
    pthread_mutex_lock(&log->lock);
    struct vgpu_log_line *line = STAILQ_FIRST(&log->lines);
    if (line)
        STAILQ_REMOVE_HEAD(&log->lines, link);
    pthread_mutex_unlock(&log->lock);
    return line;
}

void vgpu_driver_log_run(struct vgpu_host *host)
{
    struct vgpu_driver_log *log = host->log;
    pthread_mutex_lock(&log->running);
    for (struct vgpu_log_line *line; (line = take_line(log)); host->log_line_count--) {
        const struct vgpu_item *item = vgpu_item_find(VGPU_LOGGER, line->logger);
        if (item && item->logger.function)
            item->logger.function(item->logger.data, line->level, line->text, line->size);
        free(line);
    }
    pthread_mutex_unlock(&log->running);
}

CUresult vgpu_cuLogsRegisterCallback(struct vgpu_call *call, CUlogsCallback callbackFunc,
                                     void *userData, CUlogsCallbackHandle *callback_out)
{
    if (!callbackFunc)
        return CUDA_ERROR_INVALID_VALUE;
    /* Posted calls may log too, and with nobody reading, their lines would stop the worker. */
    struct vgpu_host *host = vgpu_call_host(call);
    struct vgpu_item *item = vgpu_session_listen(&host->session) == VGPU_OK
                                 ? vgpu_item_create(call, VGPU_LOGGER, 0)
                                 : NULL;
    if (!item)
        return CUDA_ERROR_OUT_OF_MEMORY;
    pthread_mutex_lock(&host->log->running);
    item->logger = (struct vgpu_logger){callbackFunc, userData};
    pthread_mutex_unlock(&host->log->running);
    CUlogsCallbackHandle unwanted;
    return vgpu_item_created(item, callback_out ? callback_out : &unwanted,
                             vgpu_wait_cuLogsRegisterCallback(call, item->base.id));
}

CUresult vgpu_cuLogsUnregisterCallback(struct vgpu_call *call, CUlogsCallbackHandle callback)
{
    if (!vgpu_item_find(VGPU_LOGGER, vgpu_id_of(callback)))
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(vgpu_wait_cuLogsUnregisterCallback(call, callback));
    struct vgpu_driver_log *log = call->host->log;
    pthread_mutex_lock(&log->running);
    vgpu_driver_log_run(call->host);
    vgpu_item_destroy(vgpu_id_of(callback));
    pthread_mutex_unlock(&log->running);
    return CUDA_SUCCESS;
}

CUresult vgpu_cuLogsDumpToMemory(struct vgpu_call *call, CUlogIterator *iterator, char *buffer,
                                 size_t *size, unsigned int flags)
{
    if (!buffer || !size)
        return CUDA_ERROR_INVALID_VALUE;
    const char *text = NULL;
    size_t room = *size = VGPU_MIN(*size, VGPU_LOG_BYTES_MAX);
    VGPU_CUDA_TRY(vgpu_wait_cuLogsDumpToMemory(call, iterator, size, flags, &text));
    snprintf(buffer, room, "%s", text ? text : "");
    return CUDA_SUCCESS;
}

/* The file is the client's. */
CUresult vgpu_cuLogsDumpToFile(struct vgpu_call *call, CUlogIterator *iterator,
                               const char *pathToFile, unsigned int flags)
{
    if (!pathToFile)
        return CUDA_ERROR_INVALID_VALUE;
    const char *text = NULL;
    size_t size = VGPU_LOG_BYTES_MAX;
    CUlogIterator next = iterator ? *iterator : 0;
    VGPU_CUDA_TRY(vgpu_wait_cuLogsDumpToMemory(call, iterator ? &next : NULL, &size, flags, &text));
    FILE *file = fopen(pathToFile, "ae");
    bool written = file && fputs(text ? text : "", file) >= 0;
    if (!file || fclose(file) != 0 || !written) {
        vgpu_log(VGPU_LOG_WARN, "cuLogsDumpToFile: cannot write %s: %s", pathToFile,
                 vgpu_cause_of(errno, NULL).text);
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (iterator)
        *iterator = next;
    return CUDA_SUCCESS;
}
