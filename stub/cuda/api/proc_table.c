/* Apart from proc_address.c because cuda.h turns the older symbols' names into the newer ones. */
#include "stub/cuda/api/proc_table.h"

#define VGPU_CUDA_PROC(name, per_thread, version, symbol)                                          \
    __attribute__((visibility("default"))) void symbol(void);
#include "proto/cuda_procs.inc"
#undef VGPU_CUDA_PROC

const struct vgpu_proc vgpu_procs[] = {
#define VGPU_CUDA_PROC(name, per_thread, version, symbol) {name, per_thread, version, symbol},
#include "proto/cuda_procs.inc"
#undef VGPU_CUDA_PROC
};

const size_t vgpu_proc_count = sizeof vgpu_procs / sizeof *vgpu_procs;
