/* Answers workers' requests for room on the devices, parks idle sessions to make it, and queues
 * those that must wait. It does no I/O but through seats, and is told the time.
 *
 * Waiters take turns by their tenants' weights. One that does not fit lets later ones pass, until
 * only those that have passed are in its way. Once room can be made for a waiter, it is kept for
 * it. Restores run one at a time on each device. A session in mid-run never queues. */
#ifndef VGPU_DAEMON_ROOM_ARBITER_H
#define VGPU_DAEMON_ROOM_ARBITER_H

#include "host/daemon/room/ledger.h"

struct vgpu_arbiter {
    struct vgpu_device_ledger ledger;
    /* Its owner sets these. Unless it is enforced, only sessions that may queue are held to it. */
    bool is_enforced;
    void (*on_event)(struct vgpu_occupant *occupant, enum vgpu_room_event event);

    TAILQ_HEAD(, vgpu_occupant) queue;
    uint64_t turn; /* of the latest waiter to be served */
    uint32_t epoch;
};

/* With all else zero, or as its owner sets it. */
void vgpu_arbiter_init(struct vgpu_arbiter *arbiter);

/* `add` takes one that is zero but for its owner's fields, before its worker starts. `remove` comes
 * once that has exited. Follow it with a step. */
void vgpu_arbiter_add(struct vgpu_arbiter *arbiter, struct vgpu_occupant *occupant, int64_t now);
void vgpu_arbiter_remove(struct vgpu_arbiter *arbiter, struct vgpu_occupant *occupant);

/* Instead of `add`, for one that the arbiter had before an upgrade. It does not touch the seat. */
void vgpu_arbiter_readmit(struct vgpu_arbiter *arbiter, struct vgpu_occupant *occupant);

/* Its worker has been told to exit. */
void vgpu_arbiter_note_end(struct vgpu_occupant *occupant, int64_t now);

/* Call it when a worker asks, and a few times a second. */
void vgpu_arbiter_step(struct vgpu_arbiter *arbiter, int64_t now);

/* After a step. Has it park even if it is not idle, or sets its obstacle. */
void vgpu_arbiter_force_park(struct vgpu_arbiter *arbiter, struct vgpu_occupant *occupant);

/* After a step. What a new session of the tenant could have of the device. */
uint64_t vgpu_arbiter_available(struct vgpu_arbiter *arbiter, struct vgpu_share *share,
                                size_t device);

#endif
