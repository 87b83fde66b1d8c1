/* The digests that a host's cache is thought to hold, each by its first 8 bytes. It is only a
 * guess, so what can't be added for want of memory is left out. Its owner provides the locking. */
#ifndef VGPU_STUB_CORE_DIGEST_SET_H
#define VGPU_STUB_CORE_DIGEST_SET_H

#include <stdbool.h>
#include <stdint.h>

#include "proto/session.h"

/* All zero is an empty one. */
struct vgpu_digest_set {
    void *tree; /* a tsearch tree, whose keys are the numbers themselves */
};

/* As the host lists them. Accepts null. */
void vgpu_digest_set_add_list(struct vgpu_digest_set *set, const uint64_t *prefixes, size_t count);
void vgpu_digest_set_add(struct vgpu_digest_set *set, const vgpuDigest *digest);
bool vgpu_digest_set_has(const struct vgpu_digest_set *set, const vgpuDigest *digest);
void vgpu_digest_set_fini(struct vgpu_digest_set *set);

#endif
