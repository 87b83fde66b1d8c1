/* The JIT's options, in the driver's form. */
#ifndef VGPU_WORKER_API_JIT_H
#define VGPU_WORKER_API_JIT_H

#include "codec/wire/coder.h"
#include "proto/session.h"

/* All zero is an empty list. */
struct vgpu_jit {
    unsigned count;
    CUjit_option *keys;
    void **values;
    char *info_log, *error_log;
};

/* Fills an empty list, which then lasts as long as the coder's arena. */
CUresult vgpu_jit_unpack(struct vgpu_coder *coder, const vgpuJitOption *wire, unsigned count,
                         struct vgpu_jit *options);

/* Copies back the values and logs that the driver wrote. `wire` has room for all. */
void vgpu_jit_report(const struct vgpu_jit *jit, vgpuJitOption *wire, const char **info_log,
                     const char **error_log);

#endif
