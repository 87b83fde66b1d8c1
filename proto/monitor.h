/* nvml.h as both ends of a monitoring session use it: with each form of a function under its own
 * name. Include this in place of nvml.h. */
#ifndef VGPU_PROTO_MONITOR_H
#define VGPU_PROTO_MONITOR_H

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include "codec/wire/coder.h"

/* Returns early with the error of an NVML step that failed. */
#define VGPU_NVML_TRY(step)                                                                        \
    do {                                                                                           \
        nvmlReturn_t tried_ = (step);                                                              \
        if (tried_ != NVML_SUCCESS)                                                                \
            return tried_;                                                                         \
    } while (0)

/* What NVML says for the MIG instance of a process that is in none. */
#define VGPU_NVML_NO_INSTANCE 0xffffffffU

/* Whether the reply to a call with this result has the lengths of its arrays. */
static inline bool vgpu_nvml_has_counts(nvmlReturn_t result)
{
    return result == NVML_SUCCESS || result == NVML_ERROR_INSUFFICIENT_SIZE;
}

/* The stub and the worker each define these. The wire has the index among the tenant's devices. */
uint32_t vgpu_pack_nvml_device(struct vgpu_coder *coder, nvmlDevice_t device);
nvmlDevice_t vgpu_unpack_nvml_device(struct vgpu_coder *coder, uint32_t index);

#endif
