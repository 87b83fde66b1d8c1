#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/base/text.h"
#include "host/cli/tenant_file.h"
#include "host/daemon/config/folder.h"

enum {
    DEFAULT_DAYS = 730,
    MOST_DAYS = 3653,
    CLOCK_TIMEOUT_SECONDS = 3,
};

struct receipt {
    char expiry[VGPU_DATE_BYTES], serial[VGPU_SERIAL_BYTES];
};

static vgpu_status issue(const struct tenant_file *file,
                         const struct vgpu_certificate_request *wanted, const char *out,
                         struct receipt *receipt, struct vgpu_error *error)
{
    struct vgpu_credentials authority;
    VGPU_TRY(vgpu_folder_load_authority(file->folder, &authority, error));
    struct vgpu_credentials tenant = {.authorities = authority.authorities};
    vgpu_status status = vgpu_identity_issue(&tenant.identity, &authority.identity, wanted, error);
    if (status == VGPU_OK) {
        vgpu_certificate_expiry(tenant.identity.certificate, receipt->expiry);
        vgpu_certificate_serial(tenant.identity.certificate, receipt->serial);
        status = vgpu_credentials_save(&tenant, out, VGPU_WRITE_NEW, error);
    }
    vgpu_identity_fini(&tenant.identity);
    vgpu_credentials_fini(&authority);
    return status;
}

/* A name whose tenant was revoked is free to be used again. Gives the time that new credentials
 * must start from to be clear of that. */
static vgpu_status check_name(const struct tenant_file *file, bool renews, const char *user,
                              time_t *earliest, bool *is_free, struct vgpu_error *error)
{
    struct vgpu_tenant_config old;
    vgpu_status status = tenant_file_parse(file, &old, error);
    *earliest = vgpu_revoked_latest(&old.revoked, user ? user : "") + 1;
    *is_free = !file->editor.exists || (!old.is_enabled && old.revoked.through);
    vgpu_tenant_config_fini(&old);
    VGPU_TRY(status);
    if (!*is_free && !renews && !user)
        return vgpu_fail(
            error, VGPU_INVALID,
            "the tenant %s already exists; add --renew to issue it new credentials, or "
            "change it with `vgpu-host tenant set`",
            file->name);
    if (*file->other_case && renews)
        return tenant_file_need(file, error);
    if (*file->other_case)
        return vgpu_fail(error, VGPU_INVALID,
                         "the tenant %s already exists, and %s differs from it only in case; "
                         "choose another name, or use that spelling with --renew or `vgpu-host "
                         "tenant set`",
                         file->other_case, file->name);
    if (!file->editor.exists && renews)
        return vgpu_fail(error, VGPU_NOT_FOUND,
                         "there is no tenant %s to renew; correct the name, or leave out --renew",
                         file->name);
    if (*earliest > time(NULL) + CLOCK_TIMEOUT_SECONDS)
        return vgpu_fail(error, VGPU_INVALID,
                         "a revocation's time in %s is still to come, so new credentials would be "
                         "refused too; correct it there and in revoked/%s, or this machine's clock",
                         file->path, file->name);
    while (time(NULL) < *earliest)
        poll(NULL, 0, 20);
    return VGPU_OK;
}

static vgpu_status check_flags(const struct vgpu_arguments *arguments, unsigned *days,
                               struct vgpu_error *error)
{
    const char *text = vgpu_arguments_get(arguments, "days"),
               *out = vgpu_arguments_get(arguments, "out");
    if (text && !vgpu_text_number(text, 1, MOST_DAYS, days))
        return vgpu_fail(error, VGPU_INVALID,
                         "--days cannot be \"%.40s\"; use a whole number from 1 to %d", text,
                         MOST_DAYS);
    struct stat found;
    if (out && lstat(out, &found) == 0)
        return vgpu_fail(error, VGPU_INVALID, "%s already exists; give --out a new file's name",
                         out);
    return VGPU_OK;
}

static vgpu_status add(struct tenant_file *file, const struct vgpu_arguments *arguments,
                       struct vgpu_error *error)
{
    const char *out = vgpu_arguments_get(arguments, "out");
    unsigned days = DEFAULT_DAYS;
    bool is_free;
    struct vgpu_certificate_request wanted = {.role = VGPU_ROLE_TENANT,
                                              .subject = file->name,
                                              .user = vgpu_arguments_get(arguments, "user")};
    if (wanted.user && !out)
        return vgpu_fail(error, VGPU_INVALID,
                         "--user needs --out; with your own CA, put the name in the subject's UID");
    if (wanted.user)
        VGPU_TRY(tenant_user_check(wanted.user, error));
    VGPU_TRY(check_name(file, vgpu_arguments_get(arguments, "renew"), wanted.user, &wanted.earliest,
                        &is_free, error));
    VGPU_TRY(check_flags(arguments, &days, error));
    wanted.days = (int)days;
    if (is_free && file->editor.exists)
        tenant_file_set(file, "enabled", "yes");
    bool changes = tenant_file_set_limits(file, arguments) || is_free;
    struct receipt receipt;
    if (out)
        VGPU_TRY(issue(file, &wanted, out, &receipt, error));
    vgpu_status status = changes ? tenant_file_save(file, error) : VGPU_OK;
    if (status != VGPU_OK && out)
        unlink(out);
    VGPU_TRY(status);
    VGPU_TRY(tenants_print(file->folder, file->name, false, error));
    tenant_file_check_devices(file, arguments);
    if (out)
        printf("\nWrote the credentials of the tenant %s to %s, valid until %s.\n"
               "The certificate's serial number is %s.\n"
               "The file holds a private key. Its user saves it with `vgpu login FILE HOST`.\n",
               file->name, out, receipt.expiry, receipt.serial);
    else
        printf("\nIts clients need a certificate with the common name %s, from a CA in ca.crt.\n",
               file->name);
    return VGPU_OK;
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    return tenant_file_change(arguments, add, error);
}

static const struct vgpu_setting FLAGS[] = {
    FOLDER_FLAG,
    {.flag = "out", .argument = "FILE", .help = "Where to write its credentials; must not exist"},
    {.flag = "own-ca", .help = "Write none, since your own CA issues them"},
    {.flag = "user",
     .argument = "NAME",
     .help = "Name a person in them; the tenant may exist already"},
    {.flag = "days", .argument = "N", .help = "How long they are valid (730)"},
    {.flag = "renew", .help = "Issue further credentials to a tenant that exists"},
    {0},
};

const struct command command_tenant_add = {
    .name = "tenant add",
    .syntax.operands[0] = "NAME",
    .summary = "Declare a tenant, and write the file that its clients need",
    .example = "vgpu-host tenant add research --dir /var/lib/vgpu --out research.pem --memory 8GiB",
    .syntax.flags = FLAGS,
    .syntax.one_of = {"out", "own-ca"},
    .syntax.settings = vgpu_tenant_settings,
    .run = run,
};
