/* What a program may do with two devices that have no access to each other's memory. */
#ifdef __CUDACC__
extern "C" __global__ void add_one(unsigned *const *values)
{
    (*values)[threadIdx.x]++;
}
#else
#include <semaphore.h>

#include "tests/cuda/support/cases.h"

enum {
    MIB = 1 << 20,
    MOST = 6 * MIB + 5,
};

static CUcontext contexts[2];
static CUstream streams[2];
static CUdeviceptr memory[2];
static unsigned char sent[MOST], found[MOST];

static void enter(int device)
{
    CHECK(cuCtxSetCurrent(contexts[device]));
}

static void furnish(int device)
{
    enter(device);
    streams[device] = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(cuMemAlloc(&memory[device], 2 * (size_t)MOST));
    enter(0);
}

static void invent(CUdeviceptr source, size_t size)
{
    static uint32_t seed;
    for (size_t i = 0; i < size; i++)
        sent[i] = (unsigned char)next_random(&seed);
    gpu_upload(source, sent, size);
}

static void expect_sent(CUdeviceptr target, size_t size)
{
    gpu_download(found, target, size);
    EXPECT(memcmp(found, sent, size) == 0, "%zu bytes did not arrive whole", size);
}

static void copies_in_either_devices_stream(void)
{
    static const size_t SIZES[] = {1, MIB - 1, MIB + 1, MOST};
    for (size_t i = 0; i < 2 * COUNT_OF(SIZES); i++) {
        size_t size = SIZES[i / 2];
        invent(memory[0], size);
        gpu_fill(memory[1] + size, 7, 1);
        CHECK(cuMemcpyPeer(memory[1] + size + 1, contexts[1], memory[0], contexts[0], 1));
        CHECK(cuMemcpyPeerAsync(memory[1], contexts[1], memory[0], contexts[0], size,
                                streams[i % 2]));
        gpu_stream_synchronize(streams[i % 2]);
        expect_sent(memory[1], size);
        gpu_download(found, memory[1] + size, 2);
        EXPECT(found[0] == 7 && found[1] == sent[0], "the bytes after the copy changed");
    }
}

static void a_stream_orders_work_on_the_other_device(void)
{
    invent(memory[1], MIB);
    CHECK(cuMemcpyDtoDAsync(memory[1] + MIB, memory[1], MIB, streams[0]));
    CHECK(cuMemsetD8Async(memory[1], 0, MIB, streams[0]));
    CHECK(cuMemcpyAsync(memory[0], memory[1] + MIB, MIB, streams[0]));
    gpu_stream_synchronize(streams[0]);
    expect_sent(memory[0], MIB);
}

static void pause_briefly(void *unused)
{
    (void)unused;
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
}

static void a_copy_in_the_legacy_stream_follows_what_that_waits_for(void)
{
    for (int way = 0; way < 4; way++) {
        int from = way % 2, blocks = way / 2;
        invent(memory[from] + MIB, MIB);
        CUevent written = new_event();
        CHECK(cuLaunchHostFunc(streams[0], pause_briefly, NULL));
        CHECK(cuMemcpyAsync(memory[from], memory[from] + MIB, MIB, streams[0]));
        gpu_event_record(written, streams[0]);
        gpu_stream_wait(NULL, written);
        CHECK(blocks ? cuMemcpy(memory[!from], memory[from], MIB)
                     : cuMemcpyAsync(memory[!from], memory[from], MIB, NULL));
        gpu_synchronize();
        expect_sent(memory[!from], MIB);
        gpu_event_destroy(written);
    }
}

static void a_graph_copies_the_other_devices_pinned_memory(void)
{
    unsigned char *pinned = gpu_allocate_pinned(MIB);
    CUgraph graph;
    CUgraphNode node;
    CUgraphExec executable;
    CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                          .srcHost = pinned,
                          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                          .dstDevice = memory[1],
                          .srcPitch = MIB,
                          .dstPitch = MIB,
                          .WidthInBytes = MIB,
                          .Height = 1,
                          .Depth = 1};
    enter(1);
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(cuGraphAddMemcpyNode(&node, graph, NULL, 0, &copy, contexts[1]));
    CHECK(cuGraphInstantiate(&executable, graph, 0));
    enter(0);
    invent((CUdeviceptr)pinned, MIB);
    CHECK(cuGraphLaunch(executable, streams[1]));
    gpu_stream_synchronize(streams[1]);
    expect_sent(memory[1], MIB);
    CHECK(cuGraphExecDestroy(executable));
    CHECK(cuGraphDestroy(graph));
    gpu_free_pinned(pinned);
}

static void boxes_leave_their_padding_alone(void)
{
    const size_t width = 3000, height = 700, depth = 2, pitch = 4096, size = pitch * height * depth;
    invent(memory[0], size);
    gpu_fill(memory[1], 0, size);
    CUDA_MEMCPY3D_PEER box = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                              .srcDevice = memory[0],
                              .srcContext = contexts[0],
                              .srcPitch = pitch,
                              .srcHeight = height,
                              .srcXInBytes = 8,
                              .dstXInBytes = 8,
                              .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                              .dstDevice = memory[1],
                              .dstContext = contexts[1],
                              .dstPitch = pitch,
                              .dstHeight = height,
                              .WidthInBytes = width,
                              .Height = height,
                              .Depth = depth};
    CHECK(cuMemcpy3DPeer(&box));
    for (size_t i = 0; i < size; i++)
        sent[i] = i % pitch - 8 < width ? sent[i] : 0;
    expect_sent(memory[1], size);
}

static void await_post(void *semaphore)
{
    CHECK(sem_wait(semaphore));
}

/* Neither the caller nor a copy in other streams waits for the callback. */
static void copies_pass_a_pending_callback(void)
{
    NEEDS_SEPARATE_QUEUES();
    sem_t go;
    CHECK(sem_init(&go, 0, 0));
    CUstream other = new_stream(CU_STREAM_NON_BLOCKING);
    for (int held = 0; held < 2; held++) {
        invent(memory[0], MOST);
        CHECK(cuLaunchHostFunc(streams[held], await_post, &go));
        CHECK(
            cuMemcpyPeerAsync(memory[1], contexts[1], memory[0], contexts[0], MOST, streams[held]));
        CHECK(
            cuMemcpyPeerAsync(memory[1] + MOST, contexts[1], memory[0], contexts[0], MOST, other));
        gpu_stream_synchronize(other);
        EXPECT(!gpu_stream_done(streams[held]), "a copy overtook a callback");
        CHECK(sem_post(&go));
        gpu_stream_synchronize(streams[held]);
        expect_sent(memory[1], MOST);
        expect_sent(memory[1] + MOST, MOST);
    }
    gpu_stream_destroy(other);
}

static void *send_across(void *argument)
{
    int from = argument != NULL;
    enter(from);
    for (int i = 0; i < 2; i++) {
        CHECK(cuMemcpyAsync(memory[!from] + MOST, memory[from], MOST, streams[from ^ i]));
        gpu_stream_synchronize(streams[from ^ i]);
    }
    return NULL;
}

static void copies_cross_in_opposite_directions(void)
{
    invent(memory[0], MOST);
    gpu_upload(memory[1], sent, MOST);
    pthread_t other = start_thread(send_across, memory);
    send_across(NULL);
    CHECK(pthread_join(other, NULL));
    expect_sent(memory[0] + MOST, MOST);
    expect_sent(memory[1] + MOST, MOST);
}

static void a_long_chain_of_copies_keeps_its_order(void)
{
    const size_t hops = 270; /* more than can be under way at once */
    invent(memory[0], 1);
    for (size_t i = 0; i < hops; i++)
        CHECK(cuMemcpyAsync(memory[!(i % 2)] + i + 1, memory[i % 2] + i, 1, streams[0]));
    gpu_stream_synchronize(streams[0]);
    expect_sent(memory[0] + hops, 1);
}

/* The kernel is a library's, and finds the memory through a pointer in other host memory. */
static void both_devices_use_one_host_buffer(void)
{
    CUlibrary library;
    CUkernel kernel;
    CUevent done[2];
    CHECK(cuLibraryLoadData(&library, kernel_image, NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryGetKernel(&kernel, library, "add_one"));
    for (int owner = 0; owner < 2; owner++) {
        enter(owner);
        done[owner] = new_event();
    }
    for (int owner = 0; owner < 2; owner++) {
        unsigned *values, **pointer;
        enter(owner);
        CHECK(cuMemHostAlloc((void **)&values, sizeof *values, CU_MEMHOSTALLOC_PORTABLE));
        CHECK(cuMemHostAlloc((void **)&pointer, sizeof *pointer, CU_MEMHOSTALLOC_PORTABLE));
        *(*pointer = values) = 10;
        for (int i = 0; i < 6; i++) {
            enter(i % 2);
            gpu_stream_wait(streams[i % 2], done[!(i % 2)]);
            CHECK(cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 0, streams[i % 2],
                                 (void *[]){&pointer}, NULL));
            gpu_event_record(done[i % 2], streams[i % 2]);
        }
        gpu_event_synchronize(done[1]);
        SAME(*values, 16);
        gpu_free_pinned(values);
        gpu_free_pinned(pointer);
    }
    CHECK(cuLibraryUnload(library));
    enter(0);
}

static void every_address_names_its_device(void)
{
    CUdeviceptr pooled[2];
    for (int device = 0; device < 2; device++)
        CHECK(cuMemAllocAsync(&pooled[device], MIB, streams[device]));
    for (int i = 0; i < 4; i++) {
        int ordinal = -1;
        gpu_stream_synchronize(streams[i % 2]);
        CHECK(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                    (i < 2 ? memory : pooled)[i % 2]));
        SAME(ordinal, i % 2);
    }
    for (int device = 0; device < 2; device++)
        CHECK(cuMemFreeAsync(pooled[device], streams[0]));
    gpu_stream_synchronize(streams[0]);
}

static void mistakes_are_refused(void)
{
    CUevent event = new_event();
    FAILS(cuEventRecord(event, streams[1]), CUDA_ERROR_INVALID_HANDLE);
    FAILS(cuMemcpyPeerAsync(memory[1] + MOST, contexts[1], memory[0], contexts[0], MOST + 1,
                            streams[0]),
          CUDA_ERROR_INVALID_VALUE);
    gpu_event_destroy(event);
}

static void a_device_can_be_reset(void)
{
    unsigned char *pinned = gpu_allocate_pinned(MIB);
    for (int round = 0; round < 2; round++) {
        invent(memory[0], MIB);
        CHECK(cuMemcpyAsync(memory[1], memory[0], MIB, streams[1]));
        gpu_download_async(pinned, memory[1], MIB, streams[1]);
        gpu_stream_synchronize(streams[1]);
        EXPECT(memcmp(pinned, sent, MIB) == 0, "the bytes differ");
        CHECK(cuDevicePrimaryCtxReset(1));
        CHECK(cuDevicePrimaryCtxRetain(&contexts[1], 1));
        furnish(1);
    }
    gpu_free_pinned(pinned);
}

/* The rest hold only where the devices are on two hosts, and so run only by name. */

static void peers_are_out_of_reach(void)
{
    int can = -1;
    CHECK(cuDeviceCanAccessPeer(&can, 0, 1));
    SAME(can, 0);
    FAILS(cuCtxEnablePeerAccess(contexts[1], 0), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    CUgraph graph;
    CHECK(cuStreamBeginCapture(streams[0], CU_STREAM_CAPTURE_MODE_GLOBAL));
    FAILS(cuMemcpyAsync(memory[1], memory[0], 1, streams[0]), CUDA_ERROR_NOT_SUPPORTED);
    CHECK(cuStreamEndCapture(streams[0], &graph));
}

static void the_legacy_stream_follows_both_devices(void)
{
    invent(memory[0] + MIB, MIB);
    CHECK(cuLaunchHostFunc(NULL, pause_briefly, NULL));
    CHECK(cuMemcpyAsync(memory[0], memory[0] + MIB, MIB, NULL));
    enter(1);
    CHECK(cuMemcpyAsync(memory[1], memory[0], MIB, NULL));
    expect_sent(memory[1], MIB);
}

/* The event is made after the fault, so it never comes to exist on its host. */
static void a_fault_ends_the_other_hosts_wait(void)
{
    CUdeviceptr nowhere = 0;
    enter(1);
    CHECK(cuModuleLoadData(&gpu.module, kernel_image));
    LAUNCH(add_one, one_thread(streams[1]), nowhere);
    pause_briefly(NULL);
    CUevent event;
    if (cuEventCreate(&event, 0) == CUDA_SUCCESS &&
        cuEventRecord(event, streams[1]) == CUDA_SUCCESS &&
        cuStreamWaitEvent(streams[0], event, 0) == CUDA_SUCCESS)
        EXPECT(cuStreamSynchronize(streams[0]) != CUDA_SUCCESS, "the wait succeeded");
    enter(0);
    gpu_stream_synchronize(streams[0]);
}

/* Each host lets the tenant pin 16 MiB. */
static void pinned_quotas_refuse_cleanly_and_come_back(void)
{
    invent(memory[0], MOST);
    for (int round = 0; round < 16; round++) {
        for (int i = 0; i < (round ? 2 : 8); i++)
            CHECK(cuMemcpyAsync(memory[1], memory[0], 3 * (size_t)MIB, streams[round % 2]));
        int owner = round / 2 % 2;
        enter(owner);
        gpu_stream_synchronize(streams[round % 2]);
        void *most = gpu_allocate_pinned(15 * (size_t)MIB);
        gpu_upload_async(memory[!owner] + MOST, most, MIB, streams[!owner]);
        gpu_stream_synchronize(streams[!owner]);
        gpu_free_pinned(most);
    }
    enter(0);
    void *first = memcpy(gpu_allocate_pinned(12 * (size_t)MIB), sent, MOST);
    enter(1);
    void *second = gpu_allocate_pinned(12 * (size_t)MIB);
    FAILS(cuMemcpyHtoDAsync(memory[1] + MOST, first, MOST, streams[1]), CUDA_ERROR_OUT_OF_MEMORY);
    gpu_free_pinned(second);
    gpu_upload_async(memory[1] + MOST, first, MOST, streams[1]);
    gpu_stream_synchronize(streams[1]);
    expect_sent(memory[1] + MOST, MOST);
}

/* Under the same quotas, over TLS. The kernel finds the large buffer through a pointer in another,
 * which is first there when that is new to the host, and then comes as one of two changes to it. */
static void a_launch_that_a_quota_refused_works_later(void)
{
    const size_t far = MIB / sizeof(unsigned *);
    enter(1);
    unsigned **pointers = gpu_allocate_pinned(2 * (size_t)MIB), **later = pointers + far;
    unsigned *small = gpu_allocate_pinned(2 * sizeof *small);
    CHECK(cuModuleLoadData(&gpu.module, kernel_image));
    for (int round = 0; round < 2; round++) {
        enter(0);
        unsigned *large = gpu_allocate_pinned(12 * (size_t)MIB);
        *(*pointers = large) = 10;
        *(*later = small + round) = 20;
        enter(1);
        void *ballast = gpu_allocate_pinned(12 * (size_t)MIB);
        FAILS(cuLaunchKernel(kernel_named("add_one"), 1, 1, 1, 1, 1, 1, 0, streams[1],
                             (void *[]){&pointers}, NULL),
              CUDA_ERROR_OUT_OF_MEMORY);
        gpu_free_pinned(ballast);
        LAUNCH(add_one, one_thread(streams[1]), pointers);
        LAUNCH(add_one, one_thread(streams[1]), later);
        gpu_stream_synchronize(streams[1]);
        SAME(*large, 11);
        SAME(small[round], 21);
        *pointers = NULL;
        LAUNCH(add_one, one_thread(streams[1]), later);
        gpu_stream_synchronize(streams[1]);
        gpu_free_pinned(large);
    }
}

static void await_input(void *unused)
{
    (void)unused;
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
}

static void a_copy_waits_for_input(void)
{
    invent(memory[0], MOST);
    for (int i = 0; i < 3; i++) {
        gpu_fill(memory[1], 0, MOST);
        gpu_download(found, memory[1], 1);
        if (i == 1)
            CHECK(cuLaunchHostFunc(streams[0], await_input, NULL));
        CHECK(cuMemcpyAsync(memory[1], memory[0], MOST, streams[0]));
        gpu_stream_synchronize(streams[0]);
        expect_sent(memory[1], MOST);
    }
}

/* The first device is lost while the second's stream waits for it. */
static void the_second_outlives_the_first(void)
{
    CUevent event = new_event();
    CUdeviceptr flag = memory[0];
    gpu_fill(flag, 0, sizeof(unsigned));
    gpu_synchronize();
    CHECK(cuStreamWaitValue32(streams[0], flag, 1, CU_STREAM_WAIT_VALUE_EQ));
    gpu_event_record(event, streams[0]);
    gpu_stream_wait(streams[1], event);
    await_input(NULL);
    FAILS(cuStreamSynchronize(streams[1]), CUDA_ERROR_DEVICE_UNAVAILABLE);
    FAILS(cuStreamSynchronize(streams[0]), CUDA_ERROR_DEVICE_UNAVAILABLE);
    FAILS(cuMemcpyAsync(memory[1], memory[0], 1, streams[1]), CUDA_ERROR_DEVICE_UNAVAILABLE);
    enter(1);
    CUlibrary library;
    CHECK(cuLibraryLoadData(&library, kernel_image, NULL, NULL, 0, NULL, NULL, 0));
    invent(memory[1], MIB);
    expect_sent(memory[1], MIB);
    gpu_stream_synchronize(streams[1]);
}

static void a_copy_that_a_loss_spoils_is_reported(void)
{
    gpu_fill(memory[0], 0, sizeof(unsigned));
    gpu_synchronize();
    CHECK(cuStreamWaitValue32(streams[0], memory[0], 1, CU_STREAM_WAIT_VALUE_EQ));
    CHECK(cuMemcpyAsync(memory[1], memory[0], MIB, streams[0]));
    await_input(NULL);
    enter(1);
    FAILS(cuCtxSynchronize(), CUDA_ERROR_DEVICE_UNAVAILABLE);
    gpu_synchronize();
}

int main(int count, char **words)
{
    static const struct named_case ANYWHERE[] = {
        CASE(copies_in_either_devices_stream),
        CASE(a_stream_orders_work_on_the_other_device),
        CASE(a_copy_in_the_legacy_stream_follows_what_that_waits_for),
        CASE(boxes_leave_their_padding_alone),
        CASE(copies_pass_a_pending_callback),
        CASE(copies_cross_in_opposite_directions),
        CASE(a_long_chain_of_copies_keeps_its_order),
        CASE(both_devices_use_one_host_buffer),
        CASE(every_address_names_its_device),
        CASE(mistakes_are_refused),
        CASE(a_graph_copies_the_other_devices_pinned_memory),
        CASE(a_device_can_be_reset),
        {0}};
    static const struct named_case APART[] = {CASE(peers_are_out_of_reach),
                                              CASE(the_legacy_stream_follows_both_devices),
                                              CASE(a_fault_ends_the_other_hosts_wait),
                                              CASE(pinned_quotas_refuse_cleanly_and_come_back),
                                              CASE(a_launch_that_a_quota_refused_works_later),
                                              CASE(a_copy_that_a_loss_spoils_is_reported),
                                              CASE(a_copy_waits_for_input),
                                              CASE(the_second_outlives_the_first),
                                              {0}};
    gpu_start();
    for (int device = 0; device < 2; device++) {
        CHECK(cuDevicePrimaryCtxRetain(&contexts[device], device));
        furnish(device);
    }
    bool is_apart = count > 2 && strcmp(words[1], "apart") == 0;
    run_named(is_apart ? APART : ANYWHERE, words[1 + is_apart]);
    puts("PASSED");
    return EXIT_SUCCESS;
}
#endif
