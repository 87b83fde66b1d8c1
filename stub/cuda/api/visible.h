/* CUDA_VISIBLE_DEVICES, by the driver's rules. This is pure. */
#ifndef VGPU_STUB_API_VISIBLE_H
#define VGPU_STUB_API_VISIBLE_H

#include <cuda.h>

/* The list has ordinals, or `GPU-` and the start of a UUID, separated by commas; it is cut at the
 * first entry that names no single device. Writes up to `count` indexes to `chosen` and returns how
 * many, or -1 if a device is named twice. */
int vgpu_visible_parse(const char *list, const CUuuid *uuids, int count, int *chosen);

#endif
