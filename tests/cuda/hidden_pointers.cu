/* Kernels reach pinned and registered memory through pointers that are no plain argument. */
struct __attribute__((packed)) odd_argument {
    unsigned char tag;
    unsigned *word;
};

#ifdef __CUDACC__
extern "C" __global__ void double_packed(struct odd_argument argument)
{
    *argument.word *= 2;
}

extern "C" __global__ void double_before(unsigned *end)
{
    end[-1] *= 2;
}

extern "C" __global__ void double_inverted(unsigned long long inverted)
{
    *(unsigned *)~inverted *= 2;
}

extern "C" __global__ void double_listed(unsigned **table, unsigned index)
{
    *table[index] *= 2;
}
#else
#include <sys/mman.h>

#include "tests/cuda/support/cases.h"

enum {
    PAGE = 4096,
    LARGE = 1 << 20,
    LONG_TABLE = 20000
};

/* Gives the last word of a buffer to a kernel that doubles it. */
typedef void route(unsigned *on_device);

static void check_buffer(route *reach, size_t size, bool is_registered)
{
    unsigned char *bytes =
        is_registered ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                      : gpu_allocate_pinned(size);
    unsigned *word = (unsigned *)(bytes + size) - 1, *on_device = word, *scratch = zeroed_words(1);
    if (is_registered) {
        CHECK(cuMemHostRegister(bytes, size, CU_MEMHOSTREGISTER_DEVICEMAP));
        CHECK(cuPointerGetAttribute(&on_device, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                    (CUdeviceptr)word));
    }
    /* A copy first, so that stale bytes would look plausible. */
    *word = 100;
    gpu_upload_async(scratch, word, sizeof *word, NULL);
    gpu_synchronize();
    for (unsigned value = 3; value < 5; value++) {
        *word = value;
        reach(on_device);
        gpu_synchronize();
        SAME(*word, 2 * value);
    }
    CHECK(is_registered ? cuMemHostUnregister(bytes) : cuMemFreeHost(bytes));
    CHECK(is_registered && munmap(bytes, size));
    gpu_free(scratch);
}

static void check_up_to(route *reach, size_t largest)
{
    for (size_t size = PAGE; size <= largest; size *= LARGE / PAGE) {
        check_buffer(reach, size, false);
        check_buffer(reach, size, true);
    }
}

static void by_packed_struct(unsigned *on_device)
{
    struct odd_argument argument = {1, on_device};
    LAUNCH(double_packed, one_thread(NULL), argument);
}

static void a_packed_struct_holds_it(void)
{
    check_up_to(by_packed_struct, LARGE);
}

static void by_end(unsigned *on_device)
{
    unsigned *end = on_device + 1;
    LAUNCH(double_before, one_thread(NULL), end);
}

static void only_its_end_is_given(void)
{
    check_up_to(by_end, LARGE);
}

static void by_inverse(unsigned *on_device)
{
    unsigned long long inverted = ~(uintptr_t)on_device;
    LAUNCH(double_inverted, one_thread(NULL), inverted);
}

static void the_kernel_computes_it(void)
{
    check_up_to(by_inverse, PAGE);
}

static void run_table(unsigned **table, unsigned index)
{
    LAUNCH(double_listed, one_thread(NULL), table, index);
    gpu_synchronize();
    gpu_free(table);
}

static void by_long_table(unsigned *on_device)
{
    static unsigned *entries[LONG_TABLE];
    for (size_t i = 0; i < LONG_TABLE; i++)
        entries[i] = on_device - i % 100;
    unsigned **table = gpu_allocate(sizeof entries);
    gpu_upload(table, entries, sizeof entries);
    run_table(table, LONG_TABLE - 100);
}

static void a_long_table_holds_it(void)
{
    check_up_to(by_long_table, LARGE);
}

static void by_pitched_table(unsigned *on_device)
{
    unsigned *entries[2][3] = {{NULL}, {NULL, on_device}}, **table = gpu_allocate(sizeof entries);
    CHECK(cuMemcpy2D(&(CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_HOST,
                                      .srcHost = entries,
                                      .srcPitch = sizeof *entries,
                                      .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                      .dstDevice = (CUdeviceptr)table,
                                      .dstPitch = 2 * sizeof *table,
                                      .WidthInBytes = 2 * sizeof *table,
                                      .Height = 2}));
    run_table(table, 3);
}

static void a_pitched_copy_brings_it(void)
{
    check_up_to(by_pitched_table, LARGE);
}

static void by_written_value(unsigned *on_device)
{
    unsigned **table = gpu_allocate(sizeof *table);
    CHECK(cuStreamWriteValue64(NULL, (CUdeviceptr)table, (uintptr_t)on_device, 0));
    run_table(table, 0);
}

static void a_stream_writes_it(void)
{
    NEEDS(CAN_USE_64_BIT_STREAM_MEM_OPS, 1);
    check_up_to(by_written_value, LARGE);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(a_packed_struct_holds_it), CASE(only_its_end_is_given),
        CASE(the_kernel_computes_it),   CASE(a_long_table_holds_it),
        CASE(a_pitched_copy_brings_it), CASE(a_stream_writes_it),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
