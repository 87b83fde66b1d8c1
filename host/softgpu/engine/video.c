/* The video instructions, which work on one word, two halves or four bytes. */
#include "host/softgpu/engine/lanewise.h"

static struct soft_width part_width(const struct ptx_insn *insn, enum ptx_type type)
{
    unsigned bits = 32 / insn->vector;
    return (struct soft_width){bits, soft_low_bits(bits),
                               ptx_is_signed(type) ? UINT64_C(1) << (bits - 1) : 0};
}

static int64_t shift(const struct ptx_insn *insn, int64_t a, int64_t b)
{
    static const struct soft_width KEPT = {34, (UINT64_C(1) << 34) - 1, UINT64_C(1) << 33};
    unsigned count = insn->flags & PTX_CLAMP && b > 32 ? 32
                     : insn->flags & PTX_CLAMP         ? (unsigned)b
                                                       : b & 31;
    return insn->op == PTX_VSHR ? a >> count : (int64_t)soft_extend(KEPT, (uint64_t)a << count);
}

static int64_t operate(const struct ptx_insn *insn, int64_t a, int64_t b)
{
    switch (insn->op) {
    case PTX_VADD:
        return a + b;
    case PTX_VSUB:
        return a - b;
    case PTX_VAVRG:
        return (a + b + (a + b >= 0)) >> 1;
    case PTX_VABSDIFF:
        return a < b ? b - a : a - b;
    case PTX_VMIN:
        return a < b ? a : b;
    case PTX_VMAX:
        return a < b ? b : a;
    case PTX_VSET:
        return (insn->compare & (a < b ? PTX_LESS : a > b ? PTX_GREATER : PTX_EQUAL)) != 0;
    default:
        return shift(insn, a, b);
    }
}

static int64_t part_of(struct soft_lane x, unsigned index)
{
    const struct ptx_insn *insn = x.insn;
    /* A comparison names only the types of its inputs. */
    bool compares = insn->op == PTX_VSET;
    struct soft_width a = part_width(insn, compares ? insn->type : insn->source_type);
    struct soft_width b = part_width(insn, compares ? insn->source_type : insn->third_type);
    struct soft_width d = part_width(insn, insn->type);
    int64_t value = operate(insn, (int64_t)soft_extend(a, x.a >> index * a.bits),
                            (int64_t)soft_extend(b, x.b >> index * b.bits));
    int64_t least = -(int64_t)d.sign, most = (int64_t)(d.keep - d.sign);
    return !(insn->flags & PTX_SAT) ? value : value < least ? least : value > most ? most : value;
}

static inline uint64_t video(struct soft_lane x)
{
    const struct ptx_insn *insn = x.insn;
    unsigned bits = 32 / insn->vector;
    if (insn->mode == PTX_M_MIN || insn->mode == PTX_M_MAX) {
        int64_t value = part_of(x, 0);
        int64_t c = insn->op == PTX_VSET ? (uint32_t)x.c : (int64_t)soft_extend(x.width, x.c);
        return (uint64_t)((value < c) == (insn->mode == PTX_M_MIN) ? value : c);
    }
    uint64_t result = insn->mode == PTX_M_ADD ? x.c : 0;
    for (unsigned i = 0; i < insn->vector; i++) {
        uint64_t part = (uint64_t)part_of(x, i);
        result += insn->mode == PTX_M_ADD ? part : (part & soft_low_bits(bits)) << i * bits;
    }
    return result;
}
SOFT_FOR_ACTIVE_LANES(video)

void soft_video(const struct soft_step *step)
{
    soft_run_lanewise(step, video_lanes);
}
