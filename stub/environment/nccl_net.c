/* libnccl-net-vgpu.so, a network for NCCL that refuses every connection. In NCCL's own networks the
 * CPU and a running kernel poll each other's memory, which twins can't carry in order: the job
 * would hang, or be wrong. NCCL needs some network to start, and uses it only between ranks that
 * can share no memory.
 *
 * The layout is version 8 of NCCL's interface for plug-ins, which 2.20 and later load. */
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>

enum result {
    SUCCESS = 0,
    INVALID_USAGE = 5,
};

enum {
    HOST_POINTERS = 1
};

struct properties {
    const char *name, *pci_path;
    uint64_t guid;
    int pointers, registers_globally, megabits, port;
    float latency;
    int most_connections, most_receives, offload, offload_version;
};

static enum result succeed(void)
{
    return SUCCESS;
}

static enum result count_devices(int *count)
{
    *count = 1;
    return SUCCESS;
}

static enum result describe(int device, struct properties *properties)
{
    (void)device;
    *properties = (struct properties){.name = "vgpu",
                                      .pointers = HOST_POINTERS,
                                      .megabits = 1000,
                                      .most_connections = 1 << 16,
                                      .most_receives = 1};
    return SUCCESS;
}

/* Not through NCCL's log, which is off by default. */
static enum result refuse(void)
{
    static atomic_flag has_said = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&has_said))
        fputs("vgpu: error: NCCL wants to connect ranks by a network, which vgpu can't carry; run "
              "all ranks in one container or on one machine, with the GPUs of one host, and leave "
              "NCCL_SHM_DISABLE unset\n",
              stderr);
    return INVALID_USAGE;
}

/* Those that ignore their arguments are declared without them. The rest need a connection. */
__attribute__((visibility("default"))) const struct {
    const char *name;
    enum result (*init)(void);
    enum result (*devices)(int *count);
    enum result (*properties)(int device, struct properties *properties);
    enum result (*listen)(void), (*connect)(void), (*accept)(void);
    void *rest[12];
} ncclNetPlugin_v8 = {"vgpu", succeed, count_devices, describe, refuse, refuse, refuse, {0}};
