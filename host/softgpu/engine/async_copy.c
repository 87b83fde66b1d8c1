/* `cp.async` and its bulk forms. A copy is made as late as PTX allows: when its thread waits for
 * its group, or a thread tests its mbarrier. So a missing wait shows as stale data. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "host/softgpu/engine/atomic.h"
#include "host/softgpu/engine/lanewise.h"

enum {
    PENDING_MAX = 1 << 15, /* in one list; one more has them all made */
    BULK_UNIT = 16,
};

/* One thread's copy, or the arrival that follows its earlier copies. */
struct soft_copy {
    const struct ptx_insn *insn;
    struct soft_warp *warp;
    uint64_t to, from;
    uint64_t *mbarrier;
    uint64_t serial;
    uint32_t size, source_size; /* what the source lacks is zeros */
    uint32_t lane, group;
    uint32_t ignored[2]; /* bytes at each end that are not read, and become SOFT_PATTERN */
    uint16_t skipped;    /* those of every 16 that are left alone */
};

/* Which copies are due. */
struct wait {
    enum {
        FOR_ALL,
        FOR_GROUPS,   /* of the step's lanes and kind, but for the `newest` */
        FOR_EARLIER,  /* the plain copies that `arrival` follows */
        FOR_MBARRIER, /* those that report to it */
    } kind;
    uint64_t newest;
    const struct soft_copy *arrival;
    const uint64_t *mbarrier;
};

static void finish_due(const struct soft_step *step, struct soft_copies *copies, struct wait wait);

static bool is_bulk(const struct ptx_insn *insn)
{
    return insn->flags & PTX_BULK;
}

/* Moves the `size` bytes from `offset` on, which have that alignment. False after a fault. */
static bool move(const struct soft_step *step, const struct soft_copy *copy, uint32_t offset,
                 unsigned size)
{
    const struct ptx_insn *insn = copy->insn;
    uint8_t *to = soft_locate_in(step, insn->space, copy->lane, copy->to + offset, size, true);
    bool is_ignored = offset < copy->ignored[0] || copy->size - offset <= copy->ignored[1];
    const uint8_t *from =
        to && offset < copy->source_size && !is_ignored
            ? soft_locate_in(step, insn->source_space, copy->lane, copy->from + offset, size, false)
            : NULL;
    if (step->engine->fault)
        return false;
    bool reduces = insn->op == PTX_CP_BULK && insn->type;
    unsigned element = reduces ? ptx_type_bits(insn->type) / 8 : MIN(size, 4);
    for (unsigned at = 0; at < size; at += element) {
        uint64_t value = from ? soft_load(from + at, element) : is_ignored ? SOFT_PATTERN : 0;
        if (reduces)
            soft_atomic(insn, insn->space, to + at, value, 0);
        else
            soft_store(to + at, element, value);
    }
    return true;
}

static void finish(struct soft_step step, const struct soft_copy *copy)
{
    step.insn = copy->insn;
    step.warp = copy->warp;
    if (copy->insn->op == PTX_CP_ARRIVE) {
        finish_due(&step, &copy->warp->copies, (struct wait){FOR_EARLIER, .arrival = copy});
        soft_mbarrier_update(&step, copy->lane, copy->mbarrier, -1, 0);
        return;
    }
    /* Only the bytes that are copied must be in bounds. */
    bool is_partial = (copy->source_size && copy->source_size < copy->size) || copy->skipped ||
                      copy->ignored[0] || copy->ignored[1];
    unsigned unit = is_partial ? 1 : MIN(copy->size, BULK_UNIT);
    for (uint32_t offset = 0; offset < copy->size; offset += unit)
        if (!(copy->skipped >> offset % BULK_UNIT & 1) && !move(&step, copy, offset, unit))
            return;
    if (copy->mbarrier)
        soft_mbarrier_update(&step, copy->lane, copy->mbarrier, 0, -(int64_t)copy->size);
}

static bool is_due(const struct soft_step *step, const struct soft_copy *copy,
                   const struct wait *wait)
{
    bool bulk = is_bulk(copy->insn);
    switch (wait->kind) {
    case FOR_GROUPS:
        return step->mask >> copy->lane & 1 && bulk == is_bulk(step->insn) &&
               step->warp->committed[bulk][copy->lane] - copy->group > wait->newest;
    case FOR_EARLIER:
        return !bulk && copy->lane == wait->arrival->lane && copy->serial < wait->arrival->serial;
    case FOR_MBARRIER:
        return copy->mbarrier == wait->mbarrier;
    default:
        return true;
    }
}

static void finish_due(const struct soft_step *step, struct soft_copies *copies, struct wait wait)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < copies->count && !step->engine->fault; i++) {
        if (is_due(step, &copies->at[i], &wait))
            finish(*step, &copies->at[i]);
        else
            copies->at[kept++] = copies->at[i];
    }
    copies->count = kept;
}

void soft_finish_copies(const struct soft_step *step)
{
    finish_due(step, &step->warp->copies, (struct wait){.kind = FOR_ALL});
}

void soft_finish_copies_for(const struct soft_step *step, const uint64_t *mbarrier)
{
    finish_due(step, &step->block->copies, (struct wait){FOR_MBARRIER, .mbarrier = mbarrier});
}

static void start(const struct soft_step *step, struct soft_copy copy)
{
    struct soft_copies *copies = copy.mbarrier ? &step->block->copies : &step->warp->copies;
    if (copies->count == PENDING_MAX)
        finish_due(step, copies, (struct wait){.kind = FOR_ALL});
    if (copies->count == copies->capacity) {
        uint32_t capacity = copies->capacity ? 2 * copies->capacity : PTX_WARP_SIZE;
        struct soft_copy *grown = realloc(copies->at, capacity * sizeof *grown);
        if (!grown) {
            soft_fault(step, copy.lane, CUDA_ERROR_LAUNCH_FAILED, "out of host memory");
            return;
        }
        *copies = (struct soft_copies){grown, copies->count, capacity};
    }
    copy.insn = step->insn;
    copy.warp = step->warp;
    copy.serial = step->block->copies_started++;
    copy.group = step->warp->committed[is_bulk(step->insn)][copy.lane];
    copies->at[copies->count++] = copy;
}

static bool is_well_formed(const struct soft_step *step, const struct soft_copy *copy)
{
    unsigned unit = is_bulk(step->insn) ? BULK_UNIT : copy->size;
    if (copy->source_size > copy->size || copy->size % unit)
        soft_fault(step, copy->lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                   "an asynchronous copy in units of %u bytes can't make %u bytes of %u", unit,
                   copy->size, copy->source_size);
    else if ((copy->to | (copy->source_size ? copy->from : 0)) & (unit - 1))
        soft_fault(step, copy->lane, CUDA_ERROR_MISALIGNED_ADDRESS,
                   "an asynchronous copy from 0x%" PRIx64 " to 0x%" PRIx64
                   " is not aligned to %u bytes",
                   copy->from, copy->to, unit);
    return !step->engine->fault;
}

static uint32_t input_of(const struct soft_step *step, unsigned input, uint32_t lane)
{
    struct soft_lanes scratch;
    return (uint32_t)soft_read(step, soft_input(step, input), &scratch)[lane];
}

/* Reads what the inputs after the size say of the bytes to leave out. */
static void narrow(const struct soft_step *step, struct soft_copy *copy)
{
    const struct ptx_insn *insn = step->insn;
    copy->source_size = copy->size;
    if (insn->flags & PTX_BYTE_MASK) {
        copy->skipped = (uint16_t)~input_of(step, 3, copy->lane);
    } else if (insn->flags & PTX_IGNORE_OOB) {
        for (unsigned end = 0; end < 2; end++)
            copy->ignored[end] = input_of(step, 3 + end, copy->lane);
    } else if (!is_bulk(insn) && insn->inputs > 3) {
        uint32_t value = input_of(step, 3, copy->lane);
        copy->source_size = soft_input(step, 3)->bits != 1 ? value : value & 1 ? 0 : copy->size;
    }
}

static void start_copies(const struct soft_step *step)
{
    const struct ptx_insn *insn = step->insn;
    bool has_mbarrier = is_bulk(insn) && insn->space == PTX_SHARED;
    struct soft_lanes to, from, mbarriers, scratch;
    soft_read_addresses(step, 0, insn->space, &to);
    soft_read_addresses(step, 1, insn->source_space, &from);
    if (has_mbarrier)
        soft_read_addresses(step, insn->inputs - 1U, PTX_SHARED, &mbarriers);
    const uint64_t *sizes = soft_read(step, soft_input(step, 2), &scratch);
    SOFT_EACH_LANE (lane, step->mask) {
        struct soft_copy copy = {.to = to.lane[lane],
                                 .from = from.lane[lane],
                                 .size = (uint32_t)sizes[lane],
                                 .lane = lane};
        narrow(step, &copy);
        if (has_mbarrier)
            copy.mbarrier = soft_mbarrier_find(step, PTX_SHARED, lane, mbarriers.lane[lane]);
        if (!is_well_formed(step, &copy))
            return;
        start(step, copy);
    }
}

static void start_answers(const struct soft_step *step)
{
    struct soft_lanes to, mbarriers;
    soft_read_addresses(step, 0, step->insn->space, &to);
    soft_read_addresses(step, 1, step->insn->space, &mbarriers);
    SOFT_EACH_LANE (lane, step->mask) {
        struct soft_copy copy = {.to = to.lane[lane], .size = BULK_UNIT, .lane = lane};
        copy.mbarrier = soft_mbarrier_find(step, step->insn->space, lane, mbarriers.lane[lane]);
        if (!is_well_formed(step, &copy))
            return;
        start(step, copy);
    }
}

static void start_arrivals(const struct soft_step *step)
{
    struct soft_lanes addresses;
    soft_read_addresses(step, 0, step->insn->space, &addresses);
    SOFT_EACH_LANE (lane, step->mask) {
        uint64_t *mbarrier =
            soft_mbarrier_find(step, step->insn->space, lane, addresses.lane[lane]);
        if (!mbarrier)
            return;
        if (!(step->insn->flags & PTX_NOINC))
            soft_mbarrier_update(step, lane, mbarrier, 1, 0);
        start(step, (struct soft_copy){.mbarrier = mbarrier, .lane = lane});
    }
}

static void commit(const struct soft_step *step)
{
    SOFT_EACH_LANE (lane, step->mask) {
        step->warp->committed[is_bulk(step->insn)][lane]++;
    }
}

void soft_async_copy(const struct soft_step *step)
{
    const struct ptx_insn *insn = step->insn;
    if (insn->op == PTX_CP_ARRIVE) {
        start_arrivals(step);
    } else if (insn->op == PTX_TRY_CANCEL) {
        start_answers(step);
    } else if (insn->op == PTX_CP_COMMIT) {
        commit(step);
    } else if (insn->op == PTX_CP_WAIT) {
        if (!insn->inputs) /* `wait_all` */
            commit(step);
        struct wait wait = {FOR_GROUPS, .newest = insn->inputs ? soft_input(step, 0)->value : 0};
        finish_due(step, &step->warp->copies, wait);
    } else {
        start_copies(step);
    }
}
