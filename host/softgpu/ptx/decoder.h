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

/* body.c. Sets the function's `code`, or its `decode_result`, unless one is set already. */
CUresult ptx_decode(struct ptx_program *program, struct ptx_function *function,
                    struct vgpu_error *error);
void ptx_code_destroy(struct ptx_code *code);
struct ptx_symbol ptx_shared_symbol(struct ptx_lexer *lexer, struct ptx_program *program,
                                    const struct ptx_declaration *declaration);

/* instruction.c. Reads from the modifiers to the semicolon. */
void ptx_parse_instruction(struct ptx_decoder *decoder, struct ptx_token opcode,
                           struct ptx_operand guard);

/* operand.c */
const struct ptx_symbol *ptx_lookup(const struct ptx_decoder *decoder, uint32_t scope,
                                    struct ptx_text name);
void ptx_emit(struct ptx_decoder *decoder, struct ptx_operand operand);
void ptx_emit_label(struct ptx_decoder *decoder);
struct ptx_operand ptx_parse_output(struct ptx_decoder *decoder, unsigned bits);
struct ptx_operand ptx_parse_input(struct ptx_decoder *decoder, enum ptx_type type);
struct ptx_operand ptx_parse_address(struct ptx_decoder *decoder, struct ptx_insn *insn);

/* order.c. Sets each instruction's rank and PTX_JOINS; false if out of memory. */
bool ptx_order(struct ptx_code *code);

#endif
