/* The list of scenarios, and their tools. */
#include <cudaProfiler.h>
#include <inttypes.h>

#include "tests/marshalling/client/scenario.h"

/* The driver can give back only a function that it has been given. */
static void check_host_nodes(void)
{
    drive("cuGraphHostNodeSetParams");
    drive("cuGraphHostNodeGetParams");
    drive("cuGraphNodeGetParams");
}

const struct scenario SCENARIOS[] = {
    {"cuInit cuDriverGetVersion cuGetError* cuGetProcAddress cuGetExportTable "
     "cuModuleGetLoadingMode",
     check_start},
    {"cuDeviceGet cuDeviceGetCount cuDeviceGetName cuDeviceGetUuid cuDeviceTotalMem "
     "cuDeviceGetAttribute cuDeviceComputeCapability",
     check_devices},
    {"cuDevicePrimaryCtx*", check_primary_contexts},
    {"cuCtx*Current cuCtxGetDevice cuCtxAttach cuCtxDetach", check_context_stack},
    {"cuStreamGetCtx cuStreamGetDevice cuStreamGetFlags", check_streams},
    {"cuLibraryEnumerateKernels cuKernelGetName cuKernelGetLibrary", check_kernels},
    {"cuFuncGetAttribute cuKernelGetAttribute", check_code_attributes},
    {"", check_jit_logs},
    {"", check_occupancy_search},
    {"cuMemAllocHost cuMemHostAlloc cuMemFreeHost cuMemHostGet*", check_pinned_memory},
    {"cuMemHostRegister cuMemHostUnregister", check_registered_memory},
    {"cuPointerGetAttributes", check_pointers},
    {"cuMemRangeGetAttributes", check_ranges},
    {"cuMemcpyBatchAsync cuMemcpyWithAttributesAsync", check_batched_copies},
    {"", check_pageable_boxes},
    {"cuMemcpy3DBatchAsync cuMemcpy3DWithAttributesAsync", check_batched_boxes},
    {"", check_discards},
    {"", check_decompression},
    {"cuImportExternal* cuExternalMemory* cuDestroyExternal*", check_external},
    {"cuCtxFromGreenCtx cuStreamGetGreenCtx", check_green_contexts},
    {"", check_device_graphs},
    {"cuDevice*AsyncNotification", check_notifications},
    {"cuLogs*Callback", check_loggers},
    {"cuLogsDump*", check_log_dumps},
    {"cuGraphHostNode* cuGraphNodeGetParams", check_host_nodes},
    /* This leaves captures open, so it is last. */
    {"cuStream*Captur* cuThreadExchangeStreamCaptureMode", check_captures},
};
const size_t SCENARIO_COUNT = COUNT_OF(SCENARIOS);

void expect_same(const char *scenario, int line, const char *what, uint64_t found,
                 uint64_t expected)
{
    if (found != expected)
        fail(scenario, "line %d: %s is %#" PRIx64 ", not %#" PRIx64, line, what, found, expected);
}

static uint64_t recorded(unsigned index, enum direction direction, const char *path)
{
    if (tape->wanted)
        SAME(record_finish(), CUDA_SUCCESS);
    const struct recording *recording = &tape->recordings[index];
    const struct fact *fact =
        facts_find(direction == IN ? &recording->inputs : &recording->outputs, path);
    if (index < tape->recorded && fact)
        return fact->value;
    fail(tape->function, "the driver saw %u calls, and no %s in call %u", tape->recorded, path,
         index);
    return 0;
}

uint64_t arrived(unsigned index, const char *path)
{
    return recorded(index, IN, path);
}

uint64_t given(unsigned index, const char *path)
{
    return recorded(index, OUT, path);
}

uint64_t driver_context(void)
{
    record_next("cuProfilerStart", 1, CUDA_SUCCESS);
    SAME(cuProfilerStart(), CUDA_SUCCESS);
    return arrived(0, "current_context");
}
