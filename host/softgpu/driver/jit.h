/* Loading an image under the caller's JIT options. */
#ifndef VGPU_SOFTGPU_DRIVER_JIT_H
#define VGPU_SOFTGPU_DRIVER_JIT_H

#include "host/softgpu/ptx/program.h"

/* An image in memory or in a file. */
struct soft_source {
    const void *image;
    const char *path;
    unsigned option_count;
    const CUjit_option *options;
    void **values;
};

CUresult soft_jit_check(const struct soft_source *source);

/* Fills the options' outputs. `program` is null after a failure. */
void soft_jit_report(const struct soft_source *source, const struct ptx_program *program,
                     const char *problem, int64_t time);

/* Fills the options' outputs, and logs a failure. Lets go of the driver's lock. */
CUresult soft_compile(const struct soft_source *source, struct ptx_program **program);

#endif
