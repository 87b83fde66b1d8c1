#include "stub/placement/match.h"

#include <criterion/criterion.h>
#include <stdio.h>

#include "tests/support/random.h"

enum {
    MEMORY = 4
};

struct shop {
    Vgpu__Capacity capacity;
    Vgpu__DeviceCapacity devices[VGPU_HOST_DEVICE_MAX + 1], *each[VGPU_HOST_DEVICE_MAX + 1];
    char uuids[VGPU_HOST_DEVICE_MAX + 1][24];
};

/* Idle devices, whose UUIDs are their numbers. */
static void stock(struct shop *shop, size_t count, const char *name)
{
    shop->capacity = (Vgpu__Capacity){.devices = shop->each, .n_devices = count};
    for (size_t i = 0; i < count; i++) {
        snprintf(shop->uuids[i], sizeof shop->uuids[i], "%zu", i);
        shop->devices[i] = (Vgpu__DeviceCapacity){
            .uuid = shop->uuids[i], .name = (char *)name, .memory = MEMORY, .free_memory = MEMORY};
        shop->each[i] = &shop->devices[i];
    }
}

Test(match, a_model_is_whole_words_of_the_name_in_any_case)
{
    static const struct {
        struct requirements requirements;
        vgpu_status status;
    } CASES[] = {{{.model = "a100"}, VGPU_OK},          {{.model = "A100-SXM4"}, VGPU_OK},
                 {{.model = " L4 , 80gb ,"}, VGPU_OK},  {{.model = ""}, VGPU_OK},
                 {{.model = "A10"}, VGPU_DENIED},       {{.model = "100"}, VGPU_DENIED},
                 {{.model = "80GB more"}, VGPU_DENIED}, {{.model = ", "}, VGPU_DENIED}};
    struct shop shop;
    struct match match;
    stock(&shop, 1, "NVIDIA A100-SXM4-80GB");
    for (size_t i = 0; i < VGPU_COUNT(CASES); i++)
        cr_assert_eq(match_find(&shop.capacity, &CASES[i].requirements, 0, &match, NULL),
                     CASES[i].status, "%s", CASES[i].requirements.model);
}

static void assert_took_the_idlest(const struct shop *shop, const struct requirements *requirements,
                                   const struct match *match)
{
    bool is_taken[VGPU_HOST_DEVICE_MAX] = {0};
    for (size_t i = 0; i < match->devices.count; i++)
        is_taken[strtoul(match->devices.uuids[i], NULL, 10)] = true;
    for (size_t i = 0; i < shop->capacity.n_devices; i++) {
        const Vgpu__DeviceCapacity *taken = &shop->devices[i];
        cr_assert(!is_taken[i] || taken->free_memory >= requirements->memory);
        for (size_t j = 0; is_taken[i] && j < shop->capacity.n_devices; j++) {
            const Vgpu__DeviceCapacity *left = &shop->devices[j];
            cr_assert(
                is_taken[j] || left->free_memory < requirements->memory ||
                left->sessions > taken->sessions ||
                (left->sessions == taken->sessions && left->free_memory <= taken->free_memory));
        }
    }
}

Test(match, no_device_that_is_left_is_idler_than_one_that_is_taken)
{
    uint64_t seed = 1;
    for (unsigned round = 0; round < 300; round++) {
        struct shop shop;
        stock(&shop, random_below(&seed, 7), "GPU");
        struct requirements requirements = {.gpus = (unsigned)random_below(&seed, 4),
                                            .memory = random_below(&seed, MEMORY + 2)};
        size_t roomy = 0, least = requirements.gpus ? requirements.gpus : 1;
        for (size_t i = 0; i < shop.capacity.n_devices; i++) {
            shop.devices[i].sessions = (uint32_t)random_below(&seed, 3);
            shop.devices[i].free_memory = random_below(&seed, MEMORY + 1);
            roomy += shop.devices[i].free_memory >= requirements.memory;
        }
        struct match match;
        vgpu_status status = match_find(&shop.capacity, &requirements, round, &match, NULL);
        if (roomy < least) {
            bool is_hopeless = requirements.memory > MEMORY || shop.capacity.n_devices < least;
            cr_assert_eq(status, is_hopeless ? VGPU_DENIED : VGPU_NO_MEMORY);
            continue;
        }
        cr_assert_eq(status, VGPU_OK);
        cr_assert_eq(match.devices.count, requirements.gpus ? requirements.gpus : roomy);
        assert_took_the_idlest(&shop, &requirements, &match);
    }
}

Test(match, luck_can_give_any_of_equal_devices_and_an_capacity_past_the_limit_is_cut)
{
    struct shop shop;
    struct match match;
    stock(&shop, VGPU_HOST_DEVICE_MAX + 1, "GPU");
    uint64_t seen = 0;
    for (unsigned luck = 0; luck < VGPU_HOST_DEVICE_MAX; luck++) {
        cr_assert_eq(
            match_find(&shop.capacity, &(struct requirements){.gpus = 1}, luck, &match, NULL),
            VGPU_OK);
        seen |= UINT64_C(1) << strtoul(match.devices.uuids[0], NULL, 10);
    }
    cr_assert_eq(seen, UINT64_MAX);
    cr_assert_eq(match_find(&shop.capacity, &(struct requirements){0}, 0, &match, NULL), VGPU_OK);
    cr_assert_eq(match.devices.count, VGPU_HOST_DEVICE_MAX);
}
