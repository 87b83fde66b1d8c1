#include "stub/cuda/memory/upload_cache.h"

#include <openssl/evp.h>
#include <stdlib.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/thread.h"
#include "proto/stub_callers.h"
#include "stub/cuda/core/digest_set.h"

/* Then the stub asks again what the host has, and measures the link again. */
#define LIST_LIFETIME (60 * VGPU_SECOND)

enum {
    SMALLEST_PIECE = 64 << 10,
    SMALLEST_PROBE = 1 << 20,
    COPIES_MAX = 128 << 20,
    /* Each stalls the host's queue for a round trip. After so many, the list is not believed. */
    MISSES_MAX = 4,
};

struct piece {
    CUdeviceptr target;
    const char *bytes;
    size_t size;
    vgpuDigest digest;
};

struct copy {
    TAILQ_ENTRY(copy) link;
    uint64_t number;
    size_t size;
    char bytes[];
};

/* What holds until the next list. */
struct knowledge {
    int64_t expiry;
    uint64_t limit;
    struct vgpu_digest_set listed;
    unsigned misses;
    bool has_probed, is_bypassed;
};

struct vgpu_upload_cache {
    struct vgpu_host *host;
    pthread_mutex_t lock; /* never held while sending */
    pthread_cond_t missed;
    struct knowledge known;
    bool has_thread;
    uint64_t last_number;
    TAILQ_HEAD(, copy) unconfirmed, to_resend;
};

bool vgpu_upload_cache_init(struct vgpu_host *host)
{
    struct vgpu_upload_cache *cache = host->upload_cache = malloc(sizeof *cache);
    if (!cache)
        return false;
    *cache = (struct vgpu_upload_cache){
        .host = host, .lock = PTHREAD_MUTEX_INITIALIZER, .missed = PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&cache->unconfirmed);
    TAILQ_INIT(&cache->to_resend);
    return true;
}

static CUresult fetch_list(struct vgpu_call *call, struct vgpu_upload_cache *cache)
{
    const uint64_t *prefixes = NULL;
    size_t count = 0, mark = call->thread->arena.used;
    struct knowledge fresh = {0};
    VGPU_CUDA_TRY(vgpu_wait_vgpuPieceList(call, &prefixes, &count, &fresh.limit));
    vgpu_digest_set_add_list(&fresh.listed, prefixes, count);
    vgpu_arena_rewind(&call->thread->arena, mark); /* one upload may outlast many lists */
    fresh.expiry = vgpu_now() + LIST_LIFETIME;
    pthread_mutex_lock(&cache->lock);
    struct vgpu_digest_set stale = cache->known.listed;
    cache->known = fresh;
    pthread_mutex_unlock(&cache->lock);
    vgpu_digest_set_fini(&stale);
    return CUDA_SUCCESS;
}

static struct knowledge knowledge_of(struct vgpu_upload_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    struct knowledge known = cache->known;
    pthread_mutex_unlock(&cache->lock);
    return known;
}

static void discard(struct vgpu_host *host, struct copy *copy)
{
    host->unconfirmed_bytes -= copy->size;
    free(copy);
}

static CUresult resend(struct vgpu_call *call, const struct copy *copy)
{
    for (size_t done = 0; done < copy->size; done += VGPU_CHUNK_BYTES) {
        struct vgpu_send send = {.bulk = copy->bytes + done,
                                 .bulk_size = VGPU_MIN(copy->size - done, VGPU_CHUNK_BYTES)};
        VGPU_CUDA_TRY(vgpu_post_vgpuPieceResend(call, send));
    }
    return CUDA_SUCCESS;
}

static void *run_resender(void *argument)
{
    struct vgpu_upload_cache *cache = argument;
    for (;;) {
        pthread_mutex_lock(&cache->lock);
        while (TAILQ_EMPTY(&cache->to_resend))
            pthread_cond_wait(&cache->missed, &cache->lock);
        struct copy *copy = TAILQ_FIRST(&cache->to_resend);
        TAILQ_REMOVE(&cache->to_resend, copy, link);
        pthread_mutex_unlock(&cache->lock);

        struct vgpu_call call;
        CUresult result = vgpu_call_init(&call, VGPU_FUNCTION_cuMemcpyHtoDAsync, VGPU_CALL_INNER);
        call.host = cache->host;
        if (vgpu_call_fini(&call, result ? result : resend(&call, copy)) != CUDA_SUCCESS)
            vgpu_session_fail(&cache->host->session, VGPU_SYSTEM);
        discard(cache->host, copy);
    }
    return NULL;
}

vgpu_status vgpu_upload_cache_receive(struct vgpu_host *host, uint64_t number, bool is_found)
{
    struct vgpu_upload_cache *cache = host->upload_cache;
    if (!cache)
        return VGPU_PROTOCOL;
    pthread_mutex_lock(&cache->lock);
    struct copy *copy = TAILQ_FIRST(&cache->unconfirmed);
    while (copy && copy->number != number)
        copy = TAILQ_NEXT(copy, link);
    vgpu_status status = copy ? VGPU_OK : VGPU_PROTOCOL;
    if (copy)
        TAILQ_REMOVE(&cache->unconfirmed, copy, link);
    if (copy && is_found) {
        discard(host, copy);
    } else if (copy) {
        cache->known.misses++;
        TAILQ_INSERT_TAIL(&cache->to_resend, copy, link);
        pthread_cond_signal(&cache->missed);
    }
    pthread_mutex_unlock(&cache->lock);
    return status;
}

/* Whether the host should have it, and the threads run that could make up for it. */
static bool may_load(struct vgpu_upload_cache *cache, const struct piece *piece)
{
    pthread_mutex_lock(&cache->lock);
    bool is_listed = cache->known.misses < MISSES_MAX &&
                     vgpu_digest_set_has(&cache->known.listed, &piece->digest);
    if (is_listed && !cache->has_thread && vgpu_session_listen(&cache->host->session) == VGPU_OK)
        cache->has_thread = vgpu_thread_start("vgpu-resend", run_resender, cache) == VGPU_OK;
    is_listed &= cache->has_thread;
    pthread_mutex_unlock(&cache->lock);
    return is_listed;
}

static CUresult load(struct vgpu_call *call, const struct piece *piece, bool *is_there)
{
    struct vgpu_upload_cache *cache = call->host->upload_cache;
    if (call->host->unconfirmed_bytes + piece->size > COPIES_MAX)
        VGPU_CUDA_TRY(vgpu_message_barrier(call));
    struct copy *copy = malloc(sizeof *copy + piece->size);
    if (!copy)
        return CUDA_SUCCESS;
    copy->size = piece->size;
    memcpy(copy->bytes, piece->bytes, piece->size);
    call->host->unconfirmed_bytes += piece->size;
    pthread_mutex_lock(&cache->lock);
    uint64_t number = copy->number = ++cache->last_number;
    TAILQ_INSERT_TAIL(&cache->unconfirmed, copy, link);
    pthread_mutex_unlock(&cache->lock);
    CUresult result =
        vgpu_post_vgpuPieceLoad(call, piece->target, piece->size, &piece->digest, number);
    *is_there = result == CUDA_SUCCESS;
    if (!*is_there) /* unless the host has spoken of it after all */
        (void)!vgpu_upload_cache_receive(call->host, number, true);
    return result;
}

static CUresult write_piece(struct vgpu_call *call, const struct piece *piece)
{
    for (size_t done = 0; done < piece->size; done += VGPU_CHUNK_BYTES) {
        struct vgpu_send send = {.bulk = piece->bytes + done,
                                 .bulk_size = VGPU_MIN(piece->size - done, VGPU_CHUNK_BYTES)};
        VGPU_CUDA_TRY(vgpu_post_vgpuPieceWrite(call, piece->target, done ? 0 : piece->size, send));
    }
    return CUDA_SUCCESS;
}

static bool hash(struct piece *piece)
{
    return EVP_Digest(piece->bytes, piece->size, piece->digest.bytes, NULL, EVP_sha256(), NULL);
}

static int64_t thread_time(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * VGPU_SECOND + time.tv_nsec;
}

/* Once its pages are in memory. The thread's clock may be coarse, and the other counts any time for
 * which the thread was preempted. */
static int64_t time_to_hash(struct piece piece)
{
    int64_t began = vgpu_now(), used = thread_time();
    hash(&piece);
    int64_t on_cpu = thread_time() - used, passed = vgpu_now() - began;
    return VGPU_MIN(on_cpu, passed);
}

/* The link outruns hashing if a piece crosses it sooner, the round trip included. */
static CUresult write_and_probe(struct vgpu_call *call, const struct piece *piece)
{
    struct vgpu_upload_cache *cache = call->host->upload_cache;
    int64_t hashing = time_to_hash(*piece);
    VGPU_CUDA_TRY(vgpu_message_barrier(call));
    int64_t began = vgpu_now();
    VGPU_CUDA_TRY(write_piece(call, piece));
    VGPU_CUDA_TRY(vgpu_message_barrier(call));
    int64_t crossing = vgpu_now() - began;
    bool is_faster = crossing < hashing;
    vgpu_log(VGPU_LOG_INFO,
             "%zu KiB took %.1f ms to reach %s and %.1f ms to hash, so uploads %s its cache",
             piece->size >> 10, (double)crossing / VGPU_MILLISECOND, call->host->session.host,
             (double)hashing / VGPU_MILLISECOND, is_faster ? "bypass" : "use");
    pthread_mutex_lock(&cache->lock);
    cache->known.has_probed = true;
    cache->known.is_bypassed = is_faster;
    pthread_mutex_unlock(&cache->lock);
    return CUDA_SUCCESS;
}

static CUresult store(struct vgpu_call *call, const struct piece *piece, bool probes)
{
    struct vgpu_upload_cache *cache = call->host->upload_cache;
    VGPU_CUDA_TRY(probes ? write_and_probe(call, piece) : write_piece(call, piece));
    VGPU_CUDA_TRY(vgpu_post_vgpuPieceKeep(call));
    pthread_mutex_lock(&cache->lock);
    vgpu_digest_set_add(&cache->known.listed, &piece->digest);
    pthread_mutex_unlock(&cache->lock);
    return CUDA_SUCCESS;
}

CUresult vgpu_upload_cache_offer(struct vgpu_call *call, CUdeviceptr target, const void *bytes,
                                 size_t size, bool *is_there)
{
    struct vgpu_upload_cache *cache = vgpu_call_host(call)->upload_cache;
    *is_there = false;
    /* An exiting process may have no OpenSSL any more. */
    if (!cache || size < SMALLEST_PIECE || call->thread->in_callback || vgpu_process.is_exiting)
        return CUDA_SUCCESS;
    if (vgpu_now() >= knowledge_of(cache).expiry)
        VGPU_CUDA_TRY(fetch_list(call, cache));
    struct knowledge known = knowledge_of(cache);
    struct piece piece = {.target = target, .bytes = bytes, .size = size};
    if (known.is_bypassed || size > known.limit || !hash(&piece))
        return CUDA_SUCCESS;
    if (may_load(cache, &piece))
        return load(call, &piece, is_there);
    *is_there = true;
    return store(call, &piece, !known.has_probed && size >= SMALLEST_PROBE);
}
