/* /metrics in Prometheus's text format, /healthz and /readyz. No label holds text that a client
 * sent. */
#ifndef VGPU_DAEMON_ADMIN_METRICS_H
#define VGPU_DAEMON_ADMIN_METRICS_H

#include "codec/base/http.h"
#include "host/daemon/admin/subsystems.h"

/* Its argument is a vgpu_subsystems. */
vgpu_http_answer vgpu_metrics_answer;

#endif
