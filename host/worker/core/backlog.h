/* Reads ahead of a blocked call, for the messages that may unblock it.
 *
 * A posted call keeps the queue while it is in the driver. Any driver call may wait for a stream,
 * and that stream may be waiting for the client, at a callback, a transfer or a flag. So while a
 * stream waits for the client and the queue's holder stays in one call, a reader thread takes over
 * the channel. It serves the methods that overtake (see proto/README.md) at once. It keeps every
 * other frame in the backlog, where the holder later finds it in order. The client limits the
 * backlog's size.
 *
 * The queue's holder reads the channel only through these functions. */
#ifndef VGPU_WORKER_CORE_BACKLOG_H
#define VGPU_WORKER_CORE_BACKLOG_H

#include <sys/queue.h>

#include "codec/wire/channel.h"
#include "host/worker/core/runner.h"

/* Serves the frame that the runner has peeked at, if its method overtakes. False if it does not. */
typedef bool vgpu_overtake(struct vgpu_runner *runner, const struct vgpu_frame *frame);

struct vgpu_backlog {
    _Atomic enum vgpu_channel_user {
        VGPU_HOLDER_READS,   /* or nobody holds the queue */
        VGPU_HOLDER_IS_BUSY, /* the reader may take over */
        VGPU_READER_HAS_IT,  /* until it has stopped, and the backlog is empty */
    } user;
    atomic_uint steps; /* changes whenever the holder makes progress */

    pthread_mutex_t lock; /* no other lock of the worker's is taken under it */
    pthread_cond_t stream_waits, changed;
    unsigned waiting_streams;
    bool expects_flags, has_thread, is_reading, holder_waits;
    struct vgpu_kept_frame *current; /* the one that is being served */
    STAILQ_HEAD(, vgpu_kept_frame) frames;
    size_t bytes;

    vgpu_overtake *overtake;
    struct vgpu_runner reader;
};

void vgpu_backlog_init(struct vgpu_session *session, vgpu_overtake *overtake);

/* A stream, or the queue's holder itself, has begun (1) or ceased (-1) to wait for the client. Any
 * thread may call this. */
void vgpu_backlog_count_stream(struct vgpu_session *session, int change);

/* From now on, a kernel may be waiting for a write to a twin. The client can't know when, so for
 * that the reader looks less often, and keeps only VGPU_BACKLOG_WINDOW. Any thread may call this.
 */
void vgpu_backlog_expect_flags(struct vgpu_session *session);

/* The holder is about to do what may block. Until its next read, the reader may take over. */
void vgpu_backlog_mark_busy(struct vgpu_backlog *backlog);

/* As in codec/wire/channel.h. `fetch_bulk` takes all of the frame's bulk bytes. */
VGPU_MUST_CHECK vgpu_status vgpu_backlog_peek(struct vgpu_session *session,
                                              struct vgpu_frame *frame);
VGPU_MUST_CHECK vgpu_status vgpu_backlog_take(struct vgpu_session *session, const void **message);
VGPU_MUST_CHECK vgpu_status vgpu_backlog_fetch_bulk(struct vgpu_session *session, void *bytes,
                                                    size_t size, bool *is_arriving);
VGPU_MUST_CHECK vgpu_status vgpu_backlog_collect(struct vgpu_session *session, unsigned keep);
void vgpu_backlog_watch(struct vgpu_session *session);
void vgpu_backlog_unwatch(struct vgpu_session *session);

#endif
