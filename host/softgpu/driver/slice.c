/* Whoever waits for the device holds its line on the board, and so can't be overtaken. */
#include "host/softgpu/driver/slice.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "codec/base/clock.h"
#include "host/softgpu/driver/board.h"
#include "host/softgpu/driver/settings.h"

#define SLICE_TIME (2 * VGPU_MILLISECOND)

static struct slice {
    pthread_mutex_t lock;
    pthread_cond_t ended;
    unsigned running; /* this process's kernels */
    atomic_bool is_ending;
    _Atomic int64_t until;
} slices[SOFT_DEVICES_MAX] = {
    [0 ... SOFT_DEVICES_MAX - 1] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}};

static bool is_sliced(void)
{
    return soft_settings.board >= 0 && soft_settings.mode != SOFT_INLINE;
}

void soft_slice_enter(CUdevice device)
{
    if (!is_sliced())
        return;
    struct slice *slice = &slices[device];
    pthread_mutex_lock(&slice->lock);
    while (slice->running && slice->is_ending)
        pthread_cond_wait(&slice->ended, &slice->lock);
    if (!slice->running++) {
        soft_board_set(device, SOFT_BOARD_LINE, F_WRLCK);
        soft_board_set(device, SOFT_BOARD_DEVICE, F_WRLCK);
        soft_board_set(device, SOFT_BOARD_LINE, F_UNLCK);
        slice->is_ending = false;
        slice->until = vgpu_now() + SLICE_TIME;
    }
    pthread_mutex_unlock(&slice->lock);
}

void soft_slice_leave(CUdevice device)
{
    if (!is_sliced())
        return;
    struct slice *slice = &slices[device];
    pthread_mutex_lock(&slice->lock);
    if (!--slice->running) {
        soft_board_set(device, SOFT_BOARD_DEVICE, F_UNLCK);
        pthread_cond_broadcast(&slice->ended);
    }
    pthread_mutex_unlock(&slice->lock);
}

void soft_slice_offer(CUdevice device)
{
    struct slice *slice = &slices[device];
    if (!is_sliced() || vgpu_now() < slice->until)
        return;
    struct flock line = soft_board_range(device, SOFT_BOARD_LINE, F_WRLCK);
    if (!slice->is_ending &&
        (fcntl(soft_settings.board, F_GETLK, &line) != 0 || line.l_type == F_UNLCK)) {
        slice->until = vgpu_now() + SLICE_TIME;
        return;
    }
    slice->is_ending = true;
    soft_slice_leave(device);
    soft_slice_enter(device);
}
