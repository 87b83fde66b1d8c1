/* Numbered, acknowledged frames over a transport: a session's one ordered queue in each direction.
 *
 * Any thread may send. One thread at a time receives, and may pass that role to another between
 * any two calls. The first failure stays, and every later call gets it. */
#ifndef VGPU_CODEC_WIRE_CHANNEL_H
#define VGPU_CODEC_WIRE_CHANNEL_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "codec/base/fair_lock.h"
#include "codec/transport/transport.h"
#include "codec/wire/frame.h"

/* When a frame must leave. */
enum vgpu_urgency {
    VGPU_SEND_NOW,
    VGPU_SEND_SOON,  /* with a full batch, or in 50 to 200 us */
    VGPU_SEND_LATER, /* with a full batch, or with the next frame that must leave */
};

struct vgpu_outgoing {
    uint16_t method;
    uint16_t flags;
    uint32_t lane;
    const void *message;
    size_t message_size;
    const void *bulk;
    size_t bulk_size;
    bool is_lent; /* the bulk bytes stay as they are until vgpu_channel_reclaim */
    enum vgpu_urgency urgency;
    bool holds;     /* it and all later frames are held back until vgpu_channel_release */
    bool overtakes; /* it goes ahead of any that are held back */
    /* If not null, it runs as the frame takes its place in the queue, while no other can. If it
     * returns false, the frame is not sent after all. */
    bool (*queued)(void *argument);
    void *argument;
};

struct vgpu_channel {
    struct vgpu_transport *transport; /* not owned */
    _Atomic vgpu_status failure;
    _Atomic uint32_t sent, received; /* the numbers of the latest frames */
    _Atomic uint64_t bytes_sent, bytes_received;

    struct vgpu_fair_lock send_lock;
    size_t batched, batch_limit; /* bytes sent but not flushed */
    size_t burst; /* bulk bytes since the last frame that had few and had to leave at once */
    unsigned flushes;
    int64_t last_alone; /* when a frame last found the timer stopped */
    pthread_cond_t timer_wanted;
    pthread_t timer;
    bool has_timer, timer_runs, timer_is_used, timer_ends;
    STAILQ_HEAD(, vgpu_held_frame) held;
    _Atomic uint64_t held_count; /* of all that have ever been held back */
    _Atomic size_t held_bytes;   /* of those that still are; the caller bounds this */

    /* The receiver's. */
    uint32_t acknowledged;   /* the latest frame that the peer has confirmed */
    struct vgpu_frame frame; /* the one being received */
    enum {
        VGPU_AT_HEADER,
        VGPU_AT_MESSAGE,
        VGPU_AT_BULK
    } stage;
    size_t bulk_left;
    struct vgpu_stripe *stripe; /* that has its bulk bytes, or null */
    unsigned char *buffer;
    size_t capacity, start, end;
};

VGPU_MUST_CHECK vgpu_status vgpu_channel_init(struct vgpu_channel *channel,
                                              struct vgpu_transport *transport);
void vgpu_channel_fini(struct vgpu_channel *channel);

/* Records the failure, unless there is one already, and shuts the transport. Returns the first. */
vgpu_status vgpu_channel_fail(struct vgpu_channel *channel, vgpu_status why);

VGPU_MUST_CHECK vgpu_status vgpu_channel_send(struct vgpu_channel *channel,
                                              const struct vgpu_outgoing *frame);

/* Has the frames leave that were sent for later. */
VGPU_MUST_CHECK vgpu_status vgpu_channel_flush(struct vgpu_channel *channel);

/* Sends the frames that were held back when `held_count` had this value. `urgency` is the last
 * one's. */
vgpu_status vgpu_channel_release(struct vgpu_channel *channel, uint64_t count,
                                 enum vgpu_urgency urgency);

/* If false, a lent frame's bytes have been read by the time `send` returns. */
static inline bool vgpu_channel_lends(const struct vgpu_channel *channel)
{
    return channel->transport->ops->lend;
}

/* Waits until only the latest `keep` frames that were lent may still be read. After a failure, as
 * with a `keep` of zero, none will be. */
vgpu_status vgpu_channel_reclaim(struct vgpu_channel *channel, unsigned keep);

/* Waits for the next header, passing over any bulk bytes left unread. It gives the same one again
 * until vgpu_channel_take. */
VGPU_MUST_CHECK vgpu_status vgpu_channel_peek(struct vgpu_channel *channel,
                                              struct vgpu_frame *frame);

/* That frame's message, in private memory that lasts until the receiver's next call. */
VGPU_MUST_CHECK vgpu_status vgpu_channel_take(struct vgpu_channel *channel, const void **message);

static inline size_t vgpu_channel_bulk_left(const struct vgpu_channel *channel)
{
    return channel->bulk_left;
}

/* The next `size` of its bulk bytes. */
VGPU_MUST_CHECK vgpu_status vgpu_channel_read_bulk(struct vgpu_channel *channel, void *bytes,
                                                   size_t size);

/* The same, but it sets `is_arriving` if the bytes are still in transit. Later frames can be read
 * meanwhile. `collect` waits for all but the latest `keep` such fetches. */
VGPU_MUST_CHECK vgpu_status vgpu_channel_fetch_bulk(struct vgpu_channel *channel, void *bytes,
                                                    size_t size, bool *is_arriving);
vgpu_status vgpu_channel_collect(struct vgpu_channel *channel, unsigned keep);

/* The transport's `watch`, allowing for what the channel has read ahead. */
void vgpu_channel_watch(struct vgpu_channel *channel);

#endif
