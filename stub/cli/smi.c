#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/text.h"
#include "stub/cli/fleet.h"
#include "stub/cli/query.h"
#include "stub/cli/verbs.h"

#define UNKNOWN "-"

struct cell {
    char text[VGPU_SIZE_TEXT_BYTES];
};

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : UNKNOWN;
}

static json_int_t number_of(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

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
        size_t length = strlen(text_of(json_array_get(devices, i), "name"));
        width = length > width ? length : width;
    }
    printf("GPU" DEVICE_ROW, (int)width, "NAME", "USED", "SIZE", "LOAD", "TEMP", "POWER", "BUS ID");
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *device = json_array_get(devices, i);
        printf("%-3zu" DEVICE_ROW, i, (int)width, text_of(device, "name"),
               size_cell(device, "memory_used_bytes").text,
               size_cell(device, "memory_total_bytes").text,
               reading_cell(device, "utilization_percent", 1, "%").text,
               reading_cell(device, "temperature_celsius", 1, " C").text,
               reading_cell(device, "power_milliwatts", 1000, " W").text,
               text_of(device, "pci_bus_id"));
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
                   size_cell(process, "memory_used_bytes").text, text_of(process, "name"));
        }
    }
    if (!count)
        puts("None of this tenant's processes is using a GPU.");
}

static void print_tables(const json_t *query)
{
    const json_t *devices = json_object_get(query, "devices");
    printf("Driver %s, CUDA %s\n\n", text_of(query, "driver_version"),
           text_of(query, "cuda_version"));
    if (!json_array_size(devices)) {
        puts("This tenant has no GPU on the host; ask its operator.");
        return;
    }
    print_devices(devices);
    putchar('\n');
    print_processes(devices);
}

static int run(const struct vgpu_arguments *arguments)
{
    fleet_show_whole_pool();
    json_t *query = query_take();
    if (!query)
        return EXIT_FAILURE;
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
        "TEMP and POWER are those of the whole device, which other tenants may share.\n\n"
        "Examples:\n"
        "  watch vgpu smi\n"
        "  vgpu smi --json | jq '.devices[0].memory_free_bytes'\n",
    .syntax.flags = FLAGS,
    .run = run,
};
