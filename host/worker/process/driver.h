/* The GPU driver, as a table that is filled once, before any other thread starts. No entry is
 * null: one that the driver lacks logs its name and returns CUDA_ERROR_NOT_SUPPORTED. */
#ifndef VGPU_WORKER_PROCESS_DRIVER_H
#define VGPU_WORKER_PROCESS_DRIVER_H

#include <cudaProfiler.h>

#include "host/worker/process/tenancy.h"

struct vgpu_driver {
#define VGPU_DRIVER_FUNCTION(symbol, older) __typeof__(symbol) *(symbol);
#include "proto/worker_driver.inc"
#undef VGPU_DRIVER_FUNCTION
};

extern struct vgpu_driver vgpu_driver;

/* Fills the table from what dlopen gave for `path`, and initializes the driver. */
VGPU_MUST_CHECK vgpu_status vgpu_driver_load(void *library, const char *path,
                                             struct vgpu_error *error);

/* Its UUID, as nvidia-smi writes it. */
void vgpu_driver_name_device(CUdevice device, char text[VGPU_UUID_TEXT_BYTES]);

/* Whether its kernels can access this process's ordinary memory, in spite of hmm.c. */
bool vgpu_driver_has_pageable_access(CUdevice device);

#endif
