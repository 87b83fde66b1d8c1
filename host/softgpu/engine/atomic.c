#include "host/softgpu/engine/atomic.h"

#include <math.h>

#include "host/softgpu/engine/lanewise.h"
#include "host/softgpu/engine/real.h"

static uint64_t combine_reals(const struct ptx_insn *insn, enum ptx_space space, uint64_t a,
                              uint64_t b)
{
    enum ptx_type type = insn->type;
    /* Single-precision atomics flush subnormals in global memory, but not in shared. */
    unsigned flags = type == PTX_F32 && space != PTX_SHARED ? PTX_FTZ : 0;
    uint64_t result = 0;
    for (unsigned shift = 0; shift < 16 * soft_parts(type); shift += 16) {
        double x = soft_unpack(type, a >> shift, flags), y = soft_unpack(type, b >> shift, flags);
        double value = insn->mode == PTX_M_ADD   ? x + y
                       : insn->mode == PTX_M_MIN ? fmin(x, y)
                                                 : fmax(x, y);
        result |= soft_pack(type, value, PTX_NEAREST, flags) << shift;
    }
    return result;
}

static uint64_t updated(const struct ptx_insn *insn, enum ptx_space space, uint64_t old, uint64_t b,
                        uint64_t c)
{
    struct soft_width width = soft_width_of(insn->type);
    b &= width.keep;
    if (ptx_is_float(insn->type))
        return combine_reals(insn, space, old, b);
    switch (insn->mode) {
    case PTX_M_ADD:
        return old + b;
    case PTX_M_MIN:
        return soft_ordinal(width, b) < soft_ordinal(width, old) ? b : old;
    case PTX_M_MAX:
        return soft_ordinal(width, b) > soft_ordinal(width, old) ? b : old;
    case PTX_M_INC:
        return old >= b ? 0 : old + 1;
    case PTX_M_DEC:
        return old == 0 || old > b ? b : old - 1;
    case PTX_M_CAS:
        return old == b ? c : old;
    case PTX_M_AND:
        return old & b;
    case PTX_M_OR:
        return old | b;
    case PTX_M_XOR:
        return old ^ b;
    default:
        return b;
    }
}

static bool replace(void *where, unsigned bytes, uint64_t old, uint64_t value)
{
    if (bytes == 2)
        return __sync_bool_compare_and_swap((uint16_t *)where, (uint16_t)old, (uint16_t)value);
    if (bytes == 4)
        return __sync_bool_compare_and_swap((uint32_t *)where, (uint32_t)old, (uint32_t)value);
    return __sync_bool_compare_and_swap((uint64_t *)where, old, value);
}

uint64_t soft_atomic(const struct ptx_insn *insn, enum ptx_space space, void *where, uint64_t b,
                     uint64_t c)
{
    unsigned bytes = ptx_type_bits(insn->type) / 8;
    uint64_t old;
    do
        old = soft_load(where, bytes);
    while (!replace(where, bytes, old, updated(insn, space, old, b, c)));
    return old;
}

/* An update of one shared word orders as a fence does, and ThreadSanitizer can follow it. */
void soft_fence(void)
{
    static atomic_uint order;
    atomic_fetch_add(&order, 1);
}
