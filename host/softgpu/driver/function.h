/* What functions and kernels have in common. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_FUNCTION_H
#define VGPU_SOFTGPU_DRIVER_FUNCTION_H

#include "host/softgpu/driver/module.h"

/* A linked kernel with its attributes. A function's own outrank those of its CUkernel. */
struct soft_view {
    const struct ptx_program *program;
    const struct ptx_function *function;
    struct soft_tuning *own;
    const struct soft_tuning *inherited; /* or null */
};

/* As ptx_link, and logs a failure. */
CUresult soft_link(struct ptx_program *program, uint32_t index);

CUresult soft_function_find(CUfunction handle, struct soft_function **function);

/* Takes a CUkernel as well, which then stands for its function in `context`. */
CUresult soft_function_or_kernel(CUfunction handle, const struct soft_context *context,
                                 struct soft_function **function);

CUresult soft_view_function(struct soft_function *function, struct soft_view *view);

CUresult soft_get_attribute(const struct soft_view *view, CUfunction_attribute attribute,
                            int *value);
CUresult soft_set_attribute(const struct soft_view *view, CUfunction_attribute attribute,
                            int value);
CUresult soft_param_info(const struct ptx_function *function, size_t index, size_t *offset,
                         size_t *size);

uint32_t soft_attribute(const struct soft_view *view, CUfunction_attribute attribute);
uint32_t soft_max_threads(const struct soft_view *view);
uint32_t soft_max_dynamic_shared(const struct soft_view *view);

/* occupancy.c. How many warps a multiprocessor has registers for, and how many such blocks fit. */
uint32_t soft_resident_warps(const struct soft_view *view);
int soft_resident_blocks(const struct soft_view *view, uint32_t threads, size_t dynamic_shared);

static inline struct soft_shape soft_shape_of(const CUlaunchConfig *config)
{
    return (struct soft_shape){{config->gridDimX, config->gridDimY, config->gridDimZ},
                               {config->blockDimX, config->blockDimY, config->blockDimZ},
                               config->sharedMemBytes};
}

#endif
