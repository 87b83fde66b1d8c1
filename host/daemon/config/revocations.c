#include "host/daemon/config/revocations.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/base/file.h"
#include "codec/base/log.h"
#include "host/daemon/config/folder.h"

/* Needs `fini` after a failure too. */
static vgpu_status read_record(struct vgpu_tenant_config *record, char path[PATH_MAX],
                               const char *folder, const char *name, struct vgpu_error *error)
{
    vgpu_tenant_config_init(record);
    VGPU_TRY(vgpu_path_join(path, folder, VGPU_FOLDER_REVOCATIONS, error));
    VGPU_TRY(vgpu_path_join(path, path, name, error));
    struct vgpu_error cause;
    vgpu_status status = vgpu_tenant_config_read(record, path, &cause);
    if (status == VGPU_OK || status == VGPU_NOT_FOUND)
        return VGPU_OK;
    return vgpu_fail(error, status, "%s", cause.text);
}

static vgpu_status merge(struct vgpu_tenant_config *into, const struct vgpu_tenant_config *from,
                         struct vgpu_error *error)
{
    if (vgpu_revoked_merge(&into->revoked, &from->revoked))
        return VGPU_OK;
    return vgpu_fail(error, VGPU_NO_MEMORY,
                     "a tenant can have at most %d serial numbers and as many users revoked, or "
                     "memory ran out; take those that have expired out of its file and revoked/",
                     VGPU_REVOKED_MAX);
}

vgpu_status vgpu_revocations_recall(struct vgpu_tenant_config *settings, const char *folder,
                                    const char *name, struct vgpu_error *error)
{
    char path[PATH_MAX];
    struct vgpu_tenant_config record;
    vgpu_status status = read_record(&record, path, folder, name, error);
    if (status == VGPU_OK)
        status = merge(settings, &record, error);
    vgpu_tenant_config_fini(&record);
    return status;
}

/* Root may be acting for a host that runs as the folder's owner, and that adds records too. */
static vgpu_status make_records(const char *folder, struct vgpu_error *error)
{
    char path[PATH_MAX];
    struct stat host;
    VGPU_TRY(vgpu_path_join(path, folder, VGPU_FOLDER_REVOCATIONS, error));
    VGPU_TRY(vgpu_folder_make(path, 0755, error));
    if (geteuid() == 0 && stat(folder, &host) == 0 && lchown(path, host.st_uid, host.st_gid) != 0)
        vgpu_log(VGPU_LOG_TRACE, "cannot give %s to the folder's owner", path);
    return VGPU_OK;
}

static void write_line(void *stream, const char *key, const char *value)
{
    fprintf(stream, "%s = %s\n", key, value);
}

static vgpu_status write_record(const struct vgpu_tenant_config *record, const char *path,
                                struct vgpu_error *error)
{
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    vgpu_revoked_list(&record->revoked, write_line, stream);
    vgpu_status status = fclose(stream) == 0
                             ? vgpu_file_write(path, text, size, 0644, VGPU_WRITE_REPLACE, error)
                             : vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    free(text);
    return status;
}

static vgpu_status extend(struct vgpu_tenant_config *record,
                          const struct vgpu_tenant_config *settings, const char *folder,
                          const char *name, struct vgpu_error *error)
{
    char path[PATH_MAX];
    VGPU_TRY(read_record(record, path, folder, name, error));
    if (!vgpu_revoked_exceeds(&settings->revoked, &record->revoked))
        return VGPU_OK;
    VGPU_TRY(merge(record, settings, error));
    VGPU_TRY(make_records(folder, error));
    return write_record(record, path, error);
}

void vgpu_revocations_record(const struct vgpu_tenant_config *settings, const char *folder,
                             const char *name)
{
    struct vgpu_tenant_config record;
    struct vgpu_error error;
    if (extend(&record, settings, folder, name, &error) != VGPU_OK)
        vgpu_log(VGPU_LOG_WARN,
                 "%s; so the revocations of the tenant %s last only while its file has them",
                 error.text, name);
    vgpu_tenant_config_fini(&record);
}
