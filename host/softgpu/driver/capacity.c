/* A process publishes what it holds as the length of a lock on the board, at a place that the
 * device and its pid give. So a process that is killed leaves nothing behind. */
#include "host/softgpu/driver/capacity.h"

#include <pthread.h>
#include <unistd.h>

#include "host/softgpu/driver/board.h"
#include "host/softgpu/driver/settings.h"

enum {
    UNIT = 512, /* bytes of memory for each of the lock's */
    PID_BITS = 22,
};

#define PLACE_SIZE ((off_t)1 << 36)

_Static_assert(SOFT_MEMORY_MAX / UNIT < PLACE_SIZE, "a process's lock fits its place");

static struct {
    pthread_mutex_t lock;
    uint64_t used[SOFT_DEVICES_MAX];
    bool is_vacated;
} memory = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool is_shared(void)
{
    return soft_settings.model.is_memory_shared && soft_settings.board >= 0;
}

static off_t place_of(CUdevice device, pid_t pid)
{
    return ((((off_t)soft_settings.numbers[device] + 1) << PID_BITS) + pid) * PLACE_SIZE;
}

/* Another process's lock between these, but not always the first. */
static bool find_lock(off_t start, off_t end, struct flock *found)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = start, .l_len = end - start};
    if (start >= end || fcntl(soft_settings.board, F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK)
        return false;
    *found = lock;
    return true;
}

static uint64_t held_by_others(CUdevice device)
{
    uint64_t bytes = 0;
    off_t start = place_of(device, 0), end = place_of(device, 1 << PID_BITS);
    for (struct flock lock; is_shared() && find_lock(start, end, &lock);) {
        while (find_lock(start, lock.l_start, &lock))
            continue;
        bytes += (uint64_t)lock.l_len * UNIT;
        start = lock.l_start + PLACE_SIZE;
    }
    return bytes;
}

static bool publish(CUdevice device, uint64_t bytes)
{
    if (!is_shared())
        return true;
    off_t place = place_of(device, getpid()), units = (off_t)((bytes + UNIT - 1) / UNIT);
    struct flock held = {.l_type = F_WRLCK, .l_start = place, .l_len = units};
    struct flock rest = {.l_type = F_UNLCK, .l_start = place + units, .l_len = PLACE_SIZE - units};
    return (!units || fcntl(soft_settings.board, F_SETLK, &held) == 0) &&
           fcntl(soft_settings.board, F_SETLK, &rest) == 0;
}

static uint64_t room_beside(CUdevice device, uint64_t own)
{
    uint64_t taken = held_by_others(device) + own, size = soft_settings.model.memory_bytes;
    return taken < size ? size - taken : 0;
}

static bool take(CUdevice device, uint64_t own, uint64_t more)
{
    if (is_shared())
        soft_board_set(device, SOFT_BOARD_MEMORY, F_WRLCK);
    bool fits = more <= room_beside(device, own) && publish(device, own + more);
    if (is_shared())
        soft_board_set(device, SOFT_BOARD_MEMORY, F_UNLCK);
    return fits;
}

uint64_t soft_device_bytes_free(CUdevice device)
{
    pthread_mutex_lock(&memory.lock);
    uint64_t room = room_beside(device, memory.is_vacated ? 0 : memory.used[device]);
    pthread_mutex_unlock(&memory.lock);
    return room;
}

uint64_t soft_bytes_held(int number)
{
    uint64_t held = 0;
    pthread_mutex_lock(&memory.lock);
    for (CUdevice device = 0; !memory.is_vacated && device < soft_settings.devices; device++) {
        if (soft_settings.numbers[device] == number)
            held = memory.used[device];
    }
    pthread_mutex_unlock(&memory.lock);
    return held;
}

uint64_t soft_bytes_free(int number)
{
    for (CUdevice device = 0; device < soft_settings.devices; device++) {
        if (soft_settings.numbers[device] == number)
            return soft_device_bytes_free(device);
    }
    return UINT64_MAX;
}

bool soft_device_charge(CUdevice device, uint64_t bytes)
{
    if (!bytes)
        return true;
    pthread_mutex_lock(&memory.lock);
    bool fits = take(device, memory.used[device], bytes);
    memory.used[device] += fits ? bytes : 0;
    pthread_mutex_unlock(&memory.lock);
    return fits;
}

void soft_device_refund(CUdevice device, uint64_t bytes)
{
    if (!bytes)
        return;
    pthread_mutex_lock(&memory.lock);
    memory.used[device] -= bytes;
    if (!memory.is_vacated)
        publish(device, memory.used[device]);
    pthread_mutex_unlock(&memory.lock);
}

void soft_devices_vacate(void)
{
    pthread_mutex_lock(&memory.lock);
    memory.is_vacated = true;
    for (CUdevice device = 0; device < soft_settings.devices; device++)
        publish(device, 0);
    pthread_mutex_unlock(&memory.lock);
}

bool soft_devices_reoccupy(void)
{
    bool fits = true;
    pthread_mutex_lock(&memory.lock);
    for (CUdevice device = 0; fits && device < soft_settings.devices; device++)
        fits = take(device, 0, memory.used[device]);
    memory.is_vacated = false;
    pthread_mutex_unlock(&memory.lock);
    if (!fits)
        soft_devices_vacate();
    return fits;
}
