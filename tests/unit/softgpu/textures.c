/* Textures and surfaces, through the kernel of textures.cu. */
#include "tests/unit/softgpu/support.h"

TestSuite(textures, .timeout = 120);

static CUfunction kernel;
static struct {
    unsigned long long object;
    int kind;
    float x, y, z;
    float result[4];
} * probe;

static void prepare(void)
{
    CUmodule module;
    start("lazy");
    OK(cuModuleLoad(&module, SOFT_IMAGES "textures.ptx"));
    OK(cuModuleGetFunction(&kernel, module, "probe"));
    probe = pinned(sizeof *probe);
}

static CUresult run(char kind, float x, float y, float z)
{
    probe->kind = (unsigned char)kind;
    probe->x = x;
    probe->y = y;
    probe->z = z;
    OK(launch_one(kernel, NULL, probe, 0));
    return cuCtxSynchronize();
}

static void expect_read(char kind, float x, float y, float z, float expected)
{
    OK(run(kind, x, y, z));
    if (probe->result[0] != expected)
        cr_assert_fail("'%c' at (%g, %g, %g) is %g, not %g", kind, x, y, z, probe->result[0],
                       expected);
}

static CUDA_RESOURCE_DESC array_of(CUDA_ARRAY3D_DESCRIPTOR shape, const void *texels, size_t row)
{
    CUDA_RESOURCE_DESC resource = {.resType = CU_RESOURCE_TYPE_ARRAY};
    size_t height = shape.Height ? shape.Height : 1;
    OK(cuArray3DCreate(&resource.res.array.hArray, &shape));
    OK(cuMemcpy3D(&(CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_HOST,
                                   .srcHost = texels,
                                   .srcPitch = row,
                                   .srcHeight = height,
                                   .dstMemoryType = CU_MEMORYTYPE_ARRAY,
                                   .dstArray = resource.res.array.hArray,
                                   .WidthInBytes = row,
                                   .Height = height,
                                   .Depth = shape.Depth ? shape.Depth : 1}));
    return resource;
}

static void bind(CUDA_RESOURCE_DESC resource, CUaddress_mode mode, CUfilter_mode filter,
                 unsigned flags)
{
    CUDA_TEXTURE_DESC sampling = {.addressMode = {mode, mode, mode},
                                  .filterMode = filter,
                                  .flags = flags,
                                  .borderColor = {-8}};
    OK(cuTexObjectCreate(&probe->object, &resource, &sampling, NULL));
}

Test(textures, address_modes_decide_what_lies_outside)
{
    static const float TEXELS[] = {10, 20, 30, 40}, AT[] = {-0.375F, 0.375F, 1.125F, 1.625F};
    /* Wrap, clamp, mirror and border; then halfway past the last texel, filtered. */
    static const float EXPECTED[][5] = {
        {30, 20, 10, 30, 25}, {10, 20, 40, 40, 40}, {20, 20, 40, 20, 40}, {-8, 20, -8, -8, 16}};
    prepare();
    CUDA_RESOURCE_DESC line =
        array_of((CUDA_ARRAY3D_DESCRIPTOR){4, 0, 0, CU_AD_FORMAT_FLOAT, 1, 0}, TEXELS, 16);
    for (unsigned mode = 0; mode < 4; mode++) {
        bind(line, mode, CU_TR_FILTER_MODE_POINT, CU_TRSF_NORMALIZED_COORDINATES);
        for (int i = 0; i < 4; i++)
            expect_read('1', AT[i], 0, 0, EXPECTED[mode][i]);
        bind(line, mode, CU_TR_FILTER_MODE_LINEAR, CU_TRSF_NORMALIZED_COORDINATES);
        expect_read('1', 1, 0, 0, EXPECTED[mode][4]);
    }
    bind(line, CU_TR_ADDRESS_MODE_WRAP, CU_TR_FILTER_MODE_LINEAR, 0);
    expect_read('1', 9, 0, 0, 40);
    expect_read('1', 0.5F + 1.1F / 256, 0, 0, 10 + 10.0F / 256);
}

Test(textures, filtering_crosses_slices_but_not_layers)
{
    static const float TEXELS[] = {0, 1, 10, 11, 100, 101, 110, 111};
    CUDA_ARRAY3D_DESCRIPTOR shape = {2, 2, 2, CU_AD_FORMAT_FLOAT, 1, 0};
    prepare();
    bind(array_of(shape, TEXELS, 8), CU_TR_ADDRESS_MODE_CLAMP, CU_TR_FILTER_MODE_LINEAR, 0);
    expect_read('3', 0.75F, 1, 1.25F, 80.25F);
    shape.Flags = CUDA_ARRAY3D_LAYERED;
    bind(array_of(shape, TEXELS, 8), CU_TR_ADDRESS_MODE_CLAMP, CU_TR_FILTER_MODE_LINEAR, 0);
    expect_read('l', 0.75F, 1, 0, 5.25F);
    expect_read('l', 0.75F, 1, 7, 105.25F);
}

Test(textures, memory_is_read_in_each_format)
{
    static const struct {
        CUarray_format format;
        uint8_t texel[4];
        float channels[2];
    } CASES[] = {
        {CU_AD_FORMAT_UNSIGNED_INT8, {255, 51}, {1, 0.2F}},
        {CU_AD_FORMAT_SIGNED_INT8, {0x80, 127}, {-1, 1}},
        {CU_AD_FORMAT_UNSIGNED_INT16, {0x33, 0x33, 0, 0}, {0.2F, 0}},
        {CU_AD_FORMAT_HALF, {0, 0xc0, 0, 0x38}, {-2, 0.5F}},
    };
    prepare();
    CUdeviceptr memory = device_memory(64);
    for (size_t i = 0; i < VGPU_COUNT(CASES); i++) {
        OK(cuMemcpyHtoD(memory + 32, CASES[i].texel, 4));
        bind((CUDA_RESOURCE_DESC){CU_RESOURCE_TYPE_PITCH2D,
                                  {.pitch2D = {memory, CASES[i].format, 2, 2, 2, 32}},
                                  0},
             CU_TR_ADDRESS_MODE_CLAMP, CU_TR_FILTER_MODE_POINT, 0);
        expect_read('2', 0.9F, 1, 0, CASES[i].channels[0]);
        cr_expect_eq(probe->result[1], CASES[i].channels[1]);
    }
    CUDA_RESOURCE_DESC linear = {
        CU_RESOURCE_TYPE_LINEAR, {.linear = {memory, CU_AD_FORMAT_SIGNED_INT16, 1, 34}}, 0};
    bind(linear, CU_TR_ADDRESS_MODE_CLAMP, CU_TR_FILTER_MODE_POINT, CU_TRSF_READ_AS_INTEGER);
    expect_read('f', 16, 0, 0, -16384);
    expect_read('f', 17, 0, 0, 0);
    linear.res.linear.sizeInBytes = 66;
    INVALID(cuTexObjectCreate(&probe->object, &linear, &(CUDA_TEXTURE_DESC){0}, NULL));
    capture_log();
    OK(cuTexObjectDestroy(probe->object));
    GIVES(run('f', 0, 0, 0), CUDA_ERROR_ILLEGAL_ADDRESS);
    expect_logged("is no texture object");
}

Test(textures, a_surface_clamps_zeros_or_traps)
{
    static const float TEXELS[] = {1, 2, 3, 4};
    CUDA_ARRAY3D_DESCRIPTOR shape = {2, 2, 0, CU_AD_FORMAT_FLOAT, 1, 0};
    prepare();
    CUDA_RESOURCE_DESC resource = array_of(shape, TEXELS, 8);
    INVALID(cuSurfObjectCreate(&probe->object, &resource));
    shape.Flags = CUDA_ARRAY3D_SURFACE_LDST;
    resource = array_of(shape, TEXELS, 8);
    OK(cuSurfObjectCreate(&probe->object, &resource));
    OK(run('w', 0, 1, 9));
    expect_read('z', 0, 1, 0, 9);
    expect_read('z', 2, 0, 0, 0);
    expect_read('c', 2, -1, 0, 2);
    capture_log();
    GIVES(run('w', 2, 0, 9), CUDA_ERROR_ILLEGAL_ADDRESS);
}

Test(textures, an_object_gives_back_its_descriptions)
{
    CUDA_RESOURCE_DESC kept[2];
    CUDA_TEXTURE_DESC sampling;
    CUsurfObject surface;
    size_t width;
    prepare();
    CUDA_RESOURCE_DESC resource = array_of(
        (CUDA_ARRAY3D_DESCRIPTOR){1, 0, 0, CU_AD_FORMAT_FLOAT, 1, CUDA_ARRAY3D_SURFACE_LDST}, "abc",
        4);
    bind(resource, CU_TR_ADDRESS_MODE_MIRROR, CU_TR_FILTER_MODE_POINT, 0);
    OK(cuSurfObjectCreate(&surface, &resource));
    OK(cuTexObjectGetResourceDesc(&kept[0], probe->object));
    OK(cuSurfObjectGetResourceDesc(&kept[1], surface));
    OK(cuTexObjectGetTextureDesc(&sampling, probe->object));
    OK(cuDeviceGetTexture1DLinearMaxWidth(&width, CU_AD_FORMAT_FLOAT, 1, 0));
    for (int i = 0; i < 2; i++)
        cr_expect_eq(kept[i].res.array.hArray, resource.res.array.hArray);
    cr_expect(sampling.addressMode[2] == CU_TR_ADDRESS_MODE_MIRROR && width == 1 << 28);
    INVALID(cuTexObjectDestroy(surface));
    OK(cuSurfObjectDestroy(surface));
    INVALID(cuSurfObjectDestroy(surface));
}
