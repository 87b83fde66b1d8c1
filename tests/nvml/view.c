/* A tenant sees its own devices, quota, memory and processes, and no others. */
#include <errno.h>
#include <unistd.h>

#include "tests/nvml/rig.h"

SANDBOXED_SUITE(view);

static const char *uuid_of(nvmlDevice_t device)
{
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    OK(nvmlDeviceGetUUID(device, uuid, sizeof uuid));
    return text("%s", uuid);
}

static void assert_same_as_cuda(int ordinal)
{
    nvmlDevice_t device = device_at((unsigned)ordinal), found;
    char ours[96], cudas[96];
    OK(nvmlDeviceGetName(device, ours, sizeof ours));
    OK(cuDeviceGetName(cudas, sizeof cudas, ordinal));
    cr_assert_str_eq(ours, cudas);

    nvmlUUID_t uuid = {.version = nvmlUUID_v1, .type = NVML_UUID_TYPE_BINARY};
    OK(cuDeviceGetUuid((CUuuid *)uuid.value.bytes, ordinal));
    OK(nvmlDeviceGetHandleByUUIDV(&uuid, &found));
    cr_assert_eq(found, device);
    OK(cuDeviceGetPCIBusId(cudas, sizeof cudas, ordinal));
    OK(nvmlDeviceGetHandleByPciBusId_v2(cudas, &found));
    cr_assert_eq(found, device);

    nvmlPciInfo_t pci;
    unsigned index;
    int major, minor;
    OK(nvmlDeviceGetPciInfo_v3(device, &pci));
    cr_assert_str_eq(pci.busIdLegacy, cudas);
    OK(nvmlDeviceGetIndex(device, &index));
    OK(nvmlDeviceGetCudaComputeCapability(device, &major, &minor));
    cr_assert((int)index == ordinal && major == 8 && minor == 6);
    RETURNS(NVML_ERROR_NOT_SUPPORTED, nvmlDeviceGetPowerUsage(device, &index));
}

Test(view, the_devices_are_those_that_cuda_shows_in_its_order)
{
    struct host *host = rig_start();
    unsigned count;
    OK(nvmlInit_v2());
    OK(cuInit(0));
    OK(nvmlDeviceGetCount_v2(&count));
    cr_assert_eq(count, 2);
    cr_assert_str_eq(uuid_of(device_at(0)), "GPU-76677002-2d73-6f66-7477-6172652d3000");
    assert_same_as_cuda(0);
    assert_same_as_cuda(1);
    host_stop(host);
}

Test(view, another_tenants_device_cannot_be_found_or_reached_by_a_link)
{
    struct host *host = rig_start_stand_in();
    nvmlDevice_t found;
    nvmlPciInfo_t pci;
    OK(nvmlInit_v2());
    OK(nvmlDeviceGetHandleBySerial("serial 0", &found));
    cr_assert_eq(found, device_at(1));
    RETURNS(NVML_ERROR_NOT_FOUND, nvmlDeviceGetHandleBySerial("serial 1", &found));
    RETURNS(NVML_ERROR_NOT_FOUND, nvmlDeviceGetHandleByPciBusId_v2("00000000:02:00.0", &found));
    RETURNS(NVML_ERROR_NOT_FOUND,
            nvmlDeviceGetHandleByUUID("GPU-76677001-2d73-6f66-7477-6172652d3000", &found));
    OK(nvmlDeviceGetNvLinkRemotePciInfo_v2(device_at(0), 0, &pci));
    cr_assert_str_eq(pci.busId, "00000000:01:00.0");
    OK(nvmlDeviceGetNvLinkRemotePciInfo_v2(device_at(0), 1, &pci));
    cr_assert(pci.bus == 0 && strcmp(pci.busId, "00000000:00:00.0") == 0);
    host_stop(host);
}

static nvmlMemory_t memory_of(nvmlDevice_t device)
{
    nvmlMemory_t memory;
    nvmlMemory_v2_t newer = {.version = nvmlMemory_v2};
    OK(nvmlDeviceGetMemoryInfo(device, &memory));
    OK(nvmlDeviceGetMemoryInfo_v2(device, &newer));
    cr_assert(newer.total == memory.total && newer.free == memory.free &&
              newer.used == memory.used && newer.reserved == 0);
    return memory;
}

static void assert_unused(nvmlDevice_t device, uint64_t size)
{
    unsigned count = 0;
    nvmlMemory_t memory = memory_of(device);
    cr_assert(memory.total == size && memory.free == size && memory.used == 0);
    OK(nvmlDeviceGetComputeRunningProcesses_v3(device, &count, NULL));
    cr_assert_eq(count, 0);
}

static void assert_only_this_process(nvmlDevice_t device, uint64_t used)
{
    nvmlProcessInfo_t infos[2];
    nvmlProcessInfo_v1_t oldest[2];
    nvmlProcessDetail_v1_t details[2];
    nvmlProcessDetailList_t list = {nvmlProcessDetailList_v1, 0, 2, details};
    unsigned count = 0, pid = (unsigned)getpid();
    RETURNS(NVML_ERROR_INSUFFICIENT_SIZE,
            nvmlDeviceGetComputeRunningProcesses_v3(device, &count, NULL));
    cr_assert_eq(count, 1);
    OK(nvmlDeviceGetComputeRunningProcesses_v3(device, &count, infos));
    cr_assert(count == 1 && infos->pid == pid && infos->usedGpuMemory == used);
    OK(nvmlDeviceGetComputeRunningProcesses(device, &count, oldest));
    cr_assert(count == 1 && oldest->pid == pid && oldest->usedGpuMemory == used);
    OK(nvmlDeviceGetRunningProcessDetailList(device, &list));
    cr_assert(list.numProcArrayEntries == 1 && details->usedGpuMemory == used);
    OK(nvmlDeviceGetGraphicsRunningProcesses_v3(device, &count, infos));
    cr_assert_eq(count, 0);

    char name[64];
    OK(nvmlSystemGetProcessName(pid, name, sizeof name));
    cr_assert_str_eq(name, program_invocation_short_name);
    OK(nvmlSystemGetProcessName(pid, name, 3));
    cr_assert_eq(strlen(name), 2);
}

static nvmlReturn_t sample(pid_t worker, unsigned *count, nvmlProcessUtilizationSample_t *samples)
{
    return nvmlDeviceGetProcessUtilization(device_at(0), samples, count, (unsigned)worker);
}

Test(view, memory_and_processes_are_the_tenants_own)
{
    struct host *host = rig_start_stand_in();
    const char *other = rig_add_other(host);
    rig_hold(0, 300 * MIB);
    pid_t worker = (pid_t)json_number(json_array_get(host_ask(host, "sessions"), 0), "worker_pid");
    OK(nvmlInit_v2());
    nvmlMemory_t memory = memory_of(device_at(0));
    size_t free_bytes, total_bytes;
    OK(cuMemGetInfo(&free_bytes, &total_bytes));
    cr_assert(memory.total == QUOTA && memory.used >= 300 * MIB, "%llu", memory.used);
    cr_assert(memory.total == total_bytes && memory.free == free_bytes);
    cr_assert_eq(memory.used + memory.free, QUOTA);
    assert_only_this_process(device_at(0), memory.used);
    assert_unused(device_at(1), QUOTA);

    nvmlProcessUtilizationSample_t samples[4];
    unsigned count = 0;
    RETURNS(NVML_ERROR_INSUFFICIENT_SIZE, sample(worker, &count, NULL));
    cr_assert_eq(count, 1);
    OK(sample(worker, &count, samples));
    cr_assert(count == 1 && samples->pid == (unsigned)getpid() && samples->smUtil == 30);

    /* A quota below what is held leaves nothing free. */
    assert_succeeds(host_command(host, WORDS("tenant", "set", TENANT, "--memory", "100MiB")));
    ASSERT_EVENTUALLY(memory_of(device_at(0)).total == 100 * MIB);
    cr_assert(memory_of(device_at(0)).free == 0 && memory_of(device_at(0)).used == memory.used);

    OK(nvmlShutdown());
    setenv("VGPU_CREDENTIALS", other, 1);
    OK(nvmlInit_v2());
    char name[64];
    assert_unused(device_at(2), 16384 * MIB);
    RETURNS(NVML_ERROR_NOT_FOUND, nvmlSystemGetProcessName((unsigned)getpid(), name, sizeof name));
    RETURNS(NVML_ERROR_NOT_FOUND, sample(worker, &count, samples));
    host_stop(host);
}

Test(view, a_model_has_its_published_figures)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_MODEL=h100"));
    setenv("VGPU_HOST", host->address, 1);
    setenv("VGPU_CREDENTIALS", host->credentials, 1);
    OK(nvmlInit_v2());
    OK(cuInit(0));
    nvmlDevice_t device = device_at(0);
    nvmlMemory_t memory;
    nvmlPciInfo_t pci;
    char name[96];
    size_t total;
    unsigned arch, cores, clock;
    OK(nvmlDeviceGetName(device, name, sizeof name));
    OK(nvmlDeviceGetMemoryInfo(device, &memory));
    OK(cuDeviceTotalMem(&total, 0));
    OK(nvmlDeviceGetPciInfo_v3(device, &pci));
    OK(nvmlDeviceGetArchitecture(device, &arch));
    OK(nvmlDeviceGetNumGpuCores(device, &cores));
    OK(nvmlDeviceGetMaxClockInfo(device, NVML_CLOCK_MEM, &clock));
    cr_assert_str_eq(name, "NVIDIA H100 80GB HBM3");
    cr_assert(memory.total == total && pci.pciDeviceId == 0x233010de);
    cr_assert(arch == NVML_DEVICE_ARCH_HOPPER && cores == 16896 && clock == 2619);
    host_stop(host);
}
