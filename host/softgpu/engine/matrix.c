/* Tensor cores. A matrix is spread over a warp in tiles of 8 lines, a line being a row, or a column
 * of B. Four lanes share a line, and each holds a run of its elements. PTX gives this layout for
 * `mma`, and leaves that of `wmma` open, so both have it. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "host/softgpu/engine/atomic.h"
#include "host/softgpu/engine/lanewise.h"
#include "host/softgpu/engine/real.h"

enum {
    TILE_LINES = 8,
    LINE_LANES = 4,
    ROW_BYTES = 16, /* of the tiles that `ldmatrix` loads */
    WMMA_STRIDE_BYTES = 16,
};

struct layout {
    struct ptx_fragment fragment;
    unsigned lines, length;
    unsigned bits, per_register, run;
    unsigned distinct; /* the registers after these repeat them */
};

/* An element's line, and its place in that. */
struct place {
    unsigned line, offset;
};

static struct layout layout_of(const struct soft_step *step, unsigned index)
{
    const struct ptx_matrices *shape = &step->frame->code->matrices[step->insn->matrices];
    struct ptx_fragment fragment = shape->fragments[index];
    struct layout layout = {.fragment = fragment,
                            .lines = fragment.role == PTX_B ? shape->n : shape->m,
                            .length = fragment.role == PTX_C ? shape->n : shape->k,
                            .bits = ptx_type_bits(fragment.type)};
    layout.per_register = layout.bits < 32 ? 32 / layout.bits : 1;
    layout.run = fragment.role == PTX_C ? 2 : layout.per_register;
    layout.distinct = layout.lines * layout.length / layout.per_register / PTX_WARP_SIZE;
    return layout;
}

/* Where lane 0's element number `index` lies. Tiles of B go along a line first, others across. */
static struct place first_place(const struct layout *layout, unsigned index)
{
    unsigned tile = index / layout->run, span = LINE_LANES * layout->run;
    unsigned across = layout->lines / TILE_LINES, along = layout->length / span;
    bool is_b = layout->fragment.role == PTX_B;
    return (struct place){(is_b ? tile / along : tile % across) * TILE_LINES,
                          (is_b ? tile % along : tile / across) * span + index % layout->run};
}

static inline struct place place_of(const struct layout *layout, struct place first, unsigned lane)
{
    return (struct place){first.line + lane / LINE_LANES,
                          first.offset + lane % LINE_LANES * layout->run};
}

/* A double holds every element and every sum of integers exactly. */
static inline void decode(enum ptx_type type, const uint64_t *words, unsigned shift,
                          double *restrict values)
{
    struct soft_width width = soft_width_of(type);
    if (type == PTX_F16) {
        for (int lane = 0; lane < PTX_WARP_SIZE; lane++)
            values[lane] = soft_half_as_float(words[lane] >> shift);
    } else if (type == PTX_BF16 || type == PTX_F32) {
        for (int lane = 0; lane < PTX_WARP_SIZE; lane++)
            values[lane] = soft_as_float(words[lane] >> shift << (32 - width.bits));
    } else {
        for (int lane = 0; lane < PTX_WARP_SIZE; lane++)
            values[lane] = ptx_is_float(type)
                               ? soft_unpack(type, words[lane] >> shift, 0)
                               : (double)(int64_t)soft_extend(width, words[lane] >> shift);
    }
}

static inline uint64_t encode(const struct ptx_insn *insn, double value)
{
    if (insn->type == PTX_F32 && !(insn->flags & PTX_SATFINITE))
        return soft_float_bits((float)value);
    if (ptx_is_float(insn->type))
        return soft_pack(insn->type, value, PTX_NEAREST, insn->flags);
    if (insn->flags & PTX_SATFINITE)
        value = value < INT32_MIN ? INT32_MIN : value > INT32_MAX ? INT32_MAX : value;
    return (uint32_t)(int64_t)value;
}

/* Fills `matrix` row by row from the inputs at `*input`, which it moves past them. */
SOFT_VECTORIZED static void gather(const struct soft_step *step, const struct layout *layout,
                                   unsigned *input, double *matrix)
{
    bool is_b = layout->fragment.role == PTX_B;
    unsigned line_step = is_b ? 1 : layout->length, offset_step = is_b ? layout->lines : 1;
    for (unsigned i = 0; i < layout->distinct; i++) {
        struct soft_lanes scratch;
        const uint64_t *words = soft_read(step, soft_input(step, *input + i), &scratch);
        for (unsigned part = 0; part < layout->per_register; part++) {
            double values[PTX_WARP_SIZE];
            decode(layout->fragment.type, words, part * layout->bits, values);
            struct place first = first_place(layout, i * layout->per_register + part);
            for (unsigned lane = 0; lane < PTX_WARP_SIZE; lane++) {
                struct place place = place_of(layout, first, lane);
                matrix[place.line * line_step + place.offset * offset_step] = values[lane];
            }
        }
    }
    *input += layout->fragment.registers;
}

static void scatter(const struct soft_step *step, const struct layout *layout, const double *matrix)
{
    for (unsigned i = 0; i < layout->distinct; i++) {
        struct soft_lanes words = {0};
        for (unsigned part = 0; part < layout->per_register; part++) {
            struct place first = first_place(layout, i * layout->per_register + part);
            for (unsigned lane = 0; lane < PTX_WARP_SIZE; lane++) {
                struct place place = place_of(layout, first, lane);
                words.lane[lane] |=
                    encode(step->insn, matrix[place.line * layout->length + place.offset])
                    << part * layout->bits;
            }
        }
        soft_write(step, soft_output(step, i), words.lane);
    }
}

/* Adds a row of A times 8 columns of B, whose rows are `n` apart, to 8 sums. */
static inline void accumulate(const struct ptx_insn *insn, const double *a, const double *b,
                              unsigned n, unsigned k, double *restrict sums)
{
    for (unsigned i = 0; i < k; i++, b += n) {
        if (insn->mode == PTX_M_XOR)
            for (int column = 0; column < TILE_LINES; column++)
                sums[column] += a[i] != b[column];
        else if (insn->type == PTX_F64)
            for (int column = 0; column < TILE_LINES; column++)
                sums[column] = fma(a[i], b[column], sums[column]);
        else
            for (int column = 0; column < TILE_LINES; column++)
                sums[column] += a[i] * b[column];
    }
}

SOFT_VECTORIZED static void multiply(const struct soft_step *step)
{
    struct layout left = layout_of(step, 1), right = layout_of(step, 2);
    struct layout addend = layout_of(step, 3), result = layout_of(step, 0);
    struct soft_engine *engine = step->engine;
    if (!engine->matrices)
        engine->matrices = calloc(3 * (size_t)PTX_MAX_MATRIX, sizeof *engine->matrices);
    if (!engine->matrices) {
        soft_fault(step, 0, CUDA_ERROR_LAUNCH_FAILED, "out of host memory");
        return;
    }
    double *a = engine->matrices, *b = a + PTX_MAX_MATRIX, *sums = b + PTX_MAX_MATRIX;
    unsigned input = 0, n = right.lines, k = left.length;
    gather(step, &left, &input, a);
    gather(step, &right, &input, b);
    gather(step, &addend, &input, sums);
    for (size_t row = 0; row < left.lines; row++)
        for (size_t column = 0; column < n; column += TILE_LINES)
            accumulate(step->insn, a + row * k, b + column, n, k, sums + row * n + column);
    scatter(step, &result, sums);
}

/* The matrix in memory of a `wmma.load` or `wmma.store`. */
struct stored {
    uint64_t base, stride;
    bool by_line; /* a line's elements are neighbours */
};

static bool find_stored(const struct soft_step *step, const struct layout *layout,
                        struct stored *stored)
{
    const struct ptx_insn *insn = step->insn;
    struct soft_lanes addresses, scratch;
    soft_read_addresses(step, 0, insn->space, &addresses);
    *stored =
        (struct stored){addresses.lane[0],
                        (uint32_t)soft_read(step, soft_input(step, insn->inputs - 2U), &scratch)[0],
                        !(insn->flags & PTX_TRANSPOSE) != (layout->fragment.role == PTX_B)};
    /* Each line in memory must be aligned as a lane's share of the matrix is, up to a limit. */
    unsigned align =
        MIN(layout->distinct * layout->per_register * layout->bits / 8, WMMA_STRIDE_BYTES);
    if ((stored->base | stored->stride * layout->bits / 8) & (align - 1))
        soft_fault(step, 0, CUDA_ERROR_MISALIGNED_ADDRESS,
                   "a matrix at 0x%" PRIx64 " with a stride of %" PRIu64
                   " is not aligned to %u bytes",
                   stored->base, stored->stride, align);
    return !step->engine->fault;
}

/* Loads into `words`, or stores from them, the elements of register `index`. */
static void transfer_register(const struct soft_step *step, const struct layout *layout,
                              const struct stored *stored, unsigned index, uint64_t *words)
{
    bool stores = step->insn->op == PTX_WMMA_STORE;
    unsigned together = stored->by_line ? layout->per_register : 1;
    unsigned bits = together * layout->bits, bytes = (bits + 7) / 8;
    for (unsigned part = 0; part < layout->per_register; part += together) {
        struct place first = first_place(layout, index * layout->per_register + part);
        for (unsigned lane = 0; lane < PTX_WARP_SIZE; lane++) {
            struct place place = place_of(layout, first, lane);
            uint64_t element = stored->by_line ? place.line * stored->stride + place.offset
                                               : place.offset * stored->stride + place.line;
            uint8_t *where =
                soft_locate(step, lane, stored->base + element * layout->bits / 8, bytes, stores);
            if (!where)
                return;
            if (stores)
                soft_store(where, bytes, words[lane] >> part * layout->bits);
            else
                words[lane] |= soft_load(where, bytes) << part * layout->bits;
        }
    }
}

static void transfer(const struct soft_step *step)
{
    struct layout layout = layout_of(step, 0);
    struct stored stored;
    if (!find_stored(step, &layout, &stored))
        return;
    for (unsigned i = 0; i < layout.distinct; i++) {
        struct soft_lanes words = {0}, scratch;
        if (step->insn->op == PTX_WMMA_STORE)
            memcpy(&words, soft_read(step, soft_input(step, 1 + i), &scratch), sizeof words);
        transfer_register(step, &layout, &stored, i, words.lane);
        for (unsigned output = i; output < step->insn->outputs; output += layout.distinct)
            soft_write(step, soft_output(step, output), words.lane);
    }
}

/* Of a tile of 8 by 8 halves. */
static void transpose(const uint64_t *words, uint64_t *restrict results)
{
    for (unsigned lane = 0; lane < PTX_WARP_SIZE; lane++) {
        unsigned column = lane / LINE_LANES, shift = column % 2 * 16;
        const uint64_t *above = &words[lane % LINE_LANES * 2 * LINE_LANES + column / 2];
        results[lane] = (above[0] >> shift & 0xffff) | (above[LINE_LANES] >> shift & 0xffff) << 16;
    }
}

/* `ldmatrix` and `stmatrix`, for which each lane gives the address of one row of a tile. */
static void transfer_tiles(const struct soft_step *step)
{
    const struct ptx_insn *insn = step->insn;
    bool stores = insn->op == PTX_STMATRIX, turns = insn->flags & PTX_TRANSPOSE;
    struct soft_lanes addresses, scratch, words, turned;
    soft_read_addresses(step, 0, insn->space, &addresses);
    for (unsigned tile = 0; tile < insn->vector; tile++) {
        const uint64_t *values =
            stores ? soft_read(step, soft_input(step, 1 + tile), &scratch) : NULL;
        if (stores && turns) {
            transpose(values, turned.lane);
            values = turned.lane;
        }
        for (unsigned row = 0; row < TILE_LINES; row++) {
            unsigned giver = tile * TILE_LINES + row;
            uint8_t *where = soft_locate(step, giver, addresses.lane[giver], ROW_BYTES, stores);
            if (!where)
                return;
            for (unsigned lane = row * LINE_LANES; lane < (row + 1) * LINE_LANES;
                 lane++, where += 4)
                if (stores)
                    soft_store(where, 4, values[lane]);
                else
                    words.lane[lane] = soft_load(where, 4);
        }
        if (!stores && turns)
            transpose(words.lane, turned.lane);
        if (!stores)
            soft_write(step, soft_output(step, tile), turns ? turned.lane : words.lane);
    }
}

void soft_matrix(const struct soft_step *step)
{
    enum ptx_op op = step->insn->op;
    if (step->mask != SOFT_ALL_LANES) {
        soft_fault(step, soft_first_lane(step->mask), CUDA_ERROR_ILLEGAL_INSTRUCTION,
                   "a matrix instruction needs all %d threads of a warp", PTX_WARP_SIZE);
    } else if (op == PTX_MMA) {
        multiply(step);
    } else if (op >= PTX_WMMA_LOAD) {
        transfer(step);
    } else if (op == PTX_MOVMATRIX) {
        struct soft_lanes scratch, results;
        transpose(soft_read(step, soft_input(step, 0), &scratch), results.lane);
        soft_write(step, soft_output(step, 0), results.lane);
    } else {
        transfer_tiles(step);
    }
}
