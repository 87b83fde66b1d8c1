/* A session as the device ledger knows it, kept in step with its seat (host/common/room.h). A
 * worker runs tenants' code, so what it writes there is copied, bounded and checked against this
 * state. */
#ifndef VGPU_DAEMON_ROOM_OCCUPANT_H
#define VGPU_DAEMON_ROOM_OCCUPANT_H

#include <sys/queue.h>

#include "host/common/account.h"

enum vgpu_phase {
    VGPU_PHASE_RUNNING,
    VGPU_PHASE_PARKING,
    VGPU_PHASE_PARKED,
    VGPU_PHASE_RESTORING,
};

enum vgpu_room_event {
    VGPU_EVENT_NOTHING,
    VGPU_EVENT_PARKED,
    VGPU_EVENT_STAYED, /* it was told to park, and has an obstacle */
    VGPU_EVENT_WOKE,
};

struct vgpu_room_request {
    enum vgpu_request_kind kind;
    uint32_t serial;
    uint64_t need[VGPU_HOST_DEVICE_MAX];
    uint64_t devices; /* a bit for each on which it needs anything */
    int64_t since, committed_at;
    uint64_t turn;
    unsigned place;
    enum vgpu_verdict cause; /* of its wait */
    bool is_granted;
    bool is_queued;
    bool is_committed; /* room is being made for it, so no other waiter goes ahead */
};

struct vgpu_occupant {
    /* Its owner sets these. */
    struct vgpu_share *share;
    struct vgpu_seat *seat;
    bool is_ending; /* its worker is about to exit */
    bool is_away;   /* its client is, so it waits for nothing */

    TAILQ_ENTRY(vgpu_occupant) by_idleness, in_queue;
    SLIST_ENTRY(vgpu_occupant) among_victims;
    enum vgpu_phase phase;
    struct vgpu_room_request request;
    uint64_t held[VGPU_HOST_DEVICE_MAX],
        held_before[VGPU_HOST_DEVICE_MAX]; /* at the last two looks */
    uint64_t granted[VGPU_HOST_DEVICE_MAX];
    uint64_t footprint[VGPU_HOST_DEVICE_MAX]; /* from parking until it has woken */
    uint64_t calls;
    uint32_t orders, readings, queries;
    enum vgpu_obstacle obstacle; /* at the last try, unless it has made a call since */
    bool is_in_call, is_barred, was_barred;
    int64_t looked_at, idle_since, phase_since;
    int64_t arrived_at;           /* on the devices: with its first grant, or its last waking */
    int64_t stays_until;          /* it is not parked for others before then */
    int64_t park_time, wake_time; /* what the last took; the latter with its wait */
    uint64_t parks;
};

struct vgpu_device_sizes {
    uint64_t each[VGPU_HOST_DEVICE_MAX];
    size_t count;
};

/* Takes in what its worker has published, but for readings and queries. */
enum vgpu_room_event vgpu_occupant_look(struct vgpu_occupant *occupant,
                                        const struct vgpu_device_sizes *sizes, int64_t now);

/* Takes back what it was granted and does not use. */
void vgpu_occupant_trim(struct vgpu_occupant *occupant, const struct vgpu_device_sizes *sizes);

/* What nobody else may have of the device. */
static inline uint64_t vgpu_occupant_claim(const struct vgpu_occupant *occupant, size_t device)
{
    return VGPU_MAX(occupant->held[device], occupant->granted[device]);
}

/* The RAM that it takes, or would take, when parked. */
uint64_t vgpu_occupant_size(const struct vgpu_occupant *occupant, size_t device_count);

/* Also those that show without a try. */
enum vgpu_obstacle vgpu_occupant_obstacle(const struct vgpu_occupant *occupant);

enum vgpu_room_state vgpu_occupant_state(const struct vgpu_occupant *occupant);

/* Whether it has a request that is yet to be answered. */
static inline bool vgpu_occupant_asks(const struct vgpu_occupant *occupant)
{
    return occupant->request.kind && !occupant->request.is_granted && !occupant->is_ending;
}

/* What the daemon tells its worker. `grant` gives `spare` beyond each need. */
void vgpu_occupant_order_park(struct vgpu_occupant *occupant, bool is_forced, int64_t now);
void vgpu_occupant_grant(struct vgpu_occupant *occupant, uint64_t spare, int64_t now);
void vgpu_occupant_refuse(struct vgpu_occupant *occupant, enum vgpu_verdict verdict);
/* Zero, if its room is on its way. */
void vgpu_occupant_tell_place(struct vgpu_occupant *occupant, unsigned place,
                              enum vgpu_verdict cause);

#endif
