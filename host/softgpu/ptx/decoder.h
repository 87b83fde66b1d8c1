/* Turns one function's body into code. Private to ptx/. */
#ifndef VGPU_SOFTGPU_PTX_DECODER_H
#define VGPU_SOFTGPU_PTX_DECODER_H

#include "host/softgpu/ptx/program.h"

/* A use of a label, resolved when the body ends. */
struct ptx_jump {
    struct ptx_text name;
    uint32_t scope, operand, line;
};

struct ptx_decoder {
    struct ptx_lexer *lexer;
    struct ptx_program *program;
    struct ptx_code *code;
    struct ptx_symbols symbols;
    uint32_t *parents; /* of each scope; scope 0 is the function's own */
    uint32_t scope, scope_count;
    uint32_t frame_top;
    struct ptx_jump *jumps;
    uint32_t jump_count;
};

enum {
    PTX_MODIFIERS_MAX = 12
};

/* An opcode as written, with its types apart from its other modifiers. */
struct ptx_spelling {
    struct ptx_text whole, opcode;
    struct ptx_text modifiers[PTX_MODIFIERS_MAX];
    size_t modifier_count, type_count;
    enum ptx_type types[4];
    uint32_t line;
};

/* A register of 128 bits is two of the engine's, the low one first. */
static inline uint32_t ptx_register_parts(struct ptx_operand operand)
{
    return operand.bits > 64 ? 2 : 1;
}

/* body.c. Sets the function's `code`, or its `decode_result`, unless one is set already. */
CUresult ptx_decode(struct ptx_program *program, struct ptx_function *function,
                    struct vgpu_error *error);
void ptx_code_destroy(struct ptx_code *code);
struct ptx_symbol ptx_shared_symbol(struct ptx_lexer *lexer, struct ptx_program *program,
                                    const struct ptx_declaration *declaration);

/* instruction.c. Reads from the modifiers to the semicolon. */
void ptx_parse_instruction(struct ptx_decoder *decoder, struct ptx_token opcode,
                           struct ptx_operand guard);
bool ptx_is_spelled_with(const struct ptx_spelling *spelling, const char *words);
void ptx_refuse(struct ptx_lexer *lexer, const struct ptx_spelling *spelling); /* as unsupported */
void ptx_add_output(struct ptx_decoder *decoder, struct ptx_insn *insn, unsigned bits);
void ptx_add_input(struct ptx_decoder *decoder, struct ptx_insn *insn, enum ptx_type type);
void ptx_add_operand(struct ptx_decoder *decoder, struct ptx_insn *insn,
                     struct ptx_operand operand);

/* move.c. Appends the instruction too, since it may make two of it. */
void ptx_parse_mov(struct ptx_decoder *decoder, struct ptx_insn *insn);

/* copy.c. The operands of `cp.async` and its bulk forms. */
void ptx_parse_copy(struct ptx_decoder *decoder, const struct ptx_spelling *spelling,
                    struct ptx_insn *insn);

/* matrix.c. The shape and operands of an instruction for tensor cores. */
void ptx_parse_matrix(struct ptx_decoder *decoder, const struct ptx_spelling *spelling,
                      struct ptx_insn *insn);

/* operand.c */
const struct ptx_symbol *ptx_lookup(const struct ptx_decoder *decoder, uint32_t scope,
                                    struct ptx_text name);
void ptx_emit(struct ptx_decoder *decoder, struct ptx_operand operand);
void ptx_emit_label(struct ptx_decoder *decoder);
struct ptx_operand ptx_parse_output(struct ptx_decoder *decoder, unsigned bits);
struct ptx_operand ptx_parse_input(struct ptx_decoder *decoder, enum ptx_type type);
struct ptx_operand ptx_parse_address(struct ptx_decoder *decoder, struct ptx_insn *insn);

/* registers.c. Renumbers the registers, so that there are fewer; false if out of memory. */
bool ptx_share_registers(struct ptx_code *code);

/* order.c. Sets each instruction's rank and PTX_JOINS; false if out of memory. */
bool ptx_order(struct ptx_code *code);

#endif
