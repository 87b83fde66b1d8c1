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
    SOFT_VECTOR_BYTES = 32,
    SOFT_BARRIERS = 16,
    SOFT_PINNED_SPANS = 16,
};

#define SOFT_ALL_LANES UINT32_MAX

/* Compiles a function a second time for CPUs with AVX2 and FMA, and has the loader choose. That
 * choice would run before a sanitizer has started. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__) &&                \
    !defined(__SANITIZE_THREAD__)
#define SOFT_VECTORIZED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define SOFT_VECTORIZED
#endif

/* Runs the statement after it for each set bit of `mask`, lowest first. */
#define SOFT_EACH_LANE(lane, mask)                                                                 \
    for (uint32_t rest_##lane = (mask), (lane) = 0;                                                \
         rest_##lane && ((lane) = (uint32_t)__builtin_ctz(rest_##lane), true);                     \
         rest_##lane &= rest_##lane - 1)

/* Runs it for all lanes, none of which reads what another writes. */
#ifdef __clang__
#define SOFT_ALL_LANES_APART(lane) for (uint64_t lane = 0; (lane) < PTX_WARP_SIZE; (lane)++)
#else
#define SOFT_ALL_LANES_APART(lane)                                                                 \
    _Pragma("GCC ivdep") for (uint64_t lane = 0; (lane) < PTX_WARP_SIZE; (lane)++)
#endif

struct soft_lanes {
    _Alignas(SOFT_VECTOR_BYTES) uint64_t lane[PTX_WARP_SIZE];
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

/* Asynchronous copies that have been started, oldest first. */
struct soft_copies {
    struct soft_copy *at;
    uint32_t count, capacity;
};

struct soft_warp {
    uint32_t index;
    bool started;
    uint32_t live;
    uint32_t at_barrier, at_collective;
    uint32_t yielded; /* ran long enough; the others go first */
    uint32_t carry;
    uint32_t at_cluster; /* arrived in this phase of the cluster's barrier */
    int barrier;         /* where the whole warp waits, or -1 */
    int32_t patience;
    int64_t asleep_until;
    uint32_t pc[PTX_WARP_SIZE];
    struct soft_frame *frame[PTX_WARP_SIZE];
    uint64_t offer[PTX_WARP_SIZE]; /* what a waiting lane brings to a collective */
    uint32_t members[PTX_WARP_SIZE];
    uint8_t *stacks;
    uint32_t stack_bytes;                 /* for each lane */
    struct soft_copies copies;            /* those that belong to a group */
    uint32_t committed[2][PTX_WARP_SIZE]; /* each lane's groups, of plain and of bulk copies */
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
    _Alignas(16) uint8_t reserved_shared[PTX_RESERVED_SHARED_BYTES];
    struct soft_copies copies; /* those that report to an mbarrier */
    uint64_t copies_started;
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
    double *matrices;           /* room for those of an `mma`, once there has been one */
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

/* operand.c */
const uint64_t *soft_evaluate(const struct soft_step *step, const struct ptx_operand *operand,
                              struct soft_lanes *scratch);
uint32_t soft_read_predicate(const struct soft_step *step, const struct ptx_operand *operand);
void soft_write(const struct soft_step *step, const struct ptx_operand *operand,
                const uint64_t *values);
void soft_write_predicate(const struct soft_step *step, const struct ptx_operand *operand,
                          uint32_t truths);
void soft_thread_id(const struct soft_step *step, uint32_t lane, uint32_t id[3]);

/* Gives a register's own lanes, or fills `scratch`. */
static inline const uint64_t *soft_read(const struct soft_step *step,
                                        const struct ptx_operand *operand,
                                        struct soft_lanes *scratch)
{
    if (operand->kind == PTX_REGISTER && !operand->negated)
        return step->frame->registers[operand->index].lane;
    return soft_evaluate(step, operand, scratch);
}

/* Where to put results for all lanes: the register itself, if no idle lane needs what it holds. If
 * that is `spare`, soft_write must follow. */
static inline uint64_t *soft_destination(const struct soft_step *step,
                                         const struct ptx_operand *operand,
                                         struct soft_lanes *spare)
{
    bool is_direct = operand->kind == PTX_REGISTER && step->mask == step->frame->lanes;
    return is_direct ? step->frame->registers[operand->index].lane : spare->lane;
}

/* The units, each in the file of its name. */
void soft_integer(const struct soft_step *step);
void soft_bits(const struct soft_step *step);
void soft_video(const struct soft_step *step);
void soft_float(const struct soft_step *step);
void soft_compare(const struct soft_step *step);
void soft_convert(const struct soft_step *step);
void soft_memory(const struct soft_step *step);
void soft_texture(const struct soft_step *step);
void soft_async_copy(const struct soft_step *step);
void soft_mbarrier(const struct soft_step *step);
void soft_matrix(const struct soft_step *step);

/* memory.c */
void soft_unpin_all(struct soft_engine *engine);
void soft_read_addresses(const struct soft_step *step, unsigned input, enum ptx_space space,
                         struct soft_lanes *addresses);

/* Where one lane's access lies, in the instruction's state space or another. Null after a fault. */
uint8_t *soft_locate(const struct soft_step *step, uint32_t lane, uint64_t address, unsigned bytes,
                     bool writes);

uint8_t *soft_locate_in(const struct soft_step *step, enum ptx_space space, uint32_t lane,
                        uint64_t address, unsigned bytes, bool writes);

/* async_copy.c. Each finishes copies: all of the step's warp, or those that report to `mbarrier`.
 */
void soft_finish_copies(const struct soft_step *step);
void soft_finish_copies_for(const struct soft_step *step, const uint64_t *mbarrier);

/* mbarrier.c. Finding gives null after a fault. Updating adds to the arrivals and the bytes that
 * the phase waits for. */
uint64_t *soft_mbarrier_find(const struct soft_step *step, enum ptx_space space, uint32_t lane,
                             uint64_t address);
void soft_mbarrier_update(const struct soft_step *step, uint32_t lane, uint64_t *mbarrier,
                          int64_t arrivals, int64_t bytes);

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

/* Whether the phase is over in which the step's lanes arrived at the cluster's barrier. */
bool soft_cluster_has_arrived(const struct soft_step *step);

/* warp.c. soft_run_warp ends when the warp is done, blocked or faulted, or (true) gives way. */
bool soft_run_warp(struct soft_step *step);
void soft_place(struct soft_warp *warp, uint32_t lanes, uint32_t pc);

/* Points `step` at the first of `lanes` and all of them that are in the same place. */
void soft_gather(struct soft_step *step, uint32_t lanes);

VGPU_PRINTF(4, 5)
void soft_fault(const struct soft_step *step, uint32_t lane, CUresult fault, const char *format,
                ...);

#endif
