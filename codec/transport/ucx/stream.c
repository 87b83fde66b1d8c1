/* A byte stream each way over UCX's active messages. Small sends gather into one message, which the
 * receiver copies into a ring as it arrives, within a window that it gives credit for. A large send
 * is a rendezvous from the sender's buffer to the receiver's, and so waits for the receiver.
 * Several may be under way, so that the next has been agreed on by the time that one ends. */
#include <stdlib.h>
#include <string.h>

#include "codec/base/clock.h"
#include "codec/base/socket.h"
#include "codec/transport/ucx/adapter.h"
#include "codec/transport/ucx/fabric.h"
#include "codec/transport/ucx/log.h"
#include "proto/control.pb-c.h"

/* The last two are part of the protocol. */
enum {
    BATCH_BYTES = 8000, /* with its headers, one of UCX's segments */
    PREFIX_MAX = 256,   /* enough for a frame to come with its bulk bytes' announcement */
    /* A rendezvous makes the sender wait a round trip, which a posted call should not. */
    RENDEZVOUS_MIN = 64 << 10,
    RENDEZVOUS_MAX = 1 << 20,
    WINDOW_BYTES = 1 << 20,
};

/* As it is on the wire; docs/protocol.md is the reference. Both count modulo 2^32. */
struct header {
    struct vgpu_ucx_tag tag;
    uint32_t number; /* of messages with bytes before this one */
    uint32_t credit; /* bytes that the sender has taken out of its ring */
};

/* What announces a rendezvous, with the eager bytes that come before it. */
struct announcement {
    struct header header;
    unsigned char prefix[PREFIX_MAX];
};

/* A rendezvous that is yet to be accepted. */
struct rendezvous {
    void *descriptor;
    size_t size;
    uint32_t position; /* what `taken` will be when it is next */
};

struct stream {
    struct fabric fabric;
    struct vgpu_ucx_tag our_tag, their_tag;

    /* Under the lock. */
    bool has_met, is_misled;
    uint32_t messages_sent, messages_received;
    uint32_t sent, credited; /* bytes for the peer's ring */
    uint32_t taken, told;    /* bytes out of ours */
    size_t start, held;      /* in the ring */
    struct rendezvous rendezvous[FABRIC_TRANSFER_MAX];
    unsigned announced, accepted;
    struct transfers loans, fetches;
    struct announcement announcements[FABRIC_TRANSFER_MAX]; /* of the loans */
    struct header credit_header;
    ucs_status_ptr_t credit_request;
    /* Where a rendezvous goes that is larger than what its receiver asked for. */
    unsigned char *spill;
    size_t spill_start, spill_end;

    /* The sender's. */
    struct header header;
    unsigned char batch[BATCH_BYTES];
    size_t batched;
    unsigned char *copies[FABRIC_TRANSFER_MAX]; /* what loans lend in place of read-only bytes */

    unsigned char ring[WINDOW_BYTES];
};

static struct stream *stream_of(struct vgpu_transport *transport)
{
    return (struct stream *)transport;
}

static size_t least(size_t one, size_t other)
{
    return one < other ? one : other;
}

static struct rendezvous *next_rendezvous(struct stream *stream)
{
    return stream->accepted == stream->announced
               ? NULL
               : &stream->rendezvous[stream->accepted % FABRIC_TRANSFER_MAX];
}

static bool has_input(void *argument)
{
    struct stream *stream = argument;
    return stream->held || next_rendezvous(stream) || stream->spill_start < stream->spill_end;
}

static bool take_credit(struct stream *stream, uint32_t credit)
{
    int32_t gain = (int32_t)(credit - stream->credited);
    if (gain > (int32_t)(stream->sent - stream->credited))
        return false;
    stream->credited += gain > 0 ? (uint32_t)gain : 0;
    return true;
}

static bool fill_ring(struct stream *stream, const char *bytes, size_t size)
{
    if (size > WINDOW_BYTES - stream->held)
        return false;
    size_t end = (stream->start + stream->held) % WINDOW_BYTES;
    size_t first = least(size, WINDOW_BYTES - end);
    memcpy(stream->ring + end, bytes, first);
    memcpy(stream->ring, bytes + first, size - first);
    stream->held += size;
    return true;
}

static bool take_offer(struct stream *stream, void *descriptor, size_t size)
{
    if (size > RENDEZVOUS_MAX || stream->announced - stream->accepted == FABRIC_TRANSFER_MAX)
        return false;
    stream->rendezvous[stream->announced++ % FABRIC_TRANSFER_MAX] =
        (struct rendezvous){descriptor, size, stream->taken + (uint32_t)stream->held};
    return true;
}

/* A message with the wrong tag is dropped, and costs the session nothing. */
static ucs_status_t on_message(void *argument, const void *head, size_t head_size, void *data,
                               size_t size, const ucp_am_recv_param_t *about)
{
    struct stream *stream = argument;
    struct header header;
    if (head_size < sizeof header || stream->fabric.failure != VGPU_OK || stream->is_misled)
        return UCS_OK;
    memcpy(&header, head, sizeof header);
    const uint64_t *shown = header.tag.words, *known = stream->their_tag.words;
    if ((shown[0] ^ known[0]) | (shown[1] ^ known[1]))
        return UCS_OK;
    stream->has_met = true;
    bool is_offer = about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    bool is_sound = take_credit(stream, header.credit);
    if (is_sound && size)
        is_sound =
            header.number == stream->messages_received++ &&
            fill_ring(stream, (const char *)head + sizeof header, head_size - sizeof header) &&
            (is_offer ? take_offer(stream, data, size) : fill_ring(stream, data, size));
    stream->is_misled = !is_sound;
    if (stream->is_misled || !size)
        return UCS_OK;
    if (stream->fabric.is_watched && atomic_exchange(&stream->fabric.is_watched, false))
        fabric_nudge(&stream->fabric);
    return is_offer ? UCS_INPROGRESS : UCS_OK;
}

/* `header` must last until the request is finished. `prefix` more bytes follow it. */
static ucs_status_ptr_t post(struct stream *stream, struct header *header, size_t prefix,
                             const void *bytes, size_t size, uint32_t flags)
{
    *header = (struct header){stream->our_tag, stream->messages_sent, stream->taken};
    stream->messages_sent += size != 0;
    stream->told = stream->taken;
    ucp_request_param_t how = {.op_attr_mask =
                                   UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                               .flags = flags,
                               .memory_type = UCS_MEMORY_TYPE_HOST};
    return ucp_am_send_nbx(stream->fabric.endpoint, 0, header, sizeof *header + prefix, bytes, size,
                           &how);
}

static void forget_credit_request(struct stream *stream)
{
    if (UCS_PTR_IS_PTR(stream->credit_request))
        ucp_request_free(stream->credit_request);
    stream->credit_request = NULL;
}

/* It never waits, since the peer may be waiting for this side to receive. */
static void give_credit(struct stream *stream)
{
    if (stream->taken - stream->told < WINDOW_BYTES / 4 || stream->fabric.failure != VGPU_OK ||
        (UCS_PTR_IS_PTR(stream->credit_request) &&
         ucp_request_check_status(stream->credit_request) == UCS_INPROGRESS))
        return;
    forget_credit_request(stream);
    stream->credit_request =
        post(stream, &stream->credit_header, 0, NULL, 0, UCP_AM_SEND_FLAG_EAGER);
    if (UCS_PTR_IS_ERR(stream->credit_request))
        fabric_fail(&stream->fabric, VGPU_CLOSED);
    else if (stream->credit_request)
        fabric_rouse_progress_thread(&stream->fabric);
}

static void after_progress(struct fabric *fabric)
{
    struct stream *stream = stream_of(&fabric->base);
    if (stream->is_misled)
        fabric_fail(fabric, VGPU_PROTOCOL);
    give_credit(stream);
}

static bool has_room(void *argument)
{
    const struct stream *stream = argument;
    return stream->sent - stream->credited <= WINDOW_BYTES - BATCH_BYTES;
}

static vgpu_status await_room(struct stream *stream)
{
    VGPU_TRY(fabric_await(&stream->fabric, FABRIC_SENDER, has_room, stream));
    return stream->fabric.failure;
}

static vgpu_status send_locked(struct stream *stream, const void *bytes, size_t size)
{
    VGPU_TRY(await_room(stream));
    stream->sent += (uint32_t)size;
    return fabric_finish(&stream->fabric, FABRIC_SENDER,
                         post(stream, &stream->header, 0, bytes, size, UCP_AM_SEND_FLAG_EAGER));
}

static vgpu_status send_eagerly(struct stream *stream, const void *bytes, size_t size)
{
    vgpu_fair_lock(&stream->fabric.lock);
    vgpu_status status = send_locked(stream, bytes, size);
    vgpu_fair_unlock(&stream->fabric.lock);
    return status;
}

static vgpu_status ucx_flush(struct vgpu_transport *transport, bool urgent)
{
    (void)urgent;
    struct stream *stream = stream_of(transport);
    size_t size = stream->batched;
    stream->batched = 0;
    return size ? send_eagerly(stream, stream->batch, size) : VGPU_OK;
}

static vgpu_status gather(struct stream *stream, const char *bytes, size_t size)
{
    for (size_t step; size; bytes += step, size -= step) {
        if (stream->batched == BATCH_BYTES)
            VGPU_TRY(ucx_flush(&stream->fabric.base, true));
        step = least(size, BATCH_BYTES - stream->batched);
        if (step == BATCH_BYTES && !stream->fabric.has_adapter) { /* which might register them */
            VGPU_TRY(send_eagerly(stream, bytes, step));
        } else {
            memcpy(stream->batch + stream->batched, bytes, step);
            stream->batched += step;
        }
    }
    return VGPU_OK;
}

/* For the next loan, whose slot must be free. */
static vgpu_status make_lendable(struct stream *stream, const void **bytes, size_t size)
{
    if (!stream->fabric.has_adapter || ucx_adapter_can_register(*bytes, size))
        return VGPU_OK;
    unsigned char **copy = &stream->copies[stream->loans.begun % FABRIC_TRANSFER_MAX];
    if (size > RENDEZVOUS_MAX || (!*copy && !(*copy = malloc(RENDEZVOUS_MAX))))
        return fabric_fail(&stream->fabric, VGPU_NO_MEMORY);
    *bytes = memcpy(*copy, *bytes, size);
    return VGPU_OK;
}

/* What is still in the batch goes with the announcement. Nothing to lend still counts as a loan. */
static vgpu_status lend_locked(struct stream *stream, const void *bytes, size_t size)
{
    struct fabric *fabric = &stream->fabric;
    VGPU_TRY(fabric_drain(fabric, FABRIC_SENDER, &stream->loans, FABRIC_TRANSFER_MAX - 1));
    ucs_status_ptr_t request = NULL;
    if (size) {
        VGPU_TRY(await_room(stream));
        VGPU_TRY(make_lendable(stream, &bytes, size));
        struct announcement *announcement =
            &stream->announcements[stream->loans.begun % FABRIC_TRANSFER_MAX];
        memcpy(announcement->prefix, stream->batch, stream->batched);
        request = post(stream, &announcement->header, stream->batched, bytes, size,
                       UCP_AM_SEND_FLAG_RNDV);
        stream->sent += (uint32_t)stream->batched;
        stream->batched = 0;
    }
    fabric_launch(fabric, &stream->loans, request);
    return fabric->failure;
}

static vgpu_status ucx_lend(struct vgpu_transport *transport, const void *bytes, size_t size)
{
    struct stream *stream = stream_of(transport);
    bool is_large = size >= RENDEZVOUS_MIN;
    if (!is_large)
        VGPU_TRY(gather(stream, bytes, size));
    else if (stream->batched > PREFIX_MAX)
        VGPU_TRY(ucx_flush(transport, true));
    vgpu_fair_lock(&stream->fabric.lock);
    vgpu_status status = lend_locked(stream, bytes, is_large ? size : 0);
    vgpu_fair_unlock(&stream->fabric.lock);
    return status;
}

static vgpu_status drain(struct stream *stream, enum fabric_role role, unsigned keep)
{
    vgpu_fair_lock(&stream->fabric.lock);
    vgpu_status status = fabric_drain(
        &stream->fabric, role, role == FABRIC_SENDER ? &stream->loans : &stream->fetches, keep);
    vgpu_fair_unlock(&stream->fabric.lock);
    return status;
}

static vgpu_status ucx_reclaim(struct vgpu_transport *transport, unsigned keep)
{
    return drain(stream_of(transport), FABRIC_SENDER, keep);
}

static vgpu_status ucx_send(struct vgpu_transport *transport, const void *bytes, size_t size)
{
    if (size < RENDEZVOUS_MIN)
        return gather(stream_of(transport), bytes, size);
    for (size_t done = 0; done < size; done += RENDEZVOUS_MAX)
        VGPU_TRY(
            ucx_lend(transport, (const char *)bytes + done, least(size - done, RENDEZVOUS_MAX)));
    return ucx_reclaim(transport, 0);
}

static size_t read_ring(struct stream *stream, void *bytes, size_t capacity)
{
    size_t size = least(least(capacity, stream->held), WINDOW_BYTES - stream->start);
    memcpy(bytes, stream->ring + stream->start, size);
    stream->held -= size;
    /* A reader that keeps up stays in the first few lines, which are in its cache. */
    stream->start = stream->held ? (stream->start + size) % WINDOW_BYTES : 0;
    stream->taken += (uint32_t)size;
    give_credit(stream);
    return size;
}

static vgpu_status accept_offer(struct stream *stream, void *bytes)
{
    struct fabric *fabric = &stream->fabric;
    VGPU_TRY(fabric_drain(fabric, FABRIC_RECEIVER, &stream->fetches, FABRIC_TRANSFER_MAX - 1));
    VGPU_TRY(fabric->failure);
    struct rendezvous rendezvous = *next_rendezvous(stream);
    stream->accepted++;
    ucp_request_param_t how = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                               .memory_type = UCS_MEMORY_TYPE_HOST};
    fabric_launch(
        fabric, &stream->fetches,
        ucp_am_recv_data_nbx(fabric->worker, rendezvous.descriptor, bytes, rendezvous.size, &how));
    return fabric->failure;
}

static vgpu_status fill_spill(struct stream *stream, size_t size)
{
    if (!stream->spill && !(stream->spill = malloc(RENDEZVOUS_MAX)))
        return VGPU_NO_MEMORY;
    VGPU_TRY(accept_offer(stream, stream->spill));
    VGPU_TRY(fabric_drain(&stream->fabric, FABRIC_RECEIVER, &stream->fetches, 0));
    stream->spill_start = 0;
    stream->spill_end = size;
    return VGPU_OK;
}

static vgpu_status fetch_locked(struct stream *stream, void *bytes, size_t capacity, size_t *size,
                                bool *is_arriving)
{
    VGPU_TRY(fabric_await(&stream->fabric, FABRIC_RECEIVER, has_input, stream));
    if (stream->spill_start == stream->spill_end) {
        const struct rendezvous *rendezvous = next_rendezvous(stream);
        if (!rendezvous || rendezvous->position != stream->taken) {
            *size = read_ring(stream, bytes,
                              rendezvous ? least(capacity, rendezvous->position - stream->taken)
                                         : capacity);
            return VGPU_OK;
        }
        if (rendezvous->size <= capacity) {
            *size = rendezvous->size;
            *is_arriving = true;
            return accept_offer(stream, bytes);
        }
        VGPU_TRY(fill_spill(stream, rendezvous->size));
    }
    *size = least(capacity, stream->spill_end - stream->spill_start);
    memcpy(bytes, stream->spill + stream->spill_start, *size);
    stream->spill_start += *size;
    return VGPU_OK;
}

static vgpu_status ucx_fetch(struct vgpu_transport *transport, void *bytes, size_t capacity,
                             size_t *size, bool *is_arriving)
{
    struct stream *stream = stream_of(transport);
    vgpu_fair_lock(&stream->fabric.lock);
    vgpu_status status = fetch_locked(stream, bytes, capacity, size, is_arriving);
    vgpu_fair_unlock(&stream->fabric.lock);
    return status;
}

static vgpu_status ucx_collect(struct vgpu_transport *transport, unsigned keep)
{
    return drain(stream_of(transport), FABRIC_RECEIVER, keep);
}

static vgpu_status ucx_receive(struct vgpu_transport *transport, void *bytes, size_t capacity,
                               size_t *size)
{
    bool is_arriving = false;
    VGPU_TRY(ucx_fetch(transport, bytes, capacity, size, &is_arriving));
    return is_arriving ? ucx_collect(transport, 0) : VGPU_OK;
}

static void ucx_watch(struct vgpu_transport *transport)
{
    struct stream *stream = stream_of(transport);
    struct fabric *fabric = &stream->fabric;
    vgpu_fair_lock(&fabric->lock);
    if (has_input(stream) || fabric->failure != VGPU_OK)
        fabric_nudge(fabric);
    else
        atomic_store_explicit(&fabric->is_watched, true, memory_order_relaxed);
    vgpu_fair_unlock(&fabric->lock);
}

static void ucx_unwatch(struct vgpu_transport *transport)
{
    atomic_store_explicit(&stream_of(transport)->fabric.is_watched, false, memory_order_relaxed);
}

static void ucx_await_watch(struct vgpu_transport *transport)
{
    struct fabric *fabric = &stream_of(transport)->fabric;
    if (sem_wait(&fabric->nudges) == 0)
        fabric->is_nudged = false;
}

static void ucx_nudge(struct vgpu_transport *transport)
{
    fabric_nudge(&stream_of(transport)->fabric);
}

static void ucx_shutdown(struct vgpu_transport *transport)
{
    struct fabric *fabric = &stream_of(transport)->fabric;
    vgpu_fair_lock(&fabric->lock);
    fabric_fail(fabric, VGPU_CLOSED);
    vgpu_fair_unlock(&fabric->lock);
}

/* UCX's own descriptors can't be told apart. They stay, but no peer waits for them to close. */
static void ucx_abandon(struct vgpu_transport *transport)
{
    vgpu_close(&transport->liveness_socket);
}

static void ucx_destroy(struct vgpu_transport *transport)
{
    struct stream *stream = stream_of(transport);
    ucx_shutdown(transport);
    forget_credit_request(stream);
    ucx_reclaim(transport, 0);
    ucx_collect(transport, 0);
    fabric_fini(&stream->fabric);
    ucx_abandon(transport);
    for (size_t i = 0; i < FABRIC_TRANSFER_MAX; i++)
        free(stream->copies[i]);
    free(stream->spill);
    free(stream);
}

static const struct vgpu_transport_ops OPERATIONS = {
    .name = "ucx",
    .number = VGPU__TRANSPORT__TRANSPORT_UCX,
    .batches = true,
    .destroy = ucx_destroy,
    .send = ucx_send,
    .flush = ucx_flush,
    .receive = ucx_receive,
    .lend = ucx_lend,
    .reclaim = ucx_reclaim,
    .fetch = ucx_fetch,
    .collect = ucx_collect,
    .watch = ucx_watch,
    .unwatch = ucx_unwatch,
    .await_watch = ucx_await_watch,
    .nudge = ucx_nudge,
    .shutdown = ucx_shutdown,
    .abandon = ucx_abandon,
};

static vgpu_status ucx_open(struct vgpu_ucx_opening *opening, struct vgpu_error *error)
{
    struct stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory while opening the session");
    stream->fabric.base = (struct vgpu_transport){
        .ops = &OPERATIONS, .shared_memory = -1, .descriptors = -1, .liveness_socket = -1};
    stream->fabric.after_progress = after_progress;
    stream->our_tag = opening->our_tag;
    stream->their_tag = opening->their_tag;
    opening->transport = &stream->fabric.base;
    return fabric_init(&stream->fabric, opening, on_message, error);
}

static bool has_met(void *stream)
{
    return ((struct stream *)stream)->has_met;
}

static vgpu_status show_tags(struct stream *stream, const void *address, int64_t deadline)
{
    VGPU_TRY(fabric_connect(&stream->fabric, address, deadline));
    VGPU_TRY(send_locked(stream, NULL, 0));
    VGPU_TRY(fabric_await(&stream->fabric, FABRIC_RECEIVER, has_met, stream));
    fabric_note_connected(&stream->fabric);
    return VGPU_OK;
}

static vgpu_status ucx_connect(struct vgpu_transport *transport, const void *address,
                               int64_t deadline, struct vgpu_error *error)
{
    struct fabric *fabric = &stream_of(transport)->fabric;
    struct vgpu_error said;
    ucx_log_hold(&said);
    vgpu_fair_lock(&fabric->lock);
    vgpu_status status = show_tags(stream_of(transport), address, deadline);
    vgpu_fair_unlock(&fabric->lock);
    ucx_log_release(status == VGPU_OK);
    const char *why =
        fabric->breakage != UCS_OK ? ucs_status_string(fabric->breakage) : vgpu_status_text(status);
    if (status != VGPU_OK)
        return vgpu_fail(error, status,
                         "UCX did not connect: %.300s; each side must reach the other's own "
                         "addresses, by a device that UCX_TLS and UCX_NET_DEVICES allow on both",
                         *said.text ? said.text : why);
    if (fabric_start_progress_thread(fabric) != VGPU_OK)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot start a thread; raise ulimit -u");
    return VGPU_OK;
}

__attribute__((visibility("default")))
const struct vgpu_ucx_plugin vgpu_ucx_plugin = {VGPU_VERSION, ucx_open, ucx_connect};
