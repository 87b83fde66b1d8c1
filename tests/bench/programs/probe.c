/* probe [--quick] NAME: runs one of the probes, and prints its figures. */
#include "tests/bench/programs/probe.h"

#include <stdio.h>
#include <string.h>

void hold(void)
{
    puts("ready");
    fflush(stdout);
    if (getchar() != '\n')
        fail("expected an empty line on standard input");
}

static void probe_start(const char *name)
{
    double began = now();
    gpu_connect();
    report(name, (now() - began) * 1e3);
}

/* A row has a function that measures, or else work to time in a loop. */
static const struct probe {
    const char *name;
    void (*measure)(const char *name);
    void (*work)(void);
} PROBES[] = {
    {"start", probe_start, NULL},
    {"launch", NULL, launch},
    {"round_trip", NULL, round_trip},
    {"launch_and_wait", NULL, launch_and_wait},
    {"step", NULL, step},
    {"token", NULL, token},
    {"upload_pageable", probe_copy, NULL},
    {"upload_pinned", probe_copy, NULL},
    {"upload_pinned_async", probe_copy, NULL},
    {"download_pageable", probe_copy, NULL},
    {"download_pinned", probe_copy, NULL},
    {"download_pinned_async", probe_copy, NULL},
    {"long_copies", probe_long_copies, NULL},
    {"copy_memory", probe_copy_memory, NULL},
    {"session_memory", probe_session_memory, NULL},
    {"lone_launch", probe_lone_launch, NULL},
    {"threads", probe_threads, NULL},
    {"busy", probe_busy, NULL},
    {"idle", probe_idle, NULL},
    {"allocations_small", probe_allocations, NULL},
    {"allocations_large", probe_allocations, NULL},
    {"pinned_small", probe_pinned, NULL},
    {"pinned_large", probe_pinned, NULL},
    {"mapped_managed", probe_mapped, NULL},
    {"mapped_pinned", probe_mapped, NULL},
    {"mapped_registered", probe_mapped, NULL},
    {"frees", probe_frees, NULL},
    {"small_buffers", probe_small_buffers, NULL},
    {"flags", probe_flags, NULL},
    {"saturate_plain", probe_saturate, NULL},
    {"saturate_graph", probe_saturate, NULL},
    {"saturate_cooperative", probe_saturate, NULL},
    {"saturate_long", probe_saturate, NULL},
    {"bursts", probe_bursts, NULL},
    {"plain_trip", probe_plain_trip, NULL},
    {"checkpoint_full", probe_checkpoint, NULL},
    {"checkpoint_empty", probe_checkpoint, NULL},
    {"wake_full", probe_wake, NULL},
    {"wake_empty", probe_wake, NULL},
};

int main(int argc, char **argv)
{
    take_effort(&argc, &argv);
    size_t count = sizeof PROBES / sizeof *PROBES;
    for (const struct probe *probe = PROBES; argc == 2 && probe < PROBES + count; probe++) {
        if (strcmp(argv[1], probe->name) != 0)
            continue;
        if (probe->measure) {
            probe->measure(probe->name);
        } else {
            gpu_open();
            report(probe->name, seconds_each(probe->work, drain) * 1e6);
        }
        return 0;
    }
    fputs("Usage: probe [--quick] NAME, which is one of:\n", stderr);
    for (size_t i = 0; i < count; i++)
        fprintf(stderr, "  %s\n", PROBES[i].name);
    return 2;
}
