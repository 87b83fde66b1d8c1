/* Who may open what a session has exported, and for how long. tests/e2e/sharing.c sets the scene.
 */
#include <sys/mman.h>

#include "tests/cuda/support/add.h"
#include "tests/cuda/support/peer.h"

#define AS_DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
#define OPENS(call, expected) SAME((call) == CUDA_SUCCESS, expected)

struct loan {
    CUipcMemHandle memory;
    CUipcEventHandle event;
    int physical, pool;
};

/* The lender's own handles. */
static unsigned *word;
static CUevent event;

static int export_physical(void)
{
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp prop = {CU_MEM_ALLOCATION_TYPE_PINNED, AS_DESCRIPTOR,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device}};
    int descriptor;
    CHECK(cuMemCreate(&handle, 2 << 20, &prop, 0));
    CHECK(cuMemExportToShareableHandle(&descriptor, handle, AS_DESCRIPTOR, 0));
    CHECK(cuMemRelease(handle));
    return descriptor;
}

static void lend(void)
{
    struct loan loan = {.physical = export_physical()};
    CUmemoryPool pool;
    CUmemPoolProps props = {CU_MEM_ALLOCATION_TYPE_PINNED, AS_DESCRIPTOR,
                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device}};
    word = zeroed_words(1);
    CHECK(cuIpcGetMemHandle(&loan.memory, (CUdeviceptr)word));
    CHECK(cuEventCreate(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
    CHECK(cuIpcGetEventHandle(&loan.event, event));
    CHECK(cuMemPoolCreate(&pool, &props));
    CHECK(cuMemPoolExportToShareableHandle(&loan.pool, pool, AS_DESCRIPTOR, 0));
    tell(&loan, sizeof loan, loan.physical);
    tell("", 1, loan.pool);
}

static struct loan hear_loan(void)
{
    struct loan loan;
    int physical = HEAR(loan);
    loan.physical = physical;
    loan.pool = hear(&(char){0}, 1);
    return loan;
}

static void try_handles(const struct loan *loan, bool expected)
{
    OPENS(cuIpcOpenMemHandle(&(CUdeviceptr){0}, loan->memory, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
          expected);
    OPENS(cuIpcOpenEventHandle(&(CUevent){0}, loan->event), expected);
    SAME(word_at(zeroed_words(1)), 0);
}

static void try_everything(bool expected)
{
    struct loan loan = hear_loan();
    OPENS(cuMemImportFromShareableHandle(&(CUmemGenericAllocationHandle){0},
                                         (void *)(intptr_t)loan.physical, AS_DESCRIPTOR),
          expected);
    OPENS(cuMemPoolImportFromShareableHandle(&(CUmemoryPool){0}, (void *)(intptr_t)loan.pool,
                                             AS_DESCRIPTOR, 0),
          expected);
    try_handles(&loan, expected);
}

static void be_served(void)
{
    try_everything(true);
}

static void be_refused(void)
{
    try_everything(false);
}

static void only_the_same_tenant_may_open(void)
{
    START_PEER(be_served);
    lend();
    finish_peer();
    const char *other = getenv("OTHER_CREDENTIALS");
    EXPECT(other && setenv("VGPU_CREDENTIALS", other, 1) == 0, "there is no other tenant");
    START_PEER(be_refused);
    lend();
    finish_peer();
}

static void lend_and_free(void)
{
    lend();
    gpu_free(word);
    gpu_event_destroy(event);
    gpu_synchronize();
    give_turn();
    await_turn();
}

static void what_was_freed_is_refused(void)
{
    START_PEER(lend_and_free);
    struct loan loan = hear_loan();
    await_turn();
    try_handles(&loan, false);
    give_turn();
    finish_peer();
}

static void pause_at(const char *stage)
{
    puts(stage);
    SAME(getchar(), '\n');
}

static void what_an_ended_session_made_is_refused(void)
{
    START_PEER(lend);
    struct loan loan = hear_loan();
    finish_peer();
    pause_at("the lender has exited");
    try_handles(&loan, false);
}

static void descriptors_come_and_go(void)
{
    pause_at("before");
    int descriptor = export_physical(), copy = dup(descriptor);
    CHECK(close(descriptor));
    pause_at("a copy is open");
    CUmemGenericAllocationHandle handle;
    CHECK(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)copy, AS_DESCRIPTOR));
    CHECK(cuMemRelease(handle));
    CHECK(close(copy));
    pause_at("all are closed");
}

static void external_memory_is_not_supported(void)
{
    CUDA_EXTERNAL_MEMORY_HANDLE_DESC description = {
        .type = CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD,
        .handle.fd = open("/dev/null", O_RDONLY | O_CLOEXEC),
        .size = 4096};
    FAILS(cuImportExternalMemory(&(CUexternalMemory){0}, &description), CUDA_ERROR_NOT_SUPPORTED);
    CHECK(close(description.handle.fd));
}

static char *map_and_register(int file, unsigned flags)
{
    char *pages = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(cuMemHostRegister(pages, 4096, flags));
    return pages;
}

static CUresult give_to_kernels(char *pages)
{
    return cuMemHostGetDevicePointer(&(CUdeviceptr){0}, pages, 0);
}

static void map_shared_pages_too(void)
{
    int file = hear(&(char){0}, 1);
    FAILS(give_to_kernels(map_and_register(file, CU_MEMHOSTREGISTER_DEVICEMAP)),
          CUDA_ERROR_NOT_SUPPORTED);
    CHECK(give_to_kernels(map_and_register(file, CU_MEMHOSTREGISTER_READ_ONLY)));
}

static void shared_pages_get_one_twin_that_kernels_write(void)
{
    int file = memfd_create("pages", MFD_CLOEXEC);
    CHECK(ftruncate(file, 4096));
    char *first = map_and_register(file, 0), *second = map_and_register(file, 0);
    CHECK(give_to_kernels(first));
    CHECK(give_to_kernels(first));
    FAILS(give_to_kernels(second), CUDA_ERROR_NOT_SUPPORTED);
    START_PEER(map_shared_pages_too);
    tell("", 1, file);
    finish_peer();
    /* A forked child must not keep the claim. */
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    pid_t child = fork();
    if (!child)
        _exit(close(ends[0]) || write(ends[1], "", 1) != 1 || read(ends[1], &(char){0}, 1));
    SAME(read(ends[0], &(char){0}, 1), 1);
    CHECK(cuMemHostUnregister(first));
    CHECK(give_to_kernels(second));
    CHECK(close(ends[0]) || close(ends[1]));
    SAME(waitpid(child, NULL, 0), child);
}

int main(int argc, char **argv)
{
    static const struct test_case PARTS[] = {CASE(be_served), CASE(be_refused), CASE(lend),
                                             CASE(lend_and_free), CASE(map_shared_pages_too)};
    static const struct test_case CASES[] = {
        CASE(only_the_same_tenant_may_open),
        CASE(what_was_freed_is_refused),
        CASE(what_an_ended_session_made_is_refused),
        CASE(descriptors_come_and_go),
        CASE(external_memory_is_not_supported),
        CASE(shared_pages_get_one_twin_that_kernels_write),
    };
    play_if_peer(PARTS, COUNT_OF(PARTS), argc, argv);
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
