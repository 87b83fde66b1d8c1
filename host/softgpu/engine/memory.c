/* Loads, stores and atomics. Every address is checked against the memory that it claims to be in.
 */
#include <inttypes.h>

#include "host/softgpu/engine/atomic.h"
#include "host/softgpu/engine/lanewise.h"

/* Addresses from `first` on that are known to be good, and where they are on the host. */
struct window {
    uint64_t first, size;
    uint8_t *host;
    enum ptx_space space;
    bool writable;
};

struct access {
    const struct soft_step *step;
    const uint64_t *bases;
    uint64_t base_bits, offset, address_bits;
    unsigned bytes; /* of one lane's whole vector */
    bool writes;
    struct window window; /* the last lane's, which usually suits the next */
    struct soft_lanes scratch;
};

static uint64_t generic_base(enum ptx_space space)
{
    if (space == PTX_SHARED)
        return PTX_SHARED_WINDOW;
    return space == PTX_LOCAL ? PTX_LOCAL_WINDOW : space == PTX_PARAM ? PTX_PARAM_WINDOW : 0;
}

static enum ptx_space space_of(uint64_t generic)
{
    for (enum ptx_space space = PTX_SHARED; space <= PTX_PARAM; space++)
        if (generic - generic_base(space) < PTX_WINDOW_BYTES)
            return space;
    return PTX_GLOBAL;
}

void soft_unpin_all(struct soft_engine *engine)
{
    while (engine->span_count)
        engine->launch->services->unpin(&engine->spans[--engine->span_count]);
}

static const struct soft_span *find_span(struct soft_engine *engine, uint64_t address)
{
    for (uint32_t i = 0; i < engine->span_count; i++)
        if (address - engine->spans[i].base < engine->spans[i].size)
            return &engine->spans[i];
    struct soft_span span;
    if (!engine->launch->services->pin(engine->launch->context, address, &span))
        return NULL;
    struct soft_span *slot;
    if (engine->span_count < SOFT_PINNED_SPANS) {
        slot = &engine->spans[engine->span_count++];
    } else {
        slot = &engine->spans[engine->next_evicted++ % SOFT_PINNED_SPANS];
        engine->launch->services->unpin(slot);
    }
    *slot = span;
    return slot;
}

static struct window global_window(struct soft_engine *engine, uint64_t address)
{
    uint64_t workspace = (uintptr_t)engine->grid_workspace;
    if (engine->launch->cooperative && address - workspace < sizeof engine->grid_workspace)
        return (struct window){workspace, sizeof engine->grid_workspace, soft_pointer(workspace),
                               PTX_GLOBAL, true};
    const struct soft_span *span = find_span(engine, address);
    if (!span)
        return (struct window){.space = PTX_GLOBAL};
    return (struct window){span->base, span->size, soft_pointer(span->base), PTX_GLOBAL,
                           span->writable};
}

static struct window find_window(const struct soft_step *step, uint32_t lane, uint64_t address)
{
    const struct soft_launch *launch = step->engine->launch;
    enum ptx_space space = step->insn->space;
    uint64_t origin = 0;
    if (space == PTX_GENERIC) {
        space = space_of(address);
        origin = generic_base(space);
    }
    if (space == PTX_SHARED)
        return (struct window){origin, step->engine->shared_bytes, step->block->shared, space,
                               true};
    if (space == PTX_PARAM && address - origin >= PTX_KERNEL_PARAMS)
        return (struct window){origin + PTX_KERNEL_PARAMS, launch->function->param_bytes,
                               (uint8_t *)launch->params, space, false};
    if (space == PTX_LOCAL || space == PTX_PARAM)
        return (struct window){origin, step->frame->base + step->frame->code->frame_bytes,
                               soft_stack(step->warp, lane), PTX_LOCAL, true};
    return global_window(step->engine, address);
}

static inline bool holds(const struct window *window, uint64_t address, unsigned bytes)
{
    uint64_t offset = address - window->first;
    return offset < window->size && window->size - offset >= bytes;
}

static uint8_t *locate_anew(struct access *access, uint32_t lane, uint64_t address)
{
    static const char *const SPACES[] = {[PTX_GLOBAL] = "global",
                                         [PTX_SHARED] = "shared",
                                         [PTX_LOCAL] = "local",
                                         [PTX_PARAM] = "parameter"};
    struct window window = find_window(access->step, lane, address);
    CUresult fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    const char *problem = NULL;
    if (address & (access->bytes - 1)) {
        fault = CUDA_ERROR_MISALIGNED_ADDRESS;
        problem = "misaligned";
    } else if (access->step->insn->op == PTX_ATOM && window.space >= PTX_LOCAL) {
        fault = CUDA_ERROR_INVALID_ADDRESS_SPACE;
        problem = "atomic, which that memory does not allow";
    } else if (!holds(&window, address, access->bytes)) {
        problem = "out of bounds";
    } else if (access->writes && !window.writable) {
        problem = "to read-only memory";
    }
    if (problem) {
        soft_fault(access->step, lane, fault, "a %u-byte %s of %s address 0x%" PRIx64 " is %s",
                   access->bytes, access->writes ? "write" : "read", SPACES[window.space], address,
                   problem);
        return NULL;
    }
    access->window = window;
    if (window.space == PTX_LOCAL) /* each lane has its own */
        access->window.size = 0;
    return window.host + (address - window.first);
}

uint8_t *soft_locate(const struct soft_step *step, uint32_t lane, uint64_t address, unsigned bytes,
                     bool writes)
{
    struct access access;
    access.step = step;
    access.bytes = bytes;
    access.writes = writes;
    return locate_anew(&access, lane, address);
}

static inline uint64_t address_of(const struct access *access, uint32_t lane)
{
    return ((access->bases[lane] & access->base_bits) + access->offset) & access->address_bits;
}

/* Null after a fault. */
static inline uint8_t *locate(struct access *access, uint32_t lane)
{
    uint64_t address = address_of(access, lane);
    if (holds(&access->window, address, access->bytes) && !(address & (access->bytes - 1)))
        return access->window.host + (address - access->window.first);
    return locate_anew(access, lane, address);
}

/* The usual case, in which a whole warp stays inside the window of its first lane. Sets each lane's
 * offset in it. Free of branches, so that the compiler can vectorize it. */
static bool locate_together(struct access *access, uint64_t *restrict offsets)
{
    if (access->step->mask != SOFT_ALL_LANES || !locate(access, 0) || !access->window.size)
        return false;
    uint64_t first = access->window.first, last = access->window.size - access->bytes;
    uint64_t low_bits = 0, signs = 0;
    for (uint32_t lane = 0; lane < PTX_WARP_SIZE; lane++) {
        uint64_t address = address_of(access, lane);
        offsets[lane] = address - first;
        low_bits |= address;
        signs |= offsets[lane] | (last - offsets[lane]);
    }
    return !(low_bits & (access->bytes - 1)) && !(signs >> 63);
}

/* Inlined with each constant size, which leaves one instruction in the loop. */
static inline void gather(const uint8_t *host, const uint64_t *offsets, unsigned bytes,
                          uint64_t *values)
{
    for (int lane = 0; lane < PTX_WARP_SIZE; lane++)
        values[lane] = soft_load(host + offsets[lane], bytes);
}

static void load_together(const uint8_t *host, const uint64_t *offsets, struct soft_width width,
                          uint64_t *values)
{
    if (width.bits == 32)
        gather(host, offsets, 4, values);
    else if (width.bits == 64)
        gather(host, offsets, 8, values);
    else
        gather(host, offsets, width.bits / 8, values);
    for (int lane = 0; width.sign && lane < PTX_WARP_SIZE; lane++)
        values[lane] = soft_extend(width, values[lane]);
}

static void access_init(struct access *access, const struct soft_step *step)
{
    const struct ptx_insn *insn = step->insn;
    const struct ptx_operand *address = soft_input(step, 0);
    bool in_register = address->kind == PTX_REGISTER;
    access->step = step;
    access->bases = soft_read(step, address, &access->scratch);
    access->base_bits = in_register ? soft_low_bits(address->bits) : UINT64_MAX;
    access->offset = in_register ? address->value : 0;
    access->address_bits = insn->space >= PTX_SHARED ? UINT32_MAX : UINT64_MAX;
    access->bytes = ptx_type_bits(insn->type) / 8 * insn->vector;
    access->writes = insn->op != PTX_LD;
    access->window = (struct window){0};
}

static void load(const struct soft_step *step)
{
    struct access access;
    access_init(&access, step);
    struct soft_width width = soft_width_of(step->insn->type);
    unsigned count = step->insn->vector, bytes = width.bits / 8;
    struct soft_lanes values[PTX_MAX_VECTOR], offsets;
    bool together = locate_together(&access, offsets.lane);
    for (unsigned i = 0; together && i < count; i++)
        load_together(access.window.host + (size_t)i * bytes, offsets.lane, width, values[i].lane);
    SOFT_EACH_LANE (lane, together ? 0 : step->mask) {
        const uint8_t *where = locate(&access, lane);
        if (!where)
            return;
        for (unsigned i = 0; i < count; i++, where += bytes)
            values[i].lane[lane] = soft_extend(width, soft_load(where, bytes));
    }
    for (unsigned i = 0; i < count; i++)
        soft_write(step, soft_output(step, i), values[i].lane);
}

static void store(const struct soft_step *step)
{
    struct access access;
    access_init(&access, step);
    unsigned count = step->insn->vector, bytes = ptx_type_bits(step->insn->type) / 8;
    struct soft_lanes scratch[PTX_MAX_VECTOR];
    const uint64_t *values[PTX_MAX_VECTOR];
    for (unsigned i = 0; i < count; i++)
        values[i] = soft_read(step, soft_input(step, 1 + i), &scratch[i]);
    SOFT_EACH_LANE (lane, step->mask) {
        uint8_t *where = locate(&access, lane);
        if (!where)
            return;
        for (unsigned i = 0; i < count; i++, where += bytes)
            soft_store(where, bytes, values[i][lane]);
    }
}

static void update(const struct soft_step *step)
{
    struct access access;
    access_init(&access, step);
    struct soft_lanes scratch[2], old;
    const uint64_t *b = soft_read(step, soft_input(step, 1), &scratch[0]);
    const uint64_t *c = soft_read(step, soft_input(step, step->insn->inputs - 1U), &scratch[1]);
    SOFT_EACH_LANE (lane, step->mask) {
        uint8_t *where = locate(&access, lane);
        if (!where)
            return;
        old.lane[lane] = soft_atomic(step->insn, access.window.space, where, b[lane], c[lane]);
    }
    if (step->insn->outputs)
        soft_write(step, soft_output(step, 0), old.lane);
}

static inline uint64_t to_generic(struct soft_lane x)
{
    return x.a + generic_base(x.insn->space);
}
SOFT_FOR_ALL_LANES(to_generic)

static inline uint64_t from_generic(struct soft_lane x)
{
    return x.a - generic_base(x.insn->space);
}
SOFT_FOR_ALL_LANES(from_generic)

/* Constant variables are the read-only part of global memory. */
static void test_space_lanes(const struct soft_step *step, const uint64_t *const *inputs,
                             uint64_t *restrict results)
{
    const struct soft_launch *launch = step->engine->launch;
    SOFT_EACH_LANE (lane, step->mask) {
        uint64_t address = inputs[0][lane];
        enum ptx_space space = space_of(address);
        bool could_be_constant = space == PTX_GLOBAL && step->insn->space <= PTX_CONST;
        for (uint32_t i = 0; could_be_constant && i < launch->program->variable_count; i++)
            if (address - launch->variables[i] < launch->program->variables[i].size)
                space = launch->program->variables[i].space;
        results[lane] =
            space == step->insn->space || (space == PTX_PARAM && step->insn->space == PTX_GLOBAL);
    }
}

void soft_memory(const struct soft_step *step)
{
    switch (step->insn->op) {
    case PTX_LD:
        load(step);
        break;
    case PTX_ST:
        store(step);
        break;
    case PTX_ATOM:
        update(step);
        break;
    case PTX_FENCE:
        soft_fence();
        break;
    case PTX_CVTA:
        soft_run_lanewise(step, to_generic_lanes);
        break;
    case PTX_CVTA_TO:
        soft_run_lanewise(step, from_generic_lanes);
        break;
    case PTX_ISSPACEP:
        soft_run_lanewise(step, test_space_lanes);
        break;
    default: /* a hint about caches that this device lacks */
        break;
    }
}
