/* The worker's side of host/daemon/session/share.h. Any thread may call these. */
#ifndef VGPU_WORKER_CORE_BROKER_H
#define VGPU_WORKER_CORE_BROKER_H

#include <pthread.h>

#include "host/common/link.h"
#include "proto/session.h"

enum vgpu_share_kind {
    VGPU_SHARED_MEMORY,
    VGPU_SHARED_EVENT,
    VGPU_SHARED_POINTER, /* into a pool */
    VGPU_SHARED_POOL,    /* this and the next are descriptors */
    VGPU_SHARED_PHYSICAL,
};

struct vgpu_share {
    enum vgpu_share_kind kind;
    vgpuToken token;
    unsigned char content[VGPU_SHARE_CONTENT_BYTES];
    int fd;        /* or -1 */
    uint64_t loan; /* see ledger.h. The token carries it */
};

struct vgpu_broker {
    pthread_mutex_t asking; /* held from a question to its answer */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool is_answered;
    struct vgpu_link_message answer;
};

void vgpu_broker_init(struct vgpu_broker *broker);

/* Both wait for the daemon. `offer` picks the token, and the daemon gets a copy of the descriptor.
 * `find` takes a kind and a token, and the caller closes the descriptor that it gives. */
bool vgpu_broker_offer(struct vgpu_broker *broker, struct vgpu_share *share);
bool vgpu_broker_find(struct vgpu_broker *broker, struct vgpu_share *share);

void vgpu_broker_withdraw(const struct vgpu_share *share);

/* For the link's reader. Takes over the message. */
VGPU_MUST_CHECK vgpu_status vgpu_broker_receive(struct vgpu_broker *broker,
                                                struct vgpu_link_message *message);

#endif
