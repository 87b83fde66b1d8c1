/* Checkpoints, and the capacity that processes share. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/softgpu/support.h"

#define MIB ((size_t)1 << 20)

TestSuite(checkpoints, .timeout = 120);

/* Another process on the same board, which allocates when it is asked. */
struct neighbour {
    pid_t pid;
    int socket;
};

static void share_devices_of(const char *size)
{
    char number[16];
    snprintf(number, sizeof number, "%d", memfd_create("board", MFD_CLOEXEC));
    setenv("VGPU_SOFT_BOARD", number, 1);
    setenv("VGPU_SOFT_MEMORY", size, 1);
}

/* Before this process starts the device. */
static struct neighbour start_neighbour(void)
{
    int ends[2];
    cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    pid_t pid = fork();
    close(ends[pid == 0 ? 0 : 1]);
    if (pid != 0)
        return (struct neighbour){pid, ends[0]};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    CUcontext context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
        _exit(EXIT_FAILURE);
    for (size_t size; read(ends[1], &size, sizeof size) == sizeof size;) {
        CUresult result = cuMemAlloc(&(CUdeviceptr){0}, size);
        if (write(ends[1], &result, sizeof result) != sizeof result)
            break;
    }
    _exit(EXIT_SUCCESS);
}

static CUresult allocate_in(struct neighbour neighbour, size_t size)
{
    CUresult result = CUDA_ERROR_UNKNOWN;
    cr_assert_eq(write(neighbour.socket, &size, sizeof size), sizeof size);
    cr_assert_eq(read(neighbour.socket, &result, sizeof result), sizeof result);
    return result;
}

static void end(struct neighbour neighbour)
{
    kill(neighbour.pid, SIGKILL);
    waitpid(neighbour.pid, NULL, 0);
}

static size_t free_bytes(void)
{
    size_t bytes;
    OK(cuMemGetInfo(&bytes, NULL));
    return bytes;
}

static CUprocessState state(void)
{
    CUprocessState found;
    OK(cuCheckpointProcessGetState(getpid(), &found));
    return found;
}

static void checkpoint(void)
{
    OK(cuCheckpointProcessLock(getpid(), NULL));
    OK(cuCheckpointProcessCheckpoint(getpid(), NULL));
    cr_assert_eq(state(), CU_PROCESS_STATE_CHECKPOINTED);
}

Test(checkpoints, processes_share_a_devices_memory_and_a_killed_one_leaves_nothing)
{
    share_devices_of("16MiB");
    struct neighbour first = start_neighbour(), second = start_neighbour();
    start("async");
    OK(allocate_in(second, 5 * MIB));
    OK(allocate_in(first, 3 * MIB));
    cr_assert_eq(free_bytes(), 8 * MIB);
    GIVES(cuMemAlloc(&(CUdeviceptr){0}, 8 * MIB + 1), CUDA_ERROR_OUT_OF_MEMORY);
    CUdeviceptr rest = device_memory(8 * MIB);
    GIVES(allocate_in(first, 1), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemFree(rest));
    OK(allocate_in(first, 8 * MIB));
    end(first);
    cr_assert_eq(free_bytes(), 11 * MIB);
    end(second);
}

Test(checkpoints, a_bad_size_is_named)
{
    capture_log();
    setenv("VGPU_SOFT_MEMORY", "512", 1);
    INVALID(cuInit(0));
    expect_logged("VGPU_SOFT_MEMORY is '512'; set it to a size such as 512MiB");
}

Test(checkpoints, one_frees_the_device_and_its_restore_brings_everything_back)
{
    share_devices_of("16MiB");
    struct neighbour during = start_neighbour(), after = start_neighbour();
    start("lazy");
    CUdeviceptr memory = device_memory(10 * MIB);
    CUfunction append = driver_kernel("append");
    OK(cuMemsetD32(memory, 1, 1));
    OK(launch_one(append, NULL, (void *)memory, 2));
    GIVES(allocate_in(during, 10 * MIB), CUDA_ERROR_OUT_OF_MEMORY);
    checkpoint();
    OK(allocate_in(during, 10 * MIB));
    end(during);
    OK(cuCheckpointProcessRestore(getpid(), NULL));
    OK(cuCheckpointProcessUnlock(getpid(), NULL));
    GIVES(allocate_in(after, 10 * MIB), CUDA_ERROR_OUT_OF_MEMORY);
    OK(launch_one(append, NULL, (void *)memory, 3));
    cr_assert_eq(word_at(memory), 123);
    end(after);
}

Test(checkpoints, a_restore_that_found_no_room_cannot_be_tried_again)
{
    share_devices_of("16MiB");
    struct neighbour neighbour = start_neighbour();
    start("async");
    capture_log();
    device_memory(10 * MIB);
    checkpoint();
    OK(allocate_in(neighbour, 10 * MIB));
    GIVES(cuCheckpointProcessRestore(getpid(), NULL), CUDA_ERROR_OUT_OF_MEMORY);
    end(neighbour);
    cr_assert_eq(state(), CU_PROCESS_STATE_FAILED);
    GIVES(cuCheckpointProcessRestore(getpid(), NULL), CUDA_ERROR_ILLEGAL_STATE);
    GIVES(cuCheckpointProcessUnlock(getpid(), NULL), CUDA_ERROR_ILLEGAL_STATE);
}

static void *call_once(void *has_returned)
{
    cuDeviceGetCount(&(int){0});
    atomic_store((atomic_bool *)has_returned, true);
    return NULL;
}

Test(checkpoints, a_lock_waits_for_work_and_bars_calls)
{
    start("lazy");
    uint32_t *gate = pinned(4);
    OK(cuStreamWaitValue32(NULL, (uintptr_t)gate, 1, CU_STREAM_WAIT_VALUE_EQ));
    GIVES(cuCheckpointProcessLock(getpid(), &(CUcheckpointLockArgs){.timeoutMs = 10}),
          CUDA_ERROR_NOT_READY);
    GIVES(cuStreamQuery(NULL), CUDA_ERROR_NOT_READY);
    __atomic_store_n(gate, 1, __ATOMIC_RELEASE);
    OK(cuCheckpointProcessLock(getpid(), NULL));
    atomic_bool has_returned = false;
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, call_once, &has_returned), 0);
    usleep(50000);
    cr_assert(!has_returned);
    OK(cuCheckpointProcessUnlock(getpid(), NULL));
    pthread_join(thread, NULL);
    OK(cuStreamQuery(NULL));
}

Test(checkpoints, steps_go_in_order_and_for_this_process_only)
{
    GIVES(cuCheckpointProcessLock(getpid(), NULL), CUDA_ERROR_NOT_INITIALIZED);
    start("async");
    capture_log();
    GIVES(cuCheckpointProcessLock(getppid(), NULL), CUDA_ERROR_NOT_SUPPORTED);
    GIVES(cuCheckpointProcessCheckpoint(getpid(), NULL), CUDA_ERROR_ILLEGAL_STATE);
    GIVES(cuCheckpointProcessUnlock(getpid(), NULL), CUDA_ERROR_ILLEGAL_STATE);
    OK(cuCheckpointProcessLock(getpid(), NULL));
    GIVES(cuCheckpointProcessLock(getpid(), NULL), CUDA_ERROR_ILLEGAL_STATE);
    GIVES(cuCheckpointProcessRestore(getpid(), NULL), CUDA_ERROR_ILLEGAL_STATE);
    OK(cuCheckpointProcessUnlock(getpid(), NULL));
}

static void expect_checkpoint_refused(void)
{
    OK(cuCheckpointProcessLock(getpid(), NULL));
    GIVES(cuCheckpointProcessCheckpoint(getpid(), NULL), CUDA_ERROR_NOT_SUPPORTED);
    OK(cuCheckpointProcessUnlock(getpid(), NULL));
}

Test(checkpoints, managed_and_exported_memory_are_refused_while_they_last)
{
    start("async");
    capture_log();
    CUdeviceptr memory;
    OK(cuMemAllocManaged(&memory, 4, CU_MEM_ATTACH_GLOBAL));
    expect_checkpoint_refused();
    OK(cuMemFree(memory));

    memory = device_memory(4);
    OK(cuIpcGetMemHandle(&(CUipcMemHandle){0}, memory));
    expect_checkpoint_refused();
    OK(cuMemFree(memory));

    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes =
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemGenericAllocationHandle physical;
    OK(cuMemCreate(&physical, 2 * MIB, &properties, 0));
    OK(cuMemExportToShareableHandle(&(int){0}, physical, properties.requestedHandleTypes, 0));
    expect_checkpoint_refused();
    OK(cuMemRelease(physical));
    checkpoint();
}

Test(checkpoints, mig_has_none)
{
    setenv("VGPU_SOFT_STRICT", "mig", 1);
    start("async");
    capture_log();
    GIVES(cuCheckpointProcessLock(getpid(), NULL), CUDA_ERROR_NOT_SUPPORTED);
}
