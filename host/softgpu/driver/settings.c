#include "host/softgpu/driver/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/text.h"
#include "codec/base/uuid.h"
#include "host/softgpu/driver/call.h"
#include "host/softgpu/driver/names.h"

enum {
    USUAL_QUEUES = 8,
    QUEUES_MAX = 32,
};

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

static bool parse_dry_run(const char *text, struct soft_settings *settings)
{
    return vgpu_text_switch(text, &settings->is_dry_run);
}

static bool parse_strictness(const char *text, struct soft_settings *settings)
{
    return soft_strictness_parse(text, &settings->strictness);
}

/* The variable is NVIDIA's, so a value that is no use here is passed over. */
static unsigned count_queues(const char *text)
{
    long count;
    return text && soft_parse_number(text, QUEUES_MAX, &count) && count ? (unsigned)count
                                                                        : USUAL_QUEUES;
}

static bool parse_version(const char *text, struct soft_settings *settings)
{
    (void)settings;
    return soft_parse_version(text, &(int){0});
}

static bool parse_quiet(const char *text, struct soft_settings *settings)
{
    return vgpu_text_switch(text, &settings->is_quiet);
}

static bool parse_board(const char *text, struct soft_settings *settings)
{
    long fd;
    bool good = soft_parse_number(text, INT32_MAX, &fd) && fcntl((int)fd, F_GETFD) >= 0;
    settings->board = (int)fd;
    return good;
}

/* By its number, or by a start of its UUID that no other has; -1 for neither. */
static int find_device(const char *name, int count, const char *kind)
{
    long number;
    if (soft_parse_number(name, count - 1, &number))
        return (int)number;
    int found = -1, matches = 0;
    for (int device = 0; device < count && strlen(name) > strlen(kind); device++) {
        CUuuid uuid = soft_uuid(device);
        char text[VGPU_UUID_TEXT_BYTES];
        vgpu_uuid_spell(text, kind, uuid.bytes);
        if (strstr(text, name) == text) {
            found = device;
            matches++;
        }
    }
    return matches == 1 ? found : -1;
}

/* The list ends at an entry that names no device. One that repeats a device hides them all. */
static void choose_visible(const char *list, struct soft_settings *settings)
{
    int count = settings->devices;
    for (int i = 0; i < count; i++)
        settings->numbers[i] = i;
    if (!list)
        return;
    settings->devices = 0;
    for (unsigned seen = 0; *list; list += strcspn(list, ","), list += *list == ',') {
        char name[48];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(list, ","), list);
        int device = find_device(name, count, settings->strictness & SOFT_MIG ? "MIG" : "GPU");
        if (device >= 0 && seen >> device & 1)
            settings->devices = 0;
        if (device < 0 || seen >> device & 1)
            return;
        seen |= 1U << device;
        settings->numbers[settings->devices++] = device;
    }
}

static const struct variable {
    const char *name;
    bool (*parse)(const char *text, struct soft_settings *settings);
    const char *remedy;
} VARIABLES[] = {
    {"VGPU_SOFT_MODE", parse_mode, "async, lazy or inline"},
    {"VGPU_SOFT_DEVICES", parse_devices, "a number from 0 to 16"},
    {"VGPU_SOFT_DRY_RUN", parse_dry_run, "0 or 1"},
    {"VGPU_SOFT_STRICT", parse_strictness, SOFT_STRICT_REMEDY},
    {"VGPU_SOFT_VERSION", parse_version, "a CUDA version from 12.0 to 13.5"},
    {"VGPU_SOFT_QUIET", parse_quiet, "0 or 1"},
    {"VGPU_SOFT_BOARD", parse_board, "the number of an open file that can be written"},
    {"VGPU_SOFT_FAIL", parse_failures,
     "FUNCTION:CALL:ERROR, such as cuMemAlloc:3:CUDA_ERROR_OUT_OF_MEMORY, for a function that the "
     "software device has; up to 16, with commas between"},
};

CUresult soft_settings_load(void)
{
    struct soft_settings settings = {.mode = SOFT_ASYNC, .devices = 1, .board = -1};
    struct vgpu_error error;
    if (!soft_model_load(&settings.model, &error))
        return soft_refuse(CUDA_ERROR_INVALID_VALUE, "%s", error.text);
    for (const struct variable *row = VARIABLES; row < VARIABLES + VGPU_COUNT(VARIABLES); row++) {
        const char *text = getenv(row->name);
        if (text && *text && !row->parse(text, &settings))
            return soft_refuse(CUDA_ERROR_INVALID_VALUE, "%s is '%.200s'; set it to %s", row->name,
                               text, row->remedy);
    }
    settings.queue_count = count_queues(getenv("CUDA_DEVICE_MAX_CONNECTIONS"));
    if (settings.strictness & SOFT_HOLES && !soft_forbid_holes())
        return soft_refuse(CUDA_ERROR_OPERATING_SYSTEM,
                           "VGPU_SOFT_STRICT has holes, which needs seccomp: %s; leave that out",
                           strerror(errno));
    choose_visible(getenv("CUDA_VISIBLE_DEVICES"), &settings);
    /* A second try at cuInit goes on counting calls where the first left off. */
    if (!soft_settings.failure_count)
        soft_settings = settings;
    return CUDA_SUCCESS;
}
