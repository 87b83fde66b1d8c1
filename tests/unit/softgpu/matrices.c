/* Products on tensor cores against the CPU's. Their elements are small whole numbers, which every
 * type holds exactly. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/unit/softgpu/snippet.h"

enum {
    LANES = 32,
    SIDE_MAX = 256,
    MATRIX_BYTES = 4096, /* A, B, C and D lie this far apart */
    LANE_BITS = 512,     /* and so do the lanes' fragments of one, for `mma` */
    PADDING_BITS = 256,  /* after each row or column, for `wmma` */
};

enum role {
    A,
    B,
    C,
    D,
};

static const struct type {
    const char *name;
    unsigned bits, fraction_bits, bias; /* a bias of 0 marks an integer */
    int least, most;
} F16 = {"f16", 16, 10, 15, -2, 2}, BF16 = {"bf16", 16, 7, 127, -2, 2},
  TF32 = {"tf32", 32, 23, 127, -2, 2}, F32 = {"f32", 32, 23, 127, -2, 2},
  F64 = {"f64", 64, 52, 1023, -2, 2}, E4M3 = {"e4m3", 8, 3, 7, -2, 2},
  E5M2 = {"e5m2", 8, 2, 15, -2, 2}, S32 = {"s32", 32, 0, 0, -99, 99},
  S8 = {"s8", 8, 0, 0, -128, 127}, U8 = {"u8", 8, 0, 0, 0, 255}, S4 = {"s4", 4, 0, 0, -8, 7},
  U4 = {"u4", 4, 0, 0, 0, 15}, B1 = {"b1", 1, 0, 0, 0, 1};

struct product { /* NOLINT(clang-analyzer-optin.performance.Padding): in reading order */
    unsigned m, n, k;
    const struct type *types[3]; /* D's is C's */
    const char *operation;
    bool by_column[3]; /* in memory */
};

static const struct product MMA[] = {
    {16, 8, 8, {&F16, &F16, &F16}, "", {0}},
    {16, 8, 16, {&F16, &F16, &F32}, "", {0}},
    {16, 8, 16, {&BF16, &BF16, &F32}, "", {0}},
    {16, 8, 4, {&TF32, &TF32, &F32}, "", {0}},
    {16, 8, 8, {&TF32, &TF32, &F32}, "", {0}},
    {16, 8, 32, {&E4M3, &E5M2, &F32}, "", {0}},
    {8, 8, 4, {&F64, &F64, &F64}, "", {0}},
    {16, 8, 16, {&F64, &F64, &F64}, "", {0}},
    {8, 8, 16, {&S8, &U8, &S32}, "", {0}},
    {16, 8, 32, {&U8, &S8, &S32}, "", {0}},
    {16, 8, 64, {&S4, &U4, &S32}, "", {0}},
    {8, 8, 128, {&B1, &B1, &S32}, ".xor.popc", {0}},
    {16, 8, 256, {&B1, &B1, &S32}, ".and.popc", {0}},
};

static const struct product WMMA[] = {
    {16, 16, 16, {&F16, &F16, &F32}, "", {false, true, false}},
    {8, 32, 16, {&F16, &F16, &F16}, "", {true, false, true}},
    {32, 8, 16, {&F16, &F16, &F32}, "", {true, true, false}},
    {8, 32, 16, {&BF16, &BF16, &F32}, "", {false, false, true}},
    {16, 16, 8, {&TF32, &TF32, &F32}, "", {true, false, false}},
    {32, 8, 16, {&S8, &S8, &S32}, "", {true, false, true}},
    {8, 8, 4, {&F64, &F64, &F64}, "", {false, true, true}},
    {8, 8, 32, {&S4, &S4, &S32}, "", {false, true, false}},
};

TestSuite(matrices, .init = start_for_snippets, .timeout = 120);

static const struct type *type_of(const struct product *product, enum role role)
{
    return product->types[role == D ? C : role];
}

static unsigned rows_of(const struct product *product, enum role role)
{
    return role == B ? product->k : product->m;
}

static unsigned columns_of(const struct product *product, enum role role)
{
    return role == A ? product->k : product->n;
}

static uint64_t encode(const struct type *type, int value)
{
    if (!type->bias || !value)
        return (uint64_t)(int64_t)value;
    int exponent;
    uint64_t fraction =
        (uint64_t)ldexp(2 * frexp(abs(value), &exponent) - 1, (int)type->fraction_bits);
    return (uint64_t)(value < 0) << (type->bits - 1) |
           (uint64_t)(type->bias + exponent - 1) << type->fraction_bits | fraction;
}

static void put(uint8_t *matrix, size_t first_bit, const struct type *type, int value)
{
    for (size_t i = 0, bit = first_bit; i < type->bits; i++, bit++)
        matrix[bit / 8] |= (uint8_t)((encode(type, value) >> i & 1) << bit % 8);
}

/* The manual's figures: the lane that holds an element, and which of its elements that is. */
static size_t bit_in_fragments(const struct product *product, enum role role, unsigned row,
                               unsigned column)
{
    unsigned bits = type_of(product, role)->bits, run = role >= C ? 2 : bits < 32 ? 32 / bits : 1;
    unsigned group = role == B ? column : row, along = role == B ? row : column;
    unsigned lane = group % 8 * 4 + along / run % 4, runs_before = along / run / 4;
    if (role != B)
        runs_before = runs_before * (product->m / 8) + group / 8;
    return lane * LANE_BITS + (runs_before * run + along % run) * bits;
}

static bool is_by_column(const struct product *product, enum role role)
{
    return product->by_column[role == D ? C : role];
}

static unsigned stride_of(const struct product *product, enum role role)
{
    unsigned bits = type_of(product, role)->bits;
    unsigned length =
        is_by_column(product, role) ? rows_of(product, role) : columns_of(product, role);
    return (length * bits + PADDING_BITS) / PADDING_BITS * PADDING_BITS / bits;
}

static size_t bit_in_memory(const struct product *product, enum role role, unsigned row,
                            unsigned column)
{
    size_t stride = stride_of(product, role);
    return (is_by_column(product, role) ? column * stride + row : row * stride + column) *
           type_of(product, role)->bits;
}

static unsigned register_bytes(const struct product *product, enum role role)
{
    return type_of(product, role) == &F64 ? 8 : 4;
}

static unsigned registers_of(const struct product *product, enum role role)
{
    return rows_of(product, role) * columns_of(product, role) * type_of(product, role)->bits / 8 /
           register_bytes(product, role) / LANES;
}

static void write_list(FILE *out, const struct product *product, enum role role, bool is_wmma)
{
    bool repeats = is_wmma && role < C && type_of(product, role) == &F16;
    for (unsigned i = 0; i < (repeats ? 8 : registers_of(product, role)); i++)
        fprintf(out, "%s%c%u", i ? ", " : " {", "abcd"[role], i);
    fputs("}", out);
}

static void write_operands(FILE *out, const struct product *product, bool is_wmma)
{
    for (unsigned i = 0; i < 4; i++) {
        write_list(out, product, (D + i) % 4, is_wmma);
        fputs(i < 3 ? "," : ";\n", out);
    }
}

static void write_types(FILE *out, const struct product *product)
{
    fprintf(out, ".%s.%s.%s.%s%s", product->types[C]->name, product->types[A]->name,
            product->types[B]->name, product->types[C]->name, product->operation);
}

static void write_mma(FILE *out, const struct product *product)
{
    fprintf(out, "mov.u32 t, %%laneid; mad.wide.u32 base, t, %d, base;\n", LANE_BITS / 8);
    for (enum role role = A; role <= D; role++) {
        unsigned bytes = register_bytes(product, role);
        if (role == D) {
            fprintf(out, "mma.sync.aligned.m%un%uk%u.row.col", product->m, product->n, product->k);
            write_types(out, product);
            write_operands(out, product, false);
        }
        for (unsigned i = 0; i < registers_of(product, role); i++) {
            unsigned offset = role * MATRIX_BYTES + i * bytes;
            if (role == D)
                fprintf(out, "st.b%u [base+%u], d%u;\n", 8 * bytes, offset, i);
            else
                fprintf(out, "ld.b%u %c%u, [base+%u];\n", 8 * bytes, "abc"[role], i, offset);
        }
    }
}

static void write_wmma(FILE *out, const struct product *product)
{
    char shape[32];
    snprintf(shape, sizeof shape, "m%un%uk%u", product->m, product->n, product->k);
    const char *orders[3];
    for (enum role role = A; role <= C; role++) {
        orders[role] = is_by_column(product, role) ? "col" : "row";
        fprintf(out, "wmma.load.%c.sync.aligned.%s.%s.%s", "abc"[role], orders[role], shape,
                product -> types[role] -> name);
        write_list(out, product, role, true);
        fprintf(out, ", [base+%u], %u;\n", role * MATRIX_BYTES, stride_of(product, role));
    }
    fprintf(out, "wmma.mma.sync.aligned.%s.%s.%s", orders[A], orders[B], shape);
    if (product->types[A] == &F16)
        fprintf(out, ".%s.%s", product->types[C]->name, product->types[C]->name);
    else
        write_types(out, product);
    write_operands(out, product, true);
    fprintf(out, "wmma.store.d.sync.aligned.%s.%s.%s [base+%d],", orders[C], shape,
            product->types[C]->name, D * MATRIX_BYTES);
    write_list(out, product, D, true);
    fprintf(out, ", %u;\n", stride_of(product, D));
}

static CUfunction kernel_for(const struct product *product, bool is_wmma)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    fprintf(out,
            SNIPPET_PREAMBLE ".entry k(.param .u64 matrices) {\n.reg .b%u a<8>, b<8>, c<8>, d<8>;"
                             ".reg .b32 t; .reg .b64 base; ld.param.u64 base, [matrices];\n",
            8 * register_bytes(product, C));
    (is_wmma ? write_wmma : write_mma)(out, product);
    fputs("}\n", out);
    fclose(out);
    CUmodule module;
    CUfunction kernel;
    expect_valid_ptx(text, SNIPPET_ARCH);
    check_result(cuModuleLoadData(&module, text), CUDA_SUCCESS, text, __LINE__);
    check_result(cuModuleGetFunction(&kernel, module, "k"), CUDA_SUCCESS, text, __LINE__);
    free(text);
    return kernel;
}

static int element_of_product(const struct product *product, int values[][SIDE_MAX][SIDE_MAX],
                              unsigned row, unsigned column)
{
    int sum = values[C][row][column];
    for (unsigned i = 0; i < product->k; i++) {
        int a = values[A][row][i], b = values[B][i][column];
        sum += strstr(product->operation, "xor") ? a ^ b : a * b;
    }
    return sum;
}

static void check(const struct product *product, bool is_wmma)
{
    static int values[4][SIDE_MAX][SIDE_MAX];
    uint8_t *matrices = pinned(4 * MATRIX_BYTES), expected[MATRIX_BYTES] = {0};
    uint64_t seed = product->k;
    for (enum role role = A; role <= D; role++) {
        const struct type *type = type_of(product, role);
        for (unsigned i = 0; i < rows_of(product, role) * columns_of(product, role); i++) {
            unsigned row = i / columns_of(product, role), column = i % columns_of(product, role);
            int value = type->least + (int)(next_random(&seed) % (type->most - type->least + 1U));
            values[role][row][column] =
                role == D ? element_of_product(product, values, row, column) : value;
            put(role == D ? expected : matrices + (size_t)role * MATRIX_BYTES,
                (is_wmma ? bit_in_memory : bit_in_fragments)(product, role, row, column), type,
                values[role][row][column]);
        }
    }
    OK(cuLaunchKernel(kernel_for(product, is_wmma), 1, 1, 1, LANES, 1, 1, 0, NULL,
                      (void *[]){&matrices}, NULL));
    OK(cuCtxSynchronize());
    cr_expect_eq(memcmp(matrices + (size_t)D * MATRIX_BYTES, expected, MATRIX_BYTES), 0,
                 "m%un%uk%u of %s differs", product->m, product->n, product->k,
                 product->types[A]->name);
}

Test(matrices, mma_has_the_documented_layout)
{
    for (size_t i = 0; i < VGPU_COUNT(MMA); i++)
        check(&MMA[i], false);
}

Test(matrices, wmma_multiplies_what_lies_in_memory)
{
    for (size_t i = 0; i < VGPU_COUNT(WMMA); i++)
        check(&WMMA[i], true);
}
