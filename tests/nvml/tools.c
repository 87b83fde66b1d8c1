/* What people look at: `vgpu smi`, and the Python tools that ./dev installs. */
#include <dlfcn.h>
#include <errno.h>
#include <unistd.h>

#include "tests/nvml/rig.h"

SANDBOXED_SUITE(tools);

static const char PYTHON[] = VGPU_SOURCE_DIR "/.deps/venv/bin/python";
static const char GPUSTAT[] = VGPU_SOURCE_DIR "/.deps/venv/bin/gpustat";

static const char *vgpu(const char *const *words)
{
    struct process *process = run(join_words(WORDS(built("bin/vgpu")), words), NULL);
    cr_assert_str_empty(assert_succeeds(process)->err);
    return process->out;
}

static uint64_t hold_some(void)
{
    nvmlMemory_t memory;
    rig_hold(1, 1500 * MIB);
    OK(nvmlInit_v2());
    OK(nvmlDeviceGetMemoryInfo(device_at(1), &memory));
    cr_assert_geq(memory.used, 1500 * MIB);
    return memory.used;
}

static const json_t *only_process(const json_t *devices)
{
    const json_t *processes = json_object_get(json_array_get(devices, 1), "processes");
    cr_assert(json_array_size(devices) == 2 && json_array_size(processes) == 1);
    cr_assert_eq(json_array_size(json_object_get(json_array_get(devices, 0), "processes")), 0);
    cr_assert_eq(json_number(json_array_get(processes, 0), "pid"), getpid());
    return json_array_get(processes, 0);
}

Test(tools, smi_shows_the_tenants_view_as_tables_and_as_json)
{
    struct host *host = rig_start();
    cr_assert_str_eq(
        vgpu(WORDS("smi")),
        "Driver 580.00, CUDA 13.5\n\n"
        "GPU  NAME                        USED        SIZE  LOAD   TEMP   POWER  BUS ID\n"
        "0    vgpu software device         0 B       2 GiB     -      -       -  00000000:03:00.0\n"
        "1    vgpu software device         0 B       2 GiB     -      -       -  00000000:01:00.0\n"
        "\nNone of this tenant's processes is using a GPU.\n");

    program_invocation_short_name = "a\"b\n\x1b[2J";
    long long used = (long long)hold_some();
    ASSERT_CONTAINS(vgpu(WORDS("smi")),
                    text("\n1    %10d     1.5 GiB  a\"b\\x0a\\x1b[2J\n", getpid()));
    const json_t *devices = json_object_get(parse_json(vgpu(WORDS("smi", "--json"))), "devices");
    const json_t *process = only_process(devices), *device = json_array_get(devices, 1);
    cr_assert_str_eq(json_text(process, "name"), "a\"b\\x0a\\x1b[2J");
    cr_assert_eq(json_number(process, "memory_used_bytes"), used);
    cr_assert_eq(json_number(device, "memory_total_bytes"), QUOTA);
    cr_assert_eq(json_number(device, "memory_free_bytes"), (long long)QUOTA - used);
    cr_assert(json_is_null(json_object_get(device, "temperature_celsius")));
    host_stop(host);
}

Test(tools, smi_says_what_is_wrong_in_one_line)
{
    const char *program = built("bin/vgpu");
    assert_fails_with(run(WORDS(program, "smi"), NULL), WORDS("no host is set", "VGPU_HOST"));
    assert_fails_with(run(WORDS(program, "smi", "--jsn"), NULL), WORDS("--jsn", "[--json]"));
    ASSERT_CONTAINS(vgpu(WORDS("smi", "--help")), "Examples:");
}

Test(tools, nvidia_smis_private_table_lists_the_tenants_processes_with_their_names)
{
    nvmlReturn_t (*get_table)(void ***, const char *) =
        dlsym(RTLD_DEFAULT, "nvmlInternalGetExportTable");
#ifndef VGPU_PRIVATE_TABLES
    cr_assert_null(get_table);
    SKIP("this build has no private tables");
#endif
    struct host *host = rig_start();
    uint64_t used = hold_some();
    void **table;
    RETURNS(NVML_ERROR_INVALID_ARGUMENT, get_table(&table, "an unknown table"));
    OK(get_table(&table, "\xc4\xfe\x3e\x6c\xc9\x8f\x6c\x4e\xa3\x27\xee\x69\x6e\x12\xf7\xc4"));
    cr_assert_gt((uintptr_t)table[0], 215 * sizeof *table);
    struct {
        uint64_t pid, used, instances, protected;
        char name[4096];
    } found[2] = {0};
    unsigned count = 2;
    nvmlReturn_t (*list)(nvmlDevice_t, unsigned *, void *) = table[213];
    OK(list(device_at(1), &count, found));
    cr_assert(count == 1 && (pid_t)found->pid == getpid() && found->used == used);
    cr_assert_str_eq(found->name, program_invocation_short_name);
    host_stop(host);
}

static const char PYNVML_SCRIPT[] =
    "import pynvml as n\n"
    "n.nvmlInit()\n"
    "for h in map(n.nvmlDeviceGetHandleByIndex, range(n.nvmlDeviceGetCount())):\n"
    "    m = n.nvmlDeviceGetMemoryInfo(h)\n"
    "    pids = [p.pid for p in n.nvmlDeviceGetComputeRunningProcesses(h)]\n"
    "    print(n.nvmlDeviceGetPciInfo(h).busId, m.total, m.used, pids)\n"
    "try:\n"
    "    n.nvmlDeviceSetPersistenceMode(h, 1)\n"
    "except n.NVMLError_NoPermission:\n"
    "    print('forbidden')\n";

Test(tools, nvidia_ml_py_and_gpustat_show_the_tenants_view)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("the system's Python can't load a sanitized stub");
#endif
    if (!exists(GPUSTAT))
        SKIP("gpustat is not in .deps/venv; ./dev test installs it");
    struct host *host = rig_start();
    long long used = (long long)hold_some();
    struct process *script =
        run(WORDS(built("bin/vgpu"), "run", "--", PYTHON, "-c", PYNVML_SCRIPT), NULL);
    cr_assert_str_eq(assert_succeeds(script)->out,
                     text("00000000:03:00.0 2147483648 0 []\n"
                          "00000000:01:00.0 2147483648 %lld [%d]\nforbidden\n",
                          used, getpid()));

    const json_t *devices =
        json_object_get(parse_json(vgpu(WORDS("run", "--", GPUSTAT, "--json"))), "gpus");
    cr_assert_eq(json_number(only_process(devices), "gpu_memory_usage"), used >> 20);
    cr_assert_eq(json_number(json_array_get(devices, 1), "memory.total"), 2048);
    cr_assert_eq(json_number(json_array_get(devices, 1), "memory.used"), used >> 20);
    host_stop(host);
}
