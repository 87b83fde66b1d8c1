/* Of each call that a worker makes beside a program's work: does it wait for another stream's
 * kernel or host function, and does it spoil another thread's capture? */
#include <pthread.h>

#include "tests/gpu_check/driver_questions/question.h"

/* What a call's preparation leaves for it. */
static struct {
    CUstream stream;
    CUevent event;
    CUdeviceptr memory;
    void *host;
    CUfunction function;
    CUmodule module;
    CUarray array;
    unsigned long long object;
    CUtexref reference;
    unsigned local_bytes;
} it;

static void with_memory(void)
{
    it.memory = device_memory(4 * MIB);
    it.host = ordinary(4 * MIB);
}

static void with_warm_kernel(void)
{
    with_memory();
    it.function = put;
    it.event = new_event();
    NEED(launch(put, it.stream, (void *)it.memory, 1));
    NEED(cuEventRecord(it.event, it.stream));
    NEED(cuStreamSynchronize(it.stream));
}

/* More each time. The index is an argument, so the array can't become registers. */
static void with_large_stack(void)
{
    char text[512];
    it.local_bytes += 4096;
    snprintf(text, sizeof text,
             PREAMBLE ".visible .entry k(.param .u64 word, .param .u32 at) {\n"
                      ".local .align 4 .b8 stack[%u]; .reg .u64 a, s, i; .reg .u32 v;\n"
                      "ld.param.u64 a, [word]; ld.param.u32 v, [at]; mov.u64 s, stack;\n"
                      "mul.wide.u32 i, v, 4; add.u64 i, i, s; st.local.u32 [i], v;\n"
                      "ld.local.u32 v, [s + 4]; st.u32 [a], v; ret; }\n",
             it.local_bytes);
    with_memory();
    it.function = compile(text);
}

static void with_library_kernel(void)
{
    CUlibrary library;
    with_memory();
    NEED(cuLibraryLoadData(&library, PUT, NULL, NULL, 0, NULL, NULL, 0));
    NEED(cuLibraryGetKernel((CUkernel *)&it.function, library, "k"));
}

static void with_module(void)
{
    NEED(cuFuncGetModule(&it.module, compile(PUT)));
}

static void with_managed(void)
{
    NEED(cuMemAllocManaged(&it.memory, 4 * MIB, CU_MEM_ATTACH_GLOBAL));
}

static void with_pinned(void)
{
    it.host = pinned(4 * MIB);
}

static void with_registered(void)
{
    it.host = ordinary(4 * MIB);
    NEED(cuMemHostRegister(it.host, 4 * MIB, CU_MEMHOSTREGISTER_DEVICEMAP));
}

static void with_pooled(void)
{
    NEED(cuMemAllocAsync(&it.memory, 4 * MIB, it.stream));
    NEED(cuStreamSynchronize(it.stream));
}

static void with_mapping(void)
{
    it.memory = map_physical(new_physical(4 * MIB, 0), 4 * MIB);
}

static void with_array(void)
{
    it.array = new_array(CUDA_ARRAY3D_SURFACE_LDST);
}

static void with_texture(void)
{
    CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_ARRAY, .res.array = {new_array(0)}};
    NEED(cuTexObjectCreate(&it.object, &resource, &(CUDA_TEXTURE_DESC){.flags = 0}, NULL));
}

static void with_surface(void)
{
    with_array();
    CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_ARRAY, .res.array = {it.array}};
    NEED(cuSurfObjectCreate(&it.object, &resource));
}

static void with_bound_reference(void)
{
    static const char TEXT[] =
        PREAMBLE ".global .texref t;\n.visible .entry k(.param .u64 word, .param .u32 x) {\n"
                 ".reg .u64 a; .reg .u32 r<4>; ld.param.u64 a, [word]; ld.param.u32 r0, [x];\n"
                 "tex.2d.v4.u32.s32 {r0, r1, r2, r3}, [t, {r0, r0}]; st.u32 [a], r0; ret; }\n";
    with_array();
    NEED(cuFuncGetModule(&it.module, compile(TEXT)));
    NEED(cuModuleGetTexRef(&it.reference, it.module, "t"));
    NEED(cuTexRefSetArray(it.reference, new_array(0), CU_TRSA_OVERRIDE_FORMAT));
}

static CUresult do_map(void)
{
    with_mapping();
    return CUDA_SUCCESS;
}

static CUresult do_module_load(void)
{
    CUresult result = cuModuleLoadData(&it.module, PUT);
    return result ? result : cuModuleGetFunction(&it.function, it.module, "k");
}

#define ACT(name, call)                                                                            \
    static CUresult do_##name(void)                                                                \
    {                                                                                              \
        return call;                                                                               \
    }
ACT(launch, launch(it.function, it.stream, (void *)it.memory, 1))
ACT(stack_limit, cuCtxSetLimit(CU_LIMIT_STACK_SIZE, it.local_bytes += 4096))
ACT(module_unload, cuModuleUnload(it.module))
ACT(library_load, cuLibraryLoadData(&(CUlibrary){0}, PUT, NULL, NULL, 0, NULL, NULL, 0))
ACT(alloc, cuMemAlloc(&it.memory, 4 * MIB))
ACT(free, cuMemFree(it.memory))
ACT(managed, cuMemAllocManaged(&it.memory, 4 * MIB, CU_MEM_ATTACH_GLOBAL))
ACT(host_alloc, cuMemHostAlloc(&it.host, 4 * MIB, 0))
ACT(host_free, cuMemFreeHost(it.host))
ACT(register, cuMemHostRegister(it.host, 4 * MIB, CU_MEMHOSTREGISTER_DEVICEMAP))
ACT(unregister, cuMemHostUnregister(it.host))
ACT(pool_alloc, cuMemAllocAsync(&it.memory, 64 * MIB, it.stream))
ACT(unmap, cuMemUnmap(it.memory, 4 * MIB))
ACT(array_destroy, cuArrayDestroy(it.array))
ACT(texture_destroy, cuTexObjectDestroy(it.object))
ACT(surface_destroy, cuSurfObjectDestroy(it.object))
ACT(rebind, cuTexRefSetArray(it.reference, it.array, CU_TRSA_OVERRIDE_FORMAT))
ACT(ipc, cuIpcGetMemHandle(&(CUipcMemHandle){{0}}, it.memory))
ACT(info, cuMemGetInfo(&(size_t){0}, &(size_t){0}))
ACT(set, cuMemsetD8Async(it.memory, 0, 4 * MIB, it.stream))
ACT(upload, cuMemcpyHtoDAsync(it.memory, it.host, 64, it.stream))
ACT(stream_create, cuStreamCreate(&(CUstream){0}, CU_STREAM_NON_BLOCKING))
ACT(stream_query, cuStreamQuery(it.stream))
ACT(stream_synchronize, cuStreamSynchronize(it.stream))
ACT(event_query, cuEventQuery(it.event))
ACT(event_synchronize, cuEventSynchronize(it.event))

static const struct call {
    const char *name;
    void (*prepare)(void);
    CUresult (*act)(void);
    bool is_shared_by_contexts;
} CALLS[] = {
    {"launch", with_warm_kernel, do_launch, false},
    {"launch_that_grows_local_memory", with_large_stack, do_launch, false},
    {"first_launch_from_a_library", with_library_kernel, do_launch, false},
    {"cuCtxSetLimit_of_the_stack", with_memory, do_stack_limit, false},
    {"cuModuleLoadData", with_memory, do_module_load, false},
    {"cuModuleUnload", with_module, do_module_unload, false},
    {"cuLibraryLoadData", with_memory, do_library_load, false},
    {"cuMemAlloc", with_memory, do_alloc, false},
    {"cuMemFree", with_memory, do_free, true},
    {"cuMemAllocManaged", with_memory, do_managed, false},
    {"cuMemFree_of_managed_memory", with_managed, do_free, true},
    {"cuMemHostAlloc", with_memory, do_host_alloc, false},
    {"cuMemFreeHost", with_pinned, do_host_free, true},
    {"cuMemHostRegister", with_memory, do_register, false},
    {"cuMemHostUnregister", with_registered, do_unregister, true},
    {"cuMemAllocAsync", with_memory, do_pool_alloc, false},
    {"cuMemFree_of_pool_memory", with_pooled, do_free, false},
    {"cuMemCreate_and_cuMemMap", with_memory, do_map, false},
    {"cuMemUnmap", with_mapping, do_unmap, true},
    {"cuArrayDestroy", with_array, do_array_destroy, false},
    {"cuTexObjectDestroy", with_texture, do_texture_destroy, false},
    {"cuSurfObjectDestroy", with_surface, do_surface_destroy, false},
    {"cuTexRefSetArray", with_bound_reference, do_rebind, false},
    {"cuIpcGetMemHandle", with_memory, do_ipc, false},
    {"cuMemGetInfo", with_memory, do_info, false},
    {"cuMemsetD8Async", with_memory, do_set, false},
    {"small_pageable_upload", with_memory, do_upload, false},
    {"cuStreamCreate", with_memory, do_stream_create, false},
    {"cuStreamQuery", with_warm_kernel, do_stream_query, false},
    {"cuStreamSynchronize", with_warm_kernel, do_stream_synchronize, false},
    {"cuEventQuery", with_warm_kernel, do_event_query, false},
    {"cuEventSynchronize", with_warm_kernel, do_event_synchronize, false},
};

static void ask_waits(const struct call *call, enum hold kind, bool is_elsewhere)
{
    it.stream = new_stream();
    call->prepare();
    if (is_elsewhere)
        new_context();
    hold(new_stream(), kind);
    NEED(cuCtxSetCurrent(context));
    say_if_waited(call->act());
}

static void ask_kernel(const void *call)
{
    ask_waits(call, BY_KERNEL, false);
}

static void ask_host_function(const void *call)
{
    ask_waits(call, BY_HOST_FUNCTION, false);
}

static void ask_other_context(const void *call)
{
    ask_waits(call, BY_KERNEL, true);
}

struct bystander {
    const struct call *call;
    CUstreamCaptureMode mode;
    CUresult result;
};

static void *stand_by(void *argument)
{
    struct bystander *self = argument;
    NEED(cuCtxSetCurrent(context));
    NEED(cuThreadExchangeStreamCaptureMode(&self->mode));
    self->result = self->call->act();
    return NULL;
}

static void ask_capture(const void *detail)
{
    const struct call *call = detail;
    CUstream captured = new_stream();
    uint32_t *word = pinned(4);
    it.stream = new_stream();
    NEED(launch(put, captured, word, 0));
    NEED(cuStreamSynchronize(captured));
    for (int is_relaxed = 0; is_relaxed < 2; is_relaxed++) {
        struct bystander other = {call, .mode = is_relaxed ? CU_STREAM_CAPTURE_MODE_RELAXED
                                                           : CU_STREAM_CAPTURE_MODE_GLOBAL};
        pthread_t thread;
        call->prepare();
        NEED(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
        NEED(launch(put, captured, word, 1));
        if (pthread_create(&thread, NULL, stand_by, &other) || pthread_join(thread, NULL))
            need(CUDA_ERROR_OPERATING_SYSTEM, "pthread_create");
        bool is_spoilt = cuStreamEndCapture(captured, &(CUgraph){0}) != CUDA_SUCCESS;
        say("%s: %s, %s", is_relaxed ? "relaxed" : "default", name_of(other.result),
            is_spoilt ? "spoils it" : "harmless");
    }
}

__attribute__((constructor)) static void add_calls(void)
{
    static const struct question KINDS[] = {
        {"waits_for_kernel", NULL, "Does it wait for another stream's running kernel?",
         .ask = ask_kernel},
        {"waits_for_host_function", NULL, "Does it wait for another stream's host function?",
         .ask = ask_host_function},
        {"waits_for_other_context", NULL, "Does it wait for another context's running kernel?",
         .ask = ask_other_context},
        {"spoils_capture", NULL,
         "Does it spoil another thread's global capture, from a thread in each mode?",
         .ask = ask_capture},
    };
    for (size_t k = 0; k < COUNT_OF(KINDS); k++) {
        for (const struct call *call = CALLS; call < CALLS + COUNT_OF(CALLS); call++) {
            struct question question = KINDS[k];
            question.name = call->name;
            question.detail = call;
            if (question.ask != ask_other_context || call->is_shared_by_contexts)
                add_question(question);
        }
    }
}
