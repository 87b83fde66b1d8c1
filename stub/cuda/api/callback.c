#include "stub/cuda/api/callback.h"

#include <search.h>
#include <stdlib.h>

#include "codec/base/thread.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/api/stream.h"
#include "stub/cuda/memory/graph_twin.h"

enum {
    TURN_MAX = 1 << 20,
};

struct vgpu_time_slice {
    STAILQ_ENTRY(vgpu_time_slice) link;
    uint64_t id, number, detail;
    CUresult status;
};

void vgpu_callbacks_init(struct vgpu_callbacks *callbacks)
{
    pthread_mutex_init(&callbacks->notifying, NULL);
    pthread_mutex_init(&callbacks->lock, NULL);
    pthread_cond_init(&callbacks->arrived, NULL);
    TAILQ_INIT(&callbacks->pending);
    STAILQ_INIT(&callbacks->turns);
}

static void discard(struct vgpu_callbacks *callbacks, uint64_t id)
{
    struct vgpu_item *item = vgpu_item_find(VGPU_CALLBACK, id);
    if (!item)
        return;
    pthread_mutex_lock(&callbacks->lock);
    bool repeats = item->callback.repeats;
    if (item->callback.is_pending) {
        TAILQ_REMOVE(&callbacks->pending, &item->callback, link);
        callbacks->pending_count--;
        callbacks->writer_count -= !item->callback.is_inert;
    }
    pthread_mutex_unlock(&callbacks->lock);
    if (!repeats)
        vgpu_item_destroy(id);
}

/* A graph that is yet to run may copy it too. */
CUresult vgpu_callbacks_push_writes(struct vgpu_call *call)
{
    struct vgpu_callbacks *callbacks = &call->host->callbacks;
    size_t count = 0;
    pthread_mutex_lock(&callbacks->lock);
    uint64_t *graphs = vgpu_coder_alloc(&call->coder, callbacks->pending_count, sizeof *graphs);
    struct vgpu_callback *pending;
    TAILQ_FOREACH (pending, &callbacks->pending, link) {
        if (graphs && pending->is_fence)
            graphs[count++] = VGPU_OWNER(pending, struct vgpu_item, callback)->base.id;
    }
    pthread_mutex_unlock(&callbacks->lock);
    for (size_t i = 0; i < count; i++)
        VGPU_CUDA_TRY(vgpu_graph_twins_push(call, graphs[i]));
    return graphs ? vgpu_twin_after_callback(call) : CUDA_ERROR_OUT_OF_MEMORY;
}

static void run(struct vgpu_host *host, struct vgpu_thread *thread,
                const struct vgpu_time_slice *turn)
{
    const struct vgpu_item *item = vgpu_item_find(VGPU_CALLBACK, turn->id);
    if (!item) {
        vgpu_session_fail(&host->session, VGPU_PROTOCOL);
        return;
    }
    pthread_mutex_lock(&host->callbacks.lock);
    struct vgpu_callback callback = item->callback;
    pthread_mutex_unlock(&host->callbacks.lock);
    thread->in_callback = true;
    if (callback.plain)
        callback.plain(callback.data);
    else if (callback.with_status)
        callback.with_status(callback.stream, turn->status, callback.data);
    thread->in_callback = false;

    /* What it wrote must be on its way before copies that follow it stop looking for that. */
    struct vgpu_call call;
    CUresult result = vgpu_call_init(&call, VGPU_FUNCTION_cuLaunchHostFunc, VGPU_CALL_INNER);
    call.host = host;
    if (result == CUDA_SUCCESS && turn->number && !callback.is_fence)
        result = vgpu_callbacks_push_writes(&call);
    if (result == CUDA_SUCCESS && turn->number)
        result = vgpu_post_vgpuCallbackDone(&call, turn->number);
    if (vgpu_call_fini(&call, result) != CUDA_SUCCESS)
        vgpu_session_fail(&host->session, VGPU_SYSTEM);
    discard(&host->callbacks, turn->id);
}

static void notify(struct vgpu_host *host, struct vgpu_thread *thread,
                   const struct vgpu_time_slice *turn)
{
    CUasyncNotificationInfo info = {.type = (CUasyncNotificationType)turn->status,
                                    .info.overBudget.bytesOverBudget = turn->detail};
    thread->in_callback = true;
    vgpu_device_notifier_run(host, turn->id, info);
    thread->in_callback = false;
}

/* With the lock held. As after a fault on the device, a stream's callbacks still run, with the
 * error, and host functions never do. */
static bool find_owed(const struct vgpu_callbacks *callbacks, struct vgpu_time_slice *turn)
{
    struct vgpu_callback *pending = callbacks->is_lost ? TAILQ_FIRST(&callbacks->pending) : NULL;
    while (pending && !pending->is_owed)
        pending = TAILQ_NEXT(pending, link);
    if (pending)
        *turn =
            (struct vgpu_time_slice){.id = VGPU_OWNER(pending, struct vgpu_item, callback)->base.id,
                                     .status = VGPU_SESSION_LOST};
    return pending;
}

static struct vgpu_time_slice await_turn(struct vgpu_callbacks *callbacks)
{
    struct vgpu_time_slice turn = {0}, *first;
    pthread_mutex_lock(&callbacks->lock);
    while (!(first = STAILQ_FIRST(&callbacks->turns)) && !find_owed(callbacks, &turn))
        pthread_cond_wait(&callbacks->arrived, &callbacks->lock);
    if (first) {
        STAILQ_REMOVE_HEAD(&callbacks->turns, link);
        callbacks->turn_count--;
        turn = *first;
    }
    pthread_mutex_unlock(&callbacks->lock);
    free(first);
    return turn;
}

/* A program that waits only for a callback makes no call that would tell it of the loss. */
void vgpu_callbacks_take_loss(struct vgpu_session *session)
{
    struct vgpu_callbacks *callbacks = &VGPU_OWNER(session, struct vgpu_host, session)->callbacks;
    if (callbacks->pending_count)
        vgpu_session_fail(session, VGPU_CLOSED);
    pthread_mutex_lock(&callbacks->lock);
    callbacks->is_lost = true;
    pthread_cond_signal(&callbacks->arrived);
    pthread_mutex_unlock(&callbacks->lock);
}

static void *run_turns(void *argument)
{
    struct vgpu_host *host = argument;
    struct vgpu_thread *thread = vgpu_thread_self();
    while (thread) {
        struct vgpu_time_slice turn = await_turn(&host->callbacks);
        if (vgpu_id_is(turn.id, VGPU_DEVICE_NOTIFIER))
            notify(host, thread, &turn);
        else
            run(host, thread, &turn);
    }
    vgpu_session_fail(&host->session, VGPU_NO_MEMORY);
    return NULL;
}

vgpu_status vgpu_callbacks_receive(struct vgpu_callbacks *callbacks, uint64_t id, CUresult status,
                                   uint64_t turn, uint64_t detail)
{
    vgpu_status outcome = VGPU_PROTOCOL;
    pthread_mutex_lock(&callbacks->lock);
    if (callbacks->has_thread && callbacks->turn_count < TURN_MAX) {
        struct vgpu_time_slice *made = malloc(sizeof *made);
        outcome = made ? VGPU_OK : VGPU_NO_MEMORY;
        if (made) {
            *made = (struct vgpu_time_slice){
                .id = id, .number = turn, .detail = detail, .status = status};
            STAILQ_INSERT_TAIL(&callbacks->turns, made, link);
            callbacks->turn_count++;
            pthread_cond_signal(&callbacks->arrived);
        }
    }
    pthread_mutex_unlock(&callbacks->lock);
    return outcome;
}

static int by_function(const void *left, const void *right)
{
    const struct vgpu_callback *a = left, *b = right;
    if (a->plain != b->plain)
        return (uintptr_t)a->plain < (uintptr_t)b->plain ? -1 : 1;
    return (a->data > b->data) - (a->data < b->data);
}

/* With the lock held. Null if there is no room. */
static struct vgpu_item *find_or_make(struct vgpu_call *call, struct vgpu_callback callback)
{
    struct vgpu_callbacks *callbacks = &call->host->callbacks;
    void **known = callback.repeats ? tfind(&callback, &callbacks->repeating, by_function) : NULL;
    if (known)
        return VGPU_OWNER(*known, struct vgpu_item, callback);
    struct vgpu_item *item = vgpu_item_create(call, VGPU_CALLBACK, 0);
    if (!item)
        return NULL;
    item->callback = callback;
    if (callback.repeats) {
        callbacks->in_graphs = true;
        tsearch(&item->callback, &callbacks->repeating, by_function);
    } else if (callback.is_pending) {
        TAILQ_INSERT_TAIL(&callbacks->pending, &item->callback, link);
        callbacks->pending_count++;
        callbacks->writer_count += !callback.is_inert;
    }
    return item;
}

bool vgpu_callbacks_start(struct vgpu_host *host)
{
    struct vgpu_callbacks *callbacks = &host->callbacks;
    pthread_t thread;
    pthread_mutex_lock(&callbacks->lock);
    if (!callbacks->has_thread && vgpu_session_listen(&host->session) == VGPU_OK)
        callbacks->has_thread =
            vgpu_thread_start(&thread, "vgpu-callback", run_turns, host) == VGPU_OK;
    bool has_thread = callbacks->has_thread;
    pthread_mutex_unlock(&callbacks->lock);
    return has_thread;
}

static CUresult enrol(struct vgpu_call *call, struct vgpu_callback callback, uint64_t *id)
{
    if (!vgpu_callbacks_start(vgpu_call_host(call)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct vgpu_callbacks *callbacks = &call->host->callbacks;
    pthread_mutex_lock(&callbacks->lock);
    const struct vgpu_item *item = find_or_make(call, callback);
    *id = item ? item->base.id : 0;
    pthread_mutex_unlock(&callbacks->lock);
    return item ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* Finishes the call that was to give the host the id. */
static CUresult sent(struct vgpu_call *call, uint64_t id, CUresult result)
{
    if (result != CUDA_SUCCESS && result != VGPU_SESSION_LOST)
        discard(&call->host->callbacks, id);
    return result;
}

CUresult vgpu_callback_for_graph(struct vgpu_call *call, CUhostFn function, void *data,
                                 uint64_t *id)
{
    if (!function)
        return CUDA_ERROR_INVALID_VALUE;
    return enrol(call, (struct vgpu_callback){.plain = function, .data = data, .repeats = true},
                 id);
}

CUresult vgpu_callbacks_begin_fence(struct vgpu_call *call, bool is_wait, uint64_t *fence)
{
    return enrol(call,
                 (struct vgpu_callback){.is_pending = true, .is_fence = true, .is_inert = !is_wait},
                 fence);
}

void vgpu_callbacks_end_fence(struct vgpu_host *host, uint64_t fence)
{
    discard(&host->callbacks, fence);
}

CUresult vgpu_callbacks_begin_graph(struct vgpu_call *call, uint64_t graph, uint64_t *fence)
{
    *fence = 0;
    const struct vgpu_callbacks *callbacks = &vgpu_call_host(call)->callbacks;
    if (!callbacks->in_graphs && !(callbacks->pending_count && vgpu_process.graph_twin_count))
        return CUDA_SUCCESS;
    VGPU_CUDA_TRY(enrol(call, (struct vgpu_callback){.is_pending = true, .is_fence = true}, fence));
    /* The graph may be destroyed while it runs, so the fence holds its graph twins too. */
    vgpu_graph_twins_note(call, graph);
    vgpu_graph_twins_note(call, *fence);
    vgpu_graph_twins_settle(call);
    return CUDA_SUCCESS;
}

CUresult vgpu_callbacks_end_graph(struct vgpu_call *call, uint64_t fence, CUstream stream,
                                  CUresult result)
{
    if (!fence)
        return result;
    return sent(call, fence, result ? result : vgpu_wait_cuLaunchHostFunc(call, stream, fence));
}

CUresult vgpu_cuLaunchHostFunc(struct vgpu_call *call, CUstream hStream, CUhostFn fn,
                               void *userData)
{
    if (!fn)
        return CUDA_ERROR_INVALID_VALUE;
    bool repeats = vgpu_stream_is_capturing(call, hStream);
    struct vgpu_callback callback = {
        .plain = fn, .data = userData, .repeats = repeats, .is_pending = !repeats};
    uint64_t id;
    VGPU_CUDA_TRY(enrol(call, callback, &id));
    return sent(call, id, vgpu_wait_cuLaunchHostFunc(call, hStream, id));
}

static void mark_owed(struct vgpu_callbacks *callbacks, uint64_t id)
{
    pthread_mutex_lock(&callbacks->lock);
    struct vgpu_callback *pending = TAILQ_LAST(&callbacks->pending, vgpu_pending);
    while (pending && VGPU_OWNER(pending, struct vgpu_item, callback)->base.id != id)
        pending = TAILQ_PREV(pending, vgpu_pending, link);
    if (pending)
        pending->is_owed = true;
    if (callbacks->is_lost)
        pthread_cond_signal(&callbacks->arrived);
    pthread_mutex_unlock(&callbacks->lock);
}

CUresult vgpu_cuStreamAddCallback(struct vgpu_call *call, CUstream hStream,
                                  CUstreamCallback callback, void *userData, unsigned int flags)
{
    if (!callback)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_callback once = {
        .with_status = callback, .data = userData, .stream = hStream, .is_pending = true};
    uint64_t id;
    VGPU_CUDA_TRY(enrol(call, once, &id));
    VGPU_CUDA_TRY(sent(call, id, vgpu_wait_cuStreamAddCallback(call, hStream, flags, id)));
    mark_owed(&call->host->callbacks, id);
    return CUDA_SUCCESS;
}

CUresult vgpu_cuUserObjectCreate(struct vgpu_call *call, CUuserObject *object_out, void *ptr,
                                 CUhostFn destroy, unsigned int initialRefcount, unsigned int flags)
{
    if (!object_out || !destroy)
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t id;
    VGPU_CUDA_TRY(enrol(call, (struct vgpu_callback){.plain = destroy, .data = ptr}, &id));
    return sent(call, id,
                vgpu_wait_cuUserObjectCreate(call, object_out, initialRefcount, flags, id));
}
