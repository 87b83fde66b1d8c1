/* Functions of the program run in stream order, and see and change host memory as kernels do. */
#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

#include "tests/cuda/support/add.h"

struct ticket {
    unsigned *next, drawn;
};

static void draw(void *data)
{
    struct ticket *ticket = data;
    ticket->drawn = ++*ticket->next;
}

static void each_call_of_one_function_has_its_own_data(void)
{
    struct ticket tickets[200];
    unsigned next = 0;
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (size_t i = 0; i < COUNT_OF(tickets); i++) {
        tickets[i] = (struct ticket){&next, 0};
        CHECK(cuLaunchHostFunc(stream, draw, &tickets[i]));
    }
    CHECK(cuLaunchHostFunc(stream, draw, &tickets[0]));
    gpu_stream_synchronize(stream);
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        SAME(tickets[i].drawn, i ? i + 1 : COUNT_OF(tickets) + 1);
}

struct report {
    CUstream stream;
    CUresult status;
    unsigned calls;
};

static void report(CUstream stream, CUresult status, void *data)
{
    struct report *to = data;
    *to = (struct report){stream, status, to->calls + 1};
}

static void a_stream_callback_is_told_its_stream(void)
{
    CUstream streams[] = {new_stream(CU_STREAM_DEFAULT), NULL};
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        struct report found = {CU_STREAM_PER_THREAD, CUDA_ERROR_UNKNOWN, 0};
        FAILS(cuStreamAddCallback(streams[i], report, &found, 1), CUDA_ERROR_INVALID_VALUE);
        CHECK(cuStreamAddCallback(streams[i], report, &found, 0));
        gpu_stream_synchronize(streams[i]);
        SAME(found.calls, 1);
        SAME(found.stream, streams[i]);
        SAME(found.status, CUDA_SUCCESS);
    }
}

/* The first is pinned, the second registered. */
static unsigned *host_word(int kind)
{
    if (kind == 0)
        return gpu_allocate_pinned(sizeof(unsigned));
    unsigned *word = aligned_alloc(4096, 4096);
    *word = 0;
    CHECK(cuMemHostRegister(word, sizeof *word, CU_MEMHOSTREGISTER_DEVICEMAP));
    return word;
}

static void release_host_word(int kind, unsigned *word)
{
    CHECK(kind ? cuMemHostUnregister(word) : cuMemFreeHost(word));
    if (kind)
        free(word);
}

static void a_callback_sees_a_download_and_an_upload_sees_the_callback(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (int kind = 0; kind < 2; kind++) {
        unsigned *host = host_word(kind), *device = zeroed_words(1);
        for (unsigned round = 1; round <= 4; round++) {
            launch_add(device, round, stream);
            gpu_download_async(host, device, sizeof *host, stream);
            CHECK(cuLaunchHostFunc(stream, times_ten, host));
            gpu_upload_async(device, host, sizeof *host, stream);
        }
        gpu_stream_synchronize(stream);
        SAME(word_at(device), 12340);
        SAME(*host, 12340);
        release_host_word(kind, host);
    }
}

static void a_download_overwrites_what_a_callback_wrote(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    unsigned *host = host_word(0), seven = 7, *device = gpu_copy_of(&seven, sizeof seven);
    gpu_synchronize();
    for (unsigned round = 0; round < 3; round++) {
        gpu_download_async(host, device, sizeof *host, stream);
        CHECK(cuLaunchHostFunc(stream, times_ten, host));
    }
    gpu_stream_synchronize(stream);
    SAME(*host, 70);
}

static void callbacks_and_kernels_take_turns_at_mapped_memory(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (int kind = 0; kind < 2; kind++) {
        unsigned *host = host_word(kind);
        CUdeviceptr mapped;
        *host = 1;
        CHECK(cuLaunchHostFunc(stream, times_ten, host));
        CHECK(cuMemHostGetDevicePointer(&mapped, host, 0));
        for (unsigned round = 2; round <= 5; round++) {
            launch_add((unsigned *)mapped, round, stream);
            CHECK(cuLaunchHostFunc(stream, times_ten, host));
        }
        gpu_stream_synchronize(stream);
        SAME(*host, 123450);
        release_host_word(kind, host);
    }
}

static void store_five(void *word)
{
    *(unsigned *)word = 5;
}

static void another_stream_that_waited_sees_a_callbacks_writes(void)
{
    CUstream first = new_stream(CU_STREAM_NON_BLOCKING);
    CUstream second = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent event = new_event();
    unsigned *device = zeroed_words(1);
    for (int round = 0; round < 100; round++) {
        unsigned *host = host_word(0), found = 0;
        *host = 0;
        CHECK(cuLaunchHostFunc(first, store_five, host));
        gpu_event_record(event, first);
        gpu_stream_wait(second, event);
        gpu_upload_async(device, host, sizeof *host, second);
        gpu_download_async(&found, device, sizeof found, second);
        gpu_stream_synchronize(second);
        SAME(found, 5);
        gpu_free_pinned(host);
    }
}

static void try_to_wait(void *data)
{
    struct report *found = data;
    found->status = cuStreamSynchronize(found->stream);
}

static void a_callback_may_not_wait(void)
{
    struct report found = {new_stream(CU_STREAM_NON_BLOCKING), CUDA_SUCCESS, 0};
    CHECK(cuLaunchHostFunc(found.stream, try_to_wait, &found));
    gpu_stream_synchronize(found.stream);
    SAME(found.status, CUDA_ERROR_NOT_PERMITTED);
}

struct meeting {
    sem_t entered, released;
    CUstream stream;
    unsigned *word, found;
};

static void hold(void *data)
{
    struct meeting *meeting = data;
    CHECK(sem_post(&meeting->entered));
    CHECK(sem_wait(&meeting->released));
}

static void a_set_undoes_a_callbacks_write_beside_an_upload(void)
{
    struct meeting meeting = {.stream = new_stream(CU_STREAM_NON_BLOCKING)};
    unsigned *host = gpu_allocate_pinned(4096), *device = zeroed_words(1), *far = host + 512;
    CHECK(sem_init(&meeting.entered, 0, 0) || sem_init(&meeting.released, 0, 0));
    *host = *far = 1;
    CHECK(cuLaunchHostFunc(meeting.stream, hold, &meeting));
    gpu_upload_async(device, host, sizeof *host, meeting.stream);
    CHECK(cuLaunchHostFunc(meeting.stream, store_five, far));
    CHECK(cuMemsetD32Async((CUdeviceptr)far, 1, 1, meeting.stream));
    CHECK(sem_post(&meeting.released));
    gpu_stream_synchronize(meeting.stream);
    SAME(*far, 1);
}

static void *work_meanwhile(void *data)
{
    struct meeting *meeting = data;
    gpu_enter_thread();
    CHECK(sem_wait(&meeting->entered));
    for (int i = 0; i < 300; i++)
        launch_add(meeting->word, 1, meeting->stream);
    gpu_download_async(&meeting->found, meeting->word, sizeof meeting->found, meeting->stream);
    gpu_stream_synchronize(meeting->stream);
    CHECK(sem_post(&meeting->released));
    return NULL;
}

static void other_streams_go_on_during_a_callback(void)
{
    NEEDS_SEPARATE_QUEUES();
    struct meeting meeting = {.stream = new_stream(CU_STREAM_NON_BLOCKING),
                              .word = zeroed_words(1)};
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(sem_init(&meeting.entered, 0, 0) || sem_init(&meeting.released, 0, 0));
    launch_add(meeting.word, 1, stream); /* loading a kernel may wait for every stream */
    CHECK(cuLaunchHostFunc(stream, hold, &meeting));
    pthread_t thread = start_thread(work_meanwhile, &meeting);
    gpu_stream_synchronize(stream);
    CHECK(pthread_join(thread, NULL));
    SAME(meeting.found, 301);
}

/* Returns once the count stands still, because the program is done or the driver's queue is full.
 */
static void dawdle(void *data)
{
    atomic_uint *count = data;
    for (unsigned seen = ~0U; seen != *count; usleep(30000))
        seen = *count;
}

static void thousands_of_launches_queue_behind_a_slow_callback(void)
{
    enum {
        LAUNCHES = 5000
    };
    atomic_uint launched = 0;
    unsigned *word = zeroed_words(1);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(cuLaunchHostFunc(stream, dawdle, &launched));
    for (; launched < LAUNCHES; launched++)
        launch_add(word, 1, stream);
    gpu_stream_synchronize(stream);
    SAME(word_at(word), LAUNCHES);
}

static void uploads_queue_behind_a_slow_callback(void)
{
    enum {
        UPLOADS = 100,
        WORDS = 50000
    };
    atomic_uint sent = 0;
    unsigned *device = zeroed_words(WORDS + UPLOADS), *host = calloc(WORDS, sizeof *host);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(cuLaunchHostFunc(stream, dawdle, &sent));
    for (; sent < UPLOADS; sent++) {
        host[0] = sent;
        gpu_upload_async(device + sent, host, WORDS * sizeof *host, stream);
    }
    gpu_stream_synchronize(stream);
    gpu_download(host, device, UPLOADS * sizeof *host);
    for (unsigned i = 0; i < UPLOADS; i++)
        SAME(host[i], i);
    free(host);
}

static void signal_semaphore(void *semaphore)
{
    CHECK(sem_post(semaphore));
}

static void a_callback_runs_while_the_program_makes_no_call(void)
{
    sem_t ran;
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(sem_init(&ran, 0, 0));
    CHECK(cuLaunchHostFunc(stream, signal_semaphore, &ran));
    gpu_stream_done(stream); /* a driver may hold work back until it is asked about it */
    CHECK(sem_wait(&ran));
    gpu_stream_synchronize(stream);
    SAME(sem_trywait(&ran), -1);
}

static void a_user_object_goes_with_its_last_owner(void)
{
    static sem_t destroyed;
    CUuserObject object;
    CUgraph graph;
    CHECK(sem_init(&destroyed, 0, 0));
    CHECK(cuUserObjectCreate(&object, &destroyed, signal_semaphore, 1,
                             CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    CHECK(cuUserObjectRetain(object, 2));
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(cuGraphRetainUserObject(graph, object, 2, CU_GRAPH_USER_OBJECT_MOVE));
    CHECK(cuGraphReleaseUserObject(graph, object, 1));
    CHECK(cuUserObjectRelease(object, 1));
    gpu_synchronize();
    SAME(sem_trywait(&destroyed), -1);
    CHECK(cuGraphDestroy(graph));
    CHECK(sem_wait(&destroyed));
}

static atomic_int slow_value; /* also in the pinned word, once the slow function has returned */

static void write_slowly(void *word)
{
    usleep(15000);
    *(int *)word = slow_value + 1;
    slow_value++;
}

/* What depends on a slow function only by way of an event, a second stream and another event. */
struct chain {
    CUstream first, second, other;
    CUevent between, last;
    int *word;
    void *copy;
    int expected;
};

static void copy_in(struct chain *chain, CUstream stream)
{
    gpu_upload_async(chain->copy, chain->word, sizeof *chain->word, stream);
}

static void check_copy(const struct chain *chain)
{
    int found = 0;
    gpu_synchronize();
    gpu_download(&found, chain->copy, sizeof found);
    SAME(found, chain->expected);
}

static void by_a_copy(struct chain *chain)
{
    copy_in(chain, chain->second);
    check_copy(chain);
}

static void by_the_legacy_stream(struct chain *chain)
{
    gpu_stream_wait(NULL, chain->last);
    copy_in(chain, NULL);
    check_copy(chain);
}

static void by_a_graph_that_waits(struct chain *chain)
{
    CUgraph graph;
    CUgraphNode node;
    CUgraphExec executable;
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(cuGraphAddEventWaitNode(&node, graph, NULL, 0, chain->last));
    CHECK(cuGraphInstantiate(&executable, graph, 0));
    CHECK(cuGraphLaunch(executable, chain->other));
    gpu_stream_synchronize(chain->other);
    SAME(slow_value, chain->expected);
    CHECK(cuLaunchHostFunc(chain->first, write_slowly, chain->word));
    gpu_event_record(chain->last, chain->first);
    CHECK(cuGraphLaunch(executable, chain->other));
    gpu_stream_synchronize(chain->other);
    chain->expected++;
}

static void by_a_stream_that_joins_a_capture(struct chain *chain)
{
    CUgraph graph;
    size_t nodes = 1;
    CHECK(cuStreamBeginCapture(chain->other, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuLaunchHostFunc(chain->second, write_slowly, chain->word));
    chain->expected++;
    gpu_event_record(chain->between, chain->other);
    gpu_stream_wait(chain->second, chain->between);
    gpu_event_record(chain->last, chain->second);
    gpu_stream_wait(chain->other, chain->last);
    CHECK(cuStreamEndCapture(chain->other, &graph));
    CHECK(cuGraphGetNodes(graph, NULL, &nodes));
    SAME(nodes, 0);
    gpu_stream_synchronize(chain->second);
}

static void by_a_time(struct chain *chain)
{
    CUevent start, end;
    float milliseconds = 0;
    gpu_event_create(&start);
    gpu_event_create(&end);
    gpu_event_record(start, chain->second);
    CHECK(cuLaunchHostFunc(chain->second, write_slowly, chain->word));
    chain->expected++;
    gpu_event_record(end, chain->second);
    gpu_event_synchronize(end);
    gpu_event_elapsed(&milliseconds, start, end);
    EXPECT(milliseconds >= 14, "the function took %f ms", milliseconds);
}

static void by_the_event(struct chain *chain)
{
    gpu_event_synchronize(chain->last);
}

static void by_a_query(struct chain *chain)
{
    while (cuEventQuery(chain->last) == CUDA_ERROR_NOT_READY)
        usleep(100);
}

static void by_the_stream(struct chain *chain)
{
    gpu_stream_synchronize(chain->second);
}

static void by_the_context(struct chain *chain)
{
    (void)chain;
    gpu_synchronize();
}

static void by_the_context_once_the_streams_are_gone(struct chain *chain)
{
    gpu_stream_destroy(chain->first);
    gpu_stream_destroy(chain->second);
    gpu_synchronize();
}

static void whatever_follows_a_callback_through_events_waits_for_it(void)
{
    void (*const ways[])(struct chain *) = {by_a_copy,
                                            by_the_legacy_stream,
                                            by_a_graph_that_waits,
                                            by_a_stream_that_joins_a_capture,
                                            by_a_time,
                                            by_the_event,
                                            by_a_query,
                                            by_the_stream,
                                            by_the_context,
                                            by_the_context_once_the_streams_are_gone};
    struct chain chain = {.word = gpu_allocate_pinned(64), .copy = gpu_allocate(64)};
    gpu_stream_create(&chain.first);
    gpu_stream_create(&chain.second);
    gpu_stream_create(&chain.other);
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        CHECK(cuEventCreate(&chain.between, CU_EVENT_DISABLE_TIMING));
        CHECK(cuEventCreate(&chain.last, CU_EVENT_DISABLE_TIMING));
        chain.expected = slow_value + 1;
        CHECK(cuLaunchHostFunc(chain.first, write_slowly, chain.word));
        gpu_event_record(chain.between, chain.first);
        gpu_stream_wait(chain.second, chain.between);
        gpu_event_record(chain.last, chain.second);
        ways[i](&chain);
        EXPECT(slow_value == chain.expected, "way %zu did not wait", i);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(each_call_of_one_function_has_its_own_data),
        CASE(a_stream_callback_is_told_its_stream),
        CASE(a_callback_sees_a_download_and_an_upload_sees_the_callback),
        CASE(a_download_overwrites_what_a_callback_wrote),
        CASE(callbacks_and_kernels_take_turns_at_mapped_memory),
        CASE(another_stream_that_waited_sees_a_callbacks_writes),
        CASE(a_set_undoes_a_callbacks_write_beside_an_upload),
        CASE(whatever_follows_a_callback_through_events_waits_for_it),
        CASE(a_callback_may_not_wait),
        CASE(other_streams_go_on_during_a_callback),
        CASE(thousands_of_launches_queue_behind_a_slow_callback),
        CASE(uploads_queue_behind_a_slow_callback),
        CASE(a_callback_runs_while_the_program_makes_no_call),
        CASE(a_user_object_goes_with_its_last_owner),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
