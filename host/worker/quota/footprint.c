#include "host/worker/quota/footprint.h"

#include <lz4.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "codec/cuda/image.h"
#include "host/worker/quota/ledger.h"
#include "host/worker/quota/ptx_variables.h"

enum {
    PTX_PER_CODE_BYTE = 4, /* a line of about 64 characters becomes an instruction of 16 bytes */
    READ_BUDGET = 8 << 20, /* a fatbin's entries are one program, so a large one's first will do */
};

static bool has_prefix(struct vgpu_elf_section section, const char *prefix)
{
    return section.name_room >= strlen(prefix) && memcmp(section.name, prefix, strlen(prefix)) == 0;
}

static uint64_t measure_elf(const char *image, size_t size)
{
    struct vgpu_elf_section section;
    uint64_t index = 0, bytes = 0;
    for (; vgpu_elf_section(image, size, index, &section); index++) {
        if (has_prefix(section, ".text") || has_prefix(section, ".nv.global") ||
            has_prefix(section, ".nv.constant"))
            bytes = vgpu_bytes_sum(bytes, section.size);
    }
    return index ? bytes : size;
}

static uint64_t measure_plain(const char *image, size_t size)
{
    if (vgpu_image_format(image, size) == VGPU_IMAGE_ELF)
        return measure_elf(image, size);
    return vgpu_bytes_sum(size / PTX_PER_CODE_BYTE, vgpu_ptx_variable_bytes(image, size));
}

/* Adds to `*spent` the bytes that it had to read. */
static uint64_t measure_entry(struct vgpu_fatbin_entry entry, uint64_t *spent)
{
    if (entry.compression == VGPU_NOT_COMPRESSED) {
        *spent += entry.size;
        return measure_plain(entry.bytes, entry.size);
    }
    size_t room = entry.plain_size;
    char *plain = room < VGPU_IMAGE_MAX && entry.size < VGPU_IMAGE_MAX ? malloc(room + 1) : NULL;
    if (!plain)
        return room;
    *spent += room;
    size_t size = entry.compression == VGPU_ZSTD
                      ? ZSTD_decompress(plain, room, entry.bytes, entry.size)
                      : (size_t)LZ4_decompress_safe(entry.bytes, plain, (int)entry.size, (int)room);
    uint64_t bytes = size <= room ? measure_plain(plain, size) : room;
    free(plain);
    return bytes;
}

/* The driver loads one entry, so this is the largest. */
static uint64_t measure_fatbin(const char *image, size_t size)
{
    uint64_t most = 0, spent = 0;
    struct vgpu_fatbin_entry entry;
    for (size_t offset = 0;
         spent < READ_BUDGET && vgpu_fatbin_next(image, size, &offset, &entry);) {
        uint64_t bytes = measure_entry(entry, &spent);
        most = bytes > most ? bytes : most;
    }
    return most;
}

uint64_t vgpu_footprint(const char *image, size_t size)
{
    bool is_fatbin = vgpu_image_format(image, size) == VGPU_IMAGE_FATBIN;
    return vgpu_bytes_rounded(is_fatbin ? measure_fatbin(image, size) : measure_plain(image, size),
                              VGPU_CHARGE_UNIT);
}
