#include "host/softgpu/engine/real.h"

#include <math.h>

enum {
    TF32_UNUSED_BITS = 13,
    E4M3_LARGEST = 448,
    E5M2_LARGEST = 57344,
};

struct format {
    int fraction_bits, bias;
    uint64_t sign, infinity;
    int top; /* the greatest exponent */
};

static const struct format *format_of(enum ptx_type type)
{
    static const struct format FORMATS[PTX_TYPE_COUNT] = {
        [PTX_E4M3] = {3, 7, 0x80, 0x80, 8}, /* which has no infinity */
        [PTX_E5M2] = {2, 15, 0x80, 0x7c, 15},
        [PTX_F16] = {10, 15, 0x8000, 0x7c00, 15},
        [PTX_BF16] = {7, 127, 0x8000, 0x7f80, 127},
        [PTX_TF32] = {10, 127, 0x40000, 0x3fc00, 127},
        [PTX_F32] = {23, 127, 0x80000000, 0x7f800000, 127},
        [PTX_F64] = {52, 1023, UINT64_C(1) << 63, UINT64_C(0x7ff) << 52, 1023},
    };
    return &FORMATS[soft_part_type(type)];
}

bool soft_is_subnormal(enum ptx_type type, uint64_t bits)
{
    const struct format *format = format_of(type);
    return !(bits & format->infinity) && bits & (format->sign - 1);
}

static uint64_t flush(enum ptx_type type, uint64_t bits, unsigned flags)
{
    return flags & PTX_FTZ && soft_is_subnormal(type, bits) ? bits & format_of(type)->sign : bits;
}

double soft_unpack(enum ptx_type type, uint64_t bits, unsigned flags)
{
    bits = flush(type, bits, flags);
    switch (soft_part_type(type)) {
    case PTX_F32:
        return soft_as_float(bits);
    case PTX_F64:
        return soft_as_double(bits);
    case PTX_TF32:
        return soft_as_float(bits >> TF32_UNUSED_BITS << TF32_UNUSED_BITS);
    case PTX_BF16:
        return soft_as_float(bits << 16);
    case PTX_E5M2:
        return soft_half_as_float(bits << 8);
    case PTX_E4M3:
        return (bits & 0x7f) == 0x7f
                   ? NAN
                   : 256 * soft_half_as_float((bits & 0x80) << 8 | (bits & 0x7f) << 7);
    default:
        return soft_half_as_float(bits);
    }
}

/* Drops the low `count` bits, with rounding. */
static uint64_t round_off(uint64_t significand, int count, bool nearest, bool away)
{
    if (count <= 0)
        return significand << -count;
    if (count > 64)
        return away;
    uint64_t half = UINT64_C(1) << (count - 1);
    uint64_t kept = significand >> (count - 1) >> 1, lost = significand & (half | (half - 1));
    if (nearest)
        return kept + (lost > half || (lost == half && kept & 1));
    return kept + (away && lost);
}

uint64_t soft_pack_exact(enum ptx_type type, bool negative, uint64_t significand, int exponent,
                         enum ptx_round round)
{
    const struct format *format = format_of(type);
    uint64_t sign = negative ? format->sign : 0;
    if (significand == 0)
        return sign;
    bool nearest = round == PTX_NEAREST, away = round == (negative ? PTX_DOWN : PTX_UP);
    int top = 63 - __builtin_clzll(significand) + exponent;
    if (top > format->top)
        return sign | (nearest || away ? format->infinity : format->infinity - 1);
    if (top < 1 - format->bias)
        top = 1 - format->bias;
    /* The leading bit, and a carry out of it, add to the exponent's field. */
    uint64_t field = (uint64_t)(top + format->bias - 1) << format->fraction_bits;
    return sign |
           (field + round_off(significand, top - format->fraction_bits - exponent, nearest, away));
}

static uint64_t narrow(enum ptx_type type, double value, enum ptx_round round)
{
    const struct format *format = format_of(type);
    uint64_t bits = soft_double_bits(value);
    if (type == PTX_F64)
        return bits;
    if (isnan(value))
        return format->sign - 1;
    if (type == PTX_F32 && round == PTX_NEAREST)
        return soft_float_bits((float)value);
    if (isinf(value))
        return (bits >> 63 ? format->sign : 0) | format->infinity;
    if (round == PTX_TIES_AWAY) { /* only singles come here, so this bit is far below theirs */
        bits |= 1;
        round = PTX_NEAREST;
    }
    int field = (int)(bits >> 52 & 0x7ff);
    uint64_t leading = UINT64_C(1) << 52, fraction = bits & (leading - 1);
    return soft_pack_exact(type, bits >> 63, field ? leading | fraction : fraction,
                           (field ? field : 1) - 1075, round);
}

uint64_t soft_pack(enum ptx_type type, double value, enum ptx_round round, unsigned flags)
{
    const struct format *format = format_of(type);
    type = soft_part_type(type);
    if (flags & PTX_SAT)
        value = value > 1 ? 1 : value > 0 ? value : 0;
    if (flags & PTX_RELU && value <= 0)
        value = 0;
    double largest = type == PTX_E4M3 ? E4M3_LARGEST : type == PTX_E5M2 ? E5M2_LARGEST : INFINITY;
    if (fabs(value) > largest)
        value = copysign(largest, value);
    uint64_t bits = narrow(type, value, round);
    if (flags & PTX_SATFINITE && (bits & (format->sign - 1)) == format->infinity)
        bits--;
    return type == PTX_TF32 ? bits << TF32_UNUSED_BITS : flush(type, bits, flags);
}
