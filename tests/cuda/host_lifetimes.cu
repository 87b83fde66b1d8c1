/* Host memory that is written past the CPU, unmapped early, or older than its context. */
#ifdef __CUDACC__
extern "C" __global__ void copy_word(unsigned *to, const unsigned *from)
{
    *to = *from;
}
#else
#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tests/cuda/support/cases.h"

enum {
    PAGE = 4096,
    LARGE = 256 << 10
};

static unsigned read_by_a_kernel(const unsigned *word)
{
    unsigned *copy = zeroed_words(1);
    LAUNCH(copy_word, one_thread(NULL), copy, word);
    unsigned found = word_at(copy);
    gpu_free(copy);
    return found;
}

/* Linux writes a registered buffer without going through the process's page tables. */
static void ring_read(int ring, const struct io_uring_params *layout, int file, void *buffer)
{
    char *queues = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry =
        mmap(NULL, sizeof *entry, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    *entry = (struct io_uring_sqe){
        .opcode = IORING_OP_READ_FIXED, .fd = file, .addr = (uintptr_t)buffer, .len = 4};
    __atomic_fetch_add((unsigned *)(queues + layout->sq_off.tail), 1, __ATOMIC_RELEASE);
    SAME(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0), 1);
    __atomic_fetch_add((unsigned *)(queues + layout->cq_off.head), 1, __ATOMIC_RELEASE);
    CHECK(munmap(queues, PAGE) || munmap(entry, sizeof *entry));
}

static void io_uring_fills_managed_memory(void)
{
    CUdeviceptr managed;
    CHECK(cuMemAllocManaged(&managed, LARGE, CU_MEM_ATTACH_GLOBAL));
    struct iovec buffer = {(void *)managed, LARGE};
    struct io_uring_params layout = {0};
    int ring = (int)syscall(SYS_io_uring_setup, 1, &layout), file = memfd_create("", MFD_CLOEXEC);
    if (ring < 0 || syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &buffer, 1)) {
        puts("SKIPPED: io_uring can't have the buffer");
        return;
    }
    for (unsigned step = 1; step <= 4; step++) {
        SAME(pwrite(file, &step, sizeof step, 0), sizeof step);
        ring_read(ring, &layout, file, buffer.iov_base);
        SAME(read_by_a_kernel(buffer.iov_base), step);
        usleep(step == 1 ? 1300000 : 0); /* as if between epochs */
    }
    CHECK(close(ring) || close(file));
}

static void memory_is_unmapped_before_it_is_unregistered(void)
{
    unsigned *other = zeroed_words(1);
    for (size_t size = PAGE; size <= LARGE; size *= LARGE / PAGE) {
        unsigned *words =
            mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CUdeviceptr on_device;
        CHECK(cuMemHostRegister(words, size, CU_MEMHOSTREGISTER_DEVICEMAP));
        CHECK(cuMemHostGetDevicePointer(&on_device, words, 0));
        *words = 5;
        SAME(read_by_a_kernel((unsigned *)on_device), 5);
        CHECK(munmap(words, size));
        SAME(read_by_a_kernel(other), 0);
        CHECK(cuMemHostUnregister(words));
    }
}

static void a_librarys_managed_variable_outlives_a_context(void)
{
    static const char PTX[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                              ".global .attribute(.managed) .align 4 .u32 word;\n";
    CUcontext passing;
    CUlibrary library;
    CUdeviceptr word;
    CHECK(cuCtxCreate(&passing, NULL, 0, gpu.device));
    CHECK(cuLibraryLoadData(&library, PTX, NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryGetManaged(&word, NULL, library, "word"));
    CHECK(cuCtxDestroy(passing));
    *(unsigned *)word = 41;
    SAME(read_by_a_kernel((unsigned *)word), 41);
    CHECK(cuLibraryUnload(library));
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(io_uring_fills_managed_memory),
        CASE(a_librarys_managed_variable_outlives_a_context),
        CASE(memory_is_unmapped_before_it_is_unregistered),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
