/* /metrics in Prometheus's text format, /healthz and /readyz. No label holds a client's words. */
#ifndef VGPU_DAEMON_ADMIN_METRICS_H
#define VGPU_DAEMON_ADMIN_METRICS_H

#include "codec/base/http.h"
#include "host/daemon/daemon.h"

/* Its argument is the daemon. */
vgpu_http_answer vgpu_metrics_answer;

#endif
