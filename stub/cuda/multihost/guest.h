/* Pinned, registered and managed memory belongs to the host that allocated it. When another host
 * first needs it, that one gets pinned memory at the same address, and the program's bytes get a
 * further twin, a guest. Bytes pass between two hosts' twins through the program's own. */
#ifndef VGPU_STUB_MULTIHOST_GUEST_H
#define VGPU_STUB_MULTIHOST_GUEST_H

#include "stub/cuda/memory/memory.h"

/* The twin of the call's host at this address, which is made if need be; null if there is no such
 * memory. Needs that host's `sending` lock. */
CUresult vgpu_guest_invite(struct vgpu_call *call, uint64_t address, struct vgpu_twin **twin);

/* For VGPU_SYNC: kernels on the call's host can reach all such memory. */
CUresult vgpu_guests_reach_all(struct vgpu_call *call);

/* If the place is such memory of another host, gives it the call's host and that one's twin. */
CUresult vgpu_guest_localize(struct vgpu_call *call, struct vgpu_place *place);

/* Before memory is freed, or a context destroyed: frees the guests that go with it. */
void vgpu_guests_dismiss(struct vgpu_call *call, const struct vgpu_place *place);
void vgpu_guests_dismiss_context(struct vgpu_call *call, uint64_t context);

#endif
