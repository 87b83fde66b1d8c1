#include "stub/placement/match.h"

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

static bool is_idler(const Vgpu__DeviceCapacity *device, const Vgpu__DeviceCapacity *other)
{
    if (device->sessions != other->sessions)
        return device->sessions < other->sessions;
    return device->free_memory > other->free_memory;
}

static size_t count_devices(const Vgpu__Capacity *capacity)
{
    return capacity->n_devices < VGPU_HOST_DEVICE_MAX ? capacity->n_devices : VGPU_HOST_DEVICE_MAX;
}

static uint64_t bit_of(const Vgpu__DeviceCapacity *device)
{
    return UINT64_C(1) << device->ordinal % VGPU_HOST_DEVICE_MAX;
}

static void add_device(struct device_set *devices, const Vgpu__DeviceCapacity *device)
{
    vgpu_text_clean(devices->uuids[devices->count++], VGPU_UUID_TEXT_BYTES, device->uuid);
}

/* Some device must still be taken. */
static void drop_busiest(const Vgpu__Capacity *capacity, bool *is_taken, unsigned tie_breaker)
{
    size_t count = count_devices(capacity), busiest = count;
    for (size_t step = 0; step < count; step++) {
        size_t i = (tie_breaker + step) % count;
        if (is_taken[i] &&
            (busiest == count || is_idler(capacity->devices[busiest], capacity->devices[i])))
            busiest = i;
    }
    if (busiest < count)
        is_taken[busiest] = false;
}

static void explain_mismatch(const Vgpu__Capacity *capacity,
                             const struct requirements *requirements, struct vgpu_error *error)
{
    char has[384] = "", size[VGPU_SIZE_TEXT_BYTES], free_size[VGPU_SIZE_TEXT_BYTES];
    for (size_t i = 0; i < count_devices(capacity); i++) {
        char item[128];
        vgpu_text_size(capacity->devices[i]->free_memory, free_size);
        snprintf(item, sizeof item, "%.64s with %s free", capacity->devices[i]->name, free_size);
        vgpu_text_list(has, sizeof has, item);
    }
    vgpu_text_size(requirements->memory, size);
    vgpu_explain(error,
                 "cannot give %u GPU%s%s%.64s%s%s%s; ask for less, or for another model. For this "
                 "tenant it has %zu: %s",
                 requirements->gpus ? requirements->gpus : 1, requirements->gpus > 1 ? "s" : "",
                 *requirements->model ? " of the model " : "", requirements->model,
                 requirements->memory ? " with " : "", requirements->memory ? size : "",
                 requirements->memory ? " free" : "", count_devices(capacity), has);
}

vgpu_status match_find(const Vgpu__Capacity *capacity, const struct requirements *requirements,
                       unsigned tie_breaker, struct match *match, struct vgpu_error *error)
{
    bool is_taken[VGPU_HOST_DEVICE_MAX] = {0};
    size_t suitable = 0, taken = 0, least = requirements->gpus ? requirements->gpus : 1;
    for (size_t i = 0; i < count_devices(capacity); i++) {
        const Vgpu__DeviceCapacity *device = capacity->devices[i];
        bool suits =
            device->memory >= requirements->memory && is_model(device->name, requirements->model);
        is_taken[i] = suits && device->free_memory >= requirements->memory;
        suitable += suits;
        taken += is_taken[i];
    }
    if (taken < least) {
        explain_mismatch(capacity, requirements, error);
        return suitable < least ? VGPU_DENIED : VGPU_NO_MEMORY;
    }
    *match = (struct match){0};
    for (size_t i = 0; i < count_devices(capacity); i++)
        match->suitable |= is_taken[i] ? bit_of(capacity->devices[i]) : 0;
    for (; requirements->gpus && taken > requirements->gpus; taken--)
        drop_busiest(capacity, is_taken, tie_breaker);
    for (size_t i = 0; i < count_devices(capacity); i++) {
        if (!is_taken[i])
            continue;
        add_device(&match->devices, capacity->devices[i]);
        match->taken |= bit_of(capacity->devices[i]);
        match->sessions += capacity->devices[i]->sessions;
        match->free_memory += capacity->devices[i]->free_memory;
    }
    return VGPU_OK;
}

/* Sessions count for each device, since hosts may give a program that wants all a different number.
 */
bool match_is_better(const struct match *match, const struct match *other)
{
    uint64_t load = match->sessions * other->devices.count;
    uint64_t other_load = other->sessions * match->devices.count;
    return load != other_load ? load < other_load : match->free_memory > other->free_memory;
}

void capacity_select(const Vgpu__Capacity *capacity, uint64_t wanted, struct device_set *devices)
{
    devices->count = 0;
    for (size_t i = 0; i < count_devices(capacity); i++) {
        if (wanted & bit_of(capacity->devices[i]))
            add_device(devices, capacity->devices[i]);
    }
}

bool capacity_has_all(const Vgpu__Capacity *capacity, const struct device_set *devices)
{
    for (size_t wanted = 0; wanted < devices->count; wanted++) {
        size_t i = 0;
        while (i < capacity->n_devices &&
               strcmp(capacity->devices[i]->uuid, devices->uuids[wanted]) != 0)
            i++;
        if (i == capacity->n_devices)
            return false;
    }
    return true;
}
