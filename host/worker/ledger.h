/* What a session holds. Every allocation made for the program is charged here, and refunded when
 * it goes. The session's lock guards it. */
#ifndef VGPU_WORKER_LEDGER_H
#define VGPU_WORKER_LEDGER_H

#include <stdint.h>

enum vgpu_resource {
    VGPU_DEVICE_MEMORY,
    VGPU_PINNED_MEMORY,
    VGPU_RESOURCE_COUNT,
};

struct vgpu_ledger {
    uint64_t held[VGPU_RESOURCE_COUNT];
};

void vgpu_ledger_charge(struct vgpu_ledger *ledger, enum vgpu_resource resource, uint64_t bytes);
void vgpu_ledger_refund(struct vgpu_ledger *ledger, enum vgpu_resource resource, uint64_t bytes);

#endif
