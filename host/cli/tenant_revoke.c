#include <string.h>

#include "host/cli/tenant_file.h"

/* Past the last one, even within the same second or after the clock was set back. */
static vgpu_status revoke_all(struct tenant_file *file, struct vgpu_error *error)
{
    struct vgpu_tenant_config old;
    vgpu_status status = tenant_file_parse(file, &old, error);
    time_t now = time(NULL), least = old.revoked_through + old.is_enabled;
    vgpu_tenant_config_fini(&old);
    VGPU_TRY(status);
    char date[VGPU_DATE_BYTES];
    vgpu_tenant_config_format_time(now > least ? now : least, date);
    tenant_file_set(file, "enabled", "no");
    tenant_file_set(file, "revoked_through", date);
    VGPU_TRY(tenant_file_save(file, error));
    printf("Revoked every certificate that the tenant %s has had, and disabled it.\n"
           "`vgpu-host tenant add %s` gives the name new credentials.\n",
           file->name, file->name);
    return VGPU_OK;
}

static vgpu_status revoke_some(struct tenant_file *file, const struct vgpu_arguments *arguments,
                               struct vgpu_error *error)
{
    for (size_t i = 0; i < arguments->count; i++) {
        const char *serial = arguments->given[i].value;
        if (strcmp(arguments->given[i].flag, "serial") != 0)
            continue;
        if (serial[strspn(serial, "0123456789abcdefABCDEF:")])
            return vgpu_fail(error, VGPU_INVALID,
                             "--serial cannot be \"%.100s\"; use the hexadecimal number that "
                             "`vgpu-host sessions --json` or `openssl x509 -serial` prints",
                             serial);
        tenant_file_append(file, "revoked_serial", serial);
    }
    VGPU_TRY(tenant_file_save(file, error));
    printf("Revoked that. The other certificates of the tenant %s still work.\n", file->name);
    return VGPU_OK;
}

static vgpu_status revoke_certificates(struct tenant_file *file,
                                       const struct vgpu_arguments *arguments,
                                       struct vgpu_error *error)
{
    VGPU_TRY(tenant_file_need(file, error));
    VGPU_TRY(vgpu_arguments_get(arguments, "serial") ? revoke_some(file, arguments, error)
                                                     : revoke_all(file, error));
    return tenant_file_announce(file, error);
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    return tenant_file_change(arguments, revoke_certificates, error);
}

static const struct vgpu_setting FLAGS[] = {
    {.flag = "dir", .argument = "D", .help = "The host's folder", .is_required = true},
    {.flag = "serial",
     .argument = "HEX",
     .help = "Revoke only the certificate with this serial number; repeatable"},
    {0},
};

const struct command command_tenant_revoke = {
    .name = "tenant revoke",
    .syntax.operands[0] = "NAME",
    .summary = "End a tenant's sessions, and refuse its certificates for good",
    .example = "vgpu-host tenant revoke research --dir /var/lib/vgpu",
    .syntax.flags = FLAGS,
    .run = run,
};
