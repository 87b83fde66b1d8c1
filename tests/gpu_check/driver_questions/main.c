/* driver_questions [QUESTION]: prints the driver's answer, or with no argument lists the questions.
 */
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/gpu_check/driver_questions/question.h"

static struct question questions[400];
static size_t question_count;

CUcontext context;
CUfunction put;

const char PUT[] = PREAMBLE ".visible .entry k(.param .u64 word, .param .u32 value) {\n"
                            ".reg .u64 a; .reg .u32 v; ld.param.u64 a, [word];\n"
                            "ld.param.u32 v, [value]; st.volatile.u32 [a], v; membar.sys; ret; }\n";

void add_question(struct question question)
{
    if (question_count == COUNT_OF(questions))
        abort();
    questions[question_count++] = question;
}

/* Each part leaves at once, since the next step may crash or hang. */
void say(const char *format, ...)
{
    static bool has_spoken;
    va_list arguments;
    va_start(arguments, format);
    fputs(has_spoken ? "; " : "", stdout);
    vprintf(format, arguments);
    va_end(arguments);
    fflush(stdout);
    has_spoken = true;
}

const char *name_of(CUresult result)
{
    const char *name = NULL;
    if (result == CUDA_SUCCESS)
        return "ok";
    return cuGetErrorName(result, &name) == CUDA_SUCCESS ? name + strlen("CUDA_ERROR_") : "unnamed";
}

const char *yes_or_no(bool is_so)
{
    return is_so ? "yes" : "no";
}

/* A question may leave work that would hold up the driver's own exit. */
static void finish(int status)
{
    putchar('\n');
    fflush(stdout);
    _exit(status);
}

void need(CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return;
    say("%.*s gave %s", (int)strcspn(call, "("), call, name_of(result));
    finish(EXIT_FAILURE);
}

void start(void)
{
    NEED(cuInit(0));
    NEED(cuDevicePrimaryCtxRetain(&context, 0));
    NEED(cuCtxSetCurrent(context));
    put = compile(PUT);
}

CUresult launch(CUfunction kernel, CUstream stream, const volatile void *word, uint32_t value)
{
    return cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&word, &value}, NULL);
}

CUfunction compile(const char *text)
{
    CUmodule module;
    CUfunction function;
    NEED(cuModuleLoadData(&module, text));
    NEED(cuModuleGetFunction(&function, module, "k"));
    return function;
}

int attribute(CUdevice_attribute which)
{
    int value;
    NEED(cuDeviceGetAttribute(&value, which, 0));
    return value;
}

CUstream new_stream(void)
{
    CUstream stream;
    NEED(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUevent new_event(void)
{
    CUevent event;
    NEED(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return event;
}

CUcontext new_context(void)
{
    CUcontext made;
    NEED(cuCtxCreate(&made, NULL, 0, 0));
    return made;
}

CUdeviceptr device_memory(size_t size)
{
    CUdeviceptr memory;
    NEED(cuMemAlloc(&memory, size));
    return memory;
}

void *pinned(size_t size)
{
    void *memory;
    NEED(cuMemHostAlloc(&memory, size, CU_MEMHOSTALLOC_PORTABLE));
    return memset(memory, 0, size);
}

void *ordinary(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    need(memory == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS, "mmap");
    return memory;
}

CUarray new_array(unsigned flags)
{
    CUarray array;
    CUDA_ARRAY3D_DESCRIPTOR shape = {1024, 1024, 0, CU_AD_FORMAT_UNSIGNED_INT32, 1, flags};
    NEED(cuArray3DCreate(&array, &shape));
    return array;
}

CUmemGenericAllocationHandle new_physical(size_t size, CUmemAllocationHandleType shared_as)
{
    CUmemGenericAllocationHandle physical;
    CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED, shared_as, .location = ON_DEVICE};
    NEED(cuMemCreate(&physical, size, &kind, 0));
    return physical;
}

CUdeviceptr map_physical(CUmemGenericAllocationHandle physical, size_t size)
{
    CUdeviceptr address;
    CUmemAccessDesc access = {ON_DEVICE, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    NEED(cuMemAddressReserve(&address, size, 0, 0, 0));
    NEED(cuMemMap(address, size, 0, physical, 0));
    NEED(cuMemSetAccess(address, size, &access, 1));
    return address;
}

void pause_ms(unsigned milliseconds)
{
    usleep(1000 * milliseconds);
}

int main(int count, char **words)
{
    for (const struct question *each = questions; each < questions + question_count; each++) {
        char name[128];
        snprintf(name, sizeof name, "%s.%s", each->topic, each->name);
        if (count == 1) {
            printf("%s\t%s\t%s\n", name, each->flags & ALONE ? "alone" : "shared", each->text);
        } else if (strcmp(name, words[1]) == 0) {
            if (!(each->flags & BARE))
                start();
            each->ask(each->detail);
            finish(EXIT_SUCCESS);
        }
    }
    if (count > 1)
        fprintf(stderr, "there is no question %s; run this with no argument for all\n", words[1]);
    return count > 1 ? 2 : EXIT_SUCCESS;
}
