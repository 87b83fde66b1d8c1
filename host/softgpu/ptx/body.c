#include <stdlib.h>

#include "host/softgpu/ptx/decoder.h"

enum {
    NESTING_MAX = 64,
    SHARED_MAX = 1 << 20,
};

struct ptx_symbol ptx_shared_symbol(struct ptx_lexer *lexer, struct ptx_program *program,
                                    const struct ptx_declaration *declaration)
{
    if (declaration->size > SHARED_MAX)
        ptx_invalid(lexer, "'%.*s' does not fit in shared memory", PTX_SHOW(declaration->name));
    uint32_t id = program->shared_count++;
    return (struct ptx_symbol){
        .name = declaration->name,
        .space = PTX_SHARED,
        .operand = {.kind = PTX_IN_SHARED, .index = id},
        .shared = {.id = id, .size = (uint32_t)declaration->size, .align = declaration->align}};
}

static struct ptx_operand place_registers(struct ptx_decoder *decoder,
                                          const struct ptx_declaration *declaration)
{
    struct ptx_operand first = {.kind = PTX_REGISTER,
                                .bits = (uint8_t)ptx_type_bits(declaration->type),
                                .index = decoder->code->registers};
    if (declaration->dimensions)
        ptx_unsupported(decoder->lexer, "the software device has no vector registers");
    decoder->code->registers +=
        (declaration->range ? declaration->range : 1) * ptx_register_parts(first);
    if (decoder->code->registers > PTX_MAX_REGISTERS)
        ptx_invalid(decoder->lexer, "a function has more than %d registers", PTX_MAX_REGISTERS);
    return first;
}

static struct ptx_operand place_in_frame(struct ptx_decoder *decoder,
                                         const struct ptx_declaration *declaration)
{
    struct ptx_code *code = decoder->code;
    uint64_t offset = ptx_align(decoder->frame_top, declaration->align);
    if (offset + declaration->size > PTX_MAX_STACK_BYTES)
        ptx_invalid(decoder->lexer, "local variables take more than %d bytes", PTX_MAX_STACK_BYTES);
    decoder->frame_top = (uint32_t)(offset + declaration->size);
    if (code->frame_bytes < decoder->frame_top)
        code->frame_bytes = decoder->frame_top;
    if (code->frame_align < declaration->align)
        code->frame_align = declaration->align;
    return (struct ptx_operand){
        .kind = PTX_IN_FRAME, .index = (uint32_t)declaration->size, .value = offset};
}

static struct ptx_operand declare(struct ptx_decoder *decoder,
                                  const struct ptx_declaration *declaration)
{
    struct ptx_symbol symbol = {
        .name = declaration->name, .range = declaration->range, .space = declaration->space};
    if (declaration->space == PTX_REG)
        symbol.operand = place_registers(decoder, declaration);
    else if (declaration->space == PTX_LOCAL || declaration->space == PTX_PARAM)
        symbol.operand = place_in_frame(decoder, declaration);
    else if (declaration->space == PTX_SHARED)
        symbol = ptx_shared_symbol(decoder->lexer, decoder->program, declaration);
    else
        ptx_unsupported(decoder->lexer, "move '%.*s' out of its function",
                        PTX_SHOW(declaration->name));
    symbol.scope = decoder->scope;
    ptx_symbols_add(&decoder->symbols, decoder->lexer, &symbol);
    return symbol.operand;
}

static void declare_formals(struct ptx_decoder *decoder, const struct ptx_function *function)
{
    for (uint32_t i = 0; i < function->formal_count; i++) {
        if (!function->is_kernel) {
            ptx_emit(decoder, declare(decoder, &function->formals[i]));
            continue;
        }
        struct ptx_operand address = {.kind = PTX_IMMEDIATE,
                                      .value = PTX_KERNEL_PARAMS + function->params[i].offset};
        ptx_symbols_add(&decoder->symbols, decoder->lexer,
                        &(struct ptx_symbol){.name = function->formals[i].name,
                                             .space = PTX_PARAM,
                                             .operand = address});
    }
    decoder->code->results = function->result_count;
    decoder->code->params = decoder->code->operand_count - function->result_count;
}

static void parse_directive(struct ptx_decoder *decoder)
{
    struct ptx_lexer *lexer = decoder->lexer;
    uint32_t line = lexer->token.line;
    if (ptx_accept_dotted(lexer, "loc") || ptx_accept_dotted(lexer, "file")) {
        ptx_skip_line(lexer, line);
    } else if (ptx_accept_dotted(lexer, "pragma")) {
        ptx_skip_statement(lexer);
    } else {
        struct ptx_declaration declaration;
        ptx_parse_specifiers(lexer, &declaration);
        do {
            ptx_parse_declarator(lexer, &declaration);
            declare(decoder, &declaration);
        } while (ptx_accept(lexer, ','));
        ptx_expect(lexer, ';');
    }
}

static void parse_label(struct ptx_decoder *decoder, struct ptx_text name)
{
    struct ptx_lexer *lexer = decoder->lexer;
    struct ptx_code *code = decoder->code;
    struct ptx_symbol symbol = {.name = name,
                                .scope = decoder->scope,
                                .kind = PTX_IS_LABEL,
                                .operand = {.kind = PTX_LABEL, .index = code->insn_count}};
    if (ptx_accept_dotted(lexer, "callprototype") || ptx_accept_dotted(lexer, "calltargets")) {
        /* Each call is checked against the function that it really reaches. */
        ptx_skip_statement(lexer);
        return;
    }
    if (ptx_accept_dotted(lexer, "branchtargets")) {
        symbol.kind = PTX_IS_TARGETS;
        symbol.operand.index = code->operand_count;
        do
            ptx_emit_label(decoder);
        while (ptx_accept(lexer, ','));
        symbol.operand.value = code->operand_count - symbol.operand.index;
        ptx_expect(lexer, ';');
    }
    ptx_symbols_add(&decoder->symbols, lexer, &symbol);
}

static void parse_statement(struct ptx_decoder *decoder)
{
    struct ptx_lexer *lexer = decoder->lexer;
    struct ptx_operand guard = {.kind = PTX_ABSENT};
    if (ptx_accept(lexer, '@')) {
        guard = ptx_parse_input(decoder, PTX_PRED);
        if (guard.kind != PTX_REGISTER)
            ptx_invalid(lexer, "a guard must be a predicate register");
    }
    if (lexer->token.kind != PTX_NAME)
        ptx_unexpected(lexer, "an instruction");
    struct ptx_token name = ptx_take(lexer);
    if (guard.kind == PTX_ABSENT && ptx_accept(lexer, ':'))
        parse_label(decoder, name.text);
    else
        ptx_parse_instruction(decoder, name, guard);
}

static void parse_scope(struct ptx_decoder *decoder, unsigned depth)
{
    struct ptx_lexer *lexer = decoder->lexer;
    uint32_t outer = decoder->scope, outer_top = decoder->frame_top;
    if (depth > NESTING_MAX)
        ptx_invalid(lexer, "braces nest more than %d deep", NESTING_MAX);
    ptx_expect(lexer, '{');
    PTX_APPEND(lexer, decoder->parents, decoder->scope_count, outer);
    decoder->scope = decoder->scope_count - 1;
    while (lexer->token.kind != PTX_END && !ptx_at(lexer, '}')) {
        if (ptx_at(lexer, '{'))
            parse_scope(decoder, depth + 1);
        else if (lexer->token.kind == PTX_DOTTED)
            parse_directive(decoder);
        else if (!ptx_accept(lexer, ';'))
            parse_statement(decoder);
    }
    ptx_expect(lexer, '}');
    decoder->scope = outer;
    decoder->frame_top = outer_top;
}

static void resolve_jumps(struct ptx_decoder *decoder)
{
    for (uint32_t i = 0; i < decoder->jump_count && !decoder->lexer->result; i++) {
        const struct ptx_jump *jump = &decoder->jumps[i];
        const struct ptx_symbol *label = ptx_lookup(decoder, jump->scope, jump->name);
        if (label && label->kind == PTX_IS_LABEL)
            decoder->code->operands[jump->operand] = label->operand;
        else
            ptx_fail_at(decoder->lexer, CUDA_ERROR_INVALID_PTX, jump->line,
                        "there is no label '%.*s'", PTX_SHOW(jump->name));
    }
}

static void decode_body(struct ptx_decoder *decoder, const struct ptx_function *function)
{
    struct ptx_lexer *lexer = decoder->lexer;
    struct ptx_code *code = decoder->code;
    code->frame_align = 1;
    /* Never empty, so that an instruction without operands still has a place in it. */
    code->operands = ptx_grow(lexer, NULL, 0, sizeof *code->operands);
    PTX_APPEND(lexer, decoder->parents, decoder->scope_count, 0);
    declare_formals(decoder, function);
    parse_scope(decoder, 0);
    PTX_APPEND(lexer, code->insns, code->insn_count,
               (struct ptx_insn){.op = PTX_RET, .line = lexer->line});
    resolve_jumps(decoder);
    if (lexer->result == CUDA_SUCCESS && !(ptx_order(code) && ptx_share_registers(code)))
        ptx_out_of_memory(lexer);
}

static void decode(struct ptx_program *program, struct ptx_function *function)
{
    struct vgpu_error error;
    struct ptx_lexer lexer;
    ptx_lexer_init(&lexer, function->body, function->line, &error);
    struct ptx_decoder decoder = {
        .lexer = &lexer, .program = program, .code = calloc(1, sizeof *decoder.code)};
    if (decoder.code)
        decode_body(&decoder, function);
    else
        ptx_out_of_memory(&lexer);
    ptx_symbols_fini(&decoder.symbols);
    free(decoder.parents);
    free(decoder.jumps);
    function->decode_result = lexer.result;
    if (lexer.result == CUDA_SUCCESS) {
        function->code = decoder.code;
        return;
    }
    ptx_code_destroy(decoder.code);
    function->decode_error = malloc(sizeof error);
    if (function->decode_error)
        *function->decode_error = error;
}

CUresult ptx_decode(struct ptx_program *program, struct ptx_function *function,
                    struct vgpu_error *error)
{
    if (!function->code && function->decode_result == CUDA_SUCCESS)
        decode(program, function);
    if (function->decode_result != CUDA_SUCCESS)
        vgpu_explain(error, "%s (in %.200s)",
                     function->decode_error ? function->decode_error->text : "out of host memory",
                     function->name);
    return function->decode_result;
}

void ptx_code_destroy(struct ptx_code *code)
{
    if (!code)
        return;
    free(code->insns);
    free(code->operands);
    free(code->shared);
    free(code->matrices);
    free(code->callees);
    free(code);
}
