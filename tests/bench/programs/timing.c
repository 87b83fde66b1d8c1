#include "tests/bench/programs/timing.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct effort effort = {.repeat_seconds = 0.1, .divisor = 1};

void take_effort(int *argc, char ***argv)
{
    if (*argc < 2 || strcmp((*argv)[1], "--quick") != 0)
        return;
    effort = (struct effort){.repeat_seconds = 0.001, .divisor = 256};
    --*argc;
    ++*argv;
}

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

void sleep_for(double seconds)
{
    struct timespec left = {.tv_sec = (time_t)seconds};
    left.tv_nsec = (long)((seconds - (double)left.tv_sec) * 1e9);
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

static int compare(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;
    return difference < 0 ? -1 : difference > 0;
}

double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

double seconds_each(void (*work)(void), void (*finish)(void))
{
    double samples[REPEATS];
    size_t taken = 0, loops = 1;
    work(); /* a first call fills caches, and its length must not decide `loops` */
    while (taken < REPEATS) {
        double began = now();
        for (size_t i = 0; i < loops; i++)
            work();
        if (finish)
            finish();
        double lasted = now() - began;
        if (lasted >= effort.repeat_seconds)
            samples[taken++] = lasted / (double)loops;
        else if (lasted * 8 < effort.repeat_seconds)
            loops *= 8;
        else
            loops = (size_t)((double)loops * 1.2 * effort.repeat_seconds / lasted) + 1;
    }
    return median(samples, REPEATS);
}

void report(const char *name, double value)
{
    printf("%s %.9g\n", name, value);
    fflush(stdout);
}

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(1);
}

void *allocate(size_t size)
{
    void *memory = malloc(size);
    if (!memory)
        fail("there is no room for %zu bytes", size);
    explicit_bzero(memory, size); /* malloc and memset would become a calloc, which touches none */
    return memory;
}
