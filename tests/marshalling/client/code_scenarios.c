/* Kernels by name, the JIT's logs, graphs that kernels see, and the occupancy search that calls the
 * program. */
#include <stdlib.h>

#include "tests/marshalling/client/scenario.h"

void check_kernels(void)
{
    CUkernel kernels[KERNEL_COUNT] = {0};
    uint64_t real[KERNEL_COUNT];
    char names[KERNEL_COUNT][32];
    record_next("cuLibraryGetKernel", KERNEL_COUNT, CUDA_SUCCESS);
    SUCCEEDS(cuLibraryEnumerateKernels(kernels, KERNEL_COUNT, FIXTURE(CUlibrary, 1)));
    for (int i = 0; i < KERNEL_COUNT; i++) {
        snprintf(names[i], sizeof names[i], KERNEL_NAME, i);
        SAME(arrived(i, "name"), hash_of(names[i], strlen(names[i])));
        SAME(arrived(i, "library"), DRIVERS(CUlibrary, 1));
        real[i] = given(i, "pKernel");
    }
    for (int i = 0; i < KERNEL_COUNT; i++) {
        const char *name = "";
        CUlibrary library = NULL;
        SUCCEEDS(cuKernelGetName(&name, kernels[i]));
        SAME(strcmp(name, names[i]), 0);
        SUCCEEDS(cuKernelGetLibrary(&library, kernels[i]));
        SAME(library, FIXTURE(CUlibrary, 1));
        struct handle kernel = {"CUkernel", (uintptr_t)kernels[i], real[i]};
        handle_learn(&kernel);
        handle_probe(&kernel);
    }
    record_next("cuLibraryEnumerateKernels", 1, CUDA_ERROR_ILLEGAL_STATE);
    RETURNS(cuLibraryEnumerateKernels(kernels, 1, FIXTURE(CUlibrary, 2)), CUDA_ERROR_ILLEGAL_STATE);
    SAME(arrived(0, "lib"), DRIVERS(CUlibrary, 2));
}

/* With no context, the stub does not answer from what came with the lookup. The first question then
 * brings every answer. */
void check_code_attributes(void)
{
    int of_function[CU_FUNC_ATTRIBUTE_MAX], of_kernel[CU_FUNC_ATTRIBUTE_MAX], value;
    while (cuCtxPopCurrent(NULL) == CUDA_SUCCESS) {
    }
    record_next("cuFuncGetAttribute", CU_FUNC_ATTRIBUTE_MAX, CUDA_SUCCESS);
    for (CUfunction_attribute i = 0; i < CU_FUNC_ATTRIBUTE_MAX; i++)
        SUCCEEDS(cuFuncGetAttribute(&of_function[i], i, FIXTURE(CUfunction, 1)));
    for (unsigned i = 0; i < CU_FUNC_ATTRIBUTE_MAX; i++) {
        SAME(arrived(i, "attrib"), i);
        SAME(arrived(i, "hfunc"), DRIVERS(CUfunction, 1));
        SAME((unsigned)of_function[i], (unsigned)given(i, "pi"));
    }
    record_next("cuKernelGetAttribute", CU_FUNC_ATTRIBUTE_MAX, CUDA_SUCCESS);
    for (CUfunction_attribute i = 0; i < CU_FUNC_ATTRIBUTE_MAX; i++)
        SUCCEEDS(cuKernelGetAttribute(&of_kernel[i], i, FIXTURE(CUkernel, 1), 1));
    for (unsigned i = 0; i < CU_FUNC_ATTRIBUTE_MAX; i++) {
        SAME(arrived(i, "attrib"), i);
        SAME(arrived(i, "kernel"), DRIVERS(CUkernel, 1));
        SAME(arrived(i, "dev"), DRIVERS(CUdevice, 1));
        SAME((unsigned)of_kernel[i], (unsigned)given(i, "pi"));
    }
    record_next("cuFuncGetAttribute", 1, ERROR);
    RETURNS(cuFuncGetAttribute(&value, CU_FUNC_ATTRIBUTE_MAX, FIXTURE(CUfunction, 1)), ERROR);
    SAME(arrived(0, "attrib"), CU_FUNC_ATTRIBUTE_MAX);
    record_next("cuKernelGetAttribute", 1, ERROR);
    RETURNS(cuKernelGetAttribute(NULL, 0, FIXTURE(CUkernel, 1), 1), ERROR);
    SAME(arrived(0, "pi?"), 0);
}

/* The error log is too short for what the driver has to say. */
struct logs {
    char info[64], error[12];
    CUjit_option keys[4];
    void *values[4];
};

static void logs_init(struct logs *logs)
{
    *logs = (struct logs){
        .keys = {CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, CU_JIT_ERROR_LOG_BUFFER,
                 CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES},
        .values = {logs->info, (void *)sizeof logs->info, logs->error, (void *)sizeof logs->error}};
}

static void expect_logs(const struct logs *logs)
{
    SAME(strcmp(logs->info, INFO_LOG), 0);
    SAME(strlen(logs->error), sizeof logs->error - 1);
    SAME(strncmp(logs->error, ERROR_LOG, sizeof logs->error - 1), 0);
    SAME(logs->values[0], logs->info);
    SAME(logs->values[1], strlen(INFO_LOG));
    SAME(logs->values[2], logs->error);
    SAME(logs->values[3], sizeof logs->error - 1);
}

/* PTX in a file has no terminator, and the driver needs one. */
static void check_linked_file(CUlinkState link)
{
    static const char PTX[] = ".version 8.0";
    char path[FILENAME_MAX];
    snprintf(path, sizeof path, "%s.ptx", getenv(TAPE_VARIABLE));
    FILE *file = fopen(path, "we");
    if (!file || fputs(PTX, file) < 0 || fclose(file) != 0)
        give_up("cannot write %s", path);
    record_next("cuLinkAddData", 1, CUDA_SUCCESS);
    SUCCEEDS(cuLinkAddFile(link, CU_JIT_INPUT_PTX, path, 0, NULL, NULL));
    SAME(arrived(0, "data"), hash_of(PTX, sizeof PTX));
    SAME(arrived(0, "name"), hash_of(path, strlen(path)));
}

void check_jit_logs(void)
{
    struct logs logs;
    CUmodule module;
    CUlibrary library;
    CUlinkState link = NULL;
    logs_init(&logs);
    RETURNS(cuModuleLoadDataEx(&module, "PTX", 4, logs.keys, logs.values), CUDA_ERROR_INVALID_PTX);
    expect_logs(&logs);
    logs_init(&logs);
    RETURNS(cuLibraryLoadData(&library, "PTX", logs.keys, logs.values, 4, NULL, NULL, 0),
            CUDA_ERROR_INVALID_PTX);
    expect_logs(&logs);
    logs_init(&logs);
    SUCCEEDS(cuLinkCreate(4, logs.keys, logs.values, &link));
    check_linked_file(link);
    expect_logs(&logs);
    SUCCEEDS(cuLinkDestroy(link));
}

/* Kernels read these values, so the program must get the driver's own. */
void check_device_graphs(void)
{
    CUgraphExec executable = NULL;
    record_next("cuGraphInstantiateWithFlags", 1, CUDA_SUCCESS);
    SUCCEEDS(cuGraphInstantiateWithFlags(&executable, FIXTURE(CUgraph, 0),
                                         CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH));
    SAME(executable, given(0, "phGraphExec"));
    record_next("cuGraphExecDestroy", 1, CUDA_SUCCESS);
    SUCCEEDS(cuGraphExecDestroy(executable));
    SAME(arrived(0, "hGraphExec"), executable);

    CUkernelNodeAttrValue value = {.deviceUpdatableKernelNode.deviceUpdatable = 1};
    record_next("cuGraphKernelNodeGetAttribute", 1, CUDA_SUCCESS);
    SUCCEEDS(cuGraphKernelNodeSetAttribute(
        FIXTURE(CUgraphNode, 1), CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, &value));
    SAME(arrived(0, "hNode"), DRIVERS(CUgraphNode, 1));
    SAME(value.deviceUpdatableKernelNode.devNode,
         given(0, "value_out.deviceUpdatableKernelNode.devNode"));
}

/* The driver says that as many blocks fit as this gives, plus the flags. */
static size_t best_at_96(int block_size)
{
    return block_size == 96 ? 50 : 1;
}

void check_occupancy_search(void)
{
    int grid = 0, block = 0;
    int processors = device_attribute(driver_device(0), CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    SUCCEEDS(cuOccupancyMaxPotentialBlockSizeWithFlags(&grid, &block, FIXTURE(CUfunction, 0),
                                                       best_at_96, 0, 256, 1));
    SAME(block, 96);
    SAME(grid, 51 * processors);
}
