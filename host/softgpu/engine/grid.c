/* Runs a grid's blocks. One runs at a time, to its end. Only when a block gives way, as it does
 * while it waits for another, does a further one start beside it; so any blocks that would fit on
 * the device together can wait for each other. */
#include <stdlib.h>
#include <string.h>

#include "host/softgpu/engine/machine.h"

enum progress {
    FINISHED,
    GAVE_WAY,
};

struct grid {
    uint32_t next[3];
    bool all_started;
    uint32_t started, resident;
};

struct soft_engine *soft_engine_create(void)
{
    return calloc(1, sizeof(struct soft_engine));
}

void soft_engine_destroy(struct soft_engine *engine)
{
    if (!engine)
        return;
    for (int i = 0; i < SOFT_RESIDENT_BLOCKS && engine->blocks[i]; i++) {
        for (int warp = 0; warp < SOFT_WARPS_PER_BLOCK; warp++) {
            free(engine->blocks[i]->warps[warp].stacks);
            free(engine->blocks[i]->warps[warp].copies.at);
        }
        free(engine->blocks[i]->copies.at);
        free(engine->blocks[i]->shared);
        free(engine->blocks[i]);
    }
    for (struct soft_frame *frame; (frame = engine->spare_frames); free(frame))
        engine->spare_frames = frame->caller;
    free(engine->matrices);
    free(engine);
}

static bool should_stop(const struct soft_engine *engine)
{
    return engine->fault != CUDA_SUCCESS ||
           atomic_load_explicit(engine->launch->cancel, memory_order_relaxed);
}

static uint32_t warps_per_block(const struct soft_shape *shape)
{
    return (shape->block[0] * shape->block[1] * shape->block[2] + PTX_WARP_SIZE - 1) /
           PTX_WARP_SIZE;
}

static bool has_room(const struct grid *grid, const struct soft_launch *launch)
{
    uint32_t blocks = grid->resident / launch->model->multiprocessors + 1;
    return blocks <= launch->model->blocks &&
           blocks * warps_per_block(&launch->shape) * PTX_WARP_SIZE <= launch->model->threads;
}

static struct soft_block *block_in_slot(struct soft_engine *engine, uint32_t slot)
{
    if (!engine->blocks[slot])
        engine->blocks[slot] = calloc(1, sizeof(struct soft_block));
    struct soft_block *block = engine->blocks[slot];
    if (!block || !engine->shared_bytes)
        return block;
    if (block->shared_capacity < engine->shared_bytes) {
        free(block->shared);
        block->shared = malloc(engine->shared_bytes);
        block->shared_capacity = block->shared ? engine->shared_bytes : 0;
    }
    if (!block->shared)
        return NULL;
    memset(block->shared, SOFT_PATTERN, engine->shared_bytes);
    return block;
}

static void start_block(struct soft_engine *engine, struct grid *grid)
{
    const struct soft_shape *shape = &engine->launch->shape;
    struct soft_block *block = block_in_slot(engine, grid->resident);
    if (!block) {
        engine->fault = vgpu_fail(engine->error, CUDA_ERROR_LAUNCH_FAILED, "out of host memory");
        return;
    }
    grid->resident++;
    memcpy(block->id, grid->next, sizeof block->id);
    block->multiprocessor = grid->started++ % engine->launch->model->multiprocessors;
    block->live_warps = block->warp_count = warps_per_block(shape);
    block->barriers_in_use = block->copies.count = 0;
    for (uint32_t i = 0; i < block->warp_count; i++) {
        struct soft_warp *warp = &block->warps[i];
        warp->index = i;
        warp->started = false;
        warp->live = warp->at_barrier = warp->at_collective = warp->at_cluster = warp->carry = 0;
        warp->copies.count = 0;
        warp->barrier = -1;
        warp->asleep_until = 0;
    }
    int axis = 0;
    while (axis < 3 && ++grid->next[axis] == shape->grid[axis])
        grid->next[axis++] = 0;
    grid->all_started = axis == 3;
}

static void report_deadlock(struct soft_step *step)
{
    step->warp = step->block->warps;
    for (uint32_t i = 0; i < step->block->warp_count; i++)
        if (!step->warp->live || step->block->warps[i].at_collective)
            step->warp = &step->block->warps[i];
    const struct soft_warp *warp = step->warp;
    soft_gather(step, warp->at_collective ? warp->at_collective : warp->live);
    soft_fault(step, soft_first_lane(step->mask), CUDA_ERROR_LAUNCH_FAILED,
               "it waits for threads that never come; check the barrier's count or member mask");
}

static enum progress run_block(struct soft_engine *engine, struct soft_block *block)
{
    struct soft_step step = {.engine = engine, .block = block};
    while (block->live_warps) {
        bool ran = false, gave_way = false;
        for (uint32_t i = 0; i < block->warp_count && !should_stop(engine); i++) {
            step.warp = &block->warps[i];
            if (step.warp->started && !soft_runnable(step.warp))
                continue;
            ran = true;
            gave_way |= soft_run_warp(&step);
        }
        if (gave_way || should_stop(engine))
            return GAVE_WAY;
        if (!ran)
            report_deadlock(&step);
    }
    return FINISHED;
}

/* Gives back the frames of threads that will never finish. */
static void abandon_block(struct soft_engine *engine, struct soft_block *block)
{
    struct soft_step step = {.engine = engine, .block = block};
    for (step.warp = block->warps; step.warp < block->warps + block->warp_count; step.warp++) {
        while (step.warp->live) {
            soft_gather(&step, step.warp->live);
            soft_exit(&step);
        }
    }
}

static void run_resident_blocks(struct soft_engine *engine, struct grid *grid)
{
    for (uint32_t slot = 0; slot < grid->resident;) {
        struct soft_block *block = engine->blocks[slot];
        if (run_block(engine, block) == GAVE_WAY) {
            slot++;
            continue;
        }
        engine->blocks[slot] = engine->blocks[--grid->resident];
        engine->blocks[grid->resident] = block;
    }
}

CUresult soft_engine_run(struct soft_engine *engine, const struct soft_launch *launch,
                         struct vgpu_error *error)
{
    engine->launch = launch;
    engine->error = error;
    engine->viewed = 0;
    engine->fault = CUDA_SUCCESS;
    engine->shared_bytes = launch->function->kernel->static_shared + launch->shape.dynamic_shared;
    engine->grid_workspace[0] = sizeof engine->grid_workspace;
    engine->grid_workspace[1] = 0;

    struct grid grid = {0};
    while ((grid.resident || !grid.all_started) && !should_stop(engine)) {
        if (!grid.all_started && has_room(&grid, launch))
            start_block(engine, &grid);
        run_resident_blocks(engine, &grid);
        if (grid.resident || !grid.all_started)
            launch->services->preempt(launch->context);
    }
    while (grid.resident)
        abandon_block(engine, engine->blocks[--grid.resident]);
    soft_unpin_all(engine);
    return engine->fault;
}
