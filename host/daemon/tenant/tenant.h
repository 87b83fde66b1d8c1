/* The tenants of a running host, kept in step with their configs. A tenant is known by the
 * common name of its certificate. One whose file turns bad keeps its last good settings. */
#ifndef VGPU_DAEMON_TENANT_TENANT_H
#define VGPU_DAEMON_TENANT_TENANT_H

#include "host/daemon/config/tenant_config.h"
#include "host/daemon/daemon.h"
#include "host/daemon/tenant/prefork.h"
#include "host/daemon/tenant/shm_folder.h"

struct vgpu_host_session;

struct vgpu_tenant {
    TAILQ_ENTRY(vgpu_tenant) place;
    struct vgpu_daemon *daemon;
    char name[VGPU_SUBJECT_BYTES];

    struct vgpu_stamp stamp;
    bool is_declared;        /* it has a file */
    bool has_settings;       /* which has been good */
    struct vgpu_error fault; /* empty if it is good now */
    struct vgpu_tenant_config settings;
    uint8_t devices[VGPU_HOST_DEVICE_MAX]; /* the host's numbers, in the tenant's order */
    size_t device_count;

    struct vgpu_account *account; /* null until it has had a worker */
    int account_fd;
    bool seat_is_taken[VGPU_SEAT_MAX];
    LIST_HEAD(, vgpu_host_session) seated;
    struct vgpu_claim claims[VGPU_HOST_DEVICE_MAX];
    struct vgpu_prefork prefork;
    struct vgpu_shm_folder shm;
    uint64_t ram;         /* its sessions' together */
    uint64_t granted_ram; /* what that was when the host last had room */

    unsigned worker_count;                 /* it is not freed while it has any */
    unsigned session_count, monitor_count; /* those of them that are not ending */
    uint64_t admissions, refusals;
    time_t certificate_end; /* of the latest session's, or zero */
    int64_t next_warning;
};

/* Takes up the configs that have changed, or all of them if `forced`, and ends the sessions
 * that they revoke. */
void vgpu_tenants_refresh(struct vgpu_daemon *daemon, bool forced);

/* Looks at its file first. Null unless it has one. */
struct vgpu_tenant *vgpu_tenant_find(struct vgpu_daemon *daemon, const char *name);

/* Once no session is left. */
void vgpu_tenants_destroy(struct vgpu_daemon *daemon);

VGPU_MUST_CHECK vgpu_status vgpu_tenant_open_account(struct vgpu_tenant *tenant,
                                                     struct vgpu_error *error);

/* Gives the session a seat in that account, and takes it back once its worker is gone. */
VGPU_MUST_CHECK vgpu_status vgpu_tenant_seat(struct vgpu_host_session *session,
                                             struct vgpu_error *error);
void vgpu_tenant_unseat(struct vgpu_host_session *session);

/* What its sessions hold of a resource. */
uint64_t vgpu_tenant_held(const struct vgpu_tenant *tenant, unsigned resource);

static inline bool vgpu_tenant_is_enabled(const struct vgpu_tenant *tenant)
{
    return tenant->is_declared && tenant->has_settings && tenant->settings.is_enabled;
}

unsigned vgpu_tenants_count_enabled(const struct vgpu_daemon *daemon);

/* Whether it may use the device, or still does. */
bool vgpu_tenant_concerns(const struct vgpu_tenant *tenant, unsigned device);

#endif
