#include "host/daemon/session/audit.h"

#include <inttypes.h>

static void audit(enum vgpu_log_level level, const char *event,
                  const struct vgpu_host_session *session, const char *message, bool has_totals)
{
    const struct vgpu_client *client = &session->client;
    char number[24], worker[24];
    snprintf(number, sizeof number, "%" PRIu64, session->number);
    snprintf(worker, sizeof worker, "%d", (int)session->worker);
    char seconds[24], device_seconds[24], peak[24], launches[24];
    snprintf(seconds, sizeof seconds, "%.3f",
             (double)(vgpu_now() - session->started) / VGPU_SECOND);
    snprintf(device_seconds, sizeof device_seconds, "%.3f", session->usage.device_seconds);
    snprintf(peak, sizeof peak, "%" PRIu64, session->usage.peak_bytes);
    snprintf(launches, sizeof launches, "%" PRIu64, has_totals ? session->seat->launches : 0);
    struct vgpu_log_field fields[] = {{"event", event},
                                      {"session", number},
                                      {"tenant", session->tenant->name},
                                      {"user", *session->user ? session->user : NULL},
                                      {"serial", session->serial},
                                      {"client", client->address},
                                      {"transport", vgpu_session_transport(session)},
                                      {"worker", worker},
                                      {"program", client->program},
                                      {"pod", *client->pod ? client->pod : NULL},
                                      {"namespace", *client->pod ? client->pod_namespace : NULL},
                                      {has_totals ? "seconds" : NULL, seconds},
                                      {"device_seconds", device_seconds},
                                      {"peak_bytes", peak},
                                      {"launches", launches},
                                      {0}};
    vgpu_log_fields(level, fields, "%s", message);
}

void vgpu_audit_session(enum vgpu_log_level level, const char *event,
                        const struct vgpu_host_session *session, const char *message)
{
    audit(level, event, session, message, false);
}

void vgpu_audit_end(enum vgpu_log_level level, const char *event,
                    const struct vgpu_host_session *session, const char *message)
{
    audit(level, event, session, message, session->seat);
}
