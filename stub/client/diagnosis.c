#include "stub/client/diagnosis.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "auth/certificate.h"
#include "auth/openssl.h"

static void explain_our_verdict(SSL *tls, const struct vgpu_settings *settings,
                                struct vgpu_error *error)
{
    long verdict = SSL_get_verify_result(tls);
    const X509 *theirs = sk_X509_value(SSL_get_peer_cert_chain(tls), 0);
    char names[256] = "";
    switch (verdict) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        if (theirs)
            vgpu_certificate_names(theirs, names, sizeof names);
        vgpu_explain(error,
                     "the certificate of the host at %s is for other names (%s); set VGPU_HOST to "
                     "one of them, or have its operator run `vgpu-host init --renew --name NAME`",
                     settings->host, names);
        break;
    case X509_V_ERR_CERT_HAS_EXPIRED:
    case X509_V_ERR_CERT_NOT_YET_VALID:
        vgpu_explain(error,
                     "the certificate of the host at %s, or of its CA, %s; check this machine's "
                     "clock, or have the operator run `vgpu-host init --renew`",
                     settings->host,
                     verdict == X509_V_ERR_CERT_HAS_EXPIRED ? "has expired" : "is not valid yet");
        break;
    case X509_V_ERR_INVALID_PURPOSE:
        vgpu_explain(error, "%s showed a certificate that is not a host's; check VGPU_HOST",
                     settings->host);
        break;
    default:
        vgpu_explain(error,
                     "the host at %s is not certified by the CA in %s (%s); correct VGPU_HOST, or "
                     "set VGPU_CREDENTIALS to a file that this host issued",
                     settings->host, settings->credentials, X509_verify_cert_error_string(verdict));
    }
}

/* False if the failure was not an alert about our certificate. */
static bool explain_their_verdict(SSL *tls, const struct vgpu_settings *settings,
                                  struct vgpu_error *error)
{
    const X509 *ours = SSL_get_certificate(tls);
    char expiry[VGPU_DATE_BYTES];
    switch (ERR_GET_REASON(ERR_peek_error()) - SSL_AD_REASON_OFFSET) {
    case SSL_AD_CERTIFICATE_EXPIRED:
        vgpu_certificate_expiry(ours, expiry);
        vgpu_explain(error,
                     "the host at %s says that the certificate in %s has expired (it ends %s); set "
                     "VGPU_CREDENTIALS to a new file from `vgpu-host tenant add --renew`",
                     settings->host, settings->credentials, expiry);
        return true;
    case SSL_AD_UNKNOWN_CA:
        vgpu_explain(error,
                     "the host at %s does not trust the CA that signed the certificate in %s; set "
                     "VGPU_CREDENTIALS to a file that this host issued",
                     settings->host, settings->credentials);
        return true;
    case SSL_AD_BAD_CERTIFICATE:
    case SSL_AD_UNSUPPORTED_CERTIFICATE:
    case SSL_AD_CERTIFICATE_UNKNOWN:
    case SSL_AD_DECRYPT_ERROR:
        vgpu_explain(
            error,
            "the host at %s does not accept the certificate in %s as a tenant's; check the "
            "host's clock, and that VGPU_CREDENTIALS is from `vgpu-host tenant add`",
            settings->host, settings->credentials);
        return true;
    default:
        return false;
    }
}

vgpu_status vgpu_diagnose(SSL *tls, vgpu_status status, const struct vgpu_settings *settings,
                          struct vgpu_error *error)
{
    if (status == VGPU_TIMEOUT && SSL_is_init_finished(tls))
        vgpu_explain(error,
                     "the host at %s did not start a session within %u s; its GPU driver may be "
                     "slow to start, so raise VGPU_TIMEOUT",
                     settings->host, settings->timeout);
    else if (status == VGPU_TIMEOUT)
        vgpu_explain(error,
                     "%s took the connection but said nothing for %u s; check that VGPU_HOST names "
                     "a running vgpu host, or raise VGPU_TIMEOUT",
                     settings->host, settings->timeout);
    else if (status == VGPU_CLOSED)
        vgpu_explain(error,
                     "%s closed the connection before a session began; check that VGPU_HOST names "
                     "a vgpu host, and see that host's log",
                     settings->host);
    else if (SSL_get_verify_result(tls) != X509_V_OK)
        explain_our_verdict(tls, settings, error);
    else if (status != VGPU_DENIED || !explain_their_verdict(tls, settings, error))
        vgpu_explain(error, "%s does not answer as a vgpu host does (%s); check VGPU_HOST",
                     settings->host,
                     status == VGPU_DENIED ? vgpu_openssl_reason() : vgpu_status_text(status));
    ERR_clear_error();
    return status;
}
