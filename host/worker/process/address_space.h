/* Makes this process's later mappings, and so the driver's device addresses, fall in a window that
 * the client holds empty. Call it while there is one thread, before the driver is loaded. */
#ifndef VGPU_WORKER_PROCESS_ADDRESS_SPACE_H
#define VGPU_WORKER_PROCESS_ADDRESS_SPACE_H

#include <stddef.h>

#include "codec/base/window.h"

enum {
    VGPU_GAP_MAX = 256
};

/* What it holds empty. All zero is nothing. */
struct vgpu_address_space {
    size_t count;
    struct vgpu_window at[VGPU_GAP_MAX];
};

/* False, with nothing changed, if the window is in use here or out of the kernel's reach. */
bool vgpu_address_space_confine(struct vgpu_address_space *address_space,
                                struct vgpu_window window);

/* The driver also uses fixed low addresses, the same on every host. This holds the first of them
 * empty, so that each of a program's hosts starts at another. The first holds none. */
void vgpu_address_space_reserve_low(unsigned host_index);

bool vgpu_address_space_holds(const struct vgpu_address_space *address_space,
                              struct vgpu_window span);

#endif
