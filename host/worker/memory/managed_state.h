/* What the files behind managed.h share: managed.c has the ports and the client's changes, and
 * managed_read.c the device's. `twin_lock` guards all of this. */
#ifndef VGPU_WORKER_MEMORY_MANAGED_STATE_H
#define VGPU_WORKER_MEMORY_MANAGED_STATE_H

#include "host/worker/memory/managed.h"
#include "host/worker/memory/managed_thread.h"

struct vgpu_managed {
    struct vgpu_managed_thread *thread;
    LIST_HEAD(, vgpu_managed_port) ports; /* to change this takes the session's lock too */
    uint64_t stamp;

    /* The one view, so that no search can use older bytes than another has. */
    struct vgpu_view {
        uint64_t stamp;
        size_t count;
        struct vgpu_view_piece {
            uint64_t serial; /* of its twin */
            size_t offset, size;
            const unsigned char *bytes;
        } pieces[VGPU_VIEW_PIECE_MAX];
    } view;
    struct vgpu_managed_block *digested[VGPU_DIGEST_BATCH_MAX];
    const unsigned char *shadows[VGPU_DIGEST_BATCH_MAX];
    size_t sizes[VGPU_DIGEST_BATCH_MAX];
};

/* That of the twin's context, or any if it has none. Null if there is no open one. */
struct vgpu_managed_port *vgpu_managed_port_of(const struct vgpu_session *session,
                                               const struct vgpu_allocation *twin);

#endif
