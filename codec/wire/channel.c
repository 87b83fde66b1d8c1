#include "codec/wire/channel.h"

#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "codec/base/clock.h"
#include "codec/base/thread.h"
#include "codec/transport/stripes.h"

enum {
    /* The peer starts on a small batch while the next, twice as large, gathers. */
    FIRST_BATCH_BYTES = 2 << 10,
    BATCH_BYTES = 16 << 10,
    READ_AHEAD_BYTES = 16 << 10,
    /* Restarting the timer costs a sender a system call, so it runs on through short lulls. */
    IDLE_TICKS = 2,
    /* A stripe takes no fewer bulk bytes than this, and only after this many in a burst: a short
     * copy is quicker with no other thread to wake, and on a connection that TCP has kept up to
     * speed. */
    STRIPED_BYTES_MIN = BATCH_BYTES,
    UNSTRIPED_BURST_BYTES = 512 << 10,
};

#define BATCH_DELAY (50 * VGPU_MICROSECOND)
/* The timer takes a core from the sender, so it slows to this while batches leave without it. */
#define BATCH_DELAY_MAX (200 * VGPU_MICROSECOND)

struct vgpu_held_frame {
    STAILQ_ENTRY(vgpu_held_frame) link;
    uint64_t count;
    struct vgpu_outgoing frame;
    unsigned char bytes[]; /* its message, and then its bulk */
};

/* For a counter that has one writer at a time and any number of readers. */
static void add(_Atomic uint64_t *counter, uint64_t amount)
{
    uint64_t before = atomic_load_explicit(counter, memory_order_relaxed);
    atomic_store_explicit(counter, before + amount, memory_order_relaxed);
}

vgpu_status vgpu_channel_init(struct vgpu_channel *channel, struct vgpu_transport *transport)
{
    *channel = (struct vgpu_channel){
        .transport = transport, .batch_limit = FIRST_BATCH_BYTES, .capacity = READ_AHEAD_BYTES};
    STAILQ_INIT(&channel->held);
    channel->buffer = malloc(channel->capacity);
    if (!channel->buffer)
        return VGPU_NO_MEMORY;
    vgpu_fair_lock_init(&channel->send_lock);
    pthread_cond_init(&channel->timer_wanted, NULL);
    return VGPU_OK;
}

void vgpu_channel_fini(struct vgpu_channel *channel)
{
    vgpu_channel_fail(channel, VGPU_CLOSED);
    vgpu_fair_lock(&channel->send_lock);
    channel->timer_ends = true;
    pthread_cond_signal(&channel->timer_wanted);
    vgpu_fair_unlock(&channel->send_lock);
    if (channel->has_timer)
        pthread_join(channel->timer, NULL);
    vgpu_channel_release(channel, UINT64_MAX, VGPU_SEND_LATER);
    pthread_cond_destroy(&channel->timer_wanted);
    pthread_mutex_destroy(&channel->send_lock.mutex);
    free(channel->buffer);
}

vgpu_status vgpu_channel_fail(struct vgpu_channel *channel, vgpu_status why)
{
    vgpu_status first = VGPU_OK;
    if (!atomic_compare_exchange_strong(&channel->failure, &first, why))
        return first;
    channel->transport->ops->shutdown(channel->transport);
    return why;
}

static vgpu_status record_failure(struct vgpu_channel *channel, vgpu_status status)
{
    return status == VGPU_OK ? VGPU_OK : vgpu_channel_fail(channel, status);
}

static vgpu_status flush(struct vgpu_channel *channel, bool urgent)
{
    channel->batched = 0;
    channel->flushes++;
    return channel->transport->ops->flush(channel->transport, urgent);
}

static void *run_timer(void *argument)
{
    struct vgpu_channel *channel = argument;
    prctl(PR_SET_TIMERSLACK, 1000UL); /* the default slack is as long as the delay itself */
    vgpu_fair_lock(&channel->send_lock);
    long delay = BATCH_DELAY;
    for (int idle = 0; !channel->timer_ends;) {
        if (!channel->timer_runs || channel->failure != VGPU_OK) {
            pthread_cond_wait(&channel->timer_wanted, &channel->send_lock.mutex);
            idle = 0;
            delay = BATCH_DELAY;
            continue;
        }
        unsigned flushes = channel->flushes;
        channel->timer_is_used = false;
        vgpu_fair_unlock(&channel->send_lock);
        nanosleep(&(struct timespec){.tv_nsec = delay}, NULL);
        vgpu_fair_lock(&channel->send_lock);
        idle = channel->timer_is_used ? 0 : idle + 1;
        channel->timer_runs = idle < IDLE_TICKS;
        bool was_needless = channel->flushes != flushes;
        delay = !was_needless ? BATCH_DELAY : delay < BATCH_DELAY_MAX ? 2 * delay : delay;
        if (channel->batched)
            record_failure(channel, flush(channel, true));
    }
    vgpu_fair_unlock(&channel->send_lock);
    return NULL;
}

/* The first frame after a lull leaves at once, since the device is likely to be idle, and the frame
 * to be alone. A second one shows that more are coming, and starts the timer. */
static vgpu_status flush_soon(struct vgpu_channel *channel)
{
    channel->timer_is_used = true;
    if (channel->timer_runs)
        return VGPU_OK;
    int64_t now = vgpu_now();
    bool is_alone = now - channel->last_alone > BATCH_DELAY_MAX;
    channel->last_alone = now;
    if (is_alone || (!channel->has_timer && vgpu_thread_create(&channel->timer, "vgpu-flush",
                                                               run_timer, channel) != VGPU_OK))
        return flush(channel, true);
    channel->has_timer = channel->timer_runs = true;
    pthread_cond_signal(&channel->timer_wanted);
    return VGPU_OK;
}

static struct vgpu_stripe *pick_stripe(struct vgpu_channel *channel, size_t size, uint16_t *flags)
{
    if (size < STRIPED_BYTES_MIN || !channel->transport->stripes)
        return NULL;
    channel->burst += size;
    if (channel->burst <= UNSTRIPED_BURST_BYTES)
        return NULL;
    unsigned number = 0;
    struct vgpu_stripe *stripe = vgpu_stripes_pick(channel->transport->stripes, &number);
    *flags |= (uint16_t)(number << VGPU_FRAME_STRIPE_SHIFT);
    return stripe;
}

static vgpu_status send_bulk(struct vgpu_channel *channel, const struct vgpu_outgoing *outgoing,
                             struct vgpu_stripe *stripe)
{
    struct vgpu_transport *transport = channel->transport;
    if (stripe) {
        /* The stripe may have no room until the peer has read the header. */
        VGPU_TRY(flush(channel, true));
        return vgpu_stripe_send(stripe, outgoing->bulk, outgoing->bulk_size);
    }
    if (outgoing->is_lent && vgpu_channel_lends(channel))
        return transport->ops->lend(transport, outgoing->bulk, outgoing->bulk_size);
    return transport->ops->send(transport, outgoing->bulk, outgoing->bulk_size);
}

static vgpu_status send_locked(struct vgpu_channel *channel, const struct vgpu_outgoing *outgoing)
{
    struct vgpu_transport *transport = channel->transport;
    struct vgpu_frame frame = {
        .message_size = (uint32_t)outgoing->message_size,
        .bulk_size = (uint32_t)outgoing->bulk_size,
        .method = outgoing->method,
        .flags = outgoing->flags,
        .lane = outgoing->lane,
        .number = atomic_load_explicit(&channel->sent, memory_order_relaxed) + 1,
        .acknowledged = atomic_load_explicit(&channel->received, memory_order_relaxed),
    };
    atomic_store_explicit(&channel->sent, frame.number, memory_order_release);
    struct vgpu_stripe *stripe = pick_stripe(channel, outgoing->bulk_size, &frame.flags);
    uint8_t header[VGPU_FRAME_HEADER_BYTES];
    vgpu_frame_encode(&frame, header);
    VGPU_TRY(transport->ops->send(transport, header, sizeof header));
    VGPU_TRY(transport->ops->send(transport, outgoing->message, outgoing->message_size));
    if (outgoing->bulk_size)
        VGPU_TRY(send_bulk(channel, outgoing, stripe));

    size_t size = sizeof header + outgoing->message_size + outgoing->bulk_size;
    add(&channel->bytes_sent, size);
    channel->batched += size;
    if (outgoing->urgency == VGPU_SEND_NOW ||
        (outgoing->urgency == VGPU_SEND_SOON && !transport->ops->batches)) {
        channel->batch_limit = FIRST_BATCH_BYTES;
        if (outgoing->bulk_size < STRIPED_BYTES_MIN)
            channel->burst = 0;
        return flush(channel, outgoing->urgency == VGPU_SEND_NOW);
    }
    if (channel->batched >=
        (outgoing->urgency == VGPU_SEND_SOON ? channel->batch_limit : BATCH_BYTES)) {
        channel->batch_limit *= channel->batch_limit < BATCH_BYTES ? 2 : 1;
        return flush(channel, true);
    }
    return outgoing->urgency == VGPU_SEND_SOON ? flush_soon(channel) : VGPU_OK;
}

static size_t held_size(const struct vgpu_outgoing *frame)
{
    return sizeof(struct vgpu_held_frame) + frame->message_size + frame->bulk_size;
}

static vgpu_status hold(struct vgpu_channel *channel, const struct vgpu_outgoing *frame)
{
    struct vgpu_held_frame *held = malloc(held_size(frame));
    if (!held)
        return VGPU_NO_MEMORY;
    held->frame = *frame;
    held->frame.message = held->bytes;
    held->frame.bulk = held->bytes + frame->message_size;
    held->frame.is_lent = false;
    if (frame->message_size)
        memcpy(held->bytes, frame->message, frame->message_size);
    if (frame->bulk_size)
        memcpy(held->bytes + frame->message_size, frame->bulk, frame->bulk_size);
    held->count = ++channel->held_count;
    channel->held_bytes += held_size(frame);
    STAILQ_INSERT_TAIL(&channel->held, held, link);
    return VGPU_OK;
}

static vgpu_status enqueue(struct vgpu_channel *channel, const struct vgpu_outgoing *frame)
{
    if (frame->queued && !frame->queued(frame->argument))
        return VGPU_OK;
    bool is_held = (frame->holds || !STAILQ_EMPTY(&channel->held)) && !frame->overtakes;
    return is_held ? hold(channel, frame) : send_locked(channel, frame);
}

vgpu_status vgpu_channel_release(struct vgpu_channel *channel, uint64_t count,
                                 enum vgpu_urgency urgency)
{
    vgpu_fair_lock(&channel->send_lock);
    struct vgpu_held_frame *held;
    size_t released = 0;
    while ((held = STAILQ_FIRST(&channel->held)) && held->count <= count) {
        STAILQ_REMOVE_HEAD(&channel->held, link);
        bool is_last = held->count == count || STAILQ_EMPTY(&channel->held);
        held->frame.urgency = is_last ? urgency : VGPU_SEND_LATER;
        if (channel->failure == VGPU_OK)
            record_failure(channel, send_locked(channel, &held->frame));
        released += held_size(&held->frame);
        free(held);
    }
    channel->held_bytes -= released;
    vgpu_fair_unlock(&channel->send_lock);
    return channel->failure;
}

vgpu_status vgpu_channel_send(struct vgpu_channel *channel, const struct vgpu_outgoing *frame)
{
    if (frame->message_size > VGPU_MESSAGE_MAX || frame->bulk_size > VGPU_BULK_MAX)
        return VGPU_INVALID;
    VGPU_TRY(channel->failure);
    vgpu_fair_lock(&channel->send_lock);
    vgpu_status status = record_failure(channel, enqueue(channel, frame));
    if (frame->bulk_size >= BATCH_BYTES)
        vgpu_fair_give_way(&channel->send_lock);
    else
        vgpu_fair_unlock(&channel->send_lock);
    return status;
}

vgpu_status vgpu_channel_flush(struct vgpu_channel *channel)
{
    VGPU_TRY(channel->failure);
    vgpu_fair_lock(&channel->send_lock);
    vgpu_status status = record_failure(channel, flush(channel, true));
    vgpu_fair_unlock(&channel->send_lock);
    return status;
}

vgpu_status vgpu_channel_reclaim(struct vgpu_channel *channel, unsigned keep)
{
    struct vgpu_transport *transport = channel->transport;
    if (!transport->ops->reclaim)
        return VGPU_OK;
    vgpu_fair_lock(&channel->send_lock);
    vgpu_status status = record_failure(channel, transport->ops->reclaim(transport, keep));
    vgpu_fair_give_way(&channel->send_lock);
    return status;
}

/* With no `is_arriving`, it waits for the bytes. */
static vgpu_status receive(struct vgpu_channel *channel, void *bytes, size_t capacity, size_t *size,
                           bool *is_arriving)
{
    struct vgpu_transport *transport = channel->transport;
    VGPU_TRY(is_arriving && transport->ops->fetch
                 ? transport->ops->fetch(transport, bytes, capacity, size, is_arriving)
                 : transport->ops->receive(transport, bytes, capacity, size));
    add(&channel->bytes_received, *size);
    return VGPU_OK;
}

/* Until the buffer holds `size` bytes. */
static vgpu_status gather(struct vgpu_channel *channel, size_t size)
{
    if (channel->end - channel->start >= size)
        return VGPU_OK;
    channel->end -= channel->start;
    memmove(channel->buffer, channel->buffer + channel->start, channel->end);
    channel->start = 0;
    size_t wanted = size > READ_AHEAD_BYTES ? size : READ_AHEAD_BYTES;
    if (wanted > channel->capacity) {
        unsigned char *larger = realloc(channel->buffer, wanted);
        if (!larger)
            return VGPU_NO_MEMORY;
        channel->buffer = larger;
        channel->capacity = wanted;
    }
    for (size_t got; channel->end < size; channel->end += got)
        VGPU_TRY(
            receive(channel, channel->buffer + channel->end, wanted - channel->end, &got, NULL));
    return VGPU_OK;
}

static void pass_bulk(struct vgpu_channel *channel, size_t size)
{
    channel->bulk_left -= size;
    if (channel->bulk_left)
        return;
    channel->stage = VGPU_AT_HEADER;
    atomic_store_explicit(&channel->received, channel->frame.number, memory_order_relaxed);
}

/* Consumes up to `size` bulk bytes from the buffer, and returns how many. */
static size_t pass_buffered_bulk(struct vgpu_channel *channel, size_t size)
{
    size_t held = channel->end - channel->start;
    size = size < held ? size : held;
    channel->start += size;
    pass_bulk(channel, size);
    return size;
}

/* With no `bytes`, it passes over them. */
static vgpu_status read_striped_bulk(struct vgpu_channel *channel, void *bytes, size_t size)
{
    VGPU_TRY(vgpu_stripe_receive(channel->stripe, bytes, size));
    add(&channel->bytes_received, size);
    pass_bulk(channel, size);
    return VGPU_OK;
}

static vgpu_status find_stripe(struct vgpu_channel *channel)
{
    unsigned number = channel->frame.flags >> VGPU_FRAME_STRIPE_SHIFT;
    channel->stripe = NULL;
    if (!number)
        return VGPU_OK;
    channel->frame.flags &= (1 << VGPU_FRAME_STRIPE_SHIFT) - 1;
    if (channel->transport->stripes)
        channel->stripe = vgpu_stripes_confirm(channel->transport->stripes, number);
    return channel->stripe ? VGPU_OK : VGPU_PROTOCOL;
}

static vgpu_status read_header(struct vgpu_channel *channel)
{
    if (channel->stage == VGPU_AT_BULK && channel->stripe)
        VGPU_TRY(read_striped_bulk(channel, NULL, channel->bulk_left));
    while (channel->stage == VGPU_AT_BULK) {
        VGPU_TRY(gather(channel, 1));
        pass_buffered_bulk(channel, channel->bulk_left);
    }
    uint32_t expected = channel->frame.number + 1;
    VGPU_TRY(gather(channel, VGPU_FRAME_HEADER_BYTES));
    VGPU_TRY(vgpu_frame_decode(channel->buffer + channel->start, &channel->frame));
    uint32_t outstanding = atomic_load(&channel->sent) - channel->acknowledged;
    if (channel->frame.number != expected ||
        channel->frame.acknowledged - channel->acknowledged > outstanding)
        return VGPU_PROTOCOL;
    channel->acknowledged = channel->frame.acknowledged;
    channel->start += VGPU_FRAME_HEADER_BYTES;
    channel->stage = VGPU_AT_MESSAGE;
    return find_stripe(channel);
}

vgpu_status vgpu_channel_peek(struct vgpu_channel *channel, struct vgpu_frame *frame)
{
    VGPU_TRY(channel->failure);
    if (channel->stage != VGPU_AT_MESSAGE)
        VGPU_TRY(record_failure(channel, read_header(channel)));
    *frame = channel->frame;
    return VGPU_OK;
}

vgpu_status vgpu_channel_take(struct vgpu_channel *channel, const void **message)
{
    VGPU_TRY(record_failure(channel, gather(channel, channel->frame.message_size)));
    *message = channel->buffer + channel->start;
    channel->start += channel->frame.message_size;
    channel->stage = VGPU_AT_BULK;
    channel->bulk_left = channel->frame.bulk_size;
    pass_bulk(channel, 0);
    return VGPU_OK;
}

vgpu_status vgpu_channel_fetch_bulk(struct vgpu_channel *channel, void *bytes, size_t size,
                                    bool *is_arriving)
{
    if (size > channel->bulk_left)
        return vgpu_channel_fail(channel, VGPU_PROTOCOL);
    if (!size)
        return VGPU_OK;
    if (channel->stripe)
        return record_failure(channel, read_striped_bulk(channel, bytes, size));
    const unsigned char *held = channel->buffer + channel->start;
    size_t done = pass_buffered_bulk(channel, size);
    memcpy(bytes, held, done);
    for (size_t got; done < size; done += got) {
        VGPU_TRY(record_failure(
            channel, receive(channel, (char *)bytes + done, size - done, &got, is_arriving)));
        pass_bulk(channel, got);
    }
    return VGPU_OK;
}

vgpu_status vgpu_channel_read_bulk(struct vgpu_channel *channel, void *bytes, size_t size)
{
    return vgpu_channel_fetch_bulk(channel, bytes, size, NULL);
}

vgpu_status vgpu_channel_collect(struct vgpu_channel *channel, unsigned keep)
{
    struct vgpu_transport *transport = channel->transport;
    return transport->ops->collect
               ? record_failure(channel, transport->ops->collect(transport, keep))
               : VGPU_OK;
}

void vgpu_channel_watch(struct vgpu_channel *channel)
{
    const struct vgpu_transport_ops *ops = channel->transport->ops;
    if (channel->start < channel->end || (channel->stripe && channel->stage != VGPU_AT_HEADER))
        ops->nudge(channel->transport);
    else
        ops->watch(channel->transport);
}
