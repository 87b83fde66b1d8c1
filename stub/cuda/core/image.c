#include "stub/cuda/core/image.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "codec/base/log.h"
#include "codec/cuda/image.h"
#include "proto/stub_callers.h"

enum {
    WORTH_CACHING = 4096, /* a smaller image costs less to send than the round trip of a miss */
    MISSES_BEFORE_LIST = 2,
};

static pthread_mutex_t lists_lock = PTHREAD_MUTEX_INITIALIZER; /* never held while sending */

/* `whole` is where these bytes go in the image. */
static CUresult stage_part(struct vgpu_call *call, const char *bytes, size_t size,
                           struct vgpu_window whole, unsigned unlinked)
{
    for (size_t done = 0; done < size; done += VGPU_CHUNK_BYTES) {
        struct vgpu_send send = {.bulk = bytes + done,
                                 .bulk_size = VGPU_MIN(size - done, VGPU_CHUNK_BYTES)};
        VGPU_CUDA_TRY(
            vgpu_post_vgpuStageImage(call, whole.base + done, whole.size, unlinked, send));
    }
    return CUDA_SUCCESS;
}

static CUresult too_large(const struct vgpu_call *call)
{
    vgpu_log(VGPU_LOG_ERROR, "%s: the image is damaged, or over the limit of %zu GiB",
             call->coder.name, VGPU_IMAGE_MAX >> 30);
    return CUDA_ERROR_INVALID_IMAGE;
}

CUresult vgpu_image_stage_bytes(struct vgpu_call *call, const void *bytes, size_t size)
{
    if (!bytes || !size)
        return CUDA_ERROR_INVALID_VALUE;
    return size > VGPU_IMAGE_MAX ? too_large(call)
                                 : stage_part(call, bytes, size, (struct vgpu_window){0, size}, 0);
}

/* A linked fatbin has the ones that it was made from after it, each at a multiple of 8 bytes. */
struct parts {
    struct iovec *at;
    unsigned unlinked;
    size_t size;
};

static CUresult find_parts(struct vgpu_call *call, const void *image, struct parts *parts)
{
    if (!image)
        return CUDA_ERROR_INVALID_VALUE;
    const void *const *unlinked = vgpu_image_unlinked(image);
    *parts = (struct parts){0};
    while (unlinked && unlinked[parts->unlinked])
        parts->unlinked++;
    parts->at = vgpu_coder_alloc(&call->coder, parts->unlinked + 1, sizeof *parts->at);
    for (unsigned i = 0; i <= parts->unlinked; i++) {
        const void *part = i && unlinked ? unlinked[i - 1] : vgpu_image_unwrap(image);
        if (!parts->at || !part ||
            vgpu_image_size(part, VGPU_IMAGE_MAX, &parts->at[i].iov_len) != VGPU_OK)
            return too_large(call);
        parts->at[i].iov_base = (void *)part;
        parts->size = vgpu_image_padded(parts->size) + parts->at[i].iov_len;
    }
    return parts->size > VGPU_IMAGE_MAX || parts->unlinked > VGPU_UNLINKED_MAX ? too_large(call)
                                                                               : CUDA_SUCCESS;
}

static CUresult stage(struct vgpu_call *call, const struct parts *parts)
{
    struct vgpu_window whole = {0, parts->size};
    for (unsigned i = 0; i <= parts->unlinked;
         whole.base += vgpu_image_padded(parts->at[i++].iov_len))
        VGPU_CUDA_TRY(
            stage_part(call, parts->at[i].iov_base, parts->at[i].iov_len, whole, parts->unlinked));
    return CUDA_SUCCESS;
}

/* Of the bytes as the worker lays them out. */
static bool find_digest(const struct parts *parts, vgpuDigest *digest)
{
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    bool done = state && EVP_DigestInit_ex(state, EVP_sha256(), NULL);
    for (unsigned i = 0; done && i <= parts->unlinked; i++) {
        size_t size = parts->at[i].iov_len,
               gap = i < parts->unlinked ? vgpu_image_padded(size) - size : 0;
        done = EVP_DigestUpdate(state, parts->at[i].iov_base, size) &&
               EVP_DigestUpdate(state, &(uint64_t){0}, gap);
    }
    done = done && EVP_DigestFinal_ex(state, digest->bytes, NULL);
    EVP_MD_CTX_free(state);
    return done;
}

static bool may_be_cached(const struct vgpu_host *host, const vgpuDigest *digest)
{
    pthread_mutex_lock(&lists_lock);
    bool may_be = !host->images.is_fetched || vgpu_digest_set_has(&host->images.digests, digest);
    pthread_mutex_unlock(&lists_lock);
    return may_be;
}

/* Where a second image is missing, so are many. One list then saves a round trip for each. */
static CUresult note_miss(struct vgpu_call *call)
{
    struct vgpu_image_list *list = &call->host->images;
    pthread_mutex_lock(&lists_lock);
    bool fetches = ++list->misses == MISSES_BEFORE_LIST;
    pthread_mutex_unlock(&lists_lock);
    if (!fetches)
        return CUDA_SUCCESS;
    const uint64_t *prefixes = NULL;
    size_t count = 0;
    VGPU_CUDA_TRY(vgpu_wait_vgpuImageList(call, &prefixes, &count));
    pthread_mutex_lock(&lists_lock);
    vgpu_digest_set_add_list(&list->digests, prefixes, count);
    list->is_fetched = true;
    pthread_mutex_unlock(&lists_lock);
    return CUDA_SUCCESS;
}

/* Hoping for the cache costs a round trip only where it is wrong. */
static CUresult load_parts(struct vgpu_call *call, const struct parts *parts, struct vgpu_load load)
{
    vgpuDigest digest;
    bool is_cacheable = parts->size >= WORTH_CACHING &&
                        parts->size <= vgpu_call_host(call)->image_cache_size &&
                        !vgpu_process.is_exiting && find_digest(parts, &digest);
    if (is_cacheable && may_be_cached(call->host, &digest)) {
        VGPU_CUDA_TRY(vgpu_post_vgpuStageCached(call, &digest, parts->size, parts->unlinked));
        CUresult result = load.staged(call, load.out, load.jit);
        if (result != CUDA_ERROR_FILE_NOT_FOUND)
            return result;
        VGPU_CUDA_TRY(note_miss(call));
    }
    VGPU_CUDA_TRY(stage(call, parts));
    if (is_cacheable) {
        VGPU_CUDA_TRY(vgpu_post_vgpuStageKeep(call));
        pthread_mutex_lock(&lists_lock);
        vgpu_digest_set_add(&call->host->images.digests, &digest);
        pthread_mutex_unlock(&lists_lock);
    }
    return load.staged(call, load.out, load.jit);
}

/* The parts' bytes follow, if they are copies. */
struct vgpu_image {
    struct parts parts;
    struct iovec at[];
};

static struct vgpu_image *keep(const struct parts *parts, bool is_preserved)
{
    size_t count = parts->unlinked + 1;
    struct vgpu_image *image =
        malloc(sizeof *image + count * sizeof *image->at + (is_preserved ? 0 : parts->size));
    if (!image)
        return NULL;
    image->parts = (struct parts){image->at, parts->unlinked, parts->size};
    char *next = (char *)&image->at[count];
    for (size_t i = 0; i < count; next += is_preserved ? 0 : parts->at[i].iov_len, i++) {
        image->at[i] = parts->at[i];
        if (!is_preserved)
            image->at[i].iov_base = memcpy(next, parts->at[i].iov_base, parts->at[i].iov_len);
    }
    return image;
}

CUresult vgpu_image_refer(struct vgpu_call *call, const void *image, struct vgpu_image **kept)
{
    struct parts parts;
    VGPU_CUDA_TRY(find_parts(call, image, &parts));
    *kept = keep(&parts, true);
    return *kept ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void vgpu_image_destroy(struct vgpu_image *image)
{
    free(image);
}

static CUresult load_and_keep(struct vgpu_call *call, const struct parts *parts,
                              struct vgpu_load load)
{
    struct vgpu_image *image = load.kept ? keep(parts, load.is_preserved) : NULL;
    CUresult result =
        load.kept && !image ? CUDA_ERROR_OUT_OF_MEMORY : load_parts(call, parts, load);
    if (result == CUDA_SUCCESS && load.kept)
        *load.kept = image;
    else
        vgpu_image_destroy(image);
    return result;
}

CUresult vgpu_image_load_kept(struct vgpu_call *call, const struct vgpu_image *image,
                              struct vgpu_load load)
{
    return load_parts(call, &image->parts, load);
}

CUresult vgpu_image_load(struct vgpu_call *call, const void *image, struct vgpu_load load)
{
    struct parts parts;
    VGPU_CUDA_TRY(find_parts(call, image, &parts));
    return load_and_keep(call, &parts, load);
}

static CUresult read_open_file(struct vgpu_call *call, FILE *file, struct iovec *whole)
{
    struct stat facts;
    if (fstat(fileno(file), &facts) != 0 || !S_ISREG(facts.st_mode))
        return CUDA_ERROR_FILE_NOT_FOUND;
    size_t size = (size_t)facts.st_size;
    if (size > VGPU_IMAGE_MAX)
        return too_large(call);
    if (!size)
        return CUDA_ERROR_INVALID_IMAGE;
    *whole = (struct iovec){malloc(size), size};
    if (!whole->iov_base)
        return CUDA_ERROR_OUT_OF_MEMORY;
    return fread(whole->iov_base, 1, size, file) == size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

/* The caller frees the bytes, even after a failure. */
static CUresult read_file(struct vgpu_call *call, const char *path, struct iovec *whole)
{
    *whole = (struct iovec){0};
    if (!path)
        return CUDA_ERROR_INVALID_VALUE;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return CUDA_ERROR_FILE_NOT_FOUND;
    CUresult result = read_open_file(call, file, whole);
    fclose(file);
    return result;
}

CUresult vgpu_image_load_file(struct vgpu_call *call, const char *path, struct vgpu_load load)
{
    struct iovec whole;
    CUresult result = read_file(call, path, &whole);
    if (result == CUDA_SUCCESS)
        result = load_and_keep(call, &(struct parts){&whole, 0, whole.iov_len}, load);
    free(whole.iov_base);
    return result;
}

CUresult vgpu_image_stage_file(struct vgpu_call *call, const char *path)
{
    struct iovec whole;
    CUresult result = read_file(call, path, &whole);
    if (result == CUDA_SUCCESS)
        result = vgpu_image_stage_bytes(call, whole.iov_base, whole.iov_len);
    free(whole.iov_base);
    return result;
}
