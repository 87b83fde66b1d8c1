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
        size_t at = vgpu_diff_find(&diff, from.memory, from.shadow, &next, size, NULL);
        if (diff.size && vgpu_diff_span(vgpu_diff_bulk(diff.size)) == diff.size)
            cr_assert(vgpu_diff_apply(&diff, to.memory + at, to.shadow + at));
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

static struct vgpu_diff found;
static struct vgpu_lone_changes lone;
static _Alignas(8) unsigned char memory[2][4096], shadow[2][4096];

/* From side 0. Returns the offset of the last diff, and counts them. */
static size_t search(size_t *count)
{
    size_t offset = 0;
    *count = 0;
    for (size_t next = 0; next < sizeof memory[0];) {
        size_t at = vgpu_diff_find(&found, memory[0], shadow[0], &next, sizeof memory[0], &lone);
        if (!found.size)
            continue;
        cr_assert(vgpu_diff_apply(&found, memory[1] + at, shadow[1] + at));
        offset = at;
        ++*count;
    }
    return offset;
}

static void send_lone(void)
{
    const struct vgpu_lone_change *change = vgpu_lone_changes_pop(&lone);
    size_t at = change->address;
    vgpu_diff_take_lone(&found, change, memory[0] + at, shadow[0] + at);
    cr_assert(vgpu_diff_apply(&found, memory[1] + at, shadow[1] + at));
}

Test(diff, a_lone_word_is_sent_last_and_as_it_was_seen)
{
    size_t count;
    memory[0][8] = 1;
    memset(memory[0] + 1024, 7, 600);
    cr_assert(search(&count) == 1024 && count == 1 && lone.count == 1 && !memory[1][8]);
    lone.is_closed = true;
    memory[0][8] = 2; /* its data has not been looked for */
    search(&count);
    cr_assert(count == 0 && lone.count == 1);
    send_lone();
    cr_assert_eq(memory[1][8], 1);
    lone.is_closed = false;
    search(&count);
    send_lone();
    cr_assert_arr_eq(memory[0], memory[1], sizeof memory[0]);
}

/* The first block stands for a large twin, and the last for a small one. */
Test(diff, the_last_word_of_some_data_precedes_a_flag_in_a_smaller_twin)
{
    size_t count;
    memory[0][0] = 1;
    lone.twin_size = 4096;
    search(&count);
    shadow[0][0] = memory[1][0] = shadow[1][0] = 1; /* so that it is not found again */
    memory[0][4000] = 1;
    lone.twin_size = 4;
    search(&count);
    cr_assert_eq(lone.count, 2);
    lone.is_closed = true;
    shadow[0][4000] = 1;
    memory[0][16] = 1;
    lone.twin_size = 4096;
    cr_assert(search(&count) == 0 && count == 1 && memory[1][16] == 1);
    cr_assert_eq(vgpu_lone_changes_pop(&lone)->rank, 4096);
    cr_assert_eq(vgpu_lone_changes_pop(&lone)->rank, 4);
}

Test(diff, a_small_twins_mailbox_follows_its_data_and_precedes_a_flag)
{
    size_t count;
    lone.twin_size = sizeof memory[0];
    memory[0][0] = 1;
    memset(memory[0] + 1024, 5, 64);
    memset(memory[0] + 2048, 7, 600);
    cr_assert(search(&count) == 2048 && count == 1 && lone.count == 2);
    send_lone();
    cr_assert(memory[1][1024 + 63] == 5 && !memory[1][0]);
    send_lone();
    cr_assert_arr_eq(memory[0], memory[1], sizeof memory[0]);
}

Test(diff, a_flag_takes_the_place_of_one_of_many_scattered_words)
{
    size_t count;
    lone.twin_size = 1 << 20;
    memory[0][0] = 1;
    for (size_t i = 0; i < VGPU_LONE_CHANGE_MAX; i++)
        search(&count);
    lone.twin_size = 4;
    search(&count);
    cr_assert(!count && lone.count == VGPU_LONE_CHANGE_MAX && lone.is_in_large);
    lone.is_closed = true;
    search(&count);
    cr_assert_eq(count, 0);
    while (lone.count > 1)
        cr_assert_eq(vgpu_lone_changes_pop(&lone)->rank, 1 << 20);
    cr_assert_eq(vgpu_lone_changes_pop(&lone)->rank, 4);
}

Test(diff, a_lone_word_never_undoes_a_later_change)
{
    size_t count;
    memory[0][8] = memory[0][2048] = 1;
    search(&count);
    cr_assert_eq(lone.count, 2);
    memset(memory[0], 9, 100);
    memory[0][2048] = 0;
    lone.is_closed = true;
    search(&count);
    send_lone();
    send_lone();
    cr_assert_arr_eq(memory[0], memory[1], sizeof memory[0]);
}

/* At every alignment, and whether the receiver has yet to send its own change or has just done so.
 */
Test(diff, a_byte_that_both_sides_changed_is_a_conflict)
{
    for (size_t round = 0; round < 800; round++) {
        uint64_t seed = round;
        size_t skew = round % 8, size = 1 + random_below(&seed, round % 3 ? 20 : 250), next = 0;
        size_t mine = random_below(&seed, size),
               theirs = round % 2 ? mine : random_below(&seed, size);
        memset(memory, 3, sizeof memory);
        memset(shadow, 3, sizeof shadow);
        memory[0][skew + mine] = memory[1][skew + theirs] = 4;
        shadow[1][skew + theirs] += random_below(&seed, 2);
        vgpu_diff_find(&found, memory[0] + skew, shadow[0] + skew, &next, size, NULL);
        cr_assert_eq(vgpu_diff_apply(&found, memory[1] + skew, shadow[1] + skew), mine != theirs);
        cr_assert(memory[1][skew + mine] == 4 && memory[1][skew + theirs] == 4);
    }
}

Test(diff, a_length_that_no_set_has_is_refused)
{
    cr_assert_eq(vgpu_diff_span(1), 0);
    cr_assert_eq(vgpu_diff_span(10), 0);
    cr_assert_eq(vgpu_diff_span(vgpu_diff_bulk(VGPU_DIFF_SPAN_MAX + 1)), 0);
}

Test(diff, a_digest_shows_a_changed_bit_and_two_words_exchanged)
{
    for (uint64_t round = 0; round < 500; round++) {
        uint64_t seed = round, words[40] = {0};
        unsigned char *bytes = (unsigned char *)words;
        size_t size = 17 + random_below(&seed, sizeof words - 16);
        words[0] = 1 + random_below(&seed, 3);
        uint64_t before = vgpu_diff_digest(bytes, size);
        words[1] = words[0];
        words[0] = 0;
        uint64_t exchanged = vgpu_diff_digest(bytes, size);
        bytes[round % 2 ? size - 1 : random_below(&seed, size)] ^= 1 << random_below(&seed, 8);
        cr_assert(before != exchanged && exchanged != vgpu_diff_digest(bytes, size));
    }
}
