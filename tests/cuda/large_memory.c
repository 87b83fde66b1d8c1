/* Very many buffers, and very large copies. */
#include <sys/mman.h>
#include <sys/resource.h>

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

/* Marks, a prime distance apart, show where each part ended up. The rest is zeros, which the first
 * upload finds untouched, so that only staging would add to the peak of memory. */
static void copy_whole(unsigned char *device, unsigned char *bytes, size_t size, bool is_first)
{
    const size_t stride = 1000003, first = (size - 1) % stride;
    struct rusage usage;
    for (size_t at = first; at < size; at += stride)
        bytes[at] = (unsigned char)(1 + at / stride % 255);
    gpu_upload(device, bytes, size);
    CHECK(getrusage(RUSAGE_SELF, &usage));
    printf("peak MiB after uploading: %ld\n", usage.ru_maxrss >> 10);
    for (size_t at = first; at < size; at += stride)
        bytes[at] = 0;
    if (is_first) { /* huge pages halve the time */
        CHECK(madvise(bytes, size, MADV_DONTNEED));
        madvise(bytes, 2 * size - 1, MADV_HUGEPAGE);
    }
    bytes[size] = 0x5a;
    gpu_download(bytes, device, size);
    for (size_t at = first; at < size; at += stride) {
        SAME(bytes[at], 1 + at / stride % 255);
        SAME(at ? bytes[at - 1] : 0, 0);
        bytes[at] = 0;
    }
    SAME(bytes[size], 0x5a);
    bytes[size] = 0;
}

static void copies_past_2_and_4_gib(void)
{
    const size_t most = ((size_t)4 << 30) + 1;
    unsigned char *device = gpu_allocate(most);
    unsigned char *bytes =
        mmap(NULL, most + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(bytes != MAP_FAILED, "there is no room for %zu bytes", most);
    madvise(bytes, most, MADV_NOHUGEPAGE);
    copy_whole(device, bytes, ((size_t)2 << 30) + 1, true);
    copy_whole(device, bytes, most, false);
    CHECK(munmap(bytes, most + 1));
    gpu_free(device);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(thousands_of_buffers_and_downloads),
        CASE(copies_past_2_and_4_gib),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
