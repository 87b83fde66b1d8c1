#include "host/common/room.h"

const char *vgpu_room_state_name(unsigned state)
{
    static const char *const NAMES[VGPU_ROOM_STATE_COUNT] = {
        [VGPU_ROOM_RUNNING] = "active", [VGPU_ROOM_PARKING] = "parking",
        [VGPU_ROOM_PARKED] = "parked",  [VGPU_ROOM_WAITING] = "waiting",
        [VGPU_ROOM_WAKING] = "waking",
    };
    return NAMES[state % VGPU_ROOM_STATE_COUNT];
}

const char *vgpu_obstacle_text(unsigned obstacle)
{
    static const char *const TEXTS[VGPU_OBSTACLE_COUNT] = {
        [VGPU_OBSTACLE_BUSY] = "its calls or kernels are still running",
        [VGPU_OBSTACLE_MANAGED] = "it has managed memory",
        [VGPU_OBSTACLE_SHARED] = "it has shared memory or an event with another process or API",
        [VGPU_OBSTACLE_CAPTURE] = "it has an open capture",
        [VGPU_OBSTACLE_HOSTS] = "it has copied or waited between hosts",
        [VGPU_OBSTACLE_FAULT] = "one of its kernels has faulted",
        [VGPU_OBSTACLE_DRIVER] = "the driver refused to checkpoint it",
        [VGPU_OBSTACLE_NO_SWAP] =
            "it does not fit in what is left of swap, parked_memory or the limits on RAM",
    };
    return TEXTS[obstacle % VGPU_OBSTACLE_COUNT];
}

const char *vgpu_verdict_text(unsigned verdict)
{
    static const char *const TEXTS[VGPU_VERDICT_COUNT] = {
        [VGPU_VERDICT_GRANTED] = "there is room",
        [VGPU_VERDICT_FULL] = "the device is full",
        [VGPU_VERDICT_RESERVED] = "the rest of the device is reserved for other tenants",
        [VGPU_VERDICT_NO_SWAP] = "the device is full, and the host has no RAM left for parking",
        [VGPU_VERDICT_OTHERS_FIRST] = "programs that have waited for the device come first",
    };
    return TEXTS[verdict % VGPU_VERDICT_COUNT];
}
