#include "stub/cuda/core/digest_set.h"

#include <endian.h>
#include <search.h>
#include <string.h>

static int by_value(const void *left, const void *right)
{
    return ((uintptr_t)left > (uintptr_t)right) - ((uintptr_t)left < (uintptr_t)right);
}

static void *key_of(const vgpuDigest *digest)
{
    uint64_t prefix;
    memcpy(&prefix, digest->bytes, sizeof prefix);
    return (void *)(uintptr_t)be64toh(prefix);
}

void vgpu_digest_set_add_list(struct vgpu_digest_set *set, const uint64_t *prefixes, size_t count)
{
    for (size_t i = 0; prefixes && i < count; i++)
        tsearch((void *)(uintptr_t)prefixes[i], &set->tree, by_value);
}

void vgpu_digest_set_add(struct vgpu_digest_set *set, const vgpuDigest *digest)
{
    tsearch(key_of(digest), &set->tree, by_value);
}

bool vgpu_digest_set_has(const struct vgpu_digest_set *set, const vgpuDigest *digest)
{
    return tfind(key_of(digest), &set->tree, by_value);
}

static void leave_key(void *key)
{
    (void)key;
}

void vgpu_digest_set_fini(struct vgpu_digest_set *set)
{
    tdestroy(set->tree, leave_key);
    set->tree = NULL;
}
