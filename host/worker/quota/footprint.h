/* How much of a device a module's image will take, for its code and variables. No call of the
 * driver says, so it is read from the image. This is pure. */
#ifndef VGPU_WORKER_QUOTA_FOOTPRINT_H
#define VGPU_WORKER_QUOTA_FOOTPRINT_H

#include <stddef.h>
#include <stdint.h>

/* For a fatbin, an ELF file or PTX. What it can't make sense of is the driver's to refuse. */
uint64_t vgpu_footprint(const char *image, size_t size);

#endif
