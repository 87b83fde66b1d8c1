/* The undocumented tables that NVIDIA's runtime and libraries ask the driver for. Each is answered
 * here from the public API; see docs/compatibility.md.
 *
 * A table is an array of pointers whose slot 0 is its size in bytes, unless noted. The tables'
 * names here are only descriptions. */
#include <stdio.h>
#include <stdlib.h>

#include "codec/base/log.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/api/device.h"
#include "stub/cuda/core/context_state.h"
#include "stub/cuda/core/storage.h"
#include "stub/cuda/private/check.h"
#include "stub/cuda/private/unknown.h"

enum table {
    RUNTIME,
    BUFFERS,
    THREAD_STATE,
    STORAGE,
    CONTEXT_CHECKS,
    VALIDITY,
    CONTEXT_IDS,
    MODULES,
    CHIP_DATA,
    PROFILER,
    TABLE_COUNT,
};

static const void *tables[TABLE_COUNT][VGPU_SLOT_MAX];

static CUresult do_nothing(void)
{
    return CUDA_SUCCESS;
}

/* The runtime asks this of every device at its start, so it must not create a context. */
static CUresult get_primary_context(CUcontext *context, CUdevice ordinal)
{
    const struct vgpu_device *device;
    if (!vgpu_is_ready())
        return CUDA_ERROR_NOT_INITIALIZED;
    VGPU_CUDA_TRY(vgpu_device_find(ordinal, &device));
    return VGPU_ANSWER(context, vgpu_handle_for(device->primary_context));
}

static CUresult load_wrapper(CUmodule *module, const void *wrapper)
{
    return cuModuleLoadData(module, wrapper);
}

static CUresult load_fatbin(const void *fatbin, CUmodule *module)
{
    return cuModuleLoadData(module, fatbin);
}

/* Flags that a profiler would set; with none attached they stay zero. */
static CUresult get_large_buffer(void **buffer, size_t *count)
{
    static uint32_t zeros[1024];
    *buffer = zeros;
    *count = VGPU_COUNT(zeros);
    return CUDA_SUCCESS;
}

static CUresult get_small_buffer(void **buffer, size_t *count)
{
    static uint32_t zeros[14];
    *buffer = zeros;
    *count = VGPU_COUNT(zeros);
    return CUDA_SUCCESS;
}

/* Null and -1 name the current context. A green one is its primary one, with fewer resources. */
static CUresult find_context(CUcontext handle, struct vgpu_item **item)
{
    if (!vgpu_is_ready())
        return CUDA_ERROR_NOT_INITIALIZED;
    uint64_t id = vgpu_id_of(handle);
    if (id == 0 || id == UINT64_MAX) {
        const struct vgpu_thread *thread = vgpu_thread_self();
        id = thread ? thread->current : 0;
    }
    *item = vgpu_item_find(VGPU_CONTEXT, id);
    if (*item && (*item)->context.green)
        *item = vgpu_item_find(VGPU_CONTEXT, (*item)->base.parent);
    return *item ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

static CUresult storage_put(CUcontext handle, void *key, void *value,
                            vgpu_storage_destructor *destructor)
{
    struct vgpu_item *item;
    VGPU_CUDA_TRY(find_context(handle, &item));
    return vgpu_storage_put(&item->context, key, value, destructor);
}

static CUresult storage_delete(CUcontext handle, void *key)
{
    struct vgpu_item *item;
    VGPU_CUDA_TRY(find_context(handle, &item));
    vgpu_storage_delete(&item->context, key);
    return CUDA_SUCCESS;
}

static CUresult storage_get(void **value, CUcontext handle, void *key)
{
    struct vgpu_item *item;
    VGPU_CUDA_TRY(find_context(handle, &item));
    return vgpu_storage_get(&item->context, key, value) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult check_context(CUcontext context, unsigned *first, void **second)
{
    (void)context, (void)second;
    return VGPU_ANSWER(first, 0);
}

static CUresult check_validity(unsigned version, uint64_t seconds, uint64_t out[2])
{
    struct vgpu_check_addresses addresses = {tables[RUNTIME], tables[VALIDITY], check_validity};
    vgpu_check_answer(version, seconds, addresses, out);
    return CUDA_SUCCESS;
}

/* cuBLASLt hands what it finds here to get_context_id. */
static CUresult get_current_context(CUcontext *context)
{
    const struct vgpu_thread *thread = vgpu_is_ready() ? vgpu_thread_self() : NULL;
    return VGPU_ANSWER(context,
                       thread && thread->current ? vgpu_handle_for(thread->current) : NULL);
}

static CUresult get_context_id(CUcontext context, unsigned long long *id)
{
    return cuCtxGetId(context, id);
}

/* The driver's own object for a stream, which is only ever handed to get_stream_id. */
static CUresult get_stream_token(CUcontext context, CUstream stream, void **token, bool per_thread)
{
    (void)context;
    CUstream implicit = per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
    return VGPU_ANSWER(token, stream ? stream : implicit);
}

/* cuBLAS tells streams apart by this, also during a capture, which cuStreamGetId is reported to
 * spoil. The stub's own ids are never reused, so they will do. */
static CUresult get_stream_id(CUcontext handle, void *token, uint64_t *id)
{
    if (token != CU_STREAM_LEGACY && token != CU_STREAM_PER_THREAD)
        return VGPU_ANSWER(id, vgpu_id_of(token));
    struct vgpu_item *context;
    VGPU_CUDA_TRY(find_context(handle, &context));
    const struct vgpu_thread *thread = vgpu_thread_self();
    if (!thread)
        return CUDA_ERROR_OUT_OF_MEMORY;
    uint64_t own = token == CU_STREAM_PER_THREAD ? thread->number + 1 : 0;
    return VGPU_ANSWER(id, context->base.id ^ own * UINT64_C(0x9e3779b97f4a7c15));
}

/* cuBLASLt asks for data about the chip that no public call gives. It is reported that NVIDIA's
 * driver answers so for a GPU that has none, and cuBLASLt goes on. */
static CUresult get_chip_data(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* CUPTI offers its own functions, and calls the one that comes back: on NVIDIA's driver, that of
 * the first copy of CUPTI in the process. Without an answer it recurses until its stack ends. */
static CUresult pick_profiler_function(void **out, void *const *offered, unsigned index,
                                       unsigned count)
{
    if (!out || !offered)
        return CUDA_ERROR_INVALID_HANDLE;
    *out = index < count ? offered[index] : NULL;
    return index < count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* CUPTI does not always say that it records nothing. */
static CUresult refuse_profiler(void)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&said))
        vgpu_log(VGPU_LOG_WARN, "CUPTI can't trace through vgpu, so this profile will show nothing "
                                "of the GPU; use `vgpu run --trace FILE` for kernels' times");
    return CUDA_ERROR_NOT_SUPPORTED;
}

typedef int function_visitor(void *user, CUfunction function, CUmodule module);

/* cuFFT finds its kernels this way, since it does not know their names. */
static int visit_functions(CUcontext context, CUmodule module, function_visitor *visit, void *user)
{
    (void)context;
    unsigned count = 0;
    if (!visit || cuModuleGetFunctionCount(&count, module) != CUDA_SUCCESS)
        return 0;
    CUfunction *functions = calloc(count + 1, sizeof *functions);
    if (!functions || cuModuleEnumerateFunctions(functions, count, module) != CUDA_SUCCESS)
        count = 0;
    for (unsigned i = 0; i < count; i++)
        visit(user, functions[i], module);
    free(functions);
    return (int)count;
}

static const struct {
    const char *id;
    size_t slot_count;
    const void *slots[VGPU_SLOT_MAX];
} KNOWN[TABLE_COUNT] = {
    [RUNTIME] = {"6bd5fb6c5bf4e74a8987d93912fd9df9",
                 13,
                 {[1] = load_wrapper,
                  [2] = get_primary_context,
                  [6] = load_wrapper,
                  [7] = do_nothing,
                  [8] = load_fatbin,
                  [12] = do_nothing}},
    [BUFFERS] = {"a094798c2e742e7493f20800200c0a66",
                 7,
                 {[2] = get_large_buffer, [6] = get_small_buffer}},
    [THREAD_STATE] = {"42d85a8123f6cb478298f6e78a3aecdc", 4, {[2] = get_current_context}},
    /* This one has no size slot. */
    [STORAGE] = {"c693336e1121df11a8c368f355d89593", 4, {storage_put, storage_delete, storage_get}},
    [CONTEXT_CHECKS] = {"263e88607cd2614392f6bbd5006dfa7e",
                        17,
                        {[2] = check_context, [3] = do_nothing}},
    [VALIDITY] = {"d4082055bde6704b8d34ba123c66e1f2", 3, {[1] = check_validity}},
    [CONTEXT_IDS] = {"21318c60971432488ca641ff7324c8f2",
                     VGPU_SLOT_MAX,
                     {[4] = get_context_id, [39] = get_stream_id, [51] = get_stream_token}},
    [MODULES] = {"6e163fbeb958444d835ce182aff1991e", VGPU_SLOT_MAX, {[7] = visit_functions}},
    [CHIP_DATA] = {"1734dc26800d47458726c0f1e7dd8bca", 17, {[4] = get_chip_data}},
    [PROFILER] = {"7cb63f9b9ca48e42a484beb66e6aed7f",
                  70,
                  {[32] = refuse_profiler, [67] = pick_profiler_function}},
};

_Static_assert((int)TABLE_COUNT <= (int)VGPU_TABLE_MAX, "each slot can be named");

/* Those who ask for these go on without them. */
static const char *const DECLINED[] = {
    "f8cff95121468b4eb9e2fb469e7c0dd9", /* the runtime */
    "da9151d33ae6cc41a5c04f26d533e328", /* libraries that compile kernels as they run */
    "d7bd8af8e7acca4abdbcfb1f1b3fcf33", /* CUPTI, as it gives its version */
};

/* CUPTI asks for this as it begins to trace. */
static const char TRACING[] = "2c8e0ad80710ab4e90dd54719fe5f74b";

static void fill_tables(void)
{
    for (size_t t = 0; t < TABLE_COUNT; t++) {
        for (size_t slot = 0; slot < VGPU_SLOT_MAX; slot++)
            tables[t][slot] = KNOWN[t].slots[slot] ? KNOWN[t].slots[slot]
                                                   : vgpu_unknown_slot(t, KNOWN[t].id, slot);
        if (!KNOWN[t].slots[0])
            tables[t][0] = (void *)(KNOWN[t].slot_count * sizeof(void *));
    }
}

/* Null, with a line in the log, for one that is not known. */
static const void *find_table(const CUuuid *id)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);
    char text[VGPU_TABLE_ID_BYTES];
    for (size_t i = 0; i < sizeof id->bytes; i++)
        sprintf(text + 2 * i, "%02x", (unsigned char)id->bytes[i]);
    for (size_t t = 0; t < TABLE_COUNT; t++) {
        if (strcmp(text, KNOWN[t].id) == 0)
            return tables[t];
    }
    for (size_t t = 0; t < VGPU_COUNT(DECLINED); t++) {
        if (strcmp(text, DECLINED[t]) == 0) {
            vgpu_log(VGPU_LOG_INFO, "the driver's private table %s is declined", text);
            return NULL;
        }
    }
    if (strcmp(text, TRACING) == 0)
        refuse_profiler();
    else
        vgpu_unknown_table(text);
    return NULL;
}

CUresult vgpu_cuGetExportTable(struct vgpu_call *call, const void **ppExportTable,
                               const CUuuid *pExportTableId)
{
    (void)call;
    if (!ppExportTable || !pExportTableId)
        return CUDA_ERROR_INVALID_VALUE;
    *ppExportTable = find_table(pExportTableId);
    return *ppExportTable ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
