/* What the software device's tests share. Criterion gives each test a process of its own. */
#ifndef VGPU_TESTS_SOFTGPU_SUPPORT_H
#define VGPU_TESTS_SOFTGPU_SUPPORT_H

#include <criterion/criterion.h>
#include <cuda.h>
#include <stdint.h>

#include "codec/base/status.h"

#define PREAMBLE ".version 8.1\n.target sm_75\n.address_size 64\n"
#define DRIVER_PTX VGPU_SOURCE_DIR "/tests/unit/softgpu/driver.ptx"

#define GIVES(call, expected) check_result((call), (expected), #call, __LINE__)
#define INVALID(call) GIVES(call, CUDA_ERROR_INVALID_VALUE)
#define OK(call) GIVES(call, CUDA_SUCCESS)

/* Defines a test for each mode, which starts the device and runs the block that follows. */
#define TEST_IN_MODE(suite, name, mode)                                                            \
    Test(suite, name##_##mode)                                                                     \
    {                                                                                              \
        start(#mode);                                                                              \
        name();                                                                                    \
    }
#define TEST_QUEUED(suite, name)                                                                   \
    static void name(void);                                                                        \
    TEST_IN_MODE(suite, name, async) TEST_IN_MODE(suite, name, lazy) static void name(void)
#define TEST_EVERY_MODE(suite, name)                                                               \
    static void name(void);                                                                        \
    TEST_IN_MODE(suite, name, inline) TEST_QUEUED(suite, name)

void check_result(CUresult result, CUresult expected, const char *call, int line);

/* Makes device 0's primary context current, and returns it. */
CUcontext start(const char *mode);

/* A kernel of driver.ptx, from a new module in the current context. */
CUfunction driver_kernel(const char *name);

/* Launches one thread of a kernel that takes an address and a number. */
CUresult launch_one(CUfunction kernel, CUstream stream, const void *word, uint32_t number);

/* Zeros that both the host and kernels can reach. */
void *pinned(size_t size);

CUstream new_stream(unsigned flags);
CUevent new_event(void);
CUgraph new_graph(void);
CUgraphExec instantiate(CUgraph graph);

/* Launches it in the legacy stream, and waits. */
void run_graph(CUgraphExec exec);

/* The file's bytes and a null, for the caller to free. */
char *read_file(const char *path, size_t *size);

CUdeviceptr device_memory(size_t size);
uint32_t word_at(CUdeviceptr address);

/* A host function that does what the kernel `append` does. */
void append_nine(void *word);

/* After this, expect_written checks what has been written to the descriptor. */
void capture(int target);
void expect_written(int fd, const char *text);

/* After this, expect_logged checks what the device has written to standard error. */
void capture_log(void);
void expect_logged(const char *text);

/* Fails the test unless NVIDIA's assembler accepts the text. */
void expect_valid_ptx(const char *text, const char *arch);

uint64_t next_random(uint64_t *state);

#endif
