/* The pages behind the program's pinned memory. They are this process's own, registered, because
 * the client may have to map them too and can't map what cuMemHostAlloc gives.
 *
 * A copy-only twin has its pages at an alias, and no access at the program's address. So a kernel
 * that uses it faults, and never sees bytes that the client has not kept current. */
#ifndef VGPU_WORKER_MEMORY_PINNED_H
#define VGPU_WORKER_MEMORY_PINNED_H

#include "host/worker/memory/address_map.h"

/* Each chooses an address for `made`, which comes with its size, and registers pages in the current
 * context. The client can map the first kind too, if the transport shares memory. The second is a
 * twin, in the state that `made` has. They may block, so call them without the session's lock. */
CUresult vgpu_pinned_create_shared(struct vgpu_session *session, struct vgpu_allocation *made);
CUresult vgpu_pinned_create_twin(struct vgpu_session *session, struct vgpu_allocation *made);

/* The steps for the other kinds. Each of the first two gives `made` its addresses with no access:
 * those that it has, or any. After that, `unmap` is due. The next two give it pages: the shared
 * ones at its own address, or else new ones at an alias. Those four need the session's lock, and
 * `register` may block. */
CUresult vgpu_pinned_reserve(struct vgpu_session *session, const struct vgpu_allocation *made);
CUresult vgpu_pinned_reserve_anywhere(struct vgpu_allocation *made);
CUresult vgpu_pinned_map_shared(struct vgpu_session *session, struct vgpu_allocation *made);
CUresult vgpu_pinned_map_alias(struct vgpu_allocation *made);
CUresult vgpu_pinned_register(const struct vgpu_allocation *made);

/* Registered bytes may share a page with others that have a twin in place. A kernel can then reach
 * them by the program's address, so the two twins must have that page in common. Call this after
 * `map_alias`, with the session's lock. */
CUresult vgpu_pinned_join_neighbours(struct vgpu_session *session, struct vgpu_allocation *made,
                                     struct vgpu_window original);

/* Whether the client has cleared all the shared pages that it had in place. They are charged to
 * nobody until it does, so it gets no more meanwhile. Needs the session's lock. */
bool vgpu_pinned_were_cleared(struct vgpu_session *session);

/* Puts a copy-only twin's pages at its own address too, without registering them. */
bool vgpu_pinned_expose(const struct vgpu_allocation *twin);

/* `unregister` may block. `unmap` follows it, or the context's end. */
CUresult vgpu_pinned_unregister(const struct vgpu_allocation *going);
void vgpu_pinned_unmap(struct vgpu_session *session, const struct vgpu_allocation *gone);

#endif
