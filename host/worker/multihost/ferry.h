/* The thread that moves crossings on: it follows each half's progress, asks for and sends bytes,
 * over a link to the other worker or else through the client, and reports each half's end. It
 * starts with the session's first crossing. It never calls the driver, so a second thread looks out
 * for faults, after which a half makes no more progress. */
#ifndef VGPU_WORKER_MULTIHOST_FERRY_H
#define VGPU_WORKER_MULTIHOST_FERRY_H

#include "host/worker/multihost/berth.h"
#include "host/worker/multihost/peer.h"

struct vgpu_ferry {
    struct vgpu_runner runner, fault_runner;
    pthread_mutex_t lock; /* of all that follows */
    pthread_cond_t wanted, has_lapped, has_work;
    bool is_wanted;
    uint64_t laps; /* of all the berths */
    uint64_t last_ticket;
    unsigned busy_count;
    struct vgpu_berth berths[VGPU_BERTH_MAX];
    struct vgpu_peers peers;
};

/* This needs the session's lock, and the rest the ferry's. */
CUresult vgpu_ferry_start(struct vgpu_session *session);

void vgpu_ferry_wake(struct vgpu_ferry *ferry);

/* A half has begun (1) or ended (-1). */
void vgpu_ferry_count_half(struct vgpu_ferry *ferry, int change);

/* Takes what came by that link, or through the client. What is late or repeated is passed over;
 * false if it lies outside what was granted. */
bool vgpu_ferry_take(struct vgpu_ferry *ferry, uint64_t link, const vgpuParcel *parcel,
                     const void *bytes, size_t size);

#endif
