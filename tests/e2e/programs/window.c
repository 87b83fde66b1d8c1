/* Prints, for each kind of memory, whether the host's driver put it in the session's window of
 * addresses, which shows here as a huge mapping. Outside is allowed, but may clash. */
#include <cuda.h>

#include "tests/cuda/support/checks.h"

#define WINDOW_LEAST (UINT64_C(1) << 36)

/* Of the run of adjoining mappings that holds the address. */
static uint64_t size_around(uint64_t address)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    EXPECT(maps, "there is no /proc/self/maps");
    uint64_t first = 0, last = 0;
    for (char line[4096], *rest; fgets(line, sizeof line, maps);) {
        uint64_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, NULL, 16);
        if (start != last && last > address)
            break;
        first = start == last ? first : start;
        last = end;
    }
    fclose(maps);
    return first <= address && address < last ? last - first : 0;
}

static void report(const char *kind, CUdeviceptr address)
{
    uint64_t size = size_around(address);
    EXPECT(size, "%s memory is at an address that this process has not set aside", kind);
    printf("%s %s\n", kind, size >= WINDOW_LEAST ? "inside" : "outside");
}

int main(void)
{
    const size_t size = 2 << 20;
    CUcontext context;
    CUdeviceptr address;
    CHECK(cuInit(0));
    CHECK(cuCtxCreate(&context, NULL, 0, 0));
    CHECK(cuMemAlloc(&address, size));
    report("plain", address);
    CHECK(cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
    report("managed", address);
    CHECK(cuMemAllocAsync(&address, size, NULL));
    report("pool", address);
    CHECK(cuMemAddressReserve(&address, size, 0, 0, 0));
    report("reserved", address);
    puts("PASSED");
    return EXIT_SUCCESS;
}
