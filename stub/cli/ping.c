#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "codec/base/clock.h"
#include "stub/cli/driver.h"
#include "stub/cli/verbs.h"

enum {
    PINGS_MAX = 1001,
    FIRST_BYTES = 64 << 10,
    MOST_BYTES = 64 << 20
};

#define TIME_PER_FIGURE (400 * VGPU_MILLISECOND)

struct test {
    struct driver driver;
    CUdeviceptr device;
    char *bytes;
};

/* In nanoseconds; negative if it failed. */
static int64_t time_copy(const struct test *test, bool is_upload, size_t size)
{
    int64_t start = vgpu_now();
    CUresult result = is_upload ? test->driver.cuMemcpyHtoD(test->device, test->bytes, size)
                                : test->driver.cuMemcpyDtoH(test->bytes, test->device, size);
    return result == CUDA_SUCCESS ? vgpu_now() - start : -1;
}

static int ascending(const void *left, const void *right)
{
    const int64_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

/* The median, in microseconds. */
static double round_trip(const struct test *test)
{
    int64_t times[PINGS_MAX], end = vgpu_now() + TIME_PER_FIGURE;
    size_t count = 0;
    while (count < 5 || (count < PINGS_MAX && vgpu_now() < end))
        times[count++] = time_copy(test, false, 4);
    qsort(times, count, sizeof *times, ascending);
    int64_t median = times[0] < 0 ? -1 : times[count / 2];
    return (double)median / (double)VGPU_MICROSECOND;
}

/* In MB/s. The copy grows until it takes long enough to tell, so a slow link is not flooded. */
static double bandwidth(const struct test *test, bool is_upload)
{
    size_t size = FIRST_BYTES;
    int64_t time;
    while ((time = time_copy(test, is_upload, size)) >= 0 && time < TIME_PER_FIGURE &&
           size < MOST_BYTES)
        size *= 4;
    if (size == MOST_BYTES && time >= 0 && time < TIME_PER_FIGURE)
        time = time_copy(test, is_upload, size); /* with every page now touched */
    return (double)size * 1e3 / (double)time;
}

static const char *verdict(double microseconds)
{
    if (microseconds < 100)
        return "This link suits any program, also one that waits for the GPU after every kernel.";
    if (microseconds < 2000)
        return "This link suits programs that wait for the GPU a few times a step, as training "
               "does.";
    return "This link suits only programs that queue long work and seldom wait for it.";
}

static vgpu_status measure(struct test *test, struct vgpu_error *error)
{
    const struct driver *driver = &test->driver;
    CUcontext context;
    VGPU_TRY(driver_start(&test->driver, error));
    if (driver->cuDevicePrimaryCtxRetain(&context, 0) || driver->cuCtxSetCurrent(context) ||
        driver->cuMemAlloc(&test->device, MOST_BYTES))
        return vgpu_fail(error, VGPU_SYSTEM,
                         "cannot allocate 64 MiB on device 0; try when it is less full");
    double wait = round_trip(test), up = bandwidth(test, true), down = bandwidth(test, false);
    if (wait < 0 || up < 0 || down < 0)
        return vgpu_fail(error, VGPU_SYSTEM, "a copy failed; see the host's log");
    printf(
        "%-12s%.1f us\n%-12s%.1f MB/s\n%-12s%.1f MB/s\n\n%s\nUploading a gigabyte takes %.1f s.\n",
        "Round trip", wait, "Upload", up, "Download", down, verdict(wait), 1000 / up);
    return VGPU_OK;
}

static int run(const struct vgpu_arguments *arguments)
{
    (void)arguments;
    struct vgpu_error error = {"out of memory"};
    struct test test = {.bytes = calloc(1, MOST_BYTES)};
    bool measured = test.bytes && measure(&test, &error) == VGPU_OK;
    free(test.bytes);
    return measured ? EXIT_SUCCESS : report_failure(&error);
}

const struct verb verb_ping = {
    .name = "ping",
    .usage = "",
    .summary = "Measure the link to the host, and say what it suits",
    .details = "It times small and large copies to device 0, as a CUDA program would make them.\n",
    .run = run,
};
