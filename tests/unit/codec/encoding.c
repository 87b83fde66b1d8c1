#include "codec/wire/encoding.h"

#include <criterion/criterion.h>

#include "tests/support/random.h"

static size_t put_by_bytes(uint8_t *bytes, uint64_t value)
{
    size_t size = 0;
    do {
        bytes[size++] = (uint8_t)((value & 0x7f) | (value > 0x7f ? 0x80 : 0));
        value >>= 7;
    } while (value);
    return size;
}

static void check(uint64_t value)
{
    uint8_t expected[2 * VGPU_FIELD_BYTES_MAX], found[VGPU_FIELD_BYTES_MAX - 2];
    memset(expected, 0xff, sizeof expected);
    size_t size = put_by_bytes(expected, value);
    bool is_right =
        vgpu_put_number(found, value) == found + size && memcmp(found, expected, size) == 0;
    for (size_t held = size - 1; held <= sizeof expected; held++) {
        struct vgpu_reader reader = {.at = expected, .end = expected + held};
        uint64_t number = vgpu_get_number(&reader);
        is_right &= held < size
                        ? reader.is_broken
                        : number == value && reader.at == expected + size && !reader.is_broken;
    }
    if (!is_right)
        cr_assert_fail("%#llx", (unsigned long long)value);
}

Test(encoding, numbers_of_every_length_are_protobufs)
{
    uint64_t seed = 1;
    for (unsigned bits = 0; bits < 64; bits++) {
        uint64_t top = UINT64_C(1) << bits;
        check(top - 1);
        check(top);
        check(top | (top - 1));
        for (int i = 0; i < 100; i++)
            check(top | random_below(&seed, top));
    }
}
