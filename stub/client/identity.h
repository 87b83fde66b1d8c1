/* Tells this machine's processes apart, for a host's liveness check. Any thread may call these. */
#ifndef VGPU_CLIENT_IDENTITY_H
#define VGPU_CLIENT_IDENTITY_H

#include <stdbool.h>
#include <stdint.h>

/* The values of Hello.machine and Hello.started. */
struct vgpu_process_identity {
    char machine[96];
    uint64_t started;
};

/* Leaves it empty where /proc is missing, or shows another namespace's processes. */
void vgpu_process_identify(struct vgpu_process_identity *identity);

/* Zero if it is not known. */
uint32_t vgpu_process_parent(uint32_t pid);

/* False when in doubt. */
bool vgpu_process_has_ended(uint32_t pid, uint64_t started);

#endif
