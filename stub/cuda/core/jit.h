/* The JIT's options and logs, for loading and for linking. */
#ifndef VGPU_STUB_CORE_JIT_H
#define VGPU_STUB_CORE_JIT_H

#include "stub/cuda/core/call.h"

struct vgpu_jit {
    unsigned count;
    const CUjit_option *keys;
    void **values;
    size_t info_capacity, error_capacity; /* the driver overwrites these among the values */
    /* For the wire. */
    vgpuJitOption *options;
    const char *info_log, *error_log;
};

/* `pack` fills in the rest from the first three fields. After the load, successful or not,
 * `unpack` gives the program its logs and the values that the driver changed. */
CUresult vgpu_jit_pack(struct vgpu_call *call, struct vgpu_jit *jit);
void vgpu_jit_unpack(const struct vgpu_jit *jit);

#endif
