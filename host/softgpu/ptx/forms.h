/* The instruction set, as tables. Private to ptx/. */
#ifndef VGPU_SOFTGPU_PTX_FORMS_H
#define VGPU_SOFTGPU_PTX_FORMS_H

#include "host/softgpu/ptx/code.h"
#include "host/softgpu/ptx/lexer.h"

/* One letter per operand, the outputs first:
 *
 *   d  output of the instruction's type     a  input of that type
 *   D  output twice as wide                 A  input twice as wide
 *   U  output of 32 bits                    u  input of 32 bits
 *   P  output predicate                     p  input predicate
 *   V  output vector                        v  input vector
 *   |  an optional `|p` after an output     s  input of the second type
 *   m  address                              l  label
 *   h  optional cache policy, dropped       ?  the operands after it are optional
 *   *  the instruction has its own syntax   t  texture or surface, with coordinates
 *   z  an input of 0, in place of all the rest
 */
struct ptx_form { /* NOLINT(clang-analyzer-optin.performance.Padding): in reading order */
    const char *name;
    const char *key; /* one of these modifiers must be present; "" asks for none */
    enum ptx_op op;
    uint32_t types, source_types; /* sets of 1 << type */
    const char *operands;
    const char *modifiers; /* those allowed besides the key */
    uint32_t flags;
};

/* The first form of that name after `previous`, which may be null; null if there is none. */
const struct ptx_form *ptx_next_form(struct ptx_text name, const struct ptx_form *previous);

/* Records what a modifier means. Hints, which mean nothing on a CPU, change nothing. */
void ptx_apply_modifier(struct ptx_text word, struct ptx_insn *insn);

/* Whether the PTX ISA has this opcode or modifier, though the software device lacks it or
 * some of its forms. */
bool ptx_is_missing_opcode(struct ptx_text word);
bool ptx_is_missing_modifier(struct ptx_text word);

#endif
