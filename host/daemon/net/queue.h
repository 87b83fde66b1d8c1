/* Clients that wait for a session, in the order in which they may have one. A tenant's clients keep
 * their own order, and tenants take turns in proportion to their weights. This is only the order:
 * admission.h decides who can go. */
#ifndef VGPU_DAEMON_NET_QUEUE_H
#define VGPU_DAEMON_NET_QUEUE_H

#include <sys/queue.h>

#include "auth/certificate.h"
#include "host/daemon/session/client.h"
#include "proto/control.pb-c.h"

struct vgpu_waiter {
    TAILQ_ENTRY(vgpu_waiter) place;
    struct vgpu_client_connection *connection;
    Vgpu__Hello *hello;
    char tenant[VGPU_SUBJECT_BYTES]; /* by name, since it may be removed meanwhile */
    struct vgpu_client client;
    int64_t since;
    uint64_t turn;

    /* As it was last told. */
    uint32_t number;
    struct vgpu_error cause;
};

struct vgpu_queue {
    TAILQ_HEAD(, vgpu_waiter) waiters;
    unsigned count, limit;
    uint64_t turn; /* of the latest to get a session */
};

void vgpu_queue_init(struct vgpu_queue *queue, unsigned limit);

/* Null if the tenant has half of the room that the others have left, or memory ran out. The caller
 * fills in the rest, and frees what it puts there before `remove`. */
struct vgpu_waiter *vgpu_queue_add(struct vgpu_queue *queue, const char *tenant, unsigned weight);
void vgpu_queue_remove(struct vgpu_queue *queue, struct vgpu_waiter *waiter, bool was_served);

unsigned vgpu_queue_count(const struct vgpu_queue *queue, const char *tenant);

#endif
