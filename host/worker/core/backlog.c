#include "host/worker/core/backlog.h"

#include <stdlib.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/thread.h"
#include "host/worker/core/session.h"

#define SHORTEST_PAUSE (100 * VGPU_MICROSECOND)
#define LONGEST_PAUSE (2 * VGPU_MILLISECOND)
#define FLAG_PAUSE (250 * VGPU_MILLISECOND)

struct vgpu_kept_frame {
    STAILQ_ENTRY(vgpu_kept_frame) link;
    struct vgpu_frame frame;
    unsigned char bytes[]; /* the message, and then the bulk */
};

void vgpu_backlog_init(struct vgpu_session *session, vgpu_overtake *overtake)
{
    struct vgpu_backlog *backlog = &session->queue.backlog;
    backlog->reader.session = session;
    backlog->overtake = overtake;
    pthread_mutex_init(&backlog->lock, NULL);
    pthread_cond_init(&backlog->stream_waits, NULL);
    pthread_cond_init(&backlog->changed, NULL);
    STAILQ_INIT(&backlog->frames);
}

static size_t size_of(const struct vgpu_frame *frame)
{
    return sizeof(struct vgpu_kept_frame) + frame->message_size + frame->bulk_size;
}

/* Reads the bulk bytes, which follow this message. */
static struct vgpu_kept_frame *keep(struct vgpu_channel *channel, struct vgpu_frame frame,
                                    const void *message)
{
    struct vgpu_kept_frame *kept = malloc(size_of(&frame));
    if (!kept)
        vgpu_session_end(VGPU_NO_MEMORY);
    kept->frame = frame;
    if (message)
        memcpy(kept->bytes, message, frame.message_size);
    vgpu_session_require(
        vgpu_channel_read_bulk(channel, kept->bytes + frame.message_size, frame.bulk_size));
    return kept;
}

/* With the lock held, which keeps the holder back until all that it had left unread is here. */
static bool take_over(struct vgpu_session *session)
{
    struct vgpu_backlog *backlog = &session->queue.backlog;
    enum vgpu_channel_user user = VGPU_HOLDER_IS_BUSY;
    if (!atomic_compare_exchange_strong(&backlog->user, &user, VGPU_READER_HAS_IT))
        return user == VGPU_READER_HAS_IT && !backlog->holder_waits;
    vgpu_session_require(vgpu_channel_collect(&session->channel, 0));
    struct vgpu_frame rest = {.bulk_size = (uint32_t)vgpu_channel_bulk_left(&session->channel)};
    backlog->current = keep(&session->channel, rest, NULL);
    return true;
}

/* Null for a frame that has overtaken. */
static struct vgpu_kept_frame *read_frame(struct vgpu_runner *reader)
{
    struct vgpu_channel *channel = &reader->session->channel;
    struct vgpu_frame frame;
    const void *message;
    vgpu_session_require(vgpu_channel_peek(channel, &frame));
    if (reader->session->queue.backlog.overtake(reader, &frame))
        return NULL;
    vgpu_session_require(vgpu_channel_take(channel, &message));
    return keep(channel, frame, message);
}

static bool is_needed(const struct vgpu_backlog *backlog)
{
    return backlog->waiting_streams ||
           (backlog->expects_flags && backlog->bytes < VGPU_BACKLOG_WINDOW);
}

/* With the lock held. It stops once the holder has caught up. */
static void read_ahead(struct vgpu_runner *reader)
{
    struct vgpu_backlog *backlog = &reader->session->queue.backlog;
    for (backlog->is_reading = true; backlog->is_reading;) {
        pthread_mutex_unlock(&backlog->lock);
        struct vgpu_kept_frame *kept = read_frame(reader);
        pthread_mutex_lock(&backlog->lock);
        if (kept) {
            STAILQ_INSERT_TAIL(&backlog->frames, kept, link);
            backlog->bytes += size_of(&kept->frame);
        }
        if (backlog->bytes > VGPU_BACKLOG_BYTES_MAX) {
            vgpu_log(VGPU_LOG_ERROR, "the client sent over %d MiB behind a call that is blocked",
                     VGPU_BACKLOG_BYTES_MAX >> 20);
            vgpu_session_end(VGPU_PROTOCOL);
        }
        backlog->is_reading = is_needed(backlog) && !backlog->holder_waits;
        pthread_cond_signal(&backlog->changed);
    }
}

/* With the lock held. Returns the next pause. */
static int64_t await_next_look(struct vgpu_backlog *backlog, int64_t pause)
{
    if (backlog->waiting_streams) {
        pthread_mutex_unlock(&backlog->lock);
        nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
        pthread_mutex_lock(&backlog->lock);
        return VGPU_MIN(2 * pause, LONGEST_PAUSE);
    }
    int64_t due = backlog->expects_flags ? vgpu_now() + FLAG_PAUSE : VGPU_NEVER;
    pthread_cond_clockwait(&backlog->stream_waits, &backlog->lock, CLOCK_MONOTONIC,
                           &(struct timespec){due / VGPU_SECOND, due % VGPU_SECOND});
    return SHORTEST_PAUSE;
}

static void *run_reader(void *argument)
{
    struct vgpu_runner *reader = argument;
    struct vgpu_backlog *backlog = &reader->session->queue.backlog;
    pthread_mutex_lock(&backlog->lock);
    for (int64_t pause = SHORTEST_PAUSE;;) {
        unsigned steps = backlog->steps;
        pause = await_next_look(backlog, pause);
        if (is_needed(backlog) && backlog->steps == steps && take_over(reader->session))
            read_ahead(reader);
    }
    return NULL;
}

/* With the lock held. */
static void start_reader(struct vgpu_backlog *backlog)
{
    if (!backlog->has_thread)
        vgpu_session_require(vgpu_thread_start("vgpu-read-ahead", run_reader, &backlog->reader));
    backlog->has_thread = true;
    pthread_cond_signal(&backlog->stream_waits);
}

void vgpu_backlog_count_stream(struct vgpu_session *session, int change)
{
    struct vgpu_backlog *backlog = &session->queue.backlog;
    pthread_mutex_lock(&backlog->lock);
    backlog->waiting_streams += (unsigned)change;
    if (change > 0)
        start_reader(backlog);
    pthread_mutex_unlock(&backlog->lock);
}

void vgpu_backlog_expect_flags(struct vgpu_session *session)
{
    struct vgpu_backlog *backlog = &session->queue.backlog;
    pthread_mutex_lock(&backlog->lock);
    if (!backlog->expects_flags)
        start_reader(backlog);
    backlog->expects_flags = true;
    pthread_mutex_unlock(&backlog->lock);
}

/* Partner: take_over, which acquires the channel's state by its exchange. */
void vgpu_backlog_mark_busy(struct vgpu_backlog *backlog)
{
    unsigned steps = atomic_load_explicit(&backlog->steps, memory_order_relaxed);
    atomic_store_explicit(&backlog->steps, steps + 1, memory_order_relaxed);
    if (backlog->user == VGPU_HOLDER_READS)
        atomic_store_explicit(&backlog->user, VGPU_HOLDER_IS_BUSY, memory_order_release);
}

/* False if the reader has taken over. */
static bool claim(struct vgpu_backlog *backlog)
{
    enum vgpu_channel_user user = backlog->user;
    return user == VGPU_HOLDER_READS ||
           (user == VGPU_HOLDER_IS_BUSY &&
            atomic_compare_exchange_strong(&backlog->user, &user, VGPU_HOLDER_READS));
}

/* False once there are no more, and the channel is the holder's again. */
static bool peek_kept(struct vgpu_backlog *backlog, struct vgpu_frame *frame)
{
    pthread_mutex_lock(&backlog->lock);
    free(backlog->current);
    backlog->current = NULL;
    backlog->holder_waits = true;
    while (STAILQ_EMPTY(&backlog->frames) && backlog->is_reading)
        pthread_cond_wait(&backlog->changed, &backlog->lock);
    backlog->holder_waits = false;
    const struct vgpu_kept_frame *first = STAILQ_FIRST(&backlog->frames);
    if (first)
        *frame = first->frame;
    else
        backlog->user = VGPU_HOLDER_READS;
    pthread_mutex_unlock(&backlog->lock);
    return first;
}

vgpu_status vgpu_backlog_peek(struct vgpu_session *session, struct vgpu_frame *frame)
{
    return !claim(&session->queue.backlog) && peek_kept(&session->queue.backlog, frame)
               ? VGPU_OK
               : vgpu_channel_peek(&session->channel, frame);
}

vgpu_status vgpu_backlog_take(struct vgpu_session *session, const void **message)
{
    struct vgpu_backlog *backlog = &session->queue.backlog;
    if (backlog->user == VGPU_HOLDER_READS)
        return vgpu_channel_take(&session->channel, message);
    pthread_mutex_lock(&backlog->lock);
    backlog->current = STAILQ_FIRST(&backlog->frames);
    STAILQ_REMOVE_HEAD(&backlog->frames, link);
    backlog->bytes -= size_of(&backlog->current->frame);
    *message = backlog->current->bytes;
    pthread_mutex_unlock(&backlog->lock);
    return VGPU_OK;
}

vgpu_status vgpu_backlog_fetch_bulk(struct vgpu_session *session, void *bytes, size_t size,
                                    bool *is_arriving)
{
    struct vgpu_backlog *backlog = &session->queue.backlog;
    if (claim(backlog)) {
        vgpu_status status = vgpu_channel_fetch_bulk(&session->channel, bytes, size, is_arriving);
        vgpu_backlog_mark_busy(backlog);
        return status;
    }
    pthread_mutex_lock(&backlog->lock);
    const struct vgpu_kept_frame *kept = backlog->current;
    pthread_mutex_unlock(&backlog->lock);
    if (size != kept->frame.bulk_size)
        return VGPU_PROTOCOL;
    memcpy(bytes, kept->bytes + kept->frame.message_size, size);
    return VGPU_OK;
}

vgpu_status vgpu_backlog_collect(struct vgpu_session *session, unsigned keep)
{
    struct vgpu_backlog *backlog = &session->queue.backlog;
    if (claim(backlog)) {
        vgpu_status status = vgpu_channel_collect(&session->channel, keep);
        vgpu_backlog_mark_busy(backlog);
        return status;
    }
    pthread_mutex_lock(&backlog->lock); /* the reader collects everything as it takes over */
    pthread_mutex_unlock(&backlog->lock);
    return VGPU_OK;
}

void vgpu_backlog_watch(struct vgpu_session *session)
{
    if (claim(&session->queue.backlog))
        vgpu_channel_watch(&session->channel);
    else
        session->channel.transport->ops->nudge(session->channel.transport);
}

void vgpu_backlog_unwatch(struct vgpu_session *session)
{
    if (session->queue.backlog.user == VGPU_HOLDER_READS)
        session->channel.transport->ops->unwatch(session->channel.transport);
    vgpu_backlog_mark_busy(&session->queue.backlog);
}
