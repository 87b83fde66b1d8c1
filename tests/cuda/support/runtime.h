/* gpu.h on the runtime API. */
#ifndef VGPU_TESTS_CUDA_RUNTIME_H
#define VGPU_TESTS_CUDA_RUNTIME_H

#define LAUNCH(kernel, shape, ...)                                                                 \
    do {                                                                                           \
        dim3 grid_((shape).grid_x, (shape).grid_y), block_((shape).block_x, (shape).block_y);      \
        kernel<<<grid_, block_, (shape).shared_bytes, (shape).stream>>>(__VA_ARGS__);              \
        CHECK(cudaGetLastError());                                                                 \
    } while (0)

#define UPLOAD_VARIABLE(name, from, size) CHECK(cudaMemcpyToSymbol(name, from, size))
#define DOWNLOAD_VARIABLE(to, name, size) CHECK(cudaMemcpyFromSymbol(to, name, size))

#define gpu_free(memory) CHECK(cudaFree(memory))
#define gpu_free_pinned(memory) CHECK(cudaFreeHost(memory))
#define gpu_fill(memory, byte, size) CHECK(cudaMemset(memory, byte, size))
#define gpu_upload(to, from, size) CHECK(cudaMemcpy(to, from, size, cudaMemcpyHostToDevice))
#define gpu_download(to, from, size) CHECK(cudaMemcpy(to, from, size, cudaMemcpyDeviceToHost))
#define gpu_upload_async(to, from, size, stream)                                                   \
    CHECK(cudaMemcpyAsync(to, from, size, cudaMemcpyHostToDevice, stream))
#define gpu_download_async(to, from, size, stream)                                                 \
    CHECK(cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToHost, stream))
#define gpu_synchronize() CHECK(cudaDeviceSynchronize())

#define gpu_stream_create(stream) CHECK(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking))
#define gpu_stream_wait(stream, event) CHECK(cudaStreamWaitEvent(stream, event, 0))
#define gpu_stream_synchronize(stream) CHECK(cudaStreamSynchronize(stream))
#define gpu_stream_destroy(stream) CHECK(cudaStreamDestroy(stream))

#define gpu_event_create(event) CHECK(cudaEventCreate(event))
#define gpu_event_record(event, stream) CHECK(cudaEventRecord(event, stream))
#define gpu_event_synchronize(event) CHECK(cudaEventSynchronize(event))
#define gpu_event_elapsed(time, start, end) CHECK(cudaEventElapsedTime(time, start, end))
#define gpu_event_destroy(event) CHECK(cudaEventDestroy(event))

/* The runtime does these three by itself. */
#define gpu_start() (void)0
#define gpu_enter_thread() (void)0
#define gpu_stop() (void)0

static inline void *gpu_allocate(size_t size)
{
    void *memory;
    CHECK(cudaMalloc(&memory, size));
    return memory;
}

static inline void *gpu_allocate_pinned(size_t size)
{
    void *memory;
    CHECK(cudaMallocHost(&memory, size));
    return memory;
}

static inline bool gpu_stream_done(gpu_stream stream)
{
    cudaError_t state = cudaStreamQuery(stream);
    EXPECT(state == cudaSuccess || state == cudaErrorNotReady, "the query returned %d", state);
    return state == cudaSuccess;
}

#endif
