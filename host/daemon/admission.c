#include "host/daemon/admission.h"

#include "codec/base/log.h"
#include "codec/frame.h"
#include "codec/window.h"
#include "host/daemon/session.h"
#include "host/daemon/tenant.h"

enum {
    ENDING_ALLOWANCE = 16
};

static vgpu_status agree_version(const Vgpu__Hello *hello, uint32_t *version,
                                 struct vgpu_error *error)
{
    *version =
        hello->newest_version < VGPU_PROTOCOL_NEWEST ? hello->newest_version : VGPU_PROTOCOL_NEWEST;
    if (*version >= hello->oldest_version && *version >= VGPU_PROTOCOL_OLDEST)
        return VGPU_OK;
    return vgpu_fail(error, VGPU_DENIED,
                     "the client (vgpu %.32s) speaks protocol versions %u to %u, and the host "
                     "(vgpu " VGPU_VERSION ") %d to %d; upgrade the %s",
                     hello->release, hello->oldest_version, hello->newest_version,
                     VGPU_PROTOCOL_OLDEST, VGPU_PROTOCOL_NEWEST,
                     hello->oldest_version > VGPU_PROTOCOL_NEWEST ? "host" : "client");
}

static vgpu_status find_tenant(const struct vgpu_daemon *daemon, const X509 *certificate,
                               char name[VGPU_SUBJECT_BYTES], struct vgpu_error *error)
{
    if (!certificate || !vgpu_certificate_subject(certificate, name))
        return vgpu_fail(error, VGPU_DENIED,
                         "the certificate has no single common name to name its tenant; set "
                         "VGPU_CREDENTIALS to a file from `vgpu-host tenant add`");
    struct vgpu_error cause;
    vgpu_status status = vgpu_tenant_check(daemon->config->folder, name, &cause);
    if (status == VGPU_OK)
        return VGPU_OK;
    if (status == VGPU_NOT_FOUND)
        return vgpu_fail(
            error, VGPU_DENIED,
            "the tenant \"%s\" is not declared there, or was removed; have the "
            "operator run `vgpu-host tenant add`, and set VGPU_CREDENTIALS to its file",
            name);
    vgpu_log(VGPU_LOG_ERROR, "%s", cause.text);
    return vgpu_fail(error, VGPU_DENIED,
                     "the host cannot use its declaration of the tenant \"%s\"; have the operator "
                     "see its log",
                     name);
}

/* Workers that are on their way out hold no place, up to a point. */
static vgpu_status find_room(const struct vgpu_daemon *daemon, struct vgpu_error *error)
{
    unsigned most = daemon->config->max_sessions;
    unsigned ending = daemon->worker_count - daemon->session_count;
    if (daemon->session_count < most && ending < most + ENDING_ALLOWANCE)
        return VGPU_OK;
    return vgpu_fail(error, VGPU_DENIED,
                     "the host is full (max_sessions is %u); try again later, or have the operator "
                     "raise max_sessions",
                     most);
}

void vgpu_admit(struct vgpu_daemon *daemon, struct vgpu_peer *peer, const X509 *certificate,
                const Vgpu__Hello *hello)
{
    uint32_t version;
    char tenant[VGPU_SUBJECT_BYTES];
    struct vgpu_error error;
    if (agree_version(hello, &version, &error) != VGPU_OK)
        vgpu_peer_refuse(peer, VGPU__REFUSAL__REASON__VERSION, error.text);
    else if (find_tenant(daemon, certificate, tenant, &error) != VGPU_OK)
        vgpu_peer_refuse(peer, VGPU__REFUSAL__REASON__UNKNOWN_TENANT, error.text);
    else if (find_room(daemon, &error) != VGPU_OK)
        vgpu_peer_refuse(peer, VGPU__REFUSAL__REASON__FULL, error.text);
    else if (hello->n_windows > VGPU_WINDOW_OFFER_MAX)
        vgpu_peer_refuse(peer, VGPU__REFUSAL__REASON__OTHER,
                         "the client offered more address windows than the protocol allows");
    else if (vgpu_session_start(daemon, peer, tenant, version, hello, &error) != VGPU_OK)
        vgpu_peer_refuse(peer, VGPU__REFUSAL__REASON__OTHER, error.text);
}
