#include "stub/client/context.h"

#include "auth/credentials.h"
#include "codec/base/log.h"
#include "stub/client/control.h"

static void warn_if_expiring(const char *path, const X509 *certificate)
{
    if (!vgpu_certificate_expires_soon(certificate) || vgpu_certificate_expired(certificate))
        return;
    char date[VGPU_DATE_BYTES];
    vgpu_certificate_expiry(certificate, date);
    vgpu_log(VGPU_LOG_WARN, "the credentials in %s expire on %s; ask the operator for new ones",
             path, date);
}

vgpu_status vgpu_client_context(const struct vgpu_settings *settings, bool warns, SSL_CTX **context,
                                struct vgpu_error *error)
{
    const char *path = settings->credentials;
    if (!*path)
        return vgpu_fail(error, VGPU_INVALID, VGPU_NO_CREDENTIALS);
    struct vgpu_credentials credentials;
    struct vgpu_error cause;
    vgpu_status status = vgpu_credentials_from(&credentials, path, settings->pem, &cause);
    if (status == VGPU_OK) {
        if (warns)
            warn_if_expiring(path, credentials.identity.certificate);
        status = vgpu_credentials_context(&credentials, VGPU_TLS_CLIENT, context, &cause);
    }
    vgpu_credentials_fini(&credentials);
    if (status != VGPU_OK)
        vgpu_explain(error,
                     "%s; set VGPU_CREDENTIALS to the file that `vgpu-host tenant add` wrote",
                     cause.text);
    return status;
}
