#include "host/worker/assumptions.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "codec/wire/coder.h"
#include "host/worker/core/host_pages.h"
#include "host/worker/memory/managed_thread.h"
#include "host/worker/memory/pinned.h"
#include "host/worker/process/driver.h"
#include "host/worker/quota/meter.h"

enum {
    PAGE_BYTES = 4096,
    TRIES = 2,
    SAMPLE_BYTES = 4 << 20, /* too large for a driver to pack with others */
    MARK = 0x76677075,
};

#define PRINTED "vgpu"

static const char KERNELS[] =
    ".version 7.0\n.target sm_60\n.address_size 64\n"
    ".extern .func (.param .b32 r) vprintf(.param .b64 format, .param .b64 values);\n"
    ".global .b8 text[5] = {118, 103, 112, 117, 0};\n" /* PRINTED */
    ".visible .entry add_one(.param .u64 word) {\n"
    "  .reg .u64 a; .reg .u32 x;\n"
    "  ld.param.u64 a, [word]; ld.u32 x, [a]; add.u32 x, x, 1; st.u32 [a], x; ret;\n"
    "}\n"
    ".visible .entry print() {\n"
    "  .reg .u64 a; .param .b64 format; .param .b64 values; .param .b32 r;\n"
    "  cvta.global.u64 a, text; st.param.b64 [format], a; st.param.b64 [values], 0;\n"
    "  call (r), vprintf, (format, values); ret;\n"
    "}\n";

/* What the checks of one device share. The process ends soon, so they free only the context. */
struct probe {
    struct vgpu_window window;
    const char *uuid;
    CUdevice device;
    CUcontext context;
    CUfunction add_one, print;
    CUstream stream;
    CUdeviceptr on_device;
    _Atomic uint32_t *pinned;
    struct vgpu_error why;
    bool for_parking, was_busy;
};

static CUresult explain(struct probe *probe, const char *call, CUresult result)
{
    const char *name = NULL;
    if (result != CUDA_SUCCESS) {
        vgpu_driver.cuGetErrorName(result, &name);
        vgpu_explain(&probe->why, "%s failed with %s", call, name ? name : "an unknown error");
    }
    return result;
}

#define CALL(function, ...)                                                                        \
    VGPU_CUDA_TRY(explain(probe, #function, vgpu_driver.function(__VA_ARGS__)))
#define EXPECT(holds, ...)                                                                         \
    VGPU_CUDA_TRY((holds) ? CUDA_SUCCESS : vgpu_fail(&probe->why, CUDA_ERROR_ASSERT, __VA_ARGS__))

static CUresult add_one(struct probe *probe, CUdeviceptr word)
{
    CALL(cuLaunchKernel, probe->add_one, 1, 1, 1, 1, 1, 1, 0, probe->stream, (void *[]){&word},
         NULL);
    return CUDA_SUCCESS;
}

static CUresult make_context(struct probe *probe)
{
    if (!probe->context)
        CALL(cuDevicePrimaryCtxRetain, &probe->context, probe->device);
    CALL(cuCtxSetCurrent, probe->context);
    CALL(cuStreamCreate, &probe->stream, CU_STREAM_NON_BLOCKING);
    VGPU_CUDA_TRY(explain(probe, "registering pages at their own address",
                          vgpu_host_pages_create(PAGE_BYTES, (void **)&probe->pinned)));
    CALL(cuStreamWaitValue32, probe->stream, (uintptr_t)probe->pinned, 0, CU_STREAM_WAIT_VALUE_GEQ);
    CALL(cuStreamWriteValue32, probe->stream, (uintptr_t)probe->pinned, 1, 0);
    CALL(cuStreamSynchronize, probe->stream);
    EXPECT(*probe->pinned == 1, "a value that a stream wrote did not reach pinned memory");
    return CUDA_SUCCESS;
}

static CUresult run_kernel(struct probe *probe)
{
    CUmodule module;
    CALL(cuModuleLoadData, &module, KERNELS);
    CALL(cuModuleGetFunction, &probe->add_one, module, "add_one");
    CALL(cuModuleGetFunction, &probe->print, module, "print");
    CALL(cuMemAlloc, &probe->on_device, sizeof(uint32_t));
    CALL(cuMemsetD32Async, probe->on_device, 41, 1, probe->stream);
    VGPU_CUDA_TRY(add_one(probe, probe->on_device));
    CALL(cuMemcpyDtoHAsync, (void *)probe->pinned, probe->on_device, sizeof(uint32_t),
         probe->stream);
    CALL(cuStreamSynchronize, probe->stream);
    EXPECT(*probe->pinned == 42, "a kernel made %" PRIu32 " of 41 + 1", (uint32_t)*probe->pinned);
    return CUDA_SUCCESS;
}

static void multiply_if_written_back(void *pinned)
{
    _Atomic uint32_t *words = pinned;
    words[0] = words[0] * 10 * words[1];
}

/* api/callback.c needs a host function and its stream to see each other's writes. */
static CUresult run_callback(struct probe *probe)
{
    probe->pinned[0] = probe->pinned[1] = 0;
    VGPU_CUDA_TRY(add_one(probe, (uintptr_t)probe->pinned));
    CALL(cuStreamWriteValue32, probe->stream, (uintptr_t)&probe->pinned[1], 1, 0);
    CALL(cuLaunchHostFunc, probe->stream, multiply_if_written_back, (void *)probe->pinned);
    VGPU_CUDA_TRY(add_one(probe, (uintptr_t)probe->pinned));
    CALL(cuStreamSynchronize, probe->stream);
    EXPECT(*probe->pinned == 11, "a host function did not run in its stream's order");
    return CUDA_SUCCESS;
}

static CUresult lie_in_window(struct probe *probe)
{
    EXPECT(vgpu_window_holds(probe->window, probe->on_device, 1),
           "device memory lies at %#llx, outside it", probe->on_device);
    return CUDA_SUCCESS;
}

/* As a copy-only twin is mapped. */
static CUresult map_twin(struct probe *probe)
{
    struct vgpu_allocation twin = {.range.span.size = PAGE_BYTES};
    EXPECT(vgpu_pinned_reserve_anywhere(&twin) == CUDA_SUCCESS &&
               vgpu_pinned_map_alias(&twin) == CUDA_SUCCESS,
           "pages can't be mapped");
    VGPU_CUDA_TRY(explain(probe, "registering pages", vgpu_pinned_register(&twin)));
    EXPECT(vgpu_pinned_expose(&twin), "pages can't be given a second address");
    void *own = (void *)(uintptr_t)twin.range.span.base;
    VGPU_CUDA_TRY(explain(probe, "registering pages a second time",
                          vgpu_host_pages_register(own, PAGE_BYTES)));
    CALL(cuMemsetD32Async, twin.alias, 41, 1, probe->stream);
    VGPU_CUDA_TRY(add_one(probe, twin.range.span.base));
    CALL(cuStreamSynchronize, probe->stream);
    EXPECT(*(uint32_t *)own == 42, "a page's two addresses did not show the same bytes");
    return CUDA_SUCCESS;
}

/* The second mapping stands for the client's. */
static CUresult share_pinned_pages(struct probe *probe)
{
    int file = memfd_create("vgpu-probe", MFD_CLOEXEC);
    uint32_t *views[2] = {MAP_FAILED, MAP_FAILED};
    for (size_t i = 0; i < VGPU_COUNT(views) && ftruncate(file, PAGE_BYTES) == 0; i++)
        views[i] = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    vgpu_close(&file);
    EXPECT(views[0] != MAP_FAILED && views[1] != MAP_FAILED, "a file in memory can't be mapped");
    VGPU_CUDA_TRY(
        explain(probe, "registering shared pages", vgpu_host_pages_register(views[0], PAGE_BYTES)));
    *views[1] = 1;
    VGPU_CUDA_TRY(add_one(probe, (uintptr_t)views[0]));
    CALL(cuStreamSynchronize, probe->stream);
    EXPECT(*views[1] == 2, "a kernel's write did not show in another mapping of its page");
    return map_twin(probe);
}

/* On a word that holds 11. */
static CUresult run_managed_kernels(struct probe *probe, CUdeviceptr word)
{
    struct vgpu_managed_port port = {0};
    VGPU_CUDA_TRY(explain(probe, "loading the worker's kernels", vgpu_managed_port_init(&port)));
    struct vgpu_merge *merge = &port.pages->merge;
    struct vgpu_digests *digests = &port.pages->digests;
    const uint64_t merged = 0x70b;
    merge->address = digests->ranges[0].address = word;
    merge->size = merge->width = digests->ranges[0].size = sizeof merged;
    memset(merge->values, 7, sizeof merged);
    merge->masks[1] = UINT8_MAX;
    CALL(cuLaunchKernel, port.kernels[VGPU_TASK_MERGE], 1, 1, 1, VGPU_MANAGED_THREADS, 1, 1, 0,
         probe->stream, (void *[]){&merge}, NULL);
    CALL(cuLaunchKernel, port.kernels[VGPU_TASK_DIGEST], 1, 1, 1, VGPU_MANAGED_THREADS, 1, 1, 0,
         probe->stream, (void *[]){&digests}, NULL);
    CALL(cuMemcpyDtoHAsync, port.pages->view, word, sizeof merged, probe->stream);
    CALL(cuStreamSynchronize, probe->stream);
    EXPECT(merge->control.state == VGPU_KERNEL_DONE && merge->values[0] == 11 &&
               memcmp(port.pages->view, &merged, sizeof merged) == 0,
           "the worker's kernel did not merge a change");
    EXPECT(digests->ranges[0].digest == vgpu_diff_digest(port.pages->view, sizeof merged),
           "the worker's kernel and the CPU disagree on a digest");
    return CUDA_SUCCESS;
}

static CUresult use_small_managed_memory(struct probe *probe)
{
    int is_concurrent = false;
    CALL(cuDeviceGetAttribute, &is_concurrent, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
         probe->device);
    EXPECT(is_concurrent, "the CPU may not use it while kernels run");
    CUdeviceptr words[2];
    for (uint64_t i = 0; i < VGPU_COUNT(words); i++) {
        CALL(cuMemAllocManaged, &words[i], sizeof i, CU_MEM_ATTACH_GLOBAL);
        *(uint64_t *)(uintptr_t)words[i] = 10 * i;
        VGPU_CUDA_TRY(add_one(probe, words[i]));
    }
    CALL(cuStreamSynchronize, probe->stream);
    for (uint32_t i = 0; i < VGPU_COUNT(words); i++)
        EXPECT(*(uint32_t *)(uintptr_t)words[i] == 10 * i + 1,
               "the CPU and a kernel did not see each other's writes");
    return run_managed_kernels(probe, words[1]);
}

/* As host/worker/core/output.c needs. */
static CUresult print(struct probe *probe)
{
    char text[sizeof PRINTED] = "";
    fflush(stdout);
    off_t start = lseek(STDOUT_FILENO, 0, SEEK_CUR);
    CALL(cuLaunchKernel, probe->print, 1, 1, 1, 1, 1, 1, 0, probe->stream, NULL, NULL);
    CALL(cuStreamSynchronize, probe->stream);
    fflush(stdout);
    EXPECT(pread(STDOUT_FILENO, text, strlen(PRINTED), start) > 0 && strcmp(text, PRINTED) == 0,
           "the text was not in the standard output after a synchronize");
    return CUDA_SUCCESS;
}

static CUresult stay_out_of_worker(struct probe *probe)
{
    EXPECT(!vgpu_driver_has_pageable_access(probe->device),
           "kernels can reach the worker's own memory (HMM or ATS)");
    return CUDA_SUCCESS;
}

/* With the calls that take memory straight from the kernel's driver, and give it straight back. */
static CUresult leave_marks(struct probe *probe)
{
    CUmemLocation place = {CU_MEM_LOCATION_TYPE_DEVICE, probe->device};
    CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = place};
    CUmemGenericAllocationHandle physical;
    CUdeviceptr memory;
    CALL(cuMemAddressReserve, &memory, SAMPLE_BYTES, 0, 0, 0);
    CALL(cuMemCreate, &physical, SAMPLE_BYTES, &kind, 0);
    CALL(cuMemMap, memory, SAMPLE_BYTES, 0, physical, 0);
    CALL(cuMemSetAccess, memory, SAMPLE_BYTES,
         &(CUmemAccessDesc){place, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1);
    CALL(cuMemsetD32, memory, MARK, SAMPLE_BYTES / sizeof(uint32_t));
    CALL(cuStreamSynchronize, NULL);
    CALL(cuMemUnmap, memory, SAMPLE_BYTES);
    CALL(cuMemRelease, physical);
    return CUDA_SUCCESS;
}

/* vgpu can't clear all that a kernel can read: a graph's allocations, a tile pool, a heap, padding.
 * A driver gives out the lowest free pages, so one that does not clear them shows the marks. */
static CUresult get_cleared_memory(struct probe *probe)
{
    static unsigned char bytes[SAMPLE_BYTES];
    CUdeviceptr memory;
    VGPU_CUDA_TRY(leave_marks(probe));
    CALL(cuMemAlloc, &memory, SAMPLE_BYTES);
    CALL(cuMemcpyDtoH, bytes, memory, SAMPLE_BYTES);
    EXPECT(memcmp(bytes, bytes + 1, SAMPLE_BYTES - 1) == 0, "new memory held old data");
    return CUDA_SUCCESS;
}

/* As host/worker/quota/meter.c needs. */
static CUresult read_own_usage(struct probe *probe)
{
    uint64_t before = 0, with_plain = 0, with_managed = 0;
    CUdeviceptr memory;
    if (vgpu_meter_init(&probe->why) != VGPU_OK)
        return CUDA_ERROR_NOT_FOUND;
    EXPECT(vgpu_meter_read(probe->uuid, &before), "NVML does not list the device's processes");
    CALL(cuMemAlloc, &memory, SAMPLE_BYTES);
    EXPECT(vgpu_meter_read(probe->uuid, &with_plain) && with_plain > before,
           "NVML does not count this process's memory");
    if (vgpu_driver.cuMemAllocManaged(&memory, SAMPLE_BYTES, CU_MEM_ATTACH_GLOBAL) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    CALL(cuMemsetD8Async, memory, 0, SAMPLE_BYTES, probe->stream);
    CALL(cuStreamSynchronize, probe->stream);
    EXPECT(vgpu_meter_read(probe->uuid, &with_managed) && with_managed < with_plain + SAMPLE_BYTES,
           "NVML counts managed memory too");
    return CUDA_SUCCESS;
}

/* A locked driver might not even name an error. */
static CUresult explain_step(struct probe *probe, const char *call, CUresult result)
{
    return result ? vgpu_fail(&probe->why, CUDA_ERROR_NOT_SUPPORTED, "%s failed with error %d",
                              call, (int)result)
                  : CUDA_SUCCESS;
}

#define STEP(function, arguments)                                                                  \
    VGPU_CUDA_TRY(explain_step(probe, #function, vgpu_driver.function(getpid(), (arguments))))

/* As parking/parking.c does it, with the same memory and objects afterwards. Where NVML lists this
 * process, others' use of the device can't disturb the check. */
static CUresult park_and_restore(struct probe *probe)
{
    CUdeviceptr memory;
    uint64_t own = 0;
    EXPECT(vgpu_meter_unused(probe->uuid) != VGPU_NO_READING,
           "NVML does not say how much of the device is free");
    CALL(cuMemAlloc, &memory, SAMPLE_BYTES);
    CALL(cuMemsetD32, memory, 41, SAMPLE_BYTES / sizeof(uint32_t));
    CALL(cuStreamSynchronize, NULL);
    bool is_listed = vgpu_meter_read(probe->uuid, &own) && own;
    uint64_t before = vgpu_meter_unused(probe->uuid);
    for (int i = 0; i < 2; i++) {
        if (i)
            STEP(cuCheckpointProcessUnlock, &(CUcheckpointUnlockArgs){0});
        STEP(cuCheckpointProcessLock, &(CUcheckpointLockArgs){.timeoutMs = 1000});
    }
    STEP(cuCheckpointProcessCheckpoint, &(CUcheckpointCheckpointArgs){0});
    bool has_left = is_listed ? vgpu_meter_read(probe->uuid, &own) && own < SAMPLE_BYTES
                              : vgpu_meter_unused(probe->uuid) >= before + SAMPLE_BYTES;
    probe->pinned[1] = 7;
    STEP(cuCheckpointProcessRestore, &(CUcheckpointRestoreArgs){0});
    STEP(cuCheckpointProcessUnlock, &(CUcheckpointUnlockArgs){0});
    EXPECT(has_left, "a checkpoint did not free the device's memory");
    VGPU_CUDA_TRY(add_one(probe, memory));
    VGPU_CUDA_TRY(add_one(probe, (uintptr_t)&probe->pinned[1]));
    CALL(cuMemcpyDtoHAsync, (void *)probe->pinned, memory, sizeof(uint32_t), probe->stream);
    CALL(cuStreamSynchronize, probe->stream);
    EXPECT(probe->pinned[0] == 42 && probe->pinned[1] == 8, "a restore changed memory");
    return CUDA_SUCCESS;
}

enum {
    CONTEXT,
    KERNEL,
    CALLBACK,
    WINDOW,
    SHARED_PAGES,
    MANAGED,
    PRINTF,
    PRIVATE_WORKER,
    CLEARED,
    METER,
    PARKING,
};

/* Those with no consequence are ones that no session could do without. */
static const struct assumption {
    const char *name, *consequence;
    CUresult (*check)(struct probe *probe);
} ASSUMPTIONS[VGPU_ASSUMPTION_COUNT] = {
    [CONTEXT] = {"context", NULL, make_context},
    [KERNEL] = {"JIT and a kernel", NULL, run_kernel},
    [CALLBACK] = {"callback", NULL, run_callback},
    [WINDOW] = {"address window", "an allocation fails if its address is in use in the client",
                lie_in_window},
    [SHARED_PAGES] = {"shared pinned pages",
                      "pinned memory is copied over shm too, and each wait compares all of it",
                      share_pinned_pages},
    [MANAGED] = {"small managed memory", "managed memory is off", use_small_managed_memory},
    [PRINTF] = {"device printf", "what kernels print may come late or never", print},
    [PRIVATE_WORKER] = {"no pageable access", "it serves only one tenant, with no limits",
                        stay_out_of_worker},
    [CLEARED] = {"cleared memory", "it serves only one tenant", get_cleared_memory},
    [METER] = {"memory by process", "what the driver takes by itself is not charged",
               read_own_usage},
    [PARKING] = {"parking", "no session is parked", park_and_restore},
};

/* Others' use of a device is no reason to stop serving. */
static bool is_busy(CUresult result)
{
    return result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_DEVICE_UNAVAILABLE ||
           result == CUDA_ERROR_DEVICE_NOT_LICENSED;
}

/* False if the later ones can't be tried. A failure counts only if it repeats. */
static bool check(struct probe *probe, size_t index, struct vgpu_findings *findings)
{
    const struct assumption *assumption = &ASSUMPTIONS[index];
    Vgpu__Assumption *found = &findings->each[index];
    vgpu_log(VGPU_LOG_INFO, "checking device %d: %s", probe->device, assumption->name);
    CUresult result = CUDA_ERROR_UNKNOWN;
    for (int i = 0; i < (index == PARKING ? 1 : TRIES) && result != CUDA_SUCCESS; i++)
        result = assumption->check(probe);
    Vgpu__Assumption__Verdict verdict = !result           ? VGPU__ASSUMPTION__VERDICT__HOLDS
                                        : is_busy(result) ? VGPU__ASSUMPTION__VERDICT__BUSY
                                        : assumption->consequence
                                            ? VGPU__ASSUMPTION__VERDICT__LIMITS
                                            : VGPU__ASSUMPTION__VERDICT__STOPS;
    probe->was_busy |= is_busy(result);
    if (verdict <= found->verdict)
        return !result || assumption->consequence;
    found->verdict = verdict;
    bool limits = verdict == VGPU__ASSUMPTION__VERDICT__LIMITS;
    if (result != CUDA_SUCCESS)
        snprintf(found->detail, sizeof findings->details[index], "on device %d, %.200s%s%s",
                 probe->device, probe->why.text, limits ? ", so " : "",
                 limits ? assumption->consequence : "");
    return !result || assumption->consequence;
}

/* The first from `device` on with that name, or the number of devices. */
static size_t find_named(const Vgpu__WorkerReady *ready, const char *name, size_t device)
{
    while (device < ready->n_devices && strcmp(ready->devices[device]->name, name) != 0)
        device++;
    return device;
}

/* False if it was too busy for some check. */
static bool check_device(struct probe probe, struct vgpu_findings *findings)
{
    for (size_t i = 0; i < VGPU_ASSUMPTION_COUNT; i++) {
        bool is_wanted = i <= KERNEL || (i == PARKING) == probe.for_parking;
        if (is_wanted && !check(&probe, i, findings))
            break;
    }
    if (probe.context && findings->each[PARKING].verdict <= VGPU__ASSUMPTION__VERDICT__HOLDS)
        vgpu_driver.cuDevicePrimaryCtxRelease(probe.device);
    return !probe.was_busy;
}

/* The first device with that name that has room speaks for them all. */
static void check_model(struct probe probe, struct vgpu_findings *findings,
                        const Vgpu__WorkerReady *ready, size_t device)
{
    const struct vgpu_findings before = *findings;
    const char *name = ready->devices[device]->name;
    for (; device < ready->n_devices; device = find_named(ready, name, device + 1)) {
        *findings = before;
        probe.uuid = ready->devices[device]->uuid;
        probe.device = (CUdevice)device;
        if (check_device(probe, findings))
            return;
    }
}

void vgpu_assumptions_check(struct vgpu_window window, bool for_parking,
                            struct vgpu_findings *findings, Vgpu__WorkerReady *ready)
{
    for (size_t i = 0; i < VGPU_ASSUMPTION_COUNT; i++) {
        vgpu__assumption__init(findings->list[i] = &findings->each[i]);
        findings->each[i].name = (char *)ASSUMPTIONS[i].name;
        findings->each[i].detail = findings->details[i];
        findings->details[i][0] = '\0';
    }
    const Vgpu__Assumption *parking = &findings->each[PARKING];
    for (size_t device = 0;
         device < ready->n_devices && parking->verdict != VGPU__ASSUMPTION__VERDICT__LIMITS;
         device++) {
        if (find_named(ready, ready->devices[device]->name, 0) == device)
            check_model((struct probe){.window = window, .for_parking = for_parking}, findings,
                        ready, device);
    }
    ready->assumptions = findings->list;
    ready->n_assumptions = VGPU_ASSUMPTION_COUNT;
    ready->parks = parking->verdict == VGPU__ASSUMPTION__VERDICT__HOLDS;
    ready->no_shared_pages =
        findings->each[SHARED_PAGES].verdict == VGPU__ASSUMPTION__VERDICT__LIMITS;
    ready->no_managed_memory = findings->each[MANAGED].verdict == VGPU__ASSUMPTION__VERDICT__LIMITS;
    ready->no_meter = findings->each[METER].verdict == VGPU__ASSUMPTION__VERDICT__LIMITS;
    ready->clears_memory = findings->each[CLEARED].verdict == VGPU__ASSUMPTION__VERDICT__HOLDS &&
                           findings->each[KERNEL].verdict == VGPU__ASSUMPTION__VERDICT__HOLDS;
}
