/* A session as the daemon sees it: a worker process, and a control connection that it can outlive
 * once its channel is open. It stays in the list until its worker has been reaped, so its pid is
 * never stale. */
#ifndef VGPU_DAEMON_SESSION_SESSION_H
#define VGPU_DAEMON_SESSION_SESSION_H

#include "auth/certificate.h"
#include "auth/session_key.h"
#include "codec/wire/frame.h"
#include "codec/wire/greeting.h"
#include "host/daemon/room/arbiter.h"
#include "host/daemon/session/drain.h"
#include "host/daemon/session/history.h"
#include "host/daemon/session/ipc.h"
#include "host/daemon/tenant/tenant.h"
#include "host/daemon/usage/recorder.h"

#define VGPU_CLIENT_LEFT "the client left"

enum vgpu_session_state {
    VGPU_SESSION_STARTING,  /* the worker is loading the driver */
    VGPU_SESSION_ATTACHING, /* the client has the key, and no channel has proved it */
    VGPU_SESSION_ACTIVE,
    VGPU_SESSION_SUSPENDED, /* its client's connections have broken, and the grace period runs */
    VGPU_SESSION_ENDING,    /* the worker has been told to exit */
    VGPU_SESSION_KILLED,
};

/* How a session reaches its client. net/connection.h implements these, and says what each does. */
struct vgpu_client_connection;
struct vgpu_host_session;
struct vgpu_client_connection_ops {
    void (*adopt)(struct vgpu_client_connection *connection, struct vgpu_host_session *session);
    vgpu_status (*send)(struct vgpu_client_connection *connection, uint16_t method,
                        const ProtobufCMessage *message);
    void (*dismiss)(struct vgpu_client_connection *connection, Vgpu__Refusal__Reason reason,
                    const char *text);
    void (*refuse)(struct vgpu_client_connection *connection, Vgpu__Refusal__Reason reason,
                   const char *text);
    void (*destroy)(struct vgpu_client_connection *connection);
};

enum {
    VGPU_WAKE_BUCKETS = 9
};

struct vgpu_parking_totals {
    uint64_t parks, wakes, wakes_within[VGPU_WAKE_BUCKETS];
    double wake_seconds;
};

struct vgpu_sessions {
    struct vgpu_tenants *tenants;
    const struct vgpu_client_connection_ops *connection_ops;
    TAILQ_HEAD(, vgpu_host_session)
    list; /* oldest first; each has a worker that is not yet reaped */
    unsigned worker_count;
    unsigned session_count, monitor_count; /* those of them that are not ending */
    uint64_t sessions_started, worker_failures, resumes;
    bool is_draining; /* no new session is admitted, but for NVML */
    struct vgpu_drain drain;
    struct vgpu_history history;
    struct vgpu_ipc_exports exports;
    struct vgpu_arbiter arbiter;
    struct vgpu_parking_totals parking;
    struct vgpu_recorder *recorder; /* not owned */
    /* Called before a session's totals are logged, or its seat is cleared. It may be null. */
    void (*collect_usage)(struct vgpu_sessions *sessions);
    struct {
        int64_t collected_at;
        uint64_t unused_nanoseconds[VGPU_HOST_DEVICE_MAX];
        uint64_t idle_nanoseconds[VGPU_HOST_DEVICE_MAX]; /* from before that, for late reports */
    } usage;
};

/* By the host's numbers. */
struct vgpu_device_list {
    uint8_t each[VGPU_HOST_DEVICE_MAX];
    size_t count;
};

/* See usage.h. */
struct vgpu_session_usage {
    uint64_t timed_seen[VGPU_HOST_DEVICE_MAX], sampled_seen[VGPU_HOST_DEVICE_MAX];
    uint64_t held_bytes, peak_bytes;
    double device_seconds;
};

struct vgpu_host_session {
    TAILQ_ENTRY(vgpu_host_session) place;
    struct vgpu_sessions *all;
    const struct vgpu_machine *machine;
    enum vgpu_session_state state;
    int64_t started, deadline; /* the latter for leaving this state */
    uint64_t number;
    uint32_t version;
    uint8_t id[VGPU_SESSION_ID_BYTES];
    struct vgpu_session_key key;
    uint8_t liveness_socket_secret[VGPU_SESSION_ID_BYTES];
    /* Either may be null, and both are once it is ending. */
    struct vgpu_client_connection *connection, *liveness_socket;
    bool asks_last_end;
    bool awaits_verdict; /* its worker has closed, and its exit status will say why */
    unsigned grace;      /* in seconds, as the client was told */
    uint64_t resume_count;

    pid_t worker;
    int ipc;
    struct event *ipc_readable;
    unsigned channels_passed;
    bool has_ucx; /* its worker was started for that transport */
    Vgpu__Transport transport;
    LIST_HEAD(, vgpu_link_dialer) dialers;
    int64_t dials_paid_by; /* see dialer.c */
    struct vgpu_ipc_exporter exporter;

    struct vgpu_tenant *tenant;
    bool is_monitor;                   /* it serves NVML */
    struct vgpu_seat *seat;            /* null for a monitor */
    struct vgpu_device_list asked_for; /* empty if it takes all of its tenant's */
    uint64_t ram;                      /* its worker's, when last measured */
    uint64_t granted_ram;              /* what that was when its cgroup last had room */
    struct vgpu_occupant occupant;     /* while it has a seat */
    struct vgpu_session_usage usage;
    uint64_t calls_seen;
    int64_t active_at; /* when it was last seen to make a call, or to wait in one */

    char serial[VGPU_SERIAL_BYTES];
    char user[VGPU_SUBJECT_BYTES]; /* empty if its certificate names no person */
    time_t certificate_start;
    struct vgpu_client client;
};

struct vgpu_session_request {
    struct vgpu_tenant *tenant;
    const X509 *certificate;
    const Vgpu__Hello *hello;
    const char *address; /* the client's */
    uint32_t version;
    struct vgpu_device_list asked_for;
};

/* Registers with `tenants`, to end sessions that a changed config revokes. Sessions may export up
 * to `exported_fd_max` descriptors in all. */
void vgpu_sessions_init(struct vgpu_sessions *sessions, struct vgpu_tenants *tenants,
                        struct vgpu_recorder *recorder,
                        const struct vgpu_client_connection_ops *connection_ops,
                        unsigned exported_fd_max);

/* Call vgpu_sessions_end first. It kills the workers that are left. It may be given zeros. */
void vgpu_sessions_fini(struct vgpu_sessions *sessions);

/* On success the session has adopted `connection`, and will answer its Hello. */
VGPU_MUST_CHECK vgpu_status vgpu_session_start(struct vgpu_sessions *sessions,
                                               struct vgpu_client_connection *connection,
                                               const struct vgpu_session_request *request,
                                               struct vgpu_error *error);

/* Lists and counts one that has a worker. False if there is no memory to listen to that. */
bool vgpu_sessions_insert(struct vgpu_sessions *sessions, struct vgpu_host_session *session);

/* Whether its tenant may use a Vgpu__Transport. */
bool vgpu_session_may_use(const struct vgpu_host_session *session, uint32_t transport);

/* Whether its worker may open host links, which connect it to workers on other hosts. */
bool vgpu_session_may_link(const struct vgpu_host_session *session);

/* Its control connection has broken. */
void vgpu_session_lose_control(struct vgpu_host_session *session);

/* Closes its connections and the IPC socket, if that has not happened yet. */
void vgpu_session_end(struct vgpu_host_session *session, const char *why);

/* The same, when the host or its operator ends it. The client is told why. */
void vgpu_session_evict(struct vgpu_host_session *session, Vgpu__Refusal__Reason reason,
                        const char *why);

/* Does not wait for the worker of one that is ending to exit by itself. */
void vgpu_session_kill_worker(struct vgpu_host_session *session);

/* The transport's name; null until a channel has attached. */
const char *vgpu_session_transport(const struct vgpu_host_session *session);

/* As the operator and the tenant are shown it. */
const char *vgpu_session_state_name(const struct vgpu_host_session *session);

/* Ends them all, since the host is stopping. */
void vgpu_sessions_end(struct vgpu_sessions *sessions);

/* Handles each session whose deadline is not after `now`, and ends those idle for too long. */
void vgpu_sessions_expire(struct vgpu_sessions *sessions, int64_t now);

/* Call it with every child that has exited. It frees that worker's session. */
void vgpu_sessions_reaped(struct vgpu_sessions *sessions, pid_t pid, int wait_status);

#endif
