/* Virtual memory, and what processes share. */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/softgpu/support.h"

TestSuite(sharing, .timeout = 120);

#define GRANULE (UINT64_C(2) << 20)
#define AS_FD CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static const CUmemAllocationProp PHYSICAL = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                             .requestedHandleTypes = AS_FD,
                                             .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};

static void grant(CUdeviceptr address, size_t size, CUmemAccess_flags flags)
{
    OK(cuMemSetAccess(address, size, &(CUmemAccessDesc){PHYSICAL.location, flags}, 1));
}

Test(sharing, two_mappings_of_one_handle_are_the_same_bytes)
{
    CUmemGenericAllocationHandle handle, imported;
    CUdeviceptr base, again;
    size_t available, total;
    int fd;
    start("lazy");
    OK(cuMemAddressReserve(&base, 2 * GRANULE, 0, 0, 0));
    OK(cuMemAddressFree(base, 2 * GRANULE));
    OK(cuMemAddressReserve(&again, GRANULE, 0, base, 0));
    cr_expect_eq(again, base);
    OK(cuMemAddressReserve(&base, 2 * GRANULE, 0, 0, 0));
    INVALID(cuMemCreate(&handle, GRANULE / 2, &PHYSICAL, 0));
    OK(cuMemCreate(&handle, GRANULE, &PHYSICAL, 0));
    OK(cuMemExportToShareableHandle(&fd, handle, AS_FD, 0));
    OK(cuMemImportFromShareableHandle(&imported, (void *)(intptr_t)fd, AS_FD));
    INVALID(cuMemImportFromShareableHandle(&imported, (void *)(intptr_t)memfd_create("other", 0),
                                           AS_FD));
    INVALID(cuMemcpy((uintptr_t)&fd, base, 4));
    OK(cuMemMap(base, GRANULE, 0, handle, 0));
    INVALID(cuMemMap(base, GRANULE, 0, imported, 0));
    OK(cuMemMap(base + GRANULE, GRANULE, 0, imported, 0));
    OK(cuMemRelease(handle));
    INVALID(cuMemsetD32(base, 4, 1));
    grant(base, 2 * GRANULE, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    OK(cuMemsetD32(base + GRANULE - 4, 4, 2));
    OK(launch_one(driver_kernel("append"), NULL, (void *)base, 2));
    cr_expect_eq(word_at(base + GRANULE), 42);
    INVALID(cuMemAddressFree(base, 2 * GRANULE));
    OK(cuMemUnmap(base, GRANULE));
    OK(cuMemGetInfo(&available, &total));
    cr_expect_lt(total - available, GRANULE);
    grant(base + GRANULE, GRANULE, CU_MEM_ACCESS_FLAGS_PROT_READ);
    capture_log();
    OK(launch_one(driver_kernel("append"), NULL, (void *)(base + GRANULE), 2));
    GIVES(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    expect_logged("read-only");
}

Test(sharing, a_mapping_leads_back_to_its_handle)
{
    CUmemGenericAllocationHandle handle, retained;
    CUmemAllocationProp properties;
    CUdeviceptr base;
    unsigned long long access;
    size_t size;
    start("async");
    OK(cuMemGetAllocationGranularity(&size, &PHYSICAL, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    OK(cuMemAddressReserve(&base, size, 16 * size, 0, 0));
    OK(cuMemCreate(&handle, size, &PHYSICAL, 0));
    OK(cuMemMap(base, size, 0, handle, 0));
    OK(cuMemRelease(handle));
    INVALID(cuMemRelease(handle));
    grant(base, size, CU_MEM_ACCESS_FLAGS_PROT_READ);
    OK(cuMemGetAccess(&access, &PHYSICAL.location, base));
    OK(cuMemRetainAllocationHandle(&retained, (char *)base + 1));
    OK(cuMemGetAllocationPropertiesFromHandle(&properties, retained));
    cr_expect(base % (16 * size) == 0 && access == CU_MEM_ACCESS_FLAGS_PROT_READ);
    cr_expect(retained == handle && properties.requestedHandleTypes == AS_FD);
}

Test(sharing, an_imported_pool_opens_only_its_own_pointers)
{
    CUmemPoolProps properties = {
        .allocType = PHYSICAL.type, .handleTypes = AS_FD, .location = PHYSICAL.location};
    CUmemoryPool pools[2], imported;
    CUmemPoolPtrExportData data[2];
    CUdeviceptr memory, seen;
    int fd;
    start("async");
    for (int i = 0; i < 2; i++) {
        OK(cuMemPoolCreate(&pools[i], &properties));
        OK(cuMemAllocFromPoolAsync(&memory, 4, pools[i], NULL));
        OK(cuMemPoolExportPointer(&data[i], memory));
    }
    OK(cuMemPoolExportToShareableHandle(&fd, pools[1], AS_FD, 0));
    OK(cuMemPoolImportFromShareableHandle(&imported, (void *)(intptr_t)fd, AS_FD, 0));
    INVALID(cuMemAllocFromPoolAsync(&seen, 4, imported, NULL));
    INVALID(cuMemPoolImportPointer(&seen, imported, &data[0]));
    OK(cuMemPoolImportPointer(&seen, imported, &data[1]));
    OK(cuMemsetD32(memory, 31, 1));
    cr_expect_eq(word_at(seen), 31);
    OK(cuMemFreeAsync(seen, NULL));
}

struct handles {
    CUipcMemHandle memory;
    CUipcEventHandle event;
};

/* Only the test's own process may assert, so this gives an exit status. */
static int guest(int socket)
{
    struct handles handles;
    CUcontext context;
    CUdeviceptr memory, again;
    CUevent event;
    uint32_t seen = 0;
    setenv("VGPU_SOFT_MODE", "inline", 1); /* ThreadSanitizer allows a forked child no threads */
    return read(socket, &handles, sizeof handles) != sizeof handles || cuInit(0) ||
           cuCtxCreate(&context, NULL, 0, 0) ||
           cuIpcOpenMemHandle(&memory, handles.memory, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) ||
           cuIpcOpenMemHandle(&again, handles.memory, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) ||
           again != memory || cuIpcCloseMemHandle(again) ||
           cuIpcOpenEventHandle(&event, handles.event) ||
           cuEventQuery(event) != CUDA_ERROR_NOT_READY || write(socket, "", 1) != 1 ||
           cuStreamWaitEvent(NULL, event, 0) || cuMemcpyDtoH(&seen, memory, 4) ||
           cuMemsetD32(memory, seen * 10 + 3, 1) || cuIpcCloseMemHandle(memory) ||
           cuIpcCloseMemHandle(memory) != CUDA_ERROR_INVALID_VALUE;
}

Test(sharing, another_process_uses_memory_after_an_event)
{
    struct handles handles;
    int sockets[2], status = -1;
    CUevent event;
    CUdeviceptr opened;
    cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
    pid_t child = fork();
    close(sockets[child == 0 ? 0 : 1]);
    if (child == 0)
        _exit(guest(sockets[1]));
    start("lazy");
    capture_log();
    uint32_t *gate = pinned(4);
    CUdeviceptr memory = device_memory(4);
    OK(cuMemsetD32(memory, 1, 1));
    OK(cuIpcGetMemHandle(&handles.memory, memory));
    GIVES(cuIpcOpenMemHandle(&opened, handles.memory, 0), CUDA_ERROR_INVALID_CONTEXT);
    GIVES(cuIpcOpenMemHandle(&opened, (CUipcMemHandle){0}, 0), CUDA_ERROR_INVALID_HANDLE);
    OK(cuEventCreate(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
    OK(cuIpcGetEventHandle(&handles.event, event));
    OK(cuStreamWaitValue32(NULL, (uintptr_t)gate, 1, CU_STREAM_WAIT_VALUE_EQ));
    OK(launch_one(driver_kernel("append"), NULL, (void *)memory, 2));
    OK(cuEventRecord(event, NULL));
    cr_assert_eq(write(sockets[0], &handles, sizeof handles), sizeof handles);
    cr_assert_eq(read(sockets[0], &(char){0}, 1), 1);
    __atomic_store_n(gate, 1, __ATOMIC_RELEASE);
    waitpid(child, &status, 0);
    cr_expect_eq(status, 0);
    cr_expect_eq(word_at(memory), 123);
}
