#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "auth/credentials.h"
#include "codec/base/config_editor.h"
#include "codec/base/config_file.h"
#include "codec/base/file.h"
#include "codec/base/log.h"
#include "codec/base/text.h"
#include "stub/cli/verbs.h"
#include "stub/client/dial.h"
#include "stub/client/settings.h"

struct login {
    struct vgpu_credentials credentials; /* read once, since the file may be a pipe */
    char tenant[VGPU_SUBJECT_BYTES];
    char config[PATH_MAX];
    char copy[sizeof "credentials/.pem" + VGPU_FINGERPRINT_BYTES]; /* from the config's folder */
};

static vgpu_status inspect(struct login *login, const char *path, struct vgpu_error *error)
{
    struct vgpu_error cause;
    if (vgpu_credentials_load(&login->credentials, path, &cause) != VGPU_OK)
        return vgpu_fail(error, VGPU_INVALID,
                         "%s; give the file that `vgpu-host tenant add` wrote, then the host",
                         cause.text);
    const X509 *certificate = login->credentials.identity.certificate;
    char subject[VGPU_SUBJECT_BYTES], fingerprint[VGPU_FINGERPRINT_BYTES], expiry[VGPU_DATE_BYTES];
    vgpu_certificate_expiry(certificate, expiry);
    if (vgpu_certificate_expired(certificate))
        return vgpu_fail(error, VGPU_INVALID,
                         "the certificate in %s expired on %s; get a new file from `vgpu-host "
                         "tenant add --renew`",
                         path, expiry);
    if (!vgpu_certificate_subject(certificate, subject) ||
        !vgpu_certificate_fingerprint(certificate, fingerprint))
        return vgpu_fail(error, VGPU_INVALID,
                         "the certificate in %s names no tenant; give the file that `vgpu-host "
                         "tenant add` wrote",
                         path);
    vgpu_text_clean(login->tenant, sizeof login->tenant, subject);
    snprintf(login->copy, sizeof login->copy, "credentials/%s.pem", fingerprint);
    return VGPU_OK;
}

/* The copy is named for its certificate, so whatever it replaces held the same key. */
static vgpu_status copy_credentials(const struct login *login, struct vgpu_error *error)
{
    char folder[PATH_MAX], to[PATH_MAX];
    vgpu_path_parent(folder, login->config);
    VGPU_TRY(vgpu_path_join(to, folder, login->copy, error));
    vgpu_path_parent(folder, to);
    VGPU_TRY(vgpu_folder_make(folder, 0700, error));
    return vgpu_credentials_save(&login->credentials, to, VGPU_WRITE_REPLACE, error);
}

static vgpu_status accept_entry(void *user, const struct vgpu_config_entry *entry,
                                struct vgpu_error *error)
{
    (void)user, (void)entry, (void)error;
    return VGPU_OK;
}

/* The editor leaves alone a line that it can't read, and programs would then fail on it. */
static vgpu_status check_config(const char *path, struct vgpu_error *error)
{
    struct vgpu_file file;
    VGPU_TRY(vgpu_file_read_text(path, &file, error));
    vgpu_status status = vgpu_config_parse(path, file.bytes, NULL, accept_entry, NULL, error);
    vgpu_file_fini(&file);
    return status;
}

static vgpu_status write_config(const struct login *login, const char *host,
                                struct vgpu_error *error)
{
    struct vgpu_config_editor editor;
    VGPU_TRY(vgpu_config_editor_init(&editor, login->config, "[client]\n", error));
    vgpu_config_editor_set(&editor, vgpu_setting_find(vgpu_client_settings, "host"), host);
    vgpu_config_editor_set(&editor, vgpu_setting_find(vgpu_client_settings, "credentials"),
                           login->copy);
    vgpu_status status = vgpu_config_editor_save(&editor, 0600, error);
    vgpu_config_editor_fini(&editor);
    return status == VGPU_OK ? check_config(login->config, error) : status;
}

/* A socket's path must hold from any working folder, and survive being read back as INI. */
static vgpu_status normalize_host(char out[PATH_MAX], const char *host, struct vgpu_error *error)
{
    struct vgpu_dialer dialer;
    if (vgpu_dialer_init(&dialer, host, NULL) != VGPU_OK)
        return vgpu_fail(error, VGPU_INVALID,
                         "\"%.200s\" is not one host's address; use name:port, [IPv6]:port or "
                         "unix:PATH",
                         host);
    char here[PATH_MAX] = "";
    bool relative = dialer.path && dialer.path[0] != '/' && getcwd(here, sizeof here);
    int size = relative ? snprintf(out, PATH_MAX, "unix:%s/%s", here, dialer.path)
                        : snprintf(out, PATH_MAX, "%s", host);
    if (size >= PATH_MAX || strpbrk(out, "\r\n\t") || strstr(out, " #") || strstr(out, " ;"))
        return vgpu_fail(error, VGPU_INVALID,
                         "client.conf cannot hold \"%.200s\"; set VGPU_HOST instead", out);
    return VGPU_OK;
}

static vgpu_status log_in(struct login *login, const char *file, const char *given_host,
                          struct vgpu_error *error)
{
    char host[PATH_MAX];
    VGPU_TRY(inspect(login, file, error));
    VGPU_TRY(normalize_host(host, given_host, error));
    if (!vgpu_settings_user_file(login->config))
        return vgpu_fail(error, VGPU_INVALID, "there is no home folder to save in; set HOME");
    VGPU_TRY(copy_credentials(login, error));
    VGPU_TRY(write_config(login, host, error));
    printf("Saved the host %s and the credentials of the tenant %s in %s.\n"
           "Try them with `vgpu info`.\n",
           host, login->tenant, login->config);
    if (getenv("VGPU_HOST") || getenv("VGPU_CREDENTIALS"))
        vgpu_log(VGPU_LOG_WARN,
                 "VGPU_HOST or VGPU_CREDENTIALS is set, and overrides what was saved");
    return VGPU_OK;
}

static int run(const struct vgpu_arguments *arguments)
{
    struct vgpu_error error;
    struct login login = {0};
    vgpu_status status = log_in(&login, arguments->operands[0], arguments->operands[1], &error);
    vgpu_credentials_fini(&login.credentials);
    return status == VGPU_OK ? EXIT_SUCCESS : report_failure(&error);
}

const struct verb verb_login = {
    .name = "login",
    .usage = " FILE HOST",
    .summary = "Save a host and its credentials as this user's default",
    .details = "FILE is what `vgpu-host tenant add` wrote; it is copied, so it may be deleted.\n"
               "HOST is name, name:port, [IPv6]:port or unix:PATH.\n\n"
               "Example:\n  vgpu login research.pem gpu1.example.com:7447\n",
    .syntax.operands = {"FILE", "HOST"},
    .run = run,
};
