#include <math.h>

#include "host/softgpu/engine/lanewise.h"
#include "host/softgpu/engine/real.h"

static uint64_t largest(struct soft_width width)
{
    return width.sign ? width.sign - 1 : width.keep;
}

/* In a conversion, `.ftz` concerns single precision only. */
static unsigned flags_for(const struct ptx_insn *insn, enum ptx_type type)
{
    return type == PTX_F32 ? insn->flags : insn->flags & ~(unsigned)PTX_FTZ;
}

static double read_real(const struct ptx_insn *insn, uint64_t bits)
{
    static double (*const ROUNDINGS[])(double) = {nearbyint, trunc, floor, ceil};
    double value = soft_unpack(insn->source_type, bits, flags_for(insn, insn->source_type));
    return insn->flags & PTX_INTEGRAL ? ROUNDINGS[insn->round](value) : value;
}

static inline uint64_t resize(struct soft_lane x)
{
    return soft_extend(x.width, soft_extend(soft_width_of(x.insn->source_type), x.a));
}
SOFT_FOR_ALL_LANES(resize)

static inline uint64_t resize_saturated(struct soft_lane x)
{
    struct soft_width from = soft_width_of(x.insn->source_type);
    uint64_t value = soft_extend(from, x.a);
    if (x.a & from.sign)
        return (int64_t)value < (int64_t)-x.width.sign ? -x.width.sign : value;
    return value > largest(x.width) ? largest(x.width) : value;
}
SOFT_FOR_ACTIVE_LANES(resize_saturated)

static inline uint64_t pack_saturated(struct soft_lane x)
{
    uint64_t high = resize_saturated(x) & x.width.keep;
    x.a = x.b;
    return (x.c << x.width.bits | high) << x.width.bits | (resize_saturated(x) & x.width.keep);
}
SOFT_FOR_ACTIVE_LANES(pack_saturated)

static inline uint64_t real_to_integer(struct soft_lane x)
{
    double value = read_real(x.insn, x.a);
    if (isnan(value)) {
        bool wide = x.insn->source_type == PTX_F64 || x.width.bits == 64;
        return wide ? soft_extend(x.width, x.width.keep ^ x.width.keep >> 1) : 0;
    }
    if (value >= (double)largest(x.width))
        return largest(x.width);
    if (value <= -(double)x.width.sign)
        return -x.width.sign;
    return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
}
SOFT_FOR_ACTIVE_LANES(real_to_integer)

static inline uint64_t integer_to_real(struct soft_lane x)
{
    const struct ptx_insn *insn = x.insn;
    struct soft_width from = soft_width_of(insn->source_type);
    uint64_t value = soft_extend(from, x.a);
    bool negative = x.a & from.sign;
    if (insn->flags & PTX_SAT)
        return soft_pack(insn->type, !negative && value, PTX_NEAREST, 0);
    return soft_pack_exact(insn->type, negative, negative ? -value : value, 0, insn->round);
}
SOFT_FOR_ACTIVE_LANES(integer_to_real)

static inline uint64_t real_to_real(struct soft_lane x)
{
    const struct ptx_insn *insn = x.insn;
    unsigned flags = flags_for(insn, insn->type);
    if (soft_parts(insn->source_type) == 2) {
        x.b = x.a;
        x.a >>= ptx_type_bits(insn->source_type) / 2;
    }
    uint64_t result = soft_pack(insn->type, read_real(insn, x.a), insn->round, flags);
    if (soft_parts(insn->type) == 2)
        result = result << x.width.bits / 2 |
                 soft_pack(insn->type, read_real(insn, x.b), insn->round, flags);
    return result;
}
SOFT_FOR_ACTIVE_LANES(real_to_real)

/* The conversions that programs in half precision make at every load. */
static inline uint64_t half_to_single(struct soft_lane x)
{
    return soft_float_bits(soft_half_as_float(x.a));
}
SOFT_FOR_ALL_LANES(half_to_single)

static inline uint64_t brain_to_single(struct soft_lane x)
{
    return soft_float_bits(soft_as_float(x.a << 16));
}
SOFT_FOR_ALL_LANES(brain_to_single)

static soft_lanewise *loop_for_reals(const struct ptx_insn *insn)
{
    if (insn->type != PTX_F32 || insn->flags & ~(unsigned)PTX_JOINS)
        return real_to_real_lanes;
    if (insn->source_type == PTX_F16)
        return half_to_single_lanes;
    return insn->source_type == PTX_BF16 ? brain_to_single_lanes : real_to_real_lanes;
}

void soft_convert(const struct soft_step *step)
{
    const struct ptx_insn *insn = step->insn;
    soft_lanewise *loop = insn->flags & PTX_SAT ? resize_saturated_lanes : resize_lanes;
    if (insn->op == PTX_CVT_PACK)
        loop = pack_saturated_lanes;
    else if (ptx_is_float(insn->source_type))
        loop = ptx_is_float(insn->type) ? loop_for_reals(insn) : real_to_integer_lanes;
    else if (ptx_is_float(insn->type))
        loop = integer_to_real_lanes;
    soft_run_lanewise(step, loop);
}
