#include "host/softgpu/driver/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/softgpu/driver/call.h"
#include "host/softgpu/driver/names.h"

struct soft_settings soft_settings;

static bool parse_mode(const char *text, struct soft_settings *settings)
{
    static const char *const NAMES[] = {"async", "lazy", "inline"};
    for (size_t mode = 0; mode < VGPU_COUNT(NAMES); mode++) {
        settings->mode = (enum soft_mode)mode;
        if (strcmp(text, NAMES[mode]) == 0)
            return true;
    }
    return false;
}

static bool parse_devices(const char *text, struct soft_settings *settings)
{
    long count;
    bool good = soft_parse_number(text, SOFT_DEVICES_MAX, &count);
    settings->devices = (int)count;
    return good;
}

static bool parse_arch(const char *text, struct soft_settings *settings)
{
    return soft_parse_arch(text, &settings->arch);
}

static bool parse_failure(const char **text, struct soft_failure *failure)
{
    char call[20], error[80];
    int size = 0;
    long number;
    if (sscanf(*text, "%63[A-Za-z0-9]:%19[0-9]:%79[A-Z0-9_]%n", failure->function, call, error,
               &size) != 3 ||
        !soft_serves(failure->function) || !soft_parse_number(call, INT32_MAX, &number) ||
        number == 0)
        return false;
    *text += size;
    failure->calls_left = number;
    failure->result = soft_parse_number(error, CUDA_ERROR_UNKNOWN, &number)
                          ? (CUresult)number
                          : soft_error_named(error);
    return failure->result != CUDA_SUCCESS;
}

static bool parse_failures(const char *text, struct soft_settings *settings)
{
    for (; settings->failure_count < SOFT_FAILURES_MAX; text++) {
        if (!parse_failure(&text, &settings->failures[settings->failure_count++]))
            return false;
        if (*text != ',')
            return *text == '\0';
    }
    return false;
}

static const struct variable {
    const char *name;
    bool (*parse)(const char *text, struct soft_settings *settings);
    const char *remedy;
} VARIABLES[] = {
    {"VGPU_SOFT_MODE", parse_mode, "async, lazy or inline"},
    {"VGPU_SOFT_DEVICES", parse_devices, "a number from 0 to 16"},
    {"VGPU_SOFT_ARCH", parse_arch, "a compute capability from 7.5 to 19.9, such as 9.0 or 90"},
    {"VGPU_SOFT_FAIL", parse_failures,
     "FUNCTION:CALL:ERROR, such as cuMemAlloc:3:CUDA_ERROR_OUT_OF_MEMORY, for a function that the "
     "software device has; up to 16, with commas between"},
};

CUresult soft_settings_load(void)
{
    struct soft_settings settings = {.mode = SOFT_ASYNC, .devices = 1, .arch = SOFT_ARCH_OLDEST};
    for (const struct variable *row = VARIABLES; row < VARIABLES + VGPU_COUNT(VARIABLES); row++) {
        const char *text = getenv(row->name);
        if (text && *text && !row->parse(text, &settings))
            return soft_refuse(CUDA_ERROR_INVALID_VALUE, "%s is '%.200s'; set it to %s", row->name,
                               text, row->remedy);
    }
    /* A second try at cuInit goes on counting calls where the first left off. */
    if (!soft_settings.failure_count)
        soft_settings = settings;
    return CUDA_SUCCESS;
}
