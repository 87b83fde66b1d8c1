#include "stub/cli/sidecar/identity.h"

#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>

#include "auth/credentials.h"
#include "codec/base/clock.h"
#include "codec/base/log.h"

#define WARNING_INTERVAL (VGPU_SECOND * 24 * 3600)

void identity_init(struct identity *identity, const struct sidecar_options *options)
{
    *identity = (struct identity){.options = options};
    pthread_mutex_init(&identity->lock, NULL);
}

static vgpu_status read_files(const struct vgpu_settings *settings,
                              struct vgpu_credentials *credentials, struct vgpu_error *error)
{
    const char *path = settings->credentials;
    struct stat found;
    if (settings->pem || stat(path, &found) != 0 || !S_ISDIR(found.st_mode))
        return vgpu_credentials_from(credentials, path, settings->pem, error);
    char key[PATH_MAX], certificate[PATH_MAX], authorities[PATH_MAX];
    VGPU_TRY(vgpu_path_join(key, path, "tls.key", error));
    VGPU_TRY(vgpu_path_join(certificate, path, "tls.crt", error));
    VGPU_TRY(vgpu_path_join(authorities, path, "ca.crt", error));
    return vgpu_credentials_load_parts(credentials, key, certificate, authorities, error);
}

static void warn_if_expiring(struct identity *identity, const X509 *certificate)
{
    if (vgpu_now() < identity->next_warning || !vgpu_certificate_expires_soon(certificate))
        return;
    identity->next_warning = vgpu_now() + WARNING_INTERVAL;
    char date[VGPU_DATE_BYTES];
    vgpu_certificate_expiry(certificate, date);
    vgpu_log(VGPU_LOG_WARN, "the credentials in %s end on %s; have them renewed",
             identity->options->settings.credentials, date);
}

/* OpenSSL does this at first use, which here would be by several threads at once. */
static void parse_extensions(const STACK_OF(X509) * certificates)
{
    for (int i = 0; i < sk_X509_num(certificates); i++)
        X509_check_purpose(sk_X509_value(certificates, i), -1, 0);
}

static vgpu_status load(struct identity *identity, SSL_CTX **context, struct vgpu_error *error)
{
    struct vgpu_credentials credentials;
    VGPU_TRY(read_files(&identity->options->settings, &credentials, error));
    warn_if_expiring(identity, credentials.identity.certificate);
    parse_extensions(credentials.authorities);
    vgpu_status status = vgpu_credentials_context(&credentials, VGPU_TLS_CLIENT, context, error);
    vgpu_credentials_fini(&credentials);
    return status;
}

static void explain(const struct sidecar_options *options, vgpu_status status, const char *cause,
                    struct vgpu_error *error)
{
    if (*options->secret)
        vgpu_explain(error,
                     "the Secret %s%s%s is %s (%s); create it with tls.crt, tls.key and ca.crt, or "
                     "have the operator list this namespace under a tenant",
                     options->secret, *options->pod_namespace ? " in the namespace " : "",
                     options->pod_namespace,
                     status == VGPU_NOT_FOUND ? "missing or incomplete" : "unusable", cause);
    else
        vgpu_explain(error,
                     "%s; set VGPU_CREDENTIALS to the file that `vgpu-host tenant add` wrote, or "
                     "to a folder with tls.crt, tls.key and ca.crt",
                     cause);
}

vgpu_status identity_get(struct identity *identity, SSL_CTX **context, struct vgpu_error *error)
{
    pthread_mutex_lock(&identity->lock);
    SSL_CTX *fresh = NULL;
    struct vgpu_error cause;
    vgpu_status status = load(identity, &fresh, &cause);
    if (status == VGPU_OK || status == VGPU_NOT_FOUND) {
        SSL_CTX_free(identity->last_good);
        identity->last_good = fresh;
    } else if (identity->last_good && !identity->is_stale) {
        vgpu_log(VGPU_LOG_ERROR, "keeping the old credentials: %s", cause.text);
    }
    identity->is_stale = status != VGPU_OK;
    *context = identity->last_good;
    if (*context) {
        SSL_CTX_up_ref(*context);
        status = VGPU_OK;
    } else {
        explain(identity->options, status, cause.text, error);
    }
    pthread_mutex_unlock(&identity->lock);
    return status;
}
