/* What others have reported of the driver's private tables. The software device has none, so these
 * answers are held against the stub's. */
#include <dlfcn.h>

#include "tests/gpu_check/driver_questions/question.h"

__asm__(".pushsection .rodata\n.balign 16\n"
        "fatbin: .incbin \"" KERNEL_IMAGE "\"\n.popsection");
extern const char fatbin[];

#define RUNTIME "6bd5fb6c5bf4e74a8987d93912fd9df9"
#define STORAGE "c693336e1121df11a8c368f355d89593"
#define VALIDITY "d4082055bde6704b8d34ba123c66e1f2"
#define IDS "21318c60971432488ca641ff7324c8f2"
#define CHIP_DATA "1734dc26800d47458726c0f1e7dd8bca"

static void *slot(const char *table, int index)
{
    CUresult (*get)(const void **, const CUuuid *) = dlsym(RTLD_DEFAULT, "cuGetExportTable");
    CUuuid id;
    void *const *slots = NULL;
    for (size_t i = 0; i < sizeof id.bytes; i++)
        id.bytes[i] = (char)strtoul((char[]){table[2 * i], table[2 * i + 1], 0}, NULL, 16);
    need(get ? get((const void **)&slots, &id) : CUDA_ERROR_NOT_FOUND, "cuGetExportTable");
    return slots ? slots[index] : NULL;
}

QUESTION(private, sizes, "How many slots has each table?")
{
    static const char *const TABLES[] = {RUNTIME,
                                         "a094798c2e742e7493f20800200c0a66",
                                         "42d85a8123f6cb478298f6e78a3aecdc",
                                         "263e88607cd2614392f6bbd5006dfa7e",
                                         VALIDITY,
                                         IDS,
                                         "6e163fbeb958444d835ce182aff1991e",
                                         CHIP_DATA,
                                         "7cb63f9b9ca48e42a484beb66e6aed7f"};
    for (size_t i = 0; i < COUNT_OF(TABLES); i++)
        say("%.8s: %zu", TABLES[i], (uint32_t)(uintptr_t)slot(TABLES[i], 0) / sizeof(void *));
}

QUESTION(private, modules, "Do the older runtimes' slots load a module?")
{
    const void *more[] = {NULL};
    struct {
        uint32_t magic, version;
        const void *fatbin, *more;
    } wrapper = {0x466243b1, 1, fatbin, NULL};
    CUresult (*wrapped)(CUmodule *, const void *, void *, void *, unsigned) = slot(RUNTIME, 1);
    CUresult (*bare)(const void *, CUmodule *, void *, void *, unsigned) = slot(RUNTIME, 8);
    TELL("1", wrapped(&(CUmodule){0}, &wrapper, NULL, NULL, 0));
    wrapped = slot(RUNTIME, 6);
    TELL("6", wrapped(&(CUmodule){0}, &wrapper, NULL, NULL, 0));
    TELL("8", bare(fatbin, &(CUmodule){0}, NULL, NULL, 0));
    wrapper.version = 2;
    wrapper.more = more;
    TELL("a wrapper of version 2",
         cuLibraryLoadData(&(CUlibrary){0}, &wrapper, NULL, NULL, 0, NULL, NULL, 0));
}

static void mark(CUcontext owner, void *key, void *is_destroyed)
{
    (void)owner, (void)key;
    *(bool *)is_destroyed = true;
}

QUESTION(private, storage, "Do null and -1 name the current context, and does a reset destroy?")
{
    static bool is_destroyed;
    CUresult (*store)(CUcontext, void *, void *, void *) = slot(STORAGE, 0);
    CUresult (*get)(void **, CUcontext, void *) = slot(STORAGE, 2);
    void *value;
    NEED(store(context, &put, &is_destroyed, mark));
    TELL("null", get(&value, NULL, &put));
    TELL("a second put", store(context, &put, &is_destroyed, mark));
    NEED(cuDevicePrimaryCtxReset(0));
    say("destroyed: %s", yes_or_no(is_destroyed));
    start();
    NEED(store(context, &context, &is_destroyed, mark));
    TELL("-1", get(&value, (CUcontext)UINTPTR_MAX, &context));
}

QUESTION(private, check, "What is the start-up check's answer for versions that end in 0 and 1?")
{
    CUresult (*check)(unsigned, uint64_t, uint64_t *) = slot(VALIDITY, 1);
    for (unsigned version = 13000; version < 13002; version++) {
        uint64_t out[2] = {0};
        NEED(check(version, 1, out));
        say("%016llx%016llx", (unsigned long long)out[0], (unsigned long long)out[1]);
    }
}

QUESTION(private, ids, "Do cuBLAS's slots give the context's id, and tell streams apart?")
{
    CUresult (*of_context)(CUcontext, unsigned long long *) = slot(IDS, 4);
    CUresult (*find)(CUcontext, CUstream, void **, bool) = slot(IDS, 51);
    CUresult (*of_stream)(CUcontext, void *, uint64_t *) = slot(IDS, 39);
    unsigned long long private_id, public_id;
    uint64_t ids[2];
    NEED(of_context(context, &private_id));
    NEED(cuCtxGetId(context, &public_id));
    say("as cuCtxGetId: %s", yes_or_no(private_id == public_id));
    for (int i = 0; i < 2; i++) {
        void *token;
        NEED(find(context, new_stream(), &token, false));
        NEED(of_stream(context, token, &ids[i]));
    }
    say("streams differ: %s", yes_or_no(ids[0] != ids[1]));
}

QUESTION(private, chip_data, "Does cuBLASLt get the data about the chip that it asks for?")
{
    CUresult (*get)(void **, void **) = slot(CHIP_DATA, 4);
    say("%s", name_of(get(&(void *){0}, &(void *){0})));
}
