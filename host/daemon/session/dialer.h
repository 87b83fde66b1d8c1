/* Opens a host link: connects a worker to another host, for copies between the two. The tenant
 * chose the address, so only a fixed greeting is sent to it, and the worker gets the connection
 * only if a vgpu host answers. Either way the worker gets one WorkerDial back, which gives no
 * reason. */
#ifndef VGPU_DAEMON_SESSION_DIALER_H
#define VGPU_DAEMON_SESSION_DIALER_H

#include "host/daemon/session/session.h"

void vgpu_link_dialer_start(struct vgpu_host_session *session, const Vgpu__WorkerDial *request);

/* Sets the timeouts of a host link's socket, at either end. */
void vgpu_link_dialer_tune(const struct vgpu_host_config *config, int fd);

/* With `give_up` the worker is told, as if no host had answered. */
void vgpu_link_dialers_cancel(struct vgpu_host_session *session);
void vgpu_link_dialers_give_up(struct vgpu_host_session *session);

#endif
