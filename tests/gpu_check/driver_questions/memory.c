/* Where memory lies, what it holds when it is new, and who can reach it. */
#include <dirent.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpu_check/driver_questions/question.h"

enum {
    OLD_BYTE = 0x5c,
    ROW_BYTES = 4096, /* of new_array */
    LOW_ADDRESS_BITS = 40,
};

enum kind {
    SMALL,
    PLAIN,
    MANAGED,
    PINNED,
    POOL,
    VIRTUAL,
    GRAPH,
    ARRAY,
    KINDS,
};

static const char *const KIND_NAMES[KINDS] = {"small", "plain",   "managed", "pinned",
                                              "pool",  "virtual", "graph",   "array"};

struct block {
    enum kind kind;
    size_t size;
    CUdeviceptr address;
    CUmemGenericAllocationHandle physical;
    CUarray array;
};

static CUdeviceptr allocate_in_graph(size_t size)
{
    CUDA_MEM_ALLOC_NODE_PARAMS request = {
        .poolProps = {CU_MEM_ALLOCATION_TYPE_PINNED, .location = ON_DEVICE}, .bytesize = size};
    CUgraph graph;
    CUgraphExec exec;
    NEED(cuGraphCreate(&graph, 0));
    NEED(cuGraphAddMemAllocNode(&(CUgraphNode){0}, graph, NULL, 0, &request));
    NEED(cuGraphInstantiate(&exec, graph, 0));
    NEED(cuGraphLaunch(exec, NULL));
    return request.dptr;
}

static struct block allocate(enum kind kind)
{
    struct block block = {kind, .size = kind == SMALL ? 256 : kind == ARRAY ? 4 * MIB : 32 * MIB};
    if (kind == SMALL || kind == PLAIN)
        block.address = device_memory(block.size);
    else if (kind == MANAGED)
        NEED(cuMemAllocManaged(&block.address, block.size, CU_MEM_ATTACH_GLOBAL));
    else if (kind == PINNED)
        NEED(cuMemAllocHost((void **)&block.address, block.size));
    else if (kind == POOL)
        NEED(cuMemAllocAsync(&block.address, block.size, NULL));
    else if (kind == VIRTUAL)
        block.address = map_physical(block.physical = new_physical(block.size, 0), block.size);
    else if (kind == GRAPH)
        block.address = allocate_in_graph(block.size);
    else
        block.array = new_array(0);
    NEED(cuCtxSynchronize());
    return block;
}

static void give_back(struct block block)
{
    if (block.kind == PINNED) {
        NEED(cuMemFreeHost((void *)block.address));
    } else if (block.kind == POOL || block.kind == GRAPH) {
        NEED(cuMemFreeAsync(block.address, NULL));
    } else if (block.kind == VIRTUAL) {
        NEED(cuMemUnmap(block.address, block.size));
        NEED(cuMemRelease(block.physical));
    } else {
        NEED(block.array ? cuArrayDestroy(block.array) : cuMemFree(block.address));
    }
}

/* Says what it holds, and leaves OLD_BYTE there. */
static const char *swap_contents(struct block block)
{
    uint8_t *bytes = ordinary(block.size);
    CUmemorytype type = block.array ? CU_MEMORYTYPE_ARRAY : CU_MEMORYTYPE_UNIFIED;
    size_t width = block.size < ROW_BYTES ? block.size : ROW_BYTES, zeros = 0, old = 0;
    CUDA_MEMCPY2D down = {.srcMemoryType = type,
                          .srcDevice = block.address,
                          .srcArray = block.array,
                          .srcPitch = width,
                          .dstMemoryType = CU_MEMORYTYPE_HOST,
                          .dstHost = bytes,
                          .dstPitch = width,
                          .WidthInBytes = width,
                          .Height = block.size / width};
    CUDA_MEMCPY2D up = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                        .srcHost = bytes,
                        .srcPitch = width,
                        .dstMemoryType = type,
                        .dstDevice = block.address,
                        .dstArray = block.array,
                        .dstPitch = width,
                        .WidthInBytes = width,
                        .Height = block.size / width};
    NEED(cuMemcpy2D(&down));
    NEED(cuCtxSynchronize());
    for (size_t i = 0; i < block.size; i++) {
        zeros += bytes[i] == 0;
        old += bytes[i] == OLD_BYTE;
    }
    memset(bytes, OLD_BYTE, block.size);
    NEED(cuMemcpy2D(&up));
    NEED(cuCtxSynchronize());
    return zeros == block.size ? "zeros" : old > block.size / 100 ? "the old bytes" : "other bytes";
}

/* The other process is this one's child, and has ended. */
static void ask_zeroing(const void *name)
{
    enum kind kind = (enum kind)((const char *const *)name - KIND_NAMES);
    int status = 0;
    pid_t child = fork();
    if (child == 0) {
        start();
        for (int i = 0; i < 4; i++)
            swap_contents(allocate(kind));
        _exit(EXIT_SUCCESS);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0 || status)
        _exit(EXIT_FAILURE);
    start();
    struct block block = allocate(kind);
    say("after another process: %s", swap_contents(block));
    if (kind == SMALL)
        allocate(SMALL); /* which keeps their page */
    give_back(block);
    say("after its own free: %s", swap_contents(allocate(kind)));
}

__attribute__((constructor)) static void add_kinds(void)
{
    for (int kind = 0; kind < KINDS; kind++)
        add_question((struct question){"zeroing", KIND_NAMES[kind], "What does new memory hold?",
                                       BARE | ALONE, ask_zeroing, &KIND_NAMES[kind]});
}

QUESTION(memory, addresses, "Does each kind lie where Linux maps things, or at low addresses?")
{
    for (enum kind kind = PLAIN; kind < ARRAY; kind++) {
        CUdeviceptr address = allocate(kind).address;
        if (address >> LOW_ADDRESS_BITS)
            say("%s: high", KIND_NAMES[kind]);
        else
            say("%s: from %llu GiB", KIND_NAMES[kind], address >> 30);
    }
}

QUESTION(memory, small_managed, "How are allocations of 4 bytes packed?")
{
    CUdeviceptr addresses[16], nearest = ~0ULL, base;
    size_t size;
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        NEED(cuMemAllocManaged(&addresses[i], 4, CU_MEM_ATTACH_GLOBAL));
        for (size_t j = 0; j < i; j++) {
            CUdeviceptr apart = (CUdeviceptr)llabs((long long)(addresses[i] - addresses[j]));
            nearest = apart < nearest ? apart : nearest;
        }
    }
    if (nearest < 4096)
        say("%llu bytes apart", nearest);
    else
        say("a page or more apart");
    NEED(cuMemGetAddressRange(&base, &size, addresses[1]));
    say("a range has %zu bytes", size);
}

static long faults(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt + usage.ru_majflt;
}

QUESTION(memory, managed_page_moves, "Does the CPU fault each time it reads what a kernel wrote?")
{
    volatile uint32_t *word = (uint32_t *)allocate(MANAGED).address;
    int moves = 0;
    for (uint32_t i = 0; i < 20; i++) {
        NEED(launch(put, NULL, word, i));
        NEED(cuCtxSynchronize());
        long before = faults();
        need(*word == i ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN, "reading");
        moves += faults() > before;
    }
    say("%s", yes_or_no(moves > 10));
}

static size_t free_bytes(void)
{
    size_t left, all;
    NEED(cuCtxSynchronize());
    NEED(cuMemGetInfo(&left, &all));
    return left;
}

static void say_if_counted(const char *what, size_t before)
{
    say("%s: %s", what, yes_or_no(free_bytes() + 16 * MIB < before));
}

QUESTION_WITH(ALONE, memory, managed_counts, "Does managed memory count against the device?")
{
    size_t before = free_bytes();
    struct block block = allocate(MANAGED);
    say_if_counted("new", before);
    NEED(cuMemPrefetchAsync(block.address, block.size, ON_DEVICE, 0, NULL));
    say_if_counted("prefetched", before);
}

QUESTION_WITH(ALONE, memory, graph_counts, "When does a graph's memory count against the device?")
{
    size_t before = free_bytes();
    struct block block = allocate(GRAPH);
    say_if_counted("launched", before);
    give_back(block);
    say_if_counted("freed", before);
    NEED(cuDeviceGraphMemTrim(0));
    say_if_counted("trimmed", before);
}

QUESTION(memory, graph_free, "Does cuMemFree of a graph's memory wait for a running kernel?")
{
    CUdeviceptr address = allocate(GRAPH).address;
    hold(new_stream(), BY_KERNEL);
    say_if_waited(cuMemFree(address));
}

QUESTION(memory, hmm, "Can a kernel write the process's ordinary memory?")
{
    volatile uint32_t *word = ordinary(4096);
    say("PAGEABLE_MEMORY_ACCESS is %d", attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS));
    NEED(launch(put, NULL, word, 7));
    TELL("the kernel", cuCtxSynchronize());
    say("written: %s", yes_or_no(*word == 7));
}

QUESTION(memory, ordinary_pointer, "What are the attributes of ordinary host memory?")
{
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    int type = 99, ordinal = 99;
    CUdeviceptr address = (uintptr_t)ordinary(4096);
    TELL("several", cuPointerGetAttributes(2, asked, (void *[]){&type, &ordinal}, address));
    say("type %d, ordinal %d", type, ordinal);
    TELL("one", cuPointerGetAttribute(&type, asked[0], address));
}

QUESTION(memory, pool, "In what steps does a pool grow, and is a freed block given back?")
{
    CUmemoryPool pool;
    CUdeviceptr first, second;
    cuuint64_t reserved;
    size_t step;
    NEED(cuDeviceGetDefaultMemPool(&pool, 0));
    NEED(cuMemAllocAsync(&first, 1000, NULL));
    NEED(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
    NEED(cuMemFreeAsync(first, NULL));
    NEED(cuMemAllocAsync(&second, 1000, NULL));
    say("%zu MiB; the same block: %s", (size_t)reserved / MIB, yes_or_no(first == second));
    CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED, .location = ON_DEVICE};
    NEED(cuMemGetAllocationGranularity(&step, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    say("virtual memory: %zu KiB", step >> 10);
}

static int descriptors(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

QUESTION(memory, descriptors, "How many file descriptors does each shared object hold?")
{
    static const char *const WHAT[] = {"allocation", "event", "cuMemCreate"};
    for (int kind = 0; kind < 3; kind++) {
        int before = descriptors();
        for (int i = 0; i < 16; i++) {
            CUevent event;
            if (kind == 0)
                NEED(cuIpcGetMemHandle(&(CUipcMemHandle){{0}}, device_memory(2 * MIB)));
            else if (kind == 1)
                NEED(cuEventCreate(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
            else
                new_physical(2 * MIB, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        }
        say("%s: %d", WHAT[kind], (descriptors() - before) / 16);
    }
}

QUESTION(memory, many_reservations, "How many reservations of 32 GiB succeed, of 200?")
{
    int count = 0;
    while (count < 200 && !cuMemAddressReserve(&(CUdeviceptr){0}, 32768 * MIB, 0, 0, 0))
        count++;
    say("%d", count);
    TELL("then cuMemAlloc", cuMemAlloc(&(CUdeviceptr){0}, MIB));
    TELL("cuMemAllocHost", cuMemAllocHost(&(void *){0}, MIB));
}

QUESTION(memory, host_ranges, "What range does cuMemGetAddressRange give for 40 bytes on the host?")
{
    char *places[] = {pinned(40), (char *)ordinary(4096) + 64};
    NEED(cuMemHostRegister(places[1], 40, CU_MEMHOSTREGISTER_DEVICEMAP));
    for (int i = 0; i < 2; i++) {
        CUdeviceptr address, base = 0;
        size_t size = 0;
        NEED(cuMemHostGetDevicePointer(&address, places[i], 0));
        CUresult result = cuMemGetAddressRange(&base, &size, address);
        say("%s: %s, %zu bytes from %lld", i ? "registered" : "pinned", name_of(result), size,
            result ? 0 : (long long)(base - address));
    }
    TELL("unregistering pinned memory", cuMemHostUnregister(places[0]));
}

QUESTION(memory, accessed_by, "In what order is ACCESSED_BY listed, after the host and device 0?")
{
    CUdeviceptr address = allocate(MANAGED).address;
    CUmemLocation host = {CU_MEM_LOCATION_TYPE_HOST, -1};
    int who[3];
    NEED(cuMemAdvise(address, 4096, CU_MEM_ADVISE_SET_ACCESSED_BY, host));
    NEED(cuMemAdvise(address, 4096, CU_MEM_ADVISE_SET_ACCESSED_BY, ON_DEVICE));
    NEED(
        cuMemRangeGetAttribute(who, sizeof who, CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, address, 4096));
    say("%d, %d, %d", who[0], who[1], who[2]);
}

QUESTION(memory, free_with_no_context, "What do frees give once no context is current?")
{
    struct block plain = allocate(PLAIN), managed = allocate(MANAGED), host = allocate(PINNED);
    void *registered = ordinary(4096);
    NEED(cuMemHostRegister(registered, 4096, 0));
    NEED(cuCtxPopCurrent(&(CUcontext){0}));
    TELL("plain", cuMemFree(plain.address));
    TELL("managed", cuMemFree(managed.address));
    TELL("pinned", cuMemFreeHost((void *)host.address));
    TELL("registered", cuMemHostUnregister(registered));
}
