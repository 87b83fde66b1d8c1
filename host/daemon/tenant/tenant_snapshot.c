#include "host/daemon/tenant/tenant_snapshot.h"

#include <stdlib.h>
#include <string.h>

#include "host/daemon/config/device_check.h"

#define FIELD(kind, member) VGPU_FIELD(kind, struct vgpu_tenant, member)
static const struct vgpu_field TENANT[] = {
    FIELD(BYTES, has_file),
    FIELD(BYTES, has_settings),
    FIELD(DESCRIPTOR, account_fd),
    FIELD(BYTES, seat_is_taken),
    FIELD(BYTES, seat_count),
    FIELD(BYTES, gang.cue),
    FIELD(BYTES, gang.devices),
    FIELD(BYTES, gang.member_until),
    FIELD(TEXT, shm.path),
    FIELD(DESCRIPTOR, shm.lock),
    FIELD(BYTES, ram),
    FIELD(BYTES, granted_ram),
    FIELD(BYTES, sampled_nanoseconds),
    FIELD(BYTES, admissions),
    FIELD(BYTES, refusals),
    FIELD(BYTES, expiry.period),
    FIELD(BYTES, expiry.first),
    FIELD(BYTES, expiry.before),
    FIELD(BYTES, next_warning),
    {0},
};

#undef FIELD
#define FIELD(member) VGPU_FIELD(BYTES, struct vgpu_claim, member)
static const struct vgpu_field CLAIM[] = {
    FIELD(gate),
    FIELD(charged_nanoseconds),
    FIELD(seen_nanoseconds),
    FIELD(seen_at),
    FIELD(rival_until),
    FIELD(active_at),
    FIELD(chargeable),
    FIELD(credit),
    FIELD(progress),
    {0},
};

static const struct vgpu_field SCHEDULE[] = {
    VGPU_FIELD(BYTES, struct vgpu_schedule, since),
    VGPU_FIELD(BYTES, struct vgpu_schedule, holder_was_busy),
    VGPU_FIELD(BYTES, struct vgpu_schedule, progress),
    {0},
};

static json_t *save_text(const char *text)
{
    return vgpu_snapshot_bytes(text, text ? strlen(text) : 0);
}

static void write_line(void *out, const char *key, const char *value)
{
    fprintf(out, "%s = %s\n", key, value);
}

static json_t *save_revoked(const struct vgpu_revoked *revoked)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return NULL;
    fputs("[tenant]\n", out);
    vgpu_revoked_list(revoked, write_line, out);
    json_t *saved = fclose(out) == 0 ? save_text(text) : NULL;
    free(text);
    return saved;
}

static json_t *save_tenant(const struct vgpu_tenant *tenant)
{
    const struct vgpu_gangs *gangs = &tenant->all->time_slices.gangs;
    json_t *claims = json_array();
    for (size_t i = 0; i < gangs->device_count; i++) {
        const struct vgpu_claim *claim = &tenant->gang.claims[i];
        claims = vgpu_snapshot_append(
            claims, vgpu_snapshot_set(vgpu_fields_save(claim, CLAIM), "is_holder",
                                      json_boolean(gangs->schedules[i].holder == claim)));
    }
    json_t *saved = vgpu_snapshot_set(vgpu_fields_save(tenant, TENANT), "claims", claims);
    saved = vgpu_snapshot_set(saved, "name", save_text(tenant->name));
    saved = vgpu_snapshot_set(saved, "revoked", save_revoked(&tenant->settings.revoked));
    return vgpu_snapshot_set(saved, "settings", save_text(tenant->settings.text));
}

json_t *vgpu_tenants_save(const struct vgpu_tenants *tenants)
{
    const struct vgpu_gangs *gangs = &tenants->time_slices.gangs;
    json_t *list = json_array(), *schedules = json_array();
    const struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &tenants->list, place)
        list = vgpu_snapshot_append(list, save_tenant(tenant));
    for (size_t i = 0; i < gangs->device_count; i++)
        schedules =
            vgpu_snapshot_append(schedules, vgpu_fields_save(&gangs->schedules[i], SCHEDULE));
    return vgpu_snapshot_set(vgpu_snapshot_set(json_object(), "list", list), "schedules",
                             schedules);
}

static vgpu_status parse(struct vgpu_tenant_config *settings, const char *path, const json_t *saved,
                         struct vgpu_error *error)
{
    settings->text = vgpu_snapshot_read_bytes(saved, &(size_t){0});
    return settings->text ? vgpu_tenant_config_parse(settings, path, settings->text, error)
                          : VGPU_INVALID;
}

/* From the text that they came from, since the files may have turned bad or gone. */
static vgpu_status load_settings(struct vgpu_tenant *tenant, const json_t *saved,
                                 struct vgpu_error *error)
{
    const struct vgpu_machine *machine = tenant->machine;
    struct vgpu_tenant_config *settings = &tenant->settings;
    char path[PATH_MAX];
    VGPU_TRY(vgpu_tenant_config_path(path, machine->config->folder, tenant->name, error));
    VGPU_TRY(parse(settings, path, json_object_get(saved, "settings"), error));
    struct vgpu_tenant_config record;
    vgpu_tenant_config_init(&record);
    bool is_whole = parse(&record, path, json_object_get(saved, "revoked"), error) == VGPU_OK &&
                    vgpu_revoked_merge(&settings->revoked, &record.revoked);
    vgpu_tenant_config_fini(&record);
    if (!is_whole)
        return VGPU_INVALID;
    vgpu_devices_apply_sizes(settings, machine->driver);
    tenant->device_count = vgpu_devices_resolve(settings, machine->driver, tenant->devices);
    return VGPU_OK;
}

static bool load_claims(struct vgpu_tenant *tenant, const json_t *claims)
{
    struct vgpu_time_slices *slices = &tenant->all->time_slices;
    for (size_t i = 0; i < slices->gangs.device_count; i++) {
        const json_t *saved = json_array_get(claims, i);
        if (!vgpu_fields_load(&tenant->gang.claims[i], CLAIM, saved))
            return false;
        if (json_is_true(json_object_get(saved, "is_holder")))
            slices->gangs.schedules[i].holder = &tenant->gang.claims[i];
    }
    if (tenant->seat_count)
        vgpu_time_slices_join(slices, tenant);
    return true;
}

static vgpu_status load_tenant(struct vgpu_tenants *tenants, const json_t *saved,
                               struct vgpu_error *error)
{
    char *name = vgpu_snapshot_read_bytes(json_object_get(saved, "name"), &(size_t){0});
    struct vgpu_tenant *tenant = name ? vgpu_tenants_add(tenants, name) : NULL;
    free(name);
    if (!tenant || !vgpu_fields_load(tenant, TENANT, saved) ||
        (tenant->account_fd >= 0 && !(tenant->account = vgpu_account_map(tenant->account_fd))) ||
        !load_claims(tenant, json_object_get(saved, "claims")))
        return VGPU_INVALID;
    return tenant->has_settings ? load_settings(tenant, saved, error) : VGPU_OK;
}

vgpu_status vgpu_tenants_load(struct vgpu_tenants *tenants, const json_t *saved,
                              struct vgpu_error *error)
{
    struct vgpu_gangs *gangs = &tenants->time_slices.gangs;
    const json_t *list = json_object_get(saved, "list");
    vgpu_explain(error, "it cannot read the running host's tenants");
    for (size_t i = 0; i < gangs->device_count; i++) {
        if (!vgpu_fields_load(&gangs->schedules[i], SCHEDULE,
                              json_array_get(json_object_get(saved, "schedules"), i)))
            return VGPU_INVALID;
    }
    for (size_t i = 0; i < json_array_size(list); i++)
        VGPU_TRY(load_tenant(tenants, json_array_get(list, i), error));
    return VGPU_OK;
}
