/* The size of a module image, which the driver's API never states. The stub measures an image to
 * send it; the worker measures it again, so that the driver reads only what arrived. */
#ifndef VGPU_CODEC_CUDA_IMAGE_H
#define VGPU_CODEC_CUDA_IMAGE_H

#include <stddef.h>
#include <stdint.h>

#include "codec/base/status.h"

#define VGPU_IMAGE_MAX ((size_t)2 << 30)
#define VGPU_UNLINKED_MAX 65536U

/* The fatbin inside one of the runtime's wrappers; any other image as it is. */
const void *vgpu_image_unwrap(const void *image);

/* The fatbins that a wrapper's own was linked from, which a driver needs if that has no code for
 * its device. The list ends with null, or is null. */
const void *const *vgpu_image_unlinked(const void *image);

/* The other way round. The wrapper points at both. */
struct vgpu_image_wrapper {
    uint32_t magic, version;
    const void *fatbin;
    const void *const *unlinked; /* in version 2 */
};
struct vgpu_image_wrapper vgpu_image_wrap(const void *fatbin, const void *const *unlinked);

static inline size_t vgpu_image_padded(size_t size)
{
    return (size + 7) / 8 * 8;
}

/* Measures a fatbin, an ELF file or PTX text, reading no more than `limit` bytes. VGPU_INVALID if
 * it runs past that, or is a wrapper, which holds pointers. */
VGPU_MUST_CHECK vgpu_status vgpu_image_size(const void *image, size_t limit, size_t *size);

#endif
