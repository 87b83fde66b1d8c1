#include "codec/base/clock.h"
#include "host/softgpu/engine/machine.h"

enum {
    /* Where cooperative groups look for the address of the grid's workspace. */
    ENVREG_WORKSPACE_HIGH = 1,
    ENVREG_WORKSPACE_LOW = 2,
};

void soft_thread_id(const struct soft_step *step, uint32_t lane, uint32_t id[3])
{
    const uint32_t *block = step->engine->launch->shape.block;
    uint32_t thread = step->warp->index * PTX_WARP_SIZE + lane;
    id[0] = thread % block[0];
    id[1] = thread / block[0] % block[1];
    id[2] = thread / block[0] / block[1];
}

static uint64_t environment(const struct soft_engine *engine, uint64_t index)
{
    uint64_t workspace = engine->launch->cooperative ? (uintptr_t)engine->grid_workspace : 0;
    if (index == ENVREG_WORKSPACE_HIGH)
        return workspace >> 32;
    return index == ENVREG_WORKSPACE_LOW ? (uint32_t)workspace : 0;
}

static uint64_t uniform_special(const struct soft_step *step, const struct ptx_operand *operand)
{
    const struct soft_launch *launch = step->engine->launch;
    switch (operand->index) {
    case PTX_NTID:
        return launch->shape.block[operand->value];
    case PTX_CTAID:
        return step->block->id[operand->value];
    case PTX_NCTAID:
        return launch->shape.grid[operand->value];
    case PTX_WARPID:
        return step->warp->index;
    case PTX_NWARPID:
        return launch->model->threads / PTX_WARP_SIZE;
    case PTX_SMID:
        return step->block->multiprocessor;
    case PTX_NSMID:
        return launch->model->multiprocessors;
    case PTX_GRIDID:
        return launch->id;
    case PTX_CLOCK: /* it counts nanoseconds, whatever rate the device reports */
        return (uint64_t)vgpu_now() >> operand->value;
    case PTX_TOTAL_SMEM:
        return step->engine->shared_bytes;
    case PTX_DYNAMIC_SMEM:
        return launch->shape.dynamic_shared;
    default:
        return environment(step->engine, operand->value);
    }
}

static void read_thread_ids(const struct soft_step *step, uint64_t axis, uint64_t *values)
{
    const uint32_t *block = step->engine->launch->shape.block;
    uint32_t id[3];
    soft_thread_id(step, 0, id);
    for (int lane = 0; lane < PTX_WARP_SIZE; lane++) {
        values[lane] = id[axis];
        for (int carried = 0; carried < 3 && ++id[carried] == block[carried]; carried++)
            id[carried] = 0;
    }
}

static uint32_t lane_mask(uint32_t lane, uint64_t outcomes)
{
    uint32_t equal = 1U << lane, less = equal - 1;
    return (outcomes & PTX_LESS ? less : 0) | (outcomes & PTX_EQUAL ? equal : 0) |
           (outcomes & PTX_GREATER ? ~(less | equal) : 0);
}

static bool read_by_lane(const struct soft_step *step, const struct ptx_operand *operand,
                         uint64_t *values)
{
    if (operand->index == PTX_TID)
        read_thread_ids(step, operand->value, values);
    else if (operand->index == PTX_LANEID || operand->index == PTX_LANEMASK)
        for (uint32_t lane = 0; lane < PTX_WARP_SIZE; lane++)
            values[lane] = operand->index == PTX_LANEID ? lane : lane_mask(lane, operand->value);
    else
        return false;
    return true;
}

SOFT_VECTORIZED const uint64_t *soft_evaluate(const struct soft_step *step,
                                              const struct ptx_operand *operand,
                                              struct soft_lanes *scratch)
{
    uint64_t value = operand->value;
    if (operand->kind == PTX_REGISTER) {
        const uint64_t *lanes = step->frame->registers[operand->index].lane;
        for (int lane = 0; lane < PTX_WARP_SIZE; lane++)
            scratch->lane[lane] = ~lanes[lane];
        return scratch->lane;
    }
    if (operand->kind == PTX_SPECIAL) {
        if (read_by_lane(step, operand, scratch->lane))
            return scratch->lane;
        value = uniform_special(step, operand);
    } else if (operand->kind == PTX_VARIABLE) {
        value += step->engine->launch->variables[operand->index];
    } else if (operand->kind == PTX_IN_SHARED) {
        value += step->engine->launch->function->kernel->shared_offsets[operand->index];
    } else if (operand->kind == PTX_IN_FRAME) {
        value += step->frame->base;
    }
    for (int lane = 0; lane < PTX_WARP_SIZE; lane++)
        scratch->lane[lane] = value;
    return scratch->lane;
}

SOFT_VECTORIZED uint32_t soft_read_predicate(const struct soft_step *step,
                                             const struct ptx_operand *operand)
{
    struct soft_lanes scratch;
    const uint64_t *values = soft_read(step, operand, &scratch);
    uint32_t truths = 0;
    for (uint32_t lane = 0; lane < PTX_WARP_SIZE; lane++)
        truths |= ((uint32_t)values[lane] & 1) << lane;
    return truths;
}

SOFT_VECTORIZED void soft_write(const struct soft_step *step, const struct ptx_operand *operand,
                                const uint64_t *values)
{
    if (operand->kind != PTX_REGISTER)
        return;
    uint64_t *lanes = step->frame->registers[operand->index].lane;
    uint64_t mask = step->mask;
    SOFT_ALL_LANES_APART (lane)
        lanes[lane] ^= (lanes[lane] ^ values[lane]) & -(mask >> lane & 1);
}

SOFT_VECTORIZED void soft_write_predicate(const struct soft_step *step,
                                          const struct ptx_operand *operand, uint32_t truths)
{
    struct soft_lanes values;
    for (int lane = 0; lane < PTX_WARP_SIZE; lane++)
        values.lane[lane] = truths >> lane & 1;
    soft_write(step, operand, values.lane);
}
