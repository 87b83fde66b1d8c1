/* Byte strings, each in a file named by its SHA-256, in a folder that one tenant's workers share.
 * A tenant has one for module images, and one for uploads. After any failure here, the client just
 * sends the bytes. Any thread or process may call these at any time, and they block. */
#ifndef VGPU_HOST_COMMON_FILE_CACHE_H
#define VGPU_HOST_COMMON_FILE_CACHE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* In the tenant's folder of images. */
#define VGPU_UPLOADS_FOLDER "vgpu-uploads"

enum {
    VGPU_CACHE_ENTRY_MIN = 4096, /* a smaller file takes far more disk than its size says */
    VGPU_DIGEST_BYTES = 32
};

struct vgpu_file_cache {
    int folder;                    /* or -1 */
    const _Atomic uint64_t *limit; /* in bytes; it may change at any time */
};

/* Opens the folder of uploads in a tenant's folder, or gives -1. */
int vgpu_file_cache_open_uploads(int tenant_folder, bool may_create);

/* The bytes with a zero appended, which the caller frees. Null unless they match the digest. */
char *vgpu_file_cache_read(int folder, const unsigned char digest[VGPU_DIGEST_BYTES], size_t size);

/* Makes room by removing those that were used longest ago. Returns zero or an errno value. */
int vgpu_file_cache_write(struct vgpu_file_cache cache, const void *bytes, size_t size);

/* The first 8 bytes of up to `most` entries' digests, as big-endian numbers. Returns how many. */
size_t vgpu_file_cache_list(int folder, uint64_t *prefixes, size_t most);

/* Removes those that were used longest ago, until the rest fit. With zero, it leaves no file. */
void vgpu_file_cache_trim(int folder, uint64_t limit);

/* The bytes of all entries. It reads one small file, and never waits for a writer. */
uint64_t vgpu_file_cache_size(int folder);

#endif
