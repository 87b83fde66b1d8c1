#include "host/worker/quota/ledger.h"

#include "tests/unit/worker/fixture.h"

enum {
    LIMIT = 1000
};

static struct vgpu_session *session;

static void set_limit(uint64_t bytes)
{
    session->tenancy.account->limits[vgpu_ledger_resource(session, 0)] = bytes;
}

static void set_up(void)
{
    session = open_session()->session;
    set_limit(LIMIT);
}

static struct vgpu_charge *charge_for(CUdevice device, uint64_t bytes)
{
    struct vgpu_charge *charge = vgpu_charge_create(device);
    cr_assert(vgpu_charge_try(session, charge, bytes));
    return charge;
}

static uint64_t held(void)
{
    return vgpu_ledger_held(session, 0);
}

TestSuite(ledger, .init = set_up, .timeout = TIMEOUT);

Test(ledger, charges_up_to_the_limit_and_no_further)
{
    struct vgpu_charge *charge = charge_for(0, LIMIT);
    cr_assert_not(vgpu_charge_try(session, charge, LIMIT + 1));
    cr_assert_not(vgpu_charge_try(session, charge, UINT64_MAX));
    cr_assert(vgpu_charge_try(session, charge, 1));
    cr_assert_eq(held(), LIMIT);
    cr_assert_not(vgpu_ledger_is_over_limit(session, 0));
    set_limit(LIMIT - 1);
    cr_assert(vgpu_ledger_is_over_limit(session, 0));
    vgpu_charge_drop(session, charge);
    cr_assert_eq(held(), 0);
}

Test(ledger, charges_each_memory_under_the_hosts_number_for_it)
{
    struct vgpu_charge *charges[] = {charge_for(0, 1), charge_for(1, 2),
                                     charge_for(VGPU_ON_HOST, 3), charge_for(2, 4)};
    const struct vgpu_seat *seat = session->tenancy.seat;
    cr_assert(seat->held[3] == 1 && seat->held[5] == 2 && seat->held[VGPU_HOST_MEMORY] == 3);
    cr_assert_eq(charges[3]->bytes, 0, "a device that the tenant lacks is free");
    for (size_t i = 0; i < VGPU_COUNT(charges); i++)
        vgpu_charge_drop(session, charges[i]);
}

Test(ledger, refunds_memory_once_nothing_keeps_it)
{
    struct vgpu_charge *holder = charge_for(0, 1), *kept = charge_for(0, 10);
    vgpu_kept_add(&holder->kept, kept);
    vgpu_kept_add(&holder->kept, kept);
    vgpu_charge_drop(session, kept);
    cr_assert_eq(held(), 11);
    vgpu_charge_drop(session, holder);
    cr_assert_eq(held(), 0);
}

Test(ledger, charges_a_block_once_for_all_that_lies_in_it)
{
    struct vgpu_window block = {4096, 512};
    struct vgpu_charge *first = vgpu_charge_merge(session, charge_for(0, 100), block);
    cr_assert_eq(vgpu_charge_merge(session, charge_for(0, 100), block), first);
    vgpu_charge_drop(session, first);
    cr_assert_eq(held(), 100);

    /* The driver has reused the addresses, and the thread that freed them has yet to say so. */
    block.size *= 2;
    struct vgpu_charge *second = vgpu_charge_merge(session, charge_for(0, 200), block);
    cr_assert_eq(held(), 300);
    vgpu_charge_drop(session, first);
    cr_assert_eq(vgpu_charge_merge(session, charge_for(0, 200), block), second);
    vgpu_charge_drop(session, second);
    vgpu_charge_drop(session, second);
    cr_assert_eq(held(), 0);
}

Test(ledger, keeps_managed_memory_from_the_meter)
{
    struct vgpu_charge *charge = charge_for(0, 100);
    cr_assert_eq(session->ledger->tallies[0].resident, 100);
    vgpu_charge_mark_managed(session, charge);
    cr_assert(!session->ledger->tallies[0].resident && session->tenancy.seat->managed == 100);
    cr_assert_eq(held(), 100);
    vgpu_charge_drop(session, charge);
    cr_assert(!session->ledger->tallies[0].resident && !session->tenancy.seat->managed);
}

Test(ledger, charges_a_loan_once_until_its_last_holder_drops_it)
{
    struct vgpu_session *borrower = open_session()->session;
    struct vgpu_charge *lent = charge_for(0, 100), *borrowed, *again;
    uint64_t loan;
    cr_assert_eq(vgpu_charge_lend(session, lent, &loan), CUDA_SUCCESS);
    cr_assert_eq(vgpu_charge_borrow(borrower, loan, &borrowed), CUDA_SUCCESS);
    cr_assert_eq(vgpu_charge_borrow(borrower, loan, &again), CUDA_SUCCESS);
    cr_assert(vgpu_charge_try(session, lent, 300));
    cr_assert_eq(held(), 300);
    vgpu_charge_drop(session, lent);
    vgpu_charge_drop(borrower, borrowed);
    cr_assert_eq(held(), 300);
    vgpu_charge_drop(borrower, again);
    cr_assert_eq(held(), 0);
    cr_assert_eq(vgpu_charge_borrow(borrower, loan, &again), CUDA_ERROR_INVALID_VALUE);
}

Test(ledger, always_holds_the_sum_of_its_live_charges)
{
    struct {
        struct vgpu_charge *charge;
        uint64_t bytes, references;
    } all[6] = {{0}}, *one;
    uint64_t sum = 0;
    unsigned seed = 1;
    for (int step = 0; step < 5000; step++) {
        one = &all[(size_t)rand_r(&seed) % VGPU_COUNT(all)];
        uint64_t bytes = (uint64_t)rand_r(&seed) % 400, others = sum - one->bytes;
        int action = rand_r(&seed) % 5;
        if (!one->references || action == 0) {
            one->charge = one->references++ ? vgpu_charge_share(one->charge) : charge_for(0, 0);
        } else if (action == 1) {
            bool fits = bytes <= one->bytes || others + bytes <= LIMIT;
            cr_assert_eq(vgpu_charge_try(session, one->charge, bytes), fits, "step %d", step);
            one->bytes = fits && bytes > one->bytes ? bytes : one->bytes;
        } else if (action == 2) {
            vgpu_charge_set(session, one->charge, one->bytes = bytes);
        } else {
            vgpu_charge_drop(session, one->charge);
            one->bytes = --one->references ? one->bytes : 0;
        }
        sum = others + one->bytes;
        cr_assert(held() == sum && session->ledger->tallies[0].resident == sum, "step %d", step);
    }
    for (one = all; one < all + VGPU_COUNT(all); one++) {
        for (; one->references; one->references--)
            vgpu_charge_drop(session, one->charge);
    }
    cr_assert_eq(held(), 0);
}
