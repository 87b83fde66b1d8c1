#include "host/daemon/session/audit.h"

#include <inttypes.h>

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
