/* Instructions whose one result in each lane follows from that lane's inputs. Each is written once,
 * for one lane and any width, and a macro wraps it in a loop over the warp. Private to engine/. */
#ifndef VGPU_SOFTGPU_ENGINE_LANEWISE_H
#define VGPU_SOFTGPU_ENGINE_LANEWISE_H

#include "host/softgpu/engine/machine.h"

enum {
    SOFT_LANE_INPUTS = 4
};

struct soft_width {
    unsigned bits;
    uint64_t keep; /* the type's bits */
    uint64_t sign; /* its sign bit, or 0 if it is not a signed integer */
};

/* Inputs that the instruction lacks are 0. */
struct soft_lane {
    uint64_t a, b, c, d;
    struct soft_width width;
    const struct ptx_insn *insn;
};

/* `results` may be one of the inputs. */
typedef void soft_lanewise(const struct soft_step *step, const uint64_t *const *inputs,
                           uint64_t *results);

void soft_run_lanewise(const struct soft_step *step, soft_lanewise *loop);

static inline uint64_t soft_low_bits(unsigned count)
{
    return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

static inline struct soft_width soft_width_of(enum ptx_type type)
{
    unsigned bits = ptx_type_bits(type);
    uint64_t keep = soft_low_bits(bits);
    return (struct soft_width){bits, keep, ptx_is_signed(type) ? keep ^ keep >> 1 : 0};
}

/* Cuts a value to its type, and extends it to 64 bits. */
static inline uint64_t soft_extend(struct soft_width width, uint64_t value)
{
    return ((value & width.keep) ^ width.sign) - width.sign;
}

/* Maps values of a type to unsigned numbers in the same order. */
static inline uint64_t soft_ordinal(struct soft_width width, uint64_t value)
{
    return (value & width.keep) ^ width.sign;
}

#define SOFT_LOOP_(attributes, function, header)                                                   \
    attributes static void function##_lanes(const struct soft_step *step,                          \
                                            const uint64_t *const *inputs, uint64_t *results)      \
    {                                                                                              \
        const struct ptx_insn insn = *step->insn; /* so that no result can change it */            \
        const struct soft_width width = soft_width_of(insn.type);                                  \
        const uint64_t *a = inputs[0], *b = inputs[1], *c = inputs[2], *d = inputs[3];             \
        header results[lane] =                                                                     \
            function((struct soft_lane){a[lane], b[lane], c[lane], d[lane], width, &insn});        \
    }

/* Each defines `function_lanes`. The first is for cheap functions: it computes idle lanes too, so
 * that the compiler can vectorize it. */
#define SOFT_FOR_ALL_LANES(function)                                                               \
    SOFT_LOOP_(SOFT_VECTORIZED, function, SOFT_ALL_LANES_APART (lane))
#define SOFT_FOR_ACTIVE_LANES(function) SOFT_LOOP_(, function, SOFT_EACH_LANE (lane, step->mask))

#endif
