/* Large copies: their speed, and the memory that they need. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/programs/probe.h"

static const size_t TIMED_SIZE = (size_t)64 * MIB;
static const size_t LONG_SIZE = (size_t)256 * MIB;
static const size_t HUGE_SIZE = (size_t)4096 * MIB;

struct copy {
    bool upload, async;
    size_t size;
    CUdeviceptr device;
    uint64_t *host;  /* what the timed copy reads or writes */
    uint64_t *other; /* what prepares or checks the device's bytes */
};

/* Each round's words are new and look random, so that compressing or skipping them gains nothing.
 */
static uint64_t word_at(size_t index, uint64_t round)
{
    uint64_t word = (index + 1 + (round << 40)) * 0xd6e8feb86659fd93;
    return (word ^ word >> 32) * 0xd6e8feb86659fd93;
}

static void fill(uint64_t *words, size_t size, uint64_t round)
{
    for (size_t i = 0; i < size / sizeof *words; i++)
        words[i] = word_at(i, round);
}

static void check(const uint64_t *words, size_t size, uint64_t round)
{
    for (size_t i = 0; i < size / sizeof *words; i++)
        if (words[i] != word_at(i, round))
            fail("a copy of %zu bytes is wrong at byte %zu", size, i * sizeof *words);
}

static double time_copy(const struct copy *copy, uint64_t round)
{
    fill(copy->upload ? copy->host : copy->other, copy->size, round);
    if (!copy->upload)
        CU(cuMemcpyHtoD(copy->device, copy->other, copy->size));
    drain();

    double began = now();
    if (copy->upload && copy->async)
        CU(cuMemcpyHtoDAsync(copy->device, copy->host, copy->size, gpu.stream));
    else if (copy->upload)
        CU(cuMemcpyHtoD(copy->device, copy->host, copy->size));
    else if (copy->async)
        CU(cuMemcpyDtoHAsync(copy->host, copy->device, copy->size, gpu.stream));
    else
        CU(cuMemcpyDtoH(copy->host, copy->device, copy->size));
    drain();
    if (copy->upload) /* its synchronize may return while the last bytes are on their way */
        round_trip();
    double seconds = now() - began;

    if (copy->upload)
        CU(cuMemcpyDtoH(copy->other, copy->device, copy->size));
    check(copy->upload ? copy->other : copy->host, copy->size, round);
    return seconds;
}

void probe_copy(const char *name)
{
    struct copy copy = {.upload = strstr(name, "upload") != NULL,
                        .async = strstr(name, "async") != NULL,
                        .size = TIMED_SIZE / effort.divisor};
    bool pinned = strstr(name, "pinned") != NULL;
    gpu_open();
    CU(cuMemAlloc(&copy.device, copy.size));
    if (pinned)
        CU(cuMemAllocHost((void **)&copy.host, copy.size));
    else
        copy.host = allocate(copy.size);
    copy.other = allocate(copy.size);

    double seconds[1 + REPEATS]; /* the first round faults the pages in */
    for (size_t round = 0; round <= REPEATS; round++)
        seconds[round] = time_copy(&copy, round);
    report(name, (double)copy.size / median(seconds + 1, REPEATS) / 1e9);
    free(copy.other);
    if (!pinned)
        free(copy.host);
}

static void report_rate(const char *name, size_t size, double began)
{
    report(name, (double)size / (now() - began) / 1e6);
}

/* Each runs once, so the first includes whatever a session does to get up to speed. An upload is
 * timed until the host has answered a later call, and is checked by the next copy. */
void probe_long_copies(const char *name)
{
    (void)name;
    size_t size = LONG_SIZE / effort.divisor;
    uint64_t *pageable = allocate(size), *pinned;
    CUdeviceptr device;
    gpu_open();
    CU(cuMemAlloc(&device, size));
    CU(cuMemAllocHost((void **)&pinned, size));
    CU(cuMemsetD8(device, 1, size));
    fill(pageable, size, 0);
    fill(pinned, size, 1);
    drain();

    double began = now();
    CU(cuMemcpyHtoD(device, pageable, size));
    round_trip();
    report_rate("upload_pageable", size, began);
    began = now();
    CU(cuMemcpyDtoHAsync(pinned, device, size, gpu.stream));
    synchronize();
    report_rate("download_pinned", size, began);
    check(pinned, size, 0);

    fill(pinned, size, 2);
    began = now();
    CU(cuMemcpyHtoDAsync(device, pinned, size, gpu.stream));
    synchronize();
    round_trip();
    report_rate("upload_pinned", size, began);
    began = now();
    CU(cuMemcpyDtoH(pageable, device, size));
    report_rate("download_pageable", size, began);
    check(pageable, size, 2);
    free(pageable);
}

static void there_and_back(uint64_t *host, CUdeviceptr device, size_t size)
{
    fill(host, size, 0);
    CU(cuMemcpyHtoD(device, host, size));
    memset(host, 0, size);
    CU(cuMemcpyDtoH(host, device, size));
    check(host, size, 0);
}

/* Both buffers are resident before the first hold, so what the second finds added is overhead. */
void probe_copy_memory(const char *name)
{
    (void)name;
    size_t size = HUGE_SIZE / effort.divisor;
    uint64_t *host = allocate(size);
    CUdeviceptr device;
    gpu_open();
    CU(cuMemAlloc(&device, size));
    CU(cuMemsetD8(device, 1, size));
    drain();
    hold();
    there_and_back(host, device, size);
    hold();
    free(host);
}

/* Between the holds a session opens, and works until it has been all round its queues. */
void probe_session_memory(const char *name)
{
    (void)name;
    size_t size = TIMED_SIZE / effort.divisor;
    uint64_t *host = allocate(size);
    CUdeviceptr device;
    hold();
    gpu_open();
    CU(cuMemAlloc(&device, size));
    there_and_back(host, device, size);
    for (size_t i = 0; i < 1024 / effort.divisor; i++) {
        step();
        token();
    }
    hold();
    free(host);
}
