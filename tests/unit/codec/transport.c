/* The contract of transport.h. */
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

#include "codec/transport/ring.h"
#include "tests/support/random.h"
#include "tests/unit/codec/pair.h"

enum {
    STREAM_BYTES = 3 * VGPU_RING_BYTES + 17,
    STEP_MAX = 300000
};

static unsigned char byte_at(size_t position)
{
    return (unsigned char)(position * 2654435761U >> 13);
}

/* Sizes of every order of magnitude. */
static size_t next_step(uint64_t *seed, size_t left)
{
    size_t step = 1 + random_below(seed, 1 + (STEP_MAX >> random_below(seed, 19)));
    return step < left ? step : left;
}

static void *send_stream(void *argument)
{
    struct vgpu_transport *end = argument;
    unsigned char *bytes = malloc(STEP_MAX + 1);
    uint64_t seed = 1;
    vgpu_status status = VGPU_OK;
    for (size_t done = 0, step; done < STREAM_BYTES && status == VGPU_OK; done += step) {
        step = next_step(&seed, STREAM_BYTES - done);
        for (size_t i = 0; i < step; i++)
            bytes[i] = byte_at(done + i);
        status = end->ops->send(end, bytes, step);
        if (status == VGPU_OK && (done + step == STREAM_BYTES || random_below(&seed, 3) == 0))
            status = end->ops->flush(end, true);
    }
    free(bytes);
    return (void *)status;
}

/* Returns how many bytes were right. */
static void *receive_stream(void *argument)
{
    struct vgpu_transport *end = argument;
    unsigned char *bytes = malloc(STEP_MAX + 1);
    uint64_t seed = 2;
    size_t done = 0, right = 0, got;
    while (done < STREAM_BYTES &&
           end->ops->receive(end, bytes, next_step(&seed, STEP_MAX), &got) == VGPU_OK) {
        for (size_t i = 0; i < got; i++)
            right += bytes[i] == byte_at(done++);
    }
    free(bytes);
    return (void *)right;
}

static void carries_both_ways_at_once(struct pair *pair)
{
    pthread_t senders[] = {spawn(send_stream, pair->client), spawn(send_stream, pair->worker)};
    pthread_t receiver = spawn(receive_stream, pair->client);
    cr_assert_eq((size_t)receive_stream(pair->worker), STREAM_BYTES);
    cr_assert_eq((size_t)join(receiver), STREAM_BYTES);
    cr_assert_null(join(senders[0]));
    cr_assert_null(join(senders[1]));
}
ON_EVERY_TRANSPORT(transport, carries_both_ways_at_once)

static void shutdown_frees_those_who_wait(struct pair *pair)
{
    pthread_t sender = spawn(send_stream, pair->client),
              receiver = spawn(receive_stream, pair->client);
    usleep(20000);
    pair->client->ops->shutdown(pair->client);
    cr_assert_eq((vgpu_status)(uintptr_t)join(sender), VGPU_CLOSED);
    cr_assert_null(join(receiver));
}
ON_EVERY_TRANSPORT(transport, shutdown_frees_those_who_wait)

static void a_peers_death_is_noticed(struct pair *pair)
{
    char byte;
    size_t size;
    cr_assert_eq(pair->worker->ops->send(pair->worker, "x", 1), VGPU_OK);
    cr_assert_eq(pair->worker->ops->flush(pair->worker, true), VGPU_OK);
    pair->worker->ops->abandon(pair->worker);
    cr_assert_eq(pair->client->ops->receive(pair->client, &byte, 1, &size), VGPU_OK);
    cr_assert_eq(pair->client->ops->receive(pair->client, &byte, 1, &size), VGPU_CLOSED);
    cr_assert_eq((vgpu_status)(uintptr_t)send_stream(pair->client), VGPU_CLOSED);
}
ON_EVERY_TRANSPORT(transport, a_peers_death_is_noticed)

static void send_byte(struct vgpu_transport *end)
{
    cr_assert(end->ops->send(end, "x", 1) == VGPU_OK && end->ops->flush(end, true) == VGPU_OK);
}

/* Each wait would last for ever if its cause were lost. */
static void input_ends_a_watch_whenever_it_came(struct pair *pair)
{
    struct vgpu_transport *worker = pair->worker;
    char byte;
    size_t size;
    worker->ops->nudge(worker);
    worker->ops->await_watch(worker);

    worker->ops->watch(worker);
    send_byte(pair->client);
    send_byte(pair->client);
    worker->ops->await_watch(worker);
    worker->ops->unwatch(worker);
    cr_assert_eq(worker->ops->receive(worker, &byte, 1, &size), VGPU_OK);

    worker->ops->watch(worker);
    worker->ops->await_watch(worker);
    cr_assert_eq(worker->ops->receive(worker, &byte, 1, &size), VGPU_OK);
}
ON_EVERY_TRANSPORT(transport, input_ends_a_watch_whenever_it_came)

Test(transport, a_ring_position_past_the_limit_is_a_protocol_fault)
{
    static struct vgpu_ring ring;
    struct vgpu_ring_end reader = {.ring = &ring, .socket = -1}, writer = reader;
    static char bytes[VGPU_RING_BYTES];
    size_t size;
    ring.head = VGPU_RING_BYTES + 1;
    cr_assert_eq(vgpu_ring_read(&reader, bytes, 1, &size), VGPU_PROTOCOL);

    ring.closed = 0;
    cr_assert_eq(vgpu_ring_write(&writer, bytes, sizeof bytes), VGPU_OK);
    ring.tail = VGPU_RING_BYTES + 1;
    cr_assert_eq(vgpu_ring_write(&writer, bytes, 1), VGPU_PROTOCOL);
}
