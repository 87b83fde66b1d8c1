/* What launching and synchronizing cost as a session holds more memory. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/bench/programs/probe.h"

enum {
    FEW_ALLOCATIONS = 100,
    MANY_ALLOCATIONS = 100000,
    ALLOCATION_SIZE = 256,
    TURNS = 9,
    SMALL_BUFFERS = 4000,
    PAGE_SIZE = 4 * KIB,
    FEW_PAGES = 40,
    MANY_PAGES = 4000,
    IDLE_SECONDS = 2,
    FLAG_ROUNDS = 200,
};

/* Launches take these in turn, so that remembering the last address does not hide a slow search. */
static CUdeviceptr arguments[FEW_ALLOCATIONS];

static void launch_next(void)
{
    static size_t turn;
    launch_on(gpu.stream, arguments[turn++ % FEW_ALLOCATIONS]);
}

static void launch_next_and_wait(void)
{
    launch_next();
    synchronize();
}

/* It waits for the calls so far, and proves no work complete. */
static void await_queue(void)
{
    size_t available, total;
    CU(cuMemGetInfo(&available, &total));
}

static void point_arguments_at(CUdeviceptr address)
{
    for (size_t i = 0; i < FEW_ALLOCATIONS; i++)
        arguments[i] = address;
}

/* The runner lets a small session and a large one take short turns, so that the machine's drift
 * reaches both alike. */
static void take_turns(void)
{
    effort.repeat_seconds /= 10;
    for (size_t turns = effort.divisor > 1 ? 1 : TURNS; turns > 0; turns--) {
        hold();
        report("launch", seconds_each(launch_next, drain) * 1e6);
        report("wait", seconds_each(launch_next_and_wait, drain) * 1e6);
        report("sync", seconds_each(synchronize, drain) * 1e6);
    }
    hold();
}

void probe_allocations(const char *name)
{
    size_t count = strstr(name, "large") ? MANY_ALLOCATIONS / effort.divisor : FEW_ALLOCATIONS;
    gpu_open();
    for (size_t i = 0; i < count; i++) /* leaves arguments from all over the range */
        CU(cuMemAlloc(&arguments[i * FEW_ALLOCATIONS / count], ALLOCATION_SIZE));
    take_turns();
}

/* The program writes it and copies from it, as it would a staging buffer, but no kernel gets it. */
void probe_pinned(const char *name)
{
    size_t size = strstr(name, "large") ? (size_t)2048 * MIB / effort.divisor : MIB;
    void *pinned;
    gpu_open();
    CU(cuMemAllocHost(&pinned, size));
    memset(pinned, 1, size);
    CU(cuMemcpyHtoDAsync(gpu.scratch, pinned, KIB, gpu.stream));
    synchronize();
    point_arguments_at(gpu.scratch);
    take_turns();
}

/* Memory of the named kind that the program has written, at its address for kernels. */
static CUdeviceptr allocate_mapped(const char *kind, size_t size)
{
    CUdeviceptr address;
    void *memory;
    if (strcmp(kind, "managed") == 0) {
        CU(cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
        memset((void *)address, 1, size);
        return address;
    }
    if (strcmp(kind, "registered") == 0) {
        memory = allocate(size);
        CU(cuMemHostRegister(memory, size, CU_MEMHOSTREGISTER_DEVICEMAP));
    } else {
        CU(cuMemHostAlloc(&memory, size, CU_MEMHOSTALLOC_DEVICEMAP));
    }
    memset(memory, 1, size);
    CU(cuMemHostGetDevicePointer(&address, memory, 0));
    return address;
}

static void report_for(const char *probe, const char *figure, double value)
{
    char name[64];
    snprintf(name, sizeof name, "%s_%s", probe, figure);
    report(name, value);
}

/* Every launch is given the memory, and neither side changes it after the first. */
void probe_mapped(const char *name)
{
    gpu_open();
    report_for(name, "usual", seconds_each(launch, drain) * 1e6);
    double usual_wait = seconds_each(launch_and_wait, drain);
    report_for(name, "usual_wait", usual_wait * 1e6);
    point_arguments_at(allocate_mapped(strchr(name, '_') + 1, (size_t)1024 * MIB / effort.divisor));
    launch_next_and_wait();
    /* A page that was written is compared for a while. */
    for (double began = now(); now() - began < IDLE_SECONDS / (double)effort.divisor;)
        launch_next_and_wait();
    /* A synchronize may compare all of the memory, so it is timed apart from the launches. */
    report_for(name, "launch", seconds_each(launch_next, await_queue) * 1e6);
    double wait = seconds_each(launch_next_and_wait, drain);
    report_for(name, "per_gib", (wait > usual_wait ? wait - usual_wait : 0) * 1e6);
}

/* The time of one free, when all of `count` pages that a kernel was given are freed. */
static double seconds_to_free(size_t count)
{
    static CUdeviceptr pages[MANY_PAGES];
    double samples[REPEATS];
    for (size_t repeat = 0; repeat < REPEATS; repeat++) {
        for (size_t i = 0; i < count; i++) {
            pages[i] = allocate_mapped("managed", PAGE_SIZE);
            launch_on(gpu.stream, pages[i]);
        }
        drain();
        double began = now();
        for (size_t i = 0; i < count; i++)
            CU(cuMemFree(pages[i]));
        drain();
        samples[repeat] = (now() - began) / (double)count;
    }
    return median(samples, REPEATS);
}

void probe_frees(const char *name)
{
    (void)name;
    gpu_open();
    report("free_small", seconds_to_free(FEW_PAGES) * 1e6);
    report("free_large", seconds_to_free(MANY_PAGES / effort.divisor) * 1e6);
}

void probe_small_buffers(const char *name)
{
    (void)name;
    gpu_open();
    report("buffers_usual", seconds_each(launch, drain) * 1e6);
    for (size_t i = 0; i < SMALL_BUFFERS / effort.divisor; i++) {
        void *pinned;
        CU(cuMemAllocHost(&pinned, ALLOCATION_SIZE));
        launch_on(gpu.stream, (CUdeviceptr)pinned);
    }
    report("buffers_launch", seconds_each(launch, drain) * 1e6);
}

static unsigned *flags, flag_value;

/* The stream answers each of the CPU's flags with one of its own. */
static void queue_answer(void)
{
    flag_value++;
    CU(cuStreamWaitValue32(gpu.stream, (CUdeviceptr)flags, flag_value, CU_STREAM_WAIT_VALUE_EQ));
    CU(cuStreamWriteValue32(gpu.stream, (CUdeviceptr)(flags + 256), flag_value, 0));
}

void probe_flags(const char *name)
{
    (void)name;
    unsigned count = FLAG_ROUNDS / effort.divisor + 1;
    gpu_open();
    flags = memset(gpu.pinned, 0, 2 * KIB);
    for (unsigned i = 0; i < count; i++)
        queue_answer();
    double began = now();
    for (unsigned round = 1; round <= count; round++) {
        *(volatile unsigned *)flags = round;
        while (*(volatile unsigned *)(flags + 256) != round)
            usleep(10);
    }
    report("flag", (now() - began) / count / 2 * 1e6);
    drain();
}
