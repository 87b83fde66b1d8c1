/* An mbarrier is a word of shared memory, whose layout PTX leaves open. Its phase ends when no
 * arrival and no byte is pending. */
#include <inttypes.h>

#include "host/softgpu/engine/atomic.h"
#include "host/softgpu/engine/machine.h"

enum {
    COUNT_MAX = (1 << 20) - 1
};

/* SOFT_PATTERN leaves `is_valid` clear. */
union mbarrier {
    uint64_t word;
    struct {
        uint64_t pending : 20, expected : 20;
        int64_t bytes : 21;
        uint64_t phase : 1, is_valid : 1;
    };
};

static uint64_t *locate(const struct soft_step *step, enum ptx_space space, uint32_t lane,
                        uint64_t address)
{
    if (space == PTX_GENERIC && address - PTX_SHARED_WINDOW >= PTX_WINDOW_BYTES) {
        soft_fault(step, lane, CUDA_ERROR_INVALID_ADDRESS_SPACE,
                   "the mbarrier at 0x%" PRIx64 " is not in shared memory", address);
        return NULL;
    }
    return (uint64_t *)soft_locate_in(step, space, lane, address, sizeof(uint64_t), true);
}

uint64_t *soft_mbarrier_find(const struct soft_step *step, enum ptx_space space, uint32_t lane,
                             uint64_t address)
{
    uint64_t *word = locate(step, space, lane, address);
    if (!word || (union mbarrier){soft_load(word, sizeof *word)}.is_valid)
        return word;
    soft_fault(step, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
               "the mbarrier at 0x%" PRIx64 " is not initialized", address);
    return NULL;
}

void soft_mbarrier_update(const struct soft_step *step, uint32_t lane, uint64_t *mbarrier,
                          int64_t arrivals, int64_t bytes)
{
    union mbarrier state = {soft_load(mbarrier, sizeof *mbarrier)};
    arrivals += (int64_t)state.pending;
    bytes += state.bytes;
    if (arrivals < 0 || arrivals > COUNT_MAX || bytes < -COUNT_MAX || bytes > COUNT_MAX) {
        soft_fault(step, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                   "an mbarrier would wait for %" PRId64 " arrivals and %" PRId64 " bytes",
                   arrivals, bytes);
        return;
    }
    bool ends = !arrivals && !bytes;
    state.pending = ends ? state.expected : (uint64_t)arrivals;
    state.bytes = bytes;
    state.phase ^= ends;
    soft_store(mbarrier, sizeof *mbarrier, state.word);
}

static void initialize(const struct soft_step *step, uint32_t lane, uint64_t *word, uint32_t count)
{
    union mbarrier state = {0};
    state.pending = state.expected = count;
    state.is_valid = true;
    soft_store(word, sizeof *word, state.word);
    if (count == 0 || count > COUNT_MAX)
        soft_fault(step, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                   "an mbarrier counts from 1 to %d arrivals, not %u", COUNT_MAX, count);
}

/* Returns the state from before. */
static uint64_t arrive(const struct soft_step *step, uint32_t lane, uint64_t *word,
                       uint32_t operand)
{
    const struct ptx_insn *insn = step->insn;
    bool expects = insn->flags & PTX_EXPECT_TX;
    uint32_t count = insn->inputs > 1 && !expects ? operand : 1;
    union mbarrier before = {soft_load(word, sizeof *word)}, state = before;
    if (insn->flags & PTX_DROP)
        state.expected -= count;
    soft_store(word, sizeof *word, state.word);
    soft_mbarrier_update(step, lane, word, -(int64_t)count, expects ? operand : 0);
    return before.word;
}

static bool has_ended(const struct soft_step *step, uint64_t *word, uint64_t operand)
{
    soft_finish_copies_for(step, word);
    unsigned phase = step->insn->flags & PTX_PARITY ? operand & 1 : (union mbarrier){operand}.phase;
    return (union mbarrier){soft_load(word, sizeof *word)}.phase != phase;
}

static uint64_t run_lane(const struct soft_step *step, uint32_t lane, uint64_t address,
                         uint64_t operand)
{
    enum ptx_op op = step->insn->op;
    if (op == PTX_MBAR_PENDING)
        return (union mbarrier){operand}.pending;
    uint64_t *word =
        (op == PTX_MBAR_INIT ? locate : soft_mbarrier_find)(step, step->insn->space, lane, address);
    if (!word)
        return 0;
    if (op == PTX_MBAR_ARRIVE)
        return arrive(step, lane, word, (uint32_t)operand);
    if (op == PTX_MBAR_TEST)
        return has_ended(step, word, operand);
    if (op == PTX_MBAR_INIT)
        initialize(step, lane, word, (uint32_t)operand);
    else if (op == PTX_MBAR_INVAL)
        soft_store(word, sizeof *word, 0);
    else
        soft_mbarrier_update(step, lane, word, 0,
                             (op == PTX_MBAR_EXPECT ? 1 : -1) * (int64_t)(uint32_t)operand);
    return 0;
}

void soft_mbarrier(const struct soft_step *step)
{
    struct soft_lanes addresses, scratch, results;
    soft_read_addresses(step, 0, step->insn->space, &addresses);
    const uint64_t *operands = soft_read(step, soft_input(step, step->insn->inputs > 1), &scratch);
    SOFT_EACH_LANE (lane, step->mask) {
        results.lane[lane] = run_lane(step, lane, addresses.lane[lane], operands[lane]);
    }
    if (step->insn->outputs)
        soft_write(step, soft_output(step, 0), results.lane);
}
