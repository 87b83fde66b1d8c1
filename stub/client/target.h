/* Where in a pool a session is to be opened, and how that went. stub/placement/ fills one in, for
 * the thread that connects. */
#ifndef VGPU_STUB_CLIENT_TARGET_H
#define VGPU_STUB_CLIENT_TARGET_H

#include "codec/base/status.h"
#include "codec/wire/frame.h"
#include "proto/control.pb-c.h"

struct vgpu_target {
    const char *address; /* numeric, or unix:PATH. The settings' host is the name to check */
    char *devices[VGPU_HOST_DEVICE_MAX]; /* their UUIDs */
    size_t device_count;
    uint64_t hold;
    /* Called now and then while it is queued. VGPU_OK to stay, VGPU_CLOSED to leave for another
     * host, and VGPU_DENIED if a signal came. */
    vgpu_status (*look_around)(struct vgpu_target *target);

    /* Connecting sets these. A queued session has the reason why it waits. */
    Vgpu__Refusal__Reason reason;
    bool was_admitted, was_interrupted;
};

#endif
