#include "host/worker/memory/write_back.h"

#include <stdlib.h>

#include "codec/base/clock.h"
#include "codec/cuda/diff.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/memory/write_back_state.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

struct vgpu_write_backs *vgpu_write_backs_create(void)
{
    struct vgpu_write_backs *write_backs = calloc(1, sizeof *write_backs);
    if (write_backs) {
        vgpu_fair_lock_init(&write_backs->send_lock);
        TAILQ_INIT(&write_backs->list);
        TAILQ_INIT(&write_backs->stopped);
    }
    return write_backs;
}

void vgpu_write_backs_note(struct vgpu_job *job, enum vgpu_effect effect, CUresult result)
{
    struct vgpu_write_backs *write_backs = job->session->write_backs;
    struct vgpu_handle *event = job->event ? vgpu_handle_find(job, job->event) : NULL;
    if (event && effect == VGPU_EFFECT_RECORD && result == CUDA_SUCCESS)
        event->recorded_in = job->stream;
    if (event && effect == VGPU_EFFECT_RECORD_CONTEXT)
        event->recorded_in = 0;
    if (effect == VGPU_EFFECT_OPEN_WAIT)
        write_backs->horizon = UINT64_MAX;
    bool joins = job->names_legacy_stream || effect == VGPU_EFFECT_JOIN ||
                 effect == VGPU_EFFECT_RECORD_CONTEXT || effect == VGPU_EFFECT_WAIT_EVENT ||
                 (event && effect == VGPU_EFFECT_WORK);
    /* A kernel in any stream may be polling for what this writes. */
    bool announces = write_backs->download_streams && effect == VGPU_EFFECT_WORK &&
                     !job->is_download &&
                     (write_backs->download_streams == VGPU_SEVERAL_STREAMS ||
                      write_backs->download_stream == job->stream);
    if ((joins || announces) && write_backs->horizon < write_backs->serial) {
        write_backs->horizon = write_backs->serial;
        write_backs->download_streams = VGPU_NO_STREAM;
    }
}

/* After a fault it never is, and the program gets the driver's sticky error in place
 * of the bytes. */
static bool is_ready(struct vgpu_write_back *write_back)
{
    if (write_back->word)
        write_back->has_bytes = *write_back->word;
    return !write_back->word || write_back->has_bytes;
}

static struct vgpu_write_back *next_due(struct vgpu_job *job, struct vgpu_walk *walk)
{
    struct vgpu_write_back *write_back = TAILQ_FIRST(&job->session->write_backs->list);
    for (; write_back && write_back->serial <= walk->last;
         write_back = TAILQ_NEXT(write_back, link)) {
        if (write_back->serial <= walk->passed)
            continue;
        bool is_covered = !walk->stream || write_back->stream == walk->stream ||
                          write_back->serial <= walk->horizon;
        bool is_behind = write_back->stream && write_back->stream == walk->stalled_stream;
        if (is_covered && !is_behind && is_ready(write_back))
            return write_back;
        if (is_covered)
            walk->stalled_stream = write_back->stream;
        walk->passed = write_back->serial;
    }
    return NULL;
}

/* With `send_lock` held. That keeps pieces in the order in which their bytes were read, and
 * whoever next has it knows that they are in the queue. */
void vgpu_write_back_piece(struct vgpu_job *job, const Vgpu__Cuda__VgpuWriteBackRequest *piece,
                           const void *bytes, size_t size, bool lends)
{
    struct vgpu_session *session = job->session;
    pthread_mutex_unlock(&session->memory->twin_lock);
    if (lends) {
        vgpu_job_lend(job, VGPU__CUDA__METHOD__METHOD_vgpuWriteBack, &piece->base, bytes, size);
        vgpu_job_reclaim(job, 1);
        session->write_backs->lent_count++;
    } else if (piece) {
        vgpu_job_send(job, VGPU__CUDA__METHOD__METHOD_vgpuWriteBack, &piece->base, bytes, size);
    }
    vgpu_fair_give_way(&session->write_backs->send_lock);
    vgpu_fair_lock(&session->write_backs->send_lock);
    pthread_mutex_lock(&session->memory->twin_lock);
}

void vgpu_write_back_destroy(struct vgpu_write_backs *write_backs,
                             struct vgpu_write_back *write_back)
{
    write_backs->slots_in_use[write_back->slot / 64] &= ~(UINT64_C(1) << write_back->slot % 64);
    free(write_back);
}

/* Later work may be writing these bytes by now, and the twin may have come to be tracked. Its
 * shadow must then get the very bytes that the client gets. With no twin, only
 * the ticket returns. */
static void advance(struct vgpu_job *job, struct vgpu_write_back *write_back)
{
    struct vgpu_session *session = job->session;
    Vgpu__Cuda__VgpuWriteBackRequest piece = VGPU__CUDA__VGPU_WRITE_BACK_REQUEST__INIT;
    piece.ticket = write_back->ticket;
    piece.offset = write_back->row * write_back->pitch + write_back->done;
    const struct vgpu_allocation *twin =
        write_back->has_bytes && write_back->extent
            ? vgpu_memory_find_twin(session, write_back->address, write_back->extent)
            : NULL;
    size_t size = twin && twin->kind == VGPU_PINNED && !twin->is_dying
                      ? VGPU_MIN(write_back->width - write_back->done, VGPU_CHUNK_BYTES)
                      : 0;
    unsigned char *bytes = session->write_backs->chunks[session->write_backs->lent_count % 2];
    CUdeviceptr address = write_back->address + piece.offset;
    if (size)
        vgpu_diff_copy(bytes, vgpu_twin_bytes(twin, address), size);
    if (size && vgpu_window_holds(twin->shadowed, address, size))
        memcpy(twin->shadow + (address - twin->shadowed.base), bytes, size);
    write_back->done += size;
    if (write_back->done == write_back->width) {
        write_back->done = 0;
        write_back->row++;
    }
    piece.last = !size || write_back->row == write_back->height;
    if (piece.last) {
        TAILQ_REMOVE(&session->write_backs->list, write_back, link);
        session->write_backs->sent_count++;
        vgpu_words_count(session->completion, -1);
        piece.is_held = write_back->is_held;
        if (piece.is_held)
            TAILQ_INSERT_TAIL(&session->write_backs->stopped, write_back, link);
        else
            vgpu_write_back_destroy(session->write_backs, write_back);
    }
    /* Elsewhere a second chunk would only crowd the cache. */
    bool lends = size == VGPU_CHUNK_BYTES && vgpu_channel_lends(&session->channel);
    vgpu_write_back_piece(job, &piece, bytes, size, lends);
}

static void send_downloads(struct vgpu_job *job, struct vgpu_walk *walk)
{
    walk->passed = walk->stalled_stream = 0;
    for (struct vgpu_write_back *due; (due = next_due(job, walk));)
        advance(job, due);
}

void vgpu_write_back_finished_downloads(struct vgpu_job *job, struct vgpu_walk *walk)
{
    walk->stream = 0;
    walk->last = job->session->write_backs->serial;
    send_downloads(job, walk);
}

/* Downloads that are queued from now on can't be what this reply proves complete. */
bool vgpu_write_back_begin(struct vgpu_session *session, struct vgpu_walk *walk)
{
    pthread_mutex_lock(&session->memory->twin_lock);
    bool has_any = !TAILQ_EMPTY(&session->write_backs->list) ||
                   !LIST_EMPTY(&session->memory->tracked) || session->write_backs->senders;
    session->write_backs->senders += has_any;
    walk->last = session->write_backs->serial;
    pthread_mutex_unlock(&session->memory->twin_lock);
    return has_any;
}

void vgpu_write_back_send(struct vgpu_job *job, struct vgpu_walk *walk, bool with_diff)
{
    struct vgpu_session *session = job->session;
    vgpu_fair_lock(&session->write_backs->send_lock);
    pthread_mutex_lock(&session->memory->twin_lock);
    unsigned lent_before = session->write_backs->lent_count;
    uint64_t sent_before = session->write_backs->sent_count;
    send_downloads(job, walk);
    if (with_diff && !LIST_EMPTY(&session->memory->tracked))
        vgpu_write_back_diffs(job, walk);
    bool must_flush = walk->is_unasked &&
                      (walk->round.has_found || session->write_backs->sent_count != sent_before);
    session->write_backs->senders--;
    pthread_mutex_unlock(&session->memory->twin_lock);
    /* Only this side's calls move a loan on, and this thread may be about to sleep. */
    if (session->write_backs->lent_count != lent_before)
        vgpu_job_reclaim(job, 0);
    vgpu_fair_unlock(&session->write_backs->send_lock);
    if (must_flush)
        vgpu_session_require(vgpu_channel_flush(&session->channel));
}

static void write_back_away(struct vgpu_job *job, uint64_t stream)
{
    struct vgpu_walk walk = {.stream = stream, .horizon = job->session->write_backs->horizon};
    if (!vgpu_write_back_begin(job->session, &walk))
        return;
    vgpu_job_leave(job);
    vgpu_write_back_send(job, &walk, !(job->frame->flags & VGPU_FRAME_TWINS_IDLE));
    vgpu_job_return(job);
}

void vgpu_write_back_proven(struct vgpu_job *job, enum vgpu_effect effect)
{
    const struct vgpu_handle *event = vgpu_handle_find(job, job->event);
    /* Another thread may have recorded or destroyed the event during the wait. */
    bool has_two_streams = effect == VGPU_EFFECT_COMPARE ||
                           (job->event && (!event || event->recorded_in != job->recorded_in));
    write_back_away(job, has_two_streams ? 0 : event ? event->recorded_in : job->stream);
}

void vgpu_write_back_all(struct vgpu_job *job)
{
    write_back_away(job, 0);
}

void vgpu_write_back_all_unlocked(struct vgpu_job *job)
{
    struct vgpu_walk walk = {0};
    if (vgpu_write_back_begin(job->session, &walk))
        vgpu_write_back_send(job, &walk, true);
}

/* Whether destroying the context now could lose anything. */
static bool depend_on(struct vgpu_session *session, uint64_t context)
{
    pthread_mutex_lock(&session->memory->twin_lock);
    const struct vgpu_write_back *write_back = TAILQ_FIRST(&session->write_backs->list);
    while (write_back && write_back->context != context)
        write_back = TAILQ_NEXT(write_back, link);
    const struct vgpu_allocation *twin = LIST_FIRST(&session->memory->tracked);
    while (twin && twin->context == context)
        twin = LIST_NEXT(twin, tracked);
    pthread_mutex_unlock(&session->memory->twin_lock);
    return write_back || twin;
}

void vgpu_write_backs_drain_context(struct vgpu_job *job, uint64_t id)
{
    struct vgpu_context *context;
    if (depend_on(job->session, id) && vgpu_context_enter(job, id, &context) == CUDA_SUCCESS) {
        VGPU_AWAY(job, vgpu_driver.cuCtxSynchronize());
        vgpu_write_back_all(job);
        vgpu_context_bind(job, job->context);
    }
}

void vgpu_write_backs_forget_context(struct vgpu_session *session, uint64_t context)
{
    struct vgpu_write_back *write_back;
    pthread_mutex_lock(&session->memory->twin_lock);
    TAILQ_FOREACH (write_back, &session->write_backs->list, link) {
        if (write_back->context == context && write_back->word) {
            write_back->has_bytes = *write_back->word;
            write_back->word = write_back->gate = NULL;
        }
    }
    TAILQ_FOREACH (write_back, &session->write_backs->stopped, link) {
        if (write_back->context == context)
            write_back->gate = NULL;
    }
    pthread_mutex_unlock(&session->memory->twin_lock);
}

static bool has_eager(struct vgpu_session *session, uint64_t *sent_count)
{
    pthread_mutex_lock(&session->memory->twin_lock);
    const struct vgpu_write_back *write_back = TAILQ_FIRST(&session->write_backs->list);
    while (write_back && !write_back->is_eager)
        write_back = TAILQ_NEXT(write_back, link);
    *sent_count = session->write_backs->sent_count;
    pthread_mutex_unlock(&session->memory->twin_lock);
    return write_back;
}

static enum vgpu_poll_result send_completed(struct vgpu_job *job)
{
    uint64_t before, after;
    struct vgpu_walk walk = {.is_unasked = true};
    if (has_eager(job->session, &before) && vgpu_write_back_begin(job->session, &walk))
        vgpu_write_back_send(job, &walk, false);
    if (!has_eager(job->session, &after))
        return VGPU_POLL_IDLE;
    return after != before ? VGPU_POLL_PROGRESS : VGPU_POLL_WAITING;
}

static const struct vgpu_poll_policy EAGER_POLICY = {
    .name = "a download",
    .thread = VGPU_POLL_WRITE_BACKS,
    .poll = send_completed,
    .shortest = 100 * VGPU_MICROSECOND,
    .longest = 4 * VGPU_MILLISECOND,
    .divisor = 1,
};

bool vgpu_write_backs_poll(struct vgpu_session *session)
{
    struct vgpu_poll_client *client = &session->write_backs->client;
    bool is_polled = vgpu_poll_add(session->completion, client, &EAGER_POLICY) == VGPU_OK;
    if (is_polled)
        vgpu_poll_wake(client);
    return is_polled;
}

static bool take_slot(struct vgpu_session *session, unsigned *slot)
{
    pthread_mutex_lock(&session->memory->twin_lock);
    unsigned group = 0;
    while (group < VGPU_COUNT(session->write_backs->slots_in_use) &&
           !~session->write_backs->slots_in_use[group])
        group++;
    bool is_free = group < VGPU_COUNT(session->write_backs->slots_in_use);
    if (is_free) {
        *slot = 64 * group + (unsigned)__builtin_ctzll(~session->write_backs->slots_in_use[group]);
        session->write_backs->slots_in_use[group] |= UINT64_C(1) << *slot % 64;
    }
    pthread_mutex_unlock(&session->memory->twin_lock);
    return is_free;
}

static CUresult watch(struct vgpu_job *job, struct vgpu_write_back *write_back, CUstream stream)
{
    struct vgpu_context *context;
    VGPU_CUDA_TRY(vgpu_context_enter(job, write_back->context, &context));
    struct vgpu_context_pages *pages = context->pages;

    _Atomic uint32_t *word = &pages->written_back[write_back->slot];
    *word = false;
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_word_record(word, true, stream)));
    VGPU_CUDA_TRY(vgpu_context_enter(job, write_back->context, &context));
    write_back->word = context->pages == pages ? word : NULL;
    return CUDA_SUCCESS;
}

CUresult vgpu_write_back_add(struct vgpu_job *job, struct vgpu_write_back made, CUstream stream,
                             struct vgpu_write_back **out)
{
    struct vgpu_session *session = job->session;
    struct vgpu_write_back *write_back = malloc(sizeof *write_back);
    made.context = job->stream_context;
    made.stream = job->stream;
    *out = NULL;
    if (!write_back || !take_slot(session, &made.slot)) {
        free(write_back);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *write_back = made;
    CUresult result = watch(job, write_back, stream);
    pthread_mutex_lock(&session->memory->twin_lock);
    /* Listed even if it can't be watched, so that the stub gets its ticket back. */
    TAILQ_INSERT_TAIL(&session->write_backs->list, write_back, link);
    write_back->serial = ++session->write_backs->serial;
    vgpu_words_count(session->completion, 1);
    *out = write_back;
    return result;
}

CUresult vgpu_serve_vgpuTwinWriteBack(struct vgpu_job *job, CUdeviceptr address, size_t pitch,
                                      size_t width, size_t height, CUstream stream, uint64_t ticket,
                                      int eagerly)
{
    struct vgpu_write_backs *write_backs = job->session->write_backs;
    uint64_t extent;
    bool is_valid =
        vgpu_rows_extent(pitch, width, height, &extent) && (height < 2 || pitch >= width) && extent;
    struct vgpu_write_back made = {.ticket = ticket,
                                   .address = address,
                                   .pitch = pitch,
                                   .width = width,
                                   .height = height,
                                   .extent = is_valid ? extent : 0,
                                   .is_eager = eagerly},
                           *listed;
    CUresult result = vgpu_write_back_add(job, made, stream, &listed);
    if (!listed)
        return result;
    pthread_mutex_unlock(&job->session->memory->twin_lock);
    job->is_download = true;
    if (!write_backs->download_streams)
        write_backs->download_streams = VGPU_ONE_STREAM;
    else if (write_backs->download_stream != job->stream)
        write_backs->download_streams = VGPU_SEVERAL_STREAMS;
    write_backs->download_stream = job->stream;
    if (eagerly)
        vgpu_write_backs_poll(job->session);
    return is_valid ? result : CUDA_ERROR_INVALID_VALUE;
}
