#include "host/daemon/tenant/permissions.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include "codec/base/file.h"
#include "host/daemon/config/folder.h"
#include "host/daemon/config/tenant_config.h"

struct check {
    const struct vgpu_worker_recipe *recipe;
    vgpu_status status;
    struct vgpu_error *error;
};

static bool is_member(const Vgpu__Sandbox *sandbox, gid_t group)
{
    bool is = sandbox->group == group;
    for (size_t i = 0; i < sandbox->n_groups; i++)
        is |= sandbox->groups[i] == group;
    return is;
}

/* A kubelet gives a ConfigMap's folder the mode 777, and mounts it like that. */
static bool is_mounted_read_only(const char *path)
{
    struct statvfs mount;
    return statvfs(path, &mount) == 0 && mount.f_flag & ST_RDONLY;
}

/* `may_add` is for a folder in which it does no harm that others make files of their own. */
static void check_path(struct check *check, const char *path, bool may_add)
{
    const Vgpu__Sandbox *sandbox = &check->recipe->sandbox;
    struct stat found;
    if (check->status != VGPU_OK || stat(path, &found) != 0 || is_mounted_read_only(path))
        return;
    bool is_shared = found.st_mode & S_IWOTH ||
                     (sandbox->user && found.st_mode & S_IWGRP && is_member(sandbox, found.st_gid));
    if (sandbox->user && found.st_uid == sandbox->user)
        check->status = vgpu_fail(check->error, VGPU_DENIED,
                                  "%s belongs to worker_user, so a tenant's worker could change "
                                  "it; give it to root with chown",
                                  path);
    else if (is_shared && !(may_add && found.st_mode & S_ISVTX))
        check->status = vgpu_fail(check->error, VGPU_DENIED,
                                  "%s has the mode %o, so a tenant's worker could change it; run "
                                  "`chmod go-w` on it",
                                  path, found.st_mode & ALLPERMS);
}

static void check_settings(void *argument, const char *name)
{
    struct check *check = argument;
    char path[PATH_MAX];
    if (vgpu_tenant_config_path(path, check->recipe->config->folder, name, NULL) == VGPU_OK)
        check_path(check, path, false);
}

vgpu_status vgpu_permissions_check(const struct vgpu_worker_recipe *recipe,
                                   struct vgpu_error *error)
{
    static const char *const PARTS[] = {VGPU_FOLDER_AUTHORITIES, VGPU_FOLDER_HOST_CERTIFICATE,
                                        VGPU_FOLDER_HOST_KEY,    VGPU_FOLDER_CONFIG,
                                        VGPU_FOLDER_TENANTS,     VGPU_FOLDER_REVOCATIONS};
    const struct vgpu_host_config *config = recipe->config;
    struct check check = {recipe, VGPU_OK, error};
    char path[PATH_MAX];
    check_path(&check, config->folder, false);
    for (size_t i = 0; i < VGPU_COUNT(PARTS); i++) {
        VGPU_TRY(vgpu_path_join(path, config->folder, PARTS[i], error));
        check_path(&check, path, false);
    }
    vgpu_path_parent(path, config->socket);
    check_path(&check, path, true);
    /* If they can't be listed, the daemon says so when it reads them. */
    (void)!vgpu_tenant_configs_list(config->folder, check_settings, &check, NULL);
    return check.status;
}
