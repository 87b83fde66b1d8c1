#include "host/softgpu/image/image.h"

#include <errno.h>
#include <fcntl.h>
#include <lz4.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include "host/softgpu/driver/settings.h"
#include "host/softgpu/image/outline.h"
#include "host/softgpu/ptx/merge.h"

enum {
    TEXT_MAX = 1 << 30,
    MAGIC_BYTES = 4,
    KIND_PTX = 1,
    KIND_CUBIN = 2,
    LZ4_PACKED = 0x2000,
    ZSTD_PACKED = 0x8000,
    ARCH_SPECIFIC = 0x100000,
    FAMILY_SPECIFIC = 0x200000,
};

/* The driver API gives no size with an image in memory. */
#define UNKNOWN_SIZE SIZE_MAX

struct wrapper {
    uint32_t magic, version;
    const void *fatbin;
    const void *const *unlinked; /* in version 2: relocatable fatbins, up to a null */
};

struct fatbin_header {
    uint32_t magic;
    uint16_t version, size;
    uint64_t payload_size;
};

struct entry_header {
    uint16_t kind, unknown1;
    uint32_t size;
    uint64_t payload_size;
    uint32_t packed_size, unknown2[2], arch, unknown3[2];
    uint64_t flags, unknown4, unpacked_size;
};

struct entry {
    struct entry_header header;
    const char *payload;
};

/* Stops at a string's end, which no magic number contains. */
static bool starts_with(const void *image, const char magic[MAGIC_BYTES])
{
    return strncmp(image, magic, MAGIC_BYTES) == 0;
}

static CUresult damaged(struct vgpu_error *error)
{
    return vgpu_fail(error, CUDA_ERROR_INVALID_IMAGE, "the fatbin is damaged; build it again");
}

static CUresult no_ptx(unsigned arch, struct vgpu_error *error)
{
    return vgpu_fail(error, CUDA_ERROR_NO_BINARY_FOR_GPU,
                     "the software device runs only PTX, and the image has none for compute "
                     "capability %u.%u; build with -gencode arch=compute_75,code=compute_75, or "
                     "set VGPU_SOFT_DRY_RUN",
                     arch / 10, arch % 10);
}

static bool runs_on(const struct entry_header *header, unsigned arch)
{
    bool is_cubin = header->kind == KIND_CUBIN && soft_settings.is_dry_run;
    if ((header->kind != KIND_PTX && !is_cubin) || header->arch > arch)
        return false;
    if (header->flags & ARCH_SPECIFIC)
        return header->arch == arch;
    return (!is_cubin && !(header->flags & FAMILY_SPECIFIC)) || header->arch / 10 == arch / 10;
}

/* PTX comes first, since it can be run. */
static bool is_better(const struct entry_header *one, const struct entry_header *other)
{
    return one->kind != other->kind ? one->kind == KIND_PTX : one->arch > other->arch;
}

static CUresult pick_entry(const char *fatbin, size_t size, unsigned arch, struct vgpu_error *error,
                           struct entry *best)
{
    struct fatbin_header header;
    if (size < sizeof header)
        return damaged(error);
    memcpy(&header, fatbin, sizeof header);
    if (header.size < sizeof header || header.size > size ||
        header.payload_size > size - header.size)
        return damaged(error);
    const char *next = fatbin + header.size;
    for (uint64_t left = header.payload_size; left;) {
        struct entry_header entry;
        if (left < sizeof entry)
            return damaged(error);
        memcpy(&entry, next, sizeof entry);
        if (entry.size < sizeof entry || entry.size > left ||
            entry.payload_size > left - entry.size)
            return damaged(error);
        if (runs_on(&entry, arch) && (!best->payload || is_better(&entry, &best->header)))
            *best = (struct entry){entry, next + entry.size};
        next += entry.size + entry.payload_size;
        left -= entry.size + entry.payload_size;
    }
    return best->payload ? CUDA_SUCCESS : no_ptx(arch, error);
}

static bool unpack(const struct entry *entry, char *text, size_t size)
{
    size_t packed = entry->header.packed_size;
    if (!(entry->header.flags & (ZSTD_PACKED | LZ4_PACKED))) {
        memcpy(text, entry->payload, size);
        return true;
    }
    if (packed > entry->header.payload_size || packed > TEXT_MAX)
        return false;
    if (entry->header.flags & ZSTD_PACKED)
        return !ZSTD_isError(ZSTD_decompress(text, size, entry->payload, packed));
    return LZ4_decompress_safe(entry->payload, text, (int)packed, (int)size) >= 0;
}

static CUresult load_entry(const struct entry *entry, unsigned arch, struct vgpu_error *error,
                           struct ptx_program **program)
{
    bool packed = entry->header.flags & (ZSTD_PACKED | LZ4_PACKED);
    uint64_t size = packed ? entry->header.unpacked_size : entry->header.payload_size;
    if (size > TEXT_MAX)
        return vgpu_fail(error, CUDA_ERROR_INVALID_IMAGE,
                         "the code is larger than 1 GiB; split it");
    char *text = calloc(1, size + 1);
    if (!text)
        return vgpu_fail(error, CUDA_ERROR_OUT_OF_MEMORY, "out of host memory");
    if (!unpack(entry, text, size)) {
        free(text);
        return damaged(error);
    }
    if (entry->header.kind != KIND_CUBIN)
        return ptx_program_create(text, strlen(text), arch, error, program);
    CUresult result = soft_outline_create(text, size, arch, error, program);
    free(text);
    return result;
}

/* PTX starts with a directive, after any comments. */
static bool looks_like_ptx(struct ptx_text text)
{
    struct vgpu_error ignored;
    struct ptx_lexer lexer;
    ptx_lexer_init(&lexer, text, 1, &ignored);
    return lexer.token.kind == PTX_DOTTED;
}

static CUresult load_text(const char *text, size_t size, bool whole, unsigned arch,
                          struct vgpu_error *error, struct ptx_program **program)
{
    static const char TILE_IR[] = "\x7fTileIR";
    struct entry entry = {{.payload_size = strnlen(text, size > TEXT_MAX ? TEXT_MAX + 1U : size)},
                          text};
    if (size >= sizeof TILE_IR && strncmp(text, TILE_IR, sizeof TILE_IR) == 0)
        return vgpu_fail(
            error, CUDA_ERROR_NO_BINARY_FOR_GPU,
            "the image is Tile IR, which only NVIDIA's driver compiles; use a real GPU");
    if (!looks_like_ptx((struct ptx_text){text, entry.header.payload_size}))
        return vgpu_fail(error, CUDA_ERROR_INVALID_IMAGE,
                         "the image is not PTX, a fatbin or a cubin");
    CUresult result = load_entry(&entry, arch, error, program);
    if (result != CUDA_SUCCESS || !whole)
        return result;
    result = ptx_program_check(*program, error);
    if (result != CUDA_SUCCESS)
        ptx_program_drop(*program);
    return result;
}

static CUresult load(const char *image, size_t size, bool whole, unsigned arch,
                     struct vgpu_error *error, struct ptx_program **program)
{
    if (size >= MAGIC_BYTES && starts_with(image, "\177ELF"))
        return soft_settings.is_dry_run ? soft_outline_create(image, size, arch, error, program)
                                        : no_ptx(arch, error);
    if (size < MAGIC_BYTES || !starts_with(image, "\x50\xed\x55\xba"))
        return load_text(image, size, whole, arch, error, program);
    struct entry entry = {0};
    CUresult result = pick_entry(image, size, arch, error, &entry);
    return result == CUDA_SUCCESS ? load_entry(&entry, arch, error, program) : result;
}

static CUresult link_parts(struct ptx_program *const *parts, size_t count, unsigned arch,
                           struct vgpu_error *error, struct ptx_program **program)
{
    char *text;
    CUresult result = ptx_merge(parts, count, error, &text);
    return result ? result : ptx_program_create(text, strlen(text), arch, error, program);
}

/* Code from `nvcc -rdc=true` is linked only as machine code. Its PTX stays in the parts. */
static CUresult load_unlinked(const void *const *fatbins, unsigned arch, struct vgpu_error *error,
                              struct ptx_program **program)
{
    size_t count = 0, loaded = 0;
    while (fatbins[count])
        count++;
    struct ptx_program **parts = calloc(count, sizeof *parts);
    CUresult result =
        parts ? CUDA_SUCCESS : vgpu_fail(error, CUDA_ERROR_OUT_OF_MEMORY, "out of host memory");
    for (; loaded < count && result == CUDA_SUCCESS; loaded += result == CUDA_SUCCESS)
        result = load(fatbins[loaded], UNKNOWN_SIZE, false, arch, error, &parts[loaded]);
    if (result == CUDA_SUCCESS)
        result = link_parts(parts, count, arch, error, program);
    while (loaded)
        ptx_program_drop(parts[--loaded]);
    free(parts);
    return result;
}

CUresult soft_image_load(const void *image, unsigned arch, struct vgpu_error *error,
                         struct ptx_program **program)
{
    struct wrapper wrapper = {.fatbin = image};
    if (starts_with(image, "\xb1\x43\x62\x46"))
        memcpy(&wrapper, image, sizeof wrapper);
    if (!wrapper.fatbin)
        return damaged(error);
    CUresult result = load(wrapper.fatbin, UNKNOWN_SIZE, true, arch, error, program);
    bool has_parts = wrapper.version == 2 && wrapper.unlinked && wrapper.unlinked[0];
    return result == CUDA_ERROR_NO_BINARY_FOR_GPU && has_parts
               ? load_unlinked(wrapper.unlinked, arch, error, program)
               : result;
}

CUresult soft_image_load_part(const void *image, size_t size, unsigned arch,
                              struct vgpu_error *error, struct ptx_program **program)
{
    return load(image, size, false, arch, error, program);
}

/* The bytes and a null after them, or null with errno set. */
static char *read_whole(int fd, size_t *size)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return NULL;
    size_t capacity = (size_t)status.st_size;
    char *bytes = calloc(1, capacity + 1);
    ssize_t got = 1;
    for (*size = 0; bytes && got > 0 && *size < capacity; *size += (size_t)got) {
        got = read(fd, bytes + *size, capacity - *size);
        if (got < 0) {
            free(bytes);
            return NULL;
        }
    }
    return bytes;
}

CUresult soft_image_load_file(const char *path, bool whole, unsigned arch, struct vgpu_error *error,
                              struct ptx_program **program)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    size_t size = 0;
    char *bytes = fd < 0 ? NULL : read_whole(fd, &size);
    CUresult result = bytes ? load(bytes, size, whole, arch, error, program)
                            : vgpu_fail(error, CUDA_ERROR_FILE_NOT_FOUND, "can't read %s: %s", path,
                                        strerror(errno));
    free(bytes);
    if (fd >= 0)
        close(fd);
    return result;
}
