#include "codec/base/pci.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/file.h"

#define NVIDIA "0x10de\n"
#define OTHER_DOMAIN (UINT64_C(0x7600) << 16)

bool vgpu_pci_parse(const char *text, vgpu_pci_address *address)
{
    static const struct {
        unsigned bits;
        char end;
    } FIELDS[] = {{32, ':'}, {8, ':'}, {5, '.'}, {3, '\0'}};
    *address = 0;
    for (size_t i = 0; i < VGPU_COUNT(FIELDS); i++) {
        size_t digits = strspn(text, "0123456789abcdefABCDEF");
        uint64_t value = strtoull(text, NULL, 16);
        if (!digits || text[digits] != FIELDS[i].end || value >> FIELDS[i].bits)
            return false;
        *address = *address << FIELDS[i].bits | value;
        text += digits + 1;
    }
    return true;
}

void vgpu_pci_spell(vgpu_pci_address address, char text[VGPU_PCI_TEXT_BYTES])
{
    snprintf(text, VGPU_PCI_TEXT_BYTES, "%04" PRIx32 ":%02x:%02x.%x", (uint32_t)(address >> 16),
             (unsigned)(address >> 8 & 0xff), (unsigned)(address >> 3 & 0x1f),
             (unsigned)(address & 7));
}

static bool is_taken(vgpu_pci_address address)
{
    char name[VGPU_PCI_TEXT_BYTES], path[sizeof VGPU_PCI_DEVICES + sizeof name + sizeof "/vendor"];
    vgpu_pci_spell(address, name);
    snprintf(path, sizeof path, VGPU_PCI_DEVICES "/%s/vendor", name);
    struct vgpu_file vendor;
    if (vgpu_file_read(path, &vendor, NULL) != VGPU_OK)
        return false;
    bool is_other = strcmp(vendor.bytes, NVIDIA) != 0;
    vgpu_file_fini(&vendor);
    return is_other;
}

/* Zero stands for a device that the tenant can't see. */
vgpu_pci_address vgpu_pci_on_client(vgpu_pci_address address)
{
    return address && is_taken(address) ? address ^ OTHER_DOMAIN : address;
}

uint32_t vgpu_pci_domain_on_client(uint32_t domain, uint8_t bus, uint8_t device)
{
    return (uint32_t)(vgpu_pci_on_client((uint64_t)domain << 16 | (unsigned)bus << 8 |
                                         (device & 0x1fU) << 3) >>
                      16);
}

void vgpu_pci_text_on_client(char *text, size_t capacity)
{
    vgpu_pci_address address;
    if (!memchr(text, '\0', capacity) || !vgpu_pci_parse(text, &address))
        return;
    vgpu_pci_address shown = vgpu_pci_on_client(address);
    size_t digits = strcspn(text, ":");
    for (size_t i = 0; shown != address && i < digits && i < 8; i++)
        text[digits - 1 - i] = "0123456789ABCDEF"[shown >> (16 + 4 * i) & 0xf];
}

const char *vgpu_pci_text_on_host(const char *text, char room[VGPU_PCI_TEXT_BYTES])
{
    vgpu_pci_address address;
    if (!text || !vgpu_pci_parse(text, &address) || !is_taken(address ^ OTHER_DOMAIN))
        return text;
    vgpu_pci_spell(address ^ OTHER_DOMAIN, room);
    return room;
}
