#include "codec/account.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/socket.h"

enum {
    LEAVING_MILLISECONDS = 2000
};

struct vgpu_account *vgpu_account_map(int fd)
{
    struct stat file;
    if (fstat(fd, &file) != 0 || file.st_size != sizeof(struct vgpu_account))
        return NULL;
    void *account =
        mmap(NULL, sizeof(struct vgpu_account), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return account == MAP_FAILED ? NULL : account;
}

void vgpu_account_unmap(struct vgpu_account *account)
{
    if (account)
        munmap(account, sizeof *account);
}

vgpu_status vgpu_account_create(struct vgpu_account **account, int *fd)
{
    /* Sealed, since a worker that shrank it would crash the daemon. */
    *fd = memfd_create("vgpu-account", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    bool is_made = *fd >= 0 && ftruncate(*fd, sizeof **account) == 0 &&
                   fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
    *account = is_made ? vgpu_account_map(*fd) : NULL;
    if (!*account) {
        vgpu_close(fd);
        return VGPU_SYSTEM;
    }
    for (size_t i = 0; i < VGPU_RESOURCES; i++)
        (*account)->limits[i] = VGPU_UNLIMITED;
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&(*account)->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
    return VGPU_OK;
}

uint64_t vgpu_account_held(const struct vgpu_account *account, unsigned resource)
{
    uint64_t sum = 0;
    for (uint32_t i = 0, count = account->seat_count; i < count && i < VGPU_SEAT_MAX; i++)
        sum += account->seats[i].held[resource];
    return sum;
}

static bool try_charge(struct vgpu_account *account, struct vgpu_seat *seat, unsigned resource,
                       uint64_t bytes)
{
    /* The lock guards only one store, so its holder's death leaves nothing half done. */
    if (pthread_mutex_lock(&account->lock) == EOWNERDEAD)
        pthread_mutex_consistent(&account->lock);
    uint64_t limit = account->limits[resource], held = vgpu_account_held(account, resource);
    bool fits = !bytes || (held <= limit && bytes <= limit - held);
    if (fits)
        seat->held[resource] += bytes;
    pthread_mutex_unlock(&account->lock);
    return fits;
}

bool vgpu_account_charge(struct vgpu_account *account, struct vgpu_seat *seat, unsigned resource,
                         uint64_t bytes)
{
    for (int pauses = 0;; pauses++) {
        bool may_change = account->leaving && bytes <= account->limits[resource];
        if (try_charge(account, seat, resource, bytes))
            return true;
        if (!may_change || pauses == LEAVING_MILLISECONDS)
            break;
        nanosleep(&(struct timespec){.tv_nsec = VGPU_MILLISECOND}, NULL);
    }
    account->refusals++;
    return false;
}

void vgpu_seat_refund(struct vgpu_seat *seat, unsigned resource, uint64_t bytes)
{
    seat->held[resource] -= bytes;
}

void vgpu_seat_clear(struct vgpu_seat *seat)
{
    seat->session = 0;
    seat->calls_begun = seat->calls_ended = seat->launches = 0;
    seat->worker_pid = 0;
    for (size_t i = 0; i < VGPU_RESOURCES; i++)
        seat->held[i] = 0;
    for (size_t i = 0; i < VGPU_HOST_DEVICE_MAX; i++)
        seat->demand[i] = 0;
}

void vgpu_seat_ring(struct vgpu_seat *seat)
{
    seat->bell++;
    syscall(SYS_futex, &seat->bell, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void vgpu_seat_await(struct vgpu_seat *seat, uint32_t seen, int64_t nanoseconds)
{
    struct timespec most = {nanoseconds / VGPU_SECOND, nanoseconds % VGPU_SECOND};
    syscall(SYS_futex, &seat->bell, FUTEX_WAIT, seen, &most, NULL, 0);
}
