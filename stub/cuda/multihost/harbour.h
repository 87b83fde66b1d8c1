/* The client's part in crossings (codec/cuda/crossing.h), for one host: which of its berths are
 * taken, and a thread that passes on to it what other hosts have said. The first half to finish is
 * told to the other, which ends it. Any thread may call these. */
#ifndef VGPU_STUB_MULTIHOST_HARBOUR_H
#define VGPU_STUB_MULTIHOST_HARBOUR_H

#include "codec/cuda/crossing.h"
#include "stub/cuda/core/call.h"

/* Takes a berth in the call's context, for a half that needs that much room. It waits if all are
 * taken, or the tenant may pin no more, as a driver does when its queue is full. `is_wait` is for a
 * sink with no bytes. */
CUresult vgpu_berth_take(struct vgpu_call *call, uint64_t capacity, bool is_wait, unsigned *number);

/* Evaluates a step that may pin memory for the program, and again after either of two waits. Each
 * may be for a thread that needs a `sending` lock, so the caller must hold none.
 *
 * If berths may be why it is refused, those whose crossings are over give up theirs. And while
 * `may_restart` is set, the step can fail with CUDA_ERROR_NOT_READY, rather than wait under such a
 * lock behind a call that may be blocked. */
#define VGPU_PINNING(call, result, step)                                                           \
    do {                                                                                           \
        vgpu_pinning_begin(call);                                                                  \
        do                                                                                         \
            (result) = (step);                                                                     \
        while (vgpu_pinning_retry((call), &(result)));                                             \
    } while (0)
void vgpu_pinning_begin(struct vgpu_call *call);
bool vgpu_pinning_retry(struct vgpu_call *call, CUresult *result);

struct vgpu_mooring {
    struct vgpu_host *host;
    unsigned berth;
};

/* Before either half is sent, and then once each has been, or never will be. */
void vgpu_berths_pair(struct vgpu_mooring source, struct vgpu_mooring sink, uint64_t ticket,
                      bool has_bytes);
void vgpu_berth_sent(struct vgpu_mooring mooring, uint64_t ticket);
void vgpu_berth_give_back(struct vgpu_mooring mooring, uint64_t ticket, CUresult why);

/* For the channel's reader. */
VGPU_MUST_CHECK vgpu_status vgpu_harbour_take_end(struct vgpu_mooring mooring, uint64_t ticket,
                                                  CUresult outcome);
VGPU_MUST_CHECK vgpu_status vgpu_harbour_take_parcel(struct vgpu_channel *from,
                                                     const vgpuParcel *parcel, size_t size);

/* After the host has destroyed a context, and after its session is lost. */
void vgpu_harbour_forget_context(uint64_t context);
void vgpu_harbour_take_loss(struct vgpu_host *host);

#endif
