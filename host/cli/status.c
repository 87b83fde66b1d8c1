#include <time.h>

#include "codec/base/text.h"
#include "host/cli/ask.h"
#include "host/cli/command.h"
#include "host/cli/table.h"

static void print_drain(const json_t *status)
{
    printf("Draining  so new sessions are refused, until `vgpu-host undrain`%s\n",
           json_is_true(json_object_get(status, "drain_lasts")) ? "" : " or a restart");
    time_t deadline = number_of(status, "drain_deadline");
    struct tm parts;
    char date[32];
    if (deadline && gmtime_r(&deadline, &parts) && strftime(date, sizeof date, "%F %R UTC", &parts))
        printf("Deadline  %s\n", date);
    if (json_is_string(json_object_get(status, "drain_message")))
        printf("Message   %s\n", text_of(status, "drain_message"));
}

static void print_status(const json_t *status)
{
    long long version = number_of(status, "driver_version");
    printf("Serving   for %s (vgpu %s, pid %lld)\n",
           duration_text(json_object_get(status, "uptime_seconds")).text,
           text_of(status, "release"), number_of(status, "pid"));
    if (json_is_true(json_object_get(status, "draining")))
        print_drain(status);
    if (json_is_string(json_object_get(status, "upgrade_error")))
        printf("Upgrade   failed: %s\n", text_of(status, "upgrade_error"));
    printf("Listen    %s\n", text_of(status, "listen"));
    printf("Socket    %s\n", text_of(status, "socket"));
    if (json_is_string(json_object_get(status, "metrics")))
        printf("Metrics   http://%s/metrics\n", text_of(status, "metrics"));
    printf("Driver    %s, CUDA %lld.%lld\n", text_of(status, "driver"), version / 1000,
           version % 1000 / 10);
    const json_t *devices = json_object_get(status, "device_details");
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *device = json_array_get(devices, i);
        printf("Device %-2zu %s, %s\n", i, text_of(device, "name"),
               usage_text(json_object_get(device, "used_bytes"),
                          json_object_get(device, "memory_bytes"))
                   .text);
    }
    printf("Sessions  %lld of %lld; %lld since the start\n", number_of(status, "sessions"),
           number_of(status, "max_sessions"), number_of(status, "sessions_started"));
    if (number_of(status, "waiting"))
        printf("Waiting   %lld\n", number_of(status, "waiting"));
    if (number_of(status, "swap_bytes"))
        printf("Parked    %lld, in %s of swap\n", number_of(status, "parked"),
               usage_text(json_object_get(status, "parked_bytes"),
                          json_object_get(status, "swap_bytes"))
                   .text);
    printf("Sandbox   %s\n", json_is_true(json_object_get(status, "sandbox")) ? "on" : "off");
    const json_t *warnings = json_object_get(status, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        printf("Warning   %s\n", json_string_value(json_array_get(warnings, i)));
}

static json_t *describe_failure(const struct vgpu_error *error)
{
    char text[sizeof error->text];
    vgpu_text_clean(text, sizeof text, error->text);
    return json_pack("{sbss}", "serving", false, "error", text);
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    json_t *report = NULL;
    vgpu_status status = ask_host(vgpu_arguments_get(arguments, "dir"), "status", &report, error);
    if (status != VGPU_OK)
        report = describe_failure(error);
    if (vgpu_arguments_get(arguments, "json"))
        print_json(report);
    else if (status == VGPU_OK)
        print_status(report);
    json_decref(report);
    return status;
}

static const struct vgpu_setting FLAGS[] = {
    FOLDER_FLAG,
    {.flag = "json", .help = "Print one JSON object, for scripts"},
    {0},
};

const struct command command_status = {
    .name = "status",
    .summary = "Show the running host; exits 0 only if it is serving",
    .example = "vgpu-host status --dir /var/lib/vgpu",
    .syntax.flags = FLAGS,
    .run = run,
};
