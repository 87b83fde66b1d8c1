#include "host/softgpu/driver/logs.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "host/softgpu/driver/call.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/settings.h"

enum {
    ENTRIES = 100,
    ENTRY_BYTES = 896, /* a kernel's name may come before the reason */
    DUMP_BYTES = 25600,
    MESSAGE_BYTES = 1024, /* on standard error */
};

static const char TRUNCATED[] = "[CUDA][W] older messages are left out\n";

struct entry {
    CUlogLevel level;
    size_t size;
    char text[ENTRY_BYTES]; /* one line, with its end */
};

struct listener {
    CUlogsCallback function;
    void *data;
};

static struct {
    pthread_mutex_t lock; /* taken last */
    struct entry entries[ENTRIES];
    atomic_uint count, delivered;
    pthread_mutex_t delivering; /* taken before the driver's lock */
} logs = {.lock = PTHREAD_MUTEX_INITIALIZER, .delivering = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local bool is_delivering;

void soft_report(CUlogLevel level, const char *format, ...)
{
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    bool is_error = level == CU_LOG_LEVEL_ERROR;
    if (!is_error || !soft_settings.is_quiet)
        vgpu_log(is_error ? VGPU_LOG_ERROR : VGPU_LOG_WARN, "%s", message);

    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct entry entry = {.level = level};
    snprintf(entry.text, sizeof entry.text - 1, "[%02ld:%02ld:%02ld.%03ld][%d][CUDA][%c] %.800s",
             now.tv_sec / 3600 % 24, now.tv_sec / 60 % 60, now.tv_sec % 60, now.tv_nsec / 1000000,
             gettid(), is_error ? 'E' : 'W', message);
    entry.size = strcspn(entry.text, "\n") + 1;
    memcpy(entry.text + entry.size - 1, "\n", 2);
    pthread_mutex_lock(&logs.lock);
    logs.entries[logs.count++ % ENTRIES] = entry;
    pthread_mutex_unlock(&logs.lock);
}

/* The oldest entry that is still there, from `wanted` on. */
static unsigned first_kept(unsigned wanted)
{
    return logs.count - wanted > ENTRIES ? logs.count - ENTRIES : wanted;
}

static bool next_listener(uint32_t *cursor, struct listener *listener)
{
    soft_lock();
    const struct listener *found = soft_handle_next(SOFT_LOG_LISTENER, cursor);
    if (found)
        *listener = *found;
    soft_unlock();
    return found;
}

void soft_logs_deliver(void)
{
    if (logs.delivered == logs.count || is_delivering)
        return;
    is_delivering = true;
    pthread_mutex_lock(&logs.delivering);
    /* What the callbacks themselves cause waits for the next call. */
    for (unsigned end = logs.count; (int)(end - logs.delivered) > 0; logs.delivered++) {
        pthread_mutex_lock(&logs.lock);
        logs.delivered = first_kept(logs.delivered);
        const struct entry entry = logs.entries[logs.delivered % ENTRIES];
        pthread_mutex_unlock(&logs.lock);
        struct listener listener;
        for (uint32_t cursor = 0; next_listener(&cursor, &listener);) {
            struct entry own = entry;
            listener.function(listener.data, own.level, own.text, own.size);
        }
    }
    pthread_mutex_unlock(&logs.delivering);
    is_delivering = false;
}

CUresult cuLogsRegisterCallback(CUlogsCallback callbackFunc, void *userData,
                                CUlogsCallbackHandle *callback_out)
{
    soft_logs_deliver();
    SOFT_ENTER_IF(SOFT_NEEDS_NOTHING);
    SOFT_REQUIRE(callbackFunc);
    struct listener *listener = malloc(sizeof *listener);
    CUlogsCallbackHandle handle = soft_handle_open(SOFT_LOG_LISTENER, listener);
    if (!listener || !handle) {
        free(listener);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *listener = (struct listener){callbackFunc, userData};
    if (callback_out)
        *callback_out = handle;
    return CUDA_SUCCESS;
}

/* Leaving waits for any delivery that has begun, so the callback has then run for the last time. */
CUresult cuLogsUnregisterCallback(CUlogsCallbackHandle callback)
{
    SOFT_ENTER_IF(SOFT_NEEDS_NOTHING);
    struct listener *listener = soft_handle_find(SOFT_LOG_LISTENER, callback);
    SOFT_REQUIRE(listener);
    soft_handle_close(SOFT_LOG_LISTENER, callback);
    free(listener);
    return CUDA_SUCCESS;
}

CUresult cuLogsCurrent(CUlogIterator *iterator_out, unsigned int flags)
{
    SOFT_ENTER_IF(SOFT_NEEDS_NOTHING);
    SOFT_REQUIRE(iterator_out && flags == 0);
    *iterator_out = logs.count;
    return CUDA_SUCCESS;
}

/* Writes the newest entries that fit, and a null. The caller holds the log's lock. */
static CUresult copy_out(CUlogIterator *iterator, char *buffer, size_t *size)
{
    unsigned wanted = iterator ? *iterator : 0, first = first_kept(wanted);
    size_t room = *size, needed = 1;
    *size = 0;
    SOFT_REQUIRE(wanted <= logs.count);
    for (unsigned i = first; i < logs.count; i++)
        needed += logs.entries[i % ENTRIES].size;
    while (first < logs.count && needed + (first != wanted) * strlen(TRUNCATED) > room)
        needed -= logs.entries[first++ % ENTRIES].size;
    SOFT_REQUIRE(room && (first < logs.count || wanted == logs.count));
    char *end = stpcpy(buffer, first != wanted ? TRUNCATED : "");
    for (unsigned i = first; i < logs.count; i++)
        end = stpcpy(end, logs.entries[i % ENTRIES].text);
    *size = (size_t)(end - buffer);
    if (iterator)
        *iterator = logs.count;
    return CUDA_SUCCESS;
}

static CUresult dump(CUlogIterator *iterator, char *buffer, size_t *size)
{
    pthread_mutex_lock(&logs.lock);
    CUresult result = copy_out(iterator, buffer, size);
    pthread_mutex_unlock(&logs.lock);
    return result;
}

CUresult cuLogsDumpToMemory(CUlogIterator *iterator, char *buffer, size_t *size, unsigned int flags)
{
    SOFT_ENTER_IF(SOFT_NEEDS_NOTHING);
    if (!buffer)
        return soft_refuse(CUDA_ERROR_INVALID_VALUE, "cuLogsDumpToMemory: the buffer is null");
    SOFT_REQUIRE(size && flags == 0);
    return dump(iterator, buffer, size);
}

CUresult cuLogsDumpToFile(CUlogIterator *iterator, const char *pathToFile, unsigned int flags)
{
    SOFT_ENTER_IF(SOFT_NEEDS_NOTHING);
    SOFT_REQUIRE(pathToFile && flags == 0);
    char text[DUMP_BYTES];
    size_t size = sizeof text;
    CUlogIterator next = iterator ? *iterator : 0;
    SOFT_TRY(dump(&next, text, &size));
    FILE *file = fopen(pathToFile, "we");
    bool written = file && fwrite(text, 1, size, file) == size;
    if (!file || fclose(file) != 0 || !written)
        return soft_refuse(CUDA_ERROR_INVALID_VALUE, "cuLogsDumpToFile: can't write %s",
                           pathToFile);
    if (iterator)
        *iterator = next;
    return CUDA_SUCCESS;
}
