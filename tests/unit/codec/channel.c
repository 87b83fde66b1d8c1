#include "codec/wire/channel.h"

#include <string.h>

#include "tests/unit/codec/pair.h"

static struct vgpu_channel client, worker;
static unsigned char bytes[VGPU_MESSAGE_MAX + 1];

static void open_channels(struct pair *pair)
{
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (unsigned char)(i % 251);
    cr_assert_eq(vgpu_channel_init(&client, pair->client), VGPU_OK);
    cr_assert_eq(vgpu_channel_init(&worker, pair->worker), VGPU_OK);
}

static void close_channels(void)
{
    vgpu_channel_fini(&client);
    vgpu_channel_fini(&worker);
}

static struct vgpu_frame take(struct vgpu_channel *channel)
{
    struct vgpu_frame frame;
    const void *message;
    cr_assert_eq(vgpu_channel_peek(channel, &frame), VGPU_OK);
    cr_assert_eq(vgpu_channel_take(channel, &message), VGPU_OK);
    cr_assert_eq(memcmp(message, bytes, frame.message_size), 0);
    return frame;
}

static const struct {
    size_t message, bulk;
} SIZES[] = {{0, 0}, {1, 1}, {40000, 0}, {0, VGPU_BULK_MAX}, {VGPU_MESSAGE_MAX, 70000}, {5, 9}};

enum {
    SENDERS = 3
};

static void *send_each_size(void *lane)
{
    vgpu_status status = VGPU_OK;
    for (size_t i = 0; i < VGPU_COUNT(SIZES) && status == VGPU_OK; i++) {
        struct vgpu_outgoing frame = {.method = (uint16_t)i,
                                      .lane = (uint32_t)(uintptr_t)lane,
                                      .message = bytes,
                                      .message_size = SIZES[i].message,
                                      .bulk = bytes + 1,
                                      .bulk_size = SIZES[i].bulk,
                                      .urgency = VGPU_SEND_SOON};
        status = vgpu_channel_send(&client, &frame);
    }
    return (void *)status;
}

/* The last frame is small, so only the timer can make it leave. */
static void frames_arrive_whole_numbered_and_acknowledged(struct pair *pair)
{
    static unsigned char bulk[VGPU_BULK_MAX];
    open_channels(pair);
    pthread_t threads[SENDERS];
    uint16_t next[SENDERS] = {0};
    for (uintptr_t lane = 0; lane < SENDERS; lane++)
        threads[lane] = spawn(send_each_size, (void *)lane);
    for (uint32_t number = 1; number <= SENDERS * VGPU_COUNT(SIZES); number++) {
        struct vgpu_frame frame = take(&worker);
        cr_assert_eq(frame.number, number);
        cr_assert_eq(frame.method, next[frame.lane]++);
        cr_assert_eq(frame.bulk_size, SIZES[frame.method].bulk);
        /* What a lane leaves unread must not disturb the next frame. */
        size_t wanted =
            frame.method == VGPU_COUNT(SIZES) - 1 ? frame.bulk_size : frame.bulk_size >> frame.lane;
        cr_assert_eq(vgpu_channel_read_bulk(&worker, bulk, wanted), VGPU_OK);
        cr_assert_eq(memcmp(bulk, bytes + 1, wanted), 0);
    }
    for (size_t lane = 0; lane < SENDERS; lane++)
        cr_assert_null(join(threads[lane]));
    cr_assert_eq(vgpu_channel_send(&worker, &(struct vgpu_outgoing){0}), VGPU_OK);
    cr_assert_eq(take(&client).acknowledged, SENDERS * VGPU_COUNT(SIZES));

    struct vgpu_outgoing too_long = {.message = bytes, .message_size = VGPU_MESSAGE_MAX + 1};
    cr_assert_eq(vgpu_channel_send(&client, &too_long), VGPU_INVALID);
    close_channels();
}
ON_EVERY_TRANSPORT(channel, frames_arrive_whole_numbered_and_acknowledged)

static void send_now(struct vgpu_outgoing frame)
{
    cr_assert_eq(vgpu_channel_send(&client, &frame), VGPU_OK);
}

static void held_frames_keep_their_order_and_their_bytes(struct pair *pair)
{
    unsigned char bulk[3] = {1, 2, 3}, found[3];
    open_channels(pair);
    send_now(
        (struct vgpu_outgoing){.method = 2, .holds = true, .message = bytes, .message_size = 9});
    send_now((struct vgpu_outgoing){.method = 3, .bulk = bulk, .bulk_size = 3, .is_lent = true});
    bulk[0] = 0;
    uint64_t count = client.held_count;
    send_now((struct vgpu_outgoing){.method = 5});
    send_now((struct vgpu_outgoing){.method = 1, .overtakes = true});
    cr_assert_eq(vgpu_channel_release(&client, count, VGPU_SEND_NOW), VGPU_OK);
    send_now((struct vgpu_outgoing){.method = 4, .overtakes = true});
    cr_assert_eq(vgpu_channel_release(&client, client.held_count, VGPU_SEND_NOW), VGPU_OK);
    cr_assert_eq(client.held_bytes, 0);
    send_now((struct vgpu_outgoing){.method = 6});
    for (uint16_t method = 1; method <= 6; method++) {
        struct vgpu_frame frame = take(&worker);
        cr_assert_eq(frame.method, method);
        cr_assert_eq(vgpu_channel_read_bulk(&worker, found, frame.bulk_size), VGPU_OK);
    }
    cr_assert_arr_eq(found, "\1\2\3", sizeof found);
    close_channels();
}
ON_EVERY_TRANSPORT(channel, held_frames_keep_their_order_and_their_bytes)

enum {
    LOAN_COUNT = 40,
    LOAN_MAX = 300000,
};

static size_t loan_size(unsigned number)
{
    return number * 2654435761U % LOAN_MAX >> number % 3;
}

/* Two alternating buffers, like the worker's bounce buffers. */
static void *lend_frames(void *unused)
{
    (void)unused;
    static unsigned char buffers[2][LOAN_MAX];
    vgpu_status status = VGPU_OK;
    for (unsigned i = 0; i < LOAN_COUNT && status == VGPU_OK; i++) {
        struct vgpu_outgoing frame = {.bulk = memcpy(buffers[i % 2], bytes + i, loan_size(i)),
                                      .bulk_size = loan_size(i),
                                      .is_lent = true};
        status = vgpu_channel_send(&client, &frame);
        if (status == VGPU_OK)
            status = vgpu_channel_reclaim(&client, i + 1 < LOAN_COUNT);
    }
    return (void *)status;
}

static void lent_bytes_arrive_as_they_were(struct pair *pair)
{
    static unsigned char buffers[2][LOAN_MAX];
    open_channels(pair);
    pthread_t lender = spawn(lend_frames, NULL);
    for (unsigned i = 0; i <= LOAN_COUNT; i++) {
        bool is_arriving = false;
        if (i < LOAN_COUNT)
            cr_assert_eq(vgpu_channel_fetch_bulk(&worker, buffers[i % 2], take(&worker).bulk_size,
                                                 &is_arriving),
                         VGPU_OK);
        cr_assert_eq(vgpu_channel_collect(&worker, is_arriving), VGPU_OK);
        if (i)
            cr_assert_eq(memcmp(buffers[!(i % 2)], bytes + i - 1, loan_size(i - 1)), 0, "%u", i);
    }
    cr_assert_null(join(lender));
    close_channels();
}
ON_EVERY_TRANSPORT(channel, lent_bytes_arrive_as_they_were)

static void a_bad_header_ends_the_channel(struct pair *pair)
{
    static const struct vgpu_frame BAD[] = {
        {.number = 1, .message_size = VGPU_MESSAGE_MAX + 1},
        {.number = 1, .bulk_size = VGPU_BULK_MAX + 1},
        {.number = 1, .lane = VGPU_LANE_MAX},
        {.number = 1, .acknowledged = 1},
        {.number = 1, .flags = 1 << VGPU_FRAME_STRIPE_SHIFT},
        {.number = 1, .flags = 15 << VGPU_FRAME_STRIPE_SHIFT},
        {.number = 2},
    };
    const struct vgpu_transport_ops *ops = pair->client->ops;
    for (size_t i = 0; i < VGPU_COUNT(BAD); i++) {
        pair_fini(pair);
        pair_init(pair, vgpu_transport_find(ops->number));
        open_channels(pair);
        uint8_t header[VGPU_FRAME_HEADER_BYTES];
        struct vgpu_frame frame;
        vgpu_frame_encode(&BAD[i], header);
        cr_assert(!ops->send(pair->client, header, sizeof header) &&
                  !ops->flush(pair->client, true));
        cr_assert_eq(vgpu_channel_peek(&worker, &frame), VGPU_PROTOCOL, "header %zu", i);
        cr_assert_eq(vgpu_channel_send(&worker, &(struct vgpu_outgoing){0}), VGPU_PROTOCOL);
        cr_assert_eq(vgpu_channel_peek(&client, &frame), VGPU_CLOSED);
        close_channels();
    }
}
ON_EVERY_TRANSPORT(channel, a_bad_header_ends_the_channel)
