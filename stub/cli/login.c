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

enum {
    POOL_BYTES_MAX = 4000 /* with its key, it fits in a line of client.conf */
};

struct login {
    struct vgpu_credentials credentials; /* read once, since the file may be a pipe */
    char tenant[VGPU_SUBJECT_BYTES];
    char config[PATH_MAX];
    char copy[sizeof "credentials/.pem" + VGPU_FINGERPRINT_BYTES]; /* from the config's folder */
    bool is_pool;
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

struct search {
    const struct vgpu_setting *setting; /* or null */
    bool is_found;
};

static vgpu_status accept_entry(void *user, const struct vgpu_config_entry *entry,
                                struct vgpu_error *error)
{
    (void)error;
    struct search *search = user;
    search->is_found |= search->setting && vgpu_setting_has_key(search->setting, entry->key);
    return VGPU_OK;
}

/* The editor leaves alone a line that it can't read, and programs would then fail on it. */
static vgpu_status check_config(const char *path, struct vgpu_error *error)
{
    struct vgpu_file file;
    VGPU_TRY(vgpu_file_read_text(path, &file, error));
    vgpu_status status =
        vgpu_config_parse(path, file.bytes, NULL, accept_entry, &(struct search){0}, error);
    vgpu_file_fini(&file);
    return status;
}

static vgpu_status write_config(const struct login *login, const char *host,
                                struct vgpu_error *error)
{
    struct vgpu_config_editor editor;
    VGPU_TRY(vgpu_config_editor_init(&editor, login->config, "[client]\n", error));
    struct search other = {
        .setting = vgpu_setting_find(vgpu_client_settings, login->is_pool ? "host" : "pool")};
    (void)!vgpu_config_parse(login->config, editor.text, NULL, accept_entry, &other, NULL);
    if (other.is_found)
        vgpu_config_editor_set(&editor, other.setting, "");
    vgpu_config_editor_set(
        &editor, vgpu_setting_find(vgpu_client_settings, login->is_pool ? "pool" : "host"), host);
    vgpu_config_editor_set(&editor, vgpu_setting_find(vgpu_client_settings, "credentials"),
                           login->copy);
    vgpu_status status = vgpu_config_editor_save(&editor, 0600, error);
    vgpu_config_editor_fini(&editor);
    return status == VGPU_OK ? check_config(login->config, error) : status;
}

/* A socket's path must hold from any working folder, and survive being read back as INI. */
static vgpu_status normalize_host(char out[PATH_MAX], const char *host, struct vgpu_error *error)
{
    struct vgpu_dialer dialer = {0};
    if (strcmp(host, VGPU_LOCAL_WORD) != 0 && vgpu_dialer_init(&dialer, host, NULL) != VGPU_OK)
        return vgpu_fail(error, VGPU_INVALID,
                         "\"%.200s\" is not one host's address; use name:port, [IPv6]:port or "
                         "unix:PATH, or give a list to --pool",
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

static vgpu_status normalize_pool(char out[PATH_MAX], const char *list, struct vgpu_error *error)
{
    char name[PATH_MAX], host[PATH_MAX];
    size_t size = 0;
    while (vgpu_settings_take_host(&list, name)) {
        VGPU_TRY(normalize_host(host, name, error));
        size += (size_t)snprintf(out + size, PATH_MAX - size, "%s%s", size ? "," : "", host);
        if (size >= POOL_BYTES_MAX)
            return vgpu_fail(error, VGPU_INVALID,
                             "the pool is longer than %d bytes; use one name that has all the "
                             "hosts' addresses",
                             POOL_BYTES_MAX);
    }
    return size ? VGPU_OK : vgpu_fail(error, VGPU_INVALID, "--pool lists no host; use --pool A,B");
}

static vgpu_status log_in(struct login *login, const char *file, const char *given_host,
                          struct vgpu_error *error)
{
    char host[PATH_MAX];
    VGPU_TRY(inspect(login, file, error));
    VGPU_TRY(login->is_pool ? normalize_pool(host, given_host, error)
                            : normalize_host(host, given_host, error));
    if (!vgpu_settings_user_file(login->config))
        return vgpu_fail(error, VGPU_INVALID, "there is no home folder to save in; set HOME");
    VGPU_TRY(copy_credentials(login, error));
    VGPU_TRY(write_config(login, host, error));
    printf("Saved the %s %s and the credentials of the tenant %s in %s.\n"
           "Try them with `vgpu info`.\n",
           login->is_pool ? "pool" : "host", host, login->tenant, login->config);
    if (getenv("VGPU_HOST") || getenv("VGPU_POOL") || getenv("VGPU_CREDENTIALS"))
        vgpu_log(VGPU_LOG_WARN, "%s or VGPU_CREDENTIALS is set, and overrides what was saved",
                 getenv("VGPU_POOL") ? "VGPU_POOL" : "VGPU_HOST");
    return VGPU_OK;
}

static int run(const struct vgpu_arguments *arguments)
{
    struct vgpu_error error;
    const char *file = arguments->operands[0], *host = arguments->operands[1];
    const char *pool = vgpu_arguments_get(arguments, "pool");
    if (!file || !host == !pool) {
        vgpu_log(VGPU_LOG_ERROR, "%s; use `vgpu login%s`",
                 !file  ? "FILE is missing"
                 : host ? "give HOST or --pool, but not both"
                        : "HOST is missing",
                 verb_login.usage);
        return EXIT_USAGE;
    }
    struct login login = {.is_pool = pool != NULL};
    vgpu_status status = log_in(&login, file, pool ? pool : host, &error);
    vgpu_credentials_fini(&login.credentials);
    return status == VGPU_OK ? EXIT_SUCCESS : report_failure(&error);
}

static const struct vgpu_setting FLAGS[] = {{.flag = "pool", .argument = "HOST,..."}, {0}};

const struct verb verb_login = {
    .name = "login",
    .usage = " FILE HOST|--pool HOST,...",
    .summary = "Save a host or a pool, and the credentials, as this user's default",
    .details = "FILE is what `vgpu-host tenant add` wrote; it is copied, so it may be deleted.\n"
               "HOST is name, name:port, [IPv6]:port or unix:PATH.\n"
               "With --pool, each command gets one of the hosts.\n\n"
               "Examples:\n  vgpu login research.pem gpu1.example.com:7447\n"
               "  vgpu login research.pem --pool gpu1.example.com,gpu2.example.com\n",
    .syntax = {.flags = FLAGS, .operands = {"FILE", "HOST"}, .operands_are_optional = true},
    .run = run,
};
