/* The part of a seat through which a worker and the daemon settle its room on the devices. Each
 * side publishes its state here and then wakes the other: the worker with a WorkerRoom message, the
 * daemon with the bell. A serial number is stored after the fields that go with it.
 *
 * While the daemon's ledger is enforced, a worker holds no more than it is granted. It raises what
 * it holds and then reads the grant; the daemon lowers a grant and then reads what is held. So one
 * of them sees the other, and an allocation within a grant needs no message.
 *
 * Devices are numbered as the host numbers them. */
#ifndef VGPU_HOST_COMMON_ROOM_H
#define VGPU_HOST_COMMON_ROOM_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>

#include "codec/wire/frame.h"

#define VGPU_NO_READING UINT64_MAX

enum vgpu_request_kind {
    VGPU_REQUEST_NONE,
    VGPU_REQUEST_GROWTH, /* it waits only for room that is on its way */
    VGPU_REQUEST_FIRST,  /* for a context or a first allocation, under VGPU_WAIT; it is queued */
    VGPU_REQUEST_WAKE,
};

enum vgpu_verdict {
    VGPU_VERDICT_GRANTED,
    VGPU_VERDICT_FULL,
    VGPU_VERDICT_RESERVED,     /* it would fit but for other tenants' reservations */
    VGPU_VERDICT_NO_SWAP,      /* it would fit if more could be parked */
    VGPU_VERDICT_OTHERS_FIRST, /* it would fit, but sessions that wait are ahead of it */
    VGPU_VERDICT_COUNT,
};

/* Why a session is not parked. */
enum vgpu_obstacle {
    VGPU_OBSTACLE_NONE,
    VGPU_OBSTACLE_BUSY,
    VGPU_OBSTACLE_MANAGED,
    VGPU_OBSTACLE_SHARED,
    VGPU_OBSTACLE_CAPTURE,
    VGPU_OBSTACLE_HOSTS,
    VGPU_OBSTACLE_FAULT,
    VGPU_OBSTACLE_DRIVER,
    VGPU_OBSTACLE_NO_SWAP,
    VGPU_OBSTACLE_COUNT,
};

enum vgpu_room_state {
    VGPU_ROOM_RUNNING,
    VGPU_ROOM_PARKING,
    VGPU_ROOM_PARKED,
    VGPU_ROOM_WAITING, /* in the queue, whether parked or new */
    VGPU_ROOM_WAKING,
    VGPU_ROOM_STATE_COUNT,
};

/* What each side writes has cache lines of its own. */
struct vgpu_room { /* NOLINT(clang-analyzer-optin.performance.Padding) */
    /* The daemon's. */
    alignas(64) _Atomic uint64_t granted[VGPU_HOST_DEVICE_MAX];
    _Atomic uint64_t order_calls; /* an order that is not forced lapses if the session made more */
    _Atomic uint64_t available;   /* the answer to a query */
    _Atomic uint64_t parked_bytes;
    _Atomic uint32_t bell;             /* a futex word */
    _Atomic uint32_t answered, queued; /* serial numbers of requests */
    _Atomic uint32_t verdict, place;
    _Atomic uint32_t orders; /* to park */
    _Atomic uint32_t queries_answered;
    _Atomic uint32_t readings_wanted; /* changes when a waking session is to read NVML again */
    _Atomic uint32_t epoch; /* changes when a session's memory has come or gone as a whole */
    atomic_bool is_enforced, may_park, may_queue, order_is_forced;
    atomic_bool is_barred; /* a restore is near, so it must take nothing beyond its grant */

    /* The worker's. */
    alignas(64) _Atomic uint64_t need[VGPU_HOST_DEVICE_MAX]; /* all that it would then hold */
    _Atomic uint64_t footprint[VGPU_HOST_DEVICE_MAX];        /* while it is parked */
    _Atomic uint64_t unused[VGPU_HOST_DEVICE_MAX];           /* as NVML says, or VGPU_NO_READING */
    _Atomic uint32_t readings, reading_epoch;
    _Atomic uint32_t asked, closed, kind; /* a grant is kept for it until its request is closed */
    _Atomic uint32_t orders_answered, obstacle;
    _Atomic uint32_t queries, query_device;
    _Atomic uint32_t takers; /* calls under way that may take memory before it can be charged */
    atomic_bool is_parked, shares_memory;
};

/* Each takes any number, since the other side may have written anything. */
const char *vgpu_room_state_name(unsigned state);
const char *vgpu_obstacle_text(unsigned obstacle); /* null for none */
const char *vgpu_verdict_text(unsigned verdict);

#endif
