#include "stub/cuda/memory/twin_exchange.h"

#include <stdlib.h>

#include "codec/base/futex.h"
#include "codec/base/thread.h"
#include "codec/cuda/exchange.h"
#include "proto/stub_callers.h"
#include "stub/cuda/core/object.h"
#include "stub/cuda/core/step.h"
#include "stub/cuda/memory/late_read.h"
#include "stub/cuda/memory/pinned_memory.h"
#include "stub/cuda/memory/twin_state.h"

enum {
    CONTEXT_MAX = 16,
    CHEAP_BYTES = 2 << 10, /* searching this much costs less than holding a launch back */
    /* The worker starts on a small batch while the next, twice as large, gathers. */
    FIRST_BATCH_BYTES = 4 << 10,
    BATCH_BYTES = 32 << 10,
    BATCH_BYTES_MAX = 4 << 20,
};

#define TICK (250 * VGPU_MICROSECOND) /* held frames wait about this long at most */
#define SLOW_TICK VGPU_MILLISECOND    /* while the program's own waits keep proving work complete */
#define REMINDER (8 * VGPU_MILLISECOND)

struct vgpu_exchange {
    struct vgpu_host *host;
    pthread_mutex_t starting;
    atomic_bool has_thread;
    _Atomic uint32_t is_woken;
    _Atomic int64_t pause; /* of the thread, while it sleeps */
    atomic_uint work_count;
    _Atomic int64_t last_search; /* when one last ended that launches needed */
    _Atomic uint64_t passed;     /* the host's `bytes_passed` by then, which each wait changes */
    _Atomic size_t batch_limit;
    /* Those whose work has used twins. Past the limit, work always counts as outstanding. */
    _Atomic uint64_t contexts[CONTEXT_MAX];
    atomic_bool has_more_contexts;

    /* The thread's own. */
    bool is_on; /* in the worker */
    unsigned work_seen, work_told;
    uint64_t proven, held_seen;
    int64_t last_news, last_proof, told_at;
    struct vgpu_exchange_pace pace;
};

bool vgpu_exchange_init(struct vgpu_host *host)
{
    struct vgpu_exchange *exchange = host->exchange = calloc(1, sizeof *exchange);
    if (!exchange)
        return false;
    exchange->host = host;
    pthread_mutex_init(&exchange->starting, NULL);
    return true;
}

static CUresult search_now(struct vgpu_call *call, struct vgpu_search *search)
{
    struct vgpu_twins *twins = call->host->twins;
    vgpu_fair_lock(&twins->sending);
    CUresult result = vgpu_twins_send_diffs(call, search);
    vgpu_fair_unlock(&twins->sending);
    return result;
}

/* A launch holds about a byte for each nanosecond that it takes, so a batch of this size takes as
 * long to gather as its search does. */
static void note_search(struct vgpu_exchange *exchange, const struct vgpu_search *search,
                        size_t limit)
{
    size_t worth =
        VGPU_MIN((size_t)(search->round.small_cost + search->round.large_cost), BATCH_BYTES_MAX);
    exchange->batch_limit = limit > worth ? limit : worth;
    exchange->passed = exchange->host->bytes_passed;
    exchange->last_search = vgpu_now();
}

/* The search must begin after the launches did. If it fails to map a twin, their kernels fault. */
static CUresult release(struct vgpu_call *call, enum vgpu_urgency urgency)
{
    struct vgpu_host *host = call->host;
    struct vgpu_channel *channel = &host->session.channel;
    struct vgpu_search search = {0};
    struct vgpu_call inner = vgpu_call_begin_inner(call);
    vgpu_call_disable_cancelling(&inner);
    vgpu_fair_lock(&host->twins->sending);
    uint64_t count = channel->held_count;
    if (call->defers_diff || channel->held_bytes) {
        vgpu_twins_send_diffs(&inner, &search);
        note_search(host->exchange, &search,
                    VGPU_MIN(2 * host->exchange->batch_limit, BATCH_BYTES));
    }
    vgpu_status status = vgpu_channel_release(channel, count, urgency);
    vgpu_fair_unlock(&host->twins->sending);
    vgpu_call_end_inner(call, &inner, CUDA_SUCCESS);
    if (status != VGPU_OK)
        vgpu_session_fail(&host->session, status);
    return status == VGPU_OK ? CUDA_SUCCESS : VGPU_SESSION_LOST;
}

CUresult vgpu_exchange_release(struct vgpu_call *call)
{
    return release(call, VGPU_SEND_LATER);
}

void vgpu_exchange_flush(struct vgpu_call *call, struct vgpu_twin *twin)
{
    struct vgpu_host *host = vgpu_call_host(call);
    if (host->session.channel.held_bytes)
        release(call, VGPU_SEND_NOW);
    else if (host->twin_work.contexts && twin)
        vgpu_twin_push(call, twin->span.base);
    else if (host->twin_work.contexts && host->twins->tracked_count)
        search_now(call, &(struct vgpu_search){.is_background = true});
}

static bool is_outstanding(struct vgpu_exchange *exchange, uint64_t *proven)
{
    bool is_any = exchange->has_more_contexts || exchange->host->must_ask ||
                  exchange->host->twin_work.contexts;
    pthread_mutex_lock(&vgpu_items.lock);
    for (size_t i = 0; i < CONTEXT_MAX; i++) {
        uint64_t id = exchange->contexts[i];
        const struct vgpu_item *context = vgpu_item_find(VGPU_CONTEXT, id);
        if (context && context->context.is_active)
            is_any |= vgpu_completion_is_outstanding(&context->context.completion, proven);
        else if (id && !context)
            exchange->contexts[i] = 0;
    }
    pthread_mutex_unlock(&vgpu_items.lock);
    return is_any;
}

static void tell_worker(struct vgpu_exchange *exchange, struct vgpu_call *call, bool is_on)
{
    if (is_on && vgpu_session_listen(&exchange->host->session) != VGPU_OK)
        return;
    vgpu_post_vgpuTwinExchange(call, is_on);
    exchange->is_on = is_on;
    exchange->work_told = exchange->work_seen;
    exchange->told_at = vgpu_now();
}

static void search_if_due(struct vgpu_exchange *exchange, struct vgpu_call *call)
{
    int64_t now = vgpu_now();
    if (now < exchange->pace.small_due || !exchange->host->twins->tracked_count)
        return;
    struct vgpu_search search = {.round.skips_large = now < exchange->pace.large_due,
                                 .is_background = true};
    search_now(call, &search);
    now = vgpu_now();
    if (search.round.has_found)
        exchange->last_news = now;
    vgpu_exchange_pace(&exchange->pace, &search.round, now, exchange->last_news);
}

/* Returns how long to sleep. */
static int64_t tick(struct vgpu_exchange *exchange, struct vgpu_call *call)
{
    unsigned work_count = exchange->work_count;
    bool has_new_work = work_count != exchange->work_seen;
    exchange->work_seen = work_count;
    if (has_new_work || exchange->host->twins->has_news) {
        exchange->host->twins->has_news = false;
        exchange->last_news = vgpu_now();
    }
    uint64_t proven = 0;
    int64_t now = vgpu_now();
    bool is_busy = is_outstanding(exchange, &proven);
    if (proven != exchange->proven)
        exchange->last_proof = now;
    /* A thread that keeps launching is not waiting for a flag, though another may be. */
    bool has_stalled =
        proven == exchange->proven && (!has_new_work || now - exchange->last_proof > REMINDER);
    exchange->proven = is_busy ? proven : UINT64_MAX;
    if (!is_busy && exchange->is_on)
        tell_worker(exchange, call, false);
    if (!is_busy)
        return has_new_work ? SLOW_TICK : VGPU_NEVER;
    /* The worker backs off too, and only the client knows when there is new work. */
    if (exchange->is_on
            ? work_count != exchange->work_told && vgpu_now() - exchange->told_at > REMINDER
            : has_stalled)
        tell_worker(exchange, call, true);
    if (!exchange->is_on)
        return has_new_work ? SLOW_TICK : TICK;
    search_if_due(exchange, call);
    return vgpu_exchange_pause(0, vgpu_now() - exchange->last_news);
}

static void wake(struct vgpu_exchange *exchange)
{
    if (!atomic_exchange(&exchange->is_woken, true))
        vgpu_futex_wake(&exchange->is_woken);
}

/* Partner: vgpu_exchange_note_work, which counts its work and then reads the pause. */
static void doze(struct vgpu_exchange *exchange, int64_t pause)
{
    const struct vgpu_channel *channel = &exchange->host->session.channel;
    exchange->pause = pause;
    if (exchange->work_count != exchange->work_seen)
        exchange->pause = pause = VGPU_MIN(pause, SLOW_TICK);
    if (channel->held_count != exchange->held_seen || channel->held_bytes)
        exchange->pause = pause = VGPU_MIN(pause, TICK);
    exchange->held_seen = channel->held_count;
    struct timespec timeout = {pause / VGPU_SECOND, pause % VGPU_SECOND};
    vgpu_futex_wait(&exchange->is_woken, false, pause == VGPU_NEVER ? NULL : &timeout);
    atomic_exchange(&exchange->is_woken, false);
    exchange->pause = 0;
}

static void *run_exchange(void *argument)
{
    struct vgpu_exchange *exchange = argument;
    const struct vgpu_channel *channel = &exchange->host->session.channel;
    for (int64_t pause = TICK; channel->failure == VGPU_OK; doze(exchange, pause)) {
        struct vgpu_call call;
        CUresult result = vgpu_call_init(&call, VGPU_FUNCTION_cuLaunchKernel, VGPU_CALL_INNER);
        call.host = exchange->host;
        /* While the program keeps launching, it releases its own batches. */
        if (result != CUDA_SUCCESS)
            vgpu_session_fail(&exchange->host->session, VGPU_NO_MEMORY);
        else if (channel->held_bytes && vgpu_now() - exchange->last_search > TICK / 2)
            result = release(&call, VGPU_SEND_NOW);
        if (result == CUDA_SUCCESS)
            result = vgpu_late_reads_release(&call);
        if (result == CUDA_SUCCESS)
            pause = tick(exchange, &call);
        vgpu_call_fini(&call, result);
    }
    return NULL;
}

void vgpu_exchange_wake(struct vgpu_host *host)
{
    wake(host->exchange);
}

bool vgpu_exchange_start(struct vgpu_host *host)
{
    struct vgpu_exchange *exchange = host->exchange;
    if (exchange->has_thread)
        return true;
    pthread_mutex_lock(&exchange->starting);
    if (!exchange->has_thread)
        exchange->has_thread =
            vgpu_thread_start("vgpu-exchange", run_exchange, exchange) == VGPU_OK;
    pthread_mutex_unlock(&exchange->starting);
    return exchange->has_thread;
}

static void add_context(struct vgpu_exchange *exchange, uint64_t context)
{
    for (size_t i = 0; i < CONTEXT_MAX; i++) {
        if (exchange->contexts[i] == context)
            return;
    }
    for (size_t i = 0; i < CONTEXT_MAX; i++) {
        if (atomic_compare_exchange_strong(&exchange->contexts[i], &(uint64_t){0}, context))
            return;
    }
    exchange->has_more_contexts = true;
}

void vgpu_exchange_note_work(struct vgpu_call *call)
{
    struct vgpu_exchange *exchange = call->host->exchange;
    const struct vgpu_item *stream = vgpu_item_find(VGPU_STREAM, call->message.stream);
    add_context(exchange, stream ? stream->base.context : call->thread->current);
    exchange->work_count++;
    /* If there can be no thread, the program would wait for a flag in silence. */
    if (!vgpu_exchange_start(call->host))
        vgpu_session_fail(&call->host->session, VGPU_NO_MEMORY);
    size_t held = call->host->session.channel.held_bytes;
    int64_t longest = held ? TICK : SLOW_TICK;
    if (exchange->pause > longest && atomic_exchange(&exchange->pause, 0) > longest)
        wake(exchange);
    if (held > exchange->batch_limit)
        release(call, VGPU_SEND_NOW);
}

/* The first launch after a pause or a wait goes at once, since the device is probably idle. With
 * several hosts a search may have to wait for one, so it can't be left to the channel. */
static bool may_defer(struct vgpu_host *host)
{
    if (host->twins->tracked_bytes <= CHEAP_BYTES || vgpu_has_several_hosts() ||
        vgpu_process.settings.sync || !host->exchange->has_thread)
        return false;
    return host->session.channel.held_bytes || (host->exchange->passed == host->bytes_passed &&
                                                vgpu_now() - host->exchange->last_search < TICK);
}

CUresult vgpu_twin_before_kernel(struct vgpu_call *call)
{
    if (vgpu_process.settings.sync && vgpu_has_several_hosts())
        VGPU_CUDA_TRY(vgpu_hooks.map_remote_twins(call));
    struct vgpu_host *host = vgpu_call_host(call);
    if (host->twins->has_had_managed)
        VGPU_CUDA_TRY(vgpu_twins_prepare_managed(call));
    call->is_kernel = true;
    if (!host->twins->tracked_count)
        return CUDA_SUCCESS;
    call->uses_twins = true;
    call->defers_diff = may_defer(host);
    if (call->defers_diff)
        return CUDA_SUCCESS;
    CUresult result;
    struct vgpu_search search = {0};
    VGPU_PINNING(call, result, search_now(call, &search));
    note_search(host->exchange, &search, FIRST_BATCH_BYTES);
    return result;
}

CUresult vgpu_twin_before_device_write(struct vgpu_call *call, CUstream stream)
{
    if (!vgpu_call_host(call)->twins->tracked_count)
        return CUDA_SUCCESS;
    struct vgpu_step step;
    vgpu_step_init_for_stream(call, stream, &step);
    if (!step.context || !vgpu_completion_may_release_kernel(&step))
        return CUDA_SUCCESS;
    CUresult result;
    VGPU_PINNING(call, result, search_now(call, &(struct vgpu_search){0}));
    return result;
}
