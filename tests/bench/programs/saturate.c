/* A tenant that has work queued always, or in bursts. Its kernel runs until it has had a given time
 * on the device, which it counts itself, leaving out the gaps in which something else ran. So what
 * it reports owes nothing to the host's own accounts. */
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/programs/probe.h"

enum {
    SHORT_KERNELS = 20, /* in a piece of work */
    REPEATS_IN_ALL = 30,
};

static const char BURN[] = ".version 8.0\n.target sm_75\n.address_size 64\n"
                           ".visible .global .s64 lasted;\n"
                           ".visible .entry burn(.param .u64 nanoseconds)\n{\n"
                           " .reg .s64 %left, %first, %last, %now, %step;\n .reg .pred %p;\n"
                           " ld.param.u64 %left, [nanoseconds];\n mov.u64 %last, %globaltimer;\n"
                           " mov.s64 %first, %last;\n"
                           "again:\n mov.u64 %now, %globaltimer;\n sub.s64 %step, %now, %last;\n"
                           " mov.s64 %last, %now;\n setp.lt.s64 %p, %step, 200000;\n"
                           " @%p sub.s64 %left, %left, %step;\n setp.gt.s64 %p, %left, 0;\n"
                           " @%p bra again;\n sub.s64 %step, %now, %first;\n"
                           " red.global.add.u64 [lasted], %step;\n ret;\n}\n";

struct piece {
    CUfunction burn;
    CUdeviceptr lasted; /* the nanoseconds from start to end, of all its runs together */
    uint64_t nanoseconds;
    unsigned kernels;
    bool is_cooperative;
    CUgraphExec graph;
};

static void queue(struct piece *piece)
{
    void *arguments[] = {&piece->nanoseconds};
    if (piece->graph)
        CU(cuGraphLaunch(piece->graph, gpu.stream));
    for (unsigned i = 0; !piece->graph && i < piece->kernels; i++)
        CU(piece->is_cooperative
               ? cuLaunchCooperativeKernel(piece->burn, 1, 1, 1, 1, 1, 1, 0, gpu.stream, arguments)
               : cuLaunchKernel(piece->burn, 1, 1, 1, 1, 1, 1, 0, gpu.stream, arguments, NULL));
}

static struct piece make_piece(const char *name)
{
    bool is_long = strstr(name, "long");
    struct piece piece = {.nanoseconds = (uint64_t)(effort.repeat_seconds * (is_long ? 1e9 : 5e6)),
                          .kernels = is_long ? 1 : SHORT_KERNELS,
                          .is_cooperative = strstr(name, "cooperative")};
    CUmodule module;
    CU(cuModuleLoadData(&module, BURN));
    CU(cuModuleGetFunction(&piece.burn, module, "burn"));
    CU(cuModuleGetGlobal(&piece.lasted, NULL, module, "lasted"));
    if (strstr(name, "graph")) {
        CUgraph graph;
        CU(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        queue(&piece);
        CU(cuStreamEndCapture(gpu.stream, &graph));
        CU(cuGraphInstantiate(&piece.graph, graph, 0));
    }
    return piece;
}

/* From the end of its first piece to the end of the last that fits the time. */
void probe_saturate(const char *name)
{
    gpu_open();
    struct piece piece = make_piece(name);
    CUevent events[2];
    for (size_t i = 0; i < 2; i++)
        CU(cuEventCreate(&events[i], CU_EVENT_DISABLE_TIMING));
    hold();
    double end = now() + REPEATS_IN_ALL * effort.repeat_seconds, first = 0, last = 0, pieces = 0;
    for (size_t i = 0; last < end || pieces < 1; i++) {
        queue(&piece);
        CU(cuEventRecord(events[i % 2], gpu.stream));
        if (i == 0)
            continue;
        CU(cuEventSynchronize(events[(i - 1) % 2]));
        last = now();
        first = i == 1 ? last : first;
        pieces += i > 1;
    }
    synchronize();
    report("share",
           100 * pieces * piece.kernels * (double)piece.nanoseconds / 1e9 / (last - first));
}

/* Pieces of 1 to 20 kernels, each followed by a synchronize and a rest of up to as long. */
void probe_bursts(const char *name)
{
    gpu_open();
    struct piece piece = make_piece(name);
    unsigned short random[3] = {1, 2, 3};
    hold();
    for (double asked = 0; asked < REPEATS_IN_ALL * effort.repeat_seconds / 2;) {
        piece.kernels = 1 + (unsigned)nrand48(random) % SHORT_KERNELS;
        double seconds = piece.kernels * (double)piece.nanoseconds / 1e9;
        queue(&piece);
        synchronize();
        sleep_for(erand48(random) * seconds);
        asked += seconds;
    }
    int64_t lasted;
    CU(cuMemcpyDtoH(&lasted, piece.lasted, sizeof lasted));
    report("counted", (double)lasted / 1e9);
}
