#include "host/worker/api/kernel_trace.h"

#include <search.h>
#include <stdlib.h>

#include "codec/base/clock.h"
#include "host/worker/api/arguments.h"
#include "host/worker/api/device_clock.h"
#include "host/worker/core/context.h"
#include "host/worker/core/driver_log.h"
#include "proto/worker_bodies.h"

enum {
    NAME_BYTES_MAX = 32 << 20,
    COLLECT_EVERY = 512, /* launches, so that few events exist at once */
    BUSY_STREAMS_MAX = 256,
    REPLY_BYTES_MAX = 1 << 20,
};

struct name {
    const char *text; /* it follows the struct */
    unsigned number;  /* zero until the client has it */
};

struct vgpu_span {
    TAILQ_ENTRY(vgpu_span) link;
    vgpuSpan sent;
    struct name *name;
    int64_t began, duration;
    uint64_t clock;      /* the serial number of its context's */
    CUevent start, end;  /* null once they are given back */
    bool runs, has_both; /* it is not captured; both events are recorded */
};

TAILQ_HEAD(span_list, vgpu_span);

/* The session's lock guards it. */
struct vgpu_trace {
    struct span_list running, ended;
    unsigned span_count, launches;
    uint64_t dropped;
    void *names; /* a tsearch tree */
    unsigned name_count, names_sent;
    size_t name_bytes;
    bool is_over;
    struct vgpu_device_clocks clocks;
};

static int by_text(const void *left, const void *right)
{
    return strncmp(((const struct name *)left)->text, ((const struct name *)right)->text,
                   VGPU_TRACE_NAME_MAX);
}

/* A copy, since its module may be unloaded. Null if there is none, or no room. */
static struct name *find_name(struct vgpu_job *job, CUfunction function)
{
    struct vgpu_trace *trace = job->session->trace;
    const struct vgpu_handle *handle = vgpu_function_find(job, function);
    struct name key = {0};
    CUresult result = !handle ? CUDA_ERROR_INVALID_HANDLE
                      : vgpu_id_is(handle->base.id, VGPU_KERNEL)
                          ? vgpu_driver.cuKernelGetName(&key.text, (CUkernel)function)
                          : vgpu_driver.cuFuncGetName(&key.text, function);
    if (result != CUDA_SUCCESS || !key.text)
        return NULL;
    void **known = tfind(&key, &trace->names, by_text);
    if (known)
        return *known;
    size_t size = strnlen(key.text, VGPU_TRACE_NAME_MAX);
    bool has_room = trace->name_count < VGPU_TRACE_NAMES_MAX && trace->name_bytes < NAME_BYTES_MAX;
    struct name *name = has_room ? calloc(1, sizeof *name + size + 1) : NULL;
    if (name)
        name->text = memcpy(name + 1, key.text, size);
    if (!name || !tsearch(name, &trace->names, by_text)) {
        free(name);
        return NULL;
    }
    trace->name_count++;
    trace->name_bytes += size;
    return name;
}

/* Null if its context has gone, and its events with it. */
static struct vgpu_device_clock *clock_of(struct vgpu_trace *trace, const struct vgpu_span *span)
{
    struct vgpu_device_clock *clock = vgpu_device_clock_find(&trace->clocks, span->sent.context);
    return clock && clock->serial == span->clock ? clock : NULL;
}

static void give_back_events(struct vgpu_trace *trace, struct vgpu_span *span)
{
    struct vgpu_device_clock *clock = clock_of(trace, span);
    if (clock) {
        vgpu_device_clock_give_back(clock, span->start);
        vgpu_device_clock_give_back(clock, span->end);
    }
    span->start = span->end = NULL;
}

static void destroy_span(struct vgpu_trace *trace, struct vgpu_span *span)
{
    give_back_events(trace, span);
    trace->span_count--;
    free(span);
}

static void finish(struct vgpu_trace *trace, struct vgpu_span *span)
{
    give_back_events(trace, span);
    TAILQ_REMOVE(&trace->running, span, link);
    TAILQ_INSERT_TAIL(&trace->ended, span, link);
}

/* False if it is still running. After a fault it has ended with no times. */
static bool read_times(struct vgpu_job *job, struct vgpu_span *span)
{
    struct vgpu_device_clock *clock = clock_of(job->session->trace, span);
    struct vgpu_context *context;
    if (!clock || !span->has_both)
        return true;
    if (vgpu_context_enter(job, span->sent.context, &context) != CUDA_SUCCESS)
        return false;
    CUresult result = vgpu_driver.cuEventQuery(span->end);
    if (result == CUDA_SUCCESS)
        span->sent.isTimed =
            vgpu_device_clock_read(clock, &span->start, span->end, &span->began, &span->duration);
    return result != CUDA_ERROR_NOT_READY;
}

static bool is_behind(const struct vgpu_span *span, const struct vgpu_span *const *others,
                      size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (others[i]->sent.stream == span->sent.stream &&
            others[i]->sent.context == span->sent.context)
            return true;
    }
    return false;
}

/* Each stream's spans end in order. */
static void collect(struct vgpu_job *job)
{
    struct vgpu_trace *trace = job->session->trace;
    const struct vgpu_span *busy[BUSY_STREAMS_MAX];
    size_t busy_count = 0;
    for (struct vgpu_span *span = TAILQ_FIRST(&trace->running), *next;
         span && busy_count < BUSY_STREAMS_MAX; span = next) {
        next = TAILQ_NEXT(span, link);
        if (is_behind(span, busy, busy_count))
            continue;
        if (read_times(job, span))
            finish(trace, span);
        else
            busy[busy_count++] = span;
    }
}

static void begin_own_calls(struct vgpu_job *job)
{
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    vgpu_driver_log_mute();
}

static void end_own_calls(struct vgpu_job *job)
{
    vgpu_driver_log_unmute(job);
    vgpu_context_restore(job);
}

static struct vgpu_span *create_span(struct vgpu_job *job, CUfunction function,
                                     const struct vgpu_context *context, uint64_t stream)
{
    struct vgpu_trace *trace = job->session->trace;
    struct vgpu_device_clock *clock = vgpu_device_clock_open(&trace->clocks, context->id);
    struct vgpu_span *span =
        clock && trace->span_count < VGPU_TRACE_SPANS_MAX ? calloc(1, sizeof *span) : NULL;
    if (!span)
        return NULL;
    trace->span_count++;
    span->sent = (vgpuSpan){
        .context = context->id, .stream = stream, .ordinal = context->device, .isGraph = !function};
    span->name = function ? find_name(job, function) : NULL;
    span->clock = clock->serial;
    span->start = vgpu_device_clock_take_event(clock);
    span->end = vgpu_device_clock_take_event(clock);
    return span;
}

struct vgpu_span *vgpu_span_begin(struct vgpu_job *job, CUfunction function, uint64_t context,
                                  uint64_t stream)
{
    struct vgpu_trace *trace = job->session->trace;
    struct vgpu_context *entered;
    struct vgpu_span *span = NULL;
    if (!trace || trace->is_over)
        return NULL;
    begin_own_calls(job);
    if (++trace->launches % COLLECT_EVERY == 0)
        collect(job);
    if (vgpu_context_enter(job, context, &entered) == CUDA_SUCCESS) {
        span = create_span(job, function, entered, stream);
        trace->dropped += !span;
    }
    end_own_calls(job);
    return span;
}

/* An event in a capture would become part of it. */
static bool is_outside_captures(CUstream stream)
{
    CUstreamCaptureStatus status;
    return vgpu_driver.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
           status == CU_STREAM_CAPTURE_STATUS_NONE;
}

void vgpu_span_record_start(struct vgpu_span *span, CUstream stream)
{
    if (!span || !(span->runs = is_outside_captures(stream)))
        return;
    span->began = vgpu_now();
    span->has_both =
        span->start && span->end && vgpu_driver.cuEventRecord(span->start, stream) == CUDA_SUCCESS;
}

CUresult vgpu_span_record_end(struct vgpu_span *span, CUstream stream, CUresult result)
{
    if (span && span->has_both)
        span->has_both = result == CUDA_SUCCESS && is_outside_captures(stream) &&
                         vgpu_driver.cuEventRecord(span->end, stream) == CUDA_SUCCESS;
    return result;
}

CUresult vgpu_span_end(struct vgpu_job *job, struct vgpu_span *span, CUresult result)
{
    if (span && span->runs && result == CUDA_SUCCESS)
        TAILQ_INSERT_TAIL(&job->session->trace->running, span, link);
    else if (span)
        destroy_span(job->session->trace, span);
    return result;
}

void vgpu_kernel_trace_drain_context(struct vgpu_job *job, uint64_t context)
{
    if (!job->session->trace)
        return;
    begin_own_calls(job);
    collect(job);
    struct vgpu_device_clock *clock = vgpu_device_clock_find(&job->session->trace->clocks, context);
    if (clock)
        vgpu_device_clock_trim(job, clock);
    end_own_calls(job);
}

void vgpu_kernel_trace_forget_context(struct vgpu_session *session, uint64_t context)
{
    if (session->trace)
        vgpu_device_clock_forget(&session->trace->clocks, context);
}

static unsigned take_ended(struct vgpu_trace *trace, vgpuSpan *spans, unsigned capacity)
{
    unsigned count = 0;
    size_t name_bytes = 0;
    for (struct vgpu_span *span = TAILQ_FIRST(&trace->ended), *next;
         span && count < capacity && name_bytes < REPLY_BYTES_MAX; span = next) {
        next = TAILQ_NEXT(span, link);
        if (span->name && !span->name->number) {
            span->name->number = ++trace->names_sent;
            span->sent.name = span->name->text;
            name_bytes += strlen(span->name->text);
        }
        span->sent.nameNumber = span->name ? span->name->number : 0;
        span->sent.began = (uint64_t)span->began;
        span->sent.duration = (uint64_t)span->duration;
        spans[count++] = span->sent;
        TAILQ_REMOVE(&trace->ended, span, link);
        destroy_span(trace, span);
    }
    return count;
}

static struct vgpu_trace *create_trace(void)
{
    struct vgpu_trace *trace = calloc(1, sizeof *trace);
    if (trace) {
        TAILQ_INIT(&trace->running);
        TAILQ_INIT(&trace->ended);
    }
    return trace;
}

CUresult vgpu_serve_vgpuTraceFetch(struct vgpu_job *job, int isLast, const vgpuSpan **spans,
                                   unsigned int *count, vgpuTraceState *state)
{
    if (!spans || !count || !state)
        return CUDA_ERROR_INVALID_VALUE;
    if (!job->session->trace && !(job->session->trace = create_trace()))
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct vgpu_trace *trace = job->session->trace;
    int64_t now = vgpu_now();
    begin_own_calls(job);
    collect(job);
    trace->is_over |= isLast != 0;
    while (trace->is_over && !TAILQ_EMPTY(&trace->running))
        finish(trace, TAILQ_FIRST(&trace->running));
    if (!TAILQ_EMPTY(&trace->running))
        vgpu_device_clocks_sample(job, &trace->clocks);
    end_own_calls(job);

    unsigned capacity = VGPU_MIN(trace->span_count, REPLY_BYTES_MAX / sizeof **spans);
    vgpuSpan *taken = vgpu_coder_alloc(&job->coder, capacity + 1, sizeof *taken);
    VGPU_CUDA_TRY(job->coder.error);
    *spans = taken;
    *count = take_ended(trace, taken, capacity);
    *state = (vgpuTraceState){.now = (uint64_t)now,
                              .dropped = trace->dropped,
                              .waiting = trace->span_count,
                              .hasMore = !TAILQ_EMPTY(&trace->ended)};
    trace->dropped = 0;
    return CUDA_SUCCESS;
}
