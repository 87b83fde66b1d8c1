/* The session's objects, and the driver's value for each handle that the client holds. */
#include <stdlib.h>
#include <string.h>

#include "tests/marshalling/client/check.h"
#include "tests/marshalling/common/world.h"

enum {
    FIXTURES_PER_TYPE = 3,
    LEARNT_MAX = 256,
};

/* Each after those that its maker takes. The probe is any function that passes one on. */
static const struct {
    const char *type, *maker, *probe;
} TYPES[] = {
    {"CUcontext", "cuCtxCreate", "cuCtxRecordEvent"},
    {"CUstream", "cuStreamCreateWithPriority", "cuStreamQuery"},
    {"CUevent", "cuEventCreate", "cuEventQuery"},
    {"CUmodule", "cuModuleLoadData", "cuModuleGetFunctionCount"},
    {"CUfunction", "cuModuleGetFunction", "cuFuncLoad"},
    {"CUlibrary", "cuLibraryLoadData", "cuLibraryGetKernelCount"},
    {"CUkernel", "cuLibraryGetKernel", "cuKernelSetCacheConfig"},
    {"CUlinkState", "cuLinkCreate", "cuLinkComplete"},
    {"CUarray", "cuArrayCreate", "cuArrayGetDescriptor"},
    {"CUmemoryPool", "cuMemPoolCreate", "cuMemPoolTrimTo"},
    {"CUmemGenericAllocationHandle", "cuMemCreate", "cuMemMap"},
    {"CUgraph", "cuGraphCreate", "cuGraphGetNodes"},
    {"CUgraphNode", "cuGraphAddEmptyNode", "cuGraphNodeGetType"},
    {"CUgraphExec", "cuGraphInstantiateWithFlags", "cuGraphUpload"},
    {"CUuserObject", "cuUserObjectCreate", "cuUserObjectRetain"},
    {"CUmipmappedArray", "cuMipmappedArrayCreate", "cuMipmappedArrayGetSparseProperties"},
    {"CUtexref", "cuTexRefCreate", "cuTexRefGetFlags"},
    {"CUsurfref", "cuModuleGetSurfRef", "cuSurfRefSetArray"},
    {"CUdevResource", "cuDeviceGetDevResource", "cuDevResourceGenerateDesc"},
    {"CUdevResourceDesc", "cuDevResourceGenerateDesc", "cuGreenCtxCreate"},
    {"CUgreenCtx", "cuGreenCtxCreate", "cuGreenCtxGetId"},
    {"CUipcMemHandle", "cuIpcGetMemHandle", "cuIpcOpenMemHandle"},
    {"CUipcEventHandle", "cuIpcGetEventHandle", "cuIpcOpenEventHandle"},
    {"CUmemPoolPtrExportData", "cuMemPoolExportPointer", "cuMemPoolImportPointer"},
    {"poolDescriptor", "cuMemPoolExportToShareableHandle", "cuMemPoolImportFromShareableHandle"},
    {"memoryDescriptor", "cuMemExportToShareableHandle", "cuMemImportFromShareableHandle"},
    {"CUexternalMemory", "cuImportExternalMemory", "cuExternalMemoryGetMappedBuffer"},
    {"CUexternalSemaphore", "cuImportExternalSemaphore", "cuSignalExternalSemaphoresAsync"},
};

/* The latest of those that trials have made. */
static struct handle learnt[LEARNT_MAX];
static size_t learnt_count;
static uint64_t thread_streams[FIXTURES_PER_TYPE];

const struct handle *fixture(const char *type, size_t index)
{
    static const struct handle none;
    for (size_t i = 0; i < tape->fixture_count; i++) {
        if (strcmp(tape->fixtures[i].type, type) == 0 && index-- == 0)
            return &tape->fixtures[i];
    }
    return &none;
}

void handle_learn(const struct handle *handle)
{
    learnt[learnt_count++ % LEARNT_MAX] = *handle;
}

static const struct handle *find_among(const struct handle *handles, size_t count, const char *type,
                                       uint64_t client)
{
    for (const struct handle *handle = handles; handle < handles + count; handle++) {
        if (handle->client == client &&
            (strcmp(handle->type, type) == 0 ||
             (strcmp(handle->type, "CUkernel") == 0 && strcmp(type, "CUfunction") == 0)))
            return handle;
    }
    return NULL;
}

void side_describe_handle(struct fact *fact, const char *type)
{
    const struct handle *known = find_among(tape->fixtures, tape->fixture_count, type, fact->value);
    known = known ? known : find_among(learnt, LEARNT_MAX, type, fact->value);
    if (strcmp(type, "foreignDescriptor") == 0)
        fact->value = identity_of_file((int)fact->value);
    else if (known)
        fact->value = known->driver;
    else if (fact->value > (fact->is_stream ? (uintptr_t)CU_STREAM_PER_THREAD : 0))
        fact->new_handle = type;
}

static size_t row_of(const char *type)
{
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        if (strcmp(TYPES[i].type, type) == 0)
            return i;
    }
    give_up("%s needs a row in fixtures.c", type);
}

const char *maker_of(const char *type)
{
    return TYPES[row_of(type)].maker;
}

struct handle make_with(const char *function)
{
    struct trial trial = {form_of(function), {.is_narrow = true}, .skips_probe = true};
    return trial_run(&trial) ? trial.made : (struct handle){.client = 0};
}

bool handle_probe(const struct handle *handle)
{
    const struct form *form = form_of(TYPES[row_of(handle->type)].probe);
    return trial_run(&(struct trial){
        form, {.is_narrow = true, .length = 1}, .given = handle, .skips_probe = true});
}

uint64_t thread_stream_in(uint64_t driver_context)
{
    for (size_t i = 0; i < FIXTURES_PER_TYPE; i++) {
        if (fixture("CUcontext", i)->driver == driver_context)
            return thread_streams[i];
    }
    return 0;
}

static void add(struct handle handle)
{
    if (tape->fixture_count == FIXTURE_MAX)
        give_up("there are too many fixtures");
    tape->fixtures[tape->fixture_count++] = handle;
}

static void must(CUresult result, const char *what)
{
    if (result != CUDA_SUCCESS)
        give_up("%s failed with %d", what, result);
}

/* The worker makes a stream of its own for each context, which is none of the driver's defaults. */
static void find_thread_streams(void)
{
    for (size_t i = FIXTURES_PER_TYPE; i-- > 0;) {
        must(cuCtxSetCurrent((CUcontext)fixture("CUcontext", i)->client), "cuCtxSetCurrent");
        record_next("cuStreamCreate", 1, CUDA_SUCCESS);
        must(cuStreamQuery(CU_STREAM_PER_THREAD), "cuStreamQuery");
        const struct fact *made = facts_find(&tape->recordings[0].outputs, "phStream");
        if (!tape->recorded || !made)
            give_up("the worker made no stream for the thread");
        thread_streams[i] = made->value;
    }
}

static void allocate_memory(void)
{
    void *pinned;
    must(cuMemAlloc(&tape->device_memory, DEVICE_MEMORY_BYTES), "cuMemAlloc");
    must(cuMemHostAlloc(&pinned, PINNED_BYTES, 0), "cuMemHostAlloc");
    tape->pinned_memory = (uintptr_t)pinned;
}

/* A trial needs a context, so the first is made here. */
static void create_first_context(void)
{
    CUcontext context;
    record_next("cuCtxCreate", 1, CUDA_SUCCESS);
    must(cuCtxCreate(&context, NULL, 0, 0), "cuCtxCreate");
    const struct fact *made = facts_find(&tape->recordings[0].outputs, "pctx");
    add((struct handle){"CUcontext", (uintptr_t)context, made ? made->value : 0});
}

/* The stub answers a synchronize itself where it knows that nothing is outstanding. After this call
 * it can't know, and so every one reaches the driver. */
static void end_quiet(void)
{
    CUevent event;
    must(cuEventCreate(&event, 0), "cuEventCreate");
    must(cuCtxWaitEvent(NULL, event), "cuCtxWaitEvent");
}

void fixtures_create(void)
{
    tape->fixture_count = 0;
    const char *transport = getenv("VGPU_TRANSPORT");
    tape->is_over_tls = transport && strcmp(transport, "tls") == 0;
    must(cuInit(0), "cuInit");
    for (CUdevice device = 0; device < CLIENT_DEVICE_COUNT; device++) {
        add((struct handle){"CUdevice", (uint64_t)device, (uint64_t)driver_device(device)});
        add((struct handle){"deviceMask", 1U << device, 1U << driver_device(device)});
    }
    create_first_context();
    end_quiet();
    allocate_memory();
    for (size_t row = 0; row < COUNT_OF(TYPES); row++) {
        if (tape->is_over_tls && matches("CUexternal*", TYPES[row].type))
            continue;
        while (!fixture(TYPES[row].type, FIXTURES_PER_TYPE - 1)->client) {
            struct handle made = make_with(TYPES[row].maker);
            if (!made.client)
                give_up("%s made no %s", TYPES[row].maker, TYPES[row].type);
            add(made);
        }
        if (row == 0)
            find_thread_streams();
    }
}
