/* Copies of two and three dimensions; arrays, textures and surfaces. */
#ifdef __CUDACC__
extern "C" __global__ void fetch(unsigned *out, cudaTextureObject_t texture, int x)
{
    *out = tex1Dfetch<unsigned>(texture, x);
}

extern "C" __global__ void sample(unsigned *out, cudaTextureObject_t texture, float x, float y)
{
    *out = tex2D<unsigned>(texture, x, y);
}

extern "C" __global__ void paint(cudaSurfaceObject_t surface, int x, int y, unsigned value)
{
    surf2Dwrite(value, surface, x * (int)sizeof value, y);
}
#else
#include "tests/cuda/support/buffers.h"

static void boxes_move_between_all_kinds_of_memory(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    uint32_t seed = 1;
    for (int pair = 0; pair < KINDS * KINDS; pair++) {
        struct buffer from = buffer_create(pair / KINDS, 4096, next_random(&seed));
        struct buffer to = buffer_create(pair % KINDS, 4096, next_random(&seed));
        for (int round = 0; round < 4; round++) {
            size_t n[13];
            for (size_t i = 0; i < COUNT_OF(n); i++)
                n[i] = next_random(&seed) % 4;
            CUDA_MEMCPY3D copy = {SIDE(src, &from),
                                  SIDE(dst, &to),
                                  .srcXInBytes = n[0],
                                  .srcY = n[1],
                                  .srcZ = n[2],
                                  .srcPitch = 20 + n[3],
                                  .srcHeight = 7 + n[4],
                                  .dstXInBytes = n[5],
                                  .dstY = n[6],
                                  .dstZ = n[7],
                                  .dstPitch = 20 + n[8],
                                  .dstHeight = 7 + n[9],
                                  .WidthInBytes = 1 + 5 * n[10],
                                  .Height = 1 + n[11],
                                  .Depth = 1 + n[12]};
            CHECK(pair % 2 ? cuMemcpy3D(&copy) : cuMemcpy3DAsync(&copy, stream));
            model_copy(&copy, &to, &from);
        }
        gpu_synchronize();
        buffer_check_and_destroy(&from);
        buffer_check_and_destroy(&to);
    }
}

static void copy_rows(struct buffer *to, size_t to_pitch, const struct buffer *from,
                      size_t from_pitch, size_t width, size_t height)
{
    CUDA_MEMCPY2D copy = {SIDE(src, from),      SIDE(dst, to),         .srcPitch = from_pitch,
                          .dstPitch = to_pitch, .WidthInBytes = width, .Height = height};
    CHECK(cuMemcpy2DUnaligned(&copy));
    for (size_t y = 0; y < height; y++)
        memcpy(to->model + y * to_pitch, from->model + y * from_pitch, width);
}

static void large_rectangles_arrive_whole(void)
{
    static const size_t SHAPES[][2] = {{(256 << 10) + 1, 2}, {1001, 600}};
    for (uint32_t round = 0; round < 4; round++) {
        size_t width = SHAPES[round / 2][0], height = SHAPES[round / 2][1];
        enum kind kind = round % 2 ? PINNED : PAGEABLE;
        struct buffer from = buffer_create(kind, (width + 1) * height, round);
        struct buffer device = buffer_create(DEVICE, (width + 7) * height, round + 10);
        struct buffer to = buffer_create(kind, (width + 3) * height, round + 20);
        copy_rows(&device, width + 7, &from, width + 1, width, height);
        copy_rows(&to, width + 3, &device, width + 7, width, height);
        buffer_check_and_destroy(&to);
        buffer_check_and_destroy(&device);
        buffer_check_and_destroy(&from);
    }
}

static void an_upload_moves_the_rows_that_a_download_brought(void)
{
    struct buffer from = buffer_create(DEVICE, 200, 1), to = buffer_create(DEVICE, 200, 2);
    struct buffer pinned = buffer_create(PINNED, 200, 3);
    CUDA_MEMCPY3D down = {SIDE(src, &from),  SIDE(dst, &pinned), .srcPitch = 7,
                          .srcHeight = 3,    .dstPitch = 10,     .dstHeight = 5,
                          .WidthInBytes = 7, .Height = 3,        .Depth = 4};
    CHECK(cuMemcpy3DAsync(&down, NULL));
    model_copy(&down, &pinned, &from);
    copy_rows(&to, 16, &pinned, 13, 12, 12);
    buffer_check_and_destroy(&to);
    buffer_check_and_destroy(&pinned);
    buffer_check_and_destroy(&from);
}

static void a_rectangle_that_does_not_fit_is_refused(void)
{
    for (enum kind kind = PAGEABLE; kind <= PINNED; kind++) {
        struct buffer host = buffer_create(kind, 1 << 20, 1);
        struct buffer device = buffer_create(DEVICE, 1 << 19, 2);
        CUDA_MEMCPY2D copy = {SIDE(src, &host), SIDE(dst, &device),   .srcPitch = 1024,
                              .dstPitch = 1024, .WidthInBytes = 1024, .Height = 513};
        FAILS(cuMemcpy2DAsync(&copy, NULL), CUDA_ERROR_INVALID_VALUE);
        copy.Height = 2;
        copy.dstPitch = 1023;
        FAILS(cuMemcpy2DAsync(&copy, NULL), CUDA_ERROR_INVALID_VALUE);
        buffer_check_and_destroy(&device);
        buffer_check_and_destroy(&host);
    }
}

static CUarray array_of_words(size_t width, size_t height, size_t depth)
{
    CUarray array;
    CUDA_ARRAY3D_DESCRIPTOR shape = {
        width, height, depth, CU_AD_FORMAT_UNSIGNED_INT32, 1, CUDA_ARRAY3D_SURFACE_LDST};
    CHECK(cuArray3DCreate(&array, &shape));
    return array;
}

static void a_box_passes_through_an_array(void)
{
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct buffer from = buffer_create(kind, 1000, 1), to = buffer_create(kind, 1000, 2);
        CUarray array = array_of_words(8, 6, 5);
        CUDA_ARRAY3D_DESCRIPTOR shape;
        CHECK(cuArray3DGetDescriptor(&shape, array));
        SAME(shape.Width * 100 + shape.Height * 10 + shape.Depth, 865);
        CUDA_MEMCPY3D whole = {SIDE(src, &from),   SIDE(dst, &to), .srcPitch = 24,
                               .srcHeight = 5,     .dstPitch = 28, .dstHeight = 6,
                               .WidthInBytes = 20, .Height = 4,    .Depth = 3};
        CUDA_MEMCPY3D in = whole, out = whole;
        in.dstMemoryType = out.srcMemoryType = CU_MEMORYTYPE_ARRAY;
        in.dstArray = out.srcArray = array;
        in.dstXInBytes = out.srcXInBytes = 8;
        in.dstY = out.srcY = 2;
        in.dstZ = out.srcZ = 1;
        CHECK(cuMemcpy3D(&in));
        CHECK(cuMemcpy3D(&out));
        model_copy(&whole, &to, &from);
        in.dstY = 3;
        FAILS(cuMemcpy3DAsync(&in, NULL), CUDA_ERROR_INVALID_VALUE);
        gpu_synchronize();
        CHECK(cuArrayDestroy(array));
        buffer_check_and_destroy(&to);
        buffer_check_and_destroy(&from);
    }
}

static void a_row_passes_through_arrays(void)
{
    unsigned sent[4] = {1, 2, 3, 4}, found[4] = {0}, *device = zeroed_words(4);
    CUarray first, second = array_of_words(16, 0, 0);
    CUDA_ARRAY_DESCRIPTOR shape = {16, 0, CU_AD_FORMAT_UNSIGNED_INT32, 1};
    CHECK(cuArrayCreate(&first, &shape));
    CHECK(cuMemcpyHtoA(first, 4, sent, sizeof sent));
    CHECK(cuMemcpyAtoA(second, 8, first, 4, sizeof sent));
    CHECK(cuMemcpyAtoD((CUdeviceptr)device, second, 8, sizeof sent));
    CHECK(cuMemcpyDtoA(first, 48, (CUdeviceptr)device, sizeof sent));
    CHECK(cuMemcpyAtoH(found, first, 48, sizeof found));
    for (size_t i = 0; i < COUNT_OF(sent); i++)
        SAME(found[i], sent[i]);
    FAILS(cuMemcpyHtoA(first, 52, sent, sizeof sent), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuArrayDestroy(first));
    CHECK(cuArrayDestroy(second));
}

static CUtexObject texture_of(const CUDA_RESOURCE_DESC *resource)
{
    CUtexObject texture;
    CUDA_TEXTURE_DESC how = {.addressMode = {CU_TR_ADDRESS_MODE_CLAMP, CU_TR_ADDRESS_MODE_CLAMP},
                             .flags = CU_TRSF_READ_AS_INTEGER},
                      found;
    CHECK(cuTexObjectCreate(&texture, resource, &how, NULL));
    CHECK(cuTexObjectGetTextureDesc(&found, texture));
    SAME(found.addressMode[1], CU_TR_ADDRESS_MODE_CLAMP);
    return texture;
}

static void a_texture_reads_what_a_surface_wrote(void)
{
    CUDA_RESOURCE_DESC resource = {.resType = CU_RESOURCE_TYPE_ARRAY}, found;
    resource.res.array.hArray = array_of_words(4, 3, 0);
    CUtexObject texture = texture_of(&resource);
    CUsurfObject surface;
    CHECK(cuSurfObjectCreate(&surface, &resource));
    CHECK(cuTexObjectGetResourceDesc(&found, texture));
    SAME(found.res.array.hArray, resource.res.array.hArray);
    CHECK(cuSurfObjectGetResourceDesc(&found, surface));
    SAME(found.res.array.hArray, resource.res.array.hArray);

    unsigned *out = zeroed_words(1), value = 77;
    int x = 3, y = 1;
    float past_the_edge = 9.5F, row = 1.5F;
    LAUNCH(paint, one_thread(NULL), surface, x, y, value);
    LAUNCH(sample, one_thread(NULL), out, texture, past_the_edge, row);
    SAME(word_at(out), value);
    CHECK(cuTexObjectDestroy(texture));
    CHECK(cuSurfObjectDestroy(surface));
    CHECK(cuArrayDestroy(resource.res.array.hArray));
}

static void a_texture_reads_linear_memory(void)
{
    static const enum kind READABLE[] = {DEVICE, MANAGED, PINNED};
    for (size_t i = 0; i < COUNT_OF(READABLE); i++) {
        struct buffer buffer = buffer_create(READABLE[i], 1024, 1);
        CUDA_RESOURCE_DESC resource = {
            .resType = CU_RESOURCE_TYPE_LINEAR,
            .res.linear = {(CUdeviceptr)buffer.bytes, CU_AD_FORMAT_UNSIGNED_INT32, 1, 1024}};
        CUtexObject texture = texture_of(&resource);
        unsigned *out = zeroed_words(1);
        int x = 200;
        LAUNCH(fetch, one_thread(NULL), out, texture, x);
        SAME(word_at(out), ((unsigned *)buffer.model)[x]);
        CHECK(cuTexObjectDestroy(texture));
        buffer_check_and_destroy(&buffer);
    }
}

static void sets_of_every_width_spare_the_padding(void)
{
    enum {
        PITCH = 32,
        WIDTH = 3,
        FORMS = 9
    };
    static const size_t ELEMENTS[FORMS] = {1, 1, 2, 4, 4, 2, 2, 2, 1},
                        ROWS[FORMS] = {2, 2, 2, 2, 2, 2, 1, 1, 1};
    for (enum kind kind = PINNED; kind < KINDS; kind++) {
        if (kind == REGISTERED)
            continue; /* its device address may be another */
        struct buffer buffer = buffer_create(kind, FORMS * 2 * PITCH, kind);
        CUdeviceptr at[FORMS];
        for (size_t form = 0; form < FORMS; form++) {
            at[form] = (CUdeviceptr)buffer.bytes + form * 2 * PITCH;
            for (size_t i = 0; i < ROWS[form] * PITCH; i++) {
                if (i % PITCH < WIDTH * ELEMENTS[form])
                    buffer.model[form * 2 * PITCH + i] = (unsigned char)(1 + i % ELEMENTS[form]);
            }
        }
        CHECK(cuMemsetD2D8(at[0], PITCH, 1, WIDTH, 2));
        CHECK(cuMemsetD2D8Async(at[1], PITCH, 1, WIDTH, 2, NULL));
        CHECK(cuMemsetD2D16(at[2], PITCH, 0x0201, WIDTH, 2));
        CHECK(cuMemsetD2D32(at[3], PITCH, 0x04030201, WIDTH, 2));
        CHECK(cuMemsetD2D32Async(at[4], PITCH, 0x04030201, WIDTH, 2, NULL));
        CHECK(cuMemsetD2D16Async(at[5], PITCH, 0x0201, WIDTH, 2, NULL));
        CHECK(cuMemsetD16(at[6], 0x0201, WIDTH));
        CHECK(cuMemsetD16Async(at[7], 0x0201, WIDTH, NULL));
        CHECK(cuMemsetD8Async(at[8], 1, WIDTH, NULL));
        gpu_synchronize();
        buffer_check_and_destroy(&buffer);
    }
}

static void a_row_passes_through_the_other_forms_of_copy(void)
{
    enum {
        ROW = 16
    };
    CUarray array = array_of_words(ROW, 0, 0);
    for (enum kind kind = PAGEABLE; kind <= REGISTERED; kind++) {
        struct buffer host = buffer_create(kind, 3 * ROW, kind),
                      device = buffer_create(DEVICE, 5 * ROW, 9);
        CUdeviceptr rows = (CUdeviceptr)device.bytes;
        CHECK(cuMemcpyHtoAAsync(array, 4, host.bytes, ROW, NULL));
        CHECK(cuMemcpyAtoHAsync(host.bytes + ROW, array, 4, ROW, NULL));
        CHECK(cuMemcpy2D(&(CUDA_MEMCPY2D){SIDE(src, &host), SIDE(dst, &device), .srcY = 1,
                                          .srcPitch = ROW, .dstPitch = ROW, .WidthInBytes = ROW,
                                          .Height = 1}));
        CHECK(cuMemcpyDtoD(rows + ROW, rows, ROW));
        CHECK(cuMemcpyDtoDAsync(rows + 2 * ROW, rows + ROW, ROW, NULL));
        CHECK(
            cuMemcpyPeerAsync(rows + 3 * ROW, gpu.context, rows + 2 * ROW, gpu.context, ROW, NULL));
        CUDA_MEMCPY3D_PEER last = {SIDE(src, &device),
                                   SIDE(dst, &device),
                                   .srcContext = gpu.context,
                                   .dstContext = gpu.context,
                                   .srcY = 3,
                                   .dstY = 4,
                                   .srcPitch = ROW,
                                   .dstPitch = ROW,
                                   .srcHeight = 5,
                                   .dstHeight = 5,
                                   .WidthInBytes = ROW,
                                   .Height = 1,
                                   .Depth = 1};
        CHECK(cuMemcpy3DPeerAsync(&last, NULL));
        memcpy(host.model + ROW, host.model, ROW);
        for (size_t row = 0; row < 5; row++)
            memcpy(device.model + row * ROW, host.model, ROW);
        gpu_synchronize();
        buffer_check_and_destroy(&host);
        buffer_check_and_destroy(&device);
    }
    CHECK(cuArrayDestroy(array));
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(boxes_move_between_all_kinds_of_memory),
        CASE(large_rectangles_arrive_whole),
        CASE(an_upload_moves_the_rows_that_a_download_brought),
        CASE(a_rectangle_that_does_not_fit_is_refused),
        CASE(a_box_passes_through_an_array),
        CASE(a_row_passes_through_arrays),
        CASE(a_texture_reads_what_a_surface_wrote),
        CASE(a_texture_reads_linear_memory),
        CASE(sets_of_every_width_spare_the_padding),
        CASE(a_row_passes_through_the_other_forms_of_copy),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
