/* A session that is nearly idle, and sessions and threads that compete for the cores. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#include "tests/bench/programs/probe.h"

enum {
    LONE_LAUNCHES = 101,
    THREADS = 8,
    BUSY_REPEATS = 20,
};

static void stamp(size_t slot)
{
    CUdeviceptr out = gpu.scratch + slot * sizeof(uint64_t);
    CU(cuLaunchKernel(gpu.stamp, 1, 1, 1, 1, 1, 1, 0, gpu.stream, (void *[]){&out}, NULL));
}

static void compute_for(double seconds)
{
    for (double end = now() + seconds; now() < end;)
        continue;
}

/* From just before a launch until its kernel reads the clock, with no call after it to push it out.
 * The pause is long enough for the host to fall asleep. */
static double lone_launch_seconds(void (*pause)(double seconds))
{
    double issued[LONE_LAUNCHES], delays[LONE_LAUNCHES];
    uint64_t stamps[LONE_LAUNCHES];
    for (size_t i = 0; i < LONE_LAUNCHES; i++) {
        issued[i] = now();
        stamp(i);
        pause(effort.repeat_seconds / 20);
    }
    synchronize();
    double finished = now();
    CU(cuMemcpyDtoH(stamps, gpu.scratch, sizeof stamps));
    for (size_t i = 0; i < LONE_LAUNCHES; i++) {
        double ran = (double)stamps[i] / 1e9;
        if (ran < issued[i] || ran > finished)
            fail("the device's %%globaltimer is not this machine's monotonic clock");
        delays[i] = ran - issued[i];
    }
    return median(delays, LONE_LAUNCHES);
}

void probe_lone_launch(const char *name)
{
    (void)name;
    gpu_open();
    report("lone_launch", lone_launch_seconds(sleep_for) * 1e6);
    report("lone_launch_computing", lone_launch_seconds(compute_for) * 1e6);
}

struct race {
    pthread_barrier_t line;
    atomic_bool over;
    atomic_size_t launches;
};

static void *run_race(void *argument)
{
    struct race *race = argument;
    CUstream stream;
    size_t launches = 0;
    CU(cuCtxSetCurrent(gpu.context));
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    launch_on(stream, gpu.scratch);
    CU(cuStreamSynchronize(stream));
    pthread_barrier_wait(&race->line);
    pthread_barrier_wait(&race->line);
    do {
        launch_on(stream, gpu.scratch);
        launches++;
    } while (!atomic_load_explicit(&race->over, memory_order_relaxed));
    CU(cuStreamSynchronize(stream));
    atomic_fetch_add(&race->launches, launches);
    pthread_barrier_wait(&race->line);
    CU(cuStreamDestroy(stream));
    return NULL;
}

static double launches_per_second(unsigned count)
{
    struct race race = {.over = false};
    pthread_t threads[THREADS];
    pthread_barrier_init(&race.line, NULL, count + 1);
    for (unsigned i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, run_race, &race) != 0)
            fail("can't start a thread");
    /* The clock starts between two barriers: after one, this thread might be the last to run. */
    pthread_barrier_wait(&race.line);
    double began = now();
    pthread_barrier_wait(&race.line);
    sleep_for(2 * effort.repeat_seconds);
    atomic_store(&race.over, true);
    pthread_barrier_wait(&race.line);
    double lasted = now() - began;
    for (unsigned i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&race.line);
    return (double)atomic_load(&race.launches) / lasted;
}

void probe_threads(const char *name)
{
    (void)name;
    double one[REPEATS], many[REPEATS];
    gpu_open();
    for (size_t i = 0; i < REPEATS; i++) {
        one[i] = launches_per_second(1);
        many[i] = launches_per_second(THREADS);
    }
    report("threads_1", median(one, REPEATS) / 1e6);
    report("threads_8", median(many, REPEATS) / 1e6);
}

/* One of several sessions that the runner releases together. */
void probe_busy(const char *name)
{
    (void)name;
    gpu_open();
    step();
    hold();
    double began = now(), last = began, longest = 0, steps = 0;
    while (last - began < BUSY_REPEATS * effort.repeat_seconds) {
        step();
        double time = now();
        if (time - last > longest)
            longest = time - last;
        last = time;
        steps++;
    }
    report("rate", steps / (last - began));
    report("longest", longest * 1e3);
}

/* Idle after work, with one launch never awaited, and still usable afterwards. */
void probe_idle(const char *name)
{
    (void)name;
    gpu_open();
    step();
    token();
    launch();
    hold();
    step();
}
