/* What launching and synchronizing cost as a session holds more memory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/programs/probe.h"

enum {
    FEW_ALLOCATIONS = 100,
    MANY_ALLOCATIONS = 100000,
    ALLOCATION_SIZE = 256,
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

static void point_arguments_at(CUdeviceptr address)
{
    for (size_t i = 0; i < FEW_ALLOCATIONS; i++)
        arguments[i] = address;
}

static void report_cost(const char *probe, const char *call, const char *size, void (*work)(void))
{
    char name[64];
    snprintf(name, sizeof name, "%s_%s%s", probe, call, size);
    report(name, seconds_each(work, drain) * 1e6);
}

static void report_costs(const char *probe, const char *size)
{
    report_cost(probe, "launch", size, launch_next);
    report_cost(probe, "wait", size, launch_next_and_wait);
    report_cost(probe, "sync", size, synchronize);
}

void probe_allocations(const char *name)
{
    size_t many = MANY_ALLOCATIONS / effort.divisor;
    CUdeviceptr *live = allocate(many * sizeof *live);
    gpu_open();
    for (size_t i = 0; i < FEW_ALLOCATIONS; i++) {
        CU(cuMemAlloc(&live[i], ALLOCATION_SIZE));
        arguments[i] = live[i];
    }
    report_costs(name, "_small");
    for (size_t i = FEW_ALLOCATIONS; i < many; i++)
        CU(cuMemAlloc(&live[i], ALLOCATION_SIZE));
    for (size_t i = 0; i < FEW_ALLOCATIONS; i++)
        arguments[i] = live[i * many / FEW_ALLOCATIONS];
    report_costs(name, "_large");
    free(live);
}

/* The program writes it and copies from it, as it would a staging buffer, but no kernel gets it. */
static void add_pinned(size_t size)
{
    void *pinned;
    CU(cuMemAllocHost(&pinned, size));
    memset(pinned, 1, size);
    CU(cuMemcpyHtoDAsync(gpu.scratch, pinned, KIB, gpu.stream));
    synchronize();
}

void probe_pinned(const char *name)
{
    gpu_open();
    point_arguments_at(gpu.scratch);
    add_pinned(MIB);
    report_costs(name, "_small");
    add_pinned((size_t)2048 * MIB / effort.divisor - MIB);
    report_costs(name, "_large");
}

/* Every launch is given the memory, and neither side changes it after the first. */
void probe_managed(const char *name)
{
    size_t size = (size_t)256 * MIB / effort.divisor;
    CUdeviceptr managed;
    gpu_open();
    CU(cuMemAllocManaged(&managed, size, CU_MEM_ATTACH_GLOBAL));
    memset((void *)managed, 1, size);
    point_arguments_at(managed);
    launch_next_and_wait();
    report_cost(name, "launch", "", launch_next);
    report_cost(name, "wait", "", launch_next_and_wait);
}
