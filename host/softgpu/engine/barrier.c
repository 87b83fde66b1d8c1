/* Barriers of a block. A warp arrives when all its live lanes have, and counts as 32 threads. */
#include "host/softgpu/engine/machine.h"

static uint32_t read_uniform(const struct soft_step *step, unsigned input)
{
    struct soft_lanes scratch;
    return (uint32_t)soft_read(step, soft_input(step, input),
                               &scratch)[soft_first_lane(step->mask)];
}

static void count_votes(struct soft_step group, struct soft_barrier *barrier)
{
    for (uint32_t rest = group.warp->live; rest; rest &= ~group.mask) {
        soft_gather(&group, rest);
        if (group.insn->op != PTX_BAR_RED)
            continue;
        uint32_t ayes = soft_read_predicate(&group, soft_input(&group, group.insn->inputs - 1U));
        barrier->votes += (uint32_t)__builtin_popcount(ayes & group.mask);
        barrier->voters += (uint32_t)__builtin_popcount(group.mask);
    }
}

static void release_warp(struct soft_step group, const struct soft_barrier *barrier)
{
    struct soft_warp *warp = group.warp;
    for (uint32_t rest = warp->live; rest; rest &= ~group.mask) {
        soft_gather(&group, rest);
        if (group.insn->op == PTX_BAR_RED) {
            struct soft_lanes results;
            enum ptx_mode mode = group.insn->mode;
            for (int lane = 0; lane < PTX_WARP_SIZE; lane++)
                results.lane[lane] = mode == PTX_M_POPC ? barrier->votes
                                     : mode == PTX_M_OR ? barrier->votes != 0
                                                        : barrier->votes == barrier->voters;
            soft_write(&group, soft_output(&group, 0), results.lane);
        }
        soft_place(warp, group.mask, warp->pc[soft_first_lane(group.mask)] + 1);
    }
    warp->at_barrier = 0;
    warp->barrier = -1;
}

static void arrive(struct soft_step group)
{
    soft_gather(&group, group.warp->live);
    bool votes = group.insn->op == PTX_BAR_RED;
    uint32_t id = read_uniform(&group, 0);
    uint32_t threads = group.insn->inputs > 1 + votes ? read_uniform(&group, 1) : 0;
    if (id >= SOFT_BARRIERS || threads % PTX_WARP_SIZE) {
        soft_fault(&group, soft_first_lane(group.mask), CUDA_ERROR_ILLEGAL_INSTRUCTION,
                   "barrier %u for %u threads: there are %d barriers, and they count whole warps",
                   id, threads, SOFT_BARRIERS);
        return;
    }
    struct soft_barrier *barrier = &group.block->barriers[id];
    if (!(group.block->barriers_in_use >> id & 1))
        *barrier = (struct soft_barrier){0};
    group.block->barriers_in_use |= 1U << id;
    barrier->warps++;
    barrier->expected_warps = threads / PTX_WARP_SIZE;
    group.warp->barrier = (int)id;
    if (votes)
        count_votes(group, barrier);
    if (group.insn->op == PTX_BAR_ARRIVE)
        release_warp(group, barrier);
}

void soft_settle_barriers(const struct soft_step *step)
{
    struct soft_block *block = step->block;
    struct soft_warp *warp = step->warp;
    if (warp->live && warp->at_barrier == warp->live && warp->barrier < 0)
        arrive(*step);
    SOFT_EACH_LANE (id, block->barriers_in_use) {
        const struct soft_barrier *barrier = &block->barriers[id];
        if (barrier->warps <
            (barrier->expected_warps ? barrier->expected_warps : block->live_warps))
            continue;
        struct soft_step waiter = *step;
        for (waiter.warp = block->warps; waiter.warp < block->warps + block->warp_count;
             waiter.warp++)
            if (waiter.warp->barrier >= 0 && (uint32_t)waiter.warp->barrier == id)
                release_warp(waiter, barrier);
        block->barriers_in_use &= ~(1U << id);
    }
}

/* A block is its own cluster. */
bool soft_cluster_has_arrived(const struct soft_step *step)
{
    struct soft_warp *warps = step->block->warps;
    if (!(step->warp->at_cluster & step->mask))
        return true;
    for (uint32_t i = 0; i < step->block->warp_count; i++)
        if (!warps[i].started || warps[i].live & ~warps[i].at_cluster)
            return false;
    for (uint32_t i = 0; i < step->block->warp_count; i++)
        warps[i].at_cluster = 0;
    return true;
}
