/* The software device, as a driver that pins no shared pages and has no managed memory. */
#include <cuda.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

static bool is_shared(const void *address)
{
    char line[512], *rest;
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "re");
    while (maps && !found && fgets(line, sizeof line, maps))
        found = strtoumax(line, &rest, 16) == (uintptr_t)address && strstr(rest, " rw-s ");
    if (maps)
        fclose(maps);
    return found;
}

EXPORTED CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned int Flags)
{
    __typeof__(cuMemHostRegister) *next = dlsym(RTLD_NEXT, "cuMemHostRegister_v2");
    return is_shared(p) ? CUDA_ERROR_INVALID_VALUE : next(p, bytesize, Flags);
}

EXPORTED CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned int flags)
{
    (void)bytesize, (void)flags;
    *dptr = 0;
    return CUDA_ERROR_INVALID_VALUE;
}
