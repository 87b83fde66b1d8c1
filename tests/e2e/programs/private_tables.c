/* Asks the driver for its private tables as NVIDIA's libraries do, and for some that none has. */
#include "tests/cuda/support/cases.h"

static const CUuuid IDS = {"\x21\x31\x8c\x60\x97\x14\x32\x48\x8c\xa6\x41\xff\x73\x24\xc8\xf2"};
static const CUuuid PROFILER = {"\x7c\xb6\x3f\x9b\x9c\xa4\x8e\x42\xa4\x84\xbe\xb6\x6e\x6a\xed\x7f"};

static void *slot_of(const CUuuid *id, int slot)
{
    const void *table;
    CHECK(cuGetExportTable(&table, id));
    return ((void *const *)table)[slot];
}

static void the_unknown_is_refused(void)
{
    const void *table;
    const CUuuid made_up = {{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}};
    CUresult (*unknown)(void) = slot_of(&IDS, 57);
    for (int i = 0; i < 3; i++) {
        FAILS(cuGetExportTable(&table, &made_up), CUDA_ERROR_INVALID_VALUE);
        FAILS(unknown(), CUDA_ERROR_NOT_SUPPORTED);
    }
}

static uint64_t id_of(CUstream stream, bool per_thread)
{
    CUresult (*find)(CUcontext, CUstream, void **, bool) = slot_of(&IDS, 51);
    CUresult (*read)(CUcontext, void *, uint64_t *) = slot_of(&IDS, 39);
    void *token;
    uint64_t id;
    CHECK(find(gpu.context, stream, &token, per_thread));
    CHECK(read(gpu.context, token, &id));
    return id;
}

static void *own_id(void *id)
{
    *(uint64_t *)id = id_of(NULL, true);
    return NULL;
}

static void streams_have_ids_of_their_own(void)
{
    CUstream gone = new_stream(0);
    uint64_t ids[] = {id_of(NULL, false), id_of(NULL, true), id_of(gone, false), 0, 0};
    CHECK(cuStreamDestroy(gone));
    ids[3] = id_of(new_stream(0), false);
    on_another_thread(own_id, &ids[4]);
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        for (size_t j = 0; j < i; j++)
            EXPECT(ids[i] != ids[j], "streams %zu and %zu have one id", i, j);
    SAME(id_of(CU_STREAM_LEGACY, true), ids[0]);
    SAME(id_of(CU_STREAM_PER_THREAD, false), ids[1]);
}

static void a_profiler_gets_its_own_function(void)
{
    CUresult (*pick)(void **, void **, unsigned, unsigned) = slot_of(&PROFILER, 67);
    void *offered[] = {&gpu, &gpu.module}, *picked;
    CHECK(pick(&picked, offered, 1, 2));
    EXPECT(picked == offered[1], "it got another");
    FAILS(pick(&picked, offered, 2, 2), CUDA_ERROR_INVALID_VALUE);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(the_unknown_is_refused),
        CASE(streams_have_ids_of_their_own),
        CASE(a_profiler_gets_its_own_function),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
