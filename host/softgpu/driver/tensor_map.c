/* Tensor maps, checked by the rules in cuda.h. Only machine code reads one, so what is written is
 * of our own design: enough to replace the address, and a digest that tells two maps apart. */
#include <string.h>

#include "host/softgpu/driver/context.h"
#include "host/softgpu/driver/settings.h"

enum {
    RANK_MAX = 5,
    MAP_ALIGN = 64,
    BOX_MAX = 256,
    PADDED_BOX = 128,
    PIXELS_MAX = 1024,
    STEP_MAX = 8,
    BLACKWELL = 100,
    /* A map's words. Libraries patch bits of the second, so it holds nothing. */
    ADDRESS_WORD = 0,
    NEEDS_32_WORD = 2,
    DIGEST_WORD = 3,
};

#define RULE(condition, rule)                                                                      \
    SOFT_TRY((condition) ? CUDA_SUCCESS                                                            \
                         : soft_refuse(CUDA_ERROR_INVALID_VALUE, "in a tensor map, " rule))

/* What the three kinds have in common. */
struct tensor {
    CUtensorMapDataType type;
    uint32_t rank;
    const void *address;
    const cuuint64_t *dims, *strides;
    const cuuint32_t *steps;
    CUtensorMapInterleave interleave;
    CUtensorMapSwizzle swizzle;
    CUtensorMapL2promotion promotion;
    CUtensorMapFloatOOBfill fill;
};

/* Packed values that take a byte each in shared memory. */
static bool is_padded(const struct tensor *tensor)
{
    return tensor->type >= CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B;
}

static unsigned alignment_of(const struct tensor *tensor)
{
    return is_padded(tensor) || tensor->interleave == CU_TENSOR_MAP_INTERLEAVE_32B ? 32 : 16;
}

static unsigned bits_of(const struct tensor *tensor, unsigned elements)
{
    static const uint8_t BITS[] = {8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 8, 8};
    return elements * BITS[tensor->type];
}

static CUresult enter(const CUtensorMap *map, unsigned arch)
{
    struct soft_context *context;
    const struct soft_model *model = &soft_settings.model;
    SOFT_TRY(soft_context_find(NULL, &context));
    if (!soft_has_clusters(model) || model->arch < arch)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "the %s has no such tensor maps; set VGPU_SOFT_MODEL to %sb200",
                           model->name, arch < BLACKWELL ? "h100 or " : "");
    SOFT_REQUIRE(map && (uintptr_t)map % MAP_ALIGN == 0);
    return CUDA_SUCCESS;
}

static CUresult check_modes(const struct tensor *tensor)
{
    CUtensorMapDataType type = tensor->type;
    CUtensorMapSwizzle swizzle = tensor->swizzle;
    SOFT_REQUIRE(type <= CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B &&
                 tensor->interleave <= CU_TENSOR_MAP_INTERLEAVE_32B &&
                 swizzle <= CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B &&
                 tensor->promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B &&
                 tensor->fill <= CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA);
    bool is_packed = type >= CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B;
    bool has_6_bits = type == CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B;
    RULE(soft_settings.model.arch >= BLACKWELL ||
             (!is_packed && swizzle <= CU_TENSOR_MAP_SWIZZLE_128B),
         "packed types and swizzles by atoms need compute capability 10.0");
    RULE(!tensor->fill || (type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16 && !is_packed),
         "only floating-point types can be filled with NaN");
    RULE(!has_6_bits || !tensor->interleave, "6-bit values can't be interleaved");
    RULE(!is_padded(tensor) || !swizzle || swizzle == CU_TENSOR_MAP_SWIZZLE_128B ||
             swizzle == CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B ||
             (has_6_bits && swizzle == CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B),
         "this packed type can't take this swizzle");
    return CUDA_SUCCESS;
}

static CUresult check_tensor(const struct tensor *tensor, unsigned least_rank)
{
    SOFT_TRY(check_modes(tensor));
    RULE(tensor->rank >= (tensor->interleave ? 3 : least_rank) && tensor->rank <= RANK_MAX,
         "the rank must be 1 to 5, and at least 3 for im2col or an interleaved layout");
    SOFT_REQUIRE(tensor->dims && tensor->steps && (tensor->strides || tensor->rank == 1));
    RULE((uintptr_t)tensor->address % alignment_of(tensor) == 0,
         "the address must be a multiple of 16, or of 32 for some types and layouts");
    for (unsigned i = 0; i < tensor->rank; i++) {
        RULE(tensor->dims[i] && tensor->dims[i] <= UINT64_C(1) << 32,
             "each dimension must be 1 to 2^32");
        RULE(tensor->steps[i] && tensor->steps[i] <= STEP_MAX,
             "each element stride must be 1 to 8");
        RULE(!i || (tensor->strides[i - 1] % alignment_of(tensor) == 0 &&
                    tensor->strides[i - 1] < UINT64_C(1) << 40),
             "each stride must be aligned as the address is, and below 2^40");
    }
    RULE(is_padded(tensor)
             ? tensor->dims[0] % PADDED_BOX == 0
             : tensor->type != CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B || tensor->dims[0] % 2 == 0,
         "the first dimension must be a multiple of 128, or of 2 for unpadded 4-bit values");
    return CUDA_SUCCESS;
}

/* The box's innermost dimension, which for im2col is its channels. */
static CUresult check_row(const struct tensor *tensor, unsigned elements)
{
    unsigned span = tensor->swizzle < CU_TENSOR_MAP_SWIZZLE_128B ? 16U << tensor->swizzle : 128;
    RULE(elements && elements <= BOX_MAX, "each side of the box must be 1 to 256");
    RULE(!is_padded(tensor) || elements == PADDED_BOX, "a row of this packed type has 128 values");
    RULE(tensor->interleave || !tensor->swizzle || bits_of(tensor, elements) <= 8 * span,
         "a row of the box must fit in the swizzle");
    return CUDA_SUCCESS;
}

static CUresult check_interleave(const struct tensor *tensor)
{
    RULE(tensor->interleave != CU_TENSOR_MAP_INTERLEAVE_32B ||
             tensor->swizzle == CU_TENSOR_MAP_SWIZZLE_32B,
         "an interleave of 32 bytes needs a swizzle of 32");
    return CUDA_SUCCESS;
}

/* The first corner is the width's, whose dimension follows the channels'. */
static CUresult check_corners(const struct tensor *tensor, const int *lower, const int *upper,
                              unsigned count)
{
    int limit = 1 << (16 / count - 1);
    for (unsigned i = 0; i < count; i++) {
        RULE(lower[i] >= -limit && lower[i] < limit && upper[i] >= -limit && upper[i] < limit,
             "a corner must fit in 16, 8 or 5 bits, for a rank of 3, 4 or 5");
        RULE((int64_t)tensor->dims[i + 1] + upper[i] - lower[i] > 0, "the box can't be empty");
    }
    return CUDA_SUCCESS;
}

static void digest(CUtensorMap *map, uint64_t value)
{
    map->opaque[DIGEST_WORD] = (map->opaque[DIGEST_WORD] + value + 1) * UINT64_C(0x100000001b3);
}

static void encode(CUtensorMap *map, const struct tensor *tensor, const uint32_t *box, size_t count)
{
    const uint32_t modes[] = {tensor->type,    tensor->rank,      tensor->interleave,
                              tensor->swizzle, tensor->promotion, tensor->fill};
    memset(map, 0, sizeof *map);
    map->opaque[ADDRESS_WORD] = (uintptr_t)tensor->address;
    map->opaque[NEEDS_32_WORD] = alignment_of(tensor) == 32;
    for (size_t i = 0; i < VGPU_COUNT(modes); i++)
        digest(map, modes[i]);
    for (size_t i = 0; i < tensor->rank; i++) {
        digest(map, tensor->dims[i]);
        digest(map, tensor->steps[i]);
        digest(map, i ? tensor->strides[i - 1] : 0);
    }
    for (size_t i = 0; i < count; i++)
        digest(map, box[i]);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *tensorMap, CUtensorMapDataType tensorDataType,
                                cuuint32_t tensorRank, void *globalAddress,
                                const cuuint64_t *globalDim, const cuuint64_t *globalStrides,
                                const cuuint32_t *boxDim, const cuuint32_t *elementStrides,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion l2Promotion, CUtensorMapFloatOOBfill oobFill)
{
    SOFT_ENTER();
    struct tensor tensor = {tensorDataType, tensorRank, globalAddress, globalDim,   globalStrides,
                            elementStrides, interleave, swizzle,       l2Promotion, oobFill};
    SOFT_TRY(enter(tensorMap, 0));
    SOFT_TRY(check_tensor(&tensor, 1));
    SOFT_TRY(check_interleave(&tensor));
    SOFT_REQUIRE(boxDim);
    SOFT_TRY(check_row(&tensor, boxDim[0]));
    for (unsigned i = 1; i < tensorRank; i++)
        RULE(boxDim[i] && boxDim[i] <= BOX_MAX, "each side of the box must be 1 to 256");
    RULE(interleave || bits_of(&tensor, boxDim[0]) % 128 == 0,
         "a row of the box must be a multiple of 16 bytes");
    encode(tensorMap, &tensor, boxDim, tensorRank);
    return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *tensorMap, CUtensorMapDataType tensorDataType,
                                 cuuint32_t tensorRank, void *globalAddress,
                                 const cuuint64_t *globalDim, const cuuint64_t *globalStrides,
                                 const int *pixelBoxLowerCorner, const int *pixelBoxUpperCorner,
                                 cuuint32_t channelsPerPixel, cuuint32_t pixelsPerColumn,
                                 const cuuint32_t *elementStrides, CUtensorMapInterleave interleave,
                                 CUtensorMapSwizzle swizzle, CUtensorMapL2promotion l2Promotion,
                                 CUtensorMapFloatOOBfill oobFill)
{
    SOFT_ENTER();
    struct tensor tensor = {tensorDataType, tensorRank, globalAddress, globalDim,   globalStrides,
                            elementStrides, interleave, swizzle,       l2Promotion, oobFill};
    SOFT_TRY(enter(tensorMap, 0));
    SOFT_TRY(check_tensor(&tensor, 3));
    SOFT_TRY(check_interleave(&tensor));
    SOFT_REQUIRE(pixelBoxLowerCorner && pixelBoxUpperCorner);
    SOFT_TRY(check_corners(&tensor, pixelBoxLowerCorner, pixelBoxUpperCorner, tensorRank - 2));
    SOFT_TRY(check_row(&tensor, channelsPerPixel));
    RULE(pixelsPerColumn <= PIXELS_MAX, "a column has at most 1024 pixels");
    const uint32_t box[] = {channelsPerPixel, pixelsPerColumn};
    encode(tensorMap, &tensor, box, VGPU_COUNT(box));
    for (unsigned i = 0; i < tensorRank - 2; i++) {
        digest(tensorMap, (uint32_t)pixelBoxLowerCorner[i]);
        digest(tensorMap, (uint32_t)pixelBoxUpperCorner[i]);
    }
    return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeIm2colWide(
    CUtensorMap *tensorMap, CUtensorMapDataType tensorDataType, cuuint32_t tensorRank,
    void *globalAddress, const cuuint64_t *globalDim, const cuuint64_t *globalStrides,
    int pixelBoxLowerCornerWidth, int pixelBoxUpperCornerWidth, cuuint32_t channelsPerPixel,
    cuuint32_t pixelsPerColumn, const cuuint32_t *elementStrides, CUtensorMapInterleave interleave,
    CUtensorMapIm2ColWideMode mode, CUtensorMapSwizzle swizzle, CUtensorMapL2promotion l2Promotion,
    CUtensorMapFloatOOBfill oobFill)
{
    SOFT_ENTER();
    struct tensor tensor = {tensorDataType, tensorRank, globalAddress, globalDim,   globalStrides,
                            elementStrides, interleave, swizzle,       l2Promotion, oobFill};
    SOFT_TRY(enter(tensorMap, BLACKWELL));
    SOFT_TRY(check_tensor(&tensor, 3));
    SOFT_REQUIRE(mode <= CU_TENSOR_MAP_IM2COL_WIDE_MODE_W128);
    RULE(swizzle >= CU_TENSOR_MAP_SWIZZLE_64B && swizzle <= CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B,
         "wide im2col takes the swizzles 64B, 128B and 128B_ATOM_32B");
    SOFT_TRY(check_corners(&tensor, &pixelBoxLowerCornerWidth, &pixelBoxUpperCornerWidth, 1));
    SOFT_TRY(check_row(&tensor, channelsPerPixel));
    RULE(mode || pixelsPerColumn <= PIXELS_MAX, "a column has at most 1024 pixels");
    const uint32_t box[] = {channelsPerPixel, mode ? 0 : pixelsPerColumn, mode,
                            (uint32_t)pixelBoxLowerCornerWidth, (uint32_t)pixelBoxUpperCornerWidth};
    encode(tensorMap, &tensor, box, VGPU_COUNT(box));
    return CUDA_SUCCESS;
}

CUresult cuTensorMapReplaceAddress(CUtensorMap *tensorMap, void *globalAddress)
{
    SOFT_ENTER();
    SOFT_TRY(enter(tensorMap, 0));
    RULE((uintptr_t)globalAddress % (tensorMap->opaque[NEEDS_32_WORD] == 1 ? 32 : 16) == 0,
         "the address must be a multiple of 16, or of 32 for some types and layouts");
    tensorMap->opaque[ADDRESS_WORD] = (uintptr_t)globalAddress;
    return CUDA_SUCCESS;
}
