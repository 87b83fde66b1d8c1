/* The worker's part of a late read (stub/cuda/memory/late_read.h). It is a write-back with no
 * bytes, after which its stream waits for a word of pinned memory: its gate. A gate's value only
 * grows, so a stream that is slow to pass is not stopped by a later read in the same slot. */
#include "host/worker/memory/address_map.h"
#include "host/worker/memory/write_back_state.h"
#include "proto/worker_bodies.h"

/* With `twin_lock` held. */
static void hold(struct vgpu_session *session, struct vgpu_write_back *read)
{
    *read->gate = read->gate_value - 1;
    read->is_held = read->is_eager = true;
    vgpu_backlog_count_stream(session, 1);
    vgpu_session_require(vgpu_write_backs_poll(session) ? VGPU_OK : VGPU_NO_MEMORY);
}

CUresult vgpu_serve_vgpuTwinLateRead(struct vgpu_job *job, CUstream stream, uint64_t ticket,
                                     int eagerly)
{
    struct vgpu_session *session = job->session;
    struct vgpu_write_back *read;
    CUresult result = vgpu_write_back_add(
        job, (struct vgpu_write_back){.ticket = ticket, .is_eager = eagerly}, stream, &read);
    if (!read)
        return result;
    uint32_t value = read->gate_value = ++session->write_backs->gate_count;
    _Atomic uint32_t *gate = read->gate =
        read->word ? &vgpu_context_find(job, read->context)->pages->released[read->slot] : NULL;
    if (gate)
        *gate = value;
    if (gate && ticket <= session->write_backs->held_through)
        hold(session, read);
    pthread_mutex_unlock(&session->memory->twin_lock);
    if (eagerly)
        vgpu_write_backs_poll(session);
    return gate ? VGPU_AWAY(job, vgpu_driver.cuStreamWaitValue32(stream, (uintptr_t)gate, value,
                                                                 CU_STREAM_WAIT_VALUE_GEQ))
                : result;
}

/* A stream that has got there waited for nothing that the client has yet to send. */
CUresult vgpu_serve_vgpuTwinHoldReads(struct vgpu_job *job, uint64_t ticket)
{
    struct vgpu_session *session = job->session;
    struct vgpu_write_back *read;
    pthread_mutex_lock(&session->memory->twin_lock);
    if (session->write_backs->held_through < ticket)
        session->write_backs->held_through = ticket;
    TAILQ_FOREACH (read, &session->write_backs->list, link) {
        if (read->gate && read->ticket <= ticket && !read->is_held && !*read->word)
            hold(session, read);
    }
    pthread_mutex_unlock(&session->memory->twin_lock);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuTwinReleaseRead(struct vgpu_job *job, uint64_t ticket)
{
    struct vgpu_session *session = job->session;
    pthread_mutex_lock(&session->memory->twin_lock);
    struct vgpu_write_back *read = TAILQ_FIRST(&session->write_backs->stopped);
    while (read && read->ticket != ticket)
        read = TAILQ_NEXT(read, link);
    CUresult result = read ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    if (read) {
        if (read->gate)
            *read->gate = read->gate_value;
        TAILQ_REMOVE(&session->write_backs->stopped, read, link);
        vgpu_write_back_destroy(session->write_backs, read);
        vgpu_backlog_count_stream(session, -1);
    }
    pthread_mutex_unlock(&session->memory->twin_lock);
    return result;
}
