/* notebook MIB: holds that much device memory, and one of each kind of object whose address or
 * handle a kernel keeps. It takes orders, a letter each, on its standard input, and prints "did"
 * and a number after each:
 *
 *   w  work, and check every result          i  the free MiB, as cuMemGetInfo has them
 *   g  1 if it could allocate as much again  k  start a kernel that runs until the next w
 *   m  allocate managed memory               f  free that
 *   c  begin a capture                       e  end that
 *   s  share memory                          q  make only calls that need no device
 *   x  exit, and free everything from an exit handler
 *
 * With a second argument it has a handler for SIGINT, as an interpreter has. */
enum {
    SAMPLES = 512,
    TEXELS = 8,
};

struct shelf {
    unsigned *ballast, *pooled, *pinned;
    unsigned long long texture;
    unsigned stride;
};

#ifdef __CUDACC__
__device__ unsigned rounds;
__device__ struct shelf shelf;

extern "C" __global__ void begin_round(unsigned step)
{
    rounds += step;
}

extern "C" __global__ void work(unsigned count)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count)
        return;
    shelf.ballast[(size_t)i * shelf.stride] += rounds;
    shelf.pooled[i] += (unsigned)tex1D<float>(shelf.texture, i % TEXELS);
    shelf.pinned[i] += shelf.ballast[(size_t)i * shelf.stride] + shelf.pooled[i];
}

extern "C" __global__ void spin(volatile unsigned *flag)
{
    while (!*flag)
        __nanosleep(1000000);
}
#else
#include <signal.h>
#include <unistd.h>

#include "tests/cuda/support/arrays.h"

static struct {
    struct shelf shelf;
    size_t size;
    CUstream stream;
    CUgraphExec graph;
    CUdeviceptr managed;
    unsigned *flag;
    unsigned mark, rounds, ballast, pinned[SAMPLES];
    bool frees_at_exit;
} book;

static void make_graph(void)
{
    CUgraph graph;
    unsigned step = 1, count = SAMPLES;
    CHECK(cuStreamBeginCapture(book.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    LAUNCH(begin_round, one_thread(book.stream), step);
    LAUNCH(work, covering(count, 128, book.stream), count);
    CHECK(cuStreamEndCapture(book.stream, &graph));
    CHECK(cuGraphInstantiate(&book.graph, graph, 0));
}

static void fill_shelf(void)
{
    struct shelf *shelf = &book.shelf;
    CUDA_RESOURCE_DESC texels = {CU_RESOURCE_TYPE_ARRAY};
    shelf->ballast = gpu_allocate(book.size);
    shelf->stride = (unsigned)(book.size / sizeof(unsigned) / SAMPLES);
    book.mark = book.ballast = (unsigned)getpid();
    CHECK(cuMemsetD32((CUdeviceptr)shelf->ballast, book.mark, book.size / sizeof(unsigned)));
    book.stream = new_stream(CU_STREAM_DEFAULT);
    CHECK(cuMemAllocAsync((CUdeviceptr *)&shelf->pooled, sizeof book.pinned, book.stream));
    CHECK(cuMemsetD32Async((CUdeviceptr)shelf->pooled, 0, SAMPLES, book.stream));
    shelf->pinned = memset(gpu_allocate_pinned(sizeof book.pinned), 0, sizeof book.pinned);
    book.flag = gpu_allocate_pinned(sizeof(unsigned));
    texels.res.array.hArray = numbered(new_array(floats(TEXELS, 0, 0, 0)), 1);
    CHECK(cuTexObjectCreate(&shelf->texture, &texels, &(CUDA_TEXTURE_DESC){0}, NULL));
    UPLOAD_VARIABLE(shelf, shelf, sizeof *shelf);
    make_graph();
    gpu_synchronize();
}

/* The CPU writes pinned memory first, which may be while the session is parked. */
static void work(void)
{
    unsigned counted, between;
    __atomic_store_n(book.flag, 1, __ATOMIC_RELEASE);
    book.ballast += ++book.rounds;
    for (unsigned i = 0; i < SAMPLES; i++) {
        book.shelf.pinned[i] += i;
        book.pinned[i] += i + book.ballast + book.rounds * (1000 + i % TEXELS);
    }
    CHECK(cuGraphLaunch(book.graph, book.stream));
    gpu_synchronize();
    for (unsigned i = 0; i < SAMPLES; i++)
        SAME(book.shelf.pinned[i], book.pinned[i]);
    DOWNLOAD_VARIABLE(&counted, rounds, sizeof counted);
    gpu_download(&between, book.shelf.ballast + book.size / sizeof between - 1, sizeof between);
    SAME(counted, book.rounds);
    SAME(between, book.mark);
}

static size_t free_mib(void)
{
    size_t left, total, size;
    CHECK(cuMemGetInfo(&left, &total));
    CHECK(cuDeviceTotalMem(&size, gpu.device));
    SAME(total, size);
    return left >> 20;
}

static void *ask_quietly(void *unused)
{
    gpu_enter_thread();
    free_mib();
    return unused;
}

/* It is registered before the library's own handler, and so runs after it, as the runtime's does.
 */
static void free_everything(void)
{
    if (!book.frees_at_exit)
        return;
    CHECK(cuGraphExecDestroy(book.graph));
    gpu_stream_destroy(book.stream);
    gpu_free(book.shelf.ballast);
    gpu_passed();
}

static size_t obey(int order)
{
    CUdeviceptr more;
    switch (order) {
    case 'w':
        work();
        return book.rounds;
    case 'i':
        return free_mib();
    case 'g':
        return cuMemAlloc(&more, book.size) == CUDA_SUCCESS;
    case 'k':
        *book.flag = 0;
        LAUNCH(spin, one_thread(book.stream), book.flag);
        return gpu_stream_done(book.stream);
    case 'm':
        return cuMemAllocManaged(&book.managed, 4096, CU_MEM_ATTACH_GLOBAL);
    case 'f':
        return cuMemFree(book.managed) | cuCtxSynchronize() | !free_mib();
    case 'c':
        return cuStreamBeginCapture(book.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    case 'e':
        return cuStreamEndCapture(book.stream, &(CUgraph){0});
    case 's':
        return cuIpcGetMemHandle(&(CUipcMemHandle){0}, (CUdeviceptr)gpu_allocate(4096));
    case 'q':
        return (size_t)pthread_join(start_thread(ask_quietly, NULL), NULL) | !free_mib();
    default:
        book.frees_at_exit = true;
        exit(EXIT_SUCCESS);
    }
}

static void ignore(int number)
{
    (void)number;
}

int main(int argc, char **argv)
{
    EXPECT(argc >= 2, "give the MiB to hold");
    book.size = strtoul(argv[1], NULL, 10) << 20;
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc > 2)
        sigaction(SIGINT, &(struct sigaction){.sa_handler = ignore}, NULL);
    atexit(free_everything);
    gpu_start();
    fill_shelf();
    puts("ready");
    for (int order; (order = getchar()) != EOF;)
        printf("did %zu\n", obey(order));
    work();
    return gpu_passed();
}
#endif
