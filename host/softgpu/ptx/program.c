#include "host/softgpu/ptx/program.h"

#include <stdlib.h>
#include <string.h>

#include "host/softgpu/ptx/decoder.h"
#include "host/softgpu/ptx/initializer.h"

enum {
    CONST_MAX = 64 * 1024,
    FORMALS_MAX = PTX_MAX_PARAM_BYTES,
    THREADS_MAX = 1 << 16,
};

#define NEWEST_VERSION 9.5 /* which came with CUDA 13.5 */
#define NEWEST_VERSION_TEXT "9.5"

static void parse_version(struct ptx_lexer *lexer)
{
    if (!ptx_accept_dotted(lexer, "version") || lexer->token.kind != PTX_DOUBLE)
        ptx_unexpected(lexer, "'.version' and its number");
    double version;
    memcpy(&version, &lexer->token.value, sizeof version);
    if (version > NEWEST_VERSION)
        ptx_fail_at(lexer, CUDA_ERROR_UNSUPPORTED_PTX_VERSION, lexer->token.line,
                    "version %.*s is newer than %s; build with CUDA 13.5 or older",
                    PTX_SHOW(lexer->token.text), NEWEST_VERSION_TEXT);
    ptx_take(lexer);
}

/* `sm_90a` runs on 9.0 only, and `sm_100f` on 10.x. */
static void check_target(struct ptx_lexer *lexer, struct ptx_program *program, struct ptx_text name,
                         unsigned arch)
{
    const char *digits = memchr(name.start, '_', name.size);
    if (!digits ||
        !ptx_text_among((struct ptx_text){name.start, (size_t)(digits - name.start)}, "sm compute"))
        return;
    unsigned target = 0;
    for (digits++; digits < name.start + name.size && target < 1000; digits++)
        if (*digits >= '0' && *digits <= '9')
            target = 10 * target + (unsigned)(*digits - '0');
    char suffix = name.start[name.size - 1];
    program->target = target;
    if (target > arch || (suffix == 'a' && target != arch) ||
        (suffix == 'f' && target / 10 != arch / 10))
        ptx_invalid(lexer,
                    "target %.*s does not run on this %u.%u device; set VGPU_SOFT_ARCH=%u.%u",
                    PTX_SHOW(name), arch / 10, arch % 10, target / 10, target % 10);
}

static void parse_preamble(struct ptx_lexer *lexer, struct ptx_program *program, unsigned arch)
{
    parse_version(lexer);
    if (!ptx_accept_dotted(lexer, "target"))
        ptx_unexpected(lexer, "'.target'");
    do
        check_target(lexer, program, ptx_expect_name(lexer), arch);
    while (ptx_accept(lexer, ','));
    if (program->target == 0)
        ptx_invalid(lexer, "'.target' names no architecture, such as sm_75");
    if (!ptx_accept_dotted(lexer, "address_size") ||
        ptx_expect_count(lexer, "an address size", 64) != 64)
        ptx_invalid(lexer, "'.address_size 64' must follow '.target'");
}

static void add_shared(struct ptx_lexer *lexer, struct ptx_program *program,
                       const struct ptx_declaration *declaration, bool external)
{
    struct ptx_symbol symbol = ptx_shared_symbol(lexer, program, declaration);
    symbol.shared.dynamic = external && declaration->size == 0;
    ptx_symbols_add(&program->symbols, lexer, &symbol);
}

/* A variable may be declared `.extern` first, so that earlier initializers can name it. */
static struct ptx_variable *variable_named(struct ptx_lexer *lexer, struct ptx_program *program,
                                           const struct ptx_declaration *declaration)
{
    const struct ptx_symbol *known =
        ptx_symbols_find(&program->symbols, 0, declaration->name, false);
    if (known && known->operand.kind == PTX_VARIABLE &&
        known->operand.index < program->variable_count &&
        !program->variables[known->operand.index].defined)
        return &program->variables[known->operand.index];
    uint32_t index = program->variable_count;
    PTX_APPEND(lexer, program->variables, program->variable_count, (struct ptx_variable){0});
    ptx_symbols_add(&program->symbols, lexer,
                    &(struct ptx_symbol){.name = declaration->name,
                                         .space = declaration->space,
                                         .operand = {.kind = PTX_VARIABLE, .index = index}});
    return lexer->result == CUDA_SUCCESS ? &program->variables[index] : NULL;
}

static void add_variable(struct ptx_lexer *lexer, struct ptx_program *program,
                         const struct ptx_declaration *declaration, bool external)
{
    struct ptx_variable *variable = variable_named(lexer, program, declaration);
    if (!variable || external)
        return;
    *variable = (struct ptx_variable){.space = declaration->space,
                                      .size = declaration->size,
                                      .defined = true,
                                      .managed = declaration->managed,
                                      .reference = declaration->reference};
    if (declaration->reference &&
        (declaration->managed || declaration->dimensions || ptx_at(lexer, '=')))
        ptx_unsupported(lexer, "a reference must be a plain one; set its state with cuTexRefSet*");
    if (ptx_accept(lexer, '='))
        ptx_parse_initializer(lexer, program, declaration, variable);
    if (variable->space == PTX_CONST)
        program->const_bytes = ptx_align(program->const_bytes, declaration->align) + variable->size;
    if (program->const_bytes > CONST_MAX)
        ptx_invalid(lexer, "constant variables take more than %d bytes", CONST_MAX);
}

static void parse_variables(struct ptx_lexer *lexer, struct ptx_program *program, bool external)
{
    struct ptx_declaration declaration;
    ptx_parse_specifiers(lexer, &declaration);
    do {
        ptx_parse_declarator(lexer, &declaration);
        if (declaration.space == PTX_SHARED)
            add_shared(lexer, program, &declaration, external);
        else if (declaration.space == PTX_GLOBAL || declaration.space == PTX_CONST)
            add_variable(lexer, program, &declaration, external);
        else
            ptx_invalid(lexer, "'%.*s' belongs inside a function", PTX_SHOW(declaration.name));
    } while (ptx_accept(lexer, ','));
    ptx_expect(lexer, ';');
}

static void parse_formals(struct ptx_lexer *lexer, struct ptx_function *function)
{
    if (!ptx_accept(lexer, '(') || ptx_accept(lexer, ')'))
        return;
    do {
        struct ptx_declaration formal;
        ptx_parse_specifiers(lexer, &formal);
        ptx_parse_declarator(lexer, &formal);
        if (formal.space != PTX_PARAM && (formal.space != PTX_REG || function->is_kernel))
            ptx_invalid(lexer, "'%.*s' must be a '.param'", PTX_SHOW(formal.name));
        if (function->formal_count == FORMALS_MAX)
            ptx_invalid(lexer, "a function has more than %d parameters", FORMALS_MAX);
        PTX_APPEND(lexer, function->formals, function->formal_count, formal);
    } while (ptx_accept(lexer, ','));
    ptx_expect(lexer, ')');
}

static void lay_out_params(struct ptx_lexer *lexer, struct ptx_function *kernel)
{
    uint64_t end = 0;
    for (uint32_t i = 0, count = 0; i < kernel->formal_count && !lexer->result; i++) {
        const struct ptx_declaration *formal = &kernel->formals[i];
        uint64_t offset = ptx_align(end, formal->align);
        end = offset + formal->size;
        if (end > PTX_MAX_PARAM_BYTES)
            ptx_invalid(lexer, "a kernel's parameters take more than %d bytes",
                        PTX_MAX_PARAM_BYTES);
        PTX_APPEND(lexer, kernel->params, count,
                   (struct ptx_param){(uint32_t)offset, (uint32_t)formal->size});
    }
    kernel->param_bytes = (uint32_t)end;
}

/* Reads up to three counts, and returns their product, or THREADS_MAX if that is less. */
static uint32_t parse_shape(struct ptx_lexer *lexer, uint32_t shape[3])
{
    uint64_t product = 1;
    for (int axis = 0; axis < 3; axis++) {
        bool given = axis == 0 || ptx_accept(lexer, ',');
        shape[axis] = given ? ptx_expect_count(lexer, "a count", THREADS_MAX) : 1;
        product *= shape[axis];
    }
    return product < THREADS_MAX ? (uint32_t)product : THREADS_MAX;
}

static void parse_tuning(struct ptx_lexer *lexer, struct ptx_function *function)
{
    uint32_t shape[3];
    while (lexer->token.kind == PTX_DOTTED) {
        struct ptx_text word = ptx_take(lexer).text;
        function->needs_cluster |= ptx_text_among(word, "explicitcluster reqnctapercluster");
        if (ptx_text_is(word, "maxntid"))
            function->max_threads = parse_shape(lexer, shape);
        else if (ptx_text_is(word, "reqntid"))
            function->max_threads = parse_shape(lexer, function->required_block);
        else if (ptx_text_is(word, "maxnreg"))
            function->max_registers = parse_shape(lexer, shape);
        else if (ptx_text_is(word, "reqnctapercluster"))
            parse_shape(lexer, function->required_cluster);
        else if (ptx_text_is(word, "maxclusterrank"))
            function->max_cluster_blocks = parse_shape(lexer, shape);
        else if (ptx_text_among(word,
                                "minnctapersm maxnctapersm abi_preserve abi_preserve_control"))
            parse_shape(lexer, shape);
        else if (ptx_text_is(word, "pragma"))
            ptx_skip_statement(lexer);
        else if (!ptx_text_among(word, "noreturn explicitcluster"))
            ptx_invalid(lexer, "unknown directive '.%.*s'", PTX_SHOW(word));
    }
}

static void function_fini(struct ptx_function *function)
{
    free(function->name);
    free(function->formals);
    free(function->params);
    free(function->decode_error);
    ptx_code_destroy(function->code);
    if (function->kernel)
        free(function->kernel->shared_offsets);
    free(function->kernel);
}

/* The entry that a header fills, which an earlier declaration may have made. Null if the header
 * adds nothing. */
static struct ptx_function *function_named(struct ptx_lexer *lexer, struct ptx_program *program,
                                           struct ptx_text name, bool has_body)
{
    const struct ptx_symbol *known = ptx_symbols_find(&program->symbols, 0, name, false);
    if (known && known->kind == PTX_IS_FUNCTION && known->operand.index < program->function_count) {
        struct ptx_function *function = &program->functions[known->operand.index];
        if (!has_body || !function->body.size)
            return has_body ? function : NULL;
    }
    uint32_t index = program->function_count;
    struct ptx_operand address = {
        .kind = PTX_IMMEDIATE, .index = index, .value = program->code_base + index};
    PTX_APPEND(lexer, program->functions, program->function_count, (struct ptx_function){0});
    ptx_symbols_add(
        &program->symbols, lexer,
        &(struct ptx_symbol){.name = name, .kind = PTX_IS_FUNCTION, .operand = address});
    return lexer->result == CUDA_SUCCESS ? &program->functions[index] : NULL;
}

static void parse_function(struct ptx_lexer *lexer, struct ptx_program *program, bool is_kernel)
{
    struct ptx_function function = {.is_kernel = is_kernel};
    if (!is_kernel)
        parse_formals(lexer, &function);
    function.result_count = function.formal_count;
    struct ptx_text name = ptx_expect_name(lexer);
    function.name = strndup(name.start, name.size);
    if (!function.name)
        ptx_out_of_memory(lexer);
    parse_formals(lexer, &function);
    if (is_kernel)
        lay_out_params(lexer, &function);
    parse_tuning(lexer, &function);
    function.line = lexer->token.line;
    if (!ptx_accept(lexer, ';'))
        function.body = ptx_take_block(lexer);

    struct ptx_function *entry = function_named(lexer, program, name, function.body.size != 0);
    function_fini(entry ? entry : &function);
    if (entry) {
        *entry = function;
        program->kernel_count += is_kernel && function.body.size;
    }
}

static void parse_item(struct ptx_lexer *lexer, struct ptx_program *program)
{
    uint32_t line = lexer->token.line;
    bool external = ptx_accept_dotted(lexer, "extern");
    if (lexer->token.kind == PTX_DOTTED && ptx_text_among(lexer->token.text, "visible weak common"))
        ptx_take(lexer);
    if (ptx_accept_dotted(lexer, "entry")) {
        parse_function(lexer, program, true);
    } else if (ptx_accept_dotted(lexer, "func")) {
        parse_function(lexer, program, false);
    } else if (ptx_accept_dotted(lexer, "file")) {
        ptx_skip_line(lexer, line);
    } else if (ptx_accept_dotted(lexer, "pragma")) {
        ptx_skip_statement(lexer);
    } else if (ptx_accept_dotted(lexer, "alias")) {
        ptx_unsupported(lexer, "the software device does not support '.alias'");
    } else if (ptx_accept_dotted(lexer, "section")) {
        ptx_take(lexer);
        ptx_take_block(lexer);
    } else {
        parse_variables(lexer, program, external);
    }
}

static void destroy(struct ptx_program *program)
{
    for (uint32_t i = 0; i < program->function_count; i++)
        function_fini(&program->functions[i]);
    for (uint32_t i = 0; i < program->variable_count; i++) {
        free(program->variables[i].initial);
        free(program->variables[i].relocations);
    }
    ptx_symbols_fini(&program->symbols);
    free(program->functions);
    free(program->variables);
    free(program->text);
    free(program);
}

CUresult ptx_program_create(char *text, size_t size, unsigned arch, struct vgpu_error *error,
                            struct ptx_program **program)
{
    static atomic_uint programs_made;
    struct ptx_program *made = calloc(1, sizeof *made);
    if (!made) {
        free(text);
        return vgpu_fail(error, CUDA_ERROR_OUT_OF_MEMORY, "out of host memory");
    }
    made->references = 1;
    made->text = text;
    /* Distinct for each program, so that a call through another module's pointer is caught. */
    made->code_base = PTX_CODE_WINDOW + PTX_WINDOW_BYTES * (programs_made++ & 0xffffff);

    struct ptx_lexer lexer;
    ptx_lexer_init(&lexer, (struct ptx_text){text, size}, 1, error);
    parse_preamble(&lexer, made, arch);
    while (lexer.token.kind != PTX_END)
        parse_item(&lexer, made);
    if (lexer.result == CUDA_SUCCESS)
        *program = made;
    else
        destroy(made);
    return lexer.result;
}

struct ptx_program *ptx_program_hold(struct ptx_program *program)
{
    program->references++;
    return program;
}

void ptx_program_drop(struct ptx_program *program)
{
    if (program && --program->references == 0)
        destroy(program);
}

static const struct ptx_symbol *find(const struct ptx_program *program, const char *name)
{
    return ptx_symbols_find(&program->symbols, 0, (struct ptx_text){name, strlen(name)}, false);
}

bool ptx_find_kernel(const struct ptx_program *program, const char *name, uint32_t *index)
{
    const struct ptx_symbol *symbol = find(program, name);
    if (!symbol || symbol->kind != PTX_IS_FUNCTION)
        return false;
    *index = symbol->operand.index;
    return program->functions[*index].is_kernel && program->functions[*index].body.size;
}

bool ptx_find_variable(const struct ptx_program *program, const char *name,
                       enum ptx_reference reference, uint32_t *index)
{
    const struct ptx_symbol *symbol = find(program, name);
    if (!symbol || symbol->operand.kind != PTX_VARIABLE)
        return false;
    *index = symbol->operand.index;
    return program->variables[*index].defined && program->variables[*index].reference == reference;
}
