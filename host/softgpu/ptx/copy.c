/* The inputs of an asynchronous copy are its destination, source and size. A plain one may add how
 * much of the source to read, or a predicate that says none. A bulk one may add the bytes to
 * ignore at each end, and then its mbarrier or a mask of the bytes to copy. */
#include "host/softgpu/ptx/decoder.h"

static void add_address(struct ptx_decoder *decoder, struct ptx_insn *insn, enum ptx_space space)
{
    struct ptx_insn access = {.space = (uint8_t)space};
    ptx_add_operand(decoder, insn, ptx_parse_address(decoder, &access));
}

/* Whether an operand follows that is not the cache policy, which comes last. */
static bool has_source_size(const struct ptx_lexer *lexer, bool has_policy)
{
    struct ptx_lexer ahead = *lexer;
    if (!ptx_accept(&ahead, ','))
        return false;
    while (ahead.token.kind != PTX_END && !ptx_at(&ahead, ',') && !ptx_at(&ahead, ';'))
        ptx_take(&ahead);
    return !has_policy || ptx_at(&ahead, ',');
}

static void parse_plain(struct ptx_decoder *decoder, const struct ptx_spelling *spelling,
                        struct ptx_insn *insn)
{
    struct ptx_lexer *lexer = decoder->lexer;
    struct ptx_operand size = ptx_parse_input(decoder, PTX_U32);
    bool may_be_short = ptx_is_spelled_with(spelling, "ca");
    if (size.kind != PTX_IMMEDIATE ||
        (size.value != 16 && !(may_be_short && (size.value == 4 || size.value == 8))))
        ptx_invalid(lexer, "'cp.async' copies 16 bytes, or with '.ca' also 4 or 8");
    if (insn->space != PTX_SHARED || insn->source_space != PTX_GLOBAL)
        ptx_invalid(lexer, "'cp.async' copies to '.shared' from '.global'");
    ptx_add_operand(decoder, insn, size);
    if (has_source_size(lexer, ptx_is_spelled_with(spelling, "L2::cache_hint"))) {
        ptx_expect(lexer, ',');
        ptx_add_input(decoder, insn, ptx_at(lexer, '!') ? PTX_PRED : PTX_UNTYPED);
    }
}

static void parse_bulk(struct ptx_decoder *decoder, const struct ptx_spelling *spelling,
                       struct ptx_insn *insn)
{
    bool has_mbarrier = !ptx_is_spelled_with(spelling, "bulk_group");
    if (!(insn->flags & PTX_BULK) || insn->space != (has_mbarrier ? PTX_SHARED : PTX_GLOBAL) ||
        !insn->source_space || (insn->type == PTX_UNTYPED) != (insn->mode == PTX_PLAIN))
        ptx_invalid(decoder->lexer, "unknown instruction '%.*s'", PTX_SHOW(spelling->whole));
    ptx_add_input(decoder, insn, PTX_U32);
    if (insn->flags & (has_mbarrier ? PTX_BYTE_MASK : PTX_IGNORE_OOB))
        ptx_invalid(decoder->lexer, "'.cp_mask' is for stores, and '.ignore_oob' for loads");
    for (int end = 0; insn->flags & PTX_IGNORE_OOB && end < 2; end++) {
        ptx_expect(decoder->lexer, ',');
        ptx_add_input(decoder, insn, PTX_U32);
    }
    if (has_mbarrier) {
        ptx_expect(decoder->lexer, ',');
        add_address(decoder, insn, PTX_SHARED);
    }
}

void ptx_parse_copy(struct ptx_decoder *decoder, const struct ptx_spelling *spelling,
                    struct ptx_insn *insn)
{
    struct ptx_lexer *lexer = decoder->lexer;
    add_address(decoder, insn, insn->space);
    ptx_expect(lexer, ',');
    add_address(decoder, insn, insn->source_space);
    ptx_expect(lexer, ',');
    (insn->op == PTX_CP_ASYNC ? parse_plain : parse_bulk)(decoder, spelling, insn);
    if (ptx_is_spelled_with(spelling, "L2::cache_hint") && ptx_accept(lexer, ','))
        ptx_parse_input(decoder, PTX_B64);
    if (insn->flags & PTX_BYTE_MASK) {
        ptx_expect(lexer, ',');
        ptx_add_input(decoder, insn, PTX_B16);
    }
}
