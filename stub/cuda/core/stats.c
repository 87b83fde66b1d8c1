#include "stub/cuda/core/stats.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/file.h"
#include "codec/base/log.h"
#include "codec/base/rlimit.h"
#include "stub/cuda/core/process.h"
#include "stub/cuda/core/stats_file.h"

enum {
    SUMMARY_ROWS = 12
};

const char *const vgpu_function_names[VGPU_FUNCTION_COUNT] = {
#define VGPU_SERVED(name) #name,
#include "proto/stub_functions.inc"
#undef VGPU_SERVED
};

atomic_bool vgpu_keeps_stats;

struct counts {
    _Atomic uint64_t calls, round_trips, bytes_sent, bytes_received, waited;
};

static int64_t started;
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
    if (!*wanted ||
        vgpu_path_join(path, getcwd(here, sizeof here) ? here : ".", wanted, NULL) != VGPU_OK)
        *path = '\0';
    if (*path)
        vgpu_stats_file_start();
    started = vgpu_now();
    vgpu_keeps_stats = *path || vgpu_process.settings.summary || *vgpu_process.settings.trace;
}

void vgpu_stats_add(enum vgpu_function function, bool is_inner, const struct vgpu_cost *cost)
{
    struct counts *counts = &by_function[function];
    add(&counts->calls, !is_inner);
    add(&counts->round_trips, cost->round_trips);
    add(&counts->waited, (uint64_t)cost->waited);
    add(&counts->bytes_sent, cost->bytes_sent);
    add(&counts->bytes_received, cost->bytes_received);
}

static void print_counts(FILE *file, const struct counts *counts)
{
    fprintf(file,
            "\"calls\": %" PRIu64 ", \"round_trips\": %" PRIu64 ", \"bytes_sent\": %" PRIu64
            ", \"bytes_received\": %" PRIu64,
            counts->calls, counts->round_trips, counts->bytes_sent, counts->bytes_received);
    /* Not as a float, whose point would follow the program's locale. */
    fprintf(file, ", \"waited_us\": %" PRIu64, counts->waited / VGPU_MICROSECOND);
}

static struct counts sum_up(void)
{
    struct counts total = {0};
    for (size_t i = 0; i < VGPU_FUNCTION_COUNT; i++) {
        total.calls += by_function[i].calls;
        total.waited += by_function[i].waited;
        total.round_trips += by_function[i].round_trips;
    }
    for (unsigned i = 0; i < vgpu_process.host_count; i++) {
        total.bytes_sent += vgpu_process.hosts[i]->session.channel.bytes_sent;
        total.bytes_received += vgpu_process.hosts[i]->session.channel.bytes_received;
    }
    return total;
}

/* Every name in it is the stub's own, so nothing needs escaping. */
static void print_members(FILE *file, const char *gap)
{
    struct counts total = sum_up();
    fprintf(file, "\"transport\": \"%s\",%s",
            vgpu_process.hosts[0]->session.channel.transport->ops->name, gap);
    print_counts(file, &total);
    fprintf(file, ",%s\"functions\": {", gap);
    const char *separator = "", *indent = *gap == '\n' ? "  " : "";
    for (size_t i = 0; i < VGPU_FUNCTION_COUNT; i++) {
        if (!by_function[i].calls)
            continue;
        fprintf(file, "%s%s%s\"%s\": {", separator, gap, indent, vgpu_function_names[i]);
        print_counts(file, &by_function[i]);
        fputc('}', file);
        separator = ",";
    }
    fprintf(file, "%s}", gap);
}

static int by_longest_wait(const void *left, const void *right)
{
    uint64_t a = by_function[*(const size_t *)left].waited,
             b = by_function[*(const size_t *)right].waited;
    return (a < b) - (a > b);
}

static void print_row(FILE *file, const char *name, const struct counts *counts)
{
    fprintf(file, "  %-36s %10" PRIu64 " %12" PRIu64 " %11.1f %10.1f\n", name, counts->calls,
            counts->round_trips, (double)counts->waited / VGPU_MILLISECOND,
            counts->round_trips
                ? (double)counts->waited / VGPU_MICROSECOND / (double)counts->round_trips
                : 0);
}

static void print_summary(FILE *file)
{
    size_t order[VGPU_FUNCTION_COUNT];
    for (size_t i = 0; i < VGPU_FUNCTION_COUNT; i++)
        order[i] = i;
    qsort(order, VGPU_FUNCTION_COUNT, sizeof *order, by_longest_wait);
    struct counts total = sum_up();
    fprintf(
        file,
        "vgpu: process %d used CUDA for %.1f ms over %s; it sent %.1f MB and received %.1f MB\n",
        (int)getpid(), (double)(vgpu_now() - started) / VGPU_MILLISECOND,
        vgpu_process.hosts[0]->session.channel.transport->ops->name, (double)total.bytes_sent / 1e6,
        (double)total.bytes_received / 1e6);
    fprintf(file, "  %-36s %10s %12s %11s %10s\n", "Longest waits, GPU time included", "Calls",
            "Round trips", "Waited, ms", "Each, us");
    for (size_t i = 0; i < SUMMARY_ROWS && by_function[order[i]].round_trips; i++)
        print_row(file, vgpu_function_names[order[i]], &by_function[order[i]]);
    print_row(file, "All functions", &total);
}

/* In one write, so that the tables of processes that end together don't mix. */
static void show_summary(void)
{
    char *text = NULL;
    size_t size;
    FILE *file = open_memstream(&text, &size);
    print_summary(file ? file : stderr);
    if (file && fclose(file) == 0)
        fputs(text, stderr);
    free(text);
}

void vgpu_stats_write(void)
{
    if (vgpu_process.settings.summary)
        show_summary();
    if (*path && !vgpu_stats_file_write(path, print_members))
        vgpu_log(VGPU_LOG_WARN, "cannot write %s: %s", path,
                 vgpu_cause_of(errno, "set VGPU_STATS to a file that can be written").text);
}
