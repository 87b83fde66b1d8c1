#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "auth/credentials.h"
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

static bool sets_login(const char *line)
{
    static const char *const KEYS[] = {"host", "credentials", "VGPU_HOST", "VGPU_CREDENTIALS"};
    line += strspn(line, " \t");
    size_t size = strcspn(line, " \t=:\r\n");
    for (size_t i = 0; i < VGPU_COUNT(KEYS); i++) {
        if (size == strlen(KEYS[i]) && strncasecmp(line, KEYS[i], size) == 0)
            return true;
    }
    return false;
}

/* The user's other lines stay as they are. */
static void print_config(FILE *out, const char *old, const char *host, const char *credentials)
{
    static const char MARK[] = "\xef\xbb\xbf";
    if (strncmp(old, MARK, strlen(MARK)) == 0)
        old += strlen(MARK);
    while (*old) {
        size_t size = strcspn(old, "\r\n");
        if (!sets_login(old))
            fprintf(out, "%.*s\n", (int)size, old);
        old += size;
        old += *old == '\r';
        old += *old == '\n';
    }
    fprintf(out, "host = %s\ncredentials = %s\n", host, credentials);
}

static vgpu_status write_config(const struct login *login, const char *host,
                                struct vgpu_error *error)
{
    struct vgpu_file old;
    vgpu_status status = vgpu_file_read(login->config, &old, error);
    if (status != VGPU_NOT_FOUND)
        VGPU_TRY(status);
    char *text = NULL, target[PATH_MAX];
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (out)
        print_config(out, old.bytes ? old.bytes : "[client]\n", host, login->copy);
    /* A link into a folder of dotfiles stays a link. */
    const char *path = realpath(login->config, target) ? target : login->config;
    if (old.bytes && strlen(old.bytes) != old.size)
        status = vgpu_fail(error, VGPU_INVALID, "%s is not UTF-8 text; save it as such", path);
    if (!out || fclose(out) != 0)
        status = vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    else if (status != VGPU_INVALID)
        status = vgpu_file_write(path, text, size, 0600, VGPU_WRITE_REPLACE, error);
    free(text);
    vgpu_file_fini(&old);
    return status;
}

/* A socket's path must hold from any working folder, and survive being read back as INI. */
static vgpu_status settle_host(char out[PATH_MAX], const char *host, struct vgpu_error *error)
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
    VGPU_TRY(settle_host(host, given_host, error));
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

static int run(char **words)
{
    if (!words[0] || !words[1] || words[2])
        return report_usage(&verb_login, "login takes a file and a host");
    struct vgpu_error error;
    struct login login = {0};
    vgpu_status status = log_in(&login, words[0], words[1], &error);
    vgpu_credentials_fini(&login.credentials);
    return status == VGPU_OK ? EXIT_SUCCESS : report_failure(&error);
}

const struct verb verb_login = {
    .name = "login",
    .arguments = " FILE HOST",
    .summary = "Save a host and its credentials as this user's default",
    .details = "FILE is what `vgpu-host tenant add` wrote; it is copied, so it may be deleted.\n"
               "HOST is name, name:port, [IPv6]:port or unix:PATH.\n\n"
               "Example:\n  vgpu login research.pem gpu1.example.com:7447\n",
    .run = run,
};
