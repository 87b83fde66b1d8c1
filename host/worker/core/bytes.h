/* Arithmetic on sizes. They come from the client, so these saturate and never wrap. */
#ifndef VGPU_WORKER_CORE_BYTES_H
#define VGPU_WORKER_CORE_BYTES_H

#include <stdint.h>

static inline uint64_t vgpu_bytes_sum(uint64_t a, uint64_t b)
{
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

static inline uint64_t vgpu_bytes_product(uint64_t a, uint64_t b)
{
    return b && a > UINT64_MAX / b ? UINT64_MAX : a * b;
}

static inline uint64_t vgpu_bytes_rounded(uint64_t bytes, uint64_t unit)
{
    return vgpu_bytes_sum(bytes, (unit - bytes % unit) % unit);
}

#endif
