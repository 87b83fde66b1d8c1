/* What a program asks for when it opens a session, and what it can learn when it loses one. */
#ifndef VGPU_STUB_CLIENT_REQUEST_H
#define VGPU_STUB_CLIENT_REQUEST_H

#include "codec/base/window.h"
#include "proto/control.pb-c.h"
#include "stub/client/settings.h"

struct vgpu_connect_request {
    const struct vgpu_settings *settings;
    uint32_t host_index;
    const struct vgpu_window *windows; /* for the host to choose from, best first */
    size_t window_count;
    bool monitor; /* for NVML's queries, and not for CUDA */
    bool asks_last_end;
    struct vgpu_wait *wait; /* vgpu_connection_init sets it; null if it may not be queued */
    bool is_query;          /* for the driver's version, and for no session */
    const Vgpu__SessionQuery *session_query; /* with `is_query`, in place of the version */
};

enum vgpu_fate {
    VGPU_FATE_UNKNOWN,
    VGPU_FATE_ENDED, /* by the host */
    VGPU_FATE_UNREACHABLE,
};

#endif
