/* The driver's log of errors, and its asynchronous notifications. */
#include <semaphore.h>
#include <stdatomic.h>

#include "tests/cuda/support/cases.h"

enum {
    LOG_BYTES = 25600
};

static char text[LOG_BYTES];

static void cause_an_error(void)
{
    FAILS(cuModuleLoadData(&(CUmodule){0},
                           ".version 8.0\n.target sm_75\n.address_size 64\n.nonesuch"),
          CUDA_ERROR_INVALID_PTX);
}

static CUlogIterator end_of_log(void)
{
    CUlogIterator end;
    CHECK(cuLogsCurrent(&end, 0));
    return end;
}

static size_t dump(CUlogIterator *iterator)
{
    size_t size = sizeof text;
    memset(text, '#', sizeof text);
    CHECK(cuLogsDumpToMemory(iterator, text, &size, 0));
    EXPECT(!size || (strlen(text) == size && text[size - 1] == '\n'), "%zu bytes: %s", size, text);
    return size;
}

static void an_iterator_gives_each_message_once(void)
{
    cause_an_error();
    CUlogIterator next = end_of_log();
    SAME(dump(&next), 0);
    cause_an_error();
    size_t latest = dump(&next);
    EXPECT(latest && strstr(text, "[E]"), "the log is: %s", text);
    SAME(next, end_of_log());
    SAME(dump(&next), 0);
    EXPECT(dump(NULL) > latest, "the whole log is: %s", text);
}

static void a_buffer_that_holds_no_message_is_refused(void)
{
    char small[] = "........";
    size_t size = 4;
    cause_an_error();
    FAILS(cuLogsDumpToMemory(NULL, small, &size, 0), CUDA_ERROR_INVALID_VALUE);
    SAME(size, 0);
    EXPECT(strcmp(small + 4, "....") == 0, "the log overran its buffer");
    size = sizeof text;
    FAILS(cuLogsDumpToMemory(NULL, NULL, &size, 0), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuLogsCurrent(&(CUlogIterator){0}, 1), CUDA_ERROR_INVALID_VALUE);
}

static void the_log_goes_to_the_programs_file(void)
{
    CUlogIterator next = end_of_log(), same = next;
    char path[64], written[LOG_BYTES] = "";
    FILE *file = tmpfile();
    EXPECT(file, "there is no temporary file");
    /* This names another file in any other process. */
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    cause_an_error();
    CHECK(cuLogsDumpToFile(&next, path, 0));
    SAME(fread(written, 1, sizeof written - 1, file), dump(&same));
    EXPECT(*written && strcmp(written, text) == 0, "the file holds: %s", written);
    SAME(next, same);
    fclose(file);
}

struct listener {
    sem_t heard;
    atomic_uint errors;
};

static void listen_to_log(void *data, CUlogLevel level, char *message, size_t length)
{
    struct listener *listener = data;
    EXPECT(length && strlen(message) <= length, "a message of %zu bytes is: %s", length, message);
    if (level != CU_LOG_LEVEL_ERROR)
        return;
    listener->errors++;
    CHECK(sem_post(&listener->heard));
}

static void callbacks_hear_errors_until_they_are_unregistered(void)
{
    static struct listener listeners[2];
    CUlogsCallbackHandle handles[2];
    for (int i = 0; i < 2; i++) {
        CHECK(sem_init(&listeners[i].heard, 0, 0));
        CHECK(cuLogsRegisterCallback(listen_to_log, &listeners[i], &handles[i]));
    }
    cause_an_error();
    for (int i = 0; i < 2; i++)
        CHECK(sem_wait(&listeners[i].heard));
    CHECK(cuLogsUnregisterCallback(handles[0]));
    unsigned before = listeners[0].errors;
    cause_an_error();
    CHECK(sem_wait(&listeners[1].heard));
    CHECK(cuLogsUnregisterCallback(handles[1]));
    SAME(listeners[0].errors, before);
    FAILS(cuLogsRegisterCallback(NULL, NULL, handles), CUDA_ERROR_INVALID_VALUE);
}

static void take_notice(CUasyncNotificationInfo *info, void *data, CUasyncCallbackHandle handle)
{
    (void)info, (void)data, (void)handle;
}

static void each_registration_for_notices_has_its_own_handle(void)
{
    CUasyncCallbackHandle first, second;
    CUresult result = cuDeviceRegisterAsyncNotification(gpu.device, take_notice, NULL, &first);
    if (result == CUDA_ERROR_NOT_SUPPORTED) {
        puts("SKIPPED: the device gives no notifications");
        return;
    }
    CHECK(result);
    CHECK(cuDeviceRegisterAsyncNotification(gpu.device, take_notice, NULL, &second));
    EXPECT(first != second, "both are %p", (void *)first);
    FAILS(cuDeviceRegisterAsyncNotification(-1, take_notice, NULL, &(CUasyncCallbackHandle){0}),
          CUDA_ERROR_INVALID_DEVICE);
    CHECK(cuDeviceUnregisterAsyncNotification(gpu.device, first));
    CHECK(cuDeviceUnregisterAsyncNotification(gpu.device, second));
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(an_iterator_gives_each_message_once),
        CASE(a_buffer_that_holds_no_message_is_refused),
        CASE(the_log_goes_to_the_programs_file),
        CASE(callbacks_hear_errors_until_they_are_unregistered),
        CASE(each_registration_for_notices_has_its_own_handle),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
