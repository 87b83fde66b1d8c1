/* Managed memory and variables. */
#include <unistd.h>

#include "tests/unit/softgpu/support.h"

TestSuite(managed, .timeout = 120);

static const CUmemLocation DEVICE = {CU_MEM_LOCATION_TYPE_DEVICE, 0},
                           HOST = {CU_MEM_LOCATION_TYPE_HOST, 0};

static int range_attribute(CUmem_range_attribute attribute, CUdeviceptr address, size_t size)
{
    int value = 99;
    OK(cuMemRangeGetAttribute(&value, sizeof value, attribute, address, size));
    return value;
}

TEST_EVERY_MODE(managed, is_whole_pages_that_both_sides_use)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), size;
    CUdeviceptr memory;
    unsigned is_managed = 0;
    INVALID(cuMemAllocManaged(&memory, 8, CU_MEM_ATTACH_SINGLE));
    OK(cuMemAllocManaged(&memory, 8, CU_MEM_ATTACH_GLOBAL));
    cr_expect_eq(memory % page, 0);
    uint32_t *last = (uint32_t *)(memory + page) - 1;
    *last = 4;
    OK(launch_one(driver_kernel("append"), NULL, last, 2));
    OK(cuCtxSynchronize());
    cr_expect_eq(*last, 42);
    OK(cuPointerGetAttribute(&is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, memory));
    OK(cuMemGetAddressRange(NULL, &size, memory));
    cr_expect(is_managed && size == 8);
    OK(cuStreamAttachMemAsync(new_stream(0), memory, 8, CU_MEM_ATTACH_SINGLE));
    INVALID(cuStreamAttachMemAsync(new_stream(0), memory, 4, CU_MEM_ATTACH_SINGLE));
    INVALID(cuStreamAttachMemAsync(NULL, memory, 0, CU_MEM_ATTACH_SINGLE));
    OK(cuMemFree(memory));
    INVALID(cuMemFree(memory));
}

Test(managed, advice_is_kept_for_each_page)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    CUdeviceptr memory;
    int users[3];
    start("async");
    OK(cuMemAllocManaged(&memory, 2 * page, CU_MEM_ATTACH_GLOBAL));
    OK(cuMemAdvise(memory + 1, 1, CU_MEM_ADVISE_SET_READ_MOSTLY, HOST));
    cr_expect_eq(range_attribute(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, memory, page), 1);
    cr_expect_eq(range_attribute(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, memory, page + 1), 0);
    OK(cuMemAdvise(memory, page, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, HOST));
    cr_expect_eq(range_attribute(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, memory, 1),
                 CU_DEVICE_CPU);
    cr_expect_eq(range_attribute(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, memory, 2 * page),
                 CU_DEVICE_INVALID);
    OK(cuMemAdvise(memory, page, CU_MEM_ADVISE_SET_ACCESSED_BY, DEVICE));
    OK(cuMemAdvise(memory, page, CU_MEM_ADVISE_SET_ACCESSED_BY, HOST));
    OK(cuMemRangeGetAttribute(users, sizeof users, CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, memory, 1));
    cr_expect(users[0] == 0 && users[1] == CU_DEVICE_CPU && users[2] == CU_DEVICE_INVALID);
    OK(cuMemPrefetchAsync(memory, 2 * page, HOST, 0, NULL));
    OK(cuMemPrefetchBatchAsync(&memory, &page, 1, &(CUmemLocation){DEVICE.type, 0}, &(size_t){0}, 1,
                               0, new_stream(0)));
    cr_expect_eq(range_attribute(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, memory, 1), 0);
    cr_expect_eq(
        range_attribute(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE, memory + page, 1),
        CU_MEM_LOCATION_TYPE_HOST);
    OK(cuMemDiscardAndPrefetchBatchAsync(&memory, &page, 1, &(CUmemLocation){HOST.type, 0},
                                         &(size_t){0}, 1, 0, new_stream(0)));
    OK(cuMemRangeGetAttributes(
        (void *[]){users}, &(size_t){4},
        &(CUmem_range_attribute){CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION}, 1, memory,
        2 * page));
    cr_expect_eq(users[0], CU_DEVICE_CPU);
    INVALID(cuMemDiscardBatchAsync(&memory, &(size_t){3 * page}, 1, 0, new_stream(0)));
    INVALID(cuMemPrefetchAsync(memory, 2 * page + 1, HOST, 0, NULL));
    INVALID(cuMemAdvise(device_memory(4), 4, CU_MEM_ADVISE_SET_READ_MOSTLY, HOST));
}

Test(managed, a_librarys_variable_is_one_for_all_contexts)
{
    static const char TEXT[] =
        PREAMBLE ".global .attribute(.managed) .u32 total = 5;\n.global .u32 plain;\n"
                 ".entry add() { red.global.add.u32 [total], 1; }";
    CUlibrary library;
    CUkernel kernel;
    CUmodule module;
    CUcontext other;
    CUdeviceptr total, same;
    start("async");
    expect_valid_ptx(TEXT, "sm_75");
    OK(cuLibraryLoadData(&library, TEXT, NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetManaged(&total, NULL, library, "total"));
    GIVES(cuLibraryGetManaged(&same, NULL, library, "plain"), CUDA_ERROR_NOT_FOUND);
    OK(cuLibraryGetKernel(&kernel, library, "add"));
    *(uint32_t *)total += 10;
    for (int i = 0; i < 2; i++) {
        OK(cuCtxCreate(&other, NULL, 0, 0));
        OK(launch_one((CUfunction)kernel, NULL, NULL, 0));
        OK(cuLibraryGetModule(&module, library));
        OK(cuModuleGetGlobal(&same, NULL, module, "total"));
        cr_expect_eq(same, total);
        OK(cuCtxDestroy(other));
    }
    cr_expect_eq(*(uint32_t *)total, 17);
    INVALID(cuMemFree(total));
    OK(cuModuleLoadData(&module, TEXT));
    OK(cuModuleGetGlobal(&same, NULL, module, "total"));
    cr_expect_eq(*(uint32_t *)same, 5);
}
