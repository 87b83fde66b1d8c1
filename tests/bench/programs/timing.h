/* How the benchmark's programs time work, report it and give up. A figure is a line "NAME VALUE"
 * on standard output. Only the main thread may change `effort`. */
#ifndef VGPU_TESTS_BENCH_TIMING_H
#define VGPU_TESTS_BENCH_TIMING_H

#include <stdbool.h>
#include <stddef.h>

enum {
    REPEATS = 5,
    KIB = 1 << 10,
    MIB = 1 << 20,
};

struct effort {
    double repeat_seconds; /* the least that one repeat lasts */
    size_t divisor;        /* of sizes and counts */
};

extern struct effort effort;

/* Drops a leading --quick from the arguments, and then lowers `effort` to a smoke test's. */
void take_effort(int *argc, char ***argv);

/* Seconds on CLOCK_MONOTONIC. */
double now(void);
void sleep_for(double seconds);

/* Sorts `values`. */
double median(double *values, size_t count);

/* The time of one `work`: the median of REPEATS loops, each of which includes one `finish`. */
double seconds_each(void (*work)(void), void (*finish)(void));

void report(const char *name, double value);

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Zeroed, and resident. */
void *allocate(size_t size);

#endif
