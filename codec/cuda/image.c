#include "codec/cuda/image.h"

#include <elf.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static const char WRAPPER_MAGIC[] = "\xb1\x43\x62\x46";
static const char FATBIN_MAGIC[] = "\x50\xed\x55\xba";
static const char TILE_IR_MAGIC[] = "\x7fTileIR"; /* with its terminator */

struct fatbin_header {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t payload_size;
};

struct fatbin_entry_header {
    uint16_t kind, unknown1;
    uint32_t header_size;
    uint64_t payload_size;
    uint32_t compressed_size, unknown2[5];
    uint64_t flags, unknown3, plain_size;
};

enum {
    FLAG_LZ4 = 0x2000,
    FLAG_ZSTD = 0x8000,
    TILE_IR_HEADER_BYTES = 12,
    TILE_IR_ALIGNED = 0x80, /* in a section's first byte */
};

/* Every read goes through this, and it remembers the furthest byte that anything claimed. */
struct cursor {
    const unsigned char *bytes;
    size_t limit, end;
    bool failed;
};

static bool claim(struct cursor *image, uint64_t offset, uint64_t size)
{
    if (offset > image->limit || size > image->limit - offset)
        image->failed = true;
    else if (offset + size > image->end)
        image->end = offset + size;
    return !image->failed;
}

static bool fetch(struct cursor *image, uint64_t offset, void *out, size_t size)
{
    if (!claim(image, offset, size))
        return false;
    memcpy(out, image->bytes + offset, size);
    return true;
}

/* No magic has a zero byte, so this stops at the end of a short text. */
static bool starts_with(const void *image, size_t limit, const char *magic)
{
    return limit >= 4 && strncmp(image, magic, 4) == 0;
}

static void measure_fatbin(struct cursor *image)
{
    struct fatbin_header header;
    if (fetch(image, 0, &header, sizeof header))
        claim(image, header.header_size, header.payload_size);
}

static bool fetch_section(struct cursor *image, const Elf64_Ehdr *header, uint64_t index,
                          Elf64_Shdr *section)
{
    if (header->e_shentsize != sizeof *section || index > image->limit / sizeof *section ||
        !claim(image, header->e_shoff, 0))
        image->failed = true;
    return fetch(image, header->e_shoff + index * sizeof *section, section, sizeof *section);
}

/* Numbers too large for the header are kept in the first section. */
static bool fetch_section_table(struct cursor *image, const Elf64_Ehdr *header, uint64_t *count,
                                uint64_t *names_index)
{
    Elf64_Shdr first;
    if (!fetch_section(image, header, 0, &first))
        return false;
    *count = header->e_shnum ? header->e_shnum : first.sh_size;
    *names_index = header->e_shstrndx == SHN_XINDEX ? first.sh_link : header->e_shstrndx;
    return true;
}

static void measure_sections(struct cursor *image, const Elf64_Ehdr *header)
{
    Elf64_Shdr section;
    uint64_t count, names_index;
    if (!fetch_section_table(image, header, &count, &names_index))
        return;
    for (uint64_t i = 0; i < count && fetch_section(image, header, i, &section); i++) {
        /* NVIDIA's own section types include some that take no room, like SHT_NOBITS: those for
         * shared, local and zeroed global memory. */
        bool is_empty = section.sh_type == SHT_NULL || section.sh_type == SHT_NOBITS ||
                        (section.sh_type >= SHT_LOPROC && (section.sh_flags & SHF_WRITE));
        if (!is_empty)
            claim(image, section.sh_offset, section.sh_size);
    }
}

static void measure_segments(struct cursor *image, const Elf64_Ehdr *header)
{
    Elf64_Phdr segment;
    if (header->e_phentsize != sizeof segment || !claim(image, header->e_phoff, 0))
        image->failed = true;
    for (uint64_t i = 0; i < header->e_phnum; i++) {
        if (!fetch(image, header->e_phoff + i * sizeof segment, &segment, sizeof segment))
            return;
        claim(image, segment.p_offset, segment.p_filesz);
    }
}

static void measure_elf(struct cursor *image)
{
    Elf64_Ehdr header;
    if (!fetch(image, 0, &header, sizeof header))
        return;
    if (header.e_ident[EI_CLASS] != ELFCLASS64)
        image->failed = true;
    if (header.e_shoff)
        measure_sections(image, &header);
    if (header.e_phnum)
        measure_segments(image, &header);
}

/* Seven bits to a byte, lowest first, from where the image ends so far. */
static uint64_t fetch_varint(struct cursor *image)
{
    uint64_t value = 0;
    uint8_t byte = 0x80;
    for (unsigned shift = 0; byte & 0x80; shift += 7) {
        image->failed |= shift > 56;
        if (!fetch(image, image->end, &byte, 1))
            return 0;
        value |= (uint64_t)(byte & 0x7f) << shift;
    }
    return value;
}

/* Each section is an id, a size, perhaps an alignment and padding, and its bytes. Id 0 is the end.
 */
static void measure_tile_ir(struct cursor *image)
{
    uint8_t id;
    claim(image, 0, TILE_IR_HEADER_BYTES);
    while (fetch(image, image->end, &id, 1) && id) {
        uint64_t size = fetch_varint(image);
        uint64_t alignment = id & TILE_IR_ALIGNED ? fetch_varint(image) : 1;
        image->failed |= !alignment;
        if (alignment && image->end % alignment)
            claim(image, image->end, alignment - image->end % alignment);
        claim(image, image->end, size);
    }
}

static struct vgpu_image_wrapper read_wrapper(const void *image)
{
    struct vgpu_image_wrapper wrapper = {.fatbin = image};
    if (starts_with(image, VGPU_IMAGE_MAX, WRAPPER_MAGIC))
        memcpy(&wrapper, image, sizeof wrapper);
    return wrapper;
}

const void *vgpu_image_unwrap(const void *image)
{
    return read_wrapper(image).fatbin;
}

const void *const *vgpu_image_unlinked(const void *image)
{
    struct vgpu_image_wrapper wrapper = read_wrapper(image);
    return wrapper.version == 2 ? wrapper.unlinked : NULL;
}

struct vgpu_image_wrapper vgpu_image_wrap(const void *fatbin, const void *const *unlinked)
{
    struct vgpu_image_wrapper wrapper = {.version = 2, .fatbin = fatbin, .unlinked = unlinked};
    memcpy(&wrapper.magic, WRAPPER_MAGIC, sizeof wrapper.magic);
    return wrapper;
}

enum vgpu_image_format vgpu_image_format(const void *image, size_t size)
{
    if (starts_with(image, size, FATBIN_MAGIC))
        return VGPU_IMAGE_FATBIN;
    if (size >= sizeof TILE_IR_MAGIC && strncmp(image, TILE_IR_MAGIC, sizeof TILE_IR_MAGIC) == 0)
        return VGPU_IMAGE_TILE_IR;
    return starts_with(image, size, ELFMAG) ? VGPU_IMAGE_ELF : VGPU_IMAGE_PTX;
}

vgpu_status vgpu_image_size(const void *image, size_t limit, size_t *size)
{
    struct cursor cursor = {.bytes = image, .limit = limit};
    if (starts_with(image, limit, WRAPPER_MAGIC))
        return VGPU_INVALID;
    enum vgpu_image_format format = vgpu_image_format(image, limit);
    if (format == VGPU_IMAGE_FATBIN)
        measure_fatbin(&cursor);
    else if (format == VGPU_IMAGE_ELF)
        measure_elf(&cursor);
    else if (format == VGPU_IMAGE_TILE_IR)
        measure_tile_ir(&cursor);
    else
        claim(&cursor, strnlen(image, limit), 1);
    *size = cursor.end;
    return cursor.failed ? VGPU_INVALID : VGPU_OK;
}

bool vgpu_elf_section(const void *image, size_t size, uint64_t index, struct vgpu_elf_section *out)
{
    struct cursor cursor = {.bytes = image, .limit = size};
    Elf64_Ehdr header;
    Elf64_Shdr names, section;
    uint64_t count, names_index;
    if (!fetch(&cursor, 0, &header, sizeof header) ||
        !fetch_section_table(&cursor, &header, &count, &names_index) || index >= count ||
        !fetch_section(&cursor, &header, names_index, &names) ||
        !fetch_section(&cursor, &header, index, &section))
        return false;
    size_t offset =
        claim(&cursor, names.sh_offset, section.sh_name) ? names.sh_offset + section.sh_name : size;
    *out = (struct vgpu_elf_section){(const char *)image + offset, size - offset, section.sh_size};
    return true;
}

bool vgpu_fatbin_next(const void *image, size_t size, size_t *offset, struct vgpu_fatbin_entry *out)
{
    struct cursor cursor = {.bytes = image, .limit = size};
    struct fatbin_header fatbin;
    struct fatbin_entry_header entry;
    if (!fetch(&cursor, 0, &fatbin, sizeof fatbin))
        return false;
    size_t start = *offset ? *offset : fatbin.header_size;
    if (!fetch(&cursor, start, &entry, sizeof entry) || entry.header_size < sizeof entry ||
        !claim(&cursor, start + entry.header_size, entry.payload_size))
        return false;
    *offset = start + entry.header_size + entry.payload_size;
    *out = (struct vgpu_fatbin_entry){(const char *)image + start + entry.header_size,
                                      entry.payload_size, VGPU_NOT_COMPRESSED, entry.payload_size};
    if (entry.flags & (FLAG_ZSTD | FLAG_LZ4)) {
        out->compression = entry.flags & FLAG_ZSTD ? VGPU_ZSTD : VGPU_LZ4;
        out->size = VGPU_MIN(entry.compressed_size, entry.payload_size);
        out->plain_size = entry.plain_size;
    }
    return true;
}
