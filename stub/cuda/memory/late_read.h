/* A copy-only twin's bytes are sent when a copy of them is queued. But its stream may be waiting
 * for a kernel that polls some word, and the program may fill the source first and release the
 * kernel afterwards. So a copy that may follow a kernel is a late read: the stub keeps a digest of
 * its source, and the worker puts a gate before it.
 *
 * The gate is open, and costs nothing, unless the program does something that could release a
 * kernel: it changes a mapped twin, or queues work in another stream. The stub first has the worker
 * hold all late reads. A stream that then gets to one stops, until the stub has checked the source
 * and sent it again if it has changed.
 *
 * Where the stub could miss such a release, every late read is held, and a mapped source has one
 * too.
 *
 * Any thread may call these. */
#ifndef VGPU_STUB_MEMORY_LATE_READ_H
#define VGPU_STUB_MEMORY_LATE_READ_H

#include "stub/cuda/memory/twin.h"

/* Held while a source is checked, even a retired one, and so around destroying a twin. It comes
 * before `sending`. */
extern pthread_mutex_t vgpu_late_read_lock;

/* Once for each copy from a twin, before any of its messages. It does nothing if none is needed. */
CUresult vgpu_late_read_add(struct vgpu_call *call, struct vgpu_twin *twin,
                            struct vgpu_slices source, CUstream stream);

/* Before the span's bytes are sent for some copy. */
void vgpu_late_reads_note_send(const struct vgpu_call *call, const struct vgpu_twin *twin,
                               struct vgpu_window span);

/* Before a diff is sent, and before work in the stream with that key (see core/completion.h). */
CUresult vgpu_late_reads_hold(struct vgpu_call *call);
CUresult vgpu_late_reads_before_work(struct vgpu_call *call, uint64_t stream_key);

/* For the exchange's thread: lets the streams that have stopped go on. */
CUresult vgpu_late_reads_release(struct vgpu_call *call);

#endif
