#include "host/worker/twin.h"

#include <stdlib.h>

#include "codec/changes.h"
#include "host/worker/context.h"
#include "host/worker/memory.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

struct vgpu_delivery {
    TAILQ_ENTRY(vgpu_delivery) link;
    uint64_t ticket;
    CUdeviceptr address;
    size_t pitch, width, height, extent;
    uint64_t context;
    CUstream stream;
    CUevent ready; /* null if there is nothing to wait for, and nothing to send */
};

CUresult vgpu_serve_vgpuTwinWrite(struct vgpu_job *job, CUdeviceptr address, int masked)
{
    size_t bulk = job->frame->bulk_size, size = masked ? vgpu_changes_span(bulk) : bulk;
    struct vgpu_allocation *twin = vgpu_memory_find_twin(job->session, address, size);
    if (!twin || !twin->shadow != !masked ||
        (masked && (!size || !vgpu_window_holds(twin->shadowed, address, size))))
        return CUDA_ERROR_INVALID_VALUE;
    void *bytes = (void *)(uintptr_t)address;
    if (!masked) {
        vgpu_job_read_bulk(job, bytes);
        return CUDA_SUCCESS;
    }
    struct vgpu_changes changes;
    changes.size = size;
    vgpu_job_read_bulk(job, changes.bytes);
    vgpu_changes_apply(&changes, bytes, twin->shadow + (address - twin->shadowed.base));
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuTwinTrack(struct vgpu_job *job, CUdeviceptr address, size_t size,
                                  int fromZero, uint64_t ticket)
{
    if (!size)
        return CUDA_ERROR_INVALID_VALUE;
    if (!vgpu_memory_find_twin(job->session, address, size))
        VGPU_CUDA_TRY(vgpu_memory_track_variable(job, address, size));
    struct vgpu_allocation *twin = vgpu_memory_find_twin(job->session, address, size);
    if (!twin || twin->shadow)
        return CUDA_ERROR_INVALID_VALUE;
    twin->shadow =
        fromZero ? calloc(1, size) : vgpu_changes_snapshot((void *)(uintptr_t)address, size);
    if (!twin->shadow)
        return CUDA_ERROR_OUT_OF_MEMORY;
    twin->shadowed = (struct vgpu_window){address, size};
    twin->ticket = ticket;
    LIST_INSERT_HEAD(&job->session->tracked, twin, tracked);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuTwinDrop(struct vgpu_job *job, CUdeviceptr address)
{
    vgpu_twin_lock(job);
    struct vgpu_allocation *twin = vgpu_memory_find_twin(job->session, address, 1);
    if (twin && twin->kind == VGPU_MANAGED)
        vgpu_memory_untrack(job->session, twin);
    vgpu_twin_unlock(job);
    return CUDA_SUCCESS;
}

static CUresult watch(struct vgpu_job *job, struct vgpu_delivery *delivery)
{
    uint64_t extent;
    if (!vgpu_rows_extent(delivery->pitch, delivery->width, delivery->height, &extent) ||
        (delivery->height > 1 && delivery->pitch < delivery->width) || !extent)
        return CUDA_ERROR_INVALID_VALUE;
    delivery->extent = extent;
    struct vgpu_context *context;
    CUevent ready;
    VGPU_CUDA_TRY(vgpu_context_enter(job, delivery->context, &context));
    VGPU_CUDA_TRY(vgpu_context_take_event(context, &ready));
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuEventRecord(ready, delivery->stream)));
    VGPU_CUDA_TRY(vgpu_context_enter(job, delivery->context, &context));
    delivery->ready = ready;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuTwinPublish(struct vgpu_job *job, CUdeviceptr address, size_t pitch,
                                    size_t width, size_t height, CUstream stream, uint64_t ticket)
{
    struct vgpu_session *session = job->session;
    if (session->delivery_count >= VGPU_DELIVERY_MAX)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct vgpu_delivery *delivery = malloc(sizeof *delivery);
    if (!delivery)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *delivery = (struct vgpu_delivery){.ticket = ticket,
                                       .address = address,
                                       .pitch = pitch,
                                       .width = width,
                                       .height = height,
                                       .context = job->stream_context,
                                       .stream = stream};
    CUresult result = watch(job, delivery);
    /* Listed even if it can't be watched, so that the stub gets its ticket back. */
    TAILQ_INSERT_TAIL(&session->deliveries, delivery, link);
    session->delivery_count++;
    return result;
}

/* Later work may be writing these bytes by now, and the twin may have come to be tracked. Its
 * shadow must then get the very bytes that the client gets. */
static void send_piece(struct vgpu_job *job, const struct vgpu_allocation *twin,
                       CUdeviceptr address, size_t size,
                       const Vgpu__Cuda__VgpuDeliveryRequest *piece)
{
    unsigned char *bytes = job->runner->chunk;
    if (size)
        vgpu_changes_copy(bytes, (void *)(uintptr_t)address, size);
    if (size && vgpu_window_holds(twin->shadowed, address, size))
        memcpy(twin->shadow + (address - twin->shadowed.base), bytes, size);
    vgpu_job_leave(job);
    vgpu_job_send(job, VGPU__CUDA__METHOD__METHOD_vgpuDelivery, &piece->base, bytes, size);
    vgpu_job_return(job);
}

/* With no twin, this only returns the ticket. */
static void send_rows(struct vgpu_job *job, const struct vgpu_delivery *delivery,
                      const struct vgpu_allocation *twin)
{
    Vgpu__Cuda__VgpuDeliveryRequest piece = VGPU__CUDA__VGPU_DELIVERY_REQUEST__INIT;
    piece.ticket = delivery->ticket;
    for (size_t row = 0; twin && row < delivery->height; row++) {
        for (size_t done = 0, step; done < delivery->width; done += step) {
            step = VGPU_MIN(delivery->width - done, VGPU_CHUNK_BYTES);
            piece.offset = row * delivery->pitch + done;
            piece.last = piece.offset + step == delivery->extent;
            send_piece(job, twin, delivery->address + piece.offset, step, &piece);
        }
    }
    if (!piece.last) {
        piece.last = true;
        send_piece(job, NULL, 0, 0, &piece);
    }
}

/* False if its stream has not reached it. */
static bool try_deliver(struct vgpu_job *job, const struct vgpu_delivery *delivery)
{
    const struct vgpu_allocation *twin = NULL;
    if (delivery->ready) {
        vgpu_context_bind(job, delivery->context);
        CUresult state = VGPU_AWAY(job, vgpu_driver.cuEventQuery(delivery->ready));
        if (state == CUDA_ERROR_NOT_READY)
            return false;
        /* After a fault the program gets the driver's sticky error, in place of the bytes. */
        if (state == CUDA_SUCCESS)
            twin = vgpu_memory_find_twin(job->session, delivery->address, delivery->extent);
        struct vgpu_context *context;
        if (vgpu_context_enter(job, delivery->context, &context) == CUDA_SUCCESS)
            vgpu_context_recycle(context, delivery->ready);
    }
    send_rows(job, delivery, twin);
    return true;
}

static void deliver_published(struct vgpu_job *job)
{
    struct vgpu_session *session = job->session;
    const struct vgpu_delivery *stalled = NULL;
    /* Those published from now on can't be what this reply proves complete. */
    struct vgpu_delivery *next = TAILQ_FIRST(&session->deliveries);
    for (size_t left = session->delivery_count; left && next; left--) {
        struct vgpu_delivery *delivery = next;
        bool is_behind =
            stalled && stalled->stream == delivery->stream && stalled->context == delivery->context;
        bool sent = !is_behind && try_deliver(job, delivery);
        next = TAILQ_NEXT(delivery, link);
        if (sent) {
            TAILQ_REMOVE(&session->deliveries, delivery, link);
            session->delivery_count--;
            free(delivery);
        } else {
            stalled = delivery;
        }
    }
}

/* Comparing needs the session's lock, or the client's own writes could pass for the device's. */
static void deliver_changes(struct vgpu_job *job, const struct vgpu_allocation *twin)
{
    Vgpu__Cuda__VgpuDeliveryRequest piece = VGPU__CUDA__VGPU_DELIVERY_REQUEST__INIT;
    piece.ticket = twin->ticket;
    piece.masked = true;
    const unsigned char *memory = (void *)(uintptr_t)twin->shadowed.base;
    struct vgpu_changes changes;
    for (size_t next = 0; next < twin->shadowed.size;) {
        piece.offset =
            vgpu_changes_find(&changes, memory, twin->shadow, &next, twin->shadowed.size);
        /* A search is cut into steps so that other threads get the lock between them. */
        if (!changes.size && next == twin->shadowed.size)
            break;
        vgpu_job_leave(job);
        if (changes.size)
            vgpu_job_send(job, VGPU__CUDA__METHOD__METHOD_vgpuDelivery, &piece.base, changes.bytes,
                          vgpu_changes_bulk(changes.size));
        vgpu_job_return(job);
    }
}

void vgpu_twin_deliver(struct vgpu_job *job)
{
    struct vgpu_session *session = job->session;
    /* One that another thread is sending is still listed, so this waits for it. */
    if (TAILQ_EMPTY(&session->deliveries) && LIST_EMPTY(&session->tracked))
        return;
    vgpu_twin_lock(job);
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    deliver_published(job);
    const struct vgpu_allocation *twin;
    LIST_FOREACH (twin, &session->tracked, tracked)
        deliver_changes(job, twin);
    vgpu_twin_unlock(job);
}

void vgpu_twin_lock(struct vgpu_job *job)
{
    vgpu_job_leave(job);
    pthread_mutex_lock(&job->session->delivery_lock);
    vgpu_job_return(job);
}

void vgpu_twin_unlock(struct vgpu_job *job)
{
    pthread_mutex_unlock(&job->session->delivery_lock);
}

void vgpu_twin_forget_events(struct vgpu_session *session, uint64_t context)
{
    struct vgpu_delivery *delivery;
    TAILQ_FOREACH (delivery, &session->deliveries, link) {
        if (delivery->context == context)
            delivery->ready = NULL;
    }
}
