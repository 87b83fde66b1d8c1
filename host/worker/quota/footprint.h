/* Estimates the device memory that a module's code and variables will take. No driver call reports
 * that, so it is read from the image. Any thread may call this. */
#ifndef VGPU_WORKER_QUOTA_FOOTPRINT_H
#define VGPU_WORKER_QUOTA_FOOTPRINT_H

#include <stddef.h>
#include <stdint.h>

/* For a fatbin, an ELF file or PTX. It never fails: the driver refuses a malformed image. */
uint64_t vgpu_footprint(const char *image, size_t size);

#endif
