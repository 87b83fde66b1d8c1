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
    uint32_t stride; /* from one lane's bytes to the next's, where each has its own */
};

struct access {
    const struct soft_step *step;
    const uint64_t *bases;
    uint64_t base_bits, offset, address_bits;
    enum ptx_space space;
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
        return (struct window){
            workspace, sizeof engine->grid_workspace, soft_pointer(workspace), PTX_GLOBAL, true, 0};
    const struct soft_span *span = find_span(engine, address);
    if (!span)
        return (struct window){.space = PTX_GLOBAL};
    return (struct window){span->base, span->size,     soft_pointer(span->base),
                           PTX_GLOBAL, span->writable, 0};
}

static struct window find_window(const struct soft_step *step, enum ptx_space space,
                                 uint64_t address)
{
    const struct soft_launch *launch = step->engine->launch;
    uint64_t origin = 0;
    if (space == PTX_GENERIC) {
        space = space_of(address);
        origin = generic_base(space);
    }
    if (space == PTX_SHARED && address - origin >= PTX_RESERVED_SHARED)
        return (struct window){origin + PTX_RESERVED_SHARED,
                               sizeof step->block->reserved_shared,
                               step->block->reserved_shared,
                               space,
                               true,
                               0};
    if (space == PTX_SHARED)
        return (struct window){origin, step->engine->shared_bytes, step->block->shared, space, true,
                               0};
    if (space == PTX_PARAM && address - origin >= PTX_KERNEL_PARAMS)
        return (struct window){origin + PTX_KERNEL_PARAMS,
                               launch->function->param_bytes,
                               (uint8_t *)launch->params,
                               space,
                               false,
                               0};
    if (space == PTX_LOCAL || space == PTX_PARAM)
        return (struct window){origin,
                               step->frame->base + step->frame->code->frame_bytes,
                               step->warp->stacks,
                               PTX_LOCAL,
                               true,
                               step->warp->stack_bytes};
    return global_window(step->engine, address);
}

static inline bool holds(const struct window *window, uint64_t address, unsigned bytes)
{
    uint64_t offset = address - window->first;
    return offset < window->size && window->size - offset >= bytes;
}

static inline uint8_t *host_address(const struct window *window, uint32_t lane, uint64_t address)
{
    return window->host + (size_t)lane * window->stride + (address - window->first);
}

static uint8_t *locate_anew(struct access *access, uint32_t lane, uint64_t address)
{
    static const char *const SPACES[] = {[PTX_GLOBAL] = "global",
                                         [PTX_SHARED] = "shared",
                                         [PTX_LOCAL] = "local",
                                         [PTX_PARAM] = "parameter"};
    struct window window = find_window(access->step, access->space, address);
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
    return host_address(&window, lane, address);
}

uint8_t *soft_locate_in(const struct soft_step *step, enum ptx_space space, uint32_t lane,
                        uint64_t address, unsigned bytes, bool writes)
{
    struct access access;
    access.step = step;
    access.space = space;
    access.bytes = bytes;
    access.writes = writes;
    return locate_anew(&access, lane, address);
}

uint8_t *soft_locate(const struct soft_step *step, uint32_t lane, uint64_t address, unsigned bytes,
                     bool writes)
{
    return soft_locate_in(step, step->insn->space, lane, address, bytes, writes);
}

static inline uint64_t address_of(const struct access *access, uint64_t lane)
{
    return ((access->bases[lane] & access->base_bits) + access->offset) & access->address_bits;
}

/* Null after a fault. */
static inline uint8_t *locate(struct access *access, uint32_t lane)
{
    uint64_t address = address_of(access, lane);
    if (holds(&access->window, address, access->bytes) && !(address & (access->bytes - 1)))
        return host_address(&access->window, lane, address);
    return locate_anew(access, lane, address);
}

/* The usual case, in which all lanes stay inside the window of the first. Sets where each lane's
 * access lies, and gives idle lanes that of the first. Free of branches, so that the compiler can
 * vectorize it. */
SOFT_VECTORIZED static bool locate_together(struct access *access, uint64_t *restrict places)
{
    uint64_t mask = access->step->mask;
    uint64_t leader = (uintptr_t)locate(access, soft_first_lane((uint32_t)mask));
    if (!leader)
        return false;
    const struct window window = access->window;
    uint64_t last = window.size - access->bytes, low_bits = 0, signs = 0,
             host = (uintptr_t)window.host;
    for (uint64_t lane = 0; lane < PTX_WARP_SIZE; lane++, host += window.stride) {
        uint64_t address = address_of(access, lane), offset = address - window.first;
        uint64_t is_active = -(mask >> lane & 1);
        places[lane] = leader ^ ((leader ^ (host + offset)) & is_active);
        low_bits |= address & is_active;
        signs |= (offset | (last - offset)) & is_active;
    }
    return !(low_bits & (access->bytes - 1)) && !(signs >> 63);
}

/* Inlined with each constant size, which leaves one access in the loop. */
static inline void gather(const uint64_t *places, size_t offset, unsigned bytes, uint64_t *values)
{
#pragma GCC unroll 32
    for (int lane = 0; lane < PTX_WARP_SIZE; lane++)
        values[lane] = soft_load(soft_pointer(places[lane] + offset), bytes);
}

static inline void scatter(const uint64_t *places, size_t offset, unsigned bytes, uint32_t mask,
                           const uint64_t *values)
{
    SOFT_EACH_LANE (lane, mask) {
        soft_store(soft_pointer(places[lane] + offset), bytes, values[lane]);
    }
}

static inline void load_together(const uint64_t *places, size_t offset, struct soft_width width,
                                 uint64_t *values)
{
    if (width.bits == 32)
        gather(places, offset, 4, values);
    else if (width.bits == 64)
        gather(places, offset, 8, values);
    else if (width.bits == 16)
        gather(places, offset, 2, values);
    else
        gather(places, offset, 1, values);
    if (width.sign)
        for (int lane = 0; lane < PTX_WARP_SIZE; lane++)
            values[lane] = soft_extend(width, values[lane]);
}

static inline void read_addresses(struct access *access, const struct soft_step *step,
                                  unsigned input, enum ptx_space space)
{
    const struct ptx_operand *address = soft_input(step, input);
    bool in_register = address->kind == PTX_REGISTER;
    access->step = step;
    access->space = space;
    access->bases = soft_read(step, address, &access->scratch);
    access->base_bits = in_register ? soft_low_bits(address->bits) : UINT64_MAX;
    access->offset = in_register ? address->value : 0;
    access->address_bits = space >= PTX_SHARED ? UINT32_MAX : UINT64_MAX;
}

void soft_read_addresses(const struct soft_step *step, unsigned input, enum ptx_space space,
                         struct soft_lanes *addresses)
{
    struct access access;
    read_addresses(&access, step, input, space);
    for (uint32_t lane = 0; lane < PTX_WARP_SIZE; lane++)
        addresses->lane[lane] = address_of(&access, lane);
}

static inline void access_init(struct access *access, const struct soft_step *step)
{
    const struct ptx_insn *insn = step->insn;
    read_addresses(access, step, 0, insn->space);
    access->bytes = ptx_type_bits(insn->type) / 8 * insn->vector;
    access->writes = insn->op != PTX_LD;
    access->window = (struct window){0};
}

/* A lane at a time, since finding one's memory may unpin another's. */
static void load_apart(struct access *access, struct soft_width width)
{
    const struct soft_step *step = access->step;
    unsigned count = step->insn->vector, bytes = width.bits / 8;
    struct soft_lanes values[PTX_MAX_VECTOR];
    SOFT_EACH_LANE (lane, step->mask) {
        const uint8_t *where = locate(access, lane);
        if (!where)
            return;
        for (unsigned i = 0; i < count; i++, where += bytes)
            values[i].lane[lane] = soft_extend(width, soft_load(where, bytes));
    }
    for (unsigned i = 0; i < count; i++)
        soft_write(step, soft_output(step, i), values[i].lane);
}

/* A GPU never tears 8 aligned bytes of a vector. NCCL puts a word and its flag in them. */
static bool moves_pairs(const struct ptx_insn *insn)
{
    return insn->vector > 1 && ptx_type_bits(insn->type) == 32;
}

static void load_pairs(struct access *access)
{
    const struct soft_step *step = access->step;
    struct soft_width width = soft_width_of(step->insn->type);
    struct soft_lanes places, values[PTX_MAX_VECTOR];
    bool is_together = locate_together(access, places.lane);
    SOFT_EACH_LANE (lane, step->mask) {
        const uint8_t *where = is_together ? soft_pointer(places.lane[lane]) : locate(access, lane);
        if (!where)
            return;
        for (size_t i = 0; i < step->insn->vector; i += 2) {
            uint64_t pair = soft_load(where + 4 * i, 8);
            values[i].lane[lane] = soft_extend(width, pair & UINT32_MAX);
            values[i + 1].lane[lane] = soft_extend(width, pair >> 32);
        }
    }
    for (unsigned i = 0; i < step->insn->vector; i++)
        soft_write(step, soft_output(step, i), values[i].lane);
}

static void load(const struct soft_step *step)
{
    struct access access;
    access_init(&access, step);
    if (moves_pairs(step->insn)) {
        load_pairs(&access);
        return;
    }
    struct soft_width width = soft_width_of(step->insn->type);
    struct soft_lanes places, spare;
    if (!locate_together(&access, places.lane)) {
        load_apart(&access, width);
        return;
    }
    for (unsigned i = 0; i < step->insn->vector; i++) {
        uint64_t *values = soft_destination(step, soft_output(step, i), &spare);
        load_together(places.lane, i * width.bits / 8, width, values);
        if (values == spare.lane)
            soft_write(step, soft_output(step, i), values);
    }
}

static void store(const struct soft_step *step)
{
    struct access access;
    access_init(&access, step);
    unsigned count = step->insn->vector, bytes = ptx_type_bits(step->insn->type) / 8;
    struct soft_lanes scratch[PTX_MAX_VECTOR], places;
    const uint64_t *values[PTX_MAX_VECTOR];
    for (unsigned i = 0; i < count; i++)
        values[i] = soft_read(step, soft_input(step, 1 + i), &scratch[i]);
    if (moves_pairs(step->insn)) {
        count /= 2;
        bytes *= 2;
        for (size_t i = 0; i < count; i++) {
            SOFT_EACH_LANE (lane, step->mask)
                scratch[i].lane[lane] = (values[2 * i][lane] & UINT32_MAX) | values[2 * i + 1][lane]
                                                                                 << 32;
            values[i] = scratch[i].lane;
        }
    }
    if (bytes >= 4 && locate_together(&access, places.lane)) {
        for (size_t i = 0; i < count; i++) {
            if (bytes == 4)
                scatter(places.lane, 4 * i, 4, step->mask, values[i]);
            else
                scatter(places.lane, 8 * i, 8, step->mask, values[i]);
        }
        return;
    }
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
    const struct ptx_insn *insn = step->insn;
    struct soft_lanes scratch[2], old[PTX_MAX_VECTOR];
    const uint64_t *c = soft_read(step, soft_input(step, insn->inputs - 1U), &scratch[1]);
    for (unsigned i = 0; i < insn->vector; i++) {
        const uint64_t *b = soft_read(step, soft_input(step, 1 + i), &scratch[0]);
        SOFT_EACH_LANE (lane, step->mask) {
            uint8_t *where = locate(&access, lane);
            if (!where)
                return;
            where += i * access.bytes / insn->vector;
            old[i].lane[lane] = soft_atomic(insn, access.window.space, where, b[lane], c[lane]);
        }
    }
    for (unsigned i = 0; i < insn->outputs; i++)
        soft_write(step, soft_output(step, i), old[i].lane);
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
                             uint64_t *results)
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
