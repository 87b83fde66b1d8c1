#include <poll.h>

#include "codec/base/clock.h"
#include "codec/base/text.h"
#include "host/cli/ask.h"
#include "host/cli/command.h"

enum {
    POLL_MILLISECONDS = 100,
    TIMEOUT_SECONDS_MAX = 30 * 24 * 3600,
};

static vgpu_status set_draining(const struct vgpu_arguments *arguments, bool drains,
                                json_t **status, struct vgpu_error *error)
{
    return ask_host_for(vgpu_arguments_get(arguments, "dir"),
                        json_pack("{sssb}", "command", "drain", "draining", drains), status, error);
}

/* Until their workers are gone too, since those hold the devices. */
static vgpu_status await_none(const char *folder, int64_t deadline, json_t **status,
                              struct vgpu_error *error)
{
    while (number_of(*status, "workers") > number_of(*status, "monitors")) {
        if (!json_is_true(json_object_get(*status, "draining")))
            return vgpu_fail(error, VGPU_DENIED, "somebody ran `vgpu-host undrain` meanwhile");
        if (vgpu_now() >= deadline)
            return vgpu_fail(
                error, VGPU_TIMEOUT,
                "the time is up, with %lld of the sessions left, and the host is still "
                "draining; wait again, or end them with `vgpu-host kill`",
                number_of(*status, "sessions"));
        poll(NULL, 0, POLL_MILLISECONDS);
        json_decref(*status);
        *status = NULL;
        VGPU_TRY(ask_host(folder, "status", status, error));
    }
    return VGPU_OK;
}

static vgpu_status drain(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    const char *timeout = vgpu_arguments_get(arguments, "timeout");
    unsigned seconds = 0;
    VGPU_TRY(arguments_check_unit(arguments, "timeout", error));
    if (timeout && !vgpu_text_duration(timeout, TIMEOUT_SECONDS_MAX, &seconds))
        return vgpu_fail(
            error, VGPU_INVALID,
            "--timeout cannot be \"%.40s\"; use a time from 1 s to 30 days, such as 90s "
            "or 10min",
            timeout);
    json_t *report = NULL;
    VGPU_TRY(set_draining(arguments, true, &report, error));
    vgpu_status status = VGPU_OK;
    if (timeout || vgpu_arguments_get(arguments, "wait"))
        status =
            await_none(vgpu_arguments_get(arguments, "dir"),
                       timeout ? vgpu_now() + seconds * VGPU_SECOND : VGPU_NEVER, &report, error);
    if (report && vgpu_arguments_get(arguments, "json"))
        print_json(report);
    else if (status == VGPU_OK)
        printf("The host refuses new sessions, and has %lld left.\n",
               number_of(report, "sessions"));
    json_decref(report);
    return status;
}

static vgpu_status undrain(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    json_t *report = NULL;
    VGPU_TRY(set_draining(arguments, false, &report, error));
    if (vgpu_arguments_get(arguments, "json"))
        print_json(report);
    else
        puts("The host takes new sessions.");
    json_decref(report);
    return VGPU_OK;
}

static const struct vgpu_setting DRAIN_FLAGS[] = {
    FOLDER_FLAG,
    {.flag = "wait", .help = "Return only when no session is left"},
    {.flag = "timeout", .argument = "TIME", .help = "Wait at most this long, and then exit 1"},
    {.flag = "json", .help = "Print the status as one JSON object"},
    {0},
};

const struct command command_drain = {
    .name = "drain",
    .summary = "Refuse new sessions, and let the open ones finish",
    .example = "vgpu-host drain --dir /var/lib/vgpu --wait --timeout 30min",
    .syntax.flags = DRAIN_FLAGS,
    .run = drain,
};

static const struct vgpu_setting UNDRAIN_FLAGS[] = {
    FOLDER_FLAG,
    {.flag = "json", .help = "Print the status as one JSON object"},
    {0},
};

const struct command command_undrain = {
    .name = "undrain",
    .summary = "Take new sessions again",
    .example = "vgpu-host undrain --dir /var/lib/vgpu",
    .syntax.flags = UNDRAIN_FLAGS,
    .run = undrain,
};
