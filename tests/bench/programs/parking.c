/* A session's memory leaves the device and comes back: by plain copies, by the driver's checkpoint,
 * or by whatever the runner does during a hold. Each figure is the best of REPEATS. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/bench/programs/probe.h"

enum {
    FULL_SIZE = 256 * MIB
};

struct ballast {
    CUdeviceptr device;
    unsigned *words;
    size_t size;
};

/* A name that ends in "empty" gets none. */
static struct ballast make_ballast(const char *name)
{
    gpu_open();
    struct ballast ballast = {.size = strstr(name, "empty") ? 0 : FULL_SIZE / effort.divisor};
    if (!ballast.size)
        return ballast;
    ballast.words = allocate(ballast.size);
    for (size_t i = 0; i < ballast.size / sizeof *ballast.words; i++)
        ballast.words[i] = (unsigned)i | 1;
    CU(cuMemAlloc(&ballast.device, ballast.size));
    CU(cuMemcpyHtoD(ballast.device, ballast.words, ballast.size));
    drain();
    return ballast;
}

static void verify(struct ballast ballast)
{
    report("bytes", (double)ballast.size);
    if (!ballast.size)
        return;
    void *found = allocate(ballast.size);
    CU(cuMemcpyDtoH(found, ballast.device, ballast.size));
    if (memcmp(found, ballast.words, ballast.size) != 0)
        fail("the memory that came back is not what left");
    free(found);
    free(ballast.words);
}

static void keep_best(double *best, double began)
{
    double took = now() - began;
    *best = *best && *best < took ? *best : took;
}

/* Each direction has a new target, as with a checkpoint. Only the copies are timed. */
void probe_plain_trip(const char *name)
{
    struct ballast ballast = make_ballast(name);
    double out = 0, in = 0;
    for (int i = 0; i < REPEATS; i++) {
        void *fresh =
            mmap(NULL, ballast.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (fresh == MAP_FAILED)
            fail("out of memory");
        double began = now();
        CU(cuMemcpyDtoH(fresh, ballast.device, ballast.size));
        keep_best(&out, began);
        CU(cuMemFree(ballast.device));
        CU(cuMemAlloc(&ballast.device, ballast.size));
        began = now();
        CU(cuMemcpyHtoD(ballast.device, fresh, ballast.size));
        drain();
        keep_best(&in, began);
        munmap(fresh, ballast.size);
    }
    report("out", out);
    report("in", in);
    verify(ballast);
}

/* Drivers before 570 do not export these. */
static void checkpoint_step(const char *name)
{
    uint64_t arguments[16] = {0};
    CUresult (*call)(int, void *) = dlsym(RTLD_DEFAULT, name);
    CUresult result = call ? call(getpid(), arguments) : CUDA_ERROR_NOT_FOUND;
    if (result != CUDA_SUCCESS)
        fail("%s returned %d", name, (int)result);
}

void probe_checkpoint(const char *name)
{
    struct ballast ballast = make_ballast(name);
    double out = 0, in = 0;
    for (int i = 0; i < REPEATS; i++) {
        double began = now();
        checkpoint_step("cuCheckpointProcessLock");
        checkpoint_step("cuCheckpointProcessCheckpoint");
        keep_best(&out, began);
        began = now();
        checkpoint_step("cuCheckpointProcessRestore");
        checkpoint_step("cuCheckpointProcessUnlock");
        round_trip();
        keep_best(&in, began);
    }
    report("out", out);
    report("in", in);
    verify(ballast);
}

/* It holds REPEATS times, and times the first call after each. */
void probe_wake(const char *name)
{
    struct ballast ballast = make_ballast(name);
    double in = 0;
    for (int i = 0; i < REPEATS; i++) {
        hold();
        double began = now();
        round_trip();
        keep_best(&in, began);
    }
    report("in", in);
    verify(ballast);
}
