/* Where memory lies, what is said of it, and who may free it. */
#include "tests/cuda/support/add.h"
#include "tests/cuda/support/buffers.h"

static void check_range(const void *address, const void *start, size_t expected)
{
    CUdeviceptr base;
    size_t size;
    CHECK(cuMemGetAddressRange(&base, &size, (CUdeviceptr)address));
    SAME(base, start);
    SAME(size, expected);
    CHECK(cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, (CUdeviceptr)address));
    SAME(size, expected);
}

static void a_range_is_what_was_asked_for(void)
{
    for (enum kind kind = PINNED; kind < KINDS; kind++) {
        for (size_t size = 40; size < 100000; size *= 41) {
            struct buffer buffer = buffer_create(kind, size, 1);
            check_range(buffer.bytes, buffer.bytes, size);
            check_range(buffer.bytes + size - 1, buffer.bytes, size);
            buffer_check_and_destroy(&buffer);
        }
    }
}

static void registered_bytes_have_their_own_range_on_the_device(void)
{
    char *page = aligned_alloc(4096, 4096), *bytes = page + 100, *on_device;
    CHECK(cuMemHostRegister(bytes, 40, CU_MEMHOSTREGISTER_DEVICEMAP));
    CHECK(cuMemHostGetDevicePointer((CUdeviceptr *)&on_device, bytes, 0));
    check_range(on_device + 39, on_device, 40);
    CHECK(cuMemHostUnregister(bytes));
    free(page);
}

static void only_what_was_registered_can_be_unregistered(void)
{
    void *pinned = gpu_allocate_pinned(4096);
    FAILS(cuMemHostUnregister(pinned), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuMemHostUnregister(&pinned), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    gpu_free_pinned(pinned);
}

/* As Numba does when it closes. */
static void everything_can_be_freed_with_no_current_context(void)
{
    struct buffer buffers[KINDS];
    CUdeviceptr pooled;
    CUmodule module;
    for (enum kind kind = PINNED; kind < DEVICE; kind++)
        buffers[kind] = buffer_create(kind, 100, kind);
    void *on_device = gpu_allocate(100);
    CUstream stream = new_stream(CU_STREAM_DEFAULT);
    CUevent event = new_event();
    CHECK(cuMemAllocAsync(&pooled, 100, stream));
    CHECK(cuModuleLoadData(&module, kernel_image));
    gpu_synchronize();
    CHECK(cuCtxPopCurrent(&(CUcontext){0}));
    for (enum kind kind = PINNED; kind < DEVICE; kind++)
        buffer_check_and_destroy(&buffers[kind]);
    gpu_free(on_device);
    gpu_free(pooled);
    CHECK(cuModuleUnload(module));
    gpu_event_destroy(event);
    gpu_stream_destroy(stream);
    FAILS(cuMemFree((CUdeviceptr)on_device), CUDA_ERROR_INVALID_VALUE);
    gpu_enter_thread();
}

static void small_managed_allocations_keep_apart(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    unsigned *words[20] = {0};
    for (unsigned round = 1; round <= 2; round++) {
        for (unsigned i = round - 1; i < COUNT_OF(words); i += round) {
            size_t size = sizeof(unsigned) << i % 12;
            if (words[i])
                gpu_free(words[i]);
            CHECK(cuMemAllocManaged((CUdeviceptr *)&words[i], size, CU_MEM_ATTACH_GLOBAL));
            CHECK(
                cuStreamAttachMemAsync(stream, (CUdeviceptr)words[i], size, CU_MEM_ATTACH_GLOBAL));
            gpu_stream_synchronize(stream);
            *words[i] = i;
            launch_add(words[i], 100, stream);
        }
        gpu_stream_synchronize(stream);
        for (unsigned i = 0; i < COUNT_OF(words); i++)
            SAME(*words[i], i + 100);
    }
}

static void a_graph_copies_zeros_where_pinned_memory_was(void)
{
    const size_t size = 1 << 20;
    struct buffer target = buffer_create(DEVICE, size, 1), pinned = buffer_create(PINNED, size, 2);
    buffer_check_and_destroy(&pinned);
    void *zeros = memset(aligned_alloc(4096, size), 0, size);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUgraph graph;
    CUgraphExec executable;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    gpu_upload_async(target.bytes, zeros, size, stream);
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiate(&executable, graph, 0));
    CHECK(cuGraphLaunch(executable, stream));
    gpu_stream_synchronize(stream);
    memset(target.model, 0, size);
    SAME(memcmp(zeros, target.model, size), 0);
    buffer_check_and_destroy(&target);
    CHECK(cuGraphExecDestroy(executable));
    CHECK(cuGraphDestroy(graph));
    free(zeros);
}

/* PyTorch's expandable segments reserve about a device's size for each stream. */
static void terabytes_can_be_reserved(void)
{
    CUdeviceptr reserved[60];
    const size_t size = (size_t)90 << 30;
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        CHECK(cuMemAddressReserve(&reserved[i], size, 0, 0, 0));
    for (enum kind kind = PINNED; kind < KINDS; kind++) {
        struct buffer buffer = buffer_create(kind, 1 << 20, kind);
        buffer_check_and_destroy(&buffer);
    }
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        CHECK(cuMemAddressFree(reserved[i], size));
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(a_graph_copies_zeros_where_pinned_memory_was),
        CASE(a_range_is_what_was_asked_for),
        CASE(registered_bytes_have_their_own_range_on_the_device),
        CASE(only_what_was_registered_can_be_unregistered),
        CASE(everything_can_be_freed_with_no_current_context),
        CASE(small_managed_allocations_keep_apart),
        CASE(terabytes_can_be_reserved), /* only by name, as a sanitizer leaves no such room */
    };
    return run_cases(CASES, COUNT_OF(CASES) - (argc == 1), argc, argv);
}
