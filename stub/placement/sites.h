/* The hosts that a sidecar's VGPU_HOST stands for: each address of each name in it. Any thread may
 * call these. */
#ifndef VGPU_STUB_PLACEMENT_SITES_H
#define VGPU_STUB_PLACEMENT_SITES_H

#include "stub/placement/uplink.h"

enum {
    SITE_MAX = 1024 /* further addresses are left out */
};

struct sites {
    struct site *each; /* in random order */
    size_t count;
    struct vgpu_error fault; /* of a name that could not be looked up, or empty */
};

/* Checks the form of the list, and touches no network. */
VGPU_MUST_CHECK vgpu_status sites_check(const char *list, struct vgpu_error *error);

void sites_init(struct sites *sites, const char *list, int64_t deadline);
void sites_fini(struct sites *sites);

/* Whether it is reached by its Unix socket, and so is on this machine. */
bool site_is_local(const struct site *site);

#endif
