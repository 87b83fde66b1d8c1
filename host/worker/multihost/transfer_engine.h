/* Moves transfers along. It follows each endpoint's progress, grants credit, sends bytes over a
 * host link or else through the client, and reports each endpoint's end. It starts with the
 * session's first transfer, and is two clients of the poller (core/completion.h). `mover` does all
 * of the above, and never calls the driver. `fault_check` asks the driver whether a stream has
 * faulted, since its endpoint would then never finish. */
#ifndef VGPU_WORKER_MULTIHOST_TRANSFER_ENGINE_H
#define VGPU_WORKER_MULTIHOST_TRANSFER_ENGINE_H

#include "host/worker/core/completion.h"
#include "host/worker/multihost/host_link.h"
#include "host/worker/multihost/transfer_slot.h"

struct vgpu_transfer_engine {
    struct vgpu_poll_client mover, fault_check;
    pthread_mutex_t lock; /* of all that follows */
    pthread_cond_t has_lapped;
    uint64_t laps; /* how often `mover` has been through all the slots */
    uint64_t last_ticket;
    unsigned busy_count;
    struct vgpu_transfer_slot slots[VGPU_TRANSFER_SLOT_MAX];
    struct vgpu_host_links links;
};

/* This needs the session's lock, and the rest the transfer engine's. */
CUresult vgpu_transfer_engine_start(struct vgpu_session *session);

void vgpu_transfer_engine_wake(struct vgpu_transfer_engine *engine);

/* An endpoint has begun (1) or ended (-1). */
void vgpu_transfer_engine_count_endpoint(struct vgpu_transfer_engine *engine, int change);

/* Takes a packet that came over that link. It ignores late and repeated packets, and returns false
 * for one that exceeds its credit. */
bool vgpu_transfer_engine_take(struct vgpu_transfer_engine *engine, uint64_t link,
                               const vgpuPacket *packet, const void *bytes, size_t size);

#endif
