/* What sessions have exported for other processes: the driver's IPC handles and descriptors. A
 * client sees only a token, which finds nothing for another tenant, or once its session has ended.
 */
#ifndef VGPU_DAEMON_SESSION_IPC_H
#define VGPU_DAEMON_SESSION_IPC_H

#include "host/common/worker_ipc.h"
#include "host/daemon/session/session.h"

/* Acts on a WorkerShare, and answers it. An error means that the worker broke the protocol. */
VGPU_MUST_CHECK vgpu_status vgpu_ipc_export_serve(struct vgpu_host_session *session,
                                                  struct vgpu_worker_ipc_message *message);

void vgpu_ipc_exports_withdraw_all(struct vgpu_host_session *session);

#endif
