/* What every entry point shares: one lock, the checks that come first, and the sticky fault.
 *
 * The lock guards all of the driver's objects. It is let go only to wait or to do long work, and
 * any pointer to an object is stale after that. Functions that let it go say so. */
#ifndef VGPU_SOFTGPU_DRIVER_CALL_H
#define VGPU_SOFTGPU_DRIVER_CALL_H

#include <cuda.h>
#include <stdbool.h>

#include "codec/base/log.h"
#include "host/softgpu/driver/logs.h"

enum soft_need {
    SOFT_NEEDS_NOTHING,
    SOFT_NEEDS_INIT,
    SOFT_NEEDS_INIT_ONLY, /* a checkpoint call, which goes ahead while the others are barred */
};

#define SOFT_TRY(step)                                                                             \
    do {                                                                                           \
        CUresult tried_ = (step);                                                                  \
        if (tried_ != CUDA_SUCCESS)                                                                \
            return tried_;                                                                         \
    } while (0)

#define SOFT_REQUIRE(condition) SOFT_TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)

#define SOFT_NEED_MEMORY(got) SOFT_TRY((got) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY)

/* Holds the lock until the function returns, and returns at once if the call must fail. */
#define SOFT_ENTER_IF(need)                                                                        \
    __attribute__((cleanup(soft_leave))) CUresult entered_ = soft_enter(__func__, (need));         \
    SOFT_TRY(entered_)
#define SOFT_ENTER() SOFT_ENTER_IF(SOFT_NEEDS_INIT)

CUresult soft_enter(const char *function, enum soft_need need);
void soft_leave(const CUresult *entered);
void soft_lock(void);
void soft_unlock(void);

/* For SOFT_LOCKS: other threads' calls wait from a change of 1 until one of -1. */
void soft_hold_others_back(int change);

/* For a checkpoint: while calls are barred, new ones wait, in any thread. */
void soft_bar_calls(bool are_barred);

/* How many have begun and not returned. */
unsigned soft_calls_under_way(void);

/* A kernel's fault is fatal to the process's use of CUDA, as the driver documents. Neither of
 * these needs the lock; the second is true for the first fault. */
CUresult soft_sticky_fault(void);
bool soft_set_sticky_fault(CUresult fault);

/* Logs why the call fails, and yields `result`. */
#define soft_refuse(result, ...) (soft_report(CU_LOG_LEVEL_ERROR, __VA_ARGS__), (result))

#endif
