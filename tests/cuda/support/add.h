/* Two pieces of work whose order shows in a word: the kernel `add`, and a host function. */
#ifndef VGPU_TESTS_CUDA_ADD_H
#define VGPU_TESTS_CUDA_ADD_H

#include "tests/cuda/support/cases.h"

static inline void launch_add(unsigned *word, unsigned amount, CUstream stream)
{
    LAUNCH(add, one_thread(stream), word, amount);
}

static inline void times_ten(void *word)
{
    *(unsigned *)word *= 10;
}

#endif
