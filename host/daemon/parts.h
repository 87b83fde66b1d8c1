/* All that a daemon has, for the files of this folder. */
#ifndef VGPU_DAEMON_PARTS_H
#define VGPU_DAEMON_PARTS_H

#include <signal.h>

#include "codec/base/http.h"
#include "host/daemon/admin/admin.h"
#include "host/daemon/net/listener.h"
#include "host/daemon/session/ram_guard.h"
#include "host/daemon/upgrade.h"

#define VGPU_DAEMON_SIGNALS SIGTERM, SIGINT, SIGHUP, SIGCHLD

enum vgpu_listener_role {
    VGPU_LISTENER_TCP,
    VGPU_LISTENER_UNIX,
    VGPU_LISTENER_ADMIN,
    VGPU_LISTENER_METRICS,
    VGPU_LISTENER_COUNT
};

/* Its members point to one another, so it can't be moved. */
struct vgpu_daemon {
    struct vgpu_host_config config;
    struct vgpu_machine machine;
    struct vgpu_trust trust;
    struct vgpu_tenants tenants;
    struct vgpu_recorder *recorder;
    struct vgpu_sessions sessions;
    struct vgpu_ram_guard ram_guard;
    struct vgpu_client_connections connections;
    struct vgpu_listener listeners[VGPU_LISTENER_COUNT];
    struct vgpu_subsystems subsystems;
    struct vgpu_admin admin;
    struct vgpu_http metrics;
    struct vgpu_upgrade upgrade;

    int folder_lock;
    int unused_worker, unused_ucx_plugin; /* the other release's, until a hand-over has ended */
    struct event *signals[VGPU_COUNT(((int[]){VGPU_DAEMON_SIGNALS}))];
    struct event *tick;
    int64_t next_refresh;
    int64_t stop_deadline; /* 0 until told to stop */
};

#endif
