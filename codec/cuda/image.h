/* Reads module images: fatbins, ELF files, PTX and Tile IR. The driver's API never states an
 * image's size. The stub measures it to send it, and the worker measures it again so that the
 * driver reads only what arrived. The worker also reads its parts, to estimate its charge. No
 * function reads past the size that it is given, and none decompresses, so the stub needs no
 * library for that. */
#ifndef VGPU_CODEC_CUDA_IMAGE_H
#define VGPU_CODEC_CUDA_IMAGE_H

#include <stdbool.h>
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

/* Measures an image of any format, reading no more than `limit` bytes. VGPU_INVALID if
 * it runs past that, or is a wrapper, which holds pointers. */
VGPU_MUST_CHECK vgpu_status vgpu_image_size(const void *image, size_t limit, size_t *size);

enum vgpu_image_format {
    VGPU_IMAGE_PTX, /* or anything unknown */
    VGPU_IMAGE_ELF,
    VGPU_IMAGE_FATBIN,
    VGPU_IMAGE_TILE_IR, /* the bytecode of CUDA 13.1 and later */
};

enum vgpu_image_format vgpu_image_format(const void *image, size_t size);

struct vgpu_elf_section {
    const char *name; /* in the image, which need not terminate it */
    size_t name_room; /* the bytes from there to the image's end */
    uint64_t size;    /* once loaded; it may take no room in the image */
};

/* False past the last section, or if the headers don't lie in the image. */
bool vgpu_elf_section(const void *image, size_t size, uint64_t index, struct vgpu_elf_section *out);

enum vgpu_compression {
    VGPU_NOT_COMPRESSED,
    VGPU_LZ4,
    VGPU_ZSTD,
};

/* An ELF file or PTX, for one architecture. */
struct vgpu_fatbin_entry {
    const char *bytes;
    size_t size;
    enum vgpu_compression compression;
    uint64_t plain_size; /* as the fatbin claims */
};

/* `*offset` starts at zero. False past the last entry, or at one that does not lie in the image. */
bool vgpu_fatbin_next(const void *image, size_t size, size_t *offset,
                      struct vgpu_fatbin_entry *out);

#endif
