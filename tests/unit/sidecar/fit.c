#include "stub/placement/fit.h"

#include <criterion/criterion.h>
#include <stdio.h>

#include "tests/support/random.h"

enum {
    MEMORY = 4
};

struct shop {
    Vgpu__Offer offer;
    Vgpu__DeviceOffer devices[VGPU_HOST_DEVICE_MAX + 1], *each[VGPU_HOST_DEVICE_MAX + 1];
    char uuids[VGPU_HOST_DEVICE_MAX + 1][24];
};

/* Idle devices, whose UUIDs are their numbers. */
static void stock(struct shop *shop, size_t count, const char *name)
{
    shop->offer = (Vgpu__Offer){.devices = shop->each, .n_devices = count};
    for (size_t i = 0; i < count; i++) {
        snprintf(shop->uuids[i], sizeof shop->uuids[i], "%zu", i);
        shop->devices[i] = (Vgpu__DeviceOffer){
            .uuid = shop->uuids[i], .name = (char *)name, .memory = MEMORY, .free_memory = MEMORY};
        shop->each[i] = &shop->devices[i];
    }
}

Test(fit, a_model_is_whole_words_of_the_name_in_any_case)
{
    static const struct {
        struct wish wish;
        vgpu_status status;
    } CASES[] = {{{.model = "a100"}, VGPU_OK},          {{.model = "A100-SXM4"}, VGPU_OK},
                 {{.model = " L4 , 80gb ,"}, VGPU_OK},  {{.model = ""}, VGPU_OK},
                 {{.model = "A10"}, VGPU_DENIED},       {{.model = "100"}, VGPU_DENIED},
                 {{.model = "80GB more"}, VGPU_DENIED}, {{.model = ", "}, VGPU_DENIED}};
    struct shop shop;
    struct fit fit;
    stock(&shop, 1, "NVIDIA A100-SXM4-80GB");
    for (size_t i = 0; i < VGPU_COUNT(CASES); i++)
        cr_assert_eq(fit_find(&shop.offer, &CASES[i].wish, 0, &fit, NULL), CASES[i].status, "%s",
                     CASES[i].wish.model);
}

static void assert_took_the_idlest(const struct shop *shop, const struct wish *wish,
                                   const struct fit *fit)
{
    bool is_taken[VGPU_HOST_DEVICE_MAX] = {0};
    for (size_t i = 0; i < fit->devices.count; i++)
        is_taken[strtoul(fit->devices.uuids[i], NULL, 10)] = true;
    for (size_t i = 0; i < shop->offer.n_devices; i++) {
        const Vgpu__DeviceOffer *taken = &shop->devices[i];
        cr_assert(!is_taken[i] || taken->free_memory >= wish->memory);
        for (size_t j = 0; is_taken[i] && j < shop->offer.n_devices; j++) {
            const Vgpu__DeviceOffer *left = &shop->devices[j];
            cr_assert(
                is_taken[j] || left->free_memory < wish->memory ||
                left->sessions > taken->sessions ||
                (left->sessions == taken->sessions && left->free_memory <= taken->free_memory));
        }
    }
}

Test(fit, no_device_that_is_left_is_idler_than_one_that_is_taken)
{
    uint64_t seed = 1;
    for (unsigned round = 0; round < 300; round++) {
        struct shop shop;
        stock(&shop, random_below(&seed, 7), "GPU");
        struct wish wish = {.gpus = (unsigned)random_below(&seed, 4),
                            .memory = random_below(&seed, MEMORY + 2)};
        size_t roomy = 0, least = wish.gpus ? wish.gpus : 1;
        for (size_t i = 0; i < shop.offer.n_devices; i++) {
            shop.devices[i].sessions = (uint32_t)random_below(&seed, 3);
            shop.devices[i].free_memory = random_below(&seed, MEMORY + 1);
            roomy += shop.devices[i].free_memory >= wish.memory;
        }
        struct fit fit;
        vgpu_status status = fit_find(&shop.offer, &wish, round, &fit, NULL);
        if (roomy < least) {
            bool is_hopeless = wish.memory > MEMORY || shop.offer.n_devices < least;
            cr_assert_eq(status, is_hopeless ? VGPU_DENIED : VGPU_NO_MEMORY);
            continue;
        }
        cr_assert_eq(status, VGPU_OK);
        cr_assert_eq(fit.devices.count, wish.gpus ? wish.gpus : roomy);
        assert_took_the_idlest(&shop, &wish, &fit);
    }
}

Test(fit, luck_can_give_any_of_equal_devices_and_an_offer_past_the_limit_is_cut)
{
    struct shop shop;
    struct fit fit;
    stock(&shop, VGPU_HOST_DEVICE_MAX + 1, "GPU");
    uint64_t seen = 0;
    for (unsigned luck = 0; luck < VGPU_HOST_DEVICE_MAX; luck++) {
        cr_assert_eq(fit_find(&shop.offer, &(struct wish){.gpus = 1}, luck, &fit, NULL), VGPU_OK);
        seen |= UINT64_C(1) << strtoul(fit.devices.uuids[0], NULL, 10);
    }
    cr_assert_eq(seen, UINT64_MAX);
    cr_assert_eq(fit_find(&shop.offer, &(struct wish){0}, 0, &fit, NULL), VGPU_OK);
    cr_assert_eq(fit.devices.count, VGPU_HOST_DEVICE_MAX);
}
