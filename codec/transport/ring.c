#include "codec/transport/ring.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/futex.h"
#include "codec/base/socket.h"

enum {
    /* A long write is shown in pieces, so that both sides copy at once. */
    PIECE_BYTES = 64 << 10,
    /* A writer that found the ring full waits for this much room, and so waits seldom. */
    RESUME_BYTES = VGPU_RING_BYTES / 4,
    DOZE_STREAK = 3,
    DOZE_BYTES = 512,
};

#define DOZE (3 * VGPU_MICROSECOND)

/* A futex can't wait on a socket, so a sleeper wakes this often to see if its peer has died. */
#define HANG_UP_CHECK (200 * VGPU_MILLISECOND)

/* Partner: await. It raises the flag and then reads our position; we store our position and then
 * read the flag. All four are sequentially consistent, so one of us sees the other. */
static void wake(_Atomic uint32_t *sleeps)
{
    if (atomic_load(sleeps) && atomic_exchange(sleeps, 0))
        vgpu_futex_wake(sleeps);
}

static uint32_t room(const struct vgpu_ring_end *writer)
{
    return VGPU_RING_BYTES - (writer->position - writer->peer);
}

static uint32_t unread(const struct vgpu_ring_end *reader)
{
    return reader->peer - reader->position;
}

/* Partner: publish_tail. */
static uint32_t look_at_tail(struct vgpu_ring_end *writer)
{
    writer->peer = atomic_load(&writer->ring->tail);
    return room(writer);
}

/* Partner: vgpu_ring_publish. */
static uint32_t look_at_head(struct vgpu_ring_end *reader)
{
    reader->peer = atomic_load(&reader->ring->head);
    return unread(reader);
}

/* Until `look` gives at least `wanted` bytes. */
static vgpu_status await(struct vgpu_ring_end *end, uint32_t (*look)(struct vgpu_ring_end *),
                         uint32_t wanted, _Atomic uint32_t *sleeps)
{
    uint32_t found;
    while ((found = look(end)) < wanted && vgpu_spin_again(&end->spin)) {
    }
    for (bool slept = false; found < wanted; slept = true) {
        bool gone = atomic_load(&end->ring->closed) ||
                    (slept && vgpu_socket_wait(end->socket, POLLRDHUP, 0) != VGPU_TIMEOUT);
        atomic_store(sleeps, 1);
        if (look(end) < wanted && !gone && !atomic_load(&end->ring->closed))
            vgpu_futex_wait(sleeps, 1, &(struct timespec){.tv_nsec = HANG_UP_CHECK});
        atomic_store(sleeps, 0);
        found = look(end);
        if (found < wanted && gone)
            return VGPU_CLOSED;
    }
    vgpu_spin_done(&end->spin);
    if (found <= VGPU_RING_BYTES)
        return VGPU_OK;
    end->peer = end->position;
    vgpu_ring_close(end->ring);
    return VGPU_PROTOCOL;
}

/* How many of `size` bytes can move in one copy: as far as the ring's end, and one piece. */
static size_t stride(uint32_t position, uint32_t available, size_t size)
{
    size_t most = VGPU_RING_BYTES - position % VGPU_RING_BYTES;
    most = most < available ? most : available;
    most = most < PIECE_BYTES ? most : PIECE_BYTES;
    return most < size ? most : size;
}

static void prefetch_to_write(const void *line)
{
#if defined(__x86_64__)
    __asm__("prefetchw (%0)" : : "r"(line));
#else
    __builtin_prefetch(line, 1);
#endif
}

vgpu_status vgpu_ring_publish(struct vgpu_ring_end *writer, bool urgent)
{
    struct vgpu_ring *ring = writer->ring;
    writer->published = writer->position;
    atomic_store(&ring->head, writer->position);
    wake(&ring->reader_sleeps);
    if (urgent && atomic_load_explicit(&ring->reader_dozes, memory_order_relaxed))
        atomic_store_explicit(&ring->reader_dozes, 0, memory_order_relaxed);
    /* Partner: vgpu_ring_watch, in the same way as for `wake`. */
    if (atomic_load(&ring->watched) && atomic_exchange(&ring->watched, 0))
        vgpu_ring_ring_bell(ring);
    /* The next store to `head` waits until the bytes before it are this core's own. */
    for (uint32_t ahead = 3 * 64; ahead <= 4 * 64; ahead += 64)
        prefetch_to_write(ring->bytes + (writer->position + ahead) % VGPU_RING_BYTES);
    return atomic_load_explicit(&ring->closed, memory_order_relaxed) ? VGPU_CLOSED : VGPU_OK;
}

vgpu_status vgpu_ring_write(struct vgpu_ring_end *writer, const void *bytes, size_t size)
{
    for (const unsigned char *next = bytes; size;) {
        if (!room(writer) || writer->position - writer->published >= PIECE_BYTES)
            VGPU_TRY(vgpu_ring_publish(writer, true));
        if (!room(writer))
            VGPU_TRY(await(writer, look_at_tail, RESUME_BYTES, &writer->ring->writer_sleeps));
        size_t step = stride(writer->position, room(writer), size);
        memcpy(writer->ring->bytes + writer->position % VGPU_RING_BYTES, next, step);
        writer->position += (uint32_t)step;
        next += step;
        size -= step;
    }
    return VGPU_OK;
}

static void publish_tail(struct vgpu_ring_end *reader)
{
    struct vgpu_ring *ring = reader->ring;
    reader->published = reader->position;
    atomic_store(&ring->tail, reader->position);
    if (atomic_load(&ring->writer_sleeps) &&
        atomic_load(&ring->head) - reader->position <= VGPU_RING_BYTES - RESUME_BYTES)
        wake(&ring->writer_sleeps);
}

void vgpu_ring_expect(struct vgpu_ring_end *reader)
{
    if (atomic_load_explicit(&reader->streak, memory_order_relaxed))
        atomic_store_explicit(&reader->streak, 0, memory_order_relaxed);
}

/* A reader that keeps up with a stream of posted calls takes `head` from the writer's core after
 * each one, which costs the writer more than the call does. So it lets a few gather. Partner:
 * vgpu_ring_publish. The flag is only a hint, and needs no order. */
static void doze(struct vgpu_ring_end *reader)
{
    _Atomic uint32_t *dozes = &reader->ring->reader_dozes;
    unsigned streak = atomic_load_explicit(&reader->streak, memory_order_relaxed);
    if (streak <= DOZE_STREAK)
        atomic_store_explicit(&reader->streak, streak + 1, memory_order_relaxed);
    if (streak == DOZE_STREAK)
        atomic_store_explicit(dozes, 1, memory_order_relaxed);
    /* One that is behind has nothing to wait for. */
    if (streak < DOZE_STREAK || look_at_head(reader) >= DOZE_BYTES)
        return;
    for (int64_t until = vgpu_now() + DOZE; vgpu_now() < until;) {
        if (!atomic_load_explicit(dozes, memory_order_relaxed)) {
            vgpu_ring_expect(reader);
            break;
        }
    }
}

/* After one waited call the next is likely to be one too. The writer has just read `watched`, so
 * this takes the line back while the call's own bytes are on their way. */
static void prepare_to_watch(struct vgpu_ring_end *reader)
{
    if (!atomic_load_explicit(&reader->has_watched, memory_order_relaxed))
        return;
    atomic_store_explicit(&reader->has_watched, false, memory_order_relaxed);
    prefetch_to_write(&reader->ring->watched);
}

vgpu_status vgpu_ring_read(struct vgpu_ring_end *reader, void *bytes, size_t capacity, size_t *size)
{
    if (!unread(reader)) {
        doze(reader);
        VGPU_TRY(await(reader, look_at_head, 1, &reader->ring->reader_sleeps));
        prepare_to_watch(reader);
    }
    *size = stride(reader->position, unread(reader), capacity);
    memcpy(bytes, reader->ring->bytes + reader->position % VGPU_RING_BYTES, *size);
    reader->position += (uint32_t)*size;
    /* What is held back is far less than a full ring, so it can't stall the writer. */
    if (reader->position - reader->published >= PIECE_BYTES)
        publish_tail(reader);
    return VGPU_OK;
}

void vgpu_ring_watch(struct vgpu_ring_end *reader)
{
    struct vgpu_ring *ring = reader->ring;
    atomic_store_explicit(&reader->has_watched, true, memory_order_relaxed);
    atomic_store(&ring->watched, 1);
    if (atomic_load(&ring->head) != reader->position && atomic_exchange(&ring->watched, 0))
        vgpu_ring_ring_bell(ring);
}

void vgpu_ring_unwatch(struct vgpu_ring *ring)
{
    atomic_store_explicit(&ring->watched, 0, memory_order_relaxed);
}

/* Partner: vgpu_ring_ring_bell. The bell stays rung until it is heard. */
void vgpu_ring_await_bell(struct vgpu_ring *ring)
{
    vgpu_futex_wait(&ring->bell, 0, NULL);
    atomic_store(&ring->bell, 0);
}

void vgpu_ring_ring_bell(struct vgpu_ring *ring)
{
    if (!atomic_exchange(&ring->bell, 1))
        vgpu_futex_wake(&ring->bell);
}

void vgpu_ring_close(struct vgpu_ring *ring)
{
    atomic_store(&ring->closed, 1);
    wake(&ring->reader_sleeps);
    wake(&ring->writer_sleeps);
    vgpu_ring_ring_bell(ring);
}
