#include "host/daemon/tenant/holds.h"

#include <criterion/criterion.h>

static uint32_t load_of(const struct vgpu_holds *holds, int64_t now)
{
    uint32_t load[VGPU_HOST_DEVICE_MAX] = {0};
    vgpu_holds_add_load(holds, now, load);
    return load[63];
}

Test(holds, a_tenant_keeps_a_quarter_at_most_and_only_for_a_time)
{
    struct vgpu_holds holds = {0};
    const int64_t last = VGPU_HOLD_MAX + 1;
    for (int64_t id = 1; id <= last; id++)
        vgpu_holds_add(&holds, &(Vgpu__HoldRequest){.id = (uint64_t)id, .keeps_place = true},
                       UINT64_C(1) << 63, 19, id);
    cr_assert_eq(vgpu_holds_count_places(&holds, last), 4);
    cr_assert_eq(load_of(&holds, last), VGPU_HOLD_MAX);
    vgpu_holds_end(&holds, 1); /* which the last has replaced */
    vgpu_holds_end(&holds, 2);
    cr_assert_eq(vgpu_holds_count_places(&holds, last), 3);
    cr_assert_eq(load_of(&holds, last), VGPU_HOLD_MAX - 1);
    cr_assert_eq(load_of(&holds, last + VGPU_HOLD_LIFE - 1), 1);
    cr_assert_eq(load_of(&holds, last + VGPU_HOLD_LIFE), 0);
    cr_assert_eq(vgpu_holds_count_places(&holds, last + VGPU_HOLD_LIFE), 0);
}

Test(holds, a_host_gives_the_idlest_suitable_devices_unless_they_are_too_busy)
{
    Vgpu__DeviceCapacity *devices[] = {&(Vgpu__DeviceCapacity){.ordinal = 0, .sessions = 0},
                                       &(Vgpu__DeviceCapacity){.ordinal = 1, .sessions = 2},
                                       &(Vgpu__DeviceCapacity){.ordinal = 2, .sessions = 2},
                                       &(Vgpu__DeviceCapacity){.ordinal = 4, .sessions = 1}};
    Vgpu__Capacity capacity = {.devices = devices, .n_devices = 4};
    Vgpu__HoldRequest request = {
        .suitable = 0x1e, .preferred = 0x4, .count = 2, .most_sessions = 3};
    cr_assert_eq(vgpu_hold_pick(&request, &capacity), 0x14);
    request.most_sessions = 2;
    cr_assert_eq(vgpu_hold_pick(&request, &capacity), 0);
    request.most_sessions = UINT64_MAX;
    request.count = UINT32_MAX;
    cr_assert_eq(vgpu_hold_pick(&request, &capacity), 0);
    request.count = 1;
    capacity.draining = true;
    cr_assert_eq(vgpu_hold_pick(&request, &capacity), 0);
}
