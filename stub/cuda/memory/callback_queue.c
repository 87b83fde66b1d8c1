#include "stub/cuda/memory/callback_queue.h"

#include <search.h>
#include <stdlib.h>

#include "codec/base/thread.h"
#include "proto/stub_callers.h"
#include "stub/cuda/core/stream_state.h"
#include "stub/cuda/core/trace.h"
#include "stub/cuda/memory/graph_twin.h"

enum {
    REQUEST_MAX = 1 << 20,
    /* Each takes a round trip to run, and a stream that is full would block the host's queue. */
    POSTED_MAX = 256,
};

/* The host asks for one to be run. */
struct request {
    STAILQ_ENTRY(request) link;
    uint64_t id, number, detail;
    CUresult status;
};

struct vgpu_callbacks {
    struct vgpu_host *host;
    atomic_bool in_graphs; /* some graph has had one */

    pthread_mutex_t notifying; /* held while a device's notifier runs */

    pthread_mutex_t lock;
    pthread_cond_t arrived;
    bool has_thread, is_lost;
    TAILQ_HEAD(vgpu_pending, vgpu_callback) pending;
    void *repeating; /* a tsearch tree */
    STAILQ_HEAD(, request) requests;
    size_t request_count;
};

bool vgpu_callbacks_init(struct vgpu_host *host)
{
    struct vgpu_callbacks *callbacks = host->callbacks = calloc(1, sizeof *callbacks);
    if (!callbacks)
        return false;
    callbacks->host = host;
    pthread_mutex_init(&callbacks->notifying, NULL);
    pthread_mutex_init(&callbacks->lock, NULL);
    pthread_cond_init(&callbacks->arrived, NULL);
    TAILQ_INIT(&callbacks->pending);
    STAILQ_INIT(&callbacks->requests);
    return true;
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
        callbacks->host->pending_callbacks--;
        callbacks->host->writing_callbacks -= !item->callback.is_inert;
    }
    pthread_mutex_unlock(&callbacks->lock);
    if (!repeats)
        vgpu_item_destroy(id);
}

/* A graph that is yet to run may copy it too. */
CUresult vgpu_callbacks_push_writes(struct vgpu_call *call)
{
    struct vgpu_callbacks *callbacks = call->host->callbacks;
    size_t count = 0;
    pthread_mutex_lock(&callbacks->lock);
    uint64_t *graphs =
        vgpu_coder_alloc(&call->coder, callbacks->host->pending_callbacks, sizeof *graphs);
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

static void run(struct vgpu_host *host, struct vgpu_thread *thread, const struct request *request)
{
    const struct vgpu_item *item = vgpu_item_find(VGPU_CALLBACK, request->id);
    if (!item) {
        vgpu_session_fail(&host->session, VGPU_PROTOCOL);
        return;
    }
    pthread_mutex_lock(&host->callbacks->lock);
    struct vgpu_callback callback = item->callback;
    pthread_mutex_unlock(&host->callbacks->lock);
    int64_t began = vgpu_trace_is_on() && (callback.plain || callback.with_status) ? vgpu_now() : 0;
    thread->in_callback = true;
    if (callback.plain && request->status == CUDA_SUCCESS)
        callback.plain(callback.data);
    else if (callback.with_status)
        callback.with_status(callback.stream, request->status, callback.data);
    thread->in_callback = false;
    if (began)
        vgpu_trace_add_since(began, "host function", "callback");

    /* What it wrote must be on its way before copies that follow it stop looking for that. */
    struct vgpu_call call;
    CUresult result = vgpu_call_init(&call, VGPU_FUNCTION_cuLaunchHostFunc, VGPU_CALL_INNER);
    call.host = host;
    if (result == CUDA_SUCCESS && request->number && !callback.is_fence)
        result = vgpu_callbacks_push_writes(&call);
    if (result == CUDA_SUCCESS && request->number)
        result = vgpu_post_vgpuCallbackDone(&call, request->number);
    if (vgpu_call_fini(&call, result) != CUDA_SUCCESS)
        vgpu_session_fail(&host->session, VGPU_SYSTEM);
    discard(host->callbacks, request->id);
}

static void notify(struct vgpu_host *host, struct vgpu_thread *thread,
                   const struct request *request)
{
    CUasyncNotificationInfo info = {.type = (CUasyncNotificationType)request->status,
                                    .info.overBudget.bytesOverBudget = request->detail};
    thread->in_callback = true;
    pthread_mutex_lock(&host->callbacks->notifying);
    const struct vgpu_item *item = vgpu_item_find(VGPU_DEVICE_NOTIFIER, request->id);
    if (item && item->notifier.function) /* it may have been unregistered since */
        item->notifier.function(&info, item->notifier.data, vgpu_handle_for(request->id));
    pthread_mutex_unlock(&host->callbacks->notifying);
    thread->in_callback = false;
}

/* With the lock held. As after a fault on the device, a stream's callbacks still run, with the
 * error, and host functions never do. */
static bool find_owed(const struct vgpu_callbacks *callbacks, struct request *request)
{
    struct vgpu_callback *pending = callbacks->is_lost ? TAILQ_FIRST(&callbacks->pending) : NULL;
    while (pending && !pending->is_owed)
        pending = TAILQ_NEXT(pending, link);
    if (pending)
        *request = (struct request){.id = VGPU_OWNER(pending, struct vgpu_item, callback)->base.id,
                                    .status = VGPU_SESSION_LOST};
    return pending;
}

static struct request await_request(struct vgpu_callbacks *callbacks)
{
    struct request request = {0}, *first;
    pthread_mutex_lock(&callbacks->lock);
    while (!(first = STAILQ_FIRST(&callbacks->requests)) && !find_owed(callbacks, &request))
        pthread_cond_wait(&callbacks->arrived, &callbacks->lock);
    if (first) {
        STAILQ_REMOVE_HEAD(&callbacks->requests, link);
        callbacks->request_count--;
        request = *first;
    }
    pthread_mutex_unlock(&callbacks->lock);
    free(first);
    return request;
}

/* A program that waits only for a callback makes no call that would tell it of the loss. */
void vgpu_callbacks_take_loss(struct vgpu_session *session)
{
    struct vgpu_callbacks *callbacks = VGPU_OWNER(session, struct vgpu_host, session)->callbacks;
    if (callbacks->host->pending_callbacks)
        vgpu_session_fail(session, VGPU_CLOSED);
    pthread_mutex_lock(&callbacks->lock);
    callbacks->is_lost = true;
    pthread_cond_signal(&callbacks->arrived);
    pthread_mutex_unlock(&callbacks->lock);
}

static void *run_requests(void *argument)
{
    struct vgpu_host *host = argument;
    struct vgpu_thread *thread = vgpu_thread_self();
    while (thread) {
        struct request request = await_request(host->callbacks);
        if (vgpu_id_is(request.id, VGPU_DEVICE_NOTIFIER))
            notify(host, thread, &request);
        else
            run(host, thread, &request);
    }
    vgpu_session_fail(&host->session, VGPU_NO_MEMORY);
    return NULL;
}

vgpu_status vgpu_callbacks_receive(struct vgpu_callbacks *callbacks, uint64_t id, CUresult status,
                                   uint64_t number, uint64_t detail)
{
    vgpu_status outcome = VGPU_PROTOCOL;
    pthread_mutex_lock(&callbacks->lock);
    if (callbacks->has_thread && callbacks->request_count < REQUEST_MAX) {
        struct request *made = malloc(sizeof *made);
        outcome = made ? VGPU_OK : VGPU_NO_MEMORY;
        if (made) {
            *made =
                (struct request){.id = id, .number = number, .detail = detail, .status = status};
            STAILQ_INSERT_TAIL(&callbacks->requests, made, link);
            callbacks->request_count++;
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
    struct vgpu_callbacks *callbacks = call->host->callbacks;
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
        callbacks->host->pending_callbacks++;
        callbacks->host->writing_callbacks += !callback.is_inert;
    }
    return item;
}

bool vgpu_callbacks_start(struct vgpu_host *host)
{
    struct vgpu_callbacks *callbacks = host->callbacks;
    pthread_mutex_lock(&callbacks->lock);
    if (!callbacks->has_thread && vgpu_session_listen(&host->session) == VGPU_OK)
        callbacks->has_thread = vgpu_thread_start("vgpu-callback", run_requests, host) == VGPU_OK;
    bool has_thread = callbacks->has_thread;
    pthread_mutex_unlock(&callbacks->lock);
    return has_thread;
}

CUresult vgpu_callback_add(struct vgpu_call *call, struct vgpu_callback callback, uint64_t *id)
{
    if (!vgpu_callbacks_start(vgpu_call_host(call)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct vgpu_callbacks *callbacks = call->host->callbacks;
    pthread_mutex_lock(&callbacks->lock);
    const struct vgpu_item *item = find_or_make(call, callback);
    *id = item ? item->base.id : 0;
    pthread_mutex_unlock(&callbacks->lock);
    return item ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

struct vgpu_send vgpu_callback_pace(const struct vgpu_call *call)
{
    return VGPU_SEND(.must_wait =
                         call->thread->in_callback || call->host->pending_callbacks > POSTED_MAX);
}

CUresult vgpu_callback_sent(struct vgpu_call *call, uint64_t id, CUresult result)
{
    if (result != CUDA_SUCCESS && result != VGPU_SESSION_LOST)
        discard(call->host->callbacks, id);
    return result;
}

CUresult vgpu_callback_for_graph(struct vgpu_call *call, CUhostFn function, void *data,
                                 uint64_t *id)
{
    if (!function)
        return CUDA_ERROR_INVALID_VALUE;
    return vgpu_callback_add(
        call, (struct vgpu_callback){.plain = function, .data = data, .repeats = true}, id);
}

CUresult vgpu_callbacks_begin_fence(struct vgpu_call *call, bool is_wait, uint64_t *fence)
{
    return vgpu_callback_add(
        call, (struct vgpu_callback){.is_pending = true, .is_fence = true, .is_inert = !is_wait},
        fence);
}

void vgpu_callbacks_end_fence(struct vgpu_host *host, uint64_t fence)
{
    discard(host->callbacks, fence);
}

CUresult vgpu_callbacks_begin_graph(struct vgpu_call *call, uint64_t graph, uint64_t *fence)
{
    *fence = 0;
    const struct vgpu_callbacks *callbacks = vgpu_call_host(call)->callbacks;
    if (!callbacks->in_graphs && !(callbacks->host->pending_callbacks && vgpu_graph_twins_exist()))
        return CUDA_SUCCESS;
    VGPU_CUDA_TRY(vgpu_callback_add(
        call, (struct vgpu_callback){.is_pending = true, .is_fence = true}, fence));
    /* The graph may be destroyed while it runs, so the fence holds its graph twins too. */
    vgpu_call_name_graph(call, graph);
    vgpu_call_name_graph(call, *fence);
    vgpu_graph_twins_end_call(call);
    return CUDA_SUCCESS;
}

CUresult vgpu_callbacks_end_graph(struct vgpu_call *call, uint64_t fence, CUstream stream,
                                  CUresult result)
{
    if (!fence)
        return result;
    return vgpu_callback_sent(
        call, fence,
        result ? result
               : vgpu_post_cuLaunchHostFunc(call, stream, fence, vgpu_callback_pace(call)));
}

CUresult vgpu_callbacks_synchronize_twins(struct vgpu_call *call, CUstream stream)
{
    const struct vgpu_twins *twins = vgpu_call_host(call)->twins;
    if ((!twins->tracked_count && !twins->copy_only_count) ||
        vgpu_stream_is_capturing(call, stream))
        return CUDA_SUCCESS;
    uint64_t id;
    VGPU_CUDA_TRY(vgpu_callback_add(call, (struct vgpu_callback){.is_pending = true}, &id));
    return vgpu_callback_sent(
        call, id, vgpu_post_cuLaunchHostFunc(call, stream, id, vgpu_callback_pace(call)));
}

void vgpu_callbacks_set_notifier(struct vgpu_callbacks *callbacks, struct vgpu_item *item,
                                 struct vgpu_device_notifier notifier)
{
    pthread_mutex_lock(&callbacks->notifying);
    item->notifier = notifier;
    pthread_mutex_unlock(&callbacks->notifying);
}

void vgpu_callbacks_destroy_notifier(struct vgpu_callbacks *callbacks, uint64_t id)
{
    pthread_mutex_lock(&callbacks->notifying);
    vgpu_item_destroy(id);
    pthread_mutex_unlock(&callbacks->notifying);
}

void vgpu_callback_mark_owed(struct vgpu_callbacks *callbacks, uint64_t id)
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
