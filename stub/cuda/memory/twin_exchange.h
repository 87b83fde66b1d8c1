/* When the program's changes to mapped twins are sent. One thread for each host does three things.
 *
 * A launch is asynchronous, so it may see later writes. If searching the twins is slow, launches
 * that follow one another are held back in the channel, and one search precedes them all.
 *
 * While work is outstanding, the thread keeps searching, and has the worker do the same. So flags
 * and finished downloads get through to a program that makes no call.
 *
 * And it checks the sources of late reads (late_read.h).
 *
 * Any thread may call these. */
#ifndef VGPU_STUB_MEMORY_TWIN_EXCHANGE_H
#define VGPU_STUB_MEMORY_TWIN_EXCHANGE_H

#include "stub/cuda/memory/twin.h"

/* False for want of memory. */
bool vgpu_exchange_init(struct vgpu_host *host);

/* Sends the program's changes, and then the frames that were held back for them. They leave with
 * the caller's next frame. */
CUresult vgpu_exchange_release(struct vgpu_call *call);

/* The same if any are held, and at once. It must precede retiring a twin, which those may read. A
 * running kernel may be waiting for a flag in it too, so its changes are sent; all, for null. */
void vgpu_exchange_flush(struct vgpu_call *call, struct vgpu_twin *twin);

/* `start` is false if there can be no thread. `wake` has it look for streams that have stopped at a
 * late read, and takes no lock. */
bool vgpu_exchange_start(struct vgpu_host *host);
void vgpu_exchange_wake(struct vgpu_host *host);

/* After each message of a call that `uses_twins`. */
void vgpu_exchange_note_work(struct vgpu_call *call);

#endif
