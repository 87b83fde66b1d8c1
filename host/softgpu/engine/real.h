/* Floating-point formats. A double holds any value of them exactly, so results are worked out in
 * doubles and rounded once more here. A packed type stands for one of its halves. */
#ifndef VGPU_SOFTGPU_ENGINE_REAL_H
#define VGPU_SOFTGPU_ENGINE_REAL_H

#include <string.h>

#include "host/softgpu/ptx/code.h"

/* The NaN that NVIDIA's devices produce. */
#define SOFT_NAN32 UINT32_C(0x7fffffff)

static inline float soft_as_float(uint64_t bits)
{
    float value;
    memcpy(&value, &(uint32_t){(uint32_t)bits}, sizeof value);
    return value;
}

static inline uint64_t soft_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return __builtin_isnan(value) ? SOFT_NAN32 : bits;
}

static inline double soft_as_double(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint64_t soft_double_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline unsigned soft_parts(enum ptx_type type)
{
    return type == PTX_F16X2 || type == PTX_BF16X2 ? 2 : 1;
}

/* With PTX_FTZ among `flags`, a subnormal reads as zero. */
double soft_unpack(enum ptx_type type, uint64_t bits, unsigned flags);

/* Obeys PTX_SAT, PTX_RELU, PTX_SATFINITE and PTX_FTZ. */
uint64_t soft_pack(enum ptx_type type, double value, enum ptx_round round, unsigned flags);

/* Rounds `significand` times two to the `exponent`. */
uint64_t soft_pack_exact(enum ptx_type type, bool negative, uint64_t significand, int exponent,
                         enum ptx_round round);

bool soft_is_subnormal(enum ptx_type type, uint64_t bits);

#endif
