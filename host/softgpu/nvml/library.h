/* The software device's NVML. It knows what the devices are, and little else: each process
 * has software devices of its own, and none has a sensor. Any thread may call it. */
#ifndef VGPU_SOFTGPU_NVML_LIBRARY_H
#define VGPU_SOFTGPU_NVML_LIBRARY_H

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include "host/softgpu/driver/model.h"

#define SOFT_NVML_TRY(step)                                                                        \
    do {                                                                                           \
        nvmlReturn_t tried_ = (step);                                                              \
        if (tried_ != NVML_SUCCESS)                                                                \
            return tried_;                                                                         \
    } while (0)

struct soft_nvml_settings {
    unsigned devices;
    struct soft_model model;
};

/* Fails before nvmlInit. */
nvmlReturn_t soft_nvml_enter(struct soft_nvml_settings *settings);

int soft_nvml_unsupported(void);

nvmlReturn_t soft_nvml_copy_text(char *out, unsigned capacity, const char *text);

#endif
