/* Seeded random programs over every kind of memory, with several streams and threads, properly
 * synchronized. Each is held against a model that does the same steps one after another.
 *
 *   random_programs FIRST COUNT [2]     prints a digest of every program's final bytes
 *
 * Odd programs' host buffers are large. Even ones hide their pointers from the launch. Some work
 * waits behind a flag, which the CPU raises after it has filled the source.
 *
 * With the 2, half of the memory and streams are a second device's, with no peer access. */
#ifdef __CUDACC__
extern "C" __global__ void mix(unsigned long long to_bits, unsigned long long from_bits,
                               unsigned long long key, unsigned count, unsigned salt)
{
    unsigned *to = (unsigned *)(to_bits ^ key);
    const unsigned *from = (const unsigned *)(from_bits ^ key);
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        to[i] = to[i] * 3 + from[i] + salt;
}
#else
#include <semaphore.h>

#include "tests/cuda/support/cases.h"

enum kind {
    DEVICE,
    POOLED,
    MANAGED,
    PINNED,
    REGISTERED,
    PAGEABLE,
    KINDS
};
enum verb {
    COPY,
    SET,
    MIX,
    CALL,
    VERBS
};
enum {
    BUFFERS = 2 * KINDS,
    WORDS = 300,
    LARGE_WORDS = 17000,
    STREAMS = 4,
    THREADS = 3,
    STEPS = 40,
    GRAPH_STEPS = 4,
    IDLE = -1
};

struct buffer {
    enum kind kind;
    unsigned *words, model[WORDS];
    int user; /* the stream that last used it, until that is known to be done */
};

struct step {
    enum verb verb;
    struct buffer *to, *from;
    unsigned to_at, from_at, count, salt;
};

static struct {
    uint32_t seed, number;
    struct buffer buffers[BUFFERS];
    unsigned own[BUFFERS][LARGE_WORDS + 1]; /* for those that are the program's own memory */
    unsigned *flag, raised;
    CUstream streams[STREAMS];
    int device_count;
    struct {
        CUcontext context;
        CUmodule module;
        CUevent event;
    } devices[2];
    struct step steps[STEPS * GRAPH_STEPS]; /* callbacks point at these */
    size_t step_count;
    sem_t turns[THREADS], done;
} program;

static unsigned below(unsigned bound)
{
    return next_random(&program.seed) % bound;
}

static int device_of(int stream)
{
    return stream / 2 % program.device_count;
}

/* A call that names a stream needs no particular context, so few do this. */
static void enter(int device)
{
    if (program.device_count > 1)
        CHECK(cuCtxSetCurrent(program.devices[device].context));
    gpu.module = program.devices[device].module;
}

static CUdeviceptr for_kernels(const struct buffer *buffer)
{
    CUdeviceptr address = (CUdeviceptr)buffer->words;
    if (buffer->kind == REGISTERED)
        CHECK(cuPointerGetAttribute(&address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address));
    return address;
}

/* Waits for the buffer's stream, by any proof of completion. */
static void settle(struct buffer *buffer)
{
    if (buffer->user == IDLE)
        return;
    CUstream stream = program.streams[buffer->user];
    int device = device_of(buffer->user);
    CUevent event = program.devices[device].event;
    unsigned proof = below(4);
    buffer->user = IDLE;
    if (proof == 0) {
        gpu_stream_synchronize(stream);
    } else if (proof == 1) {
        gpu_event_record(event, stream);
        gpu_event_synchronize(event);
    } else if (proof == 2) {
        while (!gpu_stream_done(stream))
            sched_yield();
    } else {
        enter(device);
        gpu_synchronize();
        enter(0);
    }
}

static void claim(struct buffer *buffer, int stream)
{
    /* A copy may read pageable memory at the call. */
    if (buffer->kind == PAGEABLE || (buffer->user != stream && below(4) == 0))
        settle(buffer);
    if (buffer->user != IDLE && buffer->user != stream) {
        CUevent event = program.devices[device_of(buffer->user)].event;
        gpu_event_record(event, program.streams[buffer->user]);
        gpu_stream_wait(program.streams[stream], event);
    }
    buffer->user = stream;
}

static struct buffer *pick(enum kind first, enum kind last, const struct buffer *other)
{
    struct buffer *buffer;
    do
        buffer = &program.buffers[below(BUFFERS)];
    while (buffer->kind < first || buffer->kind > last || buffer == other);
    return buffer;
}

static struct step *invent(bool for_graph)
{
    struct step *step = &program.steps[program.step_count++];
    enum verb verb = step->verb = below(VERBS);
    enum kind first = verb == CALL ? PINNED : DEVICE, last = verb == COPY ? PAGEABLE : REGISTERED;
    step->to = pick(first, last, NULL);
    step->from = pick(first, last, step->to);
    bool is_whole = for_graph && (step->to->kind == PAGEABLE || step->from->kind == PAGEABLE);
    step->count = is_whole ? WORDS : 1 + below(WORDS);
    step->to_at = below(WORDS - step->count + 1);
    step->from_at = below(WORDS - step->count + 1);
    step->salt = below(3); /* few values, so that a write often changes nothing */
    return step;
}

/* Kernels and graphs keep to the memory that their own device can reach. */
static struct step *confine(struct step *step, int stream, bool for_graph)
{
    struct buffer *own = &program.buffers[device_of(stream) * KINDS];
    if (program.device_count == 1 || (step->verb != MIX && !for_graph))
        return step;
    if (step->to->kind < MANAGED)
        step->to = &own[step->to->kind];
    if (step->from->kind < MANAGED)
        step->from =
            &own[step->to == &own[step->from->kind] ? !step->from->kind : step->from->kind];
    return step;
}

static void apply(const struct step *step, unsigned *to, const unsigned *from)
{
    to += step->to_at;
    from += step->from_at;
    for (unsigned i = 0; i < step->count; i++)
        to[i] = step->verb == COPY  ? from[i]
                : step->verb == SET ? step->salt
                                    : to[i] * 3 + from[i] + step->salt;
}

static void apply_in_callback(void *argument)
{
    const struct step *step = argument;
    apply(step, step->to->words, step->from->words);
}

static void issue(struct step *step, int number)
{
    CUstream stream = program.streams[number];
    size_t to_at = step->to_at * sizeof(unsigned), from_at = step->from_at * sizeof(unsigned);
    if (step->verb == COPY) {
        CHECK(cuMemcpyAsync((CUdeviceptr)step->to->words + to_at,
                            (CUdeviceptr)step->from->words + from_at,
                            step->count * sizeof(unsigned), stream));
    } else if (step->verb == SET) {
        CHECK(cuMemsetD32Async((CUdeviceptr)step->to->words + to_at, step->salt, step->count,
                               stream));
    } else if (step->verb == MIX) {
        enter(device_of(number));
        CUdeviceptr key = program.number % 2 || program.device_count > 1 ? 0 : UINT64_MAX / 5;
        CUdeviceptr to = (for_kernels(step->to) + to_at) ^ key,
                    from = (for_kernels(step->from) + from_at) ^ key;
        LAUNCH(mix, covering(step->count, 64, stream), to, from, key, step->count, step->salt);
        enter(0);
    } else {
        CHECK(cuLaunchHostFunc(stream, apply_in_callback, step));
    }
}

static void check(struct buffer *buffer)
{
    unsigned copy[WORDS], *words = buffer->kind < MANAGED ? copy : buffer->words;
    settle(buffer);
    if (words == copy)
        gpu_download(copy, buffer->words, sizeof copy);
    for (unsigned i = 0; i < WORDS; i++)
        EXPECT(words[i] == buffer->model[i],
               "program %u: word %u of a buffer of kind %d is %u, not %u", program.number, i,
               buffer->kind, words[i], buffer->model[i]);
}

static void touch_on_the_cpu(void)
{
    struct buffer *buffer = pick(MANAGED, PAGEABLE, NULL);
    check(buffer);
    for (unsigned i = below(WORDS), end = i + below(WORDS - i); i <= end; i++)
        buffer->words[i] = buffer->model[i] = below(3);
}

static void run_graph(void)
{
    int stream = 1 + (int)below(STREAMS - 1);
    struct step *steps[GRAPH_STEPS];
    CUgraph graph;
    CUgraphExec executable;
    CHECK(cuStreamBeginCapture(program.streams[stream], (CUstreamCaptureMode)below(3)));
    for (size_t i = 0; i < GRAPH_STEPS; i++)
        issue(steps[i] = confine(invent(true), stream, true), stream);
    CHECK(cuStreamEndCapture(program.streams[stream], &graph));
    CHECK(cuGraphInstantiate(&executable, graph, 0));
    for (int launch = 0; launch < 2; launch++) {
        touch_on_the_cpu();
        for (size_t i = 0; i < GRAPH_STEPS; i++) {
            claim(steps[i]->to, stream);
            claim(steps[i]->from, stream);
            apply(steps[i], steps[i]->to->model, steps[i]->from->model);
        }
        CHECK(cuGraphLaunch(executable, program.streams[stream]));
    }
    CHECK(cuGraphExecDestroy(executable));
    CHECK(cuGraphDestroy(graph));
}

/* Only a copy, since a launch may have to load its kernel, and so wait for the gate. */
static void run_gated(void)
{
    int stream = (int)below(STREAMS);
    struct step *step = invent(false);
    step->verb = COPY;
    step->to = &program.buffers[device_of(stream) * KINDS + DEVICE];
    step->from = pick(PINNED, REGISTERED, NULL);
    check(step->from);
    claim(step->to, stream);
    claim(step->from, stream);
    CHECK(cuStreamWaitValue32(program.streams[stream], (CUdeviceptr)program.flag, ++program.raised,
                              CU_STREAM_WAIT_VALUE_GEQ));
    issue(step, stream);
    for (unsigned i = step->from_at; i < step->from_at + step->count; i++)
        step->from->words[i] = step->from->model[i] = below(3);
    apply(step, step->to->model, step->from->model);
    __atomic_store_n(program.flag, program.raised, __ATOMIC_RELEASE);
}

static void take_a_step(void)
{
    unsigned choice = below(20);
    if (choice == 0) {
        run_graph();
    } else if (choice == 1 && program.device_count == 1) {
        run_gated();
    } else if (choice < 5) {
        touch_on_the_cpu();
    } else {
        struct step *step = invent(false);
        int stream = (int)below(STREAMS);
        confine(step, stream, false);
        claim(step->to, stream);
        claim(step->from, stream);
        issue(step, stream);
        apply(step, step->to->model, step->from->model);
    }
}

static void *take_turns(void *turn)
{
    gpu_enter_thread();
    while (sem_wait(turn) == 0) {
        take_a_step();
        CHECK(sem_post(&program.done));
    }
    return NULL;
}

static void allocate(struct buffer *buffer, enum kind kind, unsigned *own)
{
    size_t size = (program.number % 2 && kind >= MANAGED ? LARGE_WORDS : WORDS) * sizeof *own;
    CUdeviceptr address = (CUdeviceptr)own;
    if (kind == DEVICE)
        CHECK(cuMemAlloc(&address, size));
    else if (kind == POOLED)
        CHECK(cuMemAllocAsync(&address, size, NULL));
    else if (kind == MANAGED)
        CHECK(cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
    else if (kind == PINNED)
        address = (CUdeviceptr)gpu_allocate_pinned(size);
    else if (kind == REGISTERED)
        CHECK(cuMemHostRegister(own, size,
                                CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_PORTABLE));
    *buffer = (struct buffer){.kind = kind, .words = (unsigned *)address, .user = IDLE};
    for (unsigned i = 0; i < WORDS; i++)
        buffer->model[i] = below(3);
    CHECK(cuMemcpy(address, (CUdeviceptr)buffer->model, sizeof buffer->model));
}

static void release(const struct buffer *buffer)
{
    if (buffer->kind == POOLED)
        CHECK(cuMemFreeAsync((CUdeviceptr)buffer->words, NULL));
    else if (buffer->kind <= MANAGED)
        gpu_free(buffer->words);
    else if (buffer->kind == PINNED)
        gpu_free_pinned(buffer->words);
    else if (buffer->kind == REGISTERED)
        CHECK(cuMemHostUnregister(buffer->words));
}

static void synchronize_all(void)
{
    for (int device = program.device_count; device--;) {
        enter(device);
        gpu_synchronize();
    }
}

static void open_devices(void)
{
    gpu_start();
    program.devices[0].context = gpu.context;
    program.devices[0].module = gpu.module;
    for (int device = 0; device < program.device_count; device++) {
        if (device) {
            CHECK(cuDevicePrimaryCtxRetain(&program.devices[device].context, device));
            enter(device);
            CHECK(cuModuleLoadData(&program.devices[device].module, kernel_image));
        }
        program.devices[device].event = new_event();
    }
    for (int i = 1; i < STREAMS; i++) {
        enter(device_of(i));
        program.streams[i] = new_stream(i > 1 ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT);
    }
}

static uint32_t run_program(uint32_t number, uint32_t digest)
{
    program.seed = program.number = number;
    program.step_count = 0;
    for (int i = 0; i < BUFFERS; i++) {
        enter(i / KINDS % program.device_count);
        allocate(&program.buffers[i], (enum kind)(i % KINDS), program.own[i]);
    }
    synchronize_all();
    for (int step = 0; step < STEPS; step++) {
        CHECK(sem_post(&program.turns[below(THREADS)]));
        CHECK(sem_wait(&program.done));
    }
    for (size_t i = 0; i < BUFFERS; i++) {
        check(&program.buffers[i]);
        for (size_t w = 0; w < WORDS; w++)
            digest = digest * 31 + program.buffers[i].model[w];
    }
    synchronize_all();
    for (int i = 0; i < BUFFERS; i++) {
        enter(i / KINDS % program.device_count);
        release(&program.buffers[i]);
    }
    return digest;
}

int main(int argc, char **argv)
{
    EXPECT(argc == 3 || argc == 4, "give the first program's number, and how many to run");
    uint32_t first = (uint32_t)strtoul(argv[1], NULL, 10),
             count = (uint32_t)strtoul(argv[2], NULL, 10), digest = 0;
    program.device_count = argc == 4 ? 2 : 1;
    open_devices();
    CHECK(cuMemAllocHost((void **)&program.flag, sizeof *program.flag));
    *program.flag = 0;
    CHECK(sem_init(&program.done, 0, 0));
    for (size_t i = 0; i < THREADS; i++) {
        CHECK(sem_init(&program.turns[i], 0, 0));
        CHECK(pthread_detach(start_thread(take_turns, &program.turns[i])));
    }
    for (uint32_t number = first; number < first + count; number++)
        digest = run_program(number, digest);
    enter(0);
    printf("%08x\n", digest);
    return gpu_passed();
}
#endif
