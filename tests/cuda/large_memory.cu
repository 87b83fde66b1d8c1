/* Very many buffers, and very large copies. */
#ifndef __CUDACC__
#include <sys/mman.h>

#include "tests/cuda/support/cases.h"

static void thousands_of_buffers_and_downloads(void)
{
    enum {
        BUFFERS = 5000
    };
    static unsigned *buffers[BUFFERS], values[BUFFERS];
    for (unsigned i = 0; i < BUFFERS; i++) {
        buffers[i] = gpu_allocate_pinned(sizeof **buffers);
        values[i] = i + 1;
    }
    unsigned *device = gpu_copy_of(values, sizeof values);
    for (unsigned i = 0; i < BUFFERS; i++)
        gpu_download_async(buffers[i], device + i, sizeof *device, NULL);
    gpu_synchronize();
    for (unsigned i = 0; i < BUFFERS; i++) {
        SAME(*buffers[i], i + 1);
        gpu_free_pinned(buffers[i]);
    }
}

/* Marks, a prime distance apart, show where each part ended up. The rest stays untouched zeros on
 * the way up, so that the test needs half the memory. */
static void copy_whole(size_t size)
{
    const size_t stride = 1000003;
    unsigned char *bytes =
        mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(bytes != MAP_FAILED, "there is no room for %zu bytes", size);
    unsigned char *device = gpu_allocate(size);
    for (size_t at = (size - 1) % stride; at < size; at += stride)
        bytes[at] = (unsigned char)(1 + at / stride % 255);
    gpu_upload(device, bytes, size);
    CHECK(madvise(bytes, size, MADV_DONTNEED));
    madvise(bytes, size, MADV_HUGEPAGE);
    bytes[size] = 0x5a;
    gpu_download(bytes, device, size);
    for (size_t at = (size - 1) % stride; at < size; at += stride) {
        SAME(bytes[at], 1 + at / stride % 255);
        SAME(at ? bytes[at - 1] : 0, 0);
    }
    SAME(bytes[size], 0x5a);
    gpu_free(device);
    CHECK(munmap(bytes, size + 1));
}

static void copies_past_2_and_4_gib(void)
{
    copy_whole(((size_t)2 << 30) + 1);
    copy_whole(((size_t)4 << 30) + 1);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(thousands_of_buffers_and_downloads),
        CASE(copies_past_2_and_4_gib),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
