/* Frames: entering a kernel, calls, returns and exits. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "host/softgpu/engine/machine.h"

enum {
    DEPTH_MAX = 4096,
    STACK_MIN = 64,
};

static bool reserve_stack(struct soft_warp *warp, uint32_t bytes)
{
    if (warp->stacks && bytes <= warp->stack_bytes)
        return true;
    uint32_t each = STACK_MIN;
    while (each < bytes)
        each *= 2;
    uint8_t *stacks = malloc((size_t)each * PTX_WARP_SIZE);
    if (!stacks)
        return false;
    memset(stacks, SOFT_PATTERN, (size_t)each * PTX_WARP_SIZE);
    for (uint32_t lane = 0; warp->stacks && lane < PTX_WARP_SIZE; lane++)
        memcpy(stacks + (size_t)lane * each, soft_stack(warp, lane), warp->stack_bytes);
    free(warp->stacks);
    warp->stacks = stacks;
    warp->stack_bytes = each;
    return true;
}

static struct soft_frame *take_frame(struct soft_engine *engine, uint32_t registers)
{
    struct soft_frame *frame = engine->spare_frames;
    if (frame) {
        engine->spare_frames = frame->caller;
        if (frame->capacity >= registers)
            return frame;
        free(frame);
    }
    size_t size = sizeof *frame + registers * sizeof *frame->registers;
    frame = aligned_alloc(SOFT_VECTOR_BYTES, size);
    if (!frame)
        return NULL;
    memset(frame, 0, size);
    frame->capacity = registers;
    return frame;
}

/* Returns the frame's caller. */
static struct soft_frame *leave_frame(struct soft_engine *engine, struct soft_frame *frame,
                                      uint32_t lanes)
{
    struct soft_frame *caller = frame->caller;
    frame->lanes &= ~lanes;
    if (!frame->lanes) {
        frame->caller = engine->spare_frames;
        engine->spare_frames = frame;
    }
    return caller;
}

static void move_lanes(struct soft_warp *warp, uint32_t lanes, struct soft_frame *frame,
                       uint32_t pc)
{
    SOFT_EACH_LANE (lane, lanes) {
        warp->frame[lane] = frame;
        warp->pc[lane] = pc;
    }
}

/* Starts `function` for the step's lanes, called from the step's frame if it has one. */
static struct soft_frame *enter(const struct soft_step *step, const struct ptx_function *function)
{
    const struct ptx_code *code = function->code;
    struct soft_frame *caller = step->frame;
    uint32_t base =
        caller ? (uint32_t)ptx_align(caller->base + caller->code->frame_bytes, code->frame_align)
               : 0;
    uint32_t depth = caller ? caller->depth + 1 : 0, lane = soft_first_lane(step->mask);
    if (depth > DEPTH_MAX || base + code->frame_bytes > PTX_MAX_STACK_BYTES) {
        soft_fault(step, lane, CUDA_ERROR_ILLEGAL_ADDRESS, "the stack overflows, %u calls deep",
                   depth);
        return NULL;
    }
    struct soft_frame *frame = reserve_stack(step->warp, base + code->frame_bytes)
                                   ? take_frame(step->engine, code->registers)
                                   : NULL;
    if (!frame) {
        soft_fault(step, lane, CUDA_ERROR_LAUNCH_FAILED, "out of host memory");
        return NULL;
    }
    *frame = (struct soft_frame){.function = function,
                                 .code = code,
                                 .caller = caller,
                                 .call = caller ? step->warp->pc[lane] : 0,
                                 .depth = depth,
                                 .lanes = step->mask,
                                 .base = base,
                                 .capacity = frame->capacity};
    move_lanes(step->warp, step->mask, frame, 0);
    return frame;
}

void soft_enter_kernel(struct soft_step *step, uint32_t lanes)
{
    step->frame = NULL;
    step->insn = NULL;
    step->mask = lanes;
    if (enter(step, step->engine->launch->function))
        step->warp->live = lanes;
}

/* Copies an argument or a result between frames. Either end may be a register or a `.param`. */
static void pass(const struct soft_step *step, struct soft_frame *to,
                 const struct ptx_operand *target, struct soft_frame *from,
                 const struct ptx_operand *source)
{
    struct soft_step reader = *step;
    reader.frame = from;
    struct soft_lanes scratch;
    const uint64_t *values = soft_read(&reader, source, &scratch);
    size_t size = source->kind == PTX_IN_FRAME ? source->index : sizeof *values;
    size_t room = target->kind == PTX_IN_FRAME ? target->index : sizeof *values;
    size = size < room ? size : room;
    if (source->kind == PTX_IN_FRAME && (source->value > from->code->frame_bytes ||
                                         size > from->code->frame_bytes - source->value)) {
        soft_fault(step, soft_first_lane(step->mask), CUDA_ERROR_ILLEGAL_ADDRESS,
                   "an argument lies outside the caller's frame");
        return;
    }
    SOFT_EACH_LANE (lane, target->kind == PTX_ABSENT ? 0 : step->mask) {
        uint8_t *stack = soft_stack(step->warp, lane);
        memcpy(target->kind == PTX_IN_FRAME ? (void *)(stack + to->base + target->value)
                                            : &to->registers[target->index].lane[lane],
               source->kind == PTX_IN_FRAME ? (const void *)(stack + values[lane]) : &values[lane],
               size);
    }
}

static const struct ptx_function *find_callee(const struct soft_step *step, uint64_t address)
{
    const struct ptx_program *program = step->engine->launch->program;
    uint64_t index = address - program->code_base;
    uint32_t lane = soft_first_lane(step->mask);
    if (index >= program->function_count || program->functions[index].is_kernel) {
        soft_fault(step, lane, CUDA_ERROR_INVALID_PC,
                   "0x%" PRIx64 " is called, but is no function of this module", address);
        return NULL;
    }
    const struct ptx_function *callee = &program->functions[index];
    if (callee->decode_error)
        soft_fault(step, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "%s", callee->decode_error->text);
    else if (!callee->code)
        soft_fault(step, lane, CUDA_ERROR_LAUNCH_FAILED,
                   "the software device does not supply '%.200s'; this kernel needs a real GPU",
                   callee->name);
    else if (callee->code->results != step->insn->outputs ||
             callee->code->params + 1 != step->insn->inputs)
        soft_fault(step, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                   "a call does not match the parameters of '%.200s'", callee->name);
    else
        return callee;
    return NULL;
}

/* The function at `address` if it is one that the driver supplies, and the call suits it. */
static const struct soft_system_call *find_system_call(const struct soft_step *step,
                                                       uint64_t address)
{
    const struct ptx_program *program = step->engine->launch->program;
    uint64_t index = address - program->code_base;
    if (index >= program->function_count || program->functions[index].body.size)
        return NULL;
    const struct soft_system_call *call = soft_system_call_named(program->functions[index].name);
    return call && call->results >= step->insn->outputs && call->params + 1 == step->insn->inputs
               ? call
               : NULL;
}

/* Arguments and results pass through the registers of a frame that nothing enters. */
static void call_system(const struct soft_step *step, const struct soft_system_call *call)
{
    struct soft_frame *frame = take_frame(step->engine, SOFT_SYSTEM_PARAMS_MAX);
    uint32_t first = soft_first_lane(step->mask);
    if (!frame) {
        soft_fault(step, first, CUDA_ERROR_LAUNCH_FAILED, "out of host memory");
        return;
    }
    memset(frame->registers, 0, SOFT_SYSTEM_PARAMS_MAX * sizeof *frame->registers);
    for (uint32_t i = 0; i < call->params; i++)
        pass(step, frame, &(struct ptx_operand){.kind = PTX_REGISTER, .index = i}, step->frame,
             soft_input(step, 1 + i));
    SOFT_EACH_LANE (lane, step->mask) {
        uint64_t arguments[SOFT_SYSTEM_PARAMS_MAX];
        for (uint32_t i = 0; i < SOFT_SYSTEM_PARAMS_MAX; i++)
            arguments[i] = frame->registers[i].lane[lane];
        if (step->engine->fault == CUDA_SUCCESS)
            frame->registers[0].lane[lane] = call->run(step, lane, arguments);
    }
    if (step->insn->outputs)
        pass(step, step->frame, soft_output(step, 0), frame,
             &(struct ptx_operand){.kind = PTX_REGISTER});
    leave_frame(step->engine, frame, SOFT_ALL_LANES);
    if (call->ends_kernel)
        soft_fault(step, first, CUDA_ERROR_ASSERT, "an assertion failed");
    move_lanes(step->warp, step->mask, step->frame,
               (uint32_t)(step->insn - step->frame->code->insns) + 1);
}

void soft_call(const struct soft_step *step)
{
    struct soft_lanes scratch;
    const uint64_t *addresses = soft_read(step, soft_input(step, 0), &scratch);
    struct soft_step group = *step;
    for (uint32_t rest = step->mask; rest; rest &= ~group.mask) {
        uint64_t address = addresses[soft_first_lane(rest)];
        group.mask = 0;
        SOFT_EACH_LANE (lane, rest) {
            group.mask |= (uint32_t)(addresses[lane] == address) << lane;
        }
        const struct soft_system_call *system = find_system_call(&group, address);
        if (system) {
            call_system(&group, system);
            continue;
        }
        const struct ptx_function *callee = find_callee(&group, address);
        struct soft_frame *frame = callee ? enter(&group, callee) : NULL;
        if (!frame)
            return;
        const struct ptx_operand *params = frame->code->operands + frame->code->results;
        for (uint32_t i = 0; i < frame->code->params; i++)
            pass(&group, frame, &params[i], step->frame, soft_input(step, 1 + i));
    }
}

void soft_return(const struct soft_step *step)
{
    struct soft_frame *frame = step->frame, *caller = frame->caller;
    if (!caller) {
        soft_exit(step);
        return;
    }
    const struct ptx_operand *results =
        &caller->code->operands[caller->code->insns[frame->call].first];
    for (uint32_t i = 0; i < frame->code->results; i++)
        pass(step, caller, &results[i], frame, &frame->code->operands[i]);
    move_lanes(step->warp, step->mask, caller, frame->call + 1);
    leave_frame(step->engine, frame, step->mask);
}

void soft_exit(const struct soft_step *step)
{
    for (struct soft_frame *frame = step->frame; frame;)
        frame = leave_frame(step->engine, frame, step->mask);
    step->warp->live &= ~step->mask;
    step->block->live_warps -= !step->warp->live;
}
