/* A process's checkpoint of itself. */
#include <unistd.h>

#include "codec/base/clock.h"
#include "host/softgpu/driver/call.h"
#include "host/softgpu/driver/capacity.h"
#include "host/softgpu/driver/region.h"
#include "host/softgpu/driver/settings.h"
#include "host/softgpu/driver/stream.h"
#include "host/softgpu/driver/virtual.h"

static CUprocessState current = CU_PROCESS_STATE_RUNNING;
static bool is_locking;

static CUresult check_process(int pid)
{
    SOFT_REQUIRE(pid > 0);
    if (pid != getpid())
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED, "a process can checkpoint only itself");
    if (soft_is_strict(SOFT_MIG))
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED, "MIG instances have no checkpoints");
    return CUDA_SUCCESS;
}

#define ENTER_IN_STATE(pid, state)                                                                 \
    SOFT_ENTER_IF(SOFT_NEEDS_INIT_ONLY);                                                           \
    SOFT_TRY(check_process(pid));                                                                  \
    SOFT_TRY(current == (state) && !is_locking ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE)

CUresult cuCheckpointProcessGetState(int pid, CUprocessState *state)
{
    SOFT_ENTER_IF(SOFT_NEEDS_INIT_ONLY);
    SOFT_TRY(check_process(pid));
    SOFT_REQUIRE(state);
    *state = current;
    return CUDA_SUCCESS;
}

/* Lets go of the lock. */
static bool await_quiet(int64_t deadline)
{
    while (!soft_ask_for_everything() || soft_calls_under_way() > 1) {
        if (vgpu_now() >= deadline)
            return false;
        soft_unlock();
        nanosleep(&(struct timespec){.tv_nsec = 200 * VGPU_MICROSECOND}, NULL);
        soft_lock();
    }
    return true;
}

CUresult cuCheckpointProcessLock(int pid, CUcheckpointLockArgs *args)
{
    ENTER_IN_STATE(pid, CU_PROCESS_STATE_RUNNING);
    SOFT_REQUIRE(!args || !args->reserved0);
    is_locking = true;
    soft_bar_calls(true);
    bool is_quiet = await_quiet(
        args && args->timeoutMs ? vgpu_now() + args->timeoutMs * VGPU_MILLISECOND : VGPU_NEVER);
    is_locking = false;
    soft_bar_calls(is_quiet);
    if (!is_quiet)
        return CUDA_ERROR_NOT_READY;
    current = CU_PROCESS_STATE_LOCKED;
    return CUDA_SUCCESS;
}

CUresult cuCheckpointProcessCheckpoint(int pid, CUcheckpointCheckpointArgs *args)
{
    ENTER_IN_STATE(pid, CU_PROCESS_STATE_LOCKED);
    if (args && args->customStorageInfo_out)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "a process can't checkpoint itself to custom storage");
    if (!soft_regions_are_private() || !soft_physicals_are_private())
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "a checkpoint can't hold managed, exported or imported memory");
    soft_regions_save();
    soft_devices_vacate();
    current = CU_PROCESS_STATE_CHECKPOINTED;
    return CUDA_SUCCESS;
}

CUresult cuCheckpointProcessRestore(int pid, CUcheckpointRestoreArgs *args)
{
    ENTER_IN_STATE(pid, CU_PROCESS_STATE_CHECKPOINTED);
    if (args && (args->gpuPairsCount || args->customStorageInfo_out))
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "a restore can use neither other devices nor custom storage");
    current = soft_devices_reoccupy() ? CU_PROCESS_STATE_LOCKED : CU_PROCESS_STATE_FAILED;
    if (current == CU_PROCESS_STATE_FAILED)
        return soft_refuse(CUDA_ERROR_OUT_OF_MEMORY,
                           "a device has no room for the restore, which can't be tried again");
    soft_regions_restore();
    return CUDA_SUCCESS;
}

CUresult cuCheckpointProcessUnlock(int pid, CUcheckpointUnlockArgs *args)
{
    (void)args;
    ENTER_IN_STATE(pid, CU_PROCESS_STATE_LOCKED);
    current = CU_PROCESS_STATE_RUNNING;
    soft_bar_calls(false);
    return CUDA_SUCCESS;
}
