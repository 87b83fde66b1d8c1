/* How the lower layers of the worker tell the higher ones that something is created or destroyed.
 * subsystems.c fills in the table. All hooks run with the session's lock held. */
#ifndef VGPU_WORKER_CORE_HOOKS_H
#define VGPU_WORKER_CORE_HOOKS_H

#include <cuda.h>
#include <stdbool.h>

struct vgpu_context;
struct vgpu_handle;
struct vgpu_job;
struct vgpu_session;

struct vgpu_hooks {
    /* Allocate and free the subsystems' state in a context. `fini` follows a failed `init` too. */
    CUresult (*context_init)(struct vgpu_context *context);
    void (*context_fini)(struct vgpu_session *session, struct vgpu_context *context);

    /* Finishes what destroying the context would wait for or lose. May release the lock. */
    void (*context_drain)(struct vgpu_job *job, uint64_t id);
    /* The driver is about to destroy the context (true), or has returned from that call (false). */
    void (*context_dying)(struct vgpu_session *session, uint64_t id, bool is_dying);
    /* The driver has destroyed it. The worker's pinned pages in it can still be read. */
    void (*context_destroyed)(struct vgpu_session *session, uint64_t id);

    /* The driver is about to destroy a lane's stream. May release the lock. */
    void (*lane_stream_ending)(struct vgpu_job *job, uint64_t context, CUstream real);

    /* A call names a stream or event that may owe a wait; see api/callback_wait.h. */
    void (*note_use)(struct vgpu_job *job, uint64_t id);

    void (*handle_removed)(struct vgpu_session *session, struct vgpu_handle *handle);
    void (*allocation_removed)(struct vgpu_session *session, CUdeviceptr address);
};

#endif
