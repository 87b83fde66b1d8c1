/* Texture and surface references. nvcc no longer makes them, so the kernels are PTX. */
#include "tests/cuda/support/arrays.h"

#define KERNEL(name, body)                                                                         \
    ".visible .entry " name "(.param .u64 p, .param .f32 a, .param .f32 b) {\n"                    \
    ".reg .u64 out; .reg .f32 x, y, v<4>; .reg .s32 i, j;\n"                                       \
    "ld.param.u64 out, [p]; ld.param.f32 x, [a]; ld.param.f32 y, [b];\n"                           \
    "cvt.rzi.s32.f32 i, x; cvt.rzi.s32.f32 j, y;\n" body "\nst.f32 [out], v0;\nret;\n}\n"

static const char TEXT[] =
    ".version 8.0\n.target sm_75\n.address_size 64\n.global .texref in;\n.global .surfref "
    "canvas;\n" KERNEL("fetch", "tex.1d.v4.f32.s32 {v0, v1, v2, v3}, [in, {i}];")
        KERNEL("sample", "tex.2d.v4.f32.f32 {v0, v1, v2, v3}, [in, {x, y}];")
            KERNEL("sample_level", "tex.level.2d.v4.f32.f32 {v0, v1, v2, v3}, [in, {x, x}], y;")
                KERNEL("swap", "suld.b.2d.b32.trap {v0}, [canvas, {i, j}];\n"
                               "sust.b.2d.b32.trap [canvas, {i, j}], {x};");

static CUmodule module;
static float *results;

static CUtexref load(void)
{
    CUtexref reference;
    CHECK(cuModuleLoadData(&module, TEXT));
    CHECK(cuModuleGetTexRef(&reference, module, "in"));
    results = gpu_allocate(2 * sizeof *results);
    return reference;
}

static CUfunction launch(const char *name, float *out, float x, float y)
{
    CUfunction kernel;
    CHECK(cuModuleGetFunction(&kernel, module, name));
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&out, &x, &y}, NULL));
    return kernel;
}

static float run(const char *name, float x, float y)
{
    launch(name, results, x, y);
    return float_at(results);
}

static void a_module_has_one_reference_for_each_name(void)
{
    CUtexref reference = load(), again;
    CHECK(cuModuleGetTexRef(&again, module, "in"));
    SAME(again, reference);
    FAILS(cuModuleGetTexRef(&again, module, "canvas"), CUDA_ERROR_NOT_FOUND);
    FAILS(cuModuleGetSurfRef(&(CUsurfref){0}, module, "in"), CUDA_ERROR_NOT_FOUND);
    CHECK(cuModuleUnload(module));
}

static void each_launch_reads_what_was_bound_at_its_time(void)
{
    CUtexref reference = load();
    CUarray found = NULL;
    FAILS(cuTexRefGetArray(&found, reference), CUDA_ERROR_INVALID_VALUE);
    CUarray arrays[] = {numbered(new_array(floats(4, 4, 0, 0)), 1),
                        numbered(new_array(floats(4, 4, 0, 0)), 2)};
    for (int i = 0; i < 2; i++) {
        CHECK(cuTexRefSetArray(reference, arrays[i], CU_TRSA_OVERRIDE_FORMAT));
        CHECK(cuTexRefGetArray(&found, reference));
        SAME(found, arrays[i]);
        CHECK(cuParamSetTexRef(launch("sample", results + i, 1.5F, 2.5F), CU_PARAM_TR_DEFAULT,
                               reference));
    }
    CHECK(cuModuleUnload(module));
    SAME_FLOAT(float_at(results), 1021);
    SAME_FLOAT(float_at(results + 1), 2021);
}

static void modes_change_what_is_read(void)
{
    CUtexref reference = load();
    CHECK(cuTexRefSetArray(reference, numbered(new_array(floats(4, 4, 0, 0)), 0),
                           CU_TRSA_OVERRIDE_FORMAT));
    CHECK(cuTexRefSetFilterMode(reference, CU_TR_FILTER_MODE_LINEAR));
    SAME_FLOAT(run("sample", 1, 1), 5.5);
    CHECK(cuTexRefSetFlags(reference, CU_TRSF_NORMALIZED_COORDINATES));
    CHECK(cuTexRefSetAddressMode(reference, 0, CU_TR_ADDRESS_MODE_WRAP));
    CHECK(cuTexRefSetAddressMode(reference, 1, CU_TR_ADDRESS_MODE_BORDER));
    CHECK(cuTexRefSetBorderColor(reference, (float[]){-8, 0, 0, 0}));
    SAME_FLOAT(run("sample", 1.375F, 0.625F), 21);
    SAME_FLOAT(run("sample", 0.375F, 2), -8);
}

static void a_mipmap_is_read_by_level(void)
{
    CUtexref reference = load();
    CUmipmappedArray mipmap = numbered_mipmap(floats(8, 8, 0, 0), 4), found;
    CHECK(cuTexRefSetFlags(reference, CU_TRSF_NORMALIZED_COORDINATES));
    CHECK(cuTexRefSetMipmappedArray(reference, mipmap, CU_TRSA_OVERRIDE_FORMAT));
    CHECK(cuTexRefSetMipmapLevelClamp(reference, 0, 2));
    CHECK(cuTexRefSetMipmapLevelBias(reference, 1));
    CHECK(cuTexRefGetMipmappedArray(&found, reference));
    SAME(found, mipmap);
    SAME_FLOAT(run("sample_level", 0.6F, 0), 1022);
    SAME_FLOAT(run("sample_level", 0.6F, 2), 2011);
}

static void linear_and_pitched_memory_are_read(void)
{
    CUtexref reference = load();
    float values[1024];
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = (float)i;
    CUdeviceptr memory = (CUdeviceptr)gpu_copy_of(values, sizeof values), found;
    size_t offset = 99;
    CHECK(cuTexRefSetFormat(reference, CU_AD_FORMAT_FLOAT, 2));
    CHECK(cuTexRefSetAddress(NULL, reference, memory, sizeof values));
    CHECK(cuTexRefGetAddress(&found, reference));
    SAME(found, memory);
    SAME_FLOAT(run("fetch", 3, 0), 6);
    CHECK(cuTexRefSetAddress(&offset, reference, memory + 16, 80));
    SAME_FLOAT(run("fetch", (float)offset / 8 + 1, 0), 6);
    CUDA_ARRAY_DESCRIPTOR shape = {4, 4, CU_AD_FORMAT_FLOAT, 1};
    FAILS(cuTexRefSetAddress2D(reference, &shape, memory + 4, 512), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuTexRefSetAddress2D(reference, &shape, memory, 512));
    SAME_FLOAT(run("sample", 1.5F, 2.5F), 257);
}

static void a_kernel_reads_and_writes_a_surface(void)
{
    CUsurfref canvas;
    CUarray array = numbered(new_array(floats(4, 4, 0, CUDA_ARRAY3D_SURFACE_LDST)), 0), found;
    load();
    CHECK(cuModuleGetSurfRef(&canvas, module, "canvas"));
    FAILS(cuSurfRefGetArray(&found, canvas), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuSurfRefSetArray(canvas, new_array(floats(4, 4, 0, 0)), 0), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuSurfRefSetArray(canvas, array, 0));
    CHECK(cuSurfRefGetArray(&found, canvas));
    SAME(found, array);
    SAME_FLOAT(run("swap", 8, 3), 32);
    SAME_FLOAT(run("swap", 8, 3), 8);
}

static void a_reference_gives_back_its_settings(void)
{
    CUtexref reference;
    CUaddress_mode mode;
    CUfilter_mode filter;
    CUarray_format format;
    float colour[4], low, high;
    int number;
    unsigned flags;
    CHECK(cuTexRefCreate(&reference));
    CHECK(cuTexRefSetFormat(reference, CU_AD_FORMAT_HALF, 4));
    CHECK(cuTexRefGetFormat(&format, NULL, reference));
    CHECK(cuTexRefGetFormat(NULL, &number, reference));
    SAME(format * 10 + number, CU_AD_FORMAT_HALF * 10 + 4);
    CHECK(cuTexRefSetAddressMode(reference, 1, CU_TR_ADDRESS_MODE_BORDER));
    CHECK(cuTexRefGetAddressMode(&mode, reference, 1));
    SAME(mode, CU_TR_ADDRESS_MODE_BORDER);
    CHECK(cuTexRefSetBorderColor(reference, (float[]){1, 2, 3, 4}));
    CHECK(cuTexRefGetBorderColor(colour, reference));
    SAME_FLOAT(colour[0] * 10 + colour[3], 14);
    CHECK(cuTexRefSetFilterMode(reference, CU_TR_FILTER_MODE_POINT));
    CHECK(cuTexRefSetMipmapFilterMode(reference, CU_TR_FILTER_MODE_LINEAR));
    CHECK(cuTexRefGetFilterMode(&filter, reference));
    SAME(filter, CU_TR_FILTER_MODE_POINT);
    CHECK(cuTexRefGetMipmapFilterMode(&filter, reference));
    SAME(filter, CU_TR_FILTER_MODE_LINEAR);
    CHECK(cuTexRefSetMipmapLevelBias(reference, 0.5F));
    CHECK(cuTexRefGetMipmapLevelBias(&low, reference));
    SAME_FLOAT(low, 0.5);
    CHECK(cuTexRefSetMipmapLevelClamp(reference, 1, 3));
    CHECK(cuTexRefGetMipmapLevelClamp(&low, &high, reference));
    SAME_FLOAT(low * 10 + high, 13);
    CHECK(cuTexRefSetMaxAnisotropy(reference, 8));
    CHECK(cuTexRefGetMaxAnisotropy(&number, reference));
    SAME(number, 8);
    CHECK(cuTexRefSetFlags(reference, CU_TRSF_READ_AS_INTEGER));
    CHECK(cuTexRefGetFlags(&flags, reference));
    SAME(flags, CU_TRSF_READ_AS_INTEGER);
    FAILS(cuTexRefGetAddress(&(CUdeviceptr){0}, reference), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuTexRefDestroy(reference));
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(a_module_has_one_reference_for_each_name),
        CASE(each_launch_reads_what_was_bound_at_its_time),
        CASE(modes_change_what_is_read),
        CASE(a_mipmap_is_read_by_level),
        CASE(linear_and_pitched_memory_are_read),
        CASE(a_kernel_reads_and_writes_a_surface),
        CASE(a_reference_gives_back_its_settings),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
