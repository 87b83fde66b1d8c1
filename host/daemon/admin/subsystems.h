/* The daemon's subsystems, which the operator's commands and the metrics read. All are borrowed. */
#ifndef VGPU_DAEMON_ADMIN_SUBSYSTEMS_H
#define VGPU_DAEMON_ADMIN_SUBSYSTEMS_H

#include "host/daemon/net/connection.h"

struct vgpu_upgrade_record {
    uint64_t attempts, successes; /* of those that have ended */
    struct vgpu_error error;      /* empty if the last went well */
};

struct vgpu_subsystems {
    const struct vgpu_machine *machine;
    const struct vgpu_trust *trust;
    struct vgpu_tenants *tenants;
    struct vgpu_sessions *sessions;
    const struct vgpu_client_connections *connections;
    const struct vgpu_upgrade_record *upgrades;
    const char *address, *metrics_address; /* the second is empty if there are no metrics */
    int64_t started;
};

#endif
