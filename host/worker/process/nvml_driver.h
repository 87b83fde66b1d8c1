/* The host's NVML, as a table that is filled once, by the only thread that uses it. No entry is
 * null: one that the library lacks returns NVML_ERROR_NOT_SUPPORTED. */
#ifndef VGPU_WORKER_PROCESS_NVML_DRIVER_H
#define VGPU_WORKER_PROCESS_NVML_DRIVER_H

#include "proto/monitor.h"

struct vgpu_nvml {
#define VGPU_NVML_FUNCTION(symbol) __typeof__(symbol) *(symbol);
#include "proto/nvml_driver.inc"
#undef VGPU_NVML_FUNCTION
};

extern struct vgpu_nvml vgpu_nvml;

/* Fills the table from what dlopen gave for `path`, and initializes NVML. */
VGPU_MUST_CHECK vgpu_status vgpu_nvml_load(void *library, const char *path,
                                           struct vgpu_error *error);

#endif
