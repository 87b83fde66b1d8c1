/* Handles of every kind that are stale, of another kind, made up or another process's. NVIDIA's
 * driver may crash on these, so the codes are the documented ones, as the software device has them.
 */
#include "tests/cuda/support/arrays.h"
#include "tests/cuda/support/peer.h"
#include "tests/e2e/programs/refusals.h"

enum kind {
    CONTEXT,
    GREEN,
    STREAM,
    EVENT,
    MODULE,
    FUNCTION,
    TEXTURE_REFERENCE,
    SURFACE_REFERENCE,
    LIBRARY,
    KERNEL,
    LINK,
    ARRAY,
    MIPMAP,
    TEXTURE,
    SURFACE,
    POOL,
    PHYSICAL,
    GRAPH,
    NODE,
    EXECUTABLE,
    USER_OBJECT,
    LOG_CALLBACK,
    NOTIFICATION,
    KINDS
};

struct set {
    void *of[KINDS];
};

#define OUT(kind) ((void *)&set.of[kind])

static const char TEXT[] =
    ".version 8.0\n.target sm_75\n.address_size 64\n"
    ".global .texref in;\n.global .surfref out;\n.visible .entry idle() { ret; }\n";

static struct set good;

static void do_nothing(void *data)
{
    (void)data;
}

static void ignore_log(void *data, CUlogLevel level, char *message, size_t length)
{
    (void)data, (void)level, (void)message, (void)length;
}

static void ignore_notice(CUasyncNotificationInfo *info, void *data, CUasyncCallbackHandle handle)
{
    (void)info, (void)data, (void)handle;
}

static struct set make_set(void)
{
    struct set set;
    CUdevResource whole;
    CUdevResourceDesc description;
    CUDA_ARRAY3D_DESCRIPTOR shape = floats(4, 4, 0, CUDA_ARRAY3D_SURFACE_LDST);
    const CUmemLocation device = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device};
    CHECK(cuCtxCreate(OUT(CONTEXT), NULL, 0, gpu.device));
    CHECK(cuCtxPopCurrent(NULL));
    CHECK(cuDeviceGetDevResource(gpu.device, &whole, CU_DEV_RESOURCE_TYPE_SM));
    CHECK(cuDevResourceGenerateDesc(&description, &whole, 1));
    CHECK(cuGreenCtxCreate(OUT(GREEN), description, gpu.device, CU_GREEN_CTX_DEFAULT_STREAM));
    CHECK(cuStreamCreate(OUT(STREAM), 0));
    CHECK(cuEventCreate(OUT(EVENT), 0));
    CHECK(cuModuleLoadData(OUT(MODULE), TEXT));
    CHECK(cuModuleGetFunction(OUT(FUNCTION), set.of[MODULE], "idle"));
    CHECK(cuModuleGetTexRef(OUT(TEXTURE_REFERENCE), set.of[MODULE], "in"));
    CHECK(cuModuleGetSurfRef(OUT(SURFACE_REFERENCE), set.of[MODULE], "out"));
    CHECK(cuLibraryLoadData(OUT(LIBRARY), TEXT, NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryGetKernel(OUT(KERNEL), set.of[LIBRARY], "idle"));
    CHECK(cuLinkCreate(0, NULL, NULL, OUT(LINK)));
    CHECK(cuArray3DCreate(OUT(ARRAY), &shape));
    CHECK(cuMipmappedArrayCreate(OUT(MIPMAP), &shape, 2));
    CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_ARRAY, .res.array = {set.of[ARRAY]}};
    CHECK(cuTexObjectCreate(OUT(TEXTURE), &resource, &(CUDA_TEXTURE_DESC){0}, NULL));
    CHECK(cuSurfObjectCreate(OUT(SURFACE), &resource));
    CHECK(cuMemPoolCreate(OUT(POOL),
                          &(CUmemPoolProps){CU_MEM_ALLOCATION_TYPE_PINNED, .location = device}));
    CHECK(cuMemCreate(OUT(PHYSICAL), 2 << 20,
                      &(CUmemAllocationProp){CU_MEM_ALLOCATION_TYPE_PINNED, .location = device},
                      0));
    CHECK(cuGraphCreate(OUT(GRAPH), 0));
    CHECK(cuGraphAddEmptyNode(OUT(NODE), set.of[GRAPH], NULL, 0));
    CHECK(cuGraphInstantiateWithFlags(OUT(EXECUTABLE), set.of[GRAPH], 0));
    CHECK(cuUserObjectCreate(OUT(USER_OBJECT), NULL, do_nothing, 1,
                             CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    CHECK(cuLogsRegisterCallback(ignore_log, NULL, OUT(LOG_CALLBACK)));
    CHECK(cuDeviceRegisterAsyncNotification(gpu.device, ignore_notice, NULL, OUT(NOTIFICATION)));
    /* Answers that are remembered must not outlive their objects. */
    CHECK(cuStreamGetPriority(set.of[STREAM], &(int){0}));
    CHECK(cuArray3DGetDescriptor(&shape, set.of[ARRAY]));
    CHECK(cuFuncGetAttribute(&(int){0}, CU_FUNC_ATTRIBUTE_NUM_REGS, set.of[FUNCTION]));
    for (int i = 0; i < 2; i++)
        CHECK(cuLaunchKernel(set.of[i ? FUNCTION : KERNEL], 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    return set;
}

static void destroy_set(struct set set)
{
    gpu_synchronize();
    CHECK(cuDeviceUnregisterAsyncNotification(gpu.device, set.of[NOTIFICATION]));
    CHECK(cuLogsUnregisterCallback(set.of[LOG_CALLBACK]));
    CHECK(cuUserObjectRelease(set.of[USER_OBJECT], 1));
    CHECK(cuGraphExecDestroy(set.of[EXECUTABLE]));
    CHECK(cuGraphDestroy(set.of[GRAPH]));
    CHECK(cuMemRelease((uintptr_t)set.of[PHYSICAL]));
    CHECK(cuMemPoolDestroy(set.of[POOL]));
    CHECK(cuSurfObjectDestroy((uintptr_t)set.of[SURFACE]));
    CHECK(cuTexObjectDestroy((uintptr_t)set.of[TEXTURE]));
    CHECK(cuMipmappedArrayDestroy(set.of[MIPMAP]));
    CHECK(cuArrayDestroy(set.of[ARRAY]));
    CHECK(cuLinkDestroy(set.of[LINK]));
    CHECK(cuLibraryUnload(set.of[LIBRARY]));
    CHECK(cuModuleUnload(set.of[MODULE]));
    CHECK(cuEventDestroy(set.of[EVENT]));
    CHECK(cuStreamDestroy(set.of[STREAM]));
    CHECK(cuGreenCtxDestroy(set.of[GREEN]));
    CHECK(cuCtxDestroy(set.of[CONTEXT]));
}

static void try_contexts_and_streams(void *const *bad)
{
    CUdeviceptr word = (CUdeviceptr)zeroed_words(1);
    GIVES(INVALID_CONTEXT, cuCtxSetCurrent(bad[CONTEXT]));
    GIVES(INVALID_CONTEXT, cuCtxPushCurrent(bad[CONTEXT]));
    GIVES(INVALID_CONTEXT, cuCtxGetApiVersion(bad[CONTEXT], &(unsigned){0}));
    GIVES(INVALID_CONTEXT, cuCtxEnablePeerAccess(bad[CONTEXT], 0));
    GIVES(INVALID_CONTEXT, cuMemcpyPeerAsync(word, gpu.context, word, bad[CONTEXT], 1, NULL));
    GIVES(INVALID_CONTEXT, cuCtxDestroy(bad[CONTEXT]));
    GIVES(INVALID_CONTEXT, cuCtxFromGreenCtx(&(CUcontext){0}, bad[GREEN]));
    GIVES(INVALID_CONTEXT,
          cuGreenCtxStreamCreate(&(CUstream){0}, bad[GREEN], CU_STREAM_NON_BLOCKING, 0));
    GIVES(INVALID_CONTEXT, cuGreenCtxDestroy(bad[GREEN]));
    GIVES(INVALID_HANDLE, cuStreamSynchronize(bad[STREAM]));
    GIVES(INVALID_HANDLE, cuStreamGetPriority(bad[STREAM], &(int){0}));
    GIVES(INVALID_HANDLE, cuStreamIsCapturing(bad[STREAM], &(CUstreamCaptureStatus){0}));
    GIVES(INVALID_HANDLE, cuEventRecord(good.of[EVENT], bad[STREAM]));
    GIVES(INVALID_HANDLE, cuMemsetD8Async(word, 0, 1, bad[STREAM]));
    GIVES(INVALID_HANDLE, cuMemcpyHtoDAsync(word, "", 1, bad[STREAM]));
    GIVES(INVALID_HANDLE, cuLaunchHostFunc(bad[STREAM], do_nothing, NULL));
    GIVES(INVALID_HANDLE,
          cuLaunchKernel(good.of[FUNCTION], 1, 1, 1, 1, 1, 1, 0, bad[STREAM], NULL, NULL));
    GIVES(INVALID_HANDLE, cuGraphLaunch(good.of[EXECUTABLE], bad[STREAM]));
    GIVES(INVALID_HANDLE, cuStreamDestroy(bad[STREAM]));
    GIVES(INVALID_HANDLE, cuEventRecord(bad[EVENT], good.of[STREAM]));
    GIVES(INVALID_HANDLE, cuStreamWaitEvent(NULL, bad[EVENT], 0));
    GIVES(INVALID_HANDLE, cuEventQuery(bad[EVENT]));
    GIVES(INVALID_HANDLE, cuEventDestroy(bad[EVENT]));
    gpu_free(word);
}

static void try_code(void *const *bad)
{
    GIVES(INVALID_HANDLE, cuModuleGetFunction(&(CUfunction){0}, bad[MODULE], "idle"));
    GIVES(INVALID_HANDLE, cuModuleUnload(bad[MODULE]));
    GIVES(INVALID_HANDLE, cuFuncGetAttribute(&(int){0}, CU_FUNC_ATTRIBUTE_NUM_REGS, bad[FUNCTION]));
    GIVES(INVALID_HANDLE, cuLaunchKernel(bad[FUNCTION], 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    GIVES(INVALID_HANDLE, cuLibraryGetKernel(&(CUkernel){0}, bad[LIBRARY], "idle"));
    GIVES(INVALID_HANDLE, cuLibraryUnload(bad[LIBRARY]));
    GIVES(INVALID_HANDLE, cuKernelGetFunction(&(CUfunction){0}, bad[KERNEL]));
    GIVES(INVALID_HANDLE, cuLaunchKernel(bad[KERNEL], 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    GIVES(INVALID_HANDLE, cuLinkComplete(bad[LINK], &(void *){0}, NULL));
    GIVES(INVALID_HANDLE, cuLinkDestroy(bad[LINK]));
    GIVES(INVALID_VALUE, cuLogsUnregisterCallback(bad[LOG_CALLBACK]));
    GIVES(INVALID_VALUE, cuDeviceUnregisterAsyncNotification(gpu.device, bad[NOTIFICATION]));
}

static void try_memory(void *const *bad)
{
    CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_ARRAY, .res.array = {bad[ARRAY]}};
    GIVES(INVALID_HANDLE, cuArray3DGetDescriptor(&(CUDA_ARRAY3D_DESCRIPTOR){0}, bad[ARRAY]));
    GIVES(INVALID_HANDLE, cuMemcpyHtoAAsync(bad[ARRAY], 0, "abc", 4, NULL));
    GIVES(INVALID_HANDLE, cuSurfObjectCreate(&(CUsurfObject){0}, &resource));
    GIVES(INVALID_HANDLE, cuArrayDestroy(bad[ARRAY]));
    GIVES(INVALID_HANDLE, cuMipmappedArrayGetLevel(&(CUarray){0}, bad[MIPMAP], 0));
    GIVES(INVALID_HANDLE, cuMipmappedArrayDestroy(bad[MIPMAP]));
    GIVES(INVALID_VALUE, cuTexObjectGetResourceDesc(&resource, (uintptr_t)bad[TEXTURE]));
    GIVES(INVALID_VALUE, cuTexObjectDestroy((uintptr_t)bad[TEXTURE]));
    GIVES(INVALID_VALUE, cuSurfObjectDestroy((uintptr_t)bad[SURFACE]));
    GIVES(INVALID_VALUE, cuTexRefSetFlags(bad[TEXTURE_REFERENCE], 0));
    GIVES(INVALID_VALUE, cuSurfRefSetArray(bad[SURFACE_REFERENCE], good.of[ARRAY], 0));
    GIVES(INVALID_VALUE, cuMemAllocFromPoolAsync(&(CUdeviceptr){0}, 4, bad[POOL], NULL));
    GIVES(INVALID_VALUE, cuMemPoolDestroy(bad[POOL]));
    GIVES(INVALID_VALUE, cuMemGetAllocationPropertiesFromHandle(&(CUmemAllocationProp){0},
                                                                (uintptr_t)bad[PHYSICAL]));
    GIVES(INVALID_VALUE, cuMemRelease((uintptr_t)bad[PHYSICAL]));
}

static void try_graphs(void *const *bad)
{
    CUgraphNode node = bad[NODE];
    GIVES(INVALID_VALUE, cuGraphAddEmptyNode(&(CUgraphNode){0}, bad[GRAPH], NULL, 0));
    GIVES(INVALID_VALUE, cuGraphInstantiateWithFlags(&(CUgraphExec){0}, bad[GRAPH], 0));
    GIVES(INVALID_VALUE, cuGraphDestroy(bad[GRAPH]));
    GIVES(INVALID_VALUE, cuGraphAddEmptyNode(&(CUgraphNode){0}, good.of[GRAPH], &node, 1));
    GIVES(INVALID_VALUE, cuGraphNodeGetType(node, &(CUgraphNodeType){0}));
    GIVES(INVALID_VALUE, cuGraphDestroyNode(node));
    GIVES(INVALID_VALUE, cuGraphLaunch(bad[EXECUTABLE], NULL));
    GIVES(INVALID_VALUE, cuGraphExecDestroy(bad[EXECUTABLE]));
    GIVES(INVALID_VALUE, cuGraphRetainUserObject(good.of[GRAPH], bad[USER_OBJECT], 1, 0));
    GIVES(INVALID_VALUE, cuUserObjectRelease(bad[USER_OBJECT], 1));
}

static void try_set(const char *what, struct set bad)
{
    what_is_wrong = what;
    try_contexts_and_streams(bad.of);
    try_code(bad.of);
    try_memory(bad.of);
    try_graphs(bad.of);
}

/* Destroying the good handles shows that no wrong call hit one of them. */
static void finish(void)
{
    check_that_all_is_well();
    destroy_set(good);
}

static void stale(void)
{
    good = make_set();
    struct set gone = make_set();
    destroy_set(gone);
    try_set("destroyed", gone);
    struct set successors = make_set();
    /* These two are the driver's own numbers, which it may give out again. */
    gone.of[TEXTURE] = gone.of[SURFACE] = &gone;
    try_set("replaced", gone);
    destroy_set(successors);
    finish();
}

static void of_another_kind(void)
{
    good = make_set();
    for (int step = 1; step < KINDS; step++) {
        struct set mixed;
        for (int kind = 0; kind < KINDS; kind++) {
            int other = (kind + step) % KINDS;
            bool is_alike =
                (kind == FUNCTION || kind == KERNEL) && (other == FUNCTION || other == KERNEL);
            mixed.of[kind] = is_alike ? &mixed : good.of[other];
        }
        try_set("of another kind", mixed);
    }
    finish();
}

static void made_up(void)
{
    good = make_set();
    const uintptr_t masks[] = {1UL << 20, 1UL << 40, 1UL << 63, ~0UL};
    const uintptr_t numbers[] = {3, 0x1000, (uintptr_t)&good, ~0UL};
    for (size_t i = 0; i < COUNT_OF(masks); i++) {
        struct set near, far;
        for (int kind = 0; kind < KINDS; kind++) {
            near.of[kind] = (void *)((uintptr_t)good.of[kind] ^ masks[i]);
            far.of[kind] = (void *)numbers[i];
        }
        try_set("nearly right", near);
        try_set("made up", far);
    }
    finish();
}

/* Each process counts its handles from the start, so only later ones mean nothing to the other. */
static void make_many(void)
{
    struct set sets[6];
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        sets[i] = make_set();
    TELL(sets[COUNT_OF(sets) - 1]);
    await_turn();
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        destroy_set(sets[i]);
}

static void of_another_process(void)
{
    struct set theirs;
    good = make_set();
    START_PEER(make_many);
    HEAR(theirs);
    try_set("another process's", theirs);
    give_turn();
    finish_peer();
    finish();
}

int main(int argc, char **argv)
{
    static const struct test_case PARTS[] = {CASE(make_many)};
    static const struct test_case CASES[] = {
        CASE(of_another_process),
        CASE(stale),
        CASE(of_another_kind),
        CASE(made_up),
    };
    play_if_peer(PARTS, COUNT_OF(PARTS), argc, argv);
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
