/* Uploads tensors in each way that there is, and checks them.
 *
 *   weights SEED COUNT KIB [pause]
 *
 * Each has KIB and a few bytes. With `pause`, it says "ready" after the first, and waits for the
 * end of its input. */
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "tests/cuda/support/cases.h"

/* With SLOW_CPU, whatever a library times by its thread's clock takes a second. */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *time)
{
    if (clock == CLOCK_THREAD_CPUTIME_ID && getenv("SLOW_CPU")) {
        sleep(1);
        clock = CLOCK_MONOTONIC;
    }
    return (int)syscall(SYS_clock_gettime, clock, time);
}

enum way {
    BLOCKING,
    INTO_AN_IDLE_CONTEXT,
    BEHIND_WORK,
    BESIDE_WORK,
    FROM_PINNED_MEMORY,
    WAYS
};

static void fill(unsigned char *bytes, size_t size, uint32_t seed)
{
    for (size_t i = 0; i + sizeof seed <= size; i += sizeof seed)
        memcpy(bytes + i, &(uint32_t){next_random(&seed)}, sizeof seed);
}

static void upload(enum way way, void *device, const void *bytes, size_t size)
{
    static CUstream stream, other;
    static unsigned *word;
    if (!stream) {
        stream = new_stream(CU_STREAM_NON_BLOCKING);
        other = new_stream(CU_STREAM_NON_BLOCKING);
        word = zeroed_words(1);
    }
    if (way == BEHIND_WORK || way == BESIDE_WORK)
        CHECK(cuMemsetD32Async((CUdeviceptr)word, 1, 1, way == BEHIND_WORK ? stream : other));
    if (way == BLOCKING || way == BESIDE_WORK)
        gpu_upload(device, bytes, size);
    else
        gpu_upload_async(device, bytes, size, stream);
    gpu_synchronize();
}

int main(int argc, char **argv)
{
    EXPECT(argc >= 4, "usage: weights SEED COUNT KIB [pause]");
    unsigned long seed = strtoul(argv[1], NULL, 10) * 1000, count = strtoul(argv[2], NULL, 10);
    size_t size = strtoul(argv[3], NULL, 10) * 1024 + 12;
    gpu_start();
    unsigned char *device = gpu_allocate(count * size), *pinned = gpu_allocate_pinned(size);
    unsigned char *bytes = malloc(size), *found = malloc(count * size);
    EXPECT(bytes && found, "there is no memory");
    for (unsigned i = 0; i < count; i++) {
        unsigned char *source = i % WAYS == FROM_PINNED_MEMORY ? pinned : bytes;
        fill(source, size, (uint32_t)seed + i);
        upload(i % WAYS, device + i * size, source, size);
        memset(source, 0, size);
        if (i == 0 && argc > 4) {
            puts("ready");
            fflush(stdout);
            while (getchar() != EOF) {
            }
        }
    }
    gpu_download(found, device, count * size);
    for (unsigned i = 0; i < count; i++) {
        fill(bytes, size, (uint32_t)seed + i);
        EXPECT(memcmp(found + i * size, bytes, size) == 0, "tensor %u is wrong", i);
    }
    free(found);
    free(bytes);
    return gpu_passed();
}
