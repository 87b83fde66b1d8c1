/* Decoded PTX: what the decoder writes and the engine reads. It names no context and no address,
 * and never changes once made, so any thread may read it. */
#ifndef VGPU_SOFTGPU_PTX_CODE_H
#define VGPU_SOFTGPU_PTX_CODE_H

#include <stdbool.h>
#include <stdint.h>

enum {
    PTX_WARP_SIZE = 32,
    PTX_MAX_VECTOR = 8,
    PTX_MAX_MATRIX = 4096, /* elements */
    PTX_COORDINATES = 4,
    PTX_MAX_PARAM_BYTES = 32764,
    PTX_MAX_STACK_BYTES = 512 * 1024,
    /* Kernel parameters start here in the parameter space. Lower addresses are those of a call's
     * parameters, which live on the thread's stack. */
    PTX_KERNEL_PARAMS = 0x40000000,
    /* The part of the shared space that NVIDIA's headers keep for themselves. */
    PTX_RESERVED_SHARED = 0x800000,
    PTX_RESERVED_SHARED_BYTES = 1024,
};

/* Generic addresses of the spaces that are not global. No process can map these. */
#define PTX_SHARED_WINDOW (UINT64_C(0x11) << 56)
#define PTX_LOCAL_WINDOW (UINT64_C(0x12) << 56)
#define PTX_PARAM_WINDOW (UINT64_C(0x13) << 56)
#define PTX_CODE_WINDOW (UINT64_C(0x14) << 56)
#define PTX_WINDOW_BYTES (UINT64_C(1) << 32)

/* clang-format off */
enum ptx_type {
    PTX_UNTYPED, PTX_PRED,
    PTX_B8, PTX_B16, PTX_B32, PTX_B64,
    PTX_U8, PTX_U16, PTX_U32, PTX_U64,
    PTX_S8, PTX_S16, PTX_S32, PTX_S64,
    PTX_U16X2, PTX_S16X2, PTX_B1, PTX_U4, PTX_S4, PTX_B128,
    PTX_E4M3, PTX_E4M3X2, PTX_E5M2, PTX_E5M2X2, PTX_TF32, PTX_F32X2,
    PTX_F16, PTX_F16X2, PTX_BF16, PTX_BF16X2, PTX_F32, PTX_F64,
    PTX_TYPE_COUNT
};

enum ptx_space { PTX_GENERIC, PTX_GLOBAL, PTX_CONST, PTX_SHARED, PTX_LOCAL, PTX_PARAM, PTX_REG };

enum ptx_round { PTX_NEAREST, PTX_TO_ZERO, PTX_DOWN, PTX_UP, PTX_TIES_AWAY };

/* A comparison is the set of outcomes for which it holds. */
enum { PTX_LESS = 1, PTX_EQUAL = 2, PTX_GREATER = 4, PTX_UNORDERED = 8 };

/* The modifier that picks among an instruction's variants. */
enum ptx_mode {
    PTX_PLAIN,
    PTX_M_LO, PTX_M_HI,
    PTX_M_ADD, PTX_M_MIN, PTX_M_MAX, PTX_M_INC, PTX_M_DEC, PTX_M_CAS, PTX_M_EXCH,
    PTX_M_AND, PTX_M_OR, PTX_M_XOR, PTX_M_POPC,
    PTX_M_UP, PTX_M_DOWN, PTX_M_BFLY, PTX_M_IDX,
    PTX_M_ALL, PTX_M_ANY, PTX_M_UNI, PTX_M_BALLOT,
    PTX_M_LEFT, PTX_M_RIGHT,
    PTX_M_F4E, PTX_M_B4E, PTX_M_RC8, PTX_M_ECL, PTX_M_ECR, PTX_M_RC16,
    PTX_M_FINITE, PTX_M_INFINITE, PTX_M_NUMBER, PTX_M_NOTANUMBER, PTX_M_NORMAL, PTX_M_SUBNORMAL,
    PTX_M_1D, PTX_M_2D, PTX_M_3D, PTX_M_CUBE, PTX_M_A1D, PTX_M_A2D, PTX_M_ACUBE,
};

enum ptx_flag {
    PTX_FTZ = 1 << 0,
    PTX_SAT = 1 << 1,
    PTX_RELU = 1 << 2,
    PTX_SATFINITE = 1 << 3,
    PTX_APPROX = 1 << 4,
    PTX_INTEGRAL = 1 << 5, /* rounds to a whole number */
    PTX_CARRY_OUT = 1 << 6,
    PTX_CARRY_IN = 1 << 7,
    PTX_CLAMP = 1 << 8,
    PTX_SHIFTAMT = 1 << 9,
    PTX_KEEP_NAN = 1 << 10,
    PTX_XORSIGN = 1 << 11,
    PTX_POLLS = 1 << 12, /* may be how a loop waits for another thread */
    PTX_JOINS = 1 << 13, /* lanes that took another path may be waiting here */
    PTX_TRAPS = 1 << 14, /* a surface access out of bounds is a fault */
    PTX_LEVEL = 1 << 15, /* a mipmap level follows the coordinates */
    PTX_ABSOLUTE = 1 << 16,
    PTX_BULK = 1 << 17,
    PTX_NOINC = 1 << 18,
    PTX_DROP = 1 << 19,
    PTX_EXPECT_TX = 1 << 20,
    PTX_PARITY = 1 << 21,
    PTX_TRANSPOSE = 1 << 22,
    PTX_BYTE_MASK = 1 << 23,
    PTX_IGNORE_OOB = 1 << 24,
};

/* Grouped by the part of the engine that runs them; each group starts at its PTX_FIRST_ name. */
enum ptx_op {
    PTX_MOV, PTX_ADD, PTX_SUB, PTX_ADD_SAT, PTX_SUB_SAT, PTX_MUL_LO, PTX_MUL_HI, PTX_MUL_WIDE,
    PTX_MAD_LO, PTX_MAD_HI, PTX_MAD_WIDE, PTX_MUL24, PTX_SAD, PTX_DIV, PTX_REM, PTX_ABS, PTX_NEG,
    PTX_MIN, PTX_MAX, PTX_DP4A, PTX_DP2A, PTX_SELP, PTX_ADD_PAIRS, PTX_MIN_PAIRS, PTX_MAX_PAIRS,
    PTX_CARRY_ADD, PTX_CARRY_SUB, PTX_CARRY_MAD,

    PTX_FIRST_BITS,
    PTX_AND = PTX_FIRST_BITS, PTX_OR, PTX_XOR, PTX_NOT, PTX_CNOT, PTX_LOP3, PTX_SHL, PTX_SHR,
    PTX_SHF, PTX_PRMT, PTX_POPC, PTX_CLZ, PTX_BFIND, PTX_FNS, PTX_BREV, PTX_BFE, PTX_BFI,
    PTX_SZEXT, PTX_BMSK, PTX_PACK, PTX_UNPACK,

    PTX_FIRST_VIDEO,
    PTX_VADD = PTX_FIRST_VIDEO, PTX_VSUB, PTX_VAVRG, PTX_VABSDIFF, PTX_VMIN, PTX_VMAX, PTX_VSHL,
    PTX_VSHR, PTX_VSET,

    PTX_FIRST_FLOAT,
    PTX_FADD = PTX_FIRST_FLOAT, PTX_FSUB, PTX_FMUL, PTX_FMA, PTX_FDIV, PTX_RCP, PTX_SQRT,
    PTX_RSQRT, PTX_SIN, PTX_COS, PTX_LG2, PTX_EX2, PTX_TANH, PTX_FABS, PTX_FNEG, PTX_FMIN,
    PTX_FMAX, PTX_COPYSIGN,

    PTX_FIRST_COMPARE,
    PTX_SETP = PTX_FIRST_COMPARE, PTX_SET, PTX_SLCT, PTX_TESTP,

    PTX_CVT, PTX_CVT_PACK,

    PTX_FIRST_MEMORY,
    PTX_LD = PTX_FIRST_MEMORY, PTX_ST, PTX_ATOM, PTX_FENCE, PTX_CVTA, PTX_CVTA_TO, PTX_ISSPACEP,
    PTX_HINT,

    PTX_FIRST_ASYNC,
    PTX_CP_ASYNC = PTX_FIRST_ASYNC, PTX_CP_BULK, PTX_CP_COMMIT, PTX_CP_WAIT, PTX_CP_ARRIVE,
    PTX_TRY_CANCEL,

    PTX_FIRST_MBARRIER,
    PTX_MBAR_INIT = PTX_FIRST_MBARRIER, PTX_MBAR_INVAL, PTX_MBAR_EXPECT, PTX_MBAR_COMPLETE,
    PTX_MBAR_ARRIVE, PTX_MBAR_TEST, PTX_MBAR_PENDING,

    /* Their inputs start with the object and PTX_COORDINATES coordinates. */
    PTX_FIRST_TEXTURE,
    PTX_TEX = PTX_FIRST_TEXTURE, PTX_SULD, PTX_SUST,

    PTX_ACTIVEMASK,

    /* From here on, an instruction can change which lanes run next. */
    PTX_FIRST_CONTROL,
    PTX_BRA = PTX_FIRST_CONTROL, PTX_BRX, PTX_CALL, PTX_RET, PTX_EXIT, PTX_TRAP, PTX_NANOSLEEP,
    PTX_MULTIMEM,
    PTX_BAR_SYNC, PTX_BAR_ARRIVE, PTX_BAR_RED, PTX_CLUSTER_ARRIVE, PTX_CLUSTER_WAIT,

    /* These wait for the lanes that their last operand names. */
    PTX_FIRST_COLLECTIVE,
    PTX_BAR_WARP = PTX_FIRST_COLLECTIVE, PTX_SHFL, PTX_VOTE, PTX_MATCH, PTX_REDUX, PTX_ELECT,

    /* These need the whole warp, which the decoder gives them as their last operand. */
    PTX_FIRST_MATRIX,
    PTX_LDMATRIX = PTX_FIRST_MATRIX, PTX_STMATRIX, PTX_MOVMATRIX, PTX_WMMA_LOAD, PTX_WMMA_STORE,
    PTX_MMA,
};

enum ptx_special {
    PTX_TID, PTX_NTID, PTX_CTAID, PTX_NCTAID, PTX_LANEID, PTX_WARPID, PTX_NWARPID, PTX_SMID,
    PTX_NSMID, PTX_GRIDID, PTX_LANEMASK, PTX_CLOCK, PTX_TOTAL_SMEM, PTX_DYNAMIC_SMEM, PTX_ENVREG,
};
/* clang-format on */

enum ptx_operand_kind {
    PTX_ABSENT,    /* the sink `_`, or no guard */
    PTX_REGISTER,  /* register `index`; in an address, plus `value` */
    PTX_IMMEDIATE, /* `value` */
    PTX_SPECIAL,   /* special register `index`; `value` picks the axis or part */
    PTX_VARIABLE,  /* the address of module variable `index`, plus `value` */
    PTX_IN_SHARED, /* the address of shared variable `index`, plus `value` */
    PTX_IN_FRAME,  /* the local address `value` bytes into the frame; `index` is the size there */
    PTX_LABEL,     /* instruction `index`; or a list of `value` labels, from operand `index` on */
};

struct ptx_operand {
    uint8_t kind;
    uint8_t bits; /* a register's declared width */
    bool negated;
    uint32_t index;
    uint64_t value;
};

/* The parts of D = A * B + C, where A is m by k and B is k by n. D is laid out as C is. */
enum ptx_role {
    PTX_A,
    PTX_B,
    PTX_C
};

/* A matrix that is spread over a warp's registers. */
struct ptx_fragment {
    uint8_t role, type, registers;
};

struct ptx_insn {
    uint8_t op, type, source_type, space, mode, round, compare, vector;
    uint8_t third_type;
    uint8_t source_space; /* of a copy */
    uint16_t outputs, inputs;
    uint32_t flags;
    uint32_t line;
    uint32_t rank;     /* diverged lanes run lowest rank first, which brings them together again */
    uint32_t first;    /* of the function's operands: the outputs, then the inputs */
    uint32_t matrices; /* which of the function's */
    struct ptx_operand guard;
};

/* What a matrix instruction works on. A product's fragments are D, A, B and C. */
struct ptx_matrices {
    uint16_t m, n, k;
    struct ptx_fragment fragments[4];
};

struct ptx_shared_use {
    uint32_t id, size, align;
    bool dynamic;
};

/* One function. Its last instruction always returns. */
struct ptx_code {
    struct ptx_insn *insns;
    struct ptx_operand *operands; /* starts with the function's results, then its parameters */
    struct ptx_shared_use *shared;
    struct ptx_matrices *matrices;
    uint32_t *callees;
    uint32_t insn_count, operand_count, shared_count, matrices_count, callee_count;
    uint32_t results, params;
    uint32_t registers, frame_bytes, frame_align;
    bool calls_indirectly, waits_for_cluster;
};

static inline unsigned ptx_type_bits(enum ptx_type type)
{
    static const uint8_t BITS[PTX_TYPE_COUNT] = {64, 1,  8,  16, 32, 64, 8,  16, 32,  64, 8,
                                                 16, 32, 64, 32, 32, 1,  4,  4,  128, 8,  16,
                                                 8,  16, 32, 64, 16, 32, 16, 32, 32,  64};
    return BITS[type];
}

static inline bool ptx_is_signed(enum ptx_type type)
{
    return (type >= PTX_S8 && type <= PTX_S64) || type == PTX_S4;
}

static inline bool ptx_is_float(enum ptx_type type)
{
    return type >= PTX_E4M3;
}

static inline unsigned ptx_rows(const struct ptx_matrices *shape, enum ptx_role role)
{
    return role == PTX_B ? shape->k : shape->m;
}

static inline unsigned ptx_columns(const struct ptx_matrices *shape, enum ptx_role role)
{
    return role == PTX_A ? shape->k : shape->n;
}

/* `align` is a power of two. */
static inline uint64_t ptx_align(uint64_t offset, uint64_t align)
{
    return (offset + align - 1) & ~(align - 1);
}

#endif
