#include "host/worker/core/failure.h"

#include "tests/unit/worker/fixture.h"

#define FIRST CUDA_ERROR_INVALID_VALUE
#define SECOND CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES

static struct vgpu_failures failures = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool add(CUresult error, uint32_t lane, uint64_t context)
{
    return vgpu_failures_add(&failures,
                             (struct vgpu_failure){error, "a call", lane, .context = context});
}

static CUresult take(uint32_t lane, uint64_t context)
{
    return vgpu_failures_take(&failures, lane, context, CUDA_SUCCESS).error;
}

TestSuite(deferred_errors, .timeout = TIMEOUT);

Test(deferred_errors, go_once_to_a_lane_that_asks_first_for_its_own)
{
    add(FIRST, 1, 10);
    cr_assert_eq(take(1, 20), CUDA_SUCCESS);
    cr_assert_eq(take(1, 10), FIRST);
    cr_assert_eq(failures.count, 0);
}

Test(deferred_errors, go_to_the_next_lane_that_asks_and_also_to_their_own)
{
    add(FIRST, 1, 10);
    cr_assert_eq(take(2, 10), FIRST);
    cr_assert_eq(take(2, 10), CUDA_SUCCESS);
    cr_assert_eq(take(3, 10), CUDA_SUCCESS);
    cr_assert_eq(take(1, 10), FIRST);
    cr_assert_eq(failures.count, 0);
}

Test(deferred_errors, come_oldest_first_and_count_a_lanes_later_ones)
{
    add(FIRST, 1, 10);
    add(SECOND, 2, 0);
    add(SECOND, 1, 10);
    struct vgpu_failure failure = vgpu_failures_take(&failures, 1, 10, CUDA_SUCCESS);
    cr_assert(failure.error == FIRST && failure.later == 1);
    cr_assert_eq(take(1, 99), SECOND, "one with no context belongs to all");
}

Test(deferred_errors, wait_while_a_call_has_another_error_of_its_own)
{
    add(FIRST, 1, 10);
    cr_assert_eq(vgpu_failures_take(&failures, 1, 10, SECOND).error, CUDA_SUCCESS);
    cr_assert_eq(vgpu_failures_take(&failures, 2, 10, CUDA_ERROR_NOT_READY).error, FIRST);
    cr_assert_eq(vgpu_failures_take(&failures, 1, 10, FIRST).error, FIRST);
}

Test(deferred_errors, outlive_their_lane_but_not_their_context)
{
    add(FIRST, 1, 10);
    add(SECOND, 1, 20);
    vgpu_failures_close_lane(&failures, 1);
    vgpu_failures_close_context(&failures, 20);
    cr_assert_eq(take(2, 20), CUDA_SUCCESS);
    cr_assert_eq(take(2, 10), FIRST);
    cr_assert_eq(failures.count, 0);
}

Test(deferred_errors, are_bounded)
{
    for (uint64_t context = 1; context <= VGPU_FAILURE_MAX; context++)
        cr_assert(add(FIRST, 1, context));
    cr_assert_not(add(FIRST, 2, 1));
    cr_assert(add(SECOND, 1, VGPU_FAILURE_MAX), "a repeat needs no room");
    cr_assert_eq(take(1, 1), FIRST);
    cr_assert(add(FIRST, 2, 1));
}

/* A call that gets no error proves that no failure in its context is unreported, or its lane's. */
Test(deferred_errors, are_never_lost_or_invented)
{
    enum {
        LANES = 3,
        CONTEXTS = 2
    };
    bool unseen_by_all[CONTEXTS][LANES] = {{false}}, unseen_by_own[CONTEXTS][LANES] = {{false}};
    unsigned seed = 1;
    for (int step = 0; step < 5000; step++) {
        unsigned lane = (unsigned)rand_r(&seed) % LANES,
                 context = (unsigned)rand_r(&seed) % CONTEXTS;
        bool *by_all = unseen_by_all[context], *by_own = unseen_by_own[context];
        if (rand_r(&seed) % 3 == 0) {
            by_all[lane] = by_own[lane] = add(FIRST, lane, context + 1);
            continue;
        }
        struct vgpu_failure got = vgpu_failures_take(&failures, lane, context + 1, CUDA_SUCCESS);
        if (!got.error) {
            cr_assert_not(by_own[lane] || by_all[0] || by_all[1] || by_all[2], "step %d", step);
            continue;
        }
        cr_assert(by_all[got.lane] || (got.lane == lane && by_own[lane]), "step %d", step);
        by_all[got.lane] = false;
        by_own[lane] &= got.lane != lane;
    }
}
