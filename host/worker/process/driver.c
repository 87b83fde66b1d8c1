#include "host/worker/process/driver.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "codec/base/log.h"
#include "codec/base/uuid.h"

struct vgpu_driver vgpu_driver;

static CUresult lacking(const char *symbol, atomic_flag *said)
{
    if (!atomic_flag_test_and_set(said))
        vgpu_log(VGPU_LOG_WARN, "the driver has no %s; programs that need it need a newer driver",
                 symbol);
    return CUDA_ERROR_NOT_SUPPORTED;
}

#define VGPU_DRIVER_FUNCTION(symbol, older)                                                        \
    static CUresult lacking_##symbol(void)                                                         \
    {                                                                                              \
        static atomic_flag said = ATOMIC_FLAG_INIT;                                                \
        return lacking(#symbol, &said);                                                            \
    }
#include "proto/worker_driver.inc"
#undef VGPU_DRIVER_FUNCTION

static const struct {
    const char *symbol;
    const char *older; /* with the same signature, or null */
    size_t offset;
    CUresult (*lacking)(void);
} FUNCTIONS[] = {
#define VGPU_DRIVER_FUNCTION(symbol, older)                                                        \
    {#symbol, older, offsetof(struct vgpu_driver, symbol), lacking_##symbol},
#include "proto/worker_driver.inc"
#undef VGPU_DRIVER_FUNCTION
};

vgpu_status vgpu_driver_load(void *library, const char *path, struct vgpu_error *error)
{
    if (!dlsym(library, "cuInit"))
        return vgpu_fail(error, VGPU_INVALID, "%s is not a CUDA driver: it has no cuInit", path);
    for (size_t i = 0; i < VGPU_COUNT(FUNCTIONS); i++) {
        void *found = dlsym(library, FUNCTIONS[i].symbol);
        if (!found && FUNCTIONS[i].older)
            found = dlsym(library, FUNCTIONS[i].older);
        if (!found)
            found = (void *)FUNCTIONS[i].lacking;
        memcpy((char *)&vgpu_driver + FUNCTIONS[i].offset, &found, sizeof found);
    }
    CUresult result = vgpu_driver.cuInit(0);
    if (result == CUDA_SUCCESS)
        return VGPU_OK;
    const char *name = NULL;
    vgpu_driver.cuGetErrorName(result, &name);
    return vgpu_fail(error, VGPU_SYSTEM, "cuInit in %s failed with %s (%d)", path,
                     name ? name : "an unknown error", (int)result);
}

bool vgpu_driver_has_pageable_access(CUdevice device)
{
    int has_access = false;
    vgpu_driver.cuDeviceGetAttribute(&has_access, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS,
                                     device);
    return has_access;
}

void vgpu_driver_name_device(CUdevice device, char text[VGPU_UUID_TEXT_BYTES])
{
    CUuuid uuid = {0};
    char name[256] = "";
    vgpu_driver.cuDeviceGetUuid(&uuid, device);
    vgpu_driver.cuDeviceGetName(name, sizeof name - 1, device);
    /* An instance is named as in "NVIDIA A100-SXM4-40GB MIG 1g.5gb", and has a UUID of its own. */
    vgpu_uuid_spell(text, strstr(name, " MIG ") ? "MIG" : "GPU", uuid.bytes);
}
