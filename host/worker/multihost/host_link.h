/* A host link connects this worker to the same program's worker on another host. It is a TLS
 * channel that carries only packets, under a key that the client gives to all of its workers. The
 * daemon opens the connection, since a worker may not. Each link has a thread that reads it, and
 * only the transfer engine sends. */
#ifndef VGPU_WORKER_MULTIHOST_HOST_LINK_H
#define VGPU_WORKER_MULTIHOST_HOST_LINK_H

#include "auth/session_key.h"
#include "codec/base/address.h"
#include "codec/wire/greeting.h"
#include "host/worker/core/job.h"

/* Each link has a number that is never reused. This one is the route through the client, which is
 * always open. */
#define VGPU_THROUGH_CLIENT UINT64_C(0)

enum {
    VGPU_HOST_LINK_MAX = 4 * VGPU_HOST_MAX
};

/* The transfer engine's lock guards this. */
struct vgpu_host_links {
    struct vgpu_session *session;
    bool has_key;
    struct vgpu_session_key key;
    struct vgpu_remote_host {
        char address[VGPU_ADDRESS_TEXT_BYTES]; /* empty if there is none to dial */
        uint8_t session_id[VGPU_SESSION_ID_BYTES];
        bool is_dialling, has_failed;
        int64_t next_dial;
    } hosts[VGPU_HOST_MAX];
    struct vgpu_host_link *links[VGPU_HOST_LINK_MAX];
    uint64_t last_number;
};

/* For the transfer engine, with its lock held. `choose` returns false while the first link to that
 * host is being opened. `send` releases the lock; if it fails, the sink asks for
 * the bytes again. */
bool vgpu_host_links_choose(struct vgpu_host_links *links, unsigned host, uint64_t *link);
bool vgpu_host_links_is_open(const struct vgpu_host_links *links, uint64_t link);
void vgpu_host_links_send(struct vgpu_job *job, uint64_t link, const vgpuPacket *packet,
                          const void *bytes, size_t size);
void vgpu_host_links_sweep(struct vgpu_host_links *links);

/* For the main thread. These take the lock. `key` is null until the client has given one, and
 * then never changes. The others take over `fd`, which is -1 if the daemon's dialling failed. */
const struct vgpu_session_key *vgpu_host_links_key(struct vgpu_session *session);
void vgpu_host_links_take_dialled(struct vgpu_session *session, unsigned host, int fd);
void vgpu_host_links_take_incoming(struct vgpu_session *session, int fd, SSL *tls);

#endif
