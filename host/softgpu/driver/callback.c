#include "host/softgpu/driver/callback.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>

#include "codec/base/thread.h"
#include "host/softgpu/driver/output.h"
#include "host/softgpu/graph/capture.h"

static struct {
    pthread_mutex_t lock;
    pthread_cond_t posted;
    struct soft_callback *first, *last;
} calls = {.lock = PTHREAD_MUTEX_INITIALIZER, .posted = PTHREAD_COND_INITIALIZER};

static _Thread_local bool in_callback;

/* Either kind of function that a stream can call. */
struct stream_call {
    struct soft_callback callback;
    CUhostFn function;
    CUstreamCallback with_status;
    CUstream stream;
    void *data;
    CUresult status;
    bool awaited;
    sem_t returned;
};

static void *serve(void *argument)
{
    in_callback = true;
    for (;;) {
        pthread_mutex_lock(&calls.lock);
        while (!calls.first)
            pthread_cond_wait(&calls.posted, &calls.lock);
        struct soft_callback *callback = calls.first;
        calls.first = callback->next;
        pthread_mutex_unlock(&calls.lock);
        callback->run(callback);
    }
    return argument;
}

CUresult soft_callbacks_start(void)
{
    static bool started;
    if (started)
        return CUDA_SUCCESS;
    if (vgpu_thread_start("soft-callback", serve, NULL) != VGPU_OK)
        return CUDA_ERROR_OUT_OF_MEMORY;
    started = true;
    return CUDA_SUCCESS;
}

void soft_callback_post(struct soft_callback *callback)
{
    callback->next = NULL;
    pthread_mutex_lock(&calls.lock);
    *(calls.first ? &calls.last->next : &calls.first) = callback;
    calls.last = callback;
    pthread_cond_signal(&calls.posted);
    pthread_mutex_unlock(&calls.lock);
}

bool soft_in_callback(void)
{
    return in_callback;
}

static void call_program(struct soft_callback *callback)
{
    struct stream_call *call = VGPU_OWNER(callback, struct stream_call, callback);
    soft_output_flush();
    if (call->function)
        call->function(call->data);
    else
        call->with_status(call->stream, call->status, call->data);
    if (call->awaited)
        sem_post(&call->returned);
    else
        free(call);
}

static void run_call(const void *data, const void *bytes, struct soft_runner *runner)
{
    (void)bytes, (void)runner;
    struct stream_call *call = *(struct stream_call *const *)data;
    call->awaited = true;
    sem_init(&call->returned, 0, 0);
    soft_callback_post(&call->callback);
    while (sem_wait(&call->returned) != 0 && errno == EINTR)
        continue;
    sem_destroy(&call->returned);
}

/* A fault skips host functions, but a stream callback is told of it. */
static void finish_call(const void *data)
{
    struct stream_call *call = *(struct stream_call *const *)data;
    call->status = soft_sticky_fault();
    if (!call->awaited && call->with_status && call->status != CUDA_SUCCESS)
        soft_callback_post(&call->callback);
    else
        free(call);
}

static CUresult submit(struct soft_stream *stream, struct stream_call wanted)
{
    SOFT_TRY(soft_callbacks_start());
    struct stream_call *call = malloc(sizeof *call);
    if (!call)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *call = wanted;
    call->callback.run = call_program;
    struct soft_work work = {.run = run_call,
                             .finish = finish_call,
                             .data = &call,
                             .data_size = sizeof call,
                             .eager = true};
    return soft_submit(stream, &work, NULL);
}

CUresult soft_submit_host_function(struct soft_stream *stream, CUhostFn function, void *data)
{
    return submit(stream, (struct stream_call){.function = function, .data = data});
}

static CUresult launch_host_function(struct soft_stream *stream, CUhostFn fn, void *userData)
{
    SOFT_REQUIRE(fn);
    if (stream->capture)
        return soft_capture_add(
            stream, &(CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_HOST, .host = {fn, userData}},
            NULL);
    return soft_submit_host_function(stream, fn, userData);
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData)
{
    SOFT_ENTER_STREAM(stream, hStream);
    return launch_host_function(stream, fn, userData);
}

CUresult cuLaunchHostFunc_v2(CUstream hStream, CUhostFn fn, void *userData, unsigned int syncMode)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(syncMode <= CU_HOST_TASK_SPINWAIT);
    return launch_host_function(stream, fn, userData);
}

CUresult cuStreamAddCallback(CUstream hStream, CUstreamCallback callback, void *userData,
                             unsigned int flags)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(callback && flags == 0);
    return submit(
        stream, (struct stream_call){.with_status = callback, .stream = hStream, .data = userData});
}
