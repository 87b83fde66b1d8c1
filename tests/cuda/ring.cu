/* An all-reduce between four processes, whose kernels spin on one another's memory as NCCL's do.
 * Ranks take the devices in turn. The first process only starts them, and passes their messages. */
enum {
    RANKS = 4,
    CHUNK = 32, /* words, and threads */
    WORDS = RANKS * CHUNK,
};

/* A rank's own, which the one before it writes. Both counts are of steps. */
struct inbox {
    unsigned arrived, consumed;
    unsigned words[CHUNK];
};

#ifdef __CUDACC__
static __device__ bool reaches(volatile unsigned *count, unsigned wanted, volatile unsigned *stop)
{
    while (threadIdx.x == 0 && *count < wanted && !*stop) {
    }
    bool has_stopped = __syncthreads_or(threadIdx.x == 0 && *count < wanted);
    __threadfence_system();
    return !has_stopped;
}

static __device__ void announce(volatile unsigned *count, unsigned value)
{
    __threadfence_system();
    __syncthreads();
    if (threadIdx.x == 0)
        *count = value;
}

extern "C" __global__ void all_reduce(unsigned *words, volatile struct inbox *own,
                                      volatile struct inbox *next, unsigned rank, unsigned round,
                                      volatile unsigned *stop)
{
    for (unsigned i = 0, step = round * 2 * (RANKS - 1); i < 2 * (RANKS - 1); i++, step++) {
        if (!reaches(&next->consumed, step, stop))
            return;
        next->words[threadIdx.x] = words[(rank + 2 * RANKS - i) % RANKS * CHUNK + threadIdx.x];
        announce(&next->arrived, step + 1);
        if (!reaches(&own->arrived, step + 1, stop))
            return;
        unsigned *word = &words[(rank + 2 * RANKS - 1 - i) % RANKS * CHUNK + threadIdx.x];
        *word = own->words[threadIdx.x] + (i < RANKS - 1 ? *word : 0);
        announce(&own->consumed, step + 1);
    }
}

extern "C" __global__ void add_index(unsigned *words, unsigned factor)
{
    words[threadIdx.x] += factor * threadIdx.x + 1;
}
#else
#include <signal.h>

#include "tests/cuda/support/peer.h"

#define AS_DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

enum {
    QUEUED = 20, /* collectives that wait behind one that can't end */
};

struct role {
    unsigned rank;
    bool is_on_host;
};

static struct {
    struct role role;
    CUmemAllocationProp place;
    size_t size;
    struct inbox *own, *next;
    unsigned *words, *stop;
    unsigned round;
    CUstream stream;
} ring;

/* Releases the handle. */
static struct inbox *map(CUmemGenericAllocationHandle handle)
{
    CUdeviceptr base;
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, gpu.device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK(cuMemAddressReserve(&base, ring.size, 0, 0, 0));
    CHECK(cuMemMap(base, ring.size, 0, handle, 0));
    CHECK(cuMemSetAccess(base, ring.size, &access, 1));
    CHECK(cuMemRelease(handle));
    return (struct inbox *)base;
}

static void move_to_device(CUdevice device)
{
    gpu_stop();
    gpu.device = device;
    CHECK(cuDevicePrimaryCtxRetain(&gpu.context, gpu.device));
    gpu_enter_thread();
    CHECK(cuModuleLoadData(&gpu.module, kernel_image));
}

static void join_ring(void)
{
    int count, descriptor;
    HEAR(ring.role);
    CHECK(cuDeviceGetCount(&count));
    move_to_device((CUdevice)ring.role.rank % count);
    ring.place = (CUmemAllocationProp){CU_MEM_ALLOCATION_TYPE_PINNED, AS_DESCRIPTOR,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device}};
    if (ring.role.is_on_host)
        ring.place.location = (CUmemLocation){CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
    CUmemGenericAllocationHandle handle;
    CHECK(cuMemGetAllocationGranularity(&ring.size, &ring.place, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    CHECK(cuMemCreate(&handle, ring.size, &ring.place, 0));
    CHECK(cuMemExportToShareableHandle(&descriptor, handle, AS_DESCRIPTOR, 0));
    ring.own = map(handle);
    gpu_fill(ring.own, 0, sizeof *ring.own);
    ring.words = zeroed_words(WORDS);
    ring.stop = gpu_allocate_pinned(sizeof *ring.stop);
    *ring.stop = 0;
    ring.stream = new_stream(CU_STREAM_NON_BLOCKING);
    /* A driver may wait for the device to load a kernel. */
    CHECK(cuFuncLoad(kernel_named("all_reduce")));
    CHECK(cuFuncLoad(kernel_named("add_index")));
    tell("", 1, descriptor);
    CHECK(close(descriptor));
    descriptor = hear(&(char){0}, 1);
    CHECK(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)descriptor, AS_DESCRIPTOR));
    CHECK(close(descriptor));
    ring.next = map(handle);
}

/* Ranks launch different numbers of kernels between collectives, and in no fixed order. */
static unsigned additions(unsigned rank, unsigned round)
{
    return 1 + (rank * 7 + round * (rank + 1)) % 4;
}

static void launch_round(void)
{
    unsigned factor = ring.role.rank + 1;
    for (unsigned i = additions(ring.role.rank, ring.round); i; i--)
        LAUNCH(add_index, covering(WORDS, WORDS, ring.stream), ring.words, factor);
    LAUNCH(all_reduce, covering(CHUNK, CHUNK, ring.stream), ring.words, ring.own, ring.next,
           ring.role.rank, ring.round, ring.stop);
    ring.round++;
}

static void check_sums(void)
{
    unsigned words[WORDS];
    gpu_stream_synchronize(ring.stream);
    gpu_download(words, ring.words, sizeof words);
    for (unsigned i = 0; i < WORDS; i++) {
        unsigned sum = 0;
        for (unsigned round = 0; round < ring.round; round++) {
            sum *= RANKS;
            for (unsigned rank = 0; rank < RANKS; rank++)
                sum += additions(rank, round) * ((rank + 1) * i + 1);
        }
        SAME(words[i], sum);
    }
}

/* Each sum is a multiple of the last, so an error that is 16 rounds old has left the word. */
static void sum_rounds(unsigned count)
{
    for (unsigned i = 1; i <= count; i++) {
        launch_round();
        if (i % 8 == 0 || i == count)
            check_sums();
    }
}

static void finish(void)
{
    give_turn();
    await_turn();
}

static void summing_rank(void)
{
    const char *rounds = getenv("RING_ROUNDS");
    join_ring();
    sum_rounds(rounds ? (unsigned)strtoul(rounds, NULL, 10) : 12);
    finish();
}

/* The other ranks launch only once this one has allocated. */
static void allocating_rank(void)
{
    join_ring();
    if (ring.role.rank == 0) {
        CUmemGenericAllocationHandle handle;
        launch_round();
        CHECK(cuMemCreate(&handle, ring.size, &ring.place, 0));
        map(handle);
        gpu_allocate(ring.size);
        gpu_allocate_pinned(ring.size);
    }
    finish();
    if (ring.role.rank != 0)
        launch_round();
    check_sums();
    finish();
}

static void *stop_when_told(void *unused)
{
    await_turn();
    __atomic_store_n(ring.stop, 1, __ATOMIC_RELEASE);
    return unused;
}

/* The last rank launches nothing more, so the others' kernels spin. */
static void stopped_rank(void)
{
    join_ring();
    sum_rounds(2);
    pthread_t watchdog = start_thread(stop_when_told, NULL);
    if (ring.role.rank < RANKS - 1)
        launch_round();
    give_turn();
    for (unsigned i = 0; i < QUEUED && ring.role.rank < RANKS - 1; i++)
        launch_round();
    gpu_stream_synchronize(ring.stream);
    CHECK(pthread_join(watchdog, NULL));
    SAME(word_at(&ring.own->consumed) < 3 * 2 * (RANKS - 1), true);
}

static __typeof__(peer) ranks[RANKS];

static void start_ranks(const char *part, bool is_on_host)
{
    int descriptors[RANKS];
    for (unsigned i = 0; i < RANKS; i++) {
        struct role role;
        memset(&role, 0, sizeof role);
        role.rank = i;
        role.is_on_host = is_on_host;
        start_peer(part);
        TELL(role);
        ranks[i] = peer;
    }
    for (unsigned i = 0; i < RANKS; i++) {
        peer = ranks[i];
        descriptors[i] = hear(&(char){0}, 1);
    }
    for (unsigned i = 0; i < RANKS; i++) {
        peer = ranks[i];
        tell("", 1, descriptors[(i + 1) % RANKS]);
    }
    for (unsigned i = 0; i < RANKS; i++)
        CHECK(close(descriptors[i]));
}

static void with_each_rank(void (*step)(void))
{
    for (unsigned i = 0; i < RANKS; i++) {
        peer = ranks[i];
        if (peer.pid)
            step();
    }
}

static void barrier(void)
{
    with_each_rank(await_turn);
    with_each_rank(give_turn);
}

static bool has_peer_access(void)
{
    int count, can = true;
    CHECK(cuDeviceGetCount(&count));
    for (int i = 1; can && i < count && i < RANKS; i++)
        CHECK(cuDeviceCanAccessPeer(&can, i - 1, i));
    return can;
}

static void sums_are_right(void)
{
    start_ranks("summing_rank", !has_peer_access());
    barrier();
    with_each_rank(finish_peer);
}

static void sums_are_right_through_the_hosts_memory(void)
{
    start_ranks("summing_rank", true);
    barrier();
    with_each_rank(finish_peer);
}

static void allocating_waits_for_no_collective(void)
{
    NEEDS_SEPARATE_QUEUES();
    start_ranks("allocating_rank", !has_peer_access());
    barrier();
    barrier();
    with_each_rank(finish_peer);
}

static void a_flag_stops_the_others_when_a_rank_is_killed(void)
{
    int status;
    start_ranks("stopped_rank", !has_peer_access());
    with_each_rank(await_turn);
    CHECK(kill(ranks[1].pid, SIGKILL));
    SAME(waitpid(ranks[1].pid, &status, 0), ranks[1].pid);
    SAME(WTERMSIG(status), SIGKILL);
    CHECK(close(ranks[1].socket));
    ranks[1].pid = 0;
    with_each_rank(give_turn);
    with_each_rank(finish_peer);
}

int main(int argc, char **argv)
{
    static const struct test_case PARTS[] = {CASE(summing_rank), CASE(allocating_rank),
                                             CASE(stopped_rank)};
    static const struct test_case CASES[] = {
        CASE(sums_are_right),
        CASE(sums_are_right_through_the_hosts_memory),
        CASE(allocating_waits_for_no_collective),
        CASE(a_flag_stops_the_others_when_a_rank_is_killed),
    };
    play_if_peer(PARTS, COUNT_OF(PARTS), argc, argv);
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
