/* The policy for tenants that need several devices at once, against simulated devices. */
#include "host/daemon/tenant/gang.h"

#include <criterion/criterion.h>

#include "tests/support/random.h"

#define STEP (500 * VGPU_MICROSECOND)
#define TIME (6 * VGPU_SECOND)

enum {
    DEVICES = 4
};

/* It always wants to run one kernel on each of its devices, and each spins until all have begun. */
struct tenant {
    unsigned devices, weight, cap;
    int64_t kernel;
    struct vgpu_gang gang;
    unsigned begun, timed;
    int64_t left, used;
};

static void declare(struct tenant *tenant)
{
    unsigned in_gang = __builtin_popcount(tenant->devices) > 1 ? VGPU_DEMAND_IN_GANG : 0;
    for (unsigned i = 0; i < DEVICES; i++) {
        struct vgpu_claim *claim = &tenant->gang.claims[i];
        claim->weight = tenant->weight;
        claim->cap = tenant->cap;
        claim->demand = 0;
        if (tenant->timed >> i & 1)
            claim->demand = VGPU_DEMAND_BUSY | in_gang;
        else if ((tenant->devices & ~tenant->begun) >> i & 1 &&
                 vgpu_gang_gate(&tenant->gang, i) != VGPU_GATE_FREE)
            claim->demand = VGPU_DEMAND_WANTS | in_gang;
    }
}

static void work(struct tenant *tenant)
{
    unsigned open = 0, closed = 0;
    for (unsigned i = 0; i < DEVICES; i++) {
        enum vgpu_gate gate = vgpu_gang_gate(&tenant->gang, i);
        open |= (unsigned)(gate == VGPU_GATE_OPEN) << i;
        closed |= (unsigned)(gate == VGPU_GATE_CLOSED) << i;
    }
    cr_assert(!(open & tenant->devices) || !(closed & tenant->devices),
              "it has only some of its devices");
    tenant->timed |= open & tenant->devices & ~tenant->begun;
    tenant->begun |= tenant->devices & ~closed;
    for (unsigned i = 0; i < DEVICES; i++)
        tenant->gang.claims[i].busy_nanoseconds += tenant->timed >> i & 1 ? STEP : 0;
    if (tenant->begun != tenant->devices)
        return;
    tenant->used += STEP;
    tenant->left -= STEP;
    if (tenant->left <= 0) {
        tenant->left = tenant->kernel;
        tenant->begun = tenant->timed = 0;
    }
}

static void run(struct tenant *tenants, size_t count)
{
    struct vgpu_gangs gangs = {.device_count = DEVICES};
    struct tenant *end = tenants + count, *tenant;
    for (tenant = tenants; tenant < end; tenant++)
        vgpu_gangs_join(&gangs, &tenant->gang);
    for (int64_t start = 1000 * VGPU_SECOND, now = start; now < start + TIME; now += STEP) {
        for (int steps = 0;; steps++) {
            cr_assert_lt(steps, 20, "the daemon would never return to its loop");
            for (tenant = tenants; tenant < end; tenant++)
                declare(tenant);
            if (vgpu_gangs_step(&gangs, now) != VGPU_STEP_AT_ONCE)
                break;
        }
        unsigned taken = 0;
        for (tenant = tenants; tenant < end; tenant++) {
            work(tenant);
            cr_assert_eq(taken & tenant->timed, 0, "two tenants have work on one device");
            taken |= tenant->timed;
        }
    }
}

static double share_of(const struct tenant *tenant)
{
    return (double)tenant->used / (double)TIME;
}

Test(gang, shares_follow_weights_and_caps)
{
    static struct tenant weighed[] = {{0x3, 3, 100, .kernel = 4 * STEP},
                                      {0x3, 1, 100, .kernel = 20 * STEP},
                                      {0xc, 1, 30, .kernel = 4 * STEP},
                                      {0x4, 1, 100, .kernel = 4 * STEP}};
    run(weighed, VGPU_COUNT(weighed));
    const double expected[] = {0.75, 0.25, 0.3, 0.7};
    for (size_t i = 0; i < VGPU_COUNT(weighed); i++)
        cr_assert_float_eq(share_of(&weighed[i]), expected[i], 0.04, "%zu had %.3f", i,
                           share_of(&weighed[i]));
}

/* Each could wait for every other in turn, so half of that share allows for idle devices. */
Test(gang, no_mix_deadlocks_or_starves_a_tenant)
{
    static struct tenant tenants[5];
    uint64_t seed = 3;
    for (int trial = 0; trial < 12; trial++) {
        size_t count = 2 + random_below(&seed, VGPU_COUNT(tenants) - 1);
        double weights = 0;
        for (size_t i = 0; i < count; i++) {
            tenants[i] = (struct tenant){1 + (unsigned)random_below(&seed, (1 << DEVICES) - 1),
                                         1 + (unsigned)random_below(&seed, 3),
                                         random_below(&seed, 3) ? 100 : 50,
                                         .kernel = (1 + (int64_t)random_below(&seed, 40)) * STEP};
            weights += tenants[i].weight;
        }
        run(tenants, count);
        for (size_t i = 0; i < count; i++)
            cr_assert_gt(share_of(&tenants[i]), 0.5 * tenants[i].weight / weights,
                         "in trial %d, tenant %zu had %.3f", trial, i, share_of(&tenants[i]));
    }
}
