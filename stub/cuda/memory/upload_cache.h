/* The client's side of a tenant's upload cache. Long uploads are cut into pieces, and one that the
 * host has listed is named by its digest, and not sent.
 *
 * The list is only a guess, since an entry may be evicted or damaged at any time. So the stub keeps
 * a copy of each such piece until the worker says that it has read it. If the worker has not, it
 * holds its queue, and a thread here sends the copy. Any thread may call these. */
#ifndef VGPU_STUB_MEMORY_UPLOAD_CACHE_H
#define VGPU_STUB_MEMORY_UPLOAD_CACHE_H

#include "stub/cuda/core/call.h"

/* For a host whose tenant has one. False for want of memory. */
bool vgpu_upload_cache_init(struct vgpu_host *host);

/* Sets `*is_there` if the thread's lane on the host now has these bytes as its piece, so that their
 * chunks need carry none. `size` is at most VGPU_PIECE_BYTES. */
CUresult vgpu_upload_cache_offer(struct vgpu_call *call, CUdeviceptr target, const void *bytes,
                                 size_t size, bool *is_there);

/* For the channel's reader. */
VGPU_MUST_CHECK vgpu_status vgpu_upload_cache_receive(struct vgpu_host *host, uint64_t number,
                                                      bool is_found);

#endif
