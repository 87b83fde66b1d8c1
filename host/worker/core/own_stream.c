#include "host/worker/core/own_stream.h"

#include <sched.h>

#include "codec/base/clock.h"
#include "host/worker/core/context.h"

/* How long a stream has to answer before the next is tried as well. */
#define PATIENCE (250 * VGPU_MICROSECOND)
#define PAUSE (200 * VGPU_MICROSECOND)

CUresult vgpu_own_streams_init(struct vgpu_own_streams *streams, CUdeviceptr scratch)
{
    *streams = (struct vgpu_own_streams){.scratch = scratch};
    for (size_t i = 0; i < VGPU_OWN_STREAM_COUNT; i++) {
        CUresult result = vgpu_driver.cuStreamCreate(&streams->all[i], CU_STREAM_NON_BLOCKING);
        if (result != CUDA_SUCCESS) {
            vgpu_own_streams_fini(streams);
            return result;
        }
    }
    return CUDA_SUCCESS;
}

void vgpu_own_streams_fini(struct vgpu_own_streams *streams)
{
    for (size_t i = 0; i < VGPU_OWN_STREAM_COUNT && streams->all[i]; i++)
        vgpu_driver.cuStreamDestroy(streams->all[i]);
    *streams = (struct vgpu_own_streams){0};
}

/* Gives CUDA_ERROR_NOT_READY until the stream has done what it was asked. Older work proves
 * nothing, since the queue may have been taken behind it. Waiting it out keeps a stream short.
 * A written value needs no room on the multiprocessors, as a set may. */
static CUresult poll_stream(const struct vgpu_own_streams *streams, unsigned index, bool *is_asked)
{
    CUstream stream = streams->all[index];
    CUresult state = vgpu_driver.cuStreamQuery(stream);
    if (state != CUDA_SUCCESS || *is_asked)
        return state;
    *is_asked = true;
    VGPU_CUDA_TRY(vgpu_driver.cuStreamWriteValue32(stream, streams->scratch + index * 4UL, 0, 0));
    return CUDA_ERROR_NOT_READY;
}

CUresult vgpu_own_streams_choose(struct vgpu_own_streams *streams, int64_t deadline)
{
    bool is_asked[VGPU_OWN_STREAM_COUNT] = {false};
    int64_t began = vgpu_now();
    for (unsigned tried = 0;;) {
        bool tries_all = tried == VGPU_OWN_STREAM_COUNT;
        tried += !tries_all && vgpu_now() - began >= tried * PATIENCE;
        for (unsigned i = 0; i < tried; i++) {
            unsigned index = (streams->latest + i) % VGPU_OWN_STREAM_COUNT;
            CUresult state = poll_stream(streams, index, &is_asked[index]);
            if (state != CUDA_ERROR_NOT_READY) {
                streams->latest = index;
                return state;
            }
        }
        if (vgpu_now() > deadline)
            return CUDA_ERROR_NOT_READY;
        if (tries_all)
            nanosleep(&(struct timespec){.tv_nsec = PAUSE}, NULL);
        else
            sched_yield();
    }
}

CUresult vgpu_own_stream_find(struct vgpu_job *job, uint64_t id, CUstream *stream)
{
    struct vgpu_context *context;
    VGPU_CUDA_TRY(vgpu_context_enter(job, id, &context));
    struct vgpu_own_streams streams = context->own_streams;
    if (!streams.all[0])
        return CUDA_ERROR_OUT_OF_MEMORY;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_own_streams_choose(&streams, VGPU_NEVER)));
    VGPU_CUDA_TRY(vgpu_context_enter(job, id, &context));
    context->own_streams.latest = streams.latest;
    *stream = streams.all[streams.latest];
    return CUDA_SUCCESS;
}
