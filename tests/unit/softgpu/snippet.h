/* Runs a few instructions in a kernel that loads their inputs and stores their result.
 *
 * The inputs a, b and c are in the registers a16, a32 and a64 and so on, and `lane` and `thread`
 * number the thread. The result is whichever of d16, d32, d64 or the predicate p is written. There
 * are also the spare registers q, t16, t32 and t64, `self`, which points to the thread's struct
 * sample, and 256 bytes of `tile` in shared memory. */
#ifndef VGPU_TESTS_SOFTGPU_SNIPPET_H
#define VGPU_TESTS_SOFTGPU_SNIPPET_H

#include "tests/unit/softgpu/support.h"

#define SNIPPET_ARCH "sm_120"
#define SNIPPET_PREAMBLE ".version 9.0\n.target " SNIPPET_ARCH "\n.address_size 64\n"

struct sample {
    uint64_t a, b, c, d;
};

void start_for_snippets(void);

/* One thread for each sample, in blocks of up to 256. Returns the result of synchronizing. */
CUresult run_snippet(const char *code, struct sample *samples, unsigned count);

/* Has ptxas check the snippets at `first`, which are `stride` bytes apart. */
void expect_valid_snippets(const char *const *first, size_t stride, size_t count);
#define EXPECT_VALID(rows) expect_valid_snippets(&(rows)[0].code, sizeof *(rows), VGPU_COUNT(rows))

#endif
