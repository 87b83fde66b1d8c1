/* Exits while one thread keeps making calls and another is stuck in one. A destructor that was
 * registered before CUDA started must find the first stopped, and CUDA still working. */
#include <cuda.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

static const char SPIN[] =
    ".version 8.0\n.target sm_75\n.address_size 64\n"
    ".visible .entry spin() {\nagain: nanosleep.u32 100000;\nbra again;\n}\n";

static CUcontext context;
static pthread_t busy;
static sem_t started;

static void *keep_calling(void *unused)
{
    (void)unused;
    size_t free, total;
    CUresult result = cuCtxSetCurrent(context);
    sem_post(&started);
    while (result == CUDA_SUCCESS)
        result = cuMemGetInfo(&free, &total);
    return (void *)result;
}

static void *get_stuck(void *unused)
{
    CUmodule module;
    CUfunction spin;
    if (cuCtxSetCurrent(context) || cuModuleLoadData(&module, SPIN) ||
        cuModuleGetFunction(&spin, module, "spin") ||
        cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, CU_STREAM_PER_THREAD, NULL, NULL))
        abort();
    sem_post(&started);
    cuStreamSynchronize(CU_STREAM_PER_THREAD);
    return unused;
}

static void destructor(void)
{
    void *result;
    size_t free, total;
    if (pthread_join(busy, &result) == 0 && result == (void *)CUDA_ERROR_DEINITIALIZED &&
        cuMemGetInfo(&free, &total) == CUDA_SUCCESS)
        puts("PASSED");
}

int main(void)
{
    pthread_t stuck;
    if (atexit(destructor) || sem_init(&started, 0, 0) || cuInit(0) ||
        cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        pthread_create(&busy, NULL, keep_calling, NULL) ||
        pthread_create(&stuck, NULL, get_stuck, NULL) || pthread_detach(stuck))
        abort();
    return sem_wait(&started) + sem_wait(&started);
}
