#include <errno.h>
#include <unistd.h>

#include "codec/base/rlimit.h"
#include "host/cli/ask.h"
#include "host/cli/tenant_file.h"
#include "host/daemon/config/revocations.h"

/* With the file gone, only the record keeps old certificates from a later tenant of that name. */
static vgpu_status check_record(const struct tenant_file *file, struct vgpu_error *error)
{
    struct vgpu_tenant_config settings, recalled = {0};
    vgpu_status status = tenant_file_parse(file, &settings, error);
    if (status == VGPU_OK)
        status = vgpu_revocations_recall(&recalled, file->folder, file->name, error);
    if (status == VGPU_OK && vgpu_revoked_exceeds(&settings.revoked, &recalled.revoked))
        status = vgpu_fail(error, VGPU_SYSTEM,
                           "the tenant %s is revoked, but its file stays, since that could not be "
                           "recorded in revoked/; make that writable, and run this again",
                           file->name);
    vgpu_tenant_config_fini(&settings);
    vgpu_tenant_config_fini(&recalled);
    return status;
}

static vgpu_status remove_tenant(struct tenant_file *file, const struct vgpu_arguments *arguments,
                                 struct vgpu_error *error)
{
    (void)arguments;
    VGPU_TRY(tenant_file_need(file, error));
    VGPU_TRY(tenant_file_revoke_all(file, error));
    VGPU_TRY(check_record(file, error));
    VGPU_TRY(tenant_file_announce(file, error)); /* which ends its sessions */
    if (unlink(file->path) != 0)
        return vgpu_fail(error, VGPU_SYSTEM, "the tenant %s is revoked, but %s stays: %s",
                         file->name, file->path, vgpu_cause_of(errno, NULL).text);
    json_t *tenants = NULL;
    if (ask_host(file->folder, "tenants", &tenants, NULL) == VGPU_OK)
        json_decref(tenants);
    printf("Removed the tenant %s, and revoked its certificates. Its usage stays on record.\n",
           file->name);
    return VGPU_OK;
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    return tenant_file_change(arguments, remove_tenant, error);
}

static const struct vgpu_setting FLAGS[] = {FOLDER_FLAG, {0}};

const struct command command_tenant_remove = {
    .name = "tenant remove",
    .syntax.operands[0] = "NAME",
    .summary = "End a tenant's sessions, revoke its certificates and delete its file",
    .example = "vgpu-host tenant remove research",
    .syntax.flags = FLAGS,
    .run = run,
};
