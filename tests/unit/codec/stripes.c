/* A channel with stripes, and the rules that size and open them. The test is both sides' heartbeat.
 */
#include "codec/transport/stripes.h"

#include <string.h>
#include <sys/socket.h>

#include "auth/session_key.h"
#include "codec/base/clock.h"
#include "codec/transport/flow.h"
#include "codec/transport/socket_buffer.h"
#include "codec/transport/streams.h"
#include "codec/wire/channel.h"
#include "tests/support/random.h"
#include "tests/unit/codec/pair.h"

enum {
    MIB = 1 << 20,
    COUNT = 3,
    FRAMES = 60,
};

static const struct vgpu_session_key KEY = {{4, 5, 6}};
static struct pair pair;
static struct vgpu_channel client, worker;
static unsigned char bytes[VGPU_BULK_MAX + FRAMES];

static void set_up(void)
{
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (unsigned char)random_below(&seed, 256);
    pair_init(&pair, &vgpu_transport_tls);
    cr_assert(!vgpu_channel_init(&client, pair.client) && !vgpu_channel_init(&worker, pair.worker));
}

static void tear_down(void)
{
    vgpu_channel_fini(&client);
    vgpu_channel_fini(&worker);
    pair_fini(&pair);
}

TestSuite(stripes, .init = set_up, .fini = tear_down, .timeout = 120);

static void *accept_key(void *fd)
{
    SSL *proof;
    return vgpu_session_key_accept(&KEY, *(int *)fd, VGPU_NEVER, &proof) == VGPU_OK ? proof : NULL;
}

/* Gives the worker's verdict, and the client opens its end only if `is_answered`. */
static vgpu_status open_stripe(unsigned number, bool is_answered)
{
    int fds[2];
    SSL *proof;
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    pthread_t thread = spawn(accept_key, &fds[0]);
    cr_assert_eq(vgpu_session_key_connect(&KEY, fds[1], VGPU_NEVER, &proof), VGPU_OK);
    vgpu_status status =
        vgpu_stripes_open(pair.worker->stripes, number, VGPU_SIDE_WORKER, fds[0], join(thread));
    cr_assert_eq(vgpu_stripes_open(pair.client->stripes, is_answered ? number : 0, VGPU_SIDE_CLIENT,
                                   fds[1], proof),
                 is_answered ? VGPU_OK : VGPU_INVALID);
    vgpu_stripes_confirm(pair.client->stripes, number);
    return status;
}

static size_t size_of(unsigned frame)
{
    return frame % 7 == 6 ? 100 : VGPU_BULK_MAX >> frame % 7;
}

static void *send_frames(void *channel)
{
    vgpu_status status = VGPU_OK;
    for (unsigned i = 0; i < FRAMES && status == VGPU_OK; i++) {
        struct vgpu_outgoing frame = {.flags = VGPU_FRAME_REPLY,
                                      .bulk = bytes + i,
                                      .bulk_size = size_of(i),
                                      .urgency = VGPU_SEND_SOON};
        status = vgpu_channel_send(channel, &frame);
    }
    return (void *)status;
}

static void beat(struct vgpu_transport *from, struct vgpu_transport *to)
{
    struct vgpu_heartbeat heartbeat = vgpu_streams_heartbeat(from, 0);
    cr_assert_eq(vgpu_streams_take_heartbeat(to, &heartbeat, 0), VGPU_OK);
}

/* Some are read in two parts, and some only in part. */
static void pass_frames(struct vgpu_channel *from, struct vgpu_channel *to, bool beats)
{
    static unsigned char found[VGPU_BULK_MAX];
    pthread_t sender = spawn(send_frames, from);
    for (unsigned i = 0; i < FRAMES; i++) {
        struct vgpu_frame frame;
        const void *message;
        cr_assert(!vgpu_channel_peek(to, &frame) && !vgpu_channel_take(to, &message));
        cr_assert(frame.flags == VGPU_FRAME_REPLY && frame.bulk_size == size_of(i));
        size_t first = size_of(i) / 3, size = i % 5 == 2 ? first : size_of(i);
        cr_assert(!vgpu_channel_read_bulk(to, found, first) &&
                  !vgpu_channel_read_bulk(to, found + first, size - first));
        cr_assert_eq(memcmp(found, bytes + i, size), 0, "frame %u", i);
        if (beats)
            beat(to->transport, from->transport);
    }
    cr_assert_null(join(sender));
    cr_assert_eq(to->bytes_received, from->bytes_sent);
}

static uint64_t received_on(const struct vgpu_transport *transport, unsigned number)
{
    return vgpu_streams_heartbeat(transport, 0).streams[number].received;
}

Test(stripes, bulk_bytes_spread_over_all_and_keep_their_order)
{
    for (unsigned number = 1; number <= COUNT; number++)
        cr_assert_eq(open_stripe(number, true), VGPU_OK);
    pass_frames(&client, &worker, true);
    pass_frames(&worker, &client, true);
    for (unsigned number = 1; number <= COUNT; number++)
        cr_assert(received_on(pair.worker, number) && received_on(pair.client, number));
    cr_assert_lt(received_on(pair.worker, 0), MIB);
    cr_assert_eq(vgpu_streams_window(pair.client), (size_t)COUNT * VGPU_FLOW_WINDOW_MIN);
}

Test(stripes, a_short_copy_between_waits_stays_off_them)
{
    cr_assert_eq(open_stripe(1, true), VGPU_OK);
    for (int i = 0; i < 20; i++) {
        struct vgpu_frame frame;
        const void *message;
        struct vgpu_outgoing copy = {.bulk = bytes, .bulk_size = 64 << 10};
        cr_assert(!vgpu_channel_send(&client, &copy) &&
                  !vgpu_channel_send(&client, &(struct vgpu_outgoing){0}));
        for (int j = 0; j < 2; j++)
            cr_assert(!vgpu_channel_peek(&worker, &frame) && !vgpu_channel_take(&worker, &message));
    }
    cr_assert_eq(received_on(pair.worker, 1), 0);
}

Test(stripes, one_that_the_client_never_got_is_unused_and_can_be_replaced)
{
    cr_assert_eq(open_stripe(1, false), VGPU_OK);
    pass_frames(&worker, &client, false);
    cr_assert_eq(open_stripe(1, true), VGPU_OK);
    beat(pair.client, pair.worker);
    cr_assert_eq(open_stripe(1, false), VGPU_INVALID);
    cr_assert_eq(open_stripe(VGPU_STRIPE_MAX + 1, false), VGPU_INVALID);
    pass_frames(&worker, &client, true);
    cr_assert_gt(received_on(pair.client, 1), MIB);
}

Test(stripes, a_broken_one_is_given_no_more)
{
    cr_assert(!open_stripe(1, true) && !open_stripe(2, true));
    vgpu_resumable_suspend(vgpu_streams_find(pair.client, 1));
    pass_frames(&client, &worker, true);
    cr_assert_eq(received_on(pair.worker, 1), 0);
}

Test(stripes, a_shutdown_ends_a_wait_for_one)
{
    cr_assert_eq(open_stripe(1, true), VGPU_OK);
    pthread_t sender = spawn(send_frames, &client);
    while (!received_on(pair.worker, 1))
        sched_yield();
    vgpu_channel_fail(&client, VGPU_CLOSED);
    cr_assert_eq((uintptr_t)join(sender), VGPU_CLOSED);
}

static bool would_help(size_t total, size_t piece, int64_t wait, int64_t delay)
{
    struct vgpu_stripes stripes;
    vgpu_stripes_init(&stripes);
    for (size_t done = 0; done < total; done += piece)
        vgpu_stripes_observe(&stripes, piece, wait);
    bool helps = vgpu_stripes_would_help(&stripes, delay);
    vgpu_stripes_fini(&stripes);
    return helps;
}

Test(link_rules, stripes_are_for_many_bytes_on_a_slow_or_long_link)
{
    const size_t piece = 64 << 10, few = 3 * (size_t)MIB, many = 8 * (size_t)MIB;
    const int64_t slow = VGPU_MILLISECOND, fast = 50 * VGPU_MICROSECOND, far = VGPU_SECOND / 10;
    cr_assert(would_help(many, piece, slow, 0));
    cr_assert(would_help(many, piece, fast, far));
    cr_assert_not(would_help(many, piece, fast, VGPU_MILLISECOND));
    cr_assert_not(would_help(few, piece, slow, far));
    cr_assert_not(would_help(many, many / 2, VGPU_SECOND, 0), "two stalls are no slow link");
}

Test(link_rules, the_need_follows_rate_and_delay_up_to_the_bound)
{
    const int64_t delay = VGPU_SECOND / 10;
    struct vgpu_flow flow = {0};
    vgpu_flow_measure(&flow, 5000000, delay, delay);
    cr_assert_eq(vgpu_flow_need(&flow, delay), 10000000);
    cr_assert_eq(vgpu_flow_need(&flow, delay / 10), 1000000);
    vgpu_flow_measure(&flow, 9000000, delay, delay + 1);
    cr_assert_eq(flow.rate, 50000000, "a burst of acknowledgements is no sample");
    vgpu_flow_measure(&flow, 5000100, delay, 50 * delay);
    cr_assert_eq(flow.rate, 50000000, "nor is an idle time");
    vgpu_flow_measure(&flow, 6000100, delay, 51 * delay);
    cr_assert_eq(flow.rate, 43750000, "the peak fades by an eighth");
    vgpu_flow_measure(&flow, 900000000, delay, 52 * delay);
    cr_assert_eq(vgpu_flow_need(&flow, delay), VGPU_FLOW_WINDOW_MAX);
}

Test(link_rules, a_socket_buffer_is_set_only_where_that_beats_linuxs_tuning)
{
    const size_t mib = MIB;
    struct vgpu_socket_buffer_limits low = {4 * mib, 425984}, high = {4 * mib, 16 * mib};
    cr_assert_eq(vgpu_socket_buffer_choose(low, 32 * mib), 0);
    cr_assert_eq(vgpu_socket_buffer_choose(high, 4 * mib), 0);
    cr_assert_eq(vgpu_socket_buffer_choose(high, 5 * mib), 5 * mib);
    cr_assert_eq(vgpu_socket_buffer_choose(high, 32 * mib), 16 * mib);
    cr_assert_eq(vgpu_socket_buffer_choose((struct vgpu_socket_buffer_limits){0, 16 * mib}, mib),
                 0);
}
