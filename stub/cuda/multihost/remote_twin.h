/* Pinned, registered and managed memory belongs to the host that allocated it. When another host
 * first needs it, that one gets pinned memory at the same address, and the program's bytes get a
 * second twin, called a remote twin. Bytes pass between two hosts' twins through the program's own.
 */
#ifndef VGPU_STUB_MULTIHOST_REMOTE_TWIN_H
#define VGPU_STUB_MULTIHOST_REMOTE_TWIN_H

#include "stub/cuda/memory/address_map.h"

/* The twin of the call's host at this address, which is made if need be; null if there is no such
 * memory. Needs that host's `sending` lock. */
CUresult vgpu_remote_twin_create(struct vgpu_call *call, uint64_t address, struct vgpu_twin **twin);

/* For VGPU_SYNC: kernels on the call's host can reach all such memory. */
CUresult vgpu_remote_twins_map_all(struct vgpu_call *call);

/* If the place is such memory of another host, gives it the call's host and that one's twin. */
CUresult vgpu_remote_twin_localize(struct vgpu_call *call, struct vgpu_place *place);

/* Before memory is freed, or a context destroyed: frees the remote twins that go with it. */
void vgpu_remote_twins_drop(struct vgpu_call *call, const struct vgpu_place *place);
CUresult vgpu_remote_twins_drop_context(struct vgpu_call *call, uint64_t context);

#endif
