/* The state of a running kernel, and the parts that act on it. Private to engine/.
 *
 * Every register is 32 lanes of 64 bits. The bits above a value's type hold anything, so whoever
 * reads a value cuts it to its type. Each lane has its own place in the code; lanes at the same
 * place in the same frame run together. */
#ifndef VGPU_SOFTGPU_ENGINE_MACHINE_H
#define VGPU_SOFTGPU_ENGINE_MACHINE_H

#include "host/softgpu/engine/engine.h"

enum {
    SOFT_WARPS_PER_BLOCK = SOFT_THREADS_PER_BLOCK / PTX_WARP_SIZE,
    SOFT_RESIDENT_BLOCKS = SOFT_MULTIPROCESSORS * SOFT_BLOCKS_PER_MULTIPROCESSOR,
    SOFT_BARRIERS = 16,
    SOFT_PINNED_SPANS = 16,
};

#define SOFT_ALL_LANES UINT32_MAX

/* Runs the statement after it for each set bit of `mask`, lowest first. */
#define SOFT_EACH_LANE(lane, mask)                                                                 \
    for (uint32_t rest_##lane = (mask), (lane) = 0;                                                \
         rest_##lane && ((lane) = (uint32_t)__builtin_ctz(rest_##lane), true);                     \
         rest_##lane &= rest_##lane - 1)

struct soft_lanes {
    uint64_t lane[PTX_WARP_SIZE];
};

/* One call of a function, shared by the lanes that made it together. */
struct soft_frame {
    const struct ptx_function *function;
    const struct ptx_code *code;
    struct soft_frame *caller; /* or the next spare frame */
    uint32_t call;             /* the caller's instruction */
    uint32_t depth;
    uint32_t lanes; /* those that have not left it */
    uint32_t base;  /* of its locals in each lane's stack */
    uint32_t capacity;
    struct soft_lanes registers[];
};

struct soft_warp {
    uint32_t index;
    bool started;
    uint32_t live;
    uint32_t at_barrier, at_collective;
    uint32_t yielded; /* ran long enough; the others go first */
    uint32_t carry;
    int barrier; /* where the whole warp waits, or -1 */
    int32_t patience;
    int64_t asleep_until;
    uint32_t pc[PTX_WARP_SIZE];
    struct soft_frame *frame[PTX_WARP_SIZE];
    uint64_t offer[PTX_WARP_SIZE]; /* what a waiting lane brings to a collective */
    uint32_t members[PTX_WARP_SIZE];
    uint8_t *stacks;
    uint32_t stack_bytes; /* for each lane */
};

struct soft_barrier {
    uint32_t warps, expected_warps; /* expecting 0 means all that are live */
    uint32_t votes, voters;
};

struct soft_block {
    uint32_t id[3];
    uint32_t multiprocessor, warp_count, live_warps;
    uint32_t barriers_in_use;
    struct soft_barrier barriers[SOFT_BARRIERS];
    uint8_t *shared;
    uint32_t shared_capacity;
    struct soft_warp warps[SOFT_WARPS_PER_BLOCK];
};

struct soft_engine {
    const struct soft_launch *launch;
    uint32_t shared_bytes;
    CUresult fault;
    struct vgpu_error *error;
    struct soft_block *blocks[SOFT_RESIDENT_BLOCKS];
    struct soft_frame *spare_frames;
    struct soft_span spans[SOFT_PINNED_SPANS];
    uint32_t span_count, next_evicted;
    uint64_t viewed; /* the texture or surface object that `texels` describes, or 0 */
    struct soft_texels texels;
    uint32_t grid_workspace[2]; /* where cooperative groups count blocks at a grid barrier */
};

/* One instruction, and the lanes that run it. */
struct soft_step {
    struct soft_engine *engine;
    struct soft_block *block;
    struct soft_warp *warp;
    struct soft_frame *frame;
    const struct ptx_insn *insn;
    uint32_t mask;
};

static inline const struct ptx_operand *soft_output(const struct soft_step *step, unsigned index)
{
    return &step->frame->code->operands[step->insn->first + index];
}

static inline const struct ptx_operand *soft_input(const struct soft_step *step, unsigned index)
{
    return soft_output(step, step->insn->outputs + index);
}

static inline uint32_t soft_first_lane(uint32_t mask)
{
    return (uint32_t)__builtin_ctz(mask);
}

static inline uint32_t soft_runnable(const struct soft_warp *warp)
{
    return warp->live & ~(warp->at_barrier | warp->at_collective);
}

static inline uint8_t *soft_stack(const struct soft_warp *warp, uint32_t lane)
{
    return warp->stacks + (size_t)lane * warp->stack_bytes;
}

/* operand.c. soft_read gives a register's own lanes, or fills `scratch`. */
const uint64_t *soft_read(const struct soft_step *step, const struct ptx_operand *operand,
                          struct soft_lanes *scratch);
uint32_t soft_read_predicate(const struct soft_step *step, const struct ptx_operand *operand);
void soft_write(const struct soft_step *step, const struct ptx_operand *operand,
                const uint64_t *values);
void soft_write_predicate(const struct soft_step *step, const struct ptx_operand *operand,
                          uint32_t truths);
void soft_thread_id(const struct soft_step *step, uint32_t lane, uint32_t id[3]);

/* The units, each in the file of its name. */
void soft_integer(const struct soft_step *step);
void soft_bits(const struct soft_step *step);
void soft_float(const struct soft_step *step);
void soft_compare(const struct soft_step *step);
void soft_convert(const struct soft_step *step);
void soft_memory(const struct soft_step *step);
void soft_texture(const struct soft_step *step);

/* memory.c */
void soft_unpin_all(struct soft_engine *engine);

/* Where one lane's access lies, for an instruction with no state space. Null after a fault. */
uint8_t *soft_locate(const struct soft_step *step, uint32_t lane, uint64_t address, unsigned bytes,
                     bool writes);

/* system.c. The functions that the driver supplies; a call runs for one lane at a time. */
enum {
    SOFT_SYSTEM_PARAMS_MAX = 5
};
struct soft_system_call {
    const char *name;
    uint32_t results, params;
    uint64_t (*run)(const struct soft_step *step, uint32_t lane, const uint64_t *arguments);
    bool ends_kernel; /* as a failed assertion */
};
const struct soft_system_call *soft_system_call_named(const char *name);

/* print.c */
uint64_t soft_printf(const struct soft_step *step, uint32_t lane, const uint64_t *arguments);
uint64_t soft_print_assertion(const struct soft_step *step, uint32_t lane,
                              const uint64_t *arguments);

/* call.c */
void soft_enter_kernel(struct soft_step *step, uint32_t lanes);
void soft_call(const struct soft_step *step);
void soft_return(const struct soft_step *step);
void soft_exit(const struct soft_step *step);

/* collective.c and barrier.c. Arriving lanes wait; settling lets go those that can go on. */
void soft_arrive_at_collective(const struct soft_step *step);
void soft_settle_collectives(const struct soft_step *step);
void soft_settle_barriers(const struct soft_step *step);

/* warp.c. soft_run_warp ends when the warp is done, blocked or faulted, or (true) gives way. */
bool soft_run_warp(struct soft_step *step);
void soft_place(struct soft_warp *warp, uint32_t lanes, uint32_t pc);

/* Points `step` at the first of `lanes` and all of them that are in the same place. */
void soft_gather(struct soft_step *step, uint32_t lanes);

VGPU_PRINTF(4, 5)
void soft_fault(const struct soft_step *step, uint32_t lane, CUresult fault, const char *format,
                ...);

#endif
