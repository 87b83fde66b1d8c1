#include "host/worker/core/completion.h"

#include <stdlib.h>
#include <sys/prctl.h>

#include "codec/base/clock.h"
#include "codec/base/thread.h"

enum {
    UNUSED_EVENT_MAX = 512 /* in a context */
};

struct vgpu_poller {
    enum vgpu_poll_thread kind;
    pthread_mutex_t lock; /* guards the list and its clients; no other lock is taken under it */
    pthread_cond_t woken;
    SLIST_HEAD(, vgpu_poll_client) clients; /* the thread runs if there are any */
    struct vgpu_runner runner;
};

struct vgpu_completion {
    atomic_int word_count;
    struct vgpu_poller pollers[VGPU_POLL_THREAD_COUNT];
};

struct vgpu_marker {
    LIST_ENTRY(vgpu_marker) link;
    struct vgpu_event_pool *pool; /* null once the context is destroyed */
    uint64_t context;
    CUevent event;
};

struct vgpu_event_pool {
    LIST_HEAD(, vgpu_marker) used, unused;
    size_t unused_count;
};

struct vgpu_completion *vgpu_completion_create(struct vgpu_session *session)
{
    struct vgpu_completion *completion = calloc(1, sizeof *completion);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    for (enum vgpu_poll_thread kind = 0; completion && kind < VGPU_POLL_THREAD_COUNT; kind++) {
        struct vgpu_poller *poller = &completion->pollers[kind];
        poller->kind = kind;
        poller->runner.session = session;
        pthread_mutex_init(&poller->lock, NULL);
        pthread_cond_init(&poller->woken, &monotonic);
    }
    pthread_condattr_destroy(&monotonic);
    return completion;
}

int64_t vgpu_poll_pause(const struct vgpu_poll_policy *policy, int64_t since_progress)
{
    return VGPU_MIN(policy->shortest + since_progress / policy->divisor, policy->longest);
}

static enum vgpu_poll_result call_client(struct vgpu_poller *poller,
                                         const struct vgpu_poll_policy *policy)
{
    struct vgpu_job job = vgpu_job_in_background(&poller->runner, policy->name);
    if (poller->kind != VGPU_POLL_DRIVER)
        return policy->poll(&job);
    enum vgpu_poll_result result = VGPU_POLL_IDLE; /* a session parks only with nothing to follow */
    pthread_mutex_lock(&job.session->lock);
    if (!job.session->is_driver_locked) {
        vgpu_job_set_capture_mode(&job, CU_STREAM_CAPTURE_MODE_RELAXED);
        result = policy->poll(&job);
    }
    pthread_mutex_unlock(&job.session->lock);
    return result;
}

/* `due` is cleared before the poll and only lowered after it, so a wake meanwhile is not lost. */
static void poll_client(struct vgpu_poller *poller, struct vgpu_poll_client *client)
{
    client->due = VGPU_NEVER;
    pthread_mutex_unlock(&poller->lock);
    enum vgpu_poll_result result = call_client(poller, client->policy);
    pthread_mutex_lock(&poller->lock);
    if (result == VGPU_POLL_IDLE)
        return;
    int64_t now = vgpu_now();
    if (result != VGPU_POLL_WAITING)
        client->progressed = now;
    int64_t pause =
        result == VGPU_POLL_AGAIN ? 0 : vgpu_poll_pause(client->policy, now - client->progressed);
    client->due = VGPU_MIN(client->due, now + pause);
}

static struct vgpu_poll_client *first_due(const struct vgpu_poller *poller)
{
    struct vgpu_poll_client *first = SLIST_FIRST(&poller->clients);
    for (struct vgpu_poll_client *client = first; client; client = SLIST_NEXT(client, link)) {
        if (client->due < first->due)
            first = client;
    }
    return first;
}

static void *run_poller(void *argument)
{
    struct vgpu_poller *poller = argument;
    prctl(PR_SET_TIMERSLACK, 1000UL); /* the default slack is longer than the shortest pauses */
    pthread_mutex_lock(&poller->lock);
    for (;;) {
        struct vgpu_poll_client *client = first_due(poller);
        int64_t due = client ? client->due : VGPU_NEVER;
        if (due == VGPU_NEVER)
            pthread_cond_wait(&poller->woken, &poller->lock);
        else if (due > vgpu_now())
            pthread_cond_timedwait(&poller->woken, &poller->lock,
                                   &(struct timespec){due / VGPU_SECOND, due % VGPU_SECOND});
        else
            poll_client(poller, client);
    }
    return NULL;
}

vgpu_status vgpu_poll_add(struct vgpu_completion *completion, struct vgpu_poll_client *client,
                          const struct vgpu_poll_policy *policy)
{
    static const char *const NAMES[VGPU_POLL_THREAD_COUNT] = {
        [VGPU_POLL_DRIVER] = "vgpu-events",
        [VGPU_POLL_WRITE_BACKS] = "vgpu-write-back",
        [VGPU_POLL_TRANSFERS] = "vgpu-transfer",
        [VGPU_POLL_SAMPLER] = "vgpu-sampler",
    };
    struct vgpu_poller *poller = &completion->pollers[policy->thread];
    vgpu_status status = VGPU_OK;
    pthread_mutex_lock(&poller->lock);
    if (SLIST_EMPTY(&poller->clients))
        status = vgpu_thread_start(NAMES[policy->thread], run_poller, poller);
    if (status == VGPU_OK && !client->poller) {
        *client = (struct vgpu_poll_client){.policy = policy, .poller = poller, .due = VGPU_NEVER};
        SLIST_INSERT_HEAD(&poller->clients, client, link);
    }
    pthread_mutex_unlock(&poller->lock);
    return status;
}

static void poll_within(struct vgpu_poll_client *client, int64_t pause)
{
    struct vgpu_poller *poller = client->poller;
    pthread_mutex_lock(&poller->lock);
    client->progressed = vgpu_now();
    bool is_sooner = client->progressed + pause < client->due;
    if (is_sooner)
        client->due = client->progressed + pause;
    pthread_mutex_unlock(&poller->lock);
    if (is_sooner)
        pthread_cond_signal(&poller->woken);
}

void vgpu_poll_wake(struct vgpu_poll_client *client)
{
    poll_within(client, 0);
}

void vgpu_poll_schedule(struct vgpu_poll_client *client)
{
    poll_within(client, client->policy->shortest);
}

void vgpu_words_count(struct vgpu_completion *completion, int change)
{
    completion->word_count += change;
}

struct vgpu_event_pool *vgpu_event_pool_create(void)
{
    return calloc(1, sizeof(struct vgpu_event_pool));
}

void vgpu_event_pool_destroy(struct vgpu_event_pool *pool)
{
    if (!pool)
        return;
    struct vgpu_marker *marker, *next;
    LIST_FOREACH (marker, &pool->used, link)
        marker->pool = NULL;
    for (marker = LIST_FIRST(&pool->unused); marker; marker = next) {
        next = LIST_NEXT(marker, link);
        free(marker);
    }
    free(pool);
}

void vgpu_event_pool_trim(struct vgpu_event_pool *pool, size_t keep)
{
    struct vgpu_marker *marker = LIST_FIRST(&pool->unused), *next;
    for (; pool->unused_count > keep; pool->unused_count--, marker = next) {
        next = LIST_NEXT(marker, link);
        LIST_REMOVE(marker, link);
        vgpu_driver.cuEventDestroy(marker->event);
        free(marker);
    }
}

CUresult vgpu_marker_create(struct vgpu_job *job, uint64_t id, struct vgpu_marker **out)
{
    struct vgpu_context *context;
    VGPU_CUDA_TRY(vgpu_context_enter(job, id, &context));
    struct vgpu_event_pool *pool = context->events;
    vgpu_event_pool_trim(pool, UNUSED_EVENT_MAX);
    struct vgpu_marker *marker = LIST_FIRST(&pool->unused);
    if (marker) {
        LIST_REMOVE(marker, link);
        pool->unused_count--;
    } else {
        if (!(marker = malloc(sizeof *marker)))
            return CUDA_ERROR_OUT_OF_MEMORY;
        *marker = (struct vgpu_marker){.pool = pool, .context = id};
        CUresult result = vgpu_driver.cuEventCreate(&marker->event, CU_EVENT_DISABLE_TIMING);
        if (result != CUDA_SUCCESS) {
            free(marker);
            return result;
        }
    }
    LIST_INSERT_HEAD(&pool->used, marker, link);
    *out = marker;
    return CUDA_SUCCESS;
}

void vgpu_marker_destroy(struct vgpu_marker *marker)
{
    if (!marker || !marker->pool) {
        free(marker);
        return;
    }
    LIST_REMOVE(marker, link);
    LIST_INSERT_HEAD(&marker->pool->unused, marker, link);
    marker->pool->unused_count++;
}

CUevent vgpu_marker_event(const struct vgpu_marker *marker)
{
    return marker->event;
}

struct vgpu_marker *vgpu_marker_record(struct vgpu_job *job, uint64_t context, CUstream stream)
{
    struct vgpu_marker *marker;
    if (vgpu_marker_create(job, context, &marker) != CUDA_SUCCESS)
        return NULL;
    if (VGPU_AWAY(job, vgpu_driver.cuEventRecord(marker->event, stream)) == CUDA_SUCCESS)
        return marker;
    vgpu_marker_destroy(marker);
    return NULL;
}

static enum vgpu_marker_state ask_driver(struct vgpu_job *job, const struct vgpu_marker *marker,
                                         bool waits)
{
    struct vgpu_context *context;
    if (!marker->pool)
        return VGPU_MARKER_REACHED;
    if (vgpu_context_enter(job, marker->context, &context) != CUDA_SUCCESS)
        return VGPU_MARKER_UNKNOWN;
    CUresult result = waits ? VGPU_AWAY(job, vgpu_driver.cuEventSynchronize(marker->event))
                            : vgpu_driver.cuEventQuery(marker->event);
    if (result == CUDA_SUCCESS || !marker->pool)
        return VGPU_MARKER_REACHED;
    return result == CUDA_ERROR_NOT_READY ? VGPU_MARKER_PENDING : VGPU_MARKER_FAILED;
}

enum vgpu_marker_state vgpu_marker_query(struct vgpu_job *job, const struct vgpu_marker *marker)
{
    return ask_driver(job, marker, false);
}

enum vgpu_marker_state vgpu_marker_await(struct vgpu_job *job, const struct vgpu_marker *marker)
{
    return ask_driver(job, marker, true);
}

bool vgpu_completion_follows_work(struct vgpu_job *job)
{
    if (job->session->completion->word_count)
        return true;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    const struct vgpu_context *context;
    LIST_FOREACH (context, &job->session->contexts.active, link) {
        const struct vgpu_marker *marker;
        LIST_FOREACH (marker, &context->events->used, link) {
            enum vgpu_marker_state state = vgpu_marker_query(job, marker);
            if (state == VGPU_MARKER_PENDING || state == VGPU_MARKER_UNKNOWN)
                return true;
        }
    }
    return false;
}
