/* Reads and writes managed memory for its twin without the CPU, which on a GPU would move each page
 * that it touches off the device. A kernel merges the client's changes. To find the device's,
 * another kernel computes a digest of each block, and the blocks whose shadow has another are
 * copied to a view.
 *
 * A kernel needs room on the device, and a copy may be blocked in the driver. So a search whose
 * digests are late or slow copies everything, and if a copy or a merge is late, the CPU does it
 * after all.
 *
 * All but the first three need only `twin_lock`, which they hold while they wait. */
#ifndef VGPU_WORKER_MEMORY_MANAGED_H
#define VGPU_WORKER_MEMORY_MANAGED_H

#include "codec/cuda/diff.h"
#include "host/worker/memory/address_map.h"

/* As `context_drain`, `context_dying` and `context_destroyed` in core/hooks.h. */
void vgpu_managed_drain_context(struct vgpu_job *job, uint64_t context);
void vgpu_managed_set_dying(struct vgpu_session *session, uint64_t context, bool is_dying);
void vgpu_managed_forget_context(struct vgpu_session *session, uint64_t context);

/* As vgpu_diff_apply, at that offset of the twin's shadowed bytes. */
bool vgpu_managed_apply(struct vgpu_session *session, const struct vgpu_allocation *twin,
                        size_t offset, const struct vgpu_diff *diff);

/* A search begins by taking a stamp, and then uses only what has been read since. It covers the
 * small twins or the large ones, in the order of their list. */
uint64_t vgpu_managed_stamp(struct vgpu_session *session);

/* Finds out which blocks of those twins need not be read, as far as that is quicker than reading.
 */
void vgpu_managed_compare(struct vgpu_session *session, bool is_small);

/* Moves `*offset` past unchanged blocks, and gives the `*size` bytes there, which last until the
 * lock is released. That size is zero at the twin's end. */
const unsigned char *vgpu_managed_read(struct vgpu_session *session,
                                       const struct vgpu_allocation *twin, uint64_t stamp,
                                       size_t *offset, size_t *size);

/* The same for a few bytes, as they are now. */
const unsigned char *vgpu_managed_peek(struct vgpu_session *session,
                                       const struct vgpu_allocation *twin, size_t offset,
                                       size_t size);

/* After these bytes of any twin's shadow have changed. */
void vgpu_managed_note_change(const struct vgpu_allocation *twin, size_t offset, size_t size);

#endif
