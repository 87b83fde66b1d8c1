/* A driver that lacks most functions, as older ones lack some. It passes the few that it has on to
 * the software device. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <dlfcn.h>

#define PASS_ON(symbol, newest, parameters, arguments)                                             \
    __attribute__((visibility("default"))) CUresult symbol parameters                              \
    {                                                                                              \
        __typeof__(symbol) *next = dlsym(dlopen(SOFT_DEVICE, RTLD_NOW), #newest);                  \
        return next arguments;                                                                     \
    }

PASS_ON(cuInit, cuInit, (unsigned flags), (flags))
PASS_ON(cuDriverGetVersion, cuDriverGetVersion, (int *version), (version))
PASS_ON(cuDeviceGetCount, cuDeviceGetCount, (int *count), (count))
PASS_ON(cuDeviceGet, cuDeviceGet, (CUdevice * device, int ordinal), (device, ordinal))
PASS_ON(cuDeviceGetName, cuDeviceGetName, (char *name, int size, CUdevice device),
        (name, size, device))
PASS_ON(cuDeviceTotalMem_v2, cuDeviceTotalMem_v2, (size_t * bytes, CUdevice device),
        (bytes, device))
/* Only under its older name. */
PASS_ON(cuDeviceGetUuid, cuDeviceGetUuid_v2, (CUuuid * uuid, CUdevice device), (uuid, device))
