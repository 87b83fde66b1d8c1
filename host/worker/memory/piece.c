#include "host/worker/memory/piece.h"

#include <errno.h>
#include <stdlib.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/rlimit.h"
#include "codec/base/socket.h"
#include "host/common/file_cache.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

#define PAUSE_AFTER_FAILURE (10 * VGPU_SECOND)

struct vgpu_upload_cache {
    int tenant_folder;
    int64_t next_write; /* later than now while writes are paused */
    bool has_warned;

    pthread_mutex_t lock; /* for the next two, since the bytes overtake */
    pthread_cond_t arrived;
    struct vgpu_piece *awaited; /* the cache lacked it, and the queue's holder waits for it */
};

struct vgpu_upload_cache *vgpu_upload_cache_create(int tenant_folder)
{
    struct vgpu_upload_cache *cache = malloc(sizeof *cache);
    if (cache)
        *cache = (struct vgpu_upload_cache){.tenant_folder = tenant_folder,
                                            .lock = PTHREAD_MUTEX_INITIALIZER,
                                            .arrived = PTHREAD_COND_INITIALIZER};
    return cache;
}

uint64_t vgpu_upload_cache_limit(const struct vgpu_session *session)
{
    return session->upload_cache->tenant_folder >= 0 ? session->tenancy.account->upload_cache_limit
                                                     : 0;
}

/* Anew each time, since an operator may delete it. */
static int open_folder(const struct vgpu_session *session, bool may_create)
{
    return vgpu_upload_cache_limit(session)
               ? vgpu_file_cache_open_uploads(session->upload_cache->tenant_folder, may_create)
               : -1;
}

static CUresult list(const struct vgpu_session *session, uint64_t *prefixes, size_t *count)
{
    int folder = open_folder(session, false);
    *count = vgpu_file_cache_list(folder, prefixes, VGPU_DIGEST_LIST_MAX);
    vgpu_close(&folder);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuPieceList(struct vgpu_job *job, const uint64_t **prefixes, size_t *count,
                                  uint64_t *limit)
{
    if (!prefixes || !count || !limit)
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t *found = vgpu_coder_alloc(&job->coder, VGPU_DIGEST_LIST_MAX, sizeof *found);
    *prefixes = found;
    *limit = vgpu_upload_cache_limit(job->session);
    return found ? VGPU_AWAY(job, list(job->session, found, count)) : CUDA_ERROR_OUT_OF_MEMORY;
}

/* The program has been told that its upload succeeded, so there is no going on without the bytes.
 */
static struct vgpu_piece *begin_piece(struct vgpu_job *job, CUdeviceptr target, size_t size)
{
    vgpu_session_require(size && size <= VGPU_PIECE_BYTES ? VGPU_OK : VGPU_PROTOCOL);
    free(job->lane->piece.bytes);
    job->lane->piece = (struct vgpu_piece){.target = target, .size = size};
    return &job->lane->piece;
}

static void allocate(struct vgpu_piece *piece)
{
    piece->bytes = malloc(piece->size);
    vgpu_session_require(piece->bytes ? VGPU_OK : VGPU_NO_MEMORY);
}

static CUresult fill(struct vgpu_job *job, struct vgpu_piece *piece)
{
    if (!piece || !piece->bytes || job->frame->bulk_size > piece->size - piece->filled)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_job_read_bulk(job, piece->bytes + piece->filled);
    piece->filled += job->frame->bulk_size;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuPieceWrite(struct vgpu_job *job, CUdeviceptr target, size_t size)
{
    if (size)
        allocate(begin_piece(job, target, size));
    return fill(job, &job->lane->piece);
}

/* Without the session's lock. The digest is computed here, whatever the client said. */
static CUresult keep(const struct vgpu_session *session, const struct vgpu_piece *piece)
{
    struct vgpu_upload_cache *cache = session->upload_cache;
    struct vgpu_account *account = session->tenancy.account;
    account->upload_cache_miss_bytes += piece->size;
    if (vgpu_now() < cache->next_write || piece->size < VGPU_CACHE_ENTRY_MIN ||
        piece->size > vgpu_upload_cache_limit(session))
        return CUDA_SUCCESS;
    struct vgpu_file_cache files = {open_folder(session, true), &account->upload_cache_limit};
    int cause = files.folder < 0 ? errno : vgpu_file_cache_write(files, piece->bytes, piece->size);
    vgpu_close(&files.folder);
    if (cause && !cache->has_warned)
        vgpu_log(
            VGPU_LOG_WARN, "cannot keep tenant %s's uploads: %s", session->tenancy.name,
            vgpu_cause_of(cause, "see to the disk of image_cache, or lower upload_cache").text);
    cache->has_warned |= cause != 0;
    cache->next_write = cause ? vgpu_now() + PAUSE_AFTER_FAILURE : 0;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuPieceKeep(struct vgpu_job *job)
{
    const struct vgpu_piece *piece = &job->lane->piece;
    return piece->bytes && piece->filled == piece->size
               ? VGPU_UNLOCKED(job, keep(job->session, piece))
               : CUDA_ERROR_INVALID_VALUE;
}

static void report(struct vgpu_job *job, uint64_t number, bool is_found)
{
    Vgpu__Cuda__VgpuPieceLoadedRequest notification = VGPU__CUDA__VGPU_PIECE_LOADED_REQUEST__INIT;
    notification.number = number;
    notification.is_found = is_found;
    vgpu_job_send_now(job, VGPU__CUDA__METHOD__METHOD_vgpuPieceLoaded, &notification.base);
}

/* No later call may run first, so this keeps the queue, and the backlog's reader finds the bytes.
 */
static void await_resending(struct vgpu_job *job, struct vgpu_piece *piece, uint64_t number)
{
    struct vgpu_upload_cache *cache = job->session->upload_cache;
    allocate(piece);
    pthread_mutex_lock(&cache->lock);
    cache->awaited = piece;
    pthread_mutex_unlock(&cache->lock);
    vgpu_backlog_count_stream(job->session, 1);
    report(job, number, false);
    pthread_mutex_lock(&cache->lock);
    while (cache->awaited)
        pthread_cond_wait(&cache->arrived, &cache->lock);
    pthread_mutex_unlock(&cache->lock);
    vgpu_backlog_count_stream(job->session, -1);
}

/* Without the session's lock. */
static CUresult load(struct vgpu_job *job, struct vgpu_piece *piece, const vgpuDigest *digest,
                     uint64_t number)
{
    int folder = open_folder(job->session, false);
    piece->bytes = vgpu_file_cache_read(folder, digest->bytes, piece->size);
    vgpu_close(&folder);
    if (!piece->bytes) {
        await_resending(job, piece, number);
        return keep(job->session, piece);
    }
    piece->filled = piece->size;
    job->session->tenancy.account->upload_cache_hit_bytes += piece->size;
    report(job, number, true);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuPieceLoad(struct vgpu_job *job, CUdeviceptr target, size_t size,
                                  const vgpuDigest *digest, uint64_t number)
{
    if (!digest)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_piece *piece = begin_piece(job, target, size);
    return VGPU_UNLOCKED(job, load(job, piece, digest, number));
}

CUresult vgpu_serve_vgpuPieceResend(struct vgpu_job *job)
{
    struct vgpu_upload_cache *cache = job->session->upload_cache;
    pthread_mutex_lock(&cache->lock);
    CUresult result = fill(job, cache->awaited);
    if (result == CUDA_SUCCESS && cache->awaited->filled == cache->awaited->size) {
        cache->awaited = NULL;
        pthread_cond_signal(&cache->arrived);
    }
    pthread_mutex_unlock(&cache->lock);
    return result;
}

size_t vgpu_chunk_size(const struct vgpu_job *job, CUdeviceptr target)
{
    const struct vgpu_piece *piece = &job->lane->piece;
    if (job->frame->bulk_size || target - piece->target >= piece->filled)
        return job->frame->bulk_size;
    return VGPU_MIN(piece->filled - (target - piece->target), VGPU_CHUNK_BYTES);
}

/* The piece goes with its last chunk. */
static void take_from_piece(struct vgpu_job *job, CUdeviceptr target, void *bytes)
{
    struct vgpu_piece *piece = &job->lane->piece;
    size_t size = vgpu_chunk_size(job, target), offset = target - piece->target;
    if (!size)
        return;
    memcpy(bytes, piece->bytes + offset, size);
    if (offset + size == piece->size) {
        free(piece->bytes);
        *piece = (struct vgpu_piece){0};
    }
}

void vgpu_chunk_read(struct vgpu_job *job, CUdeviceptr target, void *bytes)
{
    if (job->frame->bulk_size)
        vgpu_job_read_bulk(job, bytes);
    else
        take_from_piece(job, target, bytes);
}

bool vgpu_chunk_fetch(struct vgpu_job *job, CUdeviceptr target, void *bytes)
{
    if (job->frame->bulk_size)
        return vgpu_job_fetch_bulk(job, bytes);
    take_from_piece(job, target, bytes);
    return false;
}
