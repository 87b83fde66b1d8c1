/* Hands a buffer to and fro between two streams by events, with copies from and to pinned memory.
 * The steps don't commute, so any slip in their order changes the result. */
#include "tests/cuda/support/gpu.h"

#ifdef __CUDACC__
extern "C" __global__ void advance(unsigned *values, unsigned count, unsigned step)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        values[i] = values[i] * 31 + step;
}
#endif

enum {
    COUNT = 5000,
    BYTES = COUNT * sizeof(unsigned),
    STEPS = 20
};

struct pipeline {
    gpu_stream streams[2];
    gpu_event start, turn, end;
    unsigned *device;
    unsigned *input, *output; /* pinned */
};

/* Ends with the download on streams[0], and `end` recorded after it. */
static void enqueue(const struct pipeline *pipeline, unsigned seed)
{
    for (unsigned i = 0; i < COUNT; i++)
        pipeline->input[i] = seed + i;
    unsigned *device = pipeline->device, count = COUNT;
    gpu_event_record(pipeline->start, pipeline->streams[0]);
    gpu_upload_async(device, pipeline->input, BYTES, pipeline->streams[0]);
    for (unsigned step = 0; step < STEPS; step++) {
        struct shape shape = covering(count, 128, pipeline->streams[step % 2]);
        LAUNCH(advance, shape, device, count, step);
        gpu_event_record(pipeline->turn, shape.stream);
        gpu_stream_wait(pipeline->streams[(step + 1) % 2], pipeline->turn);
    }
    gpu_download_async(pipeline->output, device, BYTES, pipeline->streams[0]);
    gpu_event_record(pipeline->end, pipeline->streams[0]);
}

static void check(const struct pipeline *pipeline, unsigned seed, const char *proof)
{
    for (unsigned i = 0; i < COUNT; i++) {
        unsigned expected = seed + i;
        for (unsigned step = 0; step < STEPS; step++)
            expected = expected * 31 + step;
        EXPECT(pipeline->output[i] == expected, "after %s, value %u is %u, not %u", proof, i,
               pipeline->output[i], expected);
    }
}

/* Each way of learning that the work is done must also make the download visible. */
static void run_with_each_proof(const struct pipeline *pipeline)
{
    enqueue(pipeline, 100);
    gpu_event_synchronize(pipeline->end);
    check(pipeline, 100, "an event's synchronize");
    float milliseconds = -1;
    gpu_event_elapsed(&milliseconds, pipeline->start, pipeline->end);
    EXPECT(milliseconds >= 0, "the events are %f ms apart", milliseconds);

    enqueue(pipeline, 200);
    while (!gpu_stream_done(pipeline->streams[0]))
        continue;
    check(pipeline, 200, "a stream's query");

    enqueue(pipeline, 300);
    gpu_stream_wait(pipeline->streams[1], pipeline->end);
    gpu_stream_synchronize(pipeline->streams[1]);
    check(pipeline, 300, "the synchronize of a stream that waited");

    enqueue(pipeline, 400);
    gpu_synchronize();
    check(pipeline, 400, "the device's synchronize");
}

int main(void)
{
    gpu_start();
    struct pipeline pipeline;
    gpu_stream_create(&pipeline.streams[0]);
    gpu_stream_create(&pipeline.streams[1]);
    gpu_event_create(&pipeline.start);
    gpu_event_create(&pipeline.turn);
    gpu_event_create(&pipeline.end);
    pipeline.device = (unsigned *)gpu_allocate(BYTES);
    pipeline.input = (unsigned *)gpu_allocate_pinned(BYTES);
    pipeline.output = (unsigned *)gpu_allocate_pinned(BYTES);

    run_with_each_proof(&pipeline);

    gpu_free_pinned(pipeline.output);
    gpu_free_pinned(pipeline.input);
    gpu_free(pipeline.device);
    gpu_event_destroy(pipeline.end);
    gpu_event_destroy(pipeline.turn);
    gpu_event_destroy(pipeline.start);
    gpu_stream_destroy(pipeline.streams[1]);
    gpu_stream_destroy(pipeline.streams[0]);
    return gpu_passed();
}
