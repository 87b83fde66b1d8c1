/* The tenant's module images, each in a file named by its SHA-256, in a folder that the tenant's
 * workers share. After any failure here, the client just uploads the image. Any
 * thread may call these, and they block. */
#ifndef VGPU_WORKER_CORE_IMAGE_CACHE_H
#define VGPU_WORKER_CORE_IMAGE_CACHE_H

#include "proto/session.h"

struct vgpu_image_cache {
    int folder; /* or -1 */
    uint64_t limit;
};

/* The image with a zero byte appended, which the caller frees. Null unless it
 * matches the digest. */
char *vgpu_image_cache_read(const struct vgpu_image_cache *cache, const vgpuDigest *digest,
                            size_t size);

/* Makes room by removing those that were used longest ago. */
void vgpu_image_cache_write(const struct vgpu_image_cache *cache, const void *bytes, size_t size);

#endif
