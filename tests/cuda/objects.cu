/* Contexts, modules and libraries: what their calls answer, and what dies with them. */
#ifdef __CUDACC__
__device__ unsigned seed = 17;

extern "C" __global__ void read_seed(unsigned *out)
{
    *out = seed;
}

extern "C" __global__ void other(char, long long)
{
}
#else
#include <unistd.h>

#include "tests/cuda/support/cases.h"

#define PTX_NAMED(name, parameters, value)                                                         \
    "// A comment may come first.\n.version 8.0\n.target sm_75\n.address_size 64\n"                \
    ".visible .entry " name "(" parameters ") {\n.reg .u64 p;\nld.param.u64 p, [out];\n"           \
    "st.u32 [p], " value ";\nret;\n}\n"
#define PTX_THAT_STORES(parameters, value) PTX_NAMED("store", parameters, value)

static void local_answers_make_the_drivers_checks(void)
{
    int value, count;
    char name[4];
    CUdevice device;
    CHECK(cuDeviceGetCount(&count));
    FAILS(cuDeviceGet(&device, count), CUDA_ERROR_INVALID_DEVICE);
    FAILS(cuDeviceGet(&device, -1), CUDA_ERROR_INVALID_DEVICE);
    FAILS(cuDeviceGet(NULL, 0), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_WARP_SIZE, count),
          CUDA_ERROR_INVALID_DEVICE);
    FAILS(cuDeviceGetAttribute(&value, (CUdevice_attribute)0, 0), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuDeviceGetAttribute(&value, (CUdevice_attribute)9999, 0), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuDevicePrimaryCtxGetState(count, &(unsigned){0}, &value), CUDA_ERROR_INVALID_DEVICE);
    FAILS(cuEventCreate(&(CUevent){0}, CU_EVENT_INTERPROCESS), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuStreamCreate(&(CUstream){0}, 0x80), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuDeviceGetName(name, sizeof name, 0));
    SAME(strlen(name), 3);
}

static void null_outputs_stay_null(void)
{
    int least, greatest, alone = 99;
    CHECK(cuCtxGetStreamPriorityRange(&least, &greatest));
    CHECK(cuCtxGetStreamPriorityRange(NULL, NULL));
    CHECK(cuCtxGetStreamPriorityRange(NULL, &alone));
    SAME(alone, greatest);
    FAILS(cuCtxGetLimit(NULL, CU_LIMIT_STACK_SIZE), CUDA_ERROR_INVALID_VALUE);

    CUstream stream;
    CHECK(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, greatest - 10));
    CHECK(cuStreamGetPriority(stream, &alone));
    SAME(alone, greatest);
}

static void *with_no_context(void *unused)
{
    CUcontext current = gpu.context;
    CHECK(cuCtxGetCurrent(&current));
    SAME(current, NULL);
    FAILS(cuCtxGetDevice(&(CUdevice){0}), CUDA_ERROR_INVALID_CONTEXT);
    FAILS(cuCtxPopCurrent(NULL), CUDA_ERROR_INVALID_CONTEXT);
    FAILS(cuMemAlloc(&(CUdeviceptr){0}, 4), CUDA_ERROR_INVALID_CONTEXT);
    FAILS(cuStreamCreate(&(CUstream){0}, 0), CUDA_ERROR_INVALID_CONTEXT);
    FAILS(cuStreamIsCapturing(NULL, &(CUstreamCaptureStatus){0}), CUDA_ERROR_INVALID_CONTEXT);
    FAILS(cuCtxGetStreamPriorityRange(NULL, NULL), CUDA_ERROR_INVALID_CONTEXT);
    gpu_enter_thread();
    gpu_free(gpu_allocate(4));
    return unused;
}

static void each_thread_has_its_own_stack(void)
{
    CUcontext made, current;
    CHECK(cuCtxCreate(&made, NULL, 0, gpu.device));
    on_another_thread(with_no_context, NULL);
    on_another_thread(with_no_context, NULL);
    CHECK(cuCtxPushCurrent(gpu.context));
    CHECK(cuCtxPopCurrent(&current));
    SAME(current, gpu.context);
    CHECK(cuCtxGetCurrent(&current));
    SAME(current, made);
    CHECK(cuCtxDestroy(made));
    CHECK(cuCtxGetCurrent(&current));
    SAME(current, gpu.context);
}

static void *destroy_context(void *context)
{
    CHECK(cuCtxDestroy(context));
    return NULL;
}

static void a_context_takes_its_memory_with_it(void)
{
    CUcontext made, owner;
    CHECK(cuCtxCreate(&made, NULL, 0, gpu.device));
    CUdeviceptr memory = (CUdeviceptr)gpu_allocate(100),
                pinned = (CUdeviceptr)gpu_allocate_pinned(100);
    CHECK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, memory + 99));
    SAME(owner, made);
    on_another_thread(destroy_context, made);
    FAILS(cuMemAlloc(&(CUdeviceptr){0}, 4), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    CHECK(cuCtxPopCurrent(NULL));
    FAILS(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, memory),
          CUDA_ERROR_INVALID_VALUE);
    FAILS(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, pinned),
          CUDA_ERROR_INVALID_VALUE);
}

static unsigned run_store(CUmodule module, void **arguments, unsigned *out)
{
    CUfunction kernel;
    CHECK(cuModuleGetFunction(&kernel, module, "store"));
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
    return word_at(out);
}

static void a_reloaded_module_has_its_own_layout(void)
{
    unsigned *out = zeroed_words(1), padding = 0;
    CUmodule module;
    for (int round = 0; round < 3; round++) {
        CHECK(cuModuleLoadData(&module, PTX_THAT_STORES(".param .u64 out", "1")));
        SAME(run_store(module, (void *[]){&out}, out), 1);
        CHECK(cuModuleUnload(module));
        CHECK(cuModuleLoadData(&module, PTX_THAT_STORES(".param .u32 pad, .param .u64 out", "2")));
        SAME(run_store(module, (void *[]){&padding, &out}, out), 2);
        CHECK(cuModuleUnload(module));
    }
}

static void modules_come_from_the_programs_files(void)
{
    static const char TEXT[] = PTX_THAT_STORES(".param .u64 out", "3");
    char path[64];
    FILE *file = tmpfile();
    EXPECT(file, "there is no temporary file");
    /* This names another file in any other process. */
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    CUmodule module;
    FAILS(cuModuleLoad(&module, path), CUDA_ERROR_INVALID_IMAGE);
    SAME(write(fileno(file), TEXT, sizeof TEXT - 1), sizeof TEXT - 1);
    CHECK(cuModuleLoad(&module, path));
    unsigned *out = zeroed_words(1);
    SAME(run_store(module, (void *[]){&out}, out), 3);
    fclose(file);
    FAILS(cuModuleLoad(&module, "/no/such/file.ptx"), CUDA_ERROR_FILE_NOT_FOUND);
    FAILS(cuModuleLoadData(&module, "\x01\x02 not an image"), CUDA_ERROR_INVALID_IMAGE);
}

static void the_jit_fills_its_log(void)
{
    char log[512] = "", guarded[9] = "........";
    CUjit_option keys[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    const char *bad = PTX_THAT_STORES(".param .u64 out", "%nonesuch");
    CUmodule module;
    void *values[] = {log, (void *)sizeof log};
    FAILS(cuModuleLoadDataEx(&module, bad, 2, keys, values), CUDA_ERROR_INVALID_PTX);
    EXPECT(strstr(log, "nonesuch"), "the log is: %s", log);
    SAME(values[0], log);
    EXPECT((size_t)values[1] - strlen(log) <= 1, "its size is given as %zu", (size_t)values[1]);

    void *small[] = {guarded, (void *)4};
    FAILS(cuModuleLoadDataEx(&module, bad, 2, keys, small), CUDA_ERROR_INVALID_PTX);
    EXPECT(strcmp(guarded + 4, "....") == 0, "the log overran its buffer");

    unsigned *out = zeroed_words(1);
    values[1] = (void *)sizeof log;
    CHECK(cuModuleLoadDataEx(&module, PTX_THAT_STORES(".param .u64 out", "4"), 2, keys, values));
    EXPECT((size_t)values[1] <= 1, "the log is: %s", log);
    SAME(run_store(module, (void *[]){&out}, out), 4);
}

static void the_linker_joins_memory_and_files(void)
{
    static char caller[] =
        ".version 8.0\n.target sm_75\n.address_size 64\n"
        ".extern .func (.param .u32 r) answer();\n"
        ".visible .entry store(.param .u64 out) {\n.reg .u64 %p;\n.reg .u32 %v;\n"
        "{\n.param .u32 r;\ncall.uni (r), answer, ();\nld.param.u32 %v, [r];\n}\n"
        "ld.param.u64 %p, [out];\nst.u32 [%p], %v;\nret;\n}\n";
    static const char CALLEE[] =
        ".version 8.0\n.target sm_75\n.address_size 64\n"
        ".visible .func (.param .u32 r) answer() {\nst.param.u32 [r], 42;\nret;\n}\n";
    char log[512] = "", path[64];
    CUjit_option keys[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)sizeof log}, *image;
    CUlinkState link;
    CHECK(cuLinkCreate(2, keys, values, &link));
    CHECK(cuLinkAddData(link, CU_JIT_INPUT_PTX, caller, sizeof caller, "caller", 0, NULL, NULL));
    EXPECT(cuLinkComplete(link, &image, NULL) != CUDA_SUCCESS && strstr(log, "answer"),
           "the log is: %s", log);
    CHECK(cuLinkDestroy(link));

    FILE *file = tmpfile();
    EXPECT(file && fputs(CALLEE, file) >= 0 && fflush(file) == 0, "there is no temporary file");
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    CUmodule module;
    CHECK(cuLinkCreate(0, NULL, NULL, &link));
    CHECK(cuLinkAddData(link, CU_JIT_INPUT_PTX, caller, sizeof caller, "caller", 0, NULL, NULL));
    CHECK(cuLinkAddFile(link, CU_JIT_INPUT_PTX, path, 0, NULL, NULL));
    CHECK(cuLinkComplete(link, &image, NULL));
    CHECK(cuModuleLoadData(&module, image));
    CHECK(cuLinkDestroy(link));
    fclose(file);
    unsigned *out = zeroed_words(1);
    SAME(run_store(module, (void *[]){&out}, out), 42);
}

static void one_allocation_can_be_mapped_twice(void)
{
    CUmemAllocationProp prop = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device}};
    CUmemAccessDesc access = {prop.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle, again;
    CUdeviceptr base;
    size_t size;
    CHECK(cuMemGetAllocationGranularity(&size, &prop, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    CHECK(cuMemAddressReserve(&base, 2 * size, 0, 0, 0));
    CHECK(cuMemCreate(&handle, size, &prop, 0));
    CHECK(cuMemMap(base, size, 0, handle, 0));
    CHECK(cuMemMap(base + size, size, 0, handle, 0));
    CHECK(cuMemSetAccess(base, 2 * size, &access, 1));
    unsigned long long granted;
    CHECK(cuMemGetAccess(&granted, &prop.location, base + size));
    SAME(granted, access.flags);
    CHECK(cuMemRetainAllocationHandle(&again, (void *)(base + size)));
    SAME(again, handle);
    CHECK(cuMemRelease(again));
    CHECK(cuMemGetAllocationPropertiesFromHandle(&prop, handle));
    SAME(prop.location.id, gpu.device);
    CHECK(cuMemRelease(handle));

    const unsigned across[] = {11, 22};
    gpu_upload(base + size - sizeof *across, across, sizeof across);
    SAME(word_at((unsigned *)base), 22);
    SAME(word_at((unsigned *)(base + 2 * size) - 1), 11);
    CHECK(cuMemUnmap(base, 2 * size));
    CHECK(cuMemAddressFree(base, 2 * size));
    FAILS(cuMemsetD8(base, 0, 1), CUDA_ERROR_INVALID_VALUE);
}

static void a_function_is_one_handle_with_a_lasting_name(void)
{
    CUfunction kernel = kernel_named("other"), all[2];
    const char *name, *second_name;
    CUmodule module;
    size_t offset, size;
    CHECK(cuFuncGetName(&name, kernel));
    CHECK(cuFuncGetName(&second_name, kernel_named("read_seed")));
    CHECK(cuModuleEnumerateFunctions(all, 2, gpu.module));
    EXPECT((all[0] == kernel) != (all[1] == kernel), "it is not listed once");
    CHECK(cuFuncGetModule(&module, kernel));
    SAME(module, gpu.module);
    CHECK(cuFuncGetParamInfo(kernel, 1, &offset, &size));
    SAME(offset * 100 + size, 808);
    FAILS(cuFuncGetParamInfo(kernel, 2, &offset, &size), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuModuleGetFunction(&kernel, gpu.module, "nonesuch"), CUDA_ERROR_NOT_FOUND);
    EXPECT(strcmp(name, "other") == 0, "its name has become %s", name);
}

static unsigned seed_of(CUkernel kernel)
{
    unsigned *out = zeroed_words(1);
    CHECK(cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&out}, NULL));
    return word_at(out);
}

static void a_library_has_its_own_variables_in_each_context(void)
{
    CUlibrary library, parent;
    CUkernel kernel, all[2];
    CUcontext second;
    CUdeviceptr seed;
    const char *name;
    CHECK(cuLibraryLoadData(&library, kernel_image, NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryEnumerateKernels(all, 2, library));
    CHECK(cuLibraryGetKernel(&kernel, library, "read_seed"));
    EXPECT((all[0] == kernel) != (all[1] == kernel), "it is not listed once");
    CHECK(cuKernelGetName(&name, all[all[0] == kernel]));
    EXPECT(strcmp(name, "other") == 0, "the other is %s", name);
    CHECK(cuKernelGetLibrary(&parent, kernel));
    SAME(parent, library);
    FAILS(cuLibraryGetKernel(&all[0], library, "nonesuch"), CUDA_ERROR_NOT_FOUND);

    CHECK(cuLibraryGetGlobal(&seed, NULL, library, "seed"));
    CHECK(cuMemsetD32(seed, 99, 1));
    CHECK(cuCtxCreate(&second, NULL, 0, gpu.device));
    SAME(seed_of(kernel), 17);
    CHECK(cuCtxDestroy(second));
    SAME(seed_of(kernel), 99);
    CHECK(cuLibraryUnload(library));
}

static void a_reset_empties_the_primary_context(void)
{
    CUlibrary library;
    CUkernel kernel;
    CUdeviceptr seed;
    CUcontext again;
    unsigned flags;
    int active;
    CHECK(cuLibraryLoadData(&library, kernel_image, NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryGetKernel(&kernel, library, "read_seed"));
    for (unsigned value = 1; value < 3; value++) {
        CHECK(cuLibraryGetGlobal(&seed, NULL, library, "seed"));
        SAME(seed_of(kernel), 17);
        CHECK(cuMemsetD32(seed, value, 1));
        SAME(seed_of(kernel), value);

        CHECK(cuDevicePrimaryCtxReset(gpu.device));
        CHECK(cuDevicePrimaryCtxGetState(gpu.device, &flags, &active));
        SAME(active, 0);
        CHECK(cuDevicePrimaryCtxRetain(&again, gpu.device));
        SAME(again, gpu.context);
        CHECK(cuDevicePrimaryCtxGetState(gpu.device, &flags, &active));
        SAME(active, 1);
    }
    CHECK(cuModuleLoadData(&gpu.module, kernel_image));
}

static void a_kernel_does_what_its_code_says_whatever_its_name(void)
{
    static char long_name[3000], text[4000];
    const char *names[] = {
        "vectorAdd", "_Z9vectorAddPKfS0_Pfi", "ampere_sgemm_128x64_nn",
        "memset32",  "cuLaunchKernel",        memset(long_name, 'k', sizeof long_name - 1)};
    unsigned *out = zeroed_words(1);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        CUmodule module;
        CUfunction kernel;
        const char *name;
        snprintf(text, sizeof text, PTX_NAMED("%s", ".param .u64 out", "%zu"), names[i], i + 1);
        CHECK(cuModuleLoadData(&module, text));
        CHECK(cuModuleGetFunction(&kernel, module, names[i]));
        CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&out}, NULL));
        SAME(word_at(out), i + 1);
        CHECK(cuFuncGetName(&name, kernel));
        EXPECT(strcmp(name, names[i]) == 0, "its name is %s", name);
        CHECK(cuModuleUnload(module));
    }
}

int main(int argc, char **argv)
{
    FAILS(cuDeviceGetCount(&(int){0}), CUDA_ERROR_NOT_INITIALIZED);
    FAILS(cuCtxGetCurrent(&(CUcontext){0}), CUDA_ERROR_NOT_INITIALIZED);
    FAILS(cuInit(1), CUDA_ERROR_INVALID_VALUE);
    const char *text;
    CHECK(cuDriverGetVersion(&(int){0}));
    CHECK(cuGetErrorString(CUDA_ERROR_OUT_OF_MEMORY, &text));
    EXPECT(strcmp(text, "out of memory") == 0, "the text is %s", text);
    CHECK(cuGetErrorName(CUDA_ERROR_OUT_OF_MEMORY, &text));
    EXPECT(strcmp(text, "CUDA_ERROR_OUT_OF_MEMORY") == 0, "the name is %s", text);
    FAILS(cuGetErrorName((CUresult)12345, &text), CUDA_ERROR_INVALID_VALUE);

    static const struct test_case CASES[] = {
        CASE(local_answers_make_the_drivers_checks),
        CASE(null_outputs_stay_null),
        CASE(each_thread_has_its_own_stack),
        CASE(a_context_takes_its_memory_with_it),
        CASE(a_reloaded_module_has_its_own_layout),
        CASE(modules_come_from_the_programs_files),
        CASE(the_jit_fills_its_log),
        CASE(the_linker_joins_memory_and_files),
        CASE(one_allocation_can_be_mapped_twice),
        CASE(a_function_is_one_handle_with_a_lasting_name),
        CASE(a_library_has_its_own_variables_in_each_context),
        CASE(a_reset_empties_the_primary_context),
        CASE(a_kernel_does_what_its_code_says_whatever_its_name),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
