/* What launching and synchronizing cost as a session holds more memory. */
#include <string.h>
#include <unistd.h>

#include "tests/bench/programs/probe.h"

enum {
    FEW_ALLOCATIONS = 100,
    MANY_ALLOCATIONS = 100000,
    ALLOCATION_SIZE = 256,
    TURNS = 9,
    SMALL_BUFFERS = 4000,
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

/* Every launch is given the memory, and neither side changes it after the first. */
void probe_managed(const char *name)
{
    (void)name;
    size_t size = (size_t)1024 * MIB / effort.divisor;
    CUdeviceptr managed;
    gpu_open();
    report("managed_usual", seconds_each(launch, drain) * 1e6);
    CU(cuMemAllocManaged(&managed, size, CU_MEM_ATTACH_GLOBAL));
    memset((void *)managed, 1, size);
    point_arguments_at(managed);
    launch_next_and_wait();
    usleep(1300000 / effort.divisor); /* a page that was written is compared for a while */
    launch_next_and_wait();
    /* A synchronize compares all of the memory, so it is timed apart from the launches. */
    report("managed_launch", seconds_each(launch_next, await_queue) * 1e6);
    report("managed_wait", seconds_each(launch_next_and_wait, drain) * 1e6);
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
