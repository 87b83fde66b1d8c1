#include <string.h>

#include "host/cli/tenant_file.h"

static vgpu_status revoke_all(struct tenant_file *file, struct vgpu_error *error)
{
    VGPU_TRY(tenant_file_revoke_all(file, error));
    printf("Revoked every certificate that the tenant %s has had, and disabled it.\n"
           "`vgpu-host tenant add %s` gives the name new credentials.\n",
           file->name, file->name);
    return VGPU_OK;
}

static vgpu_status revoke_user(struct tenant_file *file, const char *user, struct vgpu_error *error)
{
    VGPU_TRY(tenant_user_check(user, error));
    struct vgpu_tenant_config old;
    vgpu_status status = tenant_file_parse(file, &old, error);
    time_t now = time(NULL), least = vgpu_revoked_latest(&old.revoked, user);
    vgpu_tenant_config_fini(&old);
    char value[VGPU_REVOKED_VALUE_BYTES];
    vgpu_revoked_format_user(user, VGPU_MAX(now, least), value);
    tenant_file_append(file, "revoked_user", value);
    return status;
}

static vgpu_status revoke_some(struct tenant_file *file, const struct vgpu_arguments *arguments,
                               struct vgpu_error *error)
{
    for (size_t i = 0; i < arguments->count; i++) {
        const char *serial = arguments->given[i].value;
        if (strcmp(arguments->given[i].flag, "user") == 0)
            VGPU_TRY(revoke_user(file, arguments->given[i].value, error));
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
    VGPU_TRY(vgpu_arguments_get(arguments, "serial") || vgpu_arguments_get(arguments, "user")
                 ? revoke_some(file, arguments, error)
                 : revoke_all(file, error));
    return tenant_file_announce(file, error);
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    return tenant_file_change(arguments, revoke_certificates, error);
}

static const struct vgpu_setting FLAGS[] = {
    FOLDER_FLAG,
    {.flag = "serial",
     .argument = "HEX",
     .help = "Revoke only the certificate with this serial number; repeatable"},
    {.flag = "user",
     .argument = "NAME",
     .help = "Revoke only this person's certificates, by the exact name; repeatable"},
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
