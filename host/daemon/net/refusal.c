#include "host/daemon/net/refusal.h"

#include "codec/base/log.h"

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

void vgpu_refusal_record(struct vgpu_refusals *refusals, const char *client,
                         const X509 *certificate, enum vgpu_refusal_kind kind, const char *message)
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
    refusals->counts[kind]++;
}
