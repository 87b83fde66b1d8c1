/* Tensor maps: each rule of cuda.h is met at its limit, and broken one step past it. */
#include "tests/cuda/support/cases.h"

#define TYPE(name) CU_TENSOR_MAP_DATA_TYPE_##name
#define SWIZZLE(name) CU_TENSOR_MAP_SWIZZLE_##name
#define INTERLEAVE(name) CU_TENSOR_MAP_INTERLEAVE_##name

struct request {
    CUtensorMapDataType type;
    unsigned rank, offset;
    cuuint64_t dims[6], strides[6];
    cuuint32_t box[6], steps[6];
    int lower[4], upper[4];
    unsigned pixels;
    CUtensorMapInterleave interleave;
    CUtensorMapSwizzle swizzle;
    CUtensorMapFloatOOBfill fill;
    CUtensorMapIm2ColWideMode mode;
};

static CUtensorMap map;

static char *memory(void)
{
    static char *allocated;
    return allocated ? allocated : (allocated = gpu_allocate(4096));
}

static struct request plain(void)
{
    return (struct request){.type = TYPE(FLOAT16),
                            .rank = 3,
                            .dims = {128, 4, 4, 4, 4, 4},
                            .strides = {256, 1024, 4096, 16384, 65536},
                            .box = {16, 2, 2, 2, 2, 2},
                            .steps = {1, 1, 1, 1, 1, 1},
                            .pixels = 8};
}

static CUresult tiled(const struct request *r)
{
    return cuTensorMapEncodeTiled(&map, r->type, r->rank, memory() + r->offset, r->dims, r->strides,
                                  r->box, r->steps, r->interleave, r->swizzle, 0, r->fill);
}

static CUresult im2col(const struct request *r)
{
    return cuTensorMapEncodeIm2col(&map, r->type, r->rank, memory() + r->offset, r->dims,
                                   r->strides, r->lower, r->upper, r->box[0], r->pixels, r->steps,
                                   r->interleave, r->swizzle, 0, r->fill);
}

static CUresult wide(const struct request *r)
{
    return cuTensorMapEncodeIm2colWide(&map, r->type, r->rank, memory() + r->offset, r->dims,
                                       r->strides, r->lower[0], r->upper[0], r->box[0], r->pixels,
                                       r->steps, r->interleave, r->mode, r->swizzle, 0, r->fill);
}

/* Takes `r` with `good` in the field, and refuses it with `bad`. It keeps the first. */
#define LIMIT(encode, field, good, bad)                                                            \
    do {                                                                                           \
        r.field = (bad);                                                                           \
        FAILS(encode(&r), CUDA_ERROR_INVALID_VALUE);                                               \
        r.field = (good);                                                                          \
        CHECK(encode(&r));                                                                         \
    } while (0)

static bool is_blackwell(void)
{
    return device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= 10;
}

static void only_some_devices_have_them(void)
{
    struct request r = plain();
    bool has = device_attribute(CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED);
    SAME(tiled(&r), has ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED);
    SAME(im2col(&r), has ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED);
    SAME(cuTensorMapReplaceAddress(&map, memory()), has ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED);
    r.swizzle = SWIZZLE(128B);
    SAME(wide(&r) == CUDA_SUCCESS, has && is_blackwell());
    r.swizzle = SWIZZLE(128B_ATOM_32B);
    SAME(tiled(&r) == CUDA_SUCCESS, has && is_blackwell());
}

static void a_tensor_has_limits(void)
{
    NEEDS(TENSOR_MAP_ACCESS_SUPPORTED, 1);
    struct request r = plain();
    LIMIT(tiled, rank, 1, 0);
    LIMIT(tiled, rank, 5, 6);
    LIMIT(tiled, offset, 16, 8);
    LIMIT(tiled, dims[4], 1, 0);
    LIMIT(tiled, dims[4], 1ULL << 32, (1ULL << 32) + 1);
    LIMIT(tiled, strides[3], 16400, 16392);
    LIMIT(tiled, strides[3], (1ULL << 40) - 16, 1ULL << 40);
    LIMIT(tiled, steps[2], 1, 0);
    LIMIT(tiled, steps[2], 8, 9);
    r.fill = CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA;
    LIMIT(tiled, type, TYPE(BFLOAT16), TYPE(UINT16));
}

static void a_box_has_limits(void)
{
    NEEDS(TENSOR_MAP_ACCESS_SUPPORTED, 1);
    struct request r = plain();
    LIMIT(tiled, box[2], 1, 0);
    LIMIT(tiled, box[2], 256, 257);
    LIMIT(tiled, box[0], 8, 12);
    r.swizzle = SWIZZLE(32B);
    LIMIT(tiled, box[0], 16, 24);
    r.swizzle = SWIZZLE(128B);
    LIMIT(tiled, box[0], 64, 72);
    r = plain();
    r.interleave = INTERLEAVE(32B);
    LIMIT(tiled, swizzle, SWIZZLE(32B), SWIZZLE(64B));
    LIMIT(tiled, rank, 3, 2);
    LIMIT(tiled, offset, 32, 16);
    LIMIT(tiled, strides[0], 288, 272);
}

static void im2col_has_limits(void)
{
    NEEDS(TENSOR_MAP_ACCESS_SUPPORTED, 1);
    struct request r = plain();
    LIMIT(im2col, rank, 3, 2);
    LIMIT(im2col, upper[0], -3, -4);
    LIMIT(im2col, upper[0], 32767, 32768);
    LIMIT(im2col, pixels, 1024, 1025);
    r = plain();
    LIMIT(im2col, box[0], 256, 264);
    r.rank = 4;
    LIMIT(im2col, lower[1], -128, -129);
    r = plain();
    r.rank = 5;
    LIMIT(im2col, upper[2], 15, 16);
}

static void blackwell_has_more_kinds(void)
{
    NEEDS(TENSOR_MAP_ACCESS_SUPPORTED, 1);
    if (!is_blackwell()) {
        puts("SKIPPED: the device is older than compute capability 10.0");
        return;
    }
    struct request r = plain();
    LIMIT(wide, swizzle, SWIZZLE(64B), SWIZZLE(32B));
    LIMIT(wide, box[0], 32, 40);
    LIMIT(wide, lower[0], -32768, -32769);
    r.pixels = 1025;
    LIMIT(wide, mode, CU_TENSOR_MAP_IM2COL_WIDE_MODE_W128, CU_TENSOR_MAP_IM2COL_WIDE_MODE_W);
    r = plain();
    r.type = TYPE(16U6_ALIGN16B);
    LIMIT(tiled, box[0], 128, 64);
    LIMIT(tiled, dims[0], 256, 192);
    LIMIT(tiled, offset, 32, 16);
    LIMIT(tiled, interleave, INTERLEAVE(NONE), INTERLEAVE(16B));
    LIMIT(tiled, swizzle, SWIZZLE(128B_ATOM_64B), SWIZZLE(128B_ATOM_32B_FLIP_8B));
    r.type = TYPE(16U4_ALIGN16B);
    LIMIT(tiled, swizzle, SWIZZLE(128B), SWIZZLE(128B_ATOM_64B));
    r.type = TYPE(16U4_ALIGN8B);
    LIMIT(tiled, dims[0], 130, 129);
}

static void a_new_address_makes_the_map_that_it_would_have(void)
{
    NEEDS(TENSOR_MAP_ACCESS_SUPPORTED, 1);
    struct request r = plain();
    CHECK(tiled(&r));
    CUtensorMap moved = map;
    r.offset = 1024;
    CHECK(tiled(&r));
    EXPECT(memcmp(&moved, &map, sizeof map) != 0, "a map does not hold its address");
    FAILS(cuTensorMapReplaceAddress(&moved, memory() + 8), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuTensorMapReplaceAddress(&moved, memory() + r.offset));
    EXPECT(memcmp(&moved, &map, sizeof map) == 0, "the maps differ");
    r.box[1]++;
    CHECK(tiled(&r));
    EXPECT(memcmp(&moved, &map, sizeof map) != 0, "a map does not hold its box");
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(only_some_devices_have_them),
        CASE(a_tensor_has_limits),
        CASE(a_box_has_limits),
        CASE(im2col_has_limits),
        CASE(blackwell_has_more_kinds),
        CASE(a_new_address_makes_the_map_that_it_would_have),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
