#include <math.h>

#include "host/softgpu/engine/lanewise.h"
#include "host/softgpu/engine/real.h"

static uint32_t compare_integers(const struct soft_step *step, enum ptx_type type,
                                 const uint64_t *a, const uint64_t *b)
{
    struct soft_width width = soft_width_of(type);
    uint32_t less = 0, equal = 0, accepted = step->insn->compare;
    for (int lane = 0; lane < PTX_WARP_SIZE; lane++) {
        uint64_t left = soft_ordinal(width, a[lane]), right = soft_ordinal(width, b[lane]);
        less |= (uint32_t)(left < right) << lane;
        equal |= (uint32_t)(left == right) << lane;
    }
    return (accepted & PTX_LESS ? less : 0) | (accepted & PTX_EQUAL ? equal : 0) |
           (accepted & PTX_GREATER ? ~(less | equal) : 0);
}

static uint32_t compare_reals(const struct soft_step *step, enum ptx_type type, unsigned part,
                              const uint64_t *a, const uint64_t *b)
{
    uint32_t truths = 0;
    SOFT_EACH_LANE (lane, step->mask) {
        double left = soft_unpack(type, a[lane] >> 16 * part, step->insn->flags);
        double right = soft_unpack(type, b[lane] >> 16 * part, step->insn->flags);
        unsigned outcome = left < right    ? PTX_LESS
                           : left > right  ? PTX_GREATER
                           : left == right ? PTX_EQUAL
                                           : PTX_UNORDERED;
        truths |= (uint32_t)((step->insn->compare & outcome) != 0) << lane;
    }
    return truths;
}

/* The second result is that of a packed type's upper half, and otherwise the opposite of the
 * first. Both are then combined with the third operand. */
static void compare(const struct soft_step *step, enum ptx_type type, uint32_t truths[2])
{
    struct soft_lanes scratch[2];
    const uint64_t *a = soft_read(step, soft_input(step, 0), &scratch[0]);
    const uint64_t *b = soft_read(step, soft_input(step, 1), &scratch[1]);
    truths[0] = ptx_is_float(type) ? compare_reals(step, type, 0, a, b)
                                   : compare_integers(step, type, a, b);
    truths[1] = soft_parts(type) == 2 ? compare_reals(step, type, 1, a, b) : ~truths[0];
    if (step->insn->mode == PTX_PLAIN)
        return;
    uint32_t third = soft_read_predicate(step, soft_input(step, 2));
    for (int i = 0; i < 2; i++)
        truths[i] = step->insn->mode == PTX_M_AND  ? truths[i] & third
                    : step->insn->mode == PTX_M_OR ? truths[i] | third
                                                   : truths[i] ^ third;
}

static inline uint64_t accepts(const struct ptx_insn *insn, bool less, bool equal, bool greater)
{
    uint64_t outcomes = insn->compare, is_ordered = (uint64_t)less | equal | greater;
    return (outcomes / PTX_LESS & less) | (outcomes / PTX_EQUAL & equal) |
           (outcomes / PTX_GREATER & greater) | (outcomes / PTX_UNORDERED & (is_ordered ^ 1));
}

static inline uint64_t test_integers(struct soft_lane x)
{
    uint64_t a = soft_ordinal(x.width, x.a), b = soft_ordinal(x.width, x.b);
    return accepts(x.insn, a < b, a == b, b < a);
}
SOFT_FOR_ALL_LANES(test_integers)

static inline uint64_t test_singles(struct soft_lane x)
{
    float a = soft_as_float(x.a), b = soft_as_float(x.b);
    return accepts(x.insn, a < b, a == b, b < a);
}
SOFT_FOR_ALL_LANES(test_singles)

static void set_predicates(const struct soft_step *step)
{
    const struct ptx_insn *insn = step->insn;
    bool is_plain = insn->outputs == 1 && insn->mode == PTX_PLAIN && !(insn->flags & PTX_FTZ);
    if (is_plain && (insn->type == PTX_F32 || !ptx_is_float(insn->type))) {
        soft_run_lanewise(step, insn->type == PTX_F32 ? test_singles_lanes : test_integers_lanes);
        return;
    }
    uint32_t truths[2];
    compare(step, step->insn->type, truths);
    soft_write_predicate(step, soft_output(step, 0), truths[0]);
    if (step->insn->outputs == 2)
        soft_write_predicate(step, soft_output(step, 1), truths[1]);
}

static void set_value(const struct soft_step *step)
{
    const struct ptx_insn *insn = step->insn;
    uint32_t truths[2];
    compare(step, insn->source_type, truths);
    uint64_t yes = ptx_is_float(insn->type) ? soft_pack(insn->type, 1, PTX_NEAREST, 0) : UINT64_MAX;
    struct soft_lanes results;
    for (int lane = 0; lane < PTX_WARP_SIZE; lane++) {
        results.lane[lane] = truths[0] >> lane & 1 ? yes : 0;
        if (soft_parts(insn->source_type) == 2)
            results.lane[lane] =
                (results.lane[lane] & 0xffff) | (truths[1] >> lane & 1 ? yes << 16 : 0);
    }
    soft_write(step, soft_output(step, 0), results.lane);
}

static inline uint64_t select_by_sign(struct soft_lane x)
{
    if (x.insn->source_type == PTX_F32)
        return soft_unpack(PTX_F32, x.c, x.insn->flags) >= 0 ? x.a : x.b;
    return (int32_t)x.c >= 0 ? x.a : x.b;
}
SOFT_FOR_ACTIVE_LANES(select_by_sign)

static inline uint64_t classify(struct soft_lane x)
{
    double value = soft_unpack(x.insn->type, x.a, 0);
    switch (x.insn->mode) {
    case PTX_M_FINITE:
        return isfinite(value) != 0;
    case PTX_M_INFINITE:
        return isinf(value) != 0;
    case PTX_M_NUMBER:
        return !isnan(value);
    case PTX_M_NOTANUMBER:
        return isnan(value) != 0;
    case PTX_M_NORMAL: /* PTX counts zero as normal */
        return isfinite(value) && !soft_is_subnormal(x.insn->type, x.a);
    default:
        return soft_is_subnormal(x.insn->type, x.a);
    }
}
SOFT_FOR_ACTIVE_LANES(classify)

void soft_compare(const struct soft_step *step)
{
    if (step->insn->op == PTX_SETP)
        set_predicates(step);
    else if (step->insn->op == PTX_SET)
        set_value(step);
    else
        soft_run_lanewise(step, step->insn->op == PTX_SLCT ? select_by_sign_lanes : classify_lanes);
}
