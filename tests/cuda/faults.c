/* What is queued behind a kernel that faults. The fault is for good, so there is one case. */
#include <semaphore.h>

#include "tests/cuda/support/add.h"

static sem_t told;

static void keep_status(CUstream stream, CUresult status, void *kept)
{
    (void)stream;
    *(CUresult *)kept = status;
    CHECK(sem_post(&told));
}

static void hold(void *gate)
{
    CHECK(sem_wait(gate));
}

int main(void)
{
    static CUresult status;
    static unsigned untouched = 1;
    static sem_t gate;
    gpu_start();
    CUcontext bystander;
    CHECK(cuCtxCreate(&bystander, NULL, 0, gpu.device));
    CHECK(cuCtxSynchronize());
    gpu_enter_thread();
    unsigned *word = zeroed_words(1);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent event = new_event();
    CHECK(sem_init(&told, 0, 0) || sem_init(&gate, 0, 0));
    launch_add(word, 1, stream); /* loading a kernel may wait for every stream */
    CHECK(cuLaunchHostFunc(stream, hold, &gate));
    launch_add(NULL, 1, stream);
    CHECK(cuLaunchHostFunc(stream, times_ten, &untouched));
    CHECK(cuStreamAddCallback(stream, keep_status, &status, 0));
    gpu_event_record(event, stream);
    CHECK(sem_post(&gate));

    FAILS(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
    CHECK(sem_wait(&told));
    SAME(status, CUDA_ERROR_ILLEGAL_ADDRESS);
    SAME(untouched, 1);
    FAILS(cuEventSynchronize(event), CUDA_ERROR_ILLEGAL_ADDRESS);
    FAILS(cuMemAlloc(&(CUdeviceptr){0}, 4), CUDA_ERROR_ILLEGAL_ADDRESS);
    FAILS(cuMemcpyDtoH(&untouched, (CUdeviceptr)word, sizeof untouched),
          CUDA_ERROR_ILLEGAL_ADDRESS);
    FAILS(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    CHECK(cuCtxSetCurrent(bystander));
    FAILS(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    puts("PASSED");
    return EXIT_SUCCESS;
}
