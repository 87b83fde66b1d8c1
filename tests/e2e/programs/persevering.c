/* Starts over when a call fails. A round in which none does must have the right bytes. */
#include "tests/cuda/support/add.h"

#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult result_ = (call);                                                                 \
        if (result_ != CUDA_SUCCESS) {                                                             \
            printf("%s gave %d\n", #call, result_);                                                \
            return false;                                                                          \
        }                                                                                          \
    } while (0)

enum {
    WORDS = 1 << 18
};

static bool copy_both_ways(size_t count, CUstream stream)
{
    static unsigned sent[WORDS], found[WORDS], serial;
    CUdeviceptr device;
    TRY(cuMemAlloc(&device, sizeof sent));
    TRY(cuMemcpyDtoH(found, device, sizeof *found));
    SAME(found[0], 0);
    for (size_t i = 0; i < count; i++)
        sent[i] = ++serial;
    for (int is_busy = 0; is_busy < 2; is_busy++) {
        sent[0]++;
        if (is_busy)
            TRY(cuMemsetD32Async(device, 1, WORDS, stream));
        TRY(cuMemcpyHtoDAsync(device, sent, count * sizeof *sent, stream));
        TRY(cuStreamSynchronize(stream));
        TRY(cuMemcpyDtoH(found, device, count * sizeof *found));
        EXPECT(memcmp(sent, found, count * sizeof *sent) == 0, "an upload of %zu was lost", count);
    }
    TRY(cuMemFree(device));
    return true;
}

static bool work_in_host_memory(bool is_managed, CUfunction add, CUstream stream)
{
    unsigned *word, two = 2;
    CUdeviceptr device;
    TRY(cuMemAlloc(&device, sizeof *word));
    TRY(is_managed ? cuMemAllocManaged((CUdeviceptr *)&word, sizeof *word, CU_MEM_ATTACH_GLOBAL)
                   : cuMemAllocHost((void **)&word, sizeof *word));
    TRY(cuMemsetD32Async(device, 3, 1, stream));
    TRY(cuMemcpyAsync((CUdeviceptr)word, device, sizeof *word, stream));
    TRY(cuLaunchHostFunc(stream, times_ten, word));
    TRY(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&word, &two}, NULL));
    TRY(cuStreamSynchronize(stream));
    SAME(*word, 32);
    TRY(is_managed ? cuMemFree((CUdeviceptr)word) : cuMemFreeHost(word));
    return true;
}

static bool go_round(void)
{
    CUfunction add;
    CUstream stream;
    TRY(cuDevicePrimaryCtxRetain(&gpu.context, 0));
    TRY(cuCtxSetCurrent(gpu.context));
    TRY(cuModuleLoadData(&gpu.module, kernel_image));
    TRY(cuModuleGetFunction(&add, gpu.module, "add"));
    TRY(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    TRY(cuCtxSynchronize());
    return copy_both_ways(1, stream) && copy_both_ways(WORDS, stream) &&
           work_in_host_memory(false, add, stream) && work_in_host_memory(true, add, stream);
}

int main(void)
{
    CHECK(cuInit(0));
    for (int failures = 0; !go_round(); failures++)
        EXPECT(failures < 2, "one failure on the host spoils every round");
    puts("PASSED");
    return EXIT_SUCCESS;
}
