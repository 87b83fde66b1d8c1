#include "host/softgpu/nvml/library.h"

#include <pthread.h>

#include "codec/base/log.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/identity.h"

/* Programs read these as numbers, so they are those of the drivers that first ran CUDA 13. */
#define DRIVER_VERSION "580.00"
#define LIBRARY_VERSION NVML_API_VERSION_STR "." DRIVER_VERSION

static struct {
    pthread_mutex_t lock;
    unsigned long users;
    struct soft_nvml_settings settings;
} library = {.lock = PTHREAD_MUTEX_INITIALIZER};

static nvmlReturn_t load_settings(struct soft_nvml_settings *settings)
{
    const char *devices = getenv("VGPU_SOFT_DEVICES");
    struct vgpu_error error;
    long count = 1;
    if (devices && *devices && !soft_parse_number(devices, SOFT_DEVICES_MAX, &count)) {
        vgpu_explain(&error, "VGPU_SOFT_DEVICES is '%.200s'; set it to a number from 0 to 16",
                     devices);
    } else if (soft_model_load(&settings->model, &error)) {
        settings->devices = (unsigned)count;
        return NVML_SUCCESS;
    }
    vgpu_log(VGPU_LOG_ERROR, "%s", error.text);
    return NVML_ERROR_DRIVER_NOT_LOADED;
}

nvmlReturn_t nvmlInit_v2(void)
{
    pthread_mutex_lock(&library.lock);
    nvmlReturn_t result = library.users ? NVML_SUCCESS : load_settings(&library.settings);
    library.users += result == NVML_SUCCESS;
    pthread_mutex_unlock(&library.lock);
    return result;
}

nvmlReturn_t nvmlInit(void)
{
    return nvmlInit_v2();
}

nvmlReturn_t nvmlInitWithFlags(unsigned int flags)
{
    (void)flags;
    return nvmlInit_v2();
}

nvmlReturn_t nvmlShutdown(void)
{
    pthread_mutex_lock(&library.lock);
    nvmlReturn_t result = library.users ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
    library.users -= result == NVML_SUCCESS;
    pthread_mutex_unlock(&library.lock);
    return result;
}

nvmlReturn_t soft_nvml_enter(struct soft_nvml_settings *settings)
{
    pthread_mutex_lock(&library.lock);
    nvmlReturn_t result = library.users ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
    *settings = library.settings;
    pthread_mutex_unlock(&library.lock);
    return result;
}

int soft_nvml_unsupported(void)
{
    SOFT_NVML_TRY(soft_nvml_enter(&(struct soft_nvml_settings){0}));
    return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t soft_nvml_copy_text(char *out, unsigned capacity, const char *text)
{
    if (!out)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (strlen(text) >= capacity)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    memcpy(out, text, strlen(text) + 1);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned int length)
{
    SOFT_NVML_TRY(soft_nvml_enter(&(struct soft_nvml_settings){0}));
    return soft_nvml_copy_text(version, length, DRIVER_VERSION);
}

nvmlReturn_t nvmlSystemGetNVMLVersion(char *version, unsigned int length)
{
    return soft_nvml_copy_text(version, length, LIBRARY_VERSION);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *cudaDriverVersion)
{
    if (!cudaDriverVersion)
        return NVML_ERROR_INVALID_ARGUMENT;
    *cudaDriverVersion = soft_driver_version();
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *cudaDriverVersion)
{
    return nvmlSystemGetCudaDriverVersion_v2(cudaDriverVersion);
}

const char *nvmlErrorString(nvmlReturn_t result)
{
    switch (result) {
#define VGPU_NVML_ERROR(name, text)                                                                \
    case name:                                                                                     \
        return text;
#include "proto/nvml_errors.inc"
#undef VGPU_NVML_ERROR
    }
    return "Unknown";
}
