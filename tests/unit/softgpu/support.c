#include "tests/unit/softgpu/support.h"

#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* Criterion reports each assertion to another process, which is too slow for those that pass. */
void check_result(CUresult result, CUresult expected, const char *call, int line)
{
    if (result != expected)
        cr_assert_fail("line %d: %s gave %d, not %d", line, call, result, expected);
}

CUcontext start(const char *mode)
{
    CUcontext context;
    setenv("VGPU_SOFT_MODE", mode, 1);
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    return context;
}

CUfunction driver_kernel(const char *name)
{
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoad(&module, DRIVER_PTX));
    OK(cuModuleGetFunction(&function, module, name));
    return function;
}

CUresult launch_one(CUfunction kernel, CUstream stream, const void *word, uint32_t number)
{
    return cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&word, &number}, NULL);
}

void *pinned(size_t size)
{
    void *memory;
    OK(cuMemAllocHost(&memory, size));
    return memset(memory, 0, size);
}

CUstream new_stream(unsigned flags)
{
    CUstream stream;
    OK(cuStreamCreate(&stream, flags));
    return stream;
}

char *read_file(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rbe");
    cr_assert_not_null(file, "can't open %s", path);
    fseek(file, 0, SEEK_END);
    *size = (size_t)ftell(file);
    rewind(file);
    char *bytes = calloc(1, *size + 1);
    cr_assert_eq(fread(bytes, 1, *size, file), *size);
    fclose(file);
    return bytes;
}

void capture(int target)
{
    int fd = memfd_create("output", 0);
    cr_assert_eq(dup2(fd, target), target);
    close(fd);
}

void expect_written(int fd, const char *text)
{
    char output[8192] = "";
    cr_assert_geq(pread(fd, output, sizeof output - 1, 0), 0);
    cr_expect_not_null(strstr(output, text), "'%s' is not in the output: %s", text, output);
}

void capture_log(void)
{
    capture(STDERR_FILENO);
}

void expect_logged(const char *text)
{
    expect_written(STDERR_FILENO, text);
}

void expect_valid_ptx(const char *text, const char *arch)
{
    char path[64];
    int fd = memfd_create("ptx", 0), status = -1;
    cr_assert_eq(write(fd, text, strlen(text)), (ssize_t)strlen(text));
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    char *arguments[] = {SOFT_PTXAS, "-O0", "-arch", (char *)arch, "-o", "/dev/null", path, NULL};
    pid_t child;
    cr_assert_eq(posix_spawn(&child, SOFT_PTXAS, NULL, NULL, arguments, environ), 0);
    waitpid(child, &status, 0);
    close(fd);
    cr_expect_eq(status, 0, "ptxas refuses the test's PTX");
}

uint64_t next_random(uint64_t *state)
{
    *state ^= *state << 13;
    *state ^= *state >> 7;
    *state ^= *state << 17;
    return *state;
}

CUdeviceptr device_memory(size_t size)
{
    CUdeviceptr memory;
    OK(cuMemAlloc(&memory, size));
    return memory;
}

uint32_t word_at(CUdeviceptr address)
{
    uint32_t word = 0;
    OK(cuMemcpyDtoH(&word, address, sizeof word));
    return word;
}

void append_nine(void *word)
{
    *(uint32_t *)word = *(uint32_t *)word * 10 + 9;
}

CUevent new_event(void)
{
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return event;
}

CUgraph new_graph(void)
{
    CUgraph graph;
    OK(cuGraphCreate(&graph, 0));
    return graph;
}

CUgraphExec instantiate(CUgraph graph)
{
    CUgraphExec exec;
    OK(cuGraphInstantiate(&exec, graph, 0));
    return exec;
}

void run_graph(CUgraphExec exec)
{
    OK(cuGraphLaunch(exec, NULL));
    OK(cuStreamSynchronize(NULL));
}
