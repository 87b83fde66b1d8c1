/* Compilers give nearly every value a register of its own, and thousands of those don't fit in a
 * CPU's cache. So registers share a slot where that is plainly safe: each is first written with no
 * guard, and no jump lands between there and its last use. */
#include <stdlib.h>

#include "host/softgpu/ptx/decoder.h"

struct life {
    uint32_t last;   /* the last instruction that names it */
    uint32_t region; /* of the first, counted from 1 by the jump targets before it */
    uint32_t slot;   /* counted from 1 */
    bool is_lasting; /* it keeps its slot */
};

struct allocator {
    struct life *lives;
    uint32_t *free_slots;
    uint32_t free_count, slot_count;
};

static void note(struct life *lives, const struct ptx_operand *operand, uint32_t at,
                 uint32_t region, bool is_replaced)
{
    if (operand->kind != PTX_REGISTER)
        return;
    struct life *life = &lives[operand->index];
    life->is_lasting |= life->region ? life->region != region : !is_replaced;
    life->region = region;
    life->last = at;
}

static void find_lives(const struct ptx_code *code, const bool *is_target, struct life *lives)
{
    uint32_t region = 1;
    for (uint32_t i = 0; i < code->results + code->params; i++)
        note(lives, &code->operands[i], 0, region, false);
    for (uint32_t at = 0; at < code->insn_count; at++) {
        const struct ptx_insn *insn = &code->insns[at];
        region += is_target[at];
        note(lives, &insn->guard, at, region, false);
        for (uint32_t i = (uint32_t)insn->outputs + insn->inputs; i--;)
            note(lives, &code->operands[insn->first + i], at, region,
                 i < insn->outputs && insn->guard.kind == PTX_ABSENT);
    }
}

/* A slot that instruction `at` is the last to use goes on the end of the free list. */
static void assign(struct allocator *allocator, struct ptx_operand *operand, uint32_t at)
{
    if (operand->kind != PTX_REGISTER)
        return;
    struct life *life = &allocator->lives[operand->index];
    if (!life->slot)
        life->slot = allocator->free_count && !life->is_lasting
                         ? allocator->free_slots[--allocator->free_count]
                         : ++allocator->slot_count;
    operand->index = life->slot - 1;
    if (!life->is_lasting && life->last == at) {
        allocator->free_slots[allocator->free_count++] = life->slot;
        life->is_lasting = true;
    }
}

/* Outputs come first, so none takes the slot of its own instruction's input. Outputs that nothing
 * reads may share one. */
static void assign_all(struct ptx_code *code, struct allocator *allocator)
{
    for (uint32_t i = 0; i < code->results + code->params; i++)
        assign(allocator, &code->operands[i], 0);
    for (uint32_t at = 0; at < code->insn_count; at++) {
        struct ptx_insn *insn = &code->insns[at];
        for (uint32_t i = 0; i < (uint32_t)insn->outputs + insn->inputs; i++)
            assign(allocator, &code->operands[insn->first + i], at);
        assign(allocator, &insn->guard, at);
    }
    code->registers = allocator->slot_count;
}

bool ptx_share_registers(struct ptx_code *code)
{
    bool *is_target = calloc(code->insn_count, sizeof *is_target);
    struct allocator allocator = {.lives = calloc(code->registers + 1U, sizeof *allocator.lives),
                                  .free_slots =
                                      calloc(code->registers + 1U, sizeof *allocator.free_slots)};
    bool has_room = is_target && allocator.lives && allocator.free_slots;
    if (has_room) {
        for (uint32_t i = 0; i < code->operand_count; i++)
            if (code->operands[i].kind == PTX_LABEL && !code->operands[i].value)
                is_target[code->operands[i].index] = true;
        find_lives(code, is_target, allocator.lives);
        assign_all(code, &allocator);
    }
    free(is_target);
    free(allocator.lives);
    free(allocator.free_slots);
    return has_room;
}
