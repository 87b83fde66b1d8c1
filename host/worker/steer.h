/* Makes this process's later mappings, and so the driver's device addresses, fall in a window that
 * the client holds empty. Call it while there is one thread, before the driver is loaded. */
#ifndef VGPU_WORKER_STEER_H
#define VGPU_WORKER_STEER_H

#include "codec/window.h"

/* False, with nothing changed, if the window is in use here or out of the kernel's reach. */
bool vgpu_steer_into(struct vgpu_window window);

#endif
