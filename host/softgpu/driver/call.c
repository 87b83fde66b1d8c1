#include "host/softgpu/driver/call.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "codec/base/rlimit.h"
#include "codec/base/socket.h"
#include "host/softgpu/driver/callback.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/output.h"
#include "host/softgpu/driver/settings.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t unheld = PTHREAD_COND_INITIALIZER;
static unsigned holders, under_way;
static bool initialized, forked, barred;
static atomic_int sticky_fault;

void soft_lock(void)
{
    pthread_mutex_lock(&lock);
}

void soft_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

/* `cuMemAlloc` names `cuMemAlloc_v2` too. */
static CUresult planned_failure(const char *function)
{
    CUresult result = CUDA_SUCCESS;
    for (unsigned i = 0; i < soft_settings.failure_count; i++) {
        struct soft_failure *failure = &soft_settings.failures[i];
        size_t size = strlen(failure->function);
        if (strncmp(function, failure->function, size) == 0 &&
            (function[size] == '\0' || function[size] == '_') && --failure->calls_left == 0)
            result = failure->result;
    }
    if (result != CUDA_SUCCESS)
        vgpu_log(VGPU_LOG_INFO, "%s fails, as VGPU_SOFT_FAIL asks", function);
    return result;
}

void soft_hold_others_back(int change)
{
    if (!soft_is_strict(SOFT_LOCKS))
        return;
    holders += (unsigned)change;
    pthread_cond_broadcast(&unheld);
}

void soft_bar_calls(bool are_barred)
{
    barred = are_barred;
    pthread_cond_broadcast(&unheld);
}

unsigned soft_calls_under_way(void)
{
    return under_way;
}

CUresult soft_enter(const char *function, enum soft_need need)
{
    soft_lock();
    while ((holders || barred) && need != SOFT_NEEDS_INIT_ONLY && initialized &&
           !soft_in_callback())
        pthread_cond_wait(&unheld, &lock);
    under_way++;
    if (need != SOFT_NEEDS_NOTHING && !initialized)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (need != SOFT_NEEDS_NOTHING && soft_in_callback())
        return soft_refuse(
            CUDA_ERROR_NOT_PERMITTED,
            "%s is called from a host function or callback; call it from another thread", function);
    return planned_failure(function);
}

void soft_leave(const CUresult *entered)
{
    (void)entered;
    bool usable = initialized;
    under_way--;
    soft_unlock();
    if (usable)
        soft_output_leave();
    soft_logs_deliver();
}

CUresult soft_sticky_fault(void)
{
    return (CUresult)sticky_fault;
}

bool soft_set_sticky_fault(CUresult fault)
{
    return atomic_compare_exchange_strong(&sticky_fault, &(int){CUDA_SUCCESS}, (int)fault);
}

/* The child has none of the stream threads, so it can't go on. */
static void disable_in_child(void)
{
    initialized = false;
    forked = true;
    soft_unlock();
}

/* NVIDIA's driver is reported not to start without these two, so a sandbox must allow them. */
static CUresult check_system(void)
{
    char path[64], name[32];
    snprintf(path, sizeof path, "/proc/self/task/%d/comm", (int)gettid());
    int comm = open(path, O_RDWR | O_TRUNC | O_CLOEXEC);
    ssize_t size = comm >= 0 ? read(comm, name, sizeof name) : -1;
    bool is_named = size > 0 && write(comm, name, (size_t)size - 1) >= 0;
    int cause = errno;
    vgpu_close(&comm);
    if (!is_named)
        return soft_refuse(CUDA_ERROR_OPERATING_SYSTEM, "can't write %s: %s", path,
                           vgpu_cause_of(cause, NULL).text);
    int memory = memfd_create("vgpu-soft", MFD_CLOEXEC);
    if (memory < 0)
        return soft_refuse(CUDA_ERROR_OPERATING_SYSTEM, "memfd_create failed: %s",
                           vgpu_cause_of(errno, NULL).text);
    close(memory);
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned int Flags)
{
    SOFT_ENTER_IF(SOFT_NEEDS_NOTHING);
    SOFT_REQUIRE(Flags == 0);
    if (initialized || forked)
        return forked ? CUDA_ERROR_NOT_INITIALIZED : CUDA_SUCCESS;
    const char *level = getenv("VGPU_LOG");
    vgpu_log_set_name("vgpu software device");
    if (level)
        vgpu_log_set_level(level);
    SOFT_TRY(soft_settings_load());
    SOFT_TRY(planned_failure(__func__));
    if (soft_settings.devices == 0)
        return CUDA_ERROR_NO_DEVICE;
    SOFT_TRY(check_system());
    if (soft_settings.is_dry_run)
        vgpu_log(VGPU_LOG_WARN, "VGPU_SOFT_DRY_RUN is set, so what needs a real GPU is skipped");
    if (pthread_atfork(soft_lock, soft_unlock, disable_in_child) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    initialized = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    SOFT_ENTER_IF(SOFT_NEEDS_NOTHING);
    SOFT_REQUIRE(driverVersion);
    *driverVersion = soft_driver_version();
    return CUDA_SUCCESS;
}
