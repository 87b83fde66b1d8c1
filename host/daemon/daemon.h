/* `vgpu-host serve`. One libevent thread owns everything here and in the modules that take a
 * vgpu_daemon. It waits for no connection and no worker, never loads the GPU driver, and carries
 * none of a session's data:
 *
 *   listener    accepts connections
 *   connection        tells a channel from a control connection, and runs TLS on the latter
 *   admission   judges the Hello
 *   offer       tells a sidecar what its tenant could have
 *   session     owns one worker process, and times its grace period
 *   hand-off     passes a worker its client's connections
 *   tenant      follows the configs, and keeps each tenant's account
 *   time slices       shares each device's time by its schedule
 *   overuse     ends sessions that hold more than could be refused
 *   trust       follows the certificates
 *   prefork worker       keeps a worker ready for a tenant's next session
 *   share       keeps what one session exports for its tenant's others
 *   admin       answers the operator's commands, and metrics a scraper's */
#ifndef VGPU_DAEMON_DAEMON_H
#define VGPU_DAEMON_DAEMON_H

#include <event2/event.h>
#include <openssl/types.h>
#include <sys/queue.h>

#include "host/daemon/config/config.h"
#include "host/daemon/config/trust.h"
#include "host/daemon/tenant/schedule.h"
#include "host/daemon/tenant/worker_process.h"

/* A Refusal's reason, or a failed handshake. */
enum vgpu_refusal_kind {
    VGPU_REFUSAL_TLS = VGPU__REFUSAL__REASON__DRAINING + 1,
    VGPU_REFUSAL_KINDS
};

enum vgpu_listener_role {
    VGPU_LISTENER_TCP,
    VGPU_LISTENER_UNIX,
    VGPU_LISTENER_ADMIN,
    VGPU_LISTENER_METRICS,
    VGPU_LISTENER_COUNT
};

struct vgpu_daemon {
    const struct vgpu_host_config *config;
    struct vgpu_worker_recipe recipe;
    Vgpu__WorkerReady *driver; /* what the probe found */
    uint64_t ram_size;
    struct vgpu_trust trust;
    struct event_base *events;
    struct vgpu_listener *listeners[VGPU_LISTENER_COUNT];
    char address[VGPU_ADDRESS_TEXT_BYTES];         /* of the TCP listener */
    char metrics_address[VGPU_ADDRESS_TEXT_BYTES]; /* or empty */
    bool has_warned_of_cache, is_draining;
    int64_t started;       /* 0 until it serves */
    int64_t stop_deadline; /* 0 until told to stop */

    TAILQ_HEAD(, vgpu_client_connection) pending; /* connections without a session, oldest first */
    unsigned pending_count, pending_limit;
    TAILQ_HEAD(, vgpu_host_session) sessions; /* each with a worker that has not been reaped */
    unsigned worker_count;
    unsigned session_count, monitor_count; /* those of them that are not ending */
    uint64_t sessions_started, worker_failures, resumes;
    struct vgpu_ending *history; /* a ring; see history.h */
    uint64_t ending_count;
    uint64_t refusals[VGPU_REFUSAL_KINDS];
    TAILQ_HEAD(, vgpu_tenant) tenants;
    struct vgpu_schedule schedules[VGPU_HOST_DEVICE_MAX];
    struct event *slice_timer;
    void *exports; /* a tsearch tree; see ipc.h */
    unsigned shared_fds_left;
    TAILQ_HEAD(, vgpu_admin_call) admin_calls;
};

/* Serves until SIGTERM or SIGINT. Once clients can connect it prints a line that says so; or,
 * unless `ready_fd` is -1, writes its address there and closes that. */
VGPU_MUST_CHECK vgpu_status vgpu_daemon_serve(const struct vgpu_host_config *config, int ready_fd,
                                              struct vgpu_error *error);

/* Takes up certificates and configs that have changed, or all of them if `forced`. */
void vgpu_daemon_refresh(struct vgpu_daemon *daemon, bool forced);

#endif
