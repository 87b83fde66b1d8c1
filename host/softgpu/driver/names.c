#include "host/softgpu/driver/names.h"

#include <dlfcn.h>
#include <string.h>

#include "host/softgpu/driver/call.h"
#include "host/softgpu/driver/device.h"

static const struct error {
    CUresult code;
    const char *name, *text;
} ERRORS[] = {
#define VGPU_CUDA_ERROR(code, text) {code, #code, text},
#include "proto/cuda_errors.inc"
#undef VGPU_CUDA_ERROR
};

static const struct proc {
    const char *name;
    bool per_thread;
    int version;
    const char *symbol;
} PROCS[] = {
#define VGPU_CUDA_PROC(name, per_thread, version, symbol) {name, per_thread, version, #symbol},
#include "proto/cuda_procs.inc"
#undef VGPU_CUDA_PROC
};

static const struct error *find_error(CUresult code)
{
    for (size_t i = 0; i < VGPU_COUNT(ERRORS); i++)
        if (ERRORS[i].code == code)
            return &ERRORS[i];
    return NULL;
}

CUresult soft_error_named(const char *name)
{
    for (size_t i = 0; i < VGPU_COUNT(ERRORS); i++)
        if (strcmp(ERRORS[i].name, name) == 0)
            return ERRORS[i].code;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
    SOFT_ENTER_IF(SOFT_NEEDS_NOTHING);
    SOFT_REQUIRE(pStr);
    const struct error *found = find_error(error);
    *pStr = found ? found->name : NULL;
    return found ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    SOFT_ENTER_IF(SOFT_NEEDS_NOTHING);
    SOFT_REQUIRE(pStr);
    const struct error *found = find_error(error);
    *pStr = found ? found->text : NULL;
    return found ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Looks in this library alone: the process may hold another libcuda. */
static void *own_symbol(const char *symbol)
{
    Dl_info self;
    void *library = dladdr(PROCS, &self) ? dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD) : NULL;
    if (!library)
        return NULL;
    void *address = dlsym(library, symbol);
    dlclose(library);
    return address;
}

static CUdriverProcAddressQueryResult find_proc(const char *name, int version, bool per_thread,
                                                void **address)
{
    const struct proc *best = NULL;
    bool known = false;
    for (const struct proc *proc = PROCS; proc < PROCS + VGPU_COUNT(PROCS); proc++) {
        if (strcmp(proc->name, name) != 0)
            continue;
        known = true;
        if (proc->version <= version && (per_thread || !proc->per_thread))
            best = proc;
    }
    *address = best ? own_symbol(best->symbol) : NULL;
    if (known && !best)
        return CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    return *address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
}

bool soft_serves(const char *function)
{
    void *address;
    return find_proc(function, CUDA_VERSION, false, &address) == CU_GET_PROC_ADDRESS_SUCCESS;
}

CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *symbolStatus)
{
    SOFT_ENTER_IF(SOFT_NEEDS_NOTHING);
    SOFT_REQUIRE(symbol && pfn && cudaVersion <= soft_driver_version());
    SOFT_REQUIRE(flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    CUdriverProcAddressQueryResult status =
        find_proc(symbol, cudaVersion, flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, pfn);
    if (symbolStatus)
        *symbolStatus = status;
    return CUDA_SUCCESS;
}
