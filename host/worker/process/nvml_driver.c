#include "host/worker/process/nvml_driver.h"

#include <dlfcn.h>

struct vgpu_nvml vgpu_nvml;

static const struct {
    const char *symbol;
    size_t offset;
} FUNCTIONS[] = {
#define VGPU_NVML_FUNCTION(symbol) {#symbol, offsetof(struct vgpu_nvml, symbol)},
#include "proto/nvml_driver.inc"
#undef VGPU_NVML_FUNCTION
};

static nvmlReturn_t lacking(void)
{
    return NVML_ERROR_NOT_SUPPORTED;
}

vgpu_status vgpu_nvml_load(void *library, const char *path, struct vgpu_error *error)
{
    __typeof__(nvmlInit_v2) *init = dlsym(library, "nvmlInit_v2");
    __typeof__(nvmlErrorString) *describe = dlsym(library, "nvmlErrorString");
    if (!init || !describe)
        return vgpu_fail(error, VGPU_INVALID, "%s is not NVML: it has no %s", path,
                         init ? "nvmlErrorString" : "nvmlInit_v2");
    for (size_t i = 0; i < VGPU_COUNT(FUNCTIONS); i++) {
        void *found = dlsym(library, FUNCTIONS[i].symbol);
        if (!found)
            found = (void *)lacking;
        memcpy((char *)&vgpu_nvml + FUNCTIONS[i].offset, &found, sizeof found);
    }
    nvmlReturn_t result = init();
    if (result != NVML_SUCCESS)
        return vgpu_fail(error, VGPU_SYSTEM, "nvmlInit in %s failed: %s (%d)", path,
                         describe(result), (int)result);
    return VGPU_OK;
}
