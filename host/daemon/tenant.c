#include "host/daemon/tenant.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/base/config_file.h"
#include "host/daemon/folder.h"

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

/* The name may come from a certificate that another CA issued, and it becomes part of a path. */
static vgpu_status find_declaration(char path[PATH_MAX], const char *folder, const char *name,
                                    struct vgpu_error *error)
{
    size_t size = strspn(name, LETTERS_AND_DIGITS "._-@");
    if (name[size] || size >= VGPU_SUBJECT_BYTES || strspn(name, LETTERS_AND_DIGITS) == 0)
        return vgpu_fail(error, VGPU_NOT_FOUND,
                         "\"%.100s\" cannot be a tenant's name; use up to 64 of A-Z a-z 0-9 . _ - "
                         "@, starting with a letter or digit",
                         name);
    char file[sizeof VGPU_FOLDER_TENANTS "/.conf" + VGPU_SUBJECT_BYTES];
    snprintf(file, sizeof file, VGPU_FOLDER_TENANTS "/%s.conf", name);
    return vgpu_path_join(path, folder, file, error);
}

/* A limit that the operator wrote must never be passed over in silence. */
static vgpu_status refuse_setting(void *user, const char *key, const char *value,
                                  struct vgpu_error *error)
{
    (void)user;
    return vgpu_fail(error, VGPU_INVALID,
                     "this release cannot enforce \"%s = %.100s\" for a tenant; remove the line",
                     key, value);
}

vgpu_status vgpu_tenant_check(const char *folder, const char *name, struct vgpu_error *error)
{
    char path[PATH_MAX];
    VGPU_TRY(find_declaration(path, folder, name, error));
    return vgpu_config_file_read(path, "tenant", refuse_setting, NULL, error);
}

static vgpu_status declare(const char *path, struct vgpu_error *error)
{
    static const char TEXT[] = "# Declares the tenant that this file is named for. Without it, the "
                               "host refuses\n# the tenant's new sessions.\n[tenant]\n";
    char tenants[PATH_MAX];
    vgpu_path_parent(tenants, path);
    VGPU_TRY(vgpu_folder_make(tenants, 0755, error));
    return vgpu_file_write(path, TEXT, strlen(TEXT), 0644, VGPU_WRITE_NEW, error);
}

static vgpu_status issue(const char *folder, const struct vgpu_tenant_request *request,
                         char expiry[VGPU_DATE_BYTES], struct vgpu_error *error)
{
    struct vgpu_credentials authority;
    VGPU_TRY(vgpu_folder_load_authority(folder, &authority, error));
    struct vgpu_credentials tenant = {.authorities = authority.authorities};
    struct vgpu_certificate_request wanted = {
        .role = VGPU_ROLE_TENANT, .subject = request->name, .days = request->days};
    vgpu_status status = vgpu_identity_issue(&tenant.identity, &authority.identity, &wanted, error);
    if (status == VGPU_OK) {
        vgpu_certificate_expiry(tenant.identity.certificate, expiry);
        status = vgpu_credentials_save(&tenant, request->out, VGPU_WRITE_NEW, error);
    }
    vgpu_identity_fini(&tenant.identity);
    vgpu_credentials_fini(&authority);
    return status;
}

vgpu_status vgpu_tenant_add(const char *folder, const struct vgpu_tenant_request *request,
                            char expiry[VGPU_DATE_BYTES], struct vgpu_error *error)
{
    char path[PATH_MAX];
    VGPU_TRY(find_declaration(path, folder, request->name, error));
    struct stat found;
    bool declared = lstat(path, &found) == 0;
    if (declared && !request->renew)
        return vgpu_fail(error, VGPU_INVALID,
                         "the tenant %s already exists; add --renew to issue it new credentials",
                         request->name);
    if (!declared && request->renew)
        return vgpu_fail(error, VGPU_NOT_FOUND,
                         "there is no tenant %s to renew; correct the name, or leave out --renew",
                         request->name);
    if (lstat(request->out, &found) == 0)
        return vgpu_fail(error, VGPU_INVALID, "%s already exists; give --out a new file's name",
                         request->out);
    VGPU_TRY(issue(folder, request, expiry, error));
    vgpu_status status = declared ? VGPU_OK : declare(path, error);
    if (status != VGPU_OK)
        unlink(request->out);
    return status;
}
