#include "codec/base/text.h"
#include "host/cli/ask.h"
#include "host/cli/command.h"

static void print_status(const json_t *status)
{
    char uptime[48];
    format_duration(number_of(status, "uptime_seconds"), uptime, sizeof uptime);
    long long version = number_of(status, "driver_version");
    printf("Serving   for %s (vgpu %s, pid %lld)\n", uptime, text_of(status, "release"),
           number_of(status, "pid"));
    printf("Listen    %s\n", text_of(status, "listen"));
    printf("Socket    %s\n", text_of(status, "socket"));
    printf("Driver    %s, CUDA %lld.%lld\n", text_of(status, "driver"), version / 1000,
           version % 1000 / 10);
    const json_t *devices = json_object_get(status, "devices");
    for (size_t i = 0; i < json_array_size(devices); i++)
        printf("Device %-2zu %s\n", i, json_string_value(json_array_get(devices, i)));
    printf("Sessions  %lld of %lld; %lld since the start\n", number_of(status, "sessions"),
           number_of(status, "max_sessions"), number_of(status, "sessions_started"));
}

static json_t *describe_failure(const struct vgpu_error *error)
{
    char text[sizeof error->text];
    vgpu_text_clean(text, sizeof text, error->text);
    return json_pack("{sbss}", "serving", false, "error", text);
}

static vgpu_status run(const struct arguments *arguments, struct vgpu_error *error)
{
    json_t *report = NULL;
    vgpu_status status = ask_host(arguments_get(arguments, "dir"), "status", &report, error);
    if (status != VGPU_OK)
        report = describe_failure(error);
    if (arguments_get(arguments, "json"))
        print_json(report);
    else if (status == VGPU_OK)
        print_status(report);
    json_decref(report);
    return status;
}

static const struct option_row OPTIONS[] = {
    {"dir", "D", "The host's folder", true},
    {"json", NULL, "Print one JSON object, for scripts", false},
    {0},
};

const struct command command_status = {
    .name = "status",
    .summary = "Show the running host; exits 0 only if it is serving",
    .example = "vgpu-host status --dir /var/lib/vgpu",
    .options = OPTIONS,
    .run = run,
};
