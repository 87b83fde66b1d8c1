/* The device ledger: who holds what of each device, across tenants, and whether a request fits. A
 * tenant counts for what it holds, or for its reservation if that is more. This only reckons;
 * arbiter.h acts. docs/parking.md has the rules. */
#ifndef VGPU_DAEMON_ROOM_LEDGER_H
#define VGPU_DAEMON_ROOM_LEDGER_H

#include "host/daemon/room/occupant.h"

enum vgpu_outlook {
    VGPU_NOW,
    VGPU_SOON, /* once the sessions that are parking or ending have gone */
    VGPU_OUTLOOK_COUNT,
};

/* What may be parked, of a tenant or of the host. */
struct vgpu_swap {
    /* Its owner sets these. */
    uint64_t limit;
    uint64_t ram_left; /* under the limits on RAM, as it was last measured */

    int64_t room, ram_room; /* what those leave now */
};

/* A tenant. */
struct vgpu_share {
    /* Its owner sets these. */
    uint64_t reserved[VGPU_HOST_DEVICE_MAX];
    unsigned weight;
    struct vgpu_swap swap;

    LIST_ENTRY(vgpu_share) link;
    uint64_t claimed[VGPU_OUTLOOK_COUNT][VGPU_HOST_DEVICE_MAX];
};

struct vgpu_device_ledger {
    /* Its owner sets these. With a swap limit of zero, nothing is parked. */
    struct vgpu_device_sizes sizes;
    struct vgpu_swap swap;
    int64_t park_after;
    int64_t patience; /* after which a worker that is parking, waking or ending counts as stuck */
    LIST_HEAD(, vgpu_share) shares;

    TAILQ_HEAD(, vgpu_occupant) occupants; /* longest idle first */
    int64_t now;
    uint64_t unaccounted[VGPU_HOST_DEVICE_MAX]; /* used by other programs, or beyond the charges */
    uint64_t taken[VGPU_OUTLOOK_COUNT][VGPU_HOST_DEVICE_MAX];
};

SLIST_HEAD(vgpu_victims, vgpu_occupant);

/* Adds up the occupants. The rest go by that, and by `count` and `earmark` since. */
void vgpu_ledger_tally(struct vgpu_device_ledger *ledger);

/* Takes an occupant out of the sums (-1) before it changes, and puts it back (1) afterwards. */
void vgpu_ledger_count(struct vgpu_device_ledger *ledger, const struct vgpu_occupant *occupant,
                       int sign);

/* Keeps what its request needs from the others. */
void vgpu_ledger_earmark(struct vgpu_device_ledger *ledger, const struct vgpu_occupant *asker);

/* Allocations leave this much, so that a restore finds more than it needs. */
uint64_t vgpu_ledger_margin(const struct vgpu_device_ledger *ledger, size_t device);

bool vgpu_ledger_fits_now(const struct vgpu_device_ledger *ledger,
                          const struct vgpu_occupant *asker,
                          const struct vgpu_room_request *request);

bool vgpu_ledger_is_within_reservation(const struct vgpu_device_ledger *ledger,
                                       const struct vgpu_occupant *asker,
                                       const struct vgpu_room_request *request);

/* Whether it fits soon, if `victims` are parked. There are none unless it does. */
enum vgpu_verdict vgpu_ledger_plan(struct vgpu_device_ledger *ledger,
                                   const struct vgpu_occupant *asker,
                                   const struct vgpu_room_request *request,
                                   struct vgpu_victims *victims);

/* Whether a waiter would fit but for sessions that arrived after it began to wait. */
bool vgpu_ledger_was_overtaken(struct vgpu_device_ledger *ledger,
                               const struct vgpu_occupant *waiter);

/* The most that a further allocation could have. An occupant that is parked is taken as awake. */
uint64_t vgpu_ledger_available(struct vgpu_device_ledger *ledger, const struct vgpu_occupant *asker,
                               size_t device);

/* What can be granted beyond a request that fits now, at nobody's cost. */
uint64_t vgpu_ledger_spare(const struct vgpu_device_ledger *ledger,
                           const struct vgpu_occupant *asker);

bool vgpu_ledger_has_swap_for(const struct vgpu_device_ledger *ledger,
                              const struct vgpu_occupant *occupant);

bool vgpu_ledger_is_stuck(const struct vgpu_device_ledger *ledger,
                          const struct vgpu_occupant *occupant);

#endif
