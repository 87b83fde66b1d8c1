/* The size of a module image, which the driver's API never states. The stub measures an image to
 * send it; the worker measures it again, so that the driver reads only what arrived. */
#ifndef VGPU_CODEC_IMAGE_H
#define VGPU_CODEC_IMAGE_H

#include <stddef.h>

#include "codec/base/status.h"

#define VGPU_IMAGE_MAX ((size_t)2 << 30)

/* The fatbin inside one of the runtime's wrappers; any other image as it is. */
const void *vgpu_image_unwrap(const void *image);

/* Measures a fatbin, an ELF file or PTX text, reading no more than `limit` bytes. VGPU_INVALID if
 * it runs past that, or is a wrapper, which holds pointers. */
VGPU_MUST_CHECK vgpu_status vgpu_image_size(const void *image, size_t limit, size_t *size);

#endif
