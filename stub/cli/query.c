#include "stub/cli/query.h"

#include <dlfcn.h>

#include "codec/base/file.h"
#include "codec/base/log.h"
#include "codec/base/text.h"
#include "proto/monitor.h"
#include "stub/cli/verbs.h"

/* Hosts with older drivers have only the forms that nvml.h now deprecates. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define NVML_FUNCTIONS(X)                                                                          \
    X(nvmlInit_v2)                                                                                 \
    X(nvmlShutdown)                                                                                \
    X(nvmlErrorString)                                                                             \
    X(nvmlSystemGetDriverVersion)                                                                  \
    X(nvmlSystemGetCudaDriverVersion_v2)                                                           \
    X(nvmlSystemGetProcessName)                                                                    \
    X(nvmlDeviceGetCount_v2)                                                                       \
    X(nvmlDeviceGetHandleByIndex_v2)                                                               \
    X(nvmlDeviceGetName)                                                                           \
    X(nvmlDeviceGetUUID)                                                                           \
    X(nvmlDeviceGetPciInfo_v3)                                                                     \
    X(nvmlDeviceGetMemoryInfo)                                                                     \
    X(nvmlDeviceGetUtilizationRates)                                                               \
    X(nvmlDeviceGetTemperature)                                                                    \
    X(nvmlDeviceGetPowerUsage)                                                                     \
    X(nvmlDeviceGetEnforcedPowerLimit) X(nvmlDeviceGetComputeRunningProcesses_v3)

struct nvml {
#define MEMBER(name) __typeof__(name) *(name);
    NVML_FUNCTIONS(MEMBER)
#undef MEMBER
};

static vgpu_status load(struct nvml *nvml, struct vgpu_error *error)
{
    char path[PATH_MAX];
    VGPU_TRY(vgpu_path_installed(path, NVML_PATH, error));
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    bool is_whole = library != NULL;
#define FIND(name)                                                                                 \
    nvml->name = is_whole ? dlsym(library, #name) : NULL;                                          \
    is_whole = nvml->name != NULL;
    NVML_FUNCTIONS(FIND)
#undef FIND
    if (!is_whole)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot load NVML: %s; install vgpu again", dlerror());
    return VGPU_OK;
}

/* Each of these sets null if the query failed, since devices differ in what they can tell. */
static void set_text(json_t *object, const char *key, nvmlReturn_t result, const char *text)
{
    char clean[1024];
    vgpu_text_clean(clean, sizeof clean, result ? "" : text);
    json_object_set_new(object, key, result ? json_null() : json_string(clean));
}

static void set_number(json_t *object, const char *key, nvmlReturn_t result, const unsigned *number)
{
    json_object_set_new(object, key, result ? json_null() : json_integer(*number));
}

static void add_process(const struct nvml *nvml, const nvmlProcessInfo_t *info, json_t *processes)
{
    char name[NAME_MAX + 1];
    json_t *process = json_pack("{sI}", "pid", (json_int_t)info->pid);
    set_text(process, "name", nvml->nvmlSystemGetProcessName(info->pid, name, sizeof name), name);
    json_object_set_new(process, "memory_used_bytes",
                        json_integer((json_int_t)info->usedGpuMemory));
    json_array_append_new(processes, process);
}

static nvmlReturn_t add_processes(const struct nvml *nvml, nvmlDevice_t device, json_t *processes)
{
    nvmlProcessInfo_t *infos = NULL;
    unsigned count = 0;
    nvmlReturn_t result = NVML_ERROR_INSUFFICIENT_SIZE;
    while (result == NVML_ERROR_INSUFFICIENT_SIZE) {
        free(infos);
        count += 64; /* more may start meanwhile */
        infos = calloc(count, sizeof *infos);
        result = infos ? nvml->nvmlDeviceGetComputeRunningProcesses_v3(device, &count, infos)
                       : NVML_ERROR_MEMORY;
    }
    for (unsigned i = 0; result == NVML_SUCCESS && i < count; i++)
        add_process(nvml, &infos[i], processes);
    free(infos);
    return result;
}

static void add_identity(const struct nvml *nvml, nvmlDevice_t device, json_t *facts)
{
    char text[NVML_DEVICE_NAME_V2_BUFFER_SIZE];
    nvmlPciInfo_t pci;
    set_text(facts, "name", nvml->nvmlDeviceGetName(device, text, sizeof text), text);
    set_text(facts, "uuid", nvml->nvmlDeviceGetUUID(device, text, sizeof text), text);
    set_text(facts, "pci_bus_id", nvml->nvmlDeviceGetPciInfo_v3(device, &pci), pci.busId);
}

static void add_readings(const struct nvml *nvml, nvmlDevice_t device, json_t *facts)
{
    nvmlUtilization_t load;
    unsigned number;
    set_number(facts, "utilization_percent", nvml->nvmlDeviceGetUtilizationRates(device, &load),
               &load.gpu);
    set_number(facts, "temperature_celsius",
               nvml->nvmlDeviceGetTemperature(device, NVML_TEMPERATURE_GPU, &number), &number);
    set_number(facts, "power_milliwatts", nvml->nvmlDeviceGetPowerUsage(device, &number), &number);
    set_number(facts, "power_limit_milliwatts",
               nvml->nvmlDeviceGetEnforcedPowerLimit(device, &number), &number);
}

static nvmlReturn_t add_device(const struct nvml *nvml, unsigned index, json_t *devices)
{
    nvmlDevice_t device;
    nvmlMemory_t memory;
    VGPU_NVML_TRY(nvml->nvmlDeviceGetHandleByIndex_v2(index, &device));
    VGPU_NVML_TRY(nvml->nvmlDeviceGetMemoryInfo(device, &memory));
    json_t *facts = json_pack("{si}", "index", (int)index);
    if (json_array_append_new(devices, facts) != 0)
        return NVML_ERROR_MEMORY;
    add_identity(nvml, device, facts);
    json_object_set_new(facts, "memory_total_bytes", json_integer((json_int_t)memory.total));
    json_object_set_new(facts, "memory_used_bytes", json_integer((json_int_t)memory.used));
    json_object_set_new(facts, "memory_free_bytes", json_integer((json_int_t)memory.free));
    add_readings(nvml, device, facts);
    json_object_set_new(facts, "processes", json_array());
    return add_processes(nvml, device, json_object_get(facts, "processes"));
}

static nvmlReturn_t add_all(const struct nvml *nvml, json_t *query)
{
    char text[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE];
    int version;
    unsigned count;
    set_text(query, "driver_version", nvml->nvmlSystemGetDriverVersion(text, sizeof text), text);
    VGPU_NVML_TRY(nvml->nvmlSystemGetCudaDriverVersion_v2(&version));
    json_object_set_new(query, "cuda_version",
                        json_sprintf("%d.%d", NVML_CUDA_DRIVER_VERSION_MAJOR(version),
                                     NVML_CUDA_DRIVER_VERSION_MINOR(version)));
    if (json_object_set_new(query, "devices", json_array()) != 0)
        return NVML_ERROR_MEMORY;
    VGPU_NVML_TRY(nvml->nvmlDeviceGetCount_v2(&count));
    for (unsigned i = 0; i < count; i++)
        VGPU_NVML_TRY(add_device(nvml, i, json_object_get(query, "devices")));
    return NVML_SUCCESS;
}

json_t *query_take(void)
{
    struct nvml nvml = {0};
    struct vgpu_error error;
    if (load(&nvml, &error) != VGPU_OK) {
        report_failure(&error);
        return NULL;
    }
    if (nvml.nvmlInit_v2() != NVML_SUCCESS)
        return NULL; /* the library has said why */
    json_t *query = json_object();
    nvmlReturn_t result = add_all(&nvml, query);
    nvml.nvmlShutdown();
    if (result == NVML_SUCCESS)
        return query;
    vgpu_log(VGPU_LOG_ERROR, "cannot query the devices: %s; see the host's log",
             nvml.nvmlErrorString(result));
    json_decref(query);
    return NULL;
}
