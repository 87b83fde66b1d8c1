#include "stub/cuda/stats.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "codec/base/file.h"
#include "codec/base/log.h"

struct counts {
    _Atomic uint64_t calls, round_trips, bytes_sent, bytes_received;
};

static atomic_bool enabled;
static char path[PATH_MAX];
static struct counts by_function[VGPU_FUNCTION_COUNT];

static void add(_Atomic uint64_t *counter, uint64_t amount)
{
    if (amount)
        atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

void vgpu_stats_start(void)
{
    /* The program may be in another folder by the time that it exits. */
    char here[PATH_MAX];
    const char *wanted = vgpu_process.settings.stats;
    enabled = *wanted &&
              vgpu_path_join(path, getcwd(here, sizeof here) ? here : ".", wanted, NULL) == VGPU_OK;
}

void vgpu_stats_add(const struct vgpu_call *call)
{
    if (!atomic_load_explicit(&enabled, memory_order_relaxed))
        return;
    struct counts *counts = &by_function[call->function];
    add(&counts->calls, !(call->flags & VGPU_CALL_INNER));
    add(&counts->round_trips, call->cost.round_trips);
    add(&counts->bytes_sent, call->cost.bytes_sent);
    add(&counts->bytes_received, call->cost.bytes_received);
}

static void print_counts(FILE *file, const struct counts *counts)
{
    fprintf(file,
            "\"calls\": %" PRIu64 ", \"round_trips\": %" PRIu64 ", \"bytes_sent\": %" PRIu64
            ", \"bytes_received\": %" PRIu64,
            counts->calls, counts->round_trips, counts->bytes_sent, counts->bytes_received);
}

/* Every name in it is the stub's own, so nothing needs escaping. */
static void print_all(FILE *file)
{
    struct counts total = {0};
    for (size_t i = 0; i < VGPU_FUNCTION_COUNT; i++) {
        total.calls += by_function[i].calls;
        total.round_trips += by_function[i].round_trips;
    }
    for (unsigned i = 0; i < vgpu_process.host_count; i++) {
        total.bytes_sent += vgpu_process.hosts[i]->session.channel.bytes_sent;
        total.bytes_received += vgpu_process.hosts[i]->session.channel.bytes_received;
    }
    fprintf(file, "{\n  \"transport\": \"%s\",\n  ",
            vgpu_process.hosts[0]->session.channel.transport->ops->name);
    print_counts(file, &total);
    fputs(",\n  \"functions\": {", file);
    const char *separator = "";
    for (size_t i = 0; i < VGPU_FUNCTION_COUNT; i++) {
        if (!by_function[i].calls)
            continue;
        fprintf(file, "%s\n    \"%s\": {", separator, vgpu_function_names[i]);
        print_counts(file, &by_function[i]);
        fputc('}', file);
        separator = ",";
    }
    fputs("\n  }\n}\n", file);
}

void vgpu_stats_write(void)
{
    if (!enabled)
        return;
    FILE *file = fopen(path, "we");
    if (file)
        print_all(file);
    if (!file || fclose(file) != 0)
        vgpu_log(VGPU_LOG_WARN, "cannot write %s: %s; set VGPU_STATS to a file that can be written",
                 path, strerror(errno));
}
