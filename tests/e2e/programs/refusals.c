/* Kernels that the device refuses or ends. The test reads what this leaves on standard error. */
#include "tests/cuda/support/add.h"

#define PREAMBLE ".version 8.0\n.target sm_75\n.address_size 64\n"

static void load_invalid(const char *instruction)
{
    char text[256];
    snprintf(text, sizeof text, PREAMBLE ".entry k() { %s; }", instruction);
    FAILS(cuModuleLoadData(&(CUmodule){0}, text), CUDA_ERROR_INVALID_PTX);
}

static void an_unsupported_instruction(void)
{
    CUmodule module;
    CHECK(cuModuleLoadData(&module, PREAMBLE ".entry k() { pmevent 1; }"));
    FAILS(cuModuleGetFunction(&(CUfunction){0}, module, "k"), CUDA_ERROR_NOT_SUPPORTED);
}

static void machine_code(void)
{
    static const char CUBIN[64] = "\177ELF\2\1\1";
    FAILS(cuModuleLoadData(&(CUmodule){0}, CUBIN), CUDA_ERROR_NO_BINARY_FOR_GPU);
}

static void text_that_could_drive_a_terminal(void)
{
    load_invalid("\"\033[2J%n\377\"");
}

static void a_fault_in_a_kernel_with_a_long_name(void)
{
    char name[1000] = "", text[1200];
    CUmodule module;
    CUfunction kernel;
    memset(name, 'k', sizeof name - 1);
    snprintf(text, sizeof text, PREAMBLE ".entry %s() { st.global.u32 [16], 1; }", name);
    CHECK(cuModuleLoadData(&module, text));
    CHECK(cuModuleGetFunction(&kernel, module, name));
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    for (int i = 0; i < 3; i++)
        FAILS(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    puts("PASSED");
    exit(EXIT_SUCCESS);
}

/* The driver logs why the handle fails, which must not pass for the launch's reason. */
static void probing(void)
{
    FAILS(cuModuleGetFunction(&(CUfunction){0}, gpu.module, "absent"), CUDA_ERROR_NOT_FOUND);
    CUipcMemHandle own;
    CHECK(cuIpcGetMemHandle(&own, (CUdeviceptr)zeroed_words(1)));
    FAILS(cuIpcOpenMemHandle(&(CUdeviceptr){0}, own, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
          CUDA_ERROR_INVALID_CONTEXT);
    FAILS(cuLaunchKernel(kernel_named("add"), 0, 0, 0, 0, 0, 0, 0, NULL, NULL, NULL),
          CUDA_ERROR_INVALID_VALUE);
}

static void one_reason_many_times(void)
{
    for (int i = 0; i < 20; i++)
        load_invalid("nonesuch");
}

static void many_reasons(void)
{
    for (char name[] = "nonesuchA"; name[8] <= 'Z'; name[8]++)
        load_invalid(name);
    a_fault_in_a_kernel_with_a_long_name();
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(an_unsupported_instruction),
        CASE(machine_code),
        CASE(text_that_could_drive_a_terminal),
        CASE(probing),
        CASE(one_reason_many_times),
        CASE(many_reasons),
        CASE(a_fault_in_a_kernel_with_a_long_name),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
