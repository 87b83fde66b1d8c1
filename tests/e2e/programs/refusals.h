/* For programs that make many wrong calls: each wrong answer is told, and the case fails at its
 * end. */
#ifndef VGPU_TESTS_E2E_REFUSALS_H
#define VGPU_TESTS_E2E_REFUSALS_H

#include "tests/cuda/support/graphs.h"

#define GIVES(error, call) compare_answer(#call, (call), CUDA_ERROR_##error)

static const char *what_is_wrong;
static unsigned wrong_answers;

static inline void compare_answer(const char *call, CUresult found, CUresult expected)
{
    if (found == expected)
        return;
    printf("%s: %s returned %d, not %d\n", what_is_wrong, call, found, expected);
    wrong_answers++;
}

static inline void check_that_all_is_well(void)
{
    SAME(wrong_answers, 0);
    unsigned *word = zeroed_words(1);
    launch_add(word, 3, NULL);
    SAME(word_at(word), 3);
    gpu_free(word);
}

#endif
