#include "host/daemon/config/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "auth/pem.h"
#include "codec/base/socket.h"
#include "host/daemon/config/config.h"

enum {
    AUTHORITY_DAYS = 7305, /* twenty years */
    HOST_DAYS = 3653,
    KEPT_NAMES_MAX = 256,
};

/* A folder that has its settings is whole. */
enum file {
    AUTHORITY_KEY,
    AUTHORITY_CERTIFICATE,
    HOST_KEY,
    HOST_CERTIFICATE,
    CONFIG,
    /* The settings, until all else is written. It marks the files beside it as nobody's yet. */
    UNFINISHED_CONFIG,
    FILE_COUNT
};

struct paths {
    char of[FILE_COUNT][PATH_MAX];
};

static vgpu_status find_paths(struct paths *paths, const char *folder, struct vgpu_error *error)
{
    static const char *const NAMES[FILE_COUNT] = {"ca.key",
                                                  VGPU_FOLDER_AUTHORITIES,
                                                  VGPU_FOLDER_HOST_KEY,
                                                  VGPU_FOLDER_HOST_CERTIFICATE,
                                                  VGPU_FOLDER_CONFIG,
                                                  ".unfinished-init"};
    for (size_t i = 0; i < FILE_COUNT; i++)
        VGPU_TRY(vgpu_path_join(paths->of[i], folder, NAMES[i], error));
    return VGPU_OK;
}

vgpu_status vgpu_folder_find(const char *given, char folder[PATH_MAX], struct vgpu_error *error)
{
    char config[PATH_MAX];
    VGPU_TRY(vgpu_path_join(config, given, VGPU_FOLDER_CONFIG, error));
    if (access(config, F_OK) == 0 && realpath(given, folder))
        return VGPU_OK;
    if (errno == EACCES)
        return vgpu_fail(error, VGPU_DENIED, "cannot open %s: %s; run this as the host's user",
                         given, strerror(errno));
    return vgpu_fail(error, VGPU_NOT_FOUND,
                     "%s is not a host's folder, as it has no " VGPU_FOLDER_CONFIG
                     "; correct --dir, or make one with `vgpu-host init`",
                     given);
}

static vgpu_status issue_host(struct vgpu_identity *host, const struct vgpu_identity *authority,
                              const char *const *names, size_t count, struct vgpu_error *error)
{
    struct vgpu_certificate_request request = {.role = VGPU_ROLE_HOST,
                                               .subject = "vgpu host",
                                               .names = names,
                                               .name_count = count,
                                               .days = HOST_DAYS};
    return vgpu_identity_issue(host, authority, &request, error);
}

static vgpu_status issue_authority(struct vgpu_identity *authority, struct vgpu_error *error)
{
    /* Distinct names keep two hosts' authorities apart in one bundle, and in messages. */
    char subject[VGPU_SUBJECT_BYTES];
    snprintf(subject, sizeof subject, "vgpu CA %08" PRIx32, arc4random());
    struct vgpu_certificate_request request = {
        .role = VGPU_ROLE_AUTHORITY, .subject = subject, .days = AUTHORITY_DAYS};
    return vgpu_identity_issue(authority, NULL, &request, error);
}

static vgpu_status write_identity(const struct vgpu_identity *identity, const char *key,
                                  const char *certificate, struct vgpu_error *error)
{
    VGPU_TRY(vgpu_pem_write(key, identity->key, NULL, 0, VGPU_WRITE_NEW, error));
    return vgpu_pem_write(certificate, NULL, &identity->certificate, 1, VGPU_WRITE_NEW, error);
}

/* An attempt that was cut short is undone, since nothing can have been issued from it. */
static vgpu_status make_way(const char *folder, const struct paths *paths, struct vgpu_error *error)
{
    struct stat found;
    if (lstat(paths->of[CONFIG], &found) == 0)
        return vgpu_fail(error, VGPU_INVALID,
                         "%s already holds a host; choose another --dir, or add --renew to give "
                         "this host a new certificate",
                         folder);
    bool is_unfinished = lstat(paths->of[UNFINISHED_CONFIG], &found) == 0;
    for (size_t i = 0; i < FILE_COUNT; i++) {
        if (is_unfinished)
            unlink(paths->of[i]);
        if (lstat(paths->of[i], &found) == 0)
            return vgpu_fail(error, VGPU_INVALID,
                             "%s is in the way; move it, or choose another --dir", paths->of[i]);
    }
    return VGPU_OK;
}

static vgpu_status write_files(const char *folder, const struct vgpu_identity *authority,
                               const struct vgpu_identity *host, struct vgpu_error *error)
{
    struct paths paths;
    char tenants[PATH_MAX];
    VGPU_TRY(find_paths(&paths, folder, error));
    VGPU_TRY(vgpu_path_join(tenants, folder, VGPU_FOLDER_TENANTS, error));
    VGPU_TRY(make_way(folder, &paths, error));
    VGPU_TRY(vgpu_folder_make(tenants, 0755, error));
    VGPU_TRY(vgpu_host_config_write(paths.of[UNFINISHED_CONFIG], error));
    VGPU_TRY(
        write_identity(authority, paths.of[AUTHORITY_KEY], paths.of[AUTHORITY_CERTIFICATE], error));
    VGPU_TRY(write_identity(host, paths.of[HOST_KEY], paths.of[HOST_CERTIFICATE], error));
    if (rename(paths.of[UNFINISHED_CONFIG], paths.of[CONFIG]) == 0)
        return VGPU_OK;
    return vgpu_fail(error, VGPU_SYSTEM, "cannot write %s: %s", paths.of[CONFIG], strerror(errno));
}

/* The lock keeps an attempt that is under way from being undone. A daemon holds it too, and then
 * the folder has its settings. Some file systems have no such locks. */
static vgpu_status write_folder(const char *folder, const struct vgpu_identity *authority,
                                const struct vgpu_identity *host, struct vgpu_error *error)
{
    VGPU_TRY(vgpu_folder_make(folder, 0755, error));
    int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    vgpu_status status =
        flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK
            ? vgpu_fail(error, VGPU_INVALID,
                        "%s already holds a host, or is being given one; choose another --dir, or "
                        "add --renew to give this host a new certificate",
                        folder)
            : write_files(folder, authority, host, error);
    fsync(lock);
    vgpu_close(&lock);
    return status;
}

vgpu_status vgpu_folder_init(const char *folder, const char *const *names, size_t count,
                             struct vgpu_error *error)
{
    struct vgpu_identity authority = {0}, host = {0};
    vgpu_status status = issue_authority(&authority, error);
    if (status == VGPU_OK)
        status = issue_host(&host, &authority, names, count, error);
    if (status == VGPU_OK)
        status = write_folder(folder, &authority, &host, error);
    vgpu_identity_fini(&host);
    vgpu_identity_fini(&authority);
    return status;
}

static vgpu_status reissue_host(struct vgpu_identity *host, const struct vgpu_identity *authority,
                                const char *const *names, size_t count, struct vgpu_error *error)
{
    if (count)
        return issue_host(host, authority, names, count, error);
    char list[KEPT_NAMES_MAX * (VGPU_HOST_NAME_BYTES + 2)], *rest = NULL;
    const char *kept[KEPT_NAMES_MAX];
    vgpu_certificate_names(host->certificate, list, sizeof list);
    for (char *name = strtok_r(list, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
        if (count == KEPT_NAMES_MAX)
            return vgpu_fail(error, VGPU_INVALID,
                             "the certificate lists more than %d names; give them with --name",
                             KEPT_NAMES_MAX);
        kept[count++] = name;
    }
    return issue_host(host, authority, kept, count, error);
}

/* The key stays, so that one rename changes the whole pair. */
vgpu_status vgpu_folder_renew(const char *folder, const char *const *names, size_t count,
                              struct vgpu_error *error)
{
    struct paths paths;
    VGPU_TRY(find_paths(&paths, folder, error));
    struct vgpu_credentials authority, host = {0};
    VGPU_TRY(vgpu_folder_load_authority(folder, &authority, error));
    vgpu_status status = vgpu_folder_load_host(folder, &host, error);
    if (status == VGPU_OK)
        status = reissue_host(&host.identity, &authority.identity, names, count, error);
    if (status == VGPU_OK)
        status = vgpu_pem_write(paths.of[HOST_CERTIFICATE], NULL, &host.identity.certificate, 1,
                                VGPU_WRITE_REPLACE, error);
    vgpu_credentials_fini(&host);
    vgpu_credentials_fini(&authority);
    return status;
}

static vgpu_status load(const char *folder, enum file key, enum file certificate,
                        struct vgpu_credentials *credentials, struct vgpu_error *error)
{
    struct paths paths;
    VGPU_TRY(find_paths(&paths, folder, error));
    struct vgpu_error cause;
    vgpu_status status = vgpu_credentials_load_parts(
        credentials, paths.of[key], paths.of[certificate], paths.of[AUTHORITY_CERTIFICATE], &cause);
    if (status != VGPU_OK)
        vgpu_explain(error, "%s; run this as the folder's owner, or restore the file", cause.text);
    return status;
}

vgpu_status vgpu_folder_load_host(const char *folder, struct vgpu_credentials *host,
                                  struct vgpu_error *error)
{
    return load(folder, HOST_KEY, HOST_CERTIFICATE, host, error);
}

vgpu_status vgpu_folder_load_authority(const char *folder, struct vgpu_credentials *authority,
                                       struct vgpu_error *error)
{
    return load(folder, AUTHORITY_KEY, AUTHORITY_CERTIFICATE, authority, error);
}
