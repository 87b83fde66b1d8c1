#include "host/softgpu/engine/lanewise.h"

typedef unsigned __int128 wide;

static inline uint64_t first(struct soft_lane x)
{
    return soft_extend(x.width, x.a);
}

static inline uint64_t second(struct soft_lane x)
{
    return soft_extend(x.width, x.b);
}

static inline bool is_less(struct soft_lane x)
{
    return soft_ordinal(x.width, x.a) < soft_ordinal(x.width, x.b);
}

static uint64_t saturate32(uint64_t value)
{
    int64_t number = (int64_t)value;
    return (uint64_t)(number < INT32_MIN ? INT32_MIN : number > INT32_MAX ? INT32_MAX : number);
}

/* The addend of the instructions that allow `.sat`, which are all 32 bits wide. */
static uint64_t add_third(struct soft_lane x, uint64_t value)
{
    if (x.insn->flags & PTX_SAT)
        return saturate32(soft_extend(x.width, value) + soft_extend(x.width, x.c));
    return value + x.c;
}

static inline uint64_t rectify(struct soft_lane x, uint64_t value)
{
    return x.insn->flags & PTX_RELU && value & x.width.sign ? 0 : value;
}

/* Element `index` of those packed in `value`, signed if `type` is. */
static uint64_t element(uint64_t value, unsigned index, unsigned bits, enum ptx_type type)
{
    struct soft_width width = {bits, soft_low_bits(bits),
                               ptx_is_signed(type) ? 1U << (bits - 1) : 0};
    return soft_extend(width, value >> index * bits);
}

static inline uint64_t move(struct soft_lane x)
{
    return x.a;
}
SOFT_FOR_ALL_LANES(move)

static inline uint64_t add(struct soft_lane x)
{
    return x.a + x.b;
}
SOFT_FOR_ALL_LANES(add)

static inline uint64_t subtract(struct soft_lane x)
{
    return x.a - x.b;
}
SOFT_FOR_ALL_LANES(subtract)

static inline uint64_t add_saturated(struct soft_lane x)
{
    return saturate32(first(x) + second(x));
}
SOFT_FOR_ACTIVE_LANES(add_saturated)

static inline uint64_t subtract_saturated(struct soft_lane x)
{
    return saturate32(first(x) - second(x));
}
SOFT_FOR_ACTIVE_LANES(subtract_saturated)

static inline uint64_t multiply_low(struct soft_lane x)
{
    return x.a * x.b + x.c;
}
SOFT_FOR_ALL_LANES(multiply_low)

/* The CPU has vector products only of 32 bits. */
static inline uint64_t multiply_low32(struct soft_lane x)
{
    return (uint64_t)(uint32_t)x.a * (uint32_t)x.b + x.c;
}
SOFT_FOR_ALL_LANES(multiply_low32)

static inline uint64_t multiply_wide(struct soft_lane x)
{
    return first(x) * second(x) + x.c;
}
SOFT_FOR_ALL_LANES(multiply_wide)

static inline uint64_t multiply_high(struct soft_lane x)
{
    wide product = x.width.sign ? (wide)((__int128)(int64_t)first(x) * (int64_t)second(x))
                                : (wide)first(x) * second(x);
    return add_third(x, (uint64_t)(product >> x.width.bits));
}
SOFT_FOR_ACTIVE_LANES(multiply_high)

static inline uint64_t multiply24(struct soft_lane x)
{
    uint64_t product = element(x.a, 0, 24, x.insn->type) * element(x.b, 0, 24, x.insn->type);
    return add_third(x, x.insn->mode == PTX_M_HI ? product >> 16 : product);
}
SOFT_FOR_ACTIVE_LANES(multiply24)

static inline uint64_t add_distance(struct soft_lane x)
{
    return x.c + (is_less(x) ? x.b - x.a : x.a - x.b);
}
SOFT_FOR_ALL_LANES(add_distance)

/* PTX leaves the result of dividing by zero open. It must not trap. */
static inline uint64_t divide(struct soft_lane x)
{
    if (second(x) == 0)
        return UINT64_MAX;
    if (!x.width.sign)
        return first(x) / second(x);
    return second(x) == UINT64_MAX ? -x.a : (uint64_t)((int64_t)first(x) / (int64_t)second(x));
}
SOFT_FOR_ACTIVE_LANES(divide)

static inline uint64_t modulo(struct soft_lane x)
{
    return second(x) == 0 ? UINT64_MAX : x.a - divide(x) * x.b;
}
SOFT_FOR_ACTIVE_LANES(modulo)

static inline uint64_t absolute(struct soft_lane x)
{
    return x.a & x.width.sign ? -x.a : x.a;
}
SOFT_FOR_ALL_LANES(absolute)

static inline uint64_t negate(struct soft_lane x)
{
    return -x.a;
}
SOFT_FOR_ALL_LANES(negate)

static inline uint64_t minimum(struct soft_lane x)
{
    return rectify(x, is_less(x) ? x.a : x.b);
}
SOFT_FOR_ALL_LANES(minimum)

static inline uint64_t maximum(struct soft_lane x)
{
    return rectify(x, is_less(x) ? x.b : x.a);
}
SOFT_FOR_ALL_LANES(maximum)

static inline uint64_t on_pairs(struct soft_lane x)
{
    struct soft_lane half = x;
    half.width = soft_width_of(x.insn->type == PTX_S16X2 ? PTX_S16 : PTX_U16);
    uint64_t result = 0;
    for (unsigned shift = 0; shift < 32; shift += 16, half.a >>= 16, half.b >>= 16) {
        uint64_t part = x.insn->op == PTX_ADD_PAIRS   ? add(half)
                        : x.insn->op == PTX_MIN_PAIRS ? minimum(half)
                                                      : maximum(half);
        result |= (part & half.width.keep) << shift;
    }
    return result;
}
SOFT_FOR_ACTIVE_LANES(on_pairs)

static inline uint64_t dot_product(struct soft_lane x)
{
    unsigned count = x.insn->op == PTX_DP4A ? 4 : 2, skipped = x.insn->mode == PTX_M_HI ? 2 : 0;
    uint64_t sum = x.c;
    for (unsigned i = 0; i < count; i++)
        sum += element(x.a, i, 32 / count, x.insn->type) *
               element(x.b, skipped + i, 8, x.insn->source_type);
    return sum;
}
SOFT_FOR_ACTIVE_LANES(dot_product)

static inline uint64_t choose(struct soft_lane x)
{
    return x.b ^ ((x.a ^ x.b) & -(x.c & 1));
}
SOFT_FOR_ALL_LANES(choose)

static soft_lanewise *const LOOPS[PTX_CARRY_ADD] = {
    [PTX_MOV] = move_lanes,
    [PTX_ADD] = add_lanes,
    [PTX_SUB] = subtract_lanes,
    [PTX_ADD_SAT] = add_saturated_lanes,
    [PTX_SUB_SAT] = subtract_saturated_lanes,
    [PTX_MUL_LO] = multiply_low_lanes,
    [PTX_MAD_LO] = multiply_low_lanes,
    [PTX_MUL_WIDE] = multiply_wide_lanes,
    [PTX_MAD_WIDE] = multiply_wide_lanes,
    [PTX_MUL_HI] = multiply_high_lanes,
    [PTX_MAD_HI] = multiply_high_lanes,
    [PTX_MUL24] = multiply24_lanes,
    [PTX_SAD] = add_distance_lanes,
    [PTX_DIV] = divide_lanes,
    [PTX_REM] = modulo_lanes,
    [PTX_ABS] = absolute_lanes,
    [PTX_NEG] = negate_lanes,
    [PTX_MIN] = minimum_lanes,
    [PTX_MAX] = maximum_lanes,
    [PTX_DP4A] = dot_product_lanes,
    [PTX_DP2A] = dot_product_lanes,
    [PTX_SELP] = choose_lanes,
    [PTX_ADD_PAIRS] = on_pairs_lanes,
    [PTX_MIN_PAIRS] = on_pairs_lanes,
    [PTX_MAX_PAIRS] = on_pairs_lanes,
};

static void carry_lanes(const struct soft_step *step, const uint64_t *const *inputs,
                        uint64_t *results)
{
    const struct ptx_insn *insn = step->insn;
    struct soft_width width = soft_width_of(insn->type);
    uint32_t carries = insn->flags & PTX_CARRY_IN ? step->warp->carry : 0, carried = 0;
    SOFT_EACH_LANE (lane, step->mask) {
        uint64_t a = inputs[0][lane], b = inputs[1][lane];
        if (insn->op == PTX_CARRY_MAD) {
            a = insn->mode == PTX_M_HI ? multiply_high((struct soft_lane){a, b, 0, 0, width, insn})
                                       : a * b;
            b = inputs[2][lane];
        }
        wide other = (wide)(b & width.keep) + (carries >> lane & 1);
        wide sum = insn->op == PTX_CARRY_SUB ? (a & width.keep) - other : (a & width.keep) + other;
        results[lane] = (uint64_t)sum;
        carried |= (uint32_t)(sum >> width.bits & 1) << lane;
    }
    if (insn->flags & PTX_CARRY_OUT)
        step->warp->carry = (step->warp->carry & ~step->mask) | carried;
}

void soft_integer(const struct soft_step *step)
{
    const struct ptx_insn *insn = step->insn;
    soft_lanewise *loop = insn->op >= PTX_CARRY_ADD ? carry_lanes : LOOPS[insn->op];
    if ((insn->op == PTX_MUL_LO || insn->op == PTX_MAD_LO) && ptx_type_bits(insn->type) < 64)
        loop = multiply_low32_lanes;
    soft_run_lanewise(step, loop);
}
