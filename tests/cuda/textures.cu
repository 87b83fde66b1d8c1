/* Textures over every shape of array, views of them, and arrays whose memory comes later. */
enum geometry {
    FLAT,
    VOLUME,
    LAYERED_ROW,
    LAYERED,
    CUBE,
    LAYERED_CUBE
};

struct place {
    enum geometry geometry;
    float x, y, z;
    int layer;
    float level;
};

#ifdef __CUDACC__
extern "C" __global__ void sample(float *out, cudaTextureObject_t texture, struct place at)
{
    switch (at.geometry) {
    case FLAT:
        *out = tex2DLod<float>(texture, at.x, at.y, at.level);
        break;
    case VOLUME:
        *out = tex3DLod<float>(texture, at.x, at.y, at.z, at.level);
        break;
    case LAYERED_ROW:
        *out = tex1DLayered<float>(texture, at.x, at.layer);
        break;
    case LAYERED:
        *out = tex2DLayeredLod<float>(texture, at.x, at.y, at.layer, at.level);
        break;
    case CUBE:
        *out = texCubemap<float>(texture, at.x, at.y, at.z);
        break;
    case LAYERED_CUBE:
        *out = texCubemapLayeredLod<float>(texture, at.x, at.y, at.z, at.layer, at.level);
    }
}
#else
#include "tests/cuda/support/arrays.h"

#define READ(texture, ...) read_at(texture, (struct place){.geometry = __VA_ARGS__})

static const CUDA_TEXTURE_DESC NEAREST = {
    .addressMode = {CU_TR_ADDRESS_MODE_CLAMP, CU_TR_ADDRESS_MODE_CLAMP, CU_TR_ADDRESS_MODE_CLAMP},
    .flags = CU_TRSF_NORMALIZED_COORDINATES | CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION,
    .maxMipmapLevelClamp = 99};

static float read_at(CUtexObject texture, struct place at)
{
    float *out = gpu_allocate(sizeof *out);
    LAUNCH(sample, one_thread(NULL), out, texture, at);
    float value = float_at(out);
    gpu_free(out);
    return value;
}

static CUtexObject texture_of(CUDA_RESOURCE_DESC resource, const CUDA_TEXTURE_DESC *how,
                              const CUDA_RESOURCE_VIEW_DESC *view)
{
    CUtexObject texture;
    CHECK(cuTexObjectCreate(&texture, &resource, how, view));
    return texture;
}

static CUDA_RESOURCE_DESC over_array(CUarray array)
{
    return (CUDA_RESOURCE_DESC){CU_RESOURCE_TYPE_ARRAY, .res.array = {array}};
}

static CUDA_RESOURCE_DESC over_mipmap(CUmipmappedArray mipmap)
{
    return (CUDA_RESOURCE_DESC){CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, .res.mipmap = {mipmap}};
}

static void levels_halve_every_axis_but_the_layers(void)
{
    static const size_t SIDES[][4] = {{952, 421, 211, 111}, {952, 422, 212, 112}};
    for (unsigned layered = 0; layered < 2; layered++) {
        CUDA_ARRAY3D_DESCRIPTOR shape = floats(9, 5, 2, layered ? CUDA_ARRAY3D_LAYERED : 0);
        CUmipmappedArray mipmap;
        CHECK(cuMipmappedArrayCreate(&mipmap, &shape, 99));
        for (unsigned level = 0; level < 4; level++) {
            SAME(level_of(mipmap, level), level_of(mipmap, level));
            CHECK(cuArray3DGetDescriptor(&shape, level_of(mipmap, level)));
            SAME(shape.Width * 100 + shape.Height * 10 + shape.Depth, SIDES[layered][level]);
        }
        FAILS(cuMipmappedArrayGetLevel(&(CUarray){0}, mipmap, 4), CUDA_ERROR_INVALID_VALUE);
        CHECK(cuMipmappedArrayDestroy(mipmap));
    }
}

static void a_read_chooses_or_blends_levels(void)
{
    CUmipmappedArray mipmap = numbered_mipmap(floats(8, 4, 0, 0), 3);
    CUDA_TEXTURE_DESC how = NEAREST;
    CUDA_RESOURCE_DESC found;
    CUtexObject nearest = texture_of(over_mipmap(mipmap), &how, NULL);
    CHECK(cuTexObjectGetResourceDesc(&found, nearest));
    SAME(found.res.mipmap.hMipmappedArray, mipmap);
    SAME_FLOAT(READ(nearest, FLAT, 0.7F, 0.8F, .level = 0), 35);
    SAME_FLOAT(READ(nearest, FLAT, 0.7F, 0.8F, .level = 0.75F), 1012);
    SAME_FLOAT(READ(nearest, FLAT, 0.7F, 0.8F, .level = 7), 2001);

    how.mipmapFilterMode = CU_TR_FILTER_MODE_LINEAR;
    how.mipmapLevelBias = 0.25F;
    how.minMipmapLevelClamp = 0.5F;
    how.maxMipmapLevelClamp = 1.5F;
    CUtexObject blended = texture_of(over_mipmap(mipmap), &how, NULL);
    SAME_FLOAT(READ(blended, FLAT, 0.01F, 0.01F, .level = 0), 500);
    SAME_FLOAT(READ(blended, FLAT, 0.01F, 0.01F, .level = 1), 1250);
    SAME_FLOAT(READ(blended, FLAT, 0.01F, 0.01F, .level = 2), 1500);
    CHECK(cuTexObjectDestroy(nearest));
    CHECK(cuTexObjectDestroy(blended));
    CHECK(cuMipmappedArrayDestroy(mipmap));
}

static void volumes_and_layers_are_read(void)
{
    CUtexObject volume =
        texture_of(over_mipmap(numbered_mipmap(floats(4, 4, 4, 0), 2)), &NEAREST, NULL);
    SAME_FLOAT(READ(volume, VOLUME, 0.3F, 0.6F, 0.9F), 321);
    SAME_FLOAT(READ(volume, VOLUME, 0.3F, 0.6F, 0.9F, .level = 1), 1110);
    CUarray rows = numbered(new_array(floats(4, 0, 3, CUDA_ARRAY3D_LAYERED)), 0);
    SAME_FLOAT(READ(texture_of(over_array(rows), &NEAREST, NULL), LAYERED_ROW, 0.3F, .layer = 2),
               201);
}

static void a_direction_picks_a_cubes_face(void)
{
    static const float DIRECTIONS[][4] = {{2, 0.5F, -1.5F, 13},  {-2, 0.5F, -1.5F, 110},
                                          {0.5F, 2, -1.5F, 202}, {0.5F, -2, -1.5F, 332},
                                          {0.5F, -1.5F, 2, 432}, {0.5F, -1.5F, -2, 531}};
    const unsigned both = CUDA_ARRAY3D_CUBEMAP | CUDA_ARRAY3D_LAYERED;
    CUarray array = numbered(new_array(floats(4, 4, 6, CUDA_ARRAY3D_CUBEMAP)), 0);
    CUtexObject cube = texture_of(over_array(array), &NEAREST, NULL);
    CUtexObject cubes =
        texture_of(over_mipmap(numbered_mipmap(floats(8, 8, 12, both), 2)), &NEAREST, NULL);
    for (size_t i = 0; i < COUNT_OF(DIRECTIONS); i++) {
        const float *to = DIRECTIONS[i];
        SAME_FLOAT(READ(cube, CUBE, to[0], to[1], to[2]), to[3]);
        SAME_FLOAT(READ(cubes, LAYERED_CUBE, to[0], to[1], to[2], 1, 1), 1600 + to[3]);
    }
    CUDA_ARRAY3D_DESCRIPTOR wrong[] = {floats(4, 2, 6, CUDA_ARRAY3D_CUBEMAP),
                                       floats(4, 4, 12, CUDA_ARRAY3D_CUBEMAP),
                                       floats(4, 4, 7, both)};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        FAILS(cuArray3DCreate(&array, &wrong[i]), CUDA_ERROR_INVALID_VALUE);
}

static void a_view_starts_at_its_own_level_and_layer(void)
{
    CUDA_RESOURCE_DESC resource =
        over_mipmap(numbered_mipmap(floats(8, 8, 4, CUDA_ARRAY3D_LAYERED), 4));
    CUDA_RESOURCE_VIEW_DESC view =
                                {CU_RES_VIEW_FORMAT_FLOAT_1X32, 8, 8, 4, 1, 2, .firstLayer = 2, 3},
                            found;
    CUtexObject texture = texture_of(resource, &NEAREST, &view);
    SAME_FLOAT(READ(texture, LAYERED, 0.3F, 0.6F), 1221);
    SAME_FLOAT(READ(texture, LAYERED, 0.3F, 0.6F, .layer = 1, .level = 3), 2310);
    CHECK(cuTexObjectGetResourceViewDesc(&found, texture));
    SAME(found.format, view.format);
    SAME(found.lastMipmapLevel * 10 + found.firstLayer, 22);
    FAILS(cuTexObjectGetResourceViewDesc(&found, texture_of(resource, &NEAREST, NULL)),
          CUDA_ERROR_INVALID_VALUE);
    view.width++;
    FAILS(cuTexObjectCreate(&texture, &resource, &NEAREST, &view), CUDA_ERROR_INVALID_VALUE);
}

static void a_texture_filters_pitched_memory(void)
{
    static const float ROWS[][2] = {{0, 4}, {40, 44}};
    CUdeviceptr memory;
    size_t pitch;
    CHECK(cuMemAllocPitch(&memory, &pitch, sizeof *ROWS, 2, sizeof **ROWS));
    gpu_upload(memory, ROWS[0], sizeof *ROWS);
    gpu_upload(memory + pitch, ROWS[1], sizeof *ROWS);
    CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_PITCH2D,
                                   .res.pitch2D = {memory, CU_AD_FORMAT_FLOAT, 1, 2, 2, pitch}};
    CUDA_TEXTURE_DESC how = NEAREST;
    how.filterMode = CU_TR_FILTER_MODE_LINEAR;
    CUtexObject texture = texture_of(resource, &how, NULL);
    SAME_FLOAT(READ(texture, FLAT, 0.375F, 0.5F), 21);
    CHECK(cuTexObjectGetResourceDesc(&resource, texture));
    SAME(resource.res.pitch2D.devPtr, memory);
    SAME(resource.res.pitch2D.pitchInBytes, pitch);
}

static void ordinary_arrays_have_no_planes_tiles_or_requirements(void)
{
    CUarray array = new_array(floats(8, 8, 0, 0));
    CUmipmappedArray mipmap = numbered_mipmap(floats(8, 8, 0, 0), 2);
    CUDA_ARRAY_MEMORY_REQUIREMENTS needs;
    CUDA_ARRAY_SPARSE_PROPERTIES tiles;
    FAILS(cuArrayGetPlane(&(CUarray){0}, array, 0), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuArrayGetSparseProperties(&tiles, array), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuMipmappedArrayGetSparseProperties(&tiles, mipmap), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuArrayGetMemoryRequirements(&needs, array, gpu.device), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuMipmappedArrayGetMemoryRequirements(&needs, mipmap, gpu.device),
          CUDA_ERROR_INVALID_VALUE);
}

static size_t round_up(size_t size, size_t step)
{
    return (size + step - 1) / step * step;
}

static CUmemGenericAllocationHandle new_tile_pool(size_t size)
{
    CUmemAllocationProp prop = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device},
                                .allocFlags.usage = CU_MEM_CREATE_USAGE_TILE_POOL};
    CUmemGenericAllocationHandle pool;
    size_t step;
    CHECK(cuMemGetAllocationGranularity(&step, &prop, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    CHECK(cuMemCreate(&pool, round_up(size, step), &prop, 0));
    return pool;
}

static void arrays_get_their_memory_from_a_tile_pool(void)
{
    NEEDS(DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED, 1);
    CUDA_ARRAY3D_DESCRIPTOR shape = floats(8, 8, 0, CUDA_ARRAY3D_DEFERRED_MAPPING);
    CUarray arrays[] = {new_array(shape), new_array(shape)};
    CUmipmappedArray mipmap;
    CUDA_ARRAY_MEMORY_REQUIREMENTS plain, chain;
    CHECK(cuMipmappedArrayCreate(&mipmap, &shape, 2));
    CHECK(cuArrayGetMemoryRequirements(&plain, arrays[0], gpu.device));
    CHECK(cuMipmappedArrayGetMemoryRequirements(&chain, mipmap, gpu.device));
    EXPECT(plain.size >= 256 && chain.size >= 320, "they need %zu and %zu bytes", plain.size,
           chain.size);
    size_t offset = round_up(plain.size, chain.alignment);
    CUmemGenericAllocationHandle pool = new_tile_pool(offset + chain.size);
    CUarrayMapInfo maps[] = {
        {CU_RESOURCE_TYPE_ARRAY, .resource.array = arrays[0]},
        {CU_RESOURCE_TYPE_ARRAY, .resource.array = arrays[1]},
        {CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, .resource.mipmap = mipmap, .offset = offset}};
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        maps[i].memOperationType = CU_MEM_OPERATION_TYPE_MAP;
        maps[i].memHandle.memHandle = pool;
        maps[i].deviceBitMask = 1U << gpu.device;
    }
    CHECK(cuMemMapArrayAsync(maps, COUNT_OF(maps), NULL));
    numbered(arrays[0], 7);
    numbered(level_of(mipmap, 1), 1);
    numbered(level_of(mipmap, 0), 0);
    SAME_FLOAT(READ(texture_of(over_array(arrays[1]), &NEAREST, NULL), FLAT, 0.3F, 0.6F), 7042);
    SAME_FLOAT(READ(texture_of(over_mipmap(mipmap), &NEAREST, NULL), FLAT, 0.3F, 0.6F, .level = 1),
               1021);
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        maps[i].memOperationType = CU_MEM_OPERATION_TYPE_UNMAP;
        maps[i].memHandle.memHandle = maps[i].offset = 0;
    }
    CHECK(cuMemMapArrayAsync(maps, COUNT_OF(maps), NULL));
    gpu_synchronize();
    CHECK(cuMemRelease(pool));
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(levels_halve_every_axis_but_the_layers),
        CASE(a_read_chooses_or_blends_levels),
        CASE(volumes_and_layers_are_read),
        CASE(a_direction_picks_a_cubes_face),
        CASE(a_view_starts_at_its_own_level_and_layer),
        CASE(a_texture_filters_pitched_memory),
        CASE(ordinary_arrays_have_no_planes_tiles_or_requirements),
        CASE(arrays_get_their_memory_from_a_tile_pool),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
