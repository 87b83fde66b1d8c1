/* The driver's log, and its notifications. It calls what is registered when asked to stop the
 * profiler. */
#include <cudaProfiler.h>
#include <sched.h>
#include <stdlib.h>

#include "tests/marshalling/client/scenario.h"

struct notification {
    CUasyncNotificationInfo info;
    CUasyncCallbackHandle handle;
    atomic_int count;
};

static void notice(CUasyncNotificationInfo *info, void *data, CUasyncCallbackHandle handle)
{
    struct notification *heard = data;
    heard->info = *info;
    heard->handle = handle;
    heard->count++;
}

void check_notifications(void)
{
    struct notification heard = {0};
    CUasyncCallbackHandle handle = NULL;
    record_next("cuDeviceRegisterAsyncNotification", 1, ERROR);
    RETURNS(cuDeviceRegisterAsyncNotification(0, notice, &heard, &handle), ERROR);
    SAME(arrived(0, "device"), driver_device(0));
    SUCCEEDS(cuDeviceRegisterAsyncNotification(2, notice, &heard, &handle));
    SUCCEEDS(cuProfilerStop());
    while (handle && !heard.count)
        sched_yield();
    SAME(heard.info.type, CU_ASYNC_NOTIFICATION_TYPE_OVER_BUDGET);
    SAME(heard.info.info.overBudget.bytesOverBudget, BYTES_OVER_BUDGET);
    SAME(heard.handle, handle);
    record_next("cuDeviceUnregisterAsyncNotification", 1, ERROR);
    RETURNS(cuDeviceUnregisterAsyncNotification(2, handle), ERROR);
    record_next("cuDeviceUnregisterAsyncNotification", 1, CUDA_SUCCESS);
    SUCCEEDS(cuDeviceUnregisterAsyncNotification(2, handle));
    SAME(arrived(0, "device"), driver_device(2));
    SAME(arrived(0, "callback"), NOTIFIER_HANDLE + driver_device(2));
    SAME(heard.count, 1);
}

struct line {
    CUlogLevel level;
    char text[64];
    size_t length;
};

static void keep_line(void *data, CUlogLevel level, char *text, size_t length)
{
    struct line *line = data;
    *line = (struct line){level, .length = length};
    snprintf(line->text, sizeof line->text, "%s", text);
}

void check_loggers(void)
{
    struct line line = {0};
    CUlogsCallbackHandle handle = NULL;
    record_next("cuLogsRegisterCallback", 1, ERROR);
    RETURNS(cuLogsRegisterCallback(keep_line, &line, &handle), ERROR);
    SUCCEEDS(cuLogsRegisterCallback(keep_line, &line, &handle));
    SUCCEEDS(cuProfilerStop());
    SAME(line.level, CU_LOG_LEVEL_WARNING);
    SAME(strcmp(line.text, LOG_LINE), 0);
    SAME(line.length, strlen(LOG_LINE));
    record_next("cuLogsUnregisterCallback", 1, ERROR);
    RETURNS(cuLogsUnregisterCallback(handle), ERROR);
    record_next("cuLogsUnregisterCallback", 1, CUDA_SUCCESS);
    SUCCEEDS(cuLogsUnregisterCallback(handle));
    SAME(arrived(0, "callback"), LOGGER_HANDLE);
}

static void check_dump_to_file(void)
{
    char path[FILENAME_MAX], text[64] = "";
    CUlogIterator iterator = 100;
    snprintf(path, sizeof path, "%s.log", getenv(TAPE_VARIABLE));
    SUCCEEDS(cuLogsDumpToFile(&iterator, path, 5));
    SAME(iterator, 106);
    FILE *file = fopen(path, "re");
    SAME(file && fgets(text, sizeof text, file) && strcmp(text, LOG_LINE) == 0, true);
    if (file)
        fclose(file);
    record_next("cuLogsDumpToMemory", 1, ERROR);
    RETURNS(cuLogsDumpToFile(NULL, path, 0), ERROR);
    SAME(arrived(0, "iterator?"), false);
}

void check_log_dumps(void)
{
    char text[64] = "", start[8] = "";
    size_t size = sizeof text;
    CUlogIterator iterator = 10;
    SUCCEEDS(cuLogsDumpToMemory(&iterator, text, &size, 3));
    SAME(strcmp(text, LOG_LINE), 0);
    SAME(size, strlen(LOG_LINE));
    SAME(iterator, 14);
    size = sizeof start;
    SUCCEEDS(cuLogsDumpToMemory(NULL, start, &size, 0));
    SAME(size, sizeof start - 1);
    SAME(strncmp(start, LOG_LINE, size), 0);
    record_next("cuLogsDumpToMemory", 1, ERROR);
    RETURNS(cuLogsDumpToMemory(NULL, text, &size, 0), ERROR);
    SAME(arrived(0, "iterator?"), false);
    check_dump_to_file();
}
