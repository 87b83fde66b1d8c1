/* Passes structs by value between scalars of mixed alignment: one with padding and a device
 * pointer inside, one aligned to 16 bytes, and one of 2 KiB. */
#include "tests/cuda/support/gpu.h"

enum {
    COUNT = 512
};

struct job {
    signed char sign;
    double scale;
    short offset;
    double *results;
};

struct __attribute__((aligned(16))) quad {
    float parts[4];
};

struct table {
    int entries[COUNT];
};

#ifdef __CUDACC__
extern "C" __global__ void combine(unsigned char first, struct job job, short second,
                                   struct quad quad, struct table table, long long last)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    job.results[i] = job.sign * job.scale * table.entries[i] + job.offset + quad.parts[i % 4] +
                     first + second + (double)last;
}
#endif

static double results[2][COUNT];

/* Every term is a small multiple of 1/4, so the sum is exact however it is rounded. */
static void check(const double *found, const struct job *job, const struct quad *quad,
                  const struct table *table, double scalars)
{
    for (int i = 0; i < COUNT; i++) {
        double expected =
            job->sign * job->scale * table->entries[i] + job->offset + quad->parts[i % 4] + scalars;
        EXPECT(found[i] == expected, "result %d is %f, not %f", i, found[i], expected);
    }
}

int main(void)
{
    gpu_start();
    double *device_results = (double *)gpu_allocate(sizeof results);
    struct job jobs[2] = {{-1, 2.5, -300, device_results}, {1, 0.25, 77, device_results + COUNT}};
    struct quad quad = {{0.25F, -1.5F, 1024.0F, 3.75F}};
    struct table table;
    uint32_t seed = 5;
    for (int i = 0; i < COUNT; i++)
        table.entries[i] = (int)(next_random(&seed) % 20001) - 10000;
    unsigned char first = 201;
    short second = -12345;
    long long last = 1LL << 40;

    /* One variable serves both launches, so each must have taken its copy at the call. */
    struct shape shape = covering(COUNT, 128, NULL);
    struct job job;
    for (int i = 0; i < 2; i++) {
        job = jobs[i];
        LAUNCH(combine, shape, first, job, second, quad, table, last);
    }
    gpu_download(results, device_results, sizeof results);

    for (int i = 0; i < 2; i++)
        check(results[i], &jobs[i], &quad, &table, (double)(first + second + last));
    gpu_free(device_results);
    return gpu_passed();
}
