#include "host/daemon/tenant/holds.h"

_Static_assert(VGPU_HOST_DEVICE_MAX <= 64, "a bit for each");

static uint64_t bit_of(const Vgpu__DeviceCapacity *device)
{
    return UINT64_C(1) << device->ordinal;
}

static uint64_t cost_of(const Vgpu__DeviceCapacity *device, const Vgpu__HoldRequest *request)
{
    return UINT64_C(2) * device->sessions + !(request->preferred & bit_of(device));
}

uint64_t vgpu_hold_pick(const Vgpu__HoldRequest *request, const Vgpu__Capacity *capacity)
{
    if (capacity->full || capacity->draining)
        return 0;
    uint64_t picked = 0, sessions = 0;
    for (uint32_t count = 0; count < request->count; count++) {
        const Vgpu__DeviceCapacity *best = NULL;
        for (size_t i = 0; i < capacity->n_devices; i++) {
            const Vgpu__DeviceCapacity *device = capacity->devices[i];
            if (request->suitable & ~picked & bit_of(device) &&
                (!best || cost_of(device, request) < cost_of(best, request)))
                best = device;
        }
        if (!best)
            return 0;
        picked |= bit_of(best);
        sessions += best->sessions;
    }
    return sessions <= request->most_sessions ? picked : 0;
}

void vgpu_holds_add(struct vgpu_holds *holds, const Vgpu__HoldRequest *request, uint64_t devices,
                    unsigned max_sessions, int64_t now)
{
    struct vgpu_hold *oldest = holds->each;
    for (size_t i = 1; i < VGPU_HOLD_MAX; i++) {
        if (holds->each[i].until < oldest->until)
            oldest = &holds->each[i];
    }
    oldest->until = 0;
    bool may_keep = vgpu_holds_count_places(holds, now) < VGPU_MAX(max_sessions / 4, 1);
    *oldest = (struct vgpu_hold){request->id, devices, now + VGPU_HOLD_LIFE,
                                 request->keeps_place && may_keep};
}

void vgpu_holds_end(struct vgpu_holds *holds, uint64_t id)
{
    for (size_t i = 0; id && i < VGPU_HOLD_MAX; i++) {
        if (holds->each[i].id == id)
            holds->each[i].until = 0;
    }
}

unsigned vgpu_holds_count_places(const struct vgpu_holds *holds, int64_t now)
{
    unsigned count = 0;
    for (size_t i = 0; i < VGPU_HOLD_MAX; i++)
        count += holds->each[i].keeps_place && now < holds->each[i].until;
    return count;
}

void vgpu_holds_add_load(const struct vgpu_holds *holds, int64_t now,
                         uint32_t load[VGPU_HOST_DEVICE_MAX])
{
    for (const struct vgpu_hold *hold = holds->each; hold < holds->each + VGPU_HOLD_MAX; hold++) {
        for (uint64_t left = now < hold->until ? hold->devices : 0; left; left &= left - 1)
            load[__builtin_ctzll(left)]++;
    }
}
