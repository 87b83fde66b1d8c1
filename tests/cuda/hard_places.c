/* CUDA calls from where programs also make them: a small stack, and exit in a signal handler. */
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#include "tests/cuda/support/add.h"
#include "tests/cuda/support/buffers.h"

static void *use_every_kind(void *unused)
{
    gpu_start();
    for (enum kind kind = PINNED; kind <= MANAGED; kind++) {
        struct buffer buffer = buffer_create(kind, 100000, 1);
        CUdeviceptr address = (CUdeviceptr)buffer.bytes;
        if (kind != MANAGED)
            CHECK(cuMemHostGetDevicePointer(&address, buffer.bytes, 0));
        for (unsigned round = 0; round < 2; round++) {
            memcpy(buffer.bytes, &round, sizeof round);
            launch_add((void *)address, 2, NULL);
            gpu_synchronize();
        }
        memcpy(buffer.model, &(unsigned){3}, sizeof(unsigned));
        buffer_check_and_destroy(&buffer);
    }
    return unused;
}

static void on_a_small_stack(void)
{
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes));
    CHECK(pthread_attr_setstacksize(&attributes, 64 << 10));
    CHECK(pthread_create(&thread, &attributes, use_every_kind, NULL));
    CHECK(pthread_join(thread, NULL));
}

static void release_context(void)
{
    cuDevicePrimaryCtxRelease(gpu.device);
}

static void leave(int number)
{
    (void)number;
    /* NOLINTBEGIN(bugprone-signal-handler): programs do this, safe or not */
    puts("PASSED");
    exit(EXIT_SUCCESS);
    /* NOLINTEND(bugprone-signal-handler) */
}

static void interrupt_then_stay(void *thread)
{
    usleep(100000);
    CHECK(pthread_kill(*(pthread_t *)thread, SIGUSR1));
    for (;;)
        pause();
}

static void exit_during_a_wait(void)
{
    pthread_t self = pthread_self();
    gpu_start();
    CHECK(atexit(release_context));
    signal(SIGUSR1, leave);
    CHECK(cuLaunchHostFunc(NULL, interrupt_then_stay, &self));
    gpu_synchronize();
    EXPECT(false, "the wait ended");
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "exit_during_a_wait") == 0)
        exit_during_a_wait();
    on_a_small_stack();
    return gpu_passed();
}
