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

/* Free of branches, so that the compiler can vectorize it. */
static inline float soft_half_as_float(uint64_t bits)
{
    uint32_t rest = (uint32_t)bits & 0x7fff, sign = ((uint32_t)bits & 0x8000) << 16, tiny;
    memcpy(&tiny, &(float){(float)(int32_t)rest * 0x1p-24F}, sizeof tiny);
    uint32_t usual = (rest << 13) + (rest >= 0x7c00 ? 224U << 23 : 112U << 23);
    uint32_t is_tiny = -(uint32_t)(rest < 0x400);
    return soft_as_float(sign | (tiny & is_tiny) | (usual & ~is_tiny));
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

static inline enum ptx_type soft_part_type(enum ptx_type type)
{
    if (type == PTX_F32X2)
        return PTX_F32;
    bool is_pair =
        type == PTX_F16X2 || type == PTX_BF16X2 || type == PTX_E4M3X2 || type == PTX_E5M2X2;
    return is_pair ? type - 1 : type;
}

static inline unsigned soft_parts(enum ptx_type type)
{
    return soft_part_type(type) == type ? 1 : 2;
}

/* With PTX_FTZ among `flags`, a subnormal reads as zero. */
double soft_unpack(enum ptx_type type, uint64_t bits, unsigned flags);

/* Obeys PTX_SAT, PTX_RELU, PTX_SATFINITE and PTX_FTZ. Floats of 8 bits always saturate. */
uint64_t soft_pack(enum ptx_type type, double value, enum ptx_round round, unsigned flags);

/* Rounds `significand` times two to the `exponent`. */
uint64_t soft_pack_exact(enum ptx_type type, bool negative, uint64_t significand, int exponent,
                         enum ptx_round round);

bool soft_is_subnormal(enum ptx_type type, uint64_t bits);

#endif
