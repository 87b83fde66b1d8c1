/* Every byte of new memory must be NEW_BYTE. The software device's own is not zero. */
#include "tests/e2e/programs/quota.h"

static unsigned char expected;

static void expect_bytes(const unsigned char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        EXPECT(bytes[i] == expected, "byte %zu is %#x", i, bytes[i]);
}

/* Its two ends and its middle. */
static void expect_new(CUdeviceptr memory, size_t size, CUstream stream)
{
    unsigned char bytes[5000];
    for (size_t part = 0; part <= 2; part++) {
        gpu_download_async(bytes, memory + (size - sizeof bytes) * part / 2, sizeof bytes, stream);
        expect_bytes(bytes, sizeof bytes);
    }
}

static void plain_and_pitched(void)
{
    size_t pitch;
    CUdeviceptr memory;
    expect_new((CUdeviceptr)gpu_allocate(5001), 5001, NULL);
    expect_new((CUdeviceptr)gpu_allocate(4096 * MIB + 1), 4096 * MIB + 1, NULL);
    CHECK(cuMemAllocPitch(&memory, &pitch, 100, 20, 4));
    expect_new(memory, pitch * 20, NULL);
}

static void pooled(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr memory;
    CHECK(cuMemAllocAsync(&memory, 6000, stream));
    expect_new(memory, 6000, stream);
    /* From a device that has no context, and that this one can't yet reach. */
    CUmemoryPool pool = new_pool(1, CU_MEM_HANDLE_TYPE_NONE);
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, gpu.device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK(cuMemAllocFromPoolAsync(&memory, 6000, pool, stream));
    CHECK(cuMemPoolSetAccess(pool, &access, 1));
    expect_new(memory, 6000, stream);
}

static void physical(void)
{
    CHECK(cuCtxSetCurrent(NULL));
    CUmemGenericAllocationHandle here = new_physical(2 * MIB, 0), there = new_physical(2 * MIB, 1);
    gpu_enter_thread();
    expect_new(map_whole(here, 2 * MIB), 2 * MIB, NULL);
    expect_new(map_whole(there, 2 * MIB), 2 * MIB, NULL);
    if (!expected)
        expect_new(map_whole(new_physical(66 * MIB, 0), 66 * MIB), 66 * MIB, NULL);
}

static void expect_new_array(CUarray array, size_t width, size_t height, size_t depth)
{
    unsigned char bytes[4096];
    CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_ARRAY,
                          .srcArray = array,
                          .dstMemoryType = CU_MEMORYTYPE_HOST,
                          .dstHost = bytes,
                          .dstPitch = width * sizeof(float),
                          .dstHeight = height,
                          .WidthInBytes = width * sizeof(float),
                          .Height = height,
                          .Depth = depth};
    CHECK(cuMemcpy3D(&copy));
    expect_bytes(bytes, copy.WidthInBytes * height * depth);
}

static void arrays(void)
{
    CUarray flat;
    CUmipmappedArray mipmap;
    CUDA_ARRAY3D_DESCRIPTOR cube = floats(8, 8, 8, 0);
    CHECK(cuArrayCreate(&flat, &(CUDA_ARRAY_DESCRIPTOR){9, 0, CU_AD_FORMAT_FLOAT, 1}));
    expect_new_array(flat, 9, 1, 1);
    expect_new_array(new_array(floats(7, 0, 3, CUDA_ARRAY3D_LAYERED)), 7, 1, 3);
    expect_new_array(new_array(floats(5, 5, 6, CUDA_ARRAY3D_CUBEMAP)), 5, 5, 6);
    CHECK(cuMipmappedArrayCreate(&mipmap, &cube, 100));
    for (unsigned level = 0; level < 4; level++)
        expect_new_array(level_of(mipmap, level), 8 >> level, 8 >> level, 8 >> level);
}

static void beside_a_capture(void)
{
    CUstream stream = new_stream(CU_STREAM_DEFAULT);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    CUdeviceptr memory = (CUdeviceptr)gpu_allocate(5000);
    CUarray array = new_array(floats(4, 4, 0, 0));
    CUmemGenericAllocationHandle handle = new_physical(2 * MIB, 0);
    CHECK(cuMemAllocAsync(&(CUdeviceptr){0}, 5000, stream));
    size_t nodes;
    CHECK(cuGraphGetNodes(end_capture(stream), NULL, &nodes));
    SAME(nodes, 1);
    expect_new(memory, 5000, NULL);
    expect_new_array(array, 4, 4, 1);
    expect_new(map_whole(handle, 2 * MIB), 2 * MIB, NULL);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(plain_and_pitched), CASE(pooled), CASE(physical), CASE(arrays), CASE(beside_a_capture),
    };
    const char *byte = getenv("NEW_BYTE");
    expected = (unsigned char)(byte ? strtoul(byte, NULL, 0) : 0);
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
