#include "codec/cuda/diff.h"

#include <criterion/criterion.h>
#include <string.h>

#include "tests/support/random.h"

enum {
    SIZE_MAX_BYTES = 3 << 19
};

struct side {
    unsigned char *memory, *shadow;
};

static void send_diff(struct side from, struct side to, size_t size)
{
    static struct vgpu_diff diff;
    for (size_t next = 0; next < size;) {
        size_t at = vgpu_diff_find(&diff, from.memory, from.shadow, &next, size);
        if (diff.size && vgpu_diff_span(vgpu_diff_bulk(diff.size)) == diff.size)
            vgpu_diff_apply(&diff, to.memory + at, to.shadow + at);
    }
}

/* One side owns the even bytes and the other the odd ones. */
Test(diff, two_writers_never_undo_each_other)
{
    for (uint64_t round = 0; round < 40; round++) {
        uint64_t seed = round;
        size_t size = 2 + random_below(&seed, SIZE_MAX_BYTES >> round % 16);
        unsigned char *expected = calloc(1, size);
        struct side sides[2];
        for (size_t s = 0; s < 2; s++) {
            sides[s] = (struct side){calloc(1, size), vgpu_diff_snapshot(expected, size)};
        }
        for (int burst = 0; burst < 12; burst++) {
            size_t start = random_below(&seed, size), s = random_below(&seed, 2);
            size_t end = start + random_below(&seed, 1 + (100000 >> random_below(&seed, 16)));
            for (size_t at = start + (start % 2 != s); at <= end && at < size; at += 2)
                expected[at] = sides[s].memory[at] = (unsigned char)random_next(&seed);
            if (burst % 5 == 0)
                send_diff(sides[s], sides[!s], size);
        }
        send_diff(sides[0], sides[1], size);
        send_diff(sides[1], sides[0], size);
        for (size_t s = 0; s < 2; s++) {
            cr_assert_eq(memcmp(sides[s].memory, expected, size), 0, "round %d", (int)round);
            free(sides[s].memory);
            free(sides[s].shadow);
        }
        free(expected);
    }
}

Test(diff, a_length_that_no_set_has_is_refused)
{
    cr_assert_eq(vgpu_diff_span(1), 0);
    cr_assert_eq(vgpu_diff_span(10), 0);
    cr_assert_eq(vgpu_diff_span(vgpu_diff_bulk(VGPU_DIFF_SPAN_MAX + 1)), 0);
}
