/* Each device has two bytes of the board, under record locks, since those belong to a process and
 * end with it. Whoever waits for the device holds the byte before it, and so can't be overtaken. */
#include "host/softgpu/driver/slice.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "codec/base/clock.h"
#include "host/softgpu/driver/settings.h"

#define SLICE_TIME (2 * VGPU_MILLISECOND)

enum byte {
    LINE,
    DEVICE,
};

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

static struct flock range(CUdevice device, enum byte byte, short type)
{
    return (struct flock){
        .l_type = type, .l_start = 2 * soft_settings.numbers[device] + byte, .l_len = 1};
}

/* Linux takes two threads' waits for a deadlock, as it knows only processes. */
static void set(CUdevice device, enum byte byte, short type)
{
    struct flock lock = range(device, byte, type);
    while (fcntl(soft_settings.board, F_SETLKW, &lock) != 0 && (errno == EINTR || errno == EDEADLK))
        nanosleep(&(struct timespec){.tv_nsec = 100 * VGPU_MICROSECOND}, NULL);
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
        set(device, LINE, F_WRLCK);
        set(device, DEVICE, F_WRLCK);
        set(device, LINE, F_UNLCK);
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
        set(device, DEVICE, F_UNLCK);
        pthread_cond_broadcast(&slice->ended);
    }
    pthread_mutex_unlock(&slice->lock);
}

void soft_slice_offer(CUdevice device)
{
    struct slice *slice = &slices[device];
    if (!is_sliced() || vgpu_now() < slice->until)
        return;
    struct flock line = range(device, LINE, F_WRLCK);
    if (!slice->is_ending &&
        (fcntl(soft_settings.board, F_GETLK, &line) != 0 || line.l_type == F_UNLCK)) {
        slice->until = vgpu_now() + SLICE_TIME;
        return;
    }
    slice->is_ending = true;
    soft_slice_leave(device);
    soft_slice_enter(device);
}
