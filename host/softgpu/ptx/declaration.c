#include "host/softgpu/ptx/declaration.h"

#include "host/softgpu/ptx/constant.h"

enum {
    ALIGN_MAX = 4096
};

enum ptx_type ptx_type_named(struct ptx_text word)
{
    static const char *const NAMES[PTX_TYPE_COUNT] = {
        "",     "pred",  "b8",  "b16",   "b32",  "b64",    "u8",    "u16",
        "u32",  "u64",   "s8",  "s16",   "s32",  "s64",    "u16x2", "s16x2",
        "b1",   "u4",    "s4",  "b128",  "e4m3", "e4m3x2", "e5m2",  "e5m2x2",
        "tf32", "f32x2", "f16", "f16x2", "bf16", "bf16x2", "f32",   "f64"};
    for (int type = PTX_PRED; type < PTX_TYPE_COUNT; type++)
        if (ptx_text_is(word, NAMES[type]))
            return (enum ptx_type)type;
    return PTX_UNTYPED;
}

enum ptx_space ptx_space_named(struct ptx_text word)
{
    /* A block is its own cluster here, so the cluster's shared memory is the block's. */
    static const char *const NAMES[] = {
        [PTX_GLOBAL] = "global",
        [PTX_CONST] = "const",
        [PTX_SHARED] = "shared shared::cta shared::cluster",
        [PTX_LOCAL] = "local",
        [PTX_PARAM] = "param param::entry param::func",
        [PTX_REG] = "reg",
    };
    for (int space = PTX_GLOBAL; space <= PTX_REG; space++)
        if (ptx_text_among(word, NAMES[space]))
            return (enum ptx_space)space;
    return PTX_GENERIC;
}

static uint32_t parse_alignment(struct ptx_lexer *lexer)
{
    uint32_t align = ptx_expect_count(lexer, "an alignment", ALIGN_MAX);
    if (align != 0 && (align & (align - 1)) == 0)
        return align;
    ptx_invalid(lexer, "an alignment must be a power of two");
    return 1;
}

/* `.ptr .global .align 16` describes what a parameter points to, not the parameter. */
static void skip_pointee(struct ptx_lexer *lexer)
{
    if (lexer->token.kind == PTX_DOTTED && ptx_space_named(lexer->token.text) != PTX_GENERIC)
        ptx_take(lexer);
    if (ptx_accept_dotted(lexer, "align"))
        parse_alignment(lexer);
}

static void parse_specifier(struct ptx_lexer *lexer, struct ptx_declaration *declaration)
{
    struct ptx_text word = ptx_take(lexer).text;
    if (ptx_text_is(word, "align")) {
        declaration->align = parse_alignment(lexer);
    } else if (ptx_text_is(word, "ptr")) {
        skip_pointee(lexer);
    } else if (ptx_text_among(word, "v2 v4")) {
        declaration->vector = (uint32_t)(word.start[1] - '0');
    } else if (ptx_text_is(word, "attribute")) {
        ptx_expect(lexer, '(');
        declaration->managed = ptx_accept_dotted(lexer, "managed");
        ptx_expect(lexer, ')');
    } else if (declaration->space == PTX_GLOBAL && ptx_text_among(word, "texref surfref")) {
        declaration->reference = ptx_text_is(word, "texref") ? PTX_TEXREF : PTX_SURFREF;
        declaration->type = PTX_U64;
    } else if (ptx_text_among(word, "texref surfref samplerref")) {
        ptx_unsupported(lexer, "the software device has no type '.%.*s'", PTX_SHOW(word));
    } else if (declaration->type == PTX_UNTYPED && ptx_type_named(word) != PTX_UNTYPED) {
        declaration->type = ptx_type_named(word);
    } else {
        ptx_invalid(lexer, "'.%.*s' does not belong in a declaration", PTX_SHOW(word));
    }
}

void ptx_parse_specifiers(struct ptx_lexer *lexer, struct ptx_declaration *declaration)
{
    *declaration = (struct ptx_declaration){.vector = 1};
    if (lexer->token.kind == PTX_DOTTED)
        declaration->space = ptx_space_named(lexer->token.text);
    if (declaration->space == PTX_GENERIC)
        ptx_unexpected(lexer, "a declaration");
    ptx_take(lexer);
    while (lexer->token.kind == PTX_DOTTED)
        parse_specifier(lexer, declaration);
    if (declaration->type == PTX_UNTYPED)
        ptx_unexpected(lexer, "a type");
    if (declaration->type == PTX_B128 && declaration->space != PTX_REG)
        ptx_unsupported(lexer, "only a register can be of type '.b128' here");
    if (declaration->type == PTX_PRED && declaration->space != PTX_REG)
        ptx_invalid(lexer, "only a register can be a predicate");
    uint32_t natural = (ptx_type_bits(declaration->type) + 7) / 8 * declaration->vector;
    if (declaration->align < natural)
        declaration->align = natural;
}

static void add_dimension(struct ptx_lexer *lexer, struct ptx_declaration *declaration,
                          uint64_t extent)
{
    declaration->extents[declaration->dimensions++] = extent;
    if (__builtin_mul_overflow(declaration->size, extent, &declaration->size) ||
        declaration->size > PTX_MAX_VARIABLE_BYTES)
        ptx_invalid(lexer, "'%.*s' is larger than 64 GiB", PTX_SHOW(declaration->name));
}

void ptx_parse_declarator(struct ptx_lexer *lexer, struct ptx_declaration *declaration)
{
    declaration->name = ptx_expect_name(lexer);
    declaration->range = 0;
    declaration->dimensions = 0;
    declaration->size = (ptx_type_bits(declaration->type) + 7) / 8;
    if (ptx_accept(lexer, '<')) {
        if (declaration->space != PTX_REG)
            ptx_unsupported(lexer, "only registers may be declared as a range");
        declaration->range = ptx_expect_count(lexer, "a count of registers", PTX_MAX_REGISTERS);
        ptx_expect(lexer, '>');
    }
    bool unsized = false;
    while (declaration->dimensions < PTX_MAX_DIMENSIONS && ptx_accept(lexer, '[')) {
        bool empty = declaration->dimensions == 0 && ptx_at(lexer, ']');
        unsized |= empty;
        add_dimension(lexer, declaration, empty ? 1 : ptx_parse_constant(lexer, PTX_U64));
        ptx_expect(lexer, ']');
    }
    if (declaration->vector > 1)
        add_dimension(lexer, declaration, declaration->vector);
    if (unsized)
        declaration->size = declaration->extents[0] = 0;
}
