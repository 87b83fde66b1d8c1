/* Prints each device's PCI address, once every way to ask for it has agreed. */
#include <cuda.h>

#include "tests/cuda/support/checks.h"

int main(void)
{
    int count;
    CHECK(cuInit(0));
    CHECK(cuDeviceGetCount(&count));
    for (CUdevice device = 0, found; device < count; device++) {
        char address[16];
        int domain;
        CHECK(cuDeviceGetPCIBusId(address, sizeof address, device));
        CHECK(cuDeviceGetByPCIBusId(&found, address));
        CHECK(cuDeviceGetAttribute(&domain, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, device));
        EXPECT(found == device && domain == strtol(address, NULL, 16),
               "%s is device %d, in domain %x", address, found, (unsigned)domain);
        printf("%s ", address);
    }
    return 0;
}
