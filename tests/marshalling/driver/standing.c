/* The answers that must make sense, because the worker or the stub builds on them, or because a
 * scenario needs more than the tables can say. A call that is being recorded does not come here. */
#include <cudaProfiler.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/marshalling/common/walk.h"
#include "tests/marshalling/common/world.h"
#include "tests/marshalling/driver/recorder.h"

#define FIRST_LISTED_KERNEL UINT64_C(0x7b0000000000)

/* The queue orders the calls that use these. */
static struct {
    _Atomic unsigned flags;
    _Atomic int references;
} primaries[DRIVER_DEVICE_COUNT];

static struct {
    CUasyncCallback notifier;
    CUlogsCallback logger;
    void *notifier_data, *logger_data;
} listeners;

static CUresult give_version(int *version)
{
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

static CUresult give_loading_mode(CUmoduleLoadingMode *mode)
{
    *mode = CU_MODULE_LAZY_LOADING;
    return CUDA_SUCCESS;
}

static CUresult give_error_text(CUresult error, const char **text)
{
    static _Thread_local char words[64];
    snprintf(words, sizeof words, ERROR_TEXT, (int)error);
    *text = words;
    return CUDA_SUCCESS;
}

static CUresult count_devices(int *count)
{
    *count = DRIVER_DEVICE_COUNT;
    return CUDA_SUCCESS;
}

static CUresult give_device(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return CUDA_SUCCESS;
}

static CUresult name_device(char *name, int size, CUdevice device)
{
    snprintf(name, (size_t)size, DEVICE_NAME, device);
    return CUDA_SUCCESS;
}

static CUresult give_uuid(CUuuid *uuid, CUdevice device)
{
    *uuid = device_uuid(device);
    return CUDA_SUCCESS;
}

static CUresult give_total_memory(size_t *bytes, CUdevice device)
{
    *bytes = device_memory(device);
    return CUDA_SUCCESS;
}

static CUresult give_attribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    *value = device_attribute(device, (int)attribute);
    return CUDA_SUCCESS;
}

static CUresult set_current(CUcontext context)
{
    current_context = context;
    return CUDA_SUCCESS;
}

static CUresult give_primary_state(CUdevice device, unsigned *flags, int *active)
{
    *flags = primaries[device].flags;
    *active = primaries[device].references > 0;
    return CUDA_SUCCESS;
}

static CUresult retain_primary(CUcontext *context, CUdevice device)
{
    primaries[device].references++;
    *context = primary_context(device);
    return CUDA_SUCCESS;
}

static CUresult release_primary(CUdevice device)
{
    primaries[device].references--;
    return CUDA_SUCCESS;
}

static CUresult set_primary_flags(CUdevice device, unsigned flags)
{
    primaries[device].flags = flags;
    return CUDA_SUCCESS;
}

static CUresult give_function_limit(int *value, CUfunction_attribute attribute, CUfunction function)
{
    (void)attribute, (void)function;
    *value = 1024;
    return CUDA_SUCCESS;
}

static CUresult give_parameter(CUfunction function, size_t index, size_t *offset, size_t *size)
{
    (void)function;
    if (index >= PARAMETER_COUNT)
        return CUDA_ERROR_INVALID_VALUE;
    *offset = PARAMETERS[index].offset;
    *size = PARAMETERS[index].size;
    return CUDA_SUCCESS;
}

/* As many blocks as the shared memory says, so that a search's answer shows what it passed. */
static CUresult count_blocks(int *blocks, CUfunction function, int size, size_t shared,
                             unsigned flags)
{
    (void)function, (void)size;
    *blocks = (int)(shared + flags);
    return CUDA_SUCCESS;
}

/* Addresses with nothing behind them. A sanitizer's mmap would shadow them all. */
static CUresult allocate(CUdeviceptr *address, size_t size)
{
    long got = syscall(SYS_mmap, 0L, size, (long)PROT_NONE,
                       (long)(MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE), -1L, 0L);
    *address = (CUdeviceptr)got;
    return got == -1 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

static CUresult allocate_pinned(void **pages, size_t size, unsigned flags)
{
    (void)flags;
    *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return *pages == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

static CUresult give_device_pointer(CUdeviceptr *address, void *pages, unsigned flags)
{
    (void)flags;
    *address = (uintptr_t)pages;
    return CUDA_SUCCESS;
}

/* Zero but for the block's id, which says what was asked about. */
static CUresult describe_pointer(unsigned count, CUpointer_attribute *attributes, void **values,
                                 CUdeviceptr address)
{
    for (unsigned i = 0; i < count; i++) {
        if (attributes[i] == CU_POINTER_ATTRIBUTE_BUFFER_ID ||
            attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID)
            *(unsigned long long *)values[i] = address + attributes[i];
    }
    return CUDA_SUCCESS;
}

/* Every value is a device, in the order that the client sees them, but for a location's type. */
static CUresult describe_range(void *data, size_t size, CUmem_range_attribute attribute,
                               CUdeviceptr address, size_t count)
{
    (void)address, (void)count;
    bool is_type = attribute == CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE ||
                   attribute == CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE;
    for (int i = 0; i < (int)(size / sizeof(int)); i++)
        ((int *)data)[i] = is_type                   ? CU_MEM_LOCATION_TYPE_DEVICE
                           : i < CLIENT_DEVICE_COUNT ? driver_device(i)
                                                     : CU_DEVICE_INVALID;
    return CUDA_SUCCESS;
}

static CUresult deny_capture(CUstream stream, CUstreamCaptureStatus *status)
{
    (void)stream;
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

static CUresult run_now(CUstream stream, CUhostFn function, void *data)
{
    (void)stream;
    function(data);
    return CUDA_SUCCESS;
}

static CUresult count_kernels(unsigned *count, CUlibrary library)
{
    (void)library;
    *count = KERNEL_COUNT;
    return CUDA_SUCCESS;
}

static CUresult list_kernels(CUkernel *kernels, unsigned count, CUlibrary library)
{
    (void)library;
    for (unsigned i = 0; i < count; i++)
        kernels[i] = (CUkernel)(FIRST_LISTED_KERNEL + i);
    return CUDA_SUCCESS;
}

static CUresult name_kernel(const char **name, CUkernel kernel)
{
    static char names[KERNEL_COUNT][32];
    int index = (int)((uintptr_t)kernel - FIRST_LISTED_KERNEL);
    snprintf(names[index], sizeof *names, KERNEL_NAME, index);
    *name = names[index];
    return CUDA_SUCCESS;
}

static void write_log(unsigned count, const CUjit_option *keys, void **values, CUjit_option key,
                      const char *text)
{
    /* A scenario gives each buffer just before its size. */
    for (unsigned i = 0; i + 1 < count; i++) {
        if (keys[i] == key) {
            snprintf(values[i], (uintptr_t)values[i + 1], "%s", text);
            values[i + 1] = (void *)strlen(values[i]);
        }
    }
}

static CUresult write_logs(unsigned count, const CUjit_option *keys, void **values)
{
    write_log(count, keys, values, CU_JIT_INFO_LOG_BUFFER, INFO_LOG);
    write_log(count, keys, values, CU_JIT_ERROR_LOG_BUFFER, ERROR_LOG);
    return CUDA_ERROR_INVALID_PTX;
}

static CUresult refuse_module(CUmodule *module, const void *image, unsigned count,
                              CUjit_option *keys, void **values)
{
    (void)module, (void)image;
    return write_logs(count, keys, values);
}

static CUresult refuse_library(CUlibrary *library, const void *code, CUjit_option *keys,
                               void **values, unsigned count, CUlibraryOption *more_keys,
                               void **more_values, unsigned more_count)
{
    (void)library, (void)code, (void)more_keys, (void)more_values, (void)more_count;
    return write_logs(count, keys, values);
}

static CUresult create_link(unsigned count, CUjit_option *keys, void **values, CUlinkState *link)
{
    write_logs(count, keys, values);
    *link = (CUlinkState)values;
    return CUDA_SUCCESS;
}

static CUresult convert_green(CUcontext *context, CUgreenCtx green)
{
    *context = (CUcontext)((uintptr_t)green + GREEN_TO_CONTEXT);
    return CUDA_SUCCESS;
}

/* Each element has 8 bytes. */
static CUresult describe_array(CUDA_ARRAY3D_DESCRIPTOR *shape, CUarray array)
{
    (void)array;
    *shape = (CUDA_ARRAY3D_DESCRIPTOR){64, 64, 64, CU_AD_FORMAT_FLOAT, 2, 0};
    return CUDA_SUCCESS;
}

static CUresult register_notifier(CUdevice device, CUasyncCallback function, void *data,
                                  CUasyncCallbackHandle *handle)
{
    listeners.notifier = function;
    listeners.notifier_data = data;
    *handle = (CUasyncCallbackHandle)(NOTIFIER_HANDLE + (long)device);
    return CUDA_SUCCESS;
}

static CUresult register_logger(CUlogsCallback function, void *data, CUlogsCallbackHandle *handle)
{
    listeners.logger = function;
    listeners.logger_data = data;
    *handle = (CUlogsCallbackHandle)LOGGER_HANDLE;
    return CUDA_SUCCESS;
}

/* cuProfilerStop is a scenario's way to have each of those called, once. */
static CUresult call_listeners(void)
{
    CUasyncNotificationInfo info = {CU_ASYNC_NOTIFICATION_TYPE_OVER_BUDGET, {{BYTES_OVER_BUDGET}}};
    char line[] = LOG_LINE;
    if (listeners.notifier)
        listeners.notifier(&info, listeners.notifier_data, NULL);
    if (listeners.logger)
        listeners.logger(listeners.logger_data, CU_LOG_LEVEL_WARNING, line, strlen(line));
    memset(&listeners, 0, sizeof listeners);
    return CUDA_SUCCESS;
}

/* The iterator moves on by one more than the flags. */
static CUresult dump_log(CUlogIterator *iterator, char *buffer, size_t *size, unsigned flags)
{
    snprintf(buffer, *size, "%s", LOG_LINE);
    *size = strlen(buffer);
    if (iterator)
        *iterator += 1 + flags;
    return CUDA_SUCCESS;
}

/* This driver runs no kernel, so the worker must not count on its own. */
static CUresult refuse_loading(CUfunction function)
{
    (void)function;
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* The comparison has the compiler check the signature. */
#define ANSWER(function, body)                                                                     \
    {                                                                                              \
#function, (void *)(sizeof(&(function) == &(body)) ? (body) : NULL)                        \
    }

static const struct {
    const char *function;
    void *body;
} ANSWERS[] = {
    ANSWER(cuArray3DGetDescriptor, describe_array),
    ANSWER(cuCtxFromGreenCtx, convert_green),
    ANSWER(cuCtxSetCurrent, set_current),
    ANSWER(cuDeviceGet, give_device),
    ANSWER(cuDeviceGetAttribute, give_attribute),
    ANSWER(cuDeviceGetCount, count_devices),
    ANSWER(cuDeviceGetName, name_device),
    ANSWER(cuDeviceGetUuid, give_uuid),
    ANSWER(cuDevicePrimaryCtxGetState, give_primary_state),
    ANSWER(cuDevicePrimaryCtxRelease, release_primary),
    ANSWER(cuDevicePrimaryCtxRetain, retain_primary),
    ANSWER(cuDevicePrimaryCtxSetFlags, set_primary_flags),
    ANSWER(cuDeviceRegisterAsyncNotification, register_notifier),
    ANSWER(cuDeviceTotalMem, give_total_memory),
    ANSWER(cuDriverGetVersion, give_version),
    ANSWER(cuFuncGetAttribute, give_function_limit),
    ANSWER(cuFuncGetParamInfo, give_parameter),
    ANSWER(cuFuncLoad, refuse_loading),
    ANSWER(cuGetErrorString, give_error_text),
    ANSWER(cuKernelGetName, name_kernel),
    ANSWER(cuLaunchHostFunc, run_now),
    ANSWER(cuLibraryEnumerateKernels, list_kernels),
    ANSWER(cuLibraryGetKernelCount, count_kernels),
    ANSWER(cuLibraryLoadData, refuse_library),
    ANSWER(cuLinkCreate, create_link),
    ANSWER(cuLogsDumpToMemory, dump_log),
    ANSWER(cuLogsRegisterCallback, register_logger),
    ANSWER(cuMemAlloc, allocate),
    ANSWER(cuMemHostAlloc, allocate_pinned),
    ANSWER(cuMemHostGetDevicePointer, give_device_pointer),
    ANSWER(cuMemRangeGetAttribute, describe_range),
    ANSWER(cuModuleGetLoadingMode, give_loading_mode),
    ANSWER(cuModuleLoadDataEx, refuse_module),
    ANSWER(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, count_blocks),
    ANSWER(cuPointerGetAttributes, describe_pointer),
    ANSWER(cuProfilerStop, call_listeners),
    ANSWER(cuStreamIsCapturing, deny_capture),
};

void *standing_answer(const struct form *form)
{
    for (size_t i = 0; i < sizeof ANSWERS / sizeof *ANSWERS; i++) {
        if (strcmp(ANSWERS[i].function, form->function) == 0)
            return ANSWERS[i].body;
    }
    return NULL;
}
