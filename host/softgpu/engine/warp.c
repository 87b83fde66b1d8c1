/* Chooses which lanes of a warp run next, and runs them.
 *
 * Lanes in the deepest call and at the lowest rank go first, so those ahead wait where paths join.
 * Lanes that keep looping run out of patience and give way, sooner if they poll memory, so a lane
 * that holds a lock always gets to release it. */
#include <stdarg.h>
#include <stdio.h>

#include "codec/base/clock.h"
#include "host/softgpu/engine/machine.h"

enum {
    PATIENCE = 1 << 16, /* in turns of a loop */
    POLL_COST = PATIENCE / 32,
    SLEEP_MAX = 1000000, /* nanoseconds, as PTX says */
};

void soft_fault(const struct soft_step *step, uint32_t lane, CUresult fault, const char *format,
                ...)
{
    struct soft_engine *engine = step->engine;
    if (engine->fault != CUDA_SUCCESS)
        return;
    char text[sizeof engine->error->text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const uint32_t *block = step->block->id;
    uint32_t thread[3];
    soft_thread_id(step, lane, thread);
    engine->fault = vgpu_fail(engine->error, fault,
                              "kernel %.200s, PTX line %u, block (%u,%u,%u), thread (%u,%u,%u): %s",
                              engine->launch->function->name,
                              step->insn ? step->insn->line : engine->launch->function->line,
                              block[0], block[1], block[2], thread[0], thread[1], thread[2], text);
}

SOFT_VECTORIZED void soft_place(struct soft_warp *warp, uint32_t lanes, uint32_t pc)
{
    for (uint32_t lane = 0; lane < PTX_WARP_SIZE; lane++)
        warp->pc[lane] ^= (warp->pc[lane] ^ pc) & -(lanes >> lane & 1);
}

SOFT_VECTORIZED static void gather_around(struct soft_step *step, uint32_t leader, uint32_t lanes)
{
    const struct soft_warp *warp = step->warp;
    struct soft_frame *frame = warp->frame[leader];
    uint32_t pc = warp->pc[leader], together = 0;
    for (uint32_t lane = 0; lane < PTX_WARP_SIZE; lane++)
        together |= (uint32_t)((warp->pc[lane] == pc) & (warp->frame[lane] == frame)) << lane;
    step->frame = frame;
    step->insn = &frame->code->insns[pc];
    step->mask = together & lanes;
}

void soft_gather(struct soft_step *step, uint32_t lanes)
{
    gather_around(step, soft_first_lane(lanes), lanes);
}

static void choose(struct soft_step *step, uint32_t lanes)
{
    const struct soft_warp *warp = step->warp;
    soft_gather(step, lanes);
    if (step->mask == lanes)
        return;
    uint32_t leader = soft_first_lane(lanes);
    uint64_t best = UINT64_MAX;
    SOFT_EACH_LANE (lane, lanes) {
        const struct soft_frame *frame = warp->frame[lane];
        uint64_t order = (uint64_t)~frame->depth << 32 | frame->code->insns[warp->pc[lane]].rank;
        if (order < best) {
            best = order;
            leader = lane;
        }
    }
    gather_around(step, leader, lanes);
}

static void execute(const struct soft_step *step)
{
    enum ptx_op op = step->insn->op;
    if (op < PTX_FIRST_BITS) {
        soft_integer(step);
    } else if (op < PTX_FIRST_VIDEO) {
        soft_bits(step);
    } else if (op < PTX_FIRST_FLOAT) {
        soft_video(step);
    } else if (op < PTX_FIRST_COMPARE) {
        soft_float(step);
    } else if (op < PTX_CVT) {
        soft_compare(step);
    } else if (op < PTX_FIRST_MEMORY) {
        soft_convert(step);
    } else if (op < PTX_FIRST_ASYNC) {
        soft_memory(step);
    } else if (op < PTX_FIRST_MBARRIER) {
        soft_async_copy(step);
    } else if (op < PTX_FIRST_TEXTURE) {
        soft_mbarrier(step);
    } else if (op < PTX_ACTIVEMASK) {
        soft_texture(step);
    } else {
        struct soft_lanes scratch;
        struct ptx_operand mask = {.kind = PTX_IMMEDIATE, .value = step->mask};
        soft_write(step, soft_output(step, 0), soft_read(step, &mask, &scratch));
    }
    if (step->insn->flags & PTX_POLLS && step->warp->patience > 0)
        step->warp->patience -= POLL_COST;
}

/* Counts one turn of a loop, and returns whether the step's lanes must now give way. */
static bool tires(const struct soft_step *step)
{
    struct soft_warp *warp = step->warp;
    if (--warp->patience > 0)
        return false;
    warp->patience = PATIENCE;
    warp->yielded |= step->mask;
    return true;
}

static bool tires_by_jumping(const struct soft_step *step, uint32_t target)
{
    return step->frame->code->insns[target].rank <= step->insn->rank && tires(step);
}

static void branch_by_index(const struct soft_step *step)
{
    struct soft_lanes scratch;
    const uint64_t *indices = soft_read(step, soft_input(step, 0), &scratch);
    const struct ptx_operand *list = soft_input(step, 1);
    SOFT_EACH_LANE (lane, step->mask) {
        uint32_t index = (uint32_t)indices[lane];
        if (index >= list->value) {
            soft_fault(step, lane, CUDA_ERROR_INVALID_PC, "branch index %u is past its list",
                       index);
            return;
        }
        step->warp->pc[lane] = step->frame->code->operands[list->index + index].index;
    }
    tires(step);
}

static void doze(const struct soft_step *step, uint32_t next)
{
    struct soft_lanes scratch;
    const uint64_t *times = soft_read(step, soft_input(step, 0), &scratch);
    uint32_t time = (uint32_t)times[soft_first_lane(step->mask)];
    step->warp->asleep_until = vgpu_now() + (time < SLEEP_MAX ? time : SLEEP_MAX);
    step->warp->yielded |= step->mask;
    soft_place(step->warp, step->mask, next);
}

/* The step's lanes are placed at the instruction, and leave it only if this moves them. */
static void control(const struct soft_step *step, uint32_t pc)
{
    switch (step->insn->op) {
    case PTX_BRA:
        tires_by_jumping(step, soft_input(step, 0)->index);
        soft_place(step->warp, step->mask, soft_input(step, 0)->index);
        break;
    case PTX_BRX:
        branch_by_index(step);
        break;
    case PTX_CALL:
        tires(step);
        soft_call(step);
        break;
    case PTX_RET:
        soft_return(step);
        break;
    case PTX_EXIT:
        soft_exit(step);
        break;
    case PTX_TRAP:
        soft_fault(step, soft_first_lane(step->mask), CUDA_ERROR_LAUNCH_FAILED, "it ran a trap");
        break;
    case PTX_MULTIMEM:
        soft_fault(step, soft_first_lane(step->mask), CUDA_ERROR_ILLEGAL_ADDRESS,
                   "'multimem' needs multicast memory, which needs a real GPU");
        break;
    case PTX_CLUSTER_ARRIVE:
        step->warp->at_cluster |= step->mask;
        soft_place(step->warp, step->mask, pc + 1);
        break;
    case PTX_CLUSTER_WAIT:
        if (soft_cluster_has_arrived(step))
            soft_place(step->warp, step->mask, pc + 1);
        else
            step->warp->yielded |= step->mask;
        break;
    case PTX_NANOSLEEP:
        doze(step, pc + 1);
        break;
    default:
        if (step->insn->op >= PTX_FIRST_COLLECTIVE)
            soft_arrive_at_collective(step);
        else
            step->warp->at_barrier |= step->mask;
    }
}

/* Runs the step's lanes until they part, wait or fault. Unless they are `alone`, they also stop
 * where others may join them. */
static void run_together(struct soft_step *step, bool alone)
{
    const struct ptx_insn *insns = step->frame->code->insns;
    uint32_t lanes = step->mask, pc = (uint32_t)(step->insn - insns);
    for (bool stop = false; !stop; stop |= !alone && insns[pc].flags & PTX_JOINS) {
        const struct ptx_insn *insn = step->insn = &insns[pc];
        step->mask = lanes;
        if (insn->guard.kind != PTX_ABSENT)
            step->mask &= soft_read_predicate(step, &insn->guard);
        if (!step->mask) {
            pc++;
        } else if (insn->op < PTX_FIRST_CONTROL) {
            execute(step);
            stop = step->engine->fault != CUDA_SUCCESS;
            pc++;
        } else if (insn->op == PTX_BRA && step->mask == lanes) {
            pc = soft_input(step, 0)->index;
            stop = tires_by_jumping(step, pc);
        } else {
            soft_place(step->warp, lanes & ~step->mask, pc + 1);
            soft_place(step->warp, step->mask, pc);
            control(step, pc);
            return;
        }
    }
    soft_place(step->warp, lanes, pc);
}

static void start(struct soft_step *step)
{
    const uint32_t *block = step->engine->launch->shape.block;
    uint32_t threads = block[0] * block[1] * block[2] - step->warp->index * PTX_WARP_SIZE;
    step->warp->started = true;
    step->warp->patience = PATIENCE;
    soft_enter_kernel(step, threads < PTX_WARP_SIZE ? (1U << threads) - 1 : SOFT_ALL_LANES);
}

bool soft_run_warp(struct soft_step *step)
{
    struct soft_warp *warp = step->warp;
    if (!warp->started)
        start(step);
    if (warp->asleep_until && vgpu_now() < warp->asleep_until)
        return true;
    warp->asleep_until = 0;
    warp->yielded = 0;
    for (uint32_t lanes; (lanes = soft_runnable(warp) & ~warp->yielded) && !step->engine->fault;) {
        choose(step, lanes);
        run_together(step, step->mask == lanes);
        if (warp->at_collective)
            soft_settle_collectives(step);
        if (warp->at_barrier || step->block->barriers_in_use)
            soft_settle_barriers(step);
    }
    if (!warp->live && warp->copies.count)
        soft_finish_copies(step);
    return warp->yielded != 0;
}
