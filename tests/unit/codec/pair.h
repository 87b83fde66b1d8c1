/* Both ends of a transport in one process, and tests that run over every transport. */
#ifndef VGPU_TESTS_UNIT_CODEC_PAIR_H
#define VGPU_TESTS_UNIT_CODEC_PAIR_H

#include <criterion/criterion.h>
#include <pthread.h>

#include "codec/transport/transport.h"

struct pair {
    struct vgpu_transport *client, *worker;
    SSL *proofs[2]; /* which they were made from; only tls keeps its own */
};

void pair_init(struct pair *pair, const struct vgpu_transport_ops *ops);

/* Skips the test where the plug-in was not built. `back_end` is a value of UCX_TLS. */
void use_ucx(const char *back_end);

/* Either may be null by then. */
void pair_fini(struct pair *pair);

pthread_t spawn(void *(*run)(void *), void *argument);
void *join(pthread_t thread);

#define ON_TRANSPORT(suite, name, transport)                                                       \
    Test(suite, name##_##transport, .timeout = 120)                                                \
    {                                                                                              \
        struct pair pair;                                                                          \
        pair_init(&pair, &vgpu_transport_##transport);                                             \
        name(&pair);                                                                               \
        pair_fini(&pair);                                                                          \
    }

#define ON_UCX(suite, name, back_end)                                                              \
    Test(suite, name##_ucx_##back_end, .timeout = 120)                                             \
    {                                                                                              \
        struct pair pair;                                                                          \
        use_ucx(#back_end);                                                                        \
        pair_init(&pair, &vgpu_transport_ucx);                                                     \
        name(&pair);                                                                               \
        pair_fini(&pair);                                                                          \
    }

#define ON_EVERY_TRANSPORT(suite, name)                                                            \
    ON_TRANSPORT(suite, name, shm)                                                                 \
    ON_TRANSPORT(suite, name, tls) ON_UCX(suite, name, sysv) ON_UCX(suite, name, tcp)

#endif
