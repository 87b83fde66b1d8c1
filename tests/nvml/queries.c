/* Queries reach the host's NVML, about the right device, and come back whole. */
#include <dlfcn.h>

#include "tests/nvml/rig.h"
#include "tests/nvml/stand_in/stand_in.h"

SANDBOXED_SUITE(queries);

static void compare_all(void)
{
    struct side direct = {dlopen(STAND_IN, RTLD_NOW), {0}};
    __typeof__(nvmlDeviceGetHandleByIndex_v2) *get =
        dlsym(direct.library, "nvmlDeviceGetHandleByIndex_v2");
    OK(get(0, &direct.devices[0]));
    OK(get(2, &direct.devices[1]));
    OK(nvmlInit_v2());
    struct side remote = {dlopen(STUB, RTLD_NOW), {device_at(0), device_at(1)}};

    static uint64_t expected[SCRATCH_BYTES / 8], found[SCRATCH_BYTES / 8];
    const struct question *question = QUESTIONS;
    for (; question->name; question++) {
        memset(expected, 0x5a, sizeof expected);
        memset(found, 0x5a, sizeof found);
        cr_assert_eq(question->ask(&direct, expected), NVML_SUCCESS, "%s", question->name);
        cr_assert_eq(question->ask(&remote, found), NVML_SUCCESS, "%s", question->name);
        cr_assert(memcmp(expected, found, sizeof found) == 0, "%s differs", question->name);
    }
    cr_assert_geq(question - QUESTIONS, 100);
    OK(nvmlShutdown());
}

Test(queries, each_gives_the_bytes_that_the_hosts_nvml_gives_on_each_transport)
{
    struct host *host = rig_start_stand_in();
    setenv("VGPU_TRANSPORT", "shm", 1);
    compare_all();
    setenv("VGPU_TRANSPORT", "tls", 1);
    compare_all();
    host_stop(host);
}

static void check_short_list(nvmlDevice_t device)
{
    unsigned count = 0, clocks[LIST_LENGTH] = {7};
    RETURNS(NVML_ERROR_INSUFFICIENT_SIZE, nvmlDeviceGetSupportedMemoryClocks(device, &count, NULL));
    cr_assert_eq(count--, LIST_LENGTH);
    RETURNS(NVML_ERROR_INSUFFICIENT_SIZE,
            nvmlDeviceGetSupportedMemoryClocks(device, &count, clocks));
    cr_assert(count == LIST_LENGTH && clocks[0] == 7);
}

static void check_fields(nvmlDevice_t device)
{
    nvmlFieldValue_t fields[NVML_VALUE_TYPE_COUNT + 2], *odd = fields + NVML_VALUE_TYPE_COUNT;
    memset(fields, 0x5a, sizeof fields);
    for (unsigned i = 0; i < VGPU_COUNT(fields); i++) {
        fields[i].fieldId = NVML_FI_DEV_POWER_INSTANT;
        fields[i].scopeId = i % NVML_VALUE_TYPE_COUNT; /* the stand-in takes it for the type */
    }
    odd[0].fieldId = FIELD_THAT_FAILS;
    odd[1].fieldId = NVML_FI_MAX;
    OK(nvmlDeviceGetFieldValues(device, VGPU_COUNT(fields), fields));
    static const size_t SIZES[] = {8, 4, 8, 8, 8, 4, 2};
    for (unsigned i = 0; i < NVML_VALUE_TYPE_COUNT; i++) {
        cr_assert(!fields[i].nvmlReturn && fields[i].valueType == i && fields[i].timestamp == 2);
        cr_assert(memcmp(&fields[i].value, &(int64_t){-2}, SIZES[i]) == 0, "type %u", i);
    }
    cr_assert_eq(odd[0].nvmlReturn, NVML_ERROR_NO_PERMISSION);
    cr_assert(odd[1].nvmlReturn == NVML_ERROR_NOT_SUPPORTED && odd[1].value.ullVal == 0);
}

static void check_other_forms(nvmlDevice_t device)
{
    nvmlPciInfo_t newest, older;
    memset(&older, 0x5a, sizeof older);
    OK(nvmlDeviceGetPciInfo_v3(device, &newest));
    OK(nvmlDeviceGetPciInfo(device, &older));
    cr_assert(memcmp(&older, &newest, offsetof(nvmlPciInfo_t, busId)) == 0);
    cr_assert(older.busId[16] == 0x5a, "it wrote past the end of the older struct");

    /* The stand-in lacks the newer form, as drivers before 565 do. */
    unsigned degrees;
    nvmlTemperature_t temperature = {.version = nvmlTemperature_v1};
    OK(nvmlDeviceGetTemperature(device, NVML_TEMPERATURE_GPU, &degrees));
    OK(nvmlDeviceGetTemperatureV(device, &temperature));
    cr_assert_eq(temperature.temperature, (int)degrees);

    struct {
        nvmlGpuFabricInfo_v2_t info;
        int after;
    } fabric = {{.version = nvmlGpuFabricInfo_v2, .state = 9}, -1};
    OK(nvmlDeviceGetGpuFabricInfoV(device, (void *)&fabric));
    cr_assert(fabric.info.state == NVML_GPU_FABRIC_STATE_NOT_SUPPORTED && fabric.after == -1);
    nvmlGpuFabricInfo_v4_t fourth = {.state = 9, .numCliques = 9};
    nvmlGpuFabricInfo_v5_t fifth = {.state = 9, .numCliques = 9};
    OK(nvmlDeviceGetGpuFabricInfo_v4(device, &fourth));
    OK(nvmlDeviceGetGpuFabricInfo_v5(device, &fifth));
    cr_assert(!fourth.state && !fourth.numCliques && !fifth.state && !fifth.numCliques);
}

Test(queries, lists_unions_and_older_forms_keep_nvmls_rules)
{
    struct host *host = rig_start_stand_in();
    OK(nvmlInit_v2());
    check_short_list(device_at(0));
    check_fields(device_at(0));
    check_other_forms(device_at(0));
    host_stop(host);
}

Test(queries, bad_arguments_are_refused_and_the_session_goes_on)
{
    struct host *host = rig_start();
    OK(nvmlInit_v2());
    nvmlDevice_t device = device_at(0), none;
    char name[32] = "untouched";
    unsigned count = UINT32_MAX;
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2 + 8};
    RETURNS(NVML_ERROR_INVALID_ARGUMENT, nvmlDeviceGetHandleByIndex_v2(2, &none));
    RETURNS(NVML_ERROR_INVALID_ARGUMENT, nvmlDeviceGetHandleByUUID(NULL, &none));
    RETURNS(NVML_ERROR_INVALID_ARGUMENT, nvmlDeviceGetCount_v2(NULL));
    RETURNS(NVML_ERROR_INVALID_ARGUMENT, nvmlDeviceGetName(NULL, name, sizeof name));
    RETURNS(NVML_ERROR_INVALID_ARGUMENT, nvmlDeviceGetName((void *)name, name, sizeof name));
    RETURNS(NVML_ERROR_INVALID_ARGUMENT, nvmlDeviceGetName(device, NULL, sizeof name));
    RETURNS(NVML_ERROR_INVALID_ARGUMENT, nvmlDeviceGetName(device, name, UINT32_MAX));
    RETURNS(NVML_ERROR_INSUFFICIENT_SIZE, nvmlDeviceGetName(device, name, 4));
    RETURNS(NVML_ERROR_INVALID_ARGUMENT, nvmlDeviceGetMemoryInfo(device, NULL));
    RETURNS(NVML_ERROR_INVALID_ARGUMENT, nvmlDeviceGetMemoryInfo_v2(device, NULL));
    RETURNS(NVML_ERROR_ARGUMENT_VERSION_MISMATCH, nvmlDeviceGetMemoryInfo_v2(device, &memory));
    RETURNS(NVML_ERROR_INVALID_ARGUMENT,
            nvmlDeviceGetComputeRunningProcesses_v3(device, &count, NULL));
    cr_assert_str_eq(name, "untouched");

    /* Handles lie in a row, so this would be the next device's. */
    none = (void *)((char *)device_at(1) + ((char *)device_at(1) - (char *)device));
    RETURNS(NVML_ERROR_INVALID_ARGUMENT, nvmlDeviceGetName(none, name, sizeof name));
    OK(nvmlDeviceGetName(device, name, sizeof name));
    cr_assert_eq(json_number(host_ask(host, "status"), "sessions_started"), 1);
    host_stop(host);
}

Test(queries, setters_are_forbidden_and_what_would_show_other_tenants_is_not_served)
{
    struct host *host = rig_start_stand_in();
    RETURNS(NVML_ERROR_UNINITIALIZED, nvmlDeviceSetPowerManagementLimit(NULL, 1));
    OK(nvmlInit_v2());
    nvmlDevice_t device = device_at(0);
    unsigned count = 0;
    RETURNS(NVML_ERROR_NO_PERMISSION, nvmlDeviceSetPowerManagementLimit(device, 1));
    RETURNS(NVML_ERROR_NO_PERMISSION, nvmlDeviceResetGpuLockedClocks(device));
    RETURNS(NVML_ERROR_NO_PERMISSION, nvmlDeviceClearAccountingPids(device));
    RETURNS(NVML_ERROR_NOT_SUPPORTED, nvmlDeviceGetAccountingPids(device, &count, NULL));
    RETURNS(NVML_ERROR_NOT_SUPPORTED, nvmlDeviceGetBAR1MemoryInfo(device, &(nvmlBAR1Memory_t){0}));
    nvmlEventSet_t set;
    OK(nvmlEventSetCreate(&set));
    RETURNS(NVML_ERROR_NOT_SUPPORTED, nvmlDeviceRegisterEvents(device, nvmlEventTypeAll, set));
    RETURNS(NVML_ERROR_TIMEOUT, nvmlEventSetWait_v2(set, &(nvmlEventData_t){0}, 1));
    OK(nvmlEventSetFree(set));
    host_stop(host);
}
