/* What no software device can show of the topology's file. tests/e2e/topology.c has the rest. */
#include "stub/environment/nccl_topology.h"

#include <criterion/criterion.h>

struct device {
    Vgpu__DeviceCapacity capacity;
    Vgpu__DevicePlace place;
    Vgpu__PciLink link, *path;
};

static Vgpu__DeviceCapacity *describe(struct device *device, uint32_t ordinal, uint64_t address)
{
    *device = (struct device){VGPU__DEVICE_CAPACITY__INIT, VGPU__DEVICE_PLACE__INIT,
                              VGPU__PCI_LINK__INIT, &device->link};
    device->link.address = address;
    device->place.path = &device->path;
    device->place.n_path = 1;
    device->capacity.ordinal = ordinal;
    device->capacity.place = &device->place;
    return &device->capacity;
}

Test(nccl_topology, names_the_ends_of_nvlinks_and_keeps_the_hosts_text_as_text)
{
    struct device devices[2];
    Vgpu__DeviceCapacity *each[] = {describe(&devices[0], 2, 0x12340100),
                                    describe(&devices[1], 5, 0x12340200)};
    devices[0].place.nvlinks = (uint32_t[]){5, 3, 5};
    devices[0].place.n_nvlinks = 3;
    Vgpu__Processor processor = VGPU__PROCESSOR__INIT;
    processor.vendor = "a\"/><b";
    Vgpu__Capacity capacity = VGPU__CAPACITY__INIT;
    capacity.devices = each;
    capacity.n_devices = 2;
    capacity.processor = &processor;
    char *xml = vgpu_nccl_topology(&capacity);
    cr_assert(strstr(xml, "<nvlink target=\"1234:02:00.0\" count=\"2\""), "%s", xml);
    cr_assert(strstr(xml, "<nvlink target=\"0000:00:00.0\" count=\"1\""), "%s", xml);
    cr_assert(strstr(xml, "vendor=\"a    b\""), "%s", xml);
    free(xml);
}
