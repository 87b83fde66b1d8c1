#include "stub/placement/fit.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "codec/base/text.h"

/* As whole words, since an A10 is no A100. */
static bool has_words(const char *name, const char *words, size_t size)
{
    for (const char *at = name; size && *at; at++) {
        if (strncasecmp(at, words, size) == 0 && !isalnum((unsigned char)at[size]) &&
            (at == name || !isalnum((unsigned char)at[-1])))
            return true;
    }
    return false;
}

static bool is_model(const char *name, const char *models)
{
    for (const char *at = models; *(at += strspn(at, ", ")); at += strcspn(at, ",")) {
        size_t size = strcspn(at, ",");
        while (at[size - 1] == ' ')
            size--;
        if (has_words(name, at, size))
            return true;
    }
    return !*models;
}

static bool is_idler(const Vgpu__DeviceOffer *device, const Vgpu__DeviceOffer *other)
{
    if (device->sessions != other->sessions)
        return device->sessions < other->sessions;
    return device->free_memory > other->free_memory;
}

static size_t count_offered(const Vgpu__Offer *offer)
{
    return offer->n_devices < VGPU_HOST_DEVICE_MAX ? offer->n_devices : VGPU_HOST_DEVICE_MAX;
}

/* Some device must still be taken. */
static void drop_busiest(const Vgpu__Offer *offer, bool *is_taken, unsigned luck)
{
    size_t count = count_offered(offer), busiest = count;
    for (size_t step = 0; step < count; step++) {
        size_t i = (luck + step) % count;
        if (is_taken[i] &&
            (busiest == count || is_idler(offer->devices[busiest], offer->devices[i])))
            busiest = i;
    }
    if (busiest < count)
        is_taken[busiest] = false;
}

static void explain_misfit(const Vgpu__Offer *offer, const struct wish *wish,
                           struct vgpu_error *error)
{
    char has[384] = "", size[VGPU_SIZE_TEXT_BYTES], free_size[VGPU_SIZE_TEXT_BYTES];
    for (size_t i = 0; i < count_offered(offer); i++) {
        char item[128];
        vgpu_text_size(offer->devices[i]->free_memory, free_size);
        snprintf(item, sizeof item, "%.64s with %s free", offer->devices[i]->name, free_size);
        vgpu_text_list(has, sizeof has, item);
    }
    vgpu_text_size(wish->memory, size);
    vgpu_explain(error,
                 "cannot give %u GPU%s%s%.64s%s%s%s; ask for less, or for another model. For this "
                 "tenant it has %zu: %s",
                 wish->gpus ? wish->gpus : 1, wish->gpus > 1 ? "s" : "",
                 *wish->model ? " of the model " : "", wish->model, wish->memory ? " with " : "",
                 wish->memory ? size : "", wish->memory ? " free" : "", count_offered(offer), has);
}

vgpu_status fit_find(const Vgpu__Offer *offer, const struct wish *wish, unsigned luck,
                     struct fit *fit, struct vgpu_error *error)
{
    bool is_taken[VGPU_HOST_DEVICE_MAX] = {0};
    size_t suitable = 0, taken = 0, least = wish->gpus ? wish->gpus : 1;
    for (size_t i = 0; i < count_offered(offer); i++) {
        const Vgpu__DeviceOffer *device = offer->devices[i];
        bool suits = device->memory >= wish->memory && is_model(device->name, wish->model);
        is_taken[i] = suits && device->free_memory >= wish->memory;
        suitable += suits;
        taken += is_taken[i];
    }
    if (taken < least) {
        explain_misfit(offer, wish, error);
        return suitable < least ? VGPU_DENIED : VGPU_NO_MEMORY;
    }
    for (; wish->gpus && taken > wish->gpus; taken--)
        drop_busiest(offer, is_taken, luck);
    *fit = (struct fit){0};
    for (size_t i = 0; i < count_offered(offer); i++) {
        if (!is_taken[i])
            continue;
        vgpu_text_clean(fit->devices.uuids[fit->devices.count++], VGPU_UUID_TEXT_BYTES,
                        offer->devices[i]->uuid);
        fit->sessions += offer->devices[i]->sessions;
        fit->free_memory += offer->devices[i]->free_memory;
    }
    return VGPU_OK;
}

/* Sessions count for each device, since hosts may give a pod that wants all a different number. */
bool fit_is_better(const struct fit *fit, const struct fit *other)
{
    uint64_t load = fit->sessions * other->devices.count;
    uint64_t other_load = other->sessions * fit->devices.count;
    return load != other_load ? load < other_load : fit->free_memory > other->free_memory;
}

bool offer_has_all(const Vgpu__Offer *offer, const struct device_set *devices)
{
    for (size_t wanted = 0; wanted < devices->count; wanted++) {
        size_t i = 0;
        while (i < offer->n_devices && strcmp(offer->devices[i]->uuid, devices->uuids[wanted]) != 0)
            i++;
        if (i == offer->n_devices)
            return false;
    }
    return true;
}
