#include "host/softgpu/engine/lanewise.h"

#define NOT_FOUND UINT32_MAX

/* The bytes that a mode of `prmt` picks, as the selectors of its plain form. */
static uint32_t permutation(enum ptx_mode mode, uint64_t control)
{
    static const uint16_t SELECTORS[][4] = {
        {0x3210, 0x4321, 0x5432, 0x6543}, /* f4e */
        {0x5670, 0x6701, 0x7012, 0x0123}, /* b4e */
        {0x0000, 0x1111, 0x2222, 0x3333}, /* rc8 */
        {0x3210, 0x3211, 0x3222, 0x3333}, /* ecl */
        {0x0000, 0x1110, 0x2210, 0x3210}, /* ecr */
        {0x1010, 0x3232, 0x1010, 0x3232}, /* rc16 */
    };
    return mode == PTX_PLAIN ? (uint32_t)control : SELECTORS[mode - PTX_M_F4E][control & 3];
}

/* A count of bits, as `.clamp` or `.wrap` reads it. */
static inline unsigned bit_count(struct soft_lane x, uint64_t count)
{
    return x.insn->flags & PTX_CLAMP && (uint32_t)count > 31 ? 32 : count & 31;
}

static inline uint64_t both(struct soft_lane x)
{
    return x.a & x.b;
}
SOFT_FOR_ALL_LANES(both)

static inline uint64_t either(struct soft_lane x)
{
    return x.a | x.b;
}
SOFT_FOR_ALL_LANES(either)

static inline uint64_t differ(struct soft_lane x)
{
    return x.a ^ x.b;
}
SOFT_FOR_ALL_LANES(differ)

static inline uint64_t invert(struct soft_lane x)
{
    return ~x.a;
}
SOFT_FOR_ALL_LANES(invert)

static inline uint64_t is_zero(struct soft_lane x)
{
    return (x.a & x.width.keep) == 0;
}
SOFT_FOR_ALL_LANES(is_zero)

static inline uint64_t look_up(struct soft_lane x)
{
    uint64_t result = 0;
    for (unsigned row = 0; row < 8; row++)
        result |= -(x.d >> row & 1) & (row & 4 ? x.a : ~x.a) & (row & 2 ? x.b : ~x.b) &
                  (row & 1 ? x.c : ~x.c);
    return result;
}
SOFT_FOR_ALL_LANES(look_up)

/* All ones if a shift by `count` leaves anything. */
static inline uint64_t in_range(uint64_t count)
{
    return -(uint64_t)((count & 0xffffffc0) == 0);
}

static inline uint64_t shift_left(struct soft_lane x)
{
    return x.a << (x.b & 63) & in_range(x.b);
}
SOFT_FOR_ALL_LANES(shift_left)

static inline uint64_t shift_right(struct soft_lane x)
{
    uint64_t value = soft_extend(x.width, x.a), fill = -(uint64_t)((x.a & x.width.sign) != 0);
    return ((value ^ fill) >> (x.b & 63) & in_range(x.b)) ^ fill;
}
SOFT_FOR_ALL_LANES(shift_right)

static inline uint64_t funnel_shift(struct soft_lane x)
{
    uint64_t pair = x.b << 32 | (uint32_t)x.a;
    return x.insn->mode == PTX_M_LEFT ? pair << bit_count(x, x.c) >> 32 : pair >> bit_count(x, x.c);
}
SOFT_FOR_ALL_LANES(funnel_shift)

static inline uint64_t permute(struct soft_lane x)
{
    uint64_t pair = x.b << 32 | (uint32_t)x.a, result = 0;
    uint32_t selectors = permutation(x.insn->mode, x.c);
    for (unsigned i = 0; i < 4; i++, selectors >>= 4) {
        uint64_t byte = pair >> 8 * (selectors & 7) & 0xff;
        result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
}
SOFT_FOR_ACTIVE_LANES(permute)

static inline uint64_t count_ones(struct soft_lane x)
{
    return (uint64_t)__builtin_popcountll(x.a & x.width.keep);
}
SOFT_FOR_ACTIVE_LANES(count_ones)

static inline uint64_t leading_zeros(struct soft_lane x)
{
    uint64_t value = x.a & x.width.keep;
    return value ? (unsigned)__builtin_clzll(value) + x.width.bits - 64 : x.width.bits;
}
SOFT_FOR_ACTIVE_LANES(leading_zeros)

static inline uint64_t find_highest(struct soft_lane x)
{
    x.a = x.a & x.width.sign ? ~x.a : x.a;
    uint64_t zeros = leading_zeros(x);
    if (zeros == x.width.bits)
        return NOT_FOUND;
    return x.insn->flags & PTX_SHIFTAMT ? zeros : x.width.bits - 1 - zeros;
}
SOFT_FOR_ACTIVE_LANES(find_highest)

static inline uint64_t find_nth(struct soft_lane x)
{
    int64_t offset = (int32_t)x.c, remaining = offset < 0 ? -offset : offset;
    uint32_t position = (uint32_t)x.b;
    if (offset == 0)
        return position < 32 && x.a >> position & 1 ? position : NOT_FOUND;
    for (; position < 32; position += offset < 0 ? UINT32_MAX : 1)
        if (x.a >> position & 1 && --remaining == 0)
            return position;
    return NOT_FOUND;
}
SOFT_FOR_ACTIVE_LANES(find_nth)

static inline uint64_t reverse(struct soft_lane x)
{
    uint64_t result = 0;
    for (unsigned i = 0; i < x.width.bits; i++)
        result = result << 1 | (x.a >> i & 1);
    return result;
}
SOFT_FOR_ACTIVE_LANES(reverse)

static inline uint64_t extract_field(struct soft_lane x)
{
    unsigned length = x.c & 0xff;
    x.b &= 0xff;
    uint64_t keep = soft_low_bits(length), sign = x.width.sign ? keep ^ keep >> 1 : 0;
    return soft_extend((struct soft_width){length, keep, sign}, shift_right(x));
}
SOFT_FOR_ACTIVE_LANES(extract_field)

static inline uint64_t insert_field(struct soft_lane x)
{
    unsigned position = x.c & 0xff;
    if (position >= x.width.bits)
        return x.b;
    uint64_t field = soft_low_bits(x.d & 0xff) << position;
    return (x.b & ~field) | (x.a << position & field);
}
SOFT_FOR_ACTIVE_LANES(insert_field)

static inline uint64_t extend_field(struct soft_lane x)
{
    x.c = bit_count(x, x.b);
    x.b = 0;
    return extract_field(x);
}
SOFT_FOR_ACTIVE_LANES(extend_field)

static inline uint64_t make_mask(struct soft_lane x)
{
    return soft_low_bits(bit_count(x, x.b)) << bit_count(x, x.a);
}
SOFT_FOR_ACTIVE_LANES(make_mask)

static inline uint64_t pack(struct soft_lane x)
{
    unsigned bits = x.width.bits / x.insn->inputs;
    uint64_t keep = soft_low_bits(bits), low = (x.a & keep) | (x.b & keep) << bits;
    return x.insn->inputs == 2 ? low : low | (x.c & keep) << 2 * bits | x.d << 3 * bits;
}
SOFT_FOR_ALL_LANES(pack)

static soft_lanewise *const LOOPS[PTX_UNPACK] = {
    [PTX_AND] = both_lanes,           [PTX_OR] = either_lanes,
    [PTX_XOR] = differ_lanes,         [PTX_NOT] = invert_lanes,
    [PTX_CNOT] = is_zero_lanes,       [PTX_LOP3] = look_up_lanes,
    [PTX_SHL] = shift_left_lanes,     [PTX_SHR] = shift_right_lanes,
    [PTX_SHF] = funnel_shift_lanes,   [PTX_PRMT] = permute_lanes,
    [PTX_POPC] = count_ones_lanes,    [PTX_CLZ] = leading_zeros_lanes,
    [PTX_BFIND] = find_highest_lanes, [PTX_FNS] = find_nth_lanes,
    [PTX_BREV] = reverse_lanes,       [PTX_BFE] = extract_field_lanes,
    [PTX_BFI] = insert_field_lanes,   [PTX_SZEXT] = extend_field_lanes,
    [PTX_BMSK] = make_mask_lanes,     [PTX_PACK] = pack_lanes,
};

static void unpack(const struct soft_step *step)
{
    struct soft_lanes scratch, rest;
    const uint64_t *whole = soft_read(step, soft_input(step, 0), &scratch);
    unsigned bits = ptx_type_bits(step->insn->type) / step->insn->outputs;
    for (unsigned part = 0; part < step->insn->outputs; part++) {
        for (int lane = 0; lane < PTX_WARP_SIZE; lane++)
            rest.lane[lane] = part ? rest.lane[lane] >> bits : whole[lane];
        soft_write(step, soft_output(step, part), rest.lane);
    }
}

void soft_bits(const struct soft_step *step)
{
    if (step->insn->op == PTX_UNPACK)
        unpack(step);
    else
        soft_run_lanewise(step, LOOPS[step->insn->op]);
}
