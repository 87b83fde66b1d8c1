#include "stub/cli/driver.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>

#include "codec/base/file.h"
#include "stub/cli/verbs.h"

vgpu_status driver_start(struct driver *driver, struct vgpu_error *error)
{
    char path[PATH_MAX];
    VGPU_TRY(vgpu_path_installed(path, STUB_PATH, error));
    void *stub = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    bool is_whole = stub != NULL;
#define FIND(name)                                                                                 \
    driver->name = is_whole ? dlsym(stub, #name) : NULL;                                           \
    is_whole = driver->name != NULL;
    DRIVER_FUNCTIONS(FIND)
#undef FIND
    if (!is_whole)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot load the stub: %s; install vgpu again",
                         dlerror());
    CUresult result = driver->cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE && getenv("CUDA_VISIBLE_DEVICES"))
        return vgpu_fail(error, VGPU_NOT_FOUND,
                         "no device is visible; correct or unset CUDA_VISIBLE_DEVICES");
    if (result != CUDA_SUCCESS)
        return vgpu_fail(error, VGPU_SYSTEM, "CUDA failed to start, with error %d", (int)result);
    return VGPU_OK;
}
