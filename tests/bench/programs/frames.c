/* frames [--quick] round_trip|stream: a session's channel over ucx between two processes, with no
 * driver at either end. Prints microseconds for a round trip, and GB/s for a stream. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "auth/session_key.h"
#include "codec/base/clock.h"
#include "codec/wire/channel.h"
#include "proto/session.h"
#include "tests/bench/programs/timing.h"

static struct vgpu_channel channel;
static unsigned char *bytes;
static size_t stream_size;

static void must(vgpu_status status)
{
    if (status != VGPU_OK)
        fail("the channel failed: %s", vgpu_status_text(status));
}

static void open_channel(enum vgpu_side side, int fd)
{
    static const struct vgpu_session_key KEY = {{1}};
    int64_t deadline = vgpu_now() + 60 * VGPU_SECOND;
    SSL *proof;
    struct vgpu_transport *transport;
    must(side == VGPU_SIDE_WORKER ? vgpu_session_key_accept(&KEY, fd, deadline, &proof)
                                  : vgpu_session_key_connect(&KEY, fd, deadline, &proof));
    must(vgpu_transport_ucx.create(side, fd, proof, deadline, &transport));
    must(vgpu_channel_init(&channel, transport));
}

static void send_frame(const void *bulk, size_t size)
{
    static const char MESSAGE[64 - VGPU_FRAME_HEADER_BYTES];
    must(vgpu_channel_send(&channel, &(struct vgpu_outgoing){.message = MESSAGE,
                                                             .message_size = sizeof MESSAGE,
                                                             .bulk = bulk,
                                                             .bulk_size = size,
                                                             .is_lent = size}));
}

static vgpu_status take_frame(struct vgpu_frame *frame)
{
    const void *message;
    VGPU_TRY(vgpu_channel_peek(&channel, frame));
    return vgpu_channel_take(&channel, &message);
}

static unsigned char byte_at(size_t position)
{
    return (unsigned char)(position * 2654435761U >> 13);
}

/* It answers each frame that has no bulk bytes, and checks those of the others at the end. */
static int answer(void)
{
    size_t total = 0;
    bool is_arriving = false;
    for (struct vgpu_frame frame; take_frame(&frame) == VGPU_OK; total += frame.bulk_size) {
        must(vgpu_channel_fetch_bulk(&channel, bytes + total % stream_size, frame.bulk_size,
                                     &is_arriving));
        if (frame.bulk_size)
            continue;
        if (is_arriving)
            must(vgpu_channel_collect(&channel, 0));
        is_arriving = false;
        send_frame(NULL, 0);
    }
    for (size_t i = 0; total && i < stream_size; i++) {
        if (bytes[i] != byte_at(i))
            fail("byte %zu is wrong", i);
    }
    return EXIT_SUCCESS;
}

static void round_trip(void)
{
    struct vgpu_frame frame;
    send_frame(NULL, 0);
    must(take_frame(&frame));
}

static void stream(void)
{
    for (size_t done = 0; done < stream_size; done += VGPU_CHUNK_BYTES)
        send_frame(bytes + done, VGPU_CHUNK_BYTES);
    must(vgpu_channel_reclaim(&channel, 0));
}

int main(int argc, char **argv)
{
    take_effort(&argc, &argv);
    bool streams = argc == 2 && strcmp(argv[1], "stream") == 0;
    if (!streams && (argc != 2 || strcmp(argv[1], "round_trip") != 0))
        fail("name one of round_trip, stream");
    int fds[2], status;
    pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, fds) == 0 ? fork() : -1;
    if (child < 0)
        fail("cannot start a second process");
    stream_size = streams ? 64 * MIB / effort.divisor : 1;
    bytes = allocate(stream_size);
    close(fds[!child]);
    open_channel(child ? VGPU_SIDE_CLIENT : VGPU_SIDE_WORKER, fds[!!child]);
    if (!child)
        return answer();
    for (size_t i = 0; i < stream_size; i++)
        bytes[i] = byte_at(i);
    double figure = streams ? (double)stream_size / seconds_each(stream, round_trip) / 1e9
                            : seconds_each(round_trip, NULL) * 1e6;
    vgpu_channel_fini(&channel);
    if (waitpid(child, &status, 0) != child || status != 0)
        fail("the other process failed");
    report(argv[1], figure);
    return EXIT_SUCCESS;
}
