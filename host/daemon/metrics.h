/* /metrics in Prometheus's text format, /healthz and /readyz. No label holds a client's words. */
#ifndef VGPU_DAEMON_METRICS_H
#define VGPU_DAEMON_METRICS_H

#include "host/daemon/daemon.h"

/* The caller binds it and frees it. Null for want of memory. */
struct evhttp *vgpu_metrics_create(struct vgpu_daemon *daemon);

#endif
