/* Room that a tenant's programs have chosen on this host, and have yet to start a session in.
 * Without holds, programs that choose at the same time would all find the same device idle. Nothing
 * depends on one: a program whose hold is lost is admitted or refused like any other. This is pure.
 */
#ifndef VGPU_DAEMON_TENANT_HOLDS_H
#define VGPU_DAEMON_TENANT_HOLDS_H

#include <stdbool.h>

#include "codec/base/clock.h"
#include "codec/wire/frame.h"
#include "proto/control.pb-c.h"

#define VGPU_HOLD_LIFE (15 * VGPU_SECOND)

enum {
    VGPU_HOLD_MAX = 64 /* a further one replaces the oldest */
};

/* Zeros are none. */
struct vgpu_holds {
    struct vgpu_hold {
        uint64_t id;
        uint64_t devices; /* a bit for each of the host's numbers */
        int64_t until;
        bool keeps_place;
    } each[VGPU_HOLD_MAX];
};

/* The devices that the request would get of those in `capacity`, or zero if it is refused. */
uint64_t vgpu_hold_pick(const Vgpu__HoldRequest *request, const Vgpu__Capacity *capacity);

/* At most a quarter of `max_sessions`, or else one, keep a place. The rest count only as load. */
void vgpu_holds_add(struct vgpu_holds *holds, const Vgpu__HoldRequest *request, uint64_t devices,
                    unsigned max_sessions, int64_t now);

void vgpu_holds_end(struct vgpu_holds *holds, uint64_t id);

unsigned vgpu_holds_count_places(const struct vgpu_holds *holds, int64_t now);

/* Adds one to `load` for each hold on each device. */
void vgpu_holds_add_load(const struct vgpu_holds *holds, int64_t now,
                         uint32_t load[VGPU_HOST_DEVICE_MAX]);

#endif
