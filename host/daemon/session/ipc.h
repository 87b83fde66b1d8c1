/* What sessions have exported for other processes: the driver's IPC handles and descriptors. A
 * client sees only a token, which finds nothing for another tenant, or after the exporting session
 * has ended. */
#ifndef VGPU_DAEMON_SESSION_IPC_H
#define VGPU_DAEMON_SESSION_IPC_H

#include <sys/queue.h>

#include "host/common/worker_ipc.h"
#include "host/daemon/config/snapshot.h"

/* Those of all sessions. It starts as zeros, but for `fds_left`. */
struct vgpu_ipc_exports {
    void *tree; /* for tsearch, by tenant and token */
    unsigned count, fds_left;
};

/* One session's. Set the first three members; the rest starts as zeros. */
struct vgpu_ipc_exporter {
    struct vgpu_ipc_exports *all;
    const char *tenant;
    uint64_t session; /* its number, for the log */
    LIST_HEAD(, vgpu_ipc_export) exports;
    unsigned export_count, fd_count;
};

/* Acts on a WorkerIpcRequest, and answers on the socket `ipc`. An error means that the worker broke
 * the protocol. */
VGPU_MUST_CHECK vgpu_status vgpu_ipc_exporter_serve(struct vgpu_ipc_exporter *exporter, int ipc,
                                                    struct vgpu_worker_ipc_message *message);

/* Withdraws all that it has exported. */
void vgpu_ipc_exporter_fini(struct vgpu_ipc_exporter *exporter);

json_t *vgpu_ipc_exporter_save(const struct vgpu_ipc_exporter *exporter);
bool vgpu_ipc_exporter_load(struct vgpu_ipc_exporter *exporter, const json_t *saved);

#endif
