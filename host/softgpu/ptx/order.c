/* Ranks instructions in reverse postorder of the flow graph. Lanes that run lowest rank first meet
 * again where their paths join, even if the compiler moved one arm of a branch past that point. */
#include <stdlib.h>

#include "host/softgpu/ptx/decoder.h"

enum {
    VISITED = 1
};

struct visit {
    uint32_t insn, edges_taken;
};

static bool falls_through(const struct ptx_insn *insn)
{
    bool leaves = insn->op == PTX_BRA || insn->op == PTX_BRX || insn->op == PTX_RET ||
                  insn->op == PTX_EXIT || insn->op == PTX_TRAP;
    return !leaves || insn->guard.kind != PTX_ABSENT;
}

/* Gives successor `edge` of an instruction, and false if it has no more. What is visited first
 * ranks last, so the later of two successors comes first: it is usually a loop's exit. */
static bool successor(const struct ptx_code *code, uint32_t at, uint32_t edge, uint32_t *next)
{
    const struct ptx_insn *insn = &code->insns[at];
    const struct ptx_operand *labels = &code->operands[insn->first];
    uint64_t label_count = insn->op == PTX_BRA;
    if (insn->op == PTX_BRX) {
        label_count = labels[1].value;
        labels = &code->operands[labels[1].index];
    }
    if (edge >= label_count + falls_through(insn))
        return false;
    if (insn->op == PTX_BRA && falls_through(insn) && labels[0].index <= at)
        edge = 1 - edge;
    *next = edge < label_count ? labels[edge].index : at + 1;
    return true;
}

bool ptx_order(struct ptx_code *code)
{
    struct visit *path = malloc(code->insn_count * sizeof *path);
    if (!path)
        return false;
    uint32_t depth = 0, rank = code->insn_count + VISITED;
    path[depth++] = (struct visit){0, 0};
    code->insns[0].rank = VISITED;
    while (depth) {
        struct visit *top = &path[depth - 1];
        uint32_t next;
        if (!successor(code, top->insn, top->edges_taken++, &next)) {
            code->insns[top->insn].rank = rank--;
            depth--;
            continue;
        }
        if (code->insns[top->insn].op >= PTX_FIRST_CONTROL)
            code->insns[next].flags |= PTX_JOINS;
        if (!code->insns[next].rank) {
            code->insns[next].rank = VISITED;
            path[depth++] = (struct visit){next, 0};
        }
    }
    free(path);
    return true;
}
