/* A worker's session on the software device, given a conversation's calls over shared memory. */
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "host/common/worker_ipc.h"
#include "host/worker/core/output.h"
#include "host/worker/dispatch.h"
#include "host/worker/process/driver.h"
#include "host/worker/subsystems.h"
#include "tests/compat/replay.h"
#include "tests/fuzz/apart.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/mutate.h"

enum {
    QUOTA_BYTES = 256 << 20,
    DEVICES = 2,
};

/* It comes before libFuzzer opens anything. There is no daemon, so an export ends the session. */
__attribute__((constructor)) static void take_a_workers_descriptors(void)
{
    closefrom(VGPU_WORKER_IPC_FD);
    for (int fd = VGPU_WORKER_IPC_FD; fd < VGPU_FIRST_FREE_FD; fd++)
        HOLDS(open("/dev/null", O_RDWR) == fd);
}

int LLVMFuzzerInitialize(int *count, char ***words)
{
    (void)count, (void)words;
    setenv("VGPU_SOFT_MODE", "lazy", 1);
    setenv("VGPU_SOFT_DEVICES", "2", 1);
    HOLDS(vgpu_driver_load(dlopen(NULL, RTLD_NOW), "soft", NULL) == VGPU_OK);
    return 0;
}

static struct vgpu_tenancy open_tenancy(void)
{
    struct vgpu_tenancy tenancy = {.zero_memory = true, .device_count = DEVICES};
    HOLDS(vgpu_account_create(&tenancy.account, &(int){0}) == VGPU_OK);
    for (size_t i = 0; i < VGPU_RESOURCES; i++)
        tenancy.account->limits[i] = QUOTA_BYTES;
    for (unsigned i = 0; i < DEVICES; i++) {
        tenancy.account->gates[i] = VGPU_GATE_FREE;
        tenancy.devices[i].ordinal = i;
        vgpu_driver_name_device((CUdevice)i, tenancy.devices[i].uuid);
    }
    tenancy.account->seat_count = 1;
    tenancy.seat = tenancy.account->seats;
    tenancy.seat->session = 1;
    return tenancy;
}

static void start_worker(int socket, bool shares_pages)
{
    struct vgpu_transport *transport;
    struct vgpu_session *session;
    HOLDS(vgpu_transport_shm.create(VGPU_SIDE_WORKER, socket, NULL, VGPU_NEVER, &transport) == 0);
    if (!shares_pages)
        transport->shared_memory = transport->descriptors = -1;
    HOLDS(vgpu_output_capture() == VGPU_OK);
    static struct vgpu_session_settings settings = {.cache_folder = -1};
    settings.tenancy = open_tenancy();
    HOLDS(vgpu_session_create(transport, &settings, &session) == VGPU_OK);
    HOLDS(vgpu_dispatch_start(session) == VGPU_OK);
}

static void serve(struct conversation conversation)
{
    int ends[2];
    HOLDS(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    start_worker(ends[0], (conversation.end - conversation.at) % 8 == 0);
    struct vgpu_transport *transport;
    struct vgpu_channel channel;
    HOLDS(vgpu_transport_shm.create(VGPU_SIDE_CLIENT, ends[1], NULL, VGPU_NEVER, &transport) == 0);
    HOLDS(vgpu_channel_init(&channel, transport) == VGPU_OK);
    HOLDS(replay(conversation, REPLAY_ALTERED, &channel, NULL) != VGPU_PROTOCOL);

    /* The worker reads to the end before it notices the hang-up, and then exits. */
    vgpu_channel_fini(&channel);
    pause();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    run_apart(serve, (struct conversation){bytes, bytes + size});
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed)
{
    return mutate_conversation(CLIENT_TO_WORKER, bytes, size, capacity, seed);
}
