#include "host/softgpu/ptx/forms.h"

#include "host/softgpu/ptx/declaration.h"

#define T(type) (UINT32_C(1) << PTX_##type)
#define NONE T(UNTYPED)
#define SIGNED (T(S16) | T(S32) | T(S64))
#define INTS (T(U16) | T(U32) | T(U64) | SIGNED)
#define INT32 (T(U32) | T(S32))
#define WORDS (INT32 | T(U64) | T(S64))
#define NARROW (INT32 | T(U16) | T(S16))
#define BITS (T(B16) | T(B32) | T(B64))
#define BITWORDS (T(B32) | T(B64))
#define FULL (T(F32) | T(F64))
#define HALVES (T(F16) | T(F16X2) | T(BF16) | T(BF16X2))
#define FLOATS (FULL | HALVES)
#define VALUES (BITS | INTS | FULL)
#define STORED (VALUES | T(B8) | T(U8) | T(S8))
#define NUMBERS (INTS | T(U8) | T(S8) | FULL | T(F16) | T(BF16))
#define POINTER T(U64)
#define PAIRS (T(U16X2) | T(S16X2))
#define FP8_PAIRS (T(E4M3X2) | T(E5M2X2))
#define HALF (T(F16) | T(BF16))
#define ELEMENTS                                                                                   \
    (HALF | FULL | T(TF32) | T(E4M3) | T(E5M2) | T(S32) | T(U8) | T(S8) | T(U4) | T(S4) | T(B1))

_Static_assert(PTX_TYPE_COUNT <= 32, "a bit for each type");

#define ROUND "rn rz rm rp "
#define ORDERINGS "eq ne lt le gt ge "
#define SECONDARY "sat add min max"
#define COMPARISONS ORDERINGS "lo ls hi hs equ neu ltu leu gtu geu num nan"
#define SPACES                                                                                     \
    "global const shared shared::cta shared::cluster local param param::entry param::func "
#define GEOMETRIES "1d 2d 3d a1d a2d"
#define SURFACE "b v2 v4 trap clamp zero "
#define SCOPES "cta cluster gpu sys "
#define CACHING                                                                                    \
    "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate "         \
    "L2::evict_normal L2::evict_first L2::evict_last L2::cache_hint L2::64B L2::128B L2::256B "
#define ACCESS SPACES SCOPES CACHING "v2 v4 v8 weak volatile relaxed mmio "
#define ATOMIC                                                                                     \
    "global shared shared::cta shared::cluster relaxed acquire release acq_rel noftz "             \
    "L2::cache_hint " SCOPES
#define SHARED "shared shared::cta shared::cluster "
#define MBARRIER SHARED "relaxed acquire release cta cluster "
#define COPY "async global " SHARED CACHING
#define COMPLETION "bulk_group mbarrier::complete_tx::bytes"
#define WMMA_SHAPES "m16n16k16 m8n32k16 m32n8k16 m16n16k8 m8n8k4 m8n8k32 m8n8k128"
#define MMA_SHAPES                                                                                 \
    "m8n8k4 m8n8k16 m8n8k32 m8n8k128 m16n8k4 m16n8k8 m16n8k16 m16n8k32 m16n8k64 m16n8k128 "        \
    "m16n8k256"
#define MATRIX "sync aligned row col "
#define PRODUCT MATRIX "satfinite rn and xor popc "

/* The first form that fits wins, so those with a key come before their plain namesakes. */
static const struct ptx_form FORMS[] = {
    {"ld", "", PTX_LD, STORED | T(B128), NONE, "Vmh", ACCESS "acquire nc ca cg cs lu cv", 0},
    {"ldu", "", PTX_LD, STORED, NONE, "Vm", "global v2 v4", 0},
    {"st", "", PTX_ST, STORED | T(B128), NONE, "mvh", ACCESS "release wb cg cs wt", 0},
    {"mov", "", PTX_MOV, VALUES | T(PRED) | T(B128), NONE, "*", "", 0},
    {"add", "cc", PTX_CARRY_ADD, WORDS, NONE, "daa", "", 0},
    {"add", "sat", PTX_ADD_SAT, T(S32), NONE, "daa", "", 0},
    {"add", "", PTX_ADD, INTS, NONE, "daa", "", 0},
    {"add", "", PTX_ADD_PAIRS, PAIRS, NONE, "daa", "", 0},
    {"add", "", PTX_FADD, FLOATS | T(F32X2), NONE, "daa", ROUND "ftz sat", 0},
    {"add", "", PTX_FADD, T(F32), HALF, "dsa", ROUND "sat", 0},
    {"addc", "", PTX_CARRY_ADD, WORDS, NONE, "daa", "cc", PTX_CARRY_IN},
    {"sub", "cc", PTX_CARRY_SUB, WORDS, NONE, "daa", "", 0},
    {"sub", "sat", PTX_SUB_SAT, T(S32), NONE, "daa", "", 0},
    {"sub", "", PTX_SUB, INTS, NONE, "daa", "", 0},
    {"sub", "", PTX_FSUB, FLOATS | T(F32X2), NONE, "daa", ROUND "ftz sat", 0},
    {"sub", "", PTX_FSUB, T(F32), HALF, "dsa", ROUND "sat", 0},
    {"subc", "", PTX_CARRY_SUB, WORDS, NONE, "daa", "cc", PTX_CARRY_IN},
    {"mul", "lo", PTX_MUL_LO, INTS, NONE, "daa", "", 0},
    {"mul", "hi", PTX_MUL_HI, INTS, NONE, "daa", "", 0},
    {"mul", "wide", PTX_MUL_WIDE, NARROW, NONE, "Daa", "", 0},
    {"mul", "", PTX_FMUL, FLOATS | T(F32X2), NONE, "daa", ROUND "ftz sat", 0},
    {"mad", "cc", PTX_CARRY_MAD, WORDS, NONE, "daaa", "lo hi", 0},
    {"mad", "lo", PTX_MAD_LO, INTS, NONE, "daaa", "", 0},
    {"mad", "hi", PTX_MAD_HI, INTS, NONE, "daaa", "sat", 0},
    {"mad", "wide", PTX_MAD_WIDE, NARROW, NONE, "DaaA", "", 0},
    {"mad", "", PTX_FMA, FULL, NONE, "daaa", ROUND "ftz sat", 0},
    {"madc", "lo hi", PTX_CARRY_MAD, WORDS, NONE, "daaa", "cc", PTX_CARRY_IN},
    {"fma", ROUND, PTX_FMA, FLOATS | T(F32X2), NONE, "daaa", "ftz sat relu", 0},
    {"fma", ROUND, PTX_FMA, T(F32), HALF, "dssa", "sat", 0},
    {"mul24", "lo hi", PTX_MUL24, INT32, NONE, "daa", "", 0},
    {"mad24", "lo hi", PTX_MUL24, INT32, NONE, "daaa", "sat", 0},
    {"sad", "", PTX_SAD, INTS, NONE, "daaa", "", 0},
    {"div", "", PTX_DIV, INTS, NONE, "daa", "", 0},
    {"div", ROUND "approx full", PTX_FDIV, FULL, NONE, "daa", "ftz", 0},
    {"rem", "", PTX_REM, INTS, NONE, "daa", "", 0},
    {"abs", "", PTX_ABS, SIGNED, NONE, "da", "", 0},
    {"abs", "", PTX_FABS, FLOATS, NONE, "da", "ftz", 0},
    {"neg", "", PTX_NEG, SIGNED, NONE, "da", "", 0},
    {"neg", "", PTX_FNEG, FLOATS, NONE, "da", "ftz", 0},
    {"min", "", PTX_MIN, INTS, NONE, "daa", "relu", 0},
    {"min", "xorsign", PTX_FMIN, FLOATS, NONE, "daa", "ftz NaN abs", 0},
    {"min", "", PTX_MIN_PAIRS, PAIRS, NONE, "daa", "relu", 0},
    {"min", "", PTX_FMIN, T(F32), NONE, "daa?a", "ftz NaN abs", 0},
    {"min", "", PTX_FMIN, FLOATS, NONE, "daa", "ftz NaN", 0},
    {"max", "", PTX_MAX, INTS, NONE, "daa", "relu", 0},
    {"max", "xorsign", PTX_FMAX, FLOATS, NONE, "daa", "ftz NaN abs", 0},
    {"max", "", PTX_MAX_PAIRS, PAIRS, NONE, "daa", "relu", 0},
    {"max", "", PTX_FMAX, T(F32), NONE, "daa?a", "ftz NaN abs", 0},
    {"max", "", PTX_FMAX, FLOATS, NONE, "daa", "ftz NaN", 0},
    {"dp4a", "", PTX_DP4A, INT32, INT32, "dasa", "", 0},
    {"dp2a", "lo hi", PTX_DP2A, INT32, INT32, "dasa", "", 0},

    {"and", "", PTX_AND, BITS | T(PRED), NONE, "daa", "", 0},
    {"or", "", PTX_OR, BITS | T(PRED), NONE, "daa", "", 0},
    {"xor", "", PTX_XOR, BITS | T(PRED), NONE, "daa", "", 0},
    {"not", "", PTX_NOT, BITS | T(PRED), NONE, "da", "", 0},
    {"cnot", "", PTX_CNOT, BITS, NONE, "da", "", 0},
    {"lop3", "", PTX_LOP3, T(B32), NONE, "daaau", "", 0},
    {"shl", "", PTX_SHL, BITS, NONE, "dau", "", 0},
    {"shr", "", PTX_SHR, BITS | INTS, NONE, "dau", "", 0},
    {"shf", "l r", PTX_SHF, T(B32), NONE, "daau", "clamp wrap", 0},
    {"prmt", "", PTX_PRMT, T(B32), NONE, "daaa", "f4e b4e rc8 ecl ecr rc16", 0},
    {"popc", "", PTX_POPC, BITWORDS, NONE, "Ua", "", 0},
    {"clz", "", PTX_CLZ, BITWORDS, NONE, "Ua", "", 0},
    {"bfind", "", PTX_BFIND, WORDS, NONE, "Ua", "shiftamt", 0},
    {"fns", "", PTX_FNS, T(B32), NONE, "daaa", "", 0},
    {"brev", "", PTX_BREV, BITWORDS, NONE, "da", "", 0},
    {"bfe", "", PTX_BFE, WORDS, NONE, "dauu", "", 0},
    {"bfi", "", PTX_BFI, BITWORDS, NONE, "daauu", "", 0},
    {"szext", "clamp wrap", PTX_SZEXT, INT32, NONE, "dau", "", 0},
    {"bmsk", "clamp wrap", PTX_BMSK, T(B32), NONE, "duu", "", 0},

    {"vadd", "", PTX_VADD, INT32, INT32, "*", SECONDARY, 0},
    {"vadd2", "", PTX_VADD, INT32, INT32, "*", "sat add", 0},
    {"vadd4", "", PTX_VADD, INT32, INT32, "*", "sat add", 0},
    {"vsub", "", PTX_VSUB, INT32, INT32, "*", SECONDARY, 0},
    {"vsub2", "", PTX_VSUB, INT32, INT32, "*", "sat add", 0},
    {"vsub4", "", PTX_VSUB, INT32, INT32, "*", "sat add", 0},
    {"vavrg2", "", PTX_VAVRG, INT32, INT32, "*", "sat add", 0},
    {"vavrg4", "", PTX_VAVRG, INT32, INT32, "*", "sat add", 0},
    {"vabsdiff", "", PTX_VABSDIFF, INT32, INT32, "*", SECONDARY, 0},
    {"vabsdiff2", "", PTX_VABSDIFF, INT32, INT32, "*", "sat add", 0},
    {"vabsdiff4", "", PTX_VABSDIFF, INT32, INT32, "*", "sat add", 0},
    {"vmin", "", PTX_VMIN, INT32, INT32, "*", SECONDARY, 0},
    {"vmin2", "", PTX_VMIN, INT32, INT32, "*", "sat add", 0},
    {"vmin4", "", PTX_VMIN, INT32, INT32, "*", "sat add", 0},
    {"vmax", "", PTX_VMAX, INT32, INT32, "*", SECONDARY, 0},
    {"vmax2", "", PTX_VMAX, INT32, INT32, "*", "sat add", 0},
    {"vmax4", "", PTX_VMAX, INT32, INT32, "*", "sat add", 0},
    {"vshl", "clamp wrap", PTX_VSHL, INT32, INT32, "*", SECONDARY, 0},
    {"vshr", "clamp wrap", PTX_VSHR, INT32, INT32, "*", SECONDARY, 0},
    {"vset", ORDERINGS, PTX_VSET, INT32, INT32, "*", "add min max", 0},
    {"vset2", ORDERINGS, PTX_VSET, INT32, INT32, "*", "add", 0},
    {"vset4", ORDERINGS, PTX_VSET, INT32, INT32, "*", "add", 0},

    {"rcp", ROUND "approx", PTX_RCP, FULL, NONE, "da", "ftz", 0},
    {"sqrt", ROUND "approx", PTX_SQRT, FULL, NONE, "da", "ftz", 0},
    {"rsqrt", "approx", PTX_RSQRT, FULL, NONE, "da", "ftz", 0},
    {"sin", "approx", PTX_SIN, T(F32), NONE, "da", "ftz", 0},
    {"cos", "approx", PTX_COS, T(F32), NONE, "da", "ftz", 0},
    {"lg2", "approx", PTX_LG2, T(F32), NONE, "da", "ftz", 0},
    {"ex2", "approx", PTX_EX2, T(F32) | HALVES, NONE, "da", "ftz", 0},
    {"tanh", "approx", PTX_TANH, T(F32) | HALVES, NONE, "da", "", 0},
    {"copysign", "", PTX_COPYSIGN, FULL, NONE, "daa", "", 0},

    {"setp", COMPARISONS, PTX_SETP, VALUES | HALVES, NONE, "P|aa?p", "and or xor ftz", 0},
    {"set", COMPARISONS, PTX_SET, NARROW | T(F32) | HALVES, VALUES | HALVES, "dss?p",
     "and or xor ftz", 0},
    {"selp", "", PTX_SELP, VALUES, NONE, "daap", "", 0},
    {"slct", "", PTX_SLCT, VALUES, T(S32) | T(F32), "daas", "ftz", 0},
    {"testp", "finite infinite number notanumber normal subnormal", PTX_TESTP, FULL, NONE, "Pa", "",
     0},
    {"cvt", "", PTX_CVT, NUMBERS, NUMBERS, "ds", ROUND "rni rzi rmi rpi ftz sat relu satfinite", 0},
    {"cvt", "rn rz", PTX_CVT, T(F16X2) | T(BF16X2), T(F32), "dss", "relu satfinite", 0},
    {"cvt", "rn rz rna", PTX_CVT, T(TF32), T(F32), "ds", "relu satfinite", 0},
    {"cvt", "satfinite", PTX_CVT, FP8_PAIRS, T(F32), "dss", "rn relu", 0},
    {"cvt", "satfinite", PTX_CVT, FP8_PAIRS, T(F16X2) | T(BF16X2), "ds", "rn relu", 0},
    {"cvt", "rn", PTX_CVT, T(F16X2) | T(BF16X2), FP8_PAIRS, "ds", "relu", 0},
    {"cvt", "pack", PTX_CVT_PACK, T(U16) | T(S16) | T(U8) | T(S8) | T(U4) | T(S4), T(S32), "Uss?u",
     "sat", 0},

    {"cvta", "to", PTX_CVTA_TO, POINTER, NONE, "da", SPACES, 0},
    {"cvta", SPACES, PTX_CVTA, POINTER, NONE, "da", "", 0},
    {"isspacep", SPACES, PTX_ISSPACEP, NONE, NONE, "Pa", "", 0},
    {"atom", "cas", PTX_ATOM, BITS, NONE, "dmaa", ATOMIC, PTX_POLLS},
    {"atom", "and or xor exch", PTX_ATOM, BITWORDS, NONE, "dmah", ATOMIC, PTX_POLLS},
    {"atom", "add", PTX_ATOM, WORDS | FLOATS, NONE, "dmah", ATOMIC, PTX_POLLS},
    {"atom", "min max inc dec", PTX_ATOM, WORDS, NONE, "dmah", ATOMIC, PTX_POLLS},
    {"atom", "add min max", PTX_ATOM, HALVES | T(F32), NONE, "Vmvh", ATOMIC "v2 v4 v8", PTX_POLLS},
    {"red", "and or xor", PTX_ATOM, BITWORDS, NONE, "mah", ATOMIC, 0},
    {"red", "add", PTX_ATOM, WORDS | FLOATS, NONE, "mah", ATOMIC, 0},
    {"red", "min max inc dec", PTX_ATOM, WORDS, NONE, "mah", ATOMIC, 0},
    {"red", "add min max", PTX_ATOM, HALVES | T(F32), NONE, "mvh", ATOMIC "v2 v4 v8", 0},
    {"membar", "cta gl sys", PTX_FENCE, NONE, NONE, "", "", PTX_POLLS},
    {"fence", SCOPES, PTX_FENCE, NONE, NONE, "", "sc acq_rel acquire release mbarrier_init",
     PTX_POLLS},
    {"fence", "proxy", PTX_FENCE, NONE, NONE, "", "alias async global " SHARED, 0},
    {"prefetch", "", PTX_HINT, NONE, NONE, "m", "global local L1 L2 " CACHING, 0},
    {"prefetchu", "L1", PTX_HINT, NONE, NONE, "m", "", 0},
    {"applypriority", "", PTX_HINT, NONE, NONE, "mu", "global " CACHING, 0},
    {"discard", "L2", PTX_HINT, NONE, NONE, "mu", "global", 0},
    {"createpolicy", "fractional range cvt", PTX_MOV, T(B64), NONE, "dz",
     "global L2 L2::evict_unchanged " CACHING, 0},
    /* Kernels in a stream never overlap here, so the one before has always finished. */
    {"griddepcontrol", "wait launch_dependents", PTX_HINT, NONE, NONE, "", "", 0},

    {"cp", "ca cg", PTX_CP_ASYNC, NONE, NONE, "*", COPY, 0},
    {"cp", COMPLETION, PTX_CP_BULK, NONE, NONE, "*", COPY "bulk cp_mask ignore_oob", 0},
    {"cp", COMPLETION, PTX_CP_BULK, WORDS | BITWORDS | FULL | HALF, NONE, "*",
     COPY "bulk reduce add min max inc dec and or xor noftz", 0},
    {"cp", "prefetch", PTX_HINT, NONE, NONE, "muh", COPY "bulk L2", 0},
    {"cp", "commit_group", PTX_CP_COMMIT, NONE, NONE, "", "async bulk", 0},
    {"cp", "wait_group", PTX_CP_WAIT, NONE, NONE, "u", "async bulk read", 0},
    {"cp", "wait_all", PTX_CP_WAIT, NONE, NONE, "", "async", 0},
    {"cp", "mbarrier", PTX_CP_ARRIVE, T(B64), NONE, "m", SHARED "async arrive noinc", 0},
    /* A request may always fail, and here it does: the answer is zeros. */
    {"clusterlaunchcontrol", "try_cancel", PTX_TRY_CANCEL, T(B128), NONE, "mm",
     "async shared::cta mbarrier::complete_tx::bytes", PTX_BULK},
    {"clusterlaunchcontrol", "is_canceled", PTX_MOV, T(PRED), T(B128), "dz", "query_cancel", 0},
    {"clusterlaunchcontrol", "get_first_ctaid::x get_first_ctaid::y get_first_ctaid::z", PTX_MOV,
     T(B32), T(B128), "dz", "query_cancel", 0},
    {"mbarrier", "init", PTX_MBAR_INIT, T(B64), NONE, "mu", SHARED, 0},
    {"mbarrier", "inval", PTX_MBAR_INVAL, T(B64), NONE, "m", SHARED, 0},
    {"mbarrier", "expect_tx", PTX_MBAR_EXPECT, T(B64), NONE, "mu", MBARRIER, 0},
    {"mbarrier", "complete_tx", PTX_MBAR_COMPLETE, T(B64), NONE, "mu", MBARRIER, 0},
    {"mbarrier", "arrive arrive_drop", PTX_MBAR_ARRIVE, T(B64), NONE, "dm?u",
     MBARRIER "noComplete expect_tx", 0},
    {"mbarrier", "test_wait try_wait", PTX_MBAR_TEST, T(B64), NONE, "Pma?u", MBARRIER, PTX_POLLS},
    {"mbarrier", "test_wait try_wait", PTX_MBAR_TEST, T(B64), NONE, "Pmu?u", MBARRIER "parity",
     PTX_POLLS},
    {"mbarrier", "pending_count", PTX_MBAR_PENDING, T(B64), NONE, "Ua", "", 0},

    {"tex", GEOMETRIES, PTX_TEX, INT32 | T(F32), T(S32) | T(F32), "Vt", "v4 base level", 0},
    {"tex", "cube acube", PTX_TEX, INT32 | T(F32), T(F32), "Vt", "v4 base level", 0},
    {"suld", GEOMETRIES, PTX_SULD, BITS | T(B8), NONE, "Vt", SURFACE "ca cg cs cv", 0},
    {"sust", GEOMETRIES, PTX_SUST, BITS | T(B8), NONE, "tv", SURFACE "wb cg cs wt", 0},

    {"bra", "", PTX_BRA, NONE, NONE, "l", "uni", 0},
    {"brx", "idx", PTX_BRX, NONE, NONE, "*", "uni", 0},
    {"call", "", PTX_CALL, NONE, NONE, "*", "uni", 0},
    {"ret", "", PTX_RET, NONE, NONE, "", "uni", 0},
    {"exit", "", PTX_EXIT, NONE, NONE, "", "", 0},
    {"trap", "", PTX_TRAP, NONE, NONE, "", "", 0},
    {"brkpt", "", PTX_TRAP, NONE, NONE, "", "", 0},
    {"nanosleep", "", PTX_NANOSLEEP, T(U32), NONE, "u", "", 0},
    {"bar", "warp", PTX_BAR_WARP, NONE, NONE, "u", "sync", 0},
    {"bar", "sync", PTX_BAR_SYNC, NONE, NONE, "u?u", "cta", 0},
    {"bar", "arrive", PTX_BAR_ARRIVE, NONE, NONE, "uu", "cta", 0},
    {"bar", "popc and or", PTX_BAR_RED, T(U32) | T(PRED), NONE, "*", "red cta", 0},
    {"barrier", "sync", PTX_BAR_SYNC, NONE, NONE, "u?u", "cta aligned", 0},
    {"barrier", "arrive", PTX_BAR_ARRIVE, NONE, NONE, "uu", "cta aligned", 0},
    {"barrier", "arrive", PTX_CLUSTER_ARRIVE, NONE, NONE, "", "cluster release relaxed aligned", 0},
    {"barrier", "wait", PTX_CLUSTER_WAIT, NONE, NONE, "", "cluster acquire aligned", 0},
    {"barrier", "popc and or", PTX_BAR_RED, T(U32) | T(PRED), NONE, "*", "red cta aligned", 0},
    {"activemask", "", PTX_ACTIVEMASK, T(B32), NONE, "d", "", 0},
    {"shfl", "up down bfly idx", PTX_SHFL, T(B32), NONE, "d|auuu", "sync", 0},
    {"vote", "all any uni", PTX_VOTE, T(PRED), NONE, "dpu", "sync", 0},
    {"vote", "ballot", PTX_VOTE, T(B32), NONE, "dpu", "sync", 0},
    {"match", "any all", PTX_MATCH, BITWORDS, NONE, "U|au", "sync", 0},
    {"redux", "add min max", PTX_REDUX, INT32, NONE, "dau", "sync", 0},
    {"redux", "and or xor", PTX_REDUX, T(B32), NONE, "dau", "sync", 0},
    {"elect", "sync", PTX_ELECT, NONE, NONE, "U|u", "", 0},

    {"ldmatrix", "x1 x2 x4", PTX_LDMATRIX, T(B16), NONE, "*", MATRIX SHARED "m8n8 trans", 0},
    {"stmatrix", "x1 x2 x4", PTX_STMATRIX, T(B16), NONE, "*", MATRIX SHARED "m8n8 trans", 0},
    {"movmatrix", "trans", PTX_MOVMATRIX, T(B16), NONE, "*", MATRIX "m8n8", 0},
    {"wmma", "a b c", PTX_WMMA_LOAD, ELEMENTS, NONE, "*", MATRIX SHARED "load global " WMMA_SHAPES,
     0},
    {"wmma", "d", PTX_WMMA_STORE, ELEMENTS, NONE, "*", MATRIX SHARED "store global " WMMA_SHAPES,
     0},
    {"wmma", WMMA_SHAPES, PTX_MMA, ELEMENTS, ELEMENTS, "*", PRODUCT "mma", 0},
    {"mma", MMA_SHAPES, PTX_MMA, ELEMENTS, ELEMENTS, "*", PRODUCT, 0},
};

const struct ptx_form *ptx_next_form(struct ptx_text name, const struct ptx_form *previous)
{
    for (const struct ptx_form *form = previous ? previous + 1 : FORMS;
         name.size && form < FORMS + VGPU_COUNT(FORMS); form++)
        if (form->name[0] == name.start[0] && ptx_text_is(name, form->name))
            return form;
    return NULL;
}

/* clang-format off */
static const char *const MODES[] = {
    "", "lo", "hi", "add", "min", "max", "inc", "dec", "cas", "exch", "and", "or", "xor", "popc",
    "up", "down", "bfly", "idx", "all", "any", "uni", "ballot", "l", "r",
    "f4e", "b4e", "rc8", "ecl", "ecr", "rc16",
    "finite", "infinite", "number", "notanumber", "normal", "subnormal",
    "1d", "2d", "3d", "cube", "a1d", "a2d", "acube",
};

/* By the set of outcomes that each accepts. */
static const char *const OUTCOMES[] = {
    "", "lt lo", "eq", "le ls", "gt hi", "ne", "ge hs", "num",
    "nan", "ltu", "equ", "leu", "gtu", "neu", "geu",
};

static const char *const ROUNDINGS[] = {"rn rni", "rz rzi", "rm rmi", "rp rpi", "rna"};

/* By bit of enum ptx_flag. */
static const char *const FLAGS[] = {
    "ftz", "sat", "relu", "satfinite", "approx", "rni rzi rmi rpi", "cc", "", "clamp", "shiftamt",
    "NaN", "xorsign", "volatile relaxed acquire mmio cv cg", "", "trap", "level", "abs", "bulk",
    "noinc", "arrive_drop", "expect_tx", "parity", "trans", "cp_mask", "ignore_oob",
};
/* clang-format on */

_Static_assert(VGPU_COUNT(MODES) == PTX_M_ACUBE + 1, "a name for each mode");
_Static_assert(1 << (VGPU_COUNT(FLAGS) - 1) == PTX_IGNORE_OOB, "a name for each flag");

static bool pick(struct ptx_text word, const char *const *names, size_t count, uint8_t *index)
{
    for (size_t i = 0; i < count; i++) {
        if (ptx_text_among(word, names[i])) {
            *index = (uint8_t)i;
            return true;
        }
    }
    return false;
}

void ptx_apply_modifier(struct ptx_text word, struct ptx_insn *insn)
{
    uint8_t bit;
    if (ptx_space_named(word) != PTX_GENERIC) {
        *(insn->space ? &insn->source_space : &insn->space) = (uint8_t)ptx_space_named(word);
        return;
    }
    if ((insn->op == PTX_SET || insn->op == PTX_SETP || insn->op == PTX_VSET) &&
        pick(word, OUTCOMES, VGPU_COUNT(OUTCOMES), &insn->compare))
        return;
    if (ptx_text_among(word, "v2 v4 v8 x2 x4"))
        insn->vector = (uint8_t)(word.start[1] - '0');
    if (pick(word, FLAGS, VGPU_COUNT(FLAGS), &bit))
        insn->flags |= 1U << bit;
    if (!pick(word, ROUNDINGS, VGPU_COUNT(ROUNDINGS), &insn->round))
        pick(word, MODES, VGPU_COUNT(MODES), &insn->mode);
}

bool ptx_is_missing_opcode(struct ptx_text word)
{
    return ptx_text_among(word,
                          "tld4 txq istypep sured suq wmma mma wgmma tcgen05 ldmatrix stmatrix "
                          "cp mbarrier tensormap mapa getctarank setmaxnreg "
                          "clusterlaunchcontrol alloca stacksave stackrestore pmevent vmad");
}

bool ptx_is_missing_modifier(struct ptx_text word)
{
    return ptx_text_among(word, "rs u8x4 s8x4 e2m1x2 e2m3x2 "
                                "e3m2x2 ue8m0x2 pack async bulk proxy cluster oob tensormap "
                                "2dms a2dms grad p v2 v4 v8");
}
