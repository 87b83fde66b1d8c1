/* Instructions that involve several threads, and the faults that a kernel can have. */
#include <criterion/criterion.h>
#include <criterion/parameterized.h>
#include <inttypes.h>

#include "tests/unit/softgpu/snippet.h"

enum {
    THREADS = 64
};

TestSuite(warps, .init = start_for_snippets, .timeout = 120);

/* Makes the halves of the threads' a32, and then those of `tile`, count from 0 to 127. */
#define NUMBER_HALVES "mad.lo.u32 a32, thread, 0x20002, 0x10000; "
#define NUMBER_TILES                                                                               \
    NUMBER_HALVES "mov.u32 t32, tile; mad.lo.u32 t32, thread, 4, t32; st.shared.b32 [t32], a32; "  \
                  "bar.sync 0; "
#define ROW_ADDRESS "mov.u32 b32, tile; and.b32 t32, lane, 15; mad.lo.u32 t32, t32, 16, b32; "

/* What threads 0, 5, 31 and 45 get. */
static const struct row {
    const char *code;
    uint32_t results[4];
} ROWS[] = {
    {"shfl.sync.up.b32 d32, thread, 2, 0, -1", {0, 3, 29, 43}},
    {"shfl.sync.down.b32 d32, thread, 3, 0x181f, -1", {3, 5, 31, 45}},
    {"shfl.sync.down.b32 t32|p, thread, 1, 31, -1", {1, 1, 0, 1}},
    {"shfl.sync.bfly.b32 thread, thread, 1, 31, -1; mov.u32 d32, thread", {1, 4, 30, 44}},
    {"shfl.sync.idx.b32 d32, thread, 2, 0x101f, -1", {2, 2, 18, 34}},
    {"setp.lt.u32 q, thread, 36; vote.sync.ballot.b32 d32, !q, -1", {0, 0, 0, 0xfffffff0}},
    {"setp.lt.u32 q, thread, 36; vote.sync.all.pred p, q, -1", {1, 1, 1, 0}},
    {"setp.gt.u32 q, thread, 36; vote.sync.any.pred p, q, -1", {0, 0, 0, 1}},
    {"setp.gt.u32 q, thread, 36; vote.sync.uni.pred p, q, -1", {1, 1, 1, 0}},
    {"shr.u32 t32, lane, 3; match.any.sync.b32 d32, t32, -1", {0xff, 0xff, 0xff000000, 0xff00}},
    {"min.u32 t32, thread, 32; match.all.sync.b32 d32, t32, -1", {0, 0, 0, 0xffffffff}},
    {"redux.sync.add.u32 d32, thread, -1", {496, 496, 496, 1520}},
    {"sub.s32 t32, 3, thread; redux.sync.min.s32 t32, t32, -1; neg.s32 d32, t32", {28, 28, 28, 60}},
    {"and.b32 t32, lane, 16; shl.b32 t32, 0xffff, t32; redux.sync.max.u32 d32, lane, t32",
     {15, 15, 31, 15}},
    {"setp.eq.u32 q, lane, 7; @q exit; vote.sync.ballot.b32 d32, !q, -1",
     {~0x80U, ~0x80U, ~0x80U, ~0x80U}},
    {"mov.u32 d32, %lanemask_lt", {0, 31, 0x7fffffff, 0x1fff}},
    {"mov.u32 d32, %warpid", {0, 0, 0, 1}},
    {"setp.eq.u32 q, thread, 63; @q st.shared.u32 [tile], 9; barrier.cluster.arrive; "
     "barrier.cluster.wait; "
     "ld.shared.u32 d32, [tile]; barrier.cluster.arrive; barrier.cluster.wait; setp.eq.u32 q, "
     "thread, 0; "
     "@q st.shared.u32 [tile], 1",
     {9, 9, 9, 9}},
    {"elect.sync _|p, -1", {1, 0, 0, 0}},
    {"and.b32 t32, lane, 16; shl.b32 t32, 0xffff, t32; elect.sync d32|q, t32", {0, 0, 16, 0}},
    {NUMBER_TILES ROW_ADDRESS "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {t32, d32}, [t32]",
     {0x410040, 0x4b004a, 0x7f007e, 0x5b005a}},
    {NUMBER_TILES ROW_ADDRESS
     "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {a32, b32, d32, c32}, [t32]",
     {0x80000, 0x190011, 0x3f0037, 0x1b0013}},
    {NUMBER_HALVES "movmatrix.sync.aligned.m8n8.trans.b16 d32, a32",
     {0x80000, 0x190011, 0x3f0037, 0x5b0053}},
    {NUMBER_HALVES ROW_ADDRESS
     "shl.b32 b32, thread, 2; and.b32 c32, b32, 128; add.u32 t32, t32, c32; "
     "stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [t32], {a32}; mov.u32 t32, tile; "
     "add.u32 t32, t32, b32; ld.shared.b32 d32, [t32]",
     {0x80000, 0x190011, 0x3f0037, 0x5b0053}},
    {"setp.eq.u32 q, thread, 0; @q mbarrier.init.shared.b64 [tile], 64; bar.sync 0; "
     "setp.eq.u32 q, thread, 63; @q st.shared.u32 [tile+8], 9; mbarrier.arrive.shared.b64 t64, "
     "[tile]; "
     "again: mbarrier.try_wait.shared.b64 q, [tile], t64; @!q bra again; ld.shared.u32 d32, "
     "[tile+8]",
     {9, 9, 9, 9}},
    /* The paths join before the arm that lies further on. */
    {"setp.lt.u32 q, lane, 8; @q bra far; join: activemask.b32 d32; bra end; far: add.u32 t32, "
     "t32, 1; bra join; end: mov.u32 t32, 0",
     {~0U, ~0U, ~0U, ~0U}},
    {"setp.lt.u32 q, thread, 32; @q bra take; st.shared.u32 [tile], 9; bar.arrive 1, 64; bra end; "
     "take: bar.sync 1, 64; ld.shared.u32 d32, [tile]; end: mov.u32 t32, 0",
     {9, 9, 9, 0}},
    {"setp.lt.u32 q, thread, 40; bar.red.popc.u32 d32, 2, 64, q", {40, 40, 40, 40}},
};

Test(warps, collectives_and_barriers)
{
    static const int WATCHED[] = {0, 5, 31, 45};
    for (const struct row *row = ROWS; row < ROWS + VGPU_COUNT(ROWS); row++) {
        struct sample samples[THREADS] = {0};
        check_result(run_snippet(row->code, samples, THREADS), CUDA_SUCCESS, row->code, __LINE__);
        for (size_t i = 0; i < VGPU_COUNT(WATCHED); i++)
            cr_expect_eq(samples[WATCHED[i]].d, row->results[i], "%s gave thread %d 0x%" PRIx64,
                         row->code, WATCHED[i], samples[WATCHED[i]].d);
    }
    EXPECT_VALID(ROWS);
}

static const struct fault {
    const char *code;
    CUresult result;
    const char *message;
} FAULTS[] = {
    {"st.u8 [self+32], 1", CUDA_ERROR_ILLEGAL_ADDRESS, "thread (63,0,0): a 1-byte write of global"},
    {"ld.u8 d32, [self+-1]", CUDA_ERROR_ILLEGAL_ADDRESS, "PTX line 13, block (0,0,0)"},
    {"ld.u8 d32, [self+32]", CUDA_ERROR_ILLEGAL_ADDRESS, "thread (63,0,0): a 1-byte read"},
    {"mul.wide.s32 t64, lane, -33; add.u64 t64, t64, self; ld.u8 d32, [t64]",
     CUDA_ERROR_ILLEGAL_ADDRESS, "thread (1,0,0)"},
    {"mad.wide.u32 t64, lane, 1, self; ld.u16 d32, [t64]", CUDA_ERROR_MISALIGNED_ADDRESS,
     "thread (1,0,0)"},
    {"ld.u32 d32, [a64]", CUDA_ERROR_ILLEGAL_ADDRESS, "address 0x0 is out of bounds"},
    {"st.shared.u8 [tile+256], 1", CUDA_ERROR_ILLEGAL_ADDRESS, "shared address 0x100"},
    {".local .b32 x; st.local.u32 [x+4], 1", CUDA_ERROR_ILLEGAL_ADDRESS, "local address 0x4"},
    {"ld.param.u64 d64, [samples+8]", CUDA_ERROR_ILLEGAL_ADDRESS, "parameter address"},
    {"ld.v2.u32 {d32, t32}, [self+4]", CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned"},
    {".local .b32 x; cvta.local.u64 t64, x; red.add.u32 [t64], 1", CUDA_ERROR_INVALID_ADDRESS_SPACE,
     "atomic"},
    {"trap", CUDA_ERROR_LAUNCH_FAILED, "trap"},
    {"multimem.st.global.b32 [self], 1", CUDA_ERROR_ILLEGAL_ADDRESS, "multicast"},
    {"any: .callprototype _ (); call self, any", CUDA_ERROR_INVALID_PC, "no function"},
    {"list: .branchtargets one; brx.idx lane, list; one: ret", CUDA_ERROR_INVALID_PC, "index 1"},
    {"bar.sync 0, 96", CUDA_ERROR_LAUNCH_FAILED, "never come"},
    {"bar.sync thread", CUDA_ERROR_ILLEGAL_INSTRUCTION, "barrier 32"},
    {"cp.async.ca.shared.global [tile], [self+32], 4;\n\ncp.async.wait_all",
     CUDA_ERROR_ILLEGAL_ADDRESS, "PTX line 13, block (0,0,0), thread (63,0,0): a 4-byte read"},
    {"cp.async.ca.shared.global [tile+256], [self], 4; cp.async.wait_all",
     CUDA_ERROR_ILLEGAL_ADDRESS, "shared address 0x100"},
    {"cp.async.ca.shared.global [tile], [self+4], 8", CUDA_ERROR_MISALIGNED_ADDRESS, "to 8 bytes"},
    {"cp.async.ca.shared.global [tile], [self], 8, lane", CUDA_ERROR_ILLEGAL_INSTRUCTION,
     "thread (9,0,0)"},
    {"mbarrier.arrive.shared.b64 _, [tile]", CUDA_ERROR_ILLEGAL_INSTRUCTION, "not initialized"},
    {"mbarrier.init.shared.b64 [tile], 1; mbarrier.inval.shared.b64 [tile]",
     CUDA_ERROR_ILLEGAL_INSTRUCTION, "thread (1,0,0): the mbarrier at 0x0 is not initialized"},
    {"mbarrier.init.b64 [self], 1", CUDA_ERROR_INVALID_ADDRESS_SPACE, "not in shared memory"},
    {"mbarrier.init.shared.b64 [tile], 1; mbarrier.arrive.shared.b64 _, [tile], 2",
     CUDA_ERROR_ILLEGAL_INSTRUCTION, "-1 arrivals"},
    {"ldmatrix.sync.aligned.m8n8.x1.shared.b16 {d32}, [tile+8]", CUDA_ERROR_MISALIGNED_ADDRESS,
     "16-byte read"},
    {"setp.eq.u32 q, lane, 7; @q exit; movmatrix.sync.aligned.m8n8.trans.b16 d32, a32",
     CUDA_ERROR_ILLEGAL_INSTRUCTION, "all 32 threads"},
};

ParameterizedTestParameters(warps, faults_are_reported_and_stick)
{
    static size_t indices[VGPU_COUNT(FAULTS)];
    for (size_t i = 0; i < VGPU_COUNT(FAULTS); i++)
        indices[i] = i;
    return cr_make_param_array(size_t, indices, VGPU_COUNT(FAULTS));
}

ParameterizedTest(size_t *index, warps, faults_are_reported_and_stick)
{
    const struct fault *fault = &FAULTS[*index];
    struct sample samples[THREADS] = {0};
    CUdeviceptr memory;
    capture_log();
    check_result(run_snippet(fault->code, samples, THREADS), fault->result, fault->code, __LINE__);
    expect_logged(fault->message);
    GIVES(cuCtxSynchronize(), fault->result);
    GIVES(cuMemAlloc(&memory, 1), fault->result);
}
