/* Which of a host's devices suit a program, and which of two hosts suits it better. This is pure.
 */
#ifndef VGPU_STUB_PLACEMENT_MATCH_H
#define VGPU_STUB_PLACEMENT_MATCH_H

#include <stdbool.h>

#include "codec/base/status.h"
#include "codec/base/uuid.h"
#include "codec/wire/frame.h"
#include "proto/control.pb-c.h"
#include "stub/client/requirements.h"

struct device_set {
    char uuids[VGPU_HOST_DEVICE_MAX][VGPU_UUID_TEXT_BYTES];
    size_t count;
};

struct match {
    struct device_set devices;
    uint64_t sessions, free_memory; /* over those devices */
    uint64_t taken,
        suitable; /* a bit for the ordinal of each of those, and of each that would do */
};

/* Takes the least-loaded devices that suit, in the host's order. A random `tie_breaker` ensures
 * that programs that start together spread out. VGPU_DENIED if the host has too few of that model
 * and size, and VGPU_NO_MEMORY if only their present use is in the way. The error's text is meant
 * to follow the host's name. */
VGPU_MUST_CHECK vgpu_status match_find(const Vgpu__Capacity *capacity,
                                       const struct requirements *requirements,
                                       unsigned tie_breaker, struct match *match,
                                       struct vgpu_error *error);

bool match_is_better(const struct match *match, const struct match *other);

/* Lists the devices whose ordinals have a bit in `wanted`. */
void capacity_select(const Vgpu__Capacity *capacity, uint64_t wanted, struct device_set *devices);

bool capacity_has_all(const Vgpu__Capacity *capacity, const struct device_set *devices);

#endif
