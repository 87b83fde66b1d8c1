/* Makes this process's later mappings, and so the driver's device addresses, fall in a window that
 * the client keeps reserved. Call it while there is one thread, before the driver is loaded. */
#ifndef VGPU_WORKER_PROCESS_ADDRESS_SPACE_H
#define VGPU_WORKER_PROCESS_ADDRESS_SPACE_H

#include <stddef.h>

#include "codec/base/window.h"

enum {
    VGPU_GAP_MAX = 256
};

/* The ranges that this process has reserved. All zero is none. */
struct vgpu_address_space {
    size_t count;
    struct vgpu_window at[VGPU_GAP_MAX + 1]; /* the gaps, and the low addresses */
};

/* False, with nothing changed, if the window is in use here, Linux would not map there, or this
 * process has a limit on address space. */
bool vgpu_address_space_confine(struct vgpu_address_space *address_space,
                                struct vgpu_window window);

/* The driver also uses fixed low addresses, the same on every host. This reserves the lowest of
 * them, by a length that depends on the host's index, so that a program's hosts don't overlap. Host
 * 0 reserves none, and none reserves any of its window, which a client with few addresses puts low.
 */
void vgpu_address_space_reserve_low(struct vgpu_address_space *address_space, unsigned host_index,
                                    struct vgpu_window window);

bool vgpu_address_space_holds(const struct vgpu_address_space *address_space,
                              struct vgpu_window span);

#endif
