/* A context's pinned ring for posted uploads. The driver reads pinned memory asynchronously, so the
 * queue's holder can pass an upload on without waiting for its stream. The client counts what it
 * has put here and asks when that nears the capacity, so the ring is never full. Needs the
 * session's lock, with the context bound. */
#ifndef VGPU_WORKER_CORE_STAGING_H
#define VGPU_WORKER_CORE_STAGING_H

#include "proto/session.h"

enum {
    /* No upload wraps around the ring's end, which can waste up to a chunk. */
    VGPU_STAGING_BYTES = VGPU_STAGING_CAPACITY + VGPU_CHUNK_BYTES,
    VGPU_STAGING_UPLOADS = VGPU_STAGING_CAPACITY / VGPU_STAGING_UNIT,
};

struct vgpu_context;

/* Set `bytes`; the rest starts as zeros. Positions count up for ever, and index modulo the sizes.
 */
struct vgpu_staging {
    char *bytes;
    uint64_t head, tail;
    uint64_t newest, oldest;
    uint64_t released; /* see vgpuStagingRoom */
    struct {
        CUevent done;
        uint64_t end, cost;
    } uploads[VGPU_STAGING_UPLOADS];
};

/* Frees the room of uploads that are complete. */
void vgpu_staging_reclaim(struct vgpu_context *context);

/* Room for one upload; null if the client has not kept to the capacity. */
void *vgpu_staging_reserve(struct vgpu_staging *staging, size_t size);

/* Keeps that room until the event, which this takes over, has passed. */
void vgpu_staging_commit(struct vgpu_staging *staging, size_t size, CUevent done);

#endif
