/* Copies, sets and kernels see pageable and pinned memory in stream order. */
struct indirect {
    unsigned char tag;
    unsigned **words;
};

#ifdef __CUDACC__
extern "C" __global__ void add(unsigned *word, unsigned amount)
{
    *word += amount;
}

extern "C" __global__ void add_through(struct indirect indirect)
{
    **indirect.words += indirect.tag;
}

extern "C" __global__ void stamp_odd(unsigned char *bytes, unsigned count)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count && i % 2)
        bytes[i] = 0xdd;
}
#else
#include <semaphore.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/cuda/support/cases.h"

enum {
    CHUNK = 256 << 10
};

static unsigned *pinned_word(unsigned value)
{
    unsigned *word = gpu_allocate_pinned(sizeof *word);
    *word = value;
    return word;
}

static void fill_with_noise(unsigned char *bytes, size_t size, uint32_t seed)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = (unsigned char)next_random(&seed);
}

static void copies_of_every_size_arrive_whole(void)
{
    static const size_t SIZES[] = {0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK, 9 * CHUNK + 3};
    const size_t most = 9 * CHUNK + 5;
    unsigned char *kinds[] = {malloc(most), gpu_allocate_pinned(most)}, *sent = malloc(most);
    unsigned char *device = gpu_allocate(most);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (uint32_t round = 0; round < 4 * COUNT_OF(SIZES); round++) {
        size_t size = SIZES[round / 4];
        unsigned char *host = kinds[round % 2];
        fill_with_noise(sent, size, round);
        memcpy(host + 1, sent, size);
        if (round & 2) {
            gpu_upload_async(device + 1, host + 1, size, stream);
            gpu_stream_synchronize(stream);
        } else {
            gpu_upload(device + 1, host + 1, size);
        }
        memset(host, 0x5a, size + 2);
        gpu_download(host + 1, device + 1, size);
        EXPECT(memcmp(host + 1, sent, size) == 0, "round %u: the bytes differ", round);
        SAME(host[0] + host[size + 1], 2 * 0x5a);
    }
    free(kinds[0]);
    free(sent);
}

/* As from a file of weights. An RDMA adapter can't be given such pages. */
static void an_upload_may_come_from_read_only_pages(void)
{
    size_t count = 1 << 18, size = count * sizeof(unsigned);
    unsigned *words =
        (unsigned *)mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned *on_device = zeroed_words(count), *back = (unsigned *)malloc(size);
    for (size_t i = 0; i < count; i++)
        words[i] = (unsigned)i * 2654435761U;
    SAME(mprotect(words + count / 2, size / 2, PROT_READ), 0);
    CHECK(cuMemcpyHtoD((uintptr_t)on_device, words, size));
    gpu_download(back, on_device, size);
    SAME(memcmp(back, words, size), 0);
    CHECK(cuMemFree((uintptr_t)on_device));
    free(back);
    munmap(words, size);
}

static void a_copy_past_the_end_is_refused_whole(void)
{
    unsigned char *bytes = calloc(1, 2 * CHUNK + 1), *device = gpu_allocate(2 * CHUNK);
    gpu_fill(device, 7, 2 * CHUNK);
    FAILS(cuMemcpyHtoD((CUdeviceptr)device, bytes, 2 * CHUNK + 1), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuMemsetD8Async((CUdeviceptr)device + 1, 0, 2 * CHUNK, NULL), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuMemsetD32Async((CUdeviceptr)device + 1, 0, 1, NULL), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuMemcpyDtoHAsync(bytes, (CUdeviceptr)bytes, 1, NULL), CUDA_ERROR_INVALID_VALUE);
    SAME(word_at((unsigned *)device), 0x07070707);
    free(bytes);
}

static void pageable_memory_is_free_when_the_call_returns(void)
{
    enum {
        UPLOADS = 3000
    };
    unsigned *device = zeroed_words(UPLOADS), found[UPLOADS];
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (unsigned word = 0; word < UPLOADS; word++)
        gpu_upload_async(device + word, &word, sizeof word, stream);
    gpu_download_async(found, device, sizeof found, stream);
    for (unsigned i = 0; i < UPLOADS; i++)
        SAME(found[i], i);
}

static void prove(int how, CUstream stream)
{
    CUevent event = new_event();
    CUstream other = new_stream(CU_STREAM_NON_BLOCKING);
    unsigned scrap = 0, *device_scrap = gpu_allocate(sizeof scrap);
    CHECK(cuEventRecord(event, stream));
    CHECK(cuStreamWaitEvent(other, event, 0));
    switch (how) {
    case 0:
        CHECK(cuStreamSynchronize(stream));
        break;
    case 1:
        CHECK(cuEventSynchronize(event));
        break;
    case 2:
        CHECK(cuCtxSynchronize());
        break;
    case 3:
        CHECK(cuStreamSynchronize(other));
        break;
    case 4:
        while (!gpu_stream_done(stream)) {
        }
        break;
    case 5:
        while (cuEventQuery(event) == CUDA_ERROR_NOT_READY) {
        }
        break;
    case 6:
        CHECK(cuEventRecordWithFlags(event, other, CU_EVENT_RECORD_DEFAULT));
        CHECK(cuEventSynchronize(event));
        break;
    case 7:
        CHECK(cuCtxRecordEvent(gpu.context, event));
        CHECK(cuEventSynchronize(event));
        break;
    case 8:
        other = new_stream(CU_STREAM_NON_BLOCKING);
        CHECK(cuCtxWaitEvent(gpu.context, event));
        gpu_download_async(&scrap, device_scrap, sizeof scrap, other);
        break;
    case 9:
        CHECK(cuCtxSynchronize_v2(gpu.context));
        break;
    default:
        gpu_download(&scrap, device_scrap, sizeof scrap);
    }
}

static void a_download_is_there_after_any_proof(void)
{
    unsigned *device = zeroed_words(1), *pinned = pinned_word(0), one = 1;
    CUstream stream = new_stream(CU_STREAM_DEFAULT);
    for (int how = 0; how <= 10; how++) {
        LAUNCH(add, one_thread(stream), device, one);
        gpu_download_async(pinned, device, sizeof *pinned, stream);
        prove(how, stream);
        SAME(*pinned, how + 1);
    }
}

static void a_download_outlives_its_context(void)
{
    unsigned *pinned = pinned_word(0), seven = 7;
    CUcontext other;
    CHECK(cuCtxCreate(&other, NULL, 0, gpu.device));
    gpu_download_async(pinned, gpu_copy_of(&seven, sizeof seven), sizeof seven, NULL);
    CHECK(cuCtxDestroy(other));
    SAME(*pinned, 7);
}

static void an_upload_moves_what_a_download_before_it_brought(void)
{
    unsigned *pinned = gpu_allocate_pinned(5 * sizeof *pinned), *from = zeroed_words(1);
    unsigned *to = zeroed_words(5), found[5], amount = 77;
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (unsigned i = 0; i < 5; i++)
        pinned[i] = i;
    LAUNCH(add, one_thread(stream), from, amount);
    gpu_download_async(&pinned[1], from, sizeof *pinned, stream);
    CHECK(cuMemsetD32Async((CUdeviceptr)&pinned[3], 88, 1, stream));
    gpu_upload_async(to, pinned, sizeof found, stream);
    gpu_download_async(found, to, sizeof found, stream);
    const unsigned expected[] = {0, 77, 2, 88, 4};
    for (unsigned i = 0; i < 5; i++) {
        SAME(found[i], expected[i]);
        SAME(pinned[i], expected[i]);
    }
}

static void a_pinned_buffer_is_free_after_its_synchronize(void)
{
    unsigned *pinned = pinned_word(0), *device = zeroed_words(50), found[50];
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (unsigned i = 0; i < 50; i++) {
        *pinned = i;
        gpu_upload_async(device + i, pinned, sizeof *pinned, stream);
        gpu_download_async(pinned, device, sizeof *pinned, stream);
        gpu_stream_synchronize(stream);
        SAME(*pinned, 0);
    }
    *pinned = 1234;
    gpu_download(found, device, sizeof found);
    for (unsigned i = 0; i < 50; i++)
        SAME(found[i], i);
    SAME(*pinned, 1234);
}

static void the_legacy_stream_waits_for_blocking_streams(void)
{
    unsigned *device = zeroed_words(1), one = 1;
    CUstream blocking = new_stream(CU_STREAM_DEFAULT);
    LAUNCH(add, one_thread(blocking), device, one);
    LAUNCH(add, one_thread(NULL), device, one);
    LAUNCH(add, one_thread(CU_STREAM_PER_THREAD), device, one);
    SAME(word_at(device), 3);
}

static void hold(void *gate)
{
    CHECK(sem_wait(gate));
}

static void the_legacy_stream_passes_non_blocking_streams(void)
{
    NEEDS_SEPARATE_QUEUES();
    unsigned *device = zeroed_words(2), *late = device + 1, one = 1;
    unsigned *pinned = pinned_word(0);
    CUstream held = new_stream(CU_STREAM_NON_BLOCKING);
    sem_t gate;
    CHECK(sem_init(&gate, 0, 0));
    LAUNCH(add, one_thread(NULL), device, one); /* loading a kernel may wait for every stream */
    CHECK(cuLaunchHostFunc(held, hold, &gate));
    LAUNCH(add, one_thread(held), late, one);
    LAUNCH(add, one_thread(NULL), device, one);
    gpu_download_async(pinned, device, sizeof *pinned, NULL);
    gpu_stream_synchronize(NULL);
    SAME(*pinned, 2);
    SAME(word_at(late), 0);
    CHECK(sem_post(&gate));
    gpu_stream_synchronize(held);
    SAME(word_at(late), 1);
}

static void kernels_use_pinned_memory_whatever_its_flags(void)
{
    for (unsigned flags = 0; flags <= (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
         flags++) {
        unsigned *words, found, one = 1;
        CHECK(cuMemHostAlloc((void **)&words, 2 * sizeof *words, flags));
        CHECK(cuMemHostGetFlags(&found, words));
        SAME(found & flags, flags);
        words[0] = words[1] = flags;
        unsigned *second = words + 1;
        struct indirect indirect = {10, gpu_copy_of(&second, sizeof second)};
        LAUNCH(add_through, one_thread(NULL), indirect);
        LAUNCH(add, one_thread(NULL), words, one);
        gpu_synchronize();
        SAME(words[0], flags + 1);
        SAME(words[1], flags + 10);
        gpu_free_pinned(words);
    }
}

static void kernels_use_pinned_memory(void)
{
    unsigned *word = pinned_word(10), *copy = zeroed_words(1), one = 1;
    for (unsigned round = 0; round < 3; round++) {
        LAUNCH(add, one_thread(NULL), word, one);
        gpu_upload_async(copy, word, sizeof *word, NULL);
        SAME(word_at(copy), 11 + round * 101);
        SAME(*word, 11 + round * 101);
        *word += 100;
    }
    /* The device writes what it wrote last time, over what the program has written since. */
    CHECK(cuMemcpyDtoH(word, (CUdeviceptr)copy, sizeof *word));
    SAME(*word, 213);
    gpu_free_pinned(word);
}

static void kernels_follow_pointers_into_pinned_memory(void)
{
    unsigned *first = pinned_word(1), *second = pinned_word(2), *third = pinned_word(3);
    struct indirect indirect = {10, gpu_allocate_pinned(sizeof first)};
    *indirect.words = first;
    LAUNCH(add_through, one_thread(NULL), indirect);
    gpu_synchronize();
    *indirect.words = second;
    LAUNCH(add_through, one_thread(NULL), indirect);
    indirect.words = gpu_copy_of(&third, sizeof third);
    LAUNCH(add_through, one_thread(NULL), indirect);
    gpu_synchronize();
    SAME(*first * 10000 + *second * 100 + *third, 111213);
}

static void the_program_and_a_kernel_own_neighbouring_bytes(void)
{
    unsigned count = 100001;
    unsigned char *bytes = gpu_allocate_pinned(count);
    memset(bytes, 0, count);
    LAUNCH(stamp_odd, covering(count, 256, NULL), bytes, count);
    for (unsigned i = 0; i < count; i += 2)
        bytes[i] = 0xcc;
    gpu_synchronize();
    for (unsigned i = 0; i < count; i++)
        SAME(bytes[i], i % 2 ? 0xdd : 0xcc);
}

static void a_pitched_set_spares_the_padding(void)
{
    enum {
        PITCH = 16,
        WIDTH = 3,
        HEIGHT = 5
    };
    uint16_t *pinned = gpu_allocate_pinned(PITCH * HEIGHT), found[PITCH / 2 * HEIGHT];
    uint16_t *device = gpu_allocate(sizeof found);
    memset(pinned, 0x11, sizeof found);
    CHECK(cuMemsetD2D16Async((CUdeviceptr)pinned, PITCH, 0xabcd, WIDTH, HEIGHT, NULL));
    gpu_upload_async(device, pinned, sizeof found, NULL);
    gpu_download(found, device, sizeof found);
    for (size_t i = 0; i < COUNT_OF(found); i++) {
        SAME(found[i], i % (PITCH / 2) < WIDTH ? 0xabcd : 0x1111);
        SAME(pinned[i], found[i]);
    }
}

static void addresses_decide_a_copys_kind(void)
{
    unsigned first = 42, last = 0, *pinned = pinned_word(0), *second_pinned = pinned_word(0);
    unsigned *route[] = {
        &first, zeroed_words(1), zeroed_words(1), pinned, second_pinned, zeroed_words(1), &last};
    for (size_t i = 1; i < COUNT_OF(route); i++)
        CHECK(cuMemcpyAsync((CUdeviceptr)route[i], (CUdeviceptr)route[i - 1], sizeof first, NULL));
    gpu_synchronize();
    SAME(last, 42);

    CUpointer_attribute keys[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                  CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    const unsigned types[] = {0, CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        unsigned type = 99;
        size_t size = 0;
        CHECK(cuPointerGetAttributes(2, keys, (void *[]){&type, &size}, (CUdeviceptr)route[i] + 1));
        SAME(type, types[i]);
        EXPECT(!type || size >= sizeof first, "the range has %zu bytes", size);
    }
}

static void read_fills_pinned_memory(void)
{
    unsigned *pinned = pinned_word(0), sent = 41, one = 1;
    int ends[2];
    LAUNCH(add, one_thread(NULL), pinned, one);
    gpu_synchronize();
    CHECK(pipe(ends));
    SAME(write(ends[1], &sent, sizeof sent), sizeof sent);
    SAME(read(ends[0], pinned, sizeof sent), sizeof sent);
    LAUNCH(add, one_thread(NULL), pinned, one);
    gpu_synchronize();
    SAME(*pinned, 42);
}

static void a_download_passes_thousands_that_nothing_has_asked_for(void)
{
    size_t count = 4096;
    unsigned *pinned = gpu_allocate_pinned((count + 1) * sizeof *pinned), seven = 7;
    unsigned *device = gpu_copy_of(&seven, sizeof seven);
    CUstream many = new_stream(CU_STREAM_NON_BLOCKING), one = new_stream(CU_STREAM_NON_BLOCKING);
    gpu_synchronize();
    for (size_t i = 0; i <= count; i++)
        gpu_download_async(pinned + i, device, sizeof *device, i < count ? many : one);
    gpu_synchronize();
    for (size_t i = 0; i <= count; i++)
        SAME(pinned[i], 7);
    gpu_free_pinned(pinned);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(copies_of_every_size_arrive_whole),
        CASE(an_upload_may_come_from_read_only_pages),
        CASE(a_copy_past_the_end_is_refused_whole),
        CASE(pageable_memory_is_free_when_the_call_returns),
        CASE(a_download_is_there_after_any_proof),
        CASE(a_download_outlives_its_context),
        CASE(an_upload_moves_what_a_download_before_it_brought),
        CASE(a_pinned_buffer_is_free_after_its_synchronize),
        CASE(the_legacy_stream_waits_for_blocking_streams),
        CASE(the_legacy_stream_passes_non_blocking_streams),
        CASE(kernels_use_pinned_memory_whatever_its_flags),
        CASE(kernels_use_pinned_memory),
        CASE(kernels_follow_pointers_into_pinned_memory),
        CASE(the_program_and_a_kernel_own_neighbouring_bytes),
        CASE(a_pitched_set_spares_the_padding),
        CASE(addresses_decide_a_copys_kind),
        CASE(read_fills_pinned_memory),
        CASE(a_download_passes_thousands_that_nothing_has_asked_for),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
