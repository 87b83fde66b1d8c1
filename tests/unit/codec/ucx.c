/* What the ucx transport promises beyond the contract. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/transport/ucx_loader.h"
#include "tests/unit/codec/pair.h"

static unsigned char source[256 << 10], target[sizeof source];

static void *send_source(void *argument)
{
    struct vgpu_transport *end = argument;
    return (void *)end->ops->send(end, source, sizeof source);
}

/* The bytes change after the send has been announced, so a copy on the way would be stale. */
static void bulk_goes_from_buffer_to_buffer(struct pair *pair)
{
    struct vgpu_transport *worker = pair->worker;
    worker->ops->watch(worker);
    pthread_t sender = spawn(send_source, pair->client);
    worker->ops->await_watch(worker);
    pair->client->ops->watch(pair->client); /* its lock tells ThreadSanitizer the order */
    memset(source, 7, sizeof source);
    pair->client->ops->watch(pair->client);
    size_t size;
    cr_assert_eq(worker->ops->receive(worker, target, sizeof target, &size), VGPU_OK);
    cr_assert(size == sizeof target && memcmp(source, target, size) == 0);
    cr_assert_null(join(sender));
}
ON_UCX(ucx, bulk_goes_from_buffer_to_buffer, sysv)
ON_UCX(ucx, bulk_goes_from_buffer_to_buffer, tcp)

enum {
    LOANS = 4,
    LOAN_BYTES = sizeof source / LOANS,
};

/* With a byte after each, which must keep its place. */
static void lend_and_fetch_all(struct pair *pair)
{
    struct vgpu_transport *client = pair->client, *worker = pair->worker;
    for (size_t i = 0; i < sizeof source; i++)
        source[i] = (unsigned char)(i % 251);
    for (size_t i = 0; i < LOANS; i++) {
        cr_assert_eq(client->ops->lend(client, source + i * LOAN_BYTES, LOAN_BYTES), VGPU_OK);
        cr_assert_eq(client->ops->send(client, &source[i], 1), VGPU_OK);
    }
    cr_assert_eq(client->ops->flush(client, true), VGPU_OK);
    for (size_t i = 0, size; i < LOANS; i++) {
        bool is_arriving = false;
        unsigned char mark[2];
        cr_assert_eq(
            worker->ops->fetch(worker, target + i * LOAN_BYTES, LOAN_BYTES, &size, &is_arriving),
            VGPU_OK);
        cr_assert(is_arriving && size == LOAN_BYTES);
        cr_assert_eq(worker->ops->receive(worker, mark, sizeof mark, &size), VGPU_OK);
        cr_assert(size == 1 && mark[0] == source[i]);
    }
}

/* One thread plays both sides, so it would hang if either waited for the other. */
static void several_rendezvous_are_under_way_at_once(struct pair *pair)
{
    lend_and_fetch_all(pair);
    cr_assert_eq(pair->worker->ops->collect(pair->worker, 0), VGPU_OK);
    cr_assert_eq(memcmp(source, target, sizeof source), 0);
    cr_assert_eq(pair->client->ops->reclaim(pair->client, 0), VGPU_OK);
}
ON_UCX(ucx, several_rendezvous_are_under_way_at_once, sysv)
ON_UCX(ucx, several_rendezvous_are_under_way_at_once, tcp)

static void a_loan_that_is_never_taken_ends_with_the_peer(struct pair *pair)
{
    struct vgpu_transport *client = pair->client;
    for (int i = 0; i < LOANS; i++)
        cr_assert_eq(client->ops->lend(client, source, sizeof source), VGPU_OK);
    pair->worker->ops->shutdown(pair->worker);
    cr_assert_eq(client->ops->reclaim(client, LOANS - 1), VGPU_CLOSED);
    cr_assert_eq(client->ops->reclaim(client, 0), VGPU_OK, "a failure must end them all");
}
ON_UCX(ucx, a_loan_that_is_never_taken_ends_with_the_peer, sysv)
ON_UCX(ucx, a_loan_that_is_never_taken_ends_with_the_peer, tcp)

static void *send_single_bytes(void *argument)
{
    struct vgpu_transport *end = argument;
    vgpu_status status = VGPU_OK;
    for (int i = 0; i < 5000 && status == VGPU_OK; i++)
        status = end->ops->send(end, "x", 1) ? VGPU_CLOSED : end->ops->flush(end, true);
    return (void *)status;
}

/* Far more messages than UCX itself has room for. */
static void a_sender_does_not_wait_for_a_reader_within_the_window(struct pair *pair)
{
    cr_assert_null(send_single_bytes(pair->worker));
    for (size_t done = 0, size; done < 5000; done += size)
        cr_assert_eq(pair->client->ops->receive(pair->client, target, 5000, &size), VGPU_OK);
}
ON_UCX(ucx, a_sender_does_not_wait_for_a_reader_within_the_window, sysv)

struct side {
    const struct vgpu_ucx_plugin *plugin;
    struct vgpu_ucx_opening opening;
    char address[4096];
    const struct side *other;
};

static void ignore(const char *text)
{
    (void)text;
}

static void *connect_side(void *argument)
{
    struct side *side = argument;
    return (void *)side->plugin->connect(side->opening.transport, side->other->address,
                                         vgpu_now() + 60 * VGPU_SECOND, NULL);
}

static void open_side(struct side *side, const struct side *other, struct vgpu_ucx_tag ours,
                      int liveness_socket)
{
    *side = (struct side){.opening = {.our_tag = ours,
                                      .their_tag = {{1, 2}},
                                      .may_share_memory = true,
                                      .log = ignore,
                                      .address = side->address,
                                      .address_size = sizeof side->address},
                          .other = other};
    cr_assert_eq(vgpu_ucx_enter(NULL, &side->opening, &side->plugin, NULL), VGPU_OK);
    side->opening.transport->liveness_socket = liveness_socket;
}

Test(ucx, a_peer_with_the_wrong_tag_is_never_heard, .timeout = 120)
{
    use_ucx("sysv");
    static struct side honest, impostor;
    int fds[2];
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    open_side(&honest, &impostor, (struct vgpu_ucx_tag){{1, 2}}, fds[0]);
    open_side(&impostor, &honest, (struct vgpu_ucx_tag){{1, 3}}, fds[1]);
    pthread_t thread = spawn(connect_side, &honest);
    cr_assert_null(connect_side(&impostor));
    struct pair pair = {.client = impostor.opening.transport, .worker = honest.opening.transport};
    cr_assert_null(send_single_bytes(pair.client));
    pair.client->ops->shutdown(pair.client);
    cr_assert_eq((vgpu_status)(uintptr_t)join(thread), VGPU_CLOSED);
    pair_fini(&pair);
}
