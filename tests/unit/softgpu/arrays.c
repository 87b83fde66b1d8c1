/* Who owns and pays for the texels of mipmaps, tile pools and references. What they read is checked
 * by textures.cu and texture_references.c in tests/cuda. */
#include "tests/unit/softgpu/support.h"

TestSuite(arrays, .timeout = 120);

static size_t free_bytes(void)
{
    size_t left;
    OK(cuMemGetInfo(&left, &(size_t){0}));
    return left;
}

static CUDA_ARRAY3D_DESCRIPTOR square(size_t side, unsigned flags)
{
    return (CUDA_ARRAY3D_DESCRIPTOR){side, side, 0, CU_AD_FORMAT_FLOAT, 1, flags};
}

Test(arrays, a_mipmap_owns_its_levels)
{
    CUmipmappedArray mipmap;
    CUarray level;
    CUDA_ARRAY3D_DESCRIPTOR shape = square(64, 0);
    start("lazy");
    size_t before = free_bytes();
    OK(cuMipmappedArrayCreate(&mipmap, &shape, 2));
    cr_expect_eq(before - free_bytes(), 4 * (64 * 64 + 32 * 32));
    OK(cuMipmappedArrayGetLevel(&level, mipmap, 1));
    INVALID(cuArrayDestroy(level));
    CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, {.mipmap = {mipmap}}, 0};
    INVALID(cuTexObjectCreate(&(CUtexObject){0}, &resource, &(CUDA_TEXTURE_DESC){0}, NULL));
    OK(cuMipmappedArrayDestroy(mipmap));
    GIVES(cuArray3DGetDescriptor(&shape, level), CUDA_ERROR_INVALID_HANDLE);
    cr_expect_eq(free_bytes(), before);

    shape.Width = 32769;
    INVALID(cuMipmappedArrayCreate(&mipmap, &shape, 1));
    shape.Width--;
    OK(cuMipmappedArrayCreate(&mipmap, &shape, ~0U));
    OK(cuMipmappedArrayGetLevel(&level, mipmap, 15));
    OK(cuDevicePrimaryCtxReset(0));
    GIVES(cuMipmappedArrayDestroy(mipmap), CUDA_ERROR_INVALID_HANDLE);
}

Test(arrays, a_mipmap_that_does_not_fit_leaves_nothing)
{
    CUDA_ARRAY3D_DESCRIPTOR shape = square(64, 0);
    start("lazy");
    device_memory(free_bytes() - 4 * 64 * 64);
    GIVES(cuMipmappedArrayCreate(&(CUmipmappedArray){0}, &shape, 2), CUDA_ERROR_OUT_OF_MEMORY);
    cr_expect_eq(free_bytes(), 4 * 64 * 64);
}

Test(arrays, only_a_tile_pool_with_room_backs_a_deferred_array)
{
    const size_t size = 2 << 20;
    CUDA_ARRAY3D_DESCRIPTOR shape = square(256, CUDA_ARRAY3D_DEFERRED_MAPPING);
    CUarrayMapInfo map = {CU_RESOURCE_TYPE_ARRAY, .memOperationType = CU_MEM_OPERATION_TYPE_MAP,
                          .deviceBitMask = 1};
    CUmemAllocationProp prop = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUdeviceptr range;
    start("async");
    size_t before = free_bytes();
    OK(cuArray3DCreate(&map.resource.array, &shape));
    cr_expect_eq(free_bytes(), before);
    OK(cuMemCreate(&map.memHandle.memHandle, size, &prop, 0));
    INVALID(cuMemMapArrayAsync(&map, 1, NULL));
    prop.allocFlags.usage = CU_MEM_CREATE_USAGE_TILE_POOL;
    OK(cuMemCreate(&map.memHandle.memHandle, size, &prop, 0));
    OK(cuMemAddressReserve(&range, size, 0, 0, 0));
    INVALID(cuMemMap(range, size, 0, map.memHandle.memHandle, 0));
    map.offset = size - 4 * 256 * 256;
    OK(cuMemMapArrayAsync(&map, 1, NULL));
    map.offset += 1 << 16;
    INVALID(cuMemMapArrayAsync(&map, 1, NULL));
}

Test(arrays, a_reference_belongs_to_its_module_and_faults_until_it_is_bound)
{
    static const char TEXT[] =
        PREAMBLE ".global .texref in;\n"
                 ".entry k() { .reg .f32 v<4>; tex.1d.v4.f32.s32 {v0, v1, v2, v3}, [in, {0}]; }";
    CUmodule module;
    CUtexref reference;
    CUfunction kernel;
    expect_valid_ptx(TEXT, "sm_75");
    start("lazy");
    OK(cuModuleLoadData(&module, TEXT));
    OK(cuModuleGetTexRef(&reference, module, "in"));
    GIVES(cuModuleGetGlobal(&(CUdeviceptr){0}, NULL, module, "in"), CUDA_ERROR_NOT_FOUND);
    INVALID(cuTexRefDestroy(reference));
    OK(cuModuleUnload(module));
    INVALID(cuTexRefSetFlags(reference, 0));

    OK(cuModuleLoadData(&module, TEXT));
    OK(cuModuleGetFunction(&kernel, module, "k"));
    capture_log();
    OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    GIVES(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    expect_logged("nor a bound reference");
}
