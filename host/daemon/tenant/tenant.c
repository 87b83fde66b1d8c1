#include "host/daemon/tenant/tenant.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/log.h"
#include "codec/base/rlimit.h"
#include "codec/base/socket.h"
#include "codec/base/text.h"
#include "host/daemon/config/device_check.h"
#include "host/daemon/config/revocations.h"
#include "host/daemon/tenant/cache_folder.h"

static void audit(enum vgpu_log_level level, const char *event, const struct vgpu_tenant *tenant,
                  const char *message)
{
    struct vgpu_log_field fields[] = {{"event", event}, {"tenant", tenant->name}, {0}};
    vgpu_log_fields(level, fields, "%s", message);
}

uint64_t vgpu_tenant_ram_limit(const struct vgpu_tenant *tenant)
{
    return vgpu_amount_of(tenant->settings.host_memory, tenant->machine->ram_size);
}

static void publish_limits(const struct vgpu_tenant *tenant)
{
    if (!tenant->account)
        return;
    for (size_t i = 0; i < VGPU_RESOURCES; i++)
        tenant->account->limits[i] = tenant->settings.limits[i];
    tenant->account->is_capped = tenant->settings.cap < 100;
    tenant->account->ram_limit = vgpu_tenant_ram_limit(tenant);
    tenant->account->upload_cache_limit = tenant->has_file ? tenant->settings.upload_cache : 0;
}

static void adopt(struct vgpu_tenant *tenant, const struct vgpu_tenant_config *settings)
{
    const struct vgpu_tenant_config *old = &tenant->settings;
    bool revokes_more = vgpu_revoked_exceeds(&settings->revoked, &old->revoked);
    if (tenant->has_settings && revokes_more)
        audit(VGPU_LOG_WARN, "revoke", tenant, "certificates were revoked");
    else if (tenant->all->has_loaded)
        audit(VGPU_LOG_INFO, "configure", tenant, "its settings were taken up");
    if (!tenant->has_settings || revokes_more || settings->upload_cache < old->upload_cache)
        tenant->all->caches_fit = false;
    bool prefork_suits =
        settings->is_enabled && !revokes_more && !settings->upload_cache == !old->upload_cache &&
        settings->device_count == old->device_count &&
        memcmp(settings->devices, old->devices, sizeof old->devices[0] * old->device_count) == 0;
    if (!prefork_suits)
        vgpu_prefork_dismiss(&tenant->prefork);
    vgpu_tenant_config_fini(&tenant->settings);
    tenant->settings = *settings;
    tenant->has_settings = true;
    tenant->device_count =
        vgpu_devices_resolve(&tenant->settings, tenant->machine->driver, tenant->devices);
    vgpu_devices_check(tenant->name, &tenant->settings, tenant->machine->driver,
                       vgpu_machine_swap(tenant->machine));
    publish_limits(tenant);
    if (tenant->all->on_update)
        tenant->all->on_update(tenant->all->argument, tenant);
}

static void forget_file(struct vgpu_tenant *tenant)
{
    if (tenant->has_file) {
        audit(VGPU_LOG_INFO, "remove", tenant, "its file is gone");
        tenant->all->caches_fit = false;
    }
    tenant->has_file = false;
    publish_limits(tenant);
    tenant->fault.text[0] = '\0';
    vgpu_prefork_dismiss(&tenant->prefork);
}

uint64_t vgpu_tenant_reserved(const struct vgpu_tenant *tenant, size_t device)
{
    uint64_t reserved = tenant->settings.reserved[device];
    return reserved && vgpu_tenant_is_enabled(tenant) &&
                   memchr(tenant->devices, (int)device, tenant->device_count)
               ? reserved
               : 0;
}

vgpu_status vgpu_tenants_check_reserved(const struct vgpu_tenants *tenants, const char *name,
                                        const struct vgpu_tenant_config *settings,
                                        struct vgpu_error *error)
{
    const Vgpu__WorkerReady *driver = tenants->machine->driver;
    uint8_t devices[VGPU_HOST_DEVICE_MAX];
    size_t count = settings->is_enabled ? vgpu_devices_resolve(settings, driver, devices) : 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t left = driver->devices[devices[i]]->memory,
                 wanted = settings->reserved[devices[i]];
        for (const struct vgpu_tenant *other = TAILQ_FIRST(&tenants->list); wanted && other;
             other = TAILQ_NEXT(other, place))
            left -= strcmp(other->name, name) == 0
                        ? 0
                        : VGPU_MIN(left, vgpu_tenant_reserved(other, devices[i]));
        if (wanted <= left)
            continue;
        char wanted_text[VGPU_SIZE_TEXT_BYTES], left_text[VGPU_SIZE_TEXT_BYTES];
        vgpu_text_size(wanted, wanted_text);
        vgpu_text_size(left, left_text);
        return vgpu_fail(error, VGPU_DENIED,
                         "the tenant %s cannot have %s reserved on device %u, where only %s is not "
                         "reserved for others; lower this or another tenant's `reserved`",
                         name, wanted_text, devices[i], left_text);
    }
    return VGPU_OK;
}

/* Needs `fini` after a failure too. */
static vgpu_status read_file(const struct vgpu_tenant *tenant, const char *path,
                             struct vgpu_tenant_config *settings, struct vgpu_error *error)
{
    const char *folder = tenant->machine->config->folder;
    VGPU_TRY(vgpu_tenant_config_read(settings, path, error));
    VGPU_TRY(vgpu_revocations_recall(settings, folder, tenant->name, error));
    vgpu_revocations_record(settings, folder, tenant->name);
    vgpu_devices_apply_sizes(settings, tenant->machine->driver);
    return vgpu_tenants_check_reserved(tenant->all, tenant->name, settings, error);
}

/* They hold even if the file that brought them has gone, or is refused. */
static void recall_revocations(struct vgpu_tenant *tenant)
{
    const char *folder = tenant->machine->config->folder;
    struct vgpu_error error;
    if (tenant->has_settings &&
        vgpu_revocations_recall(&tenant->settings, folder, tenant->name, &error) == VGPU_OK &&
        tenant->all->on_update)
        tenant->all->on_update(tenant->all->argument, tenant);
}

static void refresh(struct vgpu_tenant *tenant, bool forced)
{
    char path[PATH_MAX];
    if (vgpu_tenant_config_path(path, tenant->machine->config->folder, tenant->name, NULL) !=
        VGPU_OK)
        return;
    struct vgpu_stamp stamp = vgpu_stamp_of(path);
    if (!forced && vgpu_stamps_match(&stamp, &tenant->stamp))
        return;
    struct vgpu_tenant_config settings;
    struct vgpu_error error;
    vgpu_status status = read_file(tenant, path, &settings, &error);
    /* What the system refused, for want of descriptors say, may be readable next time. So may a
     * reservation fit then. */
    if (status != VGPU_SYSTEM && status != VGPU_DENIED && status != VGPU_NO_MEMORY)
        tenant->stamp = stamp;
    if (status == VGPU_OK) {
        tenant->has_file = true;
        tenant->fault.text[0] = '\0';
        adopt(tenant, &settings);
        return;
    }
    vgpu_tenant_config_fini(&settings);
    recall_revocations(tenant);
    if (status == VGPU_NOT_FOUND) {
        forget_file(tenant);
        return;
    }
    if (forced || strcmp(error.text, tenant->fault.text) != 0)
        vgpu_log(VGPU_LOG_ERROR, "%s; until then, %s", error.text,
                 tenant->has_settings ? "the tenant keeps its last good settings"
                                      : "the tenant is refused");
    tenant->has_file = true;
    tenant->fault = error;
}

/* The list is in order of name. The search starts at `hint`, unless that is null or too late. */
static struct vgpu_tenant *find_or_add(struct vgpu_tenants *tenants, struct vgpu_tenant *hint,
                                       const char *name)
{
    struct vgpu_tenant *next =
        hint && strcmp(hint->name, name) <= 0 ? hint : TAILQ_FIRST(&tenants->list);
    while (next && strcmp(next->name, name) < 0)
        next = TAILQ_NEXT(next, place);
    if (next && strcmp(next->name, name) == 0)
        return next;
    struct vgpu_tenant *tenant = calloc(1, sizeof *tenant);
    if (!tenant)
        return NULL;
    tenant->all = tenants;
    tenant->machine = tenants->machine;
    tenant->account_fd = -1;
    snprintf(tenant->name, sizeof tenant->name, "%s", name);
    vgpu_tenant_config_init(&tenant->settings);
    vgpu_devices_apply_sizes(&tenant->settings, tenants->machine->driver);
    vgpu_prefork_init(&tenant->prefork);
    if (next)
        TAILQ_INSERT_BEFORE(next, tenant, place);
    else
        TAILQ_INSERT_TAIL(&tenants->list, tenant, place);
    return tenant;
}

struct vgpu_tenant *vgpu_tenants_add(struct vgpu_tenants *tenants, const char *name)
{
    return find_or_add(tenants, NULL, name);
}

static void destroy(struct vgpu_tenant *tenant)
{
    TAILQ_REMOVE(&tenant->all->list, tenant, place);
    vgpu_prefork_dismiss(&tenant->prefork);
    vgpu_shm_folder_remove(&tenant->shm);
    vgpu_account_unmap(tenant->account);
    vgpu_close(&tenant->account_fd);
    vgpu_tenant_config_fini(&tenant->settings);
    free(tenant);
}

/* Names come in the list's own order, so each is found a step after the last. */
struct listing {
    struct vgpu_tenants *tenants;
    struct vgpu_tenant *last;
};

static void note_name(void *argument, const char *name)
{
    struct listing *listing = argument;
    listing->last = find_or_add(listing->tenants, listing->last, name);
}

void vgpu_tenants_refresh(struct vgpu_tenants *tenants, bool forced)
{
    struct vgpu_error error;
    struct listing listing = {.tenants = tenants};
    bool is_listed = vgpu_tenant_configs_list(tenants->machine->config->folder, note_name, &listing,
                                              &error) == VGPU_OK;
    if (!is_listed && forced)
        vgpu_log(VGPU_LOG_ERROR, "%s", error.text);
    for (struct vgpu_tenant *tenant = TAILQ_FIRST(&tenants->list), *next; tenant; tenant = next) {
        next = TAILQ_NEXT(tenant, place);
        refresh(tenant, forced);
        if (tenant->worker_count || tenant->prefork.pid)
            continue;
        vgpu_shm_folder_remove(&tenant->shm);
        if (!tenant->has_file)
            destroy(tenant);
    }
    vgpu_time_slices_step(&tenants->time_slices);
    tenants->has_loaded = true;
    if (is_listed && !tenants->caches_fit)
        tenants->caches_fit = vgpu_cache_folders_sweep(tenants);
}

struct vgpu_tenant *vgpu_tenant_find(struct vgpu_tenants *tenants, const char *name)
{
    char path[PATH_MAX];
    if (vgpu_tenant_config_path(path, tenants->machine->config->folder, name, NULL) != VGPU_OK ||
        !vgpu_stamp_of(path).inode)
        return NULL;
    struct vgpu_tenant *tenant = find_or_add(tenants, NULL, name);
    if (tenant)
        refresh(tenant, false);
    return tenant && tenant->has_file ? tenant : NULL;
}

vgpu_status vgpu_tenants_init(struct vgpu_tenants *tenants, struct vgpu_machine *machine)
{
    *tenants = (struct vgpu_tenants){.machine = machine};
    TAILQ_INIT(&tenants->list);
    return vgpu_time_slices_init(&tenants->time_slices, machine);
}

void vgpu_tenants_fini(struct vgpu_tenants *tenants)
{
    vgpu_time_slices_fini(&tenants->time_slices);
    for (struct vgpu_tenant *tenant = TAILQ_FIRST(&tenants->list), *next; tenant; tenant = next) {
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

vgpu_status vgpu_tenant_take_seat(struct vgpu_tenant *tenant, struct vgpu_seat **seat,
                                  struct vgpu_error *error)
{
    if (vgpu_tenant_open_account(tenant, error) != VGPU_OK || !tenant->account)
        return VGPU_SYSTEM;
    uint32_t number = 0;
    while (number < VGPU_SEAT_MAX && tenant->seat_is_taken[number])
        number++;
    if (number == VGPU_SEAT_MAX)
        return vgpu_fail(error, VGPU_DENIED, "a tenant can have at most %d sessions on a host",
                         VGPU_SEAT_MAX);
    tenant->seat_is_taken[number] = true;
    *seat = &tenant->account->seats[number];
    if (tenant->account->seat_count <= number)
        tenant->account->seat_count = number + 1;
    if (!tenant->seat_count)
        vgpu_time_slices_join(&tenant->all->time_slices, tenant);
    if (tenant->seat_count <= number)
        tenant->seat_count = number + 1;
    return VGPU_OK;
}

void vgpu_tenant_release_seat(struct vgpu_tenant *tenant, struct vgpu_seat *seat)
{
    struct vgpu_time_slices *slices = &tenant->all->time_slices;
    vgpu_time_slices_step(slices); /* to charge its last work */
    vgpu_seat_clear(tenant->account, seat);
    tenant->seat_is_taken[seat - tenant->account->seats] = false;
    while (tenant->seat_count && !tenant->seat_is_taken[tenant->seat_count - 1])
        tenant->seat_count--;
    if (!tenant->seat_count)
        vgpu_time_slices_leave(slices, tenant);
    vgpu_time_slices_step(slices);
}

uint64_t vgpu_tenant_held(const struct vgpu_tenant *tenant, unsigned resource)
{
    return tenant->account ? vgpu_account_held(tenant->account, resource) : 0;
}

unsigned vgpu_tenants_count_enabled(const struct vgpu_tenants *tenants)
{
    unsigned count = 0;
    const struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &tenants->list, place)
        count += vgpu_tenant_is_enabled(tenant);
    return count;
}

bool vgpu_tenant_concerns(const struct vgpu_tenant *tenant, unsigned device)
{
    return memchr(tenant->devices, (int)device, tenant->device_count) ||
           vgpu_tenant_held(tenant, device);
}
