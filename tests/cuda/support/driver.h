/* gpu.h on the driver API. Kernels and variables are found by name in the embedded fatbin. */
#ifndef VGPU_TESTS_CUDA_DRIVER_H
#define VGPU_TESTS_CUDA_DRIVER_H

#include <cuda.h>

__asm__(".pushsection .rodata\n.balign 16\n"
        "kernel_image: .incbin \"" KERNEL_IMAGE "\"\n.popsection");
extern const char kernel_image[];

static struct {
    CUdevice device;
    CUcontext context;
    CUmodule module;
} gpu;

#define ADDRESSES_1(a) &(a)
#define ADDRESSES_2(a, ...) &(a), ADDRESSES_1(__VA_ARGS__)
#define ADDRESSES_3(a, ...) &(a), ADDRESSES_2(__VA_ARGS__)
#define ADDRESSES_4(a, ...) &(a), ADDRESSES_3(__VA_ARGS__)
#define ADDRESSES_5(a, ...) &(a), ADDRESSES_4(__VA_ARGS__)
#define ADDRESSES_6(a, ...) &(a), ADDRESSES_5(__VA_ARGS__)
#define ADDRESSES_7(a, ...) &(a), ADDRESSES_6(__VA_ARGS__)
#define ADDRESSES_FOR(a, b, c, d, e, f, g, count, ...) ADDRESSES_##count
#define ADDRESSES(...) ADDRESSES_FOR(__VA_ARGS__, 7, 6, 5, 4, 3, 2, 1, 0)(__VA_ARGS__)

/* Each argument is a variable of exactly its parameter's type. */
#define LAUNCH(kernel, shape, ...) gpu_launch(#kernel, shape, (void *[]){ADDRESSES(__VA_ARGS__)})

#define UPLOAD_VARIABLE(name, from, size) gpu_upload(gpu_variable(#name, size), from, size)
#define DOWNLOAD_VARIABLE(to, name, size) gpu_download(to, gpu_variable(#name, size), size)

#define gpu_free(memory) CHECK(cuMemFree((CUdeviceptr)(memory)))
#define gpu_free_pinned(memory) CHECK(cuMemFreeHost(memory))
#define gpu_fill(memory, byte, size) CHECK(cuMemsetD8((CUdeviceptr)(memory), byte, size))
#define gpu_upload(to, from, size) CHECK(cuMemcpyHtoD((CUdeviceptr)(to), from, size))
#define gpu_download(to, from, size) CHECK(cuMemcpyDtoH(to, (CUdeviceptr)(from), size))
#define gpu_upload_async(to, from, size, stream)                                                   \
    CHECK(cuMemcpyHtoDAsync((CUdeviceptr)(to), from, size, stream))
#define gpu_download_async(to, from, size, stream)                                                 \
    CHECK(cuMemcpyDtoHAsync(to, (CUdeviceptr)(from), size, stream))
#define gpu_synchronize() CHECK(cuCtxSynchronize())

#define gpu_stream_create(stream) CHECK(cuStreamCreate(stream, CU_STREAM_NON_BLOCKING))
#define gpu_stream_wait(stream, event) CHECK(cuStreamWaitEvent(stream, event, 0))
#define gpu_stream_synchronize(stream) CHECK(cuStreamSynchronize(stream))
#define gpu_stream_destroy(stream) CHECK(cuStreamDestroy(stream))

#define gpu_event_create(event) CHECK(cuEventCreate(event, CU_EVENT_DEFAULT))
#define gpu_event_record(event, stream) CHECK(cuEventRecord(event, stream))
#define gpu_event_synchronize(event) CHECK(cuEventSynchronize(event))
#define gpu_event_elapsed(time, start, end) CHECK(cuEventElapsedTime(time, start, end))
#define gpu_event_destroy(event) CHECK(cuEventDestroy(event))

#define gpu_enter_thread() CHECK(cuCtxSetCurrent(gpu.context))

static inline void gpu_start(void)
{
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&gpu.device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&gpu.context, gpu.device));
    gpu_enter_thread();
    CHECK(cuModuleLoadData(&gpu.module, kernel_image));
}

static inline void gpu_stop(void)
{
    CHECK(cuModuleUnload(gpu.module));
    CHECK(cuDevicePrimaryCtxRelease(gpu.device));
}

static inline void *gpu_allocate(size_t size)
{
    CUdeviceptr memory;
    CHECK(cuMemAlloc(&memory, size));
    return (void *)memory;
}

static inline void *gpu_allocate_pinned(size_t size)
{
    void *memory;
    CHECK(cuMemAllocHost(&memory, size));
    return memory;
}

static inline void *gpu_variable(const char *name, size_t expected)
{
    CUdeviceptr memory;
    size_t size;
    CHECK(cuModuleGetGlobal(&memory, &size, gpu.module, name));
    EXPECT(size == expected, "%s has %zu bytes, not %zu", name, size, expected);
    return (void *)memory;
}

static inline void gpu_launch(const char *name, struct shape shape, void **arguments)
{
    CUfunction kernel;
    CHECK(cuModuleGetFunction(&kernel, gpu.module, name));
    CHECK(cuLaunchKernel(kernel, shape.grid_x, shape.grid_y, 1, shape.block_x, shape.block_y, 1,
                         shape.shared_bytes, shape.stream, arguments, NULL));
}

static inline bool gpu_stream_done(gpu_stream stream)
{
    CUresult state = cuStreamQuery(stream);
    EXPECT(state == CUDA_SUCCESS || state == CUDA_ERROR_NOT_READY, "the query returned %d", state);
    return state == CUDA_SUCCESS;
}

#endif
