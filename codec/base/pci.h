/* PCI addresses, as numbers and as text. Any thread may call these. */
#ifndef VGPU_BASE_PCI_H
#define VGPU_BASE_PCI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VGPU_PCI_DEVICES "/sys/bus/pci/devices"

enum {
    VGPU_PCI_TEXT_BYTES = 24
};

/* The domain, and below it 8 bits of bus, 5 of device and 3 of function. */
typedef uint64_t vgpu_pci_address;

/* Takes 0000:3b:00.0 in either case, with a domain of any length. */
bool vgpu_pci_parse(const char *text, vgpu_pci_address *address);

/* As Linux names the device. */
void vgpu_pci_spell(vgpu_pci_address address, char text[VGPU_PCI_TEXT_BYTES]);

/* A GPU's address on its host may be that of some other device on the client, and programs look it
 * up in /sys. Then they are shown it in another domain. These give what to show. Text keeps its
 * form, and stays as it is if it is no address. */
vgpu_pci_address vgpu_pci_on_client(vgpu_pci_address address);
uint32_t vgpu_pci_domain_on_client(uint32_t domain, uint8_t bus, uint8_t device);
void vgpu_pci_text_on_client(char *text, size_t capacity);

/* Undoes that. Returns `text`, which may be null, or `room`. */
const char *vgpu_pci_text_on_host(const char *text, char room[VGPU_PCI_TEXT_BYTES]);

#endif
