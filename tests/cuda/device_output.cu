/* Prints from kernels, between lines of its own, and then fails an assertion in one. Whoever runs
 * it checks the text. */
#ifdef __CUDACC__
#include <assert.h>
#include <stdio.h>

extern "C" __global__ void greet(int number)
{
    printf("kernel %d says %s\n", number, "100%s \xc3\xa9");
}

extern "C" __global__ void insist(int number)
{
    assert(number == 42);
}
#else
#include "tests/cuda/support/cases.h"

int main(void)
{
    gpu_start();
    for (int number = 1; number <= 2; number++) {
        printf("before %d\n", number);
        LAUNCH(greet, one_thread(NULL), number);
        /* A query may show that the kernel is done, but only a synchronize prints for it. */
        while (number == 2 && cuStreamQuery(NULL) == CUDA_ERROR_NOT_READY) {
        }
        gpu_synchronize();
    }
    puts("before the assertion");
    int wrong = 41;
    LAUNCH(insist, one_thread(NULL), wrong);
    FAILS(cuCtxSynchronize(), CUDA_ERROR_ASSERT);
    fputs("after the assertion\n", stderr);
    puts("PASSED");
    return EXIT_SUCCESS;
}
#endif
