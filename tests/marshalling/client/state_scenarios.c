/* What the stub answers from its own state: it must be what the driver gave, or was given. */
#include "tests/marshalling/client/scenario.h"

/* vgpu reports these as absent, whatever the driver says; see docs/compatibility.md. */
enum {
    HIDDEN_ATTRIBUTE_MAX = 28
};

static bool has_successor(const struct form *form)
{
    size_t size = strlen(form->function);
    for (const struct form *other = FORMS; other < FORMS + FORM_COUNT; other++) {
        if (strncmp(other->function, form->function, size) == 0 && other->function[size] == '_')
            return true;
    }
    return false;
}

static void check_procs(void)
{
    for (const struct form *form = FORMS; form < FORMS + FORM_COUNT; form++) {
        void *found = NULL;
        if (!form->class || form->is_old)
            continue;
        /* One with a line of its own, such as cuGraphAddNode_v3, follows one of CUDA 13.0. */
        char name[96];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(form->function, "_"), form->function);
        SUCCEEDS(cuGetProcAddress(name, &found, has_successor(form) ? 13000 : CUDA_VERSION,
                                  form->is_per_thread
                                      ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
                                      : CU_GET_PROC_ADDRESS_LEGACY_STREAM,
                                  NULL));
        if (found != dlsym(RTLD_DEFAULT, form->symbol))
            fail("cuGetProcAddress", "it did not give %s", form->symbol);
    }
}

void check_start(void)
{
    CUmoduleLoadingMode mode = 0;
    SUCCEEDS(cuModuleGetLoadingMode(&mode));
    SAME(mode, CU_MODULE_LAZY_LOADING);
    int version = 0;
    const char *text = "";
    char expected[64];
    const void *table;
    SUCCEEDS(cuInit(0));
    RETURNS(cuInit(1), CUDA_ERROR_INVALID_VALUE);
    SUCCEEDS(cuDriverGetVersion(&version));
    SAME(version, CUDA_VERSION);
    SUCCEEDS(cuGetErrorName(CUDA_ERROR_NOT_MAPPED, &text));
    SAME(strcmp(text, "CUDA_ERROR_NOT_MAPPED"), 0);
    SUCCEEDS(cuGetErrorString(CUDA_ERROR_NOT_MAPPED, &text));
    snprintf(expected, sizeof expected, ERROR_TEXT, CUDA_ERROR_NOT_MAPPED);
    SAME(strcmp(text, expected), 0);
    check_procs();

    /* A table of the host's would hold the host's addresses, so the driver is never asked. */
    record_next("cuGetExportTable", 1, CUDA_SUCCESS);
    note_covered("cuGetExportTable");
    SAME(cuGetExportTable(&table, &(CUuuid){"no such table"}) != CUDA_SUCCESS, true);
    SAME(record_finish(), CUDA_SUCCESS);
    SAME(tape->recorded, 0);
}

static void check_attributes(CUdevice device)
{
    int hidden = 0, major = 0, minor = 0, real = driver_device(device);
    for (int attribute = 1; attribute < CU_DEVICE_ATTRIBUTE_MAX; attribute++) {
        int value = -1;
        SUCCEEDS(cuDeviceGetAttribute(&value, (CUdevice_attribute)attribute, device));
        hidden += value != device_attribute(real, attribute);
        if (attribute == CU_DEVICE_ATTRIBUTE_LOCALITY_DOMAIN_COUNT)
            SAME(value, 1);
        else if (attribute == CU_DEVICE_ATTRIBUTE_LOCALITY_DOMAIN_MULTIPROCESSOR_COUNT)
            SAME(value, device_attribute(real, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
        else /* it may take away what the driver offers, and never add to it */
            SAME(value & ~device_attribute(real, attribute), 0);
    }
    SAME(hidden <= HIDDEN_ATTRIBUTE_MAX, true);
    SUCCEEDS(cuDeviceComputeCapability(&major, &minor, device));
    SAME(major, device_attribute(real, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
    SAME(minor, device_attribute(real, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
}

void check_devices(void)
{
    int count = 0;
    SUCCEEDS(cuDeviceGetCount(&count));
    SAME(count, CLIENT_DEVICE_COUNT);
    for (int ordinal = 0; ordinal < CLIENT_DEVICE_COUNT; ordinal++) {
        CUdevice device = -1;
        char name[64] = "", expected[64];
        CUuuid uuid = {0}, old_uuid = {0}, real_uuid = device_uuid(driver_device(ordinal));
        size_t bytes = 0;
        unsigned narrow = 0;
        SUCCEEDS(cuDeviceGet(&device, ordinal));
        SAME(device, ordinal);
        SUCCEEDS(cuDeviceGetName(name, sizeof name, ordinal));
        snprintf(expected, sizeof expected, DEVICE_NAME, driver_device(ordinal));
        SAME(strcmp(name, expected), 0);
        SUCCEEDS(cuDeviceGetUuid(&uuid, ordinal));
        SUCCEEDS(FORM("cuDeviceGetUuid", CUuuid *, CUdevice)(&old_uuid, ordinal));
        SAME(memcmp(&uuid, &real_uuid, sizeof uuid), 0);
        SAME(memcmp(&uuid, &old_uuid, sizeof uuid), 0);
        SUCCEEDS(cuDeviceTotalMem(&bytes, ordinal));
        SAME(bytes, device_memory(driver_device(ordinal)));
        SUCCEEDS(FORM("cuDeviceTotalMem", unsigned *, CUdevice)(&narrow, ordinal));
        SAME(narrow, UINT32_MAX);
        check_attributes(ordinal);
    }
}

static void expect_primary(CUdevice device, unsigned flags, int active)
{
    unsigned found_flags = ~flags;
    int found_active = !active;
    SUCCEEDS(cuDevicePrimaryCtxGetState(device, &found_flags, &found_active));
    SAME(found_flags, flags);
    SAME(found_active, active);
}

static void check_primary_errors(CUdevice device)
{
    const CUresult error = CUDA_ERROR_ILLEGAL_STATE;
    CUcontext context;
    record_next("cuDevicePrimaryCtxRetain", 1, error);
    RETURNS(cuDevicePrimaryCtxRetain(&context, device), error);
    SAME(arrived(0, "dev"), driver_device(device));
    record_next("cuDevicePrimaryCtxSetFlags", 1, error);
    RETURNS(cuDevicePrimaryCtxSetFlags(device, 0x87654321), error);
    SAME(arrived(0, "dev"), driver_device(device));
    SAME(arrived(0, "flags"), 0x87654321);
    record_next("cuDevicePrimaryCtxRelease", 1, error);
    RETURNS(cuDevicePrimaryCtxRelease(device), error);
    SAME(arrived(0, "dev"), driver_device(device));
    record_next("cuDevicePrimaryCtxReset", 1, error);
    RETURNS(cuDevicePrimaryCtxReset(device), error);
    SAME(arrived(0, "dev"), driver_device(device));
}

void check_primary_contexts(void)
{
    const CUdevice device = 2; /* the one that has no green contexts */
    check_primary_errors(device);
    for (int resets = 0; resets < 2; resets++) {
        CUcontext context = NULL;
        unsigned flags = 1U << resets;
        SUCCEEDS(cuDevicePrimaryCtxSetFlags(device, flags));
        expect_primary(device, flags, false);
        SUCCEEDS(cuDevicePrimaryCtxRetain(&context, device));
        expect_primary(device, flags, true);
        SUCCEEDS(cuCtxPushCurrent(context));
        SAME(driver_context(), primary_context(driver_device(device)));
        SUCCEEDS(cuCtxPopCurrent(NULL));
        if (resets)
            SUCCEEDS(cuDevicePrimaryCtxReset(device));
        else
            SUCCEEDS(cuDevicePrimaryCtxRelease(device));
        expect_primary(device, flags, false);
    }
}

static void expect_current(CUcontext context, uint64_t real)
{
    CUcontext found = NULL;
    SUCCEEDS(cuCtxGetCurrent(&found));
    SAME(found, context);
    SAME(driver_context(), real);
}

void check_context_stack(void)
{
    CUcontext made = NULL, found = NULL;
    CUdevice device = -1, old_device = -1;
    SUCCEEDS(cuCtxSetCurrent(FIXTURE(CUcontext, 1)));
    expect_current(FIXTURE(CUcontext, 1), DRIVERS(CUcontext, 1));
    SUCCEEDS(cuCtxPushCurrent(FIXTURE(CUcontext, 2)));
    expect_current(FIXTURE(CUcontext, 2), DRIVERS(CUcontext, 2));
    SUCCEEDS(cuCtxPopCurrent(&found));
    SAME(found, FIXTURE(CUcontext, 2));
    expect_current(FIXTURE(CUcontext, 1), DRIVERS(CUcontext, 1));

    record_next("cuCtxCreate", 1, CUDA_SUCCESS);
    SUCCEEDS(cuCtxCreate(&made, NULL, 0, 2));
    uint64_t real = given(0, "pctx");
    expect_current(made, real);
    SUCCEEDS(cuCtxGetDevice_v2(&device, made));
    SUCCEEDS(cuCtxGetDevice(&old_device));
    SAME(device, 2);
    SAME(old_device, 2);

    /* Only the last of its references destroys it. */
    SUCCEEDS(cuCtxAttach(&found, 0));
    SAME(found, made);
    SUCCEEDS(cuCtxDetach(made));
    expect_current(made, real);
    record_next("cuCtxDestroy", 1, CUDA_SUCCESS);
    SUCCEEDS(cuCtxDetach(made));
    SAME(arrived(0, "ctx"), real);
    expect_current(FIXTURE(CUcontext, 1), DRIVERS(CUcontext, 1));
}

static void check_stream(CUdevice device, unsigned flags)
{
    CUcontext context = NULL, found = NULL, found_again = NULL;
    CUgreenCtx green = (CUgreenCtx)1;
    CUstream stream = NULL;
    CUdevice found_device = -1;
    unsigned found_flags = ~flags;
    SUCCEEDS(cuCtxCreate(&context, NULL, 0, device));
    record_next("cuStreamCreateWithPriority", 1, CUDA_SUCCESS);
    SUCCEEDS(cuStreamCreate(&stream, flags));
    SUCCEEDS(cuStreamGetFlags(stream, &found_flags));
    SAME(found_flags, arrived(0, "flags"));
    SUCCEEDS(cuCtxPopCurrent(NULL));
    SUCCEEDS(cuStreamGetCtx(stream, &found));
    SUCCEEDS(cuStreamGetCtx_v2(stream, &found_again, &green));
    SAME(found, context);
    SAME(found_again, context);
    SAME(green, NULL);
    SUCCEEDS(cuStreamGetDevice(stream, &found_device));
    SAME(found_device, device);
}

void check_streams(void)
{
    check_stream(1, CU_STREAM_NON_BLOCKING);
    check_stream(2, CU_STREAM_DEFAULT);
}

void check_green_contexts(void)
{
    CUgreenCtx green = FIXTURE(CUgreenCtx, 1), found = NULL;
    CUcontext context = NULL;
    CUstream stream = NULL;
    SUCCEEDS(cuCtxFromGreenCtx(&context, green));
    SUCCEEDS(cuCtxSetCurrent(context));
    SAME(driver_context(), DRIVERS(CUgreenCtx, 1) + GREEN_TO_CONTEXT);
    SUCCEEDS(cuCtxSetCurrent(FIXTURE(CUcontext, 0)));
    SUCCEEDS(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    SUCCEEDS(cuStreamGetGreenCtx(stream, &found));
    SAME(found, green);
    SUCCEEDS(cuStreamGetGreenCtx(FIXTURE(CUstream, 0), &found));
    SAME(found, NULL);
}

void check_captures(void)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    record_next("cuThreadExchangeStreamCaptureMode", 1, CUDA_SUCCESS);
    SUCCEEDS(cuThreadExchangeStreamCaptureMode(&mode));
    SAME(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    SAME(arrived(0, "mode"), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    SUCCEEDS(cuThreadExchangeStreamCaptureMode(&mode));
    SAME(mode, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);

    /* The stub asks the driver about captures only while one is open. */
    drive("cuStreamBeginCapture");
    drive("cuStreamBeginCaptureToGraph");
    drive("cuStreamIsCapturing");
    drive("cuStreamGetCaptureInfo");
    drive("cuStreamUpdateCaptureDependencies");
    drive("cuStreamEndCapture");
}
