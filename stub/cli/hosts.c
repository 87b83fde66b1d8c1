#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/text.h"
#include "stub/cli/fleet.h"
#include "stub/cli/json.h"
#include "stub/cli/verbs.h"

static const char *label_of(const json_t *host)
{
    static char label[1024];
    const char *name = text_of(host, "host"), *address = text_of(host, "address");
    snprintf(label, sizeof label, *address && strcmp(name, address) != 0 ? "%s (%s)" : "%s", name,
             address);
    return label;
}

static void print_host(const json_t *host, int width)
{
    const json_t *devices = json_object_get(host, "devices");
    printf("%-*s  %-8s", width, label_of(host), text_of(host, "state"));
    if (!json_array_size(devices))
        printf("  %s\n",
               *text_of(host, "error") ? text_of(host, "error") : "this tenant has no GPU there");
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *device = json_array_get(devices, i);
        char size[VGPU_SIZE_TEXT_BYTES], free_size[VGPU_SIZE_TEXT_BYTES];
        vgpu_text_size((uint64_t)number_of(device, "memory_bytes"), size);
        vgpu_text_size((uint64_t)number_of(device, "memory_free_bytes"), free_size);
        printf("%*s  %3zu  %10s  %10s  %8lld  %s\n", i ? width + 10 : 0, "", i, free_size, size,
               number_of(device, "sessions"), text_of(device, "name"));
    }
}

static void print_table(const json_t *hosts)
{
    int width = (int)strlen("HOST");
    for (size_t i = 0; i < json_array_size(hosts); i++)
        width = VGPU_MAX(width, (int)strlen(label_of(json_array_get(hosts, i))));
    printf("%-*s  %-8s  GPU  %10s  %10s  SESSIONS  MODEL\n", width, "HOST", "STATE", "FREE",
           "SIZE");
    for (size_t i = 0; i < json_array_size(hosts); i++)
        print_host(json_array_get(hosts, i), width);
}

static int run(const struct vgpu_arguments *arguments)
{
    static struct vgpu_settings settings;
    struct vgpu_error error;
    json_t *hosts;
    if (vgpu_settings_load(&settings, &error) != VGPU_OK ||
        fleet_query(&settings, &hosts, &error) != VGPU_OK)
        return report_failure(&error);
    if (vgpu_arguments_get(arguments, "json")) {
        json_dumpf(hosts, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        print_table(hosts);
    }
    bool has_answer = false;
    for (size_t i = 0; i < json_array_size(hosts); i++)
        has_answer |= !*text_of(json_array_get(hosts, i), "error");
    json_decref(hosts);
    if (fflush(stdout) != 0 || ferror(stdout))
        return report_failure(&(struct vgpu_error){"cannot write to standard output"});
    return has_answer ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const struct vgpu_setting FLAGS[] = {{.flag = "json"}, {0}};

const struct verb verb_hosts = {
    .name = "hosts",
    .usage = " [--json]",
    .summary = "Show what each of your hosts has free",
    .details = "  --json  Print an array for scripts, with sizes in bytes.\n\n"
               "It asks each host in VGPU_POOL or VGPU_HOST, and exits 1 if none answers. FREE is\n"
               "what your tenant could allocate now, and SESSIONS counts those of all tenants.\n",
    .syntax.flags = FLAGS,
    .run = run,
};
