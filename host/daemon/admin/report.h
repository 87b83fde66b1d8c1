/* The daemon's state as JSON, as docs/operations.md describes it. The caller releases each. */
#ifndef VGPU_DAEMON_ADMIN_REPORT_H
#define VGPU_DAEMON_ADMIN_REPORT_H

#include <jansson.h>

#include "host/daemon/admin/subsystems.h"

json_t *vgpu_report_status(const struct vgpu_subsystems *host);
json_t *vgpu_report_sessions(const struct vgpu_subsystems *host);
json_t *vgpu_report_tenants(const struct vgpu_subsystems *host);

/* The part of a tenant's report that needs no running host. `fault` is empty if its file is good,
 * and `settings` is null if it has never been. */
json_t *vgpu_report_tenant_config(const char *name, const struct vgpu_tenant_config *settings,
                                  const char *fault);

/* A JSON string of any bytes, made safe to print. */
json_t *vgpu_report_text(const char *text);

#endif
