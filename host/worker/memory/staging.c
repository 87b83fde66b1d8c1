#include "host/worker/memory/staging.h"

#include <stdlib.h>

#include "host/worker/core/completion.h"
#include "host/worker/core/host_pages.h"
#include "host/worker/memory/piece.h"
#include "host/worker/quota/ledger.h"

enum {
    RING_MAX = 6, /* each at least doubles the capacity */
    /* No quota is charged for rings, so together they stay this many times below its limits. */
    RINGS_PER_LIMIT = 16,
};

/* Positions only grow, and are used modulo the size. */
struct ring {
    char *bytes; /* null for the first, which is in the context's pages */
    uint64_t size, head, tail;
};

struct staged_upload {
    STAILQ_ENTRY(staged_upload) link;
    struct vgpu_marker *done;
    struct ring *ring;
    uint64_t end, cost;
};

struct vgpu_staging {
    struct ring rings[RING_MAX];
    size_t ring_count;
    bool is_growing;
    struct ring *reserved;                        /* that of the latest reservation */
    uint64_t capacity, released, released_chunks; /* see vgpuStagingRoom */
    STAILQ_HEAD(, staged_upload) uploads;
};

static _Atomic uint64_t grown_bytes; /* of all contexts' further rings; a process has one session */

struct vgpu_staging *vgpu_staging_create(void)
{
    struct vgpu_staging *staging = calloc(1, sizeof *staging);
    if (!staging)
        return NULL;
    staging->rings[staging->ring_count++].size = VGPU_STAGING_BYTES;
    staging->capacity = VGPU_STAGING_CAPACITY;
    STAILQ_INIT(&staging->uploads);
    return staging;
}

static void drop_oldest(struct vgpu_staging *staging)
{
    struct staged_upload *upload = STAILQ_FIRST(&staging->uploads);
    STAILQ_REMOVE_HEAD(&staging->uploads, link);
    vgpu_marker_destroy(upload->done);
    upload->ring->tail = upload->end;
    staging->released += upload->cost;
    staging->released_chunks++;
    free(upload);
}

void vgpu_staging_destroy(struct vgpu_staging *staging)
{
    if (!staging)
        return;
    while (!STAILQ_EMPTY(&staging->uploads))
        drop_oldest(staging);
    for (size_t i = 0; i < staging->ring_count; i++)
        vgpu_host_pages_destroy(staging->rings[i].bytes, staging->rings[i].size);
    grown_bytes -= staging->capacity - VGPU_STAGING_CAPACITY;
    free(staging);
}

uint64_t vgpu_staging_capacity(const struct vgpu_staging *staging)
{
    return staging->capacity;
}

uint64_t vgpu_staging_released_chunks(const struct vgpu_staging *staging)
{
    return staging->released_chunks;
}

/* A green context's end would not unregister the pages. */
static bool may_grow(const struct vgpu_job *job, const struct vgpu_context *context,
                     uint64_t wanted)
{
    struct vgpu_session *session = job->session;
    uint64_t pinned = vgpu_ledger_limit(session, VGPU_ON_HOST),
             ram = session->tenancy.account->ram_limit;
    return wanted >= 2 * context->staging->capacity && wanted <= VGPU_STAGING_CAPACITY_MAX &&
           grown_bytes + wanted - context->staging->capacity <=
               VGPU_MIN(pinned, ram) / RINGS_PER_LIMIT &&
           !context->staging->is_growing &&
           vgpu_objects_home(&session->objects, context->id) == context->id;
}

/* A ring may waste a chunk at its end, and have less than a chunk free. */
void vgpu_staging_grow(struct vgpu_job *job, uint64_t wanted)
{
    struct vgpu_context *context;
    wanted -= wanted % VGPU_CHUNK_BYTES;
    if (vgpu_context_enter(job, job->stream_context, &context) != CUDA_SUCCESS ||
        !may_grow(job, context, wanted))
        return;
    struct ring ring = {.size = wanted - context->staging->capacity + 2UL * VGPU_CHUNK_BYTES};
    context->staging->is_growing = true;
    CUresult result = VGPU_AWAY(job, vgpu_host_pages_create(ring.size, (void **)&ring.bytes));
    context = vgpu_context_find(job, job->stream_context);
    if (!context || !context->staging->is_growing) { /* it has been destroyed, or reset */
        vgpu_host_pages_destroy(ring.bytes, ring.size);
        return;
    }
    struct vgpu_staging *staging = context->staging;
    staging->is_growing = false;
    if (result == CUDA_SUCCESS && staging->ring_count < RING_MAX) {
        staging->rings[staging->ring_count++] = ring;
        grown_bytes += wanted - staging->capacity;
        staging->capacity = wanted;
    }
}

/* Where an upload of this size would start: none wraps around the ring's end. */
static uint64_t start_for(const struct ring *ring, size_t size)
{
    uint64_t to_end = ring->size - ring->head % ring->size;
    return size <= to_end ? ring->head : ring->head + to_end;
}

static void *find_room(const struct vgpu_context *context, size_t size)
{
    struct vgpu_staging *staging = context->staging;
    for (size_t i = 0; context->is_set_up && size && i < staging->ring_count; i++) {
        struct ring *ring = staging->reserved = &staging->rings[i];
        uint64_t start = start_for(ring, size);
        if (start + size - ring->tail <= ring->size)
            return (ring->bytes ? ring->bytes : context->pages->staging) + start % ring->size;
    }
    return NULL;
}

/* The client also counts as free the room of uploads that a synchronize has proved complete. */
void *vgpu_staging_reserve(struct vgpu_job *job, struct vgpu_context *context, size_t size)
{
    void *room = find_room(context, size);
    if (room)
        return room;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    vgpu_staging_reclaim(job, context);
    return find_room(context, size);
}

void vgpu_staging_skip(struct vgpu_context *context, size_t size)
{
    context->staging->released += VGPU_STAGING_COST(size);
    context->staging->released_chunks++;
}

/* Keeps the room until the upload's marker is reached. It takes over both. */
static void commit(struct vgpu_staging *staging, size_t size, struct staged_upload *upload)
{
    struct ring *ring = upload->ring = staging->reserved;
    upload->cost = VGPU_STAGING_COST(size);
    upload->end = ring->head = start_for(ring, size) + upload->cost;
    STAILQ_INSERT_TAIL(&staging->uploads, upload, link);
}

static CUresult copy_and_record(CUdeviceptr target, const void *bytes, size_t size, CUstream stream,
                                CUevent done)
{
    VGPU_CUDA_TRY(vgpu_driver.cuMemcpyHtoDAsync(target, bytes, size, stream));
    return vgpu_driver.cuEventRecord(done, stream);
}

CUresult vgpu_staging_upload(struct vgpu_job *job, void *room, CUdeviceptr target, CUstream stream)
{
    size_t size = vgpu_chunk_size(job, target);
    struct vgpu_marker *done = NULL;
    struct staged_upload *upload = malloc(sizeof *upload);
    vgpu_chunk_read(job, target, room);
    CUresult result =
        upload ? vgpu_marker_create(job, job->stream_context, &done) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS)
        result =
            VGPU_AWAY(job, copy_and_record(target, room, size, stream, vgpu_marker_event(done)));
    struct vgpu_context *context;
    CUresult entered = vgpu_context_enter(job, job->stream_context, &context);
    if (upload && entered == CUDA_SUCCESS && result == CUDA_SUCCESS && context->staging->reserved) {
        upload->done = done;
        commit(context->staging, size, upload);
        return CUDA_SUCCESS;
    }
    vgpu_marker_destroy(done);
    free(upload);
    VGPU_CUDA_TRY(entered);
    vgpu_staging_skip(context, size);
    return result;
}

uint64_t vgpu_staging_reclaim(struct vgpu_job *job, struct vgpu_context *context)
{
    struct vgpu_staging *staging = context->staging;
    while (!STAILQ_EMPTY(&staging->uploads) &&
           vgpu_marker_query(job, STAILQ_FIRST(&staging->uploads)->done) == VGPU_MARKER_REACHED)
        drop_oldest(staging);
    return staging->released;
}
