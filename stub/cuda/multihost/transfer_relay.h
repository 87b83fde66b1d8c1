/* The client's part in transfers (codec/cuda/transfer.h), for one host: which of its slots are
 * taken, and a thread that passes on to it what other hosts have said. The first endpoint to finish
 * is told to the other, which ends it. Any thread may call these. */
#ifndef VGPU_STUB_MULTIHOST_TRANSFER_RELAY_H
#define VGPU_STUB_MULTIHOST_TRANSFER_RELAY_H

#include "codec/cuda/transfer.h"
#include "stub/cuda/core/call.h"

/* Takes a slot in the call's context, for an endpoint that needs that much room. It waits if all
 * are taken, or the tenant may pin no more, as a driver does when its queue is full. `is_wait` is
 * for a sink with no bytes. */
CUresult vgpu_transfer_slot_take(struct vgpu_call *call, uint64_t capacity, bool is_wait,
                                 unsigned *number);

/* Around a step in VGPU_PINNING, which runs again after either of two waits. If slots may be why it
 * was refused, those whose transfers are over give up their memory. And while `may_restart` is set,
 * the step can fail with CUDA_ERROR_NOT_READY, rather than wait under a `sending` lock behind a
 * call that may be blocked. */
void vgpu_transfer_relay_begin_pinning(struct vgpu_call *call);
bool vgpu_transfer_relay_retry_pinning(struct vgpu_call *call, CUresult *result);

struct vgpu_transfer_slot_id {
    struct vgpu_host *host;
    unsigned slot;
};

/* Before either endpoint is sent, and then once each has been, or never will be. */
void vgpu_transfer_slots_pair(struct vgpu_transfer_slot_id source,
                              struct vgpu_transfer_slot_id sink, uint64_t ticket, bool has_bytes);
void vgpu_transfer_slot_sent(struct vgpu_transfer_slot_id slot_id, uint64_t ticket);
void vgpu_transfer_slot_give_back(struct vgpu_transfer_slot_id slot_id, uint64_t ticket,
                                  CUresult why);

/* For the channel's reader. */
VGPU_MUST_CHECK vgpu_status vgpu_transfer_relay_take_end(struct vgpu_transfer_slot_id slot_id,
                                                         uint64_t ticket, CUresult outcome);
VGPU_MUST_CHECK vgpu_status vgpu_transfer_relay_take_packet(struct vgpu_channel *from,
                                                            const vgpuPacket *packet, size_t size);

/* After the host has destroyed a context, and after its session is lost. */
void vgpu_transfer_relay_forget_context(uint64_t context);
void vgpu_transfer_relay_take_loss(struct vgpu_host *host);

#endif
