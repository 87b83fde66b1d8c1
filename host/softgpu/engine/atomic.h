/* Every access that a kernel makes is atomic, since kernels on other threads and the host may use
 * the same bytes. Loads acquire and stores release, which is free on x86 and at least what any
 * qualifier asks for. Addresses are aligned. Private to engine/. */
#ifndef VGPU_SOFTGPU_ENGINE_ATOMIC_H
#define VGPU_SOFTGPU_ENGINE_ATOMIC_H

#include "host/softgpu/ptx/code.h"

static inline uint64_t soft_load(const void *where, unsigned bytes)
{
    switch (bytes) {
    case 1:
        return __atomic_load_n((const uint8_t *)where, __ATOMIC_ACQUIRE);
    case 2:
        return __atomic_load_n((const uint16_t *)where, __ATOMIC_ACQUIRE);
    case 4:
        return __atomic_load_n((const uint32_t *)where, __ATOMIC_ACQUIRE);
    default:
        return __atomic_load_n((const uint64_t *)where, __ATOMIC_ACQUIRE);
    }
}

static inline void soft_store(void *where, unsigned bytes, uint64_t value)
{
    switch (bytes) {
    case 1:
        __atomic_store_n((uint8_t *)where, (uint8_t)value, __ATOMIC_RELEASE);
        break;
    case 2:
        __atomic_store_n((uint16_t *)where, (uint16_t)value, __ATOMIC_RELEASE);
        break;
    case 4:
        __atomic_store_n((uint32_t *)where, (uint32_t)value, __ATOMIC_RELEASE);
        break;
    default:
        __atomic_store_n((uint64_t *)where, value, __ATOMIC_RELEASE);
    }
}

/* Does an `atom` or `red` at `where`, which is in `space`, and returns what was there. */
uint64_t soft_atomic(const struct ptx_insn *insn, enum ptx_space space, void *where, uint64_t b,
                     uint64_t c);

void soft_fence(void);

#endif
