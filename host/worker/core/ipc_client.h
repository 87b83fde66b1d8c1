/* Exports and finds IPC handles through the daemon (host/daemon/session/ipc.h). Any thread may call
 * these. */
#ifndef VGPU_WORKER_CORE_IPC_CLIENT_H
#define VGPU_WORKER_CORE_IPC_CLIENT_H

#include <pthread.h>

#include "host/common/worker_ipc.h"
#include "proto/session.h"

enum vgpu_ipc_export_kind {
    VGPU_EXPORTED_MEMORY,
    VGPU_EXPORTED_EVENT,
    VGPU_EXPORTED_POINTER, /* into a pool */
    VGPU_EXPORTED_POOL,    /* this and the next are descriptors */
    VGPU_EXPORTED_PHYSICAL,
};

struct vgpu_ipc_export {
    enum vgpu_ipc_export_kind kind;
    vgpuToken token;
    unsigned char content[VGPU_IPC_EXPORT_CONTENT_BYTES];
    int fd;        /* or -1 */
    uint64_t loan; /* see ledger.h. The token carries it */
};

struct vgpu_ipc_client {
    pthread_mutex_t asking; /* held from a question to its answer */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool is_answered;
    struct vgpu_worker_ipc_message answer;
};

void vgpu_ipc_client_init(struct vgpu_ipc_client *ipc_client);

/* Both wait for the daemon. `export` picks the token, and the daemon gets a copy of the descriptor.
 * `find` takes a kind and a token, and the caller closes the descriptor that it gives. */
bool vgpu_ipc_client_export(struct vgpu_ipc_client *ipc_client, struct vgpu_ipc_export *exported);
bool vgpu_ipc_client_find(struct vgpu_ipc_client *ipc_client, struct vgpu_ipc_export *exported);

void vgpu_ipc_client_withdraw(const struct vgpu_ipc_export *exported);

/* For the main thread, which reads the IPC socket. Takes over the message. */
VGPU_MUST_CHECK vgpu_status vgpu_ipc_client_receive(struct vgpu_ipc_client *ipc_client,
                                                    struct vgpu_worker_ipc_message *message);

#endif
