/* The log's limits. tests/cuda/logs.c has what holds on any driver. */
#include <stdio.h>
#include <string.h>

#include "tests/unit/softgpu/support.h"

TestSuite(logs, .timeout = 120);

static char text[25600];

static void log_errors(int count)
{
    char ptx[128];
    for (int i = 0; i < count; i++) {
        snprintf(ptx, sizeof ptx, PREAMBLE ".number%d", i);
        GIVES(cuModuleLoadData(&(CUmodule){0}, ptx), CUDA_ERROR_INVALID_PTX);
    }
}

Test(logs, the_newest_messages_are_kept_and_a_gap_is_marked)
{
    CUlogIterator next = 0;
    size_t size = sizeof text;
    start("lazy");
    capture_log();
    log_errors(100);
    OK(cuLogsDumpToMemory(NULL, text, &size, 0));
    cr_expect(strstr(text, "number0'") && !strstr(text, "left out"));
    OK(cuLogsDumpToMemory(NULL, text, &(size_t){size + 1}, 0));
    cr_expect_null(strstr(text, "left out"));
    OK(cuLogsDumpToMemory(NULL, text, &size, 0));
    cr_expect(strstr(text, "left out") && !strstr(text, "number0'") && strstr(text, "number99'"));

    log_errors(101);
    INVALID(cuLogsDumpToMemory(&next, text, &(size_t){50}, 0));
    cr_expect_eq(next, 0);
    OK(cuLogsDumpToMemory(&next, text, &(size_t){sizeof text}, 0));
    cr_expect(strstr(text, "left out") && !strstr(text, "number0'") && strstr(text, "number1'"));
    cr_expect_eq(next++, 201);
    INVALID(cuLogsDumpToMemory(&next, text, &(size_t){sizeof text}, 0));
}

static void count_and_fail(void *count, CUlogLevel level, char *message, size_t length)
{
    cr_expect(level == CU_LOG_LEVEL_ERROR && strlen(message) == length);
    if (++*(int *)count == 1)
        log_errors(1);
}

Test(logs, a_callback_runs_before_the_call_returns_and_may_call_the_driver)
{
    CUlogsCallbackHandle handle;
    int count = 0;
    start("async");
    capture_log();
    log_errors(1);
    OK(cuLogsRegisterCallback(count_and_fail, &count, &handle));
    log_errors(1);
    cr_expect_eq(count, 1);
    log_errors(1);
    cr_expect_eq(count, 3);
    OK(cuLogsUnregisterCallback(handle));
    INVALID(cuLogsUnregisterCallback(handle));
}
