/* Shuffles, votes, matches, reductions and elections. A lane leaves its value and waits until every
 * live lane of its member mask has come with the same mask, by whatever path. */
#include "host/softgpu/engine/lanewise.h"

/* Sets `*source`, and returns whether it is in range. */
static bool shuffle_source(enum ptx_mode mode, int lane, uint64_t b, uint64_t c, int *source)
{
    int distance = (int)(b & 31), segment = (int)(c >> 8 & 31);
    int bound = (lane & segment) | ((int)(c & 31) & ~segment);
    if (mode == PTX_M_UP)
        *source = lane - distance;
    else if (mode == PTX_M_DOWN)
        *source = lane + distance;
    else
        *source = mode == PTX_M_BFLY ? lane ^ distance : (lane & segment) | (distance & ~segment);
    return mode == PTX_M_UP ? *source >= bound : *source <= bound;
}

/* This, `combine` and `elect` return the lanes whose second result is true. */
static uint32_t shuffle(const struct soft_step *step, uint32_t present, uint64_t *results)
{
    struct soft_lanes scratch[2];
    const uint64_t *b = soft_read(step, soft_input(step, 1), &scratch[0]);
    const uint64_t *c = soft_read(step, soft_input(step, 2), &scratch[1]);
    uint32_t in_range = 0;
    SOFT_EACH_LANE (lane, step->mask) {
        int source;
        if (shuffle_source(step->insn->mode, (int)lane, b[lane], c[lane], &source))
            in_range |= 1U << lane;
        else
            source = (int)lane;
        /* PTX leaves the value of an absent lane open. */
        results[lane] = present >> source & 1 ? step->warp->offer[source] : 0;
    }
    return in_range;
}

static uint32_t lanes_offering(const struct soft_step *step, uint32_t members, uint64_t value,
                               uint64_t keep)
{
    uint32_t found = 0;
    SOFT_EACH_LANE (lane, members) {
        found |= (uint32_t)(((step->warp->offer[lane] ^ value) & keep) == 0) << lane;
    }
    return found;
}

static uint64_t vote(const struct soft_step *step, uint32_t members)
{
    uint32_t ayes = lanes_offering(step, members, 1, 1);
    if (step->insn->mode == PTX_M_BALLOT)
        return ayes;
    if (step->insn->mode == PTX_M_ANY)
        return ayes != 0;
    return ayes == members || (step->insn->mode == PTX_M_UNI && ayes == 0);
}

static uint64_t reduce(const struct soft_step *step, uint32_t members)
{
    struct soft_width width = soft_width_of(step->insn->type);
    enum ptx_mode mode = step->insn->mode;
    uint64_t total = step->warp->offer[soft_first_lane(members)];
    SOFT_EACH_LANE (lane, members & (members - 1)) {
        uint64_t value = step->warp->offer[lane];
        if (mode == PTX_M_ADD)
            total += value;
        else if (mode == PTX_M_AND)
            total &= value;
        else if (mode == PTX_M_OR)
            total |= value;
        else if (mode == PTX_M_XOR)
            total ^= value;
        else if ((soft_ordinal(width, value) < soft_ordinal(width, total)) == (mode == PTX_M_MIN))
            total = value;
    }
    return total;
}

static uint32_t combine(const struct soft_step *step, uint32_t present, uint64_t *results)
{
    const struct ptx_insn *insn = step->insn;
    uint32_t unanimous = 0, known_for = 0;
    uint64_t result = 0;
    SOFT_EACH_LANE (lane, step->mask) {
        uint32_t members = step->warp->members[lane] & present;
        if (insn->op == PTX_MATCH) {
            result = lanes_offering(step, members, step->warp->offer[lane],
                                    soft_width_of(insn->type).keep);
            unanimous |= (uint32_t)(result == members) << lane;
            result = insn->mode == PTX_M_ALL && result != members ? 0 : result;
        } else if (members != known_for) {
            result = insn->op == PTX_VOTE ? vote(step, members) : reduce(step, members);
            known_for = members;
        }
        results[lane] = result;
    }
    return unanimous;
}

static uint32_t elect(const struct soft_step *step, uint32_t present, uint64_t *results)
{
    uint32_t elected = 0;
    SOFT_EACH_LANE (lane, step->mask) {
        results[lane] = soft_first_lane(step->warp->members[lane] & present);
        elected |= 1U << results[lane];
    }
    return elected;
}

/* Completes the instruction for the step's lanes, out of all that are `present`. */
static void finish(const struct soft_step *step, uint32_t present)
{
    struct soft_warp *warp = step->warp;
    enum ptx_op op = step->insn->op;
    if (op >= PTX_FIRST_MATRIX) {
        soft_matrix(step);
    } else if (op != PTX_BAR_WARP) {
        struct soft_lanes results;
        uint32_t truths = (op == PTX_SHFL    ? shuffle
                           : op == PTX_ELECT ? elect
                                             : combine)(step, present, results.lane);
        soft_write(step, soft_output(step, 0), results.lane);
        if (step->insn->outputs == 2)
            soft_write_predicate(step, soft_output(step, 1), truths);
    }
    warp->at_collective &= ~step->mask;
    soft_place(warp, step->mask, warp->pc[soft_first_lane(step->mask)] + 1);
}

void soft_arrive_at_collective(const struct soft_step *step)
{
    struct soft_warp *warp = step->warp;
    struct soft_lanes scratch[2];
    const uint64_t *offers = soft_read(step, soft_input(step, 0), &scratch[0]);
    const uint64_t *members =
        soft_read(step, soft_input(step, step->insn->inputs - 1U), &scratch[1]);
    uint32_t awaited = 0;
    SOFT_EACH_LANE (lane, step->mask) {
        warp->offer[lane] = offers[lane];
        /* PTX leaves open what a lane gets that is outside its own mask. */
        warp->members[lane] = (uint32_t)members[lane] | 1U << lane;
        awaited |= warp->members[lane];
    }
    if (awaited & warp->live & ~step->mask)
        warp->at_collective |= step->mask;
    else
        finish(step, step->mask);
}

void soft_settle_collectives(const struct soft_step *step)
{
    struct soft_warp *warp = step->warp;
    for (uint32_t rest = warp->at_collective; rest;) {
        uint32_t members = warp->members[soft_first_lane(rest)] & warp->live, present = 0;
        SOFT_EACH_LANE (lane, rest) {
            present |= (uint32_t)((warp->members[lane] & warp->live) == members) << lane;
        }
        rest &= ~present;
        struct soft_step group = *step;
        for (uint32_t ready = members & ~present ? 0 : present; ready; ready &= ~group.mask) {
            soft_gather(&group, ready);
            finish(&group, present);
        }
    }
}
