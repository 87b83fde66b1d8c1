#include "codec/transport/stripe.h"

#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/thread.h"
#include "codec/transport/byte_queue.h"
#include "codec/transport/resumable.h"

enum {
    /* What a thread takes at a time: small enough to stay in its core's cache. */
    STEP_BYTES = 128 << 10
};

struct vgpu_stripe {
    struct vgpu_transport *transport;
    sem_t ended; /* each thread posts it last; a lost session's are never waited for */
    unsigned thread_count;
    struct vgpu_byte_queue outgoing, incoming;
};

static void fail(struct vgpu_stripe *stripe, vgpu_status why)
{
    vgpu_byte_queue_fail(&stripe->outgoing, why);
    vgpu_byte_queue_fail(&stripe->incoming, why);
    stripe->transport->ops->shutdown(stripe->transport);
}

static vgpu_status seal_some(struct vgpu_stripe *stripe)
{
    struct vgpu_transport *transport = stripe->transport;
    struct vgpu_byte_run run;
    VGPU_TRY(vgpu_byte_queue_peek(&stripe->outgoing, 1, STEP_BYTES, &run));
    VGPU_TRY(transport->ops->send(transport, run.bytes, run.size));
    vgpu_byte_queue_drop(&stripe->outgoing, run.size);
    return vgpu_stripe_backlog(stripe) ? VGPU_OK : transport->ops->flush(transport, true);
}

static vgpu_status open_some(struct vgpu_stripe *stripe)
{
    struct vgpu_transport *transport = stripe->transport;
    struct vgpu_byte_run run;
    size_t size;
    VGPU_TRY(vgpu_byte_queue_reserve(&stripe->incoming, STEP_BYTES, &run));
    VGPU_TRY(transport->ops->receive(transport, run.bytes, run.size, &size));
    vgpu_byte_queue_add(&stripe->incoming, size);
    return VGPU_OK;
}

static void *repeat(struct vgpu_stripe *stripe, vgpu_status (*step)(struct vgpu_stripe *))
{
    vgpu_status status = VGPU_OK;
    while (status == VGPU_OK)
        status = step(stripe);
    fail(stripe, status);
    sem_post(&stripe->ended);
    return NULL;
}

static void *run_sender(void *stripe)
{
    return repeat(stripe, seal_some);
}

static void *run_receiver(void *stripe)
{
    return repeat(stripe, open_some);
}

static vgpu_status start_thread(struct vgpu_stripe *stripe, const char *name, void *(*run)(void *))
{
    VGPU_TRY(vgpu_thread_start(name, run, stripe));
    stripe->thread_count++;
    return VGPU_OK;
}

static vgpu_status start(struct vgpu_stripe *stripe)
{
    VGPU_TRY(vgpu_resumable_enable(stripe->transport->stream));
    vgpu_resumable_never_poll(stripe->transport->stream);
    VGPU_TRY(start_thread(stripe, "vgpu-seal", run_sender));
    return start_thread(stripe, "vgpu-unseal", run_receiver);
}

vgpu_status vgpu_stripe_create(enum vgpu_side side, int fd, SSL *proof, struct vgpu_stripe **out)
{
    struct vgpu_transport *transport;
    VGPU_TRY(vgpu_transport_tls.create(side, fd, proof, 0, &transport));
    struct vgpu_stripe *stripe = malloc(sizeof *stripe);
    if (!stripe) {
        transport->ops->destroy(transport);
        return VGPU_NO_MEMORY;
    }
    stripe->transport = transport;
    stripe->thread_count = 0;
    sem_init(&stripe->ended, 0, 0);
    vgpu_byte_queue_init(&stripe->outgoing);
    vgpu_byte_queue_init(&stripe->incoming);
    vgpu_status status = start(stripe);
    if (status == VGPU_OK)
        *out = stripe;
    else
        vgpu_stripe_destroy(stripe);
    return status;
}

void vgpu_stripe_destroy(struct vgpu_stripe *stripe)
{
    if (!stripe)
        return;
    vgpu_stripe_shutdown(stripe);
    while (stripe->thread_count)
        stripe->thread_count -= sem_wait(&stripe->ended) == 0;
    sem_destroy(&stripe->ended);
    stripe->transport->ops->destroy(stripe->transport);
    vgpu_byte_queue_fini(&stripe->outgoing);
    vgpu_byte_queue_fini(&stripe->incoming);
    free(stripe);
}

vgpu_status vgpu_stripe_send(struct vgpu_stripe *stripe, const void *bytes, size_t size)
{
    struct vgpu_byte_run run;
    for (size_t done = 0; done < size; done += run.size) {
        VGPU_TRY(vgpu_byte_queue_reserve(&stripe->outgoing, size - done, &run));
        memcpy(run.bytes, (const char *)bytes + done, run.size);
        vgpu_byte_queue_add(&stripe->outgoing, run.size);
    }
    return VGPU_OK;
}

vgpu_status vgpu_stripe_receive(struct vgpu_stripe *stripe, void *bytes, size_t size)
{
    struct vgpu_byte_run run;
    for (size_t done = 0; done < size; done += run.size) {
        VGPU_TRY(vgpu_byte_queue_peek(&stripe->incoming, size - done, size - done, &run));
        if (bytes)
            memcpy((char *)bytes + done, run.bytes, run.size);
        vgpu_byte_queue_drop(&stripe->incoming, run.size);
    }
    return VGPU_OK;
}

size_t vgpu_stripe_backlog(const struct vgpu_stripe *stripe)
{
    return vgpu_byte_queue_size(&stripe->outgoing);
}

struct vgpu_resumable *vgpu_stripe_stream(const struct vgpu_stripe *stripe)
{
    return stripe->transport->stream;
}

void vgpu_stripe_shutdown(struct vgpu_stripe *stripe)
{
    fail(stripe, VGPU_CLOSED);
}
