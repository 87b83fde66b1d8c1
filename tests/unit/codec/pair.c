#include "tests/unit/codec/pair.h"

#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "auth/session_key.h"
#include "codec/base/clock.h"

struct end {
    const struct vgpu_transport_ops *ops;
    enum vgpu_side side;
    int fd;
    struct vgpu_transport **out;
    SSL **proof;
};

static void *open_end(void *argument)
{
    static const struct vgpu_session_key KEY = {{1, 2, 3}};
    struct end *end = argument;
    int64_t deadline = vgpu_now() + 60 * VGPU_SECOND;
    SSL *proof;
    vgpu_status status = end->side == VGPU_SIDE_WORKER
                             ? vgpu_session_key_accept(&KEY, end->fd, deadline, &proof)
                             : vgpu_session_key_connect(&KEY, end->fd, deadline, &proof);
    if (status == VGPU_OK)
        status = end->ops->create(end->side, end->fd, *end->proof = proof, deadline, end->out);
    return (void *)status;
}

void pair_init(struct pair *pair, const struct vgpu_transport_ops *ops)
{
    int fds[2];
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    struct end worker = {ops, VGPU_SIDE_WORKER, fds[0], &pair->worker, &pair->proofs[0]};
    pthread_t thread = spawn(open_end, &worker);
    cr_assert_null(
        open_end(&(struct end){ops, VGPU_SIDE_CLIENT, fds[1], &pair->client, &pair->proofs[1]}));
    cr_assert_null(join(thread));
}

void use_ucx(const char *back_end)
{
    if (access(VGPU_BUILD_DIR "/lib/vgpu/libvgpu-ucx.so", F_OK) != 0) {
        fprintf(stderr, "SKIPPED %s::%s: this build has no ucx plug-in\n",
                criterion_current_test->category, criterion_current_test->name);
        cr_skip_test();
    }
    setenv("UCX_TLS", back_end, 1);
    setenv("UCX_NET_DEVICES", "lo", 1);
}

void pair_fini(struct pair *pair)
{
    if (pair->client)
        pair->client->ops->destroy(pair->client);
    if (pair->worker)
        pair->worker->ops->destroy(pair->worker);
}

pthread_t spawn(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, run, argument), 0);
    return thread;
}

void *join(pthread_t thread)
{
    void *result;
    cr_assert_eq(pthread_join(thread, &result), 0);
    return result;
}
