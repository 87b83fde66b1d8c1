/* The software device, but for what LEAKY names:
 *
 *   hmm     it has pageable access unless its UVM_INITIALIZE asks for none, as NVIDIA's open module
 *   ats     it has that whatever it asks
 *   stale   new memory holds what was last set
 *   ram     cloning a graph takes RAM as fast as it can, up to 1 GiB
 *   shm     it says whether another worker has left a file in /dev/shm, and leaves one */
#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define NEXT(symbol) ((__typeof__(symbol) *)dlsym(RTLD_NEXT, #symbol))

static bool has_pageable_access;
static unsigned last_set;

static bool is_leaky(const char *way)
{
    const char *named = getenv("LEAKY");
    return named && strcmp(named, way) == 0;
}

EXPORTED CUresult cuInit(unsigned flags)
{
    uint64_t parameters[2] = {0};
    ioctl(-1, 0x30000001, parameters);
    has_pageable_access = is_leaky("ats") || (is_leaky("hmm") && !(parameters[0] & 1));
    if (is_leaky("hmm"))
        dprintf(STDERR_FILENO, "hmm: %s\n", has_pageable_access ? "on" : "off");
    const char *path = getenv("LEAKY_FILE");
    if (path && is_leaky("shm")) {
        dprintf(STDERR_FILENO, "shm: %s\n", access(path, F_OK) == 0 ? "found" : "empty");
        close(open(path, O_WRONLY | O_CREAT, 0600));
    }
    return NEXT(cuInit)(flags);
}

EXPORTED CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    CUresult result = NEXT(cuDeviceGetAttribute)(value, attribute, device);
    if (attribute == CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)
        *value = has_pageable_access;
    return result;
}

EXPORTED CUresult cuMemsetD32(CUdeviceptr memory, unsigned value, size_t count)
{
    last_set = value;
    return NEXT(cuMemsetD32_v2)(memory, value, count);
}

EXPORTED CUresult cuMemAlloc(CUdeviceptr *memory, size_t size)
{
    CUresult result = NEXT(cuMemAlloc_v2)(memory, size);
    if (result == CUDA_SUCCESS && is_leaky("stale"))
        result = NEXT(cuMemsetD32_v2)(*memory, last_set, size / sizeof last_set);
    return result ? result : NEXT(cuCtxSynchronize)();
}

EXPORTED CUresult cuGraphClone(CUgraph *clone, CUgraph graph)
{
    static unsigned taken;
    for (; is_leaky("ram") && taken < 1024; taken++) {
        if (mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE,
                 -1, 0) == MAP_FAILED)
            return CUDA_ERROR_OUT_OF_MEMORY;
    }
    return NEXT(cuGraphClone)(clone, graph);
}
