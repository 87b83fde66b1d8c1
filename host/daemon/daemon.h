/* `vgpu-host serve`. One libevent thread owns everything here and in the modules that take a
 * vgpu_daemon. It waits for no peer and no worker, never loads the GPU driver, and carries none of
 * a session's data:
 *
 *   listener    accepts connections
 *   peer        tells a channel from a control connection, and runs TLS on the latter
 *   admission   judges the Hello
 *   session     owns one worker process, and passes it its channel
 *   spare       keeps a worker ready for the next session
 *   share       keeps what one session exports for its tenant's others
 *   admin       answers the operator's commands */
#ifndef VGPU_DAEMON_DAEMON_H
#define VGPU_DAEMON_DAEMON_H

#include <event2/event.h>
#include <openssl/types.h>
#include <sys/queue.h>

#include "host/daemon/config.h"
#include "host/daemon/spare.h"

enum vgpu_listener_role {
    VGPU_LISTENER_TCP,
    VGPU_LISTENER_UNIX,
    VGPU_LISTENER_ADMIN,
    VGPU_LISTENER_COUNT
};

struct vgpu_daemon {
    const struct vgpu_host_config *config;
    struct vgpu_worker_recipe recipe;
    struct vgpu_spare spare;
    Vgpu__WorkerReady *driver; /* what the probe found */
    SSL_CTX *tls;
    struct event_base *events;
    struct vgpu_listener *listeners[VGPU_LISTENER_COUNT];
    char address[VGPU_ADDRESS_TEXT_BYTES]; /* of the TCP listener */
    bool has_warned_of_cache;
    int64_t started;
    int64_t stop_deadline; /* 0 until told to stop */

    TAILQ_HEAD(, vgpu_peer) strangers; /* connections without a session, oldest first */
    unsigned stranger_count, stranger_limit;
    TAILQ_HEAD(, vgpu_host_session) sessions; /* each with a worker that has not been reaped */
    unsigned worker_count;
    unsigned session_count; /* those of them that are not ending */
    uint64_t sessions_started;
    void *shares; /* a tsearch tree; see share.h */
    unsigned shared_fds_left;
    TAILQ_HEAD(, vgpu_admin_call) admin_calls;
};

/* Serves until SIGTERM or SIGINT. Once clients can connect it prints a line that says so; or,
 * unless `ready_fd` is -1, writes its address there and closes that. */
VGPU_MUST_CHECK vgpu_status vgpu_daemon_serve(const struct vgpu_host_config *config, int ready_fd,
                                              struct vgpu_error *error);

#endif
