/* What a tenant may see of its own sessions, and do to them: `vgpu smi` and `vgpu kill`. No worker
 * is asked, so none wakes. Of other tenants it tells only how many programs are queued. */
#ifndef VGPU_DAEMON_NET_SESSION_QUERY_H
#define VGPU_DAEMON_NET_SESSION_QUERY_H

#include "host/daemon/net/connection.h"

/* For a client whose standing has been checked. The caller gives up the connection. */
void vgpu_session_query_answer(const struct vgpu_client_connections *connections,
                               struct vgpu_client_connection *connection,
                               const struct vgpu_session_request *request);

#endif
