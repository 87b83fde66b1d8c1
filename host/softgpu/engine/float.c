#include <fenv.h>
#include <math.h>

#include "host/softgpu/engine/lanewise.h"
#include "host/softgpu/engine/real.h"

enum {
    RESULT_FLAGS = PTX_FTZ | PTX_SAT | PTX_RELU
};

/* Rounding a sum to nearest twice can land on the wrong side of a tie. Making an inexact sum odd
 * first keeps it off the tie. The product of narrow values is exact. */
static double narrow_fma(double a, double b, double c)
{
    double product = a * b, sum = product + c, from_c = sum - product;
    double error = (product - (sum - from_c)) + (c - from_c);
    uint64_t bits = soft_double_bits(sum);
    if (!isfinite(sum) || error == 0 || bits & 1)
        return sum;
    return soft_as_double((error > 0) == (sum > 0) ? bits + 1 : bits - 1);
}

static double extreme(const struct ptx_insn *insn, double a, double b)
{
    bool negative = !signbit(a) != !signbit(b);
    if (insn->flags & (PTX_XORSIGN | PTX_ABSOLUTE)) {
        a = fabs(a);
        b = fabs(b);
    }
    bool a_is_less = a < b || (a == b && signbit(a));
    double result = a_is_less == (insn->op == PTX_FMIN) ? a : b;
    if (isnan(a) || isnan(b))
        result = insn->flags & PTX_KEEP_NAN ? NAN : isnan(a) ? b : a;
    return insn->flags & PTX_XORSIGN && negative ? -result : result;
}

static double divide(const struct ptx_insn *insn, double a, double b)
{
    /* The fast form multiplies by a reciprocal, which underflows. */
    if (insn->flags & PTX_APPROX && fabs(b) > 0x1p126)
        return a * copysign(0, b);
    return a / b;
}

/* The approximate instructions get the nearest value, which is within their bounds. */
static double function_of(const struct ptx_insn *insn, double a)
{
    switch (insn->op) {
    case PTX_RCP:
        return 1 / a;
    case PTX_SQRT:
        return sqrt(a);
    case PTX_RSQRT:
        return 1 / sqrt(a);
    case PTX_SIN:
        return sin(a);
    case PTX_COS:
        return cos(a);
    case PTX_LG2:
        return log2(a);
    case PTX_EX2:
        return exp2(a);
    case PTX_TANH:
        return tanh(a);
    case PTX_FABS:
        return fabs(a);
    default:
        return -a;
    }
}

static double calculate(const struct ptx_insn *insn, double a, double b, double c)
{
    switch (insn->op) {
    case PTX_FADD:
        return a + b;
    case PTX_FSUB:
        return a - b;
    case PTX_FMUL:
        return a * b;
    case PTX_FMA:
        return insn->type != PTX_F64 && insn->round == PTX_NEAREST ? narrow_fma(a, b, c)
                                                                   : fma(a, b, c);
    case PTX_FDIV:
        return divide(insn, a, b);
    case PTX_FMIN:
    case PTX_FMAX:
        return insn->inputs > 2 ? extreme(insn, extreme(insn, a, b), c) : extreme(insn, a, b);
    default:
        return function_of(insn, a);
    }
}

static inline uint64_t general(struct soft_lane x)
{
    const struct ptx_insn *insn = x.insn;
    uint64_t result = 0;
    /* With a second type, all inputs but the last have that. */
    enum ptx_type early = insn->source_type ? insn->source_type : insn->type;
    enum ptx_type second = insn->inputs > 2 ? early : insn->type;
    for (unsigned shift = 0; shift < x.width.bits; shift += x.width.bits / soft_parts(insn->type)) {
        double a = soft_unpack(early, x.a >> shift, insn->flags);
        double b = insn->inputs > 1 ? soft_unpack(second, x.b >> shift, insn->flags) : 0;
        double c = insn->inputs > 2 ? soft_unpack(insn->type, x.c >> shift, insn->flags) : 0;
        result |= soft_pack(insn->type, calculate(insn, a, b, c), insn->round, insn->flags)
                  << shift;
    }
    return result;
}
SOFT_FOR_ACTIVE_LANES(general)

static inline uint64_t copy_sign(struct soft_lane x)
{
    return (x.b & x.width.keep >> 1) | (x.a & ~(x.width.keep >> 1));
}
SOFT_FOR_ALL_LANES(copy_sign)

/* The common instructions without modifiers, in the CPU's own arithmetic. */
#define NATIVE(name, loop, single, twice)                                                          \
    static inline uint64_t name##32(struct soft_lane x)                                            \
    {                                                                                              \
        return soft_float_bits(                                                                    \
            single(soft_as_float(x.a), soft_as_float(x.b), soft_as_float(x.c)));                   \
    }                                                                                              \
    static inline uint64_t name##64(struct soft_lane x)                                            \
    {                                                                                              \
        return soft_double_bits(                                                                   \
            twice(soft_as_double(x.a), soft_as_double(x.b), soft_as_double(x.c)));                 \
    }                                                                                              \
    loop(name##32) loop(name##64)
#define SUM(a, b, c) ((a) + (b))
#define DIFFERENCE(a, b, c) ((a) - (b))
#define PRODUCT(a, b, c) ((a) * (b))

NATIVE(add, SOFT_FOR_ALL_LANES, SUM, SUM)
NATIVE(subtract, SOFT_FOR_ALL_LANES, DIFFERENCE, DIFFERENCE)
NATIVE(multiply, SOFT_FOR_ALL_LANES, PRODUCT, PRODUCT)
NATIVE(fuse, SOFT_FOR_ALL_LANES, fmaf, fma)

static soft_lanewise *loop_for(const struct ptx_insn *insn)
{
    static soft_lanewise *const NATIVE_LOOPS[][2] = {{add32_lanes, add64_lanes},
                                                     {subtract32_lanes, subtract64_lanes},
                                                     {multiply32_lanes, multiply64_lanes},
                                                     {fuse32_lanes, fuse64_lanes}};
    if (insn->op == PTX_COPYSIGN)
        return copy_sign_lanes;
    if (insn->op <= PTX_FMA && insn->type >= PTX_F32 && !insn->source_type &&
        !(insn->flags & RESULT_FLAGS))
        return NATIVE_LOOPS[insn->op - PTX_FADD][insn->type == PTX_F64];
    return general_lanes;
}

void soft_float(const struct soft_step *step)
{
    static const int MODES[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    enum ptx_round round = step->insn->round;
    /* The loop is in another file's hands, so the compiler can't move it across these. Rounding
     * twice in one direction is the same as rounding once. */
    if (round != PTX_NEAREST)
        fesetround(MODES[round]);
    soft_run_lanewise(step, loop_for(step->insn));
    if (round != PTX_NEAREST)
        fesetround(FE_TONEAREST);
}
