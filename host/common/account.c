#include "host/common/account.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <string.h>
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
    if (account == MAP_FAILED)
        return NULL;
    madvise(account, sizeof(struct vgpu_account), MADV_DONTFORK); /* no child has a use for it */
    return account;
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
    (*account)->ram_limit = VGPU_UNLIMITED;
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&(*account)->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
    return VGPU_OK;
}

static uint32_t count_loans(const struct vgpu_account *account)
{
    uint32_t count = account->loan_count;
    return count < VGPU_LOAN_MAX ? count : VGPU_LOAN_MAX;
}

static bool has_holder(const struct vgpu_account *account, size_t row)
{
    for (uint32_t i = 0, count = account->seat_count; i < count && i < VGPU_SEAT_MAX; i += 64) {
        if (account->holders[i / 64][row])
            return true;
    }
    return false;
}

/* Seats come first, so bytes that pass from one to a loan meanwhile are not missed. */
uint64_t vgpu_account_held(const struct vgpu_account *account, unsigned resource)
{
    uint64_t sum = 0;
    for (uint32_t i = 0, count = account->seat_count; i < count && i < VGPU_SEAT_MAX; i++)
        sum += account->seats[i].held[resource];
    for (uint32_t row = 0, count = count_loans(account); row < count; row++) {
        const struct vgpu_loan *loan = &account->loans[row];
        if (!loan->payer && loan->resource == resource && has_holder(account, row))
            sum += loan->bytes;
    }
    return sum;
}

uint64_t vgpu_account_parked(const struct vgpu_account *account, unsigned device)
{
    uint64_t sum = 0;
    for (uint32_t i = 0, count = account->seat_count; i < count && i < VGPU_SEAT_MAX; i++)
        sum += account->seats[i].room.is_parked ? account->seats[i].held[device] : 0;
    return sum;
}

/* Only a holder's last store counts for anything, so its death leaves nothing half done. */
static void lock(struct vgpu_account *account)
{
    if (pthread_mutex_lock(&account->lock) == EOWNERDEAD)
        pthread_mutex_consistent(&account->lock);
}

bool vgpu_account_charge(struct vgpu_account *account, struct vgpu_seat *seat, unsigned resource,
                         uint64_t bytes)
{
    lock(account);
    uint64_t limit = account->limits[resource];
    uint64_t held = limit == VGPU_UNLIMITED ? 0 : vgpu_account_held(account, resource);
    bool fits = !bytes || (held <= limit && bytes <= limit - held);
    if (fits)
        seat->held[resource] += bytes;
    pthread_mutex_unlock(&account->lock);
    return fits;
}

void vgpu_seat_correct(struct vgpu_seat *seat, unsigned resource, uint64_t before, uint64_t now)
{
    seat->held[resource] += now - before;
}

void vgpu_account_await_leavers(const struct vgpu_account *account)
{
    for (int pauses = 0; account->leaving && pauses < LEAVING_MILLISECONDS; pauses++)
        nanosleep(&(struct timespec){.tv_nsec = VGPU_MILLISECOND}, NULL);
}

static uint32_t number_of(const struct vgpu_account *account, const struct vgpu_seat *seat)
{
    return (uint32_t)(seat - account->seats);
}

uint64_t vgpu_account_borrowed(const struct vgpu_account *account, const struct vgpu_seat *seat,
                               unsigned resource)
{
    uint64_t sum = 0;
    uint32_t number = number_of(account, seat);
    for (uint32_t row = 0, count = count_loans(account); row < count; row++) {
        const struct vgpu_loan *loan = &account->loans[row];
        if (loan->payer != number + 1 && loan->resource == resource &&
            account->holders[number / 64][row] >> number % 64 & 1)
            sum += loan->bytes;
    }
    return sum;
}

uint64_t vgpu_seat_ram(const struct vgpu_seat *seat, uint64_t measured)
{
    /* A worker may have written anything, and the daemon adds these up. */
    uint64_t granted =
        seat->held[VGPU_HOST_MEMORY] + vgpu_managed_ram(seat->managed) + seat->room.parked_bytes;
    granted = VGPU_MIN(granted, UINT64_C(1) << 48);
    return measured > granted ? measured : granted;
}

uint64_t vgpu_account_ram(const struct vgpu_account *account, const struct vgpu_seat *own,
                          uint64_t bytes)
{
    uint64_t sum = 0;
    for (uint32_t i = 0, count = account->seat_count; i < count && i < VGPU_SEAT_MAX; i++) {
        const struct vgpu_seat *seat = &account->seats[i];
        sum += vgpu_seat_ram(seat, seat == own ? bytes : seat->ram);
    }
    return sum;
}

static void add_holder(struct vgpu_account *account, uint32_t seat, size_t row)
{
    account->holders[seat / 64][row] |= UINT64_C(1) << seat % 64;
}

uint64_t vgpu_loan_open(struct vgpu_account *account, const struct vgpu_seat *seat,
                        unsigned resource, uint64_t bytes)
{
    lock(account);
    uint32_t row = 0, count = count_loans(account);
    while (row < count && has_holder(account, row))
        row++;
    uint64_t key = row < VGPU_LOAN_MAX ? ++account->loan_serial * VGPU_LOAN_MAX + row : 0;
    if (key) {
        struct vgpu_loan *loan = &account->loans[row];
        account->loan_count = row < count ? count : row + 1;
        loan->key = key;
        loan->bytes = bytes;
        loan->resource = resource;
        loan->payer = number_of(account, seat) + 1;
        add_holder(account, number_of(account, seat), row);
    }
    pthread_mutex_unlock(&account->lock);
    return key;
}

void vgpu_loan_resize(struct vgpu_account *account, uint64_t key, uint64_t bytes)
{
    account->loans[key % VGPU_LOAN_MAX].bytes = bytes;
}

bool vgpu_loan_join(struct vgpu_account *account, const struct vgpu_seat *seat, uint64_t key)
{
    size_t row = key % VGPU_LOAN_MAX;
    lock(account);
    bool is_open = account->loans[row].key == key && has_holder(account, row);
    if (is_open)
        add_holder(account, number_of(account, seat), row);
    pthread_mutex_unlock(&account->lock);
    return is_open;
}

void vgpu_loan_leave(struct vgpu_account *account, const struct vgpu_seat *seat, uint64_t key)
{
    size_t row = key % VGPU_LOAN_MAX;
    uint32_t number = number_of(account, seat), payer = number + 1;
    account->holders[number / 64][row] &= ~(UINT64_C(1) << number % 64);
    atomic_compare_exchange_strong(&account->loans[row].payer, &payer, 0);
}

void vgpu_seat_clear(struct vgpu_account *account, struct vgpu_seat *seat)
{
    for (uint32_t row = 0, count = count_loans(account); row < count; row++)
        vgpu_loan_leave(account, seat, row);
    seat->session = 0;
    seat->calls_begun = seat->calls_ended = seat->launches = seat->quiet_calls = 0;
    memset(&seat->room, 0, sizeof seat->room);
    seat->ram = seat->managed = seat->unpaid = seat->peak_bytes = 0;
    seat->worker_pid = 0;
    for (size_t i = 0; i < VGPU_RESOURCES; i++)
        seat->held[i] = 0;
    for (size_t i = 0; i < VGPU_HOST_DEVICE_MAX; i++) {
        seat->demand[i] = 0;
        seat->timed_nanoseconds[i] = seat->sampled_nanoseconds[i] = 0;
    }
}

void vgpu_bell_ring(_Atomic uint32_t *bell)
{
    ++*bell;
    syscall(SYS_futex, bell, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void vgpu_bell_await(_Atomic uint32_t *bell, uint32_t seen, int64_t nanoseconds)
{
    struct timespec most = {nanoseconds / VGPU_SECOND, nanoseconds % VGPU_SECOND};
    syscall(SYS_futex, bell, FUTEX_WAIT, seen, &most, NULL, 0);
}
