/* Seeded random programs over every kind of memory, with several streams and threads, properly
 * synchronized. Each is held against a model that does the same steps one after another.
 *
 *   random_programs FIRST COUNT [2|risky|pausing]     prints a digest of each one's final bytes
 *
 * Odd programs' host buffers are large. Kernels get their pointers as arguments or from tables, and
 * plain, offset or tagged. The CPU and running work announce data to each other with flags.
 *
 * A program asks for the device pointer of a large host buffer before it hides that. With `risky`
 * one in a hundred does not, and so may fault through vgpu.
 *
 * With the 2, half of the memory and streams are a second device's, with no peer access. There are
 * then no flags or hidden pointers.
 *
 * With `pausing` it says "paused" at seeded points, and reads a character. */
#ifdef __CUDACC__
typedef unsigned long long bits;

static __device__ unsigned *reveal(bits hidden, const bits *table, bits key, bits offset)
{
    return (unsigned *)((((table ? table[hidden] : hidden) ^ key) + offset) << 8 >> 8);
}

extern "C" __global__ void mix(bits hidden_to, bits hidden_from, const bits *table, bits key,
                               bits offset, unsigned count, unsigned salt)
{
    unsigned *to = reveal(hidden_to, table, key, offset);
    const unsigned *from = reveal(hidden_from, table, key, offset);
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        to[i] = to[i] * 3 + from[i] + salt;
}

extern "C" __global__ void mix_when_asked(volatile unsigned *to, const volatile unsigned *from,
                                          unsigned count, unsigned salt, volatile unsigned *asked,
                                          volatile unsigned *answered, unsigned round)
{
    while (*asked != round)
        __nanosleep(20000);
    __threadfence_system();
    for (unsigned i = 0; i < count; i++)
        to[i] = to[i] * 3 + from[i] + salt;
    __threadfence_system();
    *answered = round;
}
#else
#include <semaphore.h>
#include <time.h>
#include <unistd.h>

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
enum disguise {
    PLAIN,
    OFFSET,
    TOP_BYTE,
    XORED,
    DISGUISES
};
enum {
    BUFFERS = 2 * KINDS,
    WORDS = 300,
    LARGE_WORDS = 17000,
    STREAMS = 4,
    THREADS = 3,
    STEPS = 40,
    GRAPH_STEPS = 4,
    SMALL_TABLE = 16,
    LARGE_TABLE = 8200,
    PATIENCE_SECONDS = 30,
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
    enum disguise disguise;
    unsigned table_size; /* 0 if the pointers are arguments */
};

static struct {
    uint32_t seed, number, pause_seed;
    struct buffer buffers[BUFFERS];
    unsigned own[BUFFERS][LARGE_WORDS + 1]; /* for those that are the program's own memory */
    bool is_risky, pauses;
    struct {
        unsigned *asked, *answered;
    } flags[PINNED + 1]; /* managed and pinned, each in its own buffer */
    unsigned *gate, round;
    CUdeviceptr *tables[STREAMS];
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

static CUdeviceptr for_kernels(const struct buffer *buffer, unsigned word, bool is_hidden)
{
    CUdeviceptr address = (CUdeviceptr)buffer->words;
    if (buffer->kind == REGISTERED)
        CHECK(cuPointerGetAttribute(&address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address));
    if (buffer->kind >= (program.pauses ? MANAGED : PINNED) && is_hidden && program.number % 2 &&
        !program.is_risky)
        CHECK(cuMemHostGetDevicePointer(&address, buffer->words, 0));
    return address + word * sizeof(unsigned);
}

/* A flag gives no order that a race detector could see. */
__attribute__((no_sanitize("thread"))) static unsigned peek(const volatile unsigned *word)
{
    return *word;
}

__attribute__((no_sanitize("thread"))) static void poke(volatile unsigned *word, unsigned value)
{
    *word = value;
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
    bool may_hide = program.device_count == 1;
    unsigned place = may_hide && !for_graph ? below(8) : 0;
    step->table_size = place < 5 ? 0 : place < 7 ? SMALL_TABLE : LARGE_TABLE;
    step->disguise = may_hide && below(2) ? below(DISGUISES) : PLAIN;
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

/* Puts the two pointers in the stream's table, and replaces them with their places there. */
static CUdeviceptr *fill_table(CUdeviceptr pointers[2], unsigned size, int stream)
{
    static CUdeviceptr entries[LARGE_TABLE];
    memset(entries, 0, size * sizeof *entries);
    CUdeviceptr places[] = {size - 1 - below(size / 2), below(size / 2)};
    for (size_t i = 0; i < 2; i++) {
        entries[places[i]] = pointers[i];
        pointers[i] = places[i];
    }
    gpu_upload_async(program.tables[stream], entries, size * sizeof *entries,
                     program.streams[stream]);
    return program.tables[stream];
}

static void launch_mix(struct step *step, int stream)
{
    enter(device_of(stream));
    bool is_hidden = step->disguise != PLAIN || step->table_size == LARGE_TABLE;
    CUdeviceptr pointers[] = {for_kernels(step->to, step->to_at, is_hidden),
                              for_kernels(step->from, step->from_at, is_hidden)};
    CUdeviceptr key = step->disguise == XORED ? UINT64_MAX / 5 : 0,
                offset = step->disguise == OFFSET ? (CUdeviceptr)(1 + below(1 << 16)) << 20 : 0,
                tag = step->disguise == TOP_BYTE ? (CUdeviceptr)(1 + below(255)) << 56 : 0;
    for (size_t i = 0; i < 2; i++)
        pointers[i] = ((pointers[i] | tag) - offset) ^ key;
    CUdeviceptr *table = step->table_size ? fill_table(pointers, step->table_size, stream) : NULL;
    LAUNCH(mix, covering(step->count, 64, program.streams[stream]), pointers[0], pointers[1], table,
           key, offset, step->count, step->salt);
    enter(0);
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
        launch_mix(step, number);
    } else {
        CHECK(cuLaunchHostFunc(stream, apply_in_callback, step));
    }
}

static void compare(const struct buffer *buffer, const unsigned *words, const char *when)
{
    for (unsigned i = 0; i < WORDS; i++) {
        unsigned word = peek(words + i);
        EXPECT(word == buffer->model[i],
               "program %u: after %s, word %u of a buffer of kind %d is %u, not %u", program.number,
               when, i, buffer->kind, word, buffer->model[i]);
    }
}

static void check(struct buffer *buffer)
{
    unsigned copy[WORDS], *words = buffer->kind < MANAGED ? copy : buffer->words;
    settle(buffer);
    if (words == copy)
        gpu_download(copy, buffer->words, sizeof copy);
    compare(buffer, words, "a wait");
}

static void touch_on_the_cpu(void)
{
    struct buffer *buffer = pick(MANAGED, PAGEABLE, NULL);
    check(buffer);
    for (unsigned i = below(WORDS), end = i + below(WORDS - i); i <= end; i++)
        buffer->words[i] = buffer->model[i] = below(3);
}

/* By numbers of its own, so that the program stays the same. */
static void maybe_pause(const char *where)
{
    if (!program.pauses || next_random(&program.pause_seed) % 25)
        return;
    printf("paused %s\n", where);
    getchar();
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
    maybe_pause("in a capture");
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

static void fill_and_announce(const struct step *step, unsigned *flag)
{
    for (unsigned i = step->from_at; i < step->from_at + step->count; i++)
        poke(step->from->words + i, step->from->model[i] = below(3));
    apply(step, step->to->model, step->from->model);
    __atomic_store_n(flag, program.round, __ATOMIC_RELEASE);
}

/* A call could bring the flag or its data, so only a program that may have faulted makes any. */
static void await_announced(const struct buffer *buffer, const unsigned *flag, int stream)
{
    for (time_t began = time(NULL); peek(flag) != program.round; usleep(20)) {
        EXPECT(time(NULL) - began < PATIENCE_SECONDS, "program %u: no flag came", program.number);
        if (program.is_risky)
            gpu_stream_done(program.streams[stream]);
    }
    bool is_pinned = flag == program.flags[PINNED].answered;
    compare(buffer, buffer->words, is_pinned ? "a pinned flag" : "a managed flag");
}

/* Only a copy, since a launch may have to load its kernel, and so wait for the gate. */
static void run_gated(int stream)
{
    struct step *step = invent(false);
    step->verb = COPY;
    step->to = &program.buffers[DEVICE];
    step->from = pick(MANAGED, REGISTERED, NULL);
    check(step->from);
    claim(step->to, stream);
    claim(step->from, stream);
    CHECK(cuStreamWaitValue32(program.streams[stream], (CUdeviceptr)program.gate, ++program.round,
                              CU_STREAM_WAIT_VALUE_GEQ));
    issue(step, stream);
    fill_and_announce(step, program.gate);
}

/* A running kernel waits for the CPU's data, and the CPU for the kernel's. */
static void run_handshake(int stream)
{
    struct step *step = invent(false);
    step->verb = MIX;
    step->to = pick(MANAGED, REGISTERED, NULL);
    step->from = pick(MANAGED, REGISTERED, step->to);
    unsigned *asked = program.flags[MANAGED + below(2)].asked,
             *answered = program.flags[MANAGED + below(2)].answered;
    CUdeviceptr to = for_kernels(step->to, step->to_at, false),
                from = for_kernels(step->from, step->from_at, false);
    check(step->from);
    claim(step->to, stream);
    claim(step->from, stream);
    program.round++;
    LAUNCH(mix_when_asked, one_thread(program.streams[stream]), to, from, step->count, step->salt,
           asked, answered, program.round);
    /* This starts work that a driver has held back. */
    EXPECT(!gpu_stream_done(program.streams[stream]), "a kernel did not wait for its flag");
    fill_and_announce(step, asked);
    await_announced(step->to, answered, stream);
}

static void run_step(struct step *step, int stream)
{
    claim(step->to, stream);
    claim(step->from, stream);
    issue(step, stream);
    apply(step, step->to->model, step->from->model);
}

/* The stream raises a flag after any step that writes host memory. */
static void run_announced(int stream)
{
    struct step *step = invent(false);
    unsigned *flag = program.flags[PINNED].answered;
    if (step->verb != CALL)
        step->to = pick(MANAGED, REGISTERED, step->from);
    run_step(step, stream);
    CHECK(cuStreamWriteValue32(program.streams[stream], (CUdeviceptr)flag, ++program.round, 0));
    await_announced(step->to, flag, stream);
}

static void take_a_step(void)
{
    static void (*const WITH_FLAGS[])(int) = {run_gated, run_gated, run_handshake, run_announced};
    unsigned choice = below(40);
    int stream = (int)below(STREAMS);
    if (choice < COUNT_OF(WITH_FLAGS) && program.device_count == 1)
        WITH_FLAGS[choice](stream);
    else if (choice < 10)
        touch_on_the_cpu();
    else if (choice < 12)
        run_graph();
    else
        run_step(confine(invent(false), stream, false), stream);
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

/* A session with managed memory can't be parked, so one that pauses has more pinned memory. */
static bool is_managed(enum kind kind)
{
    return kind == MANAGED && !program.pauses;
}

static void allocate(struct buffer *buffer, enum kind kind, unsigned *own)
{
    size_t size = (program.number % 2 && kind >= MANAGED ? LARGE_WORDS : WORDS) * sizeof *own;
    CUdeviceptr address = (CUdeviceptr)own;
    if (kind == DEVICE)
        CHECK(cuMemAlloc(&address, size));
    else if (kind == POOLED)
        CHECK(cuMemAllocAsync(&address, size, NULL));
    else if (is_managed(kind))
        CHECK(cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
    else if (kind <= PINNED)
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
    else if (buffer->kind == DEVICE || is_managed(buffer->kind))
        gpu_free(buffer->words);
    else if (buffer->kind <= PINNED)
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

static unsigned *new_flag(enum kind kind)
{
    CUdeviceptr flag;
    if (is_managed(kind))
        CHECK(cuMemAllocManaged(&flag, sizeof(unsigned), CU_MEM_ATTACH_GLOBAL));
    else
        flag = (CUdeviceptr)gpu_allocate_pinned(sizeof(unsigned));
    return memset((void *)flag, 0, sizeof(unsigned));
}

static void allocate_flags_and_tables(void)
{
    program.gate = new_flag(PINNED);
    for (enum kind kind = MANAGED; kind <= PINNED; kind++) {
        program.flags[kind].asked = new_flag(kind);
        program.flags[kind].answered = new_flag(kind);
    }
    for (size_t i = 0; i < STREAMS; i++)
        program.tables[i] = gpu_allocate(LARGE_TABLE * sizeof *program.tables[i]);
}

static uint32_t run_program(uint32_t number)
{
    uint32_t digest = 0;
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
        maybe_pause("between steps");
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
             count = (uint32_t)strtoul(argv[2], NULL, 10);
    bool takes_risks = argc == 4 && strcmp(argv[3], "risky") == 0;
    program.pauses = argc == 4 && strcmp(argv[3], "pausing") == 0;
    program.pause_seed = first;
    program.device_count = argc == 4 && !takes_risks && !program.pauses ? 2 : 1;
    setvbuf(stdout, NULL, _IOLBF, 0);
    open_devices();
    if (program.device_count == 1)
        allocate_flags_and_tables();
    CHECK(sem_init(&program.done, 0, 0));
    for (size_t i = 0; i < THREADS; i++) {
        CHECK(sem_init(&program.turns[i], 0, 0));
        CHECK(pthread_detach(start_thread(take_turns, &program.turns[i])));
    }
    for (uint32_t number = first; number < first + count; number++) {
        program.is_risky = takes_risks && number % 100 == 19;
        printf("%u %08x\n", number, run_program(number));
    }
    enter(0);
    return gpu_passed();
}
#endif
