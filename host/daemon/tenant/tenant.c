#include "host/daemon/tenant/tenant.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/log.h"
#include "codec/base/rlimit.h"
#include "codec/base/socket.h"
#include "host/daemon/config/device_check.h"
#include "host/daemon/config/revocations.h"
#include "host/daemon/session/audit.h"
#include "host/daemon/session/overuse.h"
#include "host/daemon/session/session.h"
#include "host/daemon/tenant/time_slices.h"

static void publish_limits(const struct vgpu_tenant *tenant)
{
    if (!tenant->account)
        return;
    for (size_t i = 0; i < VGPU_RESOURCES; i++)
        tenant->account->limits[i] = tenant->settings.limits[i];
    tenant->account->is_capped = tenant->settings.cap < 100;
    tenant->account->ram_limit = vgpu_tenant_ram_limit(tenant);
}

static void end_revoked_sessions(struct vgpu_tenant *tenant)
{
    const struct vgpu_tenant_config *settings = &tenant->settings;
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &tenant->daemon->sessions, place) {
        if (session->tenant != tenant)
            continue;
        if (vgpu_tenant_config_revokes(settings, session->serial, session->certificate_start))
            vgpu_session_evict(session, VGPU__REFUSAL__REASON__REVOKED,
                               "its certificate was revoked");
        else if (!settings->is_enabled)
            vgpu_session_evict(session, VGPU__REFUSAL__REASON__REVOKED, "its tenant was disabled");
    }
}

static void adopt(struct vgpu_tenant *tenant, const struct vgpu_tenant_config *settings)
{
    const struct vgpu_tenant_config *old = &tenant->settings;
    bool revokes_more = settings->revoked_through > old->revoked_through ||
                        settings->revoked_serial_count > old->revoked_serial_count;
    if (tenant->has_settings && revokes_more)
        vgpu_audit_tenant(VGPU_LOG_WARN, "revoke", tenant, "certificates were revoked");
    else if (tenant->daemon->started)
        vgpu_audit_tenant(VGPU_LOG_INFO, "configure", tenant, "its settings were taken up");
    bool prefork_suits =
        settings->is_enabled && !revokes_more && settings->device_count == old->device_count &&
        memcmp(settings->devices, old->devices, sizeof old->devices[0] * old->device_count) == 0;
    if (!prefork_suits)
        vgpu_prefork_dismiss(&tenant->prefork);
    vgpu_tenant_config_fini(&tenant->settings);
    tenant->settings = *settings;
    tenant->has_settings = true;
    tenant->device_count = vgpu_devices_resolve(tenant->name, &tenant->settings,
                                                tenant->daemon->driver, tenant->devices);
    publish_limits(tenant);
    end_revoked_sessions(tenant);
}

static void forget_file(struct vgpu_tenant *tenant)
{
    if (tenant->is_declared)
        vgpu_audit_tenant(VGPU_LOG_INFO, "remove", tenant, "its file is gone");
    tenant->is_declared = false;
    tenant->fault.text[0] = '\0';
    vgpu_prefork_dismiss(&tenant->prefork);
}

/* Needs `fini` after a failure too. */
static vgpu_status read_file(const struct vgpu_tenant *tenant, const char *path,
                             struct vgpu_tenant_config *settings, struct vgpu_error *error)
{
    const char *folder = tenant->daemon->config->folder;
    VGPU_TRY(vgpu_tenant_config_read(settings, path, error));
    VGPU_TRY(vgpu_revocations_recall(settings, folder, tenant->name, error));
    vgpu_revocations_record(settings, folder, tenant->name);
    return VGPU_OK;
}

static void refresh(struct vgpu_tenant *tenant, bool forced)
{
    char path[PATH_MAX];
    if (vgpu_tenant_config_path(path, tenant->daemon->config->folder, tenant->name, NULL) !=
        VGPU_OK)
        return;
    struct vgpu_stamp stamp = vgpu_stamp_of(path);
    if (!forced && vgpu_stamps_match(&stamp, &tenant->stamp))
        return;
    struct vgpu_tenant_config settings;
    struct vgpu_error error;
    vgpu_status status = read_file(tenant, path, &settings, &error);
    /* What the system refused, for want of descriptors say, may be readable next time. */
    if (status != VGPU_SYSTEM && status != VGPU_NO_MEMORY)
        tenant->stamp = stamp;
    if (status == VGPU_OK) {
        tenant->is_declared = true;
        tenant->fault.text[0] = '\0';
        adopt(tenant, &settings);
        return;
    }
    vgpu_tenant_config_fini(&settings);
    if (status == VGPU_NOT_FOUND) {
        forget_file(tenant);
        return;
    }
    if (forced || strcmp(error.text, tenant->fault.text) != 0)
        vgpu_log(VGPU_LOG_ERROR, "%s; until then, %s", error.text,
                 tenant->has_settings ? "the tenant keeps its last good settings"
                                      : "the tenant is refused");
    tenant->is_declared = true;
    tenant->fault = error;
}

/* The list is in order of name. The search starts at `hint`, unless that is null or too late. */
static struct vgpu_tenant *find_or_add(struct vgpu_daemon *daemon, struct vgpu_tenant *hint,
                                       const char *name)
{
    struct vgpu_tenant *next =
        hint && strcmp(hint->name, name) <= 0 ? hint : TAILQ_FIRST(&daemon->tenants);
    while (next && strcmp(next->name, name) < 0)
        next = TAILQ_NEXT(next, place);
    if (next && strcmp(next->name, name) == 0)
        return next;
    struct vgpu_tenant *tenant = calloc(1, sizeof *tenant);
    if (!tenant)
        return NULL;
    tenant->daemon = daemon;
    tenant->account_fd = -1;
    snprintf(tenant->name, sizeof tenant->name, "%s", name);
    vgpu_tenant_config_init(&tenant->settings);
    vgpu_prefork_init(&tenant->prefork);
    if (next)
        TAILQ_INSERT_BEFORE(next, tenant, place);
    else
        TAILQ_INSERT_TAIL(&daemon->tenants, tenant, place);
    return tenant;
}

static void destroy(struct vgpu_tenant *tenant)
{
    TAILQ_REMOVE(&tenant->daemon->tenants, tenant, place);
    vgpu_prefork_dismiss(&tenant->prefork);
    vgpu_shm_folder_remove(&tenant->shm);
    vgpu_account_unmap(tenant->account);
    vgpu_close(&tenant->account_fd);
    vgpu_tenant_config_fini(&tenant->settings);
    free(tenant);
}

/* Names come in the list's own order, so each is found a step after the last. */
struct listing {
    struct vgpu_daemon *daemon;
    struct vgpu_tenant *last;
};

static void note_name(void *argument, const char *name)
{
    struct listing *listing = argument;
    listing->last = find_or_add(listing->daemon, listing->last, name);
}

void vgpu_tenants_refresh(struct vgpu_daemon *daemon, bool forced)
{
    struct vgpu_error error;
    struct listing listing = {.daemon = daemon};
    if (vgpu_tenant_configs_list(daemon->config->folder, note_name, &listing, &error) && forced)
        vgpu_log(VGPU_LOG_ERROR, "%s", error.text);
    for (struct vgpu_tenant *tenant = TAILQ_FIRST(&daemon->tenants), *next; tenant; tenant = next) {
        next = TAILQ_NEXT(tenant, place);
        refresh(tenant, forced);
        if (tenant->worker_count || tenant->prefork.pid)
            continue;
        vgpu_shm_folder_remove(&tenant->shm);
        if (!tenant->is_declared)
            destroy(tenant);
    }
    vgpu_time_slices_step(daemon);
}

struct vgpu_tenant *vgpu_tenant_find(struct vgpu_daemon *daemon, const char *name)
{
    char path[PATH_MAX];
    if (vgpu_tenant_config_path(path, daemon->config->folder, name, NULL) != VGPU_OK ||
        !vgpu_stamp_of(path).inode)
        return NULL;
    struct vgpu_tenant *tenant = find_or_add(daemon, NULL, name);
    if (tenant)
        refresh(tenant, false);
    return tenant && tenant->is_declared ? tenant : NULL;
}

void vgpu_tenants_destroy(struct vgpu_daemon *daemon)
{
    for (struct vgpu_tenant *tenant = TAILQ_FIRST(&daemon->tenants), *next; tenant; tenant = next) {
        next = TAILQ_NEXT(tenant, place);
        destroy(tenant);
    }
}

vgpu_status vgpu_tenant_open_account(struct vgpu_tenant *tenant, struct vgpu_error *error)
{
    if (tenant->account)
        return VGPU_OK;
    if (vgpu_account_create(&tenant->account, &tenant->account_fd) != VGPU_OK)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot open the tenant's account: %s",
                         vgpu_cause_of(errno, NULL).text);
    publish_limits(tenant);
    return VGPU_OK;
}

vgpu_status vgpu_tenant_seat(struct vgpu_host_session *session, struct vgpu_error *error)
{
    struct vgpu_tenant *tenant = session->tenant;
    if (vgpu_tenant_open_account(tenant, error) != VGPU_OK || !tenant->account)
        return VGPU_SYSTEM;
    uint32_t number = 0;
    while (number < VGPU_SEAT_MAX && tenant->seat_is_taken[number])
        number++;
    if (number == VGPU_SEAT_MAX)
        return vgpu_fail(error, VGPU_DENIED, "a tenant can have at most %d sessions on a host",
                         VGPU_SEAT_MAX);
    tenant->seat_is_taken[number] = true;
    struct vgpu_seat *seat = session->seat = &tenant->account->seats[number];
    seat->client_pid = session->client.pid;
    snprintf(seat->program, sizeof seat->program, "%s", session->client.program);
    seat->session = session->number;
    if (tenant->account->seat_count <= number)
        tenant->account->seat_count = number + 1;
    if (LIST_EMPTY(&tenant->seated))
        vgpu_time_slices_join(tenant);
    LIST_INSERT_HEAD(&tenant->seated, session, seated);
    return VGPU_OK;
}

void vgpu_tenant_unseat(struct vgpu_host_session *session)
{
    struct vgpu_tenant *tenant = session->tenant;
    if (!session->seat)
        return;
    vgpu_time_slices_step(tenant->daemon); /* to charge its last work */
    vgpu_seat_clear(tenant->account, session->seat);
    tenant->seat_is_taken[session->seat - tenant->account->seats] = false;
    tenant->account->leaving -= session->state >= VGPU_SESSION_ENDING;
    session->seat = NULL;
    LIST_REMOVE(session, seated);
    if (LIST_EMPTY(&tenant->seated))
        vgpu_time_slices_leave(tenant);
    vgpu_time_slices_step(tenant->daemon);
}

uint64_t vgpu_tenant_held(const struct vgpu_tenant *tenant, unsigned resource)
{
    return tenant->account ? vgpu_account_held(tenant->account, resource) : 0;
}

unsigned vgpu_tenants_count_enabled(const struct vgpu_daemon *daemon)
{
    unsigned count = 0;
    const struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &daemon->tenants, place)
        count += vgpu_tenant_is_enabled(tenant);
    return count;
}

bool vgpu_tenant_concerns(const struct vgpu_tenant *tenant, unsigned device)
{
    return memchr(tenant->devices, (int)device, tenant->device_count) ||
           vgpu_tenant_held(tenant, device);
}
