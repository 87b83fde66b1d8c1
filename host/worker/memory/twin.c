/* Where the client can't map the worker's pinned or managed pages, they are a twin of its own. This
 * takes in what the client wrote; write_back.c is the other direction.
 *
 * Writes overtake, as the CPU's own do, and so does the tracking that they depend on. */
#include <stdlib.h>

#include "codec/cuda/diff.h"
#include "host/worker/memory/managed.h"
#include "host/worker/memory/write_back.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

/* Bytes that a copy under way is reading may come again, unchanged. Only a race detector minds. */
static void read_into_twin(struct vgpu_job *job, unsigned char *bytes)
{
#ifdef __SANITIZE_THREAD__
    if (job->frame->bulk_size <= VGPU_CHUNK_BYTES) {
        unsigned char *chunk = job->runner->chunk;
        vgpu_job_read_bulk(job, chunk);
        for (size_t i = 0; i < job->frame->bulk_size; i++) {
            if (bytes[i] != chunk[i])
                bytes[i] = chunk[i];
        }
        return;
    }
#endif
    vgpu_job_read_bulk(job, bytes);
}

static CUresult write_bytes(struct vgpu_job *job, CUdeviceptr address, bool masked,
                            uint64_t replaced, bool *conflicts)
{
    size_t bulk = job->frame->bulk_size, size = masked ? vgpu_diff_span(bulk) : bulk;
    struct vgpu_allocation *twin = vgpu_memory_find_twin(job->session, address, size);
    if (!twin || twin->is_dying || !twin->shadow != !masked ||
        (masked && (!size || !vgpu_window_holds(twin->shadowed, address, size))))
        return CUDA_ERROR_INVALID_VALUE;
    unsigned char *bytes = vgpu_twin_bytes(twin, address);
    if (!masked) {
        read_into_twin(job, bytes);
        return CUDA_SUCCESS;
    }
    struct vgpu_diff diff;
    diff.size = size;
    diff.replaced = replaced;
    vgpu_job_read_bulk(job, diff.bytes);
    size_t offset = address - twin->shadowed.base;
    *conflicts = twin->kind == VGPU_MANAGED ? !vgpu_managed_apply(job->session, twin, offset, &diff)
                                            : !vgpu_diff_apply(&diff, bytes, twin->shadow + offset);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuTwinWrite(struct vgpu_job *job, CUdeviceptr address, int masked,
                                  uint64_t replaced, int isChecked)
{
    struct vgpu_address_map *memory = job->session->memory;
    bool conflicts = false;
    pthread_mutex_lock(&memory->twin_lock);
    CUresult result = write_bytes(job, address, masked, replaced, &conflicts);
    pthread_mutex_unlock(&memory->twin_lock);
    if (masked)
        vgpu_write_backs_expect_answer(job->session);
    if (conflicts && isChecked && !atomic_exchange(&memory->has_told_conflict, true)) {
        Vgpu__Cuda__VgpuTwinConflictRequest conflict = VGPU__CUDA__VGPU_TWIN_CONFLICT_REQUEST__INIT;
        conflict.address = address;
        vgpu_job_send_now(job, VGPU__CUDA__METHOD__METHOD_vgpuTwinConflict, &conflict.base);
    }
    return result;
}

static CUresult track(struct vgpu_job *job, CUdeviceptr address, size_t size, bool from_zero,
                      uint64_t first_word, uint64_t ticket)
{
    struct vgpu_allocation *twin = vgpu_memory_find_twin(job->session, address, size);
    if (!size || !twin || twin->is_dying || twin->shadow)
        return CUDA_ERROR_INVALID_VALUE;
    twin->shadow =
        from_zero ? calloc(1, size) : vgpu_diff_snapshot(vgpu_twin_bytes(twin, address), size);
    if (!twin->shadow)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (from_zero)
        memcpy(twin->shadow, &first_word, VGPU_MIN(size, sizeof first_word));
    /* Without these it is only read whole. A variable's last word may be partly another's. */
    if (twin->kind == VGPU_MANAGED && !twin->owner && address == twin->range.span.base)
        twin->blocks = calloc((size - 1) / VGPU_MANAGED_BLOCK + 1, sizeof *twin->blocks);
    twin->shadowed = (struct vgpu_window){address, size};
    twin->ticket = ticket;
    vgpu_memory_list_tracked(job->session, twin);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuTwinTrack(struct vgpu_job *job, CUdeviceptr address, size_t size,
                                  int fromZero, uint64_t firstWord, uint64_t ticket)
{
    pthread_mutex_lock(&job->session->memory->twin_lock);
    CUresult result = track(job, address, size, fromZero, firstWord, ticket);
    pthread_mutex_unlock(&job->session->memory->twin_lock);
    vgpu_backlog_expect_flags(job->session);
    return result;
}

CUresult vgpu_serve_vgpuTwinTrackVariable(struct vgpu_job *job, CUdeviceptr address, size_t size,
                                          uint64_t ticket, uint64_t owner, const char *name)
{
    VGPU_CUDA_TRY(
        vgpu_memory_track_variable(job, (struct vgpu_window){address, size}, owner, name));
    CUresult result = vgpu_serve_vgpuTwinTrack(job, address, size, true, 0, ticket);
    /* Only a tracked one is forgotten with its owner. */
    if (result != CUDA_SUCCESS)
        vgpu_serve_vgpuTwinDrop(job, address);
    return result;
}

CUresult vgpu_serve_vgpuTwinDrop(struct vgpu_job *job, CUdeviceptr address)
{
    struct vgpu_allocation *twin = vgpu_memory_find_twin(job->session, address, 1);
    if (twin && twin->kind == VGPU_MANAGED && !twin->charge)
        vgpu_memory_untrack(job->session, twin);
    return CUDA_SUCCESS;
}
