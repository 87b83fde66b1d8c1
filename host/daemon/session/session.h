/* A session as the daemon sees it: a worker process, and a control connection, which it can
 * outlive if its client resumes. It stays in the daemon's list until its worker has been reaped, so
 * its pid can't be stale. */
#ifndef VGPU_DAEMON_SESSION_SESSION_H
#define VGPU_DAEMON_SESSION_SESSION_H

#include "auth/certificate.h"
#include "auth/session_key.h"
#include "codec/wire/frame.h"
#include "codec/wire/greeting.h"
#include "host/daemon/net/connection.h"
#include "host/daemon/tenant/tenant.h"

#define VGPU_CLIENT_LEFT "the client left"

enum vgpu_session_state {
    VGPU_SESSION_STARTING,  /* the worker is loading the driver */
    VGPU_SESSION_ATTACHING, /* the client has the key, and no channel has proved it */
    VGPU_SESSION_ACTIVE,
    VGPU_SESSION_SUSPENDED, /* its client's connections have broken, and the grace period runs */
    VGPU_SESSION_ENDING,    /* the worker has been told to exit */
    VGPU_SESSION_KILLED,
};

/* All safe to print. But for the address, it is the client's own word. */
struct vgpu_client {
    char address[VGPU_ADDRESS_TEXT_BYTES];
    char program[VGPU_PROGRAM_BYTES];
    char machine[96];
    char pod[VGPU_POD_NAME_BYTES], pod_namespace[VGPU_POD_NAME_BYTES];
    uint32_t pid;
    uint64_t started;
};

/* By the host's numbers. */
struct vgpu_device_list {
    uint8_t each[VGPU_HOST_DEVICE_MAX];
    size_t count;
};

struct vgpu_host_session {
    TAILQ_ENTRY(vgpu_host_session) place;
    struct vgpu_daemon *daemon;
    enum vgpu_session_state state;
    int64_t started, deadline; /* the latter for leaving this state */
    uint64_t number;
    uint32_t version;
    uint8_t id[VGPU_SESSION_ID_BYTES];
    struct vgpu_session_key key;
    uint8_t liveness_socket_secret[VGPU_SESSION_ID_BYTES];
    struct vgpu_client_connection *connection,
        *liveness_socket; /* either may be null, and both are once it is ending */
    bool resumes, asks_last_end;
    bool awaits_verdict; /* it ended as its worker did, whose exit status will say why */
    unsigned grace;      /* in seconds, as the client was told */
    uint64_t resume_count;

    pid_t worker;
    int ipc;
    struct event *ipc_readable;
    unsigned channels_passed;
    bool has_ucx; /* its worker was started for that transport */
    Vgpu__Transport transport;
    LIST_HEAD(, vgpu_dialler) diallers;
    int64_t dials_paid_by; /* see dialler.c */
    LIST_HEAD(, vgpu_ipc_export) exports;
    unsigned export_count, shared_fd_count;

    struct vgpu_tenant *tenant;
    bool is_monitor;        /* it serves NVML */
    struct vgpu_seat *seat; /* null for a monitor */
    LIST_ENTRY(vgpu_host_session) seated;
    struct vgpu_device_list asked_for; /* empty if it takes all of its tenant's */
    uint64_t ram;                      /* its worker's, when last measured */
    uint64_t calls_seen;
    int64_t active_at; /* when it was last seen to make a call, or to wait in one */

    char serial[VGPU_SERIAL_BYTES];
    time_t certificate_start;
    struct vgpu_client client;
};

struct vgpu_session_request {
    struct vgpu_tenant *tenant;
    const X509 *certificate;
    const Vgpu__Hello *hello;
    uint32_t version;
    struct vgpu_device_list asked_for;
};

/* On success the session has adopted `connection`, and will answer its Hello. */
VGPU_MUST_CHECK vgpu_status vgpu_session_start(struct vgpu_client_connection *connection,
                                               const struct vgpu_session_request *request,
                                               struct vgpu_error *error);

/* Whether its tenant may use a Vgpu__Transport. */
bool vgpu_session_may_use(const struct vgpu_host_session *session, uint32_t transport);

/* Whether its worker may have links to other hosts'. */
bool vgpu_session_may_link(const struct vgpu_host_session *session);

/* Its control connection has broken. */
void vgpu_session_lose_control(struct vgpu_host_session *session);

/* Closes its connections and the IPC socket, if that has not happened yet. */
void vgpu_session_end(struct vgpu_host_session *session, const char *why);

/* The same by the operator's will, of which the client is told. */
void vgpu_session_evict(struct vgpu_host_session *session, Vgpu__Refusal__Reason reason,
                        const char *why);

/* `shm` or `tls`; null until a channel has attached. */
const char *vgpu_session_transport(const struct vgpu_host_session *session);

void vgpu_sessions_end(struct vgpu_daemon *daemon);

/* Moves on each session whose deadline is not after `now`, and ends those that have been idle for
 * too long. */
void vgpu_sessions_expire(struct vgpu_daemon *daemon, int64_t now);

/* Reaps one child that has exited, and frees its session; false if there was none. */
bool vgpu_sessions_reap(struct vgpu_daemon *daemon);

/* Frees the ended sessions whose workers are still there, when the daemon can wait no longer. */
void vgpu_sessions_abandon(struct vgpu_daemon *daemon);

#endif
