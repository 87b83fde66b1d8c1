/* Clients that the session tests hold, kill or let misbehave. The argument picks one. Those that
 * print "ready" have a session at that point. */
#include "tests/cuda/support/gpu.h"

#ifdef __CUDACC__
extern "C" __global__ void increment(unsigned *values, size_t first)
{
    values[first + threadIdx.x]++;
}

extern "C" __global__ void await_change(const volatile unsigned *flag, unsigned value)
{
    while (*flag == value)
        continue;
}
#else
#include <signal.h>
#include <unistd.h>

enum {
    COUNT = 64,
    LARGE_BYTES = 32 << 20
};

static unsigned *start(void)
{
    gpu_start();
    unsigned values[COUNT];
    for (unsigned i = 0; i < COUNT; i++)
        values[i] = i;
    return gpu_copy_of(values, sizeof values);
}

static void say_ready(void)
{
    puts("ready");
    fflush(stdout);
}

static int init(void)
{
    CHECK(cuInit(0));
    puts("PASSED");
    return EXIT_SUCCESS;
}

static int list_devices(void)
{
    int count;
    CHECK(cuInit(0));
    CHECK(cuDeviceGetCount(&count));
    for (CUdevice device = 0; device < count; device++) {
        char bus[32];
        CHECK(cuDeviceGetPCIBusId(bus, sizeof bus, device));
        puts(bus);
    }
    return EXIT_SUCCESS;
}

/* Keeps device memory until standard input closes, then computes with it. */
static int hold(void)
{
    unsigned *device = start(), values[COUNT];
    gpu_synchronize();
    say_ready();
    while (getchar() != EOF)
        continue;
    size_t first = 0;
    LAUNCH(increment, covering(COUNT, COUNT, NULL), device, first);
    gpu_download(values, device, sizeof values);
    for (unsigned i = 0; i < COUNT; i++)
        EXPECT(values[i] == i + 1, "value %u is %u", i, values[i]);
    return gpu_passed();
}

static int overrun(void)
{
    unsigned *device = start();
    size_t first = (size_t)1 << 34;
    LAUNCH(increment, covering(COUNT, COUNT, NULL), device, first);
    for (int i = 0; i < 2; i++) {
        CUresult result = cuCtxSynchronize();
        EXPECT(result == CUDA_ERROR_ILLEGAL_ADDRESS, "synchronize %d returned %d", i, result);
    }
    puts("PASSED");
    return EXIT_SUCCESS;
}

/* Stays inside one call until something ends it. */
static int wait_forever(void)
{
    unsigned *device = start(), value = 0;
    LAUNCH(await_change, covering(1, 1, NULL), device, value);
    EXPECT(!gpu_stream_done(NULL), "the endless kernel ended");
    say_ready();
    gpu_synchronize();
    return EXIT_SUCCESS;
}

static void note_status(CUstream stream, CUresult status, void *pipe)
{
    EXPECT(write(*(int *)pipe, &status, sizeof status) == sizeof status, "stream %p",
           (void *)stream);
}

/* Waits for a callback alone, while its session ends. */
static int be_bereaved(void)
{
    unsigned *device = start(), value = 0;
    gpu_stream quiet;
    gpu_stream_create(&quiet);
    int ends[2];
    CHECK(pipe(ends));
    LAUNCH(await_change, covering(1, 1, NULL), device, value);
    CHECK(cuStreamAddCallback(NULL, note_status, &ends[1], 0));
    gpu_stream_synchronize(quiet);
    say_ready();
    CUresult status = CUDA_SUCCESS;
    EXPECT(read(ends[0], &status, sizeof status) > 0 && status, "the callback got no error");
    CUdeviceptr more;
    EXPECT(cuStreamSynchronize(quiet) == status && cuMemAlloc(&more, 1) == status &&
               cuMemsetD8((CUdeviceptr)device, 0, 1) == status,
           "a later call did not return %d", status);
    puts("PASSED");
    return EXIT_SUCCESS;
}

/* Spends nearly all of its time with a copy half done. */
static int copy_forever(void)
{
    static char bytes[LARGE_BYTES];
    gpu_start();
    void *device = gpu_copy_of(bytes, sizeof bytes);
    say_ready();
    for (;;) {
        gpu_download(bytes, device, sizeof bytes);
        gpu_upload(device, bytes, sizeof bytes);
    }
    return EXIT_FAILURE;
}

static void note_signal(int number)
{
    (void)number;
    if (write(STDOUT_FILENO, "signal\n", 7) != 7)
        _exit(EXIT_FAILURE);
}

/* As an interpreter is. */
static int init_with_handlers(void)
{
    signal(SIGINT, note_signal);
    signal(SIGUSR1, note_signal);
    return init();
}

int main(int count, char **words)
{
    static const struct {
        const char *name;
        int (*run)(void);
    } SCENARIOS[] = {{"init", init},
                     {"devices", list_devices},
                     {"hold", hold},
                     {"overrun", overrun},
                     {"wait", wait_forever},
                     {"copy", copy_forever},
                     {"bereaved", be_bereaved},
                     {"interruptible", init_with_handlers}};
    for (size_t i = 0; count == 2 && i < sizeof SCENARIOS / sizeof *SCENARIOS; i++) {
        if (strcmp(words[1], SCENARIOS[i].name) == 0)
            return SCENARIOS[i].run();
    }
    puts("FAILED: no such scenario");
    return EXIT_FAILURE;
}
#endif
