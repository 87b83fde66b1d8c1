#include "stub/environment/nccl_topology.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "codec/base/pci.h"
#include "codec/wire/frame.h"

#define GPU_CLASS "0x030200"
#define SWITCH_CLASS "0x060400"

enum {
    DEPTH_MAX = 8
};

struct writer {
    FILE *out;
    const Vgpu__Capacity *capacity;
    size_t count;
    const Vgpu__DevicePlace *places[VGPU_HOST_DEVICE_MAX]; /* in the order of the tree */
    unsigned switch_count;
};

static vgpu_pci_address address_of(const Vgpu__DevicePlace *place)
{
    return vgpu_pci_on_client(place->path[place->n_path - 1]->address);
}

/* Level 0 is the CPU, and the last is the device. */
static uint64_t name_at(const Vgpu__DevicePlace *place, size_t level)
{
    return level ? place->path[level - 1]->address : (uint32_t)place->numa_node;
}

static size_t common_levels(const Vgpu__DevicePlace *a, const Vgpu__DevicePlace *b)
{
    size_t level = 0;
    while (a && b && level <= a->n_path && level <= b->n_path &&
           name_at(a, level) == name_at(b, level))
        level++;
    return level;
}

static int in_tree_order(const void *left, const void *right)
{
    const Vgpu__DevicePlace *a = *(void *const *)left, *b = *(void *const *)right;
    size_t level = common_levels(a, b);
    if (level > a->n_path || level > b->n_path)
        return (int)a->n_path - (int)b->n_path;
    return name_at(a, level) < name_at(b, level) ? -1 : 1;
}

/* The empty affinity keeps NCCL from pinning the client's threads to the host's cores. */
static void open_processor(const struct writer *writer, const Vgpu__DevicePlace *place)
{
    const Vgpu__Processor *processor = writer->capacity->processor;
    fprintf(writer->out, "  <cpu numaid=\"%d\" affinity=\"00000000\"", place->numa_node);
    if (processor) {
        fputs(" arch=\"x86_64\" vendor=\"", writer->out);
        for (const char *at = processor->vendor; *at; at++)
            fputc(isalnum((unsigned char)*at) ? *at : ' ', writer->out);
        fprintf(writer->out, "\" familyid=\"%u\" modelid=\"%u\"", processor->family,
                processor->model);
    }
    fputs(">\n", writer->out);
}

/* NCCL looks each address up on the client too, so switches get ones that no machine has. */
static void open_pci(struct writer *writer, const Vgpu__DevicePlace *place, size_t level)
{
    const Vgpu__PciLink *link = place->path[level - 1];
    bool is_gpu = level == place->n_path;
    char name[VGPU_PCI_TEXT_BYTES];
    vgpu_pci_spell(is_gpu ? address_of(place) : 0xffff0000 | ++writer->switch_count << 3, name);
    fprintf(writer->out, "%*s<pci busid=\"%s\" class=\"%s\"", 2 * (int)level + 2, "", name,
            is_gpu ? GPU_CLASS : SWITCH_CLASS);
    if (link->megatransfers && link->lanes)
        fprintf(writer->out, " link_speed=\"%u.%u GT/s PCIe\" link_width=\"%u\"",
                link->megatransfers / 1000, link->megatransfers / 100 % 10, link->lanes);
    fputs(">\n", writer->out);
}

/* Zero for another tenant's, which NCCL then passes over. */
static vgpu_pci_address find_peer(const Vgpu__Capacity *capacity, uint32_t ordinal)
{
    for (size_t i = 0; i < capacity->n_devices; i++) {
        const Vgpu__DeviceCapacity *device = capacity->devices[i];
        if (device->ordinal == ordinal && device->place && device->place->n_path)
            return address_of(device->place);
    }
    return 0;
}

/* NCCL finds links through NVML, but takes an end that the client's /sys lacks for a switch. */
static void write_nvlinks(const struct writer *writer, const Vgpu__DevicePlace *place)
{
    int indent = 2 * (int)place->n_path + 4;
    fprintf(writer->out, "%*s<gpu>\n", indent, "");
    for (uint32_t ordinal = 0; ordinal < VGPU_HOST_DEVICE_MAX; ordinal++) {
        size_t count = 0;
        for (size_t i = 0; i < place->n_nvlinks; i++)
            count += place->nvlinks[i] == ordinal;
        if (!count)
            continue;
        char name[VGPU_PCI_TEXT_BYTES];
        vgpu_pci_spell(find_peer(writer->capacity, ordinal), name);
        fprintf(writer->out, "%*s<nvlink target=\"%s\" count=\"%zu\" tclass=\"" GPU_CLASS "\"/>\n",
                indent + 2, "", name, count);
    }
    fprintf(writer->out, "%*s</gpu>\n", indent, "");
}

/* Opens what the device does not share with the one before, and closes what the next lacks. */
static void write_device(struct writer *writer, size_t index)
{
    const Vgpu__DevicePlace *place = writer->places[index];
    size_t opened = common_levels(index ? writer->places[index - 1] : NULL, place);
    size_t kept =
        common_levels(place, index + 1 < writer->count ? writer->places[index + 1] : NULL);
    if (!opened)
        open_processor(writer, place);
    for (size_t level = opened ? opened : 1; level <= place->n_path; level++)
        open_pci(writer, place, level);
    if (place->n_nvlinks && opened <= place->n_path)
        write_nvlinks(writer, place);
    for (size_t level = place->n_path + 1; level-- > kept;)
        fprintf(writer->out, "%*s</%s>\n", 2 * (int)level + 2, "", level ? "pci" : "cpu");
}

char *vgpu_nccl_topology(const Vgpu__Capacity *capacity)
{
    char *text;
    size_t size;
    struct writer writer = {.out = open_memstream(&text, &size), .capacity = capacity};
    if (!writer.out)
        return NULL;
    for (size_t i = 0; capacity && i < capacity->n_devices && i < VGPU_HOST_DEVICE_MAX; i++) {
        const Vgpu__DevicePlace *place = capacity->devices[i]->place;
        if (place && place->n_path && place->n_path <= DEPTH_MAX)
            writer.places[writer.count++] = place;
    }
    qsort(writer.places, writer.count, sizeof(void *), in_tree_order);
    fputs("<system version=\"1\">\n", writer.out);
    for (size_t i = 0; i < writer.count; i++)
        write_device(&writer, i);
    fputs("</system>\n", writer.out);
    if (fclose(writer.out) == 0)
        return text;
    free(text);
    return NULL;
}
