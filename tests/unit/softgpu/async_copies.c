/* `cp.async` and mbarriers. A copy must be absent before its wait, and whole after it. */
#include <inttypes.h>

#include "tests/unit/softgpu/snippet.h"

#define FIRST UINT64_C(0x1122334455667788)
#define SECOND UINT64_C(0x99aabbccddeeff00)
#define UNWRITTEN UINT64_C(0xa5a5a5a5a5a5a5a5)

#define COPY(to, from) "cp.async.ca.shared.global [tile+" #to "], [self+" #from "], 8; "
#define COMMIT "cp.async.commit_group; "
#define READ(offset) "ld.shared.b64 d64, [tile+" #offset "]"
#define INIT(count) "mbarrier.init.shared.b64 [tile+128], " #count "; "
#define ARRIVE "mbarrier.arrive.shared.b64 t64, [tile+128]; "
#define HAS_ENDED "mbarrier.test_wait.parity.shared.b64 p, [tile+128], 0"
#define IF_ENDED "mbarrier.test_wait.parity.shared.b64 q, [tile+128], 0; @q "
#define BULK_LOAD                                                                                  \
    INIT(1)                                                                                        \
    "mbarrier.arrive.expect_tx.shared.b64 _, [tile+128], 16; "                                     \
    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [self], "           \
    "16, [tile+128]; "
#define BULK_STORE                                                                                 \
    "cp.async.bulk.global.shared::cta.bulk_group [self], [tile], 16; cp.async.bulk.commit_group; "

TestSuite(async_copies, .init = start_for_snippets, .timeout = 120);

static const struct row {
    const char *code;
    uint64_t result;
} ROWS[] = {
    {COPY(0, 0) COMMIT "bar.sync 0; membar.gl; " READ(0), UNWRITTEN},
    {COPY(0, 0) "cp.async.wait_all; " READ(0), FIRST},
    {COPY(0, 0) "cp.async.wait_group 0; " READ(0), UNWRITTEN},
    {COPY(0, 0) COMMIT COPY(8, 8) COMMIT "cp.async.wait_group 1; " READ(0), FIRST},
    {COPY(0, 0) COMMIT COPY(8, 8) COMMIT "cp.async.wait_group 1; " READ(8), UNWRITTEN},
    {COPY(0, 0) COMMIT COMMIT "cp.async.wait_group 1; " READ(0), FIRST},
    {COPY(0, 0) COMMIT "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; " READ(0),
     UNWRITTEN},
    {"cp.async.cg.shared.global.L2::128B [tile], [self], 16; cp.async.wait_all; " READ(8), SECOND},
    {"cp.async.ca.shared.global [tile], [self], 4; cp.async.wait_all; " READ(0),
     0xa5a5a5a555667788},
    {"cp.async.ca.shared.global [tile], [self], 8, 3; cp.async.wait_all; " READ(0), 0x667788},
    {"cp.async.ca.shared.global [tile], [a64], 8, d32; cp.async.wait_all; " READ(0), 0},
    {"cp.async.ca.shared.global [tile], [a64], 8, !p; cp.async.wait_all; " READ(0), 0},
    {"cp.async.ca.shared.global [tile], [self], 8, p; cp.async.wait_all; " READ(0), FIRST},
    {"createpolicy.fractional.L2::evict_last.b64 t64, 0.5; "
     "cp.async.ca.shared.global.L2::cache_hint "
     "[tile], [self], 8, t64; cp.async.wait_all; " READ(0),
     FIRST},
    {"createpolicy.fractional.L2::evict_last.b64 t64; cp.async.ca.shared.global.L2::cache_hint "
     "[tile], [self], 8, 1, t64; cp.async.wait_all; " READ(0),
     0x88},

    {INIT(1) COPY(0, 0) "cp.async.mbarrier.arrive.noinc.shared.b64 [tile+128]; " READ(0),
     UNWRITTEN},
    {INIT(1) COPY(0, 0) "cp.async.mbarrier.arrive.noinc.shared.b64 [tile+128]; " IF_ENDED READ(0),
     FIRST},
    {INIT(1) "cp.async.mbarrier.arrive.noinc.shared.b64 [tile+128]; " COPY(0, 0) IF_ENDED READ(0),
     UNWRITTEN},
    {INIT(1) COPY(0, 0) "cp.async.mbarrier.arrive.shared.b64 [tile+128]; " HAS_ENDED, 0},
    {INIT(1) COPY(0, 0) "cp.async.mbarrier.arrive.shared.b64 [tile+128]; " ARRIVE IF_ENDED READ(0),
     FIRST},
    {BULK_LOAD READ(8), UNWRITTEN},
    {BULK_LOAD IF_ENDED READ(8), SECOND},
    {BULK_STORE "ld.b64 d64, [self]", FIRST},
    {BULK_STORE "cp.async.bulk.wait_group 0; ld.b64 d64, [self+8]", UNWRITTEN},
    {"st.shared.v2.b64 [tile], {1, 1}; fence.proxy.async; cp.reduce.async.bulk.global.shared::cta."
     "bulk_group.add.u64 [self], [tile], 16; cp.async.bulk.commit_group; cp.async.bulk.wait_group "
     "0; "
     "ld.b64 d64, [self+8]",
     SECOND + 1},
    {"mov.b16 t16, 0x4100; cp.async.bulk.global.shared::cta.bulk_group.cp_mask [self], [tile], 16, "
     "t16; "
     "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0; ld.b64 d64, [self+8]",
     0x99a5bbccddeeffa5},
    {INIT(1) "mbarrier.arrive.expect_tx.shared.b64 _, [tile+128], 16; "
             "clusterlaunchcontrol.try_cancel.async."
             "shared::cta.mbarrier::complete_tx::bytes.b128 [tile], [tile+128]; " IF_ENDED
             "mov.u32 d32, 2; .reg .b128 w; "
             "ld.shared.b128 w, [tile]; clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, "
             "w",
     2},
    {"cp.async.bulk.prefetch.L2.global [self], 16; ld.b64 d64, [self]", FIRST},

    {INIT(2) ARRIVE HAS_ENDED, 0},
    {INIT(2) ARRIVE ARRIVE HAS_ENDED, 1},
    {INIT(1) ARRIVE ARRIVE HAS_ENDED, 0},
    {INIT(1) ARRIVE ARRIVE "mbarrier.try_wait.shared.b64 p, [tile+128], t64", 1},
    {INIT(2) ARRIVE "mbarrier.test_wait.shared.b64 p, [tile+128], t64", 0},
    {INIT(5) "mbarrier.arrive.noComplete.shared.b64 t64, [tile+128], 2; "
             "mbarrier.arrive.noComplete.shared.b64 t64, [tile+128], 1; "
             "mbarrier.pending_count.b64 d32, t64",
     3},
    {INIT(2) "mbarrier.arrive_drop.shared.b64 _, [tile+128]; " ARRIVE ARRIVE
             "mbarrier.test_wait.parity.shared.b64 p, [tile+128], 1",
     1},
    {INIT(1) "mbarrier.expect_tx.shared.b64 [tile+128], 9; " ARRIVE HAS_ENDED, 0},
    {INIT(1) "mbarrier.expect_tx.shared.b64 [tile+128], 9; " ARRIVE
             "mbarrier.complete_tx.shared.b64 [tile+128], 9; " HAS_ENDED,
     1},
};

Test(async_copies, one_thread_sees_what_it_has_waited_for)
{
    for (const struct row *row = ROWS; row < ROWS + VGPU_COUNT(ROWS); row++) {
        struct sample sample = {FIRST, SECOND, 0, 0};
        check_result(run_snippet(row->code, &sample, 1), CUDA_SUCCESS, row->code, __LINE__);
        cr_expect_eq(sample.d, row->result, "%s gave 0x%" PRIx64, row->code, sample.d);
    }
    EXPECT_VALID(ROWS);
}

/* It is from ISA 9.2, which the toolkit's assembler can't check. */
Test(async_copies, bytes_that_are_ignored_may_be_out_of_bounds)
{
    struct sample sample = {FIRST, SECOND, 0, 0};
    OK(run_snippet(
        INIT(1) "mbarrier.arrive.expect_tx.shared.b64 _, [tile+128], 48; "
                "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.ignore_oob "
                "[tile], [self], 48, 3, 16, [tile+128]; " IF_ENDED READ(0),
        &sample, 1));
    cr_expect_eq(sample.d, 0x1122334455a5a5a5);
}

Test(async_copies, a_wait_concerns_only_its_own_thread)
{
    struct sample samples[2] = {{FIRST, 0, 0, 0}, {SECOND, 0, 0, 0}};
    OK(run_snippet("mov.u32 t32, tile; mad.lo.u32 t32, lane, 8, t32; "
                   "cp.async.ca.shared.global [t32], [self], 8; setp.eq.u32 q, lane, 1; "
                   "@q cp.async.wait_all; ld.shared.b64 d64, [t32]",
                   samples, 2));
    cr_expect(samples[0].d == UNWRITTEN && samples[1].d == SECOND);
}

Test(async_copies, a_bulk_store_is_made_though_nothing_waits)
{
    struct sample sample = {FIRST, SECOND, 0, 0};
    OK(run_snippet(BULK_STORE, &sample, 1));
    cr_expect(sample.a == UNWRITTEN && sample.b == UNWRITTEN);
}

Test(async_copies, copies_that_are_never_awaited_take_bounded_memory)
{
    struct sample sample = {FIRST, 0, 0, 0};
    OK(run_snippet(
        "mov.u32 t32, 0; again: " COPY(0, 0) "add.u32 t32, t32, 1; "
                                             "setp.le.u32 q, t32, 32768; @q bra again; " READ(0),
        &sample, 1));
    cr_expect_eq(sample.d, FIRST);
}
