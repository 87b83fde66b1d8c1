/* A tenant's account: memory that the daemon shares with that tenant's workers, and with nobody
 * else. The daemon writes the limits and the gates, and gives each session a seat, which that
 * session's worker fills. What a tenant holds is summed from its seats and loans, so a worker can
 * die at any moment and the daemon has only its seat to clear. The daemon never takes the lock, and
 * follows no index that it reads here.
 *
 * Devices are numbered as the host numbers them. Any thread may call these. */
#ifndef VGPU_HOST_COMMON_ACCOUNT_H
#define VGPU_HOST_COMMON_ACCOUNT_H

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "codec/base/status.h"
#include "codec/base/uuid.h"
#include "codec/wire/frame.h"
#include "host/common/room.h"

enum {
    /* A resource is a device, for its memory, or this. */
    VGPU_HOST_MEMORY = VGPU_HOST_DEVICE_MAX,
    VGPU_RESOURCES,
    VGPU_SEAT_MAX = 4096,
    VGPU_LOAN_MAX = 1 << 16,
    VGPU_PROGRAM_BYTES = 128,
};

#define VGPU_UNLIMITED UINT64_MAX

/* Whether a tenant may launch on a device. See host/daemon/tenant/schedule.h. */
enum vgpu_gate {
    VGPU_GATE_CLOSED,
    VGPU_GATE_OPEN, /* it has the time slice, and its work is timed */
    VGPU_GATE_FREE, /* it has no rival and no cap */
};

enum vgpu_demand {
    VGPU_DEMAND_BUSY = 1,    /* timed work has yet to drain */
    VGPU_DEMAND_WANTS = 2,   /* a launch is waiting */
    VGPU_DEMAND_IN_GANG = 4, /* only with another of these; see host/worker/quota/gang.h */
};

/* How far a session of the gang has got on one device. It means something only while busy. */
struct vgpu_position {
    _Atomic uint64_t launches;  /* since the gang last rested */
    _Atomic int64_t stalled_at; /* when its work was last seen to be stalled, or zero */
};

struct vgpu_seat {
    /* The daemon's. The others are set before `session`, which is zero for an empty seat. */
    alignas(64) _Atomic uint64_t session;
    uint32_t client_pid;
    char program[VGPU_PROGRAM_BYTES];
    _Atomic uint32_t bell; /* a futex word, which moves when a waiting launch should look again */
    _Atomic uint64_t ram;  /* its worker's, when last measured */

    /* The worker's. */
    alignas(64) _Atomic uint64_t calls_begun, calls_ended, launches;
    _Atomic uint64_t quiet_calls; /* those of the ended ones that need no device */
    alignas(64) _Atomic uint64_t held[VGPU_RESOURCES];
    _Atomic uint8_t demand[VGPU_HOST_DEVICE_MAX];
    _Atomic uint32_t worker_pid; /* by which NVML knows the session */
    _Atomic uint64_t managed;    /* bytes of managed memory */
    _Atomic uint64_t peak_bytes; /* on all devices together, since the daemon cleared it */
    /* Device time in time slices, and outside them. */
    _Atomic uint64_t timed_nanoseconds[VGPU_HOST_DEVICE_MAX],
        sampled_nanoseconds[VGPU_HOST_DEVICE_MAX];
    _Atomic uint64_t unpaid; /* device memory that the driver took past the quota */
    struct vgpu_position positions[VGPU_HOST_DEVICE_MAX];

    struct vgpu_room room;
};

/* Memory that several sessions may hold. It is in its payer's seat until that one lets go, and then
 * counts by itself for as long as it has a holder. With none, the row is free. */
struct vgpu_loan {
    _Atomic uint64_t key, bytes;
    _Atomic uint32_t resource;
    _Atomic uint32_t payer; /* a seat's number plus one, or zero */
};

struct vgpu_account {
    /* The daemon's. */
    _Atomic uint64_t limits[VGPU_RESOURCES];
    _Atomic uint64_t ram_limit;
    _Atomic uint64_t upload_cache_limit; /* zero for no cache */
    atomic_bool is_capped;
    _Atomic uint32_t seat_count; /* none past this has been taken */
    _Atomic uint32_t leaving;    /* seats whose sessions have ended, and whose workers have not */
    _Atomic uint8_t gates[VGPU_HOST_DEVICE_MAX];
    _Atomic uint32_t rests; /* counts the time slices that began with no work running */

    /* The workers'. */
    pthread_mutex_t lock;
    _Atomic uint64_t refusals; /* of charges */
    _Atomic uint64_t upload_cache_hit_bytes, upload_cache_miss_bytes;
    _Atomic uint64_t busy_nanoseconds[VGPU_HOST_DEVICE_MAX];
    uint64_t loan_serial;
    _Atomic uint32_t loan_count; /* none past this has been taken */
    struct vgpu_seat seats[VGPU_SEAT_MAX];
    struct vgpu_loan loans[VGPU_LOAN_MAX];
    _Atomic uint64_t holders[VGPU_SEAT_MAX / 64][VGPU_LOAN_MAX]; /* a bit for each seat */
};

/* With no limits. The caller closes `*fd`. */
VGPU_MUST_CHECK vgpu_status vgpu_account_create(struct vgpu_account **account, int *fd);
/* Null if `fd` is no account. */
struct vgpu_account *vgpu_account_map(int fd);
void vgpu_account_unmap(struct vgpu_account *account);

/* Over all of the tenant's sessions. It may be above the limit, if that was lowered. */
uint64_t vgpu_account_held(const struct vgpu_account *account, unsigned resource);

/* The part of that which is parked. */
uint64_t vgpu_account_parked(const struct vgpu_account *account, unsigned device);

/* What the seat holds of loans that it does not pay for. */
uint64_t vgpu_account_borrowed(const struct vgpu_account *account, const struct vgpu_seat *seat,
                               unsigned resource);

/* Managed memory counts twice: it may all migrate to the host, and has a shadow copy there. */
static inline uint64_t vgpu_managed_ram(uint64_t bytes)
{
    return bytes < UINT64_MAX / 2 ? 2 * bytes : UINT64_MAX;
}

/* A worker's RAM for the limit: what was measured, or what it was granted if that is more. */
uint64_t vgpu_seat_ram(const struct vgpu_seat *seat, uint64_t measured);

/* The same over all of the tenant's workers, where `own` was measured at `bytes`. */
uint64_t vgpu_account_ram(const struct vgpu_account *account, const struct vgpu_seat *own,
                          uint64_t bytes);

/* False, and nothing is charged, if that would pass the limit. */
bool vgpu_account_charge(struct vgpu_account *account, struct vgpu_seat *seat, unsigned resource,
                         uint64_t bytes);

/* Replaces `before` with `now`, whatever the limit. For refunds, and for what the driver took. */
void vgpu_seat_correct(struct vgpu_seat *seat, unsigned resource, uint64_t before, uint64_t now);

/* Waits briefly for workers that are leaving, since a program that has exited holds nothing on a
 * local GPU. */
void vgpu_account_await_leavers(const struct vgpu_account *account);

/* For bytes that are in the seat already. Gives the loan's key; zero if there is no room. */
uint64_t vgpu_loan_open(struct vgpu_account *account, const struct vgpu_seat *seat,
                        unsigned resource, uint64_t bytes);
void vgpu_loan_resize(struct vgpu_account *account, uint64_t key, uint64_t bytes);
/* False if the loan has ended. A seat joins it at most once. */
bool vgpu_loan_join(struct vgpu_account *account, const struct vgpu_seat *seat, uint64_t key);
/* The payer refunds its seat afterwards. */
void vgpu_loan_leave(struct vgpu_account *account, const struct vgpu_seat *seat, uint64_t key);

/* For a seat's counter, which has one writer at a time. */
static inline void vgpu_seat_count(_Atomic uint64_t *counter)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

static inline uint64_t vgpu_seat_device_calls(const struct vgpu_seat *seat)
{
    return seat->calls_ended - seat->quiet_calls;
}

/* Call it once the seat's worker has exited. */
void vgpu_seat_clear(struct vgpu_account *account, struct vgpu_seat *seat);

/* `await` returns when the bell is no longer `seen`, or after `nanoseconds`. */
void vgpu_bell_ring(_Atomic uint32_t *bell);
void vgpu_bell_await(_Atomic uint32_t *bell, uint32_t seen, int64_t nanoseconds);

#endif
