/* Exits while another thread keeps using NVIDIA's runtime, which is about to take itself apart. */
#include <pthread.h>
#include <semaphore.h>

#include "tests/cuda/support/gpu.h"

static sem_t started;

__global__ void store(int *word)
{
    *word = 1;
}

static void *keep_copying(void *device)
{
    for (int word, copies = 0;
         cudaMemcpy(&word, device, sizeof word, cudaMemcpyDefault) == cudaSuccess;) {
        if (++copies == 100)
            sem_post(&started);
    }
    return NULL;
}

int main(void)
{
    int *device = (int *)gpu_allocate(sizeof *device);
    pthread_t thread;
    LAUNCH(store, covering(1, 1, NULL), device);
    CHECK(sem_init(&started, 0, 0));
    CHECK(pthread_create(&thread, NULL, keep_copying, device));
    CHECK(pthread_detach(thread));
    CHECK(sem_wait(&started));
    return gpu_passed();
}
