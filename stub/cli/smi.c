#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/text.h"
#include "stub/cli/fleet.h"
#include "stub/cli/json.h"
#include "stub/cli/query.h"
#include "stub/cli/session_list.h"
#include "stub/cli/verbs.h"

#define UNKNOWN "-"

struct cell {
    char text[VGPU_SIZE_TEXT_BYTES];
};

static struct cell size_cell(const json_t *object, const char *key)
{
    struct cell cell;
    vgpu_text_size((uint64_t)number_of(object, key), cell.text);
    return cell;
}

static struct cell reading_cell(const json_t *object, const char *key, double per, const char *unit)
{
    struct cell cell = {UNKNOWN};
    if (json_is_integer(json_object_get(object, key)))
        snprintf(cell.text, sizeof cell.text, "%.0f%s", (double)number_of(object, key) / per, unit);
    return cell;
}

#define DEVICE_ROW "  %-*s  %10s  %10s  %4s  %5s  %6s  %s\n"

static void print_devices(const json_t *devices)
{
    size_t width = strlen("NAME");
    for (size_t i = 0; i < json_array_size(devices); i++) {
        size_t length = strlen(text_or(json_array_get(devices, i), "name", UNKNOWN));
        width = length > width ? length : width;
    }
    printf("GPU" DEVICE_ROW, (int)width, "NAME", "USED", "SIZE", "LOAD", "TEMP", "POWER", "BUS ID");
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *device = json_array_get(devices, i);
        printf("%-3zu" DEVICE_ROW, i, (int)width, text_or(device, "name", UNKNOWN),
               size_cell(device, "memory_used_bytes").text,
               size_cell(device, "memory_total_bytes").text,
               reading_cell(device, "utilization_percent", 1, "%").text,
               reading_cell(device, "temperature_celsius", 1, " C").text,
               reading_cell(device, "power_milliwatts", 1000, " W").text,
               text_or(device, "pci_bus_id", UNKNOWN));
    }
}

static void print_processes(const json_t *devices)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *processes = json_object_get(json_array_get(devices, i), "processes");
        for (size_t j = 0; j < json_array_size(processes); j++) {
            const json_t *process = json_array_get(processes, j);
            if (count++ == 0)
                printf("GPU  %10s  %10s  %s\n", "PID", "USED", "PROGRAM");
            printf("%-3zu  %10lld  %10s  %s\n", i, number_of(process, "pid"),
                   size_cell(process, "memory_used_bytes").text, text_or(process, "name", UNKNOWN));
        }
    }
    if (!count)
        puts("None of this tenant's processes is using a GPU.");
}

static struct cell state_cell(const json_t *session)
{
    struct cell cell;
    snprintf(cell.text, sizeof cell.text, number_of(session, "place") ? "%.10s (%u)" : "%.10s",
             text_or(session, "state", UNKNOWN), (unsigned)number_of(session, "place"));
    return cell;
}

static struct cell waking_cell(const json_t *session)
{
    struct cell cell = {UNKNOWN};
    const json_t *seconds = json_object_get(session, "wake_seconds");
    if (json_is_real(seconds))
        snprintf(cell.text, sizeof cell.text, "%.3f s", json_real_value(seconds));
    return cell;
}

static void print_detail(const json_t *session, const char *key)
{
    if (json_is_string(json_object_get(session, key)))
        printf(", %s %s", key, text_of(session, key));
}

#define SESSION_ROW "%-11s  %-12s  %10s  %10s  %10s  %9s  %s"

static void print_sessions(const json_t *sessions, bool names_hosts)
{
    if (json_array_size(sessions))
        printf("\n" SESSION_ROW "\n", "ID", "STATE", "PID", "USED", "PARKED", "WAKING", "PROGRAM");
    for (size_t i = 0; i < json_array_size(sessions); i++) {
        const json_t *session = json_array_get(sessions, i);
        printf(SESSION_ROW, text_or(session, "id", UNKNOWN), state_cell(session).text,
               reading_cell(session, "pid", 1, "").text,
               size_cell(session, "memory_used_bytes").text,
               size_cell(session, "parked_bytes").text, waking_cell(session).text,
               text_or(session, "program", UNKNOWN));
        print_detail(session, "user");
        print_detail(session, "pod");
        if (names_hosts)
            print_detail(session, "host");
        putchar('\n');
    }
}

static void print_hosts(const json_t *hosts)
{
    for (size_t i = 0; i < json_array_size(hosts); i++) {
        const json_t *host = json_array_get(hosts, i);
        const char *name = json_array_size(hosts) > 1 ? text_or(host, "host", UNKNOWN) : "";
        json_int_t waiting = number_of(host, "waiting");
        if (waiting)
            printf("\n%s%sThe host's queue has %lld program%s.\n", name, *name ? ": " : "", waiting,
                   waiting == 1 ? "" : "s");
        if (json_is_string(json_object_get(host, "drain")))
            printf("\n%s%s%s.\n", name, *name ? ": " : "", text_of(host, "drain"));
    }
}

static void print_tables(const json_t *query)
{
    const json_t *devices = json_object_get(query, "devices");
    printf("Driver %s, CUDA %s\n\n", text_or(query, "driver_version", UNKNOWN),
           text_or(query, "cuda_version", UNKNOWN));
    if (!json_array_size(devices)) {
        puts("This tenant has no GPU on the host; ask its operator.");
        return;
    }
    print_devices(devices);
    putchar('\n');
    print_processes(devices);
    const json_t *hosts = json_object_get(query, "hosts");
    print_sessions(json_object_get(query, "sessions"), json_array_size(hosts) > 1);
    print_hosts(hosts);
}

static int run(const struct vgpu_arguments *arguments)
{
    fleet_show_whole_pool();
    json_t *query = query_take();
    if (!query)
        return EXIT_FAILURE;
    struct vgpu_error error;
    if (session_list_add(query, &error) != VGPU_OK) {
        json_decref(query);
        return report_failure(&error);
    }
    if (vgpu_arguments_get(arguments, "json")) {
        json_dumpf(query, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        print_tables(query);
    }
    json_decref(query);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return EXIT_SUCCESS;
    return report_failure(&(struct vgpu_error){"cannot write to standard output"});
}

static const struct vgpu_setting FLAGS[] = {{.flag = "json"}, {0}};

const struct verb verb_smi = {
    .name = "smi",
    .usage = " [--json]",
    .summary = "Show your GPUs, their memory, and your processes on them",
    .details =
        "  --json  Print one object for scripts, with sizes in bytes and null for what a device\n"
        "          can't tell.\n\n"
        "SIZE is your tenant's quota, and USED is what its processes hold, on any machine. LOAD,\n"
        "TEMP and POWER are those of the whole device, which other tenants may share.\n"
        "PARKED is what the host has moved into its RAM, and WAKING is how long the session last\n"
        "took to come back. `vgpu kill` takes an ID.\n\n"
        "Examples:\n"
        "  watch vgpu smi\n"
        "  vgpu smi --json | jq '.devices[0].memory_free_bytes'\n",
    .syntax.flags = FLAGS,
    .run = run,
};
