#include "host/daemon/net/queue.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/clock.h"

enum {
    STRIDE = 1 << 20 /* between the turns of a tenant of weight 1 */
};

void vgpu_queue_init(struct vgpu_queue *queue, unsigned limit)
{
    *queue = (struct vgpu_queue){.limit = limit};
    TAILQ_INIT(&queue->waiters);
}

unsigned vgpu_queue_count(const struct vgpu_queue *queue, const char *tenant)
{
    unsigned count = 0;
    const struct vgpu_waiter *waiter;
    TAILQ_FOREACH (waiter, &queue->waiters, place)
        count += strcmp(waiter->tenant, tenant) == 0;
    return count;
}

struct vgpu_waiter *vgpu_queue_add(struct vgpu_queue *queue, const char *tenant, unsigned weight)
{
    if (vgpu_queue_count(queue, tenant) >= queue->limit - queue->count)
        return NULL;
    struct vgpu_waiter *waiter = calloc(1, sizeof *waiter), *other;
    if (!waiter)
        return NULL;
    snprintf(waiter->tenant, sizeof waiter->tenant, "%s", tenant);
    waiter->since = vgpu_now();
    waiter->turn = queue->turn;
    TAILQ_FOREACH (other, &queue->waiters, place) {
        if (strcmp(other->tenant, tenant) == 0)
            waiter->turn = VGPU_MAX(waiter->turn, other->turn);
    }
    waiter->turn += STRIDE / weight;
    other = TAILQ_FIRST(&queue->waiters);
    while (other && other->turn <= waiter->turn)
        other = TAILQ_NEXT(other, place);
    if (other)
        TAILQ_INSERT_BEFORE(other, waiter, place);
    else
        TAILQ_INSERT_TAIL(&queue->waiters, waiter, place);
    queue->count++;
    return waiter;
}

void vgpu_queue_remove(struct vgpu_queue *queue, struct vgpu_waiter *waiter, bool was_served)
{
    if (was_served)
        queue->turn = VGPU_MAX(queue->turn, waiter->turn);
    TAILQ_REMOVE(&queue->waiters, waiter, place);
    queue->count--;
    free(waiter);
}
