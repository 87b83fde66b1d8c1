#include "host/daemon/session/audit.h"

#include <inttypes.h>

const char *const vgpu_refusal_names[VGPU_REFUSAL_KINDS] = {
    [VGPU__REFUSAL__REASON__OTHER] = "other",
    [VGPU__REFUSAL__REASON__VERSION] = "version",
    [VGPU__REFUSAL__REASON__FULL] = "full",
    [VGPU__REFUSAL__REASON__UNKNOWN_TENANT] = "unknown_tenant",
    [VGPU__REFUSAL__REASON__REVOKED] = "revoked",
    [VGPU__REFUSAL__REASON__DRIVER] = "driver",
    [VGPU__REFUSAL__REASON__DRAINING] = "draining",
    [VGPU_REFUSAL_TLS] = "tls",
};

void vgpu_audit_session(enum vgpu_log_level level, const char *event,
                        const struct vgpu_host_session *session, const char *message)
{
    const struct vgpu_client *client = &session->client;
    char number[24], worker[24];
    snprintf(number, sizeof number, "%" PRIu64, session->number);
    snprintf(worker, sizeof worker, "%d", (int)session->worker);
    struct vgpu_log_field fields[] = {{"event", event},
                                      {"session", number},
                                      {"tenant", session->tenant->name},
                                      {"serial", session->serial},
                                      {"client", client->address},
                                      {"transport", vgpu_session_transport(session)},
                                      {"worker", worker},
                                      {"program", client->program},
                                      {"pod", *client->pod ? client->pod : NULL},
                                      {"namespace", *client->pod ? client->pod_namespace : NULL},
                                      {0}};
    vgpu_log_fields(level, fields, "%s", message);
}

void vgpu_audit_tenant(enum vgpu_log_level level, const char *event,
                       const struct vgpu_tenant *tenant, const char *message)
{
    struct vgpu_log_field fields[] = {{"event", event}, {"tenant", tenant->name}, {0}};
    vgpu_log_fields(level, fields, "%s", message);
}

void vgpu_audit_refusal(struct vgpu_daemon *daemon, const char *client, const X509 *certificate,
                        enum vgpu_refusal_kind kind, const char *message)
{
    char tenant[VGPU_SUBJECT_BYTES], serial[VGPU_SERIAL_BYTES];
    bool has_name = certificate && vgpu_certificate_subject(certificate, tenant);
    if (certificate)
        vgpu_certificate_serial(certificate, serial);
    struct vgpu_log_field fields[] = {{"event", "refuse"},
                                      {"reason", vgpu_refusal_names[kind]},
                                      {"tenant", has_name ? tenant : NULL},
                                      {"serial", certificate ? serial : NULL},
                                      {"client", client},
                                      {0}};
    vgpu_log_fields(VGPU_LOG_WARN, fields, "%s", message);
    daemon->refusals[kind]++;
}
