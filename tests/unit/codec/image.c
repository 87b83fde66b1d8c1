#include "codec/cuda/image.h"

#include <criterion/criterion.h>
#include <elf.h>
#include <string.h>

/* Measures a copy that ends exactly at `limit`, so that a sanitizer sees any read beyond it. */
static size_t measure(const void *image, size_t limit)
{
    void *copy = memcpy(malloc(limit), image, limit);
    size_t size;
    vgpu_status status = vgpu_image_size(copy, limit, &size);
    free(copy);
    return status == VGPU_OK ? size : 0;
}

static void assert_size(const void *image, size_t size)
{
    cr_assert_eq(measure(image, size), size);
    for (size_t limit = 4; limit < size; limit++)
        cr_assert_eq(measure(image, limit), 0, "%zu bytes pass for %zu", limit, size);
}

Test(image, text_ends_with_its_terminator)
{
    assert_size("", 1);
    assert_size("// .version", 12);
}

Test(image, a_fatbin_states_its_size)
{
    uint64_t fatbin[8] = {UINT64_C(0x00100001ba55ed50), 40};
    assert_size(fatbin, 56);
    const void *wrapper[3] = {(void *)UINT64_C(0x1466243b1), fatbin};
    cr_assert_eq(vgpu_image_unwrap(wrapper), fatbin);
    cr_assert_eq(vgpu_image_unwrap(fatbin), fatbin);
    cr_assert_eq(measure(wrapper, sizeof wrapper), 0);
    cr_assert_null(vgpu_image_unlinked(wrapper));
    const void *parts[] = {fatbin, NULL};
    struct vgpu_image_wrapper linked = vgpu_image_wrap(fatbin, parts);
    cr_assert(vgpu_image_unwrap(&linked) == fatbin && vgpu_image_unlinked(&linked) == parts);
    fatbin[1] = UINT64_MAX - 8;
    cr_assert_eq(measure(fatbin, sizeof fatbin), 0);
}

Test(image, an_elf_file_ends_with_its_furthest_part)
{
    struct {
        Elf64_Ehdr header;
        Elf64_Shdr sections[3];
        Elf64_Phdr segment;
        char rest[200];
    } elf = {.header = {.e_ident = ELFMAG "\2",
                        .e_shoff = 64,
                        .e_shentsize = 64,
                        .e_shnum = 3,
                        .e_phoff = 256,
                        .e_phentsize = 56,
                        .e_phnum = 1},
             .sections[2] = {.sh_type = SHT_NOBITS, .sh_offset = 300, .sh_size = 1 << 30}};
    assert_size(&elf, 312);
    elf.sections[1] = (Elf64_Shdr){.sh_type = SHT_PROGBITS, .sh_offset = 320, .sh_size = 30};
    assert_size(&elf, 350);
    elf.segment = (Elf64_Phdr){.p_offset = 320, .p_filesz = 80};
    assert_size(&elf, 400);
    elf.header.e_shnum = 0;
    elf.sections[0].sh_size = UINT64_MAX;
    cr_assert_eq(measure(&elf, sizeof elf), 0);
}

Test(image, sections_come_with_their_names)
{
    struct {
        Elf64_Ehdr header;
        Elf64_Shdr sections[3];
        char names[8];
    } elf = {.header = {.e_ident = ELFMAG "\2",
                        .e_shoff = 64,
                        .e_shentsize = 64,
                        .e_shnum = 3,
                        .e_shstrndx = 1},
             .sections = {[1] = {.sh_offset = 256}, [2] = {.sh_name = 1, .sh_size = 1 << 30}},
             .names = "\0.text"};
    struct vgpu_elf_section section;
    cr_assert_eq(vgpu_image_format(&elf, sizeof elf), VGPU_IMAGE_ELF);
    cr_assert(vgpu_elf_section(&elf, sizeof elf, 2, &section));
    cr_assert_str_eq(section.name, ".text");
    cr_assert(section.name_room == 7 && section.size == 1 << 30);
    cr_assert_not(vgpu_elf_section(&elf, sizeof elf, 3, &section));
    cr_assert_not(vgpu_elf_section(&elf, 255, 2, &section));

    elf.header.e_shnum = 0;
    elf.header.e_shstrndx = SHN_XINDEX;
    elf.sections[0] = (Elf64_Shdr){.sh_size = 3, .sh_link = 1};
    cr_assert(vgpu_elf_section(&elf, sizeof elf, 2, &section));
    cr_assert_str_eq(section.name, ".text");

    elf.sections[1].sh_offset = UINT64_MAX;
    cr_assert(vgpu_elf_section(&elf, sizeof elf, 2, &section) && !section.name_room);
}

Test(image, a_fatbin_lists_the_entries_that_lie_in_it)
{
    const uint64_t header_of_64_bytes = UINT64_C(64) << 32;
    uint64_t fatbin[21] = {UINT64_C(0x00100001ba55ed50),
                           152,
                           [2] = header_of_64_bytes,
                           [3] = 8,
                           [11] = header_of_64_bytes,
                           [12] = 16,
                           [13] = 11,
                           [16] = 0x8000,
                           [18] = 500};
    struct vgpu_fatbin_entry entry;
    size_t offset = 0;
    cr_assert_eq(vgpu_image_format(fatbin, sizeof fatbin), VGPU_IMAGE_FATBIN);
    cr_assert(vgpu_fatbin_next(fatbin, sizeof fatbin, &offset, &entry));
    cr_assert(entry.bytes == (char *)&fatbin[10] && entry.size == 8 && entry.plain_size == 8);
    cr_assert_eq(entry.compression, VGPU_NOT_COMPRESSED);
    cr_assert_not(vgpu_fatbin_next(fatbin, sizeof fatbin - 1, &offset, &entry));
    cr_assert(vgpu_fatbin_next(fatbin, sizeof fatbin, &offset, &entry));
    cr_assert(entry.bytes == (char *)&fatbin[19] && entry.size == 11 && entry.plain_size == 500);
    cr_assert_eq(entry.compression, VGPU_ZSTD);
    cr_assert_not(vgpu_fatbin_next(fatbin, sizeof fatbin, &offset, &entry));
}

Test(image, tile_ir_ends_with_its_last_section)
{
    /* A header, a section of 130 bytes aligned to 8, a plain one of 2, and the end. */
    unsigned char bytes[12 + 4 + 130 + 4 + 1] = "\x7fTileIR\0\x0d\x03\0\0\x82\x82\x01\x08";
    memcpy(&bytes[146], "\x06\x02\0\0", 5);
    cr_assert_eq(vgpu_image_format(bytes, sizeof bytes), VGPU_IMAGE_TILE_IR);
    cr_assert_eq(measure(bytes, sizeof bytes), sizeof bytes);
    for (size_t limit = 8; limit < sizeof bytes; limit++)
        cr_assert_eq(measure(bytes, limit), 0, "%zu bytes pass", limit);

    static const char PADDED[] = "\x7fTileIR\0\x0d\x03\0\0\x81\x01\x04\xcb\x07";
    cr_assert_eq(measure(PADDED, sizeof PADDED), sizeof PADDED);
    static const char UNALIGNABLE[] = "\x7fTileIR\0\x0d\x03\0\0\x81\x01\0\x07";
    cr_assert_eq(measure(UNALIGNABLE, sizeof UNALIGNABLE), 0);
    static const char ENDLESS[] =
        "\x7fTileIR\0\x0d\x03\0\0\x01\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\0";
    cr_assert_eq(measure(ENDLESS, sizeof ENDLESS), 0);
}
