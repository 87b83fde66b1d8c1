/* Memory, events and pools that two processes share. Each case follows the part that its second
 * process plays. */
#include "tests/cuda/support/add.h"
#include "tests/cuda/support/peer.h"

#define AS_DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
#define LAZY_PEERS CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS

enum {
    WORDS = 1 << 19, /* 2 MiB, so that the driver puts nothing else in the same block */
    ROUNDS = 3,
};

static unsigned *open_memory(CUipcMemHandle handle)
{
    CUdeviceptr memory;
    CHECK(cuIpcOpenMemHandle(&memory, handle, LAZY_PEERS));
    return (unsigned *)memory;
}

static unsigned *hear_memory(void)
{
    CUipcMemHandle handle;
    HEAR(handle);
    return open_memory(handle);
}

static void tell_memory(unsigned *memory)
{
    CUipcMemHandle handle;
    CHECK(cuIpcGetMemHandle(&handle, (CUdeviceptr)memory));
    TELL(handle);
}

static void use_memory(void)
{
    unsigned *own = zeroed_words(WORDS), *words = hear_memory(), value = 30;
    CUdeviceptr base;
    size_t size;
    CUmemorytype type;
    CHECK(cuMemGetAddressRange(&base, &size, (CUdeviceptr)(words + 9)));
    CHECK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)words));
    SAME(base, words);
    SAME(size, WORDS * sizeof *words);
    SAME(type, CU_MEMORYTYPE_DEVICE);
    SAME(word_at(words + WORDS - 1), 7);
    launch_add(words, 20, NULL);
    gpu_upload(words + 1, &value, sizeof value);
    CHECK(cuMemcpy((CUdeviceptr)own, (CUdeviceptr)words, size));
    SAME(word_at(own), 27);
    give_turn();
    await_turn();
    SAME(word_at(words), 127);
    CHECK(cuIpcCloseMemHandle((CUdeviceptr)words));
}

static void each_sees_what_the_other_wrote(void)
{
    NEEDS(IPC_EVENT_SUPPORTED, 1);
    unsigned *words = gpu_allocate(WORDS * sizeof *words);
    CHECK(cuMemsetD32((CUdeviceptr)words, 7, WORDS));
    gpu_synchronize();
    START_PEER(use_memory);
    tell_memory(words);
    await_turn();
    SAME(word_at(words + 1), 30);
    launch_add(words, 100, NULL);
    gpu_synchronize();
    give_turn();
    finish_peer();
    SAME(word_at(words), 127);
    gpu_free(words);
}

static void open_twice(void)
{
    CUipcMemHandle handle;
    HEAR(handle);
    for (int round = 0; round < 2; round++) {
        unsigned *word = open_memory(handle);
        SAME(open_memory(handle), word);
        CHECK(cuIpcCloseMemHandle((CUdeviceptr)word));
        launch_add(word, 1, NULL);
        SAME(word_at(word), round + 1);
        CHECK(cuIpcCloseMemHandle((CUdeviceptr)word));
        FAILS(cuIpcCloseMemHandle((CUdeviceptr)word), CUDA_ERROR_INVALID_VALUE);
        FAILS(cuMemsetD8((CUdeviceptr)word, 0, 1), CUDA_ERROR_INVALID_VALUE);
    }
}

static void a_handle_opened_twice_needs_closing_twice(void)
{
    NEEDS(IPC_EVENT_SUPPORTED, 1);
    unsigned *word = zeroed_words(WORDS);
    START_PEER(open_twice);
    tell_memory(word);
    finish_peer();
    SAME(word_at(word), 2);
    gpu_free(word);
}

static void read_each_allocation(void)
{
    for (unsigned round = 0; round < ROUNDS; round++) {
        unsigned *word = hear_memory();
        SAME(word_at(word), round);
        CHECK(cuIpcCloseMemHandle((CUdeviceptr)word));
        give_turn();
    }
}

static void a_reused_address_has_a_new_handle(void)
{
    NEEDS(IPC_EVENT_SUPPORTED, 1);
    START_PEER(read_each_allocation);
    for (unsigned round = 0; round < ROUNDS; round++) {
        unsigned *word = zeroed_words(WORDS);
        launch_add(word, round, NULL);
        gpu_synchronize();
        tell_memory(word);
        await_turn();
        gpu_free(word);
    }
    finish_peer();
}

/* Each process adds after the other's event, and neither waits for its own work. */
static void take_turns(unsigned *word, unsigned amount, bool is_first)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent mine, theirs;
    CUipcEventHandle handle;
    CHECK(cuEventCreate(&mine, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
    CHECK(cuIpcGetEventHandle(&handle, mine));
    TELL(handle);
    HEAR(handle);
    CHECK(cuIpcOpenEventHandle(&theirs, handle));
    for (int round = 0; round < 2 * ROUNDS; round++) {
        if (round % 2 == is_first) {
            await_turn();
            gpu_stream_wait(stream, theirs);
            continue;
        }
        CHECK(cuMemcpyAsync((CUdeviceptr)(word + 1 + round), (CUdeviceptr)word, sizeof *word,
                            stream));
        launch_add(word, amount, stream);
        gpu_event_record(mine, stream);
        give_turn();
    }
    gpu_event_synchronize(is_first ? theirs : mine);
    CHECK(cuEventQuery(theirs));
    gpu_event_destroy(theirs);
    give_turn();
    await_turn();
    gpu_event_destroy(mine);
}

static void take_the_second_turn(void)
{
    unsigned *word = hear_memory();
    take_turns(word, 10, false);
    CHECK(cuIpcCloseMemHandle((CUdeviceptr)word));
}

static void events_order_work_across_processes(void)
{
    NEEDS(IPC_EVENT_SUPPORTED, 1);
    static const unsigned EXPECTED[] = {33, 0, 1, 11, 12, 22, 23};
    unsigned *words = zeroed_words(WORDS);
    START_PEER(take_the_second_turn);
    tell_memory(words);
    take_turns(words, 1, true);
    for (size_t i = 0; i < COUNT_OF(EXPECTED); i++)
        SAME(word_at(words + i), EXPECTED[i]);
    finish_peer();
    gpu_free(words);
}

static CUmemLocation the_device(void)
{
    return (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, gpu.device};
}

static CUmemoryPool new_pool(CUmemAllocationHandleType type)
{
    CUmemoryPool pool;
    CUmemPoolProps props = {CU_MEM_ALLOCATION_TYPE_PINNED, type, .location = the_device()};
    CHECK(cuMemPoolCreate(&pool, &props));
    return pool;
}

static void use_pool(void)
{
    CUmemPoolPtrExportData pointers[2];
    CUmemoryPool pool;
    CUdeviceptr word;
    CUmemAccessDesc access = {the_device(), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    int descriptor = HEAR(pointers);
    await_turn();
    CHECK(
        cuMemPoolImportFromShareableHandle(&pool, (void *)(intptr_t)descriptor, AS_DESCRIPTOR, 0));
    CHECK(close(descriptor));
    CHECK(cuMemPoolSetAccess(pool, &access, 1));
    EXPECT(cuMemAllocFromPoolAsync(&word, 4, pool, NULL), "an imported pool gave memory");
    for (unsigned i = 0; i < COUNT_OF(pointers); i++) {
        CHECK(cuMemPoolImportPointer(&word, pool, &pointers[i]));
        SAME(word_at((unsigned *)word), i + 1);
        launch_add((unsigned *)word, 10, NULL);
        gpu_synchronize();
        CHECK(i ? cuMemFree(word) : cuMemFreeAsync(word, NULL));
    }
    gpu_synchronize();
    CHECK(cuMemPoolDestroy(pool));
}

static void a_pool_and_its_pointers_are_shared(void)
{
    NEEDS(MEMPOOL_SUPPORTED_HANDLE_TYPES, AS_DESCRIPTOR);
    CUmemoryPool pool = new_pool(AS_DESCRIPTOR);
    CUmemPoolPtrExportData pointers[2];
    CUdeviceptr words[COUNT_OF(pointers)];
    int descriptor;
    CHECK(cuMemPoolExportToShareableHandle(&descriptor, pool, AS_DESCRIPTOR, 0));
    for (unsigned i = 0; i < COUNT_OF(words); i++) {
        CHECK(cuMemAllocFromPoolAsync(&words[i], 100, pool, NULL));
        CHECK(cuMemsetD32Async(words[i], i + 1, 1, NULL));
        CHECK(cuMemPoolExportPointer(&pointers[i], words[i]));
    }
    gpu_synchronize();
    START_PEER(use_pool);
    tell(pointers, sizeof pointers, descriptor);
    CHECK(close(descriptor));
    give_turn();
    finish_peer();
    for (unsigned i = 0; i < COUNT_OF(words); i++) {
        SAME(word_at((unsigned *)words[i]), i + 11);
        CHECK(cuMemFreeAsync(words[i], NULL));
    }
    CHECK(cuMemPoolDestroy(pool));
}

static CUmemGenericAllocationHandle new_physical(CUmemAllocationHandleType type, size_t *size)
{
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp prop = {CU_MEM_ALLOCATION_TYPE_PINNED, type, .location = the_device()};
    CHECK(cuMemGetAllocationGranularity(size, &prop, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    CHECK(cuMemCreate(&handle, *size, &prop, 0));
    return handle;
}

/* Releases the handle. */
static unsigned *map(CUmemGenericAllocationHandle handle, size_t size)
{
    CUdeviceptr base;
    CUmemAccessDesc access = {the_device(), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK(cuMemAddressReserve(&base, size, 0, 0, 0));
    CHECK(cuMemMap(base, size, 0, handle, 0));
    CHECK(cuMemSetAccess(base, size, &access, 1));
    CHECK(cuMemRelease(handle));
    return (unsigned *)base;
}

static void unmap(unsigned *base, size_t size)
{
    gpu_synchronize();
    CHECK(cuMemUnmap((CUdeviceptr)base, size));
    CHECK(cuMemAddressFree((CUdeviceptr)base, size));
}

static unsigned *import_and_map(int descriptor, size_t size)
{
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp prop;
    CHECK(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)descriptor, AS_DESCRIPTOR));
    CHECK(cuMemGetAllocationPropertiesFromHandle(&prop, handle));
    SAME(prop.location.id, gpu.device);
    return map(handle, size);
}

static void add_through_two_imports(void)
{
    size_t size;
    int descriptor = HEAR(size);
    await_turn();
    unsigned *first = import_and_map(descriptor, size), *second = import_and_map(descriptor, size);
    CHECK(close(descriptor));
    launch_add(first, 10, NULL);
    SAME(word_at(second), 15);
    unmap(first, size);
    unmap(second, size);
}

/* Sends new memory that holds 5, and keeps nothing of it but the mapping. */
static unsigned *tell_physical(size_t *size)
{
    int descriptor;
    CUmemGenericAllocationHandle handle = new_physical(AS_DESCRIPTOR, size);
    CHECK(cuMemExportToShareableHandle(&descriptor, handle, AS_DESCRIPTOR, 0));
    unsigned *word = map(handle, *size);
    CHECK(cuMemsetD32((CUdeviceptr)word, 5, 1));
    gpu_synchronize();
    tell(size, sizeof *size, descriptor);
    CHECK(close(descriptor));
    return word;
}

static void virtual_memory_is_shared_by_descriptor(void)
{
    NEEDS(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1);
    size_t size;
    START_PEER(add_through_two_imports);
    unsigned *word = tell_physical(&size);
    give_turn();
    finish_peer();
    SAME(word_at(word), 15);
    unmap(word, size);
}

static void a_descriptor_alone_keeps_its_memory(void)
{
    NEEDS(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1);
    size_t size;
    START_PEER(add_through_two_imports);
    unsigned *word = tell_physical(&size);
    unmap(word, size);
    give_turn();
    finish_peer();
}

static void export_and_leave(void)
{
    size_t size;
    tell_physical(&size);
    await_turn();
}

static void imported_memory_outlives_its_maker(void)
{
    NEEDS(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1);
    size_t size;
    START_PEER(export_and_leave);
    int descriptor = HEAR(size);
    unsigned *word = import_and_map(descriptor, size);
    CHECK(close(descriptor));
    give_turn();
    finish_peer();
    launch_add(word, 1, NULL);
    SAME(word_at(word), 6);
    unmap(word, size);
}

static void a_process_imports_its_own_descriptor(void)
{
    NEEDS(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1);
    size_t size;
    int descriptor;
    CUmemGenericAllocationHandle handle = new_physical(AS_DESCRIPTOR, &size);
    CHECK(cuMemExportToShareableHandle(&descriptor, handle, AS_DESCRIPTOR, 0));
    int copy = dup(descriptor);
    CHECK(close(descriptor));
    unsigned *first = map(handle, size), *second = import_and_map(copy, size);
    CHECK(close(copy));
    CHECK(cuMemsetD32((CUdeviceptr)first, 8, 1));
    SAME(word_at(second), 8);
    unmap(first, size);
    unmap(second, size);
}

/* The documentation allows each of these calls several codes. */
#define REFUSED(call) EXPECT((call) != CUDA_SUCCESS, "%s succeeded", #call)

static void made_up_handles_are_refused(void)
{
    NEEDS(IPC_EVENT_SUPPORTED, 1);
    CUipcMemHandle memory;
    CUipcEventHandle event;
    for (int byte = 0; byte <= 0xff; byte += 0xff) {
        memset(&memory, byte, sizeof memory);
        memset(&event, byte, sizeof event);
        REFUSED(cuIpcOpenMemHandle(&(CUdeviceptr){0}, memory, LAZY_PEERS));
        REFUSED(cuIpcOpenEventHandle(&(CUevent){0}, event));
    }
    int descriptors[] = {-1, open("/dev/null", O_RDONLY | O_CLOEXEC)};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++) {
        void *descriptor = (void *)(intptr_t)descriptors[i];
        REFUSED(cuMemImportFromShareableHandle(&(CUmemGenericAllocationHandle){0}, descriptor,
                                               AS_DESCRIPTOR));
        REFUSED(
            cuMemPoolImportFromShareableHandle(&(CUmemoryPool){0}, descriptor, AS_DESCRIPTOR, 0));
    }
    CHECK(close(descriptors[1]));
    SAME(word_at(zeroed_words(1)), 0);
}

static void only_what_was_made_for_it_is_shared(void)
{
    NEEDS(IPC_EVENT_SUPPORTED, 1);
    NEEDS(MEMPOOL_SUPPORTED_HANDLE_TYPES, AS_DESCRIPTOR);
    CUipcMemHandle memory;
    CUdeviceptr own = (CUdeviceptr)zeroed_words(WORDS), pooled;
    CUmemoryPool pool = new_pool(CU_MEM_HANDLE_TYPE_NONE);
    CUmemGenericAllocationHandle physical = new_physical(CU_MEM_HANDLE_TYPE_NONE, &(size_t){0});
    CHECK(cuMemAllocFromPoolAsync(&pooled, 4, pool, NULL));
    REFUSED(cuIpcGetMemHandle(&memory, (CUdeviceptr)&memory));
    REFUSED(cuIpcGetMemHandle(&memory, pooled));
    REFUSED(cuIpcGetEventHandle(&(CUipcEventHandle){0}, new_event()));
    REFUSED(cuMemPoolExportToShareableHandle(&(int){0}, pool, AS_DESCRIPTOR, 0));
    REFUSED(cuMemPoolExportPointer(&(CUmemPoolPtrExportData){0}, pooled));
    REFUSED(cuMemExportToShareableHandle(&(int){0}, physical, AS_DESCRIPTOR, 0));
    REFUSED(cuIpcCloseMemHandle(own));
    CHECK(cuIpcGetMemHandle(&memory, own));
    REFUSED(cuIpcOpenMemHandle(&(CUdeviceptr){0}, memory, LAZY_PEERS));
    SAME(word_at((unsigned *)own), 0);
    CHECK(cuMemFreeAsync(pooled, NULL));
    CHECK(cuMemRelease(physical));
    CHECK(cuMemPoolDestroy(pool));
}

int main(int argc, char **argv)
{
    static const struct test_case PARTS[] = {
        CASE(use_memory),           CASE(open_twice), CASE(read_each_allocation),
        CASE(take_the_second_turn), CASE(use_pool),   CASE(add_through_two_imports),
        CASE(export_and_leave),
    };
    static const struct test_case CASES[] = {
        CASE(each_sees_what_the_other_wrote),       CASE(a_handle_opened_twice_needs_closing_twice),
        CASE(a_reused_address_has_a_new_handle),    CASE(events_order_work_across_processes),
        CASE(a_pool_and_its_pointers_are_shared),   CASE(virtual_memory_is_shared_by_descriptor),
        CASE(a_descriptor_alone_keeps_its_memory),  CASE(imported_memory_outlives_its_maker),
        CASE(a_process_imports_its_own_descriptor), CASE(made_up_handles_are_refused),
        CASE(only_what_was_made_for_it_is_shared),
    };
    play_if_peer(PARTS, COUNT_OF(PARTS), argc, argv);
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
