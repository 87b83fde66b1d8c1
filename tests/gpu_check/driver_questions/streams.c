/* Streams, copies and contexts. */
#include <pthread.h>

#include "tests/gpu_check/driver_questions/question.h"

enum {
    STREAMS = 64
};

static bool is_stuck[STREAMS];

/* Looks while the hold lasts, even if the main thread is blocked. */
static void *look(void *words)
{
    pause_ms(HOLD_MS * 2 / 3);
    for (int i = 1; i < STREAMS; i++)
        is_stuck[i] = !((volatile uint32_t *)words)[i];
    return NULL;
}

static CUresult write_word(bool by_copy, CUstream stream, uint32_t *word, CUdeviceptr ones)
{
    return by_copy ? cuMemcpyDtoHAsync(word, ones, 4, stream) : launch(put, stream, word, 1);
}

/* Streams are dealt to queues in turn, so the first that is stuck behind stream 0 tells how many.
 */
static void count_queues(enum hold kind, bool by_copy)
{
    CUstream streams[STREAMS];
    uint32_t *words = pinned(sizeof(uint32_t) * STREAMS);
    CUdeviceptr ones = device_memory(4);
    pthread_t thread;
    NEED(cuMemsetD32(ones, 1, 1));
    NEED(cuCtxSynchronize());
    for (int i = 0; i < STREAMS; i++) {
        streams[i] = new_stream();
        NEED(write_word(by_copy, streams[i], &words[i], ones));
    }
    NEED(cuCtxSynchronize());
    memset(words, 0, sizeof(uint32_t) * STREAMS);
    hold(streams[0], kind);
    need(pthread_create(&thread, NULL, look, words) ? CUDA_ERROR_OPERATING_SYSTEM : 0, "thread");
    for (int i = 0; i < STREAMS; i++)
        NEED(write_word(by_copy, streams[i], &words[i], ones));
    pthread_join(thread, NULL);
    int stuck = 0, first = 0;
    for (int i = STREAMS - 1; i > 0; i--) {
        stuck += is_stuck[i];
        first = is_stuck[i] ? i : first;
    }
    say("%d of %d are held up", stuck, STREAMS - 1);
    if (stuck)
        say("the first is stream %d, which suggests as many queues", first);
}

#define QUEUES(name, kind, by_copy, text)                                                          \
    QUESTION_WITH(ALONE, queues, name, text)                                                       \
    {                                                                                              \
        count_queues(kind, by_copy);                                                               \
    }
QUEUES(kernels_behind_a_value, BY_VALUE, false, "Do other streams' kernels wait for a value?")
QUEUES(kernels_behind_a_host_function, BY_HOST_FUNCTION, false, "Or for a host function?")
QUEUES(kernels_behind_a_kernel, BY_KERNEL, false, "Or for a kernel with another behind it?")
QUEUES(copies_behind_a_value, BY_VALUE, true, "Do other streams' copies wait for a value?")
QUEUES(copies_behind_a_host_function, BY_HOST_FUNCTION, true, "Or for a host function?")

QUESTION(streams, depth, "How many launches can be queued before one waits?")
{
    CUstream stream = new_stream();
    uint32_t *word = pinned(4), count = 0;
    NEED(launch(put, stream, word, 0));
    hold(stream, BY_HOST_FUNCTION);
    for (; count < 20000 && is_held(); count++)
        NEED(launch(put, stream, word, 0));
    say("%s %u", is_held() ? "over" : "about", (count + 16) / 32 * 32);
}

QUESTION(streams, host_functions_in_turn, "Does a host function wait for another stream's?")
{
    volatile uint32_t *word = pinned(4);
    CUstream other = new_stream();
    NEED(launch(put, other, word, 0));
    hold(new_stream(), BY_HOST_FUNCTION);
    NEED(cuLaunchHostFunc(other, free, NULL));
    say_if_waited(cuStreamSynchronize(other));
}

QUESTION(streams, pageable_upload, "From what size does an upload wait for its own stream?")
{
    CUstream stream = new_stream();
    CUdeviceptr memory = device_memory(64 * MIB);
    void *bytes = ordinary(64 * MIB);
    size_t size = 1024;
    hold(stream, BY_VALUE);
    for (; size <= 64 * MIB; size *= 2) {
        NEED(cuMemcpyHtoDAsync(memory, bytes, size, stream));
        if (!is_held())
            break;
    }
    say("%s %zu KiB", is_held() ? "not below" : "from", size >> 10);
}

QUESTION(streams, blocking_upload, "Has cuMemcpyHtoD finished when it returns, and does it wait?")
{
    CUdeviceptr memory = device_memory(32 * MIB);
    void *bytes = ordinary(32 * MIB);
    bool has_finished = true;
    for (size_t size = 4; size <= 32 * MIB; size *= 2) {
        NEED(cuMemcpyHtoD(memory, bytes, size));
        has_finished &= cuStreamQuery(CU_STREAM_LEGACY) == CUDA_SUCCESS;
    }
    say("%s", yes_or_no(has_finished));
    hold(CU_STREAM_LEGACY, BY_VALUE);
    say_if_waited(cuMemcpyHtoD(memory, bytes, 4));
}

QUESTION(streams, peer_copy, "Has cuMemcpyPeer finished when it returns?")
{
    CUcontext other = new_context();
    CUdeviceptr theirs = device_memory(4);
    NEED(cuCtxSetCurrent(context));
    CUdeviceptr ours = device_memory(4);
    hold(CU_STREAM_LEGACY, BY_VALUE);
    say_if_waited(cuMemcpyPeer(ours, context, theirs, other, 4));
}

QUESTION(streams, priorities, "What priorities are there, and may the outputs be null?")
{
    int least, greatest;
    NEED(cuCtxGetStreamPriorityRange(&least, &greatest));
    say("%d to %d", least, greatest);
    TELL("null", cuCtxGetStreamPriorityRange(NULL, NULL));
}

static void call_back(void *stream)
{
    CUdevice device;
    TELL("cuCtxGetDevice", cuCtxGetDevice(&device));
    TELL("cuDeviceGet", cuDeviceGet(&device, 0));
    TELL("cuStreamQuery", cuStreamQuery(stream));
    TELL("cuMemAlloc", cuMemAlloc(&(CUdeviceptr){0}, 4));
}

QUESTION(streams, calls_from_a_host_function, "What do they give?")
{
    CUstream stream = new_stream();
    NEED(cuLaunchHostFunc(stream, call_back, new_stream()));
    NEED(cuStreamSynchronize(stream));
}

QUESTION(contexts, destroy, "Does destroying a context wait for its running kernel?")
{
    CUcontext other = new_context();
    hold(new_stream(), BY_KERNEL);
    say_if_waited(cuCtxDestroy(other));
}

QUESTION(contexts, foreign_function, "Can a function or kernel launch in another context?")
{
    CUlibrary library;
    CUkernel kernel;
    CUstream home = new_stream();
    uint32_t *word = pinned(4);
    NEED(cuLibraryLoadData(&library, PUT, NULL, NULL, 0, NULL, NULL, 0));
    NEED(cuLibraryGetKernel(&kernel, library, "k"));
    new_context();
    TELL("function, foreign stream", launch(put, new_stream(), word, 1));
    TELL("function, own stream but not current", launch(put, home, word, 1));
    TELL("kernel, stream that is not current", launch((CUfunction)kernel, home, word, 1));
}

QUESTION(contexts, green, "How do multiprocessors split, and is a launch held to its share?")
{
    static const char MARK[] = PREAMBLE
        ".visible .entry k(.param .u64 seen) { .reg .u64 a, i; .reg .u32 s; mov.u32 s, %smid;\n"
        "ld.param.u64 a, [seen]; cvt.u64.u32 i, s; add.u64 a, a, i; st.u8 [a], 1; ret; }\n";
    CUdevResource all, group;
    CUdevResourceDesc description;
    CUgreenCtx green;
    CUcontext share;
    NEED(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
    NEED(cuDevSmResourceSplitByCount(&group, &(unsigned){1}, &all, NULL, 0, 1));
    say("the least group is %u", group.sm.smCount);
    NEED(cuDevResourceGenerateDesc(&description, &group, 1));
    NEED(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    NEED(cuCtxFromGreenCtx(&share, green));
    NEED(cuCtxSetCurrent(share));
    uint8_t *seen = pinned(1024);
    NEED(cuLaunchKernel(compile(MARK), 2048, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&seen}, NULL));
    NEED(cuCtxSynchronize());
    unsigned used = 0;
    for (int i = 0; i < 1024; i++)
        used += seen[i];
    say("held to it: %s", yes_or_no(used <= group.sm.smCount));
}

static pthread_t logger;
static volatile int log_lines;

static void note_line(void *data, CUlogLevel level, char *message, size_t length)
{
    (void)data, (void)level, (void)message, (void)length;
    logger = pthread_self();
    log_lines++;
}

QUESTION(contexts, log, "Is a plain invalid argument logged, on which thread, and how many kept?")
{
    static char text[25600];
    size_t size = sizeof text;
    int kept = 0;
    NEED(cuLogsRegisterCallback(note_line, NULL, NULL));
    cuMemAlloc(NULL, 4);
    say("a null pointer is logged: %s", yes_or_no(log_lines));
    for (int i = 0; i < 150; i++)
        cuModuleLoad(&(CUmodule){0}, "/dev/null/module");
    pause_ms(100);
    if (log_lines)
        say("by the caller: %s", yes_or_no(pthread_equal(logger, pthread_self())));
    NEED(cuLogsDumpToMemory(NULL, text, &size, 0));
    for (size_t i = 0; i < size && i < sizeof text; i++)
        kept += text[i] == '\n';
    say("of 150 failed loads, %d lines are kept", kept);
}
