/* Cases that only make sense through vgpu. Each is run alone, by a test that sets its scene. */
#ifdef __CUDACC__
extern "C" __global__ void add(unsigned *word, unsigned amount)
{
    *word += amount;
}
#else
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cuda/support/cases.h"

static void launch_times(unsigned count)
{
    unsigned *total = zeroed_words(1), one = 1;
    CUfunction kernel = kernel_named("add");
    for (unsigned i = 0; i < count; i++)
        CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&total, &one}, NULL));
    gpu_stream_synchronize(NULL);
    SAME(word_at(total), count);
}

static void many_launches(void)
{
    launch_times(10000);
}

static void no_launches(void)
{
    launch_times(0);
}

static void many_small_calls(void)
{
    unsigned *device = zeroed_words(1), *pinned = gpu_allocate_pinned(sizeof *pinned), flags;
    for (unsigned i = 0; i < 100; i++) {
        CUstream stream = new_stream(CU_STREAM_DEFAULT);
        CUevent event = new_event();
        int value;
        gpu_upload_async(device, &i, sizeof i, stream);
        gpu_download_async(pinned, device, sizeof i, stream);
        CHECK(cuMemsetD32Async((CUdeviceptr)device, 0, 1, stream));
        gpu_event_record(event, stream);
        gpu_stream_wait(NULL, event);
        gpu_event_destroy(event);
        gpu_stream_destroy(stream);
        CHECK(cuDevicePrimaryCtxGetState(gpu.device, &flags, &value));
        CHECK(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_WARP_SIZE, gpu.device));
        CHECK(cuPointerGetAttribute(&flags, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)device));
        CHECK(cuFuncGetAttribute(&value, CU_FUNC_ATTRIBUTE_NUM_REGS, kernel_named("add")));
        CHECK(cuCtxGetApiVersion(gpu.context, &(unsigned){0}));
    }
    gpu_synchronize();
    SAME(*pinned, 99);
}

/* The driver is told to fail the second launch. */
static unsigned *launch_thrice(void)
{
    unsigned *word = zeroed_words(1), one = 1;
    for (int i = 0; i < 3; i++)
        LAUNCH(add, one_thread(NULL), word, one);
    return word;
}

static void an_error_waits_for_a_synchronize(void)
{
    unsigned *word = launch_thrice();
    gpu_free(gpu_allocate(4));
    FAILS(cuStreamSynchronize(NULL), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    SAME(word_at(word), 2);
}

static void an_error_waits_for_a_query(void)
{
    launch_thrice();
    FAILS(cuEventQuery(new_event()), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}

static void an_error_waits_for_a_download(void)
{
    unsigned *word = launch_thrice(), found;
    FAILS(cuMemcpyDtoH(&found, (CUdeviceptr)word, sizeof found),
          CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}

static void *meet_the_error(void *unused)
{
    gpu_enter_thread();
    FAILS(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    gpu_synchronize();
    return unused;
}

static void an_error_reaches_its_own_thread_too(void)
{
    launch_thrice();
    on_another_thread(meet_the_error, NULL);
    meet_the_error(NULL);
}

static void *cause_the_error(void *unused)
{
    gpu_enter_thread();
    launch_thrice();
    return unused;
}

static void an_error_outlives_its_thread(void)
{
    on_another_thread(cause_the_error, NULL);
    meet_the_error(NULL);
}

static void an_error_stays_with_its_context(void)
{
    CUcontext other;
    launch_thrice();
    CHECK(cuCtxCreate(&other, NULL, 0, gpu.device));
    gpu_synchronize();
    CHECK(cuCtxDestroy(other));
    meet_the_error(NULL);
}

static void an_error_goes_with_its_context(void)
{
    launch_thrice();
    CHECK(cuDevicePrimaryCtxReset(gpu.device));
    gpu_start();
}

static void a_blocking_launch_returns_its_kernels_fault(void)
{
    unsigned *nowhere = NULL, one = 1;
    FAILS(cuLaunchKernel(kernel_named("add"), 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&nowhere, &one},
                         NULL),
          CUDA_ERROR_ILLEGAL_ADDRESS);
    puts("PASSED");
    exit(EXIT_SUCCESS);
}

static void an_error_comes_at_once(void)
{
    unsigned *word = zeroed_words(1), one = 1;
    LAUNCH(add, one_thread(NULL), word, one);
    FAILS(cuLaunchKernel(kernel_named("add"), 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&word, &one},
                         NULL),
          CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}

static void the_workers_own_memory(void)
{
    /* The worker's own mappings lie around the session's first allocation. */
    CUdeviceptr mine = (CUdeviceptr)zeroed_words(1);
    char byte;
    for (CUdeviceptr address = mine - (256 << 20) + (64 << 10); address < mine + (256 << 20);
         address += 1 << 20) {
        FAILS(cuMemcpyDtoH(&byte, address, 1), CUDA_ERROR_INVALID_VALUE);
        FAILS(cuMemsetD8Async(address, 0, 1, NULL), CUDA_ERROR_INVALID_VALUE);
        FAILS(cuMemFree(address), CUDA_ERROR_INVALID_VALUE);
    }
    launch_times(3);
}

static void device_addresses_are_not_the_programs(void)
{
    for (size_t size = 1; size <= 1 << 30; size <<= 6) {
        char *device = gpu_allocate(size), *last = device + size - 1;
        void *page = (void *)((uintptr_t)last & ~(uintptr_t)(getpagesize() - 1));
        unsigned char resident;
        EXPECT(mincore(page, 1, &resident) == 0, "%p is free for the program to map", page);
        gpu_free(device);
    }
}

/* Where Linux puts the program's mappings, a host's allocation would now and then meet one. */
static void device_addresses_are_far_from_the_programs(void)
{
    uintptr_t own = (uintptr_t)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uintptr_t device = (uintptr_t)gpu_allocate(1 << 28);
    EXPECT(device < own / 2, "%#zx is near %#zx", (size_t)device, (size_t)own);
}

static void an_unserved_call(void)
{
    for (int i = 0; i < 2; i++)
        FAILS(cuGraphicsUnregisterResource(NULL), CUDA_ERROR_NOT_SUPPORTED);
    launch_times(1);
}

static void a_forked_child(void)
{
    pid_t child = fork();
    if (child == 0) {
        FAILS(cuCtxSynchronize(), CUDA_ERROR_NOT_INITIALIZED);
        FAILS(cuInit(0), CUDA_ERROR_NOT_INITIALIZED);
        execlp("true", "true", NULL);
        _exit(EXIT_FAILURE);
    }
    int status;
    SAME(waitpid(child, &status, 0), child);
    SAME(status, 0);
    launch_times(3);
}

static void *entry_point(const char *name, int version, cuuint64_t flags)
{
    void *entry;
    CHECK(cuGetProcAddress(name, &entry, version, flags, NULL));
    EXPECT(entry, "%s has no entry point for %d", name, version);
    return entry;
}

static void each_toolkits_signatures(void)
{
    CUcontext second;
    CUdevice device = -1;
    unsigned short_size;
    size_t size;
    CUresult (*create_2)(CUcontext *, unsigned, CUdevice) = entry_point("cuCtxCreate", 11000, 0);
    CUresult (*create_3)(CUcontext *, void *, int, unsigned, CUdevice) =
        entry_point("cuCtxCreate", 12000, 0);
    CUresult (*device_1)(CUdevice *) = entry_point("cuCtxGetDevice", 12090, 0);
    CUresult (*device_2)(CUdevice *, CUcontext) = entry_point("cuCtxGetDevice", 13000, 0);
    CUresult (*total_1)(unsigned *, CUdevice) = entry_point("cuDeviceTotalMem", 3000, 0);
    CHECK(create_2(&second, CU_CTX_SCHED_YIELD, gpu.device));
    CHECK(cuCtxGetFlags(&short_size));
    SAME(short_size & CU_CTX_SCHED_MASK, CU_CTX_SCHED_YIELD);
    CHECK(cuCtxDestroy(second));
    CHECK(create_3(&second, NULL, 0, 0, gpu.device));
    CHECK(cuCtxDestroy(second));
    CHECK(device_1(&device));
    SAME(device, gpu.device);
    FAILS(device_2(&device, second), CUDA_ERROR_INVALID_CONTEXT);
    CHECK(total_1(&short_size, gpu.device));
    CHECK(cuDeviceTotalMem(&size, gpu.device));
    SAME(short_size, size < UINT32_MAX ? size : UINT32_MAX);

    unsigned long long legacy, own, chosen;
    CUresult (*stream_id)(CUstream, unsigned long long *) =
        entry_point("cuStreamGetId", 13000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    CHECK(cuStreamGetId(NULL, &legacy));
    CHECK(cuStreamGetId(CU_STREAM_PER_THREAD, &own));
    CHECK(stream_id(NULL, &chosen));
    EXPECT(chosen == own && chosen != legacy, "the null stream is not the thread's own");
}

/* Prints what cuInit returns, then each device's UUID, as a context on it reports it. */
static int list_devices(void)
{
    int count = 0;
    printf("%d", cuInit(0));
    cuDeviceGetCount(&count);
    for (int i = 0; i < count; i++) {
        CUuuid uuid;
        CUdevice device;
        CUcontext context;
        char slot[32];
        CHECK(cuDeviceGetPCIBusId(slot, sizeof slot, i));
        CHECK(cuDeviceGetByPCIBusId(&device, slot));
        SAME(device, i);
        CHECK(cuCtxCreate(&context, NULL, 0, i));
        CHECK(cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                    (CUdeviceptr)gpu_allocate(1)));
        SAME(device, i);
        CHECK(cuDeviceGetUuid(&uuid, i));
        printf(" GPU");
        for (int at = 0; at < 16; at++)
            printf(at % 2 || at == 2 || at > 10 ? "%02x" : "-%02x", (unsigned char)uuid.bytes[at]);
    }
    return EXIT_SUCCESS;
}

static int with_no_output(void)
{
    CHECK(close(STDOUT_FILENO));
    gpu_start();
    if (write(STDOUT_FILENO, "text", 4) >= 0)
        return EXIT_FAILURE;
    launch_times(3);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "list_devices") == 0)
        return list_devices();
    if (argc == 2 && strcmp(argv[1], "with_no_output") == 0)
        return with_no_output();
    static const struct test_case CASES[] = {
        CASE(many_launches),
        CASE(no_launches),
        CASE(many_small_calls),
        CASE(an_error_waits_for_a_synchronize),
        CASE(an_error_waits_for_a_query),
        CASE(an_error_waits_for_a_download),
        CASE(an_error_reaches_its_own_thread_too),
        CASE(an_error_outlives_its_thread),
        CASE(an_error_stays_with_its_context),
        CASE(an_error_goes_with_its_context),
        CASE(a_blocking_launch_returns_its_kernels_fault),
        CASE(an_error_comes_at_once),
        CASE(the_workers_own_memory),
        CASE(device_addresses_are_not_the_programs),
        CASE(device_addresses_are_far_from_the_programs),
        CASE(an_unserved_call),
        CASE(a_forked_child),
        CASE(each_toolkits_signatures),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
