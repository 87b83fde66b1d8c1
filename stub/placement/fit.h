/* Which of a host's devices suit a pod, and which of two hosts suits it better. This is pure. */
#ifndef VGPU_STUB_PLACEMENT_FIT_H
#define VGPU_STUB_PLACEMENT_FIT_H

#include <stdbool.h>

#include "codec/base/status.h"
#include "codec/base/uuid.h"
#include "codec/wire/frame.h"
#include "proto/control.pb-c.h"

struct wish {
    unsigned gpus;   /* 0 for all that suit */
    uint64_t memory; /* free on each */
    char model[256]; /* words of a device's name, with commas between alternatives; or empty */
};

struct device_set {
    char uuids[VGPU_HOST_DEVICE_MAX][VGPU_UUID_TEXT_BYTES];
    size_t count;
};

struct fit {
    struct device_set devices;
    uint64_t sessions, free_memory; /* over those devices */
};

/* Takes the least-loaded devices that suit, in the host's order. `luck` settles ties, so that pods
 * that start together spread out. VGPU_DENIED if the host has too few of that model and size, and
 * VGPU_NO_MEMORY if only their present use is in the way. The error follows a host's name. */
VGPU_MUST_CHECK vgpu_status fit_find(const Vgpu__Offer *offer, const struct wish *wish,
                                     unsigned luck, struct fit *fit, struct vgpu_error *error);

bool fit_is_better(const struct fit *fit, const struct fit *other);

bool offer_has_all(const Vgpu__Offer *offer, const struct device_set *devices);

#endif
