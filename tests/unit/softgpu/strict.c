/* Each way of VGPU_SOFT_STRICT does what it says, or the suites that run under it prove nothing. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/unit/softgpu/support.h"

TestSuite(strict, .timeout = 120);

static CUcontext start_strict(const char *ways)
{
    setenv("VGPU_SOFT_STRICT", ways, 1);
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "2", 1);
    return start("async");
}

static void await_release(void *semaphore)
{
    sem_wait(semaphore);
}

static void nap_then_append(void *word)
{
    usleep(200000);
    append_nine(word);
}

static CUdeviceptr managed(size_t size)
{
    CUdeviceptr memory;
    OK(cuMemAllocManaged(&memory, size, CU_MEM_ATTACH_GLOBAL));
    return memory;
}

Test(strict, a_stream_waits_for_those_of_its_own_queue)
{
    start_strict("queues");
    uint32_t *words = pinned(8);
    CUstream held = new_stream(CU_STREAM_NON_BLOCKING), apart = new_stream(CU_STREAM_NON_BLOCKING),
             mate = new_stream(CU_STREAM_NON_BLOCKING);
    sem_t released;
    sem_init(&released, 0, 0);
    OK(cuLaunchHostFunc(held, await_release, &released));
    OK(cuStreamWriteValue32(mate, (CUdeviceptr)words, 1, 0));
    OK(cuStreamWriteValue32(apart, (CUdeviceptr)(words + 1), 1, 0));
    OK(cuStreamSynchronize(apart));
    usleep(50000);
    GIVES(cuStreamQuery(mate), CUDA_ERROR_NOT_READY);
    sem_post(&released);
    OK(cuStreamSynchronize(mate));
}

Test(strict, loads_and_first_launches_wait_for_the_device)
{
    start_strict("Waits");
    uint32_t *words = pinned(8);
    CUstream busy = new_stream(CU_STREAM_NON_BLOCKING), other = new_stream(CU_STREAM_NON_BLOCKING);
    OK(cuLaunchHostFunc(busy, nap_then_append, words));
    CUfunction append = driver_kernel("append");
    cr_expect_eq(*words, 9);
    OK(cuLaunchHostFunc(busy, nap_then_append, words));
    OK(launch_one(append, other, words + 1, 1));
    cr_expect_eq(*words, 99);
    sem_t released;
    sem_init(&released, 0, 0);
    OK(cuLaunchHostFunc(busy, await_release, &released));
    OK(launch_one(append, other, words + 1, 2));
    sem_post(&released);
    OK(cuCtxSynchronize());
}

static void *free_memory(void *address)
{
    OK(cuMemFree((CUdeviceptr)address));
    return NULL;
}

static void await_standstill(void *calls)
{
    for (unsigned seen = 0; !seen || seen != *(atomic_uint *)calls; usleep(100000))
        seen = *(atomic_uint *)calls;
}

/* It ends only once this thread's calls have stopped returning. */
Test(strict, a_free_that_waits_holds_other_threads_back)
{
    start_strict("locks");
    CUstream busy = new_stream(CU_STREAM_NON_BLOCKING);
    void *memory = (void *)device_memory(1);
    atomic_uint calls = 1;
    pthread_t freer;
    OK(cuLaunchHostFunc(busy, await_standstill, &calls));
    cr_assert_eq(pthread_create(&freer, NULL, free_memory, memory), 0);
    while (cuStreamQuery(busy) == CUDA_ERROR_NOT_READY)
        calls++;
    cr_expect_eq(pthread_join(freer, NULL), 0);
    OK(cuStreamQuery(busy));
}

Test(strict, small_managed_allocations_share_a_page)
{
    start_strict("packing, addresses");
    CUdeviceptr first = managed(4);
    cr_expect_eq(managed(4), first + 1024);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* they take low addresses */
    cr_expect_lt(device_memory(1), 1ULL << 36);
#endif
}

Test(strict, no_hole_can_be_punched)
{
    start_strict("holes");
    int file = memfd_create("holes", MFD_CLOEXEC);
    cr_assert_eq(fallocate(file, 0, 0, 8192), 0);
    cr_expect_eq(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096), -1);
    cr_expect_eq(errno, EOPNOTSUPP);
}

Test(strict, pages_that_the_cpu_pulls_are_counted)
{
    setenv("VGPU_LOG", "info", 1);
    start_strict("residency");
    CUfunction append = driver_kernel("append");
    CUdeviceptr pulled = managed(4), copied = managed(4);
    OK(cuMemsetD32(pulled, 0, 1));
    OK(cuMemsetD32(copied, 0, 1));
    capture_log();
    OK(launch_one(append, NULL, (void *)pulled, 1));
    OK(launch_one(append, NULL, (void *)copied, 2));
    cr_expect_eq(word_at(copied), 2);
    cr_expect_eq(*(volatile uint32_t *)pulled, 1);
    OK(cuMemFree(copied));
    OK(cuMemFree(pulled));
    expect_logged("the CPU pulled 1 managed pages off the device, 1 in all");
}

Test(strict, an_unknown_way_is_refused)
{
    setenv("VGPU_SOFT_STRICT", "queues,very", 1);
    capture_log();
    cr_expect_neq(cuInit(0), CUDA_SUCCESS);
    expect_logged("any of queues, waits");
}
