/* The policy, against a simulated device and clock. */
#include "host/daemon/tenant/schedule.h"

#include <criterion/criterion.h>

#include "tests/support/random.h"

#define STEP (100 * VGPU_MICROSECOND)
#define MS VGPU_MILLISECOND

/* It launches `kernel` whenever it may, and after each waits for `pause`. */
struct tenant {
    unsigned weight, cap;
    int64_t kernel, pause;
    int64_t starts; /* it is idle until then */
    struct vgpu_claim claim;
    int64_t left, resumes, used;
    bool is_timed;
};

struct world {
    struct vgpu_schedule schedule;
    struct tenant *tenants;
    size_t count;
    int64_t now, overlap;
};

static struct world begin(struct tenant *tenants, size_t count)
{
    return (struct world){.tenants = tenants, .count = count, .now = 1000 * VGPU_SECOND};
}

static void join(struct world *world)
{
    for (struct tenant *tenant = world->tenants; tenant < world->tenants + world->count; tenant++) {
        tenant->claim.weight = tenant->weight;
        tenant->claim.cap = tenant->cap;
        tenant->resumes = world->now + tenant->starts;
        vgpu_schedule_join(&world->schedule, &tenant->claim);
    }
}

static void act(struct tenant *tenant, int64_t now)
{
    bool wants = !tenant->left && now >= tenant->resumes;
    if (wants && tenant->claim.gate != VGPU_GATE_CLOSED) {
        tenant->left = tenant->kernel;
        tenant->is_timed = tenant->claim.gate == VGPU_GATE_OPEN;
        wants = false;
    }
    tenant->claim.demand =
        (tenant->left && tenant->is_timed ? VGPU_DEMAND_BUSY : 0) | (wants ? VGPU_DEMAND_WANTS : 0);
}

static void run(struct world *world, int64_t time)
{
    struct tenant *tenants = world->tenants, *end = tenants + world->count;
    for (struct tenant *tenant = tenants; tenant < end; tenant++)
        tenant->used = 0;
    for (int64_t stop = world->now + time; world->now < stop; world->now += STEP) {
        int64_t running = 0;
        for (struct tenant *tenant = tenants; tenant < end; tenant++)
            act(tenant, world->now);
        while (vgpu_schedule_step(&world->schedule, world->now) == VGPU_STEP_AT_ONCE)
            continue;
        for (struct tenant *tenant = tenants; tenant < end; tenant++) {
            act(tenant, world->now);
            running += tenant->left > 0;
        }
        world->overlap += running > 1 ? STEP : 0;
        for (struct tenant *tenant = tenants; running && tenant < end; tenant++) {
            if (!tenant->left)
                continue;
            tenant->claim.busy_nanoseconds += tenant->is_timed ? STEP : 0;
            tenant->used += STEP / running;
            tenant->left = tenant->left > STEP / running ? tenant->left - STEP / running : 0;
            tenant->resumes = world->now + STEP + tenant->pause;
        }
    }
}

#define ASSERT_SHARE(tenant, time, share)                                                          \
    cr_assert_float_eq((double)(tenant).used / (double)(time), share, 0.03,                        \
                       "it had %.3f, not %.3f", (double)(tenant).used / (double)(time),            \
                       (double)(share))

#define TIME (10 * VGPU_SECOND)

Test(schedule, exports_follow_weights_whatever_the_kernels_length)
{
    uint64_t seed = 5;
    for (int trial = 0; trial < 8; trial++) {
        struct tenant tenants[4];
        size_t count = 2 + random_below(&seed, 3);
        double weights = 0;
        for (size_t i = 0; i < count; i++) {
            tenants[i] = (struct tenant){.weight = 1 + (unsigned)random_below(&seed, 8),
                                         .cap = 100,
                                         .kernel = (1 + (int64_t)random_below(&seed, 80)) * MS};
            weights += tenants[i].weight;
        }
        struct world world = begin(tenants, count);
        join(&world);
        run(&world, TIME);
        for (size_t i = 0; i < count; i++)
            ASSERT_SHARE(tenants[i], TIME, tenants[i].weight / weights);
        cr_assert_eq(world.overlap, 0);
    }
}

Test(schedule, a_cap_holds_and_its_rest_goes_to_others)
{
    for (int64_t kernel = MS; kernel <= 100 * MS; kernel *= 10) {
        struct tenant tenants[] = {{.weight = 9, .cap = 25, .kernel = kernel},
                                   {.weight = 1, .cap = 100, .kernel = MS, .starts = TIME}};
        struct world world = begin(tenants, 2);
        join(&world);
        run(&world, TIME);
        ASSERT_SHARE(tenants[0], TIME, 0.25);
        run(&world, TIME);
        ASSERT_SHARE(tenants[0], TIME, 0.25);
        ASSERT_SHARE(tenants[1], TIME, 0.75);
    }
}

Test(schedule, a_debt_outlasts_the_session)
{
    struct tenant tenant = {.weight = 1, .cap = 10, .kernel = VGPU_SECOND};
    struct world world = begin(&tenant, 1);
    join(&world);
    run(&world, 2 * VGPU_SECOND);
    vgpu_schedule_leave(&world.schedule, &tenant.claim);
    join(&world);
    run(&world, 7 * VGPU_SECOND);
    cr_assert_eq(tenant.used, 0);
    run(&world, 2 * VGPU_SECOND);
    cr_assert_gt(tenant.used, 0);
}

Test(schedule, an_idle_share_goes_to_others_and_is_not_owed_later)
{
    struct tenant tenants[] = {{.weight = 1, .cap = 100, .kernel = MS},
                               {.weight = 9, .cap = 100, .kernel = MS, .pause = 100 * MS},
                               {.weight = 1, .cap = 100, .kernel = MS, .starts = TIME}};
    struct world world = begin(tenants, 3);
    join(&world);
    run(&world, TIME);
    ASSERT_SHARE(tenants[0], TIME, 0.98);
    run(&world, 2 * VGPU_SECOND);
    ASSERT_SHARE(tenants[0], 2 * VGPU_SECOND, 0.49);
}

Test(schedule, a_tenant_that_waits_for_each_kernel_keeps_its_share)
{
    struct tenant tenants[] = {{.weight = 3, .cap = 100, .kernel = 2 * MS, .pause = STEP},
                               {.weight = 1, .cap = 100, .kernel = 10 * MS}};
    struct world world = begin(tenants, 2);
    join(&world);
    run(&world, TIME);
    ASSERT_SHARE(tenants[1], TIME, 0.25);
}

Test(schedule, work_that_never_drains_is_passed_over)
{
    struct tenant tenants[] = {{.weight = 1, .cap = 99, .kernel = 1000 * VGPU_SECOND},
                               {.weight = 1, .cap = 100, .kernel = MS, .starts = 10 * MS}};
    struct world world = begin(tenants, 2);
    join(&world);
    run(&world, TIME);
    ASSERT_SHARE(tenants[1], TIME, 0.49);
}

Test(schedule, a_tenant_is_free_again_once_its_rival_is_quiet)
{
    struct tenant tenants[] = {
        {.weight = 1, .cap = 100, .kernel = MS},
        {.weight = 1, .cap = 100, .kernel = MS, .pause = TIME, .starts = VGPU_SECOND}};
    struct world world = begin(tenants, 2);
    join(&world);
    run(&world, VGPU_SECOND);
    cr_assert(tenants[0].claim.gate == VGPU_GATE_FREE && !tenants[0].claim.charged_nanoseconds);
    run(&world, VGPU_SECOND / 2);
    cr_assert_eq(tenants[0].claim.gate, VGPU_GATE_OPEN);
    run(&world, VGPU_SECOND);
    cr_assert_eq(tenants[0].claim.gate, VGPU_GATE_FREE);
    cr_assert_eq(vgpu_schedule_step(&world.schedule, world.now), VGPU_STEP_RARELY);
}
