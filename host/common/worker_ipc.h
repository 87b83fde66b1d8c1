/* The IPC socket between the daemon and one worker: a SOCK_SEQPACKET pair that carries one control
 * frame per packet, and at most one descriptor with it. */
#ifndef VGPU_HOST_COMMON_WORKER_IPC_H
#define VGPU_HOST_COMMON_WORKER_IPC_H

#include <stdbool.h>

#include "codec/wire/frame.h"

/* A daemon adopts only workers that have its own number here. Raise it with any change to these
 * messages that the other side could not ignore, or to the layout or meaning of an account. */
enum {
    VGPU_WORKER_INTERFACE = 1
};

/* The descriptors that a worker starts with. One that it is not given is /dev/null. */
enum {
    VGPU_WORKER_IPC_FD = 3,
    VGPU_ACCOUNT_FD,    /* host/common/account.h */
    VGPU_CACHE_FD,      /* the tenant's own folder */
    VGPU_BOARD_FD,      /* an empty file, the same for all workers, that software devices lock */
    VGPU_UCX_PLUGIN_FD, /* that of the worker's own release, whatever is installed by now */
    VGPU_FIRST_FREE_FD,
};

enum {
    VGPU_IPC_EXPORT_TOKEN_BYTES = 32,
    VGPU_IPC_EXPORT_CONTENT_BYTES = 64,
};

struct vgpu_worker_ipc_message {
    uint16_t method;
    ProtobufCMessage *body; /* of the type that `method` names */
    int fd;                 /* or -1; set it to -1 to keep the descriptor */
};

bool vgpu_worker_ipc_is_open(int ipc);

/* `fd` is -1 for none. A deadline of 0 never waits, and gives VGPU_TIMEOUT instead. */
VGPU_MUST_CHECK vgpu_status vgpu_worker_ipc_send(int ipc, uint16_t method,
                                                 const ProtobufCMessage *body, int fd,
                                                 int64_t deadline);

VGPU_MUST_CHECK vgpu_status vgpu_worker_ipc_receive(int ipc, int64_t deadline,
                                                    struct vgpu_worker_ipc_message *message);

void vgpu_worker_ipc_message_fini(struct vgpu_worker_ipc_message *message);

#endif
