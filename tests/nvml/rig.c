#include "tests/nvml/rig.h"

static struct host *start(const char *const *flags)
{
    struct host *host = host_create("host");
    assert_succeeds(
        host_command(host, WORDS("tenant", "set", TENANT, "--memory", "2GiB", "--devices", "2,0")));
    host_serve(host, flags, WORDS("VGPU_SOFT_DEVICES=3", "VGPU_SOFT_ARCH=8.6"));
    setenv("VGPU_HOST", host->address, 1);
    setenv("VGPU_CREDENTIALS", host->credentials, 1);
    return host;
}

struct host *rig_start(void)
{
    return start(NULL);
}

struct host *rig_start_stand_in(void)
{
    return start(WORDS("--driver", built("tests/nvml/libcuda.so.1")));
}

const char *rig_add_other(const struct host *host)
{
    const char *path = scratch("other.pem");
    assert_succeeds(host_command(host, WORDS("tenant", "add", "other", "--out", path)));
    return path;
}

void rig_hold(int ordinal, size_t bytes)
{
    CUcontext context;
    CUdeviceptr address;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, ordinal));
    OK(cuCtxSetCurrent(context));
    OK(cuMemAlloc(&address, bytes));
}

nvmlDevice_t device_at(unsigned index)
{
    nvmlDevice_t device;
    OK(nvmlDeviceGetHandleByIndex_v2(index, &device));
    return device;
}
