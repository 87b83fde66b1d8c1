#include "stub/cuda/api/kernel_trace.h"

#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "codec/base/log.h"
#include "codec/base/thread.h"
#include "proto/stub_callers.h"
#include "stub/cuda/core/trace.h"

enum {
    STREAMS_MAX = 1 << 14, /* after that, a stream that is still in use gets a new track */
    UNFETCHED_MAX = VGPU_TRACE_SPANS_MAX / 2,
    DRIFT = 10000, /* two clocks drift apart by less than one part in so many */
};

/* The host's queue may be stuck behind a kernel that never ends. */
#define EXIT_PATIENCE (2 * VGPU_SECOND)
/* No clock has run for longer, and sums of such times can't overflow. */
#define TIME_MAX (INT64_MAX / 8)

struct stream_track {
    uint64_t context, stream;
    int track;
    int64_t busy_until;
};

/* Only its host's thread touches it, once that runs. */
struct fetcher {
    struct vgpu_host *host;
    int64_t offset, offset_error, offset_measured; /* this clock less the host's */
    uint64_t bytes_sent;                           /* on the channel, after the last fetch */
    unsigned waiting;                              /* spans that the host still has */
    bool has_warned;
    void *streams; /* a tsearch tree */
    unsigned stream_count, stream_number;
    unsigned name_count;
    char *names[VGPU_TRACE_NAMES_MAX];
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool is_ending;
    unsigned running;
} fetchers = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The host read its clock at some time during the call, so the shortest call says most. */
static void measure_offset(struct fetcher *fetcher, int64_t sent, int64_t there, int64_t received)
{
    int64_t error = (received - sent) / 2;
    if (fetcher->offset_measured &&
        error > fetcher->offset_error + (received - fetcher->offset_measured) / DRIFT)
        return;
    bool may_be_this_clock = sent <= there && there <= received;
    fetcher->offset = may_be_this_clock ? 0 : sent + error - there;
    fetcher->offset_error = error;
    fetcher->offset_measured = received;
}

static int by_stream(const void *left, const void *right)
{
    const struct stream_track *a = left, *b = right;
    if (a->context != b->context)
        return a->context < b->context ? -1 : 1;
    return (a->stream > b->stream) - (a->stream < b->stream);
}

static int add_track(struct fetcher *fetcher, const vgpuSpan *span)
{
    int device = 0;
    while (device < vgpu_process.device_count &&
           (vgpu_process.devices[device].host != fetcher->host ||
            vgpu_process.devices[device].ordinal != span->ordinal))
        device++;
    char name[64];
    if (span->stream)
        snprintf(name, sizeof name, "GPU %d, stream %u", device, ++fetcher->stream_number);
    else
        snprintf(name, sizeof name, "GPU %d, default stream", device);
    return vgpu_trace_add_track(name);
}

/* Null for want of memory. */
static struct stream_track *find_track(struct fetcher *fetcher, const vgpuSpan *span)
{
    struct stream_track key = {.context = span->context, .stream = span->stream};
    void **known = tfind(&key, &fetcher->streams, by_stream);
    if (known)
        return *known;
    if (++fetcher->stream_count > STREAMS_MAX) {
        tdestroy(fetcher->streams, free);
        fetcher->streams = NULL;
        fetcher->stream_count = 1;
    }
    struct stream_track *made = malloc(sizeof *made);
    if (made) {
        *made = key;
        made->track = add_track(fetcher, span);
    }
    if (made && tsearch(made, &fetcher->streams, by_stream))
        return made;
    free(made);
    return NULL;
}

static const char *find_name(struct fetcher *fetcher, const vgpuSpan *span)
{
    if (span->name && span->nameNumber == fetcher->name_count + 1 &&
        span->nameNumber <= VGPU_TRACE_NAMES_MAX)
        fetcher->names[fetcher->name_count++] = vgpu_trace_escape(span->name);
    const char *name =
        span->nameNumber - 1 < fetcher->name_count ? fetcher->names[span->nameNumber - 1] : NULL;
    return name ? name : span->isGraph ? "graph" : "unnamed kernel";
}

static int64_t bounded(uint64_t time)
{
    return (int64_t)VGPU_MIN(time, (uint64_t)TIME_MAX);
}

static void add_span(struct fetcher *fetcher, const vgpuSpan *span)
{
    const char *name = find_name(fetcher, span);
    struct stream_track *stream = find_track(fetcher, span);
    if (!stream)
        return;
    /* Viewers drop events that overlap, as they might when the offset changes. */
    int64_t began = VGPU_MAX(bounded(span->began) + fetcher->offset, stream->busy_until);
    stream->busy_until = VGPU_MIN(began + VGPU_MAX(bounded(span->duration), 1), TIME_MAX);
    vgpu_trace_add((struct vgpu_trace_event){.name = name,
                                             .category = span->isGraph ? "graph" : "kernel",
                                             .result = span->isTimed ? NULL : "not seen to end",
                                             .track = stream->track,
                                             .began = began,
                                             .ended = began + bounded(span->duration),
                                             .is_instant = !span->isTimed});
}

static void note_dropped(struct fetcher *fetcher, uint64_t count)
{
    char name[64];
    snprintf(name, sizeof name, "%" PRIu64 " launches were not traced", count);
    vgpu_trace_add(
        (struct vgpu_trace_event){name, "dropped", .began = vgpu_now(), .is_instant = true});
    if (!fetcher->has_warned)
        vgpu_log(VGPU_LOG_WARN,
                 "the trace lacks some launches, which %s had no room to time; synchronize more "
                 "often to keep them all",
                 fetcher->host->session.host);
    fetcher->has_warned = true;
}

/* True if there is more to fetch at once. */
static bool fetch(struct fetcher *fetcher, bool is_last)
{
    const vgpuSpan *spans = NULL;
    unsigned count = 0;
    vgpuTraceState state = {0};
    struct vgpu_call call;
    CUresult result =
        vgpu_call_init(&call, VGPU_FUNCTION_cuInit, VGPU_CALL_BEFORE_INIT | VGPU_CALL_INNER);
    call.host = fetcher->host;
    uint64_t bytes_before = fetcher->host->session.channel.bytes_sent;
    int64_t sent = vgpu_now();
    if (result == CUDA_SUCCESS)
        result = vgpu_wait_vgpuTraceFetch(&call, is_last, &spans, &count, &state);
    if (result == CUDA_SUCCESS)
        measure_offset(fetcher, sent, bounded(state.now), vgpu_now());
    for (unsigned i = 0; result == CUDA_SUCCESS && spans && i < count; i++)
        add_span(fetcher, &spans[i]);
    if (state.dropped)
        note_dropped(fetcher, state.dropped);
    fetcher->waiting = state.waiting;
    fetcher->bytes_sent = bytes_before + call.cost.bytes_sent;
    call.cost = (struct vgpu_cost){0}; /* it is none of the program's */
    return vgpu_call_fini(&call, result) == CUDA_SUCCESS && state.hasMore;
}

static void await_change(int64_t deadline)
{
    pthread_cond_timedwait(&fetchers.changed, &fetchers.lock,
                           &(struct timespec){deadline / VGPU_SECOND, deadline % VGPU_SECOND});
}

/* False at exit. */
static bool pause_between_fetches(void)
{
    pthread_mutex_lock(&fetchers.lock);
    if (!fetchers.is_ending)
        await_change(vgpu_now() + VGPU_TRACE_INTERVAL);
    bool goes_on = !fetchers.is_ending;
    pthread_mutex_unlock(&fetchers.lock);
    return goes_on;
}

static void count_running(int change)
{
    pthread_mutex_lock(&fetchers.lock);
    fetchers.running += (unsigned)change;
    pthread_cond_broadcast(&fetchers.changed);
    pthread_mutex_unlock(&fetchers.lock);
}

static void *run_fetcher(void *argument)
{
    struct fetcher *fetcher = argument;
    while (pause_between_fetches() && vgpu_trace_is_on()) {
        /* An idle program must look idle to the host. */
        bool is_due = fetcher->waiting || fetcher->host->session.channel.held_bytes ||
                      fetcher->host->session.channel.bytes_sent != fetcher->bytes_sent;
        uint64_t posts = fetcher->host->traced_posts;
        while (is_due && !vgpu_host_is_lost(fetcher->host))
            is_due = fetch(fetcher, false);
        fetcher->host->traced_posts_max = posts + UNFETCHED_MAX;
    }
    fetcher->host->traced_posts_max = 0;
    while (!vgpu_host_is_lost(fetcher->host) && fetch(fetcher, true)) {
    }
    for (unsigned i = 0; i < fetcher->name_count; i++)
        free(fetcher->names[i]);
    tdestroy(fetcher->streams, free);
    free(fetcher);
    count_running(-1);
    return NULL;
}

static bool start_fetcher(struct vgpu_host *host)
{
    struct fetcher *fetcher = calloc(1, sizeof *fetcher);
    if (!fetcher)
        return false;
    fetcher->host = host;
    fetch(fetcher, false);
    count_running(1);
    host->traced_posts_max = UNFETCHED_MAX;
    if (fetcher->offset_measured &&
        vgpu_thread_start("vgpu-trace", run_fetcher, fetcher) == VGPU_OK)
        return true;
    host->traced_posts_max = 0;
    count_running(-1);
    fetch(fetcher, true);
    free(fetcher);
    return false;
}

void vgpu_kernel_trace_start(void)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&fetchers.changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    for (unsigned i = 0; i < vgpu_process.host_count; i++) {
        if (!start_fetcher(vgpu_process.hosts[i]))
            vgpu_log(VGPU_LOG_WARN, "cannot time the kernels on %s, so the trace has only calls",
                     vgpu_process.hosts[i]->session.host);
    }
}

void vgpu_kernel_trace_finish(void)
{
    int64_t deadline = vgpu_now() + EXIT_PATIENCE;
    pthread_mutex_lock(&fetchers.lock);
    fetchers.is_ending = true;
    pthread_cond_broadcast(&fetchers.changed);
    while (fetchers.running && vgpu_now() < deadline)
        await_change(deadline);
    bool is_whole = !fetchers.running;
    pthread_mutex_unlock(&fetchers.lock);
    if (!is_whole)
        vgpu_log(VGPU_LOG_WARN, "the trace lacks the last kernels, since the host is still busy; "
                                "synchronize before the program exits");
}
