/* Connects a worker to another host, for copies between the two. The address is a tenant's word, so
 * nothing but a fixed greeting is sent to it, and the worker gets the connection only if a vgpu
 * host answers. Either way the worker hears one WorkerDial back, which gives no reason. */
#ifndef VGPU_DAEMON_SESSION_DIALLER_H
#define VGPU_DAEMON_SESSION_DIALLER_H

#include "host/daemon/session/session.h"

void vgpu_dialler_start(struct vgpu_host_session *session, const Vgpu__WorkerDial *request);

/* For either end of such a connection. */
void vgpu_dialler_tune(const struct vgpu_daemon *daemon, int fd);

void vgpu_diallers_cancel(struct vgpu_host_session *session);

#endif
