/* The order of clients that wait for a session. */
#include "host/daemon/net/queue.h"

#include <criterion/criterion.h>

static const char *const NAMES[] = {"0", "1", "2"};

Test(queue, tenants_that_always_wait_are_served_by_weight)
{
    const unsigned weights[] = {1, 3, 6};
    unsigned served[3] = {0};
    struct vgpu_queue queue;
    vgpu_queue_init(&queue, 64);
    for (size_t i = 0; i < 12; i++)
        cr_assert(vgpu_queue_add(&queue, NAMES[i % 3], weights[i % 3]));
    for (int round = 0; round < 1000; round++) {
        int tenant = TAILQ_FIRST(&queue.waiters)->tenant[0] - '0';
        served[tenant]++;
        vgpu_queue_remove(&queue, TAILQ_FIRST(&queue.waiters), true);
        cr_assert(vgpu_queue_add(&queue, NAMES[tenant], weights[tenant]));
    }
    for (size_t i = 0; i < 3; i++)
        cr_assert_leq(abs((int)served[i] - 100 * (int)weights[i]), 2, "%zu had %u", i, served[i]);
    while (queue.count)
        vgpu_queue_remove(&queue, TAILQ_FIRST(&queue.waiters), false);
}

Test(queue, a_tenant_gets_half_of_the_room_that_is_left)
{
    struct vgpu_queue queue;
    vgpu_queue_init(&queue, 16);
    for (unsigned i = 0; i < 3; i++) {
        while (vgpu_queue_add(&queue, NAMES[i], 1))
            continue;
        cr_assert_eq(vgpu_queue_count(&queue, NAMES[i]), 8U >> i);
    }
    while (queue.count)
        vgpu_queue_remove(&queue, TAILQ_FIRST(&queue.waiters), false);
}
