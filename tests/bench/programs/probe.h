/* The probe measures one thing through whichever libcuda.so.1 the loader finds, and knows nothing
 * of vgpu. A failed call or a wrong byte ends it. */
#ifndef VGPU_TESTS_BENCH_PROBE_H
#define VGPU_TESTS_BENCH_PROBE_H

#include <cuda.h>

#include "tests/bench/programs/timing.h"

#define CU(call)                                                                                   \
    do {                                                                                           \
        CUresult result_ = (call);                                                                 \
        if (result_ != CUDA_SUCCESS)                                                               \
            fail("%s returned %d", #call, (int)result_);                                           \
    } while (0)

/* Set by gpu_open, and after that only read. */
extern struct gpu {
    CUcontext context;
    CUstream stream;
    CUfunction empty, stamp;
    CUdeviceptr scratch;
    unsigned *pinned;
} gpu;

/* work.c: the session, and the units of work. Any thread may call launch_on. */
void gpu_connect(void);
void gpu_open(void);
void launch_on(CUstream stream, CUdeviceptr argument);
void launch(void);
void synchronize(void);
void drain(void);
void round_trip(void);
void launch_and_wait(void);
void step(void);
void token(void);

/* probe.c: prints "ready" and waits for a line, so that the runner can look at the processes. */
void hold(void);

/* The probes. Each opens the session itself. */
void probe_copy(const char *name);
void probe_long_copies(const char *name);
void probe_copy_memory(const char *name);
void probe_session_memory(const char *name);
void probe_lone_launch(const char *name);
void probe_threads(const char *name);
void probe_busy(const char *name);
void probe_idle(const char *name);
void probe_allocations(const char *name);
void probe_pinned(const char *name);
void probe_mapped(const char *name);
void probe_frees(const char *name);
void probe_small_buffers(const char *name);
void probe_flags(const char *name);
void probe_saturate(const char *name);
void probe_bursts(const char *name);
void probe_plain_trip(const char *name);
void probe_checkpoint(const char *name);
void probe_wake(const char *name);

#endif
