/* A resumable stream by itself, with the test as both sides' reconnect thread. */
#include "codec/transport/resumable.h"

#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/socket.h"
#include "codec/transport/flow.h"
#include "codec/transport/replay.h"
#include "tests/support/random.h"
#include "tests/unit/codec/pair.h"

enum {
    PIECE = 10000,
    TOTAL = 2 * VGPU_FLOW_WINDOW_MIN / PIECE * PIECE + 100 * PIECE,
};

static struct vgpu_resumable *near, *far;
static atomic_bool has_all;

static void set_up(void)
{
    int fds[2];
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    cr_assert(!vgpu_resumable_create(fds[0], &near) && !vgpu_resumable_enable(near));
    cr_assert(!vgpu_resumable_create(fds[1], &far) && !vgpu_resumable_enable(far));
}

static void tear_down(void)
{
    vgpu_resumable_destroy(near);
    vgpu_resumable_destroy(far);
}

TestSuite(stream, .init = set_up, .fini = tear_down, .timeout = 120);

static unsigned char byte_at(size_t position)
{
    return (unsigned char)(position % 251);
}

static vgpu_status send_piece(size_t position)
{
    unsigned char piece[PIECE];
    for (size_t i = 0; i < PIECE; i++)
        piece[i] = byte_at(position + i);
    VGPU_TRY(vgpu_resumable_reserve(near, PIECE));
    return vgpu_resumable_append(near, piece, PIECE) ? vgpu_resumable_flush(near) : VGPU_INVALID;
}

static void *send_all(void *unused)
{
    for (size_t position = 0; position < TOTAL; position += PIECE) {
        if (send_piece(position) != VGPU_OK)
            return "refused";
    }
    return unused;
}

static void *receive_all(void *fault)
{
    unsigned char bytes[PIECE];
    for (size_t position = 0, size; position < TOTAL; position += size) {
        if (vgpu_resumable_receive(far, bytes, sizeof bytes, &size) != VGPU_OK)
            return "closed";
        for (size_t i = 0; i < size; i++)
            fault = bytes[i] == byte_at(position + i) ? fault : "a byte differs";
    }
    has_all = true;
    return fault;
}

static void reconnect(void)
{
    int fds[2];
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    vgpu_resumable_suspend(far);
    vgpu_resumable_suspend(near);
    cr_assert_eq(vgpu_resumable_resume(near, fds[0], vgpu_resumable_progress(far).received),
                 VGPU_OK);
    cr_assert_eq(vgpu_resumable_resume(far, fds[1], 0), VGPU_OK);
}

static void tend(int64_t time)
{
    struct pollfd fds[VGPU_RESUMABLE_POLL_COUNT];
    vgpu_resumable_poll(near, fds);
    vgpu_poll(fds, VGPU_RESUMABLE_POLL_COUNT, vgpu_now() + time);
    vgpu_resumable_handle(near, fds);
}

Test(stream, each_byte_arrives_once_through_any_number_of_sockets)
{
    pthread_t sender = spawn(send_all, NULL), receiver = spawn(receive_all, NULL);
    for (uint64_t seed = 1; !has_all; tend((int64_t)random_below(&seed, 200 * VGPU_MICROSECOND))) {
        if (random_below(&seed, 4) == 0)
            reconnect();
    }
    cr_assert(!join(sender) && !join(receiver));
}

static size_t await_full_window(void)
{
    size_t blocks = vgpu_resumable_window(near) / VGPU_REPLAY_BLOCK_BYTES;
    size_t limit = (size_t)VGPU_REPLAY_BLOCK_BYTES / PIECE * PIECE * blocks;
    while (vgpu_resumable_progress(far).received < limit)
        usleep(1000);
    usleep(20000);
    return limit;
}

Test(stream, a_peer_that_acknowledges_nothing_stops_the_sender_at_the_window)
{
    pthread_t sender = spawn(send_all, NULL), receiver = spawn(receive_all, NULL);
    size_t limit = await_full_window();
    cr_assert_eq(vgpu_resumable_progress(near).sent, limit);
    cr_assert_eq(vgpu_resumable_acknowledge(near, limit + 1), VGPU_PROTOCOL);

    /* A whole window in one round trip: the next is twice as large, and holds all the rest. */
    const int64_t delay = 100 * VGPU_MILLISECOND;
    vgpu_resumable_tune(near, delay, VGPU_SECOND);
    cr_assert_eq(vgpu_resumable_acknowledge(near, limit), VGPU_OK);
    vgpu_resumable_tune(near, delay, VGPU_SECOND + delay);
    cr_assert_geq(vgpu_resumable_window(near), 2 * limit);
    cr_assert(!join(sender) && !join(receiver));
}

Test(stream, a_quiet_stream_frees_only_what_was_acknowledged)
{
    pthread_t sender = spawn(send_all, NULL), receiver = spawn(receive_all, NULL);
    for (int64_t now = 0; !has_all; tend(100 * VGPU_MICROSECOND)) {
        uint64_t received = vgpu_resumable_progress(far).received;
        cr_assert_eq(vgpu_resumable_acknowledge(near, received), VGPU_OK);
        vgpu_resumable_tune(near, 0, now += 10 * VGPU_SECOND);
        vgpu_resumable_tune(near, 0, now += 10 * VGPU_SECOND);
        reconnect();
    }
    cr_assert(!join(sender) && !join(receiver));
}

Test(stream, a_peer_cannot_resume_from_bytes_that_are_gone_or_never_were)
{
    cr_assert(send_piece(0) == VGPU_OK && vgpu_resumable_acknowledge(near, 100) == VGPU_OK);
    cr_assert_eq(vgpu_resumable_resume(near, socket(AF_UNIX, SOCK_STREAM, 0), 99), VGPU_PROTOCOL);
    cr_assert_eq(vgpu_resumable_resume(near, socket(AF_UNIX, SOCK_STREAM, 0), PIECE + 1),
                 VGPU_PROTOCOL);
    cr_assert_not(vgpu_resumable_is_up(near));
}

Test(stream, a_shutdown_ends_the_waits_of_a_stream_with_no_socket)
{
    vgpu_resumable_suspend(near);
    vgpu_resumable_suspend(far);
    pthread_t sender = spawn(send_all, NULL), receiver = spawn(receive_all, NULL);
    vgpu_resumable_shutdown(near);
    vgpu_resumable_shutdown(far);
    cr_assert_str_eq(join(sender), "refused");
    cr_assert_str_eq(join(receiver), "closed");
}
