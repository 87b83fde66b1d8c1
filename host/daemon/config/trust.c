#include "host/daemon/config/trust.h"

#include <openssl/ssl.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"

#define WARNING_INTERVAL (VGPU_SECOND * 24 * 3600)

static bool restamp(struct vgpu_trust *trust, const char *folder)
{
    static const char *const FILES[] = {VGPU_FOLDER_HOST_KEY, VGPU_FOLDER_HOST_CERTIFICATE,
                                        VGPU_FOLDER_AUTHORITIES};
    _Static_assert(VGPU_COUNT(FILES) == VGPU_COUNT(trust->stamps), "one for each");
    return vgpu_stamps_renew(trust->stamps, folder, FILES, VGPU_COUNT(FILES));
}

static void warn_if_expiring(const X509 *certificate, const char *whose, const char *remedy)
{
    if (!vgpu_certificate_expires_soon(certificate))
        return;
    char date[VGPU_DATE_BYTES];
    vgpu_certificate_expiry(certificate, date);
    vgpu_log(VGPU_LOG_WARN, "%s certificate %s on %s; %s", whose,
             vgpu_certificate_expired(certificate) ? "has expired" : "expires", date, remedy);
}

static void warn_of_expiry(struct vgpu_trust *trust)
{
    trust->next_warning = vgpu_now() + WARNING_INTERVAL;
    warn_if_expiring(trust->host.identity.certificate, "this host's",
                     "clients refuse an expired one, so run `vgpu-host init --renew`");
    for (int i = 0; i < sk_X509_num(trust->host.authorities); i++)
        warn_if_expiring(sk_X509_value(trust->host.authorities, i), "a CA's",
                         "add its successor to " VGPU_FOLDER_AUTHORITIES ", or remove it");
}

static vgpu_status load(struct vgpu_trust *trust, const char *folder, struct vgpu_error *error)
{
    struct vgpu_credentials host;
    VGPU_TRY(vgpu_folder_load_host(folder, &host, error));
    SSL_CTX *tls;
    vgpu_status status = vgpu_credentials_context(&host, VGPU_TLS_SERVER, &tls, error);
    if (status == VGPU_OK && !trust->takes_any_issuer)
        status = vgpu_credentials_narrow(&host, tls, error);
    if (status != VGPU_OK) {
        SSL_CTX_free(tls);
        vgpu_credentials_fini(&host);
        return status;
    }
    vgpu_trust_fini(trust);
    trust->tls = tls;
    trust->host = host;
    warn_of_expiry(trust);
    return VGPU_OK;
}

vgpu_status vgpu_trust_init(struct vgpu_trust *trust, const char *folder, bool takes_any_issuer,
                            struct vgpu_error *error)
{
    *trust = (struct vgpu_trust){.takes_any_issuer = takes_any_issuer};
    restamp(trust, folder);
    return load(trust, folder, error);
}

void vgpu_trust_fini(struct vgpu_trust *trust)
{
    SSL_CTX_free(trust->tls);
    trust->tls = NULL;
    vgpu_credentials_fini(&trust->host);
}

void vgpu_trust_refresh(struct vgpu_trust *trust, const char *folder, bool forced)
{
    bool is_news = restamp(trust, folder) || forced;
    /* What failed for want of descriptors or memory may work now, with no change to the files. */
    if (is_news || trust->is_stale) {
        struct vgpu_error error;
        trust->is_stale = load(trust, folder, &error) != VGPU_OK;
        if (trust->is_stale && is_news)
            vgpu_log(VGPU_LOG_ERROR, "keeping the old certificates: %s", error.text);
        else if (!trust->is_stale)
            vgpu_log(VGPU_LOG_INFO, "read the certificates again");
    }
    if (vgpu_now() >= trust->next_warning)
        warn_of_expiry(trust);
}
