/* The tenants of a running host, kept in step with their config files. A tenant is known by the
 * common name of its certificate. If its file turns bad, it keeps its last good settings. */
#ifndef VGPU_DAEMON_TENANT_TENANT_H
#define VGPU_DAEMON_TENANT_TENANT_H

#include "host/daemon/config/stamp.h"
#include "host/daemon/config/tenant_config.h"
#include "host/daemon/room/ledger.h"
#include "host/daemon/tenant/expiry.h"
#include "host/daemon/tenant/holds.h"
#include "host/daemon/tenant/machine.h"
#include "host/daemon/tenant/prefork.h"
#include "host/daemon/tenant/shm_folder.h"
#include "host/daemon/tenant/time_slices.h"

struct vgpu_tenants {
    struct vgpu_machine *machine;
    TAILQ_HEAD(, vgpu_tenant) list; /* in order of name */
    struct vgpu_time_slices time_slices;
    bool has_loaded; /* the files have been read once, so later changes are logged */
    bool has_warned_of_cache;
    bool caches_fit; /* no upload cache can be over its limit */
    /* If not null, it is called each time a tenant's settings have been read. */
    void (*on_update)(void *argument, struct vgpu_tenant *tenant);
    void *argument;
};

struct vgpu_tenant {
    TAILQ_ENTRY(vgpu_tenant) place;
    struct vgpu_tenants *all;
    const struct vgpu_machine *machine;
    char name[VGPU_SUBJECT_BYTES];

    struct vgpu_stamp stamp;
    bool has_file;
    bool has_settings;       /* its file has been good at some time */
    struct vgpu_error fault; /* empty if it is good now */
    struct vgpu_tenant_config settings;
    uint8_t devices[VGPU_HOST_DEVICE_MAX]; /* the host's numbers, in the tenant's order */
    size_t device_count;

    struct vgpu_account *account; /* null until it has had a worker */
    int account_fd;
    bool seat_is_taken[VGPU_SEAT_MAX];
    uint32_t seat_count; /* one past the last seat that is taken */
    struct vgpu_gang gang;
    struct vgpu_holds holds;
    struct vgpu_share share;
    struct vgpu_prefork prefork;
    struct vgpu_shm_folder shm;
    uint64_t ram;         /* its sessions' together */
    uint64_t granted_ram; /* what that was when the host last had room */

    unsigned worker_count;                              /* it is not freed while it has any */
    unsigned session_count, monitor_count;              /* those of them that are not ending */
    uint64_t sampled_nanoseconds[VGPU_HOST_DEVICE_MAX]; /* its device time outside time slices */
    uint64_t admissions, refusals;
    struct vgpu_expiry expiry;
    int64_t next_warning;
};

/* Reads no file yet. `fini` may follow a failure or be given zeros, once no session is left. */
VGPU_MUST_CHECK vgpu_status vgpu_tenants_init(struct vgpu_tenants *tenants,
                                              struct vgpu_machine *machine);
void vgpu_tenants_fini(struct vgpu_tenants *tenants);

/* Reads the config files that have changed, or all of them if `forced`. */
void vgpu_tenants_refresh(struct vgpu_tenants *tenants, bool forced);

/* Gives the one of that name if there is one, and reads no file. Null for want of memory. */
struct vgpu_tenant *vgpu_tenants_add(struct vgpu_tenants *tenants, const char *name);

/* Reads the tenant's file first, if that has changed. Null unless it has one. */
struct vgpu_tenant *vgpu_tenant_find(struct vgpu_tenants *tenants, const char *name);

/* Makes its account, unless it has one. */
VGPU_MUST_CHECK vgpu_status vgpu_tenant_open_account(struct vgpu_tenant *tenant,
                                                     struct vgpu_error *error);

/* Takes a seat in that account for a session. Release it once the session's worker has exited. */
VGPU_MUST_CHECK vgpu_status vgpu_tenant_take_seat(struct vgpu_tenant *tenant,
                                                  struct vgpu_seat **seat,
                                                  struct vgpu_error *error);
void vgpu_tenant_release_seat(struct vgpu_tenant *tenant, struct vgpu_seat *seat);

/* Its host_memory, in bytes. */
uint64_t vgpu_tenant_ram_limit(const struct vgpu_tenant *tenant);

/* Nothing, unless it is enabled and may use the device. */
uint64_t vgpu_tenant_reserved(const struct vgpu_tenant *tenant, size_t device);

/* Fails if those settings, in place of the named tenant's, would reserve more than a device has. */
VGPU_MUST_CHECK vgpu_status vgpu_tenants_check_reserved(const struct vgpu_tenants *tenants,
                                                        const char *name,
                                                        const struct vgpu_tenant_config *settings,
                                                        struct vgpu_error *error);

/* What its sessions hold of a resource, parked or not. */
uint64_t vgpu_tenant_held(const struct vgpu_tenant *tenant, unsigned resource);

static inline double vgpu_tenant_device_seconds(const struct vgpu_tenant *tenant, size_t device)
{
    return (double)(tenant->gang.claims[device].charged_nanoseconds +
                    tenant->sampled_nanoseconds[device]) /
           VGPU_SECOND;
}

static inline bool vgpu_tenant_is_enabled(const struct vgpu_tenant *tenant)
{
    return tenant->has_file && tenant->has_settings && tenant->settings.is_enabled;
}

unsigned vgpu_tenants_count_enabled(const struct vgpu_tenants *tenants);

/* Whether it may use the device, or still does. */
bool vgpu_tenant_concerns(const struct vgpu_tenant *tenant, unsigned device);

#endif
