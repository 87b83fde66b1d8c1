/* Learns that work is done as XLA does: by host functions in three streams, joined by events. The
 * first stops the worker, whose id it reads, so the others run only if they need no further word
 * from it. */
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "tests/cuda/support/gpu.h"

static pid_t worker;
static unsigned patience; /* in microseconds */
static atomic_uint ran;

static void run(void *unused)
{
    (void)unused;
    if (ran == 0) {
        usleep(patience);
        CHECK(kill(worker, SIGSTOP));
    }
    ran++;
}

static bool all_run_unaided(const CUstream streams[3], CUevent event)
{
    ran = 0;
    for (size_t i = 0; i < 3; i++) {
        gpu_stream_wait(streams[i], event);
        CHECK(cuLaunchHostFunc(streams[i], run, NULL));
        gpu_event_record(event, streams[i]);
    }
    while (!ran)
        usleep(1000);
    for (unsigned waited = 0; ran < 3 && waited < patience; waited += 1000)
        usleep(1000);
    bool all_ran = ran == 3;
    CHECK(kill(worker, SIGCONT));
    gpu_synchronize();
    return all_ran;
}

int main(void)
{
    CUstream streams[3];
    CUevent event;
    char line[32];
    gpu_start();
    for (size_t i = 0; i < 3; i++)
        gpu_stream_create(&streams[i]);
    CHECK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    puts("ready");
    fflush(stdout);
    EXPECT(fgets(line, sizeof line, stdin), "no process id came");
    worker = (pid_t)strtol(line, NULL, 10);
    /* A busy machine gets longer. */
    for (patience = 20000; !all_run_unaided(streams, event); patience *= 2)
        EXPECT(patience < 2000000, "each host function took a round trip");
    return gpu_passed();
}
