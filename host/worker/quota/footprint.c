#include "host/worker/quota/footprint.h"

#include <ctype.h>
#include <elf.h>
#include <lz4.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "codec/cuda/image.h"
#include "codec/wire/coder.h"
#include "host/worker/quota/ledger.h"

enum {
    PTX_PER_CODE_BYTE = 4, /* a line of about 64 characters becomes an instruction of 16 bytes */
    READ_BUDGET = 8 << 20, /* a fatbin's entries are one program, so a large one's first will do */
    LZ4_PACKED = 0x2000,
    ZSTD_PACKED = 0x8000,
};

/* What is left to read. */
struct text {
    const char *at, *end;
};

static bool has_prefix(struct text text, const char *prefix)
{
    return (size_t)(text.end - text.at) >= strlen(prefix) &&
           memcmp(text.at, prefix, strlen(prefix)) == 0;
}

static bool take(struct text *text, const char *mark)
{
    while (text->at < text->end && isspace((unsigned char)*text->at))
        text->at++;
    bool found = has_prefix(*text, mark);
    text->at += found ? strlen(mark) : 0;
    return found;
}

/* A name or a number, as far as it fits. */
static const char *take_word(struct text *text, char word[32])
{
    size_t length = 0;
    take(text, "");
    for (; text->at < text->end && *text->at &&
           (isalnum((unsigned char)*text->at) || strchr("_$%", *text->at));
         text->at++) {
        if (length < 31)
            word[length++] = *text->at;
    }
    word[length] = '\0';
    return word;
}

/* Reads such as `.align 8 .v2 .f32`. */
static uint64_t take_element_bytes(struct text *text)
{
    char word[32];
    uint64_t lanes = 1, bits = 0;
    while (take(text, ".")) {
        take_word(text, word);
        if (strcmp(word, "align") == 0)
            take_word(text, word);
        else if (word[0] == 'v')
            lanes = strtoull(word + 1, NULL, 10);
        else if (word[0] && strchr("bsuf", word[0]))
            bits = strtoull(word + strcspn(word, "123456789"), NULL, 10) << !!strchr(word, 'x');
        take(text, "(");
        take(text, ")");
    }
    return vgpu_bytes_product(lanes, bits / 8);
}

/* Reads such as `table[4][256], other`. */
static uint64_t take_element_count(struct text *text)
{
    char word[32];
    uint64_t total = 0;
    do {
        uint64_t count = 1;
        take_word(text, word);
        while (take(text, "[") || take(text, "<")) {
            count = vgpu_bytes_product(count, strtoull(take_word(text, word), NULL, 0));
            if (!take(text, "]"))
                take(text, ">");
        }
        total = vgpu_bytes_sum(total, count);
    } while (take(text, ","));
    return total;
}

static uint64_t variables_in(const char *ptx, size_t size, const char *space)
{
    uint64_t bytes = 0;
    struct text text = {ptx, ptx + size};
    for (const char *found;
         (found = memmem(text.at, (size_t)(text.end - text.at), space, strlen(space)));) {
        text.at = found + strlen(space);
        /* As in `ld.global`. */
        if (found > ptx && !isspace((unsigned char)found[-1]) && found[-1] != ';')
            continue;
        uint64_t element = take_element_bytes(&text);
        bytes = vgpu_bytes_sum(bytes, vgpu_bytes_product(element, take_element_count(&text)));
    }
    return bytes;
}

static uint64_t measure_ptx(const char *ptx, size_t size)
{
    return vgpu_bytes_sum(
        size / PTX_PER_CODE_BYTE,
        vgpu_bytes_sum(variables_in(ptx, size, ".global"), variables_in(ptx, size, ".const")));
}

static bool fetch(const char *image, size_t size, uint64_t offset, void *out, size_t wanted)
{
    bool fits = offset <= size && wanted <= size - offset;
    if (fits)
        memcpy(out, image + offset, wanted);
    return fits;
}

static uint64_t measure_elf(const char *image, size_t size)
{
    Elf64_Ehdr header;
    Elf64_Shdr first, names, section;
    if (!fetch(image, size, 0, &header, sizeof header) ||
        !fetch(image, size, header.e_shoff, &first, sizeof first))
        return size;
    /* Numbers too large for the header are kept in the first section. */
    uint64_t count = header.e_shnum ? header.e_shnum : first.sh_size, bytes = 0;
    uint64_t index = header.e_shstrndx == SHN_XINDEX ? first.sh_link : header.e_shstrndx;
    if (!fetch(image, size, header.e_shoff + index * sizeof names, &names, sizeof names))
        return size;
    for (uint64_t i = 0; i < count && fetch(image, size, header.e_shoff + i * sizeof section,
                                            &section, sizeof section);
         i++) {
        uint64_t offset = vgpu_bytes_sum(names.sh_offset, section.sh_name);
        struct text name = {image + VGPU_MIN(offset, size), image + size};
        if (has_prefix(name, ".text") || has_prefix(name, ".nv.global") ||
            has_prefix(name, ".nv.constant"))
            bytes = vgpu_bytes_sum(bytes, section.sh_size);
    }
    return bytes;
}

static uint64_t measure_plain(const char *image, size_t size)
{
    return has_prefix((struct text){image, image + size}, ELFMAG) ? measure_elf(image, size)
                                                                  : measure_ptx(image, size);
}

struct entry {
    uint16_t kind, unknown1;
    uint32_t header_size;
    uint64_t payload_size;
    uint32_t packed_size, unknown2[5];
    uint64_t flags, unknown3, unpacked_size;
};

/* Adds to `*spent` the bytes that it had to read. */
static uint64_t measure_entry(const struct entry *entry, const char *payload, uint64_t *spent)
{
    if (!(entry->flags & (ZSTD_PACKED | LZ4_PACKED))) {
        *spent += entry->payload_size;
        return measure_plain(payload, entry->payload_size);
    }
    size_t room = entry->unpacked_size, packed = VGPU_MIN(entry->packed_size, entry->payload_size);
    char *plain = room < VGPU_IMAGE_MAX && packed < VGPU_IMAGE_MAX ? malloc(room + 1) : NULL;
    if (!plain)
        return room;
    *spent += room;
    size_t size = entry->flags & ZSTD_PACKED
                      ? ZSTD_decompress(plain, room, payload, packed)
                      : (size_t)LZ4_decompress_safe(payload, plain, (int)packed, (int)room);
    uint64_t bytes = size <= room ? measure_plain(plain, size) : room;
    free(plain);
    return bytes;
}

/* The driver loads one entry, so this is the largest. */
static uint64_t measure_fatbin(const char *image, size_t size)
{
    uint16_t header_size;
    if (!fetch(image, size, 6, &header_size, sizeof header_size))
        return size;
    uint64_t most = 0, spent = 0;
    struct entry entry;
    for (uint64_t at = header_size;
         spent < READ_BUDGET && fetch(image, size, at, &entry, sizeof entry) &&
         entry.header_size >= sizeof entry && entry.header_size <= size - at &&
         entry.payload_size <= size - at - entry.header_size;
         at += entry.header_size + entry.payload_size) {
        uint64_t bytes = measure_entry(&entry, image + at + entry.header_size, &spent);
        most = bytes > most ? bytes : most;
    }
    return most;
}

uint64_t vgpu_footprint(const char *image, size_t size)
{
    bool is_fatbin = has_prefix((struct text){image, image + size}, "\x50\xed\x55\xba");
    return vgpu_bytes_rounded(is_fatbin ? measure_fatbin(image, size) : measure_plain(image, size),
                              VGPU_CHARGE_UNIT);
}
